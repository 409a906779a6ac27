"""The working set of constraints that get gradients, and the checks on all the others."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...._backend import Array, Floats, Indices, finite_or_zero, no_rows, pick
from ...._problem.evaluation import LARGEST_VALUE, Evaluation, constraints_of, join_outputs, objective_and_rows
from ...._storage import disposable
from ...common.protocol import Context, IndexedOracle
from ...common.working_set import WorkingSet
from .step_problem import LEAST_NORM

_MOST_ENTRIES = 2**24  # 128 MB
_FREE_ENTRIES = 2**20  # 8 MB: dense constraints cost no evaluations, so this much is kept even if none is near
_LEAST_INDEXED = 32  # constraints, each of which costs d queries a round
_SPARE = 2  # constraints per active or violated one, since the next step will reach its neighbours
_SHORT_PASS = 2**21  # up to this many indexed constraints are checked in full at every step
_LEAST_SCANS = 8  # a longer cycle is scanned in at least this many parts


@disposable
@dataclass(frozen=True)
class HostPoint:
    """An evaluation, with its objective and its working-set constraints on the host."""

    point: Evaluation
    outputs: Floats


class Ranking(NamedTuple):
    """Constraint indices, and a point's signed distance outside each, in scaled units."""

    rows: Indices
    distances: Floats

    @classmethod
    def joined(cls, *parts: "Ranking") -> "Ranking":
        """Merge rankings: most violated first, and each constraint once."""
        rows, distances = (np.concatenate(side) for side in zip((no_rows(), np.zeros(0)), *parts, strict=True))
        order = np.argsort(-distances, kind="stable")
        order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
        return cls(rows[order], distances[order])


@disposable
@dataclass
class RankedWorkingSet(WorkingSet):
    """A working set that is chosen anew in each round, by the multipliers and the distances to the limits."""

    multipliers: Floats = field(default_factory=lambda: np.zeros(0))  # in the units of f and c
    tripped: Indices = field(default_factory=no_rows)  # other constraints that a step has violated, worst first

    @property
    def kept(self) -> Indices:
        return self.rows[self.rows < self.dense]

    @property
    def weights(self) -> Floats:
        """The weights of the objective and the working-set constraints in the Lagrangian."""
        weights: Floats = join_outputs(np.ones(1), self.multipliers)
        return weights

    def to_host(self, point: Evaluation, context: Context) -> HostPoint:
        """Copy the working outputs to the host. `point` has all dense constraints, then this set's indexed ones."""
        indices = np.r_[self.kept, self.dense + np.arange(len(self.indexed))]
        outputs = context.backend.host(pick(point.outputs, objective_and_rows(indices)))
        return HostPoint(point, np.maximum(outputs, -LARGEST_VALUE))

    def nearest_dense(self, point: Evaluation, norms: Array, context: Context) -> Ranking:
        """Rank as many dense constraints as could join the set. `norms` are the gradient norms of them all."""
        distances = point.constraints[: self.dense] / (finite_or_zero(norms) + LEAST_NORM)
        return Ranking(*context.backend.top(distances, _room(context))) if self.dense else Ranking.joined()

    def others_at(self, point: Evaluation, context: Context) -> tuple[Evaluation, Ranking]:
        """Scan all the indexed constraints at `point`, if that is cheap enough for every step."""
        oracle = context.oracle
        if oracle is None or oracle.m > _SHORT_PASS or (point.feasible and point.fully_checked):
            return point, Ranking.joined()
        point, found = self.scan(oracle, point, oracle.m, oracle.m, _room(context))
        return point, Ranking(found.rows, found.values)

    def proven(self, point: Evaluation, context: Context) -> Evaluation:
        """Return the point after scanning until a constraint is violated or all are met."""
        oracle = context.oracle
        if oracle is None or point.fully_checked or not point.feasible:
            return point
        point, found = self.scan(oracle, point, self._stretch(oracle, context), oracle.m, _room(context))
        self.tripped = found.rows[found.values > 0]
        return point

    def _stretch(self, oracle: IndexedOracle, context: Context) -> int:
        """Return a scan's length. For a long cycle it starts at one round's probe queries and then doubles."""
        first = context.space.dimension * _LEAST_INDEXED
        return oracle.m if oracle.m <= _SHORT_PASS else min(max(first, self.position), oracle.m // _LEAST_SCANS)

    def choose(self, point: Evaluation, norms: Array, context: Context) -> HostPoint:
        """Choose the set for a round at `point`. `norms` are the dense constraints' gradient norms."""
        oracle, heaviest = context.oracle, np.argsort(-self.multipliers)[: np.count_nonzero(self.multipliers)]
        wanted, nearest = np.r_[self.rows[heaviest], self.tripped], self.nearest_dense(point, norms, context)
        numbers = _chosen(wanted[wanted < self.dense], nearest, _FREE_ENTRIES // len(point.x), _room(context))
        outputs = context.backend.host(pick(point.outputs, objective_and_rows(numbers)))
        if oracle is not None:
            point, indexed, values = self._choose_indexed(point, wanted[wanted >= self.dense], oracle, context)
            numbers, outputs = np.r_[numbers, indexed], np.r_[outputs, values]
        finite = np.isfinite(outputs)  # infinite values have no gradient
        self.multipliers = np.r_[self.multipliers, 0.0][self.exchange(numbers[constraints_of(finite)])]
        self.tripped = no_rows()
        return HostPoint(point, outputs[finite])

    def _choose_indexed(
        self, point: Evaluation, wanted: Indices, oracle: IndexedOracle, context: Context
    ) -> tuple[Evaluation, Indices, Floats]:
        """Choose from the current indexed constraints and the next scan, by value, since gradients cost queries."""
        length = self._stretch(oracle, context)
        point, scan = self.scan(oracle, point, length, length, _room(context))
        old = np.union1d(self.dense + self.indexed, wanted)
        values = context.backend.host(oracle.query(point.x[None], old - self.dense))[0]
        found = Ranking.joined(Ranking(scan.rows, scan.values), Ranking(old, values))
        chosen = _chosen(wanted, found, _LEAST_INDEXED, _room(context))
        _, indices, _ = np.intersect1d(found.rows, chosen, return_indices=True)
        return point, chosen, found.distances[indices]


def _room(context: Context) -> int:
    """Return the capacity for dense or for indexed constraints. At most d are active, however many are violated."""
    d, kinds = context.space.dimension, 1 if context.oracle is None else 2
    return max(min(_MOST_ENTRIES // d // kinds, _SPARE * d), 1)


def _chosen(wanted: Indices, nearest: Ranking, least: int, most: int) -> Indices:
    count = _SPARE * len(np.union1d(wanted, nearest.rows[nearest.distances > 0]))
    ranked = Ranking.joined(Ranking(wanted, np.full(len(wanted), np.inf)), nearest)
    return np.sort(ranked.rows[: min(max(count, least), most)])
