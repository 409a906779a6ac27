"""A digest of the log: the counts, the incumbent, and a bounded number of evaluations for the searches to read."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice

import numpy as np

from .._backend import Backend, Floats
from .._methods.common.protocol import ArchiveUpdate, Entry, Purpose
from .._problem.evaluation import Evaluation
from .._storage import durable
from .front import Front
from .history import History

_LATEST = 192  # entries: about what a Gaussian process can use, at a cost to a checkpoint of a few milliseconds
_NUMBERS = 2**17  # 1 MB for the points' coordinates, and as much for their constraint values
# On a lattice the same points come up again, and each one that is still known saves an evaluation.
_LATEST_ON_LATTICE = 1024
_COORDINATES_ON_LATTICE = 2**20  # 8 MB: a round of probes at the default method's 1,000 variables
_NUMBERS_OF_A_ROUND = 2**25  # 268 MB
_NUMBERS_IN_FRONT = 2**20  # 8 MB
_STEPS_IN_A_MODEL = 24
_FIRST = 5  # entries that are always kept: under noise, they show that the start is feasible
_SAFE = 6  # older entries that are kept for being far inside the limits
_CAUSES = 8  # kinds of failure that are counted, since an exception's text may differ each time
_LATEST_PER_ELITE = 6  # a few good points outlive the rest, so that the archive is more than the last rounds of probes


@dataclass(frozen=True)
class Capacity:
    """How much of a run a list of entries may hold. It depends on d and m, never on the number of evaluations."""

    latest: int  # this many of the latest entries are always kept
    whole: int  # and this many of the latest keep their constraint values
    whole_in_front: int = 0  # likewise, of the points of a front

    @classmethod
    @lru_cache
    def of(cls, d: int, rows: int, *, lattice: bool, front: bool = False) -> "Capacity":
        latest, whole = max(min(_LATEST, _NUMBERS // d), 1), _NUMBERS // max(rows, 1)
        if lattice:  # the last round of probes and its step can be used again
            latest = max(min(_LATEST_ON_LATTICE, _COORDINATES_ON_LATTICE // d), 1)
            whole = max(whole, cls.of_a_round(d, rows))
        if front:  # its local models are fitted to a round of probes and the steps since
            needed = 2 * d + _STEPS_IN_A_MODEL
            latest, whole = max(latest, needed), max(whole, min(needed, _NUMBERS_OF_A_ROUND // max(rows, 1)))
        return cls(latest, whole, _NUMBERS_IN_FRONT // max(rows, 1))

    @staticmethod
    def of_a_round(d: int, rows: int) -> int:
        """Whole evaluations that may be held for a round of probes and its step."""
        return min(d + 2, _NUMBERS_OF_A_ROUND // max(rows, 1))

    def unselected(self, entries: list[Entry]) -> list[Evaluation]:
        """Return the complete evaluations that were kept whatever their values. The others are a biased sample."""
        kept = entries[:_FIRST] + entries[_FIRST:][-self.latest :]
        return [e.point for e in kept if e.estimate is None and not (e.point.failed or e.point.sampled)]

    def fit(self, entries: list[Entry]) -> list[Entry]:
        """The latest entries, after the best of the older ones that were not probes."""
        elite = self.latest // _LATEST_PER_ELITE
        if len(entries) > self.latest + 3 * elite:  # the slack spares a sort at each evaluation
            older = [i for i, entry in enumerate(entries[: -self.latest]) if entry.purpose != Purpose.PROBE]
            best = sorted(older, key=lambda i: entries[i].point.rank)[:elite]
            kept = {*range(min(_FIRST, elite)), *best, *_safest(entries, older)}
            entries = [entries[i] for i in sorted(kept)] + entries[-self.latest :]
        summarized = len(entries) - self.whole
        if summarized <= 0:
            return entries
        return [
            entry if entry.point.outputs is None else replace(entry, point=entry.point.summary())
            for entry in entries[:summarized]
        ] + entries[summarized:]


def _safest(entries: list[Entry], among: list[int]) -> list[int]:
    """Return a few feasible entries that trade the objective for room inside the limits: under noise, the best fail."""
    ladder: list[int] = []
    room = 0.0
    for i in sorted(among, key=lambda i: entries[i].point.f):
        if -np.inf < entries[i].point.max_constraint < room and entries[i].point.fully_checked:
            ladder, room = [*ladder, i], entries[i].point.max_constraint
    return ladder[:: -(len(ladder) // _SAFE + 1)]


def _is_pruned(entry: Entry) -> bool:
    return entry.estimate is not None and entry.point.failed


@durable("counts")
@dataclass
class Counts:
    """The work done so far, under SciPy's names."""

    nit: int = 0
    nfev: int = 0
    nfail: int = 0
    ncev: int = 0  # scalar constraint values
    failures_in_a_row: int = 0
    set_aside: int = 0  # values that looked like penalties
    renewed_at: int = 0  # `nfev` at the last change of the function or the arguments: a budget counts from there


