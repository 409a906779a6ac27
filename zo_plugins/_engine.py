"""The one ask/tell loop behind `Solver`, `minimize` and both adapters. It works in the space's coordinates."""

import contextlib
import logging
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from numbers import Integral
from typing import Any

import numpy as np

from ._backend import Array, Backend, Floats, Indices, Mask
from ._exchange import LARGEST_VALUE, Answer, Batch, Context, Evaluation, News, Outcome, no_rows
from ._layout import Block, Layout, check_same_blocks, join
from ._ledger import Ledger
from ._methods import check_method, choose
from ._passes import Passes, QueriesSpent, RowFunction
from ._plain import stored
from ._replay import Driver, Journal
from ._round import AHEAD, EXPLORING, Round, Tally, Ticket
from ._space import Space

logger = logging.getLogger("zo_plugins")

_REMEMBERED_KEYS = 1024
_CACHED_NUMBERS = 20_000  # in the evaluations that are kept for reuse on a lattice
_STRAYS = 64
FREE_ROUNDS = 25  # rounds in a row on known lattice points, after which a random new point is the better use of time
_DRAWS = 200


@stored
@dataclass(frozen=True)
class Settings:
    """What the user chose, checked before any evaluation."""

    method: str
    options: dict[str, float]
    seed: int
    tol: float | None = None

    @classmethod
    def read(cls, method: str, options: Mapping[str, Any] | None, seed: Any, tol: float | None = None) -> "Settings":
        if tol is not None and not 0 < tol < np.inf:
            raise ValueError(f"tol must be a positive number, not {tol!r}.")
        if seed is None or isinstance(seed, np.random.Generator):
            seed = np.random.default_rng(seed).integers(2**53)
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(f"seed must be None, a non-negative integer or a NumPy Generator, not {seed!r}.")
        return cls(*check_method(method, options), int(seed), tol)


@stored
@dataclass(frozen=True)
class Observation:
    """What a front end learned at a point, besides f and the rows."""

    tag: int | None = None  # by default, the number of the evaluation
    actual: Floats | None = None  # where it was really evaluated, if not at the ticket's point
    inactive: Mask | None = None
    indexed_worst: float | None = None  # this and the next two come from `Inspector`
    indexed_checked: bool = False
    queries: int = 0


@stored
@dataclass
class EngineState:
    space: Space
    start: Floats
    settings: Settings
    method_name: str
    restarts: bool
    data_size: int | None
    indexed: int
    journal: Journal
    layout: Layout | None = None
    ledger: Ledger = field(default_factory=Ledger)
    tally: Tally | None = None
    pending: dict[int, Ticket] = field(default_factory=dict)
    old: Indices = field(default_factory=no_rows)  # keys of the latest points, as of the last time this was saved
    cache: dict[int, Evaluation] = field(default_factory=dict)
    record: Evaluation | None = None
    strays: list[Evaluation] = field(default_factory=list)

    @classmethod
    def begin(
        cls, space: Space, start: Floats, settings: Settings, *,
        restarts: bool = True, data_size: int | None = None, indexed: int = 0,
    ) -> "EngineState":  # fmt: skip
        name, method = choose(settings.method, settings.options, space.dimension, data_size)
        return cls(space, start, settings, name, restarts, data_size, indexed, Journal(method))


