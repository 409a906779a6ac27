"""Which simulations a point gets, in a problem with replications."""

import zlib

from ..._problem.simulations import CaseSet
from ..dispatch import Ticket
from ..engine import Engine
from ..scenarios.inspection import Inspection
from .cohort import Cohort
from .sampling import Sampling
from .schedule import MOST_IN_A_SAMPLE, Needs, Plan

_RETRIES = 2
_HALF = 10  # the number of unplanned tests that stake half as much as all of them
_UNPLANNED = (200, 100)  # replications under another sampler: at least, and over the least share that may fail


def first_number(*key: int) -> int:
    """Return the number of a sample's first replication. The numbers seed the streams, and fit in 48 bits."""
    return (1 + zlib.crc32(repr(key).encode()) % (MOST_IN_A_SAMPLE - 1)) * MOST_IN_A_SAMPLE


def _unplanned_wager(number: int) -> float:
    """Return the stake of the evaluation with that number, if no round has planned its test. All add up to 1 / 2."""
    return _HALF / 2 / ((number + _HALF) * (number + _HALF + 1))


def plan_for_point(engine: Engine, family: int, ticket: Ticket, number: int) -> Inspection | Sampling:
    """Return one family's plan. `number` is the evaluation's, or a larger one that no other point has."""
    own, plan, job = engine.families[family], engine.plan, engine.rounds.job_at(ticket)
    first = any(cohort.reference is None for cohort in engine.cohorts)
    if not isinstance(own, Cohort):
        inspection = own.inspection(_RETRIES)
        if first or (job and job.size):
            inspection.extend(own.ranking.scenarios.tolist(), own.ranking.position, own.cases.count)
        return inspection
    if job is not None and job.size:
        size, wager, key = job.size, job.wager, (job.number, ticket.key)
    elif first:
        size, wager, key = plan.first_size, min(_unplanned_wager(number), plan.wealth / 2), (-1, number)
    else:
        return Sampling(own.cases, own.reference, _RETRIES)
    start = first_number(engine.settings.seed, family, *key)
    return Sampling(own.cases, own.reference, _RETRIES, start, size, min(plan.members, size), wager)


def unplanned(cases: CaseSet, seed: int | None, family: int, number: int) -> Sampling:
    """Return a test for a trial that the rounds do not know: our sampler's first, with its `seed`, or another's."""
    plan, rarest = Plan(), Needs([cases], 1, False, False, True).rarest
    size = min(int(max(_UNPLANNED[0], _UNPLANNED[1] / rarest)), MOST_IN_A_SAMPLE) if seed is None else plan.first_size
    first = first_number(seed or 0, family, -1, number)
    return Sampling(cases, None, _RETRIES, first, size, plan.members, _unplanned_wager(number))
