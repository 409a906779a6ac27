"""How much each result has added to the front, and when the front has settled."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats
from ..._kernels.pareto import additive_epsilon
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from .snapshot import FrontSnapshot

RESOLUTION = {2: 0.005, 3: 0.03, 4: 0.06}  # of the ranges, by the number of objectives: a few hundred points

_ADVANCE = 0.2  # a point that beats an old one shows that about this share of the front can follow
_LARGEST = 0.3
_REPAIR = 0.9  # a violation must fall to this share


@disposable
@dataclass
class Gains:
    """The front and the least violation, as they were before the latest results."""

    values: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    violation: float = np.inf
    quiet: int = 0  # successful evaluations since the last gain that mattered

    def gain(self, point: Evaluation, scene: FrontSnapshot) -> float:
        """About the hypervolume that it has added or opened up; before there is a front, the fall in violation."""
        if point.failed:
            return 0.0
        self.quiet += 1
        if not len(self.values):
            fall = 1 - point.violation / self.violation if 0 < self.violation < np.inf else 0.0
            if point.violation < _REPAIR * self.violation:
                self.violation, self.quiet = point.violation, 0
            return 0.01 * max(fall, 0.0) ** 2
        if not (point.feasible and point.fully_checked):
            return 0.0
        old, new, k = (
            scene.frame.scaled(self.values),
            scene.frame.scaled(point.objective_values),
            len(point.objective_values),
        )
        ahead = float(np.clip(additive_epsilon(new[None], old)[0], 0.0, _LARGEST))
        # On a flat stretch, a point that leads by little may still fill a long gap.
        ahead = (ahead * min(float(np.abs(old - new).max(axis=1).min()), _LARGEST)) ** 0.5
        advance = float(np.clip((old - new).min(axis=1).max(), 0.0, _LARGEST))
        if max(ahead, 2 * advance) > (scene.context.tol or RESOLUTION[k]):
            self.quiet = 0
        return float(ahead**k + _ADVANCE * advance * ahead ** ((k - 2) / 2))

    def note(self, scene: FrontSnapshot) -> None:
        if scene.front:
            self.values = scene.values
