"""The fast loop of `minimize(vectorized=True)`: iterations whose points bypass tickets and stay on the backend."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._backend import Array, Floats
from .._kernels.branchless import at_least, downloaded, line, row_maxima
from .._methods.common.protocol import Entry, Purpose
from .._problem.constraints import ConstraintLayout, check_same_families, join, omission
from .._problem.evaluation import LARGEST_VALUE, Evaluation, join_outputs
from .._problem.evaluator import Evaluator, Failure, Values
from .engine import Engine
from .failures import SMALLEST_PENALTY, looks_like_penalty
from .indexed import QueriesSpent
from .log import Log, LogBlock, LogEntry, State, cause_in_block

_LONGEST_STRETCH = 1.0  # seconds, so that checkpoints and the progress bar keep up with slow functions
_FAILURE = Evaluation.failure(np.zeros(0))  # counts a failed point, whose coordinates stay on the backend


class _Round(NamedTuple):
    """A summary of one vectorized call of the user's functions, on the backend."""

    f: Array  # this and the next two have an entry for each point
    largest: Array  # of the dense constraints
    largest_indexed: Array
    best: Array  # the position of the best point
    x: Array  # of that point
    centre: Array  # the first point
    outputs: Array


class DeviceLoop:
    """The `DeviceOracle` through which a method evaluates points on the backend."""

    def __init__(self, engine: Engine, evaluator: Evaluator, log: Log, *, stepwise: bool) -> None:
        """Set up the loop. With `stepwise`, it returns after each iteration, so that the caller sees every one."""
        self._engine, self._evaluator, self._most = engine, evaluator, 1 if stepwise else math.inf
        self._log, self._infinity = log, engine.backend.asarray(math.inf)
        self._rounds: list[_Round] = []
        self._raised: list[Failure] = []  # one for each point whose call has raised
        self._seconds, self._deadline = 0.0, math.inf  # spent in calls since the last log block; `time.monotonic`
        self._evaluations, self._queries, self._done, self._sampled = 0, math.inf, 0, False
        # On a device, screening for failures is a sixth of a step. So it begins only once one has cost some steps.
        self._wary, self._presumed = engine.backend.xp is np, False
        self._queried: list[Array] = []  # the largest value of each query, while success is presumed

    def run(self, evaluations: int, queries: float, deadline: float) -> int:
        """Iterate within the remaining budgets, and return the number of iterations done."""
        engine = self._engine
        needs_host = engine.gate.known is not None or not self._evaluator.takes_device_points
        # Only the host can tell a penalty from a value, check an old point, or keep extra outputs.
        if needs_host or engine.counts.set_aside or engine.recheck.comparison or self._log.index.has_extras:
            return 0
        self._wary |= engine.counts.nfail > 0
        self._evaluations, self._queries, self._done, self._deadline = evaluations, queries, 0, deadline
        try:
            engine.run_on(self)
        finally:
            if self._rounds or self._raised:  # the first step was cut short
                self.settle({})
        return self._done

    def steps(self, most: int, points: int, queries: int) -> Iterator[list[int]]:
        engine, began = self._engine, time.monotonic()
        cost = points * engine.rows_charged + queries
        count = min(most, self._most, self._evaluations // points, self._queries / cost if cost else math.inf)
        for _ in range(max(int(count), 0)):
            yield [engine.settings.seed, engine.counts.nit + self._done]
            self._done += 1
            if time.monotonic() > min(began + _LONGEST_STRETCH, self._deadline):
                return

    def evaluate(self, points: Array, data: Array | None, rows: Array | None) -> tuple[Array, Array | None]:
        engine, xp, count = self._engine, self._engine.backend.xp, points.shape[0]
        values, self._sampled = self._evaluator.evaluate(points, data), data is not None
        layout = engine.layout or ConstraintLayout([])
        if isinstance(values, Values) and (lacking := layout.lacking_in(values.families)):
            values = Failure(omission(lacking), seconds=values.seconds)
        if isinstance(values, Failure):
            self._raised += [values._replace(seconds=(values.seconds or 0.0) / count)] * count
            width = 1 + engine.dense_rows + (0 if rows is None else rows.shape[0])
            outputs = xp.broadcast_to(points[:, :1] * math.nan, (count, width))
            return outputs, xp.isfinite(outputs[:, 0])
        if values.families != layout.families:
            check_same_families(values.families, layout.families)
        self._seconds += values.seconds or 0.0
        f, dense = values.f, join(values.parts, layout, engine.backend, (count,))
        outputs, largest, self._presumed = join_outputs(f[:, None], dense), row_maxima(dense), not self._wary
        valid, violations = _succeeded(f, largest) if self._wary else None, at_least(largest, 0.0)
        violations = violations if valid is None else xp.where(valid, violations, math.inf)
        best = xp.argmin(xp.where(violations == xp.min(violations), f, self._infinity))
        self._rounds.append(
            _Round(f, largest, largest, best, line(points, best), points[0, :] + 0.0, line(outputs, best))
        )
        if rows is None:
            return outputs, valid
        indexed = self._query(points, rows)
        largest = row_maxima(indexed)
        self._rounds[-1] = self._rounds[-1]._replace(largest_indexed=largest)
        return xp.concat([outputs, indexed], axis=1), None if valid is None else valid & (largest < LARGEST_VALUE)

    def query(self, points: Array, rows: Array) -> Array:
        values = self._query(points, rows)
        self._queried += [] if self._wary else [self._engine.backend.xp.max(values)]
        return values

    def _query(self, points: Array, rows: Array) -> Array:
        if self._engine.rows is None:
            raise QueriesSpent
        self._engine.counts.ncev += points.shape[0] * rows.shape[0]
        return self._engine.rows(points, rows)

    def settle(self, wanted: dict[str, Array]) -> dict[str, Floats] | None:
        engine, rounds, xp = self._engine, self._rounds, self._engine.backend.xp
        names = [name for name in _Round._fields if rounds and name != "outputs"]
        own = {f"all {name}": xp.stack([getattr(each, name) for each in rounds]) for name in names}
        queried = {"queried": xp.stack(self._queried)} if self._queried else {}
        found = downloaded(engine.backend, wanted | own | queried) if wanted or own else {}
        raised, self._rounds, self._raised, self._queried = self._raised, [], [], []
        stacked = _Round._make([*map(found.get, own), None]) if rounds else None
        misled = bool(stacked and self._record(rounds, stacked))
        if stacked and self._presumed:
            largest = np.maximum(np.maximum(stacked.largest, stacked.largest_indexed), np.max(found.get("queried", 0)))
            self._wary = not _succeeded(stacked.f, largest).all()
            misled |= self._wary
        found["number"] = np.array(self._log.index.count - (rounds[-1].f.shape[0] if rounds else 0))
        for failure in raised:
            entry = LogEntry(self._log.index.count, None, np.full(1, np.nan), State.FAIL, Purpose.PROBE)
            self._log.append(replace(entry, cause=failure.cause, seconds=failure.seconds))
            engine.archive.count(_FAILURE, failure.cause, blank=True)
        engine.counts.nit += self._done * (not misled)
        return None if misled else found

    def _record(self, rounds: list[_Round], stacked: _Round) -> int:
        """Log and count the evaluations, and archive the best. Return how many look like penalties."""
        engine, archive, first = self._engine, self._engine.archive, self._log.index.count
        f, largest, largest_indexed, best, x, _, _ = stacked
        valid, checked = _succeeded(f, largest), not (engine.problem.indexed or self._sampled)
        for value, constraint in zip(f[~valid].tolist(), largest[~valid].tolist(), strict=True):
            archive.count(_FAILURE, cause_in_block(value, constraint), blank=True)
        for _ in range(np.count_nonzero(valid & ~(largest_indexed < LARGEST_VALUE))):
            archive.note_late_failure("an indexed constraint was NaN or infinite")
        positions = np.arange(len(f)), best.astype(np.int64)
        violations = np.where(valid[positions], np.maximum(largest[positions], 0.0), np.inf)
        k = int(np.lexsort((f[positions], violations))[0])
        at, highest = (k, int(best[k])), np.where(valid, f, -np.inf).argmax(axis=1)
        suspects = [
            Evaluation(x[0], None, float(f[i, j]), float(largest[i, j]))
            for i, j in enumerate(highest)
            if valid[i, j] and f[i, j] >= SMALLEST_PENALTY
        ]
        penalties = sum(looks_like_penalty(point, archive) for point in suspects)
        self._append(stacked, k, checked=checked)
        archive.counts.nfev += int(valid.sum())
        archive.counts.ncev += f.size * engine.rows_charged
        archive.counts.set_aside += penalties
        if valid[at]:
            values = rounds[k].outputs, float(f[at]), float(largest[at])
            point = Evaluation(x[k].copy(), *values, checked, first + k * f.shape[1] + at[1], sampled=self._sampled)
            archive.counts.failures_in_a_row = 0
            archive.add(Entry(point, Purpose.CANDIDATE, None), engine.capacity)
        return penalties

    def _append(self, stacked: _Round, best_step: int, *, checked: bool) -> None:
        """Log a block with each step's centre and best point; once the log is full, only the best and last steps'."""
        log, (f, largest, largest_indexed, best, x, centres, _) = self._log, stacked
        steps = np.arange(len(f)) if log.keeps_probes(x.shape[1]) else np.array([best_step, len(f) - 1])
        positions = np.r_[steps * f.shape[1], steps * f.shape[1] + best[steps].astype(np.int64)]
        points = self._engine.space.values(np.r_[centres[steps], x[steps]])
        values = f.ravel().copy(), np.maximum(largest, largest_indexed).ravel()
        layout, seconds, self._seconds = log.place_of(self._engine.layout), self._seconds / f.size, 0.0
        log.append(LogBlock(log.index.count, *values, positions, points, layout, checked, self._sampled, seconds))


def _succeeded(f: Array, largest: Array) -> Array:
    return (abs(f) < LARGEST_VALUE) & (largest < LARGEST_VALUE)
