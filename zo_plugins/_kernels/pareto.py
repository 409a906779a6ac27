"""Dominance among vectors of objectives, a line each, and the region that a front leaves open. Lower is better."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._backend import TINY, Floats, Indices, Mask

_STEEPEST = 1e-3  # an end that gains less than this for each unit that it gives up is a stray


def dominated(values: Floats, by: Floats) -> Mask:
    """The lines of `values` that some line of `by` beats in one objective, and trails in none."""
    no_worse, same = np.ones((2, len(values), len(by)), bool)
    for mine, theirs in zip(values.T, by.T, strict=True):
        no_worse &= theirs <= mine[:, None]
        same &= theirs == mine[:, None]
    found: Mask = np.any(no_worse & ~same, axis=1)
    return found


def additive_epsilon(values: Floats, front: Floats) -> Floats:
    """By how much each line could worsen in every objective before the front covers it: the additive epsilon."""
    leads: Floats = (front - values[:, None]).max(axis=2).min(axis=1, initial=np.inf)
    return leads


def unit_scaled(values: Floats) -> Floats:
    scaled: Floats = (values - values.min(axis=0)) / (np.ptp(values, axis=0) + TINY)
    return scaled


def ranges(front: Floats, units: Floats | float) -> Floats:
    """Of each objective, without strays at the ends. The `units` stand in for a range of zero on the way."""
    ideal, span = front.min(axis=0), np.ptp(front, axis=0)
    for _ in range(2):
        points = (front - ideal) / np.where(span > 0, span, units)
        tilted = points + _STEEPEST * points.sum(axis=1, keepdims=True)
        span = front[additive_epsilon(tilted, tilted[tilted.argmin(axis=0)]) >= 0].max(axis=0) - ideal
    return np.asarray(span)


def most_balanced(values: Floats, front: Floats) -> Indices:
    """The lines by their Chebyshev distance from the ideal point: the Euclidean one picks an end of a concave front."""
    span = ranges(front, np.inf)
    points = (values - front.min(axis=0)) / np.where(span > 0, span, np.ptp(front, axis=0) + TINY)
    return np.lexsort((values[:, 0], points.max(axis=1) + _STEEPEST * points.sum(axis=1)))


def spread_out(values: Floats, count: int) -> Indices:
    """Up to `count` lines: the best in each objective, and then always the farthest from those before."""
    points = unit_scaled(values)
    chosen = list(dict.fromkeys(points.argmin(axis=0).tolist()))[:count]
    distances = cdist(points, points[chosen], "sqeuclidean").min(axis=1)
    distances[chosen] = -1.0
    while len(chosen) < min(count, len(points)):
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, cdist(points[chosen[-1], None], points, "sqeuclidean")[0])
        distances[chosen[-1]] = -1.0
    return np.array(chosen, np.int64)


def pareto_order(values: Floats) -> Indices:
    """The front first, spread out; then the other lines, the nearest to it first."""
    behind, points = dominated(values, values), unit_scaled(values)
    front, others = np.flatnonzero(~behind), np.flatnonzero(behind)
    nearest = np.argsort(-additive_epsilon(points[others], points[front]), kind="stable")
    return np.concatenate([front[spread_out(values[front], len(front))], others[nearest]])


class BoxDecomposition(NamedTuple):
    """What lies below a reference point and is not dominated, as disjoint boxes.

    The upper corners are the local upper bounds of Lacour, Klamroth and Fonseca (2017), A box decomposition algorithm
    to compute the hypervolume indicator. The boxes are the complements of theirs along the first objective.
    """

    grid: Floats  # a column for each objective: minus infinity, the front's values in order, and the reference
    lower: Indices  # lines of `grid`, for each box and objective
    upper: Indices
    owners: Indices  # the line of the front that bounds each box in each objective, or -1 for the reference

    @classmethod
    def of(cls, front: Floats, reference: Floats) -> "BoxDecomposition":
        """No line of `front` may dominate another. Ranks stand in for values, so that there are no ties."""
        inside = np.flatnonzero((front < reference).all(axis=1))
        count, k = len(inside), len(reference)
        order = np.argsort(front[inside], axis=0, kind="stable")
        grid = np.vstack([np.full(k, -np.inf), np.take_along_axis(front[inside], order, axis=0), reference])
        ranks, axes = np.argsort(order, axis=0) + 1, np.arange(k)
        defining = (count + 1) * np.eye(k, dtype=np.int64)[None]  # [box, j]: the point that bounds it in objective j
        for point in ranks[order[:, 0]]:
            cut = (point < defining[:, axes, axes]).all(axis=1)
            parents = defining[cut]
            boxes, sides = np.nonzero(point > (parents * (axes[:, None] != axes)).max(axis=1))
            children = parents[boxes]
            children[np.arange(len(boxes)), sides] = point
            defining = np.concatenate([defining[~cut], children])
        upper, lower = defining[:, axes, axes], (defining * (axes[:, None] < axes)).max(axis=1)
        lines = np.vstack([np.full(k, -1), inside[order], np.full(k, -1)])
        return cls(grid, lower, upper, lines[upper, axes])

    @property
    def corners(self) -> Floats:
        return np.take_along_axis(self.grid, self.upper, axis=0)

    def expected_gain(self, means: Floats, spreads: Floats) -> Floats:
        """The hypervolume that each point adds, if its objectives are independent and logistic about `means`."""
        volumes = np.ones((len(self.upper), len(means)), np.float32)
        for j, grid in enumerate(self.grid.T):
            width = (spreads[:, j] * (3**0.5 / np.pi) + 1e-12).astype(np.float32)
            below = (grid[:, None] - means[:, j]).astype(np.float32)
            # E max(level - y, 0), for each level of the grid
            depths = np.maximum(below, 0) + width * np.log1p(np.exp(-np.minimum(np.abs(below) / width, 20)))
            volumes *= depths[self.upper[:, j]] - depths[self.lower[:, j]]
        gains: Floats = volumes.sum(axis=0, dtype=float)
        return gains
