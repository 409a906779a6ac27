"""`Session`: begin or restore a run, ask and tell, get its result, and save it."""

import contextlib
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any, cast

from .._backend import Backend, Floats, load_backend
from .._engine import watch
from .._engine.archive import Archive
from .._engine.dispatch import CHECK, Ticket
from .._engine.engine import FREE_ROUNDS, Engine, Trials
from .._engine.gate import Gate
from .._engine.indexed import QueriesSpent
from .._engine.intake import confirm_table, take_table, told_of
from .._engine.log import Log
from .._engine.renewal import reopen, rules_have_changed, take_over
from .._engine.replications.outlook import Room
from .._engine.replications.rounds import supervise_rounds
from .._engine.replications.runner import ReplicationRunner
from .._engine.runner import Runner, Stopped
from .._engine.saved_run import ProgressRecord, SavedRun
from .._engine.scenarios import desk
from .._engine.scenarios.driver import Driver
from .._engine.scenarios.runner import ScenarioRunner
from .._engine.scenarios.supervision import supervise
from .._engine.stopping import Budget
from .._engine.trial_result import TrialInfo, TrialResult
from .._engine.view import RunView
from .._methods import default_budget
from .._methods.common.protocol import Purpose
from .._problem.constraints import UNNAMED, families_of, most_values, named_arrays, with_indexed
from .._problem.estimates import estimates_in
from .._problem.evaluator import Evaluator, Failure, Values
from .._problem.extras import Extras
from .._problem.functions import RowFunction
from .._problem.known import Region
from .._problem.problem import Problem
from .._problem.scenarios import Simulator
from .._problem.table import Table
from .._problem.workers import Workers
from .._results.evaluations import LogView, Naming
from .._results.front import build_front_result
from .._results.result import Result, build_result
from .._results.selection import Answer, choose_answer
from .._storage import FORMAT_VERSION, Checkpoint, backend_of, encode, pack
from .resuming import FunctionCheck, NameCheck, adapt, engine_from

_MOST_TIMED = 16_384  # pending points whose evaluation time is measured


