"""Queries of the indexed constraints: counted, limited by the budget, and chunked so that memory is flat in m."""

import time
from dataclasses import replace

import numpy as np

from .._backend import Array, Backend, Floats, Indices, finite_or_zero, like, no_rows, pick
from .._kernels.shuffle import shuffled, shuffled_from
from .._methods.common.protocol import ScanResult
from .._problem.evaluation import Evaluation
from .._problem.functions import RowFunction
from .archive import Archive

_SMALLEST_CHUNK = 4096  # constraints: with fewer, the cost of a call outweighs the arithmetic
_BLOCK = 2**15  # constraints, from several chunks, that are shuffled and ranked at once, for the same reason
_SHORTEST_CHUNK_IN_LOW_MEMORY = 256  # constraints
# Numbers in memory per constraint of a chunk. Ours are positions, temporaries, indices, values and masks,
# with their copies and those left from the last chunk. The user's function is assumed to hold a few (chunk, d) arrays.
_OWN_NUMBERS, _NUMBERS_PER_VARIABLE = 16, 3
_SAMPLE = 3000  # constraints of a full pass that are kept for the slack plot
_OTHER_VIOLATORS = 5  # random violated constraints that a scan adds, since the worst tend to be neighbours
_BINDING = 0.01  # a constraint binds if its slack is below this fraction of the median
_EXTRA_TIGHTEST = 5  # a full check keeps the d constraints that can bind at a vertex, and this many more


class QueriesSpent(Exception):
    """The next query would exceed a budget, or this run was opened without the constraint function."""


class ConstraintScanner:
    """Calls the indexed constraints. Counts each value in the archive, and records each full check there."""

    def __init__(
        self, function: RowFunction | None, m: int, dimension: int, backend: Backend, archive: Archive
    ) -> None:
        self.m, self._function, self._backend, self.archive = m, function, backend, archive
        self.chunk = max(backend.chunk_entries // dimension, _SMALLEST_CHUNK)
        self._bytes_per_constraint = 8 * (_OWN_NUMBERS + _NUMBERS_PER_VARIABLE * dimension)
        self.tightest = dimension + _EXTRA_TIGHTEST
        self._first_rows = backend.arange(0, 0)
        self.limit = self.deadline = np.inf  # in queries, and by `time.monotonic`
        self.reserve = 0  # queries held back for a full pass at the end

    def spare(self) -> float:
        return float(self.limit - self.reserve - self.archive.counts.ncev)

    def query(self, points: Floats, rows: Indices) -> Array:
        if not len(rows):
            return self._backend.asarray(np.zeros((len(points), 0)))
        return self._call(points, self._backend.indices(rows), self.reserve)

    def _call(self, points: Floats, rows: Array, reserve: int) -> Array:
        cost, counts = len(points) * rows.shape[0], self.archive.counts
        if self._function is None or counts.ncev + cost + reserve > self.limit or time.monotonic() > self.deadline:
            raise QueriesSpent
        counts.ncev += cost
        return self._function(points, rows)

    def scan(self, at: Evaluation, start: int, least: int, most: int, keep: int) -> ScanResult:
        """Scan as `IndexedOracle.scan` does, keeping the `keep` largest values. Scanning all m is a full check."""
        backend, xp = self._backend, self._backend.xp
        least, most = min(least, self.m), min(most, self.m)
        may_be_full = most == self.m
        reserve = 0 if may_be_full else self.reserve
        rows, values = no_rows(), np.zeros(0)
        others = sample = np.zeros((2, 0))
        done = violators = 0
        longest = self._longest_chunk()
        while done < (least if violators else most):
            # Beyond `least` the count doubles, so that finding an early violation is cheap.
            count = max(min(longest, max(least - done, done), most - done), min(least - done, _BLOCK))
            if self._first_rows.shape[0] < count:
                self._first_rows = shuffled(backend.arange(0, count), self.m)
            chunk = shuffled_from(start + done, self._first_rows[:count], self.m)
            parts = (chunk[first : min(first + longest, count)] for first in range(0, count, longest))
            found = xp.concat([self._call(at.x[None], part, reserve)[0, :] for part in parts])
            done += count
            if len(values) == keep and backend.maximum(found) <= min(values[-1], 0.0):
                continue
            found = xp.where(xp.isnan(found), like(np.inf, found), found)
            if may_be_full and done == count:
                sample = self._pairs(chunk, found, np.arange(min(count, _SAMPLE)))
            where, top = backend.top(found, keep)
            if top[0] > 0:
                violated = xp.astype(found > 0, xp.float64)
                if not violators:
                    others = self._pairs(chunk, found, self._first_few(violated))
                violators += int(backend.host(xp.sum(violated)))
            rows, values = np.r_[rows, backend.host(pick(chunk, where))], np.r_[values, top]
            order = np.argsort(-values, kind="stable")[:keep]
            rows, values = rows[order], values[order]
        if done == self.m:
            checked = replace(at, max_constraint=max(at.max_constraint, float(values[0])), fully_checked=not at.sampled)
            if at.objectives is not None:
                checked = replace(checked, tightest=_binding(rows, values, sample[1]))
            self.archive.note_pass(checked, np.c_[sample, np.array([rows, values])].T)
        other_rows, other_values = others[:, (others[1] > 0) & ~np.isin(others[0], rows)]
        return ScanResult(np.r_[rows, other_rows.astype(np.int64)], np.r_[values, other_values], violators, done)

    def _longest_chunk(self) -> int:
        """Return the chunk size. If memory limits it, use a power of two, so that small changes have no effect."""
        fitting = max(self._backend.pass_bytes() / self._bytes_per_constraint, _SHORTEST_CHUNK_IN_LOW_MEMORY)
        return self.chunk if fitting >= self.chunk else 1 << (int(fitting).bit_length() - 1)

    def _first_few(self, violated: Array) -> Indices:
        """Return the positions of the first few violated constraints, a random sample since the order is shuffled."""
        backend = self._backend
        positions = backend.xp.astype(backend.arange(1, violated.shape[0] + 1), backend.xp.float64)
        return backend.top(violated / positions, _OTHER_VIOLATORS)[0]

    def _pairs(self, chunk: Array, found: Array, where: Indices) -> Floats:
        """Download a row of constraint indices and a row of their values, in one transfer."""
        xp = self._backend.xp
        return self._backend.host(xp.stack([xp.astype(pick(chunk, where), xp.float64), pick(found, where)]))


def _binding(rows: Indices, values: Floats, sample: Floats) -> Floats:
    """Return the constraints with little slack relative to a random sample, in the form of `Evaluation.tightest`."""
    near = values >= -_BINDING * np.abs(np.median(finite_or_zero(sample)))
    return np.column_stack([-1 - rows[near], values[near]])
