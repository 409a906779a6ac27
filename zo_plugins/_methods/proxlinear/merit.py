"""The merit function f + beta * violation, with its scale, its noise and its tolerances."""

from typing import NamedTuple

import numpy as np

from ..._backend import TINY, Array, Floats, Indices, like, pick
from ..._kernels.scatter import ROUNDING
from ..._problem.evaluation import LARGEST_VALUE, Evaluation
from ..common.protocol import Context
from .linear_model import LinearModel
from .state import LocalState

INSIDE = 1e-10  # steps aim this far inside, in scaled distance, so that points are feasible at zero tolerance
BALANCED = 0.5  # fraction of the objective's gradient that multipliers may leave unexplained, and still be prices
NEGLIGIBLE_REPAIR = 1e-5  # fraction of an unremovable violation below which reducing it does not count

_SAFETY = 1.5  # beta relative to the multipliers' sum: exact from 1 up, but multipliers are only estimates
_LEAST_PENALTY = 0.1  # relative to the objective's scale: constraints predicted inactive must cost something too
_MEMORY = 100  # an old beta counts as at most this many times what is needed now, so one wild step is soon forgotten
_LAST_BITS = 2 * float(np.finfo(float).eps)

_TOLERANCE = 1e-9  # relative to the objective's scale: the decrease at which a search ends without a user's `tol`
_STEPS_LEFT = 30  # if steps decrease f by this many times less than `tol`, less than `tol` remains
_RANGE_POWER = 2.5  # tolerance ** this, times f's range, ends a search whose gradient vanishes with its value
_SHORT = 1e-6  # in scaled units: a longer step matters, however small its decrease is beside f's range


class Violation(NamedTuple):
    """A point's constraint violation, margins included."""

    flat: bool  # whether a constraint with a zero gradient is violated, which has no distance
    scaled: float  # the largest scaled violation of the others


class Merit(NamedTuple):
    """A point's merit. Lower is better, and no value makes up for a flat violation."""

    flat: bool
    value: float


FAILED = Merit(True, np.inf)


def updated_penalty(beta: float, multiplier_sum: float, objective_scale: float) -> float:
    """Apply Powell's rule: increase beta at once to what the step needs, and decrease it by half of the excess."""
    needed = max(_SAFETY * multiplier_sum, _LEAST_PENALTY * objective_scale)
    return max(needed, (needed + min(beta, _MEMORY * needed)) / 2)


class MeritFunction:
    """The l-infinity exact penalty at the current model and beta. It only reads the state."""

    def __init__(self, state: LocalState, context: Context, known_rows: Indices) -> None:
        self._state, self._context, self._known_rows = state, context, known_rows
        self._space, self._backend = context.space, context.backend

    def __call__(self, at: Evaluation) -> Merit:
        violation = self.violation(at)
        return Merit(violation.flat, at.f + self._state.beta * violation.scaled)

    def violation(self, at: Evaluation) -> Violation:
        if not at.row_count:
            return Violation(False, 0.0)
        xp, model = self._backend.xp, self._state.iterate.linear_model
        scaled = self.tightened_values(at, model) * model.scaling
        largest_flat, largest = self._backend.host(xp.stack([xp.max(model.flat_values(at)), xp.max(scaled)]))
        return Violation(bool(largest_flat > 0), max(float(largest), 0.0))

    def tightened_values(self, at: Evaluation, model: LinearModel) -> Array:
        """Return the constraints' values plus the margins by which steps aim inside."""
        values = self._backend.xp.maximum(at.constraints, like(-LARGEST_VALUE, at.outputs))
        margins = self.inside() * model.continuous_norms
        if self._space.binary.any():  # a binary variable may hold a constraint exactly at its limit
            margins = self._backend.xp.where(values == 0, values, margins)
        return self.on_equalities(self._state.noise.with_margins(values + margins), at, model.continuous_norms)

    def on_equalities(self, values: Array, at: Evaluation, norms: Array) -> Array:
        """Return `values` without tolerance or margin for the known equalities, which every point meets exactly."""
        known = self._context.known
        if known is None or not (len(self._known_rows) and len(known.equalities.rows)):
            return values
        tolerances = np.zeros(values.shape[0])
        tolerances[self._known_rows[known.equalities.rows]] = known.equalities.room + TINY
        room = like(tolerances, values)
        return self._backend.xp.where(room > 0, at.constraints + room - self.inside() * norms, values)

    def flat_violations(self, at: Evaluation) -> tuple[Indices, Floats]:
        """Return the worst violated constraints that have a zero gradient, and their values."""
        rows, values = self._backend.top(self._state.iterate.linear_model.flat_values(at), len(at.x) + 1)
        return rows[values > 0], values[values > 0]

    def inside(self) -> float:
        """Return the scaled distance by which steps aim inside: more than rounding x can undo."""
        x, space = self._state.iterate.point.x, self._space
        return INSIDE + _LAST_BITS * float(np.max(space.size(x) / self._state.scaling.at(x, space)))

    def objective_scale(self) -> float:
        """Return the unit of f: the norm of its scaled gradient, without the variables that a bound holds."""
        iterate = self._state.iterate
        gradient = iterate.linear_model.gradient * self._state.scaling.at(iterate.point.x, self._space)
        held = self._space.held(iterate.point.x, gradient)
        return float(np.linalg.norm(gradient[~held]) or np.linalg.norm(gradient) or 1.0)

    def objective_range(self) -> float:
        """Return a size for f where its gradient vanishes: its scaled curvature, or the decrease so far if less."""
        state, hessian = self._state, self._state.quasi_newton.hessian
        scales = state.scaling.at(state.iterate.point.x, self._space)
        return min(abs(state.decrease), np.inf if hessian is None else float(np.diag(hessian) @ scales**2))

    def lagrangian_noise(self) -> float:
        """Return the Lagrangian's standard deviation in one evaluation or, without noise, its rounding error."""
        iterate, noise = self._state.iterate, self._state.noise.estimate
        point, model = iterate.point, iterate.model
        if noise is None:
            terms = 0.0 if model is None else float(np.abs(model.gradient) @ self._space.size(point.x))
            return ROUNDING * (abs(point.f) + terms)
        rows = self._backend.host(pick(noise.row_sigma, iterate.duals.rows)) * iterate.duals.multipliers
        return float(np.hypot(noise.objective_sigma, np.linalg.norm(rows))) + noise.drift + ROUNDING * abs(point.f)

    def standard_error(self) -> float:
        """Return the standard error of the Lagrangian's mean over one candidate's replications."""
        noise = self._state.noise
        drift = 0.0 if noise.estimate is None else noise.estimate.drift
        return float((self.lagrangian_noise() - drift) / noise.replicates**0.5) + drift

    def unwanted_decrease(self) -> float:
        """Return the decrease in f per step that the user's `tol` makes negligible."""
        return self._context.unwanted_gain(self._state.iterate.point.f) / _STEPS_LEFT

    def negligible_decrease(self, length: float) -> float:
        """Return the negligible decrease in f for a step of this scaled length, ignoring noise."""
        tolerance = min(self._context.tol or _TOLERANCE, _TOLERANCE)
        vanished = float(tolerance**_RANGE_POWER) * self.objective_range() if length < _SHORT else 0.0
        return tolerance * self.objective_scale() + vanished + self.unwanted_decrease()
