"""Whether a round has gained, and the true status of a search whose rounds no longer do."""

from typing import NamedTuple

import numpy as np

from ...._backend import Floats
from ...common.protocol import Diagnosis, Requests, Status
from .model import MET, LinearModel
from .noise import Noise
from .sampling import Sampler
from .steps import Steps, Trial

_LESS_VIOLATED = 1e-4  # relative change in the violation that counts as progress
_PROMISE = 1000  # negligible gains that the diagonal may promise at an optimum: it overlooks how variables couple
_NEAR, _FAR = 1e-5, 1e-4  # over the scales: two second differences, which a smooth function has in the ratio 1 to 100
_KINKED = 0.03  # and a kink in the ratio 1 to 10
_LEAST_KINK = 1e-6  # jump in the slope, over the objective's slope, that could matter
_SIGNIFICANT = 30  # sigmas: a smaller second difference may be rounding


class Outcome(NamedTuple):
    """What one round has found."""

    model: LinearModel
    noise: Noise
    steps: Steps
    origin: Trial
    best: Trial
    sigma: float  # of the Lagrangian
    negligible: float  # a gain in the merit

    @property
    def has_gained(self) -> bool:
        before, after = self.origin.violation, self.best.violation
        if before > MET:  # beta grows for as long as a row is violated, so the merit would always gain
            return abs(before - after) > min(_LESS_VIOLATED * before + self.model.margins.sum(), before / 2)
        return self.steps.gain(self.origin, self.best) > self.negligible or before > after == 0


def verdict(
    sampler: Sampler, outcome: Outcome, residual: Floats, diagonal: Floats, *, ever_feasible: bool
) -> Requests[tuple[Status, list[Diagnosis]]]:
    """`residual` is the size of the Lagrangian's slope beyond its error, in each variable that no bound holds."""
    model, best = outcome.model, outcome.best
    if not outcome.noise.holds_at(best.at):
        findings = {
            Diagnosis.FLAT_VIOLATION: (model.excess(best.at)[~model.graded] > 0).any(),
            Diagnosis.IMPLICIT_EQUALITY: best.violation <= MET and (np.abs(model.room) <= MET).any(),
        }
        status = Status.STALLED if ever_feasible or best.at.point.feasible else Status.INFEASIBLE
        return status, [diagnosis for diagnosis, holds in findings.items() if holds]
    promise = np.minimum(residual**2 / diagonal / 2, residual * sampler.scales).sum()
    if promise > _PROMISE * outcome.negligible:
        return Status.STALLED, [Diagnosis.HIDDEN_CONSTRAINT] * (outcome.steps.failures > len(outcome.steps.trials))
    if outcome.noise.rough.any():
        return Status.NOISE, []
    kinked = yield from _is_kinked(sampler, outcome)
    return (Status.STALLED, [Diagnosis.KINK]) if kinked else (Status.CONVERGED, [])


def _is_kinked(sampler: Sampler, outcome: Outcome) -> Requests[bool]:
    """A central difference across a kink is the mean of two slopes, which proves nothing."""
    at, space = outcome.best.at, sampler.context.space
    x, direction = at.point.x, sampler.direction(at.point.x, _FAR)
    direction *= space.clip(x - _FAR * direction) == x - _FAR * direction
    if not direction.any():
        return False
    spots = [_NEAR, -_NEAR, _FAR, -_FAR]
    _, lines = yield from sampler.outputs(x + np.outer(spots, direction))
    if len(lines) < len(spots):
        return False
    near, far = np.abs((lines - at.outputs).reshape(2, 2, -1).sum(axis=1) @ sampler.rows.weights)
    return bool(near > max(_KINKED * far, _SIGNIFICANT * outcome.sigma, _LEAST_KINK * _NEAR * outcome.model.slope))
