"""The step problem of the local search (docs/algorithm.md, equation P):

    min over s in a box   max over p in the simplex   g.s + s.B.s / 2 + beta * sum_j p_j (c_j + J_j.s)

It is solved on the host, as a quadratic program on a few constraints. The others are screened on the backend.
A *table* of constraints has a row for each: its scaled value, then its scaled gradient.
"""

from dataclasses import dataclass

import numpy as np

from .._backend import TINY, Array, Backend, Floats, Indices, like, namespace, no_rows, pick, times_columns
from .qp import INFINITY, TOLERANCE, Program, solve_qp

_SCREENINGS = 40  # a handful is usual; this many means that rounding keeps finding new violators
_PER_VARIABLE, _SPARE = 2, 10  # constraints fetched at once: those that can bind at a vertex, and as many rivals
_VIOLATED = 10 * TOLERANCE  # what the QP tolerates on its own constraints must not count against the others
_SLACK = 4 * TOLERANCE  # over the least violation, so that the QP which is held to it stays feasible
# Fractions of the attainable decrease in violation that are given up for the objective. The last of that decrease
# costs the most, and its multiplier feeds into the Hessian, which would raise the next multiplier without end.
_CONCESSIONS = (0.05, 0.3, 0.6, 0.9)

_RIDGE = 1e-5  # keeps the free minimizer within 1e5 boxes, so that its rounding error stays below the margin
_RELATIVE_RIDGE, _LEAST_RIDGE = 1e-12, 1e-200  # keep the Hessian positive definite despite rounding, or if zero
_EPIGRAPH_CURVATURE = 1e-3  # DAQP needs some on every variable; a facet's weight changes by about this fraction
_LEAST_NORM = 1e-9  # weight of |s|^2 when only the violation is minimized

_LARGE = 40  # variables; below this a cold start is as fast as a warm one, and more robust
_FAR_OUTSIDE = 1e-4  # a violation above which a large problem may stop short of the least


@dataclass(frozen=True)
class Rows:
    """Linearized constraints `row_scaling * (values + (scales * s) @ jacobian) <= 0`, on the backend.

    `jacobian` may begin with columns that belong to no constraint, such as the objective's. They are skipped here,
    since a device would copy a slice without them at each use.
    """

    values: Array
    jacobian: Array
    row_scaling: Array
    scales: Floats  # of the variables

    @property
    def _first(self) -> int:
        return int(self.jacobian.shape[1] - self.values.shape[0])

    def at(self, s: Floats) -> Array:
        changes = times_columns(like(self.scales * s, self.jacobian), self.jacobian, self._first)
        return self.row_scaling * (self.values + changes)

    def gather(self, rows: Indices, backend: Backend) -> Floats:
        """Return the table of those constraints, on the host."""
        xp, jacobian = namespace(self.values), pick(self.jacobian, rows + self._first)
        block = xp.concat([pick(self.values, rows)[None, :], jacobian]) * pick(self.row_scaling, rows)
        table: Floats = backend.host(block).T * np.r_[1.0, self.scales]
        return table


@dataclass(frozen=True)
class Solution:
    """A step in scaled units, and the model's predictions for it."""

    s: Floats
    objective: float  # the model's change in the objective
    violation: float  # the largest linearized constraint at s, or 0
    min_violation: float  # the smallest that the box allows
    rows: Indices  # the constraints with a positive multiplier; cut k is numbered -1 - k
    multipliers: Floats  # beta * p
    conflict: tuple[Indices, Floats] | None  # constraints that cannot all be met, and their weights


