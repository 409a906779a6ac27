"""When the noise is measured again in the course of a search, and what a new level changes."""

from ..common.protocol import Requests, Status
from .noise_estimation import estimate_noise, negligible_scatter
from .state import Event
from .workspace import Workspace

_FALLEN = 3  # factor by which the noise must have fallen to give the search a new lease
_OTHER_SIZE = 10  # factor by which f must have changed for its noise to be measured again
_ROUNDS_PER_ESTIMATE = 10  # repeats keep random noise up to date; rounding has to be measured again
_PRECISE = 1e-6  # of f's range: rounding this fine leaves slopes that need no second look
_UNMOVED = 10  # standard deviations: after a smaller change in f, rounding is as it was
_COLLAPSED = 1e4  # if it has fallen by this factor at once, B is of another function


def look_for_noise(work: Workspace, *, thorough: bool) -> Requests[Event | None]:
    found = yield from estimate_noise(work, thorough=thorough)
    if found is None or not (found.objective_sigma > negligible_scatter(work) or len(work.state.iterate.duals.rows)):
        return None
    work.state.noise.adopt(found)
    return Event.NOISE_CHANGED


def follow_the_noise(work: Workspace) -> Requests[Event | Status]:
    """Noise and rounding are often relative, so they fall with the values."""
    noise, before = work.state.noise, work.state.noise.estimate
    if before is None:
        return Status.RUNNING
    overdue = not before.random and work.state.progress.rounds % _ROUNDS_PER_ESTIMATE == 0
    if overdue or _OTHER_SIZE * abs(work.point.f) < abs(before.f):
        noise.adopt((yield from estimate_noise(work, thorough=False)))
    collapsed = _COLLAPSED * work.merit.lagrangian_noise() < before.objective_sigma
    return Event.NOISE_CHANGED if collapsed else Status.RUNNING


def update_noise(work: Workspace) -> Requests[bool]:
    """Gives whether it has fallen."""
    noise, before, level = work.state.noise, work.state.noise.estimate, work.merit.lagrangian_noise()
    unmoved = before and not (before.random or noise.outliers) and abs(work.point.f - before.f) < _UNMOVED * level
    if unmoved and is_precise(work) and work.point.max_constraint != 0:  # a row at 0 may have been rounded to it
        return False
    found = yield from estimate_noise(work, thorough=True)
    noise.adopt(found)
    change = work.merit.lagrangian_noise() / level
    if found is not None and before is not None and found.random and 1 / _FALLEN < change < _FALLEN:
        noise.adopt(before)  # it rests on more repeats
        noise.add_outputs(found, work.backend)
    return change < 1 / _FALLEN


def is_precise(work: Workspace) -> bool:
    return work.merit.lagrangian_noise() < _PRECISE * work.merit.objective_range()
