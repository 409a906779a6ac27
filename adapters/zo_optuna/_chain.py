"""One search, shared through the storage by any number of workers, with no locks.

A worker that tells the search new results records a commit in its own trial. The search is the replay of the deepest
chain of commits (ties go to the lowest trial number), from the latest snapshot on it. A worker whose commit loses a
race reloads; its results are told by a later commit.
"""

import contextlib
from functools import partial
from itertools import groupby

from optuna.trial import FrozenTrial

from zo_plugins._backend import Backend, Floats
from zo_plugins._digest import LONGEST_WHOLE, slimmed
from zo_plugins._engine import Settings
from zo_plugins._functions import IndexedConstraints
from zo_plugins._passes import QueriesSpent
from zo_plugins._plain import encode, snapshot

from ._constraints import Mailbox
from ._parameters import Parameters
from ._search import Claim, Commit, Search, SearchState
from ._storage import StudyStore, read

_SNAPSHOT_EVERY = 64  # trials, or as soon after as an iteration ends
_CLAIM_TRIES = 8


class Chain:
    def __init__(
        self, store: StudyStore, settings: Settings, backend: Backend, sign: float, indexed: IndexedConstraints | None
    ) -> None:
        self.mailbox = Mailbox(backend)
        self._store, self._settings, self._sign, self._indexed = store, settings, sign, indexed
        self._cursor = 0  # trials below this have been seen
        self._running: set[int] = set()
        self._trials: dict[int, FrozenTrial] = {}  # those that the search has not been told yet
        self._claims: dict[int, Claim] = {}  # likewise
        self._deepest: tuple[int, int] | None = None  # (depth, -number)
        self._head: tuple[int, int] | None = None
        self._search: Search | None = None
        self._attached = False  # whether this worker's settings have been applied
        self._shared = False  # whether other processes have been seen at work

    @property
    def search(self) -> Search | None:
        return self._search

    def has_ended(self, number: int) -> bool:
        return number < self._cursor and number not in self._running

    def claim(self, trial: FrozenTrial) -> tuple[Parameters, Floats] | None:
        """The point for a trial; None while no trial has shown what the parameters are."""
        try:
            return self._claim(trial)
        except BaseException:
            self._search = self._head = None  # it may be ahead of the storage
            raise

    def current(self) -> Search:
        """A copy of the search that has been told every finished trial."""
        self._refresh(None)
        copy = self._load(snapshot(self._follow().saved()))
        for number in self._finished(copy):
            copy.tell(self._trial(number))
        return copy

    def _claim(self, trial: FrozenTrial) -> tuple[Parameters, Floats] | None:
        self._refresh(trial)
        search = self._follow()
        commit = self._commit(trial, search)
        engine, backend = search.engine, self.mailbox.backend
        if engine is None:
            return None
        self.mailbox.capacity = 0 if self._shared else 2 * engine.space.dimension + 64
        taken, skips = self._taken(search, trial.number), 0
        for attempt in range(_CLAIM_TRIES):
            for _ in range(skips + 1):
                ticket = engine.next_ticket(taken)
                taken.add(ticket.key)
            claim = self._claims[trial.number] = Claim(ticket, search.state.epoch, commit)
            self._store.write(trial, "claim", encode(claim, backend))
            # Of two workers that write the same point and then look, at least one sees the other and gives way.
            self._refresh(trial)
            rivals = [n for n, other in self._claims.items() if n != trial.number and other.ticket.key == ticket.key]
            if not rivals:
                break
            taken |= self._taken(search, trial.number)
            skips = attempt + sum(n < trial.number for n in rivals)
        return search.state.parameters, ticket.x

    def _commit(self, trial: FrozenTrial, search: Search) -> Commit | None:
        """Tell the search what has finished, unless it still has points to hand out: fewer commits, fewer races."""
        state, wanted, finished = search.state, self._settings, self._finished(search)
        indexed = self._indexed.m if self._indexed else 0
        changed = (state.settings.method, state.settings.options, state.indexed) != (
            wanted.method,
            wanted.options,
            indexed,
        )
        changed, self._attached = changed and not self._attached, True
        busy = search.engine is not None and next(search.engine.needed(self._taken(search, trial.number)), None)
        if not changed and (busy or not finished):
            return None
        for number in finished:
            search.tell(self._trial(number))
        if changed:
            search.restart(wanted, indexed)
        if search.engine is None:
            self._search = None
            return None
        search.engine.advance()
        between = not search.engine.state.journal.log
        due = state.untold >= _SNAPSHOT_EVERY + (0 if between else 20 * search.engine.space.dimension)
        runs = [[n for _, n in run] for _, run in groupby(enumerate(finished), lambda pair: pair[1] - pair[0])]
        depth, parent = (0, None) if self._head is None else (self._head[0] + 1, -self._head[1])
        commit = Commit(parent, depth, [[run[0], run[-1] + 1] for run in runs], due or changed or parent is None)
        if commit.snapshot:
            self._write_snapshot(trial, search)
        self._head = (depth, -trial.number)
        self._deepest = max(self._deepest or self._head, self._head)
        self._forget(search)
        return commit

    def _write_snapshot(self, trial: FrozenTrial, search: Search) -> None:
        backend, search.state.untold = self.mailbox.backend, 0
        long = sum(block.rows for block in search.state.blocks) > LONGEST_WHOLE
        data = encode(search.saved(), backend, partial(slimmed, backend=backend) if long else None)
        self._store.write(trial, "snapshot", data)
        if long and self._shared:
            self._search = None  # the others will know only what was stored, and all must agree

    def _follow(self) -> Search:
        """Bring the search to the deepest commit."""
        search, path, number = self._search, [], None if self._deepest is None else -self._deepest[1]
        while number is not None and not (search is not None and self._head and number == -self._head[1]):
            attributes, backend = self._trial(number, recent=True).system_attrs, self.mailbox.backend
            claim = read(attributes, number, "claim", backend)
            if claim is None or claim.commit is None or (claim.commit.snapshot and "zo:snapshot" not in attributes):
                raise ValueError(f"The sampler's records are damaged: trial {number} should hold a part of the search.")
            if claim.commit.snapshot:
                search = self._load(read(attributes, number, "snapshot", backend))
                break
            path.append(claim.commit)
            number = claim.commit.parent
        search = search or self._load(SearchState(self._settings, self._indexed.m if self._indexed else 0))
        for commit in reversed(path):
            for first, stop in commit.told:
                for told in range(first, stop):
                    search.tell(self._trial(told, recent=True))
            if search.engine is not None:
                with contextlib.suppress(QueriesSpent):  # a reader without the indexed function
                    search.engine.advance()
        self._search, self._head = search, self._deepest
        self._forget(search)
        return search

    def _load(self, state: SearchState) -> Search:
        indexed = self._indexed if self._indexed and self._indexed.m == state.indexed else None
        search = Search(state, self._store, self.mailbox, self._sign, indexed)
        if search.engine is not None:
            search.engine.resume()
        return search

    def _refresh(self, own: FrozenTrial | None) -> None:
        """Read the trials that are new or were still running."""
        if self._cursor == 0:
            for trial in self._store.all_trials():
                self._see(trial)
            self._shared = False
            return
        for number in sorted(self._running):
            if own is None or number != own.number:
                self._see(self._store.reread(self._trials[number]))
        while found := own if own and own.number == self._cursor else self._store.trial(self._cursor):
            self._see(found)

    def _see(self, trial: FrozenTrial) -> None:
        number = trial.number
        self._trials[number], self._cursor = trial, max(self._cursor, number + 1)
        (self._running.discard if trial.state.is_finished() else self._running.add)(number)
        claim: Claim | None = read(trial.system_attrs, number, "claim", self.mailbox.backend)
        if claim is not None:
            self._shared |= number not in self._claims
            self._claims[number] = claim
            if claim.commit is not None:
                rank = (claim.commit.depth, -number)
                self._deepest = max(self._deepest or rank, rank)

    def _trial(self, number: int, *, recent: bool = False) -> FrozenTrial:
        """`recent` is for a trial that another worker has cited: it may have moved on since it was read here."""
        trial = self._trials.get(number)
        if trial is None or (recent and not trial.state.is_finished()):
            trial = self._store.trial(number)
        if trial is None:
            raise ValueError(f"The sampler's records are damaged: they cite trial {number}, which does not exist.")
        return trial

    def _untold(self, search: Search) -> list[int]:
        return [*search.state.holes, *range(search.state.frontier, self._cursor)]

    def _finished(self, search: Search) -> list[int]:
        return [number for number in self._untold(search) if self.has_ended(number)]

    def _taken(self, search: Search, own: int) -> set[int]:
        for number in self._untold(search):
            if number not in self._trials:  # it was told on a chain that has since lost
                self._see(self._trial(number))
        return {claim.ticket.key for number, claim in self._claims.items() if number != own}

    def _forget(self, search: Search) -> None:
        wanted = self._running.union(self._untold(search))
        for cache in (self._trials, self._claims, self.mailbox.letters):
            for number in [n for n in list(cache) if n not in wanted and n < self._cursor]:
                del cache[number]
