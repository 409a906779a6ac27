"""Simulations for the front ends that ask and tell: as requests, as calls on the spot, or within one trial."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from .._backend import Floats
from .._engine.dispatch import Ticket
from .._engine.replications.outlook import Room
from .._engine.replications.planning import plan_for_point, unplanned
from .._engine.replications.runner import conclude
from .._engine.replications.sampling import Sampling
from .._engine.scenarios import checks, desk
from .._engine.scenarios.driver import Driver
from .._engine.scenarios.inspection import Inspection
from .._engine.scenarios.last_check import check_answer
from .._engine.scenarios.members import Members
from .._problem.scenarios import Case, Outcome, Simulator, case_of, simulate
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


def token_of(session: Session, request: Ticket) -> int:
    """Return one number for a request's scenario and replication."""
    total = sum(cases.count for cases in session.problem.scenarios)
    if request.replication is None:
        return int(request.scenario or 0)
    family = desk.locate(session._engine, int(request.scenario or 0))[0]
    return total + family + len(session.problem.scenarios) * request.replication


def request_at(session: Session, families: list[Simulator], x: Floats, token: Any) -> tuple[Ticket, Case]:
    """Invert `token_of`, and return the request with its case."""
    sets = session.problem.scenarios
    ends = [0, *accumulate(cases.count for cases in sets)]
    if hasattr(token, "__index__") and not isinstance(token, bool) and (token := int(token)) >= 0:
        number, family = divmod(token - ends[-1], len(sets))
        if token >= ends[-1] and sets[family].is_random:
            return Ticket(x, 0, 0, ends[family], number), case_of(families, family, number)
        if token < ends[-1] and not sets[(place := desk.locate(session._engine, token))[0]].is_random:
            return Ticket(x, 0, 0, token), case_of(families, *place)
    raise ValueError(f"{token!r} is not the `scenario` of any request of this solver.")


def take_simulation(session: Session, request: Ticket, outcome: Outcome) -> None:
    desk.take_simulation(session._engine, request, outcome)


def run_now(
    session: Session, families: list[Simulator], value_at: Callable[[Floats], Any], *, objective: bool, final: bool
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
    if final and engine.cohorts:
        conclude(driver, Room(evaluations=0))
    elif final:
        check_answer(driver)


def plan_for_trial(
    session: Session | None, ticket: Ticket | None, family: int, cases: CaseSet, seed: int, number: int
) -> Inspection | Sampling:
    """Return the simulations that trial `number` should run. One that the search does not know is checked."""
    if session is None or session.problem.scenarios[family : family + 1] != [cases]:
        return unplanned(cases, seed, family, number) if cases.is_random else _until_refuted(cases)
    engine = session._engine
    if engine.cohorts:
        plan = plan_for_point(engine, family, ticket or Ticket.unasked(np.zeros(0)), number)
        plan.retries *= cases.is_random
        return plan
    if ticket is None:
        return _until_refuted(cases)
    inspection = engine.members[family].inspection(retries=0)
    checks.extend(engine, family, inspection, ticket, None)
    return inspection


def _until_refuted(cases: CaseSet) -> Inspection:
    inspection = Members.of(cases).inspection(retries=0)
    inspection.thorough = True
    return inspection


def has_other_shapes(session: Session, found: Simulations) -> bool:
    """Whether one of these simulations had other limits earlier."""
    pairs = zip(session._engine.families, found.digests, strict=False)
    return any(family.other_shape(each) for family, digest in pairs for each in digest.examples)


def plan_for_all(cases: CaseSet, family: int, number: int) -> Inspection | Sampling:
    """Return the simulations of a trial that another sampler has chosen."""
    return unplanned(cases, None, family, number) if cases.is_random else Inspection(cases, {}, [], extra=cases.count)
