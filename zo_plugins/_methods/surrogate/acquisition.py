"""The acquisition function, log expected improvement plus log probability of feasibility, and its maximization."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import erfcx, ndtr

from ..._backend import Floats, Mask
from ..._kernels.pareto import BoxDecomposition, dominated
from ..._problem.known import Region
from .design import inside, uniform
from .model import SurrogateModel
from .observations import Observations

_UNIFORM, _BROOD = 200, 150  # candidates in the first generation, and in each later one
_STEPS: tuple[float, ...] = (0.3, 0.2, 0.12, 0.07, 0.04, 0.02)  # mutation size by generation, as a fraction of a range
_PARENTS, _LEADERS = 10, 4
_CHECKS, _REPAIRS = 40, 3  # candidates tested against the known constraints, and projected, per generation
_POOL = 150  # candidates that are scored again for a further worker
_REACH = 0.35  # trust region while nothing is feasible, as a fraction of the ranges: trends hold only so far
_NEW = 2e-3  # a point nearer than this to an evaluated one, in feature space, counts as tried
_MARGIN = 0.7  # standard deviations of a noisy constraint: about what it takes for the model to be sure
_LIKELY = np.log(0.5)
_LEAST_DECREASE = 0.02  # of the warped objective (unit: the median's distance from the best); less is mere polishing
_LEAST_VOLUME = 1e-30


def log_improvement(z: Floats) -> Floats:
    """Return log E max(z - y, 0) for a standard normal y, without underflow (Ament and others, 2023)."""
    high, low = np.maximum(z, -1.0), np.clip(z, -1e4, -1.0)
    near = np.log(high * ndtr(high) + np.exp(-(high**2) / 2) / np.sqrt(2 * np.pi))
    far = np.log1p(low * erfcx(-low / 2**0.5) * np.sqrt(np.pi / 2)) - (np.minimum(z, -1.0) ** 2 + np.log(2 * np.pi)) / 2
    logs: Floats = np.where(z > -1, near, far)
    return logs


@dataclass(frozen=True)
class Improvement:
    """Expected improvement over `target`, which is a warped objective value."""

    target: float

    def log_expectation(self, model: SurrogateModel, features: Floats) -> Floats:
        mean, spread = model.value(features)
        logs: Floats = np.log(spread) + log_improvement((self.target - _LEAST_DECREASE - mean) / spread)
        return logs

    def believing(self, model: SurrogateModel, features: Floats) -> "Improvement":
        return Improvement(float(model.value(features)[0].min(initial=self.target)))


@dataclass(frozen=True)
class HypervolumeImprovement:
    """Expected hypervolume improvement. `front` and `reference` are measured from `ideal`, in units of `span`."""

    front: Floats
    reference: Floats
    ideal: Floats
    span: Floats

    @cached_property
    def _region(self) -> BoxDecomposition:
        return BoxDecomposition.of(self.front, self.reference)

    def log_expectation(self, model: SurrogateModel, features: Floats) -> Floats:
        means, spreads = model.values(features)
        volumes = self._region.expected_gain((means - self.ideal) / self.span, spreads / self.span)
        return np.log(np.maximum(volumes, _LEAST_VOLUME))

    def believing(self, model: SurrogateModel, features: Floats) -> "HypervolumeImprovement":
        front = np.r_[self.front, (model.values(features)[0] - self.ideal) / self.span]
        return replace(self, front=front[~dominated(front, front)])


class Acquisition:
    """Maximizes the acquisition function by mutation and selection, which suits every kind of variable."""

    def __init__(
        self,
        model: SurrogateModel,
        data: Observations,
        rng: np.random.Generator,
        known: Region | None,
        is_duplicate: Callable[[Floats], Mask],
        hypervolume: HypervolumeImprovement | None,
        *,
        noisy: bool,
    ) -> None:
        """Set up the search. `is_duplicate` flags points that look new to the model, but would repeat a trial."""
        self._known, self._is_duplicate = known, is_duplicate
        self._model, self._rng, self._space = model, rng, model.encoder.space
        order = data.order()
        leaders = order[:_LEADERS]
        if hypervolume is not None:
            leaders = rng.permutation(order[: max(len(hypervolume.front), 1)])[: 3 * _LEADERS]
        self._leaders, self._tried = data.x[leaders], model.encoder.features(data.x)
        feasible, self._margin = order[data.largest[order] <= 0], _MARGIN * noisy
        if self._margin and (inside_too := self._log_feasible(self._tried[feasible]) > _LIKELY).any():
            feasible = feasible[inside_too]
        self._criterion: Improvement | HypervolumeImprovement | None = hypervolume  # None while nothing is feasible
        if hypervolume is None and len(feasible) and data.objectives is None:
            self._criterion = Improvement(float(model.value(self._tried[feasible])[0].min()))

    def proposals(self, pending: Floats) -> Iterator[Floats]:
        """Yield points until no new one can be found. Each treats the earlier ones as pending."""
        pool, steps = self._allowed(uniform(self._space, _UNIFORM, self._rng)), _STEPS
        while True:
            if len(pending):
                self._believe(pending)
            pool, scores = self._evolve(pool, steps)
            if scores[0] == -np.inf:
                return
            yield pool[0]
            others = self._rng.permutation(np.arange(1, len(pool)))[:_POOL]
            pending, pool, steps = pool[:1], pool[others], _STEPS[::2]

    def _log_feasible(self, features: Floats) -> Floats:
        return self._model.log_feasible(self._model.excesses(features, margin=self._margin))

    def _believe(self, x: Floats) -> None:
        model, features = self._model, self._model.encoder.features(x)
        if self._criterion is not None:
            self._criterion = self._criterion.believing(model, features[self._log_feasible(features) > _LIKELY])
        self._model, self._tried = model.believing(x), np.r_[self._tried, features]

    def _evolve(self, pool: Floats, steps: tuple[float, ...]) -> tuple[Floats, Floats]:
        """Return the pool with its offspring, and their scores, best first."""
        pool, scores = self._scored(pool)
        for generation, step in enumerate(steps):
            parents = pool[np.argsort(-scores, kind="stable")[:_PARENTS]]
            if generation < 2:
                parents = np.r_[parents[: _PARENTS - _LEADERS], self._leaders]
            children, theirs = self._scored(self._mutated(parents[self._rng.integers(len(parents), size=_BROOD)], step))
            pool, scores = np.r_[pool, children], np.r_[scores, theirs]
        order = np.argsort(-scores, kind="stable")
        return pool[order], scores[order]

    def _mutated(self, parents: Floats, step: float) -> Floats:
        space, rng = self._space, self._rng
        spread = np.maximum(step * (space.upper - space.lower), 0.6 * space.spacing(parents[0]))
        moved = parents + spread * rng.standard_normal(parents.shape)
        moved = np.where(space.categorical, uniform(space, len(parents), rng), moved)
        rates = rng.uniform(0.5 / space.dimension, 0.8, (len(parents), 1)) * np.where(space.categorical, 2 * step, 1.0)
        return self._allowed(np.where(rng.random(parents.shape) < rates, moved, parents))

    def _allowed(self, x: Floats) -> Floats:
        space, centre = self._space, self._leaders[0]
        if self._criterion is None:
            reach = np.maximum(_REACH * (space.upper - space.lower), space.spacing(centre))
            x = np.where(space.categorical, x, np.clip(x, centre - reach, centre + reach))
        return inside(space, x)

    def _scored(self, x: Floats) -> tuple[Floats, Floats]:
        """Return candidates and scores. Under known constraints, test only the best few and project the very best."""
        known, scores = self._known, self._score(x)
        if known is None:
            return x, scores
        order = np.argsort(-scores, kind="stable")
        tested = order[: 0 if len(known.equalities.rows) else _CHECKS]
        allowed = islice((x[i] for i in tested if known.admits(x[i])), _PARENTS)
        movable = self._space.continuous if self._space.continuous.any() else None
        repairs = (known.nearest(x[i], movable) for i in order[: _REPAIRS if movable is not None else 1])
        x = np.array([*allowed, *(point for point in repairs if point is not None), known.start])
        return x, self._score(x)

    def _score(self, x: Floats) -> Floats:
        """Return the acquisition function's values. While nothing is feasible, only the constraints count."""
        model, features = self._model, self._model.encoder.features(x)
        scores = self._log_feasible(features) + model.log_success(features)
        if self._criterion is not None:
            scores = scores + self._criterion.log_expectation(model, features)
        new = cdist(features, self._tried, "sqeuclidean").min(axis=1) > _NEW**2
        return np.where(new & ~self._is_duplicate(x), np.nan_to_num(scores, nan=-1e300), -np.inf)
