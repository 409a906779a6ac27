"""Derivative-free search along the boundary of a region that fails or violates a pass/fail constraint.

A (1+1) evolution strategy shrinks its steps in the directions that cross the boundary, after Arnold and Hansen's
(1+1)-CMA-ES for constrained optimisation. Learning rates fall with d, since a larger covariance needs more samples.
"""

from dataclasses import dataclass

import numpy as np

from ...._backend import Floats
from ...._storage import disposable

_FIRST_STEP = 0.05  # in scaled units: long enough to leave the point at which the steps got stuck
_LAST_STEP = 1e-7  # as fine as a probe
_PATIENCE = 40  # evaluations per variable without improvement: the covariance takes about this long to adapt
_EDGE_SHRINK = 0.3  # divided by d + 2: fraction by which a crossing shortens the steps towards the boundary
_TARGET_SUCCESS, _TARGET_FAILURE = 2 / 11, 9 / 11  # the "one-fifth rule"
_FIRST_SUCCESS = 0.2  # near the target, so that the first steps keep their length
_SUCCESS_MEMORY = 12  # evaluations: about two successes at the target rate
_PLATEAU_GROWTH = 0.3  # log of the factor by which steps grow where nothing changes


@disposable
@dataclass
class BoundaryES:
    """The distribution of the steps, in scaled units. The caller holds the current point."""

    shape: Floats  # steps are shape @ z, with z standard normal
    edge: Floats  # exponential average of the steps that crossed the boundary
    path: Floats  # exponential average of the successful steps
    success_rate: float = _FIRST_SUCCESS
    idle: int = 0  # evaluations since the last significant improvement

    @classmethod
    def begin(cls, dimension: int) -> "BoundaryES":
        return cls(_FIRST_STEP * np.eye(dimension), np.zeros(dimension), np.zeros(dimension))

    @property
    def done(self) -> bool:
        return bool(np.abs(self.shape).max() < _LAST_STEP or self.idle > _PATIENCE * (len(self.edge) + 1))

    def after_hit(self, step: Floats) -> None:
        """Adapt to a step that crossed the boundary."""
        d = len(step)
        self.idle += 1
        self.edge = self.edge + (step - self.edge) / (d + 2)
        self._stretch(self.edge, -_EDGE_SHRINK / (d + 2))

    def after_success(self, step: Floats, *, negligible: bool) -> None:
        d = len(step)
        self.idle = self.idle + 1 if negligible else 0
        self.path = self.path + (step - self.path) * 2 / (d + 2)
        self._stretch(self.path, 2 / (d * d + 6))
        self._adapt_length(success=True)

    def after_miss(self, *, plateau: bool) -> None:
        """Adapt to a step that stayed inside but did not improve. On a `plateau` it changed nothing."""
        self.idle += 1
        self._adapt_length(success=False, plateau=plateau)

    def _adapt_length(self, *, success: bool, plateau: bool = False) -> None:
        self.success_rate += (success - self.success_rate) / _SUCCESS_MEMORY
        growth = (self.success_rate - _TARGET_SUCCESS) / _TARGET_FAILURE / (1 + len(self.edge) / 2)
        self.shape = self.shape * min(np.exp(_PLATEAU_GROWTH if plateau else growth), 1 / np.abs(self.shape).max())

    def _stretch(self, direction: Floats, amount: float) -> None:
        """Lengthen the steps along `direction` by the fraction `amount`, with a rank-one update."""
        source = np.linalg.lstsq(self.shape, direction)[0]
        if source @ source > 0:
            self.shape = self.shape + amount * np.outer(direction, source) / (source @ source)
