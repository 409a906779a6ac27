"""Between a search's iterations: change the members, and schedule reviews of its current and its best point."""

from dataclasses import replace

import numpy as np

from ..._methods.common.protocol import MethodReport, Status
from ..._problem.evaluation import Evaluation
from ..engine import Engine
from ..history import History
from ..renewal import reopen
from . import anchoring, discarding
from .reviews import begin_review, is_blind, needs_a_check, needs_a_scan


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
    if (point := report.iterate or engine.archive.best) and not ended and is_blind(engine, room):
        begin_review(engine, point, thorough=False, room=room)
    elif answer is not None and needs_a_check(engine, answer, ended=ended):
        begin_review(engine, answer, thorough=True, room=room)
    elif answer is not None and ended:
        discarding.improve(engine, answer)
        apply_changes(engine)
    elif state.scanned_at != engine.counts.nit and not ended:
        _dismiss_idle(engine, report, answer)
        if point is not None and needs_a_scan(engine, point):
            begin_review(engine, point, thorough=False, room=room)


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
