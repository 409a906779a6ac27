"""The discrete search's scaled local model, held on the host and limited to the most nearly active constraints."""

from typing import NamedTuple

import numpy as np

from ...._backend import Floats, Indices, finite_or_zero, pick
from ...._problem.evaluation import OBJECTIVE, Evaluation, constraints_of, objective_and_rows
from ..trust_region import FIRST_RADIUS
from ..workspace import Workspace

HARD = 1e3  # weight of a known constraint, relative to those that may stay violated
NEARLY_MET = 1e-8  # a scaled violation that the margins explain

_CONSTRAINTS = 400
_FOLLOWING, _LEAST_RADIUS = 4.5, 0.02  # search radius: in levels of the coarsest variable, and its scaled minimum


class Proposal(NamedTuple):
    """Values for the discrete variables, and a model's prediction once the continuous ones are reoptimized."""

    violation: float
    change: float  # change in f, in its own units
    x: Floats


class HostModel:
    """The outputs, Jacobian and Hessian at the iterate, in scaled units."""

    def __init__(self, work: Workspace, neighbours: list[Evaluation]) -> None:
        self.work, self.at, self.scales, self.space = work, work.point, work.scales, work.space
        self.free = work.free()
        self.radius = max(_LEAST_RADIUS, _FOLLOWING * work.length(work.space.spacing(work.point.x)))
        self.rows, self.units = self._nearest_constraints(neighbours)
        self.unit = float(self.units[OBJECTIVE])
        self.values = constraints_of(self._table(work.point, tightened=True))
        self.outputs = self._table(work.point)
        jacobian = work.backend.host(pick(work.model.jacobian, objective_and_rows(self.rows)))
        self.jacobian: Floats = jacobian * self.scales[:, None] / self.units
        self.hessian: Floats = work.state.quasi_newton.matrix * np.outer(self.scales, self.scales) / self.unit
        self.known = np.isin(self.rows, work.known_rows)
        duals, self.prices = work.state.iterate.duals, np.zeros(len(self.rows))
        held = np.isin(duals.rows, self.rows)
        self.prices[np.searchsorted(self.rows, duals.rows[held])] = duals.multipliers[held]
        self.prices *= constraints_of(self.units) / self.unit

    def _nearest_constraints(self, neighbours: list[Evaluation]) -> tuple[Indices, Floats]:
        """Return the nearest constraints and each output's unit: its scaled gradient or largest measured change."""
        work, xp, at = self.work, self.work.xp, self.at
        sizes = work.model.norms
        for point in neighbours:
            sizes = xp.maximum(sizes, xp.abs(finite_or_zero(point.constraints - at.constraints)))
        sizes = xp.where(sizes > 0, sizes, xp.ones_like(sizes))
        rows = work.backend.top(at.constraints / sizes, _CONSTRAINTS)[0] if at.row_count else work.known_rows
        rows = np.union1d(rows, work.known_rows[:_CONSTRAINTS])
        unit = max([work.merit.objective_scale(), *(abs(point.f - at.f) for point in neighbours)])
        return rows, np.r_[unit, work.backend.host(pick(sizes, rows))]

    def _table(self, point: Evaluation, *, tightened: bool = False) -> Floats:
        work = self.work
        rows = work.merit.tightened_values(point, work.model) if tightened else point.constraints
        return finite(np.r_[point.f - self.at.f, work.backend.host(pick(rows, self.rows))] / self.units)

    def changes(self, point: Evaluation) -> Floats:
        """Return the scaled change in the outputs from the iterate to `point`."""
        return self._table(point) - self.outputs

    def box(self) -> tuple[Floats, Floats]:
        lower, upper = ((end - self.at.x) / self.scales for end in (self.space.lower, self.space.upper))
        reach = np.where(self.free, max(self.radius, FIRST_RADIUS), self.radius)
        return np.maximum(lower, -reach), np.minimum(upper, reach)

    def allowed(self, x: Floats) -> Floats | None:
        """Return the nearest point with the same discrete values that meets the known constraints, or None."""
        known, x = self.work.known, self.space.snap(self.space.zeroed(x, self.scales))
        return x if known is None else known.nearest(x, self.free)


def finite(scaled: Floats) -> Floats:
    """Make scaled values finite. A constraint at -inf counts as one unit inside its limit."""
    return np.where(scaled < -1e30, -1.0, np.minimum(scaled, 1e6))
