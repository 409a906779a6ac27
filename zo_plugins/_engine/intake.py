"""Converts values from the user's functions and tables to results, matching their constraints to the run's by name."""

from dataclasses import replace

import numpy as np

from .._backend import Array, Floats
from .._kernels.branchless import row_maxima
from .._methods.common.protocol import Purpose
from .._problem.constraints import ConstraintLayout, check_same_families, check_size, join, omission
from .._problem.evaluation import LARGEST_VALUE, has_value, join_outputs
from .._problem.evaluator import Failure, Values
from .._problem.extras import extras_at
from .._problem.functions import objective_fault
from .._problem.table import Run, Table, column_key
from .dispatch import Ticket, key_of
from .engine import Engine
from .log import Log, LogEntry, State
from .recording import require_columns
from .renewal import reopen
from .trial_result import TrialResult

_PRINTED = 2.0**-36  # relative error that a file may add to a number


def layout_is_assumed(engine: Engine) -> bool:
    return isinstance(engine.log, Log) and engine.log.index.layout_is_assumed


def aligned(engine: Engine, values: Values, lead: tuple[int, ...] = ()) -> tuple[Array, list[str]]:
    """Return the constraint values in the run's order, and the names of the missing ones, whose values are NaN.

    A new name is added to the run, and counts as not observed in the earlier evaluations.
    """
    parts, families = engine.gate.with_known(values.parts, values.families)
    layout, lacking = engine.layout, []
    if layout is None:
        layout = engine.layout = check_size(ConstraintLayout(families), engine.space.dimension)
    elif families != layout.families:
        new = [family for family in families if family.name not in layout.by_name]
        if not layout_is_assumed(engine):
            lacking, names = layout.lacking_in(families), {family.name for family in families}
            shared = [f for f in families if f not in new], [f for f in layout.families if f.name in names]
            check_same_families(*((families, layout.families) if new and lacking else shared))
        if new or layout_is_assumed(engine):
            reopen(engine, check_size(ConstraintLayout(families), engine.space.dimension))
    return join(parts, engine.layout or layout, engine.backend, lead), lacking


def told_of(engine: Engine, ticket: Ticket, values: Values | Failure, *, vectorized: bool = False) -> TrialResult:
    """Convert one point's values to a result. With `vectorized`, they have a first axis of length 1."""
    extras = extras_at(values.extras, 0, 1) if vectorized and values.extras else values.extras
    if isinstance(values, Failure):
        return TrialResult(ticket, cause=values.cause, extras=extras, seconds=values.seconds)
    f = values.f
    if vectorized:
        f = engine.backend.host(f)[0]
        if not has_value(f := f if np.ndim(f) else float(f)):
            return TrialResult(ticket, cause=objective_fault(f), extras=extras, seconds=values.seconds)
    rows, lacking = aligned(engine, values, (1,) if vectorized else ())
    cause, rows = omission(lacking) if lacking else None, rows[0, :] if vectorized else rows
    told = TrialResult(ticket, f, rows, cause=cause, unobserved=bool(lacking), extras=extras, seconds=values.seconds)
    return told._replace(estimates=values.estimates_at(0, 1) if vectorized else values.estimates)


def tell_many(engine: Engine, tickets: list[Ticket], values: Values | Failure, *, sampled: bool) -> None:
    """Record the results of one vectorized call, waiting for the device only once."""
    count, xp = len(tickets), engine.backend.xp
    seconds = None if values.seconds is None else values.seconds / count
    if isinstance(values, Failure):
        for ticket in tickets:
            engine.tell(TrialResult(ticket, cause=values.cause, seconds=seconds))
        return
    rows, lacking = aligned(engine, values, (count,))
    rows = engine.gate.filled(rows, np.array([ticket.x for ticket in tickets]), engine.layout)
    objective_values = values.f[:, None] if values.f.ndim == 1 else values.f
    cause = omission(lacking) if lacking else None
    outputs, largest = join_outputs(objective_values[:, :1], rows), row_maxima(rows)
    worst = xp.astype(xp.argmax(rows, axis=1), xp.float64) if rows.shape[1] else xp.zeros_like(largest)
    table = engine.backend.host(xp.concat([objective_values, largest[:, None], worst[:, None]], axis=1))
    for i, (*found, max_constraint, row) in enumerate(table.tolist()):
        f, extras = found[0] if values.f.ndim == 1 else np.array(found), extras_at(values.extras or {}, i, count)
        told = TrialResult(tickets[i], f, outputs[i, 1:], cause=cause, sampled=sampled, unobserved=bool(lacking))
        told = told._replace(extras=extras, seconds=seconds, worst=int(row), estimates=values.estimates_at(i, count))
        engine.record(told, engine.evaluation(told, outputs[i, :], max_constraint))


