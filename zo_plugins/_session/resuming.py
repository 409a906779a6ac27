"""A checkpoint meets today's call: are its bounds, its tolerance and its functions still the same?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._backend import Floats
from .._engine.archive import Archive
from .._engine.dispatch import Ticket
from .._engine.engine import Engine
from .._engine.indexed import ConstraintScanner
from .._engine.recheck import Recheck, Verdict
from .._engine.renewal import renewed, reopened
from .._engine.saved_run import SavedRun
from .._engine.told import Told
from .._methods.protocol import Diagnosis, Status
from .._problem.evaluation import Evaluation
from .._problem.evaluator import Evaluator, Failure
from .._problem.workers import Workers

_SAME = 1e-9  # relative change of an indexed row that another order of summation can explain


def adapted(engine: Engine, call: SavedRun) -> Engine:
    """The stored run under the call's arguments."""
    old, new, tol = engine.problem, call.problem, call.settings.tol
    # No tol means a tight one.
    tighter = tol != engine.settings.tol and (tol or 0.0) < (engine.settings.tol or np.inf)
    engine.settings = replace(engine.settings, tol=tol, absolute=call.settings.absolute)
    engine.problem = replace(old, known=new.known)
    if (old.indexed, old.data_size) != (new.indexed, new.data_size):
        return engine.successor(
            replace(renewed(engine.saved(), new, engine.foothold, [], engine.capacity), layout=None)
        )
    if tighter or not old.space.is_same(new.space):
        return engine.successor(reopened(engine.saved(), new, engine.foothold))
    return engine


class FunctionCheck:
    """Evaluates a few stored points again. If nothing has changed, the run is left as it is, counts included."""

    def __init__(self, engine: Engine, evaluator: Evaluator, workers: Workers | None) -> None:
        self._engine, self._vectorized = engine, evaluator.vectorized
        self._call = evaluator.evaluate if workers is None or evaluator.vectorized else workers.evaluate
        self._told: list[Told] = []
        self._other_rows = False

    def run(self) -> Engine:
        """The engine to go on with."""
        engine, answer = self._engine, self._engine.witness()
        if answer is None:  # nothing has had a value, so nothing is lost by trying again
            retrying = engine.report().status == Status.FAILING
            return (
                engine.successor(reopened(engine.saved(), engine.problem, engine.problem.start)) if retrying else engine
            )
        if self._has_changed(answer):
            return self._renew(answer)
        if engine.finished and Diagnosis.HIDDEN_CONSTRAINT in engine.report().diagnoses and self._is_mended():
            return engine.successor(reopened(engine.saved(), engine.problem, engine.foothold))
        return engine

    def _has_changed(self, answer: Evaluation) -> bool:
        engine = self._engine
        erratic = engine.report().noisy or Diagnosis.OUTLIERS in engine.report().diagnoses
        if self._is_refuted(answer):
            runner_up = engine.archive.runner_up(answer)
            return not erratic or self._other_rows or runner_up is None or self._is_refuted(runner_up)
        # A search that goes on will meet a change elsewhere by itself.
        elsewhere = self._other_witnesses(answer) if engine.finished and not erratic else ()
        return any(map(self._is_refuted, elsewhere)) or self._indexed_rows_have_changed()

    def _other_witnesses(self, answer: Evaluation) -> Iterator[Evaluation]:
        """The lowest point that a limit forbids, since a clipped or pass/fail limit looks the same from inside."""
        lower = [point for point in self._engine.archive.points() if point.f < answer.f and not point.sampled]
        flat = [point for point in lower if not point.feasible]
        if flat and (answer.max_constraint == 0 or Diagnosis.FLAT_VIOLATION in self._engine.report().diagnoses):
            yield max(flat, key=lambda point: point.f)
        first = self._engine.archive.first  # an objective may change everywhere but at its optimum
        if first is not None and not first.sampled and first.source_id != answer.source_id:
            yield first

    def _is_refuted(self, old: Evaluation) -> bool:
        engine, recheck, verdict = self._engine, Recheck(), Verdict.OPEN
        comparison = recheck.begin(old)
        if not engine.gate.allows(old.x):
            return True
        while verdict is Verdict.OPEN:
            told = self._evaluate(
                next(comparison.twins(engine.problem, [engine.settings.seed])) if comparison.attempts else old.x
            )
            if self._other_rows:
                return True
            verdict = engine.judge(recheck, engine.evaluation_of(told))
        return verdict is Verdict.REFUTED

    def _is_mended(self) -> bool:
        failed = [entry.point for entry in self._engine.archive.entries if entry.point.failed]
        return bool(failed) and not self._engine.evaluation_of(self._evaluate(failed[-1].x)).failed

    def _evaluate(self, x: Floats) -> Told:
        engine, x, many = self._engine, self._engine.gate.admitted(x), self._vectorized
        ticket = Ticket.unasked(x)
        values = self._call(x[None] if many else x, None)
        if isinstance(values, Failure):
            return Told(ticket, cause=values.cause)
        if engine.has_other_constraints(values.parts, values.families):
            self._other_rows, self._told, engine.layout = True, [], None
        rows = engine.align(values.parts, values.families, (1,) if many else ())
        told = Told(ticket, engine.backend.host(values.f)[0], rows[0, :]) if many else Told(ticket, values.f, rows)
        self._told.append(told)
        return told

    def _indexed_rows_have_changed(self) -> bool:
        """Only a full pass can show that the answer is still feasible."""
        engine, best, sample = self._engine, self._engine.archive.best, self._engine.archive.sample
        if engine.rows is None or engine.scanner is None or best is None or sample is None:
            return False
        scratch, m = Archive(), engine.scanner.m
        scanner = ConstraintScanner(engine.rows, m, engine.space.dimension, engine.backend, scratch)
        largest = scanner.scan(best, 0, m, m, 1).values[0]
        now, then = engine.backend.host(scanner.query(best.x[None], sample[:, 0].astype(np.int64)))[0], sample[:, 1]
        tolerance = _SAME * np.abs(then).max(where=np.isfinite(then), initial=0.0)
        return (best.feasible and largest > 0) or not np.allclose(now, then, rtol=0, atol=tolerance, equal_nan=True)

    def _renew(self, answer: Evaluation) -> Engine:
        engine = self._engine
        run = renewed(engine.saved(), engine.problem, answer.x, [], engine.capacity)
        engine = engine.successor(run)
        for told in self._told:
            engine.tell(told)
        return engine
