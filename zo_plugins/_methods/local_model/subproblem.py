"""The step on Gaussian processes: minimize a scalarization subject to the constraints, with margins for model error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ..._backend import TINY, Floats, Mask
from ..._kernels.contracts import CHECKED
from ..._storage import disposable
from .processes import LocalModel, Prediction

TILT = 3e-3  # small weight on the other objectives, so that they are not sacrificed for nothing

_PENALTY = 100.0  # per unit of scaled violation; the merit is normalized to a gradient norm of 1
_INSIDE = 1e-7  # constraint margin, in scaled units
_OVERSHOOT, _FAR = 0.3, 0.02  # an infeasible start aims inside by this fraction of its violation, capped at _FAR
_WORK, _ITERATIONS = 600, (8, 25)  # SLSQP iterations times variables, and their range: the model is inexact anyway
_CORRECTIONS = 4
_DOUBT = 0.3  # standard deviations added to the predicted objectives


@disposable
@dataclass(frozen=True)
class Scalarization:
    """A Chebyshev scalarization. Each row of `weights` becomes a constraint; a negative merit is an improvement."""

    weights: Floats
    level: Floats

    @classmethod
    def below(cls, level: Floats, sides: Floats) -> "Scalarization":
        return cls((np.eye(len(level)) + TILT) / sides, level)

    @classmethod
    def along(cls, direction: Floats, level: Floats, span: Floats) -> "Scalarization":
        return cls(((direction + TILT) / span)[None], level)

    def at(self, values: Floats) -> float:
        return float((self.weights @ (values - self.level)).max())


class Solution(NamedTuple):
    """A subproblem's solution. `excess` is the largest predicted constraint violation, in scaled units."""

    z: Floats
    values: Floats
    excess: float
    cost: float


class ModelSubproblem:
    """The subproblem on a model of objectives, then constraints. `caution` is in standard deviations per constraint."""

    def __init__(self, model: LocalModel, merit: Scalarization, caution: Floats, margins: Floats, d: int) -> None:
        self.model, self._merit, self._caution, self._k = model, merit, caution, len(merit.level)
        means, _, jacobian, _ = model.predict(np.zeros(d))
        self._merit_unit = float(np.linalg.norm(merit.weights @ jacobian[: self._k], axis=1).max()) or 1.0
        norms = np.linalg.norm(jacobian[self._k :], axis=1)
        self._units = np.maximum(norms, 1e-3 * np.abs(means[self._k :])) + TINY
        outside = min((means[self._k :] / self._units)[caution > 0].max(initial=0.0), _FAR)
        self._margins = margins + (_INSIDE + _OVERSHOOT * outside * (caution > 0)) * norms

    def _terms(self, found: Prediction) -> tuple[Floats, Floats]:
        """Return the scalarization's terms followed by the scaled constraints, and their Jacobian."""
        k, weights = self._k, self._merit.weights / self._merit_unit
        factors = np.r_[np.full(k, _DOUBT), self._caution]
        values = found.means + factors * found.spreads
        jacobian = found.mean_gradients + factors[:, None] * found.spread_gradients
        terms = np.r_[weights @ (values[:k] - self._merit.level), (values[k:] + self._margins) / self._units]
        return terms, np.r_[weights @ jacobian[:k], jacobian[k:] / self._units[:, None]]

    def at(self, z: Floats) -> Solution:
        found, count = self.model.predict(z), len(self._merit.weights)
        terms = self._terms(found)[0]
        excess = float((found.means[self._k :] / self._units).max(initial=0.0))
        cost = float(terms[:count].max() + _PENALTY * terms[count:].max(initial=0.0))
        return Solution(z, found.means[: self._k], excess, cost)

    def _best_of(self, points: Sequence[Floats]) -> Solution:
        return min(map(self.at, points), key=lambda each: each.cost if np.isfinite(each.cost) else np.inf)

    def solve(self, start: Floats, lower: Floats, upper: Floats) -> Solution:
        """Minimize t + penalty * s, subject to scalarization terms <= t and constraints <= s."""
        if CHECKED:
            assert not ((start < lower - 1e-9) | (start > upper + 1e-9)).any(), "the start is outside the box"
        free, count = upper > lower, len(self._merit.weights)
        unit = float((upper - lower).max())  # SLSQP's first Hessian is the identity

        def point(v: Floats) -> Floats:
            z = start.copy()
            z[free] = unit * v[:-2]
            return np.clip(z, lower, upper)

        @lru_cache(maxsize=1)
        def terms(key: bytes) -> tuple[Floats, Floats]:
            return self._terms(self.model.predict(point(np.frombuffer(key))))

        if not free.any():
            return self.at(start)
        first = self._terms(self.model.predict(start))[0] / unit
        slacks = np.c_[np.arange(len(first)) < count, np.arange(len(first)) >= count].astype(float)
        gradient = np.r_[np.zeros(free.sum()), 1.0, _PENALTY]
        found = minimize(
            lambda v: (gradient @ v, gradient),
            np.r_[start[free] / unit, first[:count].max(), first[count:].max(initial=0.0)],
            jac=True,
            method="SLSQP",
            bounds=[*zip(lower[free] / unit, upper[free] / unit, strict=True), (None, None), (0, None)],
            constraints={
                "type": "ineq",
                "fun": lambda v: slacks @ v[-2:] - terms(v.tobytes())[0] / unit,
                "jac": lambda v: np.c_[-terms(v.tobytes())[1][:, free], slacks],
            },
            options={"maxiter": int(np.clip(_WORK // free.sum(), *_ITERATIONS)), "ftol": 1e-6},
        )
        z = point(np.nan_to_num(found.x))
        return self._best_of([start, z, self._corrected(z, lower, upper)])

    def _corrected(self, z: Floats, lower: Floats, upper: Floats) -> Floats:
        """Take Gauss-Newton steps onto the violated constraints: SLSQP runs out of iterations on curved equalities."""
        count = len(self._merit.weights)
        for _ in range(_CORRECTIONS):
            values, jacobian = (each[count:] for each in self._terms(self.model.predict(z)))
            broken, free = values > _INSIDE, (lower < z) & (z < upper)
            if not (broken.any() and np.isfinite(jacobian).all() and np.isfinite(values).all()):
                break
            z = np.clip(z - np.linalg.lstsq(jacobian[broken] * free, values[broken], rcond=1e-6)[0], lower, upper)
        return z

    def rounded(self, roundings: Sequence[Floats], lower: Floats, upper: Floats, discrete: Mask) -> Solution:
        """Pick the best of several points on the integer grid, then solve again for the other variables."""
        z = self._best_of(roundings).z
        return self.solve(z, np.where(discrete, z, lower), np.where(discrete, z, upper))
