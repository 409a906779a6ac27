"""Which values a trial keeps of a constraint vector that is too long to store. docs/storage.md states the rule."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zo_plugins._backend import Array, Backend, Floats, Indices, no_rows, pick
from zo_plugins._problem.constraints import ConstraintLayout
from zo_plugins._storage import durable

LONGEST_WHOLE = 12_000  # constraints: 128 kB as text

_LARGEST, _SPREAD = 2000, 500  # values
_SHORT, _IN_SHORT_FAMILIES = 100, 500  # a short family may have other units than a long one, so it is kept whole
_WATCHED, _NEWLY_WATCHED = 500, 25  # constraints that trials have violated; and how many one trial adds


@durable("truncated vector")
@dataclass(frozen=True)
class TruncatedVector:
    """Some entries of a vector. The largest is among them."""

    size: int
    positions: Indices
    values: Floats

    def expanded(self, fill: float) -> Floats:
        full = np.full(self.size, fill)
        full[self.positions] = self.values
        return full


def truncated(
    rows: Array, layout: ConstraintLayout, watched: Indices, backend: Backend
) -> tuple[TruncatedVector, Indices]:
    """Also gives the constraints to watch in the next trial.

    A constraint in large units looks slack until a step violates it. From then on it is kept, so it has a slope.
    """
    size = rows.shape[0]
    largest, values = backend.top(rows, _LARGEST)
    violated, watched = largest[values > 0][:_NEWLY_WATCHED], watched[watched < size]
    short = [first + np.arange(family.rows) for family, first, _ in layout.spans() if family.rows <= _SHORT]
    spread = np.linspace(0, size - 1, _SPREAD).astype(np.int64)
    positions = np.unique(np.r_[largest, spread, np.concatenate([no_rows(), *short])[:_IN_SHORT_FAMILIES], watched])
    kept = TruncatedVector(size, positions, backend.host(pick(rows, positions)))
    return kept, np.r_[violated, watched[~np.isin(watched, violated)]][:_WATCHED]


class WholeVectors:
    """Carries long vectors whole from the objective to a sampler in the same process, which then needs fewer trials."""

    def __init__(self) -> None:
        self.capacity = 0  # vectors. It is 0 while the search must see only what is stored.
        self.by_call: dict[tuple[int, int], Floats] = {}  # by trial, and by the order of the call in it

    def keep(self, number: int, order: int, rows: Array, backend: Backend) -> None:
        if self.capacity:
            self.by_call[number, order] = backend.host(rows)
            for key in list(self.by_call)[: -self.capacity]:
                self.by_call.pop(key, None)

    def forget(self, keep: Callable[[int], bool]) -> None:
        """Of the trials whose numbers are not to be kept."""
        for key in [key for key in list(self.by_call) if not keep(key[0])]:
            self.by_call.pop(key, None)
