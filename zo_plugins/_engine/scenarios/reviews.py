"""Reviews of an evaluated point: a *scan* runs some more scenarios there, and a *check* all until one refutes it."""

import numpy as np

from ..._problem.evaluation import Evaluation
from ..dispatch import CHECK, Ticket, key_of
from ..engine import Engine
from ..log import Log
from ..recheck import distance
from .checks import gain_over, is_significant
from .members import Members
from .state import Review

_FIRST_SCAN, _EXCUSING = 8, 4  # simulations per variable, plus as many for two more; and a factor under `may_fail`
_LEAST_SCAN = 4
_PATIENCE = (50, 50)  # evaluations: per worker, plus a constant
_MOVED = 3e-3  # in scaled units: after a shorter move, the same scenarios would show the same
# After a move this short, with that share of the scenarios unseen, all those run: polishing first would be wasted.
_SETTLING, _UNSEEN = 0.1, 0.75
_ROUNDS_LEFT = (3, 8)  # they also run when the budget would then leave the search between so many rounds of probes
_REMEMBERED = 32  # thorough reviews


def _first_scan(engine: Engine, members: Members) -> int:
    """Return how many scenarios must still run to give the ranking a start. Which to excuse takes more to tell."""
    allowed = sum(members.cases.allowed)
    wanted = _FIRST_SCAN * (engine.space.dimension + 2) * (_EXCUSING if allowed else 1) + 2 * allowed
    return min(wanted, members.cases.count) - members.ranking.position


def is_blind(engine: Engine, room: float) -> bool:
    """Whether too few scenarios have run to choose the members."""
    may_scan = room >= _LEAST_SCAN and engine.scenarios.scanned is None and not engine.archive.front.points
    return may_scan and any(_first_scan(engine, members) > 0 for members in engine.members)


def needs_a_check(engine: Engine, answer: Evaluation, *, ended: bool) -> bool:
    state, found = engine.scenarios, answer.simulations
    if found is None or found.complete or key_of(answer.x) in state.reviewed:
        return False
    if not answer.feasible:  # other scenarios may yet be excused
        return ended and any(any(members.cases.allowed) for members in engine.members)
    if ended:
        return engine.report().noisy or gain_over(engine.archive, answer.f, engine.settings.tol) > 0
    return (engine.is_open_ended or state.modelled) and is_significant(engine, answer.f)


def needs_a_scan(engine: Engine, point: Evaluation) -> bool:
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
        ticket, last = Ticket(point.x, CHECK, 0), room is None
        state.review = Review(ticket, point.source_id, thorough and not risky, extra, last, expires)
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
