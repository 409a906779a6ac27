"""The surrogate's training data, bounded in both the number of points and the number of constraints."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy  # it loads `stats` on first use, which would add half to our import time

from ..._backend import Floats, Indices, Mask, no_rows
from ..._kernels.pareto import pareto_order
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Context, Entry
from ..common.working_set import TrackedSet

CAPACITY = 128  # points: beyond them the cost of a proposal stops growing

_CLOSE = 1e-3  # in scaled units: of points this close, such as a local search's, only one is kept
_REPLICATED = 1e-9  # points this close are replications
_MOST_REPLICATIONS = 4  # kept per point


@disposable
@dataclass(frozen=True, eq=False)
class Observations:
    """The evaluated points, one per row. NaN marks an unknown value."""

    x: Floats
    inactive: Mask
    f: Floats  # for a pruned trial, an estimate
    largest: Floats  # of all the constraints; NaN for a pruned trial without a forecast, and infinite for a failure
    source_ids: Indices
    rows: Indices  # the tracked constraints, which are the columns of `values`
    values: Floats
    objectives: Floats | None = None  # all of them, if there are several
    forecast: Indices = field(default_factory=no_rows)  # the `source_id`s of the pruned trials that count as complete

    @classmethod
    def empty(cls, d: int) -> "Observations":
        points, none = np.zeros((0, d)), np.zeros(0)
        return cls(points, points > 0, none, none, no_rows(), no_rows(), np.zeros((0, 0)))

    @property
    def complete(self) -> Mask:
        return self.largest < np.inf

    @property
    def measured(self) -> Mask:
        return self.complete & ~np.isin(self.source_ids, self.forecast)

    @property
    def failed(self) -> Mask:
        failed: Mask = self.largest == np.inf
        return failed

    def order(self) -> Indices:
        """Return the points' order: feasible ones by f or dominance, then the others by mean rank of violation."""
        violations = np.maximum(np.nan_to_num(self.values), 0.0)
        ranks = self.largest
        if self.values.size:
            ranks = scipy.stats.rankdata(violations, axis=0, method="dense").sum(axis=1)
        badness = np.where(self.largest <= 0, -np.inf, np.where(self.complete, ranks, np.inf))
        if self.objectives is None or not len(feasible := np.flatnonzero(self.largest <= 0)):
            return np.lexsort((self.f, badness))
        positions = np.zeros(len(self.f))
        positions[feasible[pareto_order(self.objectives[feasible])]] = np.arange(len(feasible))
        return np.lexsort((positions, badness))

    def including(self, entry: Entry, scales: Floats, *, noisy: bool) -> "Observations":
        point, pruned = entry.point, entry.estimate is not None
        inactive = np.zeros(len(scales), bool) if point.inactive is None else point.inactive
        f = entry.estimate if pruned else np.nan if point.failed else point.f
        largest, values = (
            np.nan if entry.expected is None else entry.expected.max_constraint,
            np.full(len(self.rows), np.nan),
        )
        distances = np.abs((self.x - point.x) / scales * ~inactive).max(axis=1, initial=0.0)
        copies, keep = (distances < _REPLICATED) & self.complete, distances >= _CLOSE
        if noisy and 0 < copies.sum() < _MOST_REPLICATIONS:
            keep = keep | copies
        elif any((max(self.largest[i], 0.0), self.f[i]) <= point.rank for i in np.flatnonzero(~keep & self.measured)):
            return self
        if keep.sum() >= CAPACITY:
            keep[self.order()[CAPACITY // 2 :].min()] = False  # the oldest of the worse half
        columns = self.x, self.inactive, self.f, self.largest, self.source_ids, self.values
        row = point.x, inactive, f, largest, point.source_id, values
        x, unread, fs, largests, ids, table = (
            np.concatenate([old[keep], [new]]) for old, new in zip(columns, row, strict=True)
        )
        forecast = np.intersect1d(ids, np.r_[self.forecast, ids[-1:] if pruned else no_rows()])
        return Observations(
            x, unread, fs, largests, ids, self.rows, table, self._objectives_with(point, keep), forecast
        )

    def _objectives_with(self, point: Evaluation, keep: Mask) -> Floats | None:
        if self.objectives is not None:
            new = np.full(self.objectives.shape[1], np.nan) if point.failed else point.objective_values
            return np.vstack([self.objectives[keep], new])
        if point.objectives is None:
            return None
        return np.vstack([np.full((keep.sum(), len(point.objectives)), np.nan), point.objectives])

    def without(self, rows: Indices) -> "Observations":
        """Return a copy in which those constraints are constant, so that no model includes them."""
        return replace(self, values=np.where(np.isin(self.rows, rows), -1.0, self.values)) if len(rows) else self

    def with_values(self, context: Context, tracked: TrackedSet) -> "Observations":
        """Return a copy with the tracked constraints' values, and with `largest` no smaller than any of them."""
        order = self.order()[: self.complete.sum()]
        values = np.full((len(self.x), len(tracked.rows)), np.nan)
        values[order] = tracked.values(context, self.source_ids[order], self.x[order])
        largest = np.where(self.complete, np.fmax.reduce(np.c_[self.largest, values], axis=1), self.largest)
        return replace(self, rows=tracked.rows, values=values, largest=largest)
