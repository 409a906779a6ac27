"""The step problem, by the method of multipliers on L-BFGS-B. A pass costs two products with the rows' slopes."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

from ...._backend import TINY, Floats
from .hessian import Hessian

NO_SLOPE = 1e-75  # keeps a row's norm from 0, and can still be squared and divided by

_FIRST_PENALTY = 10.0  # over the curvature across a row: the error of a lone multiplier falls by as much each time
_SLOW, _STIFFEN = 0.3, 5.0  # where the error falls by less than the first, the penalty grows by the second
_UPDATES, _PASSES = 15, 200  # of the multipliers, and between two of them: a step need not be exact to gain
_ACCURACY = 1e-3  # relative to the step's length
_OVERRATED = 10.0  # a step that is shorter than expected by this factor was solved too coarsely
_PRICED = 0.1  # weight of the multipliers in the error: it may then cost 1% of the step's gain


class LargeQP(NamedTuple):
    """Minimize `gradient @ s + s @ B @ s / 2 + caps @ max(values + slopes @ s, 0)` in the box."""

    gradient: Floats
    hessian: Hessian
    slopes: Floats  # a line for each row
    values: Floats
    caps: Floats
    box: tuple[Floats, Floats]

    def solve(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """The step and the rows' multipliers, from a guess at those."""
        lower, upper = self.box
        multipliers = np.minimum(multipliers, self.caps)
        # Where the function is nearly linear, the box stands in for the curvature.
        pull = np.abs(self.gradient + multipliers @ self.slopes)
        units = (self.hessian.diagonal + pull / (upper - lower + TINY)) ** -0.5
        norms = np.sqrt(np.einsum("ji,ji,i->j", self.slopes, self.slopes, units**2)) + NO_SLOPE
        s, penalty, error = np.zeros(len(units)), _FIRST_PENALTY, np.inf
        length = float(np.linalg.norm(np.minimum(pull * units, (upper - lower) / units)))
        length += float((self.values / norms).max(where=self.caps > 0, initial=0.0))
        if not length:
            return s, multipliers
        for _ in range(_UPDATES):
            penalties = penalty / norms**2
            s = self._minimized(s, multipliers, penalties, units, length)
            updated = np.clip(multipliers + penalties * (self.values + self.slopes @ s), 0.0, self.caps)
            before, error = error, float(np.linalg.norm((updated - multipliers) * norms)) / penalty
            multipliers, guess, length = updated, length, float(np.linalg.norm(s / units))
            # An error in a binding row costs its multiplier, which near an optimum is far more than the step's length.
            price = float(np.linalg.norm(multipliers * norms * (multipliers < self.caps)))
            if error * (length + _PRICED * price) <= _ACCURACY * length**2 and guess < _OVERRATED * length:
                break
            length = max(length, error, _ACCURACY * guess)
            penalty *= _STIFFEN if error > _SLOW * before else 1.0
        return s, multipliers

    def _minimized(self, start: Floats, multipliers: Floats, penalties: Floats, units: Floats, length: float) -> Floats:
        """The minimizer of the augmented Lagrangian. It is expanded about `start`, so that no digits cancel."""
        units, values = units * length, self.values + self.slopes @ start
        unclipped = multipliers + penalties * values
        first = np.clip(unclipped, 0.0, self.caps)
        gradient = self.gradient + self.hessian.times(start) + first @ self.slopes

        def augmented(u: Floats) -> tuple[float, Floats]:
            s = u * units
            bend, shifted = self.hessian.times(s), unclipped + penalties * (self.slopes @ s)
            rise = np.clip(shifted, 0.0, self.caps) - first
            value = (gradient + bend / 2) @ s + (rise / penalties) @ (shifted - first - rise / 2)
            return float(value) / length**2, (gradient + bend + rise @ self.slopes) * units / length**2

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
