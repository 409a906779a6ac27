"""A dense, strictly convex quadratic program, solved by DAQP, with HiGHS as the fallback for nearly linear ones."""

from ctypes import c_int
from enum import IntEnum
from typing import NamedTuple

import daqp
import numpy as np
from scipy.optimize import linprog

from .._backend import Floats, Indices
from .contracts import CHECKED

INFINITY = 1e30  # DAQP's
TOLERANCE = 1e-12  # on scaled constraints; well below the margin by which steps stay inside

_TOLERANCES = (TOLERANCE, 30 * TOLERANCE, 1e-9)  # tried in turn, since degeneracy can defeat a tight one
_ACTIVE = 1  # DAQP's mark for a constraint of the initial active set
_ITERATIONS, _ITERATIONS_PER_VARIABLE = 1000, 20  # far more than it needs unless it is cycling
_LINEAR_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}  # the least HiGHS takes


class Exit(IntEnum):
    """DAQP's conclusive exit flags. Cycling (-2), a limit (-4) and the rest say nothing about the problem."""

    OPTIMAL = 1
    INEXACT = 4  # optimal, but a constraint is violated by more than the tolerance
    INFEASIBLE = -1


class Program(NamedTuple):
    """Minimize `gradient @ s + s @ hessian @ s / 2` in the box, subject to `matrix @ s <= limits`."""

    hessian: Floats
    gradient: Floats
    matrix: Floats
    limits: Floats
    box: tuple[Floats, Floats]

    def excess(self, s: Floats) -> float:
        return float((self.matrix @ s - self.limits).max(initial=0.0))


def solve_qp(
    program: Program, warm: Indices | None = None, linear: Floats | None = None
) -> tuple[Floats, Floats] | None:
    """Return the minimizer and the multipliers, or None if infeasible. `warm` guesses the active constraints.

    Where DAQP cannot decide, a linear program does, with the objective `linear`; by default that is the gradient.
    """
    if CHECKED:
        assert not (program.box[0] > program.box[1]).any(), "the box is empty"
        assert not (np.diag(program.hessian) <= 0).any(), "the Hessian is not positive definite"
    found = _solved(program, warm, linear)
    if CHECKED and found is not None:
        size = np.abs(program.matrix).sum() * program.box[1].max(where=program.box[1] < INFINITY, initial=1.0)
        assert not program.excess(found[0]) > 1e-6 * (1 + size), "a constraint is violated"
        assert not (found[1] < 0).any(), "a multiplier is negative"
    return found


def _solved(program: Program, warm: Indices | None, linear: Floats | None) -> tuple[Floats, Floats] | None:
    rest = np.clip(0.0, *program.box)
    solvable = linear is not None or program.excess(rest) <= 0  # then "infeasible" is a rounding error
    for tolerance in _TOLERANCES:
        flag, s, multipliers = _active_set(program, tolerance, warm)
        if flag == Exit.OPTIMAL or (flag == Exit.INEXACT and program.excess(s) <= _TOLERANCES[-1]):
            return s, multipliers
        if flag == Exit.INFEASIBLE and not solvable and (warm is not None or tolerance > TOLERANCE):
            return None
        warm = None
    found = _simplex(program, program.gradient if linear is None else linear)
    if found is None or linear is not None or not solvable:
        return found
    # The line from `rest` to the vertex is feasible, and the curvature may end the descent on it.
    move = found[0] - rest
    derivative, curvature = (program.gradient + program.hessian @ rest) @ move, move @ program.hessian @ move
    return rest + move * (np.clip(-derivative / curvature, 0.0, 1.0) if curvature > 0 else 1.0), found[1]


def _active_set(program: Program, tolerance: float, warm: Indices | None) -> tuple[int, Floats, Floats]:
    hessian, gradient, matrix, limits, (lower, upper) = program
    n, diagonal = len(gradient), np.diag(hessian)
    # DAQP's thresholds are absolute, so it gets a unit diagonal.
    size = float(np.exp(np.mean(np.log(diagonal))))
    unit = np.sqrt(size / diagonal)
    sense = np.zeros(n + len(limits), c_int)
    if warm is not None:
        sense[n + warm] = _ACTIVE
    z, _, flag, info = daqp.solve(
        hessian * np.outer(unit, unit / size),
        gradient * unit / size,
        np.ascontiguousarray(matrix * unit),
        np.concatenate([upper / unit, limits]),
        np.concatenate([lower / unit, np.full(len(limits), -INFINITY)]),
        sense,
        primal_tol=tolerance,
        eps_prox=0,
        iter_limit=_ITERATIONS + _ITERATIONS_PER_VARIABLE * n,
    )
    lost = flag > 0 and not np.isfinite(z).all()
    return 0 if lost else flag, np.clip(z * unit, lower, upper), np.maximum(info["lam"][n:] * size, 0.0)


def _simplex(program: Program, objective: Floats) -> tuple[Floats, Floats] | None:
    if not all(np.isfinite(part).all() for part in (objective, program.matrix, program.limits, *program.box)):
        return None
    size = float(np.abs(objective).max()) or 1.0
    bounds = np.column_stack(program.box)
    found = linprog(objective / size, program.matrix, program.limits, bounds=bounds, options=_LINEAR_OPTIONS)
    return (np.clip(found.x, *program.box), np.maximum(-found.ineqlin.marginals * size, 0.0)) if found.success else None
