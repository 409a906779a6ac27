"""`Session`: begin or restore a run, ask and tell, get its result, and save it."""

import contextlib
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any

from .._backend import Backend, Floats, Indices, load_backend
from .._engine import watch
from .._engine.archive import Counts
from .._engine.dispatch import CHECK, Ticket
from .._engine.engine import Engine, Trials
from .._engine.front import Front
from .._engine.gate import Gate
from .._engine.indexed import QueriesSpent
from .._engine.intake import confirm_table, take_table, told_of
from .._engine.log import Log
from .._engine.renewal import reopen, rules_have_changed, take_over
from .._engine.runner import Runner, Stopped
from .._engine.saved_run import SavedRun, Settings
from .._engine.stopping import FAILING, Budget
from .._engine.trial_result import TrialInfo, TrialResult
from .._engine.view import RunView
from .._methods import default_budget
from .._methods.common.protocol import Purpose
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import Evaluation
from .._problem.evaluator import Evaluator, Failure, Values
from .._problem.functions import RowFunction
from .._problem.known import Region
from .._problem.problem import Problem
from .._problem.table import Table
from .._problem.workers import Workers
from .._results.evaluations import Describe, LogView
from .._results.front import build_front_result
from .._results.result import Result, build_result
from .._results.selection import choose_answer
from .._storage import Checkpoint, backend_of
from .progress import ProgressRecord
from .resuming import Arrival, FunctionCheck, adapt
from .stored import engine_from, to_dict

_MOST_TIMED = 16_384  # pending points


