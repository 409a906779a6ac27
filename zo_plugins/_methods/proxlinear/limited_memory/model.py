"""The linear model of one round, on the host, with each row divided by its slope."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...._backend import Floats, Indices, Mask
from ...._problem.evaluation import constraints_of, objective_of
from .noise import Noise
from .sweep import Sweep
from .working_set import Visit

_INSIDE = 1e-10  # over the scales: steps aim so far inside, so that points are feasible at zero tolerance
MET = 1e-8  # and a violation below this is only that of a limit with no room inside
_FLAT = 1e-6  # stands in for the slope of a row that has shown none, which makes it a wall
_OPPOSITE = 1e-2  # distance between one unit slope and the reverse of another, within which they are one limit's sides
_SKETCH = 8  # random projections, in which such pairs are sought


class NormalizedModel(NamedTuple):
    """The slopes along the variables that were probed."""

    variables: Indices
    movable: Mask  # those of them whose probes have not failed
    scales: Floats  # of those variables
    gradient: Floats
    slopes: Floats  # a line for each working row
    norms: Floats  # by which the rows were divided
    graded: Mask  # the rows that have a slope
    opposite: Indices  # for each row, its other side, as in an equality; or -1
    room: Floats  # the farthest that a point can be inside both
    margins: Floats  # by which a point must be inside

    @classmethod
    def of(cls, sweep: Sweep, jacobian: Floats, scales: Floats, at: Visit, noise: Noise) -> "NormalizedModel":
        """It takes over `jacobian`."""
        variables = sweep.variables
        gradient, slopes, scales = objective_of(jacobian.T), constraints_of(jacobian.T).T, scales[variables]
        norms = np.sqrt(np.einsum("ji,ji,i->j", slopes, slopes, scales**2))
        graded = norms > 0
        norms = np.where(graded, norms, _FLAT)
        slopes /= norms[:, None]
        opposite, values = _opposites(slopes, scales, graded), constraints_of(at.outputs) / norms
        room = np.where(opposite >= 0, -(values + values[opposite]) / 2, np.inf)
        margins = np.clip(room / 2, 0.0, noise.margins / norms) * graded
        return cls(variables, sweep.measured, scales, gradient, slopes, norms, graded, opposite, room, margins)

    @property
    def slope(self) -> float:
        """The objective's, over the scales."""
        return float(np.linalg.norm(self.gradient * self.scales))

    def excess(self, at: Visit) -> Floats:
        """How far each row is from being surely met."""
        excess: Floats = constraints_of(at.outputs) / self.norms + self.margins
        return excess

    def violation(self, at: Visit) -> float:
        return float(np.maximum(self.excess(at), 0.0).sum())

    def targets(self, at: Visit, further: float = 0.0) -> Floats:
        """The values that a step should bring to 0: with room for the next value's noise, and `further` inside."""
        aims = np.clip(self.room, 0.0, 2 * self.margins + _INSIDE + further)
        targets: Floats = constraints_of(at.outputs) / self.norms + aims
        return targets

    def netted(self, multipliers: Floats) -> Floats:
        """Without the part that two sides of one limit spend against each other, unless they conflict."""
        shared = np.minimum(multipliers, multipliers[self.opposite])
        netted: Floats = multipliers - np.where((self.opposite >= 0) & (self.room > -MET), shared, 0.0)
        return netted


def _opposites(slopes: Floats, scales: Floats, graded: Mask) -> Indices:
    directions = np.random.default_rng(0).standard_normal((len(scales), _SKETCH)) / _SKETCH**0.5
    sketch = slopes @ (directions * scales[:, None])
    distances, nearest = KDTree(sketch).query(-sketch, distance_upper_bound=_OPPOSITE)
    return np.where(graded & np.isfinite(distances), nearest, -1)
