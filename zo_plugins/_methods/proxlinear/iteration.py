"""One round of a local search: linearize, update B, take steps, and test for termination."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..._backend import Floats, Mask
from ..._problem.evaluation import OBJECTIVE, outputs_of_rows
from ..common.protocol import Requests, Status
from . import outliers, restoration, scaling
from .discrete.integers import has_settled, search_neighbourhood
from .finite_differences import Derivatives, axis_moves, central_moves, compensated_moves, probe, widths
from .hessian import SecantPoint
from .noise_estimation import estimate_noise
from .noise_tracking import adopt_shared_noise, measure_iterate, question_a_jump
from .nonsmooth import hidden_constraints
from .state import Event
from .steps import Ending, StepLoop, StepResult
from .termination.decision import check_termination
from .workspace import Workspace

_BLOCKS_FROM, _FIRST_BLOCK = 100, 10  # variables
_BLOCKS_SHARE = 5  # the blocks cover one variable in this many, which adds that share to the first round's cost
_DIAGONAL_NOISE = 2.5  # standard deviations of one value: the root of 6, that of a second difference
# A measured curvature overrules B only beyond this factor. Under noise, secant pairs seldom correct B, so it is less.
_SMOOTH_BAND, _ROUGH_BAND = 3.0, 1.3
_SHORTEST_SECANT = 0.5  # probes: over a shorter step, the change in noisy slopes is all noise
_SECANTS_HOLD = 0.1  # over the scales
_WIDENED = 1.5  # factor by which the next probes must be wider, for these not to count
_HEAVY_NOISE = 0.02  # of the value: forward differences would show nothing


def run_round(work: Workspace) -> Requests[Event | Status]:
    """Gives what the search should do next: reopen for an event, end with a status, or go on with RUNNING."""
    state = work.state
    if state.progress.rounds == 0:
        yield from _prepare(work)
    else:
        if hidden_constraints.is_trapped(work):
            outcome = (yield from scaling.revise(work)) or (yield from hidden_constraints.sample_for_feasibility(work))
            if isinstance(outcome, Status):
                return outcome
            state.reopen(outcome)
        if event := adopt_shared_noise(work):
            state.reopen(event)
        yield from measure_iterate(work)
    state.noise.keep_if_surely_feasible(work.point, work.backend)
    lost_before = state.obstacles.lost_steps
    last_model = state.iterate.model
    movable = yield from _linearize(work)
    if event := (yield from question_a_jump(work, last_model)):
        return event
    yield from restoration.keep_an_answer(work, before_steps=True)
    before = work.point
    result = yield from _take_steps(work, movable)
    if state.obstacles.lost_steps == lost_before:
        state.obstacles.lost_steps = 0
    yield from outliers.check_answer(work)
    yield from restoration.keep_an_answer(work, before_steps=False)
    state.progress.rounds += 1
    if has_settled(work, before, result) and (event := (yield from search_neighbourhood(work))):
        return event
    return (yield from check_termination(work, result))


def _prepare(work: Workspace) -> Requests[None]:
    """Measure the variables' scales and the noise. With many variables, also take a few early steps."""
    variables, cold = work.probed(), work.state.quasi_newton.hessian is None
    many = cold and work.context.known is None and variables.sum() >= _BLOCKS_FROM
    if cold and not many:
        yield from scaling.calibrate(work)
    work.state.noise.adopt((yield from estimate_noise(work, thorough=False)))
    work.state.noise.repeatable = not work.state.noise.random
    if work.state.noise.rough and not many:
        yield from scaling.revise(work)  # the noise may have passed for a response
    if work.state.noise.random and work.merit.lagrangian_noise() > _HEAVY_NOISE * abs(work.point.f):
        work.state.noise.effort += 1
    if many:
        yield from _probe_in_blocks(work, variables)


