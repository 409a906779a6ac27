"""The dual player of the paper's methods: p and its momentum z_p, in dense form and in bulk form."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..._backend import Array, Floats, Indices, no_rows
from ..._kernels import estimates, simplex
from ..._storage import Truncation, disposable
from .update import Ascent

_FOLD_TOLERANCE = 1e-9  # of the largest entry: an entry this close to the bulk in both p and z_p rejoins it
_MOST_EXPLICIT = 2**14  # beyond this, the entries closest to the bulk rejoin it regardless, so that a step stays cheap


@disposable
@dataclass(frozen=True, eq=False)
class DenseWeights:
    """For constraints that come as a whole vector. The arrays live on the backend."""

    p: Annotated[Array, Truncation.SAME_SUM]
    z: Annotated[Array, Truncation.SAME_SUM] = None

    def ascended(self, phi: Array, ascent: Ascent) -> "DenseWeights":
        return DenseWeights(*ascent.step(self.p, self.z, estimates.dual_gradient(phi, self.p, ascent.beta, ascent.lam)))


@disposable
@dataclass(frozen=True, eq=False)
class BulkWeights:
    """Every row that no sample has found violated has the same p and z_p: the last entry stands for them all."""

    m: int
    rows: Indices  # sorted
    p: Floats
    z: Floats | None = None

    @classmethod
    def uniform(cls, m: int) -> "BulkWeights":
        return cls(m, no_rows(), np.array([1 / m]))

    def at(self, rows: Indices) -> Floats:
        return self.p[self._entries(rows)]

    def heaviest(self, count: int) -> Indices:
        """Among the rows with an entry of their own."""
        return self.rows[np.argsort(-self.p[:-1], kind="stable")[:count]]

    def sample(self, count: int, rng: np.random.Generator) -> Indices:
        entries = simplex.sample(self.p * _counts(self.m, len(self.rows)), rng.random(count))
        ranks = rng.integers(max(self.m - len(self.rows), 1), size=count)
        # The k-th row of the bulk is k plus the number of explicit rows before it.
        bulk = ranks + np.searchsorted(self.rows - np.arange(len(self.rows)), ranks, side="right")
        return np.where(entries < len(self.rows), np.r_[self.rows, 0][entries], bulk)

    def ascended(self, rows: Indices, phi: Floats, weight: Floats, ascent: Ascent) -> "BulkWeights":
        """One step, given phi at the sampled `rows` and the weight of each draw in H."""
        rows, terms = rows[phi > 0], (weight * phi)[phi > 0]
        merged = np.union1d(self.rows, rows)
        source = np.r_[self._entries(merged), len(self.rows)]
        p, z = self.p[source], None if self.z is None else self.z[source]
        summed = np.bincount(np.searchsorted(merged, rows), terms, len(p))
        counts = _counts(self.m, len(merged))
        if counts[-1] == 0:  # no bulk is left, and its entry must not sway the projection
            p, summed, counts, z = p[:-1], summed[:-1], counts[:-1], None if z is None else z[:-1]
        p, z = ascent.step(p, z, estimates.dual_gradient(summed, p, ascent.beta, ascent.lam), counts)
        if len(p) == len(merged):
            return BulkWeights(self.m, merged, np.r_[p, 0.0], None if z is None else np.r_[z, 0.0])
        return BulkWeights(self.m, merged, p, z)._folded()

    def _entries(self, rows: Indices) -> Indices:
        where = np.searchsorted(self.rows, rows)
        return np.where(np.r_[self.rows, -1][where] == rows, where, len(self.rows))

    def _folded(self) -> "BulkWeights":
        apart = np.abs(self.p - self.p[-1]) / self.p.max()
        if self.z is not None:
            apart = np.maximum(apart, np.abs(self.z - self.z[-1]) / (np.abs(self.z).max() or 1.0))
        limit = np.partition(apart, -_MOST_EXPLICIT)[-_MOST_EXPLICIT] if len(apart) > _MOST_EXPLICIT else 0.0
        stays = apart > max(_FOLD_TOLERANCE, limit)
        shares = _counts(self.m, len(self.rows))[~stays]

        def fold(values: Floats) -> Floats:  # the mean keeps p on the simplex
            folded: Floats = np.r_[values[stays], values[~stays] @ shares / shares.sum()]
            return folded

        return BulkWeights(self.m, self.rows[stays[:-1]], fold(self.p), None if self.z is None else fold(self.z))


def _counts(m: int, explicit: int) -> Floats:
    return np.append(np.ones(explicit), m - explicit)
