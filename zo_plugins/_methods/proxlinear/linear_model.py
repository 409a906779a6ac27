"""The linear model of the objective and of every constraint."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._backend import TINY, Array, Backend, Floats, Indices, Mask, finite_or_zero, like, namespace, pick
from ..._problem.evaluation import LARGEST_VALUE, OBJECTIVE, Evaluation, constraints_of, outputs_of_rows
from ..._problem.space import Space
from ..._storage import disposable

_IDLE = 1e-12  # fraction of the largest derivative: the rounding error of combined probes
_SCALE_MEMORY = 0.3  # a constraint's scale falls by at most this factor a round, so a flat spot cannot inflate it


@disposable
@dataclass(frozen=True, eq=False)
class LinearModel:
    """The Jacobian of all outputs at one point, and the factors that make the constraints dimensionless."""

    jacobian: Array  # (d, outputs), in the units of the outputs and of x; None between iterations
    gradient: Floats  # the objective's column, on the host
    norms: Array  # each constraint's gradient norm in scaled units; 0 if it is flat
    scaling: Array  # 1 / each constraint's scale; 0 if its gradient has always been zero
    idle: Mask  # the variables on which the objective did not depend at all
    mixed_norms: Array | None  # with discrete variables: `norms` over the continuous ones alone

    @classmethod
    def fit(
        cls, jacobian: Array, at: Evaluation, scales: Floats, space: Space, before: Self | None, backend: Backend
    ) -> Self:
        xp = backend.xp
        norms = _constraint_norms(jacobian, scales)
        zero, has_gradient = xp.zeros_like(norms), norms > 1 / LARGEST_VALUE
        # A constraint farther than the box's diagonal counts as one diagonal away.
        sizes = xp.maximum(norms, xp.abs(finite_or_zero(at.constraints)) / len(scales) ** 0.5)
        scaling = xp.where(has_gradient, 1 / xp.where(has_gradient, sizes, zero + 1), zero)
        if before is not None:
            known = before.scaling > 0
            scaling = xp.where(has_gradient & known, xp.minimum(scaling, before.scaling / _SCALE_MEMORY), scaling)
            scaling = xp.where(has_gradient, scaling, before.scaling)
        # A constraint at -inf may be finite at the next point, so it borrows the mean scaling.
        mean = xp.sum(scaling) / (xp.sum(xp.astype(scaling > 0, xp.float64)) + TINY)
        scaling = xp.where((scaling == 0) & (at.constraints == -np.inf), mean, scaling)
        continuous = _constraint_norms(jacobian, scales * space.continuous) if space.has_discrete else None
        gradient = backend.host(jacobian[:, OBJECTIVE]).copy()
        idle = np.abs(gradient * scales) <= _IDLE * np.abs(gradient * scales).max()
        return cls(jacobian, gradient, xp.where(has_gradient, norms, zero), scaling, idle, continuous)

    @property
    def continuous_norms(self) -> Array:
        """Gradient norms over the continuous variables. A purely discrete constraint has 0, and so gets no margin."""
        return self.norms if self.mixed_norms is None else self.mixed_norms

    def gradients(self, rows: Indices) -> Array:
        return pick(self.jacobian, outputs_of_rows(rows))

    def flat_values(self, at: Evaluation) -> Array:
        """Return the values of the constraints whose gradient has always been zero, and 0 for the others."""
        return namespace(at.outputs).where(self.scaling > 0, like(0.0, at.outputs), at.constraints)

    def error(self, start: Evaluation, end: Evaluation) -> Array:
        """Return each output at `end` minus its prediction from `start`."""
        return finite_or_zero(end.outputs - start.outputs - like(end.x - start.x, self.jacobian) @ self.jacobian)

    def broyden_update(self, direction: Floats, error: Array, shift: Floats, backend: Backend) -> "LinearModel":
        """Add `direction` times each output's error to its gradient, and `shift` to the objective's."""
        jacobian = like(direction[:, None], error) * error[None, :]
        jacobian += self.jacobian
        jacobian[:, OBJECTIVE] += like(shift, error)
        return replace(self, jacobian=jacobian, gradient=backend.host(jacobian[:, OBJECTIVE]).copy())


def _constraint_norms(jacobian: Array, scales: Floats) -> Array:
    return constraints_of(namespace(jacobian).sqrt(like(scales**2, jacobian) @ jacobian**2))
