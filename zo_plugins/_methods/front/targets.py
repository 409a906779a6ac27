"""Where a step along the front is to go: into a gap, beyond an end, or straight ahead."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import Floats
from ..._kernels.pareto import BoxDecomposition
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from .normalization import Normalization, Window
from .snapshot import FrontSnapshot

_TILT = 3e-3  # the weight of the objectives that an aim is not about, so that they are not given away
_BEYOND = 1.1  # in the frame: how far the edges of a front count as gaps
_END_SIZES = (0.7, 0.3)  # an untried step at an end, and a leap beyond it, rank with gaps of these sizes
_NEAR = 0.25  # of a gap's size: a visit so near to it was one to the same gap
_NARROWEST = 0.003  # of a gap's longest side
_REMEMBERED = 256  # visits


@disposable
@dataclass(frozen=True)
class Scalarization:
    """A Chebyshev scalarization. Its lines are further rows of the game, and a merit below 0 is a gain."""

    weights: Floats
    level: Floats

    @classmethod
    def below(cls, level: Floats, sides: Floats) -> "Scalarization":
        return cls((np.eye(len(level)) + _TILT) / sides, level)

    @classmethod
    def along(cls, direction: Floats, level: Floats, frame: Normalization) -> "Scalarization":
        return cls(((direction + _TILT) / frame.span)[None], level)

    def merit(self, values: Floats) -> float:
        return float((self.weights @ (values - self.level)).max())


class Target(NamedTuple):
    """An aim, and the points of the front that border on it."""

    aim: Scalarization
    owners: list[Evaluation]
    size: float  # in the frame
    visits: float
    leap: bool = False


def end_directions(k: int) -> Floats:
    """Each objective alone; and from three up, all but each."""
    return np.concatenate([np.eye(k), (1 - np.eye(k))[: k * (k > 2)]])


@disposable
@dataclass
class Visits:
    """The targets that steps have aimed at. A gap that stays, as in a broken front, is tried less and less often."""

    levels: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def note(self, target: Target, weight: float) -> None:
        level = target.aim.level
        self.levels = np.vstack([self.levels.reshape(-1, len(level)), level])[-_REMEMBERED:]
        self.sizes = np.r_[self.sizes, target.size][-_REMEMBERED:]
        self.weights = np.r_[self.weights, weight][-_REMEMBERED:]

    def counts(self, places: Floats, sizes: Floats, frame: Normalization) -> Floats:
        if not len(self.levels):
            return np.zeros(len(places))
        near = cdist(places, frame.scaled(self.levels)) < _NEAR * sizes[:, None]
        alike = np.abs(np.log(self.sizes / sizes[:, None])) < np.log(1.5)
        counts: Floats = (near & alike) @ self.weights
        return counts


def targets(scene: FrontSnapshot, visits: Visits, rng: np.random.Generator) -> Iterator[Target]:
    """The most promising first."""
    points, frame, front = scene.scaled, scene.frame, scene.leaders
    directions = end_directions(points.shape[1])
    ends = (points @ (directions + _TILT).T).argmin(axis=0)
    corners, sides, owners = _gaps(points, Window.of(points, _BEYOND, rng))
    longest = sides.max(axis=1, initial=0.0)
    sides = np.maximum(sides, _NARROWEST * longest[:, None])
    # The longest side alone would spread the points evenly, and the volume alone would leave out the flat stretches.
    sizes = np.r_[np.repeat(_END_SIZES, len(ends)), np.sqrt(longest * np.exp(np.log(sides).mean(axis=1)))]
    # An end's place lies off the front, so that the ends of a short front are told apart.
    places = np.r_[points[ends] - directions, points[ends] - 2 * directions, corners]
    counts = visits.counts(places, sizes, frame)
    leaps = np.arange(len(sizes)) // len(ends) == 1
    for i in np.argsort(-sizes / (1 + counts) ** np.where(leaps, 2.0, 1.5), kind="stable").tolist():
        level, gap, end = frame.unscaled(places[i]), i - 2 * len(ends), i % len(ends)
        if gap < 0:
            yield Target(
                Scalarization.along(directions[end], level, frame), [front[ends[end]]], sizes[i], counts[i], leaps[i]
            )
        else:
            owning = [front[j] for j in owners[gap]]
            yield Target(Scalarization.below(level, frame.span * sides[gap]), owning, sizes[i], counts[i])


def _gaps(points: Floats, window: Window) -> tuple[Floats, Floats, list[list[int]]]:
    """The corners of the open region that lie between points: each with the sides of its box, and those points."""
    region, inside = BoxDecomposition.of(points[window.lines], window.reference), points[window.lines]
    corners, owners = region.corners, region.owners
    sides = corners - np.r_[inside, [window.reference]][owners].min(axis=1)
    real = ((owners >= 0) | (window.reference == _BEYOND)).all(axis=1) & ((owners >= 0).sum(axis=1) > 1)
    real &= sides.max(axis=1) > 0
    return corners[real], sides[real], [window.lines[line[line >= 0]].tolist() for line in owners[real]]
