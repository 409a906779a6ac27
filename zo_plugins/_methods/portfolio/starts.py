"""The choice of the next local search's start, by a schedule of strategies."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import Literal

import numpy as np

from ..._backend import Floats, no_rows
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Batch, Context, MethodReport, Requests, Status
from ..common.search import WarmStart
from ..proxlinear import FIRST_RADIUS, JITTER, other_categories
from .quadratic_trend import SeparableQuadratic

Strategy = Literal[
    "near",  # a random neighbour of the best point
    "anywhere",  # a random point of the box
    "redraw",  # the best point with a few variables drawn again, which suits loosely coupled problems
    "scan",  # the best of samples along each variable in turn
    "trend",  # the minimum of a quadratic trend
]

_OPEN: tuple[Strategy, ...] = ("trend", "scan", "near", "trend", "anywhere", "redraw", "trend", "near", "near")
# Where several constraints bind, random samples are all infeasible, and only local searches are informative.
_TIGHT: tuple[Strategy, ...] = ("near", "redraw", "anywhere", "redraw", "trend", "near", "redraw")
_MOST_SAMPLED = 30  # variables: with more, random samples are not worth their cost
_VARIABLES_FOR_ONE_CONSTRAINT = 3  # with fewer, even one binding constraint makes a problem tight

_STAYING_RADIUS = FIRST_RADIUS / 16  # keeps a search in the basin that was chosen for it
_NEAR_EXPONENTS = (-1.4, -0.7)  # of ten: a neighbour lies 0.04 to 0.2 scaled units away, about one basin
_VARIABLES_PER_REDRAW = 12  # on average, one more variable is redrawn for each so many
_CURVED = 0.5  # relative change of the gradient that a linear f could not show, even under noise
_MOST_TREND_VARIABLES = 100  # the fit stores (2 d + 1)^2 numbers
_TREND_SAMPLES = 15  # per variable: several for each coefficient, so that local minima average out
_BOX_TREND_EVERY = 3  # turns between fits to box samples; the others use the minima, which cost nothing
_SCANNED = 16  # samples along each variable: one in each of about ten basins
_SCAN_REACH = 2  # in scaled units, for a variable without bounds


class Stream(IntEnum):
    """The first key for `Context.rng`. Each use has its own stream, so a change to one leaves the others' draws."""

    START = 0
    SCHEDULE = 1
    TREND = 2
    SURROGATE = 3
    SCAN = 4
    REVIEW = 5
    ROUGHNESS = 6


@dataclass(frozen=True)
class Start:
    """Where a local search begins."""

    x: Floats
    radius: float = FIRST_RADIUS
    known: Evaluation | None = None  # the evaluation there, if there has been one
    warm: WarmStart | None = None  # what is known of the function there

    @classmethod
    def at(cls, point: Evaluation) -> "Start":
        return cls(point.x, known=point)


