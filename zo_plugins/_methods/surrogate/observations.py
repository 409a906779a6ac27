"""The surrogate's training data: a bounded number of points, with the values of a bounded number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # it loads `stats` on first use, which would add half to our import time

from ..._backend import TINY, Backend, Floats, Indices, Mask, finite_or_zero, no_rows, pick
from ..._kernels.pareto import pareto_order
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Entry

CAPACITY = 128  # points: beyond them the cost of a proposal stops growing
WATCHED = 128  # rows

_CLOSE = 1e-3  # over the scales: of points so near to each other, such as a local search's, one is enough
_TWIN = 1e-9  # and these are repeats
_MOST_REPEATS = 4  # of one point, that are kept
_NEW_ROWS = 16  # that one point may bring into the watched ones
_SAMPLE = 8  # whole evaluations that show the rows' units


@disposable
@dataclass(frozen=True, eq=False)
class Observations:
    """A line for each point. NaN stands for a value that is not known."""

    x: Floats
    inactive: Mask
    f: Floats  # for a pruned trial, an estimate
    largest: Floats  # of all the constraints; NaN for a pruned trial, and infinite for a failure
    source_ids: Indices
    rows: Indices  # the watched ones
    values: Floats
    objectives: Floats | None = None  # all of them, if there are several

    @classmethod
    def empty(cls, d: int) -> "Observations":
        points, none = np.zeros((0, d)), np.zeros(0)
        return cls(points, points > 0, none, none, no_rows(), no_rows(), np.zeros((0, 0)))

    @property
    def complete(self) -> Mask:
        return self.largest < np.inf

    @property
    def failed(self) -> Mask:
        failed: Mask = self.largest == np.inf
        return failed

    def order(self) -> Indices:
        """The best point first: the feasible by f or dominance, then the others by their mean rank of violation."""
        violations = np.maximum(np.nan_to_num(self.values), 0.0)
        ranks = (
            scipy.stats.rankdata(violations, axis=0, method="dense").sum(axis=1) if self.values.size else self.largest
        )
        badness = np.where(self.largest <= 0, -np.inf, np.where(self.complete, ranks, np.inf))
        if self.objectives is None or not len(feasible := np.flatnonzero(self.largest <= 0)):
            return np.lexsort((self.f, badness))
        places = np.zeros(len(self.f))
        places[feasible[pareto_order(self.objectives[feasible])]] = np.arange(len(feasible))
        return np.lexsort((places, badness))

    def including(self, entry: Entry, scales: Floats, backend: Backend, *, noisy: bool) -> "Observations":
        point, pruned = entry.point, entry.estimate is not None
        inactive = np.zeros(len(scales), bool) if point.inactive is None else point.inactive
        f = entry.estimate if pruned else np.nan if point.failed else point.f
        largest, values = np.nan if pruned else point.max_constraint, self._values_of(point, backend)
        distances = np.abs((self.x - point.x) / scales * ~inactive).max(axis=1, initial=0.0)
        twins, keep = (distances < _TWIN) & self.complete, distances >= _CLOSE
        if noisy and 0 < twins.sum() < _MOST_REPEATS:
            keep = keep | twins
        elif any((max(self.largest[i], 0.0), self.f[i]) <= point.rank for i in np.flatnonzero(~keep & self.complete)):
            return self
        if keep.sum() >= CAPACITY:
            keep[self.order()[CAPACITY // 2 :].min()] = False  # the oldest of the worse half
        columns = self.x, self.inactive, self.f, self.largest, self.source_ids, self.values
        lines = point.x, inactive, f, largest, point.source_id, values
        x, unread, fs, largests, ids, table = (
            np.concatenate([old[keep], [new]]) for old, new in zip(columns, lines, strict=True)
        )
        return Observations(x, unread, fs, largests, ids, self.rows, table, self._objectives_with(point, keep))

    def _objectives_with(self, point: Evaluation, keep: Mask) -> Floats | None:
        if self.objectives is not None:
            new = np.full(self.objectives.shape[1], np.nan) if point.failed else point.objective_values
            return np.vstack([self.objectives[keep], new])
        if point.objectives is None:
            return None
        return np.vstack([np.full((keep.sum(), len(point.objectives)), np.nan), point.objectives])

    def _values_of(self, point: Evaluation, backend: Backend) -> Floats:
        values = np.full(len(self.rows), np.nan)
        if point.outputs is not None and (known := self.rows < point.row_count).any():
            values[known] = backend.host(pick(point.constraints, self.rows[known]))
        return values

    def watching(self, rows: Indices, values: Floats, weights: Floats) -> "Observations":
        """With further rows and their values. The old rows of least weight, and then the slackest, make room."""
        table = np.where(np.isfinite(self.values), self.values, np.nan)
        tightness = np.fmax.reduce(table / (np.fmax.reduce(np.abs(table), initial=0.0) + TINY), initial=-1.0)
        kept = np.sort(np.lexsort((-tightness, -weights))[: WATCHED - len(rows)])
        rows, values = np.r_[self.rows[kept], rows], np.c_[self.values[:, kept], values]
        return replace(self, rows=rows, values=values)

    def without(self, rows: Indices) -> "Observations":
        """With those rows made constant, so that no model takes them up."""
        return replace(self, values=np.where(np.isin(self.rows, rows), -1.0, self.values)) if len(rows) else self

    def with_last_line(self, rows: Mask, values: Floats) -> "Observations":
        """With the values of some watched rows at the latest point."""
        table = self.values.copy()
        table[-1, rows] = values
        return replace(self, values=table).bounded()

    def bounded(self) -> "Observations":
        """With `largest` no smaller than any known value."""
        known = np.fmax.reduce(np.c_[self.largest, self.values], axis=1)
        return replace(self, largest=np.where(self.complete, known, self.largest))

    def unwatched_rows(self, point: Evaluation, archive: Sequence[Entry], backend: Backend) -> Indices:
        """The tightest whole-vector rows at `point` that are not watched; at first, as many as there is room for."""
        if point.outputs is None or point.row_count <= np.count_nonzero(self.rows < point.row_count):
            return no_rows()
        values, xp = point.constraints, backend.xp
        others = [e.point for e in archive[-_SAMPLE:] if e.point.outputs is not None]
        if len(others) > 2:  # else they are compared in the user's units
            spread = xp.std(xp.stack([finite_or_zero(other.constraints) for other in others]), axis=0)
            values = values / xp.where(spread > 0, spread, xp.ones_like(spread))
        return np.setdiff1d(backend.top(values, max(WATCHED - len(self.rows), _NEW_ROWS))[0], self.rows)

    def recalled(self, rows: Indices, archive: Sequence[Entry], backend: Backend) -> Floats:
        """The values of whole-vector rows, at the points for which the archive still has them."""
        whole = {entry.point.source_id: entry.point for entry in archive if entry.point.outputs is not None}
        values, known = np.full((len(self.x), len(rows)), np.nan), np.isin(self.source_ids, list(whole))
        if known.any():
            lines = [pick(whole[number].constraints, rows) for number in self.source_ids[known].tolist()]
            values[known] = backend.host(backend.xp.stack(lines))
        return values
