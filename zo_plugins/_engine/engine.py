"""The ask/tell loop behind every front end. Points are in the space's coordinates."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from .._backend import TINY, Backend, Floats, no_rows
from .._kernels.branchless import row_maxima
from .._kernels.contracts import CHECKED
from .._methods.common.protocol import (
    ArchiveUpdate,
    Batch,
    BatchResults,
    Context,
    DeviceMethod,
    DeviceOracle,
    Diagnosis,
    Entry,
    Method,
    MethodReport,
    Purpose,
)
from .._problem.evaluation import LARGEST_VALUE, Evaluation, constraints_of, join_outputs
from .._problem.functions import RowFunction
from .._problem.known import Region
from .._problem.repeats import recall
from .._problem.simulations import Simulations
from .._problem.space import Space
from .._statistics import FeasibilityTest
from .archive import Archive, Capacity, Outline
from .dispatch import SPECULATIVE, PendingBatch, Ticket, key_of
from .failures import cause_of, is_marker, looks_like_penalty
from .gate import Gate
from .indexed import ConstraintScanner, QueriesSpent
from .inherited_report import combined
from .log import Log
from .recheck import Recheck
from .recording import archive_entry, evaluation, log_entry
from .replay import Replayer
from .replications.cohort import Cohort
from .replications.schedule import Plan
from .replications.state import RoundState
from .saved_run import SavedRun, SavedSearch, SearchState
from .scenarios.composing import composed, lacks_members, simulations_at
from .scenarios.learning import Occasion, learn
from .scenarios.members import Members
from .scenarios.state import ScenarioState
from .trial_result import PRUNED, TrialResult

logger = logging.getLogger("zo_plugins")

FREE_ROUNDS = 25  # consecutive rounds on already evaluated grid points, after which a random point is more useful

TOLD_PENDING = 64  # how many of the latest pending points a method sees

# Keys of recent points, which a method seldom revisits later. A checkpoint writes only the block that has changed.
_BLOCKS, _KEYS_IN_BLOCK = 9, 128
_MOST_PENDING = 16_384  # far beyond any pool of workers: older tickets belong to dead ones
_PRINTED = 1e-11  # relative error of a number that was printed with 12 digits or more
_DISPLACED, _NEARBY = 1e-9, 0.05  # in scaled units: between these, a point was run as nearly as the user could
_HABIT = 2  # such points show that the user cannot run any exactly
_DRAWS = 200  # random points that must all be old before an integer grid counts as exhausted

# A study is its own log. This yields its finished trials from a given number on, as results of the present problem.
Trials = Callable[[int], Iterable[TrialResult]]


class Engine:
    """Advances a method, hands out the points that it needs, and routes each result to it, the log and the archive."""

    def __init__(
        self, run: SavedRun, backend: Backend, log: Log | Trials, rows: RowFunction | None, known: Region | None
    ) -> None:
        """Take over the parts of `run`, which the engine then changes in place."""
        self.problem, self.settings, self.backend, self.log = run.problem, run.settings, backend, log
        self.method_name, self.archive, self.counts = run.search.method, run.archive, run.archive.counts
        self.rows, self.gate = rows, Gate(known)
        self.layout = self.gate.marked(run.layout) if run.log is None else run.layout
        self.scanner: ConstraintScanner | None = None
        self.families, self.plan = run.members, run.plan or Plan()
        self.shapes_seen: set[int | None] | None = set() if run.archive.counts.nsim else None  # since a resume
        self._restarts, self._pending, self._stored_report = run.restarts, run.pending, run.report
        self._blocks = run.recent_keys
        self._recent = {key for block in self._blocks for key in block.tolist()}
        self.go_on_with(run.open_search(backend))

    def go_on_with(self, search: SearchState) -> None:
        """Continue with `search`, on the problem and the archive as they are now."""
        m, scanner = self.problem.indexed, self.scanner
        if scanner is None or scanner.m != m:  # else it keeps its budget
            scanner = ConstraintScanner(self.rows, m, self.space.dimension, self.backend, self.archive) if m else None
        if scanner is not None:
            scanner.archive = self.archive
        self.scanner, self._search = scanner, search
        self._replayer = Replayer(search.log, self.counts, scanner)
        self._in_flight: PendingBatch | None = None

    @property
    def space(self) -> Space:
        return self.problem.space

    def saved(self) -> SavedRun:
        """Return the run's state. It shares parts with the engine: encode or snapshot it before the engine goes on."""
        return SavedRun(
            self.problem,
            self.settings,
            self._restarts,
            SavedSearch(self.method_name, self.revision, self._search),
            self.layout,
            self.archive,
            report=self._report_to_save(),
            pending=self._pending,
            recent_keys=self._blocks,
            log=self.log.index if isinstance(self.log, Log) else None,
            members=self.families,
            plan=self.plan if self.cohorts else None,
        )

    def rebuild_archive(
        self, outline: Outline, reread: Callable[[int], TrialResult | None], earlier: Archive | None
    ) -> None:
        def read(source_id: int) -> Entry | None:
            told = reread(source_id)
            return (
                None if told is None else archive_entry(told, self.evaluation_of(told), Purpose.EXTERNAL, self.backend)
            )

        self.archive.rebuild(outline, read, earlier, self.backend)

    # Where the method stands

    @property
    def revision(self) -> int:
        return int(self._search.log.method.revision)

    @property
    def workers(self) -> int:
        return self._search.workers

    @property
    def is_open_ended(self) -> bool:
        return self._restarts

    @property
    def finished(self) -> bool:
        log = self._search.log
        return log.method.finished and not (self._restarts or self.scenarios.revised or (log.news and log.news.revised))

    @property
    def steps_widely(self) -> bool:
        """Whether the search under way has no narrow probes."""
        return self.scenarios.modelled or not self.space.continuous.any()

    @property
    def scenarios(self) -> ScenarioState:
        return self._search.scenarios

    @property
    def rounds(self) -> RoundState:
        return self._search.rounds

    @property
    def members(self) -> list[Members]:
        """The `families` that are scenarios. With no replications beside them, each keeps its position."""
        return [family for family in self.families if isinstance(family, Members)]

    @property
    def cohorts(self) -> list[Cohort]:
        return [family for family in self.families if isinstance(family, Cohort)]

    @property
    def has_begun(self) -> bool:
        """Whether the method has asked for a point."""
        return self.counts.nit > 0 or self._search.log.news is not None

    @property
    def between_iterations(self) -> bool:
        """Whether the present iteration has had no results yet, so that the state is at its smallest."""
        return not self._search.log.replies

    @property
    def batch(self) -> Batch | None:
        return None if self._in_flight is None else self._in_flight.batch

    def report(self) -> MethodReport:
        if self._replayer.awaits_replay:
            self.resume()
        return self._report_of(self._replayer.method)

    def _report_to_save(self) -> MethodReport:
        """Return the report without running the method, and without trusting a state that an exception interrupted."""
        if self._replayer.awaits_replay:
            return self._stored_report
        return self._report_of(self._search.log.method if self._replayer.interrupted else self._replayer.method)

    def _report_of(self, method: Method) -> MethodReport:
        report = method.report()
        return report if self._search.inherited is None else combined(report, self._search.inherited)

    def answer(self, report: MethodReport | None = None) -> Evaluation | None:
        """Return the evaluation behind the answer, if it can be replicated. Pass `report` to avoid recomputing it."""
        report = report or self._report_to_save()
        erratic = report.noisy or Diagnosis.OUTLIERS in report.diagnoses
        point = (report.surely_feasible if erratic else None) or self.archive.leader
        return point if point and not point.sampled and (point.feasible or self.gate.allows(point.x)) else None

    @property
    def restart_point(self) -> Floats:
        """The point from which to continue after a change of the problem."""
        point = self.answer() or self.report().iterate or self.archive.leader
        return self.problem.start if point is None else point.x

    # Running the method

    def advance(self, elsewhere: Sequence[Ticket] = (), *, pause: bool = False, workers: int = 1) -> None:
        """Run the method until it needs a point that is not yet known. `pause` also returns between iterations.

        `elsewhere` are the pending points of a front end that keeps them itself. `workers` is their number,
        if it is known.
        """
        self._search.workers = max(len(elsewhere or self._pending) + 1, self.workers - 1, workers)
        if self._replayer.awaits_replay:
            self.resume()  # first, so that a restored run has as many free rounds as an unbroken one
        for rounds in count():
            if self._in_flight is None:
                batch = self._begin_iteration(elsewhere)
            elif not self._in_flight.complete or (rounds > FREE_ROUNDS and not pause):
                return
            else:
                if (results := self._close(self._in_flight)) is None:
                    return
                self._in_flight = self._search.batch = None
                batch = self._replayer.answer(results)
            if batch is not None:
                self._open(batch)
                continue
            self._note_iteration()
            if pause:
                return

    def resume(self) -> None:
        """Rebuild an iteration that was under way when the state was saved."""
        if self._replayer.interrupted:
            with contextlib.suppress(QueriesSpent):
                if (batch := self._begin_iteration()) is None:
                    self._note_iteration()
                else:
                    self._open(batch)

    def _begin_iteration(self, elsewhere: Sequence[Ticket] = ()) -> Batch | None:
        news = self._search.log.news
        if news is None:
            pending = [ticket.x for ticket in elsewhere or islice(reversed(self._pending.values()), TOLD_PENDING)]
            self.archive.front = self.archive.front.tidied(self.capacity.whole_in_front, self.backend)
            points = np.reshape(pending, (-1, self.space.dimension))
            news = self.archive.begin_iteration(self.capacity, points, self.workers)
            state, displaced = self.scenarios, self._search.displaced >= _HABIT
            news = replace(news, displaced=displaced, recomposed=state.recomposed, revised=state.revised)
            state.recomposed = state.revised = False
        return self._replayer.begin(self._context(news))

    def recompose(self) -> None:
        """Show the search its points under the present members. An iteration that has had no reply begins again."""
        log, state = self._search.log, self.scenarios
        if log.news is not None:
            self.archive.undo(log.news)
            state.revised, log.news = state.revised or log.news.revised, None
            self.go_on_with(replace(self._search, batch=None))
        state.recomposed, self._search.speculative, self.recheck.answer = True, {}, None
        self.recheck.end()  # its old point has other constraints than a new one would
        self.archive.revise(lambda point: self._composed(point, point.simulations))

    def _composed(self, point: Evaluation, found: Simulations | None) -> Evaluation:
        dense = self.layout.dense_rows if self.layout else 0
        return composed(point, found or Simulations([], False, f=point.f), self.families, dense, self.backend)

    def _context(self, news: ArchiveUpdate) -> Context:
        settings = self.settings
        seed, oracle = [settings.seed, self.counts.nit], self._replayer.oracle
        wishes = settings.tol, self._restarts, settings.method == "auto", settings.startup, settings.absolute
        known = self.gate.known, self.gate.rows_in(self.layout)
        front = self.archive.front.points[: news.front]
        entries, test = self.archive.entries, self.feasibility(self.archive.entries)
        return Context(self.problem, self.backend, seed, entries, news, oracle, test, *wishes, *known, front)

    def feasibility(self, entries: list[Entry]) -> FeasibilityTest:
        """Return the test of feasibility under noise, with those entries of the archive as its evidence."""
        points, exact = self.capacity.unselected(entries), self.gate.rows_in(self.layout)
        return FeasibilityTest(points, self.space, self.problem.first_scales, exact, self.backend)

    def run_on(self, device: DeviceOracle) -> None:
        """Let a method that supports it run iterations on the device, without tickets. Call between iterations."""
        method, before = self._search.log.method, self.counts.nit
        if isinstance(method, DeviceMethod) and self._search.log.news is None:
            method.run_on(device, self._context(ArchiveUpdate(self.archive.best, None, 0)))
            if self.counts.nit > before:
                self._note_iteration()

    def _note_iteration(self) -> None:
        history, best = self.archive.history, self.archive.best
        if history.wants_iteration(self.counts.nfev):
            history.note_iteration(self.counts.nfev, self.report())
        if best is not None:
            logger.debug("iteration %d: violation %g, f %g", self.counts.nit, best.violation, best.f)

    def _open(self, batch: Batch) -> None:
        if CHECKED:
            assert np.array_equal(batch.points, self.space.clip(batch.points)), "a point is NaN or out of bounds"
        search = self._search
        explore = partial(self.anywhere, self.counts.nit, len(search.log.replies))
        opened = self._in_flight = PendingBatch(batch, explore, search.batch, self.gate)
        if opened.progress is not search.batch and batch.data is None and not batch.fresh:
            # Without discrete variables, a method that asks for one of its points again wants a replication.
            known = self.archive.look_up(opened.slots_by_key, None if self.space.has_discrete else Purpose.IMPORTED)
            for ticket in opened.first:
                if result := known.get(ticket.key) or search.speculative.get(ticket.key):
                    opened.record(ticket, result)
        if opened.progress is not search.batch:
            self._reuse_results(opened)
        search.batch = opened.progress

    def _reuse_results(self, pending: PendingBatch) -> None:
        """Fill slots from the archive: pruned points, and those that match an old one in all active variables."""
        if reusable := self.archive.reusable(successes=self.space.has_discrete and not pending.batch.fresh):
            pending.settle(partial(recall, reusable, self.problem.first_scales))

    def _close(self, finished: PendingBatch) -> BatchResults | None:
        """Return the batch's results, extended by the indexed constraints that it asked for.

        A NaN or infinite constraint fails its point. If a slot then waits for a substitute, return None.
        """
        by_slot, rows, progress = finished.results(), finished.batch.rows, finished.progress
        flat = [result for slot in by_slot for result in slot]
        if self.scanner is not None and rows is not None and flat:
            xp, values = self.backend.xp, self.scanner.query(np.array([result.x for result in flat]), rows)
            outputs = xp.concat([xp.stack([result.outputs for result in flat]), values], axis=1)
            largest = self.backend.host(row_maxima(constraints_of(outputs))).tolist()
            if finished.batch.kept is not None:  # a constraint that was left out may be the largest
                largest = np.maximum(largest, [result.max_constraint for result in flat]).tolist()
            extended = {
                result: result.with_outputs(outputs[i, :], largest[i])
                for i, result in enumerate(flat)
                if largest[i] < LARGEST_VALUE
            }
            failed = set(flat) - extended.keys()
            for _ in failed:
                self.archive.note_late_failure("an indexed constraint was NaN or infinite")
            if len(extended) < len(flat):
                finished.reject(failed)
                if not finished.complete:
                    return None
            by_slot = [[extended[result] for result in slot if result in extended] for slot in by_slot]
        return BatchResults(by_slot, progress.fingerprint, progress.spoiled)

    # Handing out points

    def hand_out(self, ticket: Ticket) -> None:
        self._pending[ticket.key] = ticket
        _drop_oldest(self._pending, _MOST_PENDING)

    def withdraw(self, key: int) -> None:
        self._pending.pop(key, None)

    def pending_at(self, x: Floats) -> tuple[Ticket | None, bool]:
        """Return the pending ticket that `x` answers, and whether `x` is that very point, up to its printed digits."""
        if (exact := self._pending.get(key_of(x))) or not self._pending:
            return exact, exact is not None
        tickets = list(self._pending.values())
        errors = np.abs(np.array([ticket.x for ticket in tickets]) - x)
        if (relative := (errors / (self.space.size(x) + TINY)).max(axis=1)).min() <= _PRINTED:
            return tickets[int(relative.argmin())], True
        distances = np.where(self.space.discrete & (errors > 0), np.inf, errors / self.problem.first_scales).max(axis=1)
        if distances.min() >= _NEARBY:
            return None, False
        if not self.problem.has_telling_box or self.settings.method not in ("auto", "regression", "surrogate"):
            warnings.warn(
                "x is nearly, but not quite, a point that was asked for, which spoils finite differences. "
                "Give x at least 12 digits, or bound every variable and use the default method.",
                stacklevel=4,
            )
        return tickets[int(distances.argmin())], False

    def needed(self, taken: Container[int] = ()) -> Iterator[Ticket]:
        """Yield the points that the method is waiting for, other than those that are pending or `taken`."""
        if self._in_flight is not None:
            yield from self._in_flight.needed(partial(self.is_busy, taken), self._recent.__contains__)

    def next_ticket(self, taken: Container[int] = ()) -> Ticket:
        """Return a needed point, or else a spare one. This changes no state, so call `advance` first."""
        if self._in_flight is None:
            raise RuntimeError("The solver has no batch.")
        ticket = next(self.needed(taken), None)
        return ticket or self._in_flight.spare(partial(self.is_busy, taken), self._recent.__contains__)

    def unseen(self) -> Ticket | None:
        """Return a random point that has not been evaluated, or None once a small integer grid is exhausted."""
        draws = (Ticket.unasked(self.gate.admitted(self.anywhere(self.counts.nfev, k, 2))) for k in range(_DRAWS))
        return next((ticket for ticket in draws if not self.is_done(ticket)), None)

    def is_candidate(self, ticket: Ticket) -> bool:
        """Whether the point could be the answer, unlike a probe."""
        return self._in_flight is None or self._in_flight.is_candidate(ticket)

    def is_done(self, ticket: Ticket) -> bool:
        return ticket.key in self._recent

    def is_busy(self, taken: Container[int], key: int) -> bool:
        return key in self._pending or key in taken

    def anywhere(self, *key: int) -> Floats:
        rng = np.random.default_rng([self.settings.seed, *key, 1])
        return self.space.anywhere(self.problem.start, self.problem.first_scales, rng)

    # Taking results

    def tell(self, told: TrialResult, *, check: bool = False) -> Evaluation:
        """Record a result and return its evaluation. A `check` is not passed to the method."""
        told, reviewed = self._with_known_rows(told), self._learn(told)
        job, state = self.rounds.job_at(told.ticket), self.rounds
        result = self.record(told, self._evaluation_of(told), check=check or reviewed or job is not None)
        if job is not None:
            state.jobs, state.results = [each for each in state.jobs if each is not job], [*state.results, result]
        return result

    def amend(self, told: TrialResult, source_id: int) -> None:
        """Record further scenarios at an evaluated point. That is no new evaluation."""
        self._learn(told)
        self.withdraw(told.ticket.key)
        result = self._evaluation_of(told)
        self.archive.revise(lambda point: result if point.source_id == source_id else point, result)
        if self._in_flight is not None and told.ticket.slot >= 0:
            self.retire(told.ticket.key)
            self._in_flight.record(told.ticket, result)
        if (cause := self.cause_of(told, result)) is not None:
            self.archive.note_late_failure(cause)
        if isinstance(log := self.log, Log):
            logged = told._replace(cause=cause), replace(result, source_id=self.next_number), Purpose.CHECK
            entry = log_entry(log, *logged, self.layout, self.space.values(result.x), self.backend)
            log.append(replace(entry, amends=source_id))

    def _learn(self, told: TrialResult) -> bool:
        """Pass a point's simulations to the members, and return whether they end the review."""
        state, digests = self.scenarios, told.simulations.digests if told.simulations else []
        reviewed = state.review is not None and state.review.ticket.key == told.ticket.key
        thorough = reviewed and state.review is not None and state.review.thorough
        occasion = Occasion(self.counts.nfev, self.space.dimension, thorough, bool(digests) and self.steps_widely)
        for family, digest in zip(self.families, digests, strict=False):
            if isinstance(family, Cohort):
                family.learn(digest)
            else:
                with np.errstate(invalid="ignore"):  # a limit may be -inf
                    learn(family, digest, occasion)
                if self.archive.first is None:
                    family.make_room(self.space.dimension)
            if not isinstance(self.log, Log):  # else each was counted as it came
                self.counts.nsim, self.counts.ncev = self.counts.nsim + digest.calls, self.counts.ncev + digest.values
        if told.simulations and not all(sample.shown for sample in told.simulations.samples):
            self.plan.lose(max(sample.wager for sample in told.simulations.samples))
        if reviewed:
            state.review, state.planned_at = None, -1
        return reviewed

    def note(self, told: TrialResult, purpose: Purpose, point: Floats | None = None) -> Evaluation:
        """Log an evaluation without archiving it. `point` has its variables' values, if they lie outside the space."""
        told = told if point is not None else self._with_known_rows(told)
        result = self._evaluation_of(told)
        self._append(told._replace(cause=self.cause_of(told, result)), result, purpose, point)
        return result

    @property
    def rows_charged(self) -> int:
        """The constraint values that one evaluation adds to the count. Known ones are free."""
        return self.layout.dense_size - self.gate.size_in(self.layout) if self.layout else 0

    def evaluation_of(self, told: TrialResult) -> Evaluation:
        return self._evaluation_of(self._with_known_rows(told))

    def _with_known_rows(self, told: TrialResult) -> TrialResult:
        if self.gate.known is None or (told.rows is None and told.largest is None):
            return told
        if told.rows is None and told.largest is not None:
            return told._replace(largest=max(told.largest, self.gate.largest_at(told.x)))
        return told._replace(rows=self.gate.filled(told.rows, told.x, self.layout))

    def _evaluation_of(self, told: TrialResult) -> Evaluation:
        if told.rows is None:
            return self.evaluation(told, None, np.nan if told.largest is None else told.largest)
        outputs = join_outputs(self.backend.asarray(np.atleast_1d(told.f)[:1]), told.rows)
        return self.evaluation(told, outputs, self.backend.maximum(told.rows))

    def evaluation(self, told: TrialResult, outputs: Any, largest: float) -> Evaluation:
        """Build an evaluation, and check the number of objectives. `largest` is the largest dense constraint value."""
        result = evaluation(told, outputs, largest, self.next_number, self.problem)
        if self.families:
            result = self._composed(result, simulations_at(result, told.simulations, self.families))
        first = self.archive.first
        if first is not None and not result.failed and len(result.objective_values) != len(first.objective_values):
            raise ValueError(
                f"The number of objectives has changed: it was {len(first.objective_values)}, "
                f"and is now {len(result.objective_values)}."
            )
        return result

    @property
    def next_number(self) -> int:
        return self.log.index.count if isinstance(self.log, Log) else self.counts.nfev

    def cause_of(self, told: TrialResult, result: Evaluation) -> str | None:
        given = told.cause or (told.simulations.cause if told.simulations else None)
        return given or cause_of(told.f, told.rows, self.layout, self.backend) if result.failed else None

    def record(self, told: TrialResult, result: Evaluation, *, check: bool = False) -> Evaluation:
        self.resume()
        self.retire(told.ticket.key)
        ticket, cause = self._pending.pop(told.ticket.key, told.ticket), self.cause_of(told, result)
        self.counts.ncev += (told.rows is not None) * self.rows_charged + told.info.queries
        purpose, shown = Purpose.CHECK if check else Purpose.EXTERNAL, self._shown(result)
        blank = shown.failed and cause != PRUNED and (shown is result or is_marker(result))
        self.archive.count(result, cause, blank=blank)
        self.recheck.note_result(self.counts.failures_in_a_row)
        if cause == PRUNED:
            self.recheck.postpone()
        if ticket.asked and not check:
            error = (np.abs(told.x - ticket.x) / self.problem.first_scales * self.space.continuous).max()
            moved = _DISPLACED < error < _NEARBY and told.info.cell is None
            self._search.displaced = self._search.displaced + 1 if moved else self._search.displaced // 2
        # Neither a failed check nor a failure in an outage says anything about its point.
        withheld = (check and (blank or cause == PRUNED)) or (blank and self.recheck.outage)
        self.counts.set_aside += shown is not result
        if not withheld and result.source_id >= self.archive.since:
            # A point that was planned under other members lacks values that a probe must have.
            stale = not (self._in_flight and self._in_flight.batch.impatient) and lacks_members(shown, self.families)
            if self._in_flight is not None and not (check or stale):
                purpose = self._in_flight.record(ticket, shown)
                blind = cause == PRUNED or self._search.displaced >= _HABIT
                self._in_flight.progress.spoiled |= blind and self._in_flight.batch.precise
            purpose = Purpose.PROBE if ticket.slot == SPECULATIVE else purpose
            self.archive.add(archive_entry(told, shown, purpose, self.backend), self.capacity, result)
            self._pass_on(ticket, shown, pruned=told.info.estimate is not None)
        self._append(told if cause is None else told._replace(cause=cause), result, purpose)
        return result

    def file(self, told: TrialResult, purpose: Purpose) -> None:
        """Put an evaluation that is in the log already into the archive."""
        result = self.evaluation_of(told)
        self.retire(told.ticket.key)
        self.archive.add(archive_entry(told, self._shown(result), purpose, self.backend), self.capacity, result)

    def as_checked(self, result: Evaluation) -> Evaluation:
        """Return a check's result, with a bare penalty value as a failure, so that it is not taken for a change."""
        best = self.archive.best
        marks = is_marker(result) and not (best and best.f == result.f) and looks_like_penalty(result, self.archive)
        return result.as_failure() if marks else result

    def _shown(self, result: Evaluation) -> Evaluation:
        """Return the result as the searches see it: a penalty value becomes a failure."""
        return result.as_failure() if looks_like_penalty(result, self.archive) else result

    def retire(self, key: int) -> None:
        """Mark a point as done."""
        if key in self._recent:
            return
        self._recent.add(key)
        *full, last = self._blocks or [no_rows()]
        self._blocks = [*full, np.append(last, key)] if len(last) < _KEYS_IN_BLOCK else [*full, last, np.array([key])]
        self._blocks[-1].setflags(write=False)  # snapshots share it
        if len(self._blocks) > _BLOCKS:
            self._recent -= set(self._blocks.pop(0).tolist())

    def forget_done(self) -> None:
        self._recent, self._blocks = set(), []

    def _pass_on(self, ticket: Ticket, result: Evaluation, *, pruned: bool) -> None:
        """Pass a result to the other requests that it answers, now or in a later batch."""
        if (pruned or result.has_duplicates) and self._in_flight is not None:
            self._reuse_results(self._in_flight)
        if ticket.slot == SPECULATIVE and not result.failed:
            self._search.speculative[ticket.key] = result
            _drop_oldest(self._search.speculative, 1 + Capacity.of_a_round(self.space.dimension, result.row_count))

    def _append(self, told: TrialResult, result: Evaluation, purpose: Purpose, point: Floats | None = None) -> None:
        if isinstance(log := self.log, Log):
            wanted = purpose != Purpose.PROBE or self.archive.leader is result or log.keeps_probes(len(result.x))
            point = self.space.values(result.x) if point is None and wanted else point
            log.append(log_entry(log, told, result, purpose, self.layout, point, self.backend))

    @property
    def recheck(self) -> Recheck:
        return self._search.recheck

    @property
    def dense_rows(self) -> int:
        return (self.layout.dense_rows if self.layout else 0) + sum(family.width for family in self.families)

    @property
    def capacity(self) -> Capacity:
        return Capacity.of(
            self.space.dimension,
            self.dense_rows,
            integer_grid=self.space.has_discrete,
            front=self.problem.multiobjective,
        )


def _drop_oldest(entries: dict[int, Any], size: int) -> None:
    while len(entries) > size:
        del entries[next(iter(entries))]
