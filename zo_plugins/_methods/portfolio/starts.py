"""Where the next local search starts."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable
from ..protocol import Batch, Context, MethodReport, Requests, Status
from ..proxlinear import neighbours
from ..proxlinear.bench import present
from ..proxlinear.state import FIRST_RADIUS, Descent
from ..surrogate import search as scout
from ..surrogate.search import Scout
from .quadratic_trend import Trend

# Where several constraints bind, blind samples are all infeasible, and only local searches tell anything.
_OPEN_TURNS = ("trend", "scan", "near", "trend", "anywhere", "redraw", "trend", "scout", "near", "near")
_TIGHT_TURNS = ("near", "redraw", "anywhere", "redraw", "trend", "near", "redraw")
_MOST_TREND_VARIABLES = 100
_TREND_SAMPLES = 15  # for each variable
_SCANNED = 16  # samples along each variable
_STAYING_RADIUS = FIRST_RADIUS / 16  # keeps a search in the basin that was chosen for it


@dataclass(frozen=True)
class Start:
    x: Floats
    known: Evaluation | None = None
    radius: float = FIRST_RADIUS


@disposable
@dataclass
class Restarts:
    turn: int = 0
    gradient: Floats | None = None  # of f, where it was first measured
    curved: bool = False  # whether it has been very different elsewhere: a linear f has no trend to follow
    trend: Trend | None = None  # through samples of the box
    floors: Trend | None = None  # through the ends of the searches
    untried: list[list[float]] = field(default_factory=list)  # (variable, coordinate) of categories to start from
    scout: Scout | None = None
    scouting: int = 0  # evaluations left
    scouted: Evaluation | None = None  # the best of them

    def remember(self, context: Context, x: Floats, at: Evaluation | None) -> None:
        if context.space.dimension <= scout.MOST_VARIABLES:
            self.scout = self.scout or Scout.begin(context.space.dimension)
            self.scout.remember(x, at, context.space.guess_scales(context.problem.start))

    def observe(self, context: Context, local: Descent) -> None:
        """After each iteration of a search."""
        self.remember(context, local.centre.x, local.centre)
        if local.model is not None and not self.curved:
            gradient = local.model.gradient
            self.gradient = gradient if self.gradient is None else self.gradient
            self.curved = bool(np.abs(gradient - self.gradient).max() > 0.5 * np.abs(self.gradient).max())

    def observe_end(self, context: Context, local: Descent, *, first: bool) -> None:
        space, centre = context.space, local.centre
        if first and centre.outputs.shape[0] > 1:  # under constraints, only a whole search can judge a category
            self.untried = [list(choice) for choice in neighbours.other_categories(space, centre, context.rng(0))]
        if self.curved and centre.max_constraint <= 0 and space.dimension <= _MOST_TREND_VARIABLES:
            self.floors = (self.floors or Trend.begin(centre.x, local.typical)).including([centre])

    def begin_with_scouting(self, context: Context, first: Evaluation) -> None:
        """Tuning a model is mostly plateaus and categories, so there a global search comes before the local one."""
        space = context.space
        tuning = first.outputs.shape[0] == 1 and context.oracle is None and space.has_lattice and space.boxed.all()
        if tuning and context.restarts and self.scout is not None and len(self.scout.points) < 5 * space.dimension:
            self.scouting, self.scouted = min(10 * space.dimension + 10, 70), first

    def next_start(self, context: Context, best: MethodReport) -> Requests[Start | None]:
        """None if it has set out to scout instead."""
        space, at, d = context.space, present(best.iterate), context.space.dimension
        if self.untried:
            variable, coordinate = self.untried.pop(0)
            return Start(neighbours.moved(space, at.x, int(variable), coordinate))
        scale, rng = space.scales_at(at.x, space.guess_scales(context.problem.start)), context.rng(1)
        roomy = self.scout is not None and len(best.duals.rows) <= min(1, d // 3)
        turns = _OPEN_TURNS if roomy else _TIGHT_TURNS
        kind, self.turn = turns[self.turn % len(turns)], self.turn + 1
        stepped = best.status == Status.NOISE and not best.noisy
        if best.status == Status.INFEASIBLE or kind == "anywhere":
            return Start(space.anywhere(at.x, scale, rng))
        if roomy and (kind == "scout" or (stepped and self.turn % 2)):
            self.scouting, self.scouted = 5 * d + 15, None
            return None
        if kind == "trend" and self.floors is not None and self.floors.samples > d + 2 and self.turn % 3:
            return Start(self.floors.minimum(space, at.x), radius=_STAYING_RADIUS)
        if kind == "trend" and self.curved and d <= _MOST_TREND_VARIABLES:
            return Start((yield from self._follow_trend(context, at.x, scale)), radius=_STAYING_RADIUS)
        if kind == "scan":
            return Start((yield from _scan(context, at, scale)), radius=_STAYING_RADIUS)
        if kind == "redraw":
            return Start(_partly_redrawn(space, at.x, scale, rng))
        near = space.around(at.x, scale * 10 ** rng.uniform(-1.4, -0.7), rng)
        return Start(near, radius=_STAYING_RADIUS if roomy else FIRST_RADIUS)

    def scout_once(self, context: Context) -> Requests[Start | None]:
        """One round of the global search. After the last, its best point is the start."""
        ranked = present(self.scout).propose(
            context.space, context.space.guess_scales(context.problem.start), context.rng(3)
        )
        # Spare workers skip down the list, whose first entries resemble each other.
        answer = yield Batch(ranked[:1], lambda _, k: ranked[(7 * k) % len(ranked)], 1, True)
        (results,) = answer.by_slot
        if not results:
            self.remember(context, ranked[0], None)
        for found in results:
            self.remember(context, found.x, found)
        best = min([*filter(None, [self.scouted]), *results], key=lambda point: point.rank, default=None)
        self.scouting = max(self.scouting - max(len(results), 1), 0)
        self.scouted = best if self.scouting else None
        return None if self.scouting or best is None else Start(best.x, best)

    def _follow_trend(self, context: Context, best: Floats, scale: Floats) -> Requests[Floats]:
        space = context.space
        points = space.anywhere(np.tile(best, (_TREND_SAMPLES * (space.dimension + 1), 1)), scale, context.rng(2))
        answer = yield Batch(points, lambda slot, k: space.anywhere(best, scale, context.rng(2, slot, k)), 1)
        samples = [sample for slot in answer.by_slot for sample in slot]
        if not samples:
            return best
        self.trend = (self.trend or Trend.begin(best, scale)).including(samples)
        return self.trend.minimum(space, best)


def _partly_redrawn(space: Space, best: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
    """The best point with a few variables drawn again, which suits problems made of loosely coupled parts."""
    count = min(int(rng.geometric(1 / (1 + space.dimension / 12))), space.dimension)
    return np.where(rng.permutation(space.dimension) < count, space.anywhere(best, scale, rng), best)


def _scan(context: Context, best: Evaluation, scale: Floats) -> Requests[Floats]:
    """Sample each variable in turn across its range, keeping what pays. If nothing does: the best distant sample."""
    current, runner_up = best, None
    for i in context.rng(4).permutation(np.flatnonzero(context.space.ordered)).tolist():
        sample = partial(_along, context, current.x, scale, i)
        answer = yield Batch(np.array([sample(slot, 0) for slot in range(_SCANNED)]), sample, 1)
        for found in filter(None, answer.first()):
            distant = abs(found.x[i] - best.x[i]) > scale[i] / _SCANNED
            if found.rank < current.rank:
                current = found
            elif distant and (runner_up is None or found.rank < runner_up.rank):
                runner_up = found
    return (runner_up or best).x if current is best else current.x


def _along(context: Context, x: Floats, scale: Floats, i: int, slot: int, k: int) -> Floats:
    ends = context.space.clip(np.array([x - 2 * scale, x + 2 * scale]))[:, i]
    value = np.interp(slot + context.rng(4, i, slot, k).random(), [0, _SCANNED], ends)
    return context.space.snap(np.where(np.arange(len(x)) == i, value, x))
