"""Feasible answers for runs that stop early: iterates tend to be infeasible, so interpolate to an interior point."""

from dataclasses import dataclass

from ..._backend import TINY, Floats, finite_or_zero
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Batch, Context, Requests

_BACKOFF = 0.1  # extra fraction of the way back, so that slightly concave constraints are met too


@disposable
@dataclass(frozen=True, eq=False)
class Anchor:
    """The most strictly feasible iterate seen at a review."""

    point: Evaluation
    largest: float  # its largest constraint value, each divided by its gradient norm

    def tried_towards(self, context: Context, outside: Evaluation) -> Requests[None]:
        """Evaluate the segment to `outside` where interpolated constraints are just met, if f should improve there."""
        xp, best, inner = context.backend.xp, context.news.best, finite_or_zero(self.point.constraints)
        shares = xp.where(outside.constraints > 0, outside.constraints / (outside.constraints - inner + TINY), 0.0)
        back = min(context.backend.maximum(shares) * (1 + _BACKOFF), 1.0)
        if best is not None and best.feasible and outside.f + back * (self.point.f - outside.f) >= best.f:
            return

        def between(_: int, k: int) -> Floats:
            return context.space.snap(outside.x + back ** (1 / (1 + k)) * (self.point.x - outside.x))

        yield Batch(between(0, 0)[None], between, max_failures=1, candidate=True)
