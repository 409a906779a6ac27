"""Loads a stored run, and detects changes since it was saved: in its bounds, its tolerance or its functions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend import Backend, Floats
from .._engine import watch
from .._engine.archive import Archive
from .._engine.dispatch import Ticket
from .._engine.engine import Engine
from .._engine.indexed import ConstraintScanner
from .._engine.intake import confirm_table, layout_is_assumed, told_of
from .._engine.log import Log, LogBlock, LogEntry
from .._engine.recheck import Recheck
from .._engine.recording import fill_from_archive
from .._engine.renewal import reopen, rules_have_changed
from .._engine.saved_run import SavedRun
from .._engine.scenarios.driver import Driver
from .._engine.stopping import FAILING, Budget, verdict
from .._methods.common.protocol import Diagnosis, Purpose, Status
from .._problem.constraints import have_same_names
from .._problem.evaluation import Evaluation, has_value
from .._problem.evaluator import Evaluator, Failure, Values
from .._problem.functions import RowFunction
from .._problem.known import Region
from .._problem.problem import Problem
from .._problem.workers import Workers
from .._storage import decode, format_of, migrate, reading, unpack

_SAME = 1e-9  # relative change of an indexed constraint that rounding can explain
_OMISSIONS = 3  # evaluations of old points that must lack a name before it counts as removed
_FRONT_CHECKS = 3  # points of a stored front at which all the scenarios run again
_MOST_QUERIES = 10**8  # in the passes over a stored front


def engine_from(
    data: Any,
    what: str,
    backend: Backend,
    rows: RowFunction | None,
    known: Callable[[Problem], Region | None],
    **changes: Any,
) -> Engine:
    """Load a run and its log from JSON data. `what` names the data in errors; `changes` replace stored fields."""
    run, log = unpack(data, what, backend), Log(backend)
    with reading(what):
        if not isinstance(run, SavedRun):
            raise ValueError("it holds no solver state")
    region = known(run.problem)
    with reading(what):
        engine = Engine(replace(run, **changes), backend, log, rows, region)
        if run.log is None:
            fill_from_archive(log, run.archive, run.report, engine.space, engine.layout, backend)
            return engine
        for stored in data["log"]:
            record = decode(migrate(stored["record"], format_of(stored)), backend)
            if not isinstance(record, LogEntry | LogBlock):
                raise ValueError("its log holds something that is no evaluation")
            log.append(record)
        if log.index.records != run.log.records:
            raise ValueError(f"its log has {log.index.records} records in place of {run.log.records}")
        log.index = run.log
    return engine


def adapt(engine: Engine, call: SavedRun, what: str) -> None:
    """Apply the new call's arguments to the stored run, or refuse them. After a change, the budget counts anew."""
    if subject := engine.saved().difference(call):
        raise ValueError(
            f"{what} belongs to a run with other {subject}. Use another path. To keep that run's "
            "evaluations, pass them as `evaluated=`."
        )
    old, new, tol = engine.problem, call.problem, call.settings.tol
    # No tol means a tight one.
    tighter = tol != engine.settings.tol and (tol or 0.0) < (engine.settings.tol or np.inf)
    engine.settings = replace(engine.settings, tol=tol, absolute=call.settings.absolute)
    engine.problem = replace(old, known=new.known)
    if (old.indexed, old.data_size, old.scenarios) != (new.indexed, new.data_size, new.scenarios):
        reopen(engine, None, problem=new, since=engine.next_number)
    elif tighter or not old.space.is_same(new.space) or rules_have_changed(engine, thorough=True):
        reopen(engine, engine.layout, problem=new)
    else:
        return
    engine.counts.renew()


