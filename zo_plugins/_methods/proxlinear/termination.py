"""After each round: go on, look more closely, or end the local search with an honest status."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import like, pick
from ..._kernels.step import Rows
from ..protocol import RUNAWAY, Duals, Requests, Status
from . import outliers, scaling, verification
from .finite_differences import widths
from .merit import INSIDE
from .noise_estimation import check_smoothness, estimate_noise, negligible_scatter
from .restoration import noise_cost, restore
from .state import Event
from .steps import Ending, StepResult
from .subproblem import Step
from .tolerance import negligible_gain, unwanted_gain
from .workspace import Workspace

_MOST_LOST_STEPS = 12  # by then the steps have found the wall, and only the boundary search can follow it
_MOST_REOPENINGS = 8  # for a doubt about the scales or the cuts, which could otherwise take turns for ever

_FALLEN = 3  # factor by which the noise must have fallen to give the search a new lease
_OTHER_SIZE = 10  # factor by which f must have changed for its noise to be measured again
_ROUNDS_PER_ESTIMATE = 10  # repeats keep random noise up to date; rounding has to be measured again
_CRAWL = 25  # rounds: most smooth searches are over by then
_PRECISE = 1e-6  # of f's range: rounding this fine leaves slopes that need no second look
_UNMOVED = 10  # standard deviations: after a smaller change in f, rounding is as it was
_COLLAPSED = 1e4  # if it has fallen by this factor at once, B is of another function
_RESTORATIONS = 8  # tries at the end, when nothing else is left to spend on
_CONFIRMATIONS = 4
# Idle rounds in a row before a closer look. Under noise one may be bad luck, and tiny steps may yet grow.
_IDLE_ROUGH, _IDLE_MOVING, _IDLE_STILL = 2, 3, 1
_REPAIRED = 0.7  # under noise, a violation must fall to this share of the least so far to count as progress
_VISIBLE_VIOLATION = 0.1  # of a probe's length: a smaller one is within the noise
_CENTRAL_RADIUS = 1e-3  # room for the step that unbiased slopes may show

# A first prediction below the sum of these three is no reason to doubt a stop.
_SETTLED_SLOPE = 1e-6  # over the objective's scale: ten times the error of a forward difference
_SETTLED_GAIN = 1e-18  # of the gain so far, for a minimum at which the slope vanishes too
_SETTLED_NOISE = 10  # standard deviations

_NO_ROOM = 100 * INSIDE  # rows that conflict by less do so only through the margins
_LANDINGS = 20  # tries at hitting an equality exactly, each of which has a fair chance
_TWIN = 1e-5  # rows whose scaled values and slopes agree this well are one limit, as in a symmetric structure
_TWINS_PER_ROW, _SPARE_TWINS = 8, 20  # rows that are searched for them: a square's symmetries, and a few more


def check_termination(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Gives RUNNING if the search should simply go on."""
    state, progress, noise = work.state, work.state.progress, work.state.noise
    distance = np.abs((work.point.x - state.scaling.centre) / state.scaling.variable_scales).max()
    if distance > RUNAWAY and not work.space.boxed.all():
        return Status.UNBOUNDED if work.point.feasible else Status.INFEASIBLE
    if state.obstacles.lost_steps >= _MOST_LOST_STEPS:
        return Status.STALLED
    crawling = noise.rough and not noise.central_differences and progress.rounds % _CRAWL == 0
    if _has_gained(work, result) and not crawling:
        if noise.rough:
            progress.set_best_round(work.merit.violation(work.point).scaled, work.point.f)
        progress.forget_idle_rounds()
        return (yield from (_follow_the_noise if noise.rough else _question_a_crawl)(work))
    progress.count_idle_round()
    if progress.idle_rounds < _patience(work, result) and not crawling:
        state.region.widen_to(_probe_length(work))
        return Status.RUNNING
    progress.forget_idle_rounds()
    if noise.rough:
        return (yield from _confirm_rough_minimum(work, result))
    in_doubt = work.space.continuous.any() and not state.bundle.kinked and not verification.is_balanced(work)
    if in_doubt and not noise.central_differences:
        noise.raise_effort()
        state.region.widen_to(_CENTRAL_RADIUS)
        return Status.RUNNING
    return (yield from _confirm_smooth_minimum(work, result))


