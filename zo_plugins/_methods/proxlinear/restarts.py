"""Where the next local search starts."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._backend import Floats
from ..._exchange import Asking, Batch, Context, Evaluation
from ..._plain import stored
from ..._space import Space

MOST_TREND_VARIABLES = 100

_SCANNED = 16  # samples along each variable


def near(space: Space, best: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
    return space.around(best, scale * 10 ** rng.uniform(-1.4, -0.7), rng)


def partly_redrawn(space: Space, best: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
    """The best point with a few variables drawn again, which suits problems made of loosely coupled parts."""
    count = min(int(rng.geometric(1 / (1 + space.dimension / 12))), space.dimension)
    return np.where(rng.permutation(space.dimension) < count, space.anywhere(best, scale, rng), best)


DRAWS = {"near": near, "redraw": partly_redrawn, "anywhere": Space.anywhere}


def scan(context: Context, best: Evaluation, scale: Floats) -> Asking[Floats]:
    """Sample each variable in turn across its range, keeping what pays. If nothing does: the best distant sample."""
    space, current, runner_up = context.space, best, None
    for i in context.rng(4).permutation(np.flatnonzero(space.ordered)).tolist():
        sample = partial(_along, context, current.x, scale, i)
        answer = yield Batch(np.array([sample(slot, 0) for slot in range(_SCANNED)]), sample, 1)
        for found in filter(None, answer.first()):
            if found.rank < current.rank:
                current = found
            elif abs(found.x[i] - best.x[i]) > scale[i] / _SCANNED and (runner_up is None or found.rank < runner_up.rank):
                runner_up = found
    return (runner_up or best).x if current is best else current.x


def _along(context: Context, x: Floats, scale: Floats, i: int, slot: int, k: int) -> Floats:
    ends = context.space.clip(np.array([x - 2 * scale, x + 2 * scale]))[:, i]
    value = np.interp(slot + context.rng(4, i, slot, k).random(), [0, _SCANNED], ends)
    return context.space.snap(np.where(np.arange(len(x)) == i, value, x))


@stored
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
