"""The linear model of one round, on the host, with each constraint divided by its gradient's norm."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...._backend import Floats, Indices, Mask
from ...._problem.evaluation import constraints_of, objective_of
from .noise import Noise
from .sweep import Sweep
from .working_set import HostPoint

_INSIDE = 1e-10  # in scaled units: steps aim this far inside, so that points are feasible at zero tolerance
MET = 1e-8  # a smaller violation comes only from a constraint with no room inside
_FLAT = 1e-6  # replaces a zero gradient norm, so that violating such a constraint costs very much
_OPPOSITE = 1e-2  # two unit gradients whose sum is shorter than this are the two sides of one constraint
_SKETCH = 8  # random projections, in which such pairs are sought


class NormalizedModel(NamedTuple):
    """The objective's gradient and the normalized Jacobian, along the variables that were probed."""

    variables: Indices
    movable: Mask  # those of them whose probes have not failed
    scales: Floats  # of those variables
    gradient: Floats
    jacobian: Floats  # a row for each constraint in the working set
    norms: Floats  # by which the constraints were divided
    nonzero: Mask  # the constraints whose gradient is not zero
    opposite: Indices  # for each constraint, its other side, as in an equality; or -1
    room: Floats  # the farthest that a point can be inside both
    margins: Floats  # by which a point must be inside

    @classmethod
    def of(cls, sweep: Sweep, outputs: Floats, scales: Floats, at: HostPoint, noise: Noise) -> "NormalizedModel":
        """Build the model from the Jacobian of all `outputs`, which is normalized in place."""
        variables = sweep.variables
        gradient, jacobian, scales = objective_of(outputs.T), constraints_of(outputs.T).T, scales[variables]
        norms = np.sqrt(np.einsum("ji,ji,i->j", jacobian, jacobian, scales**2))
        nonzero = norms > 0
        norms = np.where(nonzero, norms, _FLAT)
        jacobian /= norms[:, None]
        opposite, values = _opposites(jacobian, scales, nonzero), constraints_of(at.outputs) / norms
        room = np.where(opposite >= 0, -(values + values[opposite]) / 2, np.inf)
        margins = np.clip(room / 2, 0.0, noise.margins / norms) * nonzero
        return cls(variables, sweep.measured, scales, gradient, jacobian, norms, nonzero, opposite, room, margins)

    @property
    def gradient_norm(self) -> float:
        """The norm of the objective's gradient in scaled units."""
        return float(np.linalg.norm(self.gradient * self.scales))

    def excess(self, at: HostPoint) -> Floats:
        """Return each constraint's scaled violation, noise margin included."""
        excess: Floats = constraints_of(at.outputs) / self.norms + self.margins
        return excess

    def violation(self, at: HostPoint) -> float:
        return float(np.maximum(self.excess(at), 0.0).sum())

    def targets(self, at: HostPoint, further: float = 0.0) -> Floats:
        """Return the values that a step should bring to 0: room for the next value's noise, and `further` inside."""
        aims = np.clip(self.room, 0.0, 2 * self.margins + _INSIDE + further)
        targets: Floats = constraints_of(at.outputs) / self.norms + aims
        return targets

    def netted(self, multipliers: Floats) -> Floats:
        """Return the multipliers without the part that cancels between opposite constraints, unless those conflict."""
        shared = np.minimum(multipliers, multipliers[self.opposite])
        netted: Floats = multipliers - np.where((self.opposite >= 0) & (self.room > -MET), shared, 0.0)
        return netted


def _opposites(jacobian: Floats, scales: Floats, nonzero: Mask) -> Indices:
    directions = np.random.default_rng(0).standard_normal((len(scales), _SKETCH)) / _SKETCH**0.5
    sketch = jacobian @ (directions * scales[:, None])
    distances, nearest = KDTree(sketch).query(-sketch, distance_upper_bound=_OPPOSITE)
    return np.where(nonzero & np.isfinite(distances), nearest, -1)
