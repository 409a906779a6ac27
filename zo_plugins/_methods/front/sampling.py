"""Model-free points: the first two of a run, and variations of the front's points to escape local optima."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from ..._backend import Floats
from ..._statistics import REPLICATION_STEP
from ..common.protocol import Batch
from ..common.search import MOST_PROPOSALS, proposal_batch
from .snapshot import FrontSnapshot

_SECOND = 0.1  # the second point's distance from the start, in scaled units
_TRIES = 30  # consecutive duplicates after which the front's surroundings count as exhausted
_KNEE, _CROSSED = 0.5, 0.3  # probabilities of starting from a knee of the front, and of crossover
_SPREADS = (0.02, 0.5)  # in scaled units


def opening(view: FrontSnapshot, start: Floats, seen: int) -> Batch:
    """Ask for the start, then a point nearby that shows the outputs' magnitudes. While all fail, sample at random."""
    context, space = view.context, view.space
    scales, tried = context.problem.first_scales, seen + len(context.news.pending)

    def nth(_: int, k: int) -> Floats:
        if view.points or (tried + k == 1 and not seen):
            return space.around(start, np.maximum(_SECOND * scales, space.spacing(start)), context.rng(k))
        if tried + k == 1:  # it may have failed by chance
            return space.around(start, REPLICATION_STEP * scales, context.rng(k))
        return space.anywhere(start, scales, context.rng(k)) if tried + k else start

    return Batch(nth(0, 0)[None], nth, MOST_PROPOSALS, candidate=True, impatient=True)


def candidate_batch(view: FrontSnapshot, first: list[Floats], later: Iterable[Floats]) -> Batch:
    """Hand out `first`. The `later` points, and then random ones, are computed only if spare workers ask."""
    start, scales = view.context.problem.start, view.context.problem.first_scales
    return proposal_batch(chain(first, later), lambda k: view.space.anywhere(start, scales, view.context.rng(2, k)))


def variations(view: FrontSnapshot, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield new points from crossover and mutation of the front's points."""
    space, front, d, old = view.space, view.leaders, view.space.dimension, 0
    while old < _TRIES:
        x, other = (front[i].x for i in rng.integers(len(front), size=2))
        if rng.random() < _KNEE:  # favour a knee of the front, where the search has made most progress
            x = front[int(np.argmin(view.scaled @ rng.dirichlet(np.full(view.scaled.shape[1], 3.0))))].x
        if rng.random() < _CROSSED:
            x = np.where(rng.random(d) < 0.5, x, other)
        scales = space.scales_at(x, view.context.problem.first_scales)
        spread = np.maximum(scales * np.exp(rng.uniform(*np.log(_SPREADS))), space.spacing(x))
        anywhere = space.categorical | (rng.random(d) < 0.25)
        moved = np.where(anywhere, space.anywhere(x, scales, rng), space.around(x, spread, rng))
        chosen = rng.random(d) < (0.3 + old / 4) / d
        chosen[rng.integers(d)] = True
        x = view.context.admitted(np.where(chosen, moved, x))
        old += 1
        if view.is_new(x):
            old = 0
            yield x
