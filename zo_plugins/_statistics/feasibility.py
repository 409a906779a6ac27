"""The one test of feasibility under noise. It pools the measurements at and near a point.

Each noisy constraint is modelled near the point as its true value there, plus an unknown function that is 0 there, plus
noise. The test is the posterior probability that every true value is met, averaged over how smooth and how large that
function is (Rasmussen and Williams, Gaussian Processes for Machine Learning, sections 2.7 and 5.2). That allows for
the point's being the best of many: a lucky value is pulled back toward what its neighbours show.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax, stdtr

from .._backend import TINY, Backend, Floats, Indices, Mask, like, no_rows, pick
from .._kernels.contracts import CHECKED
from .._problem.evaluation import Evaluation, objective_and_rows
from .._problem.space import Space
from .noise import SURE, NoiseEstimate
from .replications import PROBE, SAME_POINT, Findings, noise_in, offsets, with_largest_only, with_outputs

_NEIGHBOURS, _CONSTRAINTS = 48, 32  # the nearest evaluations, and the constraints that are nearest to their limits
_BEYOND_DOUBT = 0.9999  # a point whose own values show this probability needs no neighbours
_SURE_OF_THE_START = 0.9
_RATIOS = np.logspace(-1, 8, 19)  # of the unknown function's variance to that of the noise
_LENGTHS = (10.0, 1.5, 0.5)  # of its smooth kernels, over the farthest neighbour's distance
_OUTLIER_ODDS, _OUTLIER_SIZE = 0.05, 5.0  # that a value has so many times the usual noise
_CATEGORY = 0.5  # the distance to another category, in scaled units
_PRIOR_FREEDOM = 2  # the most that replications elsewhere count for, since noise varies from place to place


class FeasibilityTest:
    """Judges points by the evaluations `points`, oldest first. The constraints `exact` are known to have no noise."""

    def __init__(
        self, points: Sequence[Evaluation], space: Space, scales: Floats, exact: Indices, backend: Backend
    ) -> None:
        self.points, self._exact = points, exact
        self._space, self._scales, self._backend = space, scales, backend

    @cached_property
    def _dense(self) -> tuple[list[Evaluation], NoiseEstimate | None]:
        points = with_outputs(self.points)
        return points, noise_in(points, self._scales, self._exact, self._backend)

    @cached_property
    def _largest(self) -> tuple[list[Evaluation], NoiseEstimate | None]:
        points = [with_largest_only(point, self._backend) for point in self.points]
        return points, noise_in(points, self._scales, no_rows(), self._backend)

    @property
    def dense_noise(self) -> NoiseEstimate | None:
        """The noise in the objective and in each dense constraint, if the points still have those values."""
        return self._dense[1]

    @cached_property
    def noise(self) -> NoiseEstimate | None:
        return (self._dense if self._dense[0] else self._largest)[1]

    @cached_property
    def has_noisy_constraints(self) -> bool:
        return self.noise is not None and self._backend.maximum(self.noise.row_sigma) > 0

    def including(self, findings: Findings) -> Findings:
        """Return the `findings` together with those of these points' replications."""
        return findings.including(self.points, self._scales, self._exact, self._backend)

    def passes(self, point: Evaluation, *, is_start: bool = False) -> bool:
        """Whether the point counts as feasible. The start was not picked for its values, so those alone may do."""
        if not (point.feasible and point.fully_checked):
            return False
        chance = self.chance(point)
        if is_start and chance > 0.5:
            return max(chance, self.chance(point, reach=PROBE)) >= _SURE_OF_THE_START
        return chance >= SURE

    def chance(self, point: Evaluation, reach: float = np.inf) -> float:
        """Return the probability that the point truly meets every constraint, from the values within `reach` of it."""
        if not self.has_noisy_constraints:
            return float(point.feasible)
        backend, (point, points, noise) = self._backend, self._evidence(point)
        if noise is None:
            return float(point.feasible)
        xp, sigma = backend.xp, noise.row_sigma
        values = point.constraints[: sigma.shape[0]]
        if backend.maximum(xp.where(sigma > 0, like(0.0, values), values)) > 0:
            return 0.0
        rows, scores = backend.top(xp.where(sigma > 0, values / (sigma + TINY), like(-np.inf, values)), _CONSTRAINTS)
        if not len(rows := rows[scores > -np.inf]):
            return 1.0
        return float(np.prod(self._posterior(point, points, noise, objective_and_rows(rows)[1:], reach)[1]))

    def objective(self, point: Evaluation) -> float:
        """Return an estimate of the true objective at the point."""
        point, points, noise = self._evidence(point)
        if noise is None or not noise.objective_sigma:
            return point.f
        return float(self._posterior(point, points, noise, objective_and_rows(no_rows()))[0][0])

    def _evidence(self, point: Evaluation) -> tuple[Evaluation, list[Evaluation], NoiseEstimate | None]:
        """Return the point and the others in one form: with all their constraints, or else with only the largest."""
        points = self._dense[0]
        if points and point.outputs is not None and point.row_count >= points[0].row_count:
            return point, *self._dense
        return with_largest_only(point, self._backend), *self._largest

    def _posterior(
        self, point: Evaluation, points: list[Evaluation], noise: NoiseEstimate, outputs: Indices, reach: float = np.inf
    ) -> tuple[Floats, Floats]:
        """Return the estimate of each of those outputs at the point, and the probability that it is at most 0."""
        backend, z = self._backend, offsets(points, self._scales) - offsets([point], self._scales)
        z = np.where(self._space.categorical, _CATEGORY * (z != 0), z)
        there = np.abs(z).max(axis=1) < SAME_POINT
        if there.sum() < point.repeats:  # the point's own measurements have left the archive, so its mean stands in
            points = [point, *(each for each, same in zip(points, there, strict=True) if not same)]
            z = np.r_[np.zeros((1, z.shape[1])), z[~there]]
        nearest = np.argsort(np.einsum("ij,ij->i", z, z), kind="stable")[:_NEIGHBOURS].tolist()
        nearest = [i for i in nearest if np.abs(z[i]).max() < reach]
        table = backend.host(backend.xp.stack([pick(points[i].outputs, outputs) for i in nearest]))
        finite = np.isfinite(table)
        table = np.where(finite, table, np.minimum(np.where(finite, table, 0.0).min(axis=0), 0.0))  # -inf means "met"
        counts, sigma = np.array([points[i].repeats for i in nearest], float), backend.host(pick(noise.sigma, outputs))
        with np.errstate(all="ignore"):
            means, chances = pooled(z[nearest], table / sigma, counts, min(noise.freedom, _PRIOR_FREEDOM))
            if CHECKED:
                assert not ((chances < 0) | (chances > 1 + 1e-9)).any(), "a probability is out of range"
            own = table[np.abs(z[nearest]).max(axis=1) < PROBE]
            return means * sigma, np.where(_is_beyond_doubt(own), 1.0, np.nan_to_num(chances))


