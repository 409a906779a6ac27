"""The working set: the few constraints that a search models, of very many. The search ranks them, and sets its size.

Constraints are numbered as in the problem: the dense ones first, then the indexed ones.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import TINY, Floats, Indices, finite_or_zero, no_rows, pick
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from .protocol import Context, IndexedOracle, ScanResult

SHORTEST_SCAN, RANKED = 4096, 256  # constraints that a scan checks at least; and the largest that it returns

_RECENT = 48  # points that decide which constraints are slackest, and get dropped
_NEW_CONSTRAINTS, _SAMPLE = 16, 8  # dense constraints that one point may add; evaluations that estimate their spreads


def thinning_ranks(count: int, total: int) -> Indices:
    """Return up to `count` of `total` ranks, ever sparser: a fine grid's tightest constraints are neighbours."""
    later = np.geomspace(count // 2 + 1, max(total, count), count - count // 2).astype(np.int64) - 1
    ranks: Indices = np.unique(np.r_[np.arange(count // 2), later])
    return np.arange(total) if total <= count else ranks


@disposable
@dataclass
class WorkingSet:
    """The members of the set, and how far its scan of the indexed constraints has come."""

    dense: int = 0  # the number of the first indexed constraint
    rows: Indices = field(default_factory=no_rows)  # ascending
    all_dense: bool = False  # whether every dense constraint is a member too, without being listed
    position: int = 0  # in one shuffled cycle, so that m satisfied constraints in a row prove a point feasible

    @property
    def members(self) -> Indices:
        """The members, in the order of a result's constraints when a `Batch` asks for `kept` and `indexed`."""
        return np.concatenate([np.arange(self.dense * self.all_dense), self.rows])

    @property
    def kept(self) -> Indices | None:
        return None if self.all_dense else self.rows[self.rows < self.dense]

    @property
    def indexed(self) -> Indices:
        return self.rows[self.rows >= self.dense] - self.dense

    def exchange(self, ranking: Indices, size: int | None = None) -> Indices:
        """Keep the first `size` distinct constraints of `ranking`. Return each member's old position, or -1."""
        old, firsts = self.members, np.sort(np.unique(ranking, return_index=True)[1])
        self.rows = np.sort(ranking[firsts[:size]])
        return np.where(np.isin(self.members, old), np.searchsorted(old, self.members), -1)

    def scan(
        self, oracle: IndexedOracle, point: Evaluation, least: int, most: int, keep: int
    ) -> tuple[Evaluation, ScanResult]:
        """Continue the cycle as `IndexedOracle.scan` does. Also return the point with what that has shown."""
        found = oracle.scan(point, self.position, least, most, keep)
        self.position += found.length
        checked = point.fully_checked or found.length == oracle.m
        point = replace(point, max_constraint=max(point.max_constraint, float(found.values[0])), fully_checked=checked)
        return point, replace(found, rows=self.dense + found.rows)


@disposable
@dataclass
class TrackedSet(WorkingSet):
    """A working set that keeps its members' values at recent points, for a search that fits a model to those."""

    ids: Indices = field(default_factory=no_rows)  # the `source_id`s of the points in `table`
    table: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # NaN where a value is not known

    @staticmethod
    def size(context: Context) -> int:
        return 3 * context.space.dimension + 120

    def track(self, context: Context, rows: Indices) -> None:
        """Add these constraints. The members that have lately been slackest, relative to their spread, make room."""
        table = np.where(np.isfinite(self.table), self.table, np.nan)
        spreads = np.fmax.reduce(table, initial=-np.inf) - np.fmin.reduce(table, initial=np.inf)
        tightness = np.fmax.reduce(table[-_RECENT:], initial=-np.inf) / (np.abs(spreads) + TINY)
        ranking = self.rows[np.argsort(-np.nan_to_num(tightness, nan=np.inf), kind="stable")]
        sources = self.exchange(np.r_[rows, ranking], self.size(context))
        self.table = np.c_[self.table, np.full(len(self.ids), np.nan)][:, sources]

    def renumber(self, point: Evaluation) -> None:
        """Number the indexed constraints after the dense ones, whose count the first evaluation shows."""
        self.rows, self.dense = self.rows + (point.row_count - self.dense), point.row_count

    def track_dense(self, context: Context, point: Evaluation) -> None:
        """Add the dense constraints that are tightest at `point`; at first, as many as there is room for."""
        values, xp = point.constraints, context.backend.xp
        if np.count_nonzero(self.rows < self.dense) == self.dense:
            return
        others = [entry.point for entry in context.archive[-_SAMPLE:] if entry.point.outputs is not None]
        if len(others) > 2:  # else they are compared in the user's units
            spread = xp.std(xp.stack([finite_or_zero(other.constraints) for other in others]), axis=0)
            values = values / xp.where(spread > 0, spread, xp.ones_like(spread))
        count = max(self.size(context) - len(self.rows), _NEW_CONSTRAINTS)
        self.track(context, context.backend.top(values, count)[0])

    def track_some(self, context: Context, ranking: Indices) -> None:
        """Add the first few of `ranking` and ever sparser later ones, since the first tend to be neighbours."""
        self.track(context, ranking[thinning_ranks(context.space.dimension + 6, len(ranking))])

    def check(self, context: Context, point: Evaluation, *, promising: bool) -> Evaluation:
        """Return a new point with its members' values counted. If it is `promising`, scan up to the first violation."""
        oracle = context.oracle
        if oracle is None or point.fully_checked:
            return point
        largest = float(np.nanmax(self.values(context, np.array([point.source_id]), point.x[None]), initial=-np.inf))
        point = replace(point, max_constraint=max(point.max_constraint, largest))
        if largest <= 0 and (promising or not len(self.indexed)):
            point, found = self.scan(oracle, point, SHORTEST_SCAN, oracle.m, RANKED)
            self.track_some(context, found.rows)
        return point

    def values(self, context: Context, ids: Indices, x: Floats) -> Floats:
        """Return the members' values at those points, a row for each. The first points count as the most recent."""
        old = dict(zip(self.ids.tolist(), self.table, strict=True))
        backend, dense = context.backend, self.rows < self.dense
        table = np.full((len(ids), len(self.rows)), np.nan)
        points_held = (entry.expected or entry.point for entry in context.archive)
        held = {point.source_id: point for point in points_held if point.outputs is not None}
        for i, number in enumerate(ids.tolist()):
            table[i] = old.pop(number, np.nan)
            if number in held and np.isnan(table[i, dense]).any():
                table[i, dense] = backend.host(pick(held[number].constraints, self.rows[dense]))
        unknown = np.isnan(table) & ~dense
        while context.oracle is not None and unknown.any():  # one query for the points that lack the same values
            missing = unknown[unknown.any(axis=1).argmax()].copy()
            points = (unknown == missing).all(axis=1)
            found = backend.host(context.oracle.query(x[points], self.rows[missing] - self.dense))
            table[np.ix_(points, missing)] = np.where(np.isnan(found), np.inf, found)
            unknown[points] = False
        others = list(old)[-self.size(context) :]
        self.ids = np.array([*others, *ids[::-1]], np.int64)
        self.table = np.vstack([*(old[number] for number in others), table[::-1]])
        return table
