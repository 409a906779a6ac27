"""The data of one iteration: the successful evaluations, the Pareto front, and its normalization."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..._backend import Floats, Indices
from ..._kernels.pareto import ranges
from ..._problem.evaluation import Evaluation
from ..._problem.repeats import among
from ..common.protocol import Context
from .working_set import FrontWorkingSet

_SAME = 1e-9  # in scaled units
_BESIDE = 1e-5  # fraction of a variable's range
_WARY = 0.85
_COLLAPSED = 1e-3  # fraction of the other points' distance from the front: a smaller range is no guide to the units
_WINDOW = {2: 96, 3: 48, 4: 24}  # points, by number of objectives: more objectives mean many more boxes
_CLUSTER = 0.1  # fraction of the mean spacing: of points this close, such as probes, only one is kept


class Normalization(NamedTuple):
    """An affine map under which the front spans 0 to 1 in each objective."""

    ideal: Floats
    span: Floats
    usual: Floats  # the other points' typical distance from the ideal point

    @classmethod
    def of(cls, front: Floats, others: Floats) -> "Normalization":
        """Fit to `front`. Other objective values, `others`, set the units while the front is nearly a single point."""
        ideal = front.min(axis=0)
        distances = np.abs(np.r_[others, front] - ideal)
        usual = np.median(distances, axis=0)
        for fallback in (distances.max(axis=0), np.abs(ideal), np.ones(len(ideal))):
            usual = np.where(usual > 0, usual, fallback)
        span = ranges(front, usual)
        return cls(ideal, np.where(span > _COLLAPSED * usual, span, usual), usual)

    def scaled(self, values: Floats) -> Floats:
        return (values - self.ideal) / self.span

    def unscaled(self, points: Floats) -> Floats:
        return self.ideal + self.span * points


class Window(NamedTuple):
    """The row indices of the normalized front's points below `reference`, with one point per cluster."""

    rows: Indices
    reference: Floats

    @classmethod
    def of(cls, points: Floats, beyond: float, rng: np.random.Generator) -> "Window":
        """Select the whole front if it is small, else the area around a random point, preferably an isolated one."""
        count, k = points.shape
        cells = np.floor(np.minimum(points, 2 * beyond) * count ** (1 / (k - 1)) / _CLUSTER)
        rows, reference = np.sort(np.unique(cells, axis=0, return_index=True)[1]), np.full(k, beyond)
        rows = rows[(points[rows] < beyond).all(axis=1)]
        if len(rows) > _WINDOW[k]:
            kept = points[rows]
            room = KDTree(kept).query(kept, 2 * k)[0][:, -1] ** (k + 1)
            centre = kept[rng.choice(len(kept), p=room / room.sum())]
            reference = np.minimum(reference, centre + np.sort((kept - centre).max(axis=1))[_WINDOW[k]])
        return cls(rows[(points[rows] < reference).all(axis=1)], reference)


class FrontSnapshot:
    """A view of the evaluations and the front, rebuilt in each iteration."""

    def __init__(self, context: Context, working_set: FrontWorkingSet, *, inexact: bool) -> None:
        """Check the arrivals with `working_set`. `inexact` says that the values are noisy or quantized."""
        self.context, self.space, self.working_set, self.inexact = context, context.space, working_set, inexact
        successes, self.front = working_set.reviewed(context)
        self.points = list({point.source_id: point for point in [*successes, *self.front]}.values())

    @cached_property
    def complete(self) -> list[Evaluation]:
        """The points that still hold all their constraint values."""
        return [point for point in self.points if point.outputs is not None]

    @cached_property
    def complete_x(self) -> Floats:
        return np.reshape([point.x for point in self.complete], (-1, self.space.dimension))

    @cached_property
    def failures(self) -> Floats:
        """The points that have failed or were pruned."""
        return np.reshape([e.point.x for e in self.context.archive if e.point.failed], (-1, self.space.dimension))

    @cached_property
    def leaders(self) -> Sequence[Evaluation]:
        """The front or, while there is none, the least violating point."""
        return self.front or [min(self.points, key=lambda point: point.rank)]

    @cached_property
    def values(self) -> Floats:
        return np.array([point.objective_values for point in self.leaders])

    @cached_property
    def scaling(self) -> Normalization:
        latest = [entry.point.objective_values for entry in self.context.archive if not entry.point.failed]
        return Normalization.of(self.values, np.reshape(latest, (-1, self.values.shape[1])))

    @cached_property
    def scaled(self) -> Floats:
        return self.scaling.scaled(self.values)

    @cached_property
    def _tried(self) -> tuple[Floats, list[Evaluation]]:
        context = self.context
        points = [*self.front, *(entry.point for entry in context.archive)]
        x = np.reshape([*(point.x for point in points), *context.news.pending], (-1, self.space.dimension))
        return x, [point for point in points if point.has_duplicates]

    def onto_bounds(self, x: Floats) -> Floats:
        """Snap `x` to very near bounds at which a point has succeeded: a poor point on a bound beats all beside it."""
        space, tried = self.space, np.array([point.x for point in self.points])
        for bound in (space.lower, space.upper):
            beside = np.abs(x - bound) < _BESIDE * (space.upper - space.lower)
            x = np.where(beside & (tried == bound).any(0), bound, x)
        return x

    def shuns(self, x: Floats, rng: np.random.Generator) -> bool:
        """Decide whether to pass over `x`: mostly yes if the nearest evaluation has failed, and otherwise no."""
        tried = np.r_[[point.x for point in self.points], self.failures]
        nearest = np.linalg.norm((tried - x) / self.context.problem.first_scales, axis=1).argmin()
        return bool(nearest >= len(self.points) and rng.random() < _WARY)

    def is_new(self, x: Floats, offered: Sequence[Floats] = ()) -> bool:
        """Return whether `x` is neither evaluated, pending, nor in `offered`."""
        tried, with_copies = self._tried
        gaps = np.abs(np.vstack([tried, *offered]) - x) / self.context.problem.first_scales
        return not ((gaps.max(axis=1) < _SAME).any() or among(with_copies, x[None])[0])
