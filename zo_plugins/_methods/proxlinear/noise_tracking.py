"""Measure the noise again in the course of a search, and react to a new level."""

from dataclasses import replace

import numpy as np

from ..._backend import finite_or_zero, like
from ..common.protocol import Requests, Status
from .linear_model import LinearModel
from .noise_estimation import estimate_noise, from_replications, negligible_scatter
from .outliers import measure_again
from .state import Event
from .workspace import Workspace

_FALLEN = 3  # factor by which the noise must have fallen for the search to continue
_OTHER_SIZE = 10  # factor by which f must have changed for its noise to be measured again
_ROUNDS_PER_ESTIMATE = 10  # replications keep random noise up to date; quantization has to be measured again
_PRECISE = 1e-6  # relative to f's range: rounding this fine leaves the gradients reliable
_UNMOVED = 10  # standard deviations: after a smaller change in f, rounding is as it was
_SURPRISE = 7  # standard deviations of one value: five of a difference
_JUMP = 1e4  # factor by which a gradient must exceed both the last one and the constraint's value
_COLLAPSED = 1e4  # if the noise falls by this factor at once, the Hessian is out of date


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
    """Replicate the iterate to remove selection bias. If the values are far off, estimate the noise again."""
    xp, old, noise = work.xp, work.point, work.state.noise.estimate
    work.state.iterate.point = yield from measure_again(work, old)
    if noise is not None and noise.random:
        excess = xp.abs(finite_or_zero(work.point.outputs - old.outputs)) - _SURPRISE * noise.sigma
        if work.backend.maximum(xp.where(noise.sigma > 0, excess, noise.sigma)) > 0:
            work.state.noise.adopt((yield from from_replications(work, suspected=True)))


def check_gradient_jump(work: Workspace, before: LinearModel | None) -> Requests[Event | None]:
    """Test for noise if a constraint's gradient has exploded since the last round, as when a counted rate leaves 1."""
    xp, noise = work.xp, work.state.noise
    if before is None or noise.inexact or not (work.point.row_count and work.state.progress.may_reopen):
        return None
    usual = xp.maximum(before.norms, xp.abs(finite_or_zero(work.point.constraints)))
    if not work.backend.maximum(xp.where(usual > 0, work.model.norms - _JUMP * usual, usual)) > 0:
        return None
    noise.adopt((yield from from_replications(work, suspected=True)))
    return Event.NOISE_CHANGED if noise.inexact else None


def look_for_noise(work: Workspace, *, thorough: bool) -> Requests[Event | None]:
    found = yield from estimate_noise(work, thorough=thorough)
    if found is None or not (found.objective_sigma > negligible_scatter(work) or len(work.state.iterate.duals.rows)):
        return None
    work.state.noise.adopt(found)
    return Event.NOISE_CHANGED


def track_noise(work: Workspace) -> Requests[Event | Status]:
    """Estimate the noise again when f has fallen far, since noise and rounding are often relative."""
    noise, before = work.state.noise, work.state.noise.estimate
    if before is None:
        return Status.RUNNING
    overdue = not before.random and work.state.progress.rounds % _ROUNDS_PER_ESTIMATE == 0
    if overdue or _OTHER_SIZE * abs(work.point.f) < abs(before.f):
        noise.adopt((yield from estimate_noise(work, thorough=False)))
    collapsed = _COLLAPSED * work.merit.lagrangian_noise() < before.objective_sigma
    return Event.NOISE_CHANGED if collapsed else Status.RUNNING


def update_noise(work: Workspace) -> Requests[bool]:
    """Estimate the noise thoroughly, and return whether it has fallen."""
    noise, before, level = work.state.noise, work.state.noise.estimate, work.merit.lagrangian_noise()
    unmoved = before and not (before.random or noise.outliers) and abs(work.point.f - before.f) < _UNMOVED * level
    if unmoved and is_precise(work) and work.point.max_constraint != 0:  # a constraint at 0 may be rounded to it
        return False
    found = yield from estimate_noise(work, thorough=True)
    noise.adopt(found)
    change = work.merit.lagrangian_noise() / level
    if found is not None and before is not None and found.random and 1 / _FALLEN < change < _FALLEN:
        noise.adopt(before)  # the old estimate rests on more replications
        noise.add_outputs(found, work.backend)
    return change < 1 / _FALLEN


def is_precise(work: Workspace) -> bool:
    return work.merit.lagrangian_noise() < _PRECISE * work.merit.objective_range()
