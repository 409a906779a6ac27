"""A search for what slopes cannot see: another category, a near integer, or several such moves at once."""

import numpy as np

from ...._backend import like, pick
from ...._problem.evaluation import Evaluation, lagrangian, outputs_of_rows
from ...common.protocol import Culprit, Diagnosis, Requests
from ..finite_differences import axis_moves, probe
from ..outliers import screen_gain
from ..state import Event
from ..steps import Ending, StepLoop, StepResult
from ..subproblem import solve_step
from ..trust_region import FIRST_RADIUS
from ..workspace import Workspace
from .additive_model import AdditiveModel
from .host_model import NEARLY_MET, HostModel, Proposal
from .neighbourhood_sample import survey
from .relaxed_model import RelaxedModel

SURVEY_HOLDS = 0.01  # over the scales

_LITTLE_GAIN, _LITTLE_REPAIR = 2e-3, 0.1  # of one round: over the objective's scale, and of the violation
_TRIALS, _TRIALS_PER_VARIABLE = 6, 2  # combinations that the model favours, and that may fail before it is given up
_ROUNDS, _STEPS = 4, 3  # of probes in which the continuous variables follow one combination, and steps after each
_HOPE = 2.0  # times the predicted gain of a round, which the later ones may add up to
_LESS_VIOLATED = 0.99
_STRICT_PENALTY = 30  # times beta, which only supports small steps
_LEAST_GAIN = 1e-7  # over the objective's scale: less could be the same point again, converged a little further
_NOISE_ALLOWANCE = 2  # standard errors
_BLOCKERS = 3  # violated rows that are named for one move


def has_settled(work: Workspace, before: Evaluation, result: StepResult) -> bool:
    """Whether the last digits of the continuous variables can wait until the discrete ones have been chosen."""
    space, merit = work.space, work.merit
    if not (space.has_discrete and space.continuous.any()) or work.state.noise.random or is_surveyed(work, np.inf):
        return False
    little = _LITTLE_GAIN * merit.objective_scale() + _LITTLE_REPAIR * (merit(work.point).value - work.point.f)
    return result.gain < little and not (work.point.x != before.x)[space.discrete].any()


def is_surveyed(work: Workspace, within: float) -> bool:
    x = work.state.obstacles.surveyed_at
    return (
        x is not None and not (x != work.point.x)[work.space.discrete].any() and work.length(x - work.point.x) <= within
    )


def search_neighbourhood(work: Workspace) -> Requests[Event | None]:
    """Measure each discrete move, and try the combinations that the models favour until one pays."""
    start, found = work.point, (yield from survey(work))
    host = HostModel(work, found.points)
    additive = AdditiveModel(host, found)
    for point in found.points:
        _keep_if_better(work, point)
    measured = work.point
    yield from _consult(work, host, RelaxedModel(host, found.points), blind=False)
    if work.point is measured:
        yield from _consult(work, host, additive, blind=bool(found.woken))
    for proposal in additive.for_each_switch() if work.point is start else ():
        yield from _try(work, host, proposal, blind=True)
        if work.point is not start:
            break
    if work.point is not start:
        return Event.DISCRETE_MOVE
    singles = [point for point in found.points if found.taken(point.x).sum() == 1]
    known = {each.output: each for each in sorted(additive.blocked_steps(), key=lambda each: each.gain / each.excess)}
    work.state.obstacles.surveyed_at = start.x
    work.state.obstacles.blockers = [*_blockers(work, singles), *known.values()]
    return None


def _consult(work: Workspace, host: HostModel, model: AdditiveModel | RelaxedModel, *, blind: bool) -> Requests[None]:
    """Try what the model favours, until something pays."""
    for _ in range(_TRIALS + _TRIALS_PER_VARIABLE * int(work.space.discrete.sum())):
        rise = work.point.f - host.at.f - _least_gain(work)
        proposal = model.best(rise)
        if proposal is None or not _is_promising(work, proposal, rise):
            break
        model.learn(proposal, (yield from _try(work, host, proposal, blind=blind)))
        if work.point is not host.at:
            break


