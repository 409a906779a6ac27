"""A convex quadratic trend, fitted to a function with many local minima."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable

_PULL = 1e-3  # regularization towards equal curvatures: slight, but it lets d + 2 samples decide the fit
_REACH = 2  # in scaled units: no sample lies farther from the best point, so the fit is not trusted there


@disposable
@dataclass(frozen=True, eq=False)
class SeparableQuadratic:
    """Normal equations of a separable quadratic through samples of the whole box, or through local minima.

    Ripples average out of the fit, so its minimum shows the bottom of the funnel that they lie in.
    """

    origin: Floats
    scales: Floats
    gram: Floats
    moments: Floats

    @classmethod
    def begin(cls, origin: Floats, scales: Floats) -> "SeparableQuadratic":
        terms = 2 * len(origin) + 1
        return cls(origin, scales, np.zeros((terms, terms)), np.zeros(terms))

    @property
    def is_determined(self) -> bool:
        """Whether there are more samples than an isotropic quadratic has coefficients."""
        return bool(self.gram[-1, -1] > len(self.origin) + 2)

    def including(self, samples: list[Evaluation]) -> "SeparableQuadratic":
        z = (np.array([sample.x for sample in samples]) - self.origin) / self.scales
        terms, values = np.c_[z, z * z, np.ones(len(z))], np.array([sample.f for sample in samples])
        return replace(self, gram=self.gram + terms.T @ terms, moments=self.moments + terms.T @ values)

    def minimum(self, space: Space, best: Floats) -> Floats:
        d = len(self.origin)
        pull = np.zeros_like(self.gram)
        pull[d : 2 * d, d : 2 * d] = _PULL * np.trace(self.gram[d : 2 * d, d : 2 * d]) / d * (np.eye(d) - 1 / d)
        fit = np.linalg.lstsq(self.gram + pull, self.moments)[0]
        bowl = (fit[d : 2 * d] > 0) & space.ordered
        reach = _REACH * self.scales
        bottom = self.origin - self.scales * fit[:d] / (2 * np.where(bowl, fit[d : 2 * d], 1.0))
        return space.snap(np.where(bowl, np.clip(bottom, best - reach, best + reach), best))
