"""What has been evaluated: the counts, the best point, and a thinned history for the plots."""

from dataclasses import dataclass, field

import numpy as np

from ._backend import Floats
from ._exchange import Evaluation, Outcome
from ._plain import stored

_TRACE_LENGTH = 400
_WEIGHTS_LENGTH = 1500
_ROWS_PER_ENTRY = 24


@stored
@dataclass
class Ledger:
    nfev: int = 0
    nfail: int = 0
    ncev: int = 0
    failing: int = 0  # failures since the last success
    first: Evaluation | None = None  # without its `y`
    best: Evaluation | None = None  # among the points at which every constraint was checked
    guess: Evaluation | None = None  # among the others
    sample: Floats | None = None  # lines of (indexed row, value), from the full pass at `best`
    trace: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # lines of (nfev, f, violation) of the best point
    weights: Floats = field(default_factory=lambda: np.zeros((0, 3)))  # lines of (nfev, row, p)
    path: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # lines of (nfev, f) of the iterate
    weights_every: int = 1  # evaluations between entries

    def offer(self, point: Evaluation) -> bool:
        """Returns whether `point` is now the one to beat."""
        if not point.checked:
            better = self.guess is None or point.rank < self.guess.rank
            self.guess = point if better else self.guess
            return better and self.best is None
        if self.best is not None and point.rank >= self.best.rank:
            return False
        self.best, self.sample = point, None
        self.trace = _extended(self.trace, [self.nfev, point.f, max(point.worst, 0.0)])
        return True

    def wants_iteration(self) -> bool:
        return not len(self.weights) or self.nfev >= self.weights[-1, 0] + self.weights_every

    def note_iteration(self, outcome: Outcome) -> None:
        duals = outcome.duals
        if outcome.iterate is not None:
            self.path = _extended(self.path, [self.nfev, outcome.iterate.f])
        heaviest = np.argsort(-duals.p, kind="stable")[:_ROWS_PER_ENTRY]
        lines = np.column_stack([np.full(len(heaviest), self.nfev), duals.rows[heaviest], duals.p[heaviest]])
        self.weights = np.concatenate([self.weights, lines])
        if len(self.weights) > _WEIGHTS_LENGTH:
            times = np.unique(self.weights[:, 0])
            self.weights = self.weights[np.isin(self.weights[:, 0], times[::-2])]
            self.weights_every = int(2 * self.nfev / len(times)) + 1


def _extended(table: Floats, line: list[float]) -> Floats:
    kept = table if len(table) < _TRACE_LENGTH else np.concatenate([table[:-1:2], table[-1:]])
    return np.concatenate([kept, [line]])
