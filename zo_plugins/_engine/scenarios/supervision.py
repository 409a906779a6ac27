"""Between a search's iterations: change the members, and schedule reviews of its current and its best point."""

from dataclasses import replace

import numpy as np

from ..._methods.common.protocol import MethodReport, Status
from ..._problem.evaluation import Evaluation
from ..dispatch import CHECK, Ticket, key_of
from ..engine import Engine
from ..history import History
from ..log import Log
from ..recheck import distance
from ..renewal import reopen
from . import anchoring, discarding
from .checks import gain_over, is_significant
from .members import Members
from .state import Review

_FIRST_SCAN, _EXCUSING = 8, 4  # simulations per variable, plus as many for two more; and a factor under `may_fail`
_LEAST_SCAN = 4
_PATIENCE = (50, 50)  # evaluations: per worker, plus a constant
_MOVED = 3e-3  # in scaled units: after a shorter move, the same scenarios would show the same
# After a move this short, with that share of the scenarios unseen, all those run: polishing first would be wasted.
_SETTLING, _UNSEEN = 0.1, 0.75
_ROUNDS_LEFT = (3, 8)
_REMEMBERED = 32  # thorough reviews


def supervise(engine: Engine, room: float = np.inf) -> None:
    """Act on the latest results, if no iteration is far along. Reviews may cost `room` simulations beyond a check."""
    state = engine.scenarios
    if (review := state.review) and engine.counts.nfev > review.expires and review.ticket.key not in state.points:
        state.review = None
    if not (engine.members and engine.between_iterations) or state.review is not None:
        return
    state.modelled = state.modelled if engine.batch is None else engine.batch.impatient
    changed = apply_changes(engine)
    if not (anchoring.update(engine) or changed or state.revised or state.planned_at == engine.counts.nit):
        state.planned_at = engine.counts.nit
        _plan(engine, room)


def apply_changes(engine: Engine) -> bool:
    """Let the waiting scenarios join or be excused, and show the search its points anew. Say if there were any."""
    if not any(members.has_changes for members in engine.members):
        return False
    iterate, state = engine.report().iterate, engine.scenarios
    for members in engine.members:
        members.apply_changes(engine.counts.nfev, engine.next_number)
    state.anchored_at = -1
    engine.forget_done()  # an old point may be needed again, with the new members
    if all(members.used <= members.width for members in engine.members):
        state.revised = True
        engine.recompose()
        return True
    for members in engine.members:
        members.make_room(engine.space.dimension)
    engine.archive.history = replace(engine.archive.history, weights=History().weights)
    reopen(engine, engine.layout, start=None if iterate is None else iterate.x)
    engine.scenarios.points, engine.scenarios.time = state.points, state.time
    return True


def _plan(engine: Engine, room: float) -> None:
    report, state = engine.report(), engine.scenarios
    ended = engine.finished or (engine.is_open_ended and report.status != Status.RUNNING)
    answer = None if engine.problem.multiobjective else engine.answer(report)
    if (point := report.iterate or engine.archive.best) and not ended and _is_blind(engine, room):
        begin_review(engine, point, thorough=False, room=room)
    elif answer is not None and _needs_a_check(engine, answer, ended=ended):
        begin_review(engine, answer, thorough=True, room=room)
    elif answer is not None and ended:
        discarding.improve(engine, answer)
        apply_changes(engine)
    elif state.scanned_at != engine.counts.nit and not ended:
        _dismiss_idle(engine, report, answer)
        if point is not None and _needs_a_scan(engine, point):
            begin_review(engine, point, thorough=False, room=room)


def _first_scan(engine: Engine, members: Members) -> int:
    """Return how many scenarios must still run to give the ranking a start. Which to excuse takes more to tell."""
    allowed = sum(members.cases.allowed)
    wanted = _FIRST_SCAN * (engine.space.dimension + 2) * (_EXCUSING if allowed else 1) + 2 * allowed
    return min(wanted, members.cases.count) - members.ranking.position


def _is_blind(engine: Engine, room: float) -> bool:
    may_scan = room >= _LEAST_SCAN and engine.scenarios.scanned is None and not engine.archive.front.points
    return may_scan and any(_first_scan(engine, members) > 0 for members in engine.members)


