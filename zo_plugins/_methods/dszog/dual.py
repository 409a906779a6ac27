"""The paper's dual variables: the constraint weights p and their momentum z_p, in dense and compressed (bulk) form."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._backend import TINY, Array, Backend, Floats, Indices, clipped, finite_or_zero, namespace, no_rows
from ..._kernels import estimates
from ..._kernels.branchless import at_most, gather, running_sums
from ..._storage import disposable
from .update import Ascent

_FOLD_TOLERANCE = 1e-9  # relative to the largest entry: one this close to the bulk in both p and z_p rejoins it
_MOST_EXPLICIT = 2**14  # beyond this, the entries closest to the bulk rejoin it regardless, so that a step stays cheap


@disposable
@dataclass(frozen=True, eq=False)
class Weights:
    """p and z_p on the backend: one entry per dense constraint, followed by the entries of a `Bulk`, if any."""

    p: Array
    z: Array = None

    def ascended(self, phi: Array, ascent: Ascent, counts: Array | None = None) -> "Weights":
        """Return the weights after one ascent step. Entry i stands for `counts[i]` constraints."""
        h = estimates.dual_gradient(phi, self.p, ascent.beta, ascent.lam)
        return type(self)(*ascent.step(self.p, self.z, h, counts))


@disposable
@dataclass(frozen=True, eq=False)
class DenseWeights(Weights):
    """The weights of a problem without indexed constraints. Only the largest entries need to be stored."""

    p: Array
    z: Array = None


@disposable
@dataclass(frozen=True, eq=False)
class Bulk:
    """The layout of compressed weights: indexed constraints never sampled as violated share the last entry, the bulk.

    The dual sample M3 does not depend on the search, so it is drawn for a whole window, and its constraints get entries
    in advance. Then no array changes length from step to step.
    """

    dense: int  # the number of dense constraints
    m: int
    rows: Indices  # the indexed constraints that have their own entry, sorted
    seed: list[int]  # of M3
    shape: list[int]  # of M3: steps, and draws per step

    @classmethod
    def uniform(cls, dense: int, m: int, backend: Backend) -> tuple["Bulk", Weights]:
        return cls(dense, m, no_rows(), [], []), Weights(backend.asarray(np.full(dense + 1, 1 / (dense + m))))

    @cached_property
    def drawn(self) -> Indices:
        return np.sort(np.random.default_rng(self.seed).integers(self.m, size=self.shape), axis=1)

    @cached_property
    def scattering(self) -> tuple[Indices, Floats]:
        """Per step: each entry's position in M3 (|M3| if it was not drawn), and each draw's multiplicity."""
        steps, size = self.shape
        entries = np.searchsorted(self.rows, self.drawn)
        sources = np.full((steps, len(self.rows) + 1), size)
        sources[np.arange(steps)[:, None], entries] = np.arange(size)
        counts = [np.searchsorted(row, row, side="right") - np.searchsorted(row, row) for row in entries]
        return sources, np.array(counts, float)

    @property
    def counts(self) -> Floats:
        return np.append(np.ones(self.dense + len(self.rows)), self.m - len(self.rows))

    def renewed(self, weights: Weights, seed: list[int], shape: list[int], backend: Backend) -> tuple["Bulk", Weights]:
        """Prepare the next window: merge entries close to the bulk back into it, and add entries for a new M3."""
        table = backend.host(backend.xp.stack([weights.p] if weights.z is None else [weights.p, weights.z]))
        dense, table = table[:, : self.dense], table[:, self.dense :]
        apart = (np.abs(table - table[:, -1:]) / (np.abs(table).max(axis=1, keepdims=True) + TINY)).max(axis=0)
        limit = np.partition(apart, -_MOST_EXPLICIT)[-_MOST_EXPLICIT] if len(apart) > _MOST_EXPLICIT else 0.0
        stays = apart > max(_FOLD_TOLERANCE, limit)
        shares = self.counts[self.dense :][~stays] + TINY
        bulk = table[:, ~stays] @ (shares / shares.sum())  # the mean keeps p on the simplex
        kept, later = self.rows[stays[:-1]], replace(self, seed=seed, shape=shape)
        rows = np.sort(np.r_[kept, later.drawn.ravel()])
        rows = rows[np.diff(rows, prepend=-1) > 0]  # ten times as fast as `unique`
        entries = np.repeat(bulk[:, None], len(rows) + 1, axis=1)
        entries[:, np.searchsorted(rows, kept)] = table[:, stays]
        return replace(later, rows=rows), Weights(*map(backend.asarray, np.c_[dense, entries]))


class BulkOnDevice:
    """The arrays of a `Bulk` that a step needs, on the backend."""

    def __init__(self, bulk: Bulk, backend: Backend) -> None:
        self.dense, self.m, self.counts = bulk.dense, bulk.m, backend.asarray(bulk.counts)
        self.drawn, self._rows = backend.indices(bulk.drawn), backend.indices(np.r_[bulk.rows, bulk.m])
        self._sources, self._sizes = backend.indices(bulk.scattering[0]), self.counts[bulk.dense :]
        self._multiplicities = backend.asarray(bulk.m / bulk.shape[1] * bulk.scattering[1])
        self._zero = backend.asarray(np.zeros(1))
        self._gaps = backend.indices(bulk.rows - np.arange(len(bulk.rows)))  # bulk members before each entry

    def sample(self, p: Array, uniforms: Array) -> tuple[Array, Array]:
        """Draw indexed constraints in proportion to p. Return their indices and their weights."""
        xp, p, explicit = namespace(p), p[self.dense :], self._gaps.shape[0]
        totals = running_sums(p * self._sizes, 2.0)
        spots = uniforms * totals[-1]
        entries = at_most(xp.searchsorted(totals, spots, side="right"), explicit - (explicit == self.m))
        ranks = finite_or_zero((spots - totals[-2]) / (p[-1] + TINY))  # also after a failure that is yet to be noticed
        ranks = xp.astype(clipped(ranks, 0.0, float(max(self.m - explicit - 1, 0))), xp.int64)
        in_bulk = ranks + xp.searchsorted(self._gaps, ranks, side="right")
        return xp.where(entries < explicit, gather(self._rows, entries), in_bulk), gather(p, entries)

    def scattered(self, step: int, phi: Array) -> Array:
        """Return m / |M3| times the sum of phi over each entry's draws, which makes H unbiased."""
        terms = self._multiplicities[step, :] * phi
        return gather(namespace(phi).concat([terms, self._zero]), self._sources[step, :])
