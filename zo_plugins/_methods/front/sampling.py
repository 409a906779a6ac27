"""Model-free points: the first two of a run, and variations of the front's points to escape local optima."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import Floats
from ..._kernels.pareto import additive_epsilon
from ..._problem.space import Space
from ..._statistics import REPLICATION_STEP
from ..common.protocol import Batch
from ..common.search import MOST_PROPOSALS, proposal_batch
from .snapshot import FrontSnapshot

_SECOND = 0.1  # the second point's distance from the start, in scaled units
_TRIES = 30  # consecutive duplicates after which the front's surroundings count as exhausted
_KNEE, _CROSSED = 0.5, 0.3  # probabilities of starting from a knee of the front, and of crossover
_TOWARD = 0.35  # the probability of a move toward an infeasible point
_ANYWHERE, _TO_A_BOUND = 0.25, 0.4  # probabilities of those moves in a mutation
_LEAPS = 8  # drawn at once: the first whose nearest evaluation is ahead of the front is taken
_AHEAD = 0.05  # in normalized objectives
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
    """Yield new points: mutations of the front's points, moves toward infeasible points ahead of it, and leaps."""
    space, front, d, old = view.space, view.leaders, view.space.dimension, 0
    tried, values = np.array([p.x for p in view.points]), np.array([p.objective_values for p in view.points])
    leads = additive_epsilon(view.scaling.scaled(values), view.scaled)
    ahead = tried[(leads > _AHEAD) & [bool(view.front) and not point.feasible for point in view.points]]
    while old < _TRIES:
        x, other = (front[i].x for i in rng.integers(len(front), size=2))
        if rng.random() < _KNEE:  # favour a knee of the front, where the search has made most progress
            x = front[int(np.argmin(view.scaled @ rng.dirichlet(np.full(view.scaled.shape[1], 3.0))))].x
        if rng.random() < _CROSSED:
            x = np.where(rng.random(d) < 0.5, x, other)
        scales = space.scales_at(x, view.context.problem.first_scales)
        if len(ahead) and rng.random() < _TOWARD:
            x = space.snap(x + rng.random(d) * (rng.choice(ahead) - x) * space.ordered)
        elif rng.random() < d**-0.5:  # the fewer the variables, the more a uniform sample finds
            leaps = space.anywhere(np.tile(x, (_LEAPS, 1)), scales, rng)
            leaps = np.where(rng.random(d) < rng.uniform(0.3, 1.3), leaps, x)
            x = leaps[np.argmax(leads[cdist(leaps / scales, tried / scales).argmin(axis=1)] > 0)]
        else:
            x = _mutated(space, x, scales, (0.3 + old / 4) / d, rng)
        x, old = view.context.admitted(x), old + 1
        if view.is_new(x) and not view.shuns(x, rng):
            old = 0
            yield x


def _mutated(space: Space, x: Floats, scales: Floats, rate: float, rng: np.random.Generator) -> Floats:
    """Move one variable, and each other one at that rate: a little, anywhere, or to a bound, where fronts often end."""
    d = len(x)
    spread = np.maximum(scales * np.exp(rng.uniform(*np.log(_SPREADS))), space.spacing(x))
    anywhere = space.categorical | (rng.random(d) < _ANYWHERE)
    moved = np.where(anywhere, space.anywhere(x, scales, rng), space.around(x, spread, rng))
    bounds = np.where(rng.random(d) < 0.5, space.lower, space.upper)
    moved = np.where((rng.random(d) < _TO_A_BOUND) & space.boxed & space.ordered & (bounds != x), bounds, moved)
    return np.where((rng.random(d) < rate) | (np.arange(d) == rng.integers(d)), moved, x)
