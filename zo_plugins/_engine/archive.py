"""The archive: a bounded digest of the log, with the counts, the incumbent, and evaluations for the searches."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice

import numpy as np

from .._backend import Backend, Floats
from .._methods.common.protocol import ArchiveUpdate, Entry, Purpose, history_length, keeps_history
from .._methods.searches import SEARCHES
from .._problem.evaluation import Evaluation
from .._storage import durable
from .front import Front, slim
from .history import History

_LATEST = 192  # entries: about what a Gaussian process can use, at a cost to a checkpoint of a few milliseconds
_NUMBERS = 2**17  # 1 MB for the points' coordinates, and as much for their constraint values
# On an integer grid the same points recur, and each one that is still stored saves an evaluation.
_LATEST_ON_GRID = 1024
_COORDINATES_ON_GRID = 2**20  # 8 MB: a round of probes at the default method's 1,000 variables
_NUMBERS_OF_A_ROUND = 2**25  # 268 MB
_NUMBERS_IN_FRONT = 2**20  # 8 MB
_FIRST = 5  # entries that are always kept: under noise, they show that the start is feasible
_SAFE = 6  # older entries that are kept for being well inside the feasible region
_CAUSES = 8  # kinds of failure that are counted, since an exception's text may differ each time
_LATEST_PER_ELITE = 6  # a few good points outlive the rest, so that the archive is more than the last rounds of probes

Reader = Callable[[int], Entry | None]  # loads the entry with a given `source_id`


@dataclass(frozen=True)
class Capacity:
    """Size limits for a list of entries. They depend on d and m, never on the number of evaluations."""

    latest: int  # this many of the latest entries are always kept
    whole: int  # this many of the latest keep all their constraint values
    whole_in_front: int = 0  # this many of the front's latest points keep all their constraint values

    @classmethod
    @lru_cache
    def of(cls, d: int, m: int, *, integer_grid: bool, front: bool = False) -> "Capacity":
        latest, whole = max(min(_LATEST, _NUMBERS // d), 1), _NUMBERS // max(m, 1)
        if integer_grid:  # the last round of probes and its step can be reused
            latest = max(min(_LATEST_ON_GRID, _COORDINATES_ON_GRID // d), 1)
            whole = max(whole, cls.of_a_round(d, m))
        if front or d <= SEARCHES["regression"].most_variables:
            latest = max(latest, needed := history_length(d))
            whole = max(whole, min(needed, _NUMBERS_OF_A_ROUND // max(m, 1)) * (front or keeps_history(d, m)))
        return cls(latest, whole, _NUMBERS_IN_FRONT // max(m, 1))

    @staticmethod
    def of_a_round(d: int, m: int) -> int:
        """Return how many evaluations of a round of probes and its step may keep their m constraint values."""
        return min(d + 2, _NUMBERS_OF_A_ROUND // max(m, 1))

    def unselected(self, entries: list[Entry]) -> list[Evaluation]:
        """Return the complete evaluations that were kept whatever their values. The others are a biased sample."""
        kept = entries[:_FIRST] + entries[_FIRST:][-self.latest :]
        points = [e.point for e in kept if e.estimate is None and not (e.point.failed or e.point.sampled)]
        return [each for each in points if each.simulations is None or (each.outputs is not None and _is_whole(each))]

    def fit(self, entries: list[Entry]) -> list[Entry]:
        """Trim `entries` to this capacity, keeping the first few, the best older non-probes, and the latest."""
        elite = self.latest // _LATEST_PER_ELITE
        if len(entries) > self.latest + 3 * elite:  # the margin avoids a sort at each evaluation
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
    """Select a few entries that trade objective for slack, since under noise the best may prove infeasible."""
    safer: list[int] = []
    tightest = 0.0
    for i in sorted(among, key=lambda i: entries[i].point.f):
        if -np.inf < entries[i].point.max_constraint < tightest and entries[i].point.fully_checked:
            safer, tightest = [*safer, i], entries[i].point.max_constraint
    return safer[:: -(len(safer) // _SAFE + 1)]


def _is_pruned(entry: Entry) -> bool:
    return entry.estimate is not None and entry.point.failed


def _is_whole(point: Evaluation) -> bool:
    """Whether it has all the values that a search would get if it were evaluated now."""
    return point.outputs is not None and not (point.simulations and point.simulations.guessed)


@durable("counts")
@dataclass
class Counts:
    """The work done so far, under SciPy's names."""

    nit: int = 0
    nfev: int = 0
    nfail: int = 0
    ncev: int = 0  # scalar constraint values
    failures_in_a_row: int = 0
    set_aside: int = 0  # objective values that looked like penalties for failure
    renewed_at: int = 0  # `nfev` at the last change of the function or the arguments: a budget counts from there
    nsim: int = 0  # simulations of scenarios
    nsim_renewed_at: int = 0

    def renew(self) -> None:
        self.renewed_at, self.nsim_renewed_at = self.nfev, self.nsim


