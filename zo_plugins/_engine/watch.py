"""Schedules and judges checks of old points, to tell a changed function from an outlier, and outages from failures."""

from collections.abc import Container
from itertools import chain, islice

import numpy as np

from .._backend import Floats
from .._methods.common.protocol import Purpose
from .._problem.evaluation import Evaluation
from .._problem.repeats import movable
from .._statistics import REPLICATION_STEP, has_tested_for_noise
from .dispatch import CHECK, EXPLORING, Ticket, key_of
from .engine import Engine
from .recheck import Comparison, Recheck, Verdict, distance
from .renewal import reopen
from .trial_result import PRUNED, TrialResult

_MOST_FAILURES = 6  # at an old point, while other points have values: chance seldom explains so many
OUTAGE = 8  # failures in a row, two of them at an old point

_SAME_POINT = 1e-10  # in scaled units: closer points count as the same
_BESIDE, _FAR_OUTSIDE = 1e-5, 1e-3  # in scaled units; and relative to the imported constraint values
_AFTER_TEST = 2  # evaluations after a test for noise in which the start may be replicated
_BETWEEN_TESTS = (10, 96)  # evaluations between two tests for noise: the archive then always holds the last
_REPLICATION_TRIES = 4
_GOLDEN = 0.6180339887498949  # its multiples spread evenly over [0, 1)


def follow_answer(engine: Engine) -> None:
    """Check an old answer now and then: under ask and tell, nothing else reveals a change of the function."""
    nfev, report, recheck, archive = engine.counts.nfev, engine.report(), engine.recheck, engine.archive
    if (answer := engine.answer(report)) is None:
        return
    latest = max(point.source_id for point in [answer, *archive.latest(1)])
    # A front always has old points, so a new answer does not postpone its check.
    born = 0 if archive.front.points and recheck.since else nfev - (latest - answer.source_id)
    recheck.follow(answer, born, report, engine.problem.first_scales)
    # A new check also replaces one whose worker has not come back.
    idle = recheck.refuted is None and not (recheck.comparison and recheck.comparison.failures)
    if recheck.is_due(nfev, engine.space.dimension, engine.workers) and idle:
        recheck.begin(_next_to_check(engine, recheck.answer or answer))
        recheck.since, recheck.settled = nfev, not archive.front.points
        recheck.vouched = latest


