"""The surrogate search's Gaussian processes, fitted anew after a run, and searched for their best points."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import TINY, Floats, Mask
from ..._methods.surrogate.design import inside, uniform
from ..._methods.surrogate.model import SurrogateModel, first_hyperparameters
from ..._methods.surrogate.observations import CAPACITY, Observations
from ..._methods.surrogate.search import surrogate_refusal
from ..._problem.space import Space
from .survey import Survey

_MOST_VARIABLES, _LEAST_POINTS = 400, 4
_CLOSE = 1e-3  # of the ranges: narrow probes would only spoil the fit
_BROOD, _PARENTS, _STEPS = 120, 8, (0.2, 0.1, 0.05, 0.03, 0.015, 0.006)
_DOUBT = 0.5  # standard deviations that are added to a predicted value, since the best prediction is the luckiest


def boxed(space: Space, x: Floats) -> Space:
    """Return the space with the points' own range, a little widened, in place of any missing bound."""
    if space.boxed.all():
        return space
    pad = 0.25 * np.ptp(x, axis=0) + 1e-9 * np.abs(x).max(axis=0)
    low, high = space.values(x.min(axis=0) - pad), space.values(x.max(axis=0) + pad)
    return replace(space, low=np.where(space.boxed, space.low, low), high=np.where(space.boxed, space.high, high))


@dataclass(frozen=True)
class Landscape:
    """A model of one objective and of the constraints, with the points that it was fitted to."""

    space: Space
    data: Survey
    model: SurrogateModel

    @classmethod
    def of(cls, space: Space, survey: Survey, like: "Landscape | None" = None) -> "Landscape | None":
        """Return None if there is too little to fit, or too much. `like` is a fit to nearly the same values."""
        space = boxed(space, survey.x)
        if space.dimension > _MOST_VARIABLES or surrogate_refusal(space):
            return None
        data = _thinned(space, survey)
        if data.succeeded.sum() < _LEAST_POINTS:
            return None
        numbers, rng = np.arange(len(data.x)), np.random.default_rng(0)
        seen = Observations(data.x, data.inactive, data.f[:, 0], data.largest, numbers, data.rows, data.values)
        start = first_hyperparameters(space.dimension) if like is None else like.model.hyperparameters
        return cls(space, data, SurrogateModel.fit(space, seen, start, None, rng, untracked=False))

    def value(self, x: Floats, doubt: float = 0.0) -> Floats:
        mean, spread = self.model.value(self.model.encoder.features(x))
        return self.model.warps[0].inverse(mean + doubt * spread)

    def log_chance(self, x: Floats, dropped: int | None = None) -> Floats:
        """Return the log probability of success and feasibility. The constraint in column `dropped` does not count."""
        model, features = self.model, self.model.encoder.features(x)
        excesses = np.where(model.columns == dropped, -40.0, model.excesses(features, noise_share=0.0))
        return model.log_feasible(excesses) + model.log_success(features)

    def breaks(self, x: Floats, columns: Mask) -> bool:
        """Whether the point probably breaks one of those constraints."""
        excesses = self.model.excesses(self.model.encoder.features(x[None]))[0]
        return bool((excesses[columns[self.model.columns]] > 0).any())

    def constraint(self, x: Floats, column: int) -> Floats:
        """Return a modelled constraint's predicted values, in its own units."""
        both = self.model.encoder.features(np.r_[self.data.x[self.data.succeeded], x])
        warped = np.concatenate([group.predict(both)[0] for group in self.model.groups], axis=1)
        known, new = np.split(warped[:, np.argmax(self.model.columns == column)], [len(both) - len(x)])
        values = np.sort(self.data.values[self.data.succeeded, column])
        return np.asarray(np.interp(new, np.sort(known), np.maximum(values, -1e300)))

    def search(
        self, dropped: int | None = None, also: Floats | None = None, chance: float = 0.5, reach: float = np.inf
    ) -> tuple[Floats, Floats]:
        """Return points that are feasible with that chance, and within `reach` of a trial, with cautious values."""

        def score(x: Floats) -> tuple[Floats, Floats]:
            away = cdist(features(x), features(start), "chebyshev").min(axis=1) > reach
            return np.maximum(np.log(chance) - self.log_chance(x, dropped), 0.0) + away, self.value(x, _DOUBT)

        start, features = self.data.x[self.data.succeeded], self.model.encoder.features
        x, shortfalls, values = _evolved(self.space, start if also is None else np.r_[start, also], score)
        return x[shortfalls == 0], values[shortfalls == 0]


def _thinned(space: Space, survey: Survey) -> Survey:
    """Keep the answer, the best points with and without the limits, and an even part of the others."""
    count = len(survey.x)
    places = [np.argsort(order) for order in (survey.order(), np.argsort(survey.f[:, 0], kind="stable"))]
    scattered = np.random.default_rng(0).permutation(count)
    order = np.argsort(np.minimum.reduce([*places, scattered]) - count * (np.arange(count) == 0), kind="stable")
    order = order[: 12 * CAPACITY]
    z = survey.x[order] * ~survey.inactive[order] / (space.upper - space.lower + TINY)
    new: Mask = np.asarray(~np.tril(cdist(z, z, "chebyshev") < _CLOSE, -1).any(axis=1))
    return survey[order[new][:CAPACITY]]


def _evolved(
    space: Space, x: Floats, score: Callable[[Floats], tuple[Floats, Floats]]
) -> tuple[Floats, Floats, Floats]:
    """Minimize the first score and then the second, by mutation. Return every point tried and its scores, in order."""
    rng, (first, second) = np.random.default_rng(0), score(x)
    for step in _STEPS:
        parents = x[np.lexsort((second, first))[rng.integers(min(_PARENTS, len(x)), size=_BROOD)]]
        spread = np.maximum(step * (space.upper - space.lower), 0.6 * space.spacing(parents[0]))
        moved = np.where(
            space.categorical, uniform(space, _BROOD, rng), parents + spread * rng.normal(size=parents.shape)
        )
        rates = rng.uniform(0.5 / space.dimension, 1, (_BROOD, 1)) * np.where(space.categorical, step, 1.0)
        children = inside(space, np.where(rng.random(parents.shape) < rates, moved, parents))
        x, (first, second) = np.r_[x, children], map(np.concatenate, zip((first, second), score(children), strict=True))
    order = np.lexsort((second, first))
    return x[order], first[order], second[order]
