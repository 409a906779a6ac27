"""The final tests of a search, on exact or on noisy and quantized values, and the status that results."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ...._backend import like, pick
from ...._kernels.step import Rows
from ...common.protocol import Duals, Requests, Status
from .. import scaling
from ..finite_differences import probe_length
from ..known import price_equalities
from ..merit import INSIDE
from ..noise_estimation import check_smoothness
from ..noise_tracking import is_precise, look_for_noise, update_noise
from ..outliers import measure_again
from ..restoration import LAST_TRIES, noise_cost, restore
from ..state import Event
from ..steps import Ending, StepResult
from ..subproblem import Step
from ..workspace import Workspace
from . import verification

# A first predicted decrease below the sum of these three terms is no reason to doubt convergence.
_SETTLED_GRADIENT = 1e-6  # relative to the objective's scale: ten times the error of a forward difference
_SETTLED_DECREASE = 1e-18  # fraction of the decrease so far, for a minimum at which the gradient vanishes too
_SETTLED_NOISE = 10  # standard deviations

_VANISHED = 1e-24  # fraction of the decrease so far: f is then 0, even as a sum of squares of 12 digits
_NO_ROOM = 100 * INSIDE  # constraints that conflict by less do so only through their margins
_PROJECTIONS = 20  # tries at hitting an equality exactly, each of which has a fair chance

_CONFIRMATIONS = 4  # attempts to confirm the answer, before the search ends as stalled

_DUPLICATE = 1e-5  # constraints whose scaled values and gradients agree this well are duplicates, as from symmetry
_DUPLICATES_EACH, _SPARE_DUPLICATES = 8, 20  # candidates for duplicates: a square's 8 symmetries, and a few more


def confirm_smooth_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out wrong scales, noise, stale cuts and a stale Hessian, each of which can pass for a minimum."""
    state, bundle = work.state, work.state.bundle
    may_reopen = state.progress.may_reopen
    if not work.space.continuous.any():  # the discrete neighbourhood search that follows is the check
        return _conclude(work, result.last_step, Status.CONVERGED)
    if may_reopen and (event := (yield from scaling.revise(work))):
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
        state.iterate.point = point if point.feasible else work.point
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
        if abs(work.point.f) < _VANISHED * abs(state.decrease):
            doubt = None  # at a singular minimum of 0, each Newton step removes a fixed fraction for ever
    explained = cuts_are_near and settled and not smooth if bundle.kinked else smooth
    proven = explained and continuous and not doubt and work.point.feasible and not state.obstacles.at_wall
    if proven:
        yield from price_equalities(work)
    return _conclude(work, step, Status.CONVERGED if proven else Status.STALLED)


def _has_settled(work: Workspace, result: StepResult) -> bool:
    """Return whether the freshly probed model predicted almost no decrease."""
    negligible = (
        _SETTLED_GRADIENT * work.merit.objective_scale()
        + _SETTLED_DECREASE * abs(work.state.decrease)
        + _SETTLED_NOISE * work.merit.lagrangian_noise()
    )
    return result.ending is Ending.STATIONARY or result.first_prediction < negligible


def _project_onto_equality(work: Workspace) -> Requests[None]:
    """Try Newton steps to meet two opposite constraints. Both must be exactly 0, which such steps often achieve."""
    space, point, rng = work.space, work.point, work.requests.stream()()
    free = space.continuous & (point.x > space.lower) & (point.x < space.upper)
    for _ in range(_PROJECTIONS):
        rows, values = work.backend.top(point.constraints, space.dimension)
        jacobian = work.backend.host(work.model.gradients(rows[values > 0])).T * free
        last_bits = np.spacing(point.x) * rng.integers(-1, 2, len(free))
        move = np.linalg.lstsq(jacobian, -values[values > 0])[0] + last_bits
        (found,) = (yield from work.requests.ask(space.clip(point.x + move * free)[None])).first()
        if found is None:
            return
        if found.feasible:
            work.state.iterate.point = found
            return
        point = found


def confirm_inexact_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out wrong scales and an outdated noise level, then raise the effort, and finally try other step lengths."""
    state, noise = work.state, work.state.noise
    fallen = yield from update_noise(work)
    if state.progress.may_reopen and (event := (yield from scaling.revise(work))):
        return event
    state.progress.least_violation = state.progress.best_f = np.inf
    state.region.widen_to(2 * probe_length(work))
    if not noise.inexact:
        return Event.NOISE_CHANGED
    if fallen and (noise.central_differences or not is_precise(work)):
        state.progress.reopenings = 0
        return Status.RUNNING
    precise_enough = work.merit.lagrangian_noise() < work.merit.unwanted_decrease()
    if not (noise.at_full_effort or (precise_enough and noise.central_differences)):
        noise.effort += 1
        return Status.RUNNING
    return (yield from _end_inexact_search(work, result, Status.CONVERGED if precise_enough else Status.NOISE))


def _end_inexact_search(work: Workspace, result: StepResult, status: Status) -> Requests[Event | Status]:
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
        if answer is not None and answer.f < work.point.f + 2 * (noise_cost(work) + work.merit.unwanted_decrease()):
            answer = yield from measure_again(work, answer)
            if noise.holds(answer):
                return _conclude(work, result.last_step, status)
        else:
            answer = yield from measure_again(work, work.point)
        yield from restore(work, answer, LAST_TRIES)
    return _conclude(work, result.last_step, Status.STALLED)


def _conclude(work: Workspace, last_step: Step, status: Status) -> Status:
    """Return `status` if a feasible point is known, else INFEASIBLE, and set the duals that explain it."""
    state, iterate = work.state, work.state.iterate
    if work.merit.violation(work.point).flat:
        state.obstacles.note_flat_violation(work.merit.flat_violations(work.point)[0])
    if state.noise.surely_feasible(work.point) is None:
        if last_step.conflict is not None:
            iterate.duals = replace(last_step.conflict, multipliers=np.zeros(len(last_step.conflict.rows)))
        return Status.INFEASIBLE
    if len(iterate.duals.rows) and not state.noise.inexact and not state.bundle.kinked:
        iterate.duals = _shared_with_duplicates(work, iterate.duals)
    return status


def _shared_with_duplicates(work: Workspace, duals: Duals) -> Duals:
    """Share each multiplier among duplicate constraints: all are active, but the step QP weights only one."""
    backend, model, values = work.backend, work.model, work.point.constraints
    scaled = work.xp.where(model.norms > 0, values * model.scaling, like(-np.inf, values))
    near, distances = backend.top(scaled, _DUPLICATES_EACH * len(duals.rows) + _SPARE_DUPLICATES)
    rows = np.union1d(duals.rows, near[distances > -_DUPLICATE])
    weighted = np.searchsorted(rows, duals.rows)
    table = Rows(values, model.jacobian, model.scaling, work.scales).gather(rows, backend)
    duplicates = cdist(table[weighted], table, "chebyshev") < _DUPLICATE
    shares = duplicates / duplicates.sum(axis=1, keepdims=True)
    factors, values = backend.host(work.xp.stack([pick(model.scaling, rows), pick(values, rows)]))
    multipliers = (duals.multipliers / factors[weighted] @ shares) * factors
    held = duplicates.any(axis=0)
    return Duals(rows[held], (duals.p @ shares)[held], multipliers[held], values[held])
