"""Pose the step problem from the model, and read its solution as a point, a predicted gain and multipliers."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Array, Floats, Indices, Mask, like, pick
from ..._kernels.step import Rows, Solution, StepProblem
from ..._problem.evaluation import Evaluation
from ..protocol import Duals
from .bench import INSIDE, Bench
from .model import Model

_BRANCHED = 6  # integers that are rounded both ways in one step; any others are rounded to the nearest value
_LATTICE_PENALTY = 100.0  # a rounding that breaks a constraint must lose to one that does not


@dataclass(frozen=True)
class Plan:
    x: Floats
    objective: float  # predicted change of f
    violation: float  # predicted, scaled
    least: float  # the smallest violation within reach
    price: float  # the sum of the multipliers: the least beta that supports this step
    duals: Duals
    conflict: Duals | None


def plan_step(
    bench: Bench, model: Model, at: Evaluation, box: tuple[Floats, Floats], *,
    movable: Mask, curvature: Floats, cushion: Array | None = None,
) -> Plan:  # fmt: skip
    """The model's best point in `box`. `cushion` is a further margin for each row."""
    xp, state, scale, unit = bench.xp, bench.state, bench.scale, bench.slope()
    values = bench.aimed(at, model)
    values = values if cushion is None else values + cushion
    sloped = model.norms > 0
    rows = Rows(
        xp.where(sloped, values, like(-np.inf, values)),
        model.slopes[:, 1:],
        xp.where(sloped, model.weights, like(1.0, values)),
        scale,
    )
    cuts, owners, facets = _tabulate_cuts(bench, model, at, unit)
    if cushion is not None and len(cuts):
        cuts[:, 0] += bench.backend.host(pick(cushion * model.weights, owners))
    problem = StepProblem(
        model.gradient * scale / unit,
        curvature * np.outer(scale, scale / unit),
        rows,
        bench.backend,
        cuts=cuts,
        facets=facets,
        expected=state.duals.rows,
    )
    lower, upper = (np.where(movable, side - at.x, 0.0) / scale for side in box)
    solution = relaxed = problem.solve(lower, upper)
    if (bench.space.discrete & movable).any():
        solution = _rounded(bench, problem, relaxed, at.x, (lower, upper), state.penalty / unit)
    x = at.x + scale * solution.s
    # A step that ends on a bound must land on it exactly.
    x = np.where(solution.s >= upper - 1e-15, box[1], np.where(solution.s <= lower + 1e-15, box[0], x))
    x = bench.space.snap(np.where(movable, x, at.x))
    conflict = solution.conflict
    return Plan(
        x,
        solution.objective * unit,
        solution.violation,
        solution.least,
        float(solution.multipliers.sum()) * unit,
        _duals(bench, model, at, solution.rows, solution.multipliers * unit, owners),
        None if conflict is None else _duals(bench, model, at, *conflict, owners),
    )


def _duals(bench: Bench, model: Model, at: Evaluation, numbers: Indices, prices: Floats, owners: Indices) -> Duals:
    if not len(numbers):
        return Duals()
    rows = numbers.copy()
    rows[numbers < 0] = owners[-1 - numbers[numbers < 0]]
    rows, position = np.unique(rows, return_inverse=True)
    prices = np.bincount(position, prices).astype(float)
    weights, values = bench.backend.host(bench.xp.stack([pick(model.weights, rows), pick(at.outputs, rows + 1)]))
    return Duals(rows, prices / prices.sum(), prices * weights, values)


def _tabulate_cuts(bench: Bench, model: Model, at: Evaluation, unit: float) -> tuple[Floats, Indices, Floats]:
    """Rows for the constraints' cuts, the rows that they belong to, and the objective's facets."""
    cuts = bench.state.cuts
    outputs = np.array([cut.output for cut in cuts], np.int64)
    table = np.zeros((len(cuts), len(at.x) + 1))
    if cuts:
        weights = bench.xp.concat([like([1 / unit], at.outputs), model.weights])
        actual, weight = bench.backend.host(bench.xp.stack([pick(at.outputs, outputs), pick(weights, outputs)]))
        for i, cut in enumerate(cuts):
            # A cut above the true value shows non-convexity: it is mirrored below, as in bundle methods.
            gap = abs(actual[i] - cut.value - cut.slopes @ (at.x - cut.x))
            if cut.output == 0:
                table[i] = weight[i] * np.r_[-gap, (cut.slopes - model.gradient) * bench.scale]
            else:
                table[i] = weight[i] * np.r_[actual[i] - gap, cut.slopes * bench.scale]
                table[i, 0] += INSIDE
    return table[outputs > 0], outputs[outputs > 0] - 1, table[outputs == 0]


def _rounded(
    bench: Bench, problem: StepProblem, solution: Solution, x: Floats, box: tuple[Floats, Floats], penalty: float
) -> Solution:
    """Fix the integers one by one, solving again for the rest each time. Staying put is the fallback."""
    space, scale = bench.space, bench.scale
    penalty = max(penalty, 2 * float(solution.multipliers.sum()), _LATTICE_PENALTY)
    open_ = space.discrete & (box[1] > box[0])

    def cost(found: Solution) -> float:
        return found.objective + penalty * found.violation

    def fixed(sides: tuple[Floats, Floats], which: Mask, s: Floats) -> tuple[Floats, Floats]:
        return np.where(which, s, sides[0]), np.where(which, s, sides[1])

    staying = problem.solve(*fixed(box, open_, np.zeros(len(x))))
    for _ in range(_BRANCHED):
        target = x + scale * solution.s
        nearest = space.snap(target)
        misfit = np.abs(target - nearest) / scale * open_
        if misfit.max() < 1e-12:
            break
        one = np.arange(len(x)) == misfit.argmax()
        other = space.shifted(nearest, float(np.sign((target - nearest)[one][0])))
        options = [fixed(box, one, (choice - x) / scale) for choice in (nearest, other)]
        solution, box = min(((problem.solve(*sides), sides) for sides in options), key=lambda pair: cost(pair[0]))
        open_ = open_ & ~one
    solution = problem.solve(*fixed(box, open_, (space.snap(x + scale * solution.s) - x) / scale))
    return min(staying, solution, key=cost)
