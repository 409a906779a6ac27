"""Full checks of indexed constraints for the adapters, which must label each trial as soon as it ends."""

from typing import Any

import numpy as np

from .._backend import Backend, Floats, Indices, no_rows
from .._engine.archive import Archive
from .._engine.dispatch import CHECK, Ticket
from .._engine.engine import Engine
from .._engine.indexed import ConstraintScanner
from .._engine.trial_result import TrialInfo
from .._problem.evaluation import Evaluation, has_value
from .._problem.functions import IndexedConstraints, row_function
from .session import Session

UNCHECKED = 1e-300  # a violation that stands for "not known to be feasible"
_WORTH_A_PASS = 1e-6  # relative decrease; a search's last steps achieve less, and a pass costs m queries
_FIRST_CHUNK = 1024  # constraints: most infeasible points violate one of so few
_REMEMBERED_PASSES = 20  # whose tightest constraints are tried first; more would cost more than they save


class FeasibilityChecker:
    """Checks all indexed constraints at points that could become the incumbent, stopping at the first violation."""

    def __init__(self, constraints: IndexedConstraints, backend: Backend, suspects: Indices | None = None) -> None:
        self._constraints, self._backend = constraints, backend
        self._has_passed = False
        # The worst constraints of earlier passes, which reject most points cheaply.
        self.suspects = no_rows() if suspects is None else suspects

    def check(
        self, session: Session | None, ticket: Ticket, value: Any, f: float | Floats, max_constraint: float
    ) -> TrialInfo:
        """Check the point if it may win. `value` is what the function takes; `max_constraint` covers the others."""
        if not (has_value(f) and max_constraint <= 0):
            return TrialInfo()
        rows = self.suspects
        if session is not None:
            if not self._is_worth_a_pass(session._engine, ticket, f):
                return TrialInfo()
            if (batch := session._engine.batch) is not None and batch.rows is not None:
                rows = np.union1d(rows, batch.rows)
        backend, m, scratch = self._backend, self._constraints.m, Archive()
        function = row_function(self._constraints, lambda _: value, backend)
        scanner = ConstraintScanner(function, m, max(len(ticket.x), 1), backend, scratch)
        largest = backend.maximum(scanner.query(ticket.x[None], rows)[0, :])
        if largest <= 0:
            several = f if isinstance(f, np.ndarray) else None
            point = Evaluation(ticket.x, None, np.ravel(f)[0], max_constraint, objectives=several)
            found = scanner.scan(point, 0, _FIRST_CHUNK, m, scanner.tightest)
            self.suspects = np.r_[self.suspects, found.rows][-_REMEMBERED_PASSES * scanner.tightest :]
            largest, self._has_passed = float(found.values[0]), self._has_passed or scratch.best is not None
        if ticket.slot == CHECK and largest <= 0:  # a check that finds nothing must not affect the search
            return TrialInfo(queries=scratch.counts.ncev)
        return TrialInfo(
            indexed_max=np.inf if np.isnan(largest) else largest,
            indexed_checked=scratch.best is not None,
            queries=scratch.counts.ncev,
            tightest=None if scratch.best is None else scratch.best.tightest,
        )

    def _is_worth_a_pass(self, engine: Engine, ticket: Ticket, f: float | Floats) -> bool:
        best = engine.archive.best
        if ticket.slot == CHECK:  # a stored answer may have been checked with another function than this one
            return not self._has_passed and best is not None and best.feasible
        if isinstance(f, np.ndarray):
            beaten = engine.archive.front.beats(f)
        else:
            beaten = best is not None and best.feasible and f >= best.f - _WORTH_A_PASS * abs(best.f)
        # A probe on an integer grid moves by a whole level, and may well be the best point so far.
        return not beaten and (engine.is_candidate(ticket) or not engine.space.continuous.any())


def label(max_constraint: float, info: TrialInfo) -> float:
    """Return the largest constraint value for the host library: positive unless all were checked and met."""
    largest = info.max_constraint(max_constraint)
    return largest if info.indexed_checked else max(largest, UNCHECKED)
