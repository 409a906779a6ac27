"""Answers for a user who stops early: the steps approach from outside, so look between w and a point far inside."""

from dataclasses import dataclass

from ..._backend import TINY, Floats, finite_or_zero
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Batch, Context, Requests

_SHORT_OF = 0.1  # of the way back, so that the point is inside also where a row is a little concave


@disposable
@dataclass(frozen=True, eq=False)
class Anchor:
    """The point of a review that was farthest inside."""

    point: Evaluation
    largest: float  # of its rows, each over its slope

    def tried_towards(self, context: Context, outside: Evaluation) -> Requests[None]:
        """Evaluate the last point on the way that would meet linear rows, if it promises a gain."""
        xp, best, inner = context.backend.xp, context.news.best, finite_or_zero(self.point.constraints)
        shares = xp.where(outside.constraints > 0, outside.constraints / (outside.constraints - inner + TINY), 0.0)
        back = min(context.backend.maximum(shares) * (1 + _SHORT_OF), 1.0)
        if best is not None and best.feasible and outside.f + back * (self.point.f - outside.f) >= best.f:
            return

        def between(_: int, k: int) -> Floats:
            return context.space.snap(outside.x + back ** (1 / (1 + k)) * (self.point.x - outside.x))

        yield Batch(between(0, 0)[None], between, max_failures=1, candidate=True)
