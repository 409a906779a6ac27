"""One call of `minimize`: evaluate what the engine needs, within the budgets, and check the answer at the end."""

import contextlib
import inspect
from collections.abc import Callable
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ._backend import Indices
from ._engine import FREE_ROUNDS, Engine, unasked
from ._exchange import Evaluation
from ._passes import QueriesSpent
from ._problem import Problem
from ._result import build_result
from ._round import Ticket
from ._saving import Checkpoint


@dataclass
class Run:
    engine: Engine
    problem: Problem
    max_evals: int
    max_queries: float
    executor: Executor | None
    checkpoint: Checkpoint | None
    callback: Callable[..., Any] | None
    bar: "tqdm[Any] | None"

    def search(self) -> bool:
        """Returns whether the callback stopped it."""
        engine, free_iterations = self.engine, 0
        if engine.passes is not None:
            engine.passes.limit = self.max_queries
            engine.passes.reserve = engine.passes.m if self.max_queries > 1.05 * engine.passes.m else 0
        with contextlib.suppress(QueriesSpent):
            while not engine.finished:
                engine.advance(pause=True)
                if engine.batch is None:
                    free_iterations += 1
                    if self._callback_stops():
                        return True
                    if free_iterations <= FREE_ROUNDS:
                        continue
                wanted = engine.needed() if engine.batch else filter(None, [engine.unseen()])
                tickets = list(islice({ticket.key: ticket for ticket in wanted}.values(), self._affordable()))
                if not tickets:
                    break
                self._evaluate(tickets, engine.batch.data if engine.batch else None)
                # Once the method keeps to known points, each of its iterations is mostly wasted time.
                free_iterations = 0 if engine.batch else FREE_ROUNDS - 1
        return False

    def check_answer(self) -> None:
        """Give the last iterate the full data and a full pass if it has had neither; failing that, the start."""
        engine, ledger = self.engine, self.engine.ledger
        if engine.passes is not None:
            engine.passes.reserve = 0
        outcome, _ = engine.outcome()
        for point in (outcome.trusted or outcome.iterate or ledger.guess, ledger.first):
            best = ledger.best
            if point is None or point.checked or (best and (best.rank <= point.rank or (best.x == point.x).all())):
                continue
            if point is ledger.first and best is not None and (point.worst > 0 or best.worst <= 0):
                continue
            with contextlib.suppress(QueriesSpent):
                self._check(point)

    def _check(self, point: Evaluation) -> None:
        engine, passes = self.engine, self.engine.passes
        if point.sampled:
            if engine.ledger.nfev >= self.max_evals:
                return
            engine.ledger.guess = None
            self._evaluate([unasked(point.x)], None)
            point = engine.ledger.guess or point
        if passes is not None and not point.sampled and engine.ledger.ncev + passes.m <= self.max_queries:
            passes.audit(point, 0, passes.m, passes.m, len(point.x) + 5)

    def _affordable(self) -> int:
        engine, batch = self.engine, self.engine.batch
        reserve = batch is not None and batch.data is not None  # for the last iterate, on all the data
        left = self.max_evals - engine.ledger.nfev - reserve
        if self.max_queries < np.inf:
            if engine.state.layout is None:
                return min(left, 1)  # the cost of an evaluation is not known yet
            spare = self.max_queries - engine.ledger.ncev - (engine.passes.reserve if engine.passes else 0)
            size = engine.state.layout.whole_size
            left = min(left, int(spare // size) - reserve) if size else left
        return max(left, 0)

    def _evaluate(self, tickets: list[Ticket], data: Indices | None) -> None:
        problem = self.problem
        if problem.vectorized:
            self._tell(tickets, problem.evaluate(np.array([ticket.x for ticket in tickets]), data))
        elif self.executor is None:
            for ticket in tickets:
                self._tell([ticket], problem.evaluate(ticket.x, data))
        else:
            futures = {self.executor.submit(problem.evaluate, ticket.x, data): ticket for ticket in tickets}
            try:
                for future in as_completed(list(futures)):
                    if future.exception() is None:
                        self._tell([futures.pop(future)], future.result())
                for future in futures:  # the failures come last, so that no finished evaluation is lost
                    future.result()
            finally:
                for future in futures:
                    future.cancel()

    def _tell(self, tickets: list[Ticket], found: Any) -> None:
        engine = self.engine
        if found is None:
            for ticket in tickets:
                engine.tell(ticket, np.nan, None)
        elif self.problem.vectorized:
            f, blocks, parts = found
            rows = engine.align(parts, blocks, (len(tickets),))
            engine.tell_many(tickets, engine.backend.xp.concat([f[:, None], rows], axis=1))
        else:
            f, blocks, parts = found
            engine.tell(tickets[0], f, engine.align(parts, blocks))
        if self.checkpoint:
            self.checkpoint.save_if_due(engine)
        self.show_progress()

    def show_progress(self) -> None:
        if self.bar is not None:
            ledger = self.engine.ledger
            violation, f = point.rank if (point := ledger.best or ledger.guess) else (np.nan, np.nan)
            self.bar.set_postfix_str(f"best={f:.6g}, violation={violation:.2g}, queries={ledger.ncev:,}", refresh=False)
            self.bar.update(ledger.nfev - self.bar.n)

    def _callback_stops(self) -> bool:
        if self.callback is None:
            return False
        try:
            notify(self.callback, build_result(self.engine, brief=True))
        except StopIteration:
            return True
        return False


def notify(callback: Callable[..., Any], result: Any) -> None:
    """SciPy's convention: a parameter named `intermediate_result` gets the result, any other gets x."""
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-ins have no signature
        wants_result = False
    if wants_result:
        callback(intermediate_result=result)
    else:
        callback(result.x)
