"""The Pareto front of a run: its feasible, non-dominated evaluations."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._backend import Backend, Floats
from .._kernels.pareto import dominated, spread_out
from .._problem.evaluation import Evaluation
from .._storage import durable

_TIGHTEST = 256  # constraint values that a point keeps once there is no room for them all


@durable("front")
@dataclass(frozen=True)
class Front:
    """The front's points, oldest first. A dominated one stays until the next iteration, since a replay must see it."""

    points: list[Evaluation] = field(default_factory=list)
    slimmed: int = 0  # this many of the first points keep only their tightest constraints
    tidy: int = 0  # among this many of the first points, none dominates another

    @cached_property
    def _values(self) -> Floats:
        return np.array([point.objective_values for point in self.points])

    @cached_property
    def members(self) -> list[Evaluation]:
        """The non-dominated points."""
        if self.tidy == len(self.points):
            return self.points
        is_dominated = dominated(self._values, self._values[self.tidy :])
        return [point for point, out in zip(self.points, is_dominated, strict=True) if not out]

    def spread(self, count: int | None) -> list[Evaluation]:
        """Return `count` evenly spaced members, or all of them if it is None, sorted by their objectives."""
        members = sorted(self.members, key=lambda point: point.objective_values.tolist())
        if count is None or count >= len(members):
            return members
        return [members[i] for i in np.sort(spread_out(np.array([point.objective_values for point in members]), count))]

    def beats(self, objectives: Floats) -> bool:
        return bool(self.points) and bool(dominated(objectives[None], self._values)[0])

    def including(self, point: Evaluation) -> "Front":
        if not (point.feasible and point.fully_checked) or self.beats(point.objective_values):
            return self
        if any(other.source_id == point.source_id for other in self.points):
            return self
        return Front([*self.points, point], self.slimmed, self.tidy)

    def tidied(self, whole: int, backend: Backend) -> "Front":
        """Return the front without its dominated points. Only the latest `whole` keep all their constraint values."""
        if self.tidy == len(self.points):
            return self
        count = max(len(self.members) - whole, len(set(self.members) & set(self.points[: self.slimmed])))
        points = [slim(point, backend) for point in self.members[:count]] + self.members[count:]
        return Front(points, count, len(points))


def slim(point: Evaluation, backend: Backend) -> Evaluation:
    """Return a summary of `point` that keeps its largest constraint values."""
    if point.outputs is None:
        return point
    pairs = np.column_stack(backend.top(point.constraints, _TIGHTEST)).astype(float)
    return replace(point, outputs=None, tightest=pairs if point.tightest is None else np.r_[point.tightest, pairs])
