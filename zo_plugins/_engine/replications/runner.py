"""The loop of `minimize` with replications, and the test with which a run ends if its rounds were cut short."""

from dataclasses import replace

import numpy as np

from ..dispatch import Ticket
from ..engine import Engine
from ..scenarios import desk
from ..scenarios.driver import Driver
from ..scenarios.runner import ScenarioRunner
from ..scenarios.state import Nominal
from ..trial_result import TrialInfo
from .moves import end_turn, is_promising
from .outlook import Room, has_references, needs_of
from .rounds import end_round, supervise_rounds
from .schedule import LAST_WAGER, Round, check_budget
from .state import Job

_HELD = 0.35  # of what the rounds that are left may cost


class ReplicationRunner(ScenarioRunner):
    """Opens the rounds' own points before those of the search."""

    def search(self) -> None:
        if not self.engine.counts.nsim:
            check_budget(needs_of(self.engine), self.driver.limit)
        super().search()

    @property
    def _budgets(self) -> Room:
        return Room(self.budget.max_simulations, self._room[0], self.budget.evaluations_left(self.engine))

    @property
    def _reserve(self) -> float:
        current, needs = self.engine.plan.round, needs_of(self.engine)
        least = needs.least_size(LAST_WAGER * self.engine.plan.wealth) * len(needs.random) + needs.scenarios
        if current is None:
            return least
        return max(
            least, current.cost - 1.2 * current.move if current.left == 1 else _HELD * current.cost * 2**current.left
        )

    def _supervise(self) -> bool | None:
        engine, tests = self.engine, self.engine.plan.tests
        supervise_rounds(engine, self._budgets)
        if self.after_iteration is not None and engine.plan.tests > tests and engine.plan.polishing:
            self.after_iteration()
        for job in engine.rounds.jobs:
            if job.ticket.key not in engine.scenarios.points:
                if self.budget.evaluations_left(engine) <= len(engine.scenarios.points) + (not job.size):
                    return False
                desk.open_point(engine, job.ticket)
                return True
        if not has_references(engine):  # until one point has given a reference, each would draw its own
            return False if engine.scenarios.points else None
        return False if engine.rounds.jobs or (engine.plan.round is None and engine.between_iterations) else None

    def check_answer(self) -> None:
        """Under a time limit the test gets what was held back for it, even if the search has overrun."""
        engine, driver, room = self.engine, self.driver, self._budgets
        room = room._replace(
            timed=max(room.timed, self._reserve) if room.timed < driver.room or driver.is_late() else np.inf
        )
        driver.limit = min(driver.limit, room.timed + engine.counts.nsim - engine.counts.nsim_renewed_at)
        driver.is_late = lambda: False
        conclude(driver, room)


def conclude(driver: Driver, room: Room) -> None:
    """Finish a test that is under way. Then test the search's best point, if it promises a better answer."""
    engine = driver.engine
    waiting = engine.scenarios.points
    engine.scenarios.points = {job.ticket.key: waiting.pop(job.ticket.key) for job in _begun_tests(engine, driver.room)}
    try:
        driver.run()
        if engine.rounds.testing and not engine.rounds.jobs:
            end_round(engine)
        current = engine.plan.round
        if (current is None and engine.plan.tests) or not has_references(engine):
            return
        point, needs = engine.answer(), needs_of(engine)
        if engine.rounds.jobs and engine.is_open_ended and engine.archive.checked is not None:
            return  # the user may yet tell those
        planned = current is not None and current.left == 1 and not engine.is_open_ended  # its share was held back
        if point is None or not (planned or needs.front or is_promising(engine, point) or not engine.archive.checked):
            return
        simulations = room.simulations(engine)
        if simulations < needs.least_size(LAST_WAGER * engine.plan.wealth) * len(needs.random) + needs.scenarios:
            return
        if current is not None and room.limit == np.inf:  # a budget that nobody has set need not be spent
            room = room._replace(timed=min(room.timed, max(4 * current.cost, 10 * needs.least_size(current.wager))))
        wager = current.wager if current and engine.is_open_ended and room.limit == np.inf else LAST_WAGER
        last = replace(current, left=1, wager=wager) if current else Round(1, simulations, 0.0, 0, 0, 0, wager)
        engine.plan.round, engine.rounds.polish = last, None
        end_turn(engine, last, room)
        for job in engine.rounds.jobs:
            _open(engine, job.ticket, room.evaluations >= len(engine.rounds.jobs))
        driver.run()
        if engine.rounds.testing and not engine.rounds.jobs:
            end_round(engine)
    finally:
        engine.scenarios.points |= waiting


def _begun_tests(engine: Engine, room: float) -> list[Job]:
    points = engine.scenarios.points
    jobs = [job for job in engine.rounds.jobs if job.size and job.ticket.key in points]
    queued = sum(each.queued for job in jobs for each in points[job.ticket.key].inspections)
    return jobs if queued <= room else []


def _open(engine: Engine, ticket: Ticket, may_evaluate: bool) -> None:
    """Open a test. Where the point's own functions cannot be called, their earlier values stand."""
    point, dense = desk.open_point(engine, ticket), engine.layout.dense_rows if engine.layout else 0
    held = filter(None, [engine.archive.best, *engine.archive.points(), *engine.archive.front.points])
    old = next((each for each in held if each.outputs is not None and np.array_equal(each.x, ticket.x)), None)
    if old is not None and not may_evaluate:
        f = old.f if old.objectives is None else old.objectives
        point.nominal = Nominal(f, old.constraints[:dense], TrialInfo(inactive=old.inactive), estimates=old.estimates)
    elif not may_evaluate:
        del engine.scenarios.points[ticket.key]
