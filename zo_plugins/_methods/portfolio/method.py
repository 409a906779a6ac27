"""The default method from the top: explore, search locally, restart, and keep the best that any search has found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.leads import leads
from ..._problem.repeats import is_worth_repeating
from ..._storage import disposable, snapshot
from ..common.protocol import Batch, Context, Diagnosis, MethodReport, Requests, Status
from ..proxlinear import JITTER, LocalSearch, LocalState, WarmStart, WorkingSet, first_probes, first_screen, report_of
from .exploration import Exploration
from .starts import Start, Starts, second_evaluation
from .streams import Stream

_FAILED_STARTS = 6  # rounds of failed starts after which the evaluations count as failing
_START_TRIES = 5  # in one such round
_START_SPREAD = 0.025  # over the scales, doubled with each try, so that the last is almost anywhere
_INFEASIBLE_SEARCHES = 3  # searches that must end infeasible before a run without restarts gives up
_SAME = 1e-7  # relative difference in f below which two searches have found the same optimum
_RANGE_SHARE = 1e-3  # of the objective's range: it stands in for the size of f at an optimum of 0
_WORTH_A_SEARCH = 100  # such differences by which a point must beat the best search to get one of its own
_TWIN = 100 * JITTER  # over the scales: points this close are repeats


@disposable
@dataclass
class Portfolio:
    """Methods "auto" and "proxlinear". One iteration is a local round, a surrogate's proposal, or a new start."""

    revision: ClassVar[int] = 4

    local: LocalState | None = None  # the search under way
    best: MethodReport | None = None  # of the searches that have ended
    searches: int = 0  # that have ended
    failed_starts: int = 0
    starts: Starts = field(default_factory=Starts)
    exploration: Exploration = field(default_factory=Exploration)
    explored: MethodReport | None = None  # of the surrogate search, while it has the best point
    explored_value: float = np.inf  # f there by its model; infinite unless that point is surely feasible
    noisy: bool = False
    outliers: bool = False
    working_set: WorkingSet | None = None  # handed from search to search
    review_due: bool = False  # a search has just ended, and a point met in passing may be better than its end
    followed: int = -1  # the `source_id` of the last such point
    objective_range: float = 0.0  # the largest that a search has seen
    shape: WarmStart | None = None  # that of the best search, for a successor
    warm_start: Floats | None = None  # in a successor: where the first search begins, with that shape

    @property
    def finished(self) -> bool:
        if self.local is not None or self.review_due:
            return False
        if self.best is None:
            return self.failed_starts >= _FAILED_STARTS
        return self.best.status != Status.INFEASIBLE or self.searches + self.failed_starts >= _INFEASIBLE_SEARCHES

    def report(self) -> MethodReport:
        report = self._leading_report()
        seen = self.outliers or (self.local is not None and self.local.noise.outliers)
        return replace(report, diagnoses=sorted({*report.diagnoses, Diagnosis.OUTLIERS})) if seen else report

    def _leading_report(self) -> MethodReport:
        report = self._local_report()
        if self.explored is None or (report.surely_feasible and report.surely_feasible.f < self.explored_value):
            return report
        return self.explored

    def _note_exploration(self) -> None:
        """Keep the surrogate search's report while it is ahead of the local searches."""
        search, rival = self.exploration.search, self._local_report().surely_feasible
        if search is None or search.leader is None:
            return
        if rival is not None and (self.best is not None or search.leader_value < np.inf):
            ahead = search.leader_value < rival.f - _WORTH_A_SEARCH * self._resolution(rival)
        else:
            ahead = self.best is None or search.leader_value < np.inf
        if ahead or self.explored is not None:
            self.explored, self.explored_value = search.report(), search.leader_value

    def _local_report(self) -> MethodReport:
        current = None if self.local is None else report_of(self.local, noisy=self.noisy or self.local.noise.random)
        if current is not None and self._beats_best(current):
            return replace(current, status=Status.RUNNING)
        if self.best is None:
            return MethodReport(Status.FAILING if self.finished else Status.RUNNING)
        return replace(self.best, noisy=self.noisy)

    def inherit(self, report: MethodReport) -> None:
        # The dropped search counts as one, so that the next takes its scales from the user's start.
        self.searches = 1

    def successor(
        self, start: Floats, ratio: Floats, evaluations: Sequence[Evaluation], *, same_function: bool
    ) -> "Portfolio":
        leading = self.local is not None and self._beats_best(report_of(self.local, noisy=self.noisy))
        shape = self.local.shape if self.local is not None and leading else self.shape
        return Portfolio(
            shape=shape and shape.rescaled(ratio),
            warm_start=start,
            exploration=Exploration(leads=[] if same_function else leads(evaluations, start)),
            noisy=self.noisy,
            outliers=self.outliers and same_function,  # a change passes for outliers until it is found
        )

    def iterate(self, context: Context) -> Requests[None]:
        if context.oracle is not None and self.working_set is None:
            self.working_set = WorkingSet()
        self.exploration.read(context)
        reviewing, self.review_due = self.review_due, False
        start = (
            (yield from self._review(context)) if reviewing else self._warm(context) or self._use_unsolicited(context)
        )
        if start is None and (context.restarts or not (reviewing and self.finished)):
            start = yield from self._go_on(context)
        if start is not None:
            yield from self._begin_search(context, start)
        if self.local is not None:
            LocalSearch(self.local, context).rest()

    def _warm(self, context: Context) -> Start | None:
        x, self.warm_start = self.warm_start, None
        if x is None:
            return None
        scales = context.problem.first_scales
        there = (entry.point for entry in reversed(context.archive) if not entry.point.failed)
        known = next((point for point in there if np.abs((point.x - x) / scales).max() < _TWIN), None)
        shape, self.shape = self.shape, None
        return Start(x, known=known, shape=shape)

    def _review(self, context: Context) -> Requests[Start | None]:
        """Start from an incumbent that beats every search's end, if a second evaluation bears it out."""
        point, best = context.news.best, self.best
        if point is None or best is None or point.source_id == self.followed:
            return self._use_unsolicited(context)
        ahead, holder = self._deserves_a_search(context, point, best), best.surely_feasible
        # On a lattice, no narrow probe has borne out the search's own end.
        unconfirmed = holder is not None and holder.is_same(point) and not context.space.continuous.any()
        if not (ahead or (unconfirmed and not self._is_trusted(context, point))):
            return self._use_unsolicited(context)
        self.followed = point.source_id
        again = yield from second_evaluation(context, point)
        if again is None or (self._deserves_a_search(context, again, best) if ahead else again.rank == point.rank):
            return Start.at(point) if ahead else None
        self.outliers = True
        if ahead:
            return None
        self.best = None
        return Start.at(again)

    def _use_unsolicited(self, context: Context) -> Start | None:
        """An outside point has become the incumbent: pass it to the search under way, or start from it."""
        point = context.news.best_unsolicited
        if point is None:
            return None
        if self.exploration.active:
            return None
        if self.local is None:
            return Start.at(point) if self.best is None or self._deserves_a_search(context, point, self.best) else None
        search = LocalSearch(self.local, context)
        if not search.is_beaten_by(point):
            return None
        if not (search.can_move_to(point) and context.is_admitted(point.x)):
            return Start.at(point)
        search.move_to(point)
        return None

    def _go_on(self, context: Context) -> Requests[Start | None]:
        """One round of whichever phase the run is in. Gives the start of a new local search, if one is due."""
        if self.exploration.active:
            self._note_exploration()
            if not self.exploration.is_over(context):
                yield from self.exploration.step(context)
                return None
            best = self.exploration.end_turn(context)
            if best is not None and not (self.local is not None and self.local.iterate.point.is_same(best)):
                return Start.at(best)
        if self.local is not None:
            yield from self._continue_search(context, self.local)
            return None
        if self.best is None or self.best.iterate is None:
            return Start(context.problem.start)
        return (yield from self.starts.choose(context, self._local_report(), self.best.iterate))

    def _begin_search(self, context: Context, start: Start) -> Requests[None]:
        scales = context.space.guess_scales(context.problem.start if self.searches else start.x)
        point = start.known if context.is_admitted(start.x) else None
        if point is None or point.outputs is None or not point.fully_checked or context.oracle is not None:
            point = yield from self._evaluate_start(context, start.x, scales)
        if point is None:
            self.failed_starts += 1
            return
        shape = start.shape or WarmStart(scales)
        repeatable = (self.best is not None and not self.noisy) or self._is_trusted(context, point)
        screen = first_screen(context, point, point.row_count - (len(self.working_set.rows) if self.working_set else 0))
        point, working_set = screen.applied(point) if screen else point, snapshot(self.working_set)
        self.local = LocalState.begin(point, shape, start.radius, working_set, screen, repeatable=repeatable)
        self.failed_starts = 0
        LocalSearch(self.local, context).update_working_set()
        if not self.exploration.decided:
            self.exploration.open(context, point, cold=start.shape is None)

    def _is_trusted(self, context: Context, point: Evaluation) -> bool:
        """Without a second evaluation."""
        if self.exploration.has_seen_no_noise:
            return True
        spares_repeats = context.restarts and context.space.has_discrete
        return spares_repeats and not is_worth_repeating(point, (entry.point for entry in context.archive))

    def _evaluate_start(self, context: Context, x: Floats, scales: Floats) -> Requests[Evaluation | None]:
        space, tried = context.space, self.failed_starts * _START_TRIES

        def substitute(_: int, k: int) -> Floats:
            # The same point again, in case it failed by chance; then farther and farther away.
            attempt, rng = tried + k, context.rng(Stream.START, k)
            if attempt >= _START_TRIES:
                return space.anywhere(x, scales, rng)
            return space.around(x, scales * (JITTER if attempt == 1 else _START_SPREAD * 2**attempt), rng)

        first = substitute(0, 0) if tried else x
        rows = None if self.working_set is None else self.working_set.rows
        may_explore = context.portfolio and context.restarts and not self.exploration.decided
        probes = None if may_explore else first_probes(context, first, scales)
        results = yield Batch(first[None], substitute, _START_TRIES, candidate=True, rows=rows, speculative=probes)
        return min(results.by_slot[0], key=lambda point: point.rank, default=None)

    def _continue_search(self, context: Context, state: LocalState) -> Requests[None]:
        search = LocalSearch(state, context)
        yield from search.advance()
        if search.following_boundary:
            return
        self.noisy |= search.noisy
        self.outliers |= state.noise.outliers
        self.starts.note_gradient(search.gradient)
        if self._is_hopeless(search):
            self._end_search(context, search, None)
            return
        yield from search.follow_up()
        if search.ended:
            found = report_of(state, noisy=self.noisy)
            # At a point where an indexed constraint has no value, a search has shown nothing.
            self._end_search(context, search, None if found.status == Status.FAILING else found)
        else:
            self.exploration.after_round(context.space.dimension)

    def _is_hopeless(self, search: LocalSearch) -> bool:
        best = self.best
        if best is None or best.iterate is None or best.status == Status.INFEASIBLE:
            return False
        return search.cannot_reach(best.iterate.f)

    def _end_search(self, context: Context, search: LocalSearch, found: MethodReport | None) -> None:
        """`found` is None for a search that was given up."""
        self.starts.note_minimum(context, search.point, search.shape.scales, first=self.best is None)
        if found is not None and self._beats_best(found):
            self.best, self.shape = found, search.shape
        self.local, self.working_set = None, search.working_set
        self.searches += 1
        self.objective_range = max(self.objective_range, search.objective_range)
        self.review_due = not search.rough
        if found is not None and (found.surely_feasible is not None or self.explored_value == np.inf):
            self.explored = None  # the search has started there, and knows more
        self.exploration.after_search()

    def _deserves_a_search(self, context: Context, point: Evaluation, best: MethodReport) -> bool:
        if (
            not (point.feasible and point.fully_checked)
            or self.noisy
            or self.outliers
            or best.status == Status.UNBOUNDED
        ):
            return False
        holder = best.surely_feasible
        if holder is None:
            return True
        return holder.f - point.f > max(_WORTH_A_SEARCH * self._resolution(holder), context.unwanted_gain(holder.f))

    def _beats_best(self, challenger: MethodReport) -> bool:
        return challenger.beats(self.best, self._resolution)

    def _resolution(self, at: Evaluation) -> float:
        return _SAME * (abs(at.f) + _RANGE_SHARE * self.objective_range)
