"""When a run stops, for every method and front end. Only the tests of optimality belong to the searches."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from .._methods import is_paper_method, points_per_step
from .._methods.common.protocol import Status
from .engine import Engine

FAILING = 40  # steps in a row without a value: even if half of all evaluations fail, chance does not explain so many


@dataclass(frozen=True)
class Budget:
    """The limits of one call of `minimize`."""

    max_evals: int
    max_queries: float
    deadline: float  # by `time.monotonic`
    max_simulations: float = float("inf")

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def evaluations_left(self, engine: Engine) -> int:
        return self.max_evals - (engine.counts.nfev - engine.counts.renewed_at)

    def queries_left(self, engine: Engine) -> float:
        """Return the constraint values that are left, less those held back for a last full check."""
        return self.max_queries - engine.counts.ncev - (engine.scanner.reserve if engine.scanner else 0)


def _keeps_failing(engine: Engine) -> Status | None:
    """While an old point still has a value, only a region fails. `patience` grows each time that this is found."""
    step = points_per_step(engine.method_name, engine.settings.options, engine.space.dimension)
    limit = FAILING if engine.recheck.outage else max(FAILING * step, 2 * engine.recheck.patience)
    return Status.FAILING if engine.counts.failures_in_a_row >= limit else None


def _has_tried_everything(engine: Engine) -> Status | None:
    """End a search that would circle for ever on a small integer grid. The local search ends by itself."""
    space, best = engine.space, engine.archive.best
    may_circle = is_paper_method(engine.method_name) or engine.problem.multiobjective
    if best is None or not may_circle or space.continuous.any() or engine.counts.nfev < space.places:
        return None
    if len({point.x.tobytes() for point in engine.archive.points() if point.fully_checked}) < space.places:
        return None
    return Status.CONVERGED if best.feasible else Status.INFEASIBLE


_RULES: tuple[Callable[[Engine], Status | None], ...] = (_keeps_failing, _has_tried_everything)


def verdict(engine: Engine) -> Status | None:
    """Return the status of the first rule that holds. `minimize` then stops, and every front end reports it."""
    return next((status for rule in _RULES if (status := rule(engine)) is not None), None)