def _question_a_crawl(work: Workspace) -> Requests[Event | Status]:
    """Small gains can go on for ever, on noise that large values had hidden or on a B that no step corrects."""
    state = work.state
    if state.progress.rounds % _CRAWL or state.bundle.kinked:
        return Status.RUNNING
    if event := (yield from _look_for_noise(work, thorough=False)):
        return event
    if state.noise.central_differences and work.point.feasible:
        return (yield from verification.measure_curvature(work)) or Status.RUNNING
    return Status.RUNNING


def _look_for_noise(work: Workspace, *, thorough: bool) -> Requests[Event | None]:
    found = yield from estimate_noise(work, thorough=thorough)
    if found is None or not (found.objective_sigma > negligible_scatter(work) or len(work.state.iterate.duals.rows)):
        return None
    work.state.noise.adopt(found)
    return Event.NOISE_CHANGED


def _follow_the_noise(work: Workspace) -> Requests[Event | Status]:
    """Noise and rounding are often relative, so they fall with the values."""
    noise, before = work.state.noise, work.state.noise.estimate
    if before is None:
        return Status.RUNNING
    overdue = not before.random and work.state.progress.rounds % _ROUNDS_PER_ESTIMATE == 0
    if overdue or _OTHER_SIZE * abs(work.point.f) < abs(before.f):
        noise.adopt((yield from estimate_noise(work, thorough=False)))
    collapsed = _COLLAPSED * work.merit.lagrangian_noise() < before.objective_sigma
    return Event.NOISE_CHANGED if collapsed else Status.RUNNING


def _has_gained(work: Workspace, result: StepResult) -> bool:
    """Under noise every round seems to gain something, so there progress is judged against the best round so far."""
    if not work.state.noise.rough:
        return result.ending is Ending.MOVED and result.gain > negligible_gain(work, 1.0)
    best, violation = work.state.progress.best_round, work.merit.violation(work.point).scaled
    repaired = violation < _REPAIRED * best.violation and best.violation > _VISIBLE_VIOLATION * _probe_length(work)
    return repaired or not work.point.f >= best.f - work.merit.standard_error() - unwanted_gain(work)


def _patience(work: Workspace, result: StepResult) -> int:
    noise = work.state.noise
    if not noise.rough:
        return _IDLE_MOVING if result.ending is Ending.MOVED else _IDLE_STILL
    return _IDLE_STILL if not noise.random and _is_precise(work) and result.ending is not Ending.MOVED else _IDLE_ROUGH


def _is_precise(work: Workspace) -> bool:
    return work.merit.lagrangian_noise() < _PRECISE * work.merit.objective_range()


def _probe_length(work: Workspace) -> float:
    return work.length(widths(work, work.point.x, central=False) * work.space.continuous)


