"""The step problem of the local search (docs/mathematics.md, equation P):

    min over s in a box   max over p in the simplex   g.s + s.B.s / 2 + beta * sum_j p_j (c_j + J_j.s)

It is solved as a quadratic program on a few rows, on the host. The other rows are screened where they live.
A *table* of rows has a line for each: its scaled value, then its scaled slopes.
"""

from dataclasses import dataclass

import numpy as np

from .._backend import TINY, Array, Backend, Floats, Indices, like, namespace, no_rows, pick, times_columns
from .qp import INFINITY, TOLERANCE, Program, solve_qp

_SCREENINGS = 40  # a handful is usual; this many means that rounding keeps finding new violators
_ROWS_PER_VARIABLE, _SPARE_ROWS = 2, 10  # fetched at once: those that can bind at a vertex, and as many rivals
_VIOLATED = 10 * TOLERANCE  # what the QP tolerates on its own rows must not count against the others
_SLACK = 4 * TOLERANCE  # over the least violation, so that the QP which is held to it stays feasible
# Shares of the attainable fall in violation that are left to the objective. The last of that fall costs the most, and
# its price feeds into B, which would raise the next price without end.
_GIVES = (0.05, 0.3, 0.6, 0.9)

_RIDGE = 1e-5  # keeps the free minimizer within 1e5 boxes, so that its rounding error stays below the margin
_RELATIVE_RIDGE, _LEAST_RIDGE = 1e-12, 1e-200  # keep B positive definite through rounding, and where it is zero
_EPIGRAPH_CURVATURE = 1e-3  # DAQP needs some on every variable; this changes a facet's weight by about that share
_LEAST_NORM = 1e-9  # weight of |s|^2 when only the violation is minimized

_LARGE = 40  # variables; below this a cold start is as fast as a warm one, and more robust
_FAR_OUTSIDE = 1e-4  # a violation above which a large problem may stop short of the least


@dataclass(frozen=True)
class Rows:
    """Linearized constraints `row_scaling * (values + (scales * s) @ jacobian) <= 0`, on the backend.

    `jacobian` may begin with columns that belong to no row, such as the objective's. They are passed over here,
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
        rises = times_columns(like(self.scales * s, self.jacobian), self.jacobian, self._first)
        return self.row_scaling * (self.values + rises)

    def gather(self, rows: Indices, backend: Backend) -> Floats:
        """The table of those rows, on the host."""
        xp, slopes = namespace(self.values), pick(self.jacobian, rows + self._first)
        block = xp.concat([pick(self.values, rows)[None, :], slopes]) * pick(self.row_scaling, rows)
        table: Floats = backend.host(block).T * np.r_[1.0, self.scales]
        return table


@dataclass(frozen=True)
class Solution:
    """A step over the variables' scales, and what the model says of it."""

    s: Floats
    objective: float  # the model's change in the objective
    violation: float  # the largest linearized row at s, or 0
    min_violation: float  # the smallest that the box allows
    rows: Indices  # those with weight; cut k is numbered -1 - k
    multipliers: Floats  # beta * p
    conflict: tuple[Indices, Floats] | None  # rows that cannot all be met, and their weights


