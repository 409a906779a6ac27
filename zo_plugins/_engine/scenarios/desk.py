"""Simulations as requests of their own: hand them out, and tell the search of a point once they are all back."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.scenarios import Outcome
from ..._problem.simulations import Simulations, reshaped
from .. import watch
from ..dispatch import Ticket, key_of
from ..engine import Engine
from ..log import Log
from ..recording import simulation_entry
from ..renewal import reopen
from ..replications.planning import plan_for_point
from ..replications.sampling import Sampling
from ..trial_result import TrialInfo, TrialResult
from . import checks
from .state import Nominal, OpenPoint

_REMEMBERED = 10**5
_OVERDUE = (3, 30)  # results after which a request counts as lost: per request that is out, plus a constant


def locate(engine: Engine, number: int) -> tuple[int, int]:
    """Return which `Scenarios` a ticket's scenario belongs to, and its position there."""
    ends = accumulate(cases.count for cases in engine.problem.scenarios)
    family, end = next((family, end) for family, end in enumerate(ends) if number < end)
    return family, number - end + engine.problem.scenarios[family].count


def open_point(engine: Engine, ticket: Ticket) -> OpenPoint:
    if ticket.key not in (points := engine.scenarios.points):
        if engine.cohorts:
            number = engine.counts.nfev + len(points)
            plans = [plan_for_point(engine, family, ticket, number) for family in range(len(engine.families))]
            points[ticket.key] = OpenPoint(ticket, plans, decided=True)
        else:
            points[ticket.key] = OpenPoint(ticket, [members.inspection(checks.RETRIES) for members in engine.members])
        engine.hand_out(ticket)
    return points[ticket.key]


def open_asked(engine: Engine, ticket: Ticket) -> None:
    """Open a point for the search. If it asks again only because members have joined, just those are run."""
    known, batch = ticket.key in engine.scenarios.points, engine.batch
    point, same = open_point(engine, ticket), (e.point for e in engine.archive.all_entries if e.key == ticket.key)
    old = next(
        (each for each in same if each.outputs is not None and each.simulations and each.simulations.guessed), None
    )
    if old is not None and not (
        known or engine.cohorts or batch is None or batch.fresh or batch.impatient or ticket.slot < 0
    ):
        _reuse(engine, point, old)


def open_review(engine: Engine, *, only_known: bool = False) -> bool:
    """Open the review that is due, and say if there was one. `only_known` skips it if `fun` would have to run."""
    review = engine.scenarios.review
    if review is None or review.ticket.key in engine.scenarios.points:
        return False
    held = filter(None, [engine.archive.best, *engine.archive.points()])
    old = next((each for each in held if each.source_id == review.source_id and each.outputs is not None), None)
    if old is None and only_known:
        return False
    point = open_point(engine, review.ticket)
    if old is not None:
        _reuse(engine, point, old)
        close_if_done(engine, point)
    return True


def _reuse(engine: Engine, point: OpenPoint, old: Evaluation) -> None:
    f, dense = old.f if old.objectives is None else old.objectives, engine.layout.dense_rows if engine.layout else 0
    point.nominal = Nominal(
        f, old.constraints[:dense], TrialInfo(old.source_id, inactive=old.inactive), estimates=old.estimates
    )
    point.amends = old.source_id
    for inspection, digest in zip(
        point.scenario_inspections, old.simulations.digests if old.simulations else (), strict=False
    ):
        for each in digest.kept:
            inspection.reuse(each)


def next_request(engine: Engine, room: float = np.inf) -> Ticket | None:
    """Hand out the oldest point's next request. No check begins that needs more than `room` simulations."""
    state = engine.scenarios
    for point in list(state.points.values()):
        if point.nominal is None and point.asked_at is None:
            point.asked_at = state.time
            return point.ticket
        if room > 0 and (wanted := _wanted(engine, point, room)) is not None:
            family, scenario = wanted
            point.inspections[family].begin(scenario, state.time)
            first = sum(cases.count for cases in engine.problem.scenarios[:family])
            if isinstance(point.inspections[family], Sampling):
                return replace(point.ticket, scenario=first, replication=scenario)
            return replace(point.ticket, scenario=first + scenario)
        close_if_done(engine, point)
    return None


