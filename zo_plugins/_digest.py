"""Vectors that are too long to store: keep their largest entries, which are the constraints that matter."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._backend import Array, Backend, Floats, Indices
from ._exchange import Evaluation
from ._methods.proxlinear.model import Model
from ._methods.proxlinear.state import Noise
from ._methods.weights import DenseWeights
from ._plain import stored

LONGEST_WHOLE = 12_000  # entries: 128 kB as text
_KEPT = 2_000  # entries of a longer vector: 43 kB with their positions


@stored
@dataclass(frozen=True)
class Digest:
    """It is decoded as the full-length vector, with `fill` in place of the entries that were left out."""

    size: int
    positions: Indices
    values: Floats
    fill: float

    def expand(self, backend: Backend) -> Array:
        full = np.full(self.size, self.fill)
        full[self.positions] = self.values
        return backend.asarray(full)


def digest(vector: Array, backend: Backend, fill: float | None = -np.inf) -> Array | Digest:
    """`vector`, or its digest if it is long. The first entry is always kept. `fill=None` keeps the sum."""
    if vector is None or vector.shape[0] <= LONGEST_WHOLE + 1:
        return vector
    size, (positions, values) = vector.shape[0], backend.top(vector[1:], _KEPT)
    first, total = backend.host(backend.xp.stack([vector[0], backend.xp.sum(vector) if fill is None else vector[0]]))
    rest = (total - first - values.sum()) / (size - 1 - _KEPT) if fill is None else fill
    return Digest(size, np.r_[0, positions + 1], np.r_[first, values], float(rest))


def slimmed(record: Any, backend: Backend) -> Any:
    """A record of the solver's state with nothing of size m in it."""
    if isinstance(record, Evaluation):
        return replace(record, y=digest(record.y, backend))
    if isinstance(record, Noise):
        return replace(record, sigma=digest(record.sigma, backend, None))
    if isinstance(record, DenseWeights):
        return DenseWeights(digest(record.p, backend, None), digest(record.z, backend, None))
    return None if isinstance(record, Model) else record
