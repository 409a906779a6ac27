"""The rounds: between a search's iterations, judge the last one by its test, and begin the next."""

import numpy as np
from scipy.special import ndtr, ndtri

from ..._methods.common.protocol import Status
from ..._problem.evaluation import Evaluation
from ..._problem.simulations import Simulations
from ..._statistics.confidence import standard_errors
from ..engine import Engine
from ..renewal import reopen
from ..scenarios.supervision import apply_changes
from .jobs import secure_start
from .moves import begin_polish, end_turn, go_on_polishing, turn_is_over
from .outlook import Room, count_binding, has_references, needs_of, scatters_of, spans
from .schedule import FRONT_TESTS, Round, first_size, later_round, next_round

# Standard errors by which a point aims to pass: usually, in the last round, and in that without a fallback.
_BEYOND, _BOLD, _SAFE = 1.3, 1.1, 2.2
_CAUTION, _FRONT_CAUTION = 1.0, 2.0  # as in `Cohort`, for any search that takes wide steps
_MISS, _SURE = 2.5, 4.0  # standard errors: of a misprediction, and of a violation that is beyond doubt
_OPTIMISM = 0.5  # of a search's last misprediction, which its next turn is expected to repeat
_FAR_OUTSIDE = 1.0  # scatters, beyond which only a search can find the way in
_FALLBACK = 0.25  # of the decrease since the start: the most that it may give up
_SETTLED = 0.1  # of the decrease since the start: the most that the last round of a settled run gains


def supervise_rounds(engine: Engine, room: Room) -> None:
    """Act on the latest results, if no job is out and no iteration is far along."""
    plan, state = engine.plan, engine.rounds
    if state.jobs and engine.counts.nfev > state.expires and not engine.scenarios.points:
        state.jobs = []
    if not has_references(engine):
        needs, simulations = needs_of(engine), room.simulations(engine)
        if first := next_round(needs, simulations, room.evaluations, 0.0, plan.wealth):
            plan.members, plan.first_size = first.members, first_size(needs, simulations, first.members)
        return
    if state.jobs or not engine.between_iterations:
        return
    if state.testing:
        end_round(engine)
    if plan.renewed != engine.counts.nsim_renewed_at and not state.centre:  # the problem or the budget is new
        plan.round, plan.spent, plan.polishing, plan.renewed = None, 0.0, False, engine.counts.nsim_renewed_at
    if plan.round is None and not plan.tests:
        secure_start(engine, room)
    if plan.round is None and not state.jobs and (found := _next_round(engine, room)) is not None:
        _begin_round(engine, found)
    if plan.round is None or (state := engine.rounds).jobs:
        return
    if state.polish is not None and state.polish.points:
        go_on_polishing(engine, plan.round, state.polish, room)
    elif turn_is_over(engine, plan.round):
        end_turn(engine, plan.round, room)


def _next_round(engine: Engine, room: Room) -> Round | None:
    plan, simulations = engine.plan, room.simulations(engine)
    worthwhile = not engine.rounds.done and (simulations >= plan.spent or engine.archive.checked is None)
    if worthwhile and (found := next_round(needs_of(engine), simulations, room.evaluations, plan.spent, plan.wealth)):
        plan.status = Status.RUNNING
        return found
    size = max(cohort.reference.count for cohort in engine.cohorts if cohort.reference)
    size = max(size, int(plan.spent / 2 / FRONT_TESTS)) if engine.problem.multiobjective else size
    return later_round(plan.spent, engine.counts.nfev, size) if engine.is_open_ended and room.limit == np.inf else None


def _begin_round(engine: Engine, current: Round) -> None:
    plan, state, front = engine.plan, engine.rounds, engine.problem.multiobjective
    plan.round, plan.began, scatters = current, engine.counts.nfev, scatters_of(engine)[1:]
    centre = _centre(engine)
    outside = centre is None or (engine.backend.host(centre.constraints) > _FAR_OUTSIDE * scatters)[scatters > 0].any()
    plan.polishing &= bool(current.left and not outside and scatters_of(engine).any())
    beyond = _BEYOND if current.left != 1 else _BOLD if _has_fallback(engine) else _SAFE
    beyond = float(ndtri(ndtr(beyond) ** (1 / count_binding(engine))))
    for cohort, transfer, rows in spans(engine):
        level = current.wager * plan.wealth * (1 - (cohort.cases.confidence or 0.0)) / (FRONT_TESTS if front else 1)
        cohort.margins = transfer.margins(current.size, level, beyond)
        if state.misses is not None and len(state.misses) == len(scatters) and not plan.polishing:
            cohort.margins = cohort.margins + _OPTIMISM * state.misses[rows]
        cohort.caution = _FRONT_CAUTION if front else _CAUTION * (plan.polishing or not engine.space.continuous.any())
    _show_anew(engine)
    if plan.polishing and (centre := _centre(engine)) is not None:
        begin_polish(engine, current, centre)
    elif state.polish is not None:  # the search has fallen behind
        desk, state.polish = engine.scenarios, None
        reopen(engine, engine.layout, start=None if state.centre is None else state.centre.x)
        engine.scenarios.points, engine.scenarios.time = desk.points, desk.time
        engine.rounds.done, engine.rounds.centre = state.done, state.centre


