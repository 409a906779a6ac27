"""The interface between a method and the engine."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum, StrEnum
from typing import ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np

from ..._backend import Array, Backend, Floats, Indices, Mask, finite_or_zero, no_rows
from ..._problem.evaluation import Evaluation
from ..._problem.known import Region
from ..._problem.problem import Problem
from ..._problem.repeats import movable
from ..._problem.space import Space
from ..._statistics import REPLICATION_STEP, FeasibilityTest
from ..._storage import disposable, durable

_NUMBERS_IN_A_HISTORY, _LONGEST_IN_A_HISTORY = 2**20, 10_000  # 8 MB; a study does not store much longer vectors
_DIVERGED = 1e12  # in scaled units


def history_length(dimension: int) -> int:
    """Return how many of the latest evaluations a local model needs: two rounds of points, and a few more."""
    return 2 * dimension + 24


def keeps_history(dimension: int, constraints: int) -> bool:
    """Whether the archive keeps all the dense constraint values of those evaluations, for one objective."""
    return constraints <= min(_NUMBERS_IN_A_HISTORY // history_length(dimension), _LONGEST_IN_A_HISTORY)


class Status(IntEnum):
    """Why a search has ended. The names and numbers are public: docs/results.md explains them."""

    RUNNING = -1  # internal: a result says BUDGET, since whoever asks for one has stopped the search
    CONVERGED = 0
    BUDGET = 1
    NOISE = 2
    INFEASIBLE = 3
    UNBOUNDED = 4
    FAILING = 5
    STALLED = 6
    SOFT = 7
    CERTIFIED = 8  # this and the next come from `certify`
    UNCERTIFIED = 9
    STOPPED = 99  # SciPy's number for a callback's StopIteration


class Diagnosis(StrEnum):
    """A property of the user's functions that a search has detected."""

    ROUGH = "rough"  # values are noisy, rounded or stepped
    KINK = "kink"
    FLAT_VIOLATION = "flat violation"  # a violated constraint had a zero gradient
    IMPLICIT_EQUALITY = "implicit equality"  # two constraints leave no room between them
    HIDDEN_CONSTRAINT = "hidden constraint"  # evaluations fail just beyond the iterate
    OUTLIERS = "outliers"  # a second evaluation has shown a value to be far off
    NO_BETTER_NEIGHBOUR = "no better neighbour"  # on the integer grid
    BLOCKED_STEP = "blocked step"  # a neighbour would be better, but a constraint forbids it


@durable("culprit")
@dataclass(frozen=True)
class Culprit:
    """The output that a diagnosis is about."""

    diagnosis: Diagnosis
    output: int
    gain: float = 0.0  # the decrease in f that a blocked step would bring
    excess: float = 0.0  # the constraint's value after it


@durable("duals")
@dataclass(frozen=True)
class Duals:
    """The constraints that matter at a point: their dual weights p, multipliers (in units of f / c) and values.

    p is proportional to the multipliers of the scaled constraints. It is NaN for a constraint that has no dual weight.
    """

    rows: Indices = field(default_factory=no_rows)
    p: Floats = field(default_factory=lambda: np.zeros(0))
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))
    values: Floats = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def unweighted(cls, rows: Indices, values: Floats, multipliers: Floats | None = None) -> "Duals":
        multipliers = np.zeros(len(rows)) if multipliers is None else multipliers
        return cls(rows, np.full(len(rows), np.nan), multipliers, values)

    def __getitem__(self, which: Indices | Mask) -> "Duals":
        return Duals(self.rows[which], self.p[which], self.multipliers[which], self.values[which])

    def __add__(self, other: "Duals") -> "Duals":
        return Duals(*(np.r_[getattr(self, each.name), getattr(other, each.name)] for each in fields(self)))

    @property
    def complementarity(self) -> float:
        """The third residual of Proposition 1."""
        return float(np.sum((self.multipliers * finite_or_zero(self.values)) ** 2))


@durable("report")
@dataclass(frozen=True)
class MethodReport:
    """A method's status and its evidence: all that a result needs. It is kept even if the method's state is dropped."""

    status: Status = Status.RUNNING
    iterate: Evaluation | None = None
    duals: Duals = field(default_factory=Duals)
    kkt: list[float] | None = None  # the three residuals of Proposition 1
    noisy: bool = False  # if so, a lucky evaluation proves nothing and only `surely_feasible` counts as feasible
    surely_feasible: Evaluation | None = None
    diagnoses: list[Diagnosis] = field(default_factory=list)
    options: dict[str, float] = field(default_factory=dict)  # those in use, defaults included
    culprits: list[Culprit] = field(default_factory=list)
    search: str | None = None  # the one that has found the answer, if the method has several

    @property
    def rough(self) -> bool:
        return self.noisy or Diagnosis.ROUGH in self.diagnoses


