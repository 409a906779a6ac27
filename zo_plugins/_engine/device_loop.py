"""The fast loop of `minimize(vectorized=True)`: iterations whose points get no tickets, and never leave the backend."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._backend import Array, Floats
from .._kernels.branchless import at_least, downloaded, largest_of_lines, line
from .._methods.protocol import Entry, Purpose
from .._problem.evaluation import LARGEST_VALUE, Evaluation, join_outputs
from .._problem.evaluator import Evaluator, Failure
from .._problem.functions import objective_fault
from .engine import Engine
from .failures import PENALTY, is_penalty
from .indexed import QueriesSpent

_LONGEST_STRETCH = 1.0  # seconds, so that checkpoints and the progress bar keep up with slow functions


class _Round(NamedTuple):
    """What is kept of one call of the functions, on the backend."""

    f: Array  # this and the next two have an entry for each point
    largest: Array  # of the whole-vector rows
    largest_indexed: Array
    best: Array  # the position of the best point
    x: Array  # of that point
    outputs: Array


class DeviceLoop:
    """The `DeviceOracle` that a method gets."""

    def __init__(self, engine: Engine, evaluator: Evaluator, *, stepwise: bool) -> None:
        """`stepwise` is for a caller who wants to see every iteration."""
        self._engine, self._evaluator, self._most = engine, evaluator, 1 if stepwise else math.inf
        self._rounds: list[_Round] = []
        self._raised: Counter[str] = Counter()  # points whose call has raised, by cause
        self._evaluations, self._queries, self._done, self._sampled = 0, math.inf, 0, False

    def run(self, evaluations: int, queries: float) -> int:
        """Within what is left of the budgets. Gives the number of iterations."""
        engine = self._engine
        in_the_way = engine.gate.known is not None or not self._evaluator.takes_device_points
        # Only the host can tell a penalty from a value.
        if in_the_way or any(PENALTY in cause for cause in engine.archive.causes):
            return 0
        self._evaluations, self._queries, self._done = evaluations, queries, 0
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
            if time.monotonic() - began > _LONGEST_STRETCH:
                return

    def evaluate(self, points: Array, data: Array | None, rows: Array | None) -> tuple[Array, Array]:
        engine, xp, count = self._engine, self._engine.backend.xp, points.shape[0]
        values, self._sampled = self._evaluator.evaluate(points, data), data is not None
        if isinstance(values, Failure):
            self._raised[values.cause] += count
            width = 1 + (engine.layout.whole_rows if engine.layout else 0) + (0 if rows is None else rows.shape[0])
            outputs = xp.broadcast_to(points[:, :1] * math.nan, (count, width))
            return outputs, xp.isfinite(outputs[:, 0])
        whole = engine.align(values.parts, values.families, (count,))
        outputs, largest = join_outputs(values.f[:, None], whole), largest_of_lines(whole)
        valid = _succeeded(values.f, largest)
        violations = xp.where(valid, at_least(largest, 0.0), math.inf)
        best = xp.argmin(xp.where(violations == xp.min(violations), values.f, math.inf))
        self._rounds.append(_Round(values.f, largest, largest, best, line(points, best), line(outputs, best)))
        if rows is None:
            return outputs, valid
        indexed = self.query(points, rows)
        largest = largest_of_lines(indexed)
        self._rounds[-1] = self._rounds[-1]._replace(largest_indexed=largest)
        return xp.concat([outputs, indexed], axis=1), valid & (largest < LARGEST_VALUE)

    def query(self, points: Array, rows: Array) -> Array:
        if self._engine.rows is None:
            raise QueriesSpent
        self._engine.counts.ncev += points.shape[0] * rows.shape[0]
        return self._engine.rows(points, rows)

    def settle(self, wanted: dict[str, Array]) -> dict[str, Floats] | None:
        engine, rounds, xp = self._engine, self._rounds, self._engine.backend.xp
        names = [name for name in _Round._fields if rounds and name != "outputs"]
        own = {f"all {name}": xp.stack([getattr(each, name) for each in rounds]) for name in names}
        found = downloaded(engine.backend, wanted | own) if wanted or own else {}
        causes, self._rounds, self._raised = self._raised, [], Counter()
        penalized = bool(rounds) and self._record(rounds, _Round._make([*map(found.get, own), None]), causes)
        for cause, count in causes.items():
            engine.archive.note_failures(cause, count)
        engine.counts.nit += self._done * (not penalized)
        return None if penalized else found

    def _record(self, rounds: list[_Round], stacked: _Round, causes: Counter[str]) -> int:
        """Count the evaluations, put the best in the archive, and add to `causes`. Gives the number of penalties."""
        engine, archive = self._engine, self._engine.archive
        f, largest, largest_indexed, best, x, _ = stacked
        valid = _succeeded(f, largest)
        suspects = np.where(valid, f, -np.inf).max(axis=1).tolist()
        penalties = valid & np.isin(f, [value for value in suspects if is_penalty(value, engine.neighbours())])
        causes.update(f"{objective_fault(value)}, {PENALTY}" for value in f[penalties].tolist())
        for value in f[~valid].tolist():
            causes["a constraint was NaN or infinite" if abs(value) < LARGEST_VALUE else objective_fault(value)] += 1
        valid &= ~penalties
        for _ in range(np.count_nonzero(valid & ~(largest_indexed < LARGEST_VALUE))):
            archive.note_late_failure("an indexed constraint was NaN or infinite")
        places = np.arange(len(f)), best.astype(np.int64)
        violations = np.where(valid[places], np.maximum(largest[places], 0.0), np.inf)
        k = int(np.lexsort((f[places], violations))[0])
        at, before = (k, int(best[k])), archive.counts.nfev
        archive.counts.nfev += int(valid.sum()) - bool(valid[at])
        archive.counts.ncev += f.size * engine.rows_charged
        if valid[at]:
            checked, source = not (engine.problem.indexed or self._sampled), before + k * f.shape[1] + at[1]
            values = rounds[k].outputs, float(f[at]), float(largest[at])
            point = Evaluation(x[k].copy(), *values, checked, source, sampled=self._sampled)
            archive.add(Entry(point, Purpose.CANDIDATE, None), engine.capacity)
        return int(penalties.sum())


def _succeeded(f: Array, largest: Array) -> Array:
    return (abs(f) < LARGEST_VALUE) & (largest < LARGEST_VALUE)
