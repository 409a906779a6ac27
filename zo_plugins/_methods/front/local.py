"""The local search along a front: probes around one point, and steps on what all the points nearby have shown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import Floats
from ..._kernels.pareto import additive_epsilon
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from .coordinates import LocalCoordinates
from .neighbourhood import Neighbourhood
from .snapshot import FrontSnapshot
from .targets import Scalarization, Target, Visits, end_directions, targets
from .working_set import FrontWorkingSet

_FIRST_RADIUS, _RADII = 0.25, (1e-4, 1.0)  # over the scales
_FIRST_CAUTION, _CAUTIONS = 1.0, (0.2, 4.0)  # standard deviations
_REPAIRS = 3  # steps in a row without a feasible gain
_WORTH = 0.04  # of a gap's sides: a step that promises less is not taken
_LEAST_GAIN = 3e-4  # in the frame, for a descent
_TIE = 1e-8  # in the frame
_BARREN = 2  # steps in a row that promise nothing, after which another arm gets the turn
_PROBE, _WIDE_PROBE = 0.01, 0.1  # of the radius on smooth values, and of the scales on rough ones
_CHOICES = 3  # of a category, in one round of probes
_GO_ON = 0.02  # in the frame: after a descent that has gained so much, the next begins where it ended
_SITES = 16
_LOOKS = 3  # at the indexed constraints, which needs no evaluation, before a step is taken
_LEAPS = (0.45, 1.0, 0.2, 0.7, 0.1, 0.3)  # their radii in turn
_LEAST_FIRST_RADIUS = 0.04  # a descent may narrow it further


@disposable
@dataclass(frozen=True)
class StepRequest:
    """A step to be taken from an evaluated point."""

    base: int  # its `source_id`
    aim: Scalarization
    radius: float
    descent: bool  # whether it goes on for as long as it gains, unlike a step into a gap
    misses: int = 0
    in_gap: bool = False
    leap: bool = False  # over the constraints at an end, in the hope of a further piece of the front


@disposable
@dataclass(frozen=True)
class PendingStep:
    """A step that has been handed out."""

    x: Floats
    lead: StepRequest
    values: Floats  # as predicted
    before: Floats  # at the base
    violation: float  # likewise
    length: float


@disposable
@dataclass
class LocalModelSearch:
    """The radius and the caution follow how well the last steps were predicted."""

    radius: float = _FIRST_RADIUS
    caution: float = _FIRST_CAUTION
    leads: list[StepRequest] = field(default_factory=list)
    visits: Visits = field(default_factory=Visits)
    sites: list[list[float]] = field(default_factory=list)  # the values where the latest probes were made
    last: StepRequest | None = None  # where the latest descent stands
    gained: float = 0.0  # by it

    @property
    def first_radius(self) -> float:
        return max(self.radius, _LEAST_FIRST_RADIUS)

    def learn(self, pending: PendingStep, point: Evaluation, scene: FrontSnapshot) -> None:
        """From the result of a step."""
        was, aim = replace(pending.lead, leap=False), pending.lead.aim
        if point.failed:
            shorter = replace(was, radius=pending.length * (0.4 if was.misses else 0.9), misses=was.misses + 1)
            self._follow(shorter, was.descent)  # the first failure may be chance
            return
        before, promised, got = (
            aim.merit(values) for values in (pending.before, pending.values, point.objective_values)
        )
        if not scene.front:
            good = point.violation < 0.7 * pending.violation
            self._adapt(pending.length, good=good)
            base = point.source_id if point.violation < pending.violation else was.base
            self._follow(replace(was, base=base, radius=self.radius, misses=was.misses + 2 * (not good)), True)
            return
        accurate = got - promised <= 0.5 * abs(before - promised)
        if not (was.misses or pending.lead.leap):
            if accurate or got > before - 0.1 * abs(before - promised):
                self._adapt(pending.length, good=accurate)
            self.caution = float(np.clip(self.caution * (0.93 if point.feasible else 1.3), *_CAUTIONS))
        ahead = float(additive_epsilon(scene.frame.scaled(point.objective_values)[None], scene.scaled)[0])
        if not point.feasible and ahead > 0:
            closing_in = point.violation < 0.1 * pending.violation
            radius = pending.length / 3 ** (was.misses**2)  # the last try does little but mend
            self._follow(replace(was, base=point.source_id, radius=radius, misses=was.misses + (not closing_in)), True)
        elif point.feasible and was.descent and (got < before or pending.violation > 0):
            self.last = replace(was, base=point.source_id, radius=self.radius, misses=0)
            self.gained += max(before - got, 0.0)
            self._follow(self.last, True)
        else:
            self._follow(replace(was, radius=pending.length / 2, misses=was.misses + 2), was.descent)

    def _adapt(self, length: float, *, good: bool) -> None:
        radius = max(self.radius, min(2 * length, 2 * self.radius)) if good else max(length, self.radius / 2) * 0.7
        self.radius = float(np.clip(radius if good else min(radius, self.radius), *_RADII))

    def _follow(self, next_lead: StepRequest, wanted: bool) -> None:
        if wanted and next_lead.misses <= _REPAIRS:
            self.leads.append(next_lead)

    def follow_up(self, scene: FrontSnapshot, indexed: FrontWorkingSet, rng: np.random.Generator) -> list[PendingStep]:
        """The steps that the last results call for."""
        leads, self.leads = self.leads, []
        known = {point.source_id: point for point in scene.whole} if leads else {}
        steps = (self._step(scene, each, [known[each.base]], indexed, rng) for each in leads if each.base in known)
        return [pending for pending in steps if pending is not None]

    def fill(
        self, scene: FrontSnapshot, indexed: FrontWorkingSet, rng: np.random.Generator
    ) -> Iterator[tuple[Target, PendingStep | None]]:
        """Steps into the gaps and beyond the ends, until several in a row promise nothing. It changes nothing."""
        barren = 0
        for target in targets(scene, self.visits, rng):
            owners = [target.owners[i] for i in rng.permutation(len(target.owners))]
            first = StepRequest(owners[0].source_id, target.aim, self.first_radius, False, in_gap=len(owners) > 1)
            if target.leap:
                first = replace(first, radius=_LEAPS[int(target.visits) % len(_LEAPS)], leap=True)
            pending = self._step(scene, first, owners, indexed, rng)
            yield target, pending
            barren = 0 if pending else barren + 1
            if barren >= _BARREN:
                return

    def _step(
        self,
        scene: FrontSnapshot,
        at: StepRequest,
        around: Sequence[Evaluation],
        indexed: FrontWorkingSet,
        rng: np.random.Generator,
    ) -> PendingStep | None:
        base, radius = around[0], max(at.radius, _RADII[0])
        if not scene.whole:
            return None
        for _ in range(_LOOKS):
            step = Neighbourhood(scene, around, radius, indexed).step(
                at.aim, radius, None if at.leap else self.caution, rng
            )
            if at.leap or not len(indexed.look_at(scene.context, step.x, rng)):
                break
        if scene.front:
            scaled = scene.frame.scaled(step.values)
            ahead = additive_epsilon(scaled[None], scene.scaled)[0]
            if len(at.aim.weights) == 1 and base.feasible:  # at an end, a small gain may lead far, or beat a stray
                beaten = (scene.scaled - scaled)[(scaled <= scene.scaled + _TIE).all(axis=1)].max(initial=0.0)
                ahead = max(ahead, 3 * (at.aim.merit(base.objective_values) - at.aim.merit(step.values)), beaten)
            worth = ahead > 0 and at.aim.merit(step.values) < -_WORTH if at.in_gap else ahead > _LEAST_GAIN
            if not (worth and step.feasible):
                return None
        if not scene.is_new(step.x):
            return None
        return PendingStep(step.x, at, step.values, base.objective_values, base.violation, step.length)

    def open_descent(self, scene: FrontSnapshot, rng: np.random.Generator) -> Evaluation:
        """Choose the point around which to probe. The steps follow in the next iteration."""
        front, points, frame = scene.leaders, scene.scaled, scene.frame
        numbers, last = [point.source_id for point in front], self.last
        if last is not None and last.base in numbers and self.gained > _GO_ON:
            line = numbers.index(last.base)
            aim = (
                last.aim
                if len(last.aim.weights) == 1
                else Scalarization.below(front[line].objective_values, frame.span)
            )
        else:
            sites = frame.scaled(np.reshape(self.sites, (-1, points.shape[1])))
            far = np.linalg.norm(points[:, None] - sites, axis=2).min(axis=1, initial=1.0)
            line = int(np.argmax((far * rng.uniform(0.8, 1.0, len(far))) * (points <= 1.01).all(axis=1)))
            aim = Scalarization.below(front[line].objective_values, frame.span)
            for direction in end_directions(points.shape[1]) if len(front) > 1 and self.sites else ():
                if points[line] @ direction < (points @ direction).min() + 1e-3:
                    aim = Scalarization.along(direction, front[line].objective_values, frame)
        self.sites = [*self.sites[1 - _SITES :], front[line].objective_values.tolist()]
        self.radius = self.first_radius
        self.leads.append(StepRequest(numbers[line], aim, self.radius, True))
        self.last, self.gained = None, 0.0
        return front[line]

    def probes(
        self, scene: FrontSnapshot, base: Evaluation, rng: np.random.Generator
    ) -> tuple[Floats, Callable[[int, int], Floats]]:
        """One for each variable that was read, and their substitutes: on the other side, and then at other widths."""
        space, x = scene.space, base.x
        read = np.ones(len(x), bool) if base.inactive is None else ~base.inactive
        widths = LocalCoordinates(scene.context.problem, x).scales * (
            _WIDE_PROBE if scene.rough else _PROBE * self.radius
        )
        widths = np.maximum(widths, space.spacing(x)) * rng.choice([-1.0, 1.0], len(x))
        widths = np.where((x + widths > space.upper) | (x + widths < space.lower), -widths, widths)
        points = [space.snap(x + move) for move in np.diag(widths)[space.ordered & read]]
        for i in np.flatnonzero(space.categorical & read):
            moves = space.moves(x, np.arange(len(x)) == i, ())
            points += [space.moved(x, [moves[j]]) for j in rng.permutation(len(moves))[:_CHOICES]]
        points = [each for each in [x] * (base.outputs is None) + points if each is x or scene.is_new(each)]

        def substitute(slot: int, k: int) -> Floats:
            move = (points[slot] - x) * (-1) ** k * (1 + 0.3 * (k // 2))
            other = space.snap(x + move * space.ordered)
            return space.snap(x - 0.6 * move * space.ordered) if np.array_equal(other, x) else other

        return np.reshape(points, (-1, len(x))), substitute
