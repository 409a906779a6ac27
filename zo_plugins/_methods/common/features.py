"""The encoding of points as kernel features, with rules for the variables that a conditional function ignores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._backend import TINY, Floats, Indices, Mask
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space

_CATEGORY = 0.7  # two choices are then as far apart as the two ends of a range


@dataclass(frozen=True)
class Condition:
    """A rule: `child` is inactive if `parent` is inactive, has one of these `values`, or lies outside `within`."""

    child: int
    parent: int
    values: Floats
    within: tuple[float, float] = (-np.inf, np.inf)


@dataclass(frozen=True)
class Encoder:
    """Maps numbers to [-0.5, 0.5], categories to one-hot columns, and inactive variables to 0."""

    space: Space
    conditions: list[Condition]
    never_read: Mask

    @classmethod
    def learn(cls, space: Space, x: Floats, inactive: Mask) -> "Encoder":
        """Infer the rules from evaluated points. Parents come before their children, as they are active more often."""
        unread = inactive.sum(axis=0)
        order = np.argsort(unread, kind="stable").tolist()
        found = (_condition(space, x, inactive, child, order) for child in order if 0 < unread[child] < len(x))
        return cls(space, [each for each in found if each], (unread == len(x)) & (len(x) > 0))

    @classmethod
    def learn_from(cls, space: Space, points: Sequence[Evaluation]) -> "Encoder":
        return cls.learn(space, np.array([point.x for point in points]), _unread(points))

    def of(self, points: Sequence[Evaluation]) -> Floats:
        return self.features(np.array([point.x for point in points]), _unread(points))

    @cached_property
    def box(self) -> Floats:
        """The least and the largest value of each feature."""
        space = self.space
        ranges = np.where(space.categorical, [[0.0], [_CATEGORY]], [[-0.5], [0.5]])
        return np.where(space.upper > space.lower, ranges, self.features(space.lower[None])[:, self._firsts])[
            :, self.variables
        ]

    @cached_property
    def _firsts(self) -> Indices:
        """The first column of each variable."""
        firsts: Indices = np.cumsum(self.choices) - self.choices
        return firsts

    def tangent(self, slopes: Floats) -> Floats:
        """Project rows of slopes so that a step along them keeps the sum of each category's columns."""
        means = np.add.reduceat(slopes, self._firsts, axis=1) / self.choices * self.space.categorical
        projected: Floats = slopes - means[:, self.variables]
        return projected

    def point(self, features: Floats, rng: np.random.Generator) -> Floats:
        """Return a point whose features are these on average: levels and choices are drawn."""
        space, features = self.space, np.clip(features, *self.box)
        positions = features[self._firsts] + 0.5
        for i in np.flatnonzero(space.categorical & (self.choices > 1)):
            weights = features[self.variables == i] ** 2 + TINY
            positions[i] = rng.choice(len(weights), p=weights / weights.sum()) / (len(weights) - 1)
        x = space.lower + positions * (space.upper - space.lower)
        return space.snap(x + rng.uniform(-0.5, 0.5, len(x)) * space.spacing(space.snap(x)) * space.ordered)

    @cached_property
    def variables(self) -> Indices:
        """The variable that each feature column belongs to."""
        return np.repeat(np.arange(self.space.dimension), self.choices)

    @cached_property
    def choices(self) -> Indices:
        return np.where(self.space.categorical, self.space.high - self.space.low + 1, 1).astype(np.int64)

    def inactive(self, x: Floats) -> Mask:
        """Predict the inactive variables of points that have not been evaluated."""
        unread = np.zeros(x.shape, bool)
        for rule in self.conditions:
            parent = x[:, rule.parent]
            outside = (parent < rule.within[0]) | (parent > rule.within[1])
            unread[:, rule.child] = unread[:, rule.parent] | outside | (parent[:, None] == rule.values).any(axis=1)
        return unread

    def features(self, x: Floats, inactive: Mask | None = None) -> Floats:
        space, columns = self.space, self.variables
        positions = ((x - space.lower) / np.where(space.upper > space.lower, space.upper - space.lower, 1.0))[
            :, columns
        ]
        choice = np.arange(len(columns)) - self._firsts[columns]
        chosen = np.round(positions * (self.choices[columns] - 1)) == choice
        read = ~((self.inactive(x) if inactive is None else inactive) | self.never_read)[:, columns]
        found: Floats = np.where(space.categorical[columns], _CATEGORY * chosen, positions - 0.5) * read
        return found


def _unread(points: Sequence[Evaluation]) -> Mask:
    return np.array([np.zeros(len(point.x), bool) if point.inactive is None else point.inactive for point in points])


def _condition(space: Space, x: Floats, inactive: Mask, child: int, order: list[int]) -> Condition | None:
    """Return the simplest rule on one parent that explains every point. Try categories first, then integers."""
    unread = inactive[:, child]
    for parent in sorted(order[: order.index(child)], key=lambda i: (not space.categorical[i], not space.discrete[i])):
        if (inactive[:, parent] & ~unread).any():
            continue
        on, off = x[~unread, parent], x[unread & ~inactive[:, parent], parent]
        if not len(off):
            continue
        if space.categorical[parent]:
            if not np.isin(off, on).any():
                return Condition(child, parent, np.unique(off))
        elif off.max() < on.min():
            return Condition(child, parent, np.zeros(0), (np.nextafter(off.max(), np.inf), np.inf))
        elif off.min() > on.max():
            return Condition(child, parent, np.zeros(0), (-np.inf, np.nextafter(off.min(), -np.inf)))
    return None
