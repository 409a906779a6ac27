"""Whether a round has gained, and the true status of a search whose rounds no longer do."""

import numpy as np

from ...._backend import Floats
from ...common.protocol import Diagnosis, Requests, Status
from .model import MET
from .steps import Steps

_PROMISE = 1000  # negligible gains that the diagonal may promise at an optimum: it overlooks how variables couple
_NEAR, _FAR = 1e-5, 1e-4  # over the scales: two second differences, which a smooth function has in the ratio 1 to 100
_KINKED = 0.03  # and a kink in the ratio 1 to 10
_LEAST_KINK = 1e-6  # jump in the slope, over the objective's slope, that could matter
_SIGNIFICANT = 30  # sigmas: a smaller second difference may be rounding

Verdict = tuple[Status, list[Diagnosis]]


def verdict(steps: Steps, residual: Floats, diagonal: Floats, *, ever_feasible: bool) -> Requests[Verdict]:
    """`residual` is the size of the Lagrangian's slope beyond its error, in each variable that no bound holds."""
    model, best = steps.model, steps.best
    if not steps.noise.holds_at(best.at):
        findings = {
            Diagnosis.FLAT_VIOLATION: (model.excess(best.at)[~model.graded] > 0).any(),
            Diagnosis.IMPLICIT_EQUALITY: best.violation <= MET and (np.abs(model.room) <= MET).any(),
        }
        status = Status.STALLED if ever_feasible or best.at.point.feasible else Status.INFEASIBLE
        return status, [diagnosis for diagnosis, holds in findings.items() if holds]
    promise = np.minimum(residual**2 / diagonal / 2, residual * steps.sampler.scales).sum()
    if promise > _PROMISE * steps.negligible:
        return Status.STALLED, [Diagnosis.HIDDEN_CONSTRAINT] * (steps.failures > len(steps.trials))
    if steps.noise.rough.any():
        return Status.NOISE, []
    kinked = yield from _is_kinked(steps)
    return (Status.STALLED, [Diagnosis.KINK]) if kinked else (Status.CONVERGED, [])


def _is_kinked(steps: Steps) -> Requests[bool]:
    """A central difference across a kink is the mean of two slopes, which proves nothing."""
    sampler = steps.sampler
    at, space = steps.best.at, sampler.context.space
    x, direction = at.point.x, sampler.direction(at.point.x, _FAR)
    direction *= space.clip(x - _FAR * direction) == x - _FAR * direction
    if not direction.any():
        return False
    spots = [_NEAR, -_NEAR, _FAR, -_FAR]
    _, lines = yield from sampler.outputs(x + np.outer(spots, direction))
    if len(lines) < len(spots):
        return False
    near, far = np.abs((lines - at.outputs).reshape(2, 2, -1).sum(axis=1) @ sampler.rows.weights)
    return bool(near > max(_KINKED * far, _SIGNIFICANT * steps.sigma, _LEAST_KINK * _NEAR * steps.model.slope))