def schedule_checks(engine: Engine) -> None:
    """Schedule a check of the answer after many failures in a row, and a test for noise each time the run doubles.

    The test is repeated because noise may begin late, as with a rate that reads exactly 1 until near its limit.
    """
    recheck, best, problem = engine.recheck, engine.archive.best, engine.problem
    if is_failing_often(engine) and recheck.comparison is None and (answer := engine.answer()) is not None:
        recheck.begin(answer)
    count = engine.counts.nfev - max(recheck.tested_at, engine.settings.startup or 0)
    # Without constraints, one test will do: it tells a model-based search whether to average.
    due = count >= np.clip(recheck.tested_at, *_BETWEEN_TESTS) and (
        engine.rows_charged or engine.families or not recheck.tested_at
    )
    if best is None or not best.feasible or recheck.comparison is not None or problem.data_size:
        return
    if not due:
        if recheck.tested_at and count <= _AFTER_TEST and recheck.replication is None:
            _secure_the_start(engine)
        return
    recheck.tested_at, recheck.replication = engine.counts.nfev, None
    recent = [point for point in engine.archive.latest(_BETWEEN_TESTS[1]) if not point.failed]
    # Only the later half counts, or the previous test would excuse this one.
    if recent and not has_tested_for_noise(recent[::-1], count // 2, problem.first_scales):
        # On a front the latest feasible point, since the end with the least f may be far from every limit.
        # Not at or beside round numbers, which often lie on a step of the function: that would pass for noise.
        others = [p for p in recent if distance(p.x, problem.start, problem.first_scales) > _BESIDE] or recent
        others = [point for point in others if not problem.space.may_lie_on_a_step(point.x)] or others
        _replicate(engine, min(others, key=lambda point: point.rank[: 1 if problem.multiobjective else 2]))


def _secure_the_start(engine: Engine) -> None:
    """Replicate a start that looked feasible until noise was found, since the noise there may be far less."""
    test = engine.feasibility(engine.archive.all_entries)
    if test.has_noisy_constraints and test.points[0].feasible and not test.passes(test.points[0]):
        _replicate(engine, test.points[0])


def _replicate(engine: Engine, point: Evaluation) -> None:
    rng = np.random.default_rng([engine.settings.seed, engine.counts.nfev, 5])
    spread = REPLICATION_STEP * engine.problem.first_scales * movable(point, engine.space)
    engine.recheck.replication = engine.gate.admitted(engine.space.beside(point.x, spread, rng))


def _next_to_check(engine: Engine, answer: Evaluation) -> Evaluation:
    """Return the answer or, on a front, its ends and other points in turn: a new limit may cut off any part."""
    members, turn = engine.archive.front.spread(None), engine.recheck.checks
    # Only a point from before the last check can show a change since then.
    members = [point for point in members if point.source_id <= engine.recheck.vouched] or members[:1]
    if not members:
        return answer
    if turn % 3 == 2:
        return members[int(turn * _GOLDEN % 1 * len(members))]
    return min(members, key=lambda point: point.objective_values[(turn - turn // 3) % len(point.objective_values)])


def is_failing_often(engine: Engine) -> bool:
    return engine.counts.failures_in_a_row >= engine.recheck.patience


def awaits_check(engine: Engine, untold: int) -> bool:
    """Whether `untold` more results could end a check, or make one due."""
    recheck, counts = engine.recheck, engine.counts
    under_way = recheck.comparison is not None or recheck.replication is not None
    return under_way or recheck.is_due(counts.nfev + untold, engine.space.dimension, engine.workers)


def check_ticket(engine: Engine, taken: Container[int] | None = None) -> Ticket | None:
    """Return the point that the current check needs, if any. With `taken`, skip one that is being evaluated."""
    recheck = engine.recheck
    if recheck.comparison is None:
        wanted = None if recheck.replication is None else Ticket(recheck.replication, CHECK, 0)
        return None if wanted is None or (taken is not None and engine.is_busy(taken, wanted.key)) else wanted
    # A worker whose commit lost a race may have evaluated the first already. On an integer grid, all are old.
    points = recheck.comparison.replications(engine.problem, [engine.settings.seed, recheck.checks])
    tickets = (Ticket(engine.gate.admitted(x), CHECK, 0) for x in islice(points, _REPLICATION_TRIES))
    first = next(tickets)
    ticket = next((each for each in chain([first], tickets) if not engine.is_done(each)), first)
    if taken is not None and recheck.comparison.yields:  # only another point can show whether anything still works
        if not recheck.outage:
            return None
        ticket = elsewhere(engine)
    return None if taken is not None and engine.is_busy(taken, ticket.key) else ticket


def elsewhere(engine: Engine) -> Ticket:
    """Return a random point, to test whether the function works anywhere."""
    return Ticket(engine.gate.admitted(engine.anywhere(engine.next_number, 4)), EXPLORING, 0)


def tell(engine: Engine, told: TrialResult) -> None:
    """Record a result. One at the answer is also compared with the old values, whoever asked for it."""
    recheck, wanted = engine.recheck, check_ticket(engine)
    checking = wanted is not None and wanted.key == told.ticket.key
    if recheck.replication is not None and key_of(recheck.replication) == told.ticket.key:
        recheck.replication = None
    if wanted is not None and checking and not _is_at(engine, told, wanted.x):
        checking = False  # the user has overridden the point
        recheck.end()
    checking = checking or _is_rerun(engine, told)
    streak, result = is_failing_often(engine), engine.tell(told, check=checking)
    if recheck.comparison is None or not checking:
        _doubt_imported_answer(engine, result)
        return
    result = engine.as_checked(result)
    if streak and not (result.failed or recheck.comparison.failures):
        recheck.patience *= 2  # a false alarm: this function has regions that fail
    if told.cause == PRUNED:
        recheck.end()
    elif (since := judge(engine, recheck, recheck.comparison, result, engine.counts.failures_in_a_row)) is not None:
        first = recheck.refuted or recheck.comparison
        reopen(engine, engine.layout, start=first.old.x, since=since)


def _doubt_imported_answer(engine: Engine, result: Evaluation) -> None:
    """Check an answer from the user's table if `result`, right beside it, is far from feasible."""
    best, recheck = engine.archive.best, engine.recheck
    if recheck.checks or result.failed or result.feasible or best is None or not best.feasible:
        return
    if distance(result.x, best.x, engine.problem.first_scales) < _BESIDE:
        imported = [e.point for e in engine.archive.all_entries if e.purpose == Purpose.IMPORTED]
        sizes = [abs(point.max_constraint) for point in imported if np.isfinite(point.max_constraint)]
        if best in imported and result.violation > _FAR_OUTSIDE * max(sizes, default=0.0):
            recheck.begin(best)


def _is_at(engine: Engine, told: TrialResult, x: Floats) -> bool:
    read = True if told.info.inactive is None else ~told.info.inactive
    return bool(np.abs((told.x - x) * read / engine.problem.first_scales).max() < _SAME_POINT)


def _is_rerun(engine: Engine, told: TrialResult) -> bool:
    """Whether the user has re-evaluated the answer or a point of the front. If so, begin a check of it."""
    recheck, archive = engine.recheck, engine.archive
    if told.rows is None or told.cause or told.ticket.asked:
        return False
    if recheck.comparison is not None and _is_at(engine, told, recheck.comparison.old.x):
        return True
    # Before the search has begun, replications among imported trials are just data, unless they are infeasible.
    if recheck.refuted is not None or not (engine.has_begun or engine.backend.maximum(told.rows) > 0):
        return False
    answers = archive.front.members or filter(None, [engine.answer()])
    old = next((point for point in answers if point.fully_checked and _is_at(engine, told, point.x)), None)
    if old is None or not (engine.has_begun or old.feasible):
        return False
    recheck.begin(old)
    return True


def judge(
    engine: Engine, recheck: Recheck, comparison: Comparison, result: Evaluation, streak: int, *, decisive: bool = False
) -> int | None:
    """Add a result to the check's comparison. If the function has changed, return the first number after the change.

    `streak` counts the failures in a row. With `decisive`, one refuted point is enough to show a change.
    """
    refuted = recheck.refuted
    if result.failed:
        comparison.failures += 1
        comparison.yields = comparison.failures >= 2
        engine.recheck.outage |= comparison.yields and streak >= OUTAGE
        if comparison.failures < _MOST_FAILURES or streak > 1:
            return None
        engine.recheck.failing = comparison.old.source_id if refuted is None else engine.recheck.failing
    else:
        comparison.add(result)
        if engine.recheck.failing == comparison.old.source_id:
            engine.recheck.failing = None
        scales, began = engine.problem.first_scales, (refuted or comparison).new[0].source_id
        earlier = [entry for entry in engine.archive.all_entries if entry.point.source_id < began]
        recheck.noisy = engine.feasibility(earlier).noise is not None
        verdict = recheck.verdict(comparison, engine.archive, engine.dense_rows, scales, engine.backend)
        if verdict is Verdict.OPEN:
            return None
        if verdict is Verdict.REFUTED:
            others = [] if decisive or refuted is not None else _second_opinions(engine, comparison)
            if not others:
                return began
            recheck.refuted, recheck.waiting = comparison, others
    if recheck.waiting:
        recheck.comparison = Comparison(recheck.waiting.pop(0), recheck.stepped)
    else:
        recheck.end()
        if refuted is not None:
            _strike(engine, refuted)
    return None


def _second_opinions(engine: Engine, refuted: Comparison) -> list[Evaluation]:
    """Return points to check after a refuted one: the best that is older, and the one that would replace it."""
    archive, old, today = engine.archive, refuted.old, refuted.new[0].source_id
    apart = {point: distance(point.x, old.x, engine.problem.first_scales) for point in archive.front.members}
    members = [point for point in apart if point.source_id < today and apart[point] >= _SAME_POINT]
    nearest = min(members, key=apart.__getitem__, default=None)
    found = filter(None, [archive.runner_up(old, old.source_id), nearest or archive.runner_up(old, today)])
    return list({point.source_id: point for point in found}.values())


def _strike(engine: Engine, refuted: Comparison) -> None:
    """Discard an outlier: the other old points were confirmed, so the function has not changed."""
    archive, report, today = engine.archive, engine.report(), refuted.new[0].source_id
    points = [point for point in [*archive.points(), *archive.front.points] if point.source_id < today]
    same = [point for point in points if distance(point.x, refuted.old.x, engine.problem.first_scales) < _SAME_POINT]
    struck = [point.source_id for point in [refuted.old, *same]]
    archive.strike(struck)
    relied_on = [report.iterate, report.surely_feasible, *archive.front.points]
    if any(point is not None and point.source_id in struck for point in relied_on):
        reopen(engine, engine.layout, start=(archive.leader or refuted.old).x)