class DenseQP:
    """The step problem, solved by constraint generation. Fetched constraints are kept for solves in other boxes."""

    def __init__(
        self,
        gradient: Floats,
        hessian: Floats,
        rows: Rows,
        backend: Backend,
        *,
        cuts: Floats | None = None,
        facets: Floats | None = None,
        expected: Indices | None = None,
    ) -> None:
        """Set up the problem. `expected` guesses the active constraints, and `cuts` is a table of further ones.

        `facets` is a table of further linear pieces of the objective, given as differences from the first.
        """
        self._gradient, self._hessian, self._rows, self._backend = gradient, hessian, rows, backend
        nothing = np.zeros((0, len(gradient) + 1))
        self._table = nothing if cuts is None else cuts
        self._facets = nothing if facets is None else facets
        self._numbers = -1 - np.arange(len(self._table))
        self._batch = _PER_VARIABLE * len(gradient) + _SPARE
        self._large = len(gradient) > _LARGE
        self._violation = max(0.0, float(_values(self._table).max(initial=0.0)))
        self._expected = no_rows() if expected is None else expected[expected >= 0]
        if rows.values.shape[0]:
            nearest, values = backend.top(rows.row_scaling * rows.values, self._batch)
            self._violation = max(self._violation, float(values[0]))
            self._fetch(np.union1d(nearest, self._expected))

    def solve(self, lower: Floats, upper: Floats, dearest: float = np.inf) -> Solution:
        """Meet the linearized constraints if the box allows, or else come close to the least violation that it allows.

        Either way the multipliers sum to the smallest beta at which this step solves (P). If the constraints cannot
        be met, the step settles for a smaller decrease in violation while that sum is above `dearest`.
        """
        found, least, conflict = self._minimize_objective(lower, upper, 0.0), 0.0, None
        if found is None:
            s, weights = self._minimize_violation(lower, upper)
            least = _largest(self._table, s)
            conflict = self._numbers[weights > 0], weights[weights > 0]
            for concession in _CONCESSIONS:
                level = least + concession * max(self._violation - least, 0.0) + _SLACK
                found = self._minimize_objective(lower, upper, level)
                if found is not None and found[1].sum() <= dearest:
                    break
            found = found or (s, np.zeros(len(self._numbers)))
        s, multipliers = found
        change = float(self._gradient @ s + s @ self._hessian @ s / 2 + _largest(self._facets, s))
        held = multipliers > 0
        return Solution(s, change, _largest(self._table, s), least, self._numbers[held], multipliers[held], conflict)

    def _minimize_objective(self, lower: Floats, upper: Floats, level: float) -> tuple[Floats, Floats] | None:
        """Return the best step that keeps every constraint below `level`, and the multipliers; or None."""
        d, kinked = len(lower), len(self._facets) > 0
        reach = max(float(np.max(upper - lower)), TINY)
        floor = _RIDGE * float(np.abs(self._gradient).max()) / reach
        hessian = self._hessian + np.diag(floor + _RELATIVE_RIDGE * np.diag(self._hessian) + _LEAST_RIDGE)
        gradient = self._gradient
        if kinked:  # one more variable, which bounds the facets from above
            hessian = np.pad(hessian, (0, 1))
            hessian[d, d] = _EPIGRAPH_CURVATURE / reach
            gradient, lower, upper = np.r_[gradient, 1.0], np.r_[lower, 0.0], np.r_[upper, INFINITY]
        for _ in range(_SCREENINGS):
            matrix, limits = _gradients(self._table), level - _values(self._table)
            if kinked:
                matrix = np.r_[np.pad(matrix, ((0, 0), (0, 1))), _below_last_variable(self._facets)]
                limits = np.r_[limits, -_values(self._facets)]
            warm = np.flatnonzero(np.isin(self._numbers, self._expected)) if self._large else None
            found = solve_qp(Program(hessian, gradient, matrix, limits, (lower, upper)), warm)
            if found is None:
                return None
            s, multipliers = found[0][:d], found[1][: len(self._numbers)]
            self._expected = self._numbers[multipliers > 0]
            if not self._fetch_violators(s, level):
                break
        return s, np.pad(multipliers, (0, len(self._numbers) - len(multipliers)))

    def _minimize_violation(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Return the step that minimizes the largest constraint (an epigraph variable), and the weights there."""
        d = len(lower)
        s, weights = np.clip(0.0, lower, upper), np.zeros(0)
        # The last few percent take most of the time, which matters when d is large.
        enough = _CONCESSIONS[0] * self._violation if self._large and self._violation > _FAR_OUTSIDE else 0.0
        hessian, box = np.diag(np.r_[np.full(d, _LEAST_NORM), 1.0]), (np.r_[lower, enough], np.r_[upper, INFINITY])
        for _ in range(_SCREENINGS):
            matrix, warm = _below_last_variable(self._table), np.flatnonzero(weights) if self._large else None
            program = Program(hessian, np.zeros(d + 1), matrix, -_values(self._table), box)
            found = solve_qp(program, warm, np.eye(d + 1)[d])
            if found is None:
                break
            s, level, weights = found[0][:d], float(found[0][d]), found[1]
            if not self._fetch_violators(s, level):
                break
        return s, np.pad(weights, (0, len(self._numbers) - len(weights)))

    def _fetch_violators(self, s: Floats, level: float) -> bool:
        """Add the worst constraints above `level` at `s` to the table. Return whether any was new."""
        if np.count_nonzero(self._numbers >= 0) == self._rows.values.shape[0]:
            return False
        worst, values = self._backend.top(self._rows.at(s), self._batch)
        new = np.setdiff1d(worst[values > level + _VIOLATED], self._numbers, assume_unique=True)
        if len(new):
            self._fetch(new)
        return len(new) > 0

    def _fetch(self, rows: Indices) -> None:
        table = self._rows.gather(rows, self._backend)
        table[:, 0] = np.maximum(_values(table), -INFINITY)
        self._table, self._numbers = np.concatenate([self._table, table]), np.concatenate([self._numbers, rows])


def _values(table: Floats) -> Floats:
    return table[:, 0]


def _gradients(table: Floats) -> Floats:
    return table[:, 1:]


def _largest(table: Floats, s: Floats) -> float:
    """Return the largest constraint value at `s`, or 0."""
    return float((_values(table) + _gradients(table) @ s).max(initial=0.0))


def _below_last_variable(table: Floats) -> Floats:
    """Return the matrix of `gradients @ s - t`, for a variable t that comes after s."""
    return np.column_stack([_gradients(table), -np.ones(len(table))])
