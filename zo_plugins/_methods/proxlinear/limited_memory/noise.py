"""The errors of the values, from their scatter along short lines."""

from dataclasses import dataclass

import numpy as np

from ...._backend import Floats, Mask
from ...._kernels.scatter import ROUNDING, scatter
from ...._problem.evaluation import constraints_of
from ...._storage import disposable
from ...common.protocol import Requests
from .sampling import Sampler
from .working_set import Visit

_SURE = 3.0  # standard deviations by which a point must be inside each limit to count as feasible
_LENGTHS = (1e-8, 1e-6, 1e-4, 1e-2)  # over the scales, tried in turn until a rounded output moves
_POINTS = 11  # on a line: with a parabola, 8 degrees of freedom
_AWAY = 10  # lengths from the iterate to the line, so that a kink at the iterate does not pass for noise
_ROUGH = 1000 * ROUNDING  # of an output's size and slope: a smaller error is that of float64
_TWINS = 3  # repeats of the point, of which most must differ: a jitter alone may cross a step of the rounding
_REPEATS = 0.01  # of sigma: two values of a function that is only rounded are nearer than this


@disposable
@dataclass(frozen=True)
class Noise:
    """Of the objective and the working rows."""

    sigma: Floats
    slopes: Floats  # roughly, over the scales
    rough: Mask  # noisy, rounded or stepped
    random: bool  # whether the same point gives other values
    margins: Floats  # by which a point must be inside each constraint

    def of_lagrangian(self, weights: Floats) -> float:
        return float(np.linalg.norm(self.sigma * weights))

    def holds_at(self, at: Visit) -> bool:
        """Whether the point is surely feasible."""
        return at.point.feasible and bool((constraints_of(at.outputs) + self.margins <= 0).all())


def measure_noise(sampler: Sampler, at: Visit, norms: Floats) -> Requests[Noise]:
    """`norms` are the slopes of the outputs before the indexed rows, whose own are taken from the line."""
    x, space = at.point.x, sampler.context.space
    direction = sampler.direction(x, (_AWAY + 1) * _LENGTHS[-1])
    # Uneven, or the errors of rounding a straight line would be regular.
    spots = _AWAY + np.linspace(0, 1, _POINTS) ** 1.3
    sigma, slopes = np.zeros((2, len(at.outputs)))
    settled = np.zeros(len(sigma), bool)
    for length in _LENGTHS:
        places, lines = yield from sampler.outputs(space.clip(x + np.outer(length * spots, direction)))
        if len(places) > _POINTS // 2:
            found = scatter(spots[places] - _AWAY, lines, degree=2)
            sigma = np.where(settled, sigma, found.sigma)
            slopes = np.where(settled, slopes, found.variation / length)
            settled |= (np.diff(lines, axis=0) != 0).mean(axis=0) > 0.5
        if settled.all():
            break
    indexed = slopes[len(norms) :]  # the line may be nearly square to one row's slope, but not to most
    slopes = np.r_[norms, np.maximum(indexed, np.median(indexed)) if len(indexed) else []]
    rough = sigma > _ROUGH * (np.abs(at.outputs) + slopes * np.linalg.norm(1 + space.size(x) / sampler.scales))
    random = False
    if rough.any():
        twins = sampler.twins(x[None])
        _, lines = yield from sampler.outputs(np.array([twins(0, k) for k in range(_TWINS)]))
        differing = (np.abs(lines - at.outputs) > _REPEATS * sigma).sum(axis=0)
        random = bool((rough & (2 * differing > len(lines))).any())
    sigma = np.maximum(sigma, np.spacing(np.abs(at.outputs)))
    return Noise(sigma, slopes, rough, random, _SURE * constraints_of(sigma * rough))
