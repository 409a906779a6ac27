"""Runs the desk's requests through the user's functions, in turn or on workers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend import Floats
from ..._problem.evaluator import Failure, Values
from ..._problem.scenarios import Case, Outcome, Simulator, case_of, failure
from ..._problem.workers import Workers
from ..dispatch import CHECK, Ticket, key_of
from ..engine import Engine
from ..intake import told_of
from ..replications.sampling import Sampling
from ..trial_result import TrialResult
from . import desk


@dataclass
class Driver:
    """`evaluate(x, case)` runs a scenario or, for None, the point's own functions. `limit` is in simulations."""

    engine: Engine
    families: list[Simulator]
    evaluate: Callable[[Floats, Case | None], Values | Failure | Outcome]
    workers: Workers | None = None
    limit: float = np.inf
    after_each: Callable[[], None] = lambda: None
    is_late: Callable[[], bool] = lambda: False

    @property
    def room(self) -> float:
        """The simulations that may still begin."""
        counts, points = self.engine.counts, self.engine.scenarios.points.values()
        out = sum(each.running for point in points for each in point.inspections) if self.workers else 0
        return 0 if self.is_late() else self.limit - (counts.nsim - counts.nsim_renewed_at) - out

    def run(self, open_more: Callable[[], bool] = lambda: False) -> None:
        """Serve the desk until it has nothing left. Whenever a worker would idle, `open_more` may add a point."""
        engine, workers = self.engine, self.workers
        desk.give_up(engine, only_overdue=False)  # whoever had them is gone
        while True:
            while workers is None or workers.free() > 0:
                if (request := desk.next_request(engine, self.room)) is not None:
                    self._start(request)
                elif not open_more():
                    break
            if workers is None or not workers.running:
                return
            self.collect(workers.finished())

    def _case(self, request: Ticket) -> Case | None:
        if request.scenario is None:
            return None
        (family, scenario), number = desk.locate(self.engine, request.scenario), request.replication
        if number is None:
            return case_of(self.families, family, scenario)
        sampling = self.engine.scenarios.points[key_of(request.x)].inspections[family]
        return case_of(self.families, family, number, sampling.size_at(number) if isinstance(sampling, Sampling) else 0)

    def _start(self, request: Ticket) -> None:
        case = self._case(request)
        if self.workers is None:
            self.collect([((request, case), self.evaluate(request.x, case))])
        else:
            self.workers.submit((request, case), request.x, case)

    def collect(self, results: Iterable[tuple[tuple[Ticket, Case | None], Any]]) -> None:
        for (request, case), found in results:
            if case is None:
                vectorized = self.engine.problem.scenarios[0].vectorized
                desk.take_nominal(self.engine, told_of(self.engine, request, found, vectorized=vectorized))
            else:
                timed_out = isinstance(found, Failure)
                outcome = failure(case, found.cause, found.seconds) if timed_out else found
                desk.take_simulation(self.engine, request, outcome, case.size)
            self.after_each()

    def alone(self, told: TrialResult, *, thorough: bool = False) -> TrialResult:
        """Add the members, or with `thorough` all the scenarios, to a result that the search is not told of."""
        engine, state = self.engine, self.engine.scenarios
        waiting, state.points, before = state.points, {}, engine.counts.nsim
        jobs, engine.rounds.jobs = engine.rounds.jobs, []  # a test may be due at the same point
        try:
            point = desk.open_point(engine, Ticket(told.x, CHECK, 0))
            point.held = point.decided = True
            for inspection, members in zip(point.scenario_inspections, engine.members, strict=True):
                inspection.extend(members.ranking.scenarios.tolist(), 0, 0)
                inspection.thorough = thorough
            desk.take_nominal(engine, told._replace(ticket=point.ticket))
            Driver(engine, self.families, self.evaluate, self.workers).run()
            return (desk.result_of(engine, point) if engine.scenarios is state else None) or told
        finally:
            state.points = waiting
            engine.rounds.jobs = jobs if engine.scenarios is state else []
            engine.counts.nsim_renewed_at += engine.counts.nsim - before  # the budget is not charged
            engine.withdraw(key_of(told.x))
