"""The loop of `minimize`: evaluate what the engine needs, within the budgets, and check the answer at the end."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._backend import Indices
from .._problem.evaluation import Evaluation
from .._problem.evaluator import SHARDS, Evaluator, Failure, Values
from .._problem.workers import Workers
from . import watch
from .device_loop import DeviceLoop
from .dispatch import SPECULATIVE, Ticket
from .engine import FREE_ROUNDS, Engine
from .indexed import QueriesSpent
from .intake import confirm_table, tell_many, told_of
from .log import Log
from .stopping import Budget, verdict

_VALUES_AT_ONCE = 2**24  # 134 MB
_LEAST_ROUNDS = 20  # rounds of all the workers that the budget must hold before any gets a spare point
_ROOM_FOR_A_PASS = 1.05  # a budget of this many passes can hold one back, and still leave some queries for the search


class Stopped(Exception):
    """Raised by `after_iteration` to end the search."""


@dataclass
class Runner:
    """Calls the user's functions one point at a time, vectorized, or on workers."""

    engine: Engine
    log: Log
    evaluator: Evaluator
    workers: Workers | None
    budget: Budget
    after_evaluation: Callable[[], None]
    after_iteration: Callable[[], None] | None

    def __post_init__(self) -> None:
        scanner = self.engine.scanner
        if scanner is not None:
            scanner.limit = self.budget.max_queries
            scanner.reserve = scanner.m if self.budget.max_queries > _ROOM_FOR_A_PASS * scanner.m else 0
            scanner.chunk *= 1 if self.workers is None else SHARDS
        if self.evaluator.vectorized:  # the workers then only share the passes over indexed constraints
            self.workers = None

    def search(self) -> None:
        """Evaluate points until the method has finished, or a budget is spent."""
        workers = self.workers
        try:
            with contextlib.suppress(QueriesSpent):
                self._search()
            self._collect(workers.remaining(stragglers=not self.engine.finished) if workers else ())
        except BaseException as error:
            # Keep the evaluations that are under way. Only Ctrl-C does not wait for them.
            with contextlib.suppress(Exception):
                waits = isinstance(error, Exception)
                self._collect(() if not workers else workers.remaining() if waits else workers.finished(0.0))
            raise
        finally:
            if workers:
                workers.cancel()

    def _search(self) -> None:
        engine, workers, free_iterations = self.engine, self.workers, 0
        fast = DeviceLoop(engine, self.evaluator, self.log, stepwise=self.after_iteration is not None)
        reserve = int(engine.problem.data_size is not None)  # evaluations for the check of the answer
        while not (engine.finished or verdict(engine) is not None or (self.budget.is_late and engine.counts.nfev)):
            if engine.scanner is not None and engine.counts.nfev > 0:
                engine.scanner.deadline = self.budget.deadline
            queries = self.budget.queries_left(engine) - reserve * engine.rows_charged
            if fast.run(self.budget.evaluations_left(engine) - reserve, queries, self.budget.deadline):
                self.after_evaluation()
                self._end_iteration()
                continue
            engine.advance(
                pause=True, workers=min(workers.count, self.budget.max_evals // _LEAST_ROUNDS) if workers else 1
            )
            batch = engine.batch
            if batch is None:
                free_iterations += 1
                self._end_iteration()
                if free_iterations <= FREE_ROUNDS:
                    continue
            watch.schedule_checks(engine)
            if check := watch.check_ticket(engine, ()):
                if not self._affordable():
                    break
                self._collect(workers.remaining() if workers else ())  # checks are rare, so they run alone
                if self._affordable():
                    self._evaluate([check], None)
                continue
            wanted = engine.needed() if batch else filter(None, [engine.unseen()])
            tickets = list(islice({ticket.key: ticket for ticket in wanted}.values(), self._affordable()))
            if workers is not None:
                self._keep_busy(workers, tickets)
            if not (tickets or (workers and workers.running)):
                break
            if workers is None:
                self._evaluate(tickets, batch.data if batch else None)
            else:
                self._collect(workers.finished(workers.patience))
            # Once the method keeps to known points, each of its iterations is mostly wasted time.
            free_iterations = 0 if batch else FREE_ROUNDS - 1

    def _end_iteration(self) -> None:
        if self.after_iteration is not None:
            self.after_iteration()

    def _keep_busy(self, workers: Workers, needed: list[Ticket]) -> None:
        """Submit the needed points, then spare ones while the budget still holds enough rounds."""
        engine, batch = self.engine, self.engine.batch
        data = batch.data if batch else None
        for count in range(workers.free()):
            if count < len(needed):
                ticket = needed[count]
            elif batch is None or workers.running >= self._affordable() // _LEAST_ROUNDS:
                break
            elif engine.is_done(ticket := engine.next_ticket()) or engine.is_busy((), ticket.key):
                break  # a small integer grid has run out of points
            elif not (ticket.slot == SPECULATIVE or batch.impatient or self._races(workers)):
                break
            engine.hand_out(ticket)
            workers.submit((ticket, data is not None), ticket.x, data)

    def _races(self, workers: Workers) -> bool:
        """Whether a substitute is worth a worker. It must not take the start's place, or hold up the next round."""
        plenty = workers.count > self.engine.space.dimension + 1
        return workers.has_straggler or (plenty and self.engine.counts.nit > 0)

    def _collect(self, results: Iterable[tuple[tuple[Ticket, bool], Values | Failure]]) -> None:
        for (ticket, sampled), values in results:
            self._tell([ticket], values, sampled=sampled)

    def check_answer(self) -> None:
        """Check the last iterate on all the data and all indexed constraints. If it is infeasible, check the start."""
        engine, archive = self.engine, self.engine.archive
        if engine.scanner is not None:
            engine.scanner.reserve, engine.scanner.deadline = 0, np.inf
        report = engine.report()
        last, first = report.surely_feasible or report.iterate or archive.best_unchecked, archive.first
        if last is not None and not last.feasible and first is not None and first.feasible and archive.best is None:
            self._check(first)  # the budget may hold only one pass
        self._check(last)
        best = archive.best
        if first is not None and (best is None or (first.feasible and not best.feasible)):
            self._check(first)

    def _check(self, point: Evaluation | None) -> None:
        """Check `point` in full, if that could make it the incumbent and the budgets allow."""
        archive, scanner, best = self.engine.archive, self.engine.scanner, self.engine.archive.best
        if point is None or point.fully_checked:
            return
        if best is not None and (best.rank <= point.rank or np.array_equal(best.x, point.x)):
            return
        if point.sampled:
            if self.budget.evaluations_left(self.engine) <= 0:
                return
            archive.best_unchecked = None  # a value on all the data replaces any on a sample
            self._evaluate([Ticket.unasked(point.x)], None)
            point = archive.best_unchecked or point
        if scanner is not None and not point.sampled and archive.counts.ncev + scanner.m <= self.budget.max_queries:
            scanner.scan(point, 0, scanner.m, scanner.m, scanner.tightest)

    def _affordable(self) -> int:
        """Return how many more evaluations the budgets allow."""
        engine, batch = self.engine, self.engine.batch
        running = self.workers.running if self.workers else 0
        reserve = int(batch is not None and batch.data is not None)  # for the last iterate, on all the data
        left = self.budget.evaluations_left(engine) - reserve
        if self.budget.max_queries < np.inf:
            if engine.layout is None:
                return max(min(left, 1) - running, 0)  # the cost of an evaluation is not known yet
            if engine.rows_charged:
                left = min(left, int(self.budget.queries_left(engine) // engine.rows_charged) - reserve)
        return max(left - running, 0)

    def _evaluate(self, tickets: list[Ticket], data: Indices | None) -> None:
        evaluate, sampled = (self.workers or self.evaluator).evaluate, data is not None
        if self.evaluator.vectorized:
            # If the method keeps only some constraints, split the call so that the others do not fill memory.
            batch, most = self.engine.batch, max(_VALUES_AT_ONCE, self.engine.backend.chunk_entries)
            size = len(tickets) if batch is None or batch.kept is None else most // (self.engine.rows_charged + 1) or 1
            for part in (tickets[first : first + size] for first in range(0, len(tickets), size)):
                self._tell(part, evaluate(np.array([ticket.x for ticket in part]), data), sampled=sampled)
        else:
            for ticket in tickets:
                self._tell([ticket], evaluate(ticket.x, data), sampled=sampled)
                if self.budget.is_late or watch.is_failing_often(self.engine) or self.engine.recheck.comparison:
                    break

    def _tell(self, tickets: list[Ticket], values: Values | Failure, *, sampled: bool) -> None:
        engine = self.engine
        vectorized = self.evaluator.vectorized
        if vectorized and (len(tickets) > 1 or watch.check_ticket(engine) is None):
            tell_many(engine, tickets, values, sampled=sampled)
        else:
            watch.tell(engine, told_of(engine, tickets[0], values, vectorized=vectorized)._replace(sampled=sampled))
        confirm_table(engine, values)
        self.after_evaluation()
