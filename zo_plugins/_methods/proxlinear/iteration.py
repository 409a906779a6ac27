"""One round of a local search: linearize, update B, take steps, and test for termination."""

import numpy as np

from ..._backend import Floats, Mask
from ..._problem.evaluation import OBJECTIVE, lagrangian, outputs_of_rows
from ..protocol import Requests, Status
from . import hidden_constraints, scaling
from .finite_differences import Derivatives, axis_moves, probe, probed_variables, widths
from .hessian import SecantPoint
from .noise_estimation import estimate_noise
from .state import Event
from .steps import Ending, StepLoop, StepResult
from .termination import check_termination
from .workspace import Workspace

_BLOCKS_FROM = 100  # with this many variables, the first round takes steps between blocks of probes
_FIRST_BLOCK = 10  # variables, so that the first gain comes as soon as in a small problem
_BLOCKS_SHARE = 5  # the blocks cover one variable in this many, which adds that share to the first round's cost
_BLOCK_STEPS = 2  # a model of so few variables has no more to give
_DIAGONAL_NOISE = 5  # standard deviations of one value: twice the root of 6, that of a second difference


def run_round(work: Workspace) -> Requests[Event | Status]:
    """Gives what the search should do next: reopen for an event, end with a status, or go on with RUNNING."""
    state = work.state
    if state.progress.rounds == 0:
        yield from _prepare(work)
    else:
        if hidden_constraints.is_trapped(work):
            outcome = yield from hidden_constraints.sample_for_feasibility(work)
            if isinstance(outcome, Status):
                return outcome
            state.reopen(outcome)
        if state.noise.random:
            state.iterate.move_to((yield from work.requests.replicate(work.point, afresh=True)))
    state.noise.keep_if_surely_feasible(work.point, work.backend)
    lost_before = state.obstacles.lost_steps
    movable = yield from _linearize(work)
    result = yield from _take_steps(work, movable)
    if state.obstacles.lost_steps == lost_before:
        state.obstacles.forget_lost_steps()
    state.progress.count_round()
    return (yield from check_termination(work, result))


def _prepare(work: Workspace) -> Requests[None]:
    """Before the first round: the scales and the noise, and with many variables a few early steps."""
    variables = probed_variables(work.space, work.point)
    many = variables.sum() >= _BLOCKS_FROM
    if not many:
        yield from scaling.calibrate(work)
    if not work.state.noise.rough:
        work.state.noise.adopt((yield from estimate_noise(work, thorough=False)))
    if many:
        yield from _probe_in_blocks(work, variables)
        work.state.reopen(Event.BLOCKS_PROBED)


def _probe_in_blocks(work: Workspace, variables: Mask) -> Requests[None]:
    """Probe two small blocks of variables, with steps after each, so that progress does not wait for d probes."""
    order = work.requests.stream()().permutation(np.flatnonzero(variables))
    known = np.zeros(len(variables), bool)
    for block in (order[:_FIRST_BLOCK], order[_FIRST_BLOCK : len(order) // _BLOCKS_SHARE]):
        part = np.isin(np.arange(len(variables)), block)
        known = known | part
        yield from _measure(work, axis_moves(work, work.point.x, part), central=False)
        yield from StepLoop(work, known).run(fresh=False, limit=_BLOCK_STEPS)


def _linearize(work: Workspace) -> Requests[Mask]:
    """Probe, and update B. Gives the variables whose slopes are known."""
    state = work.state
    variables, central = probed_variables(work.space, work.point), state.noise.central_differences
    moves = axis_moves(work, work.point.x, variables, central=central)
    derivatives = yield from _measure(work, moves, central=central)
    answered = variables.copy()
    answered[variables] = derivatives.answered
    if not derivatives.answered.all():
        state.obstacles.count_lost_step()
    elif OBJECTIVE in state.bundle.kinked:
        state.quasi_newton.halve()  # the cuts take over the shape, and the radius the length
    elif state.quasi_newton.secant_point is not None:
        _update_hessian(work, state.quasi_newton.secant_point)
    if derivatives.second is not None and not state.bundle.kinked:
        _adopt_diagonal(work, derivatives, answered, moves)
    return answered


def _measure(work: Workspace, moves: Floats, *, central: bool) -> Requests[Derivatives]:
    state = work.state
    known = None if state.iterate.model is None else state.iterate.model.jacobian
    derivatives = yield from probe(work, work.point, moves, known, central=central)
    state.iterate.linearize(derivatives.jacobian, work.scales, work.backend)
    state.quasi_newton.initialize(work.merit.objective_scale(), state.region.radius, work.scales)
    return derivatives


def _update_hessian(work: Workspace, before: SecantPoint) -> None:
    state, step = work.state, work.point.x - before.x
    change = work.model.lagrangian_gradient(before.rows, before.multipliers, work.backend) - before.gradient
    width = widths(work, work.point.x, central=state.noise.central_differences)
    doubt = work.merit.lagrangian_noise() * float(np.linalg.norm(step[width > 0] / width[width > 0]))
    # The first pair spans the longest steps, and may have missed the curvature that lies between its ends.
    state.quasi_newton.update(step, change, doubt, work.scales, may_shrink=state.progress.rounds > 1)


def _adopt_diagonal(work: Workspace, derivatives: Derivatives, answered: Mask, moves: Floats) -> None:
    """Central differences measure the diagonal of B. Where B is far from it, they win."""
    duals = work.state.iterate.duals
    second = work.backend.host(lagrangian(derivatives.second, duals.rows, duals.multipliers))[derivatives.answered]
    width = np.abs(moves[derivatives.answered]).max(axis=1, initial=0)
    doubt = _DIAGONAL_NOISE * work.merit.lagrangian_noise() / width**2
    work.state.quasi_newton.adopt_diagonal(answered, np.abs(second) / work.scales[answered] ** 2, doubt)


def _take_steps(work: Workspace, movable: Mask) -> Requests[StepResult]:
    """Step from the point that was just probed, and keep what its exact slopes are good for afterwards."""
    state, probed_at, measured = work.state, work.point, work.model
    result = yield from StepLoop(work, movable).run(fresh=True)
    rows, multipliers, kinked = state.iterate.duals.rows, state.iterate.duals.multipliers, state.bundle.kinked
    if kinked:  # a jump in the slope is not curvature
        multipliers = multipliers * ~np.isin(outputs_of_rows(rows), kinked)
    gradient = measured.lagrangian_gradient(rows, multipliers, work.backend)
    state.quasi_newton.remember(SecantPoint(probed_at.x, gradient, rows, multipliers))
    state.iterate.measure_stationarity(gradient, work.space, kinked=bool(kinked))
    if kinked and result.ending is Ending.MOVED:
        state.bundle.add_cuts(np.array(kinked), measured, probed_at, work.scales, work.backend)
    return result