def _is_promising(work: Workspace, proposal: Proposal, rise: float) -> bool:
    violation = work.merit.violation(work.point)
    if violation.flat or (not work.point.feasible and violation.scaled > NEARLY_MET):
        return proposal.violation <= _LESS_VIOLATED * violation.scaled
    return not proposal.violation and proposal.rise < rise


def _try(work: Workspace, host: HostModel, proposal: Proposal, *, blind: bool) -> Requests[Evaluation | None]:
    """`blind` says that the iterate's slopes tell little of what the continuous variables can do there."""
    point = yield from work.requests.candidate_at(proposal.x)
    if point is not None:
        point = yield from work.requests.replicate((yield from screen_gain(work, point)))
        point = yield from _solved_again(work, point, host.radius, blind=blind)
        _keep_if_better(work, point)
    return point


def _solved_again(work: Workspace, point: Evaluation, radius: float, *, blind: bool) -> Requests[Evaluation]:
    """Let the continuous variables follow, for as long as their model says that this point could win."""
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
        behind = branch.point.feasible and branch.point.f - _HOPE * result.gain > work.point.f
        if result.ending is not Ending.MOVED or _is_better(work, branch.point) or (behind and work.point.feasible):
            break
    return branch.point


def _could_win(work: Workspace, branch: Workspace, beta: float) -> bool:
    """`beta` is the price of what the branch's model cannot mend."""
    point, free = branch.point, work.free(branch.point)
    reach = FIRST_RADIUS * work.scales
    box = work.space.clip(point.x - reach), work.space.clip(point.x + reach)
    step = solve_step(branch, branch.model, branch.state.quasi_newton.matrix, point, box, free)
    value = point.f + min(step.objective, _HOPE * step.objective) + beta * step.min_violation
    return value + _least_gain(work) < work.point.f + _beta(work) * work.merit.violation(work.point).scaled


def _keep_if_better(work: Workspace, point: Evaluation) -> None:
    work.state.noise.keep_if_surely_feasible(point, work.backend)
    if _is_better(work, point):
        work.state.iterate.point = point


def _beta(work: Workspace) -> float:
    return _STRICT_PENALTY * max(work.state.beta, work.merit.objective_scale())


def _least_gain(work: Workspace) -> float:
    merit = work.merit
    return (
        _LEAST_GAIN * merit.objective_scale() + _NOISE_ALLOWANCE * merit.standard_error() + work.merit.unwanted_gain()
    )


def _is_better(work: Workspace, point: Evaluation) -> bool:
    noise, beta = work.state.noise, _beta(work)
    new, old = work.merit.violation(point), work.merit.violation(work.point)
    if not work.space.continuous.any():  # nothing could mend a violation later, however small
        if noise.is_sure(work.point, work.backend):
            return noise.is_sure(point, work.backend) and point.f + _least_gain(work) < work.point.f
        if noise.is_sure(point, work.backend):
            return True
    return (new.flat, point.f + beta * new.scaled + _least_gain(work)) < (old.flat, work.point.f + beta * old.scaled)


def _blockers(work: Workspace, neighbours: list[Evaluation]) -> list[Culprit]:
    """The rows of discrete variables alone that forbid a better neighbour, each with the best such neighbour."""
    if not (work.point.feasible and work.point.row_count):
        return []
    duals, backend = work.state.iterate.duals, work.backend
    found: dict[int, Culprit] = {}
    discrete_only = work.model.continuous_norms == 0
    multipliers = duals.multipliers * (backend.host(pick(work.model.continuous_norms, duals.rows)) > 0)
    for point in neighbours:
        # The continuous variables would follow, at the prices of their limits.
        gain = -float(backend.host(lagrangian(point.outputs - work.point.outputs, duals.rows, multipliers)))
        if gain > _least_gain(work):
            discrete = work.xp.where(discrete_only, point.constraints, like(0.0, point.outputs))
            rows, values = backend.top(discrete, _BLOCKERS)
            for row, value in zip(rows[values > 0].tolist(), values[values > 0].tolist(), strict=True):
                if row not in found or gain / value > found[row].gain / found[row].excess:
                    found[row] = Culprit(Diagnosis.BLOCKED_STEP, outputs_of_rows(row), gain, value)
    return list(found.values())
