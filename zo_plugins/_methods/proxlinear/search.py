"""The default method from the top: a local search, what follows when it ends, and the best outcome so far."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._backend import Floats
from ..._exchange import Asking, Batch, Context, Evaluation, Outcome, Status
from ..._plain import stored
from . import audits, descent, neighbours, restarts, scout
from .bench import JITTER, Bench, present
from .poll import Poll
from .restarts import Trend
from .scout import Scout
from .state import FIRST_RADIUS, Descent, WorkingSet

_FAILED_STARTS = 6  # rounds of failed starts after which the evaluations count as failing
_INFEASIBLE_SEARCHES = 3  # searches that must end infeasible before a run without restarts gives up
_OPEN_RESTARTS = ("trend", "scan", "near", "trend", "anywhere", "redraw", "trend", "scout", "near", "near")
_TIGHT_RESTARTS = ("near", "redraw", "anywhere", "redraw", "trend", "near", "redraw")
_HOPELESS = 30  # a search that trails the best by this many of its last gains is given up
_SAME = 1e-7  # relative difference in f below which two searches have found the same optimum


@stored
@dataclass
class ProxLinear:
    local: Descent | None = None
    poll: Poll | None = None
    best: Outcome | None = None  # of the searches that have ended
    searches: int = 0
    failed_starts: int = 0
    turn: int = 0  # in the list of restarts
    gradient: Floats | None = None  # of f, where it was first measured
    curved: bool = False  # whether it has been very different elsewhere
    noisy: bool = False
    scout: Scout | None = None
    scouting: int = 0  # evaluations left
    scouted: Evaluation | None = None  # the best of them
    trend: Trend | None = None
    floors: Trend | None = None  # through the ends of the searches
    untried: list[list[float]] = field(default_factory=list)  # (variable, coordinate) of categories to start from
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

    def settings(self) -> dict[str, Any]:
        return {}

    def outcome(self) -> Outcome:
        current = None if self.local is None else self._summary(self.local)
        if current is not None and (self.best is None or self._beats(current, self.best)):
            return replace(current, status=Status.BUDGET)
        if self.best is None:
            return Outcome(Status.FAILING if self.finished else Status.BUDGET)
        return replace(self.best, noisy=self.noisy)

    def iterate(self, context: Context) -> Asking[None]:
        if self.scout is None and context.space.dimension <= scout.MOST_VARIABLES:
            self.scout = Scout.begin(context.space.dimension)
        if context.oracle is not None and self.working is None:
            self.working = WorkingSet()
        for stray in context.news.strays:
            self._remember(context, stray.x, stray)
        record = context.news.record
        if self.lead is not None:
            record, self.followed, self.lead = self.lead, self.lead.tag, None
            yield from self._start(context, record.x, known=record)
        elif record is not None and self._worth_moving_to(record, context):
            yield from self._start(context, record.x, known=record)
        elif self.scouting:
            yield from self._scout_once(context)
        elif self.local is not None:
            yield from self._continue(Bench(self.local, context))
            if self.local is not None and self.local.model is not None:
                # The next round measures the slopes afresh, and without them the state is small enough to store often.
                self.local.model = replace(self.local.model, slopes=None)
        elif self.best is None:
            yield from self._start(context, context.start)
        else:
            yield from self._restart(context, present(self.best.iterate))

    def _worth_moving_to(self, record: Evaluation, context: Context) -> bool:
        local = self.local
        if local is None:
            return not self.scouting and (self.best is None or self._is_lead(record))
        if local.model is None or record.y.shape != local.centre.y.shape:
            return record.rank < local.centre.rank and local.rounds == 0
        bench = Bench(local, context)
        blocked, merit = bench.merit(local.centre)
        if bench.merit(record) >= (blocked, merit - 3 * bench.blur() - 1e-6 * bench.slope()):
            return False
        if bench.length(record.x - local.centre.x) > FIRST_RADIUS:
            return True
        local.centre = record  # near enough to keep what has been learned
        return False

    def _start(self, context: Context, x: Floats, known: Evaluation | None = None) -> Asking[None]:
        space = context.space
        typical = space.typical(x if self.best is None else context.start)
        if known is None or not known.checked or context.oracle is not None:
            first = self.failed_starts * 5

            def variant(_: int, k: int) -> Floats:
                # The same point again, in case it failed by chance; then farther and farther away.
                k, rng = k + first, context.rng(0, k)
                if k > 4:
                    return space.anywhere(x, typical, rng)
                return space.around(x, typical * (JITTER if k == 1 else 0.025 * 2**k), rng)

            point = variant(0, 0) if first else x
            answer = yield Batch(point[None], variant, 5, True, self.working.rows if self.working else None)
            known = min(answer.results[0], key=lambda e: e.rank, default=None)
        if known is None:
            self.failed_starts += 1
            return
        self._remember(context, known.x, known)
        self.local, self.poll = Descent(known, typical, known.x, known.f, working=self.working), None
        self.failed_starts = 0
        if context.oracle is not None:
            audits.review(Bench(self.local, context), context.oracle)
        tuning = known.y.shape[0] == 1 and space.has_lattice and space.boxed.all() and context.restarts
        if tuning and self.scout is not None and len(self.scout.points) < 5 * space.dimension and self.best is None:
            self.scouting, self.scouted = min(10 * space.dimension + 10, 70), known

    def _continue(self, bench: Bench) -> Asking[None]:
        local, context = bench.state, bench.context
        before = local.centre
        if self.poll is not None:
            yield from self.poll.iterate(bench)
            if not self.poll.done:
                return
            local.status = Status.STALLED if local.centre.worst <= 0 else Status.INFEASIBLE
        elif local.status == Status.BUDGET:
            yield from descent.iterate(bench)
        self.noisy |= local.noise is not None and local.noise.random
        self._remember(context, local.centre.x, local.centre)
        if local.model is not None and not self.curved:
            gradient, last = local.model.gradient, self.gradient
            self.curved = last is not None and bool(np.abs(gradient - last).max() > 0.5 * np.abs(last).max())
            self.gradient = gradient if last is None else last
        if self._hopeless(bench, before):
            self._end(context, local, counts=False)
            return
        if local.status not in (Status.BUDGET, Status.UNBOUNDED) and self.poll is None and local.model is not None:
            if context.space.has_lattice and local.model.slopes is not None:
                yield from neighbours.sweep(bench)
            if local.status != Status.BUDGET and (local.walled or bench.violation(local.centre)[0]):
                self.poll = Poll.begin(context.space.dimension)
                return
        if context.oracle is not None:
            audits.review(bench, context.oracle)
        if local.status == Status.BUDGET:
            self.poll = None
        else:
            self._end(context, local, counts=True)

    def _hopeless(self, bench: Bench, before: Evaluation) -> bool:
        """Whether this search is settling on a worse optimum than the best, or on the same one."""
        local, best = bench.state, self.best
        if best is None or best.status == Status.INFEASIBLE or local.model is None or local.rounds < 3:
            return False
        now, target = bench.merit(local.centre)[1], present(best.iterate).f
        gain = bench.merit(before)[1] - now if before.y.shape == local.centre.y.shape else np.inf
        if local.noise is not None:
            return local.level > 0 and local.centre.f > target + 10 * bench.blur()
        return not bench.space.has_lattice and _HOPELESS * gain < local.centre.f - target

    def _end(self, context: Context, local: Descent, *, counts: bool) -> None:
        found = self._summary(local)
        if counts and (self.best is None or self._beats(found, self.best)):
            if self.best is None:
                choices = neighbours.other_categories(context.space, local.centre, context.rng(0))
                self.untried = [[variable, coordinate] for variable, coordinate in choices]
            self.best = found
        if self.curved and found.trusted is not None and context.space.dimension <= restarts.MOST_TREND_VARIABLES:
            self.floors = (self.floors or Trend.begin(local.centre.x, local.typical)).including([local.centre])
        self.local, self.poll, self.working, self.searches = None, None, local.working, self.searches + 1
        self.progress = max(self.progress, local.first_value - local.centre.f)
        seen = context.news.best
        if seen is not None and seen.tag != self.followed and local.noise is None and self._is_lead(seen):
            self.lead = seen

    def _is_lead(self, point: Evaluation) -> bool:
        best = present(self.best)
        if point.worst > 0 or not point.checked or self.noisy or best.status == Status.UNBOUNDED:
            return False
        return best.trusted is None or point.f < best.trusted.f - 100 * self._resolution(best.trusted)

    def _resolution(self, at: Evaluation) -> float:
        return _SAME * (abs(at.f) + 1e-3 * self.progress)

    def _restart(self, context: Context, best: Evaluation) -> Asking[None]:
        space, rng = context.space, context.rng(1)
        scale = space.scale(best.x, space.typical(context.start))
        if self.untried and best.y.shape[0] > 1:
            variable, coordinate = self.untried.pop(0)
            yield from self._start(context, neighbours.moved(space, best.x, int(variable), coordinate))
            return
        outcome, d = present(self.best), space.dimension
        # Where many constraints bind, blind samples are all infeasible and only local searches tell anything.
        roomy = self.scout is not None and len(outcome.duals.rows) <= min(1, d // 3)
        kinds = _OPEN_RESTARTS if roomy else _TIGHT_RESTARTS
        kind, self.turn = kinds[self.turn % len(kinds)], self.turn + 1
        if outcome.status == Status.INFEASIBLE:
            kind = "anywhere"
        elif roomy and (kind == "scout" or (self.turn % 2 and outcome.status == Status.NOISE and not self.noisy)):
            self.scouting, self.scouted = 5 * d + 15, None
            return
        if kind == "trend" and self.floors is not None and self.floors.samples > d + 2 and self.turn % 3:
            x = self.floors.minimum(space, best.x)
        elif kind == "trend" and self.curved and d <= restarts.MOST_TREND_VARIABLES:
            x = yield from self._follow_trend(context, best.x, scale)
        elif kind == "scan":
            x = yield from restarts.scan(context, best, scale)
        else:
            kind = "near" if kind == "trend" else kind
            x = restarts.DRAWS[kind](space, best.x, scale, rng)
        yield from self._start(context, x)
        if self.local is not None and (kind in ("trend", "scan") or (roomy and kind == "near")):
            self.local.radius = FIRST_RADIUS / 16  # stay in the basin that was chosen

    def _follow_trend(self, context: Context, best: Floats, scale: Floats) -> Asking[Floats]:
        space = context.space
        points = space.anywhere(np.tile(best, (15 * (space.dimension + 1), 1)), scale, context.rng(2))
        answer = yield Batch(points, lambda slot, k: space.anywhere(best, scale, context.rng(2, slot, k)), 1)
        samples = [sample for slot in answer.results for sample in slot]
        if not samples:
            return points[0]
        self.trend = (self.trend or Trend.begin(best, scale)).including(samples)
        return self.trend.minimum(space, best)

    def _scout_once(self, context: Context) -> Asking[None]:
        space = context.space
        scale = space.typical(context.start)
        ranked = present(self.scout).propose(space, scale, context.rng(3))
        # Spare workers skip down the list, whose first entries resemble each other.
        answer = yield Batch(ranked[:1], lambda _, k: ranked[(7 * k) % len(ranked)], 1, True)
        if not answer.results[0]:
            self._remember(context, ranked[0], None)
        for found in answer.results[0]:
            self._remember(context, found.x, found)
            self.scouted = min(filter(None, [self.scouted, found]), key=lambda e: e.rank)
        self.scouting = max(self.scouting - max(len(answer.results[0]), 1), 0)
        if not self.scouting and self.scouted is not None:
            self.local, self.scouted, chosen = None, None, self.scouted
            yield from self._start(replace(context, restarts=False), chosen.x, known=chosen)

    def _remember(self, context: Context, x: Floats, at: Evaluation | None) -> None:
        if self.scout is not None:
            self.scout.remember(x, at, context.space.typical(context.start))

    def _summary(self, local: Descent) -> Outcome:
        duals, rows = local.duals, local.duals.rows
        if local.working is not None:
            whole = local.centre.y.shape[0] - 1 - len(local.working.rows)
            rows = np.r_[np.arange(whole), whole + local.working.rows][rows]
        violated = np.maximum(duals.values, 0)
        kkt = [local.stationarity, float(violated @ violated), float(np.sum((duals.multipliers * duals.values) ** 2))]
        flags = {"gated": local.gated, "kinked": bool(local.kinked), "walled": local.walled and not local.gated}
        flags |= {"opposed": local.opposed, "rough": local.noise is not None}
        trusted = local.trusted if local.noise else local.centre if local.centre.worst <= 0 else None
        notes = [note for note, holds in flags.items() if holds]
        return Outcome(local.status, local.centre, replace(duals, rows=rows), kkt, self.noisy, trusted, notes)

    def _beats(self, challenger: Outcome, holder: Outcome) -> bool:
        new, old = (present(outcome.trusted or outcome.iterate) for outcome in (challenger, holder))
        if (challenger.trusted is None) != (holder.trusted is None):
            return holder.trusted is None
        if holder.trusted is None:
            return new.worst < old.worst * (1 - 1e-3)
        if challenger.noisy and new.repeats < old.repeats:
            return False
        proven = challenger.status == Status.CONVERGED and holder.status != Status.CONVERGED
        return new.f < old.f + (1 if proven else -1) * self._resolution(old)
