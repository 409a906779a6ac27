"""Indexed constraints in the default iteration: probe a working set, and look for violators among the others."""

from dataclasses import dataclass, replace

import numpy as np

from ..._problem.evaluation import Evaluation, constraints_of
from ..._problem.problem import Problem
from ..._storage import disposable
from ..common.protocol import IndexedOracle, ScanResult
from ..common.working_set import WorkingSet
from .augmented_lagrangian import AugmentedLagrangian
from .settings import WINDOW, StepSettings

# Steps before the first full scan. By the first the point moves little; a very costly scan waits for the second.
_FIRST_PASS, _FIRST_COSTLY_PASS = 120, 400
_QUERIES_PER_STEP = 10_000  # of a scan, that take about as long as one step
_SPARE, _FINAL_SPARE = 3.0, 1.3  # full scans that the budget must still hold for one to be made, and for the last
_SPACING, _CLEAN_SPACING = 1.2, 2.0  # factors on the step count until the next full scan: after a new violator, or none
_GROWTH = 5  # of the successive stretches of a scan, so that the shorter ones add little to its cost
_NEW_SHARE = 3  # one member in this many may be exchanged at a review
_ROOM = 2  # members per constraint with a multiplier
_MOST_PER_VARIABLE = 4  # at most d constraints bind, so more weighted ones than this mean that they conflict


@disposable
@dataclass
class SampledWorkingSet(WorkingSet):
    """The indexed constraints that every probe queries, numbered from 0, and the schedule of the full scans."""

    most: int = 0  # members
    next_pass: int = 0  # the step at which the next full scan is due

    @classmethod
    def begin(cls, problem: Problem, size: int, rng: np.random.Generator, *, grows: bool) -> "SampledWorkingSet":
        rows = np.sort(rng.choice(problem.indexed, min(size, problem.indexed), replace=False))
        first_pass = min(max(problem.indexed // _QUERIES_PER_STEP, _FIRST_PASS), _FIRST_COSTLY_PASS)
        return cls(rows=rows, most=size + grows * _MOST_PER_VARIABLE * problem.space.dimension, next_pass=first_pass)

    def review(
        self, settings: StepSettings, dual: AugmentedLagrangian, at: Evaluation, steps: int, *, final: bool
    ) -> tuple[AugmentedLagrangian, float, bool]:
        """Swap slack members for a scan's tightest. Also return its largest scaled value, and whether it was full."""
        if (oracle := settings.context.oracle) is None:
            return dual, 0.0, True
        batch = int(min(WINDOW * settings.options["dual_batch"], max(oracle.spare() / WINDOW, 1)))
        found, dense = self._scanned(oracle, at, batch, steps, final=final), at.row_count - len(self.rows)
        vectors = dual.multipliers, at.constraints, constraints_of(dual.norms)
        multipliers, values, norms = settings.backend.host(settings.xp.stack([vector[dense:] for vector in vectors]))
        size = max(len(self.rows), min(_ROOM * int(np.count_nonzero(multipliers * norms)), self.most))
        new = found.rows[~np.isin(found.rows, self.rows)][: size // _NEW_SHARE + 1]
        sources = self.exchange(np.r_[new, self.rows[np.lexsort((-values / norms, -multipliers * norms))]], size)
        dual = dual.with_rows(np.r_[np.arange(dense), np.where(sources < 0, at.row_count, dense + sources)], settings)
        return dual, float(found.values[0] / (np.median(norms) or 1.0)), found.length == oracle.m

    def _scanned(self, oracle: IndexedOracle, at: Evaluation, batch: int, steps: int, *, final: bool) -> ScanResult:
        """Check `batch` constraints. If a full scan is due, go on until more are violated than the set holds."""
        wanted, size = (final and at.feasible) or steps >= self.next_pass, len(self.rows)
        due = wanted and oracle.spare() > oracle.m * (_FINAL_SPARE if final else _SPARE)
        _, found = self.scan(oracle, at, batch, batch, size // _NEW_SHARE + 1)
        while due and found.violators <= size and found.length < oracle.m:
            longer = oracle.m if _GROWTH**2 * found.length > oracle.m else _GROWTH * found.length
            _, found = self.scan(oracle, at, longer, longer, size // _NEW_SHARE + 1)
        if found.violators > size and found.length < oracle.spare():
            # The worst of so many tend to be neighbours, so take turns with those of a thin sample.
            thin = len(found.rows) * found.length // found.violators + 1
            _, others = self.scan(oracle, at, thin, thin, len(found.rows))
            turns = np.argsort(np.r_[np.arange(len(found.rows)), np.arange(len(others.rows))], kind="stable")
            rows, values = np.r_[found.rows, others.rows][turns], np.r_[found.values, others.values][turns]
            found = replace(found, rows=rows, values=values)
        if due:
            clean = np.isin(found.rows[found.values > 0], self.rows).all()
            self.next_pass = int(steps * (_CLEAN_SPACING if clean else _SPACING))
        return found
