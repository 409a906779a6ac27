"""Converts results to their stored forms, and reads the log back under the current bounds and constraints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._backend import Array, Backend, Floats, Indices
from .._methods.common.protocol import Entry, MethodReport, Purpose
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import LARGEST_VALUE, Evaluation, has_value, join_outputs
from .._problem.problem import Problem
from .._problem.scenarios import Outcome
from .._problem.space import Space
from .._problem.table import column_key
from .archive import Archive
from .dispatch import Ticket
from .log import Log, LogEntry, State
from .trial_result import TrialInfo, TrialResult

_NOT_THERE = -1
_NAMED = 8  # columns named in an error


def evaluation(told: TrialResult, outputs: Array | None, largest: float, number: int, problem: Problem) -> Evaluation:
    """Return the evaluation. `largest` covers the dense constraints, and `number` is the default `source_id`."""
    x, f, info = told.x.copy(), told.f, told.info
    source_id, max_constraint = number if info.source_id is None else info.source_id, info.max_constraint(largest)
    if told.cause or not (has_value(f) and max_constraint < LARGEST_VALUE):
        return Evaluation(x, None, np.inf, np.inf, False, source_id, inactive=info.inactive, cell=info.cell)
    several = f.copy() if isinstance(f, np.ndarray) else None
    checked = (not problem.indexed or info.indexed_checked) and not (told.sampled or told.unobserved)
    rest = checked, source_id, 1, info.inactive, told.sampled, info.cell, several, info.tightest, None, told.estimates
    return Evaluation(x, outputs, float(f if several is None else several[0]), max_constraint, *rest)


def archive_entry(told: TrialResult, result: Evaluation, purpose: Purpose, backend: Backend) -> Entry:
    estimate = result.f if told.unobserved and not result.failed else told.info.estimate
    if (rows := told.info.forecast) is None or estimate is None or not np.isfinite(estimate):
        return Entry(result, purpose, told.ticket.key, estimate)
    outputs = backend.asarray(join_outputs(np.array([estimate]), rows))
    return Entry(result, purpose, told.ticket.key, estimate, outputs, float(rows.max(initial=-np.inf)))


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
    entry = LogEntry(result.source_id, point, *values, told.cause, *request, told.seconds, told.extras or None)
    entry = entry if told.estimates is None else replace(entry, estimates=told.estimates)
    if (found := result.simulations or told.simulations) is None:
        return entry
    found = replace(found, digests=[digest.unscored() for digest in found.digests])
    kept = found if log.keeps_rows(0) else found.summary()
    return replace(entry, largest=np.nan if result.failed else found.others, checked=found.complete, simulations=kept)


def simulation_entry(log: Log, ticket: Ticket, point: Floats, outcome: Outcome) -> LogEntry:
    each = outcome.simulation
    state, f = State.FAIL if each.cause else State.COMPLETE, each.f if len(each.f) else np.full(1, np.nan)
    worst = int(each.values.argmax()) if len(each.values) else None
    kept = each if log.keeps_rows(len(each.values)) else replace(each, values=np.zeros(0))
    found = log.index.count, point, f, state, Purpose.PROBE, None, None, np.nan if each.cause else each.largest, worst
    request = None, None, ticket.scenario, ticket.replication
    return LogEntry(*found, False, each.cause, *request, outcome.seconds, outcome.extras or None, kept)


def reread(
    log: Log, since: int, space: Space, layout: ConstraintLayout | None, backend: Backend
) -> Iterator[tuple[TrialResult, Purpose]]:
    """Yield the results from number `since` on that lie in the space, except failed checks, which prove nothing."""
    readers = [_Reader(old, layout or old) for old in log.index.layouts]
    amended = {entry.amends: entry for entry in log.entries() if entry.amends is not None}
    for entry in (entry for entry in log.entries() if entry.simulation is None and entry.amends is None):
        if entry.number < since or entry.point is None or (entry.cause and entry.purpose == Purpose.CHECK):
            continue
        if (x := _coordinates(entry, entry.point, space)) is None:
            continue
        if entry.number in amended:
            entry = replace(amended[entry.number], number=entry.number, purpose=entry.purpose)
        ticket = replace(Ticket.unasked(x), scenario=entry.scenario, replication=entry.replication)
        f = entry.objectives if len(entry.objectives) > 1 else float(entry.objectives[0])
        info = TrialInfo(entry.number, inactive=entry.inactive, indexed_checked=entry.checked)
        told = TrialResult(ticket, f, info=info, cause=entry.cause, sampled=entry.state == State.SAMPLED)
        if entry.cause is None and entry.layout is None:
            told = told._replace(largest=entry.largest, unobserved=True)
        elif entry.cause is None and entry.layout is not None:
            told = readers[entry.layout].with_values(told, entry, backend)
        yield told._replace(simulations=entry.simulations, estimates=entry.estimates), entry.purpose


def _coordinates(entry: LogEntry, point: Floats, space: Space) -> Floats | None:
    if not np.isfinite(point).all():
        return None
    x, allowed = space.locate(point)
    exact = entry.x is not None and np.array_equal(space.values(entry.x), point)  # a logarithm loses the last bits
    return None if not allowed else entry.x if exact else x


def require_columns(table: ConstraintLayout, layout: ConstraintLayout) -> None:
    """Refuse a table of earlier runs that lacks a constraint of `layout`."""
    reader = _Reader(table, layout)
    if missing := np.flatnonzero(reader.own & (reader.places == _NOT_THERE)).tolist():
        shown = ", ".join(repr(f"constraints_{layout.row_names[i]}") for i in missing[:_NAMED])
        more = f" and {len(missing) - _NAMED} more" * (len(missing) > _NAMED)
        raise ValueError(
            f"`evaluated` lacks the column {shown}{more}. It needs one for each constraint; "
            "leave a cell blank where the constraint was not computed."
        )


class _Reader:
    """Maps constraint values from an earlier layout to the current one by name. Known ones are filled in later."""

    def __init__(self, old: ConstraintLayout, new: ConstraintLayout) -> None:
        self._old, self._new = old, new
        dense = [family for family in new.families if not family.indexed]
        self.own = np.repeat([not family.known for family in dense], [family.rows for family in dense]).astype(bool)

    @cached_property
    def places(self) -> Indices:
        if self._old == self._new:
            return np.arange(self._new.dense_rows)
        names = self._old.row_names
        exact, loose = {name: i for i, name in enumerate(names)}, {column_key(n): i for i, n in enumerate(names)}
        taken = {exact.get(name) for name in self._new.row_names}
        loose = {key: i for key, i in loose.items() if i not in taken}
        found = [exact.get(name, loose.get(column_key(name), _NOT_THERE)) for name in self._new.row_names]
        return np.array(found, np.int64)

    def with_values(self, told: TrialResult, entry: LogEntry, backend: Backend) -> TrialResult:
        if entry.rows is None:
            return told._replace(largest=entry.largest, unobserved=bool(self._new.lacking_in(self._old.families)))
        rows = np.r_[entry.rows, np.nan][self.places]
        if np.isnan(rows[self.own]).any():
            return told._replace(largest=float(np.fmax.reduce(rows[self.own], initial=-np.inf)), unobserved=True)
        indexed = entry.largest if entry.largest > np.fmax.reduce(entry.rows, initial=-np.inf) else None
        return told._replace(rows=backend.asarray(rows), info=replace(told.info, indexed_max=indexed))


def fill_from_archive(
    log: Log, archive: Archive, report: MethodReport, space: Space, layout: ConstraintLayout | None, backend: Backend
) -> None:
    """Start a log from the evaluations that a run in format 1 or 2 still holds. Those formats had no log."""
    kept = [archive.first, report.iterate, report.surely_feasible, archive.best_unchecked, *archive.front.points]
    entries = [Entry(point, Purpose.CANDIDATE, None) for point in kept if point and point.repeats == 1]
    entries += archive.all_entries
    entries += [Entry(archive.best, Purpose.CANDIDATE, None)] if archive.best else []
    whole = layout.dense_rows if layout else 0
    for number, entry in sorted({each.point.source_id: each for each in entries if each.point.source_id >= 0}.items()):
        point = entry.point
        objectives = point.objective_values
        found = LogEntry(number, space.values(point.x), objectives * np.nan, State.FAIL, entry.purpose, x=point.x)
        if point.failed:
            log.append(replace(found, cause="it failed, and the cause is not kept"))
            continue
        has_rows = point.outputs is not None and point.row_count >= whole and log.keeps_rows(whole)
        found = replace(found, objectives=objectives, largest=point.max_constraint, checked=point.fully_checked)
        rows = backend.host(point.constraints[:whole]) if has_rows else None
        state = State.SAMPLED if point.sampled else State.COMPLETE
        log.append(replace(found, state=state, layout=log.place_of(layout), rows=rows, inactive=point.inactive))
    log.index.count = max(log.index.count, archive.counts.nfev)
