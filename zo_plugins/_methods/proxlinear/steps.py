"""The steps between two rounds of probes. Each evaluation corrects the model, so one round serves several steps."""

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from ..._backend import Floats, Mask
from ..._problem.evaluation import Evaluation
from ..protocol import Requests
from . import kinks, probing
from .bench import INSIDE, Bench, present
from .model import STRETCH, Model, combine, stretched
from .plan import Plan, plan_step

_TOLERANCE = 1e-9  # default `tol`: the predicted gain, over the objective's slope, at which a search has converged
_INFEASIBLE_TOLERANCE = 1e-5  # of a violation that cannot be removed
_SMALLEST_RADIUS = 1e-11
_POOR, _GOOD = 0.25, 0.7  # shares of the predicted gain below which the radius shrinks, and above which it grows
_SHRINK, _GROW, _LEAP = 0.35, 2.5, 10.0  # next radius over the step: rejected, good, and exactly linear
_CORRECTIONS = 4
_CUSHION = 0.2  # a correction overshoots by this share of the error, so that it lands inside
_LONGEST_CHAIN = 40
_LENGTHS = (1.0, 0.6, 0.25, 1.5, 0.1, 0.8, 0.4)  # of a step's variants
_SAFETY = 1.5  # beta over the sum of the multipliers
_LEAST_PENALTY = 0.1  # over the objective's slope: rows that the model thought inactive must cost something too
_LONG_STEP = 0.05  # after one that has paid, the next step can do the correcting
_TO_BOUND = 0.5  # share of the way to a bound that one step may go: functions often blow up there, like 1 / x
_NEAR_BOUND = 0.03  # from this close, it may go all the way


class Ending(Enum):
    MOVED = "moved"
    STATIONARY = "stationary"  # the probes' own model sees nothing to gain
    STUCK = "stuck"  # it does, but no step delivers


@dataclass(frozen=True)
class Trial:
    point: Evaluation
    model: Model  # carried to that point
    curvature: Floats
    linear: bool  # whether the first step went just as predicted


