"""The trust region: a box around the iterate, whose radius follows how well the model has predicted."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable

FIRST_RADIUS = 0.25  # of each variable's scale: from the middle of a box, halfway to a bound

_FULL_RADIUS = 1.0  # the whole scale
_POOR, _GOOD = 0.25, 0.7  # fractions of the predicted decrease below which the radius shrinks, and above which it grows
_SHRINK, _GROW, _LEAP = 0.35, 2.5, 10.0  # next radius / step length: rejected, good, and exactly linear
_CONTRACT = 0.5  # the same after an accepted but poor step
_TO_BOUND = 0.5  # fraction of the way to a bound that one step may go: functions often blow up there, like 1 / x
_NEAR_BOUND = 0.03  # from this close, it may go all the way


@disposable
@dataclass
class TrustRegion:
    """The region in which the model is trusted. The radius is an infinity norm in scaled units."""

    radius: float = FIRST_RADIUS

    def box(self, space: Space, at: Evaluation, scales: Floats) -> tuple[Floats, Floats]:
        """Return the region's lower and upper corners, within the bounds."""
        x, reach = at.x, self.radius * scales
        if not at.feasible and space.has_discrete:  # becoming feasible may take a move of a full level
            reach = np.maximum(reach, space.spacing(x))
        down = up = reach
        if self.radius < _FULL_RADIUS:  # at the full radius the model has proved accurate, so steps may reach a bound
            near = np.where(space.continuous, _NEAR_BOUND * scales, np.inf)
            down = np.minimum(reach, np.maximum(_TO_BOUND * (x - space.lower), near))
            up = np.minimum(reach, np.maximum(_TO_BOUND * (space.upper - x), near))
        return space.clip(x - down), space.clip(x + up)

    def after_accepted_step(self, length: float, ratio: float, *, linear: bool) -> None:
        """Apply the ratio test. `ratio` is the actual decrease divided by the predicted one."""
        if ratio > _GOOD:
            self.widen_to(min(_FULL_RADIUS, (_LEAP if linear else _GROW) * length))
        elif ratio < _POOR:
            self.radius = _CONTRACT * length

    def after_rejected_step(self, length: float) -> None:
        self.radius = _SHRINK * min(length, self.radius)

    def widen_to(self, radius: float) -> None:
        self.radius = max(self.radius, radius)
