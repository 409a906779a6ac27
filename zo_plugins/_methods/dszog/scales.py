"""The variables' scales in the default game. Without bounds, the start's size is only a guess at them."""

from dataclasses import dataclass

import numpy as np

from ..._backend import TINY, Floats, Mask
from ..._storage import disposable
from ..common.protocol import Context

_STRAIGHT, _AIMLESS = 0.9, 0.1  # a variable's net move in a window, over the length of its path
_UNABATED = 0.8  # of its move in the window before: one that slows down more is arriving
_GROWTH, _SHRINK = 4.0, 0.5


@disposable
@dataclass(frozen=True, eq=False)
class Scales:
    """The scales, and the moves by which they are revised."""

    values: Floats
    at: Floats  # w at the last review
    drift: Floats  # the net move in the window before it; 0 where the path was not straight
    crawling: Mask  # the variables that have gone straight on for two windows

    @classmethod
    def guess(cls, context: Context, w: Floats, *, alike: bool) -> "Scales":
        values = context.space.scales_at(w, context.problem.first_scales)
        return cls(np.full(len(w), values.mean()) if alike else values, w, 0 * w, np.zeros(len(w), bool))

    def revised(self, context: Context, w: Floats, travel: Floats) -> "Scales":
        """A variable that crawls on has too small a scale, though it never needs a larger one than all the others."""
        space, net = context.space, w - self.at
        straightness = np.abs(net) / (travel + TINY)
        drift = np.where(straightness > _STRAIGHT, net, 0.0)
        crawling = (drift * self.drift > 0) & (np.abs(drift) > _UNABATED * np.abs(self.drift))
        least = space.scales_at(w, context.problem.first_scales)
        factors = np.where(crawling, _GROWTH, np.where(straightness < _AIMLESS, _SHRINK, 1.0))
        most = np.maximum(np.minimum(least.max(), space.upper - space.lower), least)
        return Scales(np.clip(self.values * factors, least, most), w, drift, crawling)
