"""Targets for steps along the front: into a gap, beyond an end, or straight ahead."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import Floats
from ..._kernels.pareto import BoxDecomposition
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..local_model.subproblem import TILT, Scalarization
from .snapshot import FrontSnapshot, Normalization, Window

_BEYOND = 1.1  # in normalized objectives: how far the edges of a front count as gaps
_END_SIZES = (0.7, 0.3)  # gap sizes with which an untried step at an end, and a leap beyond it, are ranked
_NEAR = 0.25  # fraction of a gap's size within which an earlier visit counts as one to the same gap
_NARROWEST = 0.003  # floor on a gap's sides, as a fraction of the longest
_REMEMBERED = 256  # visits


class Target(NamedTuple):
    """A scalarization to minimize, and the front's points that border its target."""

    merit: Scalarization
    owners: list[Evaluation]
    size: float  # in normalized objectives
    visits: float
    leap: bool = False


def end_directions(k: int) -> Floats:
    """Return weights for the front's ends: each objective alone and, from three objectives up, all but each one."""
    return np.concatenate([np.eye(k), (1 - np.eye(k))[: k * (k > 2)]])


@disposable
@dataclass
class Visits:
    """The targets of earlier steps. A persistent gap, as in a disconnected front, is tried less and less often."""

    levels: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def note(self, target: Target, weight: float) -> None:
        level = target.merit.level
        self.levels = np.vstack([self.levels.reshape(-1, len(level)), level])[-_REMEMBERED:]
        self.sizes = np.r_[self.sizes, target.size][-_REMEMBERED:]
        self.weights = np.r_[self.weights, weight][-_REMEMBERED:]

    def counts(self, positions: Floats, sizes: Floats, scaling: Normalization) -> Floats:
        if not len(self.levels):
            return np.zeros(len(positions))
        near = cdist(positions, scaling.scaled(self.levels)) < _NEAR * sizes[:, None]
        alike = np.abs(np.log(self.sizes / sizes[:, None])) < np.log(1.5)
        counts: Floats = (near & alike) @ self.weights
        return counts


def targets(view: FrontSnapshot, visits: Visits, rng: np.random.Generator) -> Iterator[Target]:
    """Yield the targets, most promising first."""
    points, scaling, front = view.scaled, view.scaling, view.leaders
    directions = end_directions(points.shape[1])
    ends = (points @ (directions + TILT).T).argmin(axis=0)
    corners, sides, owners = _gaps(points, Window.of(points, _BEYOND, rng))
    longest = sides.max(axis=1, initial=0.0)
    sides = np.maximum(sides, _NARROWEST * longest[:, None])
    # The longest side alone would spread the points evenly, and the volume alone would leave out the flat stretches.
    sizes = np.r_[np.repeat(_END_SIZES, len(ends)), np.sqrt(longest * np.exp(np.log(sides).mean(axis=1)))]
    # An end's target lies off the front, so that the ends of a short front can be told apart.
    positions = np.r_[points[ends] - directions, points[ends] - 2 * directions, corners]
    counts = visits.counts(positions, sizes, scaling)
    leaps = np.arange(len(sizes)) // len(ends) == 1
    for i in np.argsort(-sizes / (1 + counts) ** np.where(leaps, 2.0, 1.5), kind="stable").tolist():
        level, gap, end = scaling.unscaled(positions[i]), i - 2 * len(ends), i % len(ends)
        if gap < 0:
            merit = Scalarization.along(directions[end], level, scaling.span)
            yield Target(merit, [front[ends[end]]], sizes[i], counts[i], leaps[i])
        else:
            owning = [front[j] for j in owners[gap]]
            yield Target(Scalarization.below(level, scaling.span * sides[gap]), owning, sizes[i], counts[i])


def _gaps(points: Floats, window: Window) -> tuple[Floats, Floats, list[list[int]]]:
    """Return the local upper bounds that lie between points, their boxes' sides, and those points' indices."""
    region, inside = BoxDecomposition.of(points[window.rows], window.reference), points[window.rows]
    corners, owners = region.corners, region.owners
    sides = corners - np.r_[inside, [window.reference]][owners].min(axis=1)
    real = ((owners >= 0) | (window.reference == _BEYOND)).all(axis=1) & ((owners >= 0).sum(axis=1) > 1)
    real &= sides.max(axis=1) > 0
    return corners[real], sides[real], [window.rows[row[row >= 0]].tolist() for row in owners[real]]
