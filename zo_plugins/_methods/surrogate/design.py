"""Points that need no model: uniform samples, and an initial design that fills the box and tries every choice."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import Floats, Mask
from ..._problem.space import Space
from ..common.features import Encoder

_MARGIN = 1e-6  # fraction of a range: many objectives fail at its very ends, which Optuna's samplers avoid
_CANDIDATES = 64
_FEW_CHOICES = 12  # the initial design tries every choice of a categorical variable with at most this many


def uniform(space: Space, count: int, rng: np.random.Generator) -> Floats:
    return inside(space, space.anywhere(np.tile(space.lower, (count, 1)), np.ones(space.dimension), rng))


def inside(space: Space, x: Floats) -> Floats:
    margin = _MARGIN * (space.upper - space.lower) * space.continuous
    return space.snap(np.clip(x, space.lower + margin, space.upper - margin))


def has_untried_choice(space: Space, x: Floats, inactive: Mask) -> bool:
    choices = space.high - space.low + 1
    always_read = space.categorical & (choices <= _FEW_CHOICES) & ~inactive.any(axis=0)
    return any(len(np.unique(x[:, i])) < choices[i] for i in np.flatnonzero(always_read))


def opening(
    encoder: Encoder, known: Floats, rng: np.random.Generator, admitted: Callable[[Floats], Floats]
) -> Iterator[Floats]:
    """Yield an incremental Latin hypercube: each variable takes a value far from those that it has had."""
    space = encoder.space
    widths = np.where(space.upper > space.lower, space.upper - space.lower, 1.0)
    while True:
        x = uniform(space, _CANDIDATES, rng)
        gaps = np.abs(x[:, None] - known) / widths
        nearest = gaps.min(axis=1, initial=1.0)
        uses = np.where(space.categorical, (gaps == 0).sum(axis=1), 0)
        # Prefer the least used choices. The bounds repel too, or they would get every point.
        walls = 2 * np.minimum(x - space.lower, space.upper - x) / widths + space.spacing(x) / widths
        scores = np.where(space.categorical, -uses, np.minimum(nearest, walls)) + 1e-3 * rng.random(x.shape)
        best = x[scores[: _CANDIDATES // 8].argmax(axis=0), np.arange(space.dimension)]
        best = np.where(space.categorical, x[scores.argmax(axis=0), np.arange(space.dimension)], best)
        seen, allowed = encoder.features(known), (admitted(point)[None] for point in [best, *x])
        new = next((point for point in allowed if cdist(encoder.features(point), seen).min(initial=1.0) > 0), None)
        if new is None:
            return
        known = np.r_[known, new]
        yield known[-1]
