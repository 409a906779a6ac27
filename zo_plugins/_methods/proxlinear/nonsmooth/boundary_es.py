"""A search without slopes, along the edge of a region that fails or breaks a pass/fail constraint.

It is a (1+1) evolution strategy that shrinks its steps in the directions that hit the edge, after Arnold and
Hansen's (1+1)-CMA-ES for constrained optimisation.
Its learning rates fall with d, since a shape of more entries needs more samples.
"""

from dataclasses import dataclass

import numpy as np

from ...._backend import Floats
from ...._storage import disposable

_FIRST_STEP = 0.05  # over the scales: long enough to leave the spot at which the steps got stuck
_LAST_STEP = 1e-7  # as fine as a probe
_PATIENCE = 40  # evaluations without a gain, for each variable: the shape takes about so long to adapt
_EDGE_SHRINK = 0.3  # over d + 2: share by which a hit shortens the steps towards the edge
_TARGET_SUCCESS, _TARGET_FAILURE = 2 / 11, 9 / 11  # the "one-fifth rule"
_FIRST_SUCCESS = 0.2  # near the target, so that the first steps keep their length
_SUCCESS_MEMORY = 12  # evaluations: about two successes at the target rate
_PLATEAU_GROWTH = 0.3  # log of the factor by which steps grow where nothing changes


@disposable
@dataclass
class BoundaryES:
    """The distribution of the steps, over the variables' scales. The caller holds the point."""

    shape: Floats  # steps are shape @ z, with z standard normal
    edge: Floats  # a fading mean of the steps that hit the edge
    path: Floats  # and of those that paid
    success_rate: float = _FIRST_SUCCESS
    idle: int = 0  # evaluations since the last gain that mattered

    @classmethod
    def begin(cls, dimension: int) -> "BoundaryES":
        return cls(_FIRST_STEP * np.eye(dimension), np.zeros(dimension), np.zeros(dimension))

    @property
    def done(self) -> bool:
        return bool(np.abs(self.shape).max() < _LAST_STEP or self.idle > _PATIENCE * (len(self.edge) + 1))

    def after_hit(self, step: Floats) -> None:
        """The step has crossed the edge."""
        d = len(step)
        self.idle += 1
        self.edge = self.edge + (step - self.edge) / (d + 2)
        self._stretch(self.edge, -_EDGE_SHRINK / (d + 2))

    def after_gain(self, step: Floats, *, negligible: bool) -> None:
        d = len(step)
        self.idle = self.idle + 1 if negligible else 0
        self.path = self.path + (step - self.path) * 2 / (d + 2)
        self._stretch(self.path, 2 / (d * d + 6))
        self._adapt_length(success=True, plateau=False)

    def after_miss(self, *, plateau: bool) -> None:
        """The step stayed inside, and gained nothing. On a `plateau` it changed nothing."""
        self.idle += 1
        self._adapt_length(success=False, plateau=plateau)

    def _adapt_length(self, *, success: bool, plateau: bool) -> None:
        self.success_rate += (success - self.success_rate) / _SUCCESS_MEMORY
        growth = (self.success_rate - _TARGET_SUCCESS) / _TARGET_FAILURE / (1 + len(self.edge) / 2)
        self.shape = self.shape * min(np.exp(_PLATEAU_GROWTH if plateau else growth), 1 / np.abs(self.shape).max())

    def _stretch(self, direction: Floats, amount: float) -> None:
        """Lengthen the steps along `direction` by that share, with a rank-one change."""
        source = np.linalg.lstsq(self.shape, direction)[0]
        if source @ source > 0:
            self.shape = self.shape + amount * np.outer(direction, source) / (source @ source)
