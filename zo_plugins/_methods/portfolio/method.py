"""The default method from the top: a local search, what follows when it ends, and the best outcome so far."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..protocol import Batch, Context, Diagnosis, MethodReport, Purpose, Requests, Status
from ..proxlinear import audits, descent, neighbours
from ..proxlinear.bench import JITTER, Bench, present
from ..proxlinear.poll import Poll
from ..proxlinear.state import FIRST_RADIUS, Descent, WorkingSet
from .starts import Restarts, Start

_FAILED_STARTS = 6  # rounds of failed starts after which the evaluations count as failing
_START_TRIES = 5  # in one such round
_INFEASIBLE_SEARCHES = 3  # searches that must end infeasible before a run without restarts gives up
_HOPELESS = 30  # a search that trails the best by this many of its last gains is given up
_SAME = 1e-7  # relative difference in f below which two searches have found the same optimum


@disposable
@dataclass
class Portfolio:
    revision: ClassVar[int] = 1

    local: Descent | None = None
    poll: Poll | None = None
    best: MethodReport | None = None  # of the searches that have ended
    searches: int = 0
    failed_starts: int = 0
    restarts: Restarts = field(default_factory=Restarts)
    noisy: bool = False
    working: WorkingSet | None = None  # handed from search to search
    lead: Evaluation | None = None  # a point, met in passing, that is better than where the searches ended
    followed: int = -1  # the tag of the last such point
    progress: float = 0.0  # the largest fall of f in a search

    @property
    def finished(self) -> bool:
        if self.local is not None or self.lead is not None:
            return False
        if self.best is None:
            return self.failed_starts >= _FAILED_STARTS
        return self.best.status != Status.INFEASIBLE or self.searches + self.failed_starts >= _INFEASIBLE_SEARCHES

    def inherit(self, report: MethodReport) -> None:
        self.searches = int(report.iterate is not None)

    def report(self) -> MethodReport:
        current = None if self.local is None else self._summary(self.local)
        if current is not None and (self.best is None or self._beats(current, self.best)):
            return replace(current, status=Status.RUNNING)
        if self.best is None:
            return MethodReport(Status.FAILING if self.finished else Status.RUNNING)
        return replace(self.best, noisy=self.noisy)

    def iterate(self, context: Context) -> Requests[None]:
        if context.oracle is not None and self.working is None:
            self.working = WorkingSet()
        fresh = context.archive[len(context.archive) - context.news.arrivals :]
        for stray in [e.point for e in fresh if e.purpose == Purpose.UNSOLICITED and not e.point.failed][-64:]:
            self.restarts.remember(context, stray.x, stray)
        record, start = context.news.best_unsolicited, None
        if self.lead is not None:
            start, self.followed, self.lead = Start(self.lead.x, self.lead), self.lead.source_id, None
        elif record is not None and self._worth_moving_to(record, context):
            start = Start(record.x, record)
        elif self.restarts.scouting:
            start = yield from self.restarts.scout_once(context)
        elif self.local is not None:
            yield from self._continue(Bench(self.local, context))
        elif self.best is None:
            start = Start(context.problem.start)
        else:
            start = yield from self.restarts.next_start(context, self.report())
        if start is not None:
            yield from self._start(context, start)
        if self.local is not None and self.local.model is not None:
            # The next round measures the slopes afresh, and without them the state is small enough to store often.
            self.local.model = replace(self.local.model, slopes=None)

    def _worth_moving_to(self, record: Evaluation, context: Context) -> bool:
        local = self.local
        if local is None:
            return not self.restarts.scouting and (self.best is None or self._is_lead(record))
        if self.restarts.scouting:
            self.restarts.scouted = min(self.restarts.scouted or record, record, key=lambda point: point.rank)
            return False
        if local.model is None or record.outputs.shape != local.centre.outputs.shape:
            return record.rank < local.centre.rank and local.rounds == 0
        bench = Bench(local, context)
        blocked, merit = bench.merit(local.centre)
        if bench.merit(record) >= (blocked, merit - 3 * bench.blur() - 1e-6 * bench.slope()):
            return False
        if bench.length(record.x - local.centre.x) > FIRST_RADIUS:
            return True
        local.centre = record  # near enough to keep what has been learned
        return False

    def _start(self, context: Context, start: Start) -> Requests[None]:
        space, x, known = context.space, start.x, start.known
        typical = space.guess_scales(x if not self.searches else context.problem.start)
        if known is None or known.outputs is None or not known.fully_checked or context.oracle is not None:
            first = self.failed_starts * _START_TRIES

            def variant(_: int, k: int) -> Floats:
                # The same point again, in case it failed by chance; then farther and farther away.
                k, rng = k + first, context.rng(0, k)
                if k >= _START_TRIES:
                    return space.anywhere(x, typical, rng)
                return space.around(x, typical * (JITTER if k == 1 else 0.025 * 2**k), rng)

            point = variant(0, 0) if first else x
            answer = yield Batch(point[None], variant, _START_TRIES, True, self.working.rows if self.working else None)
            known = min(answer.by_slot[0], key=lambda e: e.rank, default=None)
        if known is None:
            self.failed_starts += 1
            return
        self.restarts.remember(context, known.x, known)
        opening = self.local is None and self.best is None
        self.local = Descent(known, typical, known.x, known.f, radius=start.radius, working=self.working)
        self.poll, self.failed_starts = None, 0
        if context.oracle is not None:
            audits.review(Bench(self.local, context), context.oracle)
        if opening:
            self.restarts.begin_with_scouting(context, known)

    def _continue(self, bench: Bench) -> Requests[None]:
        local, context = bench.state, bench.context
        before = local.centre
        if self.poll is not None:
            yield from self.poll.iterate(bench)
            if not self.poll.done:
                return
            local.status = Status.STALLED if local.centre.max_constraint <= 0 else Status.INFEASIBLE
        elif local.status == Status.RUNNING:
            yield from descent.iterate(bench)
        self.noisy |= local.noise is not None and local.noise.random
        self.restarts.observe(context, local)
        if self._hopeless(bench, before):
            self._end(context, local, counts=False)
            return
        if local.status not in (Status.RUNNING, Status.UNBOUNDED) and self.poll is None and local.model is not None:
            if context.space.has_lattice and local.model.slopes is not None:
                yield from neighbours.sweep(bench)
            if local.status != Status.RUNNING and (local.walled or bench.violation(local.centre)[0]):
                self.poll = Poll.begin(context.space.dimension)
                return
        if context.oracle is not None:
            audits.review(bench, context.oracle)
        if local.status == Status.RUNNING:
            self.poll = None
        else:
            self._end(context, local, counts=True)

    def _hopeless(self, bench: Bench, before: Evaluation) -> bool:
        """Whether this search is settling on a worse optimum than the best."""
        local, best = bench.state, self.best
        if best is None or best.status == Status.INFEASIBLE or local.model is None or local.rounds < 3:
            return False
        now, target = bench.merit(local.centre)[1], present(best.iterate).f
        gain = bench.merit(before)[1] - now if before.outputs.shape == local.centre.outputs.shape else np.inf
        if local.noise is not None:
            return local.level > 0 and local.centre.f > target + 10 * bench.blur()
        return not bench.space.has_lattice and _HOPELESS * gain < local.centre.f - target

    def _end(self, context: Context, local: Descent, *, counts: bool) -> None:
        found = self._summary(local)
        self.restarts.observe_end(context, local, first=self.best is None)
        if counts and (self.best is None or self._beats(found, self.best)):
            self.best = found
        self.local, self.poll, self.working, self.searches = None, None, local.working, self.searches + 1
        self.progress = max(self.progress, local.first_value - local.centre.f)
        seen = context.news.best
        if seen is not None and seen.source_id != self.followed and local.noise is None and self._is_lead(seen):
            self.lead = seen

    def _is_lead(self, point: Evaluation) -> bool:
        best = present(self.best)
        if point.max_constraint > 0 or not point.fully_checked or self.noisy or best.status == Status.UNBOUNDED:
            return False
        return best.surely_feasible is None or point.f < best.surely_feasible.f - 100 * self._resolution(
            best.surely_feasible
        )

    def _resolution(self, at: Evaluation) -> float:
        return _SAME * (abs(at.f) + 1e-3 * self.progress)

    def _summary(self, local: Descent) -> MethodReport:
        duals, rows = local.duals, local.duals.rows
        if local.working is not None:
            whole = local.centre.outputs.shape[0] - 1 - len(local.working.rows)
            rows = np.r_[np.arange(whole), whole + local.working.rows][rows]
        violated = np.maximum(duals.values, 0)
        kkt = [local.stationarity, float(violated @ violated), float(np.sum((duals.multipliers * duals.values) ** 2))]
        flags = {
            Diagnosis.FLAT_VIOLATION: local.gated,
            Diagnosis.KINK: bool(local.kinked),
            Diagnosis.HIDDEN_CONSTRAINT: local.walled and not local.gated,
        }
        flags |= {Diagnosis.IMPLICIT_EQUALITY: local.opposed, Diagnosis.ROUGH: local.noise is not None}
        trusted = local.trusted if local.noise else local.centre if local.centre.max_constraint <= 0 else None
        notes = [note for note, holds in flags.items() if holds]
        return MethodReport(
            Status(local.status), local.centre, replace(duals, rows=rows), kkt, self.noisy, trusted, notes
        )

    def _beats(self, challenger: MethodReport, holder: MethodReport) -> bool:
        new, old = (present(outcome.surely_feasible or outcome.iterate) for outcome in (challenger, holder))
        if (challenger.surely_feasible is None) != (holder.surely_feasible is None):
            return holder.surely_feasible is None
        if holder.surely_feasible is None:
            return new.max_constraint < old.max_constraint * (1 - 1e-3)
        if challenger.noisy and new.repeats < old.repeats:
            return False
        proven = challenger.status == Status.CONVERGED and holder.status != Status.CONVERGED
        return new.f < old.f + (1 if proven else -1) * self._resolution(old)
