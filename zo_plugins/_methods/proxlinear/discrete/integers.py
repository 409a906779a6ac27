"""Search the discrete neighbourhood: another category, a nearby level, or several such moves at once."""

import numpy as np

from ...._backend import like, pick
from ...._problem.evaluation import Evaluation, lagrangian, outputs_of_rows
from ...common.protocol import Culprit, Diagnosis, Requests
from ..finite_differences import axis_moves, probe
from ..outliers import screen_decrease
from ..state import Event
from ..steps import Ending, StepLoop, StepResult
from ..subproblem import solve_step
from ..trust_region import FIRST_RADIUS
from ..workspace import Workspace
from .additive_model import AdditiveModel
from .host_model import NEARLY_MET, HostModel, Proposal
from .neighbourhood_sample import sample_neighbourhood
from .relaxed_model import RelaxedModel

SAMPLE_REACH = 0.01  # in scaled units: a neighbourhood is not sampled again within this distance

_LITTLE_DECREASE, _LITTLE_REPAIR = 2e-3, 0.1  # in one round: relative to the objective's scale, and to the violation
_TRIALS, _TRIALS_PER_VARIABLE = 6, 2  # failed proposals after which a model is given up
_ROUNDS, _STEPS = 4, 3  # rounds that reoptimize the continuous variables, and steps in each
_HOPE = 2.0  # later rounds may add up to this many times a round's predicted decrease
_LESS_VIOLATED = 0.99
_STRICT_PENALTY = 30  # times beta, which only supports small steps
_LEAST_DECREASE = 1e-7  # relative to the objective's scale: less could be the same point, converged further
_NOISE_ALLOWANCE = 2  # standard errors
_BLOCKERS = 3  # violated constraints that are reported for one move


def has_settled(work: Workspace, before: Evaluation, result: StepResult) -> bool:
    """Return whether the continuous variables have converged far enough to choose the discrete ones."""
    space, merit = work.space, work.merit
    if not (space.has_discrete and space.continuous.any()) or work.state.noise.random or is_sampled(work, np.inf):
        return False
    little = _LITTLE_DECREASE * merit.objective_scale() + _LITTLE_REPAIR * (merit(work.point).value - work.point.f)
    return result.decrease < little and not (work.point.x != before.x)[space.discrete].any()


def is_sampled(work: Workspace, within: float) -> bool:
    x = work.state.obstacles.sampled_at
    return (
        x is not None and not (x != work.point.x)[work.space.discrete].any() and work.length(x - work.point.x) <= within
    )


def search_neighbourhood(work: Workspace) -> Requests[Event | None]:
    """Measure each discrete move, and try the combinations that the models favour until one is better."""
    start, found = work.point, (yield from sample_neighbourhood(work))
    host = HostModel(work, found.points)
    additive = AdditiveModel(host, found)
    for point in found.points:
        _keep_if_better(work, point)
    measured = work.point
    yield from _try_model(work, host, RelaxedModel(host, found.points), blind=False)
    if work.point is measured:
        yield from _try_model(work, host, additive, blind=bool(found.activating))
    for proposal in additive.for_each_binary() if work.point is start else ():
        yield from _try(work, host, proposal, blind=True)
        if work.point is not start:
            break
    if work.point is not start:
        return Event.DISCRETE_MOVE
    singles = [point for point in found.points if found.taken(point.x).sum() == 1]
    known = {each.output: each for each in sorted(additive.blocked_steps(), key=lambda each: each.gain / each.excess)}
    work.state.obstacles.sampled_at = start.x
    work.state.obstacles.blockers = [*_blockers(work, singles), *known.values()]
    return None


def _try_model(work: Workspace, host: HostModel, model: AdditiveModel | RelaxedModel, *, blind: bool) -> Requests[None]:
    """Try the model's proposals until one is better than the iterate."""
    for _ in range(_TRIALS + _TRIALS_PER_VARIABLE * int(work.space.discrete.sum())):
        change = work.point.f - host.at.f - _least_decrease(work)
        proposal = model.best(change)
        if proposal is None or not _is_promising(work, proposal, change):
            break
        model.learn(proposal, (yield from _try(work, host, proposal, blind=blind)))
        if work.point is not host.at:
            break


def _is_promising(work: Workspace, proposal: Proposal, change: float) -> bool:
    violation = work.merit.violation(work.point)
    if violation.flat or (not work.point.feasible and violation.scaled > NEARLY_MET):
        return proposal.violation <= _LESS_VIOLATED * violation.scaled
    return not proposal.violation and proposal.change < change


