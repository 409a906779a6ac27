"""The steps of one round. A gradient costs d evaluations, so a few dozen more are worth spending on the step."""

from typing import NamedTuple

import numpy as np

from ...._backend import Array, Floats
from ...._problem.evaluation import LARGEST_VALUE, constraints_of
from ...common.protocol import Requests
from ..trust_region import TrustRegion
from .hessian import Hessian
from .model import MET, NormalizedModel
from .noise import Noise
from .sampling import Sampler
from .step_problem import LargeQP
from .working_set import HostPoint, Ranking

ERROR = 4  # standard deviations by which a difference may be off

_NEGLIGIBLE = 1e-9  # decrease in a round, relative to the norm of the objective's gradient
_CURVATURE_WEIGHT = 0.01  # fraction of the curvature that stands in for that norm at an unconstrained optimum
_ROUNDS_TO_COME = 10  # a round must decrease f by `tol` over this, since as many more like it may follow
_LESS_VIOLATED = 1e-4  # relative change in the violation that counts as progress
_TRIALS = 12  # in a round: enough to grow or shrink a step a millionfold
_CORRECTIONS = 8  # second-order corrections per trial
_OVERSHOOT = 0.02  # fraction of the violation by which the first correction aims inside; doubles each time
_CAP = 10.0  # multiplier cap, relative to what the gradient, the curvature and the last round suggest
_SAFETY = 1.5  # beta relative to the largest multiplier: exact from 1 up, but multipliers are only estimates
_LEAST_BETA = 0.01  # relative to the objective's gradient: constraints predicted inactive must cost something too
_ABOUT_RIGHT = 1.2  # ratio of observed to estimated curvature within which no other length is tried
_OVERSHOT = 2.0  # from this ratio up, a step is too long to improve and is not worth correcting
_SOFTEST, _STIFFEST = 0.1, 100.0  # limits on the factor by which one trial may change the Hessian
_ON_EDGE = 1e-12  # relative distance from a side of the box that is only rounding
_GOOD, _GROW = 0.5, 4.0  # a step at the trust region's edge that achieves this fraction grows by this factor


class Trial(NamedTuple):
    """A trial point, with the multipliers and the radius that produced it."""

    at: HostPoint
    violation: float  # summed over the working set, plus the worst of the other constraints
    multipliers: Floats
    radius: float


