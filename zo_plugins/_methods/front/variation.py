"""Model-free candidates from crossover and mutation of the front's points, to escape local optima."""

from collections.abc import Iterator

import numpy as np

from ..._backend import Floats
from .snapshot import FrontSnapshot

_TRIES = 30  # consecutive duplicates after which the front's surroundings count as exhausted
_KNEE, _CROSSED = 0.5, 0.3
_SPREADS = (0.02, 0.5)  # in scaled units


def variations(scene: FrontSnapshot, rng: np.random.Generator) -> Iterator[Floats]:
    space, front, d, old = scene.space, scene.leaders, scene.space.dimension, 0
    while old < _TRIES:
        x, other = (front[i].x for i in rng.integers(len(front), size=2))
        if rng.random() < _KNEE:  # favour a knee of the front, where the search has made most progress
            x = front[int(np.argmin(scene.scaled @ rng.dirichlet(np.full(scene.scaled.shape[1], 3.0))))].x
        if rng.random() < _CROSSED:
            x = np.where(rng.random(d) < 0.5, x, other)
        scales = space.scales_at(x, scene.context.problem.first_scales)
        spread = np.maximum(scales * np.exp(rng.uniform(*np.log(_SPREADS))), space.spacing(x))
        anywhere = space.categorical | (rng.random(d) < 0.25)
        moved = np.where(anywhere, space.anywhere(x, scales, rng), space.around(x, spread, rng))
        chosen = rng.random(d) < (0.3 + old / 4) / d
        chosen[rng.integers(d)] = True
        x = scene.context.admitted(np.where(chosen, moved, x))
        old += 1
        if scene.is_new(x):
            old = 0
            yield x
