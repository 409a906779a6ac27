"""Full checks of indexed constraints for the adapters, which must label each trial as soon as it ends."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ._backend import Array, Backend, Floats
from ._engine import Engine, Observation
from ._exchange import LARGEST_VALUE, Evaluation, no_rows
from ._functions import IndexedConstraints, indexed_values
from ._ledger import Ledger
from ._passes import Passes, RowFunction
from ._round import Ticket

UNCHECKED = 1e-300  # a violation that stands for "not known to be feasible"

_WORTH_A_PASS = 1e-6  # relative gain over the best checked point
_FIRST_CHUNK = 1024
_SUSPECTS = 20  # for each variable


def read_indexed(constraints: Any) -> IndexedConstraints | None:
    if constraints is not None and not isinstance(constraints, IndexedConstraints):
        raise TypeError(f"indexed_constraints must be IndexedConstraints(c, m), not {type(constraints).__name__}.")
    return constraints if constraints and constraints.m else None


def row_function(constraints: IndexedConstraints, value_at: Callable[[Floats], Any], backend: Backend) -> RowFunction:
    """The constraints as the engine calls them, for a function that wants the front end's own form of a point."""

    def query(points: Floats, rows: Array) -> Array:
        return backend.xp.stack(
            [indexed_values(constraints.c(value_at(x), rows + 0), rows, (), backend) for x in points]
        )

    return query


class Inspector:
    def __init__(self, constraints: IndexedConstraints, backend: Backend) -> None:
        self._constraints, self._backend = constraints, backend
        self._suspects = no_rows()  # rows that were worst in earlier passes: they fail most points cheaply

    def inspect(self, engine: Engine | None, ticket: Ticket, value: Any, f: float, worst: float) -> Observation:
        """Check every row at `value`, up to the first violation, if it could become the best point."""
        seen, rows, d = Observation(), self._suspects, max(len(ticket.x), 1)
        if not (abs(f) < LARGEST_VALUE and worst <= 0):
            return seen
        if engine is not None:
            best = engine.ledger.best
            beaten = best is not None and best.worst <= 0 and f >= best.f - _WORTH_A_PASS * abs(best.f)
            if beaten or not engine.is_candidate(ticket):
                return seen
            if engine.batch is not None and engine.batch.rows is not None:
                rows = np.union1d(rows, engine.batch.rows)
        backend, m, scratch = self._backend, self._constraints.m, Ledger()
        passes = Passes(row_function(self._constraints, lambda _: value, backend), m, d, backend, scratch)
        largest = backend.maximum(passes.query(ticket.x[None], rows)[0, :])
        if largest <= 0:
            audit = passes.audit(Evaluation(ticket.x, None, f, worst), 0, _FIRST_CHUNK, m, d + 5)
            self._suspects, largest = np.r_[self._suspects, audit.rows][-_SUSPECTS * (d + 5) :], float(audit.values[0])
        largest = np.inf if np.isnan(largest) else largest
        return replace(seen, indexed_worst=largest, indexed_checked=scratch.best is not None, queries=scratch.ncev)


def label(worst: float, seen: Observation) -> float:
    """The largest constraint value to show the host library: positive unless every row was checked and met."""
    worst = worst if seen.indexed_worst is None else max(worst, seen.indexed_worst)
    return worst if seen.indexed_checked else max(worst, UNCHECKED)
