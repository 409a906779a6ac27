"""The history of a run, thinned so that its size does not grow with the run."""

from dataclasses import dataclass, field

import numpy as np

from .._backend import Floats
from .._methods.common.protocol import MethodReport
from .._problem.evaluation import Evaluation
from .._storage import durable

_TRACE_LENGTH = 400  # rows: about as many as a plot can show
_WEIGHTS_LENGTH = 1500  # rows: 48 kB when stored
_CONSTRAINTS_PER_ITERATION = 24  # those of most weight; the plot of p has room for no more names


@durable("history")
@dataclass
class History:
    """The data for the plots. Each table has one row per event, whose first entry is the number of evaluations."""

    best: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # (nfev, f, violation) of the incumbent
    iterates: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # (nfev, f)
    weights: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # (nfev, constraint, p)
    interval: int = 1  # evaluations between recorded iterations

    def note_best(self, nfev: int, point: Evaluation) -> None:
        self.best = _extended(self.best, [nfev, point.f, point.violation])

    def wants_iteration(self, nfev: int) -> bool:
        return not len(self.weights) or nfev >= self.weights[-1, 0] + self.interval

    def note_iteration(self, nfev: int, report: MethodReport) -> None:
        duals = report.duals[report.duals.p > 0]
        if report.iterate is not None:
            self.iterates = _extended(self.iterates, [nfev, report.iterate.f])
        heaviest = np.argsort(-duals.p, kind="stable")[:_CONSTRAINTS_PER_ITERATION]
        rows = np.column_stack([np.full(len(heaviest), nfev), duals.rows[heaviest], duals.p[heaviest]])
        self.weights = np.concatenate([self.weights, rows])
        if len(self.weights) > _WEIGHTS_LENGTH:  # keep every other iteration, and record half as many from now on
            times = np.unique(self.weights[:, 0])
            self.weights = self.weights[np.isin(self.weights[:, 0], times[::-2])]
            self.interval = int(2 * nfev / len(times)) + 1


def _extended(table: Floats, row: list[float]) -> Floats:
    kept = table if len(table) < _TRACE_LENGTH else np.concatenate([table[:-1:2], table[-1:]])
    return np.concatenate([kept, [row]])
