"""Converts a result to its stored forms: an `Evaluation` for the searches, an archive entry and a log entry."""

import numpy as np

from .._backend import Array, Backend, Floats
from .._methods.common.protocol import Entry, Purpose
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import LARGEST_VALUE, Evaluation, has_value
from .._problem.problem import Problem
from .log import Log, LogEntry, State
from .trial_result import TrialResult


def evaluation(told: TrialResult, outputs: Array | None, largest: float, number: int, problem: Problem) -> Evaluation:
    """Return the evaluation. `largest` covers the dense constraints, and `number` is the default `source_id`."""
    x, f, info = told.x.copy(), told.f, told.info
    source_id, max_constraint = number if info.source_id is None else info.source_id, info.max_constraint(largest)
    if told.cause or not (has_value(f) and max_constraint < LARGEST_VALUE):
        return Evaluation(x, None, np.inf, np.inf, False, source_id, inactive=info.inactive, cell=info.cell)
    several = f.copy() if isinstance(f, np.ndarray) else None
    checked = (not problem.indexed or info.indexed_checked) and not (told.sampled or told.unobserved)
    rest = checked, source_id, 1, info.inactive, told.sampled, info.cell, several, info.tightest
    return Evaluation(x, outputs, float(f if several is None else several[0]), max_constraint, *rest)


def archive_entry(told: TrialResult, result: Evaluation, purpose: Purpose) -> Entry:
    estimate = result.f if told.unobserved and not result.failed else told.info.estimate
    return Entry(result, purpose, told.ticket.key, estimate)


def log_entry(
    log: Log,
    told: TrialResult,
    result: Evaluation,
    purpose: Purpose,
    layout: ConstraintLayout | None,
    point: Floats | None,
    backend: Backend,
) -> LogEntry:
    """Return the log entry. `point` is in the user's units, or None if it is not to be kept."""
    rows, worst, ticket = told.rows, None, told.ticket
    place = None if rows is None else log.place_of(layout)
    if rows is not None and rows.shape[0] and not log.keeps_rows(rows.shape[0]):
        rows, worst = None, int(backend.host(backend.xp.argmax(rows))) if told.worst is None else told.worst
    x = None if point is None or np.array_equal(point, result.x) else result.x
    state = State.FAIL if told.cause and not told.unobserved else State.SAMPLED if told.sampled else State.COMPLETE
    largest = np.nan if result.failed else result.max_constraint
    values = np.array(told.f, float, ndmin=1), state, purpose, place, rows, largest, worst, result.fully_checked
    request = x, result.inactive, ticket.scenario, ticket.replication
    return LogEntry(result.source_id, point, *values, told.cause, *request, told.seconds, told.extras or None)
