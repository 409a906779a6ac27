"""A lock-free log through which any number of workers share one search in the study's storage.

A worker that passes new results to the search records a commit in its own trial. The search state is the replay of the
deepest chain of commits (ties go to the lowest trial number) from its latest snapshot. A worker whose commit loses a
race reloads, and a later commit includes its results.

Two kinds of commit cannot be replayed: those from another revision of the method, and private ones, whose worker used
constraint values that were truncated in storage. Their trials only enter the archive, and the search warm-starts from
the last progress record among them.
"""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from optuna.trial import FrozenTrial

from zo_plugins._backend import Floats
from zo_plugins._session import TOLD_PENDING, ProgressRecord, Session, Settings, Ticket
from zo_plugins._storage import encode, snapshot

from ._parameters import Parameters
from ._storage import StudyStore, heads, is_renumbered, read, reading_record
from ._study_search import Claim, Commit, Functions, StudySearch, StudyState

_SNAPSHOT_EVERY = 64  # trials, rounded up to the end of an iteration; limits the replay on resuming
_LONGEST_ITERATION = 20  # trials per variable, after which a snapshot stops waiting for the iteration's end
_CLAIM_TRIES = 8  # after this many collisions, a duplicate point is cheaper than retrying
_SPARE_VECTORS = 64  # long vectors kept for late trials, on top of one round of central differences
_PROBATION = 4, 12  # a resumed worker may use untruncated vectors after 4 d + 12 trials
_POLLED = 24  # a refresh rereads this many of the newest running trials, and at most as many older ones


class Link(NamedTuple):
    """A commit, and the trial that holds it."""

    number: int
    epoch: int
    commit: Commit

    @property
    def rank(self) -> tuple[int, int]:
        """The sort key: the highest-ranked commit is the head of the search."""
        return self.commit.depth, -self.number