def _try(work: Workspace, host: HostModel, proposal: Proposal, *, blind: bool) -> Requests[Evaluation | None]:
    """Evaluate a proposal and reoptimize. `blind` means that the iterate's Jacobian says little about that point."""
    point = yield from work.requests.candidate_at(proposal.x)
    if point is not None:
        point = yield from work.requests.replicate((yield from screen_decrease(work, point)))
        point = yield from _reoptimized(work, point, host.radius, blind=blind)
        _keep_if_better(work, point)
    return point


def _reoptimized(work: Workspace, point: Evaluation, radius: float, *, blind: bool) -> Requests[Evaluation]:
    """Reoptimize the continuous variables at `point`, for as long as their model says that it could win."""
    branch, free = work.branch(), work.free(point)
    state = branch.state
    state.iterate.point = point
    state.region.radius = min(radius, FIRST_RADIUS)
    if not free.any() or _is_better(work, point):
        return point
    if not (blind or _could_win(work, branch, _beta(work) / _STRICT_PENALTY)):
        return point
    for _ in range(_ROUNDS):
        moves = axis_moves(branch, branch.point.x, free)
        found = yield from probe(branch, branch.point, moves, branch.model.jacobian, central=False)
        state.iterate.linearize(found.jacobian, branch.scales, work.space, work.backend)
        if not (blind or _could_win(work, branch, _beta(work))):
            break
        result = yield from StepLoop(branch, free).run(fresh=True, limit=_STEPS)
        work.state.noise.keep_if_surely_feasible(branch.point, work.backend)
        behind = branch.point.feasible and branch.point.f - _HOPE * result.decrease > work.point.f
        if result.ending is not Ending.MOVED or _is_better(work, branch.point) or (behind and work.point.feasible):
            break
    return branch.point


def _could_win(work: Workspace, branch: Workspace, beta: float) -> bool:
    """Return whether the branch's model can beat the iterate. `beta` penalizes the violation that it cannot remove."""
    point, free = branch.point, work.free(branch.point)
    reach = FIRST_RADIUS * work.scales
    box = work.space.clip(point.x - reach), work.space.clip(point.x + reach)
    step = solve_step(branch, branch.model, branch.state.quasi_newton.matrix, point, box, free)
    value = point.f + min(step.objective, _HOPE * step.objective) + beta * step.min_violation
    return value + _least_decrease(work) < work.point.f + _beta(work) * work.merit.violation(work.point).scaled


def _keep_if_better(work: Workspace, point: Evaluation) -> None:
    work.state.noise.keep_if_surely_feasible(point, work.backend)
    if _is_better(work, point):
        work.state.iterate.point = point


def _beta(work: Workspace) -> float:
    return _STRICT_PENALTY * max(work.state.beta, work.merit.objective_scale())


def _least_decrease(work: Workspace) -> float:
    merit = work.merit
    return (
        _LEAST_DECREASE * merit.objective_scale()
        + _NOISE_ALLOWANCE * merit.standard_error()
        + work.merit.unwanted_decrease()
    )


def _is_better(work: Workspace, point: Evaluation) -> bool:
    noise, beta = work.state.noise, _beta(work)
    new, old = work.merit.violation(point), work.merit.violation(work.point)
    if not work.space.continuous.any():  # nothing could remove a violation later, however small
        if noise.is_sure(work.point, work.backend):
            return noise.is_sure(point, work.backend) and point.f + _least_decrease(work) < work.point.f
        if noise.is_sure(point, work.backend):
            return True
    to_beat = work.point.f + beta * old.scaled
    return (new.flat, point.f + beta * new.scaled + _least_decrease(work)) < (old.flat, to_beat)


def _blockers(work: Workspace, neighbours: list[Evaluation]) -> list[Culprit]:
    """Return the purely discrete constraints that forbid a better neighbour, each with the best such neighbour."""
    if not (work.point.feasible and work.point.row_count):
        return []
    duals, backend = work.state.iterate.duals, work.backend
    found: dict[int, Culprit] = {}
    discrete_only = work.model.continuous_norms == 0
    multipliers = duals.multipliers * (backend.host(pick(work.model.continuous_norms, duals.rows)) > 0)
    for point in neighbours:
        # The multipliers estimate the effect of reoptimizing the continuous variables.
        decrease = -float(backend.host(lagrangian(point.outputs - work.point.outputs, duals.rows, multipliers)))
        if decrease > _least_decrease(work):
            discrete = work.xp.where(discrete_only, point.constraints, like(0.0, point.outputs))
            rows, values = backend.top(discrete, _BLOCKERS)
            for row, value in zip(rows[values > 0].tolist(), values[values > 0].tolist(), strict=True):
                if row not in found or decrease / value > found[row].gain / found[row].excess:
                    found[row] = Culprit(Diagnosis.BLOCKED_STEP, outputs_of_rows(row), decrease, value)
    return list(found.values())
