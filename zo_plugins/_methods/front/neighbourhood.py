"""Choose the data and the constraints for a local model around a base point, and compute its step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import TINY, Array, Floats, Indices, Mask, finite_or_zero, like, pick
from ..._kernels.selection import thinning_ranks
from ..._problem.evaluation import Evaluation
from .coordinates import LocalCoordinates
from .model import LocalModel, processes
from .snapshot import FrontSnapshot
from .step import ModelSubproblem, Solution
from .targets import Scalarization
from .working_set import FrontWorkingSet

_POINTS = (3, 40)  # points in a model: per variable, plus a constant
_ROWS = (1, 24)  # constraints added in each round: per variable, plus a constant
_ROUNDS, _RANKED, _MET = 6, 2**14, 1e-6  # most rounds, candidate constraints, scaled violation that ends them
_TWIN = 1e-7  # in scaled units: a point this near another adds no information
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

    def __init__(
        self, scene: FrontSnapshot, around: Sequence[Evaluation], radius: float, indexed: FrontWorkingSet
    ) -> None:
        """Select the points nearest to those in `around`, whose first is the base point."""
        self._scene, self._base, space = scene, around[0], scene.space
        self._chart = LocalCoordinates(scene.context.problem, self._base.x)
        self._read = np.ones(space.dimension, bool) if self._base.inactive is None else ~self._base.inactive
        self._free = space.ordered & self._read
        self._anchors = self._features(np.array([point.x for point in around]))
        z = self._features(scene.whole_x)
        lines = self._nearest(z)
        self._points = [scene.whole[i] for i in lines]
        self._processes = processes(
            z[lines], self._chart.growth, radius / 2, rough=scene.rough or not space.continuous.any()
        )
        self._first, self._values = z[lines[0]], np.array([point.objective_values for point in self._points])
        backend = scene.context.backend
        self._rows: Array = backend.xp.stack([point.constraints for point in self._points])
        self._distances = np.linalg.norm(z[lines], axis=1)
        ids = np.array([point.source_id for point in self._points])
        self._indexed = indexed.values(scene.context, ids, scene.whole_x[lines]) if len(indexed.rows) else z[lines, :0]

    def _features(self, x: Floats) -> Floats:
        return np.where(self._read, self._chart.moves(x), 0.0)

    def _nearest(self, z: Floats) -> Indices:
        """Return the indices of the model's data points, nearest to the base first."""
        count = _POINTS[0] * int(self._free.sum()) + _POINTS[1]
        lines = np.argsort(cdist(z, np.r_[self._anchors, [self._anchors.mean(axis=0)]]).min(axis=1), kind="stable")
        lines = lines[: 2 * count]
        lines = lines[~self._are_wild([self._scene.whole[i] for i in lines], z[lines])]
        lines = lines[~np.tril(cdist(z[lines], z[lines]) < _TWIN, -1).any(axis=1)][:count]
        return np.take(lines, np.argsort(np.linalg.norm(z[lines], axis=1), kind="stable"))

    def _are_wild(self, points: list[Evaluation], z: Floats) -> Mask:
        """Flag objective outliers, as near a pole. One such value would dominate a Gaussian process."""
        values = np.array([point.objective_values for point in points])
        changes = np.abs(values - self._base.objective_values) / (np.linalg.norm(z, axis=1)[:, None] + _TWIN)
        usual = np.quantile(changes, 0.6, axis=0, method="lower")
        wild: Mask = ((changes > _WILD * usual) & (usual > 0)).any(axis=1)
        return wild

    def step(self, aim: Scalarization, radius: float, caution: float | None, rng: np.random.Generator) -> Step:
        """Compute a step by constraint generation: predict every constraint, add the violated ones, and solve again.

        If `caution` is None, the constraints are ignored.
        """
        space, x, backend = self._scene.space, self._base.x, self._scene.context.backend
        reach = (
            np.maximum(radius, np.abs([self._features(space.shifted(x, side)) for side in (1, -1)]).max(axis=0))
            * self._free
        )
        lower = np.maximum(
            self._anchors.min(axis=0) * self._free - reach, np.where(self._free, self._features(space.lower), 0.0)
        )
        upper = np.minimum(
            self._anchors.max(axis=0) * self._free + reach, np.where(self._free, self._features(space.upper), 0.0)
        )
        count, z = _ROWS[0] * int(self._free.sum()) + _ROWS[1], self._anchors.mean(axis=0) * self._free
        if caution is None:
            free = LocalModel(self._processes, self._first, self._values, len(aim.level))
            return self._step_of(self._solve((free, np.zeros(0, bool), np.zeros(0)), aim, 0.0, z, lower, upper, rng))
        if self._rows.shape[1] <= 2 * count:
            found = self._solve(self._model(np.arange(self._rows.shape[1])), aim, caution, z, lower, upper, rng)
            return self._step_of(found)
        finite = self._finite_rows()
        changes = finite - finite[0, :]
        slopes = backend.xp.max(backend.xp.abs(changes) / like(self._distances[:, None] + _TWIN, finite), axis=0) + TINY
        rows = np.zeros(0, np.int64)
        predicted = finite[0, :] + like(self._processes[1].weights(z), finite) @ changes
        for turn in range(_ROUNDS + 1):
            worst, values = backend.top(predicted / slopes, _RANKED)
            new = ~np.isin(worst, rows)
            if turn and (turn == _ROUNDS or not (values[new] > _MET).any()):
                break
            rows = np.r_[rows, worst[new][thinning_ranks(count, int(new.sum()))]]
            model = self._model(rows)
            found = self._solve(model, aim, caution, z, lower, upper, rng)
            z = found.z
            predicted = finite[0, :] + like(model[0].commonest.weights(z), finite) @ changes
        return self._step_of(found)

    def _finite_rows(self) -> Array:
        xp = self._scene.context.backend.xp
        lowest = xp.min(finite_or_zero(self._rows), axis=0) - TINY**0.25
        return xp.where(xp.isfinite(self._rows), self._rows, lowest)

    def _model(self, rows: Indices) -> tuple[LocalModel, Mask, Floats]:
        """Return the model, a mask of constraints exempt from `caution`, and margins that centre on equalities."""
        context = self._scene.context
        table = np.c_[context.backend.host(pick(self._rows, rows)), self._indexed]
        finite = finite_or_zero(table)
        table = np.clip(table, finite.min(axis=0), finite.max(axis=0))
        known = np.r_[np.isin(rows, context.known_rows), np.zeros(self._indexed.shape[1], bool)]
        changes = table - table[0]
        varies = changes.any(axis=0)
        table, changes, known = table[:, varies], changes[:, varies], known[varies]
        paired = cdist(changes.T, -changes.T, "chebyshev") < _BAND * np.abs(changes).max(axis=0)
        room = np.where(paired, -(table[0] + table[0][:, None]), np.inf).min(axis=1, initial=np.inf)
        narrow = room < 0.05 * np.abs(changes).max(axis=0)
        return (
            LocalModel(self._processes, self._first, np.c_[self._values, table], self._values.shape[1]),
            known | narrow,
            np.where(narrow, 0.45 * room, 0.0),
        )

    def _solve(
        self,
        modelled: tuple[LocalModel, Mask, Floats],
        aim: Scalarization,
        caution: float,
        start: Floats,
        lower: Floats,
        upper: Floats,
        rng: np.random.Generator,
    ) -> Solution:
        space, (model, exempt, margins) = self._scene.space, modelled
        problem = ModelSubproblem(model, aim, np.where(exempt, 0.0, caution), margins, space.dimension)
        found = problem.solve(start, lower, upper)
        if not (discrete := space.discrete & self._free).any():
            return found

        def roundings(z: Floats) -> list[Floats]:
            x = self._chart.point(z)
            shifts = np.r_[np.zeros((1, len(x))), rng.uniform(-0.5, 0.5, (_ROUNDINGS, len(x)))]
            points = np.unique(space.snap(x + shifts * space.spacing(space.snap(x)) * discrete), axis=0)
            new = [each for each in points if self._scene.is_new(each)] or list(points)
            return [self._features(each) for each in new]

        return problem.rounded(found.z, lower, upper, discrete, roundings)

    def _step_of(self, found: Solution) -> Step:
        x = self._scene.context.admitted(self._scene.space.snap(self._chart.point(found.z)))
        return Step(x, found.values, found.excess <= 1e-5, float(np.abs(found.z).max()))
