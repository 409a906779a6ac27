"""The search for a front from the top: read the results, choose an arm, and offer its points."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._statistics import Findings
from ..._storage import disposable, snapshot
from ..common.protocol import Batch, Context, Diagnosis, Handover, MethodReport, Purpose, Requests, Status
from ..portfolio.method import Portfolio
from ..surrogate import HypervolumeImprovement, SurrogateSearch
from .coordinates import LocalCoordinates
from .gains import Gains
from .local import LocalModelSearch
from .normalization import Window
from .offers import MOST_OFFERS, Offer, offering, opening
from .snapshot import FrontSnapshot
from .turns import Arm, Turns, least_shares
from .variation import variations
from .working_set import FrontWorkingSet

_FIRST_TRIES = 4  # for a second point with a value
_AT_ONCE = 16  # proposals from one iteration whose fate is followed
_QUIET = (4, 44)  # evaluations without a gain that end the search: for each variable, and besides
_STUCK = (2, 12)  # and that hand the search for a first feasible point to the search for one objective
_BETWEEN_REPLICATIONS = 30  # evaluations
_THERE = 1e-9  # over the scales


@disposable
@dataclass
class FrontSearch:
    """One iteration is one proposal, or one round of probes. Every arm learns from the points of all."""

    revision: ClassVar[int] = 1 + Portfolio.revision
    names: ClassVar[tuple[str, ...]] = ("auto", "proxlinear", "surrogate")

    name: str  # the method that the user chose
    start: Floats | None = None  # in a successor: the first point, in place of the problem's
    leads: list[Floats] = field(default_factory=list)  # after a change: points of the earlier front, which come next
    seen: int = 0  # evaluations
    status: Status = Status.RUNNING
    arm: str = Arm.DESCENT.value  # whose turn it is
    offers: list[Offer] = field(default_factory=list)
    turns: Turns = field(default_factory=Turns)
    gains: Gains = field(default_factory=Gains)
    findings: Findings = field(default_factory=Findings)
    replications: int = 0  # that it has asked for
    watched: FrontWorkingSet = field(default_factory=FrontWorkingSet)
    local: LocalModelSearch = field(default_factory=LocalModelSearch)
    surrogate: SurrogateSearch | None = None
    restoration: Portfolio | None = None  # minimizes the first objective, for as long as nothing is feasible
    nearest: Evaluation | None = None  # the least violating point, while there is no front

    @property
    def finished(self) -> bool:
        return self.status != Status.RUNNING

    def report(self) -> MethodReport:
        if self.restoration is not None:
            return replace(self.restoration.report(), status=self.status, search=None)
        noisy = self.findings.noisy
        return MethodReport(self.status, self.nearest, noisy=noisy, diagnoses=[Diagnosis.ROUGH] * noisy)

    def successor(self, handover: Handover) -> "FrontSearch":
        return FrontSearch(self.name, handover.start, list(handover.first_points))

    def iterate(self, context: Context) -> Requests[None]:
        arrivals = [entry.point for entry in context.arrivals]
        found = self.findings = context.feasibility.including(self.findings)
        scene = FrontSnapshot(context, *self.watched.reviewed(context), rough=found.noisy or found.flat)
        rng, floors = context.rng(), least_shares(scene, self.name)
        self.seen += len(arrivals)
        self._read(scene, arrivals, floors)
        self.status = self._verdict(scene)
        if self.finished and not context.restarts:
            return
        if self.leads and scene.points:
            x, self.leads = scene.space.snap(self.leads[0]), self.leads[1:]
            yield offering(scene, [x], variations(scene, rng))
        elif len(scene.points) < 2 and not (scene.points and self.seen > _FIRST_TRIES):
            yield opening(scene, context.problem.start if self.start is None else self.start, self.seen)
        elif not scene.front and self._restores(scene):
            yield from self._restore(context)
        elif (twin := self._replication(scene, floors, rng)) is not None:
            self.replications += 1
            yield replace(offering(scene, [twin], variations(scene, rng)), fresh=True)
        else:
            yield from self._propose(scene, floors, rng)

    def _replication(self, scene: FrontSnapshot, floors: dict[Arm, float], rng: np.random.Generator) -> Floats | None:
        """Return a point to evaluate again, while none has shown whether the objectives are smooth."""
        tuning = next(iter(floors)) == Arm.SURROGATE  # then the engine's later replications will do
        if tuning or self.findings.replicated or self.seen < _BETWEEN_REPLICATIONS * self.replications:
            return None
        return scene.context.replication(scene.leaders[-1], rng)

    def _read(self, scene: FrontSnapshot, arrivals: list[Evaluation], floors: dict[Arm, float]) -> None:
        context, scales = scene.context, scene.context.problem.first_scales
        if self.surrogate is not None:
            wide = scene.rough or scene.space.has_discrete  # such a probe teaches as much as any point
            self.surrogate.take(
                context, [entry for entry in context.arrivals if wide or entry.purpose != Purpose.PROBE]
            )
        elif Arm.SURROGATE in floors and scene.points:
            self.surrogate = SurrogateSearch.begin(context)
        judged = {point.source_id: point for point in scene.points}
        for point in (judged.get(point.source_id, point) for point in arrivals):
            there = [np.abs((offer.x - point.x) / scales).max() < _THERE for offer in self.offers]
            offer = self.offers.pop(there.index(True)) if any(there) else Offer(point.x, self.arm)
            gain = self.gains.gain(point, scene)
            if self.seen > 2:
                self.turns.charge(Arm(offer.arm), gain, floors)
            if offer.pending is not None:
                self.local.learn(offer.pending, point, scene)
        self.gains.note(scene)
        self.nearest = scene.leaders[0].summary() if scene.points and not scene.front else None
        if scene.front:
            self.restoration = None

    def _verdict(self, scene: FrontSnapshot) -> Status:
        space = scene.space
        if scene.points and not (space.high > space.low).any():
            return Status.CONVERGED if scene.front else Status.INFEASIBLE
        if not scene.front:
            restoration = self.restoration
            return restoration.report().status if restoration and restoration.finished else Status.RUNNING
        if scene.context.has_diverged(scene.front[-1].x):
            return Status.UNBOUNDED
        if self.gains.quiet < _QUIET[0] * space.dimension + _QUIET[1]:
            return Status.RUNNING
        return Status.NOISE if self.findings.noisy else Status.CONVERGED

    def _restores(self, scene: FrontSnapshot) -> bool:
        if self.restoration is not None:
            return not self.restoration.finished
        return self.name != "surrogate" and self.gains.quiet >= _STUCK[0] * scene.space.dimension + _STUCK[1]

    def _restore(self, context: Context) -> Requests[None]:
        """It either finds a feasible point, or shows which constraints conflict."""
        if self.restoration is None:
            leader = context.news.best
            self.restoration = Portfolio(start=context.problem.start if leader is None else leader.x)
        self.arm = Arm.DESCENT.value
        yield from self.restoration.iterate(replace(context, portfolio=False, restarts=False, tol=None))

    def _propose(self, scene: FrontSnapshot, floors: dict[Arm, float], rng: np.random.Generator) -> Requests[None]:
        """The steps that the last results call for, and then the points of the first arm that has any."""
        context = scene.context
        pendings = self.local.follow_up(scene, self.watched, rng)
        offers = [
            Offer(pending.x, (Arm.DESCENT if pending.lead.descent else Arm.FILL).value, pending) for pending in pendings
        ]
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
                offers += self._fill(scene, rng, wanted - len(offers))
            if arm == Arm.VARIATION:
                offers += [Offer(x, arm.value) for x in islice(variations(scene, rng), wanted - len(offers))]
            if len(offers) == before:
                self.turns.charge(arm, 0.0, floors)
        self._note(offers)
        yield offering(scene, [offer.x for offer in offers], self._spares(scene))

    def _note(self, offers: list[Offer]) -> None:
        self.offers = [*self.offers, *offers][-MOST_OFFERS:]

    def _fill(self, scene: FrontSnapshot, rng: np.random.Generator, count: int) -> list[Offer]:
        offers: list[Offer] = []
        for target, pending in self.local.fill(scene, self.watched, rng):
            self.local.visits.note(target, 1.0 if pending else max(2.0, target.visits))
            if pending is not None and scene.is_new(pending.x, [offer.x for offer in offers]):
                offers.append(Offer(pending.x, Arm.FILL.value, pending))
            if len(offers) >= count:
                break
        return offers

    def _spares(self, scene: FrontSnapshot) -> Iterator[Floats]:
        """For workers that nobody has counted on. They come on demand, so they change nothing and query nothing."""
        local, rng = snapshot(self.local), scene.context.rng(1)
        steps = local.fill(scene, FrontWorkingSet(), rng)
        usable = scene.front and scene.context.oracle is None and self.name != "surrogate"
        return chain((pending.x for _, pending in steps if pending) if usable else (), variations(scene, rng))

    def _probes(self, scene: FrontSnapshot, rng: np.random.Generator) -> Batch | None:
        base = self.local.open_descent(scene, rng)
        points, substitute = self.local.probes(scene, base, rng)
        if not len(points):
            return None
        spares, count = self._spares(scene), min(scene.context.news.workers - 1, _AT_ONCE)

        def speculative() -> Floats:
            with np.errstate(all="ignore"):
                return np.reshape(list(islice(spares, count)), (-1, scene.space.dimension))

        return Batch(
            points,
            substitute,
            2,
            speculative=speculative,
            scales=LocalCoordinates(scene.context.problem, base.x).scales,
        )

    def _surrogate_batch(self, scene: FrontSnapshot, rng: np.random.Generator) -> Batch | None:
        if self.surrogate is None:
            return None
        goal = None
        if scene.front:
            # The farther the reference, the more the ends count.
            window = Window.of(scene.scaled, 1 + 10 ** rng.uniform(-1, 1), rng)
            goal = HypervolumeImprovement(scene.scaled[window.lines], window.reference, *scene.frame)
        batch = next(self.surrogate.step(scene.context, rng, goal=goal))
        x = scene.onto_bounds(batch.points[0])
        return replace(batch, points=x[None]) if scene.is_new(x) else None
