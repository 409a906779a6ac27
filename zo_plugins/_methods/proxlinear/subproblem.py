"""Build the step QP from the model, and convert its solution to a point, a predicted change and multipliers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._backend import Array, Floats, Indices, Mask, like, pick
from ..._kernels.contracts import CHECKED
from ..._kernels.step import DenseQP, Rows, Solution
from ..._problem.evaluation import OBJECTIVE, Evaluation, join_outputs, rows_of_outputs
from ..common.protocol import Duals
from .linear_model import LinearModel
from .workspace import Workspace

Box = tuple[Floats, Floats]  # the lower and the upper corner

_LARGE_PENALTY = 100.0  # penalty, relative to the objective's scale, up to which violation is always removed
_ON_EDGE = 1e-15  # a step that ends this near to an edge of its box differs from it by rounding alone
_BRANCHED = 6  # integers that are rounded both ways in one step, at two solves each; others go to the nearest value
_ON_GRID = 1e-12  # in scaled units: a relaxed value this near to a level needs no branching
_GRID_PENALTY = 100.0  # a rounding that violates a constraint must lose to one that does not


@dataclass(frozen=True)
class Step:
    """The model's best point in the trust region, and what the model expects there."""

    x: Floats
    objective: float  # predicted change of f
    violation: float  # predicted, scaled
    min_violation: float  # the smallest violation within reach
    multiplier_sum: float  # the least beta that supports this step
    duals: Duals
    relaxed: Duals  # those of the step before its integers were rounded
    conflict: Duals | None  # the constraints that cannot all be met, if `min_violation` is positive


class _Cuts(NamedTuple):
    """The bundle in the step QP's format: each row is a scaled value, then a scaled gradient."""

    of_constraints: Floats
    rows: Indices  # the constraint that each row of `of_constraints` belongs to
    of_objective: Floats


def solve_step(
    work: Workspace,
    model: LinearModel,
    hessian: Floats,
    at: Evaluation,
    box: Box,
    movable: Mask,
    cushion: Array | None = None,
) -> Step:
    """Solve (P) of docs/algorithm.md from `at`. `cushion` is an extra margin for each constraint."""
    xp, state, scales, unit = work.xp, work.state, work.scales, work.merit.objective_scale()
    values, has_gradient = work.merit.tightened_values(at, model), model.norms > 0
    cuts = _tabulate_cuts(work, model, at, unit, cushion)
    if cushion is not None:
        values = values + cushion
    rows = Rows(
        xp.where(has_gradient, values, like(-np.inf, values)),
        model.jacobian,
        xp.where(has_gradient, model.scaling, like(1.0, values)),
        scales,
    )
    problem = DenseQP(
        model.gradient * scales / unit,
        hessian * np.outer(scales, scales / unit),
        rows,
        work.backend,
        cuts=cuts.of_constraints,
        facets=cuts.of_objective,
        expected=state.iterate.duals.rows,
    )
    lower, upper = (np.where(movable, corner - at.x, 0.0) / scales for corner in box)
    solution = relaxed = problem.solve(lower, upper, max(_LARGE_PENALTY, state.beta / unit))
    if (work.space.discrete & movable).any():
        solution = _rounded(work, problem, solution, at.x, (lower, upper), state.beta / unit)
    # A step that ends on a bound must land on it exactly.
    x = np.where(solution.s <= lower + _ON_EDGE, box[0], at.x + scales * solution.s)
    x = np.where(solution.s >= upper - _ON_EDGE, box[1], x)
    duals = _duals(work, model, at, cuts, solution.rows, solution.multipliers * unit)
    if CHECKED:
        assert not ((solution.s < lower - 1e-9) | (solution.s > upper + 1e-9))[work.space.continuous].any(), "too long"
        assert not (len(duals.p) and abs(duals.p.sum() - 1) > 1e-9), "p does not sum to 1"
    return Step(
        work.space.snap(np.where(movable, work.space.zeroed(x, scales), at.x)),
        solution.objective * unit,
        solution.violation,
        solution.min_violation,
        float(max(solution.multipliers.sum(), relaxed.multipliers.sum())) * unit,
        duals,
        duals if relaxed is solution else _duals(work, model, at, cuts, relaxed.rows, relaxed.multipliers * unit),
        None if solution.conflict is None else _duals(work, model, at, cuts, *solution.conflict),
    )