def _wanted(engine: Engine, point: OpenPoint, room: float = np.inf) -> tuple[int, int] | None:
    nominal, inspections = point.nominal, point.scenario_inspections
    if (nominal is not None and nominal.cause) or any(each.has_failed for each in point.inspections):
        return None
    if len(inspections) < len(point.inspections):  # the rounds have planned them all
        wanted = ((family, each.next()) for family, each in enumerate(point.inspections))
        return next(((family, number) for family, number in wanted if number is not None), None)
    if not point.decided:
        for inspection, members in zip(inspections, engine.members, strict=True):
            if inspection.cases.objective != "mean" or not inspection.begun:
                inspection.require(list(members.needed))
        if nominal is not None and not any(each.out or each.next() is not None for each in inspections):
            _decide(engine, point, nominal)
    refuted = any(each.refuted_at is not None for each in inspections)
    total = sum(each.cases.count for each in inspections)
    missing = total - sum(each.begun for each in inspections)
    for family, inspection in enumerate(inspections):
        # Once the point is refuted, a check goes on only in that `Scenarios`, and only if another still fits.
        inspection.thorough &= missing + refuted * total <= room and (inspection.refuted_at is not None or not refuted)
        if (scenario := inspection.next()) is not None:
            return family, scenario
    return None


def _decide(engine: Engine, point: OpenPoint, nominal: Nominal) -> None:
    point.decided = True
    allowed = nominal.rows is not None and not engine.backend.maximum(nominal.rows) > 0
    for family, inspection in enumerate(inspections := point.scenario_inspections):
        checks.extend(engine, family, inspection, point.ticket, _objectives(inspections[0].objectives, nominal))
        inspection.thorough &= allowed


def _objectives(f: Floats, nominal: Nominal) -> float | Floats:
    """Return the objectives `f` of the first family, which alone can stand in place of `fun`, or else the point's."""
    return nominal.f if not len(f) else f if len(f) > 1 else float(f[0])


def give_up(engine: Engine, *, only_overdue: bool) -> None:
    """Take back the requests that are out, so that they are handed out again."""
    state = engine.scenarios
    out = sum(1 + sum(len(each.out) for each in point.inspections) for point in state.points.values())
    before = state.time - _OVERDUE[0] * out - _OVERDUE[1] if only_overdue else np.inf
    for point in state.points.values():
        engine.hand_out(point.ticket)
        if point.nominal is None and point.asked_at is not None and point.asked_at < before:
            point.asked_at = None
        for inspection in point.inspections:
            for scenario in [each for each, time in inspection.out.items() if time < before]:
                inspection.lose(scenario)


def take_nominal(engine: Engine, told: TrialResult) -> None:
    point, state = open_point(engine, told.ticket), engine.scenarios
    state.time += 1
    point.nominal = Nominal(
        told.f, told.rows, told.info, told.cause, told.unobserved, told.extras, told.seconds, told.estimates
    )
    close_if_done(engine, point)


def take_simulation(engine: Engine, ticket: Ticket, outcome: Outcome, size: int = 0) -> None:
    """Log a simulation; a vectorized call of that `size` is only counted. One that comes too late is only logged."""
    each, state, counts = outcome.simulation, engine.scenarios, engine.counts
    family, point = locate(engine, int(ticket.scenario or 0))[0], state.points.get(key_of(ticket.x))
    state.time, counts.nsim, counts.ncev = state.time + 1, counts.nsim + max(size, 1), counts.ncev + each.values.size
    if isinstance(log := engine.log, Log) and not size:
        log.append(simulation_entry(log, ticket, engine.space.values(ticket.x), outcome))
    if (known := engine.families[family].other_shape(each)) is not None:
        if engine.shapes_seen is None or ticket.scenario in engine.shapes_seen:
            raise reshaped(each.name, known, each.shape)
        engine.shapes_seen = None  # the function has changed since the run was saved
        return reopen(engine, engine.layout, since=engine.next_number)
    if engine.shapes_seen is not None and len(engine.shapes_seen) < _REMEMBERED and not each.cause:
        engine.shapes_seen.add(ticket.scenario)
    if point is not None:
        point.inspections[family].take(each)
        close_if_done(engine, point)


def is_done(engine: Engine, point: OpenPoint) -> bool:
    if point.nominal is None:
        return False
    return not any(each.out for each in point.inspections) and _wanted(engine, point) is None


def close_if_done(engine: Engine, point: OpenPoint) -> None:
    if not point.held and is_done(engine, point):
        close(engine, point)


def close(engine: Engine, point: OpenPoint) -> None:
    """Tell the search what is known of the point."""
    if (told := result_of(engine, point)) is None:
        return
    if point.amends is None:
        watch.tell(engine, told)
    else:
        engine.amend(told, point.amends)


def result_of(engine: Engine, point: OpenPoint) -> TrialResult | None:
    """Take the point off the desk, and return its result unless its own functions have not answered."""
    del engine.scenarios.points[point.ticket.key]
    if (nominal := point.nominal) is None:
        return None
    digests = [inspection.digest() for inspection in point.inspections]
    found = Simulations(digests, all(digest.complete for digest in digests))
    told = TrialResult(point.ticket, _objectives(digests[0].f, nominal), nominal.rows, nominal.info, nominal.cause)
    return told._replace(
        unobserved=nominal.unobserved,
        extras=nominal.extras,
        seconds=nominal.seconds,
        simulations=found,
        estimates=nominal.estimates,
    )
