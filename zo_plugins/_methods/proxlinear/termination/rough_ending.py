"""The end of a search on noisy or rounded values."""

import math

from ...common.protocol import Requests, Status
from .. import outliers, scaling
from ..finite_differences import probe_length
from ..noise_tracking import is_precise, update_noise
from ..restoration import LAST_TRIES, noise_cost, restore
from ..state import Event
from ..steps import StepResult
from ..workspace import Workspace
from . import verification
from .conclusion import conclude
from .tolerance import unwanted_gain

_CONFIRMATIONS = 4  # of the answer, before the search admits that it has none to vouch for


def confirm_rough_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out a wrong scale and an outdated noise level, then look harder, and at last try other lengths."""
    state, noise = work.state, work.state.noise
    fallen = yield from update_noise(work)
    if event := (yield from scaling.revise_once_more(work)):
        return event
    state.progress.least_violation = state.progress.best_f = math.inf
    state.region.widen_to(2 * probe_length(work))
    if not noise.rough:
        return Event.NOISE_CHANGED
    if fallen and (noise.central_differences or not is_precise(work)):
        state.progress.reopenings = 0
        return Status.RUNNING
    precise_enough = work.merit.lagrangian_noise() < unwanted_gain(work)
    if not (noise.at_full_effort or (precise_enough and noise.central_differences)):
        noise.effort += 1
        return Status.RUNNING
    return (yield from _end_rough_search(work, result, Status.CONVERGED if precise_enough else Status.NOISE))


def _end_rough_search(work: Workspace, result: StepResult, status: Status) -> Requests[Event | Status]:
    noise = work.state.noise
    yield from restore(work, work.point, LAST_TRIES)
    if event := (yield from verification.seek_descent(work)):
        return event
    may_reopen = work.state.progress.may_reopen
    if noise.random or (may_reopen and status == Status.NOISE):
        if (event := (yield from verification.measure_curvature(work))) and may_reopen:
            return event
        status = Status.STALLED if event else status
    for _ in range(_CONFIRMATIONS):
        # The answer is the best of many, so it must pass once more, on new values alone.
        answer = noise.surely_feasible(work.point)
        if answer is not None and answer.f < work.point.f + 2 * (noise_cost(work) + unwanted_gain(work)):
            answer = yield from outliers.measure_again(work, answer)
            if noise.holds(answer):
                return conclude(work, result.last_step, status)
        else:
            answer = yield from outliers.measure_again(work, work.point)
        yield from restore(work, answer, LAST_TRIES)
    return conclude(work, result.last_step, Status.STALLED)
