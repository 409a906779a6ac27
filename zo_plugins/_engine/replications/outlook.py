"""What the rounds read off the engine: the budget that is left, and how random each output is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend import Floats
from ..._methods import is_paper_method
from ..._statistics.transfer import Transfer
from ..engine import Engine
from .cohort import Cohort
from .schedule import Needs


class Room(NamedTuple):
    """What the user's budgets still allow. Without `max_simulations`, `limit` is infinite."""

    limit: float = np.inf
    timed: float = np.inf
    evaluations: float = np.inf

    def simulations(self, engine: Engine) -> float:
        limit = needs_of(engine).default_budget if self.limit == np.inf else self.limit
        return min(limit - (engine.counts.nsim - engine.counts.nsim_renewed_at), self.timed)


def needs_of(engine: Engine) -> Needs:
    problem, transfers = engine.problem, [cohort.transfer for cohort in engine.cohorts]
    has_risk = any(c.cases.risks and c.has_varied for c in engine.cohorts)
    has_risk |= any(each is None or each.spreads[each.objectives :].any() for each in transfers)
    kinds = problem.multiobjective, is_paper_method(engine.method_name), engine.is_open_ended
    counted = any(each is not None and each.is_counted for each in transfers)
    return Needs(problem.scenarios, problem.space.dimension, *kinds, has_risk, counted)


def has_references(engine: Engine) -> bool:
    return all(cohort.reference is not None for cohort in engine.cohorts)


def spans(engine: Engine) -> Iterator[tuple[Cohort, Transfer, slice]]:
    """Yield each cohort that has a reference, and its place among the constraints."""
    first = engine.layout.dense_rows if engine.layout else 0
    for family in engine.families:
        if isinstance(family, Cohort) and (transfer := family.transfer) is not None:
            yield family, transfer, slice(first, first + family.width)
        first += family.width


def scatters_of(engine: Engine) -> Floats:
    """Return the standard deviation of one replication in each output; 0 where it is not random."""
    found = np.zeros(1 + engine.dense_rows)
    for _, transfer, rows in spans(engine):
        found[1:][rows] = transfer.spreads[transfer.objectives :]
        found[0] = transfer.spreads[0] if transfer.objectives else found[0]
    return found


def count_binding(engine: Engine) -> int:
    """Return how many tested limits held the last move back, or 1."""
    duals, random = engine.plan.duals, np.flatnonzero(scatters_of(engine)[1:])
    tested = np.concatenate([rows.start + transfer.tested for _, transfer, rows in spans(engine)])
    return max(int(np.isin(duals.rows[duals.p != 0], np.intersect1d(tested, random)).sum()), 1)
