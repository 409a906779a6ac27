"""What replications show. Only a second evaluation of a point can tell noise from a function that is merely rough."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .._backend import TINY, Array, Backend, Floats, Indices, finite_or_zero, like, namespace
from .._problem.evaluation import Evaluation, constraints_of, join_outputs, objective_of, outputs_of_rows
from .._storage import disposable
from .noise import NoiseEstimate

# Distances are in scaled units, in the variable that differs most.
REPLICATION_STEP = 1e-10  # a replication that is moved so far also shows whether the objective has a gradient
SAME_POINT = 1e-9

PROBE = 1e-5  # up to this distance, a smooth output changes by next to nothing
_NOISE = 1e-5  # of an output's size: float32 and printed digits change it by less
_SMOOTH = 2e-8  # of its size: the most that a gradient changes it by over `REPLICATION_STEP`
_STEEPEST = 100  # an output's gradient over its size
_LATEST_PAIRS, _MOST_PAIRS = 12, 64  # that show how an output behaves now; and that give its standard deviation
_ENOUGH = 32  # points with all their constraint values, below which only each point's largest value is used


def offsets(points: Sequence[Evaluation], scales: Floats) -> Floats:
    """Return the points in scaled units, with 0 for a variable that the function did not read."""
    return np.array([p.x if p.inactive is None else np.where(p.inactive, 0.0, p.x) for p in points]) / scales


def _pairs(points: Sequence[Evaluation], scales: Floats, within: float) -> tuple[Indices, Indices, Floats]:
    """Pair each point with the nearest earlier one within that distance. Returns both positions, and the distance."""
    z = offsets(points, scales) if points else np.zeros((0, 1))
    distances = np.where(np.tri(len(z), k=-1, dtype=bool), cdist(z, z, "chebyshev"), np.inf)
    later = np.flatnonzero(distances.min(axis=1, initial=np.inf) < within)
    earlier = distances[later].argmin(axis=1) if len(later) else later
    return earlier, later, distances[later, earlier]


def with_largest_only(point: Evaluation, backend: Backend) -> Evaluation:
    """Return the evaluation with its largest constraint value as its only one."""
    outputs = join_outputs(backend.asarray([point.f]), backend.asarray([point.max_constraint]))
    return Evaluation(point.x, outputs, point.f, point.max_constraint, repeats=point.repeats, inactive=point.inactive)


def with_outputs(points: Sequence[Evaluation]) -> list[Evaluation]:
    """Return those that still have all their constraint values, or none if they are too few to go by."""
    dense = [point for point in points if point.outputs is not None]
    dense = [point for point in dense if point.row_count == dense[-1].row_count]
    return dense if len(dense) >= min(len(points), _ENOUGH) else []


def _least_noise(table: Array, z: Floats) -> Array:
    """Return, for each column, the difference between two replications that rounding or their distance can explain."""
    xp, distances = namespace(table), np.abs(np.diff(z, axis=0)).max(axis=1, keepdims=True)
    gradients = xp.max(xp.abs(table[1:, :] - table[:-1, :]) / like(np.maximum(distances, PROBE / 100), table), axis=0)
    gradients = gradients + _STEEPEST * float(distances.max() < SAME_POINT)  # one point shows none, and may be at 0
    # The median, since one wild value must not hide the noise near a limit.
    return _NOISE * xp.sort(xp.abs(table), axis=0)[len(z) // 2, :] + SAME_POINT * gradients


def noise_in(points: Sequence[Evaluation], scales: Floats, exact: Indices, backend: Backend) -> NoiseEstimate | None:
    """Estimate the noise from the replications among `points`; None without any. The constraints `exact` have none.

    An output whose latest probes have mostly been smooth is not noisy: a replication that differs was an outlier.
    """
    earlier, later, distances = _pairs(points, scales, PROBE)
    if not (replications := np.flatnonzero(distances < SAME_POINT)[-_MOST_PAIRS:].tolist()):
        return None
    xp = backend.xp
    table = finite_or_zero(xp.stack([point.outputs for point in points]))

    def changes(pairs: list[int]) -> Array:
        return xp.stack([xp.abs(table[int(later[k]), :] - table[int(earlier[k]), :]) for k in pairs])

    least, differences = _least_noise(table, offsets(points, scales)), changes(replications)
    latest = list(range(len(later)))[-_LATEST_PAIRS:]
    steps, explained = changes(latest), least * like(1 + distances[latest, None] * _STEEPEST / _NOISE, table)
    votes = xp.sum(xp.astype(steps > explained, xp.float64) * 2 - xp.astype(steps > 0, xp.float64), axis=0)
    may_be_noisy = like(~np.isin(np.arange(table.shape[1]), outputs_of_rows(exact)), table) > 0
    noisy = (xp.max(differences, axis=0) > least) & (votes >= 0) & may_be_noisy
    sigma = xp.where(noisy, xp.sqrt(xp.mean(differences**2, axis=0) / 2), xp.zeros_like(least))
    if not backend.maximum(sigma) > 0:
        return None
    return NoiseEstimate(sigma, float(backend.host(objective_of(sigma))), True, len(replications), points[-1].f)


def has_tested_for_noise(points: Sequence[Evaluation], latest: int, scales: Floats) -> bool:
    """Whether the `latest` points include a replication, or probes along which the constraints have been smooth."""
    earlier, later, distances = _pairs(points, scales, PROBE)
    values = [point.max_constraint if point.max_constraint > -np.inf else point.f for point in points]
    largest, new = finite_or_zero(np.array(values)), later >= len(points) - latest
    changes, distances = np.abs(largest[later] - largest[earlier])[new], distances[new]
    smooth = changes.any() and (changes <= _STEEPEST * distances * np.abs(largest).max()).all()
    return bool(smooth or (distances < SAME_POINT).any())


@disposable
@dataclass(frozen=True)
class Findings:
    """What replications have shown so far, for a search that has no narrow probes of its own."""

    replicated: bool = False
    noisy_objective: bool = False
    noisy_constraints: bool = False
    has_gradient: bool = False  # whether the first objective has changed as a smooth one in full precision does
    flat: bool = False  # whether some objective has not changed at all

    @property
    def noisy(self) -> bool:
        return self.noisy_objective or self.noisy_constraints

    @property
    def smooth(self) -> bool:
        return self.has_gradient and not self.noisy

    def including(self, points: Sequence[Evaluation], scales: Floats, exact: Indices, backend: Backend) -> "Findings":
        """Return what the replications among `points` show or, without any, these findings."""
        earlier, later, distances = _pairs(points, scales, SAME_POINT)
        if not len(later):
            return self
        values = np.array([point.objective_values for point in points])
        changes = np.abs(values[later] - values[earlier])
        dense = with_outputs(points)
        noise = noise_in(
            dense or [with_largest_only(p, backend) for p in points], scales, exact[: len(dense) and None], backend
        )
        moved = changes[distances > REPLICATION_STEP / 100]
        shares = changes[:, 0].max() / (np.abs(values[:, 0]).max() + TINY)
        return Findings(
            True,
            bool((changes > _least_noise(values, offsets(points, scales))).any()),
            noise is not None and backend.maximum(constraints_of(noise.sigma)) > 0,
            bool(0 < shares <= _SMOOTH),
            bool((moved == 0).all(axis=0).any()) if len(moved) else self.flat,
        )
