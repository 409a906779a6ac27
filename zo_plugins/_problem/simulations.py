"""What scenarios have shown: the result of one simulation, and a digest of all that were run at one point."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from .._backend import Floats, Indices, no_rows
from .._storage import durable
from .constraints import ConstraintFamily, ConstraintLayout, JoinedRows, by_distinct_names
from .estimates import Estimates
from .samples import Sample

Name = str | int

ANY_LIMIT = "any limit"  # names the share of a `may_fail` that is one number


def title_of(name: Name) -> str:
    return name if isinstance(name, str) else f"scenario {name}"


def shape_of(families: list[ConstraintFamily]) -> str:
    """Return the limits' names and shapes as one string, which is cheap to compare and to store."""
    return json.dumps([(family.name, family.shape) for family in families], separators=(",", ":"))


@lru_cache(maxsize=256)
def layout_of(shape: str) -> ConstraintLayout:
    return ConstraintLayout([ConstraintFamily(name, lengths) for name, lengths in json.loads(shape)])


def families_in(name: Name, shape: str) -> list[ConstraintFamily]:
    """Return a scenario's limits under the names that the user sees, such as `outage 7: flow`."""
    return [replace(family, name=f"{title_of(name)}: {family.name}") for family in layout_of(shape).families]


def reshaped(name: Name, then: str, now: str) -> ValueError:
    old, new = ({family.name: tuple(family.shape) for family in layout_of(shape).families} for shape in (then, now))
    return ValueError(
        f"The limits of {title_of(name)!r} changed shape, from {old} to {new}. simulate must return the same limits "
        "at every point; give -inf for one that does not apply."
    )


@durable("case set")
@dataclass(frozen=True)
class CaseSet:
    """The data of a `Scenarios` or, with a `confidence`, of a `Replications`, which counts as one case.

    Each name in `shares` makes a *group* of limits, and group 0 has the rest.
    """

    count: int
    fingerprint: int  # of the names
    share: float = 0.0  # of the scenarios in which group 0 may be broken
    shares: dict[str, float] = field(default_factory=dict)
    objective: str = "worst"
    confidence: float | None = None
    vectorized: bool = False

    @property
    def is_random(self) -> bool:
        return self.confidence is not None

    @property
    def risks(self) -> dict[int, float]:
        """The share that may be broken, for each group that has one."""
        return {group: share for group, share in enumerate((self.share, *self.shares.values())) if share}

    def title(self, group: int) -> str:
        return [ANY_LIMIT, *self.shares][group]

    @cached_property
    def allowed(self) -> list[int]:
        """For each group, the number of scenarios in which it may be broken."""
        return [math.floor(share * self.count * (1 + 1e-12)) for share in (self.share, *self.shares.values())]

    def groups(self, shape: str) -> Indices:
        """Return the group of each limit."""
        return _groups(tuple(self.shares), shape)


@lru_cache(maxsize=256)
def _groups(names: tuple[str, ...], shape: str) -> Indices:
    families = layout_of(shape).families
    own = [
        max((i * f"{f.name}.".startswith(f"{name}.") for i, name in enumerate(names, 1)), default=0) for f in families
    ]
    return np.repeat(np.array(own, np.int64), [family.rows for family in families])


@durable("simulation")
@dataclass(frozen=True, eq=False)
class Simulation:
    """One scenario or replication at one point. If it has a `cause` of failure, it has no values.

    A vectorized call's arrays have a row for each of its replications.
    """

    scenario: int  # its position among the cases, or the replication's number
    name: Name
    shape: str = "[]"
    values: Floats = field(default_factory=lambda: np.zeros(0))
    f: Floats = field(default_factory=lambda: np.zeros(0))  # the objectives, if it gives any
    cause: str | None = None

    @cached_property
    def largest(self) -> float:
        return np.inf if self.cause else float(self.values.max(initial=-np.inf))

    def by_group(self, cases: CaseSet, values: Floats) -> list[float]:
        """Return the largest of `values` in each group. A failure breaks them all."""
        if self.cause or not cases.shares:
            return [np.inf if self.cause else float(values.max(initial=-np.inf))] * len(cases.allowed)
        groups = cases.groups(self.shape)
        return [float(values.max(initial=-np.inf, where=groups == group)) for group in range(len(cases.allowed))]


