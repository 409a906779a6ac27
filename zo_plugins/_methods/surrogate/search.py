"""A Gaussian-process search over the whole box, for plateaus and categories, where slopes say little."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from scipy.stats import rankdata

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable

MOST_VARIABLES = 30

_CAPACITY = 160
_APART = 0.01  # points closer than this, over the scales, count as one
_CANDIDATES = 400
_REFITS = 6  # random changes of the length scales that are tried for each point
_PRIOR_LENGTH = 0.6


@disposable
@dataclass
class Scout:
    points: Floats
    values: Floats  # a line for each point: its violation, then f; infinite where it failed
    logs: Floats  # logarithms of the length scales, then of the noise variance

    @classmethod
    def begin(cls, dimension: int) -> "Scout":
        return cls(np.zeros((0, dimension)), np.zeros((0, 2)), _prior(dimension))

    def remember(self, x: Floats, at: Evaluation | None, scale: Floats) -> None:
        value = (np.inf, np.inf) if at is None else at.rank
        close = np.abs((self.points - x) / scale).max(axis=1, initial=0.0) < _APART
        if any(tuple(old) <= value for old in self.values[close]):
            return
        keep = ~close
        if keep.sum() >= _CAPACITY:  # forget the oldest of the worse half
            keep[np.flatnonzero(self._ranks() >= np.median(self._ranks()))[0]] = False
        self.points, self.values = np.r_[self.points[keep], x[None]], np.r_[self.values[keep], [value]]

    def propose(self, space: Space, scale: Floats, rng: np.random.Generator) -> Floats:
        """Points to evaluate, the most promising first."""
        leaders = self.points[np.argsort(self._ranks(), kind="stable")[:4]]
        candidates = _candidates(space, leaders, scale, rng)
        if len(self.points) < min(2 * space.dimension + 2, 10):
            return candidates
        # Ranks make a few terrible values harmless; the root spreads out the good ones.
        targets = np.sqrt(self._ranks())
        targets = (targets - targets.mean()) / (targets.std() or 1.0)
        known = _features(space, self.points, scale)
        best = self._fit(known, targets, self.logs)
        for _ in range(_REFITS):
            change = rng.normal(0, 0.7, len(self.logs)) * (rng.random(len(self.logs)) < 2 / len(self.logs) + 0.1)
            best = min(best, self._fit(known, targets, self.logs + change), key=lambda fit: fit[0])
        _, self.logs, root, whitened = best
        across = solve_triangular(root, _kernel(known, _features(space, candidates, scale), self.logs), lower=True)
        mean, spread = whitened @ across, np.sqrt(np.maximum(1 - np.sum(across**2, axis=0), 1e-12))
        gap = (targets.min() - mean) / spread
        improvement = spread * (gap * ndtr(gap) + np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi))
        ordered: Floats = candidates[np.argsort(-improvement, kind="stable")]
        return ordered

    def _ranks(self) -> Floats:
        violation, f = (rankdata(column, "dense") for column in self.values.T)
        ranks: Floats = rankdata(violation * (len(f) + 1) + f)
        return ranks

    def _fit(self, known: tuple[Floats, Floats], targets: Floats, logs: Floats) -> tuple[float, Floats, Floats, Floats]:
        """Minus the log posterior of `logs`, and the factors that predictions need."""
        root = np.linalg.cholesky(_kernel(known, known, logs) + (np.exp(logs[-1]) + 1e-6) * np.eye(len(targets)))
        whitened = solve_triangular(root, targets, lower=True)
        surprise = np.sum((logs - _prior(len(logs) - 1)) ** 2 / np.r_[np.ones(len(logs) - 1), 3.0])
        return float((whitened @ whitened + surprise) / 2 + np.log(np.diag(root)).sum()), logs, root, whitened


def _prior(dimension: int) -> Floats:
    logs: Floats = np.r_[np.full(dimension, np.log(_PRIOR_LENGTH * max(1.0, dimension / 4) ** 0.5)), np.log(0.02)]
    return logs


def _features(space: Space, points: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Coordinates in which any two categories are equally far apart, and the variable behind each column."""
    columns, owners = [points[:, ~space.categorical] / scale[~space.categorical]], [np.flatnonzero(~space.categorical)]
    for i in np.flatnonzero(space.categorical):
        choices = np.arange(space.low[i], space.high[i] + 1)
        columns.append(0.5 * (np.round(space.offset[i] + space.factor[i] * points[:, [i]]) == choices))
        owners.append(np.full(len(choices), i))
    return np.concatenate(columns, axis=1), np.concatenate(owners)


def _kernel(left: tuple[Floats, Floats], right: tuple[Floats, Floats], logs: Floats) -> Floats:
    """Matern 5/2."""
    lengths = np.exp(logs[left[1].astype(int)])
    r = np.sqrt(5) * cdist(left[0] / lengths, right[0] / lengths)
    covariance: Floats = (1 + r + r * r / 3) * np.exp(-r)
    return covariance


def _candidates(space: Space, leaders: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
    """Uniform draws first, then leaders with a few of their variables changed."""
    d, near = space.dimension, leaders[0] if len(leaders) else space.middle()
    uniform = space.anywhere(np.tile(near, (_CANDIDATES, 1)), scale, rng)
    if not len(leaders):
        return uniform
    parents = leaders[np.minimum(rng.geometric(0.5, _CANDIDATES), len(leaders)) - 1]
    spread = scale * 10 ** rng.uniform(-1.7, -0.4, (_CANDIDATES, 1))
    changed = np.where(space.categorical, uniform, space.snap(parents + spread * rng.standard_normal(parents.shape)))
    chosen = rng.random(parents.shape) < rng.uniform(1 / d, 1, (_CANDIDATES, 1)) * np.where(space.categorical, 0.4, 1)
    children = np.where(chosen, changed, parents)
    candidates: Floats = np.r_[uniform[: _CANDIDATES // 4], children[(children != parents).any(axis=1)]]
    return candidates
