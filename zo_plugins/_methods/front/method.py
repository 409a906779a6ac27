"""The top of the search for a front: read the results, choose a bandit arm, and hand out its points."""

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
from ..common.search import MOST_PROPOSALS
from ..local_model.processes import LocalCoordinates
from ..portfolio.method import Portfolio
from ..surrogate import SurrogateSearch
from ..surrogate.acquisition import HypervolumeImprovement
from .local import LocalModelSearch, PendingStep
from .regression import WeightedRegression
from .sampling import candidate_batch, opening, variations
from .snapshot import FrontSnapshot, Window
from .turns import Arm, FrontProgress, Turns, least_shares
from .working_set import FrontWorkingSet

_FIRST_TRIES = 4  # evaluations spent on finding a second successful point
_AT_ONCE = 16  # most proposals per iteration whose results are credited to an arm
_QUIET = (4, 44)  # evaluations without an improvement that end the search: per variable, plus a constant
_STUCK = (2, 12)  # the same, until a single-objective search takes over the hunt for feasibility
_BETWEEN_REPLICATIONS = 30  # evaluations
_SAME = 1e-9  # in scaled units


@disposable
@dataclass(frozen=True)
class Offer:
    """A point that has been handed out, and the arm that gets the credit for it."""

    x: Floats
    arm: str
    pending: PendingStep | None = None


