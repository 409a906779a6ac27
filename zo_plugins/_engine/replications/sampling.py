"""The replications of one `Replications` at one point: which to run next, and what they have shown."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import Floats, Indices
from ..._problem.estimates import Estimates
from ..._problem.replications import MOST_LIMITS
from ..._problem.samples import Reference, Sample
from ..._problem.simulations import CaseSet, Digest, Simulation, layout_of, reshaped
from ..._statistics.confidence import (
    LEAST_FOR_A_MEAN,
    UNSEEN,
    Tally,
    least_count,
    shares,
    standard_errors,
    upper_bounds,
)
from ..._statistics.transfer import choose_members, transfer_of
from ..._storage import disposable

_NUMBERS, _LEAST_KEPT, _MOST_KEPT = 2**15, 128, 4096  # a reference's table: its values, and the range of its rows
_FOLDED = 64  # results that are summed at once
_BLOCK = 1024  # replications in a vectorized call
_HOPELESS = 10  # failures beyond the successes, after which no more are run
_NAMED = 20
_SHARED = (6, 40)  # rows in each of two calls, and in both, beyond which constant ones are no accident


@disposable
@dataclass(frozen=True, eq=False)
class Rows:
    """Part of a table, with the number of each row's replication."""

    numbers: Indices
    table: Floats