class Steps:
    """A search along the path of QP solutions, varying the factor on the Hessian and the trust radius."""

    def __init__(
        self,
        sampler: Sampler,
        model: NormalizedModel,
        hessian: Hessian,
        noise: Noise,
        start: HostPoint,
        norms: Array | None,
    ) -> None:
        """Prepare a search. `norms` are all dense constraints' gradient norms, if some are outside the working set."""
        self.sampler, self.model, self.noise = sampler, model, noise
        self._hessian, self._start, self._norms = hessian, start, norms
        self.sigma = noise.of_lagrangian(sampler.working.weights)
        size = model.gradient_norm + _CURVATURE_WEIGHT * float(np.median(hessian.diagonal * model.scales**2))
        unwanted = sampler.context.unwanted_gain(start.point.f) / _ROUNDS_TO_COME
        self.negligible = max(_NEGLIGIBLE * size, ERROR * self.sigma, unwanted)  # decrease in the merit
        self._tripped = Ranking.joined()
        self._multipliers = sampler.working.multipliers * model.norms
        way_in = model.targets(start).max(where=model.nonzero, initial=0.0)
        needed = model.gradient_norm + np.median(hessian.diagonal * model.scales**2) * way_in
        self._cap = _CAP * float(max(needed, self._multipliers.max(initial=0.0)))
        self._beta = 0.0
        self.failures = 0
        self.trials: list[Trial] = []

    def search(self, region: TrustRegion) -> Requests[None]:
        """Try steps from the `origin`, and keep the `best` trial, which is the origin if none improved."""
        model, stiffness = self.model, 1.0
        problem, step = self._solved(region, stiffness)
        origin = self.origin = self.best = self._trial(self._start, region)
        # The model cannot see the cost of regaining feasibility, so a feasible search gets the largest penalty.
        self._beta = max(self._beta, _LEAST_BETA * model.gradient_norm if origin.violation > MET else self._cap)
        for attempt in range(_TRIALS):
            if attempt:
                problem, step = self._solved(region, stiffness)
            curvature, length = float(step @ problem.hessian.times(step)), float(np.abs(step / model.scales).max())
            if not curvature > 0:
                break
            at = yield from self._moved(self._start, step)
            if at is None:
                self.failures += 1
                region.after_rejected_step(length)
                continue
            factor = self._observed_curvature(at, step) / curvature
            predicted = self._linear_decrease(step) - curvature / 2
            if factor < _OVERSHOT and (self._multipliers < self._cap).all():
                at = yield from self._corrected(at, problem)
            self.trials.append(trial := self._trial(at, region))
            if self.decrease(self.best, trial) > 0:
                self.best = trial
                held = self._is_held(step, problem) and self.decrease(origin, trial) > _GOOD * predicted
                if not held and 1 / _ABOUT_RIGHT < factor < _ABOUT_RIGHT:
                    break
                region.widen_to(_GROW * (region.radius if held else length))
            elif self.best is not origin or (predicted < self.negligible and not origin.violation):
                break
            else:
                region.after_rejected_step(length)
                factor = max(factor, 1.0)
            stiffness *= float(np.clip(factor, _SOFTEST, _STIFFEST))
        self.sampler.working.tripped = self._tripped.rows

    @property
    def has_improved(self) -> bool:
        before, after = self.origin.violation, self.best.violation
        if before > MET:  # beta grows for as long as a constraint is violated, so the merit would always fall
            return abs(before - after) > min(_LESS_VIOLATED * before + self.model.margins.sum(), before / 2)
        return self.decrease(self.origin, self.best) > self.negligible or before > after == 0

    def decrease(self, old: Trial, new: Trial) -> float:
        """Return the decrease in the merit `f + beta * violation`."""
        return old.at.point.f - new.at.point.f + self._beta * (old.violation - new.violation)

    def _linear_decrease(self, step: Floats) -> float:
        model = self.model
        left = np.maximum(model.excess(self._start) + model.jacobian @ step, 0.0).sum()
        return float(self._multipliers.max(initial=0.0) * (model.violation(self._start) - left) - model.gradient @ step)

    def _solved(self, region: TrustRegion, stiffness: float) -> tuple[LargeQP, Floats]:
        model, sampler, start = self.model, self.sampler, self._start
        box = self._box(start, *region.box(sampler.context.space, start.point, sampler.scales))
        hessian, caps = self._hessian.scaled(stiffness), np.where(model.nonzero, self._cap, 0.0)
        problem = LargeQP(model.gradient, hessian, model.jacobian, model.targets(start), caps, box)
        step, multipliers = problem.solve(self._multipliers)
        self._multipliers = model.netted(multipliers)
        self._beta = max(self._beta, min(_SAFETY * float(self._multipliers.max(initial=0.0)), self._cap))
        return problem, step

    def _box(self, at: HostPoint, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        x, model = at.point.x, self.model
        return (lower - x)[model.variables] * model.movable, (upper - x)[model.variables] * model.movable

    def _moved(self, at: HostPoint, step: Floats) -> Requests[HostPoint | None]:
        space, x, variables = self.sampler.context.space, at.point.x.copy(), self.model.variables
        x[variables] += step
        for bound, way in zip((space.lower, space.upper), self._box(at, space.lower, space.upper), strict=True):
            reached = variables[np.isclose(step, way, rtol=_ON_EDGE, atol=0) & (step != 0)]
            x[reached] = bound[reached]  # exactly, or the bound would not count as active
        return (yield from self.sampler.candidate(x))

    def _observed_curvature(self, at: HostPoint, step: Floats) -> float:
        """Return the observed curvature along `step`: twice the Lagrangian's height above its tangent."""
        model, binding = self.model, self._multipliers > 0
        changes = constraints_of(at.outputs - self._start.outputs) / model.norms - model.jacobian @ step
        above = at.point.f - self._start.point.f - model.gradient @ step
        return 2 * float(above + self._multipliers[binding] @ changes[binding])

    def _is_held(self, step: Floats, problem: LargeQP) -> bool:
        """Return whether the step is limited by the trust region rather than by the bounds."""
        space = self.sampler.context.space
        sides = zip(problem.box, self._box(self._start, space.lower, space.upper), strict=True)
        return any((np.isclose(step, edge, rtol=_ON_EDGE, atol=0) & (edge != bound)).any() for edge, bound in sides)

    def _corrected(self, at: HostPoint, problem: LargeQP) -> Requests[HostPoint]:
        """Apply second-order corrections: the shortest steps back to feasibility under the model's Jacobian."""
        model, space = self.model, self.sampler.context.space
        for k in range(_CORRECTIONS):
            worst = float(model.excess(at).max(where=model.nonzero, initial=0.0))
            if worst <= 0:
                break
            values, box = model.targets(at, _OVERSHOOT * 2**k * worst), self._box(at, space.lower, space.upper)
            projection = problem._replace(gradient=np.zeros(len(model.variables)), values=values, box=box)
            moved = yield from self._moved(at, projection.solve(np.zeros(len(values)))[0])
            if moved is None or model.violation(moved) >= model.violation(at):
                break
            at = moved
        return at

    def _trial(self, at: HostPoint, region: TrustRegion) -> Trial:
        """Build a trial whose violation includes the constraints outside the working set."""
        model, working, context = self.model, self.sampler.working, self.sampler.context
        point, others = working.others_at(at.point, context)
        typical = model.norms[(working.members >= working.dense) & model.nonzero]
        others = others._replace(distances=others.distances / (np.median(typical) if len(typical) else 1.0))
        if self._norms is not None:
            others = Ranking.joined(others, working.nearest_dense(point, self._norms, context))
        excess = others.distances + model.margins.max(initial=0.0)
        violated = (excess > 0) & ~np.isin(others.rows, working.members)
        self._tripped = Ranking.joined(self._tripped, Ranking(others.rows[violated], excess[violated]))
        violation = model.violation(at) + min(float(excess.max(where=violated, initial=0.0)), LARGEST_VALUE)
        return Trial(HostPoint(point, at.outputs), violation, self._multipliers, region.radius)