class Session:
    """One run of the solver, as a front end sees it. Points are in the space's coordinates.

    In every method, `rows` evaluates the indexed constraints; without it, a session can be read but not run.
    `known` is the region that the known constraints allow.
    """

    def __init__(self, engine: Engine, checkpoint: Checkpoint | None = None) -> None:
        self._engine, self._checkpoint, self.backend = engine, checkpoint, engine.backend
        self._log = cast(Log, engine.log)  # a study is its own log, and calls nothing that needs this one
        self._names = NameCheck(engine)
        self._asked_at: dict[int, float] = {}  # by ticket key
        self._apply_rules(thorough=True)

    # Beginning, saving and restoring

    @classmethod
    def begin(
        cls,
        run: SavedRun,
        backend: Backend,
        rows: RowFunction | None,
        known: Region | None,
        checkpoint: Checkpoint | None = None,
        evaluated: Table | None = None,
    ) -> "Session":
        """Begin the new `run`, or resume the one in `checkpoint`. Another problem's file is refused and left intact."""
        with checkpoint.opened() if checkpoint else contextlib.nullcontext() as data:
            if data is None:
                engine = Engine(run, backend, Log(backend), rows, known)
            else:  # whoever held the pending points is gone
                what = str(checkpoint)
                engine = engine_from(data, what, backend, rows, lambda _: known, pending={}, restarts=run.restarts)
        if data is not None:
            adapt(engine, run, what)
            desk.give_up(engine, only_overdue=False)
        session = cls(engine, checkpoint)
        if evaluated is not None:
            take_table(engine, session._log, evaluated)
        return session

    def write_checkpoint(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.write(self.saved(), self._log.records)

    def to_dict(self) -> dict[str, Any]:
        """Return the run as JSON data. Each log record has its own format, since a checkpoint never rewrites one."""
        records = [{"format": FORMAT_VERSION, "record": encode(each, self.backend)} for each in self._log.records()]
        return pack(self.saved(), self.backend) | {"log": records}

    @classmethod
    def from_dict(
        cls,
        data: Any,
        what: str,
        known: Callable[[Problem], Region | None],
        backend: Backend | None = None,
        rows: RowFunction | None = None,
    ) -> "Session":
        """Load what `to_dict` returned. `what` names the data in errors, and `known` gets the stored problem."""
        return cls(engine_from(data, what, backend or load_backend(backend_of(data, what)), rows, known))

    def saved(self, *, outlined: bool = False) -> SavedRun:
        """Return the run as a record that shares its parts with this session.

        `outlined` leaves out the archive's entries, for a front end that stores each evaluation itself.
        """
        run = self._engine.saved()
        if outlined:
            run.archive, run.outline = run.archive.outlined()
        return run

    @classmethod
    def restore(
        cls,
        run: SavedRun,
        backend: Backend,
        rows: RowFunction | None,
        known: Region | None,
        trials: Trials,
        reread: Callable[[int], TrialResult | None],
        earlier: "Session | None" = None,
    ) -> "Session":
        """Begin or resume a run whose log is a study's `trials`. For stored data, call this inside `reading`.

        `reread` returns the evaluation with a given `source_id`, unless an `earlier` session of the run holds it.
        """
        engine = Engine(run, backend, trials, rows, known)
        if run.outline is not None:
            engine.rebuild_archive(run.outline, reread, None if earlier is None else earlier._engine.archive)
        return cls(engine)

    # Asking and telling

    def ask(self) -> Ticket:
        """Return the next point, which stays pending until its result is told."""
        if self._checkpoint is not None:
            self._checkpoint.check_version()
        self.advance()
        ticket = self.peek(())
        self._engine.hand_out(ticket)
        self._asked_at[ticket.key] = time.perf_counter()
        if len(self._asked_at) > _MOST_TIMED:
            del self._asked_at[next(iter(self._asked_at))]
        return ticket

    def pending_at(self, x: Floats) -> tuple[Ticket | None, bool]:
        """Return the pending ticket that `x` answers, and whether `x` is that very point."""
        return self._engine.pending_at(x)

    def take(
        self,
        ticket: Ticket,
        values: Values | Failure,
        info: TrialInfo | None = None,
        outside: Floats | None = None,
    ) -> int:
        """Record values by name, and return their number. `outside` is the user's point, if not in the space."""
        engine = self._engine
        number = engine.next_number
        self._names.meet(values, at_old_point=ticket.slot == CHECK)
        told = told_of(engine, ticket, values)._replace(info=info or TrialInfo())
        if (asked_at := self._asked_at.pop(ticket.key, None)) is not None:
            told = told._replace(seconds=time.perf_counter() - asked_at)
        if outside is None and engine.families:
            desk.take_nominal(engine, told)
        elif outside is None:
            self.tell(told)
        else:
            result = engine.note(told, Purpose.EXTERNAL, outside)
            engine.archive.count(result, engine.cause_of(told, result), blank=False)
        if told.unobserved and self._names.pending and not engine.recheck.comparison and (answer := engine.answer()):
            engine.recheck.begin(answer)
        confirm_table(engine, values)
        return number

    def read_values(self, f: float | Floats, constraints: Any, extras: Extras | None) -> Values:
        """Parse a result told by the user. `constraints` is required once the current function has had some."""
        if constraints is None and not self._names.pending and self._engine.rows_charged:
            raise ValueError(
                "The earlier evaluations had constraints, and none were told here. Tell this result again with its "
                "constraints as the third argument, or with {} if none was observed."
            )
        parts = named_arrays(constraints, self.backend, UNNAMED, most_values(self.problem.space.dimension))
        families, m = families_of(parts), self.problem.indexed
        return Values(f, with_indexed(families, m) if m else families, parts, extras, None, estimates_in(constraints))

    def lacks_constraints(self, values: Values) -> bool:
        return self._engine.layout is not None and bool(self._engine.layout.lacking_in(values.families))

    def tell(self, told: TrialResult) -> None:
        watch.tell(self._engine, told)

    # Changes of the problem

    def _apply_rules(self, *, thorough: bool) -> None:
        if rules_have_changed(self._engine, thorough=thorough):
            reopen(self._engine, self._engine.layout)

    def redefine(self, known: Region | None, *, multiobjective: bool) -> None:
        """Change the known constraints, or whether there are several objectives. Every evaluation still counts."""
        engine, count = self._engine, 0 if known is None else known.layout.dense_size
        engine.gate = Gate(known)
        reopen(engine, engine.layout, problem=replace(engine.problem, known=count, multiobjective=multiobjective))

    def open_epoch(self, since: int) -> None:
        """Restart after a change of the function: evaluations numbered below `since` stop counting."""
        start = self._engine.restart_point
        reopen(self._engine, self._engine.layout, problem=replace(self.problem, start=start), since=since)

    def take_over_from(self, earlier: "Session", *, same_variables: bool, since: int | None) -> None:
        """Warm-start this new session from one with another space or other constraints. `since` opens an epoch."""
        take_over(self._engine, earlier._engine.saved(), same_variables=same_variables, since=since)

    def keep_to_start_unless(self, f: float) -> None:
        """Keep the search at its start, unless the best external point is feasible and no worse than `f`."""
        archive = self._engine.archive
        point = archive.best_unsolicited
        if point is not None and not (point.feasible and point.f <= f):
            archive.best_unsolicited = None

    def run(
        self,
        evaluator: Evaluator,
        scenarios: list[Simulator],
        workers: Workers | None,
        budget: Budget,
        after_evaluation: Callable[[], None],
        after_iteration: Callable[[], None] | None,
    ) -> Result:
        """Ask, evaluate and tell until the search or the budget ends. `after_iteration` may raise `Stopped`."""
        engine, limits = self._engine, (budget.max_simulations, after_evaluation, lambda: budget.is_late)
        driver = Driver(engine, scenarios, evaluator.run, workers, *limits) if scenarios else None
        if self._names.pending:
            FunctionCheck(engine, self._names, evaluator, workers, driver, self.write_checkpoint).run(budget)
            if engine.recheck.outage:
                return self.result()
        runner: Runner | ScenarioRunner
        if driver is None:
            runner = Runner(engine, self._log, evaluator, workers, budget, after_evaluation, after_iteration)
        else:
            runner = (ReplicationRunner if engine.cohorts else ScenarioRunner)(engine, driver, budget, after_iteration)
        stopped = True
        with contextlib.suppress(Stopped):
            runner.search()
            stopped = False
        runner.check_answer()
        return self.result(stopped=stopped)

    # `ask` in parts, for a front end that keeps the pending points itself, as a set of `taken` keys

    def advance(self, pending: Sequence[Ticket] = ()) -> None:
        """Let the method use the results so far, and schedule any check that is due."""
        self._apply_rules(thorough=False)
        for _ in range(FREE_ROUNDS if self._engine.families else 0):
            self._engine.advance(pending, pause=True)
            if self._engine.cohorts:
                supervise_rounds(self._engine, Room())
            else:
                supervise(self._engine)
            if self._engine.batch is not None:
                break
        self._engine.advance(pending)
        watch.follow_answer(self._engine)
        watch.schedule_checks(self._engine)

    def catch_up(self, pending: Sequence[Ticket]) -> None:
        """Replay another process's `advance`. Without the indexed constraints, stop at their first query."""
        with contextlib.suppress(QueriesSpent):
            self.advance(pending)

    def resume(self) -> None:
        """Rebuild the iteration that was under way when the run was saved."""
        self._engine.resume()

    def can_wait_for(self, untold: int, taken: Container[int]) -> bool:
        """Whether there is a point to hand out that does not depend on the `untold` outstanding results."""
        waits = watch.awaits_check(self._engine, untold) or self._engine.scenarios.review is not None
        waits |= bool(self._engine.rounds.jobs or self._engine.rounds.testing)
        return not waits and next(self._engine.needed(taken), None) is not None

    def peek(self, taken: Container[int]) -> Ticket:
        """Return the next point whose key is not `taken`, without handing it out."""
        engine, review = self._engine, self._engine.scenarios.review
        for ticket in [review.ticket] if review else [job.ticket for job in engine.rounds.jobs]:
            if not engine.is_busy(taken, ticket.key):
                return ticket
        return watch.check_ticket(engine, taken) or engine.next_ticket(taken)

    # Reading the run

    def result(self, *, stopped: bool = False, signs: float | Floats = 1.0, brief: bool = False) -> Result:
        """Return the result so far. `signs` is -1 for each objective that the user maximizes."""
        if not brief:
            self._apply_rules(thorough=True)
        if self.problem.multiobjective:
            return build_front_result(RunView.of(self._engine), stopped=stopped, signs=signs, brief=brief)
        return build_result(RunView.of(self._engine), stopped=stopped, maximize=bool(signs < 0), brief=brief)

    def evaluations(self, naming: Naming) -> LogView:
        """Return a view of the log so far."""
        return LogView(self._log, self._engine.archive, naming, several=self.problem.multiobjective)

    def needs_value(self, ticket: Ticket) -> bool:
        """Whether the point is a check, or a probe of a search that no model-based one could take over from."""
        batch = self._engine.batch
        is_step = batch is not None and batch.candidate and len(batch.points) == 1  # else the probes go with it
        needed = batch is not None and (batch.fresh or not (batch.impatient or batch.precise or is_step))
        return needed or ticket.slot == CHECK

    def answer(self) -> Answer:
        """Return the point and the front that `result` would report."""
        self._apply_rules(thorough=True)
        return choose_answer(RunView.of(self._engine))

    def progress(self) -> ProgressRecord:
        return ProgressRecord(self._engine.counts.nit, self._engine.report())

    @property
    def problem(self) -> Problem:
        return self._engine.problem

    @property
    def archive(self) -> Archive:
        """The counts and the best points, for reading only. Each change of the problem replaces it."""
        return self._engine.archive

    @property
    def restart_point(self) -> Floats:
        """The point from which the search restarts after a change."""
        return self._engine.restart_point

    @property
    def between_iterations(self) -> bool:
        return self._engine.between_iterations

    @property
    def revision(self) -> int:
        return self._engine.revision

    @property
    def default_budget(self) -> int:
        return default_budget(self._engine.method_name, self._engine.settings.options, self.problem.space.dimension)
