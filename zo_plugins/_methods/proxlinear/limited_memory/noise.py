"""Estimate the outputs' noise from their scatter along short lines."""

from dataclasses import dataclass

import numpy as np

from ...._backend import Floats, Mask
from ...._kernels.scatter import ROUNDING, scatter
from ...._problem.evaluation import constraints_of
from ...._storage import disposable
from ...common.protocol import Requests
from .sampling import Sampler
from .working_set import HostPoint

_SURE = 3.0  # standard deviations by which a point must be inside each limit to count as feasible
_LENGTHS = (1e-8, 1e-6, 1e-4, 1e-2)  # in scaled units, tried in turn until a quantized output moves
_POINTS = 11  # on a line: with a parabola, 8 degrees of freedom
_AWAY = 10  # lengths from the iterate to the line, so that a kink at the iterate does not pass for noise
_INEXACT = 1000 * ROUNDING  # relative to an output's size and gradient: a smaller error is that of float64
_REPLICATIONS = 3  # replications, of which most must differ: a jitter alone may cross a quantization step
_SAME = 0.01  # standard deviations: replications of a quantized output differ by less


@disposable
@dataclass(frozen=True)
class Noise:
    """The noise in the objective and in the working set's constraints."""

    sigma: Floats
    norms: Floats  # estimated gradient norms, in scaled units
    inexact: Mask  # noisy or quantized
    random: bool  # whether the same point gives other values
    margins: Floats  # by which a point must be inside each constraint

    def of_lagrangian(self, weights: Floats) -> float:
        return float(np.linalg.norm(self.sigma * weights))

    def holds_at(self, at: HostPoint) -> bool:
        """Return whether the point is feasible beyond the noise."""
        return at.point.feasible and bool((constraints_of(at.outputs) + self.margins <= 0).all())


def measure_noise(sampler: Sampler, at: HostPoint, dense_norms: Floats) -> Requests[Noise]:
    """Measure the noise at a point. `dense_norms` are gradient norms; the indexed constraints' come from the line."""
    x, space = at.point.x, sampler.context.space
    direction = sampler.direction(x, (_AWAY + 1) * _LENGTHS[-1])
    # Uneven, or the errors of rounding a straight line would be regular.
    positions = _AWAY + np.linspace(0, 1, _POINTS) ** 1.3
    sigma, norms = np.zeros((2, len(at.outputs)))
    settled = np.zeros(len(sigma), bool)
    for length in _LENGTHS:
        indices, table = yield from sampler.outputs(space.clip(x + np.outer(length * positions, direction)))
        if len(indices) > _POINTS // 2:
            found = scatter(positions[indices] - _AWAY, table, degree=2)
            sigma = np.where(settled, sigma, found.sigma)
            norms = np.where(settled, norms, found.variation / length)
            settled |= (np.diff(table, axis=0) != 0).mean(axis=0) > 0.5
        if settled.all():
            break
    indexed = norms[len(dense_norms) :]  # the line may be nearly orthogonal to one gradient, but not to most
    norms = np.r_[dense_norms, np.maximum(indexed, np.median(indexed)) if len(indexed) else []]
    inexact = sigma > _INEXACT * (np.abs(at.outputs) + norms * np.linalg.norm(1 + space.size(x) / sampler.scales))
    random = False
    if inexact.any():
        jittered = sampler.jittered(x[None])
        _, table = yield from sampler.outputs(np.array([jittered(0, k) for k in range(_REPLICATIONS)]))
        differing = (np.abs(table - at.outputs) > _SAME * sigma).sum(axis=0)
        random = bool((inexact & (2 * differing > len(table))).any())
    sigma = np.maximum(sigma, np.spacing(np.abs(at.outputs)))
    return Noise(sigma, norms, inexact, random, _SURE * constraints_of(sigma * inexact))
