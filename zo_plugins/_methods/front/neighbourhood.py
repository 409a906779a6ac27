"""Choose the data and the constraints for a local model around a base point, and compute its step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import TINY, Array, Floats, Indices, Mask, finite_or_zero, like, pick
from ..._problem.evaluation import Evaluation
from ..common.working_set import thinning_ranks
from ..local_model.edge import Edge
from ..local_model.processes import LocalCoordinates, LocalModel, processes
from ..local_model.subproblem import ModelSubproblem, Scalarization, Solution
from .snapshot import FrontSnapshot

_POINTS = (3, 40)  # points in a model: per variable, plus a constant
_CONSTRAINTS = (1, 24)  # added in each round: per variable, plus a constant
_ROUNDS, _RANKED, _MET = 6, 2**14, 1e-6  # most rounds, candidate constraints, scaled violation that ends them
_DUPLICATE = 1e-7  # in scaled units: a point this near another adds no information
_ROUNDINGS = 24
_WILD = 300  # outlier threshold, as a multiple of the typical difference quotient
_BAND = 1e-9  # two constraints form an equality if their sum varies by less than this fraction of their variation


class Step(NamedTuple):
    """A proposed point, and the model's predictions there."""

    x: Floats
    values: Floats
    feasible: bool
    length: float  # infinity norm, in scaled units