class DenseQP:
    """Keeps the rows that it has fetched, so that solving again in another box is cheap."""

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
        """`expected` guesses the rows with weight. `cuts` is a table of further rows.

        `facets` is a table of further linear pieces of the objective, given as differences from the first.
        """
        self._gradient, self._hessian, self._rows, self._backend = gradient, hessian, rows, backend
        nothing = np.zeros((0, len(gradient) + 1))
        self._table = nothing if cuts is None else cuts
        self._facets = nothing if facets is None else facets
        self._numbers = -1 - np.arange(len(self._table))
        self._batch = _ROWS_PER_VARIABLE * len(gradient) + _SPARE_ROWS
        self._large = len(gradient) > _LARGE
        self._violation = max(0.0, float(_values(self._table).max(initial=0.0)))
        self._expected = no_rows() if expected is None else expected[expected >= 0]
        if rows.values.shape[0]:
            nearest, values = backend.top(rows.row_scaling * rows.values, self._batch)
            self._violation = max(self._violation, float(values[0]))
            self._fetch(np.union1d(nearest, self._expected))

    def solve(self, lower: Floats, upper: Floats, dearest: float = np.inf) -> Solution:
        """Meet the linearized rows if the box allows; else come close to the least violation that it does allow.

        Either way the multipliers sum to the smallest beta at which this step solves the game. Where rows cannot
        be met, the step settles for a smaller fall in violation while that sum is above `dearest`.
        """
        found, least, conflict = self._minimize_objective(lower, upper, 0.0), 0.0, None
        if found is None:
            s, weights = self._minimize_violation(lower, upper)
            least = _largest(self._table, s)
            conflict = self._numbers[weights > 0], weights[weights > 0]
            for give in _GIVES:
                level = least + give * max(self._violation - least, 0.0) + _SLACK
                found = self._minimize_objective(lower, upper, level)
                if found is not None and found[1].sum() <= dearest:
                    break
            found = found or (s, np.zeros(len(self._numbers)))
        s, multipliers = found
        change = float(self._gradient @ s + s @ self._hessian @ s / 2 + _largest(self._facets, s))
        held = multipliers > 0
        return Solution(s, change, _largest(self._table, s), least, self._numbers[held], multipliers[held], conflict)

    def _minimize_objective(self, lower: Floats, upper: Floats, level: float) -> tuple[Floats, Floats] | None:
        """The best step that keeps every row below `level`, and the multipliers; None if there is none."""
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
            matrix, limits = _slopes(self._table), level - _values(self._table)
            if kinked:
                matrix = np.r_[np.pad(matrix, ((0, 0), (0, 1))), _below_last_variable(self._facets)]
                limits = np.r_[limits, -_values(self._facets)]
            warm = np.flatnonzero(np.isin(self._numbers, self._expected)) if self._large else None
            found = solve_qp(Program(hessian, gradient, matrix, limits, (lower, upper)), warm)
            if found is None:
                return None
            s, multipliers = found[0][:d], found[1][: len(self._numbers)]
            self._expected = self._numbers[multipliers > 0]
            violators = self._new_violators(s, level)
            if not len(violators):
                break
            self._fetch(violators)
        return s, np.pad(multipliers, (0, len(self._numbers) - len(multipliers)))

    def _minimize_violation(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """The step with the smallest largest row, which is one more variable, and the rows' weights there."""
        d = len(lower)
        s, weights = np.clip(0.0, lower, upper), np.zeros(0)
        # The last few percent take most of the time, which matters when d is large.
        enough = _GIVES[0] * self._violation if self._large and self._violation > _FAR_OUTSIDE else 0.0
        hessian, box = np.diag(np.r_[np.full(d, _LEAST_NORM), 1.0]), (np.r_[lower, enough], np.r_[upper, INFINITY])
        for _ in range(_SCREENINGS):
            matrix, warm = _below_last_variable(self._table), np.flatnonzero(weights) if self._large else None
            found = solve_qp(
                Program(hessian, np.zeros(d + 1), matrix, -_values(self._table), box), warm, np.eye(d + 1)[d]
            )
            if found is None:
                break
            s, level, weights = found[0][:d], float(found[0][d]), found[1]
            violators = self._new_violators(s, level)
            if not len(violators):
                break
            self._fetch(violators)
        return s, np.pad(weights, (0, len(self._numbers) - len(weights)))

    def _new_violators(self, s: Floats, level: float) -> Indices:
        """The worst rows above `level` that are not in the table."""
        if np.count_nonzero(self._numbers >= 0) == self._rows.values.shape[0]:
            return no_rows()
        worst, values = self._backend.top(self._rows.at(s), self._batch)
        above = worst[values > level + _VIOLATED]
        return np.setdiff1d(above, self._numbers, assume_unique=True) if len(above) else above

    def _fetch(self, rows: Indices) -> None:
        table = self._rows.gather(rows, self._backend)
        table[:, 0] = np.maximum(_values(table), -INFINITY)
        self._table, self._numbers = np.concatenate([self._table, table]), np.concatenate([self._numbers, rows])


def _values(table: Floats) -> Floats:
    return table[:, 0]


def _slopes(table: Floats) -> Floats:
    return table[:, 1:]


def _largest(table: Floats, s: Floats) -> float:
    """The largest row at `s`, or 0."""
    return float((_values(table) + _slopes(table) @ s).max(initial=0.0))


def _below_last_variable(table: Floats) -> Floats:
    """The matrix of `slopes @ s - t`, for a variable t that comes after s."""
    return np.column_stack([_slopes(table), -np.ones(len(table))])