def _has_fallback(engine: Engine) -> bool:
    """Whether a point that has passed holds most of the gain so far."""
    checked, first, centre = engine.archive.checked, engine.archive.first, engine.rounds.centre
    return bool(checked and first and centre and checked.f - centre.f < _FALLBACK * abs(first.f - centre.f))


def _show_anew(engine: Engine) -> None:
    engine.forget_done()  # an old point may be needed again, with the new members
    engine.scenarios.revised = not engine.problem.multiobjective
    engine.recompose()


def _centre(engine: Engine) -> Evaluation | None:
    """Return the reference's point as the search now sees it."""
    centre = engine.rounds.centre
    same = (each for each in engine.archive.points() if centre and each.source_id == centre.source_id)
    return next((each for each in same if each.fully_checked and each.outputs is not None), None)


def end_round(engine: Engine) -> None:
    """Judge the move by its test, which becomes the reference. A front keeps its first, as it keeps its points."""
    plan, state, current, front = engine.plan, engine.rounds, engine.plan.round, engine.problem.multiobjective
    point, passed = next((each for each in state.results if not each.failed and not front), None), front
    state.testing, state.results, plan.round = False, [], None
    plan.spent = plan.spent if current is None else current.cost
    settled = engine.report().status in (Status.CONVERGED, Status.NOISE) and state.polish is None
    if point is not None and point.simulations is not None:
        _note_misses(engine, point)
        settled |= _judge(engine, point, point.simulations)
        state.centre, passed = point, point.simulations.complete
    for cohort in engine.cohorts:
        cohort.reference, cohort.waiting = (point and cohort.waiting) or cohort.reference, None
    if (state.done or (current and current.left == 1)) and plan.status == Status.RUNNING:
        plan.status = Status.NOISE if settled and passed else Status.BUDGET
    apply_changes(engine)
    _show_anew(engine)


def _note_misses(engine: Engine, point: Evaluation) -> None:
    """Compare a large sample with what the members had promised. A search exploits whatever errors they have."""
    state, scatters, expected, host = engine.rounds, scatters_of(engine), engine.rounds.expected, engine.backend.host
    counts = np.array([each.count for c in engine.cohorts for each in (c.reference, c.waiting) if each])
    state.misses = None
    if expected is None or expected.outputs is None or point.outputs is None or point.row_count != expected.row_count:
        return
    errors = 2 * scatters * np.sqrt(np.mean(1 / counts))  # a share's count scatters more than a mean
    with np.errstate(invalid="ignore"):
        now = host(point.outputs)
        misses = np.nan_to_num(now - host(expected.outputs), posinf=0.0) * (scatters > 0) * np.r_[True, now[1:] > 0]
    engine.plan.misled = bool((misses > _MISS * errors).any())
    state.misses = None if state.polish else np.clip(misses, 0.0, scatters)[1:]


def _judge(engine: Engine, point: Evaluation, found: Simulations) -> bool:
    """End the rounds if more could not help. Return whether this one has gained next to nothing."""
    plan, state, status, first = engine.plan, engine.rounds, engine.report().status, engine.archive.first or point
    last = None if state.centre is None else state.centre.simulations
    gain = np.inf if last is None else abs(last.f - found.f)
    doubts = [each.pessimistic_f - each.f for each in (found, last) if each]
    estimates, settings = found.estimates, engine.settings
    refuted = estimates is not None and (estimates.mean - _SURE * standard_errors(estimates) > estimates.limit).any()
    if status == Status.UNBOUNDED or (status == Status.INFEASIBLE and (refuted or found.others > 0) and last):
        state.done, plan.status = True, status
    precise = gain + doubts[0] < (settings.tol or 0.0) * (1.0 if settings.absolute else abs(point.f))
    exact = not scatters_of(engine).any() and last is not None and status != Status.RUNNING
    state.done |= found.complete and (precise or exact)
    return bool(gain <= _SETTLED * abs(first.f - point.f) + np.linalg.norm(doubts) and (point.x != first.x).any())
