"""The final status of a search whose rounds no longer make progress."""

import numpy as np

from ...._backend import Floats
from ...common.protocol import Diagnosis, Requests, Status
from .model import MET
from .steps import Steps

_PROMISE = 1000  # negligible decreases that the diagonal may predict at an optimum, as it ignores coupling
_NEAR, _FAR = 1e-5, 1e-4  # scaled widths of two second differences, whose ratio is 1 / 100 if f is smooth
_KINKED = 0.03  # a larger ratio suggests a kink, which gives 1 / 10
_LEAST_KINK = 1e-6  # least jump in the derivative that matters, relative to the objective's gradient
_SIGNIFICANT = 30  # standard deviations: a smaller second difference may be rounding

Verdict = tuple[Status, list[Diagnosis]]


def verdict(steps: Steps, residual: Floats, diagonal: Floats, *, ever_feasible: bool) -> Requests[Verdict]:
    """Return the status and its diagnoses. `residual` is the projected Lagrangian gradient's size beyond its error."""
    model, best = steps.model, steps.best
    if not steps.noise.holds_at(best.at):
        findings = {
            Diagnosis.FLAT_VIOLATION: (model.excess(best.at)[~model.nonzero] > 0).any(),
            Diagnosis.IMPLICIT_EQUALITY: best.violation <= MET and (np.abs(model.room) <= MET).any(),
        }
        status = Status.STALLED if ever_feasible or best.at.point.feasible else Status.INFEASIBLE
        return status, [diagnosis for diagnosis, holds in findings.items() if holds]
    promise = np.minimum(residual**2 / diagonal / 2, residual * steps.sampler.scales).sum()
    if promise > _PROMISE * steps.negligible:
        return Status.STALLED, [Diagnosis.HIDDEN_CONSTRAINT] * (steps.failures > len(steps.trials))
    if steps.noise.inexact.any():
        return Status.NOISE, []
    kinked = yield from _is_kinked(steps)
    return (Status.STALLED, [Diagnosis.KINK]) if kinked else (Status.CONVERGED, [])


def _is_kinked(steps: Steps) -> Requests[bool]:
    """Test for a kink, where a central difference averages two derivatives and so proves nothing."""
    sampler = steps.sampler
    at, space = steps.best.at, sampler.context.space
    x, direction = at.point.x, sampler.direction(at.point.x, _FAR)
    direction *= space.clip(x - _FAR * direction) == x - _FAR * direction
    if not direction.any():
        return False
    positions = [_NEAR, -_NEAR, _FAR, -_FAR]
    _, table = yield from sampler.outputs(x + np.outer(positions, direction))
    if len(table) < len(positions):
        return False
    near, far = np.abs((table - at.outputs).reshape(2, 2, -1).sum(axis=1) @ sampler.working.weights)
    return bool(near > max(_KINKED * far, _SIGNIFICANT * steps.sigma, _LEAST_KINK * _NEAR * steps.model.gradient_norm))