class CommitLog:
    """One process's view of a study: replays others' commits, adds its own, and assigns each trial a point."""

    def __init__(self, store: StudyStore, settings: Settings, functions: Functions) -> None:
        self._store, self._settings, self._functions = store, settings, functions
        self._backend, self._declared = functions.backend, functions.declared
        self._indexed_count = functions.indexed.m if functions.indexed else 0
        self.changes: list[int] = []  # `StudyStore.changes()`, as of the last trial that began in this process
        self._cursor = 0  # trials below this have been seen
        self._running: set[int] = set()
        self.ending: set[int] = set()  # running trials that may have ended, so the next refresh rereads them
        self._polls = 0
        self._trials: dict[int, FrozenTrial] = {}  # cache of the trials that the search has not been told yet
        self._claims: dict[int, Claim] = {}  # the claims of those trials
        self._deepest: Link | None = None  # the deepest commit in the storage
        self._head: Link | None = None  # the last commit applied to `search`
        self.search: StudySearch | None = None
        self._progress: ProgressRecord | None = None  # at `_head`, if this worker made that commit
        self._attached = False  # set after the first claim, the only one that may impose this worker's settings
        self._shared = False  # whether another process has been seen claiming trials
        self._private = False  # whether `search` has used values that are not stored
        self._claimed = 0  # trials
        self._merged = False  # whether the study holds renumbered trials copied from another study
        self._strays: set[int] = set()  # copied trials that landed on their old number; their commits are ignored

    @property
    def has_commits(self) -> bool:
        return self._deepest is not None

    def has_ended(self, number: int) -> bool:
        return number < self._cursor and number not in self._running

    def claim(self, trial: FrozenTrial) -> tuple[Parameters, Floats] | None:
        """Assign the trial a point. Return None while the parameters are still unknown."""
        try:
            return self._claim(trial)
        except BaseException:
            self.search = self._head = None  # it may be ahead of the storage
            raise

    def current(self) -> StudySearch:
        """Return a copy of the search, updated with every finished trial."""
        self.ending, self.changes = self.ending | self._running, self._store.changes()
        self._refresh(None)
        copy = _resumed(self._load(snapshot(self._follow().saved())))
        self._tell(copy, self._finished(copy))
        # Known and indexed constraints apply as soon as a sampler has them. A read-only sampler has none.
        state, declared = copy.state, self._declared
        if (declared.distributions or self._indexed_count) and not self._has_my_problem(state):
            copy.restart(state.settings, self._indexed_count or state.indexed)
        return copy

    def _tell(self, search: StudySearch, finished: list[int]) -> None:
        """Pass the trials and any new `mark_changed` calls to the search, in order of trial number."""
        changes = [number for number in self.changes if number > search.state.marked]
        for number, is_trial in sorted([(n, False) for n in changes] + [(n, True) for n in finished]):
            if is_trial:
                search.tell(self._trial(number))
            else:
                search.mark_changed(number)

    # Writing

    def _claim(self, trial: FrozenTrial) -> tuple[Parameters, Floats] | None:
        self._refresh(trial)
        if self._shared and self._private:
            self.search = self._head = None  # rebuild from the storage, so that all workers agree
        search = self._follow()
        self._allow_whole_vectors(len(search.state.parameters.described))
        commit = self._commit(trial, search)
        session = search.session
        if session is None:
            return None
        taken, skips = self._taken(search, trial.number), 0
        for attempt in range(_CLAIM_TRIES):
            for _ in range(skips + 1):
                ticket = session.peek(taken)
                taken.add(ticket.key)
            claim = self._claims[trial.number] = Claim(ticket, search.state.epoch, commit)
            self._store.write(trial, "claim", encode(claim, self._backend), slot=attempt % 2)
            # Write, then read: if two workers claim one point, at least one sees the other and picks again.
            self._refresh(trial)
            rivals = [n for n, other in self._claims.items() if n != trial.number and other.ticket.key == ticket.key]
            if not rivals:
                break
            taken |= self._taken(search, trial.number)
            skips = attempt + sum(n < trial.number for n in rivals)
        return search.state.parameters, ticket.x

    def _allow_whole_vectors(self, dimension: int) -> None:
        """Allow untruncated vectors only for a lone, long-lived worker, since its successor must rebuild the model."""
        whole, self._claimed = self._functions.whole, self._claimed + 1
        proven = not self.has_commits or whole.capacity or self._claimed > _PROBATION[0] * dimension + _PROBATION[1]
        whole.capacity = 2 * dimension + _SPARE_VECTORS if proven and not self._shared else 0
        if self._shared:
            whole.forget(lambda _: False)

    def _commit(self, trial: FrozenTrial, search: StudySearch) -> Commit | None:
        """Commit the finished trials, unless the search still has points to hand out: fewer commits, fewer races."""
        self._refuse_to_undo_a_newer_release(search)
        same_settings = replace(search.state.settings, seed=self._settings.seed) == self._settings
        restarting = not self._attached and not (same_settings and self._has_my_problem(search.state))
        marked = any(number > search.state.marked for number in self.changes)
        taking_over = restarting or marked or (self._progress is None and self._is_foreign(self._head, search))
        self._attached, finished = True, self._finished(search)
        session = search.session
        busy = session is not None and session.can_wait_for(len(finished), self._taken(search, trial.number))
        busy = busy and not search.state.parameters.floating  # a result may show the next point is a duplicate
        if not taking_over and (busy or not finished):
            return None
        before, self._private = _change_counts(search), self._private or bool(self._functions.whole.by_call)
        self._tell(search, finished)
        if restarting:
            search.restart(self._settings, self._indexed_count)
        session, head = search.session, self._head
        if session is None:
            self.search = None
            return None
        claims = self._claims.items()
        running = sorted(n for n, claim in claims if n in self._running and claim.epoch == search.state.epoch)
        running = [number for number in running if number != trial.number][-TOLD_PENDING:]
        session.advance(self._tickets(running))
        changed = _change_counts(search) != before  # another revision could not recover these by replay
        whole = taking_over or changed or head is None or _snapshot_is_due(search.state, session)
        depth, parent = (0, None) if head is None else (head.commit.depth + 1, head.number)
        fingerprint = _fingerprint(map(self._trial, finished))
        commit = Commit(parent, depth, _runs(finished), whole, session.revision, fingerprint, running, self._private)
        progress = session.progress()
        if whole:
            search.state.since_snapshot = 0
            state = search.without_vectors() if self._private else search.saved(outlined=True)
            self._store.write(trial, "snapshot", encode(state, self._backend), compressed=True)
        elif self._progress is None or progress.differs_from(self._progress):
            self._store.write(trial, "standing", encode(progress.compact(), self._backend))
        self._progress = progress
        self._head = Link(trial.number, search.state.epoch, commit)
        self._note_link(self._head)
        self._forget(search)
        return commit

    def _refuse_to_undo_a_newer_release(self, search: StudySearch) -> None:
        """Raise if a newer revision has taken over: otherwise the two would take the search from each other forever."""
        head, session = self._head, search.session
        if self._attached and head is not None and session is not None and head.commit.revision > session.revision:
            raise ValueError(
                f"A worker with a newer zo-plugins has taken over this study, in trial {head.number}. "
                "Upgrade zo-plugins here, so that all workers run one release."
            )

    def _has_my_problem(self, state: StudyState) -> bool:
        declared = self._declared
        same_counts = (state.indexed, state.known) == (self._indexed_count, declared.count)
        same_ranges = not state.parameters.changed(declared.distributions)
        return same_counts and same_ranges and declared.has_made(state.families)

    # Following the commits

    def _follow(self) -> StudySearch:
        """Replay commits until the search is at the deepest one."""
        search, links = self._rewind()
        if search is not self.search or links:
            self._private = False
            self._functions.whole.forget(lambda number: number in self._running)
        for link in links:
            for number in link.commit.numbers:
                search.tell(self._trial(number))
            if search.session is not None and not self._is_foreign(link, search):
                search.session.catch_up(self._tickets(link.commit.running))
        if links and self._is_foreign(links[-1], search):
            search.warm_start(self._last_progress(links, search))
        if self._head != self._deepest:
            self._progress = None
        self.search, self._head = search, self._deepest
        self._forget(search)
        return search

    def _rewind(self) -> tuple[StudySearch, list[Link]]:
        """Return the latest available state on the deepest chain, and the commits after it, oldest first."""
        links: list[Link] = []
        number = None if self._deepest is None else self._deepest.number
        while number is not None:
            if self.search is not None and self._head is not None and number == self._head.number:
                return self.search, links[::-1]
            trial = self._trial(number)
            claim: Claim | None = read(trial, "claim", self._backend)
            has_snapshot = "zo:snapshot" in trial.system_attrs
            if claim is None or claim.commit is None or (claim.commit.snapshot and not has_snapshot):
                raise ValueError(f"The sampler's records are damaged: trial {number} should hold a part of the search.")
            if claim.commit.snapshot:
                with reading_record("snapshot", number):
                    search = self._load(read(trial, "snapshot", self._backend))
                return _resumed(search), links[::-1]
            links.append(Link(number, claim.epoch, claim.commit))
            number = claim.commit.parent
        return self.search or self._load(StudyState(self._settings, self._indexed_count)), links[::-1]

    def _tickets(self, numbers: list[int]) -> list[Ticket]:
        claims = (self._claims.get(n) or read(self._trial(n), "claim", self._backend) for n in numbers)
        return [claim.ticket for claim in claims if claim is not None]

    def _load(self, state: StudyState) -> StudySearch:
        return StudySearch(state, self._trial, self._functions, self.search)

    def _is_foreign(self, link: Link | None, search: StudySearch) -> bool:
        """Whether the commit cannot be replayed here: it is private, or its revision or known constraints differ."""
        if link is None or search.session is None:
            return False
        same_revision = link.commit.revision == search.session.revision
        return link.commit.private or not (same_revision and self._declared.has_made(search.state.families))

    def _last_progress(self, links: list[Link], search: StudySearch) -> ProgressRecord | None:
        numbers = [link.number for link in reversed(links) if link.epoch == search.state.epoch]
        found = (read(self._trial(n), "standing", self._backend) for n in numbers)
        return next(filter(None, found), None)

    # Reading trials

    def _refresh(self, own: FrozenTrial | None) -> None:
        """Read the trials that are new or were still running."""
        if self._cursor == 0:
            trials = self._store.all_trials()
            self._merged = any(map(_came_from_elsewhere, trials))
            for trial in trials:
                self._see(trial)
            self._shared = False
            return
        for number in self._to_poll():
            if own is None or number != own.number:
                self._see(self._store.reread(self._trials[number]))
        while found := own if own and own.number == self._cursor else self._store.trial(self._cursor):
            self._see(found)

    def _to_poll(self) -> list[int]:
        """Return the running trials to reread: ended, newest, and the rest in rotation, as hundreds may be open."""
        running, self.ending = sorted(self._running), self.ending & self._running
        older, self._polls = running[:-_POLLED], self._polls + 1
        turns = len(older) // _POLLED + 1
        return sorted({*self.ending, *older[self._polls % turns :: turns], *running[-_POLLED:]})

    def _see(self, trial: FrozenTrial) -> None:
        number = trial.number
        claim: Claim | None = read(trial, "claim", self._backend)
        self._trials[number], self._cursor = trial, max(self._cursor, number + 1)
        (self._running.discard if trial.state.is_finished() else self._running.add)(number)
        self._merged |= _came_from_elsewhere(trial)
        if claim is not None:
            self._shared |= number not in self._claims
            self._claims[number] = claim
            if claim.commit is not None and self._merged and self._is_stray(claim.commit):
                self._strays.add(number)
            elif claim.commit is not None:
                self._note_link(Link(number, claim.epoch, claim.commit))

    def _is_stray(self, commit: Commit) -> bool:
        """Whether the commit was copied from another study, so that the numbers it cites now mean other trials."""
        if commit.parent is not None:
            parent = self._store.trial(commit.parent)
            if parent is None or _came_from_elsewhere(parent) or commit.parent in self._strays:
                return True
        told = filter(None, map(self._store.trial, commit.numbers))
        return commit.fingerprint is not None and commit.fingerprint != _fingerprint(told)

    def _note_link(self, link: Link) -> None:
        if self._deepest is None or link.rank > self._deepest.rank:
            self._deepest = link

    def _trial(self, number: int) -> FrozenTrial:
        """Return a trial. One cached as unfinished is reread, since another worker may have seen it finish."""
        trial = self._trials.get(number)
        if trial is None or not trial.state.is_finished():
            trial = self._store.trial(number)
        if trial is None:
            raise ValueError(f"The sampler's records are damaged: they cite trial {number}, which does not exist.")
        return trial

    def _untold(self, search: StudySearch) -> list[int]:
        return [*search.state.unfinished, *range(search.state.frontier, self._cursor)]

    def _finished(self, search: StudySearch) -> list[int]:
        return [number for number in self._untold(search) if self.has_ended(number)]

    def _taken(self, search: StudySearch, own: int) -> set[int]:
        """Return the ticket keys that other trials have claimed."""
        for number in self._untold(search):
            if number not in self._trials:  # it was committed on a chain that has since lost a race
                self._see(self._trial(number))
        return {claim.ticket.key for number, claim in self._claims.items() if number != own}

    def _forget(self, search: StudySearch) -> None:
        wanted = self._running.union(self._untold(search))
        for cache in (self._trials, self._claims):
            for number in [n for n in list(cache) if n not in wanted and n < self._cursor]:
                del cache[number]
        self._functions.whole.forget(lambda number: number in wanted or number >= self._cursor)


