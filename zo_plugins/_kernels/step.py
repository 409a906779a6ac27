"""The step problem of the prox-linear method (docs/mathematics.md, equation P):

    min over s in a box   max over p in the simplex   g.s + s.B.s / 2 + beta * sum_j p_j (c_j + J_j.s)

It is solved as a quadratic program on a few rows, on the host. The other rows are screened where they live.
"""

from ctypes import c_int
from dataclasses import dataclass

import daqp
import numpy as np

from .._backend import Array, Backend, Floats, Indices, like, namespace, pick

_TOLERANCE = 1e-12  # on scaled rows; well below the margin by which steps aim inside
_INFINITY = 1e30  # DAQP's
_NO_SOLUTION = -1
_SCREENINGS = 40
_RIDGE = 1e-5  # keeps the free minimizer within 1e5 boxes, so that its rounding error stays below the margin
_LEAST_NORM = 1e-9  # weight of |s|^2 when only the violation is minimized
_WARM_FROM = 40  # variables; below this a cold start is as fast, and more robust
_GIVE = 0.05  # share of the attainable fall in violation that is left to the objective


@dataclass(frozen=True)
class Rows:
    """Linearized constraints `weights * (values + (scale * s) @ slopes) <= 0`, on the backend."""

    values: Array
    slopes: Array
    weights: Array
    scale: Floats

    def at(self, s: Floats) -> Array:
        return self.weights * (self.values + like(self.scale * s, self.slopes) @ self.slopes)

    def gather(self, rows: Indices, backend: Backend) -> Floats:
        """For each row: its scaled value, then its scaled slopes."""
        xp = namespace(self.values)
        block = xp.concat([pick(self.values, rows)[None, :], pick(self.slopes, rows)]) * pick(self.weights, rows)
        table: Floats = backend.host(block).T * np.r_[1.0, self.scale]
        return table


@dataclass(frozen=True)
class Solution:
    s: Floats
    objective: float  # the model's change in the objective
    violation: float  # the largest linearized row at s, or 0
    least: float  # the smallest violation that the box allows
    rows: Indices  # those with weight; cut k is numbered -1 - k
    multipliers: Floats  # beta * p
    conflict: tuple[Indices, Floats] | None  # rows that cannot all be met, and their weights


