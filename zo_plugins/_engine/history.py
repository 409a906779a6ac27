"""The course of a run, thinned so that its size does not grow with the run."""

from dataclasses import dataclass, field

import numpy as np

from .._backend import Floats
from .._methods.common.protocol import MethodReport
from .._problem.evaluation import Evaluation
from .._storage import durable

_TRACE_LENGTH = 400  # lines: about as many as a plot can show
_WEIGHTS_LENGTH = 1500  # lines: 48 kB when stored
_ROWS_PER_ITERATION = 24  # the heaviest; the plot of p has room for no more names


@durable("history")
@dataclass
class History:
    """What the plots draw. Each table has a line for each event, which begins with the number of evaluations."""

    best: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # (nfev, f, violation) of the incumbent
    iterates: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # (nfev, f)
    weights: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # (nfev, row, p)
    interval: int = 1  # evaluations between the iterations that are noted

    def note_best(self, nfev: int, point: Evaluation) -> None:
        self.best = _extended(self.best, [nfev, point.f, point.violation])

    def wants_iteration(self, nfev: int) -> bool:
        return not len(self.weights) or nfev >= self.weights[-1, 0] + self.interval

    def note_iteration(self, nfev: int, report: MethodReport) -> None:
        duals = report.duals[report.duals.p > 0]
        if report.iterate is not None:
            self.iterates = _extended(self.iterates, [nfev, report.iterate.f])
        heaviest = np.argsort(-duals.p, kind="stable")[:_ROWS_PER_ITERATION]
        lines = np.column_stack([np.full(len(heaviest), nfev), duals.rows[heaviest], duals.p[heaviest]])
        self.weights = np.concatenate([self.weights, lines])
        if len(self.weights) > _WEIGHTS_LENGTH:  # keep every other iteration, and note half as many from now on
            times = np.unique(self.weights[:, 0])
            self.weights = self.weights[np.isin(self.weights[:, 0], times[::-2])]
            self.interval = int(2 * nfev / len(times)) + 1


def _extended(table: Floats, line: list[float]) -> Floats:
    kept = table if len(table) < _TRACE_LENGTH else np.concatenate([table[:-1:2], table[-1:]])
    return np.concatenate([kept, [line]])
