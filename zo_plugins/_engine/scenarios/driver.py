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

_SHARES = (1.0, 0.97, 0.9, 0.75, 0.55, 0.3)  # of the way from a safe point to the search's
_SAFE_SHARE, _BLIND_SHARE = 0.9, 0.55  # the most for the only check that fits: if all scenarios have run once, or not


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
            return (desk.result_of(engine, point) if engine.scenarios is state else None) or told
        finally:
            state.points = waiting
            engine.counts.nsim_renewed_at += engine.counts.nsim - before  # the budget is not charged
            engine.withdraw(key_of(told.x))

    def check_answer(self, evaluations: int = 0) -> None:
        """Look for a better point that holds in all the scenarios, with up to so many new `evaluations`."""
        engine, state = self.engine, self.engine.scenarios
        state.review = None
        for unfinished in [each for each in state.points.values() if each.decided]:
            desk.close(engine, unfinished)
        waiting, state.points = state.points, {}
        try:
            if engine.problem.multiobjective or self._retreat(evaluations):
                return
            skip = 0
            while (points := self._unchecked()) and self._affords(point := points[min(skip, len(points) - 1)]):
                if self._holds(point):
                    return
                skip = 2 * skip + 1  # a refuted point's neighbours would share its fate
        finally:
            engine.scenarios.points |= waiting

    def _retreat(self, evaluations: int) -> bool:
        """Check points on the line from the search's own to a safe one, and say if that has settled the answer.

        The search ends on the limits that it has seen, so an unseen one is likely to be broken there.
        """
        engine, archive = self.engine, self.engine.archive
        safe, answer = archive.checked or archive.first, engine.answer()
        end = answer if answer and answer.feasible and not (safe and safe.is_same(answer)) else engine.report().iterate
        if not (safe and end and safe.in_truth().feasible and end.f < safe.f):
            return False
        if not gain_over(archive, end.f, engine.settings.tol):
            return True
        for share in _SHARES:
            unseen = not all(members.ranking.has_seen_all(members.cases) for members in engine.members)
            if self.room < 2 * self._total and share > (_BLIND_SHARE if unseen else _SAFE_SHARE):
                continue  # a late refutation would leave too little for another check
            if share == 1 and end.feasible and key_of(end.x) not in engine.scenarios.reviewed:
                if self._affords(end) and self._holds(end):
                    return True
            elif share < 1 and self.room >= self._total and evaluations > (share > _SAFE_SHARE) * 2:
                x, evaluations = (
                    engine.gate.admitted(engine.space.snap(safe.x + share * (end.x - safe.x))),
                    evaluations - 1,
                )
                if self._holds(Evaluation.failure(x)):
                    return True
        return False

    @property
    def _total(self) -> int:
        return sum(cases.count for cases in self.engine.problem.scenarios)

    def _affords(self, point: Evaluation) -> bool:
        return self.room >= self._total - (len(point.simulations.kept) if point.simulations else 0)

    def _holds(self, point: Evaluation) -> bool:
        """Check a point, which need not have been evaluated. Return whether it has become the answer."""
        engine, before = self.engine, self.engine.archive.checked
        begin_review(engine, point, thorough=True, room=None)
        desk.open_review(engine)
        self.run()
        checked, test = engine.archive.checked, engine.feasibility(engine.archive.all_entries)
        return (
            checked is not None
            and checked is not before
            and np.array_equal(checked.x, point.x)
            and test.passes(checked)
        )

    def _unchecked(self) -> list[Evaluation]:
        """Return the points that would beat the checked one, best first."""
        engine, archive = self.engine, self.engine.archive
        test, answer = engine.feasibility(archive.all_entries), engine.answer()
        if engine.finished and answer is not None and not gain_over(archive, answer.f, engine.settings.tol):
            return []
        held = {point.source_id: point for point in filter(None, [archive.best, *archive.points()])}
        found = [
            point
            for point in held.values()
            if point.fully_checked or archive.checked is None
            if point.feasible and point.outputs is not None and point.source_id not in archive.struck
            if key_of(point.x) not in engine.scenarios.reviewed and gain_over(archive, point.f, engine.settings.tol)
        ]
        found.sort(key=lambda point: (not point.fully_checked, point.f))
        if self.room < 2 * self._total and archive.checked is None:  # there may be one check left, so take the safest
            found.sort(key=lambda point: point.in_truth().max_constraint)
        if not test.has_noisy_constraints:
            return found
        return [point for point in found if answer and point.f >= answer.f and test.passes(point)]
