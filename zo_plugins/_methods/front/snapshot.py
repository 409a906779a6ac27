"""The data of one iteration: the successful evaluations, the Pareto front, and its normalization."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.repeats import among
from ..common.protocol import Context
from .normalization import Normalization

_SAME = 1e-9  # in scaled units
_BESIDE = 1e-5  # fraction of a variable's range


class FrontSnapshot:
    """A view of the evaluations and the front, rebuilt in each iteration."""

    def __init__(
        self, context: Context, successes: Sequence[Evaluation], front: Sequence[Evaluation], *, rough: bool
    ) -> None:
        self.context, self.space, self.front, self.rough = context, context.space, front, rough
        self.points = list({point.source_id: point for point in [*successes, *front]}.values())

    @cached_property
    def whole(self) -> list[Evaluation]:
        """The points that still hold all their constraint values."""
        return [point for point in self.points if point.outputs is not None]

    @cached_property
    def whole_x(self) -> Floats:
        return np.reshape([point.x for point in self.whole], (-1, self.space.dimension))

    @cached_property
    def leaders(self) -> Sequence[Evaluation]:
        """The front or, while there is none, the least violating point."""
        return self.front or [min(self.points, key=lambda point: point.rank)]

    @cached_property
    def values(self) -> Floats:
        return np.array([point.objective_values for point in self.leaders])

    @cached_property
    def frame(self) -> Normalization:
        latest = [entry.point.objective_values for entry in self.context.archive if not entry.point.failed]
        return Normalization.of(self.values, np.reshape(latest, (-1, self.values.shape[1])))

    @cached_property
    def scaled(self) -> Floats:
        return self.frame.scaled(self.values)

    @cached_property
    def _tried(self) -> tuple[Floats, list[Evaluation]]:
        context = self.context
        points = [*self.front, *(entry.point for entry in context.archive)]
        x = np.reshape([*(point.x for point in points), *context.news.pending], (-1, self.space.dimension))
        return x, [point for point in points if point.has_twins]

    def onto_bounds(self, x: Floats) -> Floats:
        """Snap `x` to very near bounds at which a point has succeeded: a poor point on a bound beats all beside it."""
        space, tried = self.space, np.array([point.x for point in self.points])
        for bound in (space.lower, space.upper):
            x = np.where(
                (np.abs(x - bound) < _BESIDE * (space.upper - space.lower)) & (tried == bound).any(0), bound, x
            )
        return x

    def is_new(self, x: Floats, offered: Sequence[Floats] = ()) -> bool:
        """Return whether `x` is neither evaluated, pending, nor in `offered`."""
        tried, twinned = self._tried
        gaps = np.abs(np.vstack([tried, *offered]) - x) / self.context.problem.first_scales
        return not ((gaps.max(axis=1) < _SAME).any() or among(twinned, x[None])[0])
