"""One batch while it is being evaluated: which point to hand out next, and what has come back."""

import hashlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np

from .._backend import Floats
from .._methods.common.protocol import Batch, Purpose
from .._problem.evaluation import Evaluation
from .._storage import disposable, durable
from .gate import Gate

SPECULATIVE, EXPLORING = -1, -2  # in place of a slot, for points that only keep a spare worker busy
CHECK = -3  # and for an old point that is evaluated again

_SUBSTITUTES = 200  # handed out for one batch, over all its slots, before random points teach more
_LEAST_SUBSTITUTES = 4  # for each slot, however many slots there are
_REPEATED_TRIES = 8  # substitutes that may prove to be old points, before a slot gives up on new ones
_REPEATED_DRAWS = 100  # random draws that repeat each other, which shows that a small integer grid is used up
_REPEATED_REPAIRS = 20  # the same under known constraints, where each may cost an integer program
_EXPLORERS = 48  # results at random points after which a slot that has no more substitutes stops waiting

KeyTest = Callable[[int], bool]


def key_of(x: Floats) -> int:
    """Return a hash that is stable across processes and releases, as keys are stored. Adding 0 turns -0.0 into 0.0."""
    return int.from_bytes(hashlib.sha1((x + 0.0).tobytes(), usedforsecurity=False).digest()[:8]) >> 1


@durable("ticket")
@dataclass(frozen=True, eq=False)
class Ticket:
    """A request that was handed out: its point, its slot in the batch, and any scenario and replication."""

    x: Floats
    slot: int
    substitute: int  # 0 for the point that the method asked for
    scenario: int | None = None
    replication: int | None = None

    @classmethod
    def unasked(cls, x: Floats) -> "Ticket":
        """Return a ticket for an external point. It still fills a slot that wants the same point."""
        return cls(x, 0, -1)

    @property
    def asked(self) -> bool:
        return self.substitute >= 0

    @cached_property
    def key(self) -> int:
        if self.scenario is None and self.replication is None:
            return key_of(self.x)
        return key_of(np.r_[self.x, [-1 if each is None else each for each in (self.scenario, self.replication)]])


@disposable
@dataclass
class BatchProgress:
    """The stored part of a `PendingBatch`."""

    fingerprint: int
    results: list[dict[int, Evaluation]]  # for each slot, by substitute
    failures: list[int]
    explored: int = 0
    answered: bool = False  # whether any evaluation has come in
    spoiled: bool = False  # as in `BatchResults`


