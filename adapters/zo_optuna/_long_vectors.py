"""Truncation of constraint vectors that are too long to store in a trial. docs/storage.md states the rule."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zo_plugins._backend import Array, Backend, Floats, Indices, no_rows, pick
from zo_plugins._problem.constraints import ConstraintLayout
from zo_plugins._storage import durable

LONGEST_WHOLE = 12_000  # constraints: 128 kB as text

_LARGEST, _SPREAD = 2000, 500  # values kept: the largest ones, and evenly spaced ones
_SHORT, _IN_SHORT_FAMILIES = 100, 500  # short families are kept in full, since their units may differ
_WATCHED, _NEWLY_WATCHED = 500, 25  # previously violated constraints kept: in total, and added per trial


@durable("truncated vector")
@dataclass(frozen=True)
class TruncatedVector:
    """A subset of a vector's entries that includes the largest."""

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
    """Return the truncated vector, and the indices of the constraints that the next trial must keep too.

    A constraint in large units looks slack until a step violates it. Keeping it from then on gives it a gradient.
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
    """An in-process cache of untruncated vectors, from the objective to the sampler, which then needs fewer trials."""

    def __init__(self) -> None:
        self.capacity = 0  # in vectors; 0 while the search may use only stored values
        self.by_call: dict[tuple[int, int], Floats] = {}  # keyed by (trial number, call order within the trial)

    def keep(self, number: int, order: int, rows: Array, backend: Backend) -> None:
        if self.capacity:
            self.by_call[number, order] = backend.host(rows)
            for key in list(self.by_call)[: -self.capacity]:
                self.by_call.pop(key, None)

    def forget(self, keep: Callable[[int], bool]) -> None:
        """Drop the vectors of the trials whose numbers `keep` rejects."""
        for key in [key for key in list(self.by_call) if not keep(key[0])]:
            self.by_call.pop(key, None)
