"""What a front end tells the engine of one evaluation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backend import Array, Floats, Mask
from .._problem.estimates import Estimates
from .._problem.extras import Extras
from .._problem.simulations import Simulations
from .._storage import durable
from .dispatch import Ticket

PRUNED = "the trial was pruned"  # a cause that is no fault


@durable("trial info")
@dataclass(frozen=True)
class TrialInfo:
    """What a front end learned at a point, besides the objectives and the dense constraints."""

    source_id: int | None = None  # by default, the number of the evaluation
    actual: Floats | None = None  # where it was really evaluated, if not at the ticket's point
    inactive: Mask | None = None
    indexed_max: float | None = None  # this and the next two come from `FeasibilityChecker`
    indexed_checked: bool = False
    queries: int = 0
    estimate: float | None = None  # as in `Entry`
    cell: Floats | None = None  # this and the next are as in `Evaluation`
    tightest: Floats | None = None
    forecast: Floats | None = None  # the constraints that go with `estimate`

    def max_constraint(self, dense_max: float) -> float:
        return dense_max if self.indexed_max is None else max(dense_max, self.indexed_max)


class TrialResult(NamedTuple):
    """The result at one ticket. Without `rows` and `largest`, it is a failure."""

    ticket: Ticket
    f: float | Floats = np.nan  # a vector for several objectives
    rows: Array | None = None
    info: TrialInfo = TrialInfo()
    cause: str | None = None  # of a failure, in words
    sampled: bool = False  # whether f is the mean over only a batch of the data
    largest: float | None = None  # the largest observed constraint value, if `rows` is not available
    unobserved: bool = False  # whether the evaluation has left out a constraint
    extras: Extras | None = None
    seconds: float | None = None
    worst: int | None = None  # the index of the largest constraint, if already computed
    simulations: Simulations | None = None
    estimates: Estimates | None = None

    @property
    def x(self) -> Floats:
        """The point that was really evaluated."""
        return self.ticket.x if self.info.actual is None else self.info.actual