class NameCheck:
    """Detects from its first evaluations whether a resumed run now has other constraint names."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._omissions = engine, 0
        self.pending = engine.counts.nfev > 0  # until an evaluation has shown the current names

    def meet(self, values: Values | Failure, *, at_old_point: bool) -> None:
        """Open an epoch if the names have changed.

        A missing name may only mean that one analysis failed. It counts as removed once old points, which had it,
        have lacked it several times.
        """
        engine, layout = self._engine, self._engine.layout
        if not (self.pending and isinstance(values, Values)):
            return
        families = engine.gate.with_known(values.parts, values.families)[1]
        if layout is not None and not layout_is_assumed(engine) and not have_same_names(families, layout.families):
            sizes = {family.name: family.rows for family in layout.families}
            if all(sizes.get(family.name) == family.rows for family in values.families):
                self._omissions += at_old_point
                if self._omissions < _OMISSIONS:
                    return
            reopen(engine, None, since=engine.next_number)
        self.pending = False


class FunctionCheck:
    """Re-evaluates a few stored points, and restarts the search if their values differ. The log keeps the results."""

    def __init__(
        self,
        engine: Engine,
        names: NameCheck,
        evaluator: Evaluator,
        workers: Workers | None,
        driver: Driver | None,
        save: Callable[[], None],
    ) -> None:
        self._driver = driver
        self._engine, self._names, self._vectorized, self._save = engine, names, evaluator.vectorized, save
        self._call = evaluator.evaluate if workers is None or evaluator.vectorized else workers.evaluate
        self._valued: list[int] = []  # the numbers of this check's successful evaluations
        self._streak = 0  # failures in a row

    def run(self, budget: Budget) -> None:
        """Run the check. In an outage, give up after the budget's number of failures, or at its deadline."""
        engine, answer = self._engine, self._engine.answer()
        if answer is None:  # nothing has had a value, so nothing is lost by trying again
            if verdict(engine) == Status.FAILING:
                self._renew(start=engine.problem.start)
            engine.counts.failures_in_a_row = 0
            return
        engine.recheck.end()
        first, epochs = engine.next_number, engine.archive.epochs
        changed = self._is_refuted(answer, budget) or (self._valued and self._others_have_changed())
        if changed:
            self._renew(start=answer.x, since=first if engine.archive.epochs is epochs else None)
            today = sum(number >= engine.archive.since for number in self._valued)
            engine.counts.nfev += today
            engine.counts.ncev += today * engine.rows_charged
        elif self._valued and (engine.report().status == Status.FAILING or self._is_mended()):
            self._renew()

    def _renew(self, start: Floats | None = None, since: int | None = None) -> None:
        reopen(self._engine, self._engine.layout, start=start, since=since)
        self._engine.counts.renew()

    def _is_refuted(self, answer: Evaluation, budget: Budget) -> bool:
        """Whether the old points now have other values or other constraints."""
        engine, recheck, epochs = self._engine, Recheck(), self._engine.archive.epochs
        report, first = engine.report(), engine.archive.first
        decisive = not (report.noisy or Diagnosis.OUTLIERS in report.diagnoses)
        recheck.begin(answer, self._other_test_points(answer) if decisive else [])
        while (comparison := recheck.comparison) is not None:
            if self._streak >= max(0 if budget.is_late else min(budget.max_evals, FAILING), watch.OUTAGE):
                break
            if comparison.yields:
                self._evaluate(watch.elsewhere(engine).x)
                recheck.note_result(self._streak)
                continue
            nearby = comparison.replications(engine.problem, [engine.settings.seed])
            result = self._evaluate(next(nearby) if comparison.new or comparison.failures else comparison.old.x)
            if engine.archive.epochs is not epochs:
                return True
            if watch.judge(engine, recheck, comparison, result, self._streak, decisive=decisive) is not None:
                return True
            if recheck.comparison is None and comparison.old is answer and result.failed and first is not None:
                recheck.begin(first)  # a function that fails at the answer may have changed elsewhere too
        return False

    def _other_test_points(self, answer: Evaluation) -> list[Evaluation]:
        """Return points that could reveal a change which does not show at the answer."""
        engine, archive = self._engine, self._engine.archive
        found = self._front_test_points()
        if engine.finished:  # a search that goes on will meet a change elsewhere by itself
            # A clipped or pass/fail constraint shows no change from inside, so try a better point that it forbade.
            lower = [
                point for point in archive.points() if point.f < answer.f and not (point.sampled or point.feasible)
            ]
            if lower and (answer.max_constraint == 0 or Diagnosis.FLAT_VIOLATION in engine.report().diagnoses):
                found.append(max(lower, key=lambda point: point.f))
            found += filter(None, [archive.first])  # an objective may change everywhere but at its optimum
        allowed = {point.source_id: point for point in found if engine.gate.allows(point.x) and not point.sampled}
        return [point for number, point in allowed.items() if number != answer.source_id]

    def _front_test_points(self) -> list[Evaluation]:
        """Return a few points of the front; or all, if a constraint is flat there and so could have moved unseen."""
        engine, front = self._engine, self._engine.archive.front
        if not front.members:
            return []
        dense = [point.constraints[: engine.dense_rows] for point in front.members if point.outputs is not None]
        some = front.spread(len(front.members[0].objective_values) + 1)
        if len(dense) < 2 or not engine.rows_charged:
            return some
        xp, values = engine.backend.xp, engine.backend.xp.stack(dense)
        constant = xp.max(values, axis=0) == xp.min(values, axis=0)
        hidden = constant | xp.any((values == 0) | (values == -np.inf), axis=0)
        flat = np.delete(engine.backend.host(hidden), engine.gate.rows_in(engine.layout)).any()
        return [*some, *front.members] if flat else some

    def _is_mended(self) -> bool:
        """Whether the search ended because of failing points, and the last of those now has a value."""
        engine = self._engine
        if not (engine.finished and Diagnosis.HIDDEN_CONSTRAINT in engine.report().diagnoses):
            return False
        failed = [entry.point for entry in engine.archive.entries if entry.point.failed]
        return bool(failed) and not self._evaluate(failed[-1].x).failed

    def _evaluate(self, x: Floats, *, thorough: bool = False) -> Evaluation:
        engine, x, counts = self._engine, self._engine.gate.admitted(x), self._engine.counts
        values = self._call(x[None] if self._vectorized else x, None)
        if isinstance(values, Values) and (not self._vectorized or has_value(engine.backend.host(values.f))):
            self._names.meet(values, at_old_point=True)
        told = told_of(engine, Ticket.unasked(x), values, vectorized=self._vectorized)
        told = told if self._driver is None else self._driver.alone(told, thorough=thorough)
        measured = engine.note(told, Purpose.CHECK)
        result = engine.as_checked(measured)
        self._streak = self._streak + 1 if result.failed else 0
        if result.failed:  # record the cause for the message, but do not charge the budget
            engine.archive.count(measured, engine.cause_of(told, measured), blank=True)
            counts.renewed_at += 1
            engine.recheck.outage |= self._streak >= watch.OUTAGE
        else:
            self._valued.append(result.source_id)
            counts.failures_in_a_row, engine.recheck.outage = 0, False
        confirm_table(engine, values)
        self._save()
        return result

    def _others_have_changed(self) -> bool:
        """Whether the constraints that an evaluation leaves out now refute the answer."""
        engine, archive = self._engine, self._engine.archive
        if self._driver is None or engine.report().noisy or engine.cohorts:
            return self._indexed_have_changed()
        points = archive.front.spread(_FRONT_CHECKS) or filter(None, [archive.checked])
        results = (self._evaluate(point.x, thorough=True) for point in points)
        return any(each.simulations is None or each.simulations.largest > 0 for each in results)

    def _indexed_have_changed(self) -> bool:
        """Whether a full pass finds the answer infeasible, or a stored indexed value differs. NaN proves nothing."""
        engine, best, sample = self._engine, self._engine.archive.best, self._engine.archive.sample
        if engine.rows is None or engine.scanner is None or best is None:
            return False
        scratch, m = Archive(), engine.scanner.m
        scanner = ConstraintScanner(engine.rows, m, engine.space.dimension, engine.backend, scratch)
        for point in engine.archive.front.spread(max(_MOST_QUERIES // m, 3)) or [best]:
            largest = scanner.scan(point, 0, m, m, 1).values[0]
            if point.feasible and 0 < largest < np.inf:
                return True
        if sample is None:
            return False
        now, then = engine.backend.host(scanner.query(best.x[None], sample[:, 0].astype(np.int64)))[0], sample[:, 1]
        tolerance = _SAME * np.abs(then).max(where=np.isfinite(then), initial=0.0)
        return not (np.isclose(now, then, rtol=0, atol=tolerance) | np.isnan(now)).all()