class Chain:
    def __init__(self, bench: Bench, movable: Mask) -> None:
        self.bench, self.state, self.movable = bench, bench.state, movable
        self.gain = 0.0
        self.promise = 0.0  # what the probes' own model predicted
        self.last: Plan | None = None
        self._curvature = present(bench.state.curvature)

    def run(self, *, fresh: bool, limit: int = _LONGEST_CHAIN) -> Requests[Ending]:
        bench, state = self.bench, self.state
        moved, rejected = False, kinks.Rejections()
        smooth = state.noise is None
        for attempt in range(limit):
            plan = self._plan()
            predicted = self._predicted(plan)
            self.promise = self.promise if attempt else predicted
            mending = state.centre.max_constraint > 0 and plan.least == 0
            if (predicted <= self._negligible(plan) and not mending) or np.array_equal(plan.x, state.centre.x):
                return Ending.MOVED if moved else Ending.STUCK if attempt else Ending.STATIONARY
            if moved and predicted * bench.spent < self.gain:
                break  # it promises less than this round has gained per evaluation, so new probes are the better buy
            before = bench.merit(state.centre)
            trial = yield from self._attempt(plan, predicted, fresh=fresh and not moved)
            length = bench.length(plan.x - state.centre.x)
            after = bench.merit(trial.point) if trial else (True, np.inf)
            if trial and after < before:
                self._accept(trial, length, before[1] - after[1], predicted)
                moved = True
                if state.kinked or state.crowded:
                    break
                continue
            walled = trial is None or after[0] > before[0]
            if trial and fresh and not moved and (yield from rejected.explain(bench, trial.point, walled)):
                continue
            if smooth and state.noise is not None:
                break  # the probes were too narrow for what has just been found
            state.walls += walled
            if moved and not walled:
                state.radius = min(state.radius, length)
                break  # the slopes have gone stale
            self._curvature = trial.curvature if trial and not moved else self._curvature
            state.radius = _SHRINK * min(length, state.radius)
            if state.radius < self._smallest_radius():
                break
        return Ending.MOVED if moved else Ending.STUCK

    def _box(self) -> tuple[Floats, Floats]:
        space, x, reach = self.bench.space, self.state.centre.x, self.state.radius * self.bench.scale
        if self.state.centre.max_constraint > 0 and space.has_lattice:  # it may take a whole step to become feasible
            reach = np.maximum(reach, space.spacing(x))
        down = up = reach
        if self.state.radius < 1:  # the full radius has been earned by a model that proved right
            near = np.where(space.continuous, _NEAR_BOUND * self.bench.scale, np.inf)
            down = np.minimum(reach, np.maximum(_TO_BOUND * (x - space.lower), near))
            up = np.minimum(reach, np.maximum(_TO_BOUND * (space.upper - x), near))
        return space.clip(x - down), space.clip(x + up)

    def _plan(self) -> Plan:
        bench, state = self.bench, self.state
        plan = plan_step(bench, bench.model, state.centre, self._box(), movable=self.movable, curvature=self._curvature)
        # A step to a lattice point can cost more than its multipliers say.
        mended = bench.violation(state.centre)[1] - plan.violation if bench.space.has_lattice else 0.0
        price = max(plan.price, plan.objective / mended if mended > 1e-6 else 0.0)
        needed = max(_SAFETY * price, _LEAST_PENALTY * bench.slope())
        state.penalty = max(needed, (needed + min(state.penalty, 100 * needed)) / 2)
        state.duals, self.last = plan.duals, plan
        return plan

    def _predicted(self, plan: Plan) -> float:
        return self.state.penalty * (self.bench.violation(self.state.centre)[1] - plan.violation) - plan.objective

    def _negligible(self, plan: Plan) -> float:
        bench, state = self.bench, self.state
        if state.noise is not None:
            return 0.3 * bench.blur() / math.sqrt(bench.repeats)
        tolerance = bench.context.tol or _TOLERANCE
        progress = abs(state.first_value - state.centre.f)
        unit = max(bench.slope(), state.penalty if state.centre.max_constraint > 0 else 0.0)
        hopeless = _INFEASIBLE_TOLERANCE * state.penalty * plan.least
        return tolerance * unit + math.pow(tolerance, 2.5) * progress + hopeless + bench.blur()

    def _smallest_radius(self) -> float:
        if self.state.noise is None:
            return _SMALLEST_RADIUS if self.state.level else 1e3 * _SMALLEST_RADIUS
        width = probing.widths(self.bench, self.state.centre.x, central=False) / self.bench.scale
        return float(width.min(where=self.bench.space.continuous, initial=1.0)) / 4

    def _accept(self, trial: Trial, length: float, gain: float, predicted: float) -> None:
        bench, state = self.bench, self.state
        allowance = bench.blur() / bench.repeats**0.5
        ratio = (gain + allowance) / (max(predicted, 0.0) + allowance + 1e-300)
        if ratio > _GOOD:
            state.radius = max(state.radius, min(1.0, (_LEAP if trial.linear else _GROW) * length))
        elif ratio < _POOR:
            state.radius = length / 2
        self.gain += max(gain, 0.0)
        state.centre, state.model, self._curvature = trial.point, trial.model, trial.curvature

    def _attempt(self, plan: Plan, predicted: float, *, fresh: bool) -> Requests[Trial | None]:
        """Evaluate a step, then bring it back to the constraints with the same slopes and the new exact values."""
        bench, state = self.bench, self.state
        centre, box, length = state.centre, self._box(), bench.length(plan.x - state.centre.x)
        point = yield from self._evaluate(centre, plan.x)
        if point is None:
            return None
        trial = self._carry(Trial(centre, bench.model, self._curvature, False), point, fresh=fresh)
        error = bench.model.error(centre, point)
        for _ in range(_CORRECTIONS):
            blocked, violation = bench.violation(trial.point)
            gain = bench.merit(centre)[1] - bench.merit(trial.point)[1]
            feasible = trial.point.max_constraint <= 0 and (state.noise is None or gain > 0.5 * predicted)
            if blocked or feasible or violation <= plan.violation * 1.1 + INSIDE or (state.crowded and gain > 0):
                break
            if gain > 0.5 * predicted and (plan.least > 0 or length > _LONG_STEP):
                break
            share = _CUSHION * min(1.0, 10 * length)
            movable = self.movable & bench.space.continuous
            for cushion in (share * bench.xp.abs(error[1:]), None):
                fix = plan_step(
                    bench, trial.model, trial.point, box, movable=movable, cushion=cushion, curvature=trial.curvature
                )
                if fix.least == 0:  # else the cushion has closed a thin gap, such as an equality's
                    break
            if np.array_equal(fix.x, trial.point.x):
                break
            point = yield from self._evaluate(trial.point, fix.x)
            if point is None or bench.merit(point) >= bench.merit(trial.point):
                break
            error = trial.model.error(trial.point, point)
            trial = self._carry(trial, point, fresh=False)
        return trial

    def _evaluate(self, start: Evaluation, x: Floats) -> Requests[Evaluation | None]:
        bench = self.bench

        def variant(_: int, k: int) -> Floats:
            share = _LENGTHS[k % len(_LENGTHS)] * 0.93 ** (k // len(_LENGTHS))
            return bench.space.snap(start.x + share * (x - start.x))

        def ahead() -> Floats:
            return probing.place(bench, x, probing.axis_moves(bench, x, probing.axes(bench, start)))

        smooth = self.state.noise is None
        (found,) = yield from bench.ask(x[None], variant, patience=2, candidate=True, ahead=ahead if smooth else None)
        if not found:
            return None
        point = yield from bench.repeated(min(found, key=bench.merit) if len(found) > 1 else found[0])
        bench.offer(point)
        return point

    def _carry(self, trial: Trial, point: Evaluation, *, fresh: bool) -> Trial:
        """The model at `point`, from its error there.

        Just after the probes that error is curvature, which changes the slope by twice the secant's correction.
        Across the step, B says how the Lagrangian's gradient has turned.
        """
        bench, state = self.bench, self.state
        step, scale = point.x - trial.point.x, bench.scale
        squared = float(np.sum((step / scale) ** 2))
        if squared == 0 or state.kinked:
            return replace(trial, point=point)
        error, curvature, linear = trial.model.error(trial.point, point), trial.curvature, trial.linear
        # A step shorter than the probes says less about the slopes than they did.
        width = probing.widths(bench, trial.point.x, central=False) / scale * bench.space.continuous
        trust = squared / (squared + float(width.max()) ** 2)
        direction = step / scale**2 / squared
        if fresh:
            bend = 2 * float(bench.backend.host(combine(error, state.duals.rows, state.duals.multipliers)))
            expected, doubt = float(step @ curvature @ step), 4 * bench.blur()
            worst = bench.backend.maximum(bench.xp.abs(error[1:]) * trial.model.weights)
            linear = max(worst, abs(bend) / bench.slope()) < 1e-6 * squared**0.5
            ratio = float(np.clip((bend + doubt) / (expected + doubt), *STRETCH))
            curvature = curvature * 1e-4 if linear else stretched(curvature, step, ratio)
        turn = curvature @ step
        factor = 2.0 if fresh else 1.0
        turn = turn - direction * float(step @ turn) * factor / 2
        return Trial(
            point, trial.model.corrected(factor * trust * direction, error, turn, bench.backend), curvature, linear
        )