def _needs_a_check(engine: Engine, answer: Evaluation, *, ended: bool) -> bool:
    state, found = engine.scenarios, answer.simulations
    if found is None or found.complete or key_of(answer.x) in state.reviewed:
        return False
    if not answer.feasible:  # other scenarios may yet be excused
        return ended and any(any(members.cases.allowed) for members in engine.members)
    if ended:
        return engine.report().noisy or gain_over(engine.archive, answer.f, engine.settings.tol) > 0
    return (engine.is_open_ended or state.modelled) and is_significant(engine, answer.f)


def _needs_a_scan(engine: Engine, point: Evaluation) -> bool:
    if engine.archive.front.points or point.simulations is None or point.simulations.complete:
        return False
    last, seen = engine.scenarios.scanned, all(each.ranking.has_seen_all(each.cases) for each in engine.members)
    if seen and last is not None and distance(last, point.x, engine.problem.first_scales) < _MOVED:
        return False
    stuck = not point.feasible and any(any(members.cases.allowed) for members in engine.members)
    if engine.scenarios.modelled and not isinstance(engine.log, Log) and not stuck:
        return False  # it would repeat a trial, and each promising one is checked anyway
    return any(
        members.credit >= min(_LEAST_SCAN + sum(members.cases.allowed), members.cases.count)
        for members in engine.members
    )


def begin_review(engine: Engine, point: Evaluation, *, thorough: bool, room: float | None) -> None:
    """Schedule a review that costs at most `room` beyond the last check; if that is None, it is the last check."""
    state = engine.scenarios
    unseen = sum(max(members.cases.count - members.ranking.position, 0) for members in engine.members)
    risky = thorough and room is not None and room < unseen  # a late refutation would leave too little for a check
    extra: list[int] = []
    for members in engine.members:
        scans = isinstance(engine.log, Log) or not (thorough and point.feasible)  # a trial stops once it is refuted
        left = (room or 0.0) - sum(extra)
        wanted = left / 2 if risky else _scan_length(engine, members, point, left) * scans
        extra.append(int(max(min(wanted, left), 0)))
    if thorough and not risky:
        state.reviewed = [*state.reviewed[1 - _REMEMBERED :], key_of(point.x)]
    if (thorough and not risky) or (any(extra) and not (risky and state.scanned_at == engine.counts.nit)):
        expires = engine.counts.nfev + _PATIENCE[0] * engine.workers + _PATIENCE[1]
        state.review = Review(
            Ticket(point.x, CHECK, 0), point.source_id, thorough and not risky, extra, room is None, expires
        )
    state.scanned_at, state.scanned = engine.counts.nit, point.x


def _scan_length(engine: Engine, members: Members, point: Evaluation, room: float) -> float:
    """Return the credit, or all the unseen scenarios once the search has nearly settled or the budget calls for it."""
    state, cases, d = engine.scenarios, members.cases, engine.space.dimension
    unseen, first = cases.count - members.ranking.position, _first_scan(engine, members)
    moved = np.inf if state.scanned is None else distance(state.scanned, point.x, engine.problem.first_scales)
    settling = moved < _SETTLING and unseen > _UNSEEN * cases.count and not state.modelled
    rounds = (room - unseen) / (d + 2) / (members.cost + 2)  # that the search would still have
    if unseen > 0 and rounds > _ROUNDS_LEFT[0] and (settling or rounds < _ROUNDS_LEFT[1]):
        return unseen + _FIRST_SCAN * (d + 2)  # the suspects come first
    return min(first + members.ranking.position if first > 0 else members.credit, room / 2)


def _dismiss_idle(engine: Engine, report: MethodReport, answer: Evaluation | None) -> None:
    """A member stays while it has dual weight, breaks a limit at some point, or decides the objective."""
    nfev, first = engine.counts.nfev, engine.layout.dense_rows if engine.layout else 0
    weighted, gone = report.duals.rows[report.duals.p != 0], False
    if report.iterate is not None and report.iterate.outputs is not None:
        weighted = np.r_[weighted, np.flatnonzero(engine.backend.host(report.iterate.constraints) > 0)]
    for family, members in enumerate(engine.members):
        for scenario in members.needed.keys() & members.scenarios_at(weighted - first):
            members.needed[scenario] = nfev
        for digest in answer.simulations.digests[family : family + 1] if answer and answer.simulations else ():
            members.need_the_worst(digest, nfev)
        gone |= not members.surveying and members.dismiss_idle(nfev, engine.space.dimension, wide=engine.steps_widely)
        first += members.width
    if gone:
        engine.recompose()
