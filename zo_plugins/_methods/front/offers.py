"""Points on their way out: the first ones of a run, and any that an arm offers."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..._backend import Floats
from ..._statistics import REPLICATION_STEP
from ..._storage import disposable
from ..common.protocol import Batch
from .local import PendingStep
from .snapshot import FrontSnapshot

MOST_OFFERS = 64  # from one iteration; further workers get random points

_SECOND = 0.1  # the second point's distance from the start, over the scales


@disposable
@dataclass(frozen=True)
class Offer:
    """A point that has been handed out, and the arm that gets the credit."""

    x: Floats
    arm: str
    pending: PendingStep | None = None


def opening(scene: FrontSnapshot, start: Floats, seen: int) -> Batch:
    """The start, and a point near it that shows the sizes of the outputs. While all fail, points from anywhere."""
    context, space = scene.context, scene.space
    scales, tried = context.problem.first_scales, seen + len(context.news.pending)

    def nth(_: int, k: int) -> Floats:
        if scene.points or (tried + k == 1 and not seen):
            return space.around(start, np.maximum(_SECOND * scales, space.spacing(start)), context.rng(k))
        if tried + k == 1:  # it may have failed by chance
            return space.around(start, REPLICATION_STEP * scales, context.rng(k))
        return space.anywhere(start, scales, context.rng(k)) if tried + k else start

    return Batch(nth(0, 0)[None], nth, MOST_OFFERS, candidate=True, impatient=True)


def offering(scene: FrontSnapshot, first: list[Floats], later: Iterable[Floats]) -> Batch:
    """The `later` points are worked out only if spare workers ask for them. Any result at all ends the batch."""
    problem, offered, further = scene.context.problem, list(first), iter(later)

    def nth(_: int, k: int) -> Floats:
        with np.errstate(all="ignore"):
            offered.extend(islice(further, max(min(k + 1, MOST_OFFERS) - len(offered), 0)))
        if k < len(offered):
            return offered[k]
        return problem.space.anywhere(problem.start, problem.first_scales, scene.context.rng(2, k))

    return Batch(nth(0, 0)[None], nth, MOST_OFFERS, candidate=True, impatient=True)