def _is_beyond_doubt(values: Floats) -> Mask:
    """Apply Student's test to each column of one point's own values. The noise there may be far less than elsewhere."""
    if len(values) < 3:
        return np.zeros(values.shape[1], bool)
    errors = values.std(axis=0, ddof=1) / len(values) ** 0.5
    sure: Mask = (np.ptp(values, axis=0) > 0) & (stdtr(len(values) - 1, -values.mean(axis=0) / errors) > _BEYOND_DOUBT)
    return sure


def pooled(z: Floats, values: Floats, counts: Floats, freedom: float) -> tuple[Floats, Floats]:
    """Return each column's posterior mean at z = 0, and the probability that it is at most 0 there.

    Row i of `values` is a mean of `counts[i]` measurements at `z[i]`. The unit is a prior estimate of the noise's
    standard deviation, which has that many degrees of `freedom`. The nearest point comes first.
    """
    kernels, origin = np.tile(_kernels(z), (2, 1, 1)), values[0]
    wild = np.arange(len(kernels)) >= len(kernels) // 2  # the models in which the first value is an outlier
    weights = np.tile(np.sqrt(counts), (len(kernels), 1))[:, :, None]
    weights[wild, 0] /= _OUTLIER_SIZE
    variances, axes = np.linalg.eigh(kernels * weights * weights.mT)
    ones, rotated = (axes.mT @ weights)[:, :, 0], axes.mT @ ((values - origin) * weights)
    precisions = 1 / (1 + _RATIOS[:, None] * np.maximum(variances, 0.0)[:, None, :])  # by kernel, ratio and axis
    total = precisions @ ones[:, :, None] ** 2
    means = (precisions * ones[:, None, :]) @ rotated / total
    squares = np.maximum(precisions @ rotated**2 - total * means**2, 0.0) + freedom
    freedom += len(z) - 1
    evidence = np.log(precisions).sum(axis=2, keepdims=True) - np.log(total) - freedom * np.log(squares)
    priors = np.log(_OUTLIER_ODDS / _OUTLIER_SIZE) * wild[:, None, None]
    shares, means = softmax(evidence / 2 + priors, axis=(0, 1)), means + origin
    chances = stdtr(freedom, -means / np.sqrt(squares / freedom / total))
    return (shares * means).sum(axis=(0, 1)), (shares * chances).sum(axis=(0, 1))


def _kernels(z: Floats) -> Floats:
    """Return the covariances of several random functions that are 0 at z = 0: from nearly linear to a random walk."""
    z = np.r_[np.zeros((1, z.shape[1])), z]
    distances = cdist(z, z)
    distances /= distances[0].max() + TINY
    variograms = np.array([*(-np.expm1(-((distances / length) ** 2) / 2) for length in _LENGTHS), distances])
    covariances = variograms[:, :1, 1:] + variograms[:, 1:, :1] - variograms[:, 1:, 1:]
    normalized: Floats = covariances / (covariances.max(axis=(1, 2), keepdims=True) + TINY)
    return normalized