@disposable
@dataclass
class FrontSearch:
    """A bandit over ways to propose points. One iteration is one proposal or one round of probes, seen by all arms."""

    revision: ClassVar[int] = 3 + Portfolio.revision
    names: ClassVar[tuple[str, ...]] = ("auto", "proxlinear", "surrogate")

    name: str  # the method that the user chose
    start: Floats | None = None  # in a successor: the first point, in place of the problem's
    first_points: list[Floats] = field(default_factory=list)  # after a change: points of the earlier front
    seen: int = 0  # evaluations
    status: Status = Status.RUNNING
    arm: str = Arm.DESCENT.value  # whose turn it is
    offers: list[Offer] = field(default_factory=list)
    turns: Turns = field(default_factory=Turns)
    progress: FrontProgress = field(default_factory=FrontProgress)
    findings: Findings = field(default_factory=Findings)
    replications: int = 0  # requested so far
    working_set: FrontWorkingSet = field(default_factory=FrontWorkingSet)
    local: LocalModelSearch = field(default_factory=LocalModelSearch)
    surrogate: SurrogateSearch | None = None
    regression: WeightedRegression | None = None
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
        view = FrontSnapshot(context, self.working_set, inexact=found.noisy or found.flat)
        rng, floors = context.rng(), least_shares(view, self.name)
        self.seen += len(arrivals)
        if Arm.REGRESSION in floors:  # that steps at once, so the first round of probes can wait until it is paid for
            self.turns.credits.setdefault(Arm.DESCENT.value, -floors[Arm.DESCENT] * view.space.dimension)
        self._read(view, arrivals, floors)
        self.status = self._verdict(view)
        if self.finished and not context.restarts:
            return
        if self.first_points and view.points:
            x = view.space.snap(self.first_points.pop(0))
            yield candidate_batch(view, [x], variations(view, rng))
        elif len(view.points) < 2 and not (view.points and self.seen > _FIRST_TRIES):
            yield opening(view, context.problem.start if self.start is None else self.start, self.seen)
        elif not view.front and self._restores(view):
            yield from self._restore(context)
        elif (again := self._replication(view, floors, rng)) is not None:
            self.replications += 1
            yield replace(candidate_batch(view, [again], variations(view, rng)), fresh=True)
        else:
            yield from self._propose(view, floors, rng)

    def _replication(self, view: FrontSnapshot, floors: dict[Arm, float], rng: np.random.Generator) -> Floats | None:
        """Return a point to evaluate again, while none has shown whether the objectives are smooth."""
        tuning = next(iter(floors)) == Arm.SURROGATE  # then the engine's later replications will do
        if tuning or self.findings.replicated or self.seen < _BETWEEN_REPLICATIONS * self.replications:
            return None
        return view.context.replication(view.leaders[-1], rng)

    def _read(self, view: FrontSnapshot, arrivals: list[Evaluation], floors: dict[Arm, float]) -> None:
        context, scales = view.context, view.context.problem.first_scales
        if self.surrogate is not None:
            wide = view.inexact or view.space.has_discrete  # a wide probe is as informative as any point
            entries = [entry for entry in context.arrivals if wide or entry.purpose != Purpose.PROBE]
            self.surrogate.take(context, entries)
        elif Arm.SURROGATE in floors and view.points:
            self.surrogate = SurrogateSearch.begin(context)
        if self.regression is not None:
            self.regression.read(view)
        judged = {point.source_id: point for point in view.points}
        for point in (judged.get(point.source_id, point) for point in arrivals):
            same = [np.abs((offer.x - point.x) / scales).max() < _SAME for offer in self.offers]
            offer = self.offers.pop(same.index(True)) if any(same) else Offer(point.x, self.arm)
            reward = self.progress.reward(point, view)
            if self.seen > 2:
                self.turns.charge(Arm(offer.arm), reward, floors, self.progress.hope)
            if offer.pending is not None:
                self.local.learn(offer.pending, point, view)
        self.progress.note(view)
        self.nearest = view.leaders[0].summary() if view.points and not view.front else None
        if view.front:
            self.restoration = None

    def _verdict(self, view: FrontSnapshot) -> Status:
        space = view.space
        if view.points and not (space.high > space.low).any():
            return Status.CONVERGED if view.front else Status.INFEASIBLE
        if not view.front:
            restoration = self.restoration
            return restoration.report().status if restoration and restoration.finished else Status.RUNNING
        if view.context.has_diverged(view.front[-1].x):
            return Status.UNBOUNDED
        if self.progress.quiet < _QUIET[0] * space.dimension + _QUIET[1]:
            return Status.RUNNING
        return Status.NOISE if self.findings.noisy else Status.CONVERGED

    def _restores(self, view: FrontSnapshot) -> bool:
        if self.restoration is not None:
            return not self.restoration.finished
        return self.name != "surrogate" and self.progress.quiet >= _STUCK[0] * view.space.dimension + _STUCK[1]

    def _restore(self, context: Context) -> Requests[None]:
        """Run the single-objective search, which either finds a feasible point or shows which constraints conflict."""
        if self.restoration is None:
            leader = context.news.best
            self.restoration = Portfolio(start=context.problem.start if leader is None else leader.x)
        self.arm = Arm.DESCENT.value
        yield from self.restoration.iterate(replace(context, portfolio=False, restarts=False, tol=None))

    def _propose(self, view: FrontSnapshot, floors: dict[Arm, float], rng: np.random.Generator) -> Requests[None]:
        """Propose the follow-up steps of the last results, then the points of the first arm that has any."""
        context = view.context
        steps = self.local.follow_up(view, rng)
        offers = [Offer(step.x, (Arm.DESCENT if step.request.descent else Arm.FILL).value, step) for step in steps]
        wanted = int(np.clip(context.news.workers - len(context.news.pending), 1, _AT_ONCE))
        for arm in dict.fromkeys([*self.turns.order(floors), Arm.VARIATION]):
            if len(offers) >= wanted:
                break
            if offers and arm not in (Arm.FILL, Arm.VARIATION):  # each needs the iteration to itself
                continue
            self.turns.begin(arm)
            self.arm, before = arm.value, len(offers)
            if arm in (Arm.SURROGATE, Arm.REGRESSION) and (batch := self._model_batch(arm, view, rng)):
                self._note([Offer(batch.points[0], arm.value)])
                yield batch
                return
            if arm == Arm.DESCENT and (batch := self._probes(view, rng)):
                yield batch
                return
            if arm == Arm.FILL:
                offers += self._fill(view, rng, wanted - len(offers))
            if arm == Arm.VARIATION:
                offers += [Offer(x, arm.value) for x in islice(variations(view, rng), wanted - len(offers))]
            if len(offers) == before:
                self.turns.charge(arm, 0.0, floors, self.progress.hope)
        self._note(offers)
        yield candidate_batch(view, [offer.x for offer in offers], self._spares(view))

    def _note(self, offers: list[Offer]) -> None:
        self.offers = [*self.offers, *offers][-MOST_PROPOSALS:]

    def _fill(self, view: FrontSnapshot, rng: np.random.Generator, count: int) -> list[Offer]:
        offers: list[Offer] = []
        for target, pending in self.local.fill(view, rng):
            self.local.visits.note(target, 1.0 if pending else max(2.0, target.visits))
            if pending is not None and view.is_new(pending.x, [offer.x for offer in offers]):
                offers.append(Offer(pending.x, Arm.FILL.value, pending))
            if len(offers) >= count:
                break
        return offers

    def _spares(self, view: FrontSnapshot) -> Iterator[Floats]:
        """Return points for unexpected workers. They are computed on demand, so must neither change state nor query."""
        local, rng = snapshot(self.local), view.context.rng(1)
        steps = local.fill(view, rng)
        usable = view.front and view.context.oracle is None and self.name != "surrogate"
        return chain((pending.x for _, pending in steps if pending) if usable else (), variations(view, rng))

    def _probes(self, view: FrontSnapshot, rng: np.random.Generator) -> Batch | None:
        base = self.local.open_descent(view, rng)
        points, substitute = self.local.probes(view, base, rng)
        if not len(points):
            return None
        spares, count = self._spares(view), min(view.context.news.workers - 1, _AT_ONCE)

        def speculative() -> Floats:
            with np.errstate(all="ignore"):
                return np.reshape(list(islice(spares, count)), (-1, view.space.dimension))

        scales = LocalCoordinates(view.context.problem, base.x).scales
        return Batch(points, substitute, max_failures=2, speculative=speculative, scales=scales)

    def _model_batch(self, arm: Arm, view: FrontSnapshot, rng: np.random.Generator) -> Batch | None:
        if arm == Arm.REGRESSION:
            self.regression = self.regression or WeightedRegression.begin(view)
            return self.regression.step(view, rng)
        if self.surrogate is None:
            return None
        hypervolume = None
        if view.front:
            # The farther the reference, the more the ends count.
            window = Window.of(view.scaled, 1 + 10 ** rng.uniform(-1, 1), rng)
            hypervolume = HypervolumeImprovement(
                view.scaled[window.rows], window.reference, view.scaling.ideal, view.scaling.span
            )
        batch = next(self.surrogate.step(view.context, rng, hypervolume))
        x = view.onto_bounds(batch.points[0])
        return replace(batch, points=x[None]) if view.is_new(x) and not view.shuns(x, rng) else None