@durable("outline")
@dataclass(frozen=True)
class Outline:
    """References to an archive's entries, for use when their values are stored elsewhere, as in a study's trials."""

    source_ids: list[int]
    purposes: list[Purpose]
    whole: list[bool]  # whether each entry has its constraint values
    arrivals: int  # how many entries at the end are arrivals
    front: list[int] = field(default_factory=list)  # the `source_id`s of the front's points
    slimmed: int = 0  # as in `Front`
    failed: list[int] = field(default_factory=list)  # the `source_id`s of the entries that are treated as failures


@durable("archive")
@dataclass
class Archive:
    """A digest of the log under the current bounds and constraints. It outlives any method's state.

    A method must see the same entries when its iteration is replayed. So new ones wait in `arrivals`, and `entries`
    changes only when an iteration begins.
    """

    counts: Counts = field(default_factory=Counts)
    history: History = field(default_factory=History)
    best: Evaluation | None = None  # the incumbent: the best point at which every constraint was checked
    best_unchecked: Evaluation | None = None
    best_unsolicited: Evaluation | None = None  # an external point that leads, until the method is told of it
    first: Evaluation | None = None  # a summary of the first success
    sample: Floats | None = None  # rows of (indexed constraint, value), from the full pass at `best`
    entries: list[Entry] = field(default_factory=list)
    arrivals: list[Entry] = field(default_factory=list)
    causes: dict[str, int] = field(default_factory=dict)  # the number of failures for each cause
    struck: list[int] = field(default_factory=list)  # the `source_id`s of values that a check has refuted
    front: Front = field(default_factory=Front)  # empty for one objective
    epochs: list[int] = field(default_factory=list)  # for each change of the function, the first `source_id` after it
    passes: dict[int, float] = field(default_factory=dict)  # by `source_id`: the largest constraint after a full pass
    checked: Evaluation | None = None  # with scenarios: the best point that is feasible in all of them
    shown: Front = field(default_factory=Front)  # with replications: the front of the points that have passed a test

    @property
    def since(self) -> int:
        """The first `source_id` since the function last changed."""
        return self.epochs[-1] if self.epochs else 0

    @property
    def leader(self) -> Evaluation | None:
        """The incumbent or, if there is none, the best point that was not fully checked."""
        return self.best or self.best_unchecked

    @property
    def all_entries(self) -> list[Entry]:
        return self.entries + self.arrivals

    def latest(self, count: int) -> Iterator[Evaluation]:
        """Iterate over the latest `count` evaluations, newest first."""
        return (entry.point for entry in islice(chain(reversed(self.arrivals), reversed(self.entries)), count))

    def points(self) -> list[Evaluation]:
        """Return the successful evaluations, oldest first."""
        return [entry.point for entry in self.all_entries if not entry.point.failed]

    def runner_up(self, answer: Evaluation, before: int) -> Evaluation | None:
        """Return the best other point with a `source_id` below `before`. Skip checks, which may postdate a change."""
        entries = (entry for entry in self.all_entries if entry.purpose != Purpose.CHECK)
        others = [entry.point for entry in entries if not (entry.point.failed or entry.point.sampled)]
        others = [point for point in others if not (point.simulations and point.simulations.is_outdated)]
        out = {answer.source_id, *self.struck}
        earlier = [point for point in others if point.source_id < before and point.source_id not in out]
        return min(earlier, key=lambda point: point.rank, default=None)

    def _note_cause(self, cause: str) -> None:
        if cause in self.causes or len(self.causes) < _CAUSES:
            self.causes[cause] = self.causes.get(cause, 0) + 1

    def note_late_failure(self, cause: str) -> None:
        """Count as failed an evaluation that was first counted as a success."""
        self.counts.nfail += 1
        self._note_cause(cause)

    def strike(self, source_ids: list[int]) -> None:
        """Bar refuted evaluations from being the answer. They stay in the entries, which a replay may be reading."""
        self.struck = sorted({*self.struck, *source_ids})
        self.checked = None if self.checked and self.checked.source_id in source_ids else self.checked
        if self.best is not None and self.best.source_id in source_ids:
            struck = set(self.struck)
            valid = [point for point in self.points() if point.fully_checked and point.source_id not in struck]
            self.best, self.sample = min(valid, key=lambda point: point.rank, default=None), None

    def count(self, point: Evaluation, cause: str | None, *, blank: bool) -> None:
        """Count one evaluation. `blank` means that the function itself failed, which a pruned trial does not show."""
        counts = self.counts
        counts.nfev += 1
        counts.nfail += point.failed
        counts.failures_in_a_row = counts.failures_in_a_row + 1 if blank else 0
        if point.failed and cause is not None:
            self._note_cause(cause)

    def add(self, entry: Entry, capacity: Capacity, measured: Evaluation | None = None) -> None:
        """Add an entry and update the best points. Pass `measured` if the entry shows the searches altered values."""
        point = measured or entry.point
        self.arrivals = capacity.fit([*self.arrivals, entry])
        if point.failed:
            return
        self.first = self.first or point.summary()
        self.keep_if_best(point)
        if self.leader is entry.point and entry.purpose in (Purpose.EXTERNAL, Purpose.IMPORTED):
            self.best_unsolicited = point

    def note_pass(self, point: Evaluation, sample: Floats) -> None:
        """Record that all the indexed constraints have been computed at `point`."""
        if point.fully_checked and point.source_id >= 0:
            self.passes[point.source_id] = point.max_constraint
        self.keep_if_best(point, sample)

    def emptied(self) -> "Archive":
        """Return an archive with only what cannot be rebuilt from the log."""
        return Archive(
            self.counts, self.history, causes=self.causes, struck=self.struck, epochs=self.epochs, passes=self.passes
        )

    def keep_if_best(self, point: Evaluation, sample: Floats | None = None) -> None:
        if point.objectives is not None:
            self.front = self.front.including(point)
        found, checked = point.simulations, self.checked
        if found and found.complete and found.largest <= 0:
            if point.objectives is not None and found.samples:
                self.shown = self.shown.including(point.in_truth())
            if checked is None or found.pessimistic_f < (checked.simulations or found).pessimistic_f:
                self.checked = point.in_truth()
                self.history.note_best(self.counts.nfev, self.checked)
        holder = self.best if point.fully_checked else self.best_unchecked
        if holder is not None and point.rank >= holder.rank:
            return
        if point.fully_checked:
            self.best, self.sample = point, sample
        else:
            self.best_unchecked = point
        if point.fully_checked and (found is None or (self.checked is None and not point.feasible)):
            self.history.note_best(self.counts.nfev, point)

    def revise(self, change: Callable[[Evaluation], Evaluation], new: Evaluation | None = None) -> None:
        """Apply `change` to every evaluation, and choose the best ones again. The front keeps its points."""

        def changed(entry: Entry) -> Entry:  # a checkpoint writes only new objects
            return entry if (point := change(entry.point)) is entry.point else replace(entry, point=point)

        self.entries, self.arrivals = [*map(changed, self.entries)], [*map(changed, self.arrivals)]
        self.front = replace(self.front, points=[*map(change, self.front.points)])
        held = [change(point) for point in (self.best, self.checked) if point]
        if new is not None and not new.failed:  # first, so that the history has it
            self.keep_if_best(new)
        self.best = self.best_unchecked = self.best_unsolicited = None
        if self.checked is not None:
            self.checked = replace(self.checked, outputs=change(self.checked).outputs)
        front, history, self.history = self.front, self.history, History()
        for point in [*held, *self.points()]:
            if not (point.failed or point.source_id in self.struck):
                self.front = Front()
                self.keep_if_best(point)
        self.front, self.history = front, history

    def undo(self, news: ArchiveUpdate) -> None:
        """Make the arrivals of an iteration that is given up arrive again."""
        first = len(self.entries) - news.arrivals
        self.entries, self.arrivals = self.entries[:first], self.entries[first:] + self.arrivals

    def begin_iteration(self, capacity: Capacity, pending: Floats, workers: int = 1) -> ArchiveUpdate:
        """Move the arrivals into `entries`, and return the update for the method."""
        arrivals = min(len(self.arrivals), capacity.latest)
        update = ArchiveUpdate(self.best, self.best_unsolicited, arrivals, pending, workers, len(self.front.points))
        self.entries = capacity.fit(self.all_entries)
        self.arrivals, self.best_unsolicited = [], None
        return update

    def look_up(self, keys: Container[int], purpose: Purpose | None = None) -> dict[int | None, Evaluation]:
        """Return, for each of `keys` that has one, the latest evaluation that kept its constraint values."""
        found = (e for e in self.all_entries if e.key in keys and purpose in (None, e.purpose))
        return {e.key: e.point for e in found if _is_whole(e.point) and not e.point.sampled}

    def reusable(self, *, successes: bool) -> list[Evaluation]:
        """Return the pruned points, and with `successes` the complete ones; none if keys alone detect duplicates."""
        entries = self.all_entries
        if not any(_is_pruned(entry) or entry.point.has_duplicates for entry in entries):
            return []
        return [e.point for e in entries if _is_pruned(e) or (successes and _is_whole(e.point))]

    def summarized(self) -> "Archive":
        """Return a copy whose best points lack their constraint values."""
        points = self.best, self.best_unchecked, self.best_unsolicited, self.checked
        best, unchecked, external, checked = (point and point.summary() for point in points)
        return replace(self, best=best, best_unchecked=unchecked, best_unsolicited=external, checked=checked)

    def outlined(self) -> tuple["Archive", Outline]:
        """Return a copy without the entries and the front, and the outline from which `rebuild` restores them."""
        entries = self.all_entries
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

    def rebuild(self, outline: Outline, read: Reader, earlier: "Archive | None", backend: Backend) -> None:
        """Restore the outlined entries, ahead of any that are here. An `earlier` archive of the run saves reads."""
        at_hand = {} if earlier is None else {e.point.source_id: e for e in earlier.all_entries}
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
                destination = entries if i < first_arrival else arrivals
                destination.append(replace(entry, point=point, purpose=outline.purposes[i]))
        self.entries, self.arrivals = entries + self.entries, arrivals + self.arrivals
        known = {point.source_id: point for point in self.points() if point.outputs is not None}
        known |= {} if earlier is None else {point.source_id: point for point in earlier.front.points}
        self.front = _rebuilt_front(outline, known, read, backend)


def _rebuilt_front(outline: Outline, known: dict[int, Evaluation], read: Reader, backend: Backend) -> Front:
    points = []
    for i, source_id in enumerate(outline.front):
        point = known.get(source_id)
        if point is None or (point.outputs is None and i >= outline.slimmed):
            point = getattr(read(source_id), "point", None)
        if point is not None and not point.failed:
            point = point if point.fully_checked else replace(point, fully_checked=True)
            points.append(slim(point, backend) if i < outline.slimmed else point)
    return Front(points, outline.slimmed)