@dataclass(frozen=True)
class Batch:
    """Points that a method needs before it can go on. Each fills a slot.

    `substitute(slot, k)`, for k >= 1, is a different point that would serve as well. Substitutes replace a point that
    failed or whose worker is slow, so nobody waits and no point is handed out twice.
    """

    points: Floats
    substitute: Callable[[int, int], Floats]
    max_failures: int  # after which a slot stays empty
    candidate: bool = False  # whether the first slot could hold the answer, rather than a probe
    rows: Indices | None = None  # indexed constraints to query at each point
    kept: Indices | None = None  # the dense constraints that the results must hold, in this order; None for all
    data: Indices | None = None  # the terms of a finite sum to evaluate; None for all
    speculative: Callable[[], Floats] | None = None  # points that will probably be needed next, for spare workers
    fresh: bool = False  # whether a point that has been evaluated before is to be evaluated again
    impatient: bool = False  # whether any result ends it, for a method that reads its results in the archive
    precise: bool = False  # whether a pruned or displaced result ends it, so that another search can take over
    scales: Floats | None = None  # the metric in which a point is projected onto the known constraints
    allowed: bool = False  # whether the points need only meet the known constraints, and not lie on their equalities


@disposable
@dataclass(frozen=True)
class BatchResults:
    """The successful evaluations of a batch."""

    by_slot: list[list[Evaluation]]  # the point that was asked for first, then its substitutes
    fingerprint: int  # of the batch's points, so that a replay notices if it diverges
    spoiled: bool = False  # whether a `precise` batch has ended early

    def first(self) -> list[Evaluation | None]:
        return [slot[0] if slot else None for slot in self.by_slot]


T = TypeVar("T")
# Part of a method: `value = yield from part()` asks for points on the way, and then returns a T.
Requests: TypeAlias = Generator[Batch, BatchResults, T]


@disposable
@dataclass(frozen=True)
class ScanResult:
    """The findings of a partial scan of the indexed constraints."""

    rows: Indices  # the worst first, then a few other violators
    values: Floats
    violators: int
    length: int


class IndexedOracle(Protocol):
    """The indexed constraints, as a method sees them."""

    @property
    def m(self) -> int: ...

    def query(self, points: Floats, rows: Indices) -> Array:
        """Return the values of those constraints, with one row per point."""

    def scan(self, at: Evaluation, start: int, least: int, most: int, keep: int) -> ScanResult:
        """Check `least` constraints from position `start`, and go on to `most` while none is violated."""

    def spare(self) -> float:
        """Return the number of queries left in the budget."""


class DeviceOracle(Protocol):
    """The user's vectorized functions, for points that stay on the backend. Only `settle` waits for the device."""

    def steps(self, most: int, points: int, queries: int) -> Iterator[list[int]]:
        """Yield a seed for each iteration that the budgets allow, if each takes so many points and queries."""

    def evaluate(self, points: Array, data: Array | None, rows: Array | None) -> tuple[Array, Array | None]:
        """Return a row of outputs for each point, as for a `Batch`, and whether each has succeeded.

        That is None if all are presumed to have, which `settle` checks.
        """

    def query(self, points: Array, rows: Array) -> Array: ...

    def settle(self, wanted: dict[str, Array]) -> dict[str, Floats] | None:
        """Record the evaluations, and download `wanted`, with the last centre's log position added as "number".

        Return None if a value looks like a penalty or a presumption was wrong, so that the steps are not to be trusted.
        """


class Purpose(StrEnum):
    """Why a point was evaluated."""

    CANDIDATE = "candidate"  # the method hoped that it would be the answer
    PROBE = "probe"  # the method wanted to learn from it
    EXTERNAL = "unsolicited"  # external: the user's own point, a late result, or a spare worker's point
    CHECK = "check"  # an old point again, to see whether the function has changed
    IMPORTED = "imported"  # a row of the user's table of earlier runs


@durable("entry")
@dataclass(frozen=True)
class Entry:
    """One evaluation in the archive."""

    point: Evaluation  # a failure, or a summary once the archive has no room for its outputs
    purpose: Purpose
    key: int | None  # of the point that was handed out, which the user may have moved
    # Where some constraints were not observed: f; for a pruned trial, the f that it was heading for, or NaN.
    estimate: float | None = None
    forecast: Array | None = field(default=None, compare=False)  # a pruned trial's outputs, if it reported its limits
    forecast_largest: float = np.inf

    @property
    def expected(self) -> Evaluation | None:
        """The point for a model to learn from: as measured or as forecast. None if it has only an `estimate`."""
        if self.forecast is None or self.estimate is None:
            return self.point if self.estimate is None else None
        return replace(self.point, outputs=self.forecast, f=self.estimate, max_constraint=self.forecast_largest)