@durable("digest")
@dataclass(frozen=True, eq=False)
class Digest:
    """The simulations of one `Scenarios` at one point. It keeps those that the search wanted, and the tightest."""

    cases: CaseSet
    kept: list[Simulation]
    count: int  # of the scenarios that were run
    largest: float  # of the values that `may_fail` does not cover: a lower bound until all have run
    f: Floats  # the worst or the mean objectives so far
    broken: list[Name]
    calls: int = 0  # of `simulate`, which returned so many `values`
    values: int = 0
    # For the ranking alone, which then drops them:
    scored: Indices = field(default_factory=no_rows)
    scores: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    position: int = 0  # how far the cycle through all scenarios has come
    sample: Sample | None = None  # of a `Replications`, whose `kept` holds at most a failure

    @property
    def complete(self) -> bool:
        """Whether all the scenarios have run, or the replications have passed their test."""
        return bool(self.sample and self.sample.shown) if self.cases.is_random else self.count == self.cases.count

    @property
    def examples(self) -> list[Simulation]:
        """Simulations that show the shapes of its limits."""
        if self.sample is None or self.largest == np.inf:
            return self.kept
        return [Simulation(0, "the replications", self.sample.shape)]

    @cached_property
    def by_scenario(self) -> dict[int, Simulation]:
        return {each.scenario: each for each in self.kept}

    def unscored(self) -> "Digest":
        if self.sample is not None and self.sample.reference is not None:
            return replace(self, sample=replace(self.sample, reference=None))
        return replace(self, scored=no_rows(), scores=np.zeros((0, 0))) if len(self.scored) else self


@durable("simulations")
@dataclass(frozen=True, eq=False)
class Simulations:
    """A point's digest for each `Scenarios` of the problem, as far as they were run."""

    digests: list[Digest]
    complete: bool  # whether every scenario of the problem has run
    others: float = -np.inf  # the largest of the constraints that belong to no scenario
    f: float = np.nan  # the point's true objective, or its first
    guessed: bool = False  # whether the search sees other values than the members would give it here now

    @property
    def largest(self) -> float:
        return max([self.others, *(digest.largest for digest in self.digests)])

    @property
    def kept(self) -> list[Simulation]:
        return [each for digest in self.digests for each in digest.kept]

    @property
    def samples(self) -> list[Sample]:
        return [digest.sample for digest in self.digests if digest.sample is not None]

    @property
    def estimates(self) -> Estimates | None:
        return Estimates.joined([sample.estimates for sample in self.samples])

    @property
    def pessimistic_f(self) -> float:
        """The objective plus two standard errors, so that a small sample does not win by luck."""
        return self.f + 2 * sum(sample.doubt for sample in self.samples)

    @property
    def is_outdated(self) -> bool:
        """Whether a new evaluation of the point would run other replications."""
        return self.guessed and bool(self.samples)

    @property
    def cause(self) -> str | None:
        """Name a scenario that has failed."""
        failed = next((each for each in self.kept if each.cause), None)
        return None if failed is None else f"{title_of(failed.name)!r} failed: {failed.cause}"

    @property
    def worst(self) -> str | None:
        """The name of the largest limit that is kept, or of a scenario that has failed."""
        each = max(self.kept, key=lambda each: each.largest, default=None)
        if (found := self.estimates) is not None and (each is None or each.largest < self.largest):
            return found.names[int(np.argmax(found.mean - found.limit))]
        if each is None or not len(each.values):
            return None if each is None else title_of(each.name)
        return ConstraintLayout(families_in(each.name, each.shape)).name(int(each.values.argmax()))

    def by_name(self) -> dict[str, Floats]:
        """Return the limits that are kept, each in its own shape."""
        found = (JoinedRows(ConstraintLayout(families_in(each.name, each.shape)), each.values) for each in self.kept)
        return by_distinct_names([*(pair for rows in found for pair in rows.items()), *self._estimated()])

    def _estimated(self) -> Iterator[tuple[str, Floats]]:
        """Yield a large sample's limits: the mean of each that holds in the mean, and each share less `may_fail`."""
        for digest in self.digests:
            if (sample := digest.sample) is not None and (found := sample.estimates) is not None:
                cases, layout, values = digest.cases, layout_of(sample.shape), found.mean - found.limit
                groups = cases.groups(sample.shape)
                means = [f for f, first, _ in layout.spans() if f.rows and groups[first] not in cases.risks]
                risks = [ConstraintFamily(cases.title(group), []) for group in cases.risks]
                yield from JoinedRows(ConstraintLayout(means + risks), values).items()

    def summary(self) -> "Simulations":
        """Return a copy without the values."""
        digests = [replace(each.unscored(), kept=[one for one in each.kept if one.cause]) for each in self.digests]
        none = np.zeros(0)
        digests = [replace(d, sample=replace(d.sample, rows=none, errors=none)) if d.sample else d for d in digests]
        return replace(self, digests=digests)