@disposable
@dataclass
class Starts:
    """The position in the schedule, and what the searches so far have shown of the objective's shape."""

    turn: int = 0
    first_gradient: Floats | None = None  # of f, where it was first measured
    curved: bool = False  # whether the gradient has differed much elsewhere: a linear f has no trend to follow
    box_trend: SeparableQuadratic | None = None  # through samples of the box
    minima_trend: SeparableQuadratic | None = None  # through the ends of the searches
    untried: list[list[float]] = field(default_factory=list)  # (variable, coordinate) of categories to start from

    def note_gradient(self, gradient: Floats | None) -> None:
        if gradient is None or self.curved:
            return
        if self.first_gradient is None:
            self.first_gradient = gradient
        self.curved = bool(np.abs(gradient - self.first_gradient).max() > _CURVED * np.abs(self.first_gradient).max())

    def note_minimum(self, context: Context, point: Evaluation, scales: Floats, *, first: bool) -> None:
        space = context.space
        if first and point.max_constraint > -np.inf:  # under constraints, only a full search can judge a category
            self.untried = [list(choice) for choice in other_categories(space, point, context.rng(Stream.START))]
        if self.curved and point.feasible and space.dimension <= _MOST_TREND_VARIABLES:
            self.minima_trend = (self.minima_trend or SeparableQuadratic.begin(point.x, scales)).including([point])

    def choose(self, context: Context, best: MethodReport, at: Evaluation) -> Requests[Start]:
        """Return the next start, given the best search's report and its end point `at`."""
        space, d = context.space, context.space.dimension
        if self.untried:
            variable, coordinate = self.untried.pop(0)
            return Start(space.with_coordinate(at.x, int(variable), coordinate))
        scales, rng = space.scales_at(at.x, context.problem.first_scales), context.rng(Stream.SCHEDULE)
        roomy = d <= _MOST_SAMPLED and len(best.duals.rows) <= int(d >= _VARIABLES_FOR_ONE_CONSTRAINT)
        schedule = _OPEN if roomy else _TIGHT
        strategy = schedule[self.turn % len(schedule)]
        self.turn += 1
        if strategy == "anywhere" or best.status == Status.INFEASIBLE:
            return Start(space.anywhere(at.x, scales, rng))
        if strategy == "redraw":
            count = min(int(rng.geometric(1 / (1 + d / _VARIABLES_PER_REDRAW))), d)
            return Start(np.where(rng.permutation(d) < count, space.anywhere(at.x, scales, rng), at.x))
        if strategy == "scan":
            return Start((yield from _scan(context, at, scales)), _STAYING_RADIUS)
        if strategy == "trend" and self.curved and d <= _MOST_TREND_VARIABLES:
            return Start((yield from self._bottom_of_trend(context, at.x, scales)), _STAYING_RADIUS)
        near = space.around(at.x, scales * 10 ** rng.uniform(*_NEAR_EXPONENTS), rng)
        return Start(near, _STAYING_RADIUS if roomy else FIRST_RADIUS)

    def _bottom_of_trend(self, context: Context, best: Floats, scales: Floats) -> Requests[Floats]:
        space, minima = context.space, self.minima_trend
        if minima is not None and minima.is_determined and self.turn % _BOX_TREND_EVERY:
            return minima.minimum(space, best)
        count, rng = _TREND_SAMPLES * (space.dimension + 1), partial(context.rng, Stream.TREND)
        points = space.anywhere(np.tile(best, (count, 1)), scales, rng())
        results = yield Batch(points, lambda slot, k: space.anywhere(best, scales, rng(slot, k)), 1, kept=no_rows())
        samples = [sample for slot in results.by_slot for sample in slot]
        if not samples:
            return best
        self.box_trend = (self.box_trend or SeparableQuadratic.begin(best, scales)).including(samples)
        return self.box_trend.minimum(space, best)


def second_evaluation(context: Context, point: Evaluation) -> Requests[Evaluation | None]:
    space = context.space
    spread = JITTER * context.problem.first_scales * space.continuous

    def replication(_: int, k: int) -> Floats:
        return space.beside(point.x, spread, context.rng(Stream.REVIEW, k))

    return (yield Batch(replication(0, 0)[None], replication, max_failures=2, fresh=True)).first()[0]


def _scan(context: Context, best: Evaluation, scales: Floats) -> Requests[Floats]:
    """Sample each variable in turn and keep the improvements. If there are none, return the best distant sample."""
    current, runner_up = best, None
    for i in context.rng(Stream.SCAN).permutation(np.flatnonzero(context.space.ordered)).tolist():
        sample = partial(_along, context, current.x, scales, i)
        results = yield Batch(np.array([sample(slot, 0) for slot in range(_SCANNED)]), sample, 1, kept=no_rows())
        for found in filter(None, results.first()):
            distant = abs(found.x[i] - best.x[i]) > scales[i] / _SCANNED
            if found.rank < current.rank:
                current = found
            elif distant and (runner_up is None or found.rank < runner_up.rank):
                runner_up = found
    return (runner_up or best).x if current is best else current.x


def _along(context: Context, x: Floats, scales: Floats, i: int, slot: int, k: int) -> Floats:
    """Return `x` with variable i drawn from the slot's stratum of its range."""
    ends = context.space.clip(np.array([x - _SCAN_REACH * scales, x + _SCAN_REACH * scales]))[:, i]
    coordinate = np.interp(slot + context.rng(Stream.SCAN, i, slot, k).random(), [0, _SCANNED], ends)
    return context.space.with_coordinate(x, i, coordinate)
