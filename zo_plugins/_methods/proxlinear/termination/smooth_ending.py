"""Termination checks for a search on noise-free values."""

import numpy as np

from ...common.protocol import Requests, Status
from .. import scaling
from ..known import price_equalities
from ..merit import INSIDE
from ..noise_estimation import check_smoothness
from ..noise_tracking import look_for_noise
from ..restoration import LAST_TRIES, restore
from ..state import Event
from ..steps import Ending, StepResult
from ..workspace import Workspace
from . import verification
from .conclusion import conclude

# A first predicted decrease below the sum of these three terms is no reason to doubt convergence.
_SETTLED_SLOPE = 1e-6  # relative to the objective's scale: ten times the error of a forward difference
_SETTLED_GAIN = 1e-18  # fraction of the decrease so far, for a minimum at which the gradient vanishes too
_SETTLED_NOISE = 10  # standard deviations

_VANISHED = 1e-24  # fraction of the decrease so far: f is then 0, even as a sum of squares of 12 digits
_NO_ROOM = 100 * INSIDE  # constraints that conflict by less do so only through their margins
_LANDINGS = 20  # tries at hitting an equality exactly, each of which has a fair chance


def confirm_smooth_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out wrong scales, noise, stale cuts and a stale Hessian, each of which can pass for a minimum."""
    state, bundle = work.state, work.state.bundle
    may_reopen = state.progress.may_reopen
    if not work.space.continuous.any():  # the discrete neighbourhood search that follows is the check
        return conclude(work, result.last_step, Status.CONVERGED)
    if event := (yield from scaling.revise_once_more(work)):
        return event
    smooth, resolved, continuous = yield from check_smoothness(work)
    settled = _has_settled(work, result)
    plain = smooth and settled and resolved and work.model.gradient.any()
    if not plain and (event := (yield from look_for_noise(work, thorough=True))):
        return event
    cuts_are_near = len(bundle.near_cuts(work.point.x, work.scales)) == len(bundle.cuts)
    if bundle.kinked and may_reopen and (smooth or not settled or not cuts_are_near):
        if smooth:
            bundle.clear()
        bundle.cuts = bundle.near_cuts(work.point.x, work.scales)
        return Event.CUTS_IN_DOUBT
    step = result.last_step
    if not work.point.feasible:
        point = yield from restore(work, work.point, LAST_TRIES)
        state.iterate.move_to(point if point.feasible else work.point)
    no_room = step.conflict is not None and step.min_violation < _NO_ROOM
    state.obstacles.implicit_equality = no_room and not work.point.max_constraint < 0
    if state.obstacles.implicit_equality and not work.point.feasible:
        yield from _project_onto_equality(work)
    if event := (yield from verification.seek_descent(work)):
        return event
    doubt = None
    if smooth and not bundle.kinked and work.point.feasible:
        doubt = yield from verification.measure_curvature(work)
        if doubt and may_reopen:
            return doubt
        if abs(work.point.f) < _VANISHED * abs(state.gain):
            doubt = None  # at a singular minimum of 0, each Newton step removes a fixed fraction for ever
    explained = cuts_are_near and settled and not smooth if bundle.kinked else smooth
    proven = explained and continuous and not doubt and work.point.feasible and not state.obstacles.at_wall
    if proven:
        yield from price_equalities(work)
    return conclude(work, step, Status.CONVERGED if proven else Status.STALLED)


def _has_settled(work: Workspace, result: StepResult) -> bool:
    """Return whether the freshly probed model predicted almost no decrease."""
    negligible = (
        _SETTLED_SLOPE * work.merit.objective_scale()
        + _SETTLED_GAIN * abs(work.state.gain)
        + _SETTLED_NOISE * work.merit.lagrangian_noise()
    )
    return result.ending is Ending.STATIONARY or result.first_prediction < negligible


def _project_onto_equality(work: Workspace) -> Requests[None]:
    """Try Newton steps to meet two opposite constraints. Both must be exactly 0, which such steps often achieve."""
    space, point, rng = work.space, work.point, work.requests.stream()()
    free = space.continuous & (point.x > space.lower) & (point.x < space.upper)
    for _ in range(_LANDINGS):
        rows, values = work.backend.top(point.constraints, space.dimension)
        slopes = work.backend.host(work.model.row_slopes(rows[values > 0])).T * free
        last_bits = np.spacing(point.x) * rng.integers(-1, 2, len(free))
        move = np.linalg.lstsq(slopes, -values[values > 0])[0] + last_bits
        (found,) = yield from work.requests.exactly(space.clip(point.x + move * free)[None])
        if found is None:
            return
        if found.feasible:
            work.state.iterate.move_to(found)
            return
        point = found