@disposable
@dataclass(frozen=True)
class ArchiveUpdate:
    """What the engine has learned, as of the start of an iteration."""

    best: Evaluation | None  # the incumbent, whoever asked for it
    best_unsolicited: Evaluation | None  # set once, when an external point becomes the one to beat
    arrivals: int  # how many of the archive's last entries came since the previous iteration began
    pending: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # the latest points that are being evaluated
    workers: int = 1
    front: int = 0  # how many of the archive's points were on the Pareto front
    displaced: bool = False  # whether points are being run only roughly as asked, which spoils narrow probes
    recomposed: bool = False  # whether the archive's points have other constraint values now, as scenarios come and go
    revised: bool = False  # whether that has changed the problem, so that a search must look at its own point again


@dataclass(frozen=True)
class Context:
    """Everything that one iteration may depend on, apart from the method's own state and the results."""

    problem: Problem
    backend: Backend
    seed: list[int]
    archive: Sequence[Entry]  # as it was when the iteration began, oldest first
    news: ArchiveUpdate
    oracle: IndexedOracle | None
    feasibility: FeasibilityTest  # on the archive; it also holds the noise that the replications there show
    tol: float | None
    restarts: bool  # whether the run goes on for as long as it is asked
    portfolio: bool = False  # whether the user has left the choice of a search to the method
    startup: int | None = None  # points that the user wants spread over the box before any model
    absolute: bool = False  # whether `tol` is in the units of f
    known: Region | None = None
    known_rows: Indices = field(default_factory=no_rows)  # the known constraints' numbers, once a point succeeded
    front: Sequence[Evaluation] = ()  # for several objectives, as it was when the iteration began

    @property
    def space(self) -> Space:
        return self.problem.space

    @property
    def arrivals(self) -> Sequence[Entry]:
        """The entries that have come since the previous iteration."""
        return self.archive[len(self.archive) - self.news.arrivals :]

    def has_diverged(self, x: Floats, scales: Floats | float = 0.0) -> bool:
        """Whether `x` is so far from the start that a feasible point there shows the problem to be unbounded."""
        scales = np.maximum(np.maximum(self.problem.first_scales, scales), 1.0)  # a tiny start gives tiny scales
        return bool((np.abs(x - self.problem.start) > _DIVERGED * scales).any())

    def replication(self, point: Evaluation, rng: np.random.Generator) -> Floats | None:
        """Return a point that replicates `point`. An exact copy is left to the engine's checks, where there are any."""
        free = movable(point, self.space)
        x = self.space.beside(point.x, REPLICATION_STEP * self.problem.first_scales * free, rng)
        return x if free.any() or not self.restarts else None

    def unwanted_gain(self, f: float) -> float:
        """Return the decrease from `f` that the user's `tol` declares negligible."""
        return (self.tol or 0.0) * (1.0 if self.absolute else abs(f))

    def is_admitted(self, x: Floats) -> bool:
        return self.known is None or self.known.admits(x)

    def admitted(self, x: Floats) -> Floats:
        """Return the point that would be evaluated in place of `x`, under the known constraints."""
        return x if self.known is None else self.known.admitted(x)

    def rng(self, *purpose: int) -> np.random.Generator:
        """Return a generator that depends only on the seed, the iteration and `purpose`."""
        return np.random.default_rng([*self.seed, *purpose])


class Handover(NamedTuple):
    """What a new state of a method gets from the run so far."""

    start: Floats
    ratio: Floats | float = 1.0  # of the new coordinates' lengths to the old
    first_points: Sequence[Floats] = ()  # good points of an earlier function, which are worth evaluating again
    same_function: bool = True
    options: Mapping[str, float] = {}  # defaults that were derived earlier, and must not change


class Method(Protocol):
    """A method's state. `iterate` must be repeatable: the engine restores it by replaying the results."""

    # Raise it with any change to a disposable record that the method's state holds, or to the points that it asks for.
    revision: ClassVar[int]

    @property
    def finished(self) -> bool:
        """Whether a run without restarts should stop."""

    def iterate(self, context: Context) -> Requests[None]: ...

    def report(self) -> MethodReport: ...

    def successor(self, handover: Handover) -> "Method":
        """Return a new state that goes on from this one, after a change of the problem or of the release."""


@runtime_checkable
class DeviceMethod(Protocol):
    """A method whose iterations mostly need no decision from the host."""

    def run_on(self, device: DeviceOracle, context: Context) -> None:
        """Do what `iterate` would, up to the next iteration that needs the host. An exception keeps those done."""
