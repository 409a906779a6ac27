"""Try one step: evaluate it, update the model there, and apply second-order corrections."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend import Array, Floats, Mask
from ..._problem.evaluation import Evaluation, constraints_of
from ..common.protocol import Requests
from . import finite_differences
from .hessian import STRETCH, stretched
from .linear_model import LinearModel
from .outliers import screen_decrease
from .restoration import spare_points
from .subproblem import Box, Step, solve_step
from .workspace import Workspace

_LENGTHS = (1.0, 0.6, 0.25, 1.5, 0.1, 0.8, 0.4)  # factors on a step for its substitutes: a line search
_NEXT_LENGTHS = 0.93  # shrinks them each time that they are used up, so that no point comes twice
_MAX_FAILURES = 2  # the step and a shorter one; after that the radius shrinks
_CORRECTIONS = 4  # each cuts the violation by about the step's length, so more would seldom be needed
_CUSHION = 0.2  # a correction overshoots by this fraction of the error, so that it lands inside
_CUSHION_FADING = 10  # for steps shorter than 1 / this, the fraction falls with the length, as the next error does
_AS_PREDICTED = 1.1  # a violation within this factor of the prediction needs no correction
_GOOD_RATIO = 0.5  # fraction of the predicted decrease at which a step is good as it is
_LONG_STEP = 0.05  # after a longer step that is good, the next step can do the correcting
_LINEAR = 1e-6  # scaled error per unit length below which the outputs are linear: ten times a probe's error
_LINEAR_HESSIAN = 1e-4  # factor on the Hessian then, so that the next step is the linear program's
_NOISE_ALLOWANCE = 4  # standard deviations of a measured curvature: twice an error made of two values


@dataclass(frozen=True)
class TrialStep:
    """A point that a step has reached, with the model as it would be there."""

    point: Evaluation
    model: LinearModel
    hessian: Floats
    linear: bool = False  # whether the first step went just as predicted


def try_step(
    work: Workspace, step: Step, predicted: float, hessian: Floats, movable: Mask, *, fresh: bool
) -> Requests[TrialStep | None]:
    """Return the trial, or None if it fails. `fresh` means that the model comes straight from probes at the iterate."""
    start, merit = TrialStep(work.point, work.model, hessian), work.merit
    box, length = work.state.region.box(work.space, start.point, work.scales), work.length(step.x - start.point.x)
    point = yield from _evaluate(work, start.point, step.x)
    if point is None:
        return None
    trial, error = _carry_model(work, start, point, fresh=fresh)
    for _ in range(_CORRECTIONS):
        if not _needs_correction(work, step, predicted, trial.point, length):
            break
        x = _second_order_correction(work, trial, error, box, movable & work.space.continuous, length)
        if np.array_equal(x, trial.point.x):
            break
        point = yield from _evaluate(work, trial.point, x)
        if point is None or merit(point) >= merit(trial.point):
            break
        trial, error = _carry_model(work, trial, point, fresh=False)
    return trial


def _needs_correction(work: Workspace, step: Step, predicted: float, point: Evaluation, length: float) -> bool:
    state, violation = work.state, work.merit.violation(point)
    decrease = work.merit(work.point).value - work.merit(point).value
    good = decrease > _GOOD_RATIO * predicted
    if violation.flat or violation.scaled <= step.violation * _AS_PREDICTED + work.merit.inside():
        return False  # gradients cannot help, or there is nothing to correct
    if point.feasible and (good or not state.noise.inexact):
        return False  # only a margin is missed
    if work.spare_workers and decrease > 0:
        return False  # new probes take no longer
    return not (good and (step.min_violation > 0 or length > _LONG_STEP))


def _second_order_correction(
    work: Workspace, trial: TrialStep, error: Array, box: Box, movable: Mask, length: float
) -> Floats:
    """Solve the step QP again from the trial point, with the updated Jacobian and the values measured there."""
    cushion = _CUSHION * min(1.0, _CUSHION_FADING * length) * work.xp.abs(constraints_of(error))
    step = solve_step(work, trial.model, trial.hessian, trial.point, box, movable, cushion)
    if step.min_violation != 0:  # the cushion may have closed a thin gap, such as an equality's
        step = solve_step(work, trial.model, trial.hessian, trial.point, box, movable)
    return step.x


def _evaluate(work: Workspace, start: Evaluation, x: Floats) -> Requests[Evaluation | None]:
    space, noise, known = work.space, work.state.noise, work.known
    if known is not None and space.has_discrete and (near := known.nearest(x, anchor=start.x)) is not None:
        x = near

    def substitute(_: int, k: int) -> Floats:
        share = _LENGTHS[k % len(_LENGTHS)] * _NEXT_LENGTHS ** (k // len(_LENGTHS))
        return space.snap(start.x + share * (x - start.x))

    speculative = spare_points(work, x)
    results = yield from work.requests.ask(x[None], substitute, _MAX_FAILURES, candidate=True, speculative=speculative)
    if not (found := results.by_slot[0]):
        return None
    point = yield from screen_decrease(work, min(found, key=work.merit) if len(found) > 1 else found[0])
    point = yield from work.requests.replicate(point)
    noise.keep_if_surely_feasible(point, work.backend)
    return point


def _carry_model(work: Workspace, start: TrialStep, point: Evaluation, *, fresh: bool) -> tuple[TrialStep, Array]:
    """Return the model at `point` by Broyden's update, and its error there before the update.

    With s the move and u = s / |s|^2 in scaled units, add `factor * trust * error * u` to each output's gradient.
    The factor is 1 for a secant. Just after the probes it is 2: the error is then curvature, and a parabola's
    derivative changes by twice its secant's. The objective's gradient also gets `hessian @ s`, less the part along
    the step that the error has supplied, since that is how the Lagrangian's gradient turns.
    """
    move, scales, error = point.x - start.point.x, work.scales, start.model.error(start.point, point)
    squared = float(np.sum((move / scales) ** 2))
    if squared == 0 or work.state.bundle.kinked:
        return replace(start, point=point), error
    # A step shorter than the probes says less about the gradients than they did.
    widths = finite_differences.widths(work, start.point.x, central=False) / scales * work.space.continuous
    trust = squared / (squared + float(widths.max()) ** 2)
    if fresh:
        start = _with_curvature_along(work, start, move, error, squared**0.5)
    direction, factor = move / scales**2 / squared, 2.0 if fresh else 1.0
    turn = start.hessian @ move
    turn = turn - direction * float(move @ turn) * factor / 2
    model = start.model.broyden_update(factor * trust * direction, error, turn, work.backend)
    return replace(start, point=point, model=model), error


def _with_curvature_along(work: Workspace, start: TrialStep, move: Floats, error: Array, length: float) -> TrialStep:
    """Fit the Hessian along `move` to the error of a fresh model, which is half of the curvature there."""
    curvature = 2 * float(work.lagrangian(error))
    constraint_error = work.backend.maximum(work.xp.abs(constraints_of(error)) * start.model.scaling)
    if max(constraint_error, abs(curvature) / work.merit.objective_scale()) < _LINEAR * length:
        return replace(start, hessian=start.hessian * _LINEAR_HESSIAN, linear=True)
    expected, doubt = float(move @ start.hessian @ move), _NOISE_ALLOWANCE * work.merit.lagrangian_noise()
    factor = float(np.clip((curvature + doubt) / (expected + doubt), *STRETCH))
    return replace(start, hessian=stretched(start.hessian, move, factor), linear=False)
