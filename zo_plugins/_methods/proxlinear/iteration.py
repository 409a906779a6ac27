"""One round of the dense search: linearize, update the Hessian, take steps, and test for termination."""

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
from .noise_tracking import adopt_shared_noise, check_gradient_jump, measure_iterate
from .nonsmooth import hidden_constraints
from .state import Event
from .steps import Ending, StepLoop, StepResult
from .termination.decision import check_termination
from .workspace import Workspace

_BLOCKS_FROM, _FIRST_BLOCK = 100, 10  # variables
_BLOCKS_SHARE = 5  # the blocks cover one variable in this many, which adds that fraction to the first round's cost
_DIAGONAL_NOISE = 2.5  # standard deviations of one value: the root of 6, that of a second difference
# Measured curvature overrules the Hessian beyond this factor. Under noise it is less: secants seldom correct it.
_SMOOTH_BAND, _INEXACT_BAND = 3.0, 1.3
_SHORTEST_SECANT = 0.5  # in probe widths: over a shorter step, the change in a noisy gradient is all noise
_SECANTS_HOLD = 0.1  # in scaled units: the discrete variables' secants are reused within this distance
_WIDENED = 1.5  # if the next probes will be wider by this factor, this round does not count as idle
_HEAVY_NOISE = 0.02  # relative to f: forward differences would show nothing


def run_round(work: Workspace) -> Requests[Event | Status]:
    """Run one round. Return an event that reopens the search, its final status, or RUNNING to continue."""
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
    if event := (yield from check_gradient_jump(work, last_model)):
        return event
    yield from restoration.restore_if_due(work, before_steps=True)
    before = work.point
    result = yield from _take_steps(work, movable)
    if state.obstacles.lost_steps == lost_before:
        state.obstacles.lost_steps = 0
    yield from outliers.check_answer(work)
    yield from restoration.restore_if_due(work, before_steps=False)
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
    work.state.noise.deterministic = not work.state.noise.random
    if work.state.noise.inexact and not many:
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
    """Measure the Jacobian and update the Hessian. Return the variables whose derivatives are known."""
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
        if state.noise.inexact and _breadth(work, central_moves(work, variables)) > _WIDENED * _breadth(work, moves):
            state.progress.idle_rounds = 0  # these probes were too narrow to show a decrease
    return answered


def _has_secants(work: Workspace) -> Mask:
    """Return the discrete variables whose last secants still hold, as only a short continuous move has followed."""
    iterate, space = work.state.iterate, work.space
    move = None if iterate.model is None or iterate.secants_at is None else work.point.x - iterate.secants_at
    near = move is not None and not move[space.discrete].any() and work.length(move) < _SECANTS_HOLD
    return space.discrete & (near and space.continuous.any())


def _breadth(work: Workspace, moves: Floats) -> float:
    """Return the geometric mean of the moves' scaled lengths."""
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
    if state.noise.inexact and probes < _SHORTEST_SECANT:
        return
    doubt = work.merit.lagrangian_noise() * probes
    # The first pair spans the longest steps, and may have missed the curvature that lies between its ends.
    state.quasi_newton.update(step, change, doubt, work.scales, may_shrink=state.progress.rounds > 1)


def _adopt_diagonal(work: Workspace, derivatives: Derivatives) -> None:
    """Correct the Hessian where it is far from the curvature that central differences have measured."""
    made = derivatives.answered & derivatives.moves.any(axis=1)
    second = work.lagrangian(derivatives.second)[made]
    moves = derivatives.moves[made] / work.scales
    lengths = np.linalg.norm(moves, axis=1)
    doubt = _DIAGONAL_NOISE * work.merit.lagrangian_noise() / lengths**2
    band = _INEXACT_BAND if work.state.noise.inexact else _SMOOTH_BAND
    work.state.quasi_newton.adopt_diagonal(moves / lengths[:, None], np.abs(second), doubt, work.scales, band)


def _take_steps(work: Workspace, movable: Mask) -> Requests[StepResult]:
    """Take steps from the point just probed, and keep its gradients for the next secant pair and for cuts."""
    state, probed_at, measured = work.state, work.point, work.model
    result = yield from StepLoop(work, movable).run(fresh=True)
    duals, kinked = state.iterate.duals, state.bundle.kinked
    if kinked:  # a jump in the gradient is not curvature
        duals = replace(duals, multipliers=duals.multipliers * ~np.isin(outputs_of_rows(duals.rows), kinked))
    gradient = work.lagrangian(measured.jacobian, duals)
    free = work.space.continuous & ~work.space.held(work.point.x, gradient)
    state.iterate.stationarity = np.nan if kinked else float(np.linalg.norm(gradient[free]))
    if state.iterate.secants_at is probed_at.x and not kinked:  # the Hessian is that of the continuous relaxation
        duals = result.last_step.relaxed
        gradient = work.lagrangian(measured.jacobian, duals)
    state.quasi_newton.secant_point = SecantPoint(probed_at.x, gradient, duals)
    if kinked and result.ending is Ending.MOVED:
        state.bundle.add_cuts(np.array(kinked), measured, probed_at, work.scales, work.backend)
    return result