@durable("outline")
@dataclass(frozen=True)
class Outline:
    """Stands for an archive's entries where their values are stored elsewhere, as in the trials of a study."""

    source_ids: list[int]
    purposes: list[Purpose]
    whole: list[bool]  # which have their constraint values
    arrivals: int  # how many of the last are arrivals
    front: list[int] = field(default_factory=list)  # its `source_id`s
    slimmed: int = 0  # as in `Front`
    failed: list[int] = field(default_factory=list)  # the `source_id`s of those that stand as failures


@durable("archive")
@dataclass
class Archive:
    """What the log amounts to under the present rules. It outlives any method's state.

    A method must see the same entries when its iteration is replayed. So new ones wait in `arrivals`, and `entries`
    changes only when an iteration begins.
    """

    counts: Counts = field(default_factory=Counts)
    history: History = field(default_factory=History)
    best: Evaluation | None = None  # the incumbent: the best point at which every constraint was checked
    best_unchecked: Evaluation | None = None
    best_unsolicited: Evaluation | None = None  # until the method has been told of it
    first: Evaluation | None = None  # a summary of the first success
    sample: Floats | None = None  # lines of (indexed row, value), from the full pass at `best`
    entries: list[Entry] = field(default_factory=list)
    arrivals: list[Entry] = field(default_factory=list)
    causes: dict[str, int] = field(default_factory=dict)  # of the failures, in words, and how often each was seen
    struck: list[int] = field(default_factory=list)  # the `source_id`s of values that a check has refuted
    front: Front = field(default_factory=Front)  # empty for one objective
    epochs: list[int] = field(default_factory=list)  # for each change of the function, the first `source_id` after it
    passes: dict[int, float] = field(default_factory=dict)  # by `source_id`: the largest constraint after a full pass

    @property
    def since(self) -> int:
        """The first `source_id` that the present function has given."""
        return self.epochs[-1] if self.epochs else 0

    @property
    def leader(self) -> Evaluation | None:
        """The point to beat."""
        return self.best or self.best_unchecked

    @property
    def all_entries(self) -> list[Entry]:
        return self.entries + self.arrivals

    def latest(self, count: int) -> Iterator[Evaluation]:
        """The latest first."""
        return (entry.point for entry in islice(chain(reversed(self.arrivals), reversed(self.entries)), count))

    def points(self) -> list[Evaluation]:
        """The successful ones, oldest first."""
        return [entry.point for entry in chain(self.entries, self.arrivals) if not entry.point.failed]

    def counting(self) -> list[Evaluation]:
        """Those that may be the answer: fully checked, and not refuted."""
        struck = set(self.struck)
        return [point for point in self.points() if point.fully_checked and point.source_id not in struck]

    def runner_up(self, answer: Evaluation, before: int) -> Evaluation | None:
        """The best other point whose `source_id` is below `before`. Checks are left out: they are today's."""
        entries = (entry for entry in chain(self.entries, self.arrivals) if entry.purpose != Purpose.CHECK)
        others = [entry.point for entry in entries if not (entry.point.failed or entry.point.sampled)]
        out = {answer.source_id, *self.struck}
        earlier = [point for point in others if point.source_id < before and point.source_id not in out]
        return min(earlier, key=lambda point: point.rank, default=None)

    def note_cause(self, cause: str, count: int = 1) -> None:
        if cause in self.causes or len(self.causes) < _CAUSES:
            self.causes[cause] = self.causes.get(cause, 0) + count

    def note_failures(self, cause: str, count: int) -> None:
        """Of evaluations that get no entries."""
        self.counts.nfev += count
        self.counts.nfail += count
        self.counts.failures_in_a_row += count
        self.note_cause(cause, count)

    def note_late_failure(self, cause: str) -> None:
        """Of an evaluation that was added as a success."""
        self.counts.nfail += 1
        self.note_cause(cause)

    def strike(self, source_ids: list[int]) -> None:
        """Stop counting evaluations that have proved wrong. They stay in the entries, which a replay may be reading."""
        self.struck = sorted({*self.struck, *source_ids})
        if self.best is not None and self.best.source_id in source_ids:
            self.best, self.sample = min(self.counting(), key=lambda point: point.rank, default=None), None

    def count(self, point: Evaluation, cause: str | None, *, blank: bool) -> None:
        """`blank` says that the function has not worked there, unlike at a pruned trial."""
        counts = self.counts
        counts.nfev += 1
        counts.nfail += point.failed
        counts.failures_in_a_row = counts.failures_in_a_row + 1 if blank else 0
        if point.failed and cause is not None:
            self.note_cause(cause)

    def add(self, entry: Entry, capacity: Capacity, measured: Evaluation | None = None) -> None:
        """`measured` is the true evaluation, if the entry shows the searches another."""
        point = measured or entry.point
        self.arrivals = capacity.fit([*self.arrivals, entry])
        if point.failed:
            return
        self.first = self.first or point.summary()
        self.keep_if_best(point)
        if self.leader is entry.point and entry.purpose in (Purpose.UNSOLICITED, Purpose.IMPORTED):
            self.best_unsolicited = point

    def note_pass(self, point: Evaluation, sample: Floats) -> None:
        """All the indexed constraints have been computed at `point`."""
        if point.fully_checked and point.source_id >= 0:
            self.passes[point.source_id] = point.max_constraint
        self.keep_if_best(point, sample)

    def emptied(self) -> "Archive":
        """With only what the log cannot give back."""
        return Archive(
            self.counts, self.history, causes=self.causes, struck=self.struck, epochs=self.epochs, passes=self.passes
        )

    def keep_if_best(self, point: Evaluation, sample: Floats | None = None) -> None:
        if point.objectives is not None:
            self.front = self.front.including(point)
        holder = self.best if point.fully_checked else self.best_unchecked
        if holder is not None and point.rank >= holder.rank:
            return
        if point.fully_checked:
            self.best, self.sample = point, sample
            self.history.note_best(self.counts.nfev, point)
        else:
            self.best_unchecked = point

    def begin_iteration(self, capacity: Capacity, pending: Floats, workers: int = 1) -> ArchiveUpdate:
        """Let the method see what has arrived."""
        arrivals = min(len(self.arrivals), capacity.latest)
        news = ArchiveUpdate(self.best, self.best_unsolicited, arrivals, pending, workers, len(self.front.points))
        self.entries = capacity.fit(self.entries + self.arrivals)
        self.arrivals, self.best_unsolicited = [], None
        return news

    def look_up(self, keys: Container[int], purpose: Purpose | None = None) -> dict[int | None, Evaluation]:
        """The latest whole evaluation under each of these keys, where there is one."""
        found = (e for e in chain(self.entries, self.arrivals) if e.key in keys and purpose in (None, e.purpose))
        return {e.key: e.point for e in found if e.point.outputs is not None and not e.point.sampled}

    def reusable(self, *, successes: bool) -> list[Evaluation]:
        """The pruned points and, if wanted, the whole evaluations. None if no key could hide a repeat of one."""
        entries = self.entries + self.arrivals
        if not any(_is_pruned(entry) or entry.point.has_twins for entry in entries):
            return []
        return [e.point for e in entries if _is_pruned(e) or (successes and e.point.outputs is not None)]

    def summarized(self) -> "Archive":
        """Without the constraint values of its best points."""
        best, unchecked, unsolicited = (
            p and p.summary() for p in (self.best, self.best_unchecked, self.best_unsolicited)
        )
        return replace(self, best=best, best_unchecked=unchecked, best_unsolicited=unsolicited)

    def outlined(self) -> tuple["Archive", Outline]:
        """This archive without its entries, and what `rebuild` needs to put them back."""
        entries = self.entries + self.arrivals
        outline = Outline(
            [entry.point.source_id for entry in entries],
            [entry.purpose for entry in entries],
            [entry.point.outputs is not None for entry in entries],
            len(self.arrivals),
            [point.source_id for point in self.front.points],
            self.front.slimmed,
            [entry.point.source_id for entry in entries if entry.point.failed],
        )
        return replace(self, entries=[], arrivals=[], front=Front()), outline

    def rebuild(
        self, outline: Outline, read: Callable[[int], Entry | None], earlier: "Archive | None", backend: Backend
    ) -> None:
        """Put the outlined entries before any that are here.

        `read` makes an entry from its source, unless an `earlier` archive of the same run has it at hand.
        """
        at_hand = {} if earlier is None else {e.point.source_id: e for e in earlier.entries + earlier.arrivals}
        first_arrival, failed = len(outline.source_ids) - outline.arrivals, set(outline.failed)
        entries: list[Entry] = []
        arrivals: list[Entry] = []
        for i, source_id in enumerate(outline.source_ids):
            entry = at_hand.get(source_id)
            if entry is None or (outline.whole[i] and entry.point.outputs is None):
                entry = read(source_id)
            if entry is not None:
                point = entry.point if outline.whole[i] else entry.point.summary()
                point = point.as_failure() if source_id in failed else point
                (entries if i < first_arrival else arrivals).append(
                    replace(entry, point=point, purpose=outline.purposes[i])
                )
        self.entries, self.arrivals = entries + self.entries, arrivals + self.arrivals
        known = {point.source_id: point for point in self.points() if point.outputs is not None}
        known |= {} if earlier is None else {point.source_id: point for point in earlier.front.points}
        self.front = Front.rebuilt(outline.front, outline.slimmed, known, read, backend)