def _duals(work: Workspace, model: LinearModel, at: Evaluation, cuts: _Cuts, numbers: Indices, prices: Floats) -> Duals:
    """Sum the scaled multipliers of each constraint and its cuts, and convert them to the user's units."""
    if not len(numbers):
        return Duals()
    rows = numbers.copy()
    rows[numbers < 0] = cuts.rows[-1 - numbers[numbers < 0]]
    rows, position = np.unique(rows, return_inverse=True)
    prices = np.bincount(position, prices).astype(float)
    scaling, values = work.backend.host(work.xp.stack([pick(model.scaling, rows), pick(at.constraints, rows)]))
    return Duals(rows, prices / prices.sum(), prices * scaling, values)


def _tabulate_cuts(work: Workspace, model: LinearModel, at: Evaluation, unit: float, cushion: Array | None) -> _Cuts:
    cuts, scales = work.state.bundle.cuts, work.scales
    outputs = np.array([cut.output for cut in cuts], np.int64)
    table = np.zeros((len(cuts), len(at.x) + 1))
    if cuts:
        scaling = join_outputs(like([1 / unit], at.outputs), model.scaling)
        actual, factor = work.backend.host(work.xp.stack([pick(at.outputs, outputs), pick(scaling, outputs)]))
        for i, cut in enumerate(cuts):
            # A cut above the true value shows non-convexity: it is mirrored below, as in bundle methods.
            gap = abs(actual[i] - cut.value - cut.gradient @ (at.x - cut.x))
            if cut.output == OBJECTIVE:
                table[i] = factor[i] * np.r_[-gap, (cut.gradient - model.gradient) * scales]
            else:
                table[i] = factor[i] * np.r_[actual[i] - gap, cut.gradient * scales]
                table[i, 0] += work.merit.inside()
    of_constraints, rows = table[outputs != OBJECTIVE], rows_of_outputs(outputs[outputs != OBJECTIVE])
    if cushion is not None and len(rows):
        of_constraints[:, 0] += work.backend.host(pick(cushion * model.scaling, rows))
    return _Cuts(of_constraints, rows, table[outputs == OBJECTIVE])


def _rounded(work: Workspace, problem: DenseQP, relaxed: Solution, x: Floats, box: Box, beta: float) -> Solution:
    """Fix the integers one by one, solving again for the rest each time. Staying put is the fallback."""
    space, scales, solution = work.space, work.scales, relaxed
    beta = max(beta, 2 * float(relaxed.multipliers.sum()), _GRID_PENALTY)
    unfixed = space.discrete & (box[1] > box[0])

    def cost(found: Solution) -> float:
        return found.objective + beta * found.violation

    def fixed(corners: Box, which: Mask, s: Floats) -> Box:
        return np.where(which, s, corners[0]), np.where(which, s, corners[1])

    staying = problem.solve(*fixed(box, unfixed, np.zeros(len(x))))
    for _ in range(_BRANCHED):
        target = x + scales * solution.s
        nearest = space.snap(target)
        misfit = np.abs(target - nearest) / scales * unfixed
        if misfit.max() < _ON_GRID:
            break
        worst = np.arange(len(x)) == misfit.argmax()
        other = space.shifted(nearest, float(np.sign((target - nearest)[worst][0])))
        branches = [fixed(box, worst, (choice - x) / scales) for choice in (nearest, other)]
        solution, box = min(((problem.solve(*branch), branch) for branch in branches), key=lambda pair: cost(pair[0]))
        unfixed = unfixed & ~worst
    solution = problem.solve(*fixed(box, unfixed, (space.snap(x + scales * solution.s) - x) / scales))
    return min(staying, solution, key=cost)
