"""Verify convergence with real evaluations at several step lengths, without trusting the Hessian estimate."""

import numpy as np
from scipy.linalg import null_space

from ...._backend import TINY, Floats, pick
from ...._problem.evaluation import Evaluation
from ...common.protocol import Requests
from ..finite_differences import moves_along, widths
from ..known import equality_rows
from ..merit import NEGLIGIBLE_REPAIR
from ..restoration import restore
from ..state import Event
from ..subproblem import solve_step
from ..workspace import Workspace

# In scaled units. A decrease between two lengths shows at the shorter one, with at least 1/15 of its size.
_LENGTHS = 0.3 / 30.0 ** np.arange(5)
_BEYOND = 0.3 * 30.0 ** np.arange(1, 6)  # without bounds, for as long as each is better than the last
_BLIND_LENGTHS = (0.02, -0.02, 0.3, -0.3)  # along a variable whose derivatives are all zero
_STANDS_OUT = 3  # times a negligible decrease, so that a search is not reopened for one that it would not take
_NOISE_ALLOWANCE = 3  # standard errors of one value: about two of a difference
_RESTORATIONS = 3

_CURVATURE_MOVE = 3e-3  # in scaled units: far above rounding, and short enough for a parabola
_BALANCED = 2e-4  # fraction of the objective's scale: the most that f can fall per scaled unit at a balanced point
_FLAT = 1e-6  # the same as a fraction of f itself, where no constraint is active
_AS_BELIEVED, _WELL_CONDITIONED = 3.0, 1e3  # a Hessian this accurate and this well conditioned hides no valley
_MOST_CROSSED = 12  # free directions, up to which their cross terms are measured too: 66 more evaluations
_CURVATURE_NOISE = 2  # standard deviations of one value: that of a second difference
_SOFTER = 5  # factor by which curvature must have been overestimated for wider probes to be worth their cost
_WIDE_ENOUGH = 0.1  # in scaled units: such moves cannot grow much
_SOFTEST = 1e-12  # fraction of the largest curvature: anything smaller is rounding


def seek_descent(work: Workspace) -> Requests[Event | None]:
    """Try steepest descent at lengths over six orders of magnitude, then the variables with zero derivatives."""
    found = []
    for length in _LENGTHS:
        found.append((yield from _try_length(work, length)))
    for length in _BEYOND if not work.space.boxed.all() else ():
        if found[0] is not None or _steepest_step(work, length / 30) is None:
            farther = yield from _try_length(work, length)
            if found[0] is not None and (farther is None or _score(work, farther) >= _score(work, found[0])):
                break
            found[0] = farther
    best = min(filter(None, found), key=lambda point: _score(work, point), default=None)
    best = best or (yield from _along_flat_variables(work))
    if best is None:
        return None
    length = work.length(best.x - work.point.x)
    work.state.iterate.point = best
    work.state.region.radius = min(length, _LENGTHS[0])
    return Event.REFUTED


def _steepest_step(work: Workspace, length: float) -> Floats | None:
    """Return the linear model's best point at this distance along the active constraints, if it is promising."""
    space, point, scales = work.space, work.point, work.scales
    box = space.clip(point.x - length * scales), space.clip(point.x + length * scales)
    derivative = float(np.abs(_residual(work) * scales).max()) or work.merit.objective_scale()
    step = solve_step(work, work.model, np.diag(derivative / length / scales**2), point, box, work.free())
    if _is_outside(work):
        promising = work.merit.violation(point).scaled - step.violation > _least_repair(work)
    else:
        promising = -2 * step.objective > _least_decrease(work, length)
    return step.x if promising and not np.array_equal(step.x, point.x) else None


