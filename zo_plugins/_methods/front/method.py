"""The search for a front from the top: read the results, choose an arm, and offer its points."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._kernels.pareto import dominated, most_balanced
from ..._problem.evaluation import Evaluation
from ..._problem.repeats import movable
from ..._storage import disposable, snapshot
from ..portfolio.method import Portfolio
from ..protocol import RUNAWAY, Batch, Context, Diagnosis, MethodReport, Purpose, Requests, Status
from ..surrogate import HypervolumeImprovement, SurrogateSearch, refusal
from .chart import Chart
from .frame import Window
from .gains import Gains
from .indexed import Watched
from .local import Hope, Tracer
from .repeats import REPEAT, Repeats
from .scene import Scene
from .turns import Arm, Turns
from .variation import variations

_FAILED_STARTS = 30
_FIRST_TRIES, _SECOND = 4, 0.1  # for a second point, and its distance from the start, over the scales
_MOST_VARIABLES = 30  # for the surrogate search: with more, slopes teach faster than its model does
_MANY_ROWS = 100  # with more, even a space with categories is likelier to be a design than a model
_REPEAT_AT, _REPEAT_EVERY, _MOST_REPEATS = 20, 30, 6  # evaluations: in a tuning job, and under noise
_AT_ONCE, _OFFERED = 16, 64  # proposals whose fate is followed, and all; further workers get random points
_QUIET = (4, 44)  # evaluations without a gain that end the search: for each variable, and besides
_STUCK = (2, 12)  # and that hand the search for a first feasible point to the search for one objective
_THERE = 1e-9  # over the scales

# The shares of the evaluations that the arms get whatever they gain.
_DESIGN = {Arm.DESCENT: 0.1, Arm.FILL: 0.25, Arm.SURROGATE: 0.07, Arm.VARIATION: 0.06}
_TUNING = {Arm.SURROGATE: 0.5, Arm.FILL: 0.05, Arm.VARIATION: 0.02, Arm.DESCENT: 0.02}


@disposable
@dataclass(frozen=True)
class Offer:
    """A point that has been handed out, and who gets the credit."""

    x: Floats
    arm: str
    hope: Hope | None = None


@disposable
@dataclass
class FrontSearch:
    """One iteration is one proposal, or one round of probes. Every arm learns from the points of all."""

    revision: ClassVar[int] = 1

    name: str  # the method that the user chose
    start: Floats | None = None  # in a successor: the first point, in place of the problem's
    seen: int = 0  # evaluations
    status: Status = Status.RUNNING
    arm: str = Arm.DESCENT.value  # whose turn it is
    offers: list[Offer] = field(default_factory=list)
    turns: Turns = field(default_factory=Turns)
    gains: Gains = field(default_factory=Gains)
    repeats: Repeats = field(default_factory=Repeats)
    repeat_due: int | None = None
    watched: Watched = field(default_factory=Watched)
    local: Tracer = field(default_factory=Tracer)
    surrogate: SurrogateSearch | None = None
    restoration: Portfolio | None = None  # minimizes the first objective, for as long as nothing is feasible
    nearest: Evaluation | None = None  # the least violating point, while there is no front
    sure: Evaluation | None = None  # under noise: the most balanced point that is surely feasible

    @property
    def finished(self) -> bool:
        return self.status != Status.RUNNING

    def report(self) -> MethodReport:
        if self.restoration is not None:
            return replace(self.restoration.report(), status=self.status, search=None)
        diagnoses = [Diagnosis.ROUGH] * self.repeats.noisy
        return MethodReport(
            self.status, self.nearest, noisy=self.repeats.noisy, surely_feasible=self.sure, diagnoses=diagnoses
        )

    def inherit(self, report: MethodReport) -> None:
        """The archive and its front hold all that it needs."""

    def successor(
        self, start: Floats, ratio: Floats, evaluations: Sequence[Evaluation], *, same_function: bool
    ) -> "FrontSearch":
        return FrontSearch(self.name, start)

    def iterate(self, context: Context) -> Requests[None]:
        arrivals = [entry.point for entry in context.archive[len(context.archive) - context.news.arrivals :]]
        scene, rng = self._scene(context, arrivals), context.rng()
        self.seen += len(arrivals)
        if scene.points and not (context.space.high > context.space.low).any():
            self.status = Status.CONVERGED if scene.front else Status.INFEASIBLE
            if not context.restarts:
                return
        if len(scene.points) < 2 and not (scene.points and self.seen > _FIRST_TRIES):
            yield from self._begin(scene)
            return
        floors = self._floors(scene)
        self._read(scene, arrivals, floors)
        if self.finished and not context.restarts:
            return
        if not scene.front and self._restores(scene):
            yield from self._restore(context)
        elif (twin := self._twin(scene, floors, rng)) is not None:
            yield replace(self._batch(scene, [twin], (), rng), fresh=True)
        else:
            yield from self._propose(scene, floors, rng)

    def _begin(self, scene: Scene) -> Requests[None]:
        """The start, and a point near it that shows the sizes of the outputs. While all fail, points from anywhere."""
        context = scene.context
        space, scales, tried = context.space, context.problem.first_scales, self.seen + len(context.news.pending)
        x = context.problem.start if self.start is None else self.start
        self.status = Status.FAILING if self.seen >= _FAILED_STARTS else Status.RUNNING

        def nth(_: int, k: int) -> Floats:
            if scene.points or (tried + k == 1 and not self.seen):
                return space.around(x, np.maximum(_SECOND * scales, space.spacing(x)), context.rng(k))
            if tried + k == 1:  # it may have failed by chance
                return space.around(x, REPEAT * scales, context.rng(k))
            return space.anywhere(x, scales, context.rng(k)) if tried + k else x

        if context.restarts or not self.finished:
            yield Batch(nth(0, 0)[None], nth, _OFFERED, candidate=True, impatient=True)

    def _scene(self, context: Context, arrivals: list[Evaluation]) -> Scene:
        points = {entry.point.source_id: entry.point for entry in context.archive if not entry.point.failed}
        front = list(context.front)
        if context.oracle is not None:
            probes = {entry.point.source_id for entry in context.archive if entry.purpose == Purpose.PROBE}
            for point in arrivals if front or self.seen else points.values():
                if not point.failed:
                    values = np.reshape([each.goals for each in front], (-1, len(point.goals)))
                    promising = point.source_id not in probes and not dominated(point.goals[None], values)[0]
                    point = points[point.source_id] = self.watched.check(context, point, promising=promising)
                    if point.feasible and point.fully_checked and promising:
                        beaten = dominated(values, point.goals[None])
                        front = [p for p, out in zip(front, beaten, strict=True) if not (out or p.is_same(point))]
                        front.append(point)
        return Scene(
            context, [self.watched.judged(point) for point in points.values()], front, rough=self.repeats.rough
        )

    def _floors(self, scene: Scene) -> dict[Arm, float]:
        context, space = scene.context, scene.space
        if self.name == "surrogate":
            return {Arm.SURROGATE: 0.99}
        rows = scene.whole[-1].row_count if scene.whole else 0
        like_a_model = self.repeats.rough or (space.has_lattice and (space.categorical.any() or space.log.any()))
        floors = dict(_TUNING if (like_a_model and rows <= _MANY_ROWS) or context.startup is not None else _DESIGN)
        if self.name != "auto" or refusal(space) or space.dimension > _MOST_VARIABLES or context.oracle is not None:
            floors = {arm: floor for arm, floor in _DESIGN.items() if arm != Arm.SURROGATE}
        if not scene.front:
            del floors[Arm.FILL]
        return floors

    def _read(self, scene: Scene, arrivals: list[Evaluation], floors: dict[Arm, float]) -> None:
        context, scales = scene.context, scene.context.problem.first_scales
        if self.surrogate is not None:
            wide = scene.rough or scene.space.has_lattice  # such a probe teaches as much as any point
            entries = context.archive[len(context.archive) - len(arrivals) :]
            self.surrogate.take(context, [entry for entry in entries if wide or entry.purpose != Purpose.PROBE])
        elif Arm.SURROGATE in floors:
            self.surrogate = SurrogateSearch.begin(context)
        judged = {point.source_id: point for point in scene.points}
        for point in (judged.get(point.source_id, point) for point in arrivals):
            there = [np.abs((offer.x - point.x) / scales).max() < _THERE for offer in self.offers]
            offer = self.offers.pop(there.index(True)) if any(there) else Offer(point.x, self.arm)
            gain = self.gains.gain(point, scene)
            if self.seen > 2:
                self.turns.charge(Arm(offer.arm), gain, floors)
            if offer.hope is not None:
                self.local.learn(offer.hope, point, scene)
            if point.outputs is not None:
                self._compare_with_twin(point, scene)
        self.gains.note(scene)
        self.nearest = None if scene.front else scene.leaders[0].summary()
        if scene.front:
            self.restoration, self.status = None, self._verdict(scene)
            self.sure = self._surely_feasible(scene) if self.repeats.noisy else None

    def _compare_with_twin(self, point: Evaluation, scene: Scene) -> None:
        gaps = np.abs((scene.whole_x - point.x) / scene.context.problem.first_scales).max(axis=1)
        twins = [i for i in np.flatnonzero(gaps < 10 * _THERE).tolist() if scene.whole[i].source_id < point.source_id]
        if twins:
            old, others = scene.whole[twins[-1]], [*scene.whole[:4], point]
            self.repeats.compare(old, point, float(gaps[twins[-1]]), others, scene.context.backend)

    def _surely_feasible(self, scene: Scene) -> Evaluation | None:
        backend = scene.context.backend
        others = [point for point in scene.whole if point.feasible and point.fully_checked]
        for points in (scene.front, others):
            order = most_balanced(np.array([point.goals for point in points]), scene.values).tolist() if points else []
            for i in order:
                if self.repeats.is_surely_feasible(points[i], backend):
                    return points[int(i)].summary()
        return None

    def _verdict(self, scene: Scene) -> Status:
        problem = scene.context.problem
        if np.abs((scene.front[-1].x - problem.start) / problem.first_scales).max() > RUNAWAY:
            return Status.UNBOUNDED
        if self.gains.quiet < _QUIET[0] * scene.space.dimension + _QUIET[1]:
            return Status.RUNNING
        return Status.NOISE if self.repeats.noisy else Status.CONVERGED

    def _restores(self, scene: Scene) -> bool:
        if self.restoration is not None:
            return not self.restoration.finished
        return self.name != "surrogate" and self.gains.quiet >= _STUCK[0] * scene.space.dimension + _STUCK[1]

    def _restore(self, context: Context) -> Requests[None]:
        """It either finds a feasible point, or shows which constraints conflict."""
        if self.restoration is None:
            leader = context.news.best
            self.restoration = Portfolio(warm_start=context.problem.start if leader is None else leader.x)
        self.arm = Arm.DESCENT.value
        yield from self.restoration.iterate(replace(context, portfolio=False, restarts=False, tol=None))
        if self.restoration.finished and self.restoration.report().surely_feasible is None:
            self.status = self.restoration.report().status

    def _twin(self, scene: Scene, floors: dict[Arm, float], rng: np.random.Generator) -> Floats | None:
        """Only a repeat tells noise from a rough function."""
        if self.repeat_due is None:
            self.repeat_due = _REPEAT_AT if floors.get(Arm.SURROGATE, 0.0) >= _TUNING[Arm.SURROGATE] else 0
        wanted = _MOST_REPEATS if self.repeats.noisy else 1 + self.repeats.rough
        if self.seen < self.repeat_due or self.repeats.count >= wanted or not scene.whole:
            return None
        self.repeat_due = self.seen + _REPEAT_EVERY
        point = next((each for each in reversed(scene.leaders) if each.outputs is not None), scene.whole[-1])
        free = movable(point, scene.space)
        if scene.context.restarts and not free.any():  # an exact repeat is left to the checks
            return None
        return scene.space.around(point.x, REPEAT * scene.context.problem.first_scales * free, rng)

    def _propose(self, scene: Scene, floors: dict[Arm, float], rng: np.random.Generator) -> Requests[None]:
        """The steps that the last results call for, and then the points of the first arm that has any."""
        context, indexed = scene.context, self.watched
        hopes = self.local.follow_up(scene, indexed, rng)
        offers = [Offer(hope.x, (Arm.DESCENT if hope.lead.descent else Arm.FILL).value, hope) for hope in hopes]
        wanted = int(np.clip(context.news.workers - len(context.news.pending), 1, _AT_ONCE))
        for arm in dict.fromkeys([*self.turns.order(floors), Arm.VARIATION]):
            if len(offers) >= wanted:
                break
            if offers and arm in (Arm.SURROGATE, Arm.DESCENT):  # each needs the iteration to itself
                continue
            self.turns.begin(arm)
            self.arm, before = arm.value, len(offers)
            if arm == Arm.SURROGATE and (batch := self._surrogate_batch(scene, rng)):
                self._note([Offer(batch.points[0], arm.value)])
                yield batch
                return
            if arm == Arm.DESCENT and (batch := self._probes(scene, rng)):
                yield batch
                return
            if arm == Arm.FILL:
                offers += self._fill(scene, indexed, rng, wanted - len(offers))
            if arm == Arm.VARIATION:
                offers += [Offer(x, arm.value) for x in islice(variations(scene, rng), wanted - len(offers))]
            if len(offers) == before:
                self.turns.charge(arm, 0.0, floors)
        self._note(offers)
        yield self._batch(scene, [offer.x for offer in offers], self._spares(scene), rng)

    def _note(self, offers: list[Offer]) -> None:
        self.offers = [*self.offers, *offers][-_OFFERED:]

    def _fill(self, scene: Scene, indexed: Watched, rng: np.random.Generator, count: int) -> list[Offer]:
        offers: list[Offer] = []
        for target, hope in self.local.fill(scene, indexed, rng):
            self.local.visits.note(target, 1.0 if hope else max(2.0, target.visits))
            if hope is not None and scene.is_new(hope.x, [offer.x for offer in offers]):
                offers.append(Offer(hope.x, Arm.FILL.value, hope))
            if len(offers) >= count:
                break
        return offers

    def _spares(self, scene: Scene) -> Iterator[Floats]:
        """For workers that nobody has counted on. They come on demand, so they change nothing and query nothing."""
        local, rng = snapshot(self.local), scene.context.rng(1)
        steps = local.fill(scene, Watched(), rng)
        usable = scene.front and scene.context.oracle is None and self.name != "surrogate"
        return chain((hope.x for _, hope in steps if hope) if usable else (), variations(scene, rng))

    def _probes(self, scene: Scene, rng: np.random.Generator) -> Batch | None:
        base = self.local.open_descent(scene, rng)
        points, substitute = self.local.probes(scene, base, rng)
        if not len(points):
            return None
        spares, count = self._spares(scene), min(scene.context.news.workers - 1, _AT_ONCE)

        def speculative() -> Floats:
            with np.errstate(all="ignore"):
                return np.reshape(list(islice(spares, count)), (-1, scene.space.dimension))

        return Batch(points, substitute, 2, speculative=speculative, scales=Chart(scene.context.problem, base.x).scales)

    def _surrogate_batch(self, scene: Scene, rng: np.random.Generator) -> Batch | None:
        goal = None
        if scene.front:
            # The farther the reference, the more the ends count.
            window = Window.of(scene.scaled, 1 + 10 ** rng.uniform(-1, 1), rng)
            goal = HypervolumeImprovement(scene.scaled[window.lines], window.reference, *scene.frame)
        batch = None if self.surrogate is None else next(self.surrogate.step(scene.context, rng, goal=goal))
        return batch if batch is not None and scene.is_new(batch.points[0]) else None

    @staticmethod
    def _batch(scene: Scene, first: list[Floats], later: Iterable[Floats], rng: np.random.Generator) -> Batch:
        """Any result at all ends it."""
        problem, offered, seed = scene.context.problem, list(first), int(rng.integers(2**62))
        further = iter(later or variations(scene, np.random.default_rng(seed)))

        def nth(_: int, k: int) -> Floats:
            with np.errstate(all="ignore"):
                offered.extend(islice(further, max(min(k + 1, _OFFERED) - len(offered), 0)))
            if k < len(offered):
                return offered[k]
            return problem.space.anywhere(problem.start, problem.first_scales, np.random.default_rng([seed, k]))

        return Batch(nth(0, 0)[None], nth, _OFFERED, candidate=True, impatient=True)
