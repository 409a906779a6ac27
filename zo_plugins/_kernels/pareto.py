"""Pareto dominance and hypervolume. Arrays have a row per point and a column per objective, and lower is better."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._backend import TINY, Floats, Indices, Mask

_STEEPEST = 1e-3  # an end of the front is an outlier if it improves by less than this per unit given up


def dominated(values: Floats, by: Floats) -> Mask:
    """Return a mask of the rows of `values` that some row of `by` dominates."""
    no_worse, same = np.ones((2, len(values), len(by)), bool)
    for mine, theirs in zip(values.T, by.T, strict=True):
        no_worse &= theirs <= mine[:, None]
        same &= theirs == mine[:, None]
    found: Mask = np.any(no_worse & ~same, axis=1)
    return found


def additive_epsilon(values: Floats, front: Floats) -> Floats:
    """Return by how much each row could worsen in every objective before `front` weakly dominates it."""
    epsilons: Floats = (front - values[:, None]).max(axis=2).min(axis=1, initial=np.inf)
    return epsilons


def unit_scaled(values: Floats) -> Floats:
    scaled: Floats = (values - values.min(axis=0)) / (np.ptp(values, axis=0) + TINY)
    return scaled


def ranges(front: Floats, units: Floats | float) -> Floats:
    """Return each objective's range, ignoring outliers at the ends. `units` scales an objective whose range is zero."""
    ideal, span = front.min(axis=0), np.ptp(front, axis=0)
    for _ in range(2):
        points = (front - ideal) / np.where(span > 0, span, units)
        tilted = points + _STEEPEST * points.sum(axis=1, keepdims=True)
        span = front[additive_epsilon(tilted, tilted[tilted.argmin(axis=0)]) >= 0].max(axis=0) - ideal
    return np.asarray(span)


def most_balanced(values: Floats, front: Floats) -> Indices:
    """Order the rows by Chebyshev distance to the ideal point. The Euclidean would favour a concave front's ends."""
    span = ranges(front, np.inf)
    points = (values - front.min(axis=0)) / np.where(span > 0, span, np.ptp(front, axis=0) + TINY)
    return np.lexsort((values[:, 0], points.max(axis=1) + _STEEPEST * points.sum(axis=1)))


def spread_out(values: Floats, count: int) -> Indices:
    """Select up to `count` rows: the best in each objective, then repeatedly the farthest from those selected."""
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
    """Order the rows: non-dominated ones first, as in `spread_out`, then the rest by their distance from the front."""
    behind, points = dominated(values, values), unit_scaled(values)
    front, others = np.flatnonzero(~behind), np.flatnonzero(behind)
    nearest = np.argsort(-additive_epsilon(points[others], points[front]), kind="stable")
    return np.concatenate([front[spread_out(values[front], len(front))], others[nearest]])


class BoxDecomposition(NamedTuple):
    """The non-dominated region below a reference point, as disjoint boxes.

    The upper corners are the local upper bounds of Lacour, Klamroth and Fonseca (2017), A box decomposition algorithm
    to compute the hypervolume indicator. The boxes are the complements of theirs along the first objective.
    """

    grid: Floats  # a column for each objective: minus infinity, the front's values in order, and the reference
    lower: Indices  # row of `grid`, for each box and objective
    upper: Indices
    owners: Indices  # the row of the front that bounds each box in each objective, or -1 for the reference

    @classmethod
    def of(cls, front: Floats, reference: Floats) -> "BoxDecomposition":
        """Decompose the region. No row of `front` may dominate another. Works on ranks, which have no ties."""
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
        front_rows = np.vstack([np.full(k, -1), inside[order], np.full(k, -1)])
        return cls(grid, lower, upper, front_rows[upper, axes])

    @property
    def corners(self) -> Floats:
        return np.take_along_axis(self.grid, self.upper, axis=0)

    def expected_gain(self, means: Floats, spreads: Floats) -> Floats:
        """Return each point's expected hypervolume improvement, for independent logistic objectives (sd `spreads`)."""
        volumes = np.ones((len(self.upper), len(means)), np.float32)
        for j, grid in enumerate(self.grid.T):
            width = (spreads[:, j] * (3**0.5 / np.pi) + 1e-12).astype(np.float32)
            below = (grid[:, None] - means[:, j]).astype(np.float32)
            # E max(level - y, 0), for each level of the grid
            depths = np.maximum(below, 0) + width * np.log1p(np.exp(-np.minimum(np.abs(below) / width, 20)))
            volumes *= depths[self.upper[:, j]] - depths[self.lower[:, j]]
        improvements: Floats = volumes.sum(axis=0, dtype=float)
        return improvements
