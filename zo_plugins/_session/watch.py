"""A front end that asks and tells cannot see a new function, so an answer that has stood long is asked for again."""

from collections.abc import Container
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from .._engine.dispatch import CHECK, Ticket
from .._engine.engine import Engine
from .._engine.recheck import Comparison, Verdict
from .._engine.renewal import renewed
from .._engine.told import Told
from .._problem.repeats import is_worth_repeating, movable

_THERE = 1e-10  # a result from farther away is no check: the user has overridden the point
_TWINS = 4


def within_known(engine: Engine) -> Engine:
    """The engine to go on with: a new one if a known constraint has changed, and now forbids the answer."""
    leader, known = engine.archive.leader, engine.gate.known
    if leader is None or known is None or not (known.has_come_to_forbid(leader.x) and leader.feasible):
        return engine
    run = renewed(engine.saved(), engine.problem, leader.x, [], engine.capacity)
    return engine.successor(run if len(engine.gate.rows_in(run.layout)) else replace(run, layout=None))


def schedule_check(engine: Engine) -> None:
    nfev, report = engine.counts.nfev, engine.report()
    if (answer := engine.witness(report)) is not None:
        age = max((point.source_id - answer.source_id for point in engine.archive.latest(1)), default=0)
        engine.recheck.follow(answer, nfev - max(age, 0), report, engine.problem.first_scales)
        engine.recheck.begin_if_due(nfev, engine.space.dimension, engine.workers)
        if (comparison := engine.recheck.comparison) and not comparison.attempts and _is_a_waste(engine, comparison):
            engine.recheck.end()


def _is_a_waste(engine: Engine, comparison: Comparison) -> bool:
    """An exact repeat of a deterministic function is worth its cost only where feasibility rests on it."""
    old, space = comparison.old, engine.space
    unconstrained = not (engine.layout and engine.layout.families)
    return unconstrained and not movable(old, space).any() and not is_worth_repeating(old, engine.archive.points())


def awaits_check(engine: Engine, untold: int) -> bool:
    """Whether so many more results would end a check, or make one due."""
    recheck = engine.recheck
    return recheck.comparison is not None or recheck.is_due(
        engine.counts.nfev + untold, engine.space.dimension, engine.workers
    )


def check_ticket(engine: Engine, taken: Container[int] | None = None) -> Ticket | None:
    """The point that the check under way needs. With `taken`, only if nobody is working on it."""
    recheck = engine.recheck
    if recheck.comparison is None:
        return None
    # A worker whose commit lost a race may have evaluated the first twin already. On a lattice, all twins are old.
    twins = recheck.comparison.twins(engine.problem, [engine.settings.seed, recheck.checks])
    tickets = (Ticket(engine.gate.admitted(twin), CHECK, 0) for twin in islice(twins, _TWINS))
    first = next(tickets)
    ticket = next((each for each in chain([first], tickets) if not engine.is_done(each)), first)
    return None if taken is not None and engine.is_busy(taken, ticket.key) else ticket


def tell(engine: Engine, told: Told) -> Engine:
    """The engine to go on with: a new one if this result shows that the function has changed."""
    recheck, wanted = engine.recheck, check_ticket(engine)
    if wanted is None or recheck.comparison is None or wanted.key != told.ticket.key:
        engine.tell(told)
        return engine
    moved = (
        0.0 if told.info.actual is None else np.abs((told.info.actual - wanted.x) / engine.problem.first_scales).max()
    )
    result, comparison = engine.tell(told, check=moved < _THERE), recheck.comparison
    verdict = engine.judge(recheck, result) if moved < _THERE else Verdict.CONFIRMED
    if verdict is Verdict.CONFIRMED:
        if recheck.refuted is not None and recheck.refuted.new:
            engine.archive.strike(recheck.refuted.old)
        recheck.end()
    elif verdict is Verdict.REFUTED:
        runner_up = engine.archive.runner_up(comparison.old)
        if recheck.refuted is not None or runner_up is None:
            return _renewed(engine, recheck.refuted, comparison)
        recheck.turn_to(runner_up)
    return engine


def _renewed(engine: Engine, first: Comparison | None, last: Comparison) -> Engine:
    today = ([] if first is None else first.new) + last.new
    return engine.successor(renewed(engine.saved(), engine.problem, (first or last).old.x, today, engine.capacity))
