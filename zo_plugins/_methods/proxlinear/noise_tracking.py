"""When the noise is measured again in the course of a search, and what a new level changes."""

from dataclasses import replace

import numpy as np

from ..._backend import finite_or_zero, like
from ..common.protocol import Requests, Status
from .linear_model import LinearModel
from .noise_estimation import estimate_noise, from_replications, negligible_scatter
from .outliers import measure_again
from .state import Event
from .workspace import Workspace

_FALLEN = 3  # factor by which the noise must have fallen to give the search a new lease
_OTHER_SIZE = 10  # factor by which f must have changed for its noise to be measured again
_ROUNDS_PER_ESTIMATE = 10  # repeats keep random noise up to date; rounding has to be measured again
_PRECISE = 1e-6  # of f's range: rounding this fine leaves slopes that need no second look
_UNMOVED = 10  # standard deviations: after a smaller change in f, rounding is as it was
_SURPRISE = 7  # standard deviations of one value: five of a difference
_JUMP = 1e4  # factor by which a gradient must exceed both the last one and the constraint's value
_COLLAPSED = 1e4  # if it has fallen by this factor at once, B is of another function


def adopt_shared_noise(work: Workspace) -> Event | None:
    """Take over the noise that replications anywhere in the archive show in outputs that the search took for smooth."""
    xp, own, test = work.xp, work.state.noise.estimate, work.context.feasibility
    if test.dense_noise is None or not (work.state.working_set.all_dense and work.state.progress.may_reopen):
        return None
    indexed = work.backend.asarray(np.zeros(len(work.state.working_set.rows)))
    found = replace(test.dense_noise, sigma=xp.concat([test.dense_noise.sigma, indexed]), f=work.point.f)
    if own is None or not own.random:
        work.state.noise.adopt(found)
    elif work.backend.maximum(xp.where(own.sigma > 0, like(0.0, indexed), found.sigma)) > 0:
        work.state.noise.add_outputs(found, work.backend)
    else:
        return None
    return Event.NOISE_CHANGED


def measure_iterate(work: Workspace) -> Requests[None]:
    """Replace the iterate's lucky values by new ones. If those are far off, the noise has grown: estimate it again."""
    xp, old, noise = work.xp, work.point, work.state.noise.estimate
    work.state.iterate.point = yield from measure_again(work, old)
    if noise is not None and noise.random:
        excess = xp.abs(finite_or_zero(work.point.outputs - old.outputs)) - _SURPRISE * noise.sigma
        if work.backend.maximum(xp.where(noise.sigma > 0, excess, noise.sigma)) > 0:
            work.state.noise.adopt((yield from from_replications(work, suspected=True)))


def question_a_jump(work: Workspace, before: LinearModel | None) -> Requests[Event | None]:
    """Test for noise if a constraint's gradient has exploded since the last round, as when a counted rate leaves 1."""
    xp, noise = work.xp, work.state.noise
    if before is None or noise.rough or not (work.point.row_count and work.state.progress.may_reopen):
        return None
    usual = xp.maximum(before.row_norms, xp.abs(finite_or_zero(work.point.constraints)))
    if not work.backend.maximum(xp.where(usual > 0, work.model.row_norms - _JUMP * usual, usual)) > 0:
        return None
    noise.adopt((yield from from_replications(work, suspected=True)))
    return Event.NOISE_CHANGED if noise.rough else None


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
