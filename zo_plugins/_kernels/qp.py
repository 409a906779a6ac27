"""A dense, strictly convex quadratic program, solved by DAQP."""

from ctypes import c_int

import daqp
import numpy as np

from .._backend import Floats, Indices

INFINITY = 1e30  # DAQP's
TOLERANCE = 1e-12  # on scaled rows; well below the margin by which steps aim inside

_TOLERANCES = (TOLERANCE, 30 * TOLERANCE, 1e-9)  # tried in turn, since degenerate rows can defeat a tight one
_NO_SOLUTION = -1  # DAQP's exit flag
_ACTIVE = 1  # DAQP's mark for a row of the first active set
_ITERATIONS, _ITERATIONS_PER_VARIABLE = 1000, 20  # far more than it needs unless it is cycling


def solve_qp(
    hessian: Floats,
    gradient: Floats,
    matrix: Floats,
    limits: Floats,
    box: tuple[Floats, Floats],
    warm: Indices | None = None,
) -> tuple[Floats, Floats] | None:
    """Minimize `gradient @ s + s @ hessian @ s / 2` in the box, subject to `matrix @ s <= limits`.

    Returns the minimizer and the rows' multipliers, or None if there is none. `warm` guesses the active rows.
    """
    n, (lower, upper) = len(gradient), box
    # DAQP's thresholds are absolute, so it gets a unit diagonal.
    diagonal = np.diag(hessian)
    size = float(np.exp(np.mean(np.log(diagonal))))
    unit = np.sqrt(size / diagonal)
    problem = (
        hessian * np.outer(unit, unit / size),
        gradient * unit / size,
        np.ascontiguousarray(matrix * unit),
        np.concatenate([upper / unit, limits]),
        np.concatenate([lower / unit, np.full(len(limits), -INFINITY)]),
    )
    iterations = _ITERATIONS + _ITERATIONS_PER_VARIABLE * n
    for tolerance in _TOLERANCES:
        sense = np.zeros(n + len(limits), c_int)
        if warm is not None:
            sense[n + warm] = _ACTIVE
        z, _, flag, info = daqp.solve(*problem, sense, primal_tol=tolerance, eps_prox=0, iter_limit=iterations)
        if flag > 0 and np.isfinite(z).all():
            multipliers = info["lam"] * size
            return np.clip(z * unit, lower, upper), np.maximum(multipliers[n:], 0.0)
        if flag == _NO_SOLUTION and (warm is not None or tolerance > TOLERANCE):
            break
        warm = None
    return None