def _fingerprint(trials: Iterable[FrozenTrial]) -> int:
    """Return a checksum of the trials' parameters, rounded to digits that every storage keeps."""
    lines = (
        f"{name}{trial.distributions[name].to_internal_repr(value):.5g}"
        for trial in trials
        for name, value in sorted(trial.params.items())
    )
    return zlib.crc32("".join(lines).encode(errors="replace"))


def _came_from_elsewhere(trial: FrozenTrial) -> bool:
    return any(is_renumbered(trial, name) for name in ("claim", *heads(trial.system_attrs, "values")))


def _change_counts(search: StudySearch) -> tuple[int, int]:
    """Count the changes of the user's function, and the refuted trials."""
    return (len(search.session.archive.epochs), len(search.session.archive.struck)) if search.session else (0, 0)


def _resumed(search: StudySearch) -> StudySearch:
    if search.session is not None:
        search.session.resume()
    return search


def _snapshot_is_due(state: StudyState, session: Session) -> bool:
    wait = 0 if session.between_iterations else _LONGEST_ITERATION * session.problem.space.dimension
    return state.since_snapshot >= _SNAPSHOT_EVERY + wait


def _runs(numbers: list[int]) -> list[list[int]]:
    """Return [first, last + 1] for each run of consecutive numbers."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return [[run[0], run[-1] + 1] for run in runs]