def _confirm_rough_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out a wrong scale and an outdated noise level, then look harder, and at last try other lengths."""
    state, noise = work.state, work.state.noise
    fallen = yield from _update_noise(work)
    if event := (yield from _revise_scales(work)):
        return event
    state.progress.forget_best_round()
    state.region.widen_to(2 * _probe_length(work))
    if not noise.rough:
        return Event.NOISE_CHANGED
    if fallen and (noise.central_differences or not _is_precise(work)):
        state.progress.forget_reopenings()
        return Status.RUNNING
    precise_enough = work.merit.lagrangian_noise() < unwanted_gain(work)
    if not (noise.at_full_effort or (precise_enough and noise.central_differences)):
        noise.raise_effort()
        return Status.RUNNING
    return (yield from _end_rough_search(work, result, Status.CONVERGED if precise_enough else Status.NOISE))


def _update_noise(work: Workspace) -> Requests[bool]:
    """Gives whether it has fallen."""
    noise, before, level = work.state.noise, work.state.noise.estimate, work.merit.lagrangian_noise()
    if before and not before.random and abs(work.point.f - before.f) < _UNMOVED * level and _is_precise(work):
        return False
    found = yield from estimate_noise(work, thorough=True)
    noise.adopt(found)
    change = work.merit.lagrangian_noise() / level
    if found is not None and before is not None and found.random and 1 / _FALLEN < change < _FALLEN:
        noise.adopt(before)  # it rests on more repeats
        noise.add_outputs(found, work.backend)
    return change < 1 / _FALLEN


def _end_rough_search(work: Workspace, result: StepResult, status: Status) -> Requests[Event | Status]:
    noise = work.state.noise
    yield from restore(work, work.point, _RESTORATIONS)
    if event := (yield from verification.seek_descent(work)):
        return event
    may_reopen = work.state.progress.reopenings < _MOST_REOPENINGS
    if may_reopen and status == Status.NOISE and (event := (yield from verification.measure_curvature(work))):
        return event
    for _ in range(_CONFIRMATIONS):
        # The answer is the best of many, so it must pass once more, on new values alone.
        answer = noise.surely_feasible(work.point)
        if answer is not None and answer.f < work.point.f + 2 * (noise_cost(work) + unwanted_gain(work)):
            answer = yield from outliers.measure_again(work, answer)
            if noise.holds(answer):
                return _conclude(work, result.last_step, status)
        else:
            answer = yield from outliers.measure_again(work, work.point)
        yield from restore(work, answer, _RESTORATIONS)
    return _conclude(work, result.last_step, Status.STALLED)


def _revise_scales(work: Workspace) -> Requests[Event | None]:
    return (yield from scaling.revise(work)) if work.state.progress.reopenings < _MOST_REOPENINGS else None


def _confirm_smooth_minimum(work: Workspace, result: StepResult) -> Requests[Event | Status]:
    """Rule out a wrong scale, noise, stale cuts and a stale B, each of which can pass for a minimum."""
    state, bundle = work.state, work.state.bundle
    may_reopen = state.progress.reopenings < _MOST_REOPENINGS
    if not work.space.continuous.any():  # the proof is the search of the neighbourhood, which follows
        return _conclude(work, result.last_step, Status.CONVERGED)
    if event := (yield from _revise_scales(work)):
        return event
    smooth, resolved = yield from check_smoothness(work)
    settled = _has_settled(work, result)
    plain = smooth and settled and resolved and work.model.gradient.any()
    if not plain and (event := (yield from _look_for_noise(work, thorough=True))):
        return event
    cuts_are_near = len(bundle.near_cuts(work.point.x, work.scales)) == len(bundle.cuts)
    if bundle.kinked and may_reopen and (smooth or not settled or not cuts_are_near):
        if smooth:
            bundle.clear()
        bundle.drop_far_cuts(work.point.x, work.scales)
        return Event.CUTS_IN_DOUBT
    step = result.last_step
    if not work.point.feasible:
        point = yield from restore(work, work.point, _RESTORATIONS)
        state.iterate.move_to(point if point.feasible else work.point)
    no_room = step.conflict is not None and step.min_violation < _NO_ROOM
    state.obstacles.note_implicit_equality(found=no_room and not work.point.max_constraint < 0)
    if state.obstacles.implicit_equality and not work.point.feasible:
        yield from _project_onto_equality(work)
    if event := (yield from verification.seek_descent(work)):
        return event
    doubt = None
    if smooth and not bundle.kinked and work.point.feasible:
        doubt = yield from verification.measure_curvature(work)
        if doubt and may_reopen:
            return doubt
    explained = cuts_are_near and settled if bundle.kinked else smooth
    proven = explained and not doubt and work.point.feasible and not state.obstacles.at_wall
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
        state.obstacles.note_flat_violation(work.merit.flat_violations(work.point)[0])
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
