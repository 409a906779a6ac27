"""The surrogate search's state, and one step of it: read what has arrived, fit, and propose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import ClassVar

import numpy as np

from ..._backend import TINY, Floats, finite_or_zero
from ..._problem.evaluation import Evaluation
from ..._problem.repeats import among
from ..._problem.space import Space
from ..._statistics import SURE, Findings
from ..._storage import disposable
from ..common.features import Encoder
from ..common.protocol import Context, Diagnosis, Duals, Entry, MethodReport, Purpose, Requests
from ..common.search import MOST_PROPOSALS, Search, proposal_batch
from ..common.working_set import TrackedSet
from .acquisition import Acquisition, HypervolumeImprovement
from .design import has_untried_choice, opening, uniform
from .model import SurrogateModel, first_hyperparameters
from .observations import Observations

_STARTUP = 6  # points before the first fit
_LEAST_VALUES = 2  # successful ones among them
_MOST_CHOICES = 1000  # of all the categories together: each is a column of the features
_NEAR = 0.15  # a constraint is reported if its slack at the best point is below this fraction of its spread
_TESTED = 12  # best points that are tested for feasibility under noise


def surrogate_refusal(space: Space) -> str | None:
    """Return why the search cannot take this space, whatever its dimension."""
    if (choices := int(np.sum((space.high - space.low + 1)[space.categorical]))) > _MOST_CHOICES:
        return f"takes at most {_MOST_CHOICES:,} choices in all its categories, and this problem has {choices:,}"
    if not space.boxed.all():
        return f"needs both bounds of every variable, and variable {np.argmin(space.boxed)} lacks one"
    return None


@disposable
@dataclass
class SurrogateSearch(Search):
    """Bayesian optimization. It learns from the archive alone, so late results and other searches' count too."""

    revision: ClassVar[int] = 7

    data: Observations
    hyperparameters: Floats
    tracked: TrackedSet = field(default_factory=TrackedSet)
    fits: int = 0
    findings: Findings = field(default_factory=Findings)
    leader: Evaluation | None = None  # the best point; under noise, by the model. A front has none.
    leader_value: float = np.inf  # infinite unless it is surely feasible
    first_points: list[Floats] = field(default_factory=list)  # tried first: good points of an earlier function

    @classmethod
    def begin(cls, context: Context, first_points: Sequence[Floats] = ()) -> "SurrogateSearch":
        d = context.space.dimension
        search = cls(Observations.empty(d), first_hyperparameters(d), first_points=list(first_points))
        search.take(context, context.archive)
        return search

    @property
    def value(self) -> float:
        return self.leader_value

    def read(self, context: Context) -> None:
        """Take in the arrivals, except probes, which add nothing to the point beside them."""
        self.take(context, [entry for entry in context.arrivals if entry.purpose != Purpose.PROBE])

    def take(self, context: Context, entries: Sequence[Entry]) -> None:
        self.findings = context.feasibility.including(self.findings)
        if context.news.recomposed:
            self.data, self.tracked = Observations.empty(context.space.dimension), TrackedSet()
            entries, self.leader, self.leader_value = context.archive, None, np.inf
        scales, noisy = context.space.upper - context.space.lower + TINY, self.findings.noisy
        for entry in (entry for entry in entries if not entry.point.sampled):
            point, best = entry.point, context.news.best
            if point.outputs is not None:
                self.tracked.renumber(point)
                self.tracked.track_dense(context, point)
            if not point.failed and entry.estimate is None:
                rivals = context.front or ([best] if best is not None and best.feasible else [])
                beaten = any((rival.objective_values < point.objective_values).all() for rival in rivals)
                point = self.tracked.check(context, point, promising=point.feasible and not beaten)
            # A pruned trial has no estimate of several objectives, so it tells no more than a failure.
            estimate = None if point.failed and context.problem.multiobjective else entry.estimate
            self.data = self.data.including(replace(entry, point=point, estimate=estimate), scales, noisy=noisy)
        self.data = self.data.with_values(context, self.tracked)
        if not (self.findings.noisy or context.problem.multiobjective) and (best := context.news.best) is not None:
            self.leader, self.leader_value = best, best.f if best.feasible else np.inf

    def step(
        self, context: Context, rng: np.random.Generator, hypervolume: HypervolumeImprovement | None = None
    ) -> Requests[None]:
        """Ask for one point, with more for spare workers, and wait for any result at all."""
        proposals, space, seed = self._proposals(context, rng, hypervolume), context.space, int(rng.integers(2**62))
        first = [space.snap(self.first_points.pop(0))] if self.first_points else []
        yield proposal_batch(chain(first, proposals), lambda k: uniform(space, 1, np.random.default_rng([seed, k]))[0])

    def is_opening(self, context: Context) -> bool:
        data, pending = self.data, context.news.pending
        startup = _STARTUP if context.startup is None else context.startup
        if len(data.x) + len(pending) < startup or data.complete.sum() < _LEAST_VALUES:
            return True
        tried = np.r_[data.x, pending]
        return context.startup is None and has_untried_choice(context.space, tried, data.inactive[data.complete])

    def _proposals(
        self, context: Context, rng: np.random.Generator, hypervolume: HypervolumeImprovement | None
    ) -> Iterator[Floats]:
        data, space, pending = self.data, context.space, context.news.pending[-MOST_PROPOSALS:]
        is_duplicate = partial(among, [entry.point for entry in context.archive if entry.point.cell is not None])
        if self.is_opening(context):
            encoder = Encoder.learn(space, data.x[data.complete], data.inactive[data.complete])
            spread = opening(encoder, np.r_[data.x, pending], rng, context.admitted)
            return (x for x in spread if not is_duplicate(x[None])[0])
        untracked = context.oracle is not None or len(data.rows) < self.tracked.dense
        data = data.without(context.known_rows)
        model = SurrogateModel.fit(space, data, self.hyperparameters, self.fits, rng, untracked=untracked)
        self.hyperparameters, self.fits = model.hyperparameters, self.fits + 1
        if self.findings.noisy and not context.problem.multiobjective:
            self._choose_leader(context, model)
        noisy = self.findings.noisy_constraints
        acquisition = Acquisition(model, self.data, rng, context.known, is_duplicate, hypervolume, noisy=noisy)
        return acquisition.proposals(pending)

    def _choose_leader(self, context: Context, model: SurrogateModel) -> None:
        """Under noise, choose the point that the model rates best, among those that pass the test of feasibility."""
        data, rows = self.data, np.flatnonzero(self.data.measured)
        features = model.encoder.features(data.x[rows], data.inactive[rows])
        values = model.warps[0].inverse(model.value(features)[0]) if self.findings.noisy_objective else data.f[rows]
        likely = np.exp(model.log_feasible(model.excesses(features))) > 0.5 if self.findings.noisy_constraints else True
        order = np.lexsort((values, ~((data.largest[rows] <= 0) & likely)))[:_TESTED].tolist()
        held = [self.leader, context.news.best, *context.feasibility.points]
        known = {point.source_id: point for point in held if point}
        self.leader, self.leader_value = context.news.best, np.inf
        for i, row in zip(order, rows[order].tolist(), strict=True):
            number, checked = int(data.source_ids[row]), context.oracle is None
            point = known.get(number) or Evaluation(data.x[row], None, data.f[row], data.largest[row], checked, number)
            if data.largest[row] <= 0 and context.feasibility.chance(point) >= SURE:
                self.leader, self.leader_value = point, float(values[i])
                return

    def report(self) -> MethodReport:
        data, leader, noisy = self.data, self.leader, self.findings.noisy
        duals = Duals()
        if leader is not None and len(rows := np.flatnonzero(data.source_ids == leader.source_id)):
            near = data.values[rows[0]] > -_NEAR * finite_or_zero(data.values).std(axis=0)
            duals = Duals.unweighted(data.rows[near], data.values[rows[0], near])
        sure = leader if self.leader_value < np.inf else None
        report = MethodReport(iterate=leader, duals=duals, surely_feasible=sure, search="surrogate")
        return replace(report, noisy=True, diagnoses=[Diagnosis.ROUGH]) if noisy else report
