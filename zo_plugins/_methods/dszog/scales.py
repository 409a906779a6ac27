"""Adaptive variable scales for the default iteration. Without bounds, the start's magnitude is only a first guess."""

from dataclasses import dataclass

import numpy as np

from ..._backend import TINY, Floats, Mask
from ..._storage import disposable
from ..common.protocol import Context

_STRAIGHT, _AIMLESS = 0.9, 0.1  # thresholds on a variable's net move in a window, divided by its path length
_UNABATED = 0.8  # fraction of the previous window's move; a variable that slows down more is converging
_GROWTH, _SHRINK = 4.0, 0.5


@disposable
@dataclass(frozen=True, eq=False)
class Scales:
    """The variables' scales, and the recent moves used to revise them."""

    values: Floats
    at: Floats  # w at the last review
    drift: Floats  # the net move in the window before that review; 0 where the path was not straight
    crawling: Mask  # the variables that have moved steadily in one direction for two windows

    @classmethod
    def guess(cls, context: Context, w: Floats, *, alike: bool) -> "Scales":
        values = context.space.scales_at(w, context.problem.first_scales)
        return cls(np.full(len(w), values.mean()) if alike else values, w, 0 * w, np.zeros(len(w), bool))

    def revised(self, context: Context, w: Floats, travel: Floats) -> "Scales":
        """Grow the scale of a steadily drifting variable, up to the largest default scale; shrink it if oscillating."""
        space, net = context.space, w - self.at
        straightness = np.abs(net) / (travel + TINY)
        drift = np.where(straightness > _STRAIGHT, net, 0.0)
        crawling = (drift * self.drift > 0) & (np.abs(drift) > _UNABATED * np.abs(self.drift))
        least = space.scales_at(w, context.problem.first_scales)
        factors = np.where(crawling, _GROWTH, np.where(straightness < _AIMLESS, _SHRINK, 1.0))
        most = np.maximum(np.minimum(least.max(), space.upper - space.lower), least)
        return Scales(np.clip(self.values * factors, least, most), w, drift, crawling)
