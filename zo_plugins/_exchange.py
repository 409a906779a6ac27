"""What a method and the solver hand to each other."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from ._backend import Array, Backend, Floats, Indices, Mask
from ._plain import stored
from ._space import Space

LARGEST_VALUE = 1e100  # beyond this, products overflow; such a value marks a failed evaluation
RUNAWAY = 1e12  # in first scales: a feasible search that has come this far has no lower limit


def no_rows() -> Indices:
    return np.zeros(0, np.int64)


class Status(IntEnum):
    CONVERGED = 0
    BUDGET = 1
    NOISE = 2
    INFEASIBLE = 3
    UNBOUNDED = 4
    FAILING = 5
    STALLED = 6
    SOFT = 7
    STOPPED = 99  # SciPy's number for a callback's StopIteration


@stored
@dataclass(frozen=True, eq=False)
class Evaluation:
    """One successful evaluation, or the mean of several at one point."""

    x: Floats
    y: Array  # f, the whole-vector rows, then the indexed rows that were queried
    f: float
    worst: float  # the largest constraint value known here
    checked: bool = True  # whether that covers every constraint, and f all the data
    tag: int = -1  # which evaluation or trial this was
    repeats: int = 1
    inactive: Mask | None = None  # conditional variables that the user's function did not read
    sampled: bool = False  # whether f is the mean over only a batch of the data

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.worst, 0.0), self.f


@dataclass(frozen=True)
class Batch:
    """Points that a method needs before it can go on. Each fills a slot.

    `variant(slot, k)`, for k >= 1, is a different point that would serve as well. Variants replace a point that
    failed or whose worker is slow, so nobody waits and no point is handed out twice.
    """

    points: Floats
    variant: Callable[[int, int], Floats]
    patience: int = 3  # failures after which a slot stays empty
    candidate: bool = False  # whether the first slot could hold the answer, rather than a probe
    rows: Indices | None = None  # indexed constraints to query at each point
    data: Indices | None = None  # the terms of a finite sum to evaluate; None for all
    ahead: Callable[[], Floats] | None = None  # points that will probably be needed next, for spare workers


@stored
@dataclass(frozen=True)
class Answer:
    results: list[list[Evaluation]]  # by slot, in the order of the variants
    spare: int  # results that came in beyond one for each slot
    fingerprint: int  # of the batch's points, so that a replay notices when it has gone another way

    def first(self) -> list[Evaluation | None]:
        return [slot[0] if slot else None for slot in self.results]


T = TypeVar("T")
Asking: TypeAlias = Generator[Batch, Answer, T]


@stored
@dataclass(frozen=True)
class Audit:
    """What a stretch of a pass over the indexed constraints found."""

    rows: Indices  # the worst first, then a few other violators
    values: Floats
    violators: int
    length: int


class Oracle(Protocol):
    """The indexed constraints, as a method sees them."""

    @property
    def m(self) -> int: ...

    def query(self, points: Floats, rows: Indices) -> Array:
        """Values of `rows`, one line for each point."""

    def audit(self, at: Evaluation, start: int, least: int, most: int, keep: int) -> Audit:
        """Check `least` rows from position `start`, and go on to `most` while none is violated."""


@stored
@dataclass(frozen=True)
class Duals:
    """The rows with weight in p, and their multipliers in the units of f and c."""

    rows: Indices = field(default_factory=no_rows)
    p: Floats = field(default_factory=lambda: np.zeros(0))
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))
    values: Floats = field(default_factory=lambda: np.zeros(0))


@stored
@dataclass(frozen=True)
class Outcome:
    """Where a method stands, and why."""

    status: int = Status.BUDGET  # BUDGET while it is still moving
    iterate: Evaluation | None = None
    duals: Duals = field(default_factory=Duals)
    kkt: list[float] | None = None  # the three residuals of Proposition 1
    noisy: bool = False  # if so, a lucky evaluation proves nothing and only `trusted` counts as feasible
    trusted: Evaluation | None = None
    notes: list[str] = field(default_factory=list)  # keys of the remarks in `_report`


@stored
@dataclass(frozen=True)
class News:
    """What the solver learned, before an iteration began, from points that the method had not asked for."""

    record: Evaluation | None = None  # the best point so far, if it was one of them
    strays: list[Evaluation] = field(default_factory=list)  # without their `y`
    best: Evaluation | None = None  # the best point so far, whoever asked for it


@dataclass(frozen=True)
class Context:
    """Everything that one iteration may depend on, apart from the method's own state and the answers."""

    space: Space
    backend: Backend
    start: Floats
    seed: list[int]
    news: News
    oracle: Oracle | None
    data_size: int | None
    tol: float | None
    restarts: bool  # whether the run goes on for as long as it is asked

    def rng(self, *purpose: int) -> np.random.Generator:
        """A stream that depends only on the seed, the iteration and `purpose`."""
        return np.random.default_rng([*self.seed, *purpose])


class Method(Protocol):
    """A method's state. `iterate` must be repeatable: the solver restores it by replaying the answers."""

    @property
    def finished(self) -> bool:
        """Whether a run without restarts should stop."""

    def iterate(self, context: Context) -> Asking[None]: ...

    def outcome(self) -> Outcome: ...

    def settings(self) -> dict[str, Any]:
        """The options in use, defaults included."""
