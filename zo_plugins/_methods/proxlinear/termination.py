"""After each round: go on, look more closely, or end the local search with an honest status."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import like, pick
from ..._kernels.step import Rows
from ..protocol import RUNAWAY, Duals, Requests, Status
from . import scaling
from .finite_differences import widths
from .merit import INSIDE
from .noise_estimation import check_smoothness, estimate_noise
from .noise_model import NoiseEstimate
from .state import Event
from .steps import Ending, StepResult
from .subproblem import Step
from .workspace import Workspace

_MOST_LOST_STEPS = 12  # by then the steps have found the wall, and only the boundary search can follow it
_MOST_REOPENINGS = 4  # for a doubt about the scales or the cuts, which could otherwise take turns for ever

_REAL_GAIN = 1e-9  # over the objective's scale: the default `tol`
# Idle rounds in a row before a closer look. Under noise one may be bad luck, and tiny steps may yet grow.
_IDLE_ROUGH, _IDLE_MOVING, _IDLE_STILL = 2, 3, 1
_REPAIRED = 0.7  # under noise, a violation must fall to this share of the least so far to count as progress
_VISIBLE_VIOLATION = 0.1  # of a probe's length: a smaller one is within the noise
_CENTRAL_RADIUS = 1e-3  # room for the step that unbiased slopes may show

# A first prediction below the sum of these three is no reason to doubt a stop.
_SETTLED_SLOPE = 1e-6  # over the objective's scale: ten times the error of a forward difference
_SETTLED_GAIN = 1e-18  # of the gain so far, for a minimum at which the slope vanishes too
_SETTLED_NOISE = 10  # standard deviations
_REAL_NOISE = 1e-12  # of the gain so far: less is the rounding of terms that have cancelled

_NO_ROOM = 100 * INSIDE  # rows that conflict by less do so only through the margins
_LANDINGS = 20  # tries at hitting an equality exactly, each of which has a fair chance
_TWIN = 1e-5  # rows whose scaled values and slopes agree this well are one limit, as in a symmetric structure
_TWINS_PER_ROW, _SPARE_TWINS = 8, 20  # rows that are searched for them: a square's symmetries, and a few more


def check_termination(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Gives RUNNING if the search should simply go on."""
    state, progress, noise = work.state, work.state.progress, work.state.noise
    distance = np.abs((work.point.x - progress.origin) / state.scaling.variable_scales).max()
    if distance > RUNAWAY and not work.space.boxed.all():
        return Status.UNBOUNDED if work.point.feasible else Status.INFEASIBLE
    if state.obstacles.lost_steps >= _MOST_LOST_STEPS:
        return Status.STALLED
    if _has_gained(work, result):
        if noise.rough:
            progress.set_best_round(work.merit.violation(work.point).scaled, work.point.f)
        progress.forget_idle_rounds()
        return Status.RUNNING
    progress.count_idle_round()
    patience = _IDLE_ROUGH if noise.rough else _IDLE_MOVING if result.ending is Ending.MOVED else _IDLE_STILL
    if progress.idle_rounds < patience:
        state.region.widen_to(_probe_length(work))
        return Status.RUNNING
    progress.forget_idle_rounds()
    if noise.estimate is not None:
        if noise.at_full_effort:
            return _conclude(work, result.last_step, Status.NOISE)
        yield from _raise_effort_against(work, noise.estimate)
        return Status.RUNNING
    if not noise.central_differences and work.space.continuous.any() and not state.bundle.kinked:
        noise.raise_effort()
        state.region.widen_to(_CENTRAL_RADIUS)
        return Status.RUNNING
    return (yield from _confirm_smooth_minimum(work, result))


def _has_gained(work: Workspace, result: StepResult) -> bool:
    """Under noise every round seems to gain something, so there progress is judged against the best round so far."""
    if not work.state.noise.rough:
        return result.ending is Ending.MOVED and result.gain > _REAL_GAIN * work.merit.objective_scale()
    best, violation = work.state.progress.best_round, work.merit.violation(work.point).scaled
    repaired = violation < _REPAIRED * best.violation and best.violation > _VISIBLE_VIOLATION * _probe_length(work)
    return repaired or not work.point.f >= best.f - work.merit.standard_error()


def _probe_length(work: Workspace) -> float:
    return work.length(widths(work, work.point.x, central=False) * work.space.continuous)


def _raise_effort_against(work: Workspace, before: NoiseEstimate) -> Requests[None]:
    state = work.state
    state.noise.raise_effort()
    state.progress.forget_best_round()
    # Repeats keep random noise up to date; steps have to be measured again.
    found = None if before.random else (yield from estimate_noise(work, thorough=True))
    if found is not None:
        sigma = work.xp.where(found.sigma > 0, found.sigma, before.sigma)  # one line can miss a row's steps
        state.noise.adopt(replace(found, sigma=sigma, objective_sigma=found.objective_sigma or before.objective_sigma))
    state.region.widen_to(2 * _probe_length(work))


