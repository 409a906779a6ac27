"""Runs the desk's requests through the user's functions, in turn or on workers, and checks the answer at the end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.evaluator import Failure, Values
from ..._problem.scenarios import Case, Outcome, Scenarios, case_of, failure
from ..._problem.workers import Workers
from ..dispatch import CHECK, Ticket, key_of
from ..engine import Engine
from ..intake import told_of
from ..trial_result import TrialResult
from . import desk
from .checks import gain_over
from .supervision import begin_review


@dataclass
class Driver:
    """`evaluate(x, case)` runs a scenario or, for None, the point's own functions. `limit` is in simulations."""

    engine: Engine
    families: list[Scenarios]
    evaluate: Callable[[Floats, Case | None], Values | Failure | Outcome]
    workers: Workers | None = None
    limit: float = np.inf
    after_each: Callable[[], None] = lambda: None
    is_late: Callable[[], bool] = lambda: False

    @property
    def room(self) -> float:
        """The simulations that may still begin."""
        counts, points = self.engine.counts, self.engine.scenarios.points.values()
        out = sum(len(each.out) for point in points for each in point.inspections) if self.workers else 0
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
        return None if request.scenario is None else case_of(self.families, *desk.locate(self.engine, request.scenario))

    def _start(self, request: Ticket) -> None:
        if self.workers is None:
            self.collect([(request, self.evaluate(request.x, self._case(request)))])
        else:
            self.workers.submit(request, request.x, self._case(request))

    def collect(self, results: Iterable[tuple[Ticket, Any]]) -> None:
        for request, found in results:
            if (case := self._case(request)) is None:
                desk.take_nominal(self.engine, told_of(self.engine, request, found))
            else:
                timed_out = isinstance(found, Failure)
                outcome = failure(case, found.cause, found.seconds) if timed_out else found
                desk.take_simulation(self.engine, request, outcome)
            self.after_each()

    def alone(self, told: TrialResult, *, thorough: bool = False) -> TrialResult:
        """Add the members, or with `thorough` all the scenarios, to a result that the search is not told of."""
        engine, state = self.engine, self.engine.scenarios
        waiting, state.points, before = state.points, {}, engine.counts.nsim
        try:
            point = desk.open_point(engine, Ticket(told.x, CHECK, 0))
            point.held = point.decided = True
            for inspection, members in zip(point.inspections, engine.members, strict=True):
                inspection.extend(members.ranking.scenarios.tolist(), 0, 0)
                inspection.thorough = thorough
            desk.take_nominal(engine, told._replace(ticket=point.ticket))
            Driver(engine, self.families, self.evaluate, self.workers).run()
            return desk.result_of(engine, point) or told
        finally:
            state.points = waiting
            engine.counts.nsim_renewed_at += engine.counts.nsim - before  # the budget is not charged
            engine.withdraw(key_of(told.x))

    def check_answer(self) -> None:
        """Check the best points that may be feasible, until one is or the budget is too small."""
        engine, skip = self.engine, 0
        engine.scenarios.review = None
        for unfinished in [each for each in engine.scenarios.points.values() if each.decided]:
            desk.close(engine, unfinished)
        waiting, engine.scenarios.points = engine.scenarios.points, {}
        try:
            while not engine.problem.multiobjective and (points := self._unchecked()):
                point = points[min(skip, len(points) - 1)]  # a refuted point's neighbours would share its fate
                known = sum(len(digest.kept) for digest in point.simulations.digests) if point.simulations else 0
                if self.room < sum(cases.count for cases in engine.problem.scenarios) - known:
                    return
                begin_review(engine, point, thorough=True, room=0)
                desk.open_review(engine)
                self.run()
                if engine.archive.checked is not None and engine.archive.checked.source_id == point.source_id:
                    return
                skip = 2 * skip + 1
        finally:
            engine.scenarios.points |= waiting

    def _unchecked(self) -> list[Evaluation]:
        """Return the points that would beat the checked one, best first."""
        engine, archive = self.engine, self.engine.archive
        test, answer = engine.feasibility(archive.all_entries), engine.answer()
        if engine.finished and answer is not None and not gain_over(archive.checked, answer.f, engine.settings.tol):
            return []
        held = {point.source_id: point for point in filter(None, [archive.best, *archive.points()])}
        found = [
            point
            for point in held.values()
            if point.fully_checked or archive.checked is None
            if point.feasible and point.outputs is not None and point.source_id not in archive.struck
            if key_of(point.x) not in engine.scenarios.reviewed
            and gain_over(archive.checked, point.f, engine.settings.tol)
        ]
        found.sort(key=lambda point: (not point.fully_checked, point.f))
        if not test.has_noisy_constraints:
            return found
        return [point for point in found if answer and point.f >= answer.f and test.passes(point)]
