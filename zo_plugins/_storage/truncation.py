"""Vectors that are too long to store: keep their largest entries, which are the constraints that matter."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from .._backend import Array, Backend, Floats, Indices
from .records import durable

LONGEST_WHOLE = 12_000  # constraints: 128 kB as text

_KEPT = 2_000  # entries of a longer vector: 43 kB with their positions


class Truncation(Enum):
    """How a field that grows with m is shortened. A record declares it as `Annotated[Array, Truncation.REST_MET]`."""

    REST_MET = auto()  # the entries left out come back as -inf
    SAME_SUM = auto()  # they come back as their mean
    DROPPED = auto()  # the whole field comes back as None


@durable("truncated vector")
@dataclass(frozen=True)
class TruncatedVector:
    """It is decoded as the full-length vector, with `fill` in place of the entries that were left out."""

    size: int
    positions: Indices
    values: Floats
    fill: float

    def expand(self, backend: Backend) -> Array:
        full = np.full(self.size, self.fill)
        full[self.positions] = self.values
        return backend.asarray(full)


def truncate(vector: Any, how: Truncation, backend: Backend) -> Any:
    """`vector`, or its short form if it is long. The first entry is always kept, since it may be the objective's."""
    if vector is None or how is Truncation.DROPPED:
        return None
    size, xp = vector.shape[0], backend.xp
    if size <= LONGEST_WHOLE + 1:
        return vector
    positions, values = backend.top(vector[1:], _KEPT)
    first, fill = backend.host(vector[0]), -np.inf
    if how is Truncation.SAME_SUM:
        fill = float((backend.host(xp.sum(vector)) - first - values.sum()) / (size - 1 - _KEPT))
    return TruncatedVector(size, np.r_[0, positions + 1], np.r_[first, values], fill)