def _confirm_smooth_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out a wrong scale, noise and stale cuts, each of which can pass for a minimum."""
    state, bundle, gain = work.state, work.state.bundle, abs(work.state.gain)
    may_reopen = state.progress.reopenings < _MOST_REOPENINGS
    if may_reopen and (event := (yield from scaling.revise(work))):
        return event
    smooth = yield from check_smoothness(work)
    settled = _has_settled(work, result)
    if not (smooth and settled) or not work.model.gradient.any():
        found = yield from estimate_noise(work, thorough=True)
        if found is not None and (found.objective_sigma > _REAL_NOISE * gain or len(state.iterate.duals.rows)):
            state.noise.adopt(found)
            return Event.NOISE_FOUND
    cuts_are_near = len(bundle.near_cuts(work.point.x, work.scales)) == len(bundle.cuts)
    if bundle.kinked and may_reopen and (smooth or not settled or not cuts_are_near):
        if smooth:
            bundle.clear()
        bundle.drop_far_cuts(work.point.x, work.scales)
        return Event.CUTS_IN_DOUBT
    step = result.last_step
    state.obstacles.note_implicit_equality(found=step.conflict is not None and step.min_violation < _NO_ROOM)
    if state.obstacles.implicit_equality and not work.point.feasible:
        yield from _project_onto_equality(work)
    explained = cuts_are_near if bundle.kinked else smooth
    proven = explained and settled and not state.obstacles.at_wall
    return _conclude(work, step, Status.CONVERGED if proven else Status.STALLED)


def _has_settled(work: Workspace, result: StepResult) -> bool:
    """Whether the probes' own model saw next to nothing to gain."""
    negligible = (
        _SETTLED_SLOPE * work.merit.objective_scale()
        + _SETTLED_GAIN * abs(work.state.gain)
        + _SETTLED_NOISE * work.merit.lagrangian_noise()
    )
    return result.ending is Ending.STATIONARY or result.first_prediction < negligible


def _project_onto_equality(work: Workspace) -> Requests[None]:
    """Two opposite rows are both met only where they are exactly 0. Newton steps often hit that, to the last bit."""
    space, point, rng = work.space, work.point, work.requests.stream()()
    free = space.continuous & (point.x > space.lower) & (point.x < space.upper)
    for _ in range(_LANDINGS):
        rows, values = work.backend.top(point.constraints, space.dimension)
        slopes = work.backend.host(pick(work.model.row_jacobian, rows[values > 0])).T * free
        last_bits = np.spacing(point.x) * rng.integers(-1, 2, len(free))
        move = np.linalg.lstsq(slopes, -values[values > 0])[0] + last_bits
        (found,) = yield from work.requests.exactly(space.clip(point.x + move * free)[None])
        if found is None:
            return
        if found.feasible:
            work.state.iterate.move_to(found)
            return
        point = found


def _conclude(work: Workspace, last_step: Step, status: Status) -> Status:
    """`status` if a feasible point is known, else INFEASIBLE. The duals become those that explain it."""
    state, iterate = work.state, work.state.iterate
    if work.merit.violation(work.point).flat:
        state.obstacles.note_flat_violation()
    if state.noise.surely_feasible(work.point) is None:
        if last_step.conflict is not None:
            iterate.set_duals(replace(last_step.conflict, multipliers=np.zeros(len(last_step.conflict.rows))))
        return Status.INFEASIBLE
    if len(iterate.duals.rows) and not state.noise.rough and not state.bundle.kinked:
        iterate.set_duals(_shared_with_twins(work, iterate.duals))
    return status


def _shared_with_twins(work: Workspace, duals: Duals) -> Duals:
    """The step problem puts all the weight on one of several equal rows. They all bind, so they share it."""
    backend, model, values = work.backend, work.model, work.point.constraints
    scaled = work.xp.where(model.row_norms > 0, values * model.row_scaling, like(-np.inf, values))
    near, distances = backend.top(scaled, _TWINS_PER_ROW * len(duals.rows) + _SPARE_TWINS)
    rows = np.union1d(duals.rows, near[distances > -_TWIN])
    weighted = np.searchsorted(rows, duals.rows)
    table = Rows(values, model.row_jacobian, model.row_scaling, work.scales).gather(rows, backend)
    twins = cdist(table[weighted], table, "chebyshev") < _TWIN
    shares = twins / twins.sum(axis=1, keepdims=True)
    row_scaling, values = backend.host(work.xp.stack([pick(model.row_scaling, rows), pick(values, rows)]))
    multipliers = (duals.multipliers / row_scaling[weighted] @ shares) * row_scaling
    held = twins.any(axis=0)
    return Duals(rows[held], (duals.p @ shares)[held], multipliers[held], values[held])
