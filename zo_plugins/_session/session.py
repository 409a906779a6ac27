"""`Session`: begin or restore a run, ask and tell, get its result, and save it."""

import contextlib
import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._backend import Array, Backend, Floats, Indices, load_backend
from .._engine.archive import Counts
from .._engine.dispatch import Ticket
from .._engine.engine import Engine
from .._engine.front import Front
from .._engine.indexed import QueriesSpent
from .._engine.renewal import renewed, reopened
from .._engine.runner import Runner, Stopped
from .._engine.saved_run import SavedRun, Settings
from .._engine.told import Told, TrialInfo
from .._methods import default_budget
from .._problem.constraints import ConstraintFamily, ConstraintLayout
from .._problem.evaluation import Evaluation
from .._problem.evaluator import Evaluator
from .._problem.functions import RowFunction
from .._problem.known import Region
from .._problem.problem import Problem
from .._problem.workers import Workers
from .._results.front import build_front_result
from .._results.result import Result, build_result
from .._results.selection import choose_answer
from .._storage import Checkpoint, backend_of, pack, reading, unpack
from . import watch
from .resuming import FunctionCheck, adapted
from .standing import Standing


class Session:
    """One run of the solver, as a front end sees it. Points are in the space's coordinates.

    Wherever it is an argument, `rows` is the function of the indexed constraints. A session without it can be read,
    but not run. `known` is the region of the known constraints.
    """

    def __init__(self, engine: Engine, checkpoint: Checkpoint | None = None) -> None:
        self._engine, self._checkpoint, self.backend = watch.within_known(engine), checkpoint, engine.backend
        self._unverified = engine.counts.nfev > 0  # whether it was loaded, and has not met today's function yet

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
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> "Session":
        """A new run, or the one in `checkpoint`. A file of another problem is refused, not overwritten."""
        if known is not None:
            problem = replace(problem, start=known.admitted(problem.start), known=known.layout.whole_size)
        fresh = SavedRun.new(problem, settings, restarts=restarts, layout=layout)
        file = None if checkpoint is None else Checkpoint(checkpoint)
        if file is None or not file.exists:
            return cls(Engine(fresh, backend, rows, known), file)
        data = file.read()
        stored = _read_run(data, str(file), backend)
        with reading(str(file)):
            # Whoever held the pending points is gone.
            engine = Engine(replace(stored, pending={}, restarts=restarts), backend, rows, known)
        file.verify(data)  # last, since any other error says more
        if subject := stored.difference(fresh):
            raise ValueError(f"{file} belongs to a run with other {subject}. Use another path, or delete the file.")
        return cls(adapted(engine, fresh), file)

    def write_checkpoint(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.write(self.to_dict)

    def to_dict(self) -> dict[str, Any]:
        return pack(self.saved(), self.backend)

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
        backend = backend or load_backend(backend_of(data, what))
        run = _read_run(data, what, backend)
        region = known(run.problem)
        with reading(what):
            return cls(Engine(run, backend, rows, region))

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
        reread: Callable[[int], Told | None],
        earlier: "Session | None" = None,
    ) -> "Session":
        """Call it inside `reading`. `reread` gives the evaluation with a `source_id`, as it was once told.

        An `earlier` session of the same run spares rereading the evaluations that it holds.
        """
        engine = Engine(run, backend, rows, known)
        if run.outline is not None:
            engine.rebuild_archive(run.outline, reread, None if earlier is None else earlier._engine.archive)
        return cls(engine)

    # Asking and telling

    def ask(self) -> Ticket:
        """The next point. It is pending until it is told."""
        self.advance()
        ticket = self.peek(())
        self._engine.hand_out(ticket)
        return ticket

    def pending_at(self, x: Floats) -> Ticket | None:
        """The point that was handed out as `x`, which may have lost its last digits."""
        return self._engine.pending_at(x)

    def align(self, parts: Mapping[str, Array], families: list[ConstraintFamily]) -> Array:
        """Named values as rows. Their names and lengths may change only when a stored run is taken up again."""
        engine = self._engine
        if self._unverified and engine.has_other_constraints(parts, families):
            run = renewed(engine.saved(), engine.problem, engine.foothold, [], engine.capacity)
            self._engine = engine.successor(replace(run, layout=None))
        self._unverified = False
        return self._engine.align(parts, families)

    def tell(self, told: Told) -> None:
        self._engine = watch.tell(self._engine, told)

    def is_candidate(self, ticket: Ticket) -> bool:
        """Whether the point could be the answer, unlike a probe."""
        return self._engine.is_candidate(ticket)

    def take_over_from(self, earlier: "Session", *, same_variables: bool, same_function: bool) -> None:
        """Before any result: inherit the function's shape from a run whose space or constraints were others."""
        run, old = self._engine.saved(), earlier._engine.saved()
        same_method = (run.search.method, run.settings.options) == (old.search.method, old.settings.options)
        if same_variables and same_method and old.report.kkt is not None:
            self._engine = self._engine.successor(
                replace(run, search=reopened(old, run.problem, run.problem.start).search)
            )
        self.counts.changes = earlier.counts.changes + (not same_function and earlier.leader is not None)

    def retell_failures(self, earlier: "Session") -> None:
        """Those of a run that began before any result had shown how many objectives there are."""
        archive = earlier._engine.archive
        for point in (entry.point for entry in [*archive.entries, *archive.arrivals] if entry.point.failed):
            self.tell(Told(Ticket.unasked(point.x), info=TrialInfo(point.source_id), cause="the loss had no value"))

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
        *,
        max_evals: int,
        max_queries: float,
        after_evaluation: Callable[[], None],
        after_iteration: Callable[[], None] | None,
    ) -> Result:
        """Ask, evaluate and tell until the end. `after_iteration` may raise `Stopped`."""

        def save_and_notify() -> None:
            if self._checkpoint is not None and self._checkpoint.due:
                self.write_checkpoint()
            after_evaluation()

        if self._unverified:
            self._engine, self._unverified = FunctionCheck(self._engine, evaluator, workers).run(), False
        runner = Runner(self._engine, evaluator, workers, max_evals, max_queries, save_and_notify, after_iteration)
        stopped = True
        with contextlib.suppress(Stopped):
            runner.search()
            stopped = False
        runner.check_answer()
        return self.result(stopped=stopped)

    # `ask` in parts, for a front end that keeps the pending points itself, as a set of `taken` keys

    def advance(self, pending: Sequence[Ticket] = ()) -> None:
        """Let the method use what has been told."""
        self._engine = watch.within_known(self._engine)
        self._engine.advance(pending)
        watch.schedule_check(self._engine)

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
        if self.problem.multiobjective:
            return build_front_result(self._engine, stopped=stopped, signs=signs, brief=brief)
        return build_result(self._engine, stopped=stopped, maximize=bool(signs < 0), brief=brief)

    def answer(self) -> Evaluation | None:
        """The point of the result."""
        return choose_answer(self._engine, self._engine.report()).point

    def standing(self) -> Standing:
        return Standing(self.counts.nit, self._engine.report())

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


def _read_run(data: Any, what: str, backend: Backend) -> SavedRun:
    run = unpack(data, what, backend)
    with reading(what):
        if not isinstance(run, SavedRun):
            raise ValueError("it holds no solver state")
    return run
