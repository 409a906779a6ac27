"""The loop of `minimize`: evaluate what the engine needs, within the budgets, and check the answer at the end."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._backend import Indices
from .._problem.evaluation import Evaluation
from .._problem.evaluator import SHARDS, Evaluator, Failure, Values
from .dispatch import Ticket
from .engine import FREE_ROUNDS, Engine
from .indexed import QueriesSpent
from .told import Told

_ROOM_FOR_A_PASS = 1.05  # a budget of this many passes can hold one back, and still leave some queries for the search


class Stopped(Exception):
    """Raised by `after_iteration` to end the search."""


@dataclass
class Runner:
    """Calls the user's functions one point at a time, vectorized, or on an executor."""

    engine: Engine
    evaluator: Evaluator
    executor: Executor | None
    max_evals: int
    max_queries: float
    after_evaluation: Callable[[], None]
    after_iteration: Callable[[], None]

    def __post_init__(self) -> None:
        scanner = self.engine.scanner
        if scanner is not None:
            scanner.limit = self.max_queries
            scanner.reserve = scanner.m if self.max_queries > _ROOM_FOR_A_PASS * scanner.m else 0
            scanner.chunk *= 1 if self.executor is None else SHARDS

    def search(self) -> None:
        """Until the method has finished, or a budget is spent."""
        engine, free_iterations = self.engine, 0
        with contextlib.suppress(QueriesSpent):
            while not engine.finished:
                engine.advance(pause=True)
                batch = engine.batch
                if batch is None:
                    free_iterations += 1
                    self.after_iteration()
                    if free_iterations <= FREE_ROUNDS:
                        continue
                wanted = engine.needed() if batch else filter(None, [engine.unseen()])
                tickets = list(islice({ticket.key: ticket for ticket in wanted}.values(), self._affordable()))
                if not tickets:
                    break
                self._evaluate(tickets, batch.data if batch else None)
                # Once the method keeps to known points, each of its iterations is mostly wasted time.
                free_iterations = 0 if batch else FREE_ROUNDS - 1

    def check_answer(self) -> None:
        """Give the last iterate the full data and a full pass if it has had neither; failing that, the start."""
        engine, archive = self.engine, self.engine.archive
        if engine.scanner is not None:
            engine.scanner.reserve = 0
        report = engine.report()
        self._check(report.surely_feasible or report.iterate or archive.best_unchecked)
        first, best = archive.first, archive.best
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
            if archive.counts.nfev - archive.counts.renewed_at >= self.max_evals:
                return
            archive.best_unchecked = None  # a value on all the data replaces any on a sample
            self._evaluate([Ticket.unasked(point.x)], None)
            point = archive.best_unchecked or point
        if scanner is not None and not point.sampled and archive.counts.ncev + scanner.m <= self.max_queries:
            scanner.scan(point, 0, scanner.m, scanner.m, scanner.tightest)

    def _affordable(self) -> int:
        """How many evaluations the budgets still allow."""
        engine, batch = self.engine, self.engine.batch
        reserve = int(batch is not None and batch.data is not None)  # for the last iterate, on all the data
        left = self.max_evals - (engine.counts.nfev - engine.counts.renewed_at) - reserve
        if self.max_queries < np.inf:
            if engine.layout is None:
                return max(min(left, 1), 0)  # the cost of an evaluation is not known yet
            queries = self.max_queries - engine.counts.ncev - (engine.scanner.reserve if engine.scanner else 0)
            if engine.rows_charged:
                left = min(left, int(queries // engine.rows_charged) - reserve)
        return max(left, 0)

    def _evaluate(self, tickets: list[Ticket], data: Indices | None) -> None:
        evaluate = self.evaluator.evaluate
        if self.evaluator.vectorized:
            self._tell(tickets, evaluate(np.array([ticket.x for ticket in tickets]), data))
        elif self.executor is None:
            for ticket in tickets:
                self._tell([ticket], evaluate(ticket.x, data))
        else:
            futures = {self.executor.submit(evaluate, ticket.x, data): ticket for ticket in tickets}
            try:
                for future in as_completed(list(futures)):
                    if future.exception() is None:
                        self._tell([futures.pop(future)], future.result())
                for future in futures:  # the failures come last, so that no finished evaluation is lost
                    future.result()
            finally:
                for future in futures:
                    future.cancel()

    def _tell(self, tickets: list[Ticket], values: Values | Failure) -> None:
        engine = self.engine
        if isinstance(values, Failure):
            for ticket in tickets:
                engine.tell(Told(ticket, cause=values.cause))
        elif self.evaluator.vectorized:
            engine.tell_many(tickets, values.f, engine.align(values.parts, values.families, (len(tickets),)))
        else:
            engine.tell(Told(tickets[0], values.f, engine.align(values.parts, values.families)))
        self.after_evaluation()
