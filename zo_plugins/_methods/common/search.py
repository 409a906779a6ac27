"""The two kinds of search that the portfolio runs, each a `@disposable` dataclass listed in `searches`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, Self

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from .protocol import Batch, Context, MethodReport, Requests
from .working_set import WorkingSet

MOST_PROPOSALS = 64  # per iteration; further workers get random points
REPAIR = 0.9  # a violation must fall to this fraction to count as an improvement


@disposable
@dataclass(frozen=True, eq=False)
class WarmStart:
    """What one local search passes to the next. A cold start has only the variables' scales."""

    scales: Floats
    hessian: Floats | None = None
    working_set: WorkingSet | None = None
    gradient: Floats | None = None  # of the objective
    objective_range: float = 0.0  # how much the objective changes across the scales
    deterministic: bool = False  # whether a replication has given the same values
    first: bool = False  # whether no search has run yet, so that a quick first decrease matters


class Search(ABC):
    """A search that learns from the archive alone, so it can take turns with others and use their points."""

    revision: ClassVar[int]  # raise it with any change to its records, or to the points that it asks for

    @classmethod
    @abstractmethod
    def begin(cls, context: Context, first_points: Sequence[Floats] = ()) -> Self:
        """Return a search that knows the archive, and that will try `first_points` first."""

    @abstractmethod
    def read(self, context: Context) -> None:
        """Take in `context.arrivals`. This is called in every iteration, whichever search has the turn."""

    @abstractmethod
    def step(self, context: Context, rng: np.random.Generator) -> Requests[None]:
        """Ask for the next point, or the next few."""

    @abstractmethod
    def report(self) -> MethodReport: ...

    @property
    def value(self) -> float:
        """An estimate of the objective at its best feasible point; infinite without one."""
        point = self.report().surely_feasible
        return np.inf if point is None else point.f


class LocalSearch(ABC):
    """A search that runs from one start to a local optimum. It has ended when its report is no longer RUNNING."""

    revision: ClassVar[int]

    @classmethod
    @abstractmethod
    def begin(cls, context: Context, point: Evaluation, radius: float, warm: WarmStart) -> Self:
        """Return a search at `point`, with that trust radius in scaled units."""

    @classmethod
    def first_probes(cls, context: Context, x: Floats, scales: Floats) -> Callable[[], Floats] | None:
        """Return a source of points for spare workers, while the start `x` is being evaluated."""
        return None

    @abstractmethod
    def step(self, context: Context, rival: float) -> Requests[None]:
        """Run one iteration. The search may give up once it cannot reach the objective value `rival`."""

    @abstractmethod
    def adopt(self, context: Context, point: Evaluation) -> bool:
        """Move to an external point if it is better. Return False if it calls for a new search instead."""

    def revise(self, context: Context, point: Evaluation) -> bool:
        """Take its own iterate anew, with other constraint values. Return False if that calls for a new search."""
        return False

    @abstractmethod
    def report(self) -> MethodReport: ...

    @property
    @abstractmethod
    def warm_start(self) -> WarmStart: ...


def proposal_batch(proposals: Iterable[Floats], fallback: Callable[[int], Floats]) -> Batch:
    """Return a batch that any result ends. Spare workers get later proposals, computed lazily, then `fallback(k)`."""
    computed: list[Floats] = []
    remaining = iter(proposals)

    def nth(_: int, k: int) -> Floats:
        with np.errstate(all="ignore"):
            computed.extend(islice(remaining, max(min(k + 1, MOST_PROPOSALS) - len(computed), 0)))
        return computed[k] if k < len(computed) else fallback(k)

    return Batch(nth(0, 0)[None], nth, MOST_PROPOSALS, candidate=True, impatient=True)


def single_batch(context: Context, x: Floats) -> Batch:
    """Return a batch for `x` that any result ends. Spare workers get random points."""
    space, scales = context.space, context.problem.first_scales
    return Batch(x[None], lambda _, k: space.anywhere(x, scales, context.rng(k)), 1, candidate=True, impatient=True)