class StepProblem:
    """Keeps the rows that it has fetched, so that solving again in another box is cheap.

    `cuts` are further rows in the format of `Rows.gather`. `facets`, in the same format, are further linear pieces
    of the objective, given as differences from the first.
    """

    def __init__(
        self, gradient: Floats, curvature: Floats, rows: Rows, backend: Backend, *,
        cuts: Floats | None = None, facets: Floats | None = None, expected: Indices | None = None,
    ) -> None:  # fmt: skip
        self._gradient, self._curvature, self._rows, self._backend = gradient, curvature, rows, backend
        nothing = np.zeros((0, len(gradient) + 1))
        self._table = nothing if cuts is None else cuts
        self._facets = nothing if facets is None else facets
        self._numbers = -1 - np.arange(len(self._table))
        self._batch = 2 * len(gradient) + 10
        self._violation = max(0.0, float(self._table[:, 0].max(initial=0.0)))
        self._expected = np.zeros(0, np.int64) if expected is None else expected[expected >= 0]
        if rows.values.shape[0]:
            nearest, values = backend.top(rows.weights * rows.values, self._batch)
            self._violation = max(self._violation, float(values[0]))
            self._fetch(np.union1d(nearest, self._expected))

    def solve(self, lower: Floats, upper: Floats) -> Solution:
        """Meet the linearized rows if the box allows; else come close to the least violation that it does allow.

        Either way the multipliers sum to the smallest beta at which this step solves the game.
        """
        found, least, level, conflict = self._descend(lower, upper, 0.0), 0.0, 0.0, None
        if found is None:
            s, weights = self._least_violation(lower, upper)
            least = float((self._table[:, 0] + self._table[:, 1:] @ s).max(initial=0.0))
            conflict = self._numbers[weights > 0], weights[weights > 0]
            level = least + _GIVE * max(self._violation - least, 0.0) + 4 * _TOLERANCE
            found = self._descend(lower, upper, level) or (s, np.zeros(len(self._numbers)))
        s, multipliers = found
        extra = (self._facets[:, 0] + self._facets[:, 1:] @ s).max(initial=0.0)
        change = float(self._gradient @ s + s @ self._curvature @ s / 2 + extra)
        violation = float((self._table[:, 0] + self._table[:, 1:] @ s).max(initial=0.0))
        held = multipliers > 0
        return Solution(s, change, violation, least, self._numbers[held], multipliers[held], conflict)

    def _descend(self, lower: Floats, upper: Floats, level: float) -> tuple[Floats, Floats] | None:
        d, kinked = len(lower), len(self._facets) > 0
        reach = max(float(np.max(upper - lower)), 1e-300)
        floor = _RIDGE * float(np.abs(self._gradient).max()) / reach
        hessian = self._curvature + np.diag(floor + 1e-12 * np.diag(self._curvature) + 1e-200)
        gradient = self._gradient
        if kinked:  # one more variable, which bounds the facets from above
            hessian = np.pad(hessian, (0, 1))
            hessian[d, d] = 1e-3 / reach
            gradient, lower, upper = np.r_[gradient, 1.0], np.r_[lower, 0.0], np.r_[upper, _INFINITY]
        for _ in range(_SCREENINGS):
            matrix, limits = self._table[:, 1:], level - self._table[:, 0]
            if kinked:
                facets = np.c_[self._facets[:, 1:], -np.ones(len(self._facets))]
                matrix, limits = np.r_[np.pad(matrix, ((0, 0), (0, 1))), facets], np.r_[limits, -self._facets[:, 0]]
            warm = np.flatnonzero(np.isin(self._numbers, self._expected)) if d > _WARM_FROM else None
            found = _quadratic_program(hessian, gradient, matrix, limits, lower, upper, warm)
            if found is None:
                return None
            s, multipliers = found[0][:d], found[1][: len(self._numbers)]
            self._expected = self._numbers[multipliers > 0]
            if not self._fetch_violators(s, level):
                break
        return s, np.pad(multipliers, (0, len(self._numbers) - len(multipliers)))

    def _least_violation(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        d = len(lower)
        s, weights = np.clip(0.0, lower, upper), np.zeros(0)
        # The last few percent take most of the time, which matters when d is large.
        enough = _GIVE * self._violation if d > _WARM_FROM and self._violation > 1e-4 else -_INFINITY
        hessian = np.diag(np.r_[np.full(d, _LEAST_NORM), 1.0])
        for _ in range(_SCREENINGS):
            matrix = np.c_[self._table[:, 1:], -np.ones(len(self._table))]
            box = np.r_[lower, enough], np.r_[upper, _INFINITY]
            found = _quadratic_program(
                hessian,
                np.zeros(d + 1),
                matrix,
                -self._table[:, 0],
                *box,
                np.flatnonzero(weights) if d > _WARM_FROM else None,
            )
            if found is None:
                break
            s, weights = found[0][:d], found[1]
            if not self._fetch_violators(s, float(found[0][d])):
                break
        return s, np.pad(weights, (0, len(self._numbers) - len(weights)))

    def _fetch_violators(self, s: Floats, level: float) -> bool:
        if np.count_nonzero(self._numbers >= 0) == self._rows.values.shape[0]:
            return False
        worst, values = self._backend.top(self._rows.at(s), self._batch)
        new = worst[values > level + 10 * _TOLERANCE]
        return bool(len(new)) and self._fetch(np.setdiff1d(new, self._numbers, assume_unique=True))

    def _fetch(self, rows: Indices) -> bool:
        if len(rows):
            table = self._rows.gather(rows, self._backend)
            table[:, 0] = np.maximum(table[:, 0], -_INFINITY)
            self._table, self._numbers = np.concatenate([self._table, table]), np.concatenate([self._numbers, rows])
        return bool(len(rows))


def _quadratic_program(
    hessian: Floats, gradient: Floats, matrix: Floats, limits: Floats, lower: Floats, upper: Floats,
    warm: Indices | None,
) -> tuple[Floats, Floats] | None:  # fmt: skip
    """The minimizer and the rows' multipliers; None if infeasible. `warm` guesses the active rows."""
    n = len(gradient)
    # DAQP's thresholds are absolute, so it gets a unit diagonal.
    diagonal = np.diag(hessian)
    size = float(np.exp(np.mean(np.log(diagonal))))
    unit = np.sqrt(size / diagonal)
    problem = (
        hessian * np.outer(unit, unit / size),
        gradient * unit / size,
        np.ascontiguousarray(matrix * unit),
        np.concatenate([upper / unit, limits]),
        np.concatenate([lower / unit, np.full(len(limits), -_INFINITY)]),
    )
    for tolerance in (_TOLERANCE, 30 * _TOLERANCE, 1e-9):
        sense = np.zeros(n + len(limits), c_int)
        if warm is not None:
            sense[n + warm] = 1
        z, _, flag, info = daqp.solve(*problem, sense, primal_tol=tolerance, eps_prox=0, iter_limit=1000 + 20 * n)
        if flag > 0 and np.isfinite(z).all():
            multipliers = info["lam"] * size
            return np.clip(z * unit, lower, upper), np.maximum(multipliers[n:], 0.0)
        if flag == _NO_SOLUTION and (warm is not None or tolerance > _TOLERANCE):
            break
        warm = None
    return None