def _probe_in_blocks(work: Workspace, variables: Mask) -> Requests[None]:
    """Probe two small blocks of variables, with steps after each, so that progress does not wait for d probes."""
    order, numbers = work.requests.stream()().permutation(np.flatnonzero(variables)), np.arange(len(variables))
    for first, last in pairwise((0, _FIRST_BLOCK, len(order) // _BLOCKS_SHARE)):
        yield from _measure(work, axis_moves(work, work.point.x, np.isin(numbers, order[first:last])), central=False)
        yield from StepLoop(work, np.isin(numbers, order[:last])).run(fresh=False, limit=2)
    work.state.reopen(Event.BLOCKS_PROBED)


def _linearize(work: Workspace) -> Requests[Mask]:
    """Probe, and update B. Gives the variables whose slopes are known."""
    state = work.state
    variables, central = work.probed(), state.noise.central_differences
    answered, variables = variables.copy(), variables & ~_has_secants(work)
    moves = central_moves(work, variables) if central else axis_moves(work, work.point.x, variables)
    derivatives = yield from _measure(work, compensated_moves(work, moves), central=central)
    answered[variables] = derivatives.answered
    if (variables & work.space.discrete).any():
        state.iterate.secants_at = work.point.x
    if not derivatives.answered.all():
        state.obstacles.lost_steps += 1
    elif OBJECTIVE in state.bundle.kinked:  # the cuts take over the step's direction, and the radius its length
        state.quasi_newton.hessian = state.quasi_newton.matrix / 2
    elif state.quasi_newton.secant_point is not None:
        _update_hessian(work, state.quasi_newton.secant_point)
    if derivatives.second is not None and not state.bundle.kinked:
        _adopt_diagonal(work, derivatives)
        if state.noise.rough and _breadth(work, central_moves(work, variables)) > _WIDENED * _breadth(work, moves):
            state.progress.idle_rounds = 0  # these probes were too narrow to show a gain
    return answered


def _has_secants(work: Workspace) -> Mask:
    """The slope across a whole step is too coarse for a short move of the continuous variables to matter."""
    iterate, space = work.state.iterate, work.space
    move = None if iterate.model is None or iterate.secants_at is None else work.point.x - iterate.secants_at
    near = move is not None and not move[space.discrete].any() and work.length(move) < _SECANTS_HOLD
    return space.discrete & (near and space.continuous.any())


def _breadth(work: Workspace, moves: Floats) -> float:
    """The geometric mean of the moves' lengths."""
    return float(np.exp(np.mean(np.log(np.linalg.norm(moves / work.scales, axis=1)))))


def _measure(work: Workspace, moves: Floats, *, central: bool) -> Requests[Derivatives]:
    state = work.state
    known = None if state.iterate.model is None else state.iterate.model.jacobian
    derivatives = yield from probe(work, work.point, moves, known, central=central)
    state.iterate.linearize(derivatives.jacobian, work.scales, work.space, work.backend)
    if state.quasi_newton.hessian is None:  # its Newton step is twice the radius, so the first step hits the edge
        state.quasi_newton.hessian = np.diag(work.merit.objective_scale() / (2 * state.region.radius) / work.scales**2)
    return derivatives


def _update_hessian(work: Workspace, before: SecantPoint) -> None:
    state, step = work.state, work.point.x - before.x
    change = work.lagrangian(work.model.jacobian, before.duals) - before.gradient
    width = widths(work, work.point.x, central=state.noise.central_differences)
    probes = float(np.linalg.norm(step[width > 0] / width[width > 0]))
    if state.noise.rough and probes < _SHORTEST_SECANT:
        return
    doubt = work.merit.lagrangian_noise() * probes
    # The first pair spans the longest steps, and may have missed the curvature that lies between its ends.
    state.quasi_newton.update(step, change, doubt, work.scales, may_shrink=state.progress.rounds > 1)


def _adopt_diagonal(work: Workspace, derivatives: Derivatives) -> None:
    """Central differences measure the curvature along their moves. Where B is far from it, they win."""
    made = derivatives.answered & derivatives.moves.any(axis=1)
    second = work.lagrangian(derivatives.second)[made]
    moves = derivatives.moves[made] / work.scales
    lengths = np.linalg.norm(moves, axis=1)
    doubt = _DIAGONAL_NOISE * work.merit.lagrangian_noise() / lengths**2
    band = _ROUGH_BAND if work.state.noise.rough else _SMOOTH_BAND
    work.state.quasi_newton.adopt_diagonal(moves / lengths[:, None], np.abs(second), doubt, work.scales, band)


def _take_steps(work: Workspace, movable: Mask) -> Requests[StepResult]:
    """Step from the point that was just probed, and keep what its exact slopes are good for afterwards."""
    state, probed_at, measured = work.state, work.point, work.model
    result = yield from StepLoop(work, movable).run(fresh=True)
    duals, kinked = state.iterate.duals, state.bundle.kinked
    if kinked:  # a jump in the slope is not curvature
        duals = replace(duals, multipliers=duals.multipliers * ~np.isin(outputs_of_rows(duals.rows), kinked))
    gradient = work.lagrangian(measured.jacobian, duals)
    free = work.space.continuous & ~work.space.held(work.point.x, gradient)
    state.iterate.stationarity = np.nan if kinked else float(np.linalg.norm(gradient[free]))
    if state.iterate.secants_at is probed_at.x and not kinked:  # B must hold the rows that bind the relaxation
        duals = result.last_step.relaxed
        gradient = work.lagrangian(measured.jacobian, duals)
    state.quasi_newton.secant_point = SecantPoint(probed_at.x, gradient, duals)
    if kinked and result.ending is Ending.MOVED:
        state.bundle.add_cuts(np.array(kinked), measured, probed_at, work.scales, work.backend)
    return result
