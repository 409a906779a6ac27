"""Indexed constraints on a front: a few are tracked, and a point joins the front only after a full scan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import TINY, Floats, Indices, no_rows
from ..._kernels.pareto import dominated
from ..._kernels.selection import thinning_ranks
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Context, Purpose

_ROWS = (3, 120)  # tracked constraints: per variable, plus a constant
_NEW_ROWS, _RANKED = 6, 256  # constraints that a scan adds, plus one per variable; and the candidates for them
_LATELY = 48  # recent points that decide which constraints are slackest and get dropped
_FIRST_STRETCH = 4096  # least number of constraints in a scan


@disposable
@dataclass
class FrontWorkingSet:
    """The indexed constraints that have recently been tightest."""

    rows: Indices = field(default_factory=no_rows)
    largest: dict[int, float] = field(default_factory=dict)  # largest violation found, by `source_id`
    ids: Indices = field(default_factory=no_rows)  # of the points in `table`
    table: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # NaN where it has not been queried

    def reviewed(self, context: Context, arrivals: list[Evaluation]) -> tuple[list[Evaluation], list[Evaluation]]:
        """Check the `arrivals`, and return the archive's successful points and the updated front."""
        points = {entry.point.source_id: entry.point for entry in context.archive if not entry.point.failed}
        front = list(context.front)
        if context.oracle is None:
            return list(points.values()), front
        probes = {entry.point.source_id for entry in context.archive if entry.purpose in (Purpose.PROBE, Purpose.CHECK)}
        for new in (point for point in arrivals if not point.failed):
            values = np.reshape([each.objective_values for each in front], (-1, len(new.objective_values)))
            promising = new.source_id not in probes and not dominated(new.objective_values[None], values)[0]
            point = points[new.source_id] = self._check(context, new, promising=promising)
            if point.feasible and point.fully_checked and promising:
                beaten = dominated(values, point.objective_values[None])
                front = [old for old, out in zip(front, beaten, strict=True) if not (out or old.is_same(point))]
                front.append(point)
        return [self._judged(point) for point in points.values()], front

    def _judged(self, point: Evaluation) -> Evaluation:
        """Return `point` with the largest violation found there so far."""
        found = self.largest.get(point.source_id, -np.inf)
        return replace(point, max_constraint=found) if found > point.max_constraint else point

    def _check(self, context: Context, point: Evaluation, *, promising: bool) -> Evaluation:
        """Query the tracked constraints at a new point. If it is `promising`, scan up to the first violation."""
        oracle, d = context.oracle, context.space.dimension
        if oracle is None or point.fully_checked:
            if point.tightest is not None:
                self._watch(-1 - point.tightest[point.tightest[:, 0] < 0, 0].astype(np.int64), d)
            return point
        largest = float(self.values(context, [point]).max(initial=-np.inf))
        if largest <= 0 and (promising or not len(self.rows)):
            scan = oracle.scan(point, 0, _FIRST_STRETCH, oracle.m, _RANKED)
            self._watch(scan.rows[thinning_ranks(_NEW_ROWS + d, len(scan.rows))], d)
            largest = float(scan.values[0])
            if scan.length == oracle.m:
                point = replace(point, max_constraint=max(point.max_constraint, largest), fully_checked=True)
        present = {entry.point.source_id for entry in context.archive}
        self.largest = {number: value for number, value in self.largest.items() if number in present}
        if largest > 0:
            self.largest[point.source_id] = largest
        return self._judged(point)

    def look_at(self, context: Context, x: Floats, rng: np.random.Generator) -> Indices:
        """Scan a random range at the unevaluated `x`, track violated constraints, and return the new ones."""
        if (oracle := context.oracle) is None or oracle.m < 2:
            return no_rows()
        length, d = min(_FIRST_STRETCH, oracle.m - 1), len(x)  # a full scan would archive the point
        scan = oracle.scan(Evaluation.failure(x), int(rng.integers(oracle.m)), length, length, _RANKED)
        broken = scan.rows[scan.values > 0]
        new: Indices = np.setdiff1d(broken[thinning_ranks(_NEW_ROWS + d, len(broken))], self.rows)
        self._watch(new, d)
        return new

    def _watch(self, rows: Indices, dimension: int) -> None:
        old = dict(zip(self.rows.tolist(), self.table.T, strict=True))
        lately = np.where(np.isfinite(self.table), self.table, np.nan)
        spreads = np.fmax.reduce(lately, initial=-np.inf) - np.fmin.reduce(lately, initial=np.inf)
        tightness = np.fmax.reduce(lately[-_LATELY:], initial=-np.inf) / (np.abs(spreads) + TINY)
        kept = self.rows[np.argsort(-np.nan_to_num(tightness, nan=np.inf), kind="stable")]
        self.rows = np.r_[rows, kept[~np.isin(kept, rows)]][: _ROWS[0] * dimension + _ROWS[1]]
        columns = [old.get(row, np.full(len(self.ids), np.nan)) for row in self.rows.tolist()]
        self.table = np.reshape(columns, (len(self.rows), len(self.ids))).T

    def values(self, context: Context, points: Sequence[Evaluation]) -> Floats:
        """Return the tracked constraints' values, a row per point. Cache them (first as newest) and some older rows."""
        if context.oracle is None or not len(self.rows):
            return np.zeros((len(points), 0))
        old = dict(zip(self.ids.tolist(), self.table, strict=True))
        table = np.array([old.pop(point.source_id, np.full(len(self.rows), np.nan)) for point in points])
        patterns, which = np.unique(np.isnan(table), axis=0, return_inverse=True)
        for i, missing in enumerate(patterns):
            if missing.any():
                lines = np.flatnonzero(which == i)
                found = context.oracle.query(np.array([points[j].x for j in lines.tolist()]), self.rows[missing])
                table[np.ix_(lines, missing)] = np.nan_to_num(
                    context.backend.host(found), True, np.inf, np.inf, -np.inf
                )
        kept = list(old)[-(_ROWS[0] * context.space.dimension + _ROWS[1]) :]
        self.ids = np.array([*kept, *(point.source_id for point in points[::-1])], np.int64)
        self.table = np.vstack([*(old[number] for number in kept), table[::-1]])
        return table