def confirm_table(engine: Engine, values: Values | Failure) -> None:
    """Check an imported table's columns against the function's constraints. Call this after logging `values`."""
    log = engine.log
    if isinstance(log, Log) and log.index.layout_is_assumed and isinstance(values, Values) and engine.layout:
        log.index.layout_is_assumed = False
        require_columns(log.index.layouts[0], engine.layout)


def take_table(engine: Engine, log: Log, table: Table) -> None:
    """Log the table's runs that are not yet in the log, and restart the search with them."""
    known = {column_key(name) for name in engine.gate.known.layout.row_names} if engine.gate.known else set()
    own = [i for i, family in enumerate(table.layout.families) if column_key(family.name) not in known]
    summarized = not own and not all(np.isnan(run.largest) for run in table.runs)
    layout = None if summarized else ConstraintLayout([table.layout.families[i] for i in own])
    assumed = engine.layout is None or log.index.layout_is_assumed
    if layout and engine.layout and not assumed:
        require_columns(layout, engine.layout)
    seen = {_identity(entry) for entry in log.entries() if entry.purpose == Purpose.IMPORTED}
    seen |= {_identity(entry)[:2] for entry in log.entries() if entry.purpose != Purpose.IMPORTED}
    before, struck = log.index.count, []
    for run in table.runs:
        # A `worst_value` above all the columns belongs to a constraint that the table lacks.
        hidden = run.largest > max(np.fmax.reduce(run.rows, initial=-np.inf), 0.0) * (1 + _PRINTED)
        run = run._replace(rows=run.rows[own], largest=run.largest if summarized or hidden else np.nan)
        entry = _entry_of(run, log.index.count, summarized=summarized, indexed=engine.problem.indexed > 0)
        if _identity(entry) not in seen and _identity(entry)[:2] not in seen:
            log.append(replace(entry, layout=log.place_of(layout)))
            struck += [entry.number] * (not run.holds)
    if log.index.count > before:
        engine.archive.strike(struck)
        log.index.layout_is_assumed = assumed and layout is not None
        reopen(engine, layout if assumed else engine.layout)


def _entry_of(run: Run, number: int, *, summarized: bool, indexed: bool) -> LogEntry:
    largest = float(np.fmax.reduce(np.r_[run.largest, run.rows]))
    failed = not has_value(run.objectives) or largest >= LARGEST_VALUE
    state, cause = (State.FAIL, "it had failed in the table") if failed else (State.COMPLETE, None)
    rows, largest = None if summarized else run.rows, -np.inf if np.isnan(largest) else largest
    found = LogEntry(number, run.point, run.objectives, state, Purpose.IMPORTED, None, rows, largest, cause=cause)
    checked = not (summarized or indexed or np.isnan(run.rows).any())
    return replace(found, checked=checked, seconds=run.seconds, extras=run.extras or None)


def _identity(entry: LogEntry) -> tuple[int, ...]:
    """Return hashes of the point, objectives and constraints. The first two identify a run across tables."""
    failed = entry.state == State.FAIL
    arrays = entry.point, None if failed else entry.objectives, entry.rows
    return tuple(0 if array is None else key_of(_rounded(array)) for array in arrays)


def _rounded(values: Floats) -> Floats:
    """Round off the last digits, since a spreadsheet keeps only 15."""
    mantissas, exponents = np.frexp(values)
    rounded: Floats = np.ldexp(np.round(mantissas / _PRINTED), exponents)
    return rounded