def _try_length(work: Workspace, length: float) -> Requests[Evaluation | None]:
    x = _steepest_step(work, length)
    point = None if x is None else (yield from work.requests.candidate_at(x))
    if point is None:
        return None
    # A step along a curved constraint leaves it. The Lagrangian predicts whether a decrease survives restoration.
    left = not (_is_outside(work) or point.feasible or work.merit.violation(point).flat)
    change = work.lagrangian(point.outputs - work.point.outputs)
    if left and change < -_least_decrease(work, length) and not _is_better(work, point):
        point = yield from restore(work, point, _RESTORATIONS)
    return (yield from _if_better(work, point))


def _along_flat_variables(work: Workspace) -> Requests[Evaluation | None]:
    """Try long moves of zero-derivative variables, which may act in steps, past a threshold or in a product with 0."""
    space, x, jacobian = work.space, work.point.x, work.model.jacobian
    flat = work.free() & (work.backend.host(work.xp.max(work.xp.abs(jacobian), axis=1)) == 0)
    together = flat if work.model.gradient.any() else work.free()
    directions = np.unique(np.r_[np.eye(len(x))[flat], together[None]], axis=0) * work.scales
    for length in _BLIND_LENGTHS:
        points = space.clip(x + length * directions)
        points = points[(points != x).any(axis=1)]
        found = yield from work.requests.successes(points, max_failures=1)
        best = min(found, key=lambda point: _score(work, point), default=None)
        if best is not None and (best := (yield from _if_better(work, best))):
            return best
    return None


def _if_better(work: Workspace, point: Evaluation) -> Requests[Evaluation | None]:
    """Return `point` if it is better. Under noise, judge by fresh replications to avoid selection bias."""
    if work.state.noise.random and _score(work, point) < _score(work, work.point):
        point = yield from work.requests.replicate(point, afresh=True)
    work.state.noise.keep_if_surely_feasible(point, work.backend)
    return point if _is_better(work, point) else None


def _is_better(work: Workspace, point: Evaluation) -> bool:
    (flat, new), (was_flat, old) = _score(work, point), _score(work, work.point)
    margin = _least_repair(work)
    if not _is_outside(work):
        margin = _least_decrease(work, work.length(point.x - work.point.x))
    return (flat, new + margin) < (was_flat, old)


def _score(work: Workspace, point: Evaluation) -> tuple[bool, float]:
    """Return the merit, or the violation alone if no feasible point is known."""
    return work.merit.violation(point) if _is_outside(work) else work.merit(point)


def _is_outside(work: Workspace) -> bool:
    return not work.point.feasible and work.state.noise.surely_feasible(work.point) is None


def _least_decrease(work: Workspace, length: float) -> float:
    return _STANDS_OUT * work.merit.negligible_decrease(length) + _NOISE_ALLOWANCE * work.merit.standard_error()


def _least_repair(work: Workspace) -> float:
    return _STANDS_OUT * NEGLIGIBLE_REPAIR * work.merit.violation(work.point).scaled


def _residual(work: Workspace) -> Floats:
    """Return the Lagrangian's gradient, with 0 for the variables that are not free to follow it."""
    gradient = work.lagrangian(work.model.jacobian)
    return np.where(work.free() & ~work.space.held(work.point.x, gradient), gradient, 0.0)


def is_balanced(work: Workspace) -> bool:
    """Return whether the Lagrangian's gradient is so small that f could barely decrease even without curvature."""
    scales, central = work.scales, work.state.noise.central_differences
    bias = 0.0 if central else np.diag(work.state.quasi_newton.matrix) * widths(work, work.point.x, central=False)
    rounding = work.merit.lagrangian_noise() / (widths(work, work.point.x, central=central) + TINY)
    doubt = (np.abs(_residual(work)) + bias + rounding) * scales * work.free()
    return work.point.feasible and bool(np.linalg.norm(doubt) < _BALANCED * work.merit.objective_scale())


