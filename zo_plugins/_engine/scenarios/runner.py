"""The loop of `minimize` with scenarios: open the points that the search needs, and keep enough for a last check."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .. import watch
from ..dispatch import Ticket
from ..engine import FREE_ROUNDS, Engine
from ..stopping import Budget, verdict
from . import desk
from .driver import Driver
from .last_check import check_answer
from .supervision import supervise

_TIMED = 5  # simulations, before their rate is trusted
_RETREATS = 4  # evaluations that are held back for it too
_RESERVE = (1.1, 20)  # for the last check, which may first refute a few points: per scenario, plus a constant


@dataclass
class ScenarioRunner:
    """Has the part that `Runner` has in a run without scenarios."""

    engine: Engine
    driver: Driver
    budget: Budget
    after_iteration: Callable[[], None] | None
    _free_iterations: int = 0  # in a row, without a new point
    _began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self._first_nsim = self.engine.counts.nsim

    def search(self) -> None:
        workers = self.driver.workers
        try:
            self.driver.run(self._open_more)
        except BaseException as error:
            # Keep the simulations that are under way. Only Ctrl-C does not wait for them.
            with contextlib.suppress(Exception):
                waits = isinstance(error, Exception)
                self.driver.collect(() if not workers else workers.remaining() if waits else workers.finished(0.0))
            raise
        finally:
            if workers:
                workers.cancel()

    def check_answer(self) -> None:
        """Check the answer. Under a time limit it gets what was held back for it, even if the search has overrun."""
        counts, driver = self.engine.counts, self.driver
        room = max(self._room[0], self._reserve) + counts.nsim - counts.nsim_renewed_at
        driver.limit, driver.is_late = min(driver.limit, room), lambda: False
        check_answer(driver, self.budget.evaluations_left(self.engine))

    @property
    def _room(self) -> tuple[float, float]:
        """The simulations that the budgets still allow, and those that they allow in all."""
        done, now = self.engine.counts.nsim - self._first_nsim, time.monotonic()
        timed = (self.budget.deadline - now) * done / max(now - self._began, 1e-9) if done > _TIMED else np.inf
        return min(self.driver.room, timed), min(self.driver.limit, timed + done)

    @property
    def _reserve(self) -> float:
        """The simulations that are held back for the last check. If none can fit, none are."""
        count, total = sum(each.cases.count for each in self.engine.members), self._room[1]
        if (
            self.engine.problem.multiobjective
            or total < count
            or all(m.cost == m.cases.count for m in self.engine.members)
        ):
            return 0
        return min(_RESERVE[0] * count + _RESERVE[1], (total + count) / 2)

    @property
    def _spare(self) -> float:
        return self._room[0] - self._reserve

    def _open_more(self) -> bool:
        """Open the review that is due, or else a point. Return False if there is none for now."""
        engine = self.engine
        while verdict(engine) is None and self.driver.room > 0:
            if (opened := self._supervise()) is not None:
                return opened
            circling = engine.batch is None and self._free_iterations >= FREE_ROUNDS - 1
            if engine.finished or not self._affords_a_point() or (circling and engine.scenarios.points):
                return False
            cost = 1 + sum(family.cost for family in engine.families)
            workers = -(-self.driver.workers.count // cost) if self.driver.workers else 1
            begins = engine.batch is None
            engine.advance(pause=True, workers=workers)
            if begins and engine.batch is not None:  # the kind of search that has the turn shows only now
                continue
            if engine.batch is not None or self._free_iterations > FREE_ROUNDS:
                # Once the method keeps to known points, each of its iterations is mostly wasted time.
                self._free_iterations = 0 if engine.batch else FREE_ROUNDS - 1
                if (ticket := self._next_point(workers)) is not None:
                    desk.open_asked(engine, ticket)
                return ticket is not None
            self._free_iterations += 1
            if self.after_iteration is not None:
                self.after_iteration()
        return False

    def _supervise(self) -> bool | None:
        """Return None if the search may go on. Otherwise it waits, and this says whether a point was opened."""
        supervise(self.engine, self._spare)
        return None if self.engine.scenarios.review is None else desk.open_review(self.engine)

    def _affords_a_point(self) -> bool:
        engine, count = self.engine, len(self.engine.scenarios.points)
        kept = 0 if engine.problem.multiobjective else min(_RETREATS, self.budget.max_evals // 20)
        kept = min(engine.counts.nfev, 1) if engine.cohorts else kept
        waiting = sum(each.queued for point in engine.scenarios.points.values() for each in point.inspections)
        enough = (
            self._spare - waiting >= sum(family.cost for family in engine.families) or not engine.counts.nfev + count
        )
        return enough and self.budget.evaluations_left(engine) > count + kept and self.budget.queries_left(engine) > 0

    def _next_point(self, workers: int) -> Ticket | None:
        engine, batch = self.engine, self.engine.batch
        watch.schedule_checks(engine)
        if watch.check_ticket(engine) is not None:
            return watch.check_ticket(engine, ())
        if batch is None:
            return engine.unseen()
        if batch.impatient and len(engine.scenarios.points) < workers:
            return None if engine.is_done(ticket := engine.next_ticket()) and engine.scenarios.points else ticket
        return next(engine.needed(), None)