class Session:
    """One run of the solver, as a front end sees it. Points are in the space's coordinates.

    Wherever it is an argument, `rows` is the function of the indexed constraints. A session without it can be read,
    but not run. `known` is the region of the known constraints.
    """

    def __init__(self, engine: Engine, checkpoint: Checkpoint | None = None) -> None:
        self._engine, self._checkpoint, self.backend = engine, checkpoint, engine.backend
        self._arrival = Arrival(engine)
        self._asked_at: dict[int, float] = {}  # by key
        self._apply_rules(thorough=True)

    # Beginning, saving and restoring

    @classmethod
    def begin(
        cls,
        problem: Problem,
        settings: Settings,
        backend: Backend,
        *,
        rows: RowFunction | None = None,
        known: Region | None = None,
        layout: ConstraintLayout | None = None,
        restarts: bool = True,
        checkpoint: Checkpoint | None = None,
        evaluated: Table | None = None,
        trials: Trials | None = None,
    ) -> "Session":
        """A new run, or the one in `checkpoint`. A file of another problem is refused, not overwritten.

        `trials` stands in for the log, in a front end that keeps every evaluation by itself.
        """
        if known is not None:
            problem = replace(problem, start=known.admitted(problem.start), known=known.layout.whole_size)
        fresh, engine = SavedRun.new(problem, settings, restarts=restarts, layout=layout), None
        with checkpoint.opened() if checkpoint else contextlib.nullcontext() as data:
            if data is not None:
                # Whoever held the pending points is gone.
                engine = engine_from(
                    data, str(checkpoint), backend, rows, lambda _: known, pending={}, restarts=restarts
                )
        if engine is None:
            engine = Engine(fresh, backend, trials or Log(backend), rows, known)
        elif subject := engine.saved().difference(fresh):
            raise ValueError(
                f"{checkpoint} belongs to a run with other {subject}. Use another path. To keep that run's "
                "evaluations, pass them as `evaluated=`."
            )
        else:
            adapt(engine, fresh)
        session = cls(engine, checkpoint)
        if evaluated is not None:
            take_table(engine, session._log, evaluated)
        return session

    @property
    def _log(self) -> Log:
        if not isinstance(self._engine.log, Log):
            raise RuntimeError("This front end keeps its own log.")
        return self._engine.log

    def write_checkpoint(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.write(self.saved(), self._log.records)

    def to_dict(self) -> dict[str, Any]:
        return to_dict(self.saved(), self._log, self.backend)

    @classmethod
    def from_dict(
        cls,
        data: Any,
        what: str,
        backend: Backend | None = None,
        rows: RowFunction | None = None,
        known: Callable[[Problem], Region | None] = lambda _: None,
    ) -> "Session":
        """`what` names the data in an error."""
        return cls(engine_from(data, what, backend or load_backend(backend_of(data, what)), rows, known))

    def saved(self, *, outlined: bool = False) -> SavedRun:
        """The run as a record, which shares its parts with this session.

        `outlined` leaves out the archive's entries, for a front end that stores each evaluation by itself.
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
        """Call it inside `reading`. `reread` gives the evaluation with a `source_id`, as it was once told.

        An `earlier` session of the same run spares rereading the evaluations that it holds.
        """
        engine = Engine(run, backend, trials, rows, known)
        if run.outline is not None:
            engine.rebuild_archive(run.outline, reread, None if earlier is None else earlier._engine.archive)
        return cls(engine)

    # Asking and telling

    def ask(self) -> Ticket:
        """The next point. It is pending until it is told."""
        if self._checkpoint is not None:
            self._checkpoint.check_version()
        self.advance()
        ticket = self.peek(())
        self._engine.hand_out(ticket)
        self._asked_at[ticket.key] = time.perf_counter()
        if len(self._asked_at) > _MOST_TIMED:
            del self._asked_at[next(iter(self._asked_at))]
        return ticket

    def pending_at(self, x: Floats) -> Ticket | None:
        """The point that was handed out as `x`, which may have lost its last digits."""
        return self._engine.pending_at(x)

    def take(
        self,
        ticket: Ticket,
        values: Values | Failure,
        info: TrialInfo | None = None,
        outside: Floats | None = None,
    ) -> None:
        """Tell values by name. `outside` has the variables' values, for a point that the space does not hold."""
        engine = self._engine
        self._arrival.meet(values, at_old_point=ticket.slot == CHECK)
        told = told_of(engine, ticket, values)._replace(info=info or TrialInfo())
        if (asked_at := self._asked_at.pop(ticket.key, None)) is not None:
            told = told._replace(seconds=time.perf_counter() - asked_at)
        if outside is None:
            self.tell(told)
        else:
            result = engine.note(told, Purpose.UNSOLICITED, outside)
            engine.archive.count(result, engine.cause_of(told, result), blank=False)
        if told.unobserved and self._arrival.pending and not engine.recheck.comparison and (answer := engine.answer()):
            engine.recheck.begin(answer)
        confirm_table(engine, values)

    def check_told(self, constraints: Any) -> None:
        """Refuse a result without the argument for the constraints, once today's function has had some."""
        if constraints is None and not self._arrival.pending and self._engine.rows_charged:
            raise ValueError(
                "The earlier evaluations had constraints, and none were told here. Tell this result again with its "
                "constraints as the third argument, or with {} if none was observed."
            )

    def lacks_constraints(self, values: Values) -> bool:
        return self._engine.layout is not None and bool(self._engine.layout.lacking_in(values.families))

    def tell(self, told: TrialResult) -> None:
        watch.tell(self._engine, told)

    def is_candidate(self, ticket: Ticket) -> bool:
        """Whether the point could be the answer, unlike a probe."""
        return self._engine.is_candidate(ticket)

    # Changes of the problem

    def _apply_rules(self, *, thorough: bool) -> None:
        if rules_have_changed(self._engine, thorough=thorough):
            reopen(self._engine, self._engine.layout)

    def redefine(self, known: Region | None, *, multiobjective: bool) -> None:
        """Go on under other known constraints, or with several objectives. Every evaluation still counts."""
        engine, count = self._engine, 0 if known is None else known.layout.whole_size
        engine.gate = Gate(known)
        reopen(engine, engine.layout, problem=replace(engine.problem, known=count, multiobjective=multiobjective))

    def open_epoch(self, since: int) -> None:
        """The function has changed: the evaluations before that number stop counting."""
        start = self._engine.restart_point
        reopen(self._engine, self._engine.layout, problem=replace(self.problem, start=start), since=since)

    def take_over_from(self, earlier: "Session", *, same_variables: bool, since: int | None) -> None:
        """Before any result: go on from a run whose space or constraints were others. `since` opens an epoch."""
        take_over(self._engine, earlier._engine.saved(), same_variables=same_variables, since=since)

    def keep_to_start_unless(self, f: float) -> None:
        """Do not leave the start for a point that has been told, unless that is feasible and as low as `f`."""
        archive = self._engine.archive
        point = archive.best_unsolicited
        if point is not None and not (point.feasible and point.f <= f):
            archive.best_unsolicited = None

    def run(
        self,
        evaluator: Evaluator,
        workers: Workers | None,
        budget: Budget,
        *,
        after_evaluation: Callable[[], None],
        after_iteration: Callable[[], None] | None,
    ) -> Result:
        """Ask, evaluate and tell until the end. `after_iteration` may raise `Stopped`."""

        def save_and_notify() -> None:
            self.write_checkpoint()
            after_evaluation()

        engine = self._engine
        if self._arrival.pending:
            check = FunctionCheck(engine, self._arrival, evaluator, workers, self.write_checkpoint)
            check.run(min(budget.max_evals, FAILING), budget.deadline)
            if engine.recheck.outage:
                return self.result()
        runner = Runner(engine, self._log, evaluator, workers, budget, save_and_notify, after_iteration)
        stopped = True
        with contextlib.suppress(Stopped):
            runner.search()
            stopped = False
        runner.check_answer()
        return self.result(stopped=stopped)

    # `ask` in parts, for a front end that keeps the pending points itself, as a set of `taken` keys

    def advance(self, pending: Sequence[Ticket] = ()) -> None:
        """Let the method use what has been told."""
        self._apply_rules(thorough=False)
        self._engine.advance(pending)
        watch.schedule_checks(self._engine)

    def catch_up(self, pending: Sequence[Ticket]) -> None:
        """Repeat an `advance` that another process made, as far as is possible without the indexed constraints."""
        with contextlib.suppress(QueriesSpent):
            self.advance(pending)

    def resume(self) -> None:
        """Rebuild the iteration that was under way when the run was saved."""
        self._engine.resume()

    def can_wait_for(self, untold: int, taken: Container[int]) -> bool:
        """Whether it has points to hand out that do not depend on so many results."""
        return not watch.awaits_check(self._engine, untold) and next(self._engine.needed(taken), None) is not None

    def peek(self, taken: Container[int]) -> Ticket:
        """The next point that is not taken. It changes nothing."""
        return watch.check_ticket(self._engine, taken) or self._engine.next_ticket(taken)

    # Where the run stands

    def result(self, *, stopped: bool = False, signs: float | Floats = 1.0, brief: bool = False) -> Result:
        """`signs` is -1 for each objective that the user maximizes."""
        if not brief:
            self._apply_rules(thorough=True)
        if self.problem.multiobjective:
            return build_front_result(RunView.of(self._engine), stopped=stopped, signs=signs, brief=brief)
        return build_result(RunView.of(self._engine), stopped=stopped, maximize=bool(signs < 0), brief=brief)

    def evaluations(self, describe: Describe) -> LogView:
        """The log as it stands. `describe` gives a point's variables by name."""
        return LogView(self._log, self._engine.archive, describe, several=self.problem.multiobjective)

    def answer(self) -> Evaluation | None:
        """The point of the result."""
        self._apply_rules(thorough=True)
        return choose_answer(RunView.of(self._engine)).point

    def standing(self) -> ProgressRecord:
        return ProgressRecord(self.counts.nit, self._engine.report())

    @property
    def problem(self) -> Problem:
        return self._engine.problem

    @property
    def best(self) -> Evaluation | None:
        """The incumbent: the best point at which every constraint was checked."""
        return self._engine.archive.best

    @property
    def leader(self) -> Evaluation | None:
        """The incumbent or, while there is none, the best unchecked point."""
        return self._engine.archive.leader

    @property
    def front(self) -> Front:
        return self._engine.archive.front

    def standing_front(self) -> Front:
        """The front of the result."""
        self._apply_rules(thorough=True)
        return choose_answer(RunView.of(self._engine)).front

    @property
    def restart_point(self) -> Floats:
        """Where to go on from after a change."""
        return self._engine.restart_point

    @property
    def first(self) -> Evaluation | None:
        """The first evaluation of the present function that had a value."""
        return self._engine.archive.first

    @property
    def epochs(self) -> list[int]:
        """For each change of the function, the number of the first evaluation after it."""
        return self._engine.archive.epochs

    @property
    def struck(self) -> list[int]:
        """The numbers of the evaluations that a check has refuted."""
        return self._engine.archive.struck

    @property
    def next_number(self) -> int:
        return self._engine.next_number

    @property
    def counts(self) -> Counts:
        return self._engine.counts

    @property
    def working_rows(self) -> Indices | None:
        """The indexed constraints that the method is querying."""
        batch = self._engine.batch
        return None if batch is None else batch.rows

    @property
    def between_iterations(self) -> bool:
        return self._engine.between_iterations

    @property
    def revision(self) -> int:
        return self._engine.revision

    @property
    def default_budget(self) -> int:
        return default_budget(self._engine.method_name, self._engine.settings.options, self.problem.space.dimension)
