"""The steps between two rounds of probes. Each evaluation corrects the model, so one round serves several steps."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..._backend import TINY, Mask
from ..common.protocol import Requests
from . import finite_differences
from .merit import FAILED, NEGLIGIBLE_REPAIR, updated_penalty
from .nonsmooth.kinks import KinkDetector
from .subproblem import Step, solve_step
from .trial_step import TrialStep, try_step
from .workspace import Workspace

_BELOW_NOISE = 0.3  # standard errors: a smaller predicted decrease could not be seen
_OVERRULING = 1.5  # standard errors of one value: about one of a difference
_SMALLEST_RADIUS = 1e-11  # near the rounding of x
_FORWARD_RADIUS_FACTOR = 1e3  # on the smallest radius: below that, the bias of forward differences decides the step
_RADII_IN_A_PROBE = 4  # under noise, a step much shorter than a probe shows nothing
_MOST_STEPS = 40  # in one round: enough rejections to shrink the radius to its smallest
_REAL_REPAIR = 1e-6  # least decrease in scaled violation for which a discrete step's cost per unit is meaningful


class Ending(Enum):
    """How the steps of a round ended."""

    MOVED = auto()
    STATIONARY = auto()  # the freshly probed model predicts no decrease
    STUCK = auto()  # the model predicts a decrease, but no step achieves it


@dataclass(frozen=True)
class StepResult:
    """The outcome of one round's steps."""

    ending: Ending
    decrease: float  # decrease in merit
    first_prediction: float  # the decrease that the freshly probed model predicted
    last_step: Step


class StepLoop:
    """The trust-region loop on one model: solve for a step, try it, and accept it or shrink the radius."""

    def __init__(self, work: Workspace, movable: Mask) -> None:
        self._work, self._state, self._movable = work, work.state, movable
        self._hessian = work.state.quasi_newton.matrix  # the steps' updates to it last for this round only
        self._probed_as_inexact = work.state.noise.inexact
        self._kinks = KinkDetector()
        self._moved = False
        self._decrease = 0.0

    def run(self, *, fresh: bool, limit: int = _MOST_STEPS) -> Requests[StepResult]:
        """Take up to `limit` steps. `fresh` means that the model comes straight from probes at the iterate."""
        predictions: list[float] = []
        ending, going_on = Ending.STUCK, True
        while going_on and len(predictions) < limit:
            step = self._next_step()
            violation = self._work.merit.violation(self._work.point).scaled
            predicted = self._state.beta * (violation - step.violation) - step.objective
            predictions.append(predicted)
            if self._is_negligible(step, predicted):
                ending = Ending.STATIONARY if len(predictions) == 1 else Ending.STUCK
                break
            if self._moved and predicted * self._work.requests.spent < self._decrease:
                break  # it promises less than this round's decrease per evaluation, so new probes are better value
            going_on = yield from self._take(step, predicted, fresh=fresh and not self._moved)
        return StepResult(Ending.MOVED if self._moved else ending, self._decrease, predictions[0], step)

    def _next_step(self) -> Step:
        """Solve the step problem, and take beta and the multipliers from it."""
        work, state = self._work, self._state
        box = state.region.box(work.space, work.point, work.scales)
        step = solve_step(work, work.model, self._hessian, work.point, box, self._movable)
        # A step to the integer grid can cost more than its multipliers suggest.
        repair = work.merit.violation(work.point).scaled - step.violation if work.space.has_discrete else 0.0
        needed = max(step.multiplier_sum, step.objective / repair if repair > _REAL_REPAIR else 0.0)
        state.beta = updated_penalty(state.beta, needed, work.merit.objective_scale())
        state.iterate.duals = step.duals
        return step

    def _is_negligible(self, step: Step, predicted: float) -> bool:
        point = self._work.point
        restores_feasibility = not point.feasible and step.min_violation == 0
        return (predicted <= self._least_decrease(step) and not restores_feasibility) or np.array_equal(step.x, point.x)

    def _least_decrease(self, step: Step) -> float:
        work, beta = self._work, self._state.beta
        if self._state.noise.inexact:
            return _BELOW_NOISE * work.merit.standard_error() + work.merit.unwanted_decrease()
        decrease = work.merit.negligible_decrease(work.length(step.x - work.point.x))
        return decrease + beta * (NEGLIGIBLE_REPAIR * step.min_violation) + work.merit.lagrangian_noise()

    def _take(self, step: Step, predicted: float, *, fresh: bool) -> Requests[bool]:
        """Try a step and act on the outcome. Return whether the loop should continue."""
        work, state = self._work, self._state
        before = work.merit(work.point)
        trial = yield from try_step(work, step, predicted, self._hessian, self._movable, fresh=fresh)
        length = work.length(step.x - work.point.x)
        after = FAILED if trial is None else work.merit(trial.point)
        # Wide central probes are more reliable than two noisy values, so only a clear increase overrules them.
        doubt = _OVERRULING * work.merit.standard_error() * (state.noise.replicates > 1 and not self._moved)
        if trial is not None and after < (before.flat, before.value + doubt):
            self._accept(trial, length, before.value - after.value, predicted)
            # Gradients do not carry across a kink, and with spare workers new ones take no longer than a step.
            return after < before and not (state.bundle.kinked or work.spare_workers)
        lost = trial is None or (after.flat and not before.flat)
        if trial is not None and fresh and (yield from self._kinks.cut(work, trial.point, lost=lost)):
            return True  # a null step: the same radius, with a better model
        if state.noise.inexact and not self._probed_as_inexact:
            return False  # the probes were too narrow for the noise that has just been found
        if lost:
            state.obstacles.lost_steps += 1
        elif self._moved:
            state.region.radius = min(state.region.radius, length)
            return False  # the gradients are stale
        if trial is not None and not self._moved:
            self._hessian = trial.hessian
        state.region.after_rejected_step(length)
        return state.region.radius >= self._smallest_radius()

    def _accept(self, trial: TrialStep, length: float, decrease: float, predicted: float) -> None:
        allowance = self._work.merit.standard_error()  # so that noise alone cannot shrink the radius
        ratio = (max(decrease, 0.0) + allowance) / (max(predicted, 0.0) + allowance + TINY)
        self._state.region.after_accepted_step(length, ratio, linear=trial.linear)
        self._state.iterate.point = trial.point
        self._state.iterate.model = trial.model
        self._hessian, self._moved = trial.hessian, True
        self._decrease += max(decrease, 0.0)

    def _smallest_radius(self) -> float:
        work, noise = self._work, self._state.noise
        if not noise.inexact:
            return _SMALLEST_RADIUS if noise.central_differences else _FORWARD_RADIUS_FACTOR * _SMALLEST_RADIUS
        widths = finite_differences.widths(work, work.point.x, central=False) / work.scales
        return float(widths.min(where=work.space.continuous, initial=1.0)) / _RADII_IN_A_PROBE
