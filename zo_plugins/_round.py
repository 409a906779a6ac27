"""One batch while it is being evaluated: which point to hand out next, and what has come back."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np

from ._backend import Floats
from ._exchange import Batch, Evaluation
from ._plain import stored

AHEAD, EXPLORING = -1, -2  # in place of a slot, for points that only keep a spare worker busy

_VARIANT_TRIES = 200
_REPEATED_TRIES = 8  # variants that may prove to be old points, before a slot gives up on new ones
_REPEATED_DRAWS = 100
_EXPLORERS = 48  # results from elsewhere after which a slot that has no more variants stops waiting


def key_of(x: Floats) -> int:
    return int.from_bytes(hashlib.sha1((x + 0.0).tobytes(), usedforsecurity=False).digest()[:8]) >> 1


@stored
@dataclass(frozen=True, eq=False)
class Ticket:
    """A point that was handed out, and what for."""

    x: Floats
    slot: int
    variant: int

    @cached_property
    def key(self) -> int:
        return key_of(self.x)


@stored
@dataclass
class Tally:
    fingerprint: int
    results: list[dict[int, Evaluation]]  # for each slot, by variant
    failures: list[int]
    received: int = 0
    explored: int = 0


class Round:
    def __init__(self, batch: Batch, explore: Callable[[int], Floats], saved: Tally | None) -> None:
        self.batch, self._explore = batch, explore
        self.first = [Ticket(x, slot, 0) for slot, x in enumerate(batch.points)]
        fingerprint = key_of(batch.points)
        if saved is None or saved.fingerprint != fingerprint:
            saved = Tally(fingerprint, [{} for _ in self.first], [0] * len(self.first))
        self.tally = saved
        self._slots: dict[int, list[int]] = {}  # on a lattice, several slots can want one point
        for ticket in self.first:
            self._slots.setdefault(ticket.key, []).append(ticket.slot)
        self._open = dict.fromkeys(slot for slot in range(len(self.first)) if not self._settled(slot))
        self._made: dict[tuple[int, int], Ticket] = {}

    @property
    def complete(self) -> bool:
        return not self._open or self.tally.explored >= _EXPLORERS

    @cached_property
    def _ahead(self) -> Floats:
        return np.zeros((0, 0)) if self.batch.ahead is None else self.batch.ahead()

    def _settled(self, slot: int) -> bool:
        return bool(self.tally.results[slot]) or self.tally.failures[slot] >= self.batch.patience

    def _ticket(self, slot: int, variant: int) -> Ticket:
        if slot >= 0 and variant == 0:
            return self.first[slot]
        if (slot, variant) not in self._made:
            if slot >= 0:
                x = self.batch.variant(slot, variant)
            else:
                x = self._ahead[variant] if slot == AHEAD else self._explore(variant)
            self._made[slot, variant] = Ticket(x, slot, variant)
        return self._made[slot, variant]

    def needed(self, busy: Callable[[int], bool], old: Callable[[int], bool]) -> Iterator[Ticket]:
        """A point for each open slot that nobody is working on: a new point if possible."""
        for slot in list(self._open):
            for variant in range(self.tally.failures[slot] + _REPEATED_TRIES):
                ticket = self._ticket(slot, variant)
                if busy(ticket.key):
                    break
                if not old(ticket.key):
                    yield ticket
                    break
            else:
                yield self.first[slot]

    def spare(self, busy: Callable[[int], bool], old: Callable[[int], bool]) -> Ticket:
        """A point for one more worker. Stand-ins come first, since the worker that holds a slot may be dead."""
        slots = list(self._open)
        early = [(slot, 1) for slot in slots] + [(AHEAD, k) for k in range(len(self._ahead))]
        later = ((slot, k) for k in range(2, 4 + _VARIANT_TRIES // max(len(slots), 1)) for slot in slots)
        for role in chain(early, later):
            ticket = self._ticket(*role)
            if not busy(ticket.key) and not old(ticket.key):
                return ticket
        met: set[int] = set()
        for k in count():
            ticket = self._ticket(EXPLORING, k)
            # Draws that keep repeating themselves show that a small lattice has run out of points.
            if not (busy(ticket.key) or old(ticket.key)) or k - len(met) > _REPEATED_DRAWS:
                break
            met.add(ticket.key)
        return ticket

    def role(self, ticket: Ticket) -> tuple[int, int] | None:
        """What the point is for in this round, if anything. A ticket from another process is verified first."""
        if ticket.key in self._slots:
            return self._slots[ticket.key][0], 0
        slot, variant = ticket.slot, ticket.variant
        known = 0 <= variant < len(self._ahead) if slot == AHEAD else variant >= 0 and slot < len(self.first)
        return (slot, variant) if known and self._ticket(slot, variant).key == ticket.key else None

    def record(self, ticket: Ticket, result: Evaluation | None) -> bool:
        """Returns whether the result went to a slot."""
        role = self.role(ticket)
        self.tally.received += role is not None
        if role is None or role[0] < 0:
            self.tally.explored += role is not None and role[0] == EXPLORING
            return False
        for slot in self._slots.get(ticket.key, [role[0]]):
            if result is None:
                self.tally.failures[slot] += 1
            else:
                self.tally.results[slot].setdefault(role[1], result)
            if self._settled(slot):
                self._open.pop(slot, None)
        return True

    def results(self) -> list[list[Evaluation]]:
        return [[found[variant] for variant in sorted(found)] for found in self.tally.results]
