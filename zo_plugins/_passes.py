"""Queries of the indexed constraints: counted, held to the budget, and in chunks, to keep memory flat in m."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ._backend import Array, Backend, Floats, Indices, like, pick
from ._exchange import Audit, Evaluation
from ._kernels.shuffle import shuffled
from ._ledger import Ledger

RowFunction = Callable[[Floats, Array], Array]  # (points on the host, rows on the backend) -> (points, rows)

_SMALLEST_CHUNK = 4096
_SAMPLE = 3000  # rows of a full pass that are kept for the slack plot
_OTHER_VIOLATORS = 5  # besides the worst, which tend to be neighbours of each other


class QueriesSpent(Exception):
    """The next query would exceed `max_constraint_evals`."""


class Passes:
    def __init__(self, function: RowFunction | None, m: int, dimension: int, backend: Backend, ledger: Ledger) -> None:
        self.m, self.function, self._backend, self._ledger = m, function, backend, ledger
        self.chunk = max(backend.chunk_entries // dimension, _SMALLEST_CHUNK)
        self.limit = np.inf
        self.reserve = 0  # queries held back for a full pass at the end

    def query(self, points: Floats, rows: Indices) -> Array:
        if not len(rows):
            return self._backend.asarray(np.zeros((len(points), 0)))
        return self._call(points, self._backend.indices(rows), self.reserve)

    def _call(self, points: Floats, rows: Array, reserve: int) -> Array:
        cost = len(points) * rows.shape[0]
        if self.function is None or self._ledger.ncev + cost + reserve > self.limit:
            raise QueriesSpent
        self._ledger.ncev += cost
        return self.function(points, rows)

    def audit(self, at: Evaluation, start: int, least: int, most: int, keep: int) -> Audit:
        """A stretch that covers all m rows is a full check of `at`, and goes into the ledger."""
        backend, xp = self._backend, self._backend.xp
        least, most = min(least, self.m), min(most, self.m)
        rows, values, others = np.zeros(0, np.int64), np.zeros(0), np.zeros((2, 0))
        done, violators, sample = 0, 0, np.zeros((2, 0))
        while done < (least if violators else most):
            count = min(self.chunk, max(least - done, done), most - done)
            chunk = shuffled(backend.arange(start + done, start + done + count), self.m)
            found = self._call(at.x[None], chunk, 0 if most == self.m else self.reserve)[0, :]
            found = xp.where(xp.isnan(found), like(np.inf, found), found)
            if not done and most == self.m:
                sample = self._pairs(chunk, found, np.arange(min(count, _SAMPLE)))
            done += count
            if len(values) == keep and backend.maximum(found) <= min(values[-1], 0.0):
                continue
            where, top = backend.top(found, keep)
            if top[0] > 0:
                violated = xp.astype(found > 0, xp.float64)
                if not violators:  # the order is shuffled, so the first violators are a random few
                    first, _ = backend.top(
                        violated / xp.astype(backend.arange(1, count + 1), xp.float64), _OTHER_VIOLATORS
                    )
                    others = self._pairs(chunk, found, first)
                violators += int(backend.host(xp.sum(violated)))
            rows, values = np.r_[rows, backend.host(pick(chunk, where))], np.r_[values, top]
            order = np.argsort(-values, kind="stable")[:keep]
            rows, values = rows[order], values[order]
        if done == self.m and self._ledger.offer(self._checked(at, float(values[0]))):
            self._ledger.sample = np.c_[sample, np.array([rows, values])].T
        others = others[:, (others[1] > 0) & ~np.isin(others[0], rows)]
        return Audit(np.r_[rows, others[0].astype(np.int64)], np.r_[values, others[1]], violators, done)

    def _pairs(self, chunk: Array, found: Array, where: Indices) -> Floats:
        xp = self._backend.xp
        return self._backend.host(xp.stack([xp.astype(pick(chunk, where), xp.float64), pick(found, where)]))

    @staticmethod
    def _checked(at: Evaluation, worst: float) -> Evaluation:
        return replace(at, worst=max(at.worst, worst), checked=not at.sampled)
