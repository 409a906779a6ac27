"""Indexed constraints in the default game: probe a working set, and look for violators among the others."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend import Floats, Indices
from ..._problem.evaluation import Evaluation, constraints_of
from ..._problem.problem import Problem
from ..._storage import disposable
from ..common.protocol import IndexedOracle, ScanResult
from .augmented_lagrangian import AugmentedLagrangian
from .settings import WINDOW, StepSettings

# Steps before the first pass. By the first the point moves little, and a pass that is very costly waits for the second.
_FIRST_PASS, _FIRST_COSTLY_PASS = 120, 400
_ROWS_PER_STEP = 10_000  # of a pass, that take about as long as one step
_SPARE, _FINAL_SPARE = 3.0, 1.3  # passes that the budget must hold for one to be made, and for the last
_SPACING, _CLEAN_SPACING = 1.2, 2.0  # factors in the steps until the next pass, if this one has found a new row or not
_GROWTH = 5  # of the stretches of a pass, so that the shorter ones add little to its cost
_NEW_SHARE = 3  # one row in so many may be exchanged at a review
_ROOM = 2  # rows in the set for each that has weight
_MOST_PER_VARIABLE = 4  # at most d rows bind, so more weighted ones than this mean that they conflict


@disposable
@dataclass(frozen=True, eq=False)
class SampledWorkingSet:
    """The working set, and how far the cycle through all the rows has come."""

    rows: Indices
    most: int  # rows in it
    next_pass: int  # the step
    position: int = 0

    @classmethod
    def begin(cls, problem: Problem, size: int, rng: np.random.Generator, *, grows: bool) -> "SampledWorkingSet":
        rows = rng.choice(problem.indexed, min(size, problem.indexed), replace=False)
        first_pass = min(max(problem.indexed // _ROWS_PER_STEP, _FIRST_PASS), _FIRST_COSTLY_PASS)
        return cls(rows, size + grows * _MOST_PER_VARIABLE * problem.space.dimension, first_pass)

    def done(
        self,
        oracle: IndexedOracle,
        settings: StepSettings,
        game: AugmentedLagrangian,
        at: Evaluation,
        steps: int,
        *,
        final: bool,
    ) -> tuple["SampledWorkingSet", AugmentedLagrangian, float, bool]:
        """The next audit and game; the largest row found, over a typical slope; and whether all were checked."""
        batch = int(min(WINDOW * settings.options["dual_batch"], max(oracle.spare() / WINDOW, 1)))
        audit, found = self._scanned(oracle, at, batch, steps, final=final)
        whole, vectors = at.row_count - len(self.rows), (game.multipliers, at.constraints, constraints_of(game.slopes))
        multipliers, values, slopes = settings.backend.host(settings.xp.stack([vector[whole:] for vector in vectors]))
        audit, stay = audit._exchanged(found, multipliers * slopes, values / slopes)
        game = game.with_rows(np.r_[np.arange(whole), whole + stay], len(audit.rows) - len(stay), settings)
        return audit, game, float(found.values[0] / (np.median(slopes) or 1.0)), found.length == oracle.m

    def _scanned(
        self, oracle: IndexedOracle, at: Evaluation, batch: int, steps: int, *, final: bool
    ) -> tuple["SampledWorkingSet", ScanResult]:
        """Check `batch` rows. If a pass is due, go on until they hold more violators than the set, or are all."""
        wanted, size = (final and at.feasible) or steps >= self.next_pass, len(self.rows)
        due = wanted and oracle.spare() > oracle.m * (_FINAL_SPARE if final else _SPARE)
        found = oracle.scan(at, self.position, batch, batch, size // _NEW_SHARE + 1)
        while due and found.violators <= size and found.length < oracle.m:
            longer = oracle.m if _GROWTH**2 * found.length > oracle.m else _GROWTH * found.length
            found = oracle.scan(at, self.position, longer, longer, size // _NEW_SHARE + 1)
        if found.violators > size and found.length < oracle.spare():
            # The worst of so many tend to be neighbours, so take turns with those of a thin sample.
            thin = len(found.rows) * found.length // found.violators + 1
            others = oracle.scan(at, self.position + found.length, thin, thin, len(found.rows))
            turns = np.argsort(np.r_[np.arange(len(found.rows)), np.arange(len(others.rows))], kind="stable")
            rows, values = np.r_[found.rows, others.rows][turns], np.r_[found.values, others.values][turns]
            found = replace(found, rows=rows, values=values)
        clean = np.isin(found.rows[found.values > 0], self.rows).all()
        next_pass = int(steps * (_CLEAN_SPACING if clean else _SPACING)) if due else self.next_pass
        return replace(self, position=self.position + found.length, next_pass=next_pass), found

    def _exchanged(self, found: ScanResult, p: Floats, nearness: Floats) -> tuple["SampledWorkingSet", Indices]:
        """Bring in the tightest rows of a scan for the slackest here. Also gives the places of those that stay."""
        size = max(len(self.rows), min(_ROOM * int(np.count_nonzero(p)), self.most))
        new = np.fromiter(dict.fromkeys(found.rows[~np.isin(found.rows, self.rows)].tolist()), np.int64)
        new = new[: size // _NEW_SHARE + 1]
        stay = np.sort(np.lexsort((-nearness, -p))[: size - len(new)])
        return replace(self, rows=np.r_[self.rows[stay], new]), stay
