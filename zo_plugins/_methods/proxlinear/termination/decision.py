"""Decide after each round whether to continue, raise the precision, or run the final tests."""

from ...common.protocol import Requests, Status
from ..finite_differences import probe_length
from ..noise_tracking import is_precise, look_for_noise, track_noise
from ..state import Event
from ..steps import Ending, StepResult
from ..workspace import Workspace
from . import verification
from .ending import confirm_inexact_minimum, confirm_smooth_minimum

_MOST_LOST_STEPS = 12  # by then the steps have found a hidden constraint, which only the boundary search can follow
_SLOW_ROUNDS = 25  # rounds: most smooth searches are over by then
# Idle rounds in a row before a closer look. Under noise one may be bad luck, and tiny steps may yet grow.
_IDLE_INEXACT, _IDLE_MOVING, _IDLE_STILL = 2, 3, 1
_IDLE_LAST = 5  # at full effort under random noise: decreases that no round shows add up over several
_REPAIRED = 0.7  # under noise, a violation must fall to this fraction of the least so far to count as progress
_VISIBLE_VIOLATION = 0.1  # fraction of a probe's length: a smaller violation is within the noise
_CENTRAL_RADIUS = 1e-3  # room for the step that unbiased gradients may show


def check_termination(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Return an event that reopens the search, its final status, or RUNNING to continue."""
    state, progress, noise = work.state, work.state.progress, work.state.noise
    if work.context.has_diverged(work.point.x, state.scaling.variable_scales):
        return Status.UNBOUNDED if work.point.feasible else Status.INFEASIBLE
    if state.obstacles.lost_steps >= _MOST_LOST_STEPS:
        return Status.STALLED
    slow = noise.inexact and not noise.central_differences and progress.rounds % _SLOW_ROUNDS == 0
    if _has_improved(work, result) and not slow:
        if noise.inexact:
            progress.least_violation = min(progress.least_violation, work.merit.violation(work.point).scaled)
            progress.best_f = work.point.f
        progress.idle_rounds = 0
        return (yield from (track_noise if noise.inexact else _check_slow_progress)(work))
    progress.idle_rounds += 1
    if progress.idle_rounds < _patience(work, result) and not slow:
        state.region.widen_to(probe_length(work))
        return Status.RUNNING
    progress.idle_rounds = 0
    if noise.inexact:
        return (yield from confirm_inexact_minimum(work, result))
    in_doubt = work.space.continuous.any() and not state.bundle.kinked and not verification.is_balanced(work)
    if in_doubt and not noise.central_differences:
        noise.effort += 1
        state.region.widen_to(_CENTRAL_RADIUS)
        return Status.RUNNING
    return (yield from confirm_smooth_minimum(work, result))


def _check_slow_progress(work: Workspace) -> Requests[Event | Status]:
    """Check a slow search for noise that large values had hidden, and for a Hessian that no step corrects."""
    state = work.state
    if state.progress.rounds % _SLOW_ROUNDS or state.bundle.kinked:
        return Status.RUNNING
    if event := (yield from look_for_noise(work, thorough=False)):
        return event
    if state.noise.central_differences and work.point.feasible:
        return (yield from verification.measure_curvature(work)) or Status.RUNNING
    return Status.RUNNING


def _has_improved(work: Workspace, result: StepResult) -> bool:
    """Return whether the round made progress. Under noise every round seems to, so compare with the best one."""
    if not work.state.noise.inexact:
        return result.ending is Ending.MOVED and result.decrease > work.merit.negligible_decrease(1.0)
    best, violation = work.state.progress, work.merit.violation(work.point).scaled
    repaired = (
        violation < _REPAIRED * best.least_violation and best.least_violation > _VISIBLE_VIOLATION * probe_length(work)
    )
    return repaired or not work.point.f >= best.best_f - work.merit.standard_error() - work.merit.unwanted_decrease()


def _patience(work: Workspace, result: StepResult) -> int:
    noise = work.state.noise
    if not noise.inexact:
        return _IDLE_MOVING if result.ending is Ending.MOVED else _IDLE_STILL
    if noise.random and noise.at_full_effort:
        return _IDLE_LAST
    return _IDLE_STILL if not noise.random and is_precise(work) and result.ending is not Ending.MOVED else _IDLE_INEXACT
