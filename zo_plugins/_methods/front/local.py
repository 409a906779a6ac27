"""Local search along a Pareto front: probe around one point, then step on a model of the nearby evaluations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import Floats
from ..._kernels.pareto import additive_epsilon
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..local_model.processes import LocalCoordinates
from ..local_model.subproblem import Scalarization
from .neighbourhood import Neighbourhood
from .snapshot import FrontSnapshot
from .targets import Target, Visits, end_directions, targets

_FIRST_RADIUS, _RADII = 0.25, (1e-4, 1.0)  # in scaled units
_FIRST_CAUTION, _CAUTIONS = 1.0, (0.2, 4.0)  # standard deviations
_REPAIRS = 3  # consecutive steps without a feasible improvement
_WORTH = 0.04  # least predicted improvement for a step into a gap, as a fraction of the gap's sides
_LEAST_DECREASE = 3e-4  # least predicted improvement for a descent, in normalized objectives
_TIE = 1e-8  # in normalized objectives
_BARREN = 2  # consecutive unpromising steps before another strategy gets its turn
_PROBE, _WIDE_PROBE = 0.01, 0.1  # fraction of the radius; or in scaled units, if values are noisy or quantized
_CHOICES = 3  # values probed per categorical variable in one round
_GO_ON = 0.02  # normalized improvement after which the next descent starts where this one ended
_SITES = 16  # probed points that are remembered
_LOOKS = 3  # checks of the indexed constraints before a step; they cost no evaluation
_LEAPS = (0.45, 1.0, 0.2, 0.7, 0.1, 0.3)  # radii of successive leaps
_LEAST_FIRST_RADIUS = 0.04  # a descent may narrow it further


@disposable
@dataclass(frozen=True)
class StepRequest:
    """A step to be taken from an evaluated point."""

    base: int  # its `source_id`
    merit: Scalarization
    radius: float
    descent: bool  # continues while it improves, unlike a step into a gap
    misses: int = 0
    in_gap: bool = False
    leap: bool = False  # ignores the constraints at an end of the front, to look for a disconnected piece


@disposable
@dataclass(frozen=True)
class PendingStep:
    """A step that is waiting for its evaluation."""

    x: Floats
    request: StepRequest
    values: Floats  # predicted objectives
    before: Floats  # objectives at the base point
    violation: float  # at the base point
    length: float


@disposable
@dataclass
class LocalModelSearch:
    """Trust-region search on local models. The radius and the constraint margin adapt to prediction accuracy."""

    radius: float = _FIRST_RADIUS
    caution: float = _FIRST_CAUTION
    queue: list[StepRequest] = field(default_factory=list)
    visits: Visits = field(default_factory=Visits)
    sites: list[list[float]] = field(default_factory=list)  # objectives at the latest probed points
    last: StepRequest | None = None  # state of the latest descent
    decrease: float = 0.0  # its total decrease in merit

    @property
    def first_radius(self) -> float:
        return max(self.radius, _LEAST_FIRST_RADIUS)

    def learn(self, pending: PendingStep, point: Evaluation, view: FrontSnapshot) -> None:
        """Adapt the radius and `caution` to a step's result, and queue any follow-up step."""
        was, merit = replace(pending.request, leap=False), pending.request.merit
        if point.failed:
            shorter = replace(was, radius=pending.length * (0.4 if was.misses else 0.9), misses=was.misses + 1)
            self._follow(shorter, was.descent)  # the first failure may be chance
            return
        before = merit.at(pending.before)
        promised = merit.at(pending.values)
        got = merit.at(point.objective_values)
        if not view.front:
            good = point.violation < 0.7 * pending.violation
            self._adapt(pending.length, good=good)
            base = point.source_id if point.violation < pending.violation else was.base
            self._follow(replace(was, base=base, radius=self.radius, misses=was.misses + 2 * (not good)), True)
            return
        accurate = got - promised <= 0.5 * abs(before - promised)
        if not (was.misses or pending.request.leap):
            if accurate or got > before - 0.1 * abs(before - promised):
                self._adapt(pending.length, good=accurate)
            self.caution = float(np.clip(self.caution * (0.93 if point.feasible else 1.3), *_CAUTIONS))
        ahead = float(additive_epsilon(view.scaling.scaled(point.objective_values)[None], view.scaled)[0])
        if not point.feasible and ahead > 0:
            closing_in = point.violation < 0.1 * pending.violation
            radius = pending.length / 3 ** (was.misses**2)  # the last try only repairs feasibility
            self._follow(replace(was, base=point.source_id, radius=radius, misses=was.misses + (not closing_in)), True)
        elif point.feasible and was.descent and (got < before or pending.violation > 0):
            self.last = replace(was, base=point.source_id, radius=self.radius, misses=0)
            self.decrease += max(before - got, 0.0)
            self._follow(self.last, True)
        else:
            self._follow(replace(was, radius=pending.length / 2, misses=was.misses + 2), was.descent)

    def _adapt(self, length: float, *, good: bool) -> None:
        radius = max(self.radius, min(2 * length, 2 * self.radius)) if good else max(length, self.radius / 2) * 0.7
        self.radius = float(np.clip(radius if good else min(radius, self.radius), *_RADII))

    def _follow(self, request: StepRequest, wanted: bool) -> None:
        if wanted and request.misses <= _REPAIRS:
            self.queue.append(request)

    def follow_up(self, view: FrontSnapshot, rng: np.random.Generator) -> list[PendingStep]:
        """Return the steps for the queued requests, and empty the queue."""
        queue, self.queue = self.queue, []
        known = {point.source_id: point for point in view.complete} if queue else {}
        steps = (self._step(view, each, [known[each.base]], rng) for each in queue if each.base in known)
        return [pending for pending in steps if pending is not None]

    def fill(self, view: FrontSnapshot, rng: np.random.Generator) -> Iterator[tuple[Target, PendingStep | None]]:
        """Yield steps into gaps and past the ends until several in a row are unpromising. Records no visits."""
        barren = 0
        for target in targets(view, self.visits, rng):
            owners = [target.owners[i] for i in rng.permutation(len(target.owners))]
            first = StepRequest(owners[0].source_id, target.merit, self.first_radius, False, in_gap=len(owners) > 1)
            if target.leap:
                first = replace(first, radius=_LEAPS[int(target.visits) % len(_LEAPS)], leap=True)
            pending = self._step(view, first, owners, rng)
            yield target, pending
            barren = 0 if pending else barren + 1
            if barren >= _BARREN:
                return

    def _step(
        self, view: FrontSnapshot, at: StepRequest, around: Sequence[Evaluation], rng: np.random.Generator
    ) -> PendingStep | None:
        base, radius = around[0], max(at.radius, _RADII[0])
        if not view.complete:
            return None
        for _ in range(_LOOKS):
            step = Neighbourhood(view, around, radius).step(at.merit, None if at.leap else self.caution, rng)
            if at.leap or not view.working_set.finds_violations(view.context, step.x):
                break
        if view.front:
            scaled = view.scaling.scaled(step.values)
            ahead = additive_epsilon(scaled[None], view.scaled)[0]
            if len(at.merit.weights) == 1 and base.feasible:  # at an end, small steps may go far or beat outliers
                beaten = (view.scaled - scaled)[(scaled <= view.scaled + _TIE).all(axis=1)].max(initial=0.0)
                ahead = max(ahead, 3 * (at.merit.at(base.objective_values) - at.merit.at(step.values)), beaten)
            worth = ahead > 0 and at.merit.at(step.values) < -_WORTH if at.in_gap else ahead > _LEAST_DECREASE
            if not (worth and step.feasible):
                return None
        if not view.is_new(step.x):
            return None
        return PendingStep(step.x, at, step.values, base.objective_values, base.violation, step.length)

    def open_descent(self, view: FrontSnapshot, rng: np.random.Generator) -> Evaluation:
        """Start a descent and return the point to probe around. Its steps follow in the next iteration."""
        front, points, scaling = view.leaders, view.scaled, view.scaling
        numbers, last = [point.source_id for point in front], self.last
        if last is not None and last.base in numbers and self.decrease > _GO_ON:
            row = numbers.index(last.base)
            at_end = len(last.merit.weights) == 1
            merit = last.merit if at_end else Scalarization.below(front[row].objective_values, scaling.span)
        else:
            sites = scaling.scaled(np.reshape(self.sites, (-1, points.shape[1])))
            far = np.linalg.norm(points[:, None] - sites, axis=2).min(axis=1, initial=1.0)
            row = int(np.argmax((far * rng.uniform(0.8, 1.0, len(far))) * (points <= 1.01).all(axis=1)))
            merit = Scalarization.below(front[row].objective_values, scaling.span)
            for direction in end_directions(points.shape[1]) if len(front) > 1 and self.sites else ():
                if points[row] @ direction < (points @ direction).min() + 1e-3:
                    merit = Scalarization.along(direction, front[row].objective_values, scaling.span)
        self.sites = [*self.sites[1 - _SITES :], front[row].objective_values.tolist()]
        self.radius = self.first_radius
        self.queue.append(StepRequest(numbers[row], merit, self.radius, True))
        self.last, self.decrease = None, 0.0
        return front[row]

    def probes(
        self, view: FrontSnapshot, base: Evaluation, rng: np.random.Generator
    ) -> tuple[Floats, Callable[[int, int], Floats]]:
        """Return probes of the active variables, and a function for substitutes (opposite side, then other widths)."""
        space, x = view.space, base.x
        read = np.ones(len(x), bool) if base.inactive is None else ~base.inactive
        width = _WIDE_PROBE if view.inexact else _PROBE * self.radius
        widths = LocalCoordinates(view.context.problem, x).scales * width
        widths = np.maximum(widths, space.spacing(x)) * rng.choice([-1.0, 1.0], len(x))
        widths = np.where((x + widths > space.upper) | (x + widths < space.lower), -widths, widths)
        points = [space.snap(x + move) for move in np.diag(widths)[space.ordered & read]]
        for i in np.flatnonzero(space.categorical & read):
            moves = space.moves(x, np.arange(len(x)) == i, ())
            points += [space.moved(x, [moves[j]]) for j in rng.permutation(len(moves))[:_CHOICES]]
        points = [each for each in [x] * (base.outputs is None) + points if each is x or view.is_new(each)]

        def substitute(slot: int, k: int) -> Floats:
            move = (points[slot] - x) * (-1) ** k * (1 + 0.3 * (k // 2))
            other = space.snap(x + move * space.ordered)
            return space.snap(x - 0.6 * move * space.ordered) if np.array_equal(other, x) else other

        return np.reshape(points, (-1, len(x))), substitute