@disposable
@dataclass
class Sampling:
    """It runs the members of `reference` or, if it has a `size`, so many fresh replications from `first` on."""

    cases: CaseSet
    reference: Reference | None
    retries: int = 0  # of a failed replication
    first: int = 0
    size: int = 0
    members: int = 0  # to choose among the fresh ones
    wager: float = 0.0  # as in `Sample`
    # The progress.
    begun: int = 0
    out: dict[int, int] = field(default_factory=dict)  # begun and not ended; and when
    again: list[int] = field(default_factory=list)
    tries: dict[int, int] = field(default_factory=dict)
    # The findings.
    count: int = 0
    calls: int = 0
    values: int = 0
    failed: int = 0
    failure: Simulation | None = None  # the first
    example: Simulation | None = None  # the first success
    waiting: list[Simulation] = field(default_factory=list)
    kept: list[Rows] = field(default_factory=list)
    tally: Tally | None = None
    broken: list[int] = field(default_factory=list)  # successes that break each group with a share

    @property
    def total(self) -> int:
        return self.size or len(self.reference.members if self.reference else ())

    @property
    def queued(self) -> int:
        return self.total - self.begun

    @property
    def running(self) -> int:
        return sum(max(self.size_at(number), 1) for number in self.out)

    @property
    def has_failed(self) -> bool:
        """Whether too many have failed for an estimate. A mean needs every member."""
        if self.size or not self.failed or self.reference is None:
            return 2 * self.failed > self.count + _HOPELESS * (self.count < self.total)
        return 2 * self.failed > self.total or bool(transfer_of(self.reference, self.cases).in_the_mean.any())

    def size_at(self, number: int) -> int:
        """Return how many replications the call from that number on has; 0 if it is not vectorized."""
        if not self.cases.vectorized or not self.size:
            return self.cases.vectorized * (self.reference.block if self.reference else 0)
        return min(self.members if number == self.first else _BLOCK, self.first + self.size - number)

    def next(self) -> int | None:
        """Return the number of the replication that is wanted now, if any."""
        if self.has_failed or not (self.again or self.queued > 0):
            return None
        if self.again or self.size or self.reference is None:
            return self.again[0] if self.again else self.first + self.begun
        return self.reference.basis if self.cases.vectorized else int(self.reference.members[self.begun])

    def begin(self, number: int, time: int = 0) -> None:
        self.out[number] = time
        if self.again and self.again[0] == number:
            del self.again[0]
        else:
            self.begun += max(self.size_at(number), 1)

    def lose(self, number: int) -> None:
        del self.out[number]
        self.again.append(number)

    def take(self, each: Simulation) -> None:
        number, size = each.scenario, max(self.size_at(each.scenario), 1)
        if number in self.again:  # it was given up for lost
            self.again.remove(number)
        elif self.out.pop(number, None) is None:
            return
        self.calls, self.values = self.calls + size, self.values + each.values.size
        if each.cause and self.tries.get(number, 0) < self.retries:
            self.tries[number] = self.tries.get(number, 0) + 1
            self.again.append(number)
            return
        self.tries.pop(number, None)
        failed = size if each.cause else int(np.isnan(_table_of(each)).any(axis=1).sum()) if size > 1 else 0
        self.count, self.failed = self.count + size, self.failed + failed
        if failed and self.failure is None:
            self.failure = each if each.cause else Simulation(number, each.name, cause="its call gave NaN or infinity")
        if not each.cause:
            self._check(each)
            self.waiting.append(each)
            if len(self.waiting) * size >= _FOLDED:
                self._fold()

    def _check(self, each: Simulation) -> None:
        if (known := self.example) is not None:
            if each.shape != known.shape:
                raise reshaped(each.name, known.shape, each.shape)
            if (now := each.f.shape[-1]) != known.f.shape[-1]:
                raise ValueError(f"{each.name!r} gave {now} objectives, and others {known.f.shape[-1]}.")
            return _check_draws(_table_of(known), _table_of(each))
        layout, groups = layout_of(each.shape), self.cases.groups(each.shape)
        if layout.dense_rows > MOST_LIMITS:
            raise ValueError(f"A replication can have {MOST_LIMITS:,} limits, and this one has {layout.dense_rows:,}.")
        for group in (group for group in self.cases.risks if group not in groups):
            subject = f"names {self.cases.title(group)!r}" if group else "is given"
            names = [family.name for family in layout.families][:_NAMED]
            raise ValueError(f"may_fail {subject}, but simulate returns {f'only {names}' if names else 'no limits'}.")
        self.example, self.broken = each, [0] * len(self.cases.risks)

    def _fold(self) -> None:
        if not self.waiting or self.example is None:
            return
        tables, self.waiting, numbers = [*map(_table_of, self.waiting)], [], [each.scenario for each in self.waiting]
        places = np.concatenate([number + np.arange(len(table)) for number, table in zip(numbers, tables, strict=True)])
        table, groups = np.concatenate(tables), self.cases.groups(self.example.shape)
        kept = ~np.isnan(table).any(axis=1)
        if self.size:
            self.tally, positive = Tally.of(table, self.tally), table[:, table.shape[1] - len(groups) :] > 0
            found = (int(positive[:, groups == group].any(axis=1).sum()) for group in self.cases.risks)
            self.broken = [old + new for old, new in zip(self.broken, found, strict=True)]
            rows = np.clip(_NUMBERS // max(table.shape[1], 1), _LEAST_KEPT, _MOST_KEPT) if self.cases.risks else 0
            kept &= places < self.first + max(rows, self.members + _HOPELESS)
        if kept.any():
            self.kept.append(Rows(places[kept], table[kept]))

    def digest(self) -> Digest:
        self._fold()
        failures, counts = [self.failure] if self.failure else [], (self.calls, self.values)
        if self.example is None or not self.kept or self.has_failed or self.count < self.total:
            blank = Sample(0, "[]", np.zeros(0), np.zeros(0), failed=self.failed, wager=self.wager)
            return Digest(self.cases, failures, self.count, np.inf, np.zeros(0), [], *counts, sample=blank)
        numbers, table = (np.concatenate(part) for part in zip(*((r.numbers, r.table) for r in self.kept), strict=True))
        order, shape = np.argsort(numbers), self.example.shape
        f, largest, sample = (self._fresh if self.size else self._of_members)(shape, numbers[order], table[order])
        return Digest(self.cases, failures, self.count, largest, f, [], *counts, sample=sample)

    def _of_members(self, shape: str, numbers: Indices, table: Floats) -> tuple[Floats, float, Sample]:
        reference, objectives = self.reference, table.shape[1] - len(self.cases.groups(shape))
        if reference is None or (reference.shape, len(reference.means)) != (shape, table.shape[1]):
            return table[:, :objectives].mean(axis=0), 0.0, Sample(0, shape, np.zeros(0), np.zeros(0))  # it has changed
        now, transfer = np.full(reference.base.shape, np.nan), transfer_of(reference, self.cases)
        now[np.isin(reference.members, numbers)] = table[np.isin(numbers, reference.members)]
        f, rows, errors = transfer.predict(now)
        return f, transfer.excess(rows), Sample(reference.basis, shape, rows, errors)

    def _fresh(self, shape: str, numbers: Indices, table: Floats) -> tuple[Floats, float, Sample]:
        assert self.tally is not None
        cases, groups, width = self.cases, self.cases.groups(shape), table.shape[1]
        objectives, in_the_mean = width - len(groups), np.flatnonzero(~np.isin(groups, list(cases.risks)))
        columns = self.tally.estimates([""] * objectives + layout_of(shape).row_names, np.zeros(width))
        broken, titles = np.array(self.broken, float) + self.failed, [*map(cases.title, cases.risks)]
        risks = shares(titles, broken, self.count, np.array([*cases.risks.values()]))
        means = self._with_rare_values(columns[objectives + in_the_mean])
        found = Estimates.joined([means, risks]) or means
        if cases.vectorized:  # only a whole call can be repeated
            places = np.flatnonzero(numbers < self.first + self.members)
            weights = np.full(len(places), 1 / max(len(places), 1))
        else:
            places, weights = choose_members(cases, shape, table, columns.spread, risks.mean, self.members)
        whole = self.first, shape, self.count, self.calls / self.count, columns.mean, columns.spread
        members = numbers[places], places, weights, table[places], min(self.members, self.size)
        reference = Reference(*whole, table[: len(table) * bool(cases.risks)], *members, found)
        f, rows, errors = transfer_of(reference, cases).predict(reference.base)
        # A mean is unknown if any replication has failed.
        testable = self.wager > 0 and not (len(in_the_mean) and (self.failed or self.count < LEAST_FOR_A_MEAN))
        level = self.wager * (1 - (cases.confidence or 0.0))
        testable = testable and (self.count >= least_count(UNSEEN, level) or not self._is_silent(means))
        bounds = upper_bounds(found, level) if testable else np.inf
        shown, doubt = bool(testable and np.all(bounds <= found.limit)), standard_errors(columns)[: min(objectives, 1)]
        largest = float(((bounds if shown else found.mean) - found.limit).max(initial=-np.inf))
        test = float(doubt.sum()), found, self.failed, self.wager, shown, reference
        return f, largest, Sample(self.first, shape, rows, errors, *test)

    def _is_silent(self, found: Estimates) -> bool:
        """Whether a limit has varied neither in this sample nor with the point, and so may hang on a rare event."""
        old = None if self.reference is None else self.reference.estimates.low[: len(found.names)]
        same = old is None or len(old) != len(found.names) or old == found.mean
        return bool(((found.spread == 0) & (found.count > 0) & same).any())

    def _with_rare_values(self, found: Estimates) -> Estimates:
        """A limit that has varied before is not constant just because this sample missed its rare values."""
        if self.reference is None or (old := self.reference.estimates).names[: len(found.names)] != found.names:
            return found
        old = old[np.arange(len(found.names))]
        rare = (found.spread == 0) & (found.count > 0) & (old.high > old.low) & (old.low == found.mean)
        return replace(found, high=np.where(rare, old.high, found.high), binary=found.binary | rare)


def _check_draws(first: Floats, second: Floats) -> None:
    """Refuse two vectorized calls at one point in which an output is random, but shared by all the rows."""
    if min(len(first), len(second)) >= _SHARED[0] and len(first) + len(second) >= _SHARED[1]:
        shared = (first == first[0]).all(axis=0) & (second == second[0]).all(axis=0)
        if (shared & (first[0] != second[0])).any():
            raise ValueError(
                "With vectorized=True, each row is a replication of its own, but simulate gave all rows the same "
                "random value. Draw one for each row, as in rng.normal(size=len(x))."
            )


def _table_of(each: Simulation) -> Floats:
    return np.atleast_2d(np.concatenate([each.f, each.values], axis=-1))