def measure_curvature(work: Workspace) -> Requests[Event | None]:
    """Measure the reduced Hessian of the Lagrangian, and adopt it if its Newton step would decrease f.

    In a narrow valley steepest descent fails, and a Hessian that is too large along the floor predicts no decrease.
    """
    scales, quasi_newton, inexact = work.scales, work.state.quasi_newton, work.state.noise.inexact
    believed, axes = _principal_axes(work)
    gradient = axes @ (_residual(work) * scales)
    if not len(axes) or (not inexact and (is_balanced(work) or np.linalg.norm(gradient) <= _FLAT * abs(work.point.f))):
        return None
    moves = moves_along(work, axes, believed) / scales / (1 + (len(axes) > 1)) if inexact else _CURVATURE_MOVE * axes
    measured = yield from _second_differences(work, moves, believed)
    if measured is None:
        return None
    # In units of the moves, every entry has the same error.
    curvatures, turn = np.linalg.eigh(measured)
    floor = _SOFTEST * np.abs(curvatures).max() + _CURVATURE_NOISE * work.merit.lagrangian_noise() + TINY
    lengths = np.linalg.norm(moves, axis=1)
    curvature = (turn * np.maximum(np.abs(curvatures), floor)) @ turn.T / np.outer(lengths, lengths)
    step = -np.linalg.solve(curvature, gradient)
    decrease = -gradient @ step / 2
    # Under noise the gradient is only as good as its probes, which a smaller Hessian will widen.
    softer = inexact and _SOFTER * np.linalg.eigvalsh(curvature / np.sqrt(np.outer(believed, believed)))[0] < 1
    may_widen = softer and lengths.min() < _WIDE_ENOUGH
    if decrease <= _least_decrease(work, float(np.abs(step @ axes).max())) and not may_widen:
        return None
    quasi_newton.adopt_curvature(axes, curvature, scales)
    return Event.CURVATURE_MEASURED


def _second_differences(work: Workspace, moves: Floats, believed: Floats) -> Requests[Floats | None]:
    """Return `moves @ H @ moves.T`, where H is the Lagrangian's Hessian in scaled units.

    Off-diagonal terms are left at 0 if they would cost too much, or if the diagonal confirms the estimate.
    """
    own = yield from _above_tangent(work, moves)
    if own is None:
        return None
    ratios = np.abs(2 * own / np.sum(moves**2, axis=1) / believed) + TINY
    plausible = np.abs(np.log(ratios)).max() < np.log(_AS_BELIEVED) and believed[-1] < _WELL_CONDITIONED * believed[0]
    found, (i, j) = np.diag(2 * own), np.triu_indices(len(moves), 1)
    if len(i) and len(moves) <= _MOST_CROSSED and (work.state.noise.random or not plausible):
        both = yield from _above_tangent(work, moves[i] + moves[j])
        if both is None:
            return None
        found[i, j] = found[j, i] = both - own[i] - own[j]
    return found


def _above_tangent(work: Workspace, moves: Floats) -> Requests[Floats | None]:
    """Return how far the Lagrangian lies above its tangent after each move."""
    gradient, x = _residual(work), work.point.x
    points = yield from work.requests.successes(work.space.clip(x + moves * work.scales))
    heights = np.array([work.lagrangian(p.outputs - work.point.outputs) - gradient @ (p.x - x) for p in points])
    return heights if len(points) == len(moves) else None


def _principal_axes(work: Workspace) -> tuple[Floats, Floats]:
    """Return the scaled Hessian's eigenvalues and axes, tangent to the active constraints and away from bounds."""
    space, x, scales, rows = work.space, work.point.x, work.scales, work.state.iterate.duals.rows
    rows = np.union1d(rows, equality_rows(work))
    reach = 2 * _CURVATURE_MOVE * scales
    free = work.free() & (x - reach >= space.lower) & (x + reach <= space.upper)
    normals = work.backend.host(work.model.gradients(rows) * pick(work.model.scaling, rows)).T * scales
    basis = np.eye(len(x))[:, free]
    if len(rows) and free.any():
        basis = basis @ null_space(normals[:, free])
    curvature, turn = np.linalg.eigh(basis.T @ (work.state.quasi_newton.matrix * np.outer(scales, scales)) @ basis)
    return np.maximum(curvature, TINY), (basis @ turn).T
