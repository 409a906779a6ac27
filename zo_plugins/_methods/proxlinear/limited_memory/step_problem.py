"""The step QP, solved by an augmented Lagrangian with L-BFGS-B. Each pass costs two products with the Jacobian."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from ...._backend import TINY, Floats
from ...._kernels.contracts import CHECKED
from .hessian import Hessian

LEAST_NORM = 1e-75  # keeps a gradient norm above 0, and is still safe to square and divide by

_FIRST_PENALTY = 10.0  # relative to the curvature across a constraint: a lone multiplier's error falls by this factor
_SLOW, _STIFFEN = 0.3, 5.0  # if the error ratio exceeds the first, the penalty grows by the second
_UPDATES, _PASSES = 15, 200  # multiplier updates, and passes between two of them: an inexact step still helps
_ACCURACY = 1e-3  # relative to the step's length
_OVERRATED = 10.0  # a step that is shorter than expected by this factor was solved too coarsely
_PRICED = 0.1  # weight of the multipliers in the error, which may then cost 1% of the step's decrease


class LargeQP(NamedTuple):
    """Minimize `gradient @ s + s @ hessian @ s / 2 + caps @ max(values + jacobian @ s, 0)` in the box."""

    gradient: Floats
    hessian: Hessian
    jacobian: Floats  # one row per constraint
    values: Floats
    caps: Floats
    box: tuple[Floats, Floats]

    def solve(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """Return the step and the constraints' multipliers, starting from the given `multipliers`."""
        lower, upper = self.box
        multipliers = np.minimum(multipliers, self.caps)
        # Where the function is nearly linear, the box sets the step length instead of the curvature.
        pull = np.abs(self.gradient + multipliers @ self.jacobian)
        units = (self.hessian.diagonal + pull / (upper - lower + TINY)) ** -0.5
        norms = np.sqrt(np.einsum("ji,ji,i->j", self.jacobian, self.jacobian, units**2)) + LEAST_NORM
        s, penalty, error = np.zeros(len(units)), _FIRST_PENALTY, np.inf
        length = float(np.linalg.norm(np.minimum(pull * units, (upper - lower) / units)))
        length += float((self.values / norms).max(where=self.caps > 0, initial=0.0))
        if not length:
            return s, multipliers
        for _ in range(_UPDATES):
            penalties = penalty / norms**2
            s = self._minimized(s, multipliers, penalties, units, length)
            updated = np.clip(multipliers + penalties * (self.values + self.jacobian @ s), 0.0, self.caps)
            before, error = error, float(np.linalg.norm((updated - multipliers) * norms)) / penalty
            multipliers, guess, length = updated, length, float(np.linalg.norm(s / units))
            # An active constraint's error costs its multiplier, which near an optimum far exceeds the step's length.
            price = float(np.linalg.norm(multipliers * norms * (multipliers < self.caps)))
            if error * (length + _PRICED * price) <= _ACCURACY * length**2 and guess < _OVERRATED * length:
                break
            length = max(length, error, _ACCURACY * guess)
            penalty *= _STIFFEN if error > _SLOW * before else 1.0
        if CHECKED:
            assert not ((s < lower) | (s > upper)).any(), "the step leaves the box"
            assert not ((multipliers < 0) | (multipliers > self.caps)).any(), "a multiplier is out of range"
        return s, multipliers

    def _minimized(self, start: Floats, multipliers: Floats, penalties: Floats, units: Floats, length: float) -> Floats:
        """Return the augmented Lagrangian's minimizer, expanding about `start` to avoid cancellation."""
        units, values = units * length, self.values + self.jacobian @ start
        unclipped = multipliers + penalties * values
        first = np.clip(unclipped, 0.0, self.caps)
        gradient = self.gradient + self.hessian.times(start) + first @ self.jacobian

        def augmented(u: Floats) -> tuple[float, Floats]:
            s = u * units
            product, shifted = self.hessian.times(s), unclipped + penalties * (self.jacobian @ s)
            change = np.clip(shifted, 0.0, self.caps) - first
            value = (gradient + product / 2) @ s + (change / penalties) @ (shifted - first - change / 2)
            return float(value) / length**2, (gradient + product + change @ self.jacobian) * units / length**2

        lower, upper = self.box
        found = minimize(
            augmented,
            np.zeros(len(units)),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds((lower - start) / units, (upper - start) / units),
            options={"maxfun": _PASSES, "ftol": 0.0, "gtol": _ACCURACY / len(units) ** 0.5},
        )
        step: Floats = np.clip(start + found.x * units, lower, upper)
        return step
