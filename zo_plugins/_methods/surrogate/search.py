"""Bayesian optimization on the ranks of the points, by expected improvement."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable
from .gaussian_process import Features, GaussianProcess, prior_mean

MOST_VARIABLES = 30  # with more, its points are too few to learn the length scales from

_CAPACITY = 160  # points: a fit then takes about a millisecond
_APART = 0.01  # points closer than this, over the scales, count as one
_MOST_RANDOM_POINTS = 10  # before the first fit; two for each variable and two more if that is fewer

_REFITS = 6  # random changes of the hyperparameters that are tried for each proposal
_REFIT_SPREAD = 0.7  # of a logarithm: a factor of two
_REFIT_COUNT, _REFIT_SHARE = 2, 0.1  # a change touches about this many of them, plus this share

_CANDIDATES = 400  # scoring so many costs about as much as the refits
_UNIFORM_CANDIDATES = 100  # the others are near the leaders
_LEADERS = 4  # each is a parent half as often as the one before
_MUTATION_EXPONENTS = (-1.7, -0.4)  # of ten: from 2% to 40% of the scales
_CATEGORY_MUTATION = 0.4  # relative to a number's chance of changing, since another category is a long move


@disposable
@dataclass
class SurrogateSearch:
    """A spread of points with their ranks, and the hyperparameters of the last fit to them."""

    points: Floats
    values: Floats  # a line for each point: its violation, then f; infinite where it failed
    hyperparameters: Floats

    @classmethod
    def begin(cls, dimension: int) -> "SurrogateSearch":
        return cls(np.zeros((0, dimension)), np.zeros((0, 2)), prior_mean(dimension))

    def remember(self, point: Evaluation, scales: Floats) -> None:
        """Of points that are close together, only the best is kept."""
        close = np.abs((self.points - point.x) / scales).max(axis=1, initial=0.0) < _APART
        if any(tuple(old) <= point.rank for old in self.values[close]):
            return
        keep = ~close
        if keep.sum() >= _CAPACITY:  # forget the oldest of the worse half
            ranks = self._ranks()
            keep[np.flatnonzero(ranks >= np.median(ranks))[0]] = False
        self.points = np.r_[self.points[keep], point.x[None]]
        self.values = np.r_[self.values[keep], [point.rank]]

    def propose(self, space: Space, scales: Floats, rng: np.random.Generator) -> Floats:
        """Refit the process, and give points to evaluate, the most promising first."""
        ranks = self._ranks()
        candidates = _candidates(space, self.points[np.argsort(ranks, kind="stable")[:_LEADERS]], scales, rng)
        if len(self.points) < min(2 * space.dimension + 2, _MOST_RANDOM_POINTS):
            return candidates
        # Ranks make a few terrible values harmless; the root spreads out the good ones.
        targets = np.sqrt(ranks)
        targets = (targets - targets.mean()) / (targets.std() or 1.0)
        process = self._refit(Features.of(space, self.points, scales), targets, rng)
        mean, spread = process.predict(Features.of(space, candidates, scales))
        ordered: Floats = candidates[np.argsort(-expected_improvement(targets.min(), mean, spread), kind="stable")]
        return ordered

    def _refit(self, known: Features, targets: Floats, rng: np.random.Generator) -> GaussianProcess:
        start, count = self.hyperparameters, len(self.hyperparameters)
        best = GaussianProcess(known, targets, start)
        for _ in range(_REFITS):
            change = rng.normal(0, _REFIT_SPREAD, count) * (rng.random(count) < _REFIT_COUNT / count + _REFIT_SHARE)
            best = min(best, GaussianProcess(known, targets, start + change), key=lambda process: process.loss)
        self.hyperparameters = best.hyperparameters
        return best

    def _ranks(self) -> Floats:
        """By violation, then by f."""
        violation, f = (rankdata(column, "dense") for column in self.values.T)
        ranks: Floats = rankdata(violation * (len(f) + 1) + f)
        return ranks


def expected_improvement(best: float, mean: Floats, spread: Floats) -> Floats:
    """The mean of max(best - y, 0) for a normal y."""
    gap = (best - mean) / spread
    improvement: Floats = spread * (gap * ndtr(gap) + np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi))
    return improvement


def _candidates(space: Space, leaders: Floats, scales: Floats, rng: np.random.Generator) -> Floats:
    """Uniform draws first, then leaders with a few of their variables changed."""
    near = leaders[0] if len(leaders) else space.middle()
    uniform = space.anywhere(np.tile(near, (_CANDIDATES, 1)), scales, rng)
    if not len(leaders):
        return uniform
    parents = leaders[np.minimum(rng.geometric(1 / 2, _CANDIDATES), len(leaders)) - 1]
    spread = scales * 10 ** rng.uniform(*_MUTATION_EXPONENTS, (_CANDIDATES, 1))
    mutants = np.where(space.categorical, uniform, space.snap(parents + spread * rng.standard_normal(parents.shape)))
    draws, rates = rng.random(parents.shape), rng.uniform(1 / space.dimension, 1, (_CANDIDATES, 1))
    children = np.where(draws < rates * np.where(space.categorical, _CATEGORY_MUTATION, 1), mutants, parents)
    candidates: Floats = np.r_[uniform[:_UNIFORM_CANDIDATES], children[(children != parents).any(axis=1)]]
    return candidates
