"""The measures by which points are judged: the merit function f + beta * violation, its unit and its noise."""

from typing import NamedTuple

import numpy as np

from ..._backend import Array, Backend, Floats, Indices, like, pick
from ..._kernels.scatter import ROUNDING
from ..._problem.evaluation import LARGEST_VALUE, Evaluation
from ..._problem.space import Space
from .linear_model import LinearModel
from .state import LocalState

INSIDE = 1e-10  # steps aim this far inside, in scaled distance, so that points are feasible at zero tolerance

_SAFETY = 1.5  # beta relative to the multipliers' sum: exact from 1 up, but multipliers are only estimates
_LEAST_PENALTY = 0.1  # relative to the objective's scale: constraints predicted inactive must cost something too
_MEMORY = 100  # an old beta counts as at most this many times what is needed now, so one wild step is soon forgotten
_LAST_BITS = 2 * float(np.finfo(float).eps)


class Violation(NamedTuple):
    """How far a point is outside, margins included."""

    flat: bool  # whether a row without a slope is violated: that has no distance
    scaled: float  # the largest scaled violation of the others


class Merit(NamedTuple):
    """Lower is better, and no value makes up for a flat violation."""

    flat: bool
    value: float


FAILED = Merit(True, np.inf)


def updated_penalty(beta: float, multiplier_sum: float, objective_scale: float) -> float:
    """Apply Powell's rule: increase beta at once to what the step needs, and decrease it by half of the excess."""
    needed = max(_SAFETY * multiplier_sum, _LEAST_PENALTY * objective_scale)
    return max(needed, (needed + min(beta, _MEMORY * needed)) / 2)


class MeritFunction:
    """The l-infinity exact penalty, at the present model and beta. It reads the state, and never writes it."""

    def __init__(self, state: LocalState, space: Space, backend: Backend, room: Array | None = None) -> None:
        """`room` is the tolerance of each row that belongs to a known equality, and 0 for the others."""
        self._state, self._space, self._backend, self._room = state, space, backend, room

    def __call__(self, at: Evaluation) -> Merit:
        violation = self.violation(at)
        return Merit(violation.flat, at.f + self._state.beta * violation.scaled)

    def violation(self, at: Evaluation) -> Violation:
        if not at.row_count:
            return Violation(False, 0.0)
        xp, model = self._backend.xp, self._state.iterate.linear_model
        scaled = self.tightened_values(at, model) * model.row_scaling
        largest_flat, largest = self._backend.host(xp.stack([xp.max(model.flat_rows(at)), xp.max(scaled)]))
        return Violation(bool(largest_flat > 0), max(float(largest), 0.0))

    def tightened_values(self, at: Evaluation, model: LinearModel) -> Array:
        """The rows' values plus the margins by which steps aim inside."""
        noise = self._state.noise
        values = self._backend.xp.maximum(at.constraints, like(-LARGEST_VALUE, at.outputs))
        margins = self.inside() * model.continuous_norms
        # A row that is exactly at its limit may be held there by a switch.
        values = values + (
            self._backend.xp.where(values == 0, values, margins) if self._space.binary.any() else margins
        )
        values = values if noise.estimate is None else values + noise.estimate.aimed_margins(noise.replicates)
        return self.on_equalities(values, at, model.continuous_norms)

    def on_equalities(self, values: Array, at: Evaluation, norms: Array) -> Array:
        """`values`, but a known equality has neither its tolerance nor a margin: every point lies on its surface."""
        if self._room is None:
            return values
        xp = self._backend.xp
        room = xp.concat([self._room, like(np.zeros(values.shape[0] - self._room.shape[0]), values)])
        return xp.where(room > 0, at.constraints + room - self.inside() * norms, values)

    def flat_violations(self, at: Evaluation) -> tuple[Indices, Floats]:
        """The worst rows that are violated and have no slope, and their values."""
        rows, values = self._backend.top(self._state.iterate.linear_model.flat_rows(at), len(at.x) + 1)
        return rows[values > 0], values[values > 0]

    def inside(self) -> float:
        """The scaled distance by which steps aim inside: more than rounding x can undo."""
        x, space = self._state.iterate.point.x, self._space
        return INSIDE + _LAST_BITS * float(np.max(space.size(x) / self._state.scales_at(x, space)))

    def objective_scale(self) -> float:
        """The objective's rise across the variables' scales, leaving out those held by a bound: the unit of f."""
        iterate = self._state.iterate
        rises = iterate.linear_model.gradient * self._state.scales_at(iterate.point.x, self._space)
        held = self._space.held(iterate.point.x, rises)
        return float(np.linalg.norm(rises[~held]) or np.linalg.norm(rises) or 1.0)

    def objective_range(self) -> float:
        """A size for f where its slope vanishes: its bend across the scales, or the gain so far if that is less."""
        state, hessian = self._state, self._state.quasi_newton.hessian
        scales = state.scales_at(state.iterate.point.x, self._space)
        return min(abs(state.gain), np.inf if hessian is None else float(np.diag(hessian) @ scales**2))

    def lagrangian_noise(self) -> float:
        """The standard deviation of the Lagrangian's value in one evaluation. Without noise, its rounding error."""
        iterate, noise = self._state.iterate, self._state.noise.estimate
        point, model = iterate.point, iterate.model
        if noise is None:
            terms = 0.0 if model is None else float(np.abs(model.gradient) @ self._space.size(point.x))
            return ROUNDING * (abs(point.f) + terms)
        rows = self._backend.host(pick(noise.row_sigma, iterate.duals.rows)) * iterate.duals.multipliers
        return float(np.hypot(noise.objective_sigma, np.linalg.norm(rows))) + noise.drift + ROUNDING * abs(point.f)

    def standard_error(self) -> float:
        """That of the Lagrangian's mean over the repeats of one candidate."""
        noise = self._state.noise
        drift = 0.0 if noise.estimate is None else noise.estimate.drift
        return float((self.lagrangian_noise() - drift) / noise.replicates**0.5) + drift