class Neighbourhood:
    """The evaluations near a base point. Its steps leave categorical and inactive variables unchanged."""

    def __init__(self, view: FrontSnapshot, around: Sequence[Evaluation], radius: float) -> None:
        """Select the points nearest to those in `around`, whose first is the base point."""
        self._view, self._base, space = view, around[0], view.space
        self._coordinates = LocalCoordinates(view.context.problem, self._base.x)
        self._read = np.ones(space.dimension, bool) if self._base.inactive is None else ~self._base.inactive
        self._free = space.ordered & self._read
        self._anchors = self._features(np.array([point.x for point in around]))
        self._box = self._trust_region(radius)
        z = self._features(view.complete_x)
        rows = self._nearest(z)
        points = [view.complete[i] for i in rows]
        inexact = view.inexact or not space.continuous.any()
        self._processes = processes(z[rows], self._coordinates.growth, radius / 2, inexact=inexact)
        self._first, self._values = z[rows[0]], np.array([point.objective_values for point in points])
        self._dense: Array = view.context.backend.xp.stack([point.constraints for point in points])
        self._distances, self._edge = np.linalg.norm(z[rows], axis=1), self._edge_near(z[rows])
        ids, tracked = np.array([point.source_id for point in points]), view.working_set
        self._indexed = tracked.values(view.context, ids, view.complete_x[rows]) if len(tracked.rows) else z[rows, :0]

    def _features(self, x: Floats) -> Floats:
        return np.where(self._read, self._coordinates.moves(x), 0.0)

    def _trust_region(self, radius: float) -> tuple[Floats, Floats]:
        """Return the box around the anchors, within the bounds. It reaches at least to the next integer level."""
        space, free = self._view.space, self._free
        levels = np.abs([self._features(space.shifted(self._base.x, side)) for side in (1, -1)]).max(axis=0)
        reach = np.maximum(radius, levels) * free
        lower = np.maximum(self._anchors.min(axis=0) * free - reach, np.where(free, self._features(space.lower), 0.0))
        upper = np.minimum(self._anchors.max(axis=0) * free + reach, np.where(free, self._features(space.upper), 0.0))
        return lower, upper

    def _nearest(self, z: Floats) -> Indices:
        """Return the indices of the model's data points, nearest to the base first."""
        count = _POINTS[0] * int(self._free.sum()) + _POINTS[1]
        rows = np.argsort(cdist(z, np.r_[self._anchors, [self._anchors.mean(axis=0)]]).min(axis=1), kind="stable")
        rows = rows[: 2 * count]
        rows = rows[~self._are_wild([self._view.complete[i] for i in rows], z[rows])]
        rows = rows[~np.tril(cdist(z[rows], z[rows]) < _DUPLICATE, -1).any(axis=1)][:count]
        return np.take(rows, np.argsort(np.linalg.norm(z[rows], axis=1), kind="stable"))

    def _edge_near(self, successes: Floats) -> Edge | None:
        failures = self._features(self._view.failures)
        nearest = np.argsort(cdist(failures, self._anchors).min(axis=1), kind="stable")[: _POINTS[1]]
        z = np.r_[successes, failures[nearest]]
        return Edge.between(z, np.arange(len(z)) >= len(successes)) if len(nearest) else None

    def _are_wild(self, points: list[Evaluation], z: Floats) -> Mask:
        """Flag objective outliers, as near a pole. One such value would dominate a Gaussian process."""
        values = np.array([point.objective_values for point in points])
        changes = np.abs(values - self._base.objective_values) / (np.linalg.norm(z, axis=1)[:, None] + _DUPLICATE)
        usual = np.quantile(changes, 0.6, axis=0, method="lower")
        wild: Mask = ((changes > _WILD * usual) & (usual > 0)).any(axis=1)
        return wild

    def step(self, merit: Scalarization, caution: float | None, rng: np.random.Generator) -> Step:
        """Minimize `merit` on the model. If `caution` is None, the constraints are ignored."""
        z = self._anchors.mean(axis=0) * self._free
        if caution is None:
            model = LocalModel(self._processes, self._first, self._values, len(merit.level))
            found = self._solve(ModelSubproblem(model, merit, np.zeros(0), np.zeros(0), len(z)), z, rng)
        else:
            found = self._solve_constrained(merit, caution, z, rng)
        x = self._view.context.admitted(self._view.space.snap(self._coordinates.point(found.z)))
        return Step(x, found.values, found.excess <= 1e-5, float(np.abs(found.z).max()))

    def _solve_constrained(self, merit: Scalarization, caution: float, z: Floats, rng: np.random.Generator) -> Solution:
        """Solve by constraint generation: predict every constraint, add the violated ones, and solve again."""
        backend, xp = self._view.context.backend, self._view.context.backend.xp
        count = _CONSTRAINTS[0] * int(self._free.sum()) + _CONSTRAINTS[1]
        if self._dense.shape[1] <= 2 * count:
            return self._solve(self._subproblem(np.arange(self._dense.shape[1]), merit, caution), z, rng)
        lowest = xp.min(finite_or_zero(self._dense), axis=0) - TINY**0.25
        finite = xp.where(xp.isfinite(self._dense), self._dense, lowest)
        changes = finite - finite[0, :]
        norms = xp.max(xp.abs(changes) / like(self._distances[:, None] + _DUPLICATE, finite), axis=0) + TINY
        rows, process = np.zeros(0, np.int64), self._processes[1]
        for turn in range(_ROUNDS):
            predicted = finite[0, :] + like(process.weights(z), finite) @ changes
            worst, values = backend.top(predicted / norms, _RANKED)
            new = ~np.isin(worst, rows)
            if turn and not (values[new] > _MET).any():
                break
            rows = np.r_[rows, worst[new][thinning_ranks(count, int(new.sum()))]]
            problem = self._subproblem(rows, merit, caution)
            found = self._solve(problem, z, rng)
            z, process = found.z, problem.model.commonest
        return found

    def _subproblem(self, rows: Indices, merit: Scalarization, caution: float) -> ModelSubproblem:
        """Model those dense constraints. Known ones and equalities get no `caution`; margins centre on the latter."""
        context = self._view.context
        table = np.c_[context.backend.host(pick(self._dense, rows)), self._indexed]
        finite = finite_or_zero(table)
        table = np.clip(table, finite.min(axis=0), finite.max(axis=0))
        known = np.r_[np.isin(rows, context.known_rows), np.zeros(self._indexed.shape[1], bool)]
        changes = table - table[0]
        varies = changes.any(axis=0)
        table, changes, known = table[:, varies], changes[:, varies], known[varies]
        paired = cdist(changes.T, -changes.T, "chebyshev") < _BAND * np.abs(changes).max(axis=0)
        room = np.where(paired, -(table[0] + table[0][:, None]), np.inf).min(axis=1, initial=np.inf)
        narrow = room < 0.05 * np.abs(changes).max(axis=0)
        model = LocalModel(self._processes, self._first, np.c_[self._values, table], self._values.shape[1])
        cautions, margins = np.where(known | narrow, 0.0, caution), np.where(narrow, 0.45 * room, 0.0)
        if self._edge is not None:
            model.add(self._edge)
            cautions, margins = np.r_[cautions, 0.0], np.r_[margins, 0.0]
        return ModelSubproblem(model, merit, cautions, margins, len(self._first))

    def _solve(self, problem: ModelSubproblem, start: Floats, rng: np.random.Generator) -> Solution:
        """Solve the relaxation and, if there are integer variables, round its solution in several random ways."""
        space, (lower, upper) = self._view.space, self._box
        found = problem.solve(start, lower, upper)
        if not (discrete := space.discrete & self._free).any():
            return found
        x = self._coordinates.point(found.z)
        shifts = np.r_[np.zeros((1, len(x))), rng.uniform(-0.5, 0.5, (_ROUNDINGS, len(x)))]
        points = np.unique(space.snap(x + shifts * space.spacing(space.snap(x)) * discrete), axis=0)
        new = [each for each in points if self._view.is_new(each)] or list(points)
        return problem.rounded([self._features(each) for each in new], lower, upper, discrete)