class PendingBatch:
    """Hands out a batch's points, then substitutes and spare points, until each slot is filled or has been given up."""

    def __init__(
        self,
        batch: Batch,
        explore: Callable[[int], Floats],
        saved: BatchProgress | None,
        gate: Gate,
    ) -> None:
        """Open the batch, resuming `saved` if that belongs to it.

        `explore(k)` returns the k-th random point. The `gate` moves every point within the known constraints.
        """
        self.batch, self._explore, self._gate = batch, explore, gate
        self.first = [
            Ticket(x if batch.allowed and gate.allows(x) else gate.admitted(x, batch.scales), slot, 0)
            for slot, x in enumerate(batch.points)
        ]
        fingerprint = key_of(batch.points)
        if saved is None or saved.fingerprint != fingerprint:
            saved = BatchProgress(fingerprint, [{} for _ in self.first], [0] * len(self.first))
        self.progress = saved
        self.slots_by_key: dict[int, list[int]] = {}  # on an integer grid, several slots can want one point
        for ticket in self.first:
            self.slots_by_key.setdefault(ticket.key, []).append(ticket.slot)
        self._open = dict.fromkeys(slot for slot in range(len(self.first)) if not self._settled(slot))
        self._made: dict[tuple[int, int], Ticket] = {}

    @property
    def complete(self) -> bool:
        interrupted = self.progress.spoiled or (self.batch.impatient and self.progress.answered)
        return interrupted or not self._open or self.progress.explored >= _EXPLORERS

    @cached_property
    def _speculative(self) -> Floats:
        return np.zeros((0, 0)) if self.batch.speculative is None else self.batch.speculative()

    def _settled(self, slot: int) -> bool:
        return bool(self.progress.results[slot]) or self.progress.failures[slot] >= self.batch.max_failures

    def _ticket(self, slot: int, k: int) -> Ticket:
        if slot >= 0 and k == 0:
            return self.first[slot]
        if (slot, k) not in self._made:
            if slot == SPECULATIVE:
                x = self._speculative[k]
            elif slot == EXPLORING:
                x = self._explore(k)
            else:
                x = self.batch.substitute(slot, k)
            self._made[slot, k] = Ticket(self._gate.admitted(x, self.batch.scales), slot, k)
        return self._made[slot, k]

    def needed(self, busy: KeyTest, old: KeyTest) -> Iterator[Ticket]:
        """Yield a point for each open slot that nobody is working on, preferring one not yet evaluated."""
        for slot in list(self._open):
            for k in range(self.progress.failures[slot] + _REPEATED_TRIES):
                ticket = self._ticket(slot, k)
                if busy(ticket.key):
                    break
                if not old(ticket.key) or (self.batch.fresh and k >= self.progress.failures[slot]):
                    yield ticket
                    break
            else:
                yield self.first[slot]

    def spare(self, busy: KeyTest, old: KeyTest) -> Ticket:
        """Return a point for a spare worker: from the next batch, else a substitute for a slow one, else random."""
        slots = list(self._open)
        per_slot = _LEAST_SUBSTITUTES + _SUBSTITUTES // max(len(slots), 1)
        early = [(SPECULATIVE, k) for k in range(len(self._speculative))]
        later = ((slot, k) for k in range(1, per_slot) for slot in slots)
        met: set[int] = set()
        for k, role in enumerate(chain(early, later)):
            ticket = self._ticket(*role)
            if not busy(ticket.key) and not old(ticket.key):
                return ticket
            met.add(ticket.key)
            if self._gate.known is not None and k - len(met) > _REPEATED_REPAIRS:
                break
        met, most = set(), _REPEATED_DRAWS if self._gate.known is None else _REPEATED_REPAIRS
        for k in count():
            ticket = self._ticket(EXPLORING, k)
            if not (busy(ticket.key) or old(ticket.key)) or k - len(met) > most:
                break
            met.add(ticket.key)
        return ticket

    def _own(self, ticket: Ticket) -> Ticket | None:
        """Return this batch's ticket for the same point, or None. Another process's ticket may name the wrong slot."""
        if ticket.key in self.slots_by_key:
            return self.first[self.slots_by_key[ticket.key][0]]
        slot, k = ticket.slot, ticket.substitute
        exists = k < len(self._speculative) if slot == SPECULATIVE else CHECK < slot < len(self.first)
        return ticket if ticket.asked and exists and self._ticket(slot, k).key == ticket.key else None

    def is_candidate(self, ticket: Ticket) -> bool:
        """Whether the point could be the answer, unlike a probe."""
        own = self._own(ticket)
        return own is None or own.slot == EXPLORING or (own.slot == 0 and self.batch.candidate)

    def record(self, ticket: Ticket, result: Evaluation) -> Purpose:
        """Put a result into the slots that want it, and return what it was for."""
        self.progress.answered, own = True, self._own(ticket)
        self.progress.explored += own is not None and own.slot == EXPLORING
        if own is None or own.slot in (SPECULATIVE, EXPLORING):
            return Purpose.EXTERNAL
        for slot in self.slots_by_key.get(ticket.key, [own.slot]):
            self._fill(slot, own.substitute, result)
        return Purpose.CANDIDATE if own.slot == 0 and self.batch.candidate else Purpose.PROBE

    def settle(self, recall: Callable[[Floats], list[Evaluation | None]]) -> None:
        """Fill the slots whose next point has a known result."""
        slots = list(self._open)
        while slots:
            tickets = [self._ticket(slot, self.progress.failures[slot]) for slot in slots]
            found = [(t, r) for t, r in zip(tickets, recall(np.array([t.x for t in tickets])), strict=True) if r]
            for ticket, result in found:
                self._fill(ticket.slot, ticket.substitute, result)
            slots = [ticket.slot for ticket, _ in found if ticket.slot in self._open and not self.complete]

    def _fill(self, slot: int, substitute: int, result: Evaluation) -> None:
        if result.failed:
            self.progress.failures[slot] += 1
        else:
            kept = self.batch.kept
            self.progress.results[slot].setdefault(substitute, result if kept is None else result.with_rows(kept))
        if self._settled(slot):
            self._open.pop(slot, None)

    def reject(self, failed: Container[Evaluation]) -> None:
        """Take out results that have turned out to be failures."""
        for slot, found in enumerate(self.progress.results):
            for substitute in [k for k, result in found.items() if result in failed]:
                del found[substitute]
                self.progress.failures[slot] += 1
            if not self._settled(slot):
                self._open[slot] = None

    def results(self) -> list[list[Evaluation]]:
        return [[found[k] for k in sorted(found)] for found in self.progress.results]
