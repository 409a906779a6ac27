"""The bowl that lies under a rippled function."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable


@disposable
@dataclass(frozen=True, eq=False)
class Trend:
    """Normal equations of a separable quadratic through samples of the whole box, or through local minima.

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

    @property
    def samples(self) -> float:
        return float(self.gram[-1, -1])

    def including(self, samples: list[Evaluation]) -> "Trend":
        z = (np.array([sample.x for sample in samples]) - self.origin) / self.scale
        terms, values = np.c_[z, z * z, np.ones(len(z))], np.array([sample.f for sample in samples])
        return Trend(self.origin, self.scale, self.gram + terms.T @ terms, self.moments + terms.T @ values)

    def minimum(self, space: Space, best: Floats) -> Floats:
        d = len(self.origin)
        # A slight pull towards equal curvatures lets d + 2 samples decide the fit.
        pull = np.zeros_like(self.gram)
        pull[d : 2 * d, d : 2 * d] = 1e-3 * np.trace(self.gram[d : 2 * d, d : 2 * d]) / d * (np.eye(d) - 1 / d)
        fit = np.linalg.lstsq(self.gram + pull, self.moments)[0]
        bowl = (fit[d : 2 * d] > 0) & space.ordered
        bottom = self.origin - self.scale * fit[:d] / (2 * np.where(bowl, fit[d : 2 * d], 1.0))
        return space.snap(np.where(bowl, np.clip(bottom, best - 2 * self.scale, best + 2 * self.scale), best))
