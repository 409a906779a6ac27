"""The method from the top: start a search, follow it to its end, and start others for as long as it is asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...._backend import Floats
from ...._problem.evaluation import Evaluation
from ...._storage import disposable
from ...common.protocol import Batch, Context, MethodReport, Requests, Status
from ..sampling import JITTER
from .search import Search
from .working_set import RankedWorkingSet

_FAILED_STARTS = 6  # rounds of failed starts after which the evaluations count as failing
_START_TRIES = 5  # in one such round
_START_SPREAD = 0.025  # over the scales, doubled with each try, so that the last is almost anywhere
_RESTART_SPREAD = 0.1  # over the scales, for every other restart; those between are anywhere
_SAME = 1e-7  # relative difference below which two searches have ended alike


@disposable
@dataclass
class LimitedMemory:
    """Method "auto" on many continuous variables."""

    revision: ClassVar[int] = 4

    search: Search | None = None  # under way
    best: MethodReport | None = None  # of the searches that have ended
    searches: int = 0  # that have ended
    failed_starts: int = 0
    noisy: bool = False
    offered: int = -1  # the `source_id` of the last unsolicited point that became the incumbent
    warm: bool = False  # whether the first search begins near an optimum
    warm_start: Floats | None = None  # in a successor

    @property
    def finished(self) -> bool:
        return self.search is None and (self.best is not None or self.failed_starts >= _FAILED_STARTS)

    def report(self) -> MethodReport:
        report = self.best or MethodReport(Status.FAILING if self.finished else Status.RUNNING)
        if self.search is not None and self._beats_best(current := self.search.report()):
            report = current
        return replace(report, noisy=self.noisy)

    def inherit(self, report: MethodReport) -> None:
        self.warm, self.noisy = report.kkt is not None, report.noisy

    def successor(
        self, start: Floats, ratio: Floats, evaluations: Sequence[Evaluation], *, same_function: bool
    ) -> "LimitedMemory":
        # One round teaches B its diagonal again, so there is little else to hand on.
        return LimitedMemory(noisy=self.noisy, warm=True, warm_start=start)

    def iterate(self, context: Context) -> Requests[None]:
        news, search = context.news, self.search
        if news.best_unsolicited is not None:
            self.offered = news.best_unsolicited.source_id
        if search is None:
            yield from self._begin(context)
            return
        # Only between rounds: a late probe may be a little better, and must not void the others.
        if search.sweep is None and news.best is not None and news.best.source_id == self.offered and not self.noisy:
            search.move_to(news.best)
            self.offered = -1
        yield from search.advance(context)
        self.noisy |= search.noisy
        if search.status != Status.RUNNING:
            if self._beats_best(report := search.report()):
                self.best = report
            self.search, self.searches = None, self.searches + 1

    def _begin(self, context: Context) -> Requests[None]:
        space, scales = context.space, context.problem.first_scales
        x, tried = self._start(context), self.failed_starts * _START_TRIES

        def substitute(_: int, k: int) -> Floats:
            # The same point again, in case it failed by chance; then farther and farther away.
            attempt, rng = tried + k, context.rng(1, k)
            if attempt >= _START_TRIES:
                return space.anywhere(x, scales, rng)
            return space.around(x, scales * (JITTER if attempt == 1 else _START_SPREAD * 2**attempt), rng)

        results = yield Batch((substitute(0, 0) if tried else x)[None], substitute, _START_TRIES, candidate=True)
        point = results.first()[0]
        if point is None:
            self.failed_starts += 1
            return
        rows, hurried = RankedWorkingSet(point.row_count), not (self.warm or self.searches)
        unopened = int(space.continuous.sum()) * hurried
        self.search = Search(rows.visit(point, context), rows, space.scales_at(point.x, scales), unopened)
        self.failed_starts, self.warm_start = 0, None

    def _start(self, context: Context) -> Floats:
        offer, scales = context.news.best_unsolicited, context.problem.first_scales
        if self.warm_start is not None:
            return self.warm_start
        if offer is not None:
            return offer.x
        if self.best is None or self.best.iterate is None:
            return context.problem.start
        if self.searches % 2:
            return context.space.around(self.best.iterate.x, _RESTART_SPREAD * scales, context.rng(0))
        return context.space.anywhere(context.problem.start, scales, context.rng(0))

    def _beats_best(self, challenger: MethodReport) -> bool:
        return challenger.beats(self.best, lambda point: _SAME * abs(point.f))
