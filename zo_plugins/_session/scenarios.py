"""Scenarios for the front ends that ask and tell: as requests, as calls on the spot, or within one trial."""

from collections.abc import Callable
from typing import Any

from .._backend import Floats
from .._engine.dispatch import Ticket
from .._engine.scenarios import checks, desk
from .._engine.scenarios.driver import Driver
from .._engine.scenarios.inspection import Inspection
from .._engine.scenarios.last_check import check_answer
from .._engine.scenarios.members import Members
from .._problem.scenarios import Case, Outcome, Scenarios, case_of, simulate
from .._problem.simulations import CaseSet, Simulations
from .session import Session


def next_request(session: Session) -> Ticket:
    """Return a point's own request, or one of its scenarios. One that has long been out is handed out again."""
    engine = session._engine
    desk.give_up(engine, only_overdue=True)
    while (request := desk.next_request(engine)) is None:
        session.advance()
        if desk.open_review(engine):
            continue
        if (ticket := session.ask()).key in engine.scenarios.points:  # a small integer grid has no other point
            desk.give_up(engine, only_overdue=False)
        desk.open_asked(engine, ticket)
    return request


def case_at(session: Session, families: list[Scenarios], scenario: int) -> Case:
    """Return the case that a request's `scenario` stands for."""
    return case_of(families, *desk.locate(session._engine, scenario))


def take_simulation(session: Session, request: Ticket, outcome: Outcome) -> None:
    desk.take_simulation(session._engine, request, outcome)


def run_now(
    session: Session, families: list[Scenarios], value_at: Callable[[Floats], Any], *, objective: bool, final: bool
) -> None:
    """Run every simulation that is due. `objective` is of the first `Scenarios`; `final` also checks the answer."""
    engine = session._engine

    def evaluate(x: Floats, case: Case | None) -> Outcome:
        if case is None:
            raise RuntimeError("Only the user can evaluate the loss.")
        return simulate(families[case.family].simulate, value_at(x), case, (), objective=objective and not case.family)

    def review() -> bool:
        session.advance()
        return desk.open_review(engine, only_known=True)

    driver = Driver(engine, families, evaluate)
    driver.run(review)
    if final:
        check_answer(driver)


def plan_for_trial(session: Session | None, ticket: Ticket | None, family: int, cases: CaseSet) -> Inspection:
    """Return the scenarios that a trial should run. One that the search does not know is checked until refuted."""
    if session is None or ticket is None or session.problem.scenarios[family : family + 1] != [cases]:
        inspection = Members.of(cases).inspection(retries=0)
        inspection.thorough = True
        return inspection
    inspection = session._engine.members[family].inspection(retries=0)
    checks.extend(session._engine, family, inspection, ticket, None)
    return inspection


def has_other_shapes(session: Session, found: Simulations) -> bool:
    """Whether one of these scenarios had other limits earlier."""
    pairs = zip(session._engine.members, found.digests, strict=False)
    return any(members.other_shape(each) for members, digest in pairs for each in digest.kept)


def plan_for_all(cases: CaseSet) -> Inspection:
    return Inspection(cases, {}, [], extra=cases.count)
