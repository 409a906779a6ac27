"""The default method: explore, search locally, restart, and keep the best that any search has found."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.repeats import is_worth_repeating
from ..._storage import disposable, snapshot
from ..common.protocol import Batch, Context, Diagnosis, Handover, MethodReport, Requests, Status
from ..common.search import LocalSearch, WarmStart
from ..common.working_set import WorkingSet
from ..proxlinear import JITTER
from ..searches import SEARCHES, search_class
from .exploration import Exploration, model_searches
from .starts import Start, Starts, Stream, second_evaluation

_START_TRIES = 5  # in one iteration
_START_SPREAD = 0.025  # in scaled units, doubled with each try, so that the last is almost anywhere
_LOST_SEARCHES = 3  # that must end infeasible or failing before a run without restarts gives up
_LESS_VIOLATED = 0.999  # the fraction of the violation below which an infeasible search has done better
_SAME = 1e-7  # relative difference in f below which two searches have found the same optimum
_RANGE_SHARE = 1e-3  # of the objective's range: it stands in for the size of f at an optimum of 0
_WORTH_A_SEARCH = 100  # such differences by which a point must beat the best search to get one of its own


@disposable
@dataclass
class Portfolio:
    """Restarts of the local search `name`, and turns for the model-based searches if the user chose method "auto"."""

    revision: ClassVar[int] = 1 + sum(row.search.revision for row in SEARCHES.values())

    name: str = "proxlinear"
    start: Floats | None = None  # after a handover: where the first search begins
    warm: WarmStart | None = None  # of the best search, for a successor
    local: LocalSearch | None = None  # the search under way
    best: MethodReport | None = None  # of the searches that have ended
    searches: int = 0  # that have ended
    failed_starts: int = 0
    starts: Starts = field(default_factory=Starts)
    exploration: Exploration = field(default_factory=Exploration)
    explored: MethodReport | None = None  # of a model-based search, while it has the best point
    explored_value: float = np.inf  # f there by its model; infinite unless that point is surely feasible
    noisy: bool = False
    outliers: bool = False
    working_set: WorkingSet | None = None  # handed from search to search
    review_due: bool = False  # a search has just ended, and a point met in passing may be better than its end
    followed: int = -1  # the `source_id` of the last such point
    objective_range: float = 0.0  # the largest that a search has seen

    @property
    def finished(self) -> bool:
        if self.local is not None or self.review_due or self.best is None or self.exploration.active:
            return False
        lost = self.best.status in (Status.INFEASIBLE, Status.FAILING)
        return not lost or self.searches + self.failed_starts >= _LOST_SEARCHES

    def report(self) -> MethodReport:
        report = self._local_report()
        local_is_better = report.surely_feasible and report.surely_feasible.f < self.explored_value
        if self.explored is not None and not local_is_better:
            report = self.explored
        seen = self.outliers or (self.local is not None and Diagnosis.OUTLIERS in self.local.report().diagnoses)
        return replace(report, diagnoses=sorted({*report.diagnoses, Diagnosis.OUTLIERS})) if seen else report

    def _local_report(self) -> MethodReport:
        if self.local is not None and self._beats_best(current := self.local.report()):
            return replace(current, status=Status.RUNNING, noisy=self.noisy or current.noisy)
        return replace(self.best or MethodReport(), noisy=self.noisy)

    def successor(self, handover: Handover) -> "Portfolio":
        warm = self.local.warm_start if self.local is not None and self._beats_best(self.local.report()) else self.warm
        if warm is not None:
            hessian = None if warm.hessian is None else warm.hessian / np.outer(handover.ratio, handover.ratio)
            warm = WarmStart(warm.scales * handover.ratio, hessian)
        outliers = self.outliers and handover.same_function  # a change passes for outliers until it is found
        exploration = Exploration(list(handover.first_points))
        return Portfolio(self.name, handover.start, warm, exploration=exploration, noisy=self.noisy, outliers=outliers)

    def iterate(self, context: Context) -> Requests[None]:
        self.exploration.read(context)
        if context.news.revised and (start := (yield from self._revise(context))) is not None:
            yield from self._begin_search(context, start)
            return
        reviewing, self.review_due = self.review_due, False
        start = (yield from self._review(context)) if reviewing else self._handed(context) or self._external(context)
        if start is None and (context.restarts or not (reviewing and self.finished)):
            start = yield from self._go_on(context)
        if start is not None:
            yield from self._begin_search(context, start)

    def _revise(self, context: Context) -> Requests[Start | None]:
        """Go on from the leading search's point, under the constraints as they are now."""
        local, warm, point = self.local, self.warm, self._local_report().iterate
        leads = local is not None and self._beats_best(local.report())
        self.local, self.best, self.explored, self.explored_value, self.review_due = None, None, None, np.inf, False
        if point is None or self.exploration.active:
            return None
        current = (entry.point for entry in reversed(context.archive) if entry.point.fully_checked)
        known = next((each for each in current if np.array_equal(each.x, point.x) and each.outputs is not None), None)
        if leads and local is not None:
            known = known or (yield from self._evaluate_start(context, point.x, local.warm_start.scales))
            if known is not None and local.revise(context, known):
                self.local = local
                return None
            warm = local.warm_start
        return Start(point.x, known=known, warm=warm)

    def _handed(self, context: Context) -> Start | None:
        """Return the start of a handover, once."""
        if self.start is None:
            return None
        x, warm, scales, self.start, self.warm = self.start, self.warm, context.problem.first_scales, None, None
        points = (entry.point for entry in reversed(context.archive) if not entry.point.failed)
        known = next((point for point in points if np.abs((point.x - x) / scales).max() < 100 * JITTER), None)
        return Start(x, known=known, warm=warm or WarmStart(scales))

    def _review(self, context: Context) -> Requests[Start | None]:
        """Start from an incumbent that beats every search's end, if a second evaluation confirms it."""
        point, best = context.news.best, self.best
        if point is None or best is None or point.source_id == self.followed:
            return self._external(context)
        ahead, holder = self._deserves_a_search(context, point, best), best.surely_feasible
        # On an integer grid, no narrow probe has confirmed the search's own end.
        unconfirmed = holder is not None and holder.is_same(point) and not context.space.continuous.any()
        if not (ahead or (unconfirmed and not self._is_trusted(context, point))):
            return self._external(context)
        self.followed = point.source_id
        again = yield from second_evaluation(context, point)
        if again is None or (self._deserves_a_search(context, again, best) if ahead else again.rank == point.rank):
            return Start.at(point) if ahead else None
        self.outliers = True
        if ahead:
            return None
        self.best = None
        return Start.at(again)

    def _external(self, context: Context) -> Start | None:
        """If an external point has become the incumbent, pass it to the search under way, or start from it."""
        point = context.news.best_unsolicited
        if point is None or self.exploration.active:
            return None
        if self.local is not None:
            return None if self.local.adopt(context, point) else Start.at(point)
        return Start.at(point) if self.best is None or self._deserves_a_search(context, point, self.best) else None

    def _go_on(self, context: Context) -> Requests[Start | None]:
        """Run one step of the search that has the turn. Return the start of a new local search, if one is due."""
        if self.exploration.active:
            self._note_exploration()
            if not self.exploration.is_over(context):
                yield from self.exploration.step(context)
                return None
            best, current = self.exploration.end_turn(context), self.local.report().iterate if self.local else None
            if best is not None and not (current and current.is_same(best)):
                return Start.at(best)
            if self.finished and not context.restarts:
                return None
        if self.local is not None:
            yield from self._continue_search(context, self.local)
            return None
        if self.best is None or self.best.iterate is None or self.best.status == Status.FAILING:
            found = context.news.best if self.exploration.searches and self.best is None else None
            return Start(context.problem.start) if found is None else Start.at(found)
        return (yield from self.starts.choose(context, self._local_report(), self.best.iterate))

    def _note_exploration(self) -> None:
        """Keep the model-based search's report while it is ahead of the local searches."""
        search, rival = self.exploration.searches[0], self._local_report().surely_feasible
        if rival is not None and (self.best is not None or search.value < np.inf):
            ahead = search.value < rival.f - _WORTH_A_SEARCH * self._resolution(rival)
        else:
            ahead = self.best is None or search.value < np.inf
        point = (report := search.report()).iterate
        rounded = point is not None and point.max_constraint == 0 and self._local_report().rough  # it may be outside
        if (ahead or self.explored is not None) and point is not None and not rounded:
            self.explored, self.explored_value = report, search.value

    def _begin_search(self, context: Context, start: Start) -> Requests[None]:
        first = not (self.searches or start.warm)
        warm = start.warm or WarmStart(context.space.guess_scales(start.x if first else context.problem.start))
        point = start.known if context.is_admitted(start.x) else None
        if point is None or point.outputs is None or not point.fully_checked or context.oracle is not None:
            point = yield from self._evaluate_start(context, start.x, warm.scales)
        if point is None:
            self.failed_starts += 1
            return
        deterministic = (self.best is not None and not self.noisy) or self._is_trusted(context, point)
        deterministic |= context.news.revised and not self.noisy
        warm = replace(warm, working_set=snapshot(self.working_set), deterministic=deterministic, first=first)
        self.local = search_class(self.name, LocalSearch).begin(context, point, start.radius, warm)
        self.failed_starts = 0
        if not self.exploration.decided:
            probes = search_class(self.name, LocalSearch).first_probes(context, point.x, warm.scales)
            yield from self.exploration.open(context, point, probes, cold=warm.hessian is None)

    def _is_trusted(self, context: Context, point: Evaluation) -> bool:
        """Whether the point needs no second evaluation."""
        if self.exploration.findings.replicated and not self.exploration.findings.noisy:
            return True
        avoids_replications = context.restarts and context.space.has_discrete
        return avoids_replications and not is_worth_repeating(point, (entry.point for entry in context.archive))

    def _evaluate_start(self, context: Context, x: Floats, scales: Floats) -> Requests[Evaluation | None]:
        space, tried = context.space, self.failed_starts * _START_TRIES

        def substitute(_: int, k: int) -> Floats:
            # The same point again, in case it failed by chance; then farther and farther away.
            attempt, rng = tried + k, context.rng(Stream.START, k)
            if attempt >= _START_TRIES:
                return space.anywhere(x, scales, rng)
            return space.around(x, scales * (JITTER if attempt == 1 else _START_SPREAD * 2**attempt), rng)

        first = substitute(0, 0) if tried else x
        rows = None if context.oracle is None else (self.working_set or WorkingSet()).indexed
        may_explore = context.portfolio and context.restarts and not self.exploration.decided
        probes = None if may_explore else search_class(self.name, LocalSearch).first_probes(context, first, scales)
        results = yield Batch(first[None], substitute, _START_TRIES, candidate=True, rows=rows, speculative=probes)
        return min(results.by_slot[0], key=lambda point: point.rank, default=None)

    def _continue_search(self, context: Context, search: LocalSearch) -> Requests[None]:
        best = self.best
        solved = best is not None and best.status not in (Status.INFEASIBLE, Status.FAILING)
        step = search.step(context, best.iterate.f if best and best.iterate and solved else np.inf)
        if not (context.portfolio and model_searches(context)):
            yield from step
        elif not (yield from _unless_spoiled(step)):
            self.local = None
            self.exploration.take_over(context)
            return
        found, warm = search.report(), search.warm_start
        self.noisy |= found.noisy
        self.outliers |= Diagnosis.OUTLIERS in found.diagnoses
        self.starts.note_gradient(warm.gradient)
        yield from self.exploration.review(context, found)
        if found.status == Status.RUNNING or found.iterate is None:
            self.exploration.after_round(context)
            return
        self.starts.note_minimum(context, found.iterate, warm.scales, first=best is None)
        if self._beats_best(found):
            self.best, self.warm = found, replace(warm, working_set=None)
        self.local, self.working_set, self.searches = None, warm.working_set, self.searches + 1
        self.objective_range, self.review_due = max(self.objective_range, warm.objective_range), not found.rough
        if self.best is found and (found.surely_feasible is not None or self.explored_value == np.inf):
            self.explored = None  # the search has started there, and knows more
        self.exploration.after_search(context)

    def _deserves_a_search(self, context: Context, point: Evaluation, best: MethodReport) -> bool:
        holder, unreliable = best.surely_feasible, self.noisy or self.outliers
        if not (point.feasible and point.fully_checked) or unreliable or best.status == Status.UNBOUNDED:
            return False
        if holder is None:
            return True
        return holder.f - point.f > max(_WORTH_A_SEARCH * self._resolution(holder), context.unwanted_gain(holder.f))

    def _beats_best(self, challenger: MethodReport) -> bool:
        """Whether a search is better than the best that has ended. One that ended in failures has shown nothing."""
        best = self.best
        if best is None or best.iterate is None or challenger.iterate is None or best.status == Status.FAILING:
            return True
        new, old = challenger.surely_feasible, best.surely_feasible
        if challenger.status == Status.FAILING:
            return False
        if old is None:
            return new is not None or challenger.iterate.max_constraint < _LESS_VIOLATED * best.iterate.max_constraint
        if new is None or ((self.noisy or challenger.noisy) and new.repeats < old.repeats):
            return False
        # Of two that have found the same optimum, the one with a proof wins, and otherwise the first.
        proven = challenger.status == Status.CONVERGED and best.status != Status.CONVERGED
        return new.f < old.f + (1 if proven else -1) * self._resolution(old)

    def _resolution(self, at: Evaluation) -> float:
        return _SAME * (abs(at.f) + _RANGE_SHARE * self.objective_range)


def _unless_spoiled(step: Requests[None]) -> Requests[bool]:
    """Run a local search's step, and return whether it got through without pruned or displaced results."""
    batch = next(step, None)
    while batch is not None:
        if (results := (yield replace(batch, precise=True))).spoiled:
            return False
        try:
            batch = step.send(results)
        except StopIteration:
            break
    return True
