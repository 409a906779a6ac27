"""Where the next local search starts."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Floats
from ..._exchange import Evaluation
from ..._plain import stored
from ..._space import Space

MOST_TREND_VARIABLES = 100


def near(space: Space, best: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
    return space.around(best, scale * 10 ** rng.uniform(-1.4, -0.7), rng)


def partly_redrawn(space: Space, best: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
    """The best point with a few variables drawn again, which suits problems made of loosely coupled parts."""
    count = min(int(rng.geometric(1 / (1 + space.dimension / 12))), space.dimension)
    return np.where(rng.permutation(space.dimension) < count, space.anywhere(best, scale, rng), best)


@stored
@dataclass(frozen=True, eq=False)
class Trend:
    """Normal equations of a separable quadratic through samples of the whole box.

    Ripples average out of the fit, so its minimum shows the bottom of the funnel that they lie in.
    """

    origin: Floats
    scale: Floats
    gram: Floats
    moments: Floats

    @classmethod
    def begin(cls, origin: Floats, scale: Floats) -> "Trend":
        terms = 2 * len(origin) + 1
        return cls(origin, scale, np.zeros((terms, terms)), np.zeros(terms))

    def including(self, samples: list[Evaluation]) -> "Trend":
        z = (np.array([sample.x for sample in samples]) - self.origin) / self.scale
        terms, values = np.c_[z, z * z, np.ones(len(z))], np.array([sample.f for sample in samples])
        return Trend(self.origin, self.scale, self.gram + terms.T @ terms, self.moments + terms.T @ values)

    def minimum(self, space: Space, best: Floats) -> Floats:
        d = len(self.origin)
        fit = np.linalg.lstsq(self.gram, self.moments)[0]
        bowl = (fit[d : 2 * d] > 0) & space.ordered
        bottom = self.origin - self.scale * fit[:d] / (2 * np.where(bowl, fit[d : 2 * d], 1.0))
        return space.snap(np.where(bowl, np.clip(bottom, best - 2 * self.scale, best + 2 * self.scale), best))
