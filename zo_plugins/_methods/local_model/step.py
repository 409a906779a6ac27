"""The step problem, in units of the radius and with every row of slopes normalized:

    minimize g.s + |s|^2 / 2 + penalty * sum(t_j),  subject to c_j + J_j.s <= t_j, t_j >= 0, and the bounds

Its multipliers over their sum are the dual weights p.
"""

from typing import NamedTuple

import numpy as np

from ..._backend import TINY, Floats
from ..._kernels.qp import INFINITY, Program, solve_qp

_PENALTY = 3.0  # more would let one badly fitted constraint take over the step
_SLACK_CURVATURE = 1e-2  # the solver needs a strictly convex problem
_REACH = 3.0  # radii: a constraint whose limit lies farther away is left out


class Step(NamedTuple):
    """A move of at most one radius, and what holds it back."""

    move: Floats
    weights: Floats  # the multipliers of the normalized constraints


def solve_step(gradient: Floats, jacobian: Floats, values: Floats, lower: Floats, upper: Floats) -> Step:
    size, norms = np.linalg.norm(gradient), np.linalg.norm(jacobian, axis=1)
    near = np.flatnonzero(values > -_REACH * norms)
    near = near[norms[near] > 0]
    d, k, weights = len(gradient), len(near), np.zeros(len(values))
    program = Program(
        np.diag(np.r_[np.ones(d), np.full(k, _SLACK_CURVATURE)]),
        np.r_[gradient / (size + TINY), np.full(k, _PENALTY)],
        np.c_[jacobian[near] / norms[near, None], -np.eye(k)],
        -np.minimum(values[near] / norms[near], d * _PENALTY),
        (np.r_[lower, np.zeros(k)], np.r_[upper, np.full(k, INFINITY)]),
    )
    move, weights[near] = solve_qp(program) or (np.zeros(d), np.zeros(k))
    return Step(move[:d] / max(1.0, float(np.linalg.norm(move[:d]))), weights)
