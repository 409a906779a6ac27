"""The feasible evaluations that no other beats in every objective."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._backend import Backend, Floats
from .._kernels.pareto import dominated, spread_out
from .._methods.common.protocol import Entry
from .._problem.evaluation import Evaluation
from .._storage import durable

_TIGHTEST = 256  # rows that a point keeps once there is no room for them all


@durable("front")
@dataclass(frozen=True)
class Front:
    """Oldest first. A replay must see the same points, so a beaten one stays until the next iteration begins."""

    points: list[Evaluation] = field(default_factory=list)
    slimmed: int = 0  # so many of the first have only their tightest rows
    tidy: int = 0  # and among so many, none beats another

    @cached_property
    def _values(self) -> Floats:
        return np.array([point.objective_values for point in self.points])

    @cached_property
    def members(self) -> list[Evaluation]:
        """Without the beaten ones."""
        if self.tidy == len(self.points):
            return self.points
        beaten = dominated(self._values, self._values[self.tidy :])
        return [point for point, out in zip(self.points, beaten, strict=True) if not out]

    def spread(self, count: int | None) -> list[Evaluation]:
        """So many members, evenly spaced, or all of them; in the order of their objectives."""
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
        """Its members alone, of which only the latest `whole` have all their rows."""
        if self.tidy == len(self.points):
            return self
        count = max(len(self.members) - whole, len(set(self.members) & set(self.points[: self.slimmed])))
        points = [slim(point, backend) for point in self.members[:count]] + self.members[count:]
        return Front(points, count, len(points))

    @classmethod
    def rebuilt(
        cls,
        source_ids: list[int],
        slimmed: int,
        known: dict[int, Evaluation],
        read: Callable[[int], Entry | None],
        backend: Backend,
    ) -> "Front":
        points = []
        for i, source_id in enumerate(source_ids):
            point = known.get(source_id)
            if point is None or (point.outputs is None and i >= slimmed):
                point = getattr(read(source_id), "point", None)
            if point is not None and not point.failed:
                point = point if point.fully_checked else replace(point, fully_checked=True)
                points.append(slim(point, backend) if i < slimmed else point)
        return cls(points, slimmed)


def slim(point: Evaluation, backend: Backend, count: int = _TIGHTEST) -> Evaluation:
    """A summary that keeps the `count` largest rows."""
    if point.outputs is None:
        return point
    lines = np.column_stack(backend.top(point.constraints, count)).astype(float)
    return replace(point, outputs=None, tightest=lines if point.tightest is None else np.r_[point.tightest, lines])