class Engine:
    def __init__(self, state: EngineState, backend: Backend, rows: RowFunction | None = None) -> None:
        self._state, self.backend, self.space, self.ledger = state, backend, state.space, state.ledger
        self.passes = Passes(rows, state.indexed, self.space.dimension, backend, self.ledger) if state.indexed else None
        settings = state.settings
        context = Context(
            self.space,
            backend,
            state.start,
            [settings.seed],
            News(),
            None,
            state.data_size,
            settings.tol,
            state.restarts,
        )
        self._driver = Driver(state.journal, context, self.passes)
        self._round: Round | None = None
        self._old = dict.fromkeys(state.old.tolist())

    @property
    def state(self) -> EngineState:
        """Plain data. It goes on changing with the engine."""
        return self._state

    def saved(self) -> EngineState:
        return replace(self._state, old=np.array(list(self._old), np.int64))

    @property
    def finished(self) -> bool:
        return not self._state.restarts and self._state.journal.method.finished

    @property
    def batch(self) -> Batch | None:
        return None if self._round is None else self._round.batch

    def outcome(self) -> tuple[Outcome, dict[str, Any]]:
        """Where the method stands, and its options."""
        if self._driver.method is self._state.journal.method:
            self.resume()
        return self._driver.method.outcome(), self._driver.method.settings()

    def advance(self, *, pause: bool = False) -> None:
        """Run the method until it needs a point that is not yet known. `pause` also returns between iterations."""
        state, driver = self._state, self._driver
        for rounds in count():
            if self._round is not None and (not self._round.complete or (rounds > FREE_ROUNDS and not pause)):
                return
            if self._round is None:
                batch = driver.begin(self._take_news)
            else:
                answer = self._close(self._round)
                self._round = state.tally = None
                batch = driver.answer(answer)
            if batch is not None:
                self._open(batch)
                continue
            if self.ledger.wants_iteration():
                self.ledger.note_iteration(driver.method.outcome())
            if logger.isEnabledFor(logging.DEBUG) and self.ledger.best is not None:
                logger.debug("iteration %d: violation %g, f %g", state.journal.iteration, *self.ledger.best.rank)
            if pause:
                return

    def needed(self, taken: Container[int] = ()) -> Iterator[Ticket]:
        """The points that the method is waiting for, other than those that are pending or `taken`."""
        if self._round is not None:
            yield from self._round.needed(partial(self._busy, taken), self._old.__contains__)

    def next_ticket(self, taken: Container[int] = ()) -> Ticket:
        """A needed point, or else a spare one. Changes nothing: call `advance` first."""
        if self._round is None:
            raise RuntimeError("The solver has no batch.")
        ticket = next(self.needed(taken), None)
        return ticket or self._round.spare(partial(self._busy, taken), self._old.__contains__)

    def _busy(self, taken: Container[int], key: int) -> bool:
        return key in self._state.pending or key in taken

    def unseen(self) -> Ticket | None:
        """A random point that has not been evaluated; None once a small lattice has been used up."""
        draws = (unasked(self._anywhere(self.ledger.nfev, k, 2)) for k in range(_DRAWS))
        return next((ticket for ticket in draws if ticket.key not in self._old), None)

    def _anywhere(self, *key: int) -> Floats:
        start, rng = self._state.start, np.random.default_rng([self._state.settings.seed, *key, 1])
        return self.space.anywhere(start, self.space.typical(start), rng)

    def ask(self) -> Ticket:
        self.advance()
        ticket = self.next_ticket()
        pending = self._state.pending
        pending[ticket.key] = ticket
        _trim(pending, 16 * _REMEMBERED_KEYS)
        return ticket

    def align(self, parts: Mapping[str, Array], blocks: list[Block], lead: tuple[int, ...] = ()) -> Array:
        """Named values as rows, in the order of the first successful evaluation, whose names and lengths are final."""
        state = self._state
        state.layout = state.layout or Layout(blocks)
        if blocks != state.layout.blocks:
            check_same_blocks(blocks, state.layout.blocks)
        return join(parts, state.layout, self.backend, lead)

    def tell(self, ticket: Ticket, f: float, rows: Array | None, seen: Observation | None = None) -> None:
        """`rows` is None for a failed evaluation."""
        if rows is None:
            self._record(ticket, None)
        else:
            y = self.backend.xp.concat([self.backend.asarray([f]), rows])
            self._record(ticket, self._evaluation(ticket, y, f, self.backend.maximum(rows), seen or Observation()))

    def tell_many(self, tickets: list[Ticket], y: Array) -> None:
        """One line of `y` for each ticket: f, then the rows."""
        xp = self.backend.xp
        worst = xp.max(y[:, 1:], axis=1) if y.shape[1] > 1 else xp.full_like(y[:, 0], -np.inf)
        for i, (f, largest) in enumerate(self.backend.host(xp.stack([y[:, 0], worst], axis=1)).tolist()):
            self._record(tickets[i], self._evaluation(tickets[i], y[i, :], f, largest, Observation()))

    def refuse(self, ticket: Ticket) -> None:
        """The front end can tell without an evaluation that this point is not allowed."""
        self._settle(ticket, None)

    def is_candidate(self, ticket: Ticket) -> bool:
        """Whether the point could be the answer, unlike a probe."""
        role = None if self._round is None else self._round.role(ticket)
        return (
            role is None or role[0] == EXPLORING or (role[0] == 0 and self.batch is not None and self.batch.candidate)
        )

    def _evaluation(self, ticket: Ticket, y: Array, f: float, worst: float, seen: Observation) -> Evaluation | None:
        state = self._state
        self.ledger.ncev += (state.layout.whole_size if state.layout else 0) + seen.queries
        worst = worst if seen.indexed_worst is None else max(worst, seen.indexed_worst)
        if not (abs(f) < LARGEST_VALUE and worst < LARGEST_VALUE):
            return None
        sampled = self.batch is not None and self.batch.data is not None and ticket.variant >= 0
        checked = (not state.indexed or seen.indexed_checked) and not sampled
        x, tag = ticket.x if seen.actual is None else seen.actual, self.ledger.nfev if seen.tag is None else seen.tag
        return Evaluation(x.copy(), y, f, worst, checked, tag, 1, seen.inactive, sampled)

    def _settle(self, ticket: Ticket, result: Evaluation | None) -> bool:
        """Returns whether a slot took the result."""
        self.resume()
        ticket = self._state.pending.pop(ticket.key, ticket)
        self._old[ticket.key] = None
        _trim(self._old, _REMEMBERED_KEYS)
        return self._round is not None and self._round.record(ticket, result)

    def _record(self, ticket: Ticket, result: Evaluation | None) -> None:
        state, ledger = self._state, self.ledger
        ticket = state.pending.get(ticket.key, ticket)
        used = self._settle(ticket, result)
        ledger.nfev += 1
        ledger.nfail += result is None
        ledger.failing = ledger.failing + 1 if result is None else 0
        if result is None:
            return
        ledger.first = ledger.first or replace(result, y=None)
        if ledger.offer(result) and not used:
            state.record = result
        if not used:
            state.strays = [*state.strays[1 - _STRAYS :], replace(result, y=None)]
        if (ticket.slot == AHEAD or self.space.has_lattice) and not result.sampled:
            state.cache[ticket.key] = result
            room = _CACHED_NUMBERS // (len(result.x) + result.y.shape[0] + 20) if self.space.has_lattice else 0
            _trim(state.cache, max(room, len(result.x) + 2))

    def resume(self) -> None:
        """Rebuild an iteration that was under way when the state was saved."""
        if self._state.journal.news is not None and not self._driver.running:
            with contextlib.suppress(QueriesSpent):
                batch = self._driver.begin(News)
                if batch is not None:
                    self._open(batch)

    def _take_news(self) -> News:
        state = self._state
        news, state.record, state.strays = News(state.record, state.strays, self.ledger.best), None, []
        return news

    def _open(self, batch: Batch) -> None:
        state = self._state
        explore = partial(self._anywhere, state.journal.iteration, len(state.journal.log))
        self._round = Round(batch, explore, state.tally)
        if self._round.tally is not state.tally and batch.data is None:
            for ticket in self._round.first:
                if ticket.key in state.cache:
                    self._round.record(ticket, state.cache[ticket.key])
        state.tally = self._round.tally

    def _close(self, finished: Round) -> Answer:
        results, rows = finished.results(), finished.batch.rows
        flat = [result for slot in results for result in slot]
        if self.passes is not None and rows is not None and len(rows) and flat:
            xp, values = self.backend.xp, self.passes.query(np.array([result.x for result in flat]), rows)
            largest = self.backend.host(xp.max(values, axis=1)).tolist()
            y = xp.concat([xp.stack([result.y for result in flat]), values], axis=1)
            whole = {
                id(result): replace(result, y=y[i, :], worst=max(result.worst, largest[i]))
                for i, result in enumerate(flat)
                if largest[i] < LARGEST_VALUE
            }
            results = [[whole[id(result)] for result in slot if id(result) in whole] for slot in results]
        return Answer(results, max(finished.tally.received - len(results), 0), finished.tally.fingerprint)


def unasked(x: Floats) -> Ticket:
    """A ticket for a point that came without one. It still fills a slot if it is a point that was asked for."""
    return Ticket(x, 0, -1)


def _trim(entries: dict[int, Any], size: int) -> None:
    for key in list(islice(entries, max(len(entries) - size, 0))):
        del entries[key]
