"""The next points: the largest log expected gain plus the log chance of being feasible."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import Floats, Mask
from ..._problem.known import Region
from .acquisition_functions import AcquisitionFunction, Improvement
from .design import inside, uniform
from .model import SurrogateModel
from .observations import Observations

_UNIFORM, _BROOD = 200, 150  # candidates in the first generation, and in each later one
_STEPS: tuple[float, ...] = (0.3, 0.2, 0.12, 0.07, 0.04, 0.02)  # of each generation's mutations, over the ranges
_PARENTS, _LEADERS = 10, 4
_CHECKS, _REPAIRS = 40, 3  # in each generation
_POOL = 150  # candidates that are scored again for a further worker
_REACH = 0.35  # of the ranges: the trust region while nothing is feasible, since the rows' trends hold only so far
_NEW = 2e-3  # distance between features below which a point has been tried
_MARGIN = 0.7  # standard deviations of noisy rows: about what a point needs before the model is sure of it
_LIKELY = np.log(0.5)


class Acquisition:
    """Searches one model by mutation and selection, which needs no slopes and so suits every kind of variable."""

    def __init__(
        self,
        model: SurrogateModel,
        data: Observations,
        rng: np.random.Generator,
        known: Region | None,
        is_twin: Callable[[Floats], Mask],
        goal: AcquisitionFunction | None,
        *,
        noisy_constraints: bool,
    ) -> None:
        """`is_twin` tells the points that would repeat a trial, though they look new to the model.

        The `goal` is by default to improve on the best feasible value.
        """
        self._known, self._is_twin = known, is_twin
        self._model, self._rng, self._space = model, rng, model.encoder.space
        order = data.order()
        leaders = order[:_LEADERS] if goal is None else rng.permutation(order[: goal.size])[: 3 * _LEADERS]
        self._leaders, self._tried = data.x[leaders], model.encoder.features(data.x)
        feasible, self._margin = order[data.largest[order] <= 0], _MARGIN * noisy_constraints
        if self._margin and (inside_too := self._log_feasible(self._tried[feasible]) > _LIKELY).any():
            feasible = feasible[inside_too]
        if goal is None and len(feasible) and data.objectives is None:
            goal = Improvement(float(model.value(self._tried[feasible])[0].min()))
        self._goal = goal

    def proposals(self, pending: Floats) -> Iterator[Floats]:
        """Each takes the ones before it as pending. They end when no new point can be found."""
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
        if self._goal is not None:
            self._goal = self._goal.believing(model, features[self._log_feasible(features) > _LIKELY])
        self._model, self._tried = model.believing(x), np.r_[self._tried, features]

    def _evolve(self, pool: Floats, steps: tuple[float, ...]) -> tuple[Floats, Floats]:
        """The pool and its offspring, the best first."""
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
        if self._goal is None:
            reach = np.maximum(_REACH * (space.upper - space.lower), space.spacing(centre))
            x = np.where(space.categorical, x, np.clip(x, centre - reach, centre + reach))
        return inside(space, x)

    def _scored(self, x: Floats) -> tuple[Floats, Floats]:
        """Under known constraints only the best are checked, and the very best of the others are repaired."""
        known, scores = self._known, self._score(x)
        if known is None:
            return x, scores
        order = np.argsort(-scores, kind="stable")
        allowed = islice(
            (x[i] for i in order[: 0 if len(known.equalities.rows) else _CHECKS] if known.admits(x[i])), _PARENTS
        )
        movable = self._space.continuous if self._space.continuous.any() else None
        repairs = (known.nearest(x[i], movable) for i in order[: _REPAIRS if movable is not None else 1])
        x = np.array([*allowed, *(point for point in repairs if point is not None), known.start])
        return x, self._score(x)

    def _score(self, x: Floats) -> Floats:
        """While nothing is feasible, only the rows count."""
        model, features = self._model, self._model.encoder.features(x)
        scores = self._log_feasible(features) + model.log_success(features)
        if self._goal is not None:
            scores = scores + self._goal.log_gain(model, features)
        new = cdist(features, self._tried, "sqeuclidean").min(axis=1) > _NEW**2
        return np.where(new & ~self._is_twin(x), np.nan_to_num(scores, nan=-1e300), -np.inf)
