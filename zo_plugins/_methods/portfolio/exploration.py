"""When the surrogate search has its turn, and for how long."""

from dataclasses import dataclass

from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..protocol import Batch, Context, Requests
from ..surrogate.search import MOST_VARIABLES, SurrogateSearch
from .streams import Stream

# Evaluations in a turn, for each variable and besides: a Gaussian process needs about ten points for each variable.
_OPENING_PER_VARIABLE, _OPENING_EXTRA = 10, 10
_LONGEST_OPENING = 70  # leaves the local search a part of a study of 100 trials
_TURN_PER_VARIABLE, _TURN_EXTRA = 5, 15  # a later turn builds on the points that it has
_ENOUGH_PER_VARIABLE = 5  # with so many points from elsewhere, no opening is needed
_SPARE_STRIDE = 7  # spare workers skip down the list of proposals, whose first entries resemble each other


@disposable
@dataclass
class Exploration:
    """The surrogate search as a phase of the run. Its best point starts the next local search."""

    surrogate: SurrogateSearch | None = None  # None with too many variables
    budget: int = 0  # evaluations left in this turn
    best: Evaluation | None = None  # of this turn

    @property
    def available(self) -> bool:
        return self.surrogate is not None

    @property
    def active(self) -> bool:
        return self.budget > 0

    def remember(self, context: Context, point: Evaluation) -> None:
        if context.space.dimension <= MOST_VARIABLES:
            self.surrogate = self.surrogate or SurrogateSearch.begin(context.space.dimension)
            self.surrogate.remember(point, context.problem.first_scales)

    def keep_if_best(self, point: Evaluation) -> None:
        if self.best is None or point.rank < self.best.rank:
            self.best = point

    def open_if_tuning(self, context: Context, first: Evaluation) -> None:
        """Tuning a model is mostly plateaus and categories, so there a global search comes before the local one."""
        space, d = context.space, context.space.dimension
        tuning = not first.row_count and context.oracle is None and space.has_lattice and space.boxed.all()
        if tuning and context.restarts and self.surrogate and len(self.surrogate.points) < _ENOUGH_PER_VARIABLE * d:
            self.budget, self.best = min(_OPENING_PER_VARIABLE * d + _OPENING_EXTRA, _LONGEST_OPENING), first

    def begin_turn(self, dimension: int) -> None:
        self.budget, self.best = _TURN_PER_VARIABLE * dimension + _TURN_EXTRA, None

    def run_round(self, context: Context) -> Requests[Evaluation | None]:
        """Evaluate one proposal. Gives the turn's best point once the turn is over."""
        surrogate = self.surrogate or SurrogateSearch.begin(context.space.dimension)
        ranked = surrogate.propose(context.space, context.problem.first_scales, context.rng(Stream.SURROGATE))
        results = yield Batch(ranked[:1], lambda _, k: ranked[_SPARE_STRIDE * k % len(ranked)], 1, candidate=True)
        (found,) = results.by_slot
        for point in found or [Evaluation.failure(ranked[0])]:
            self.remember(context, point)
        for point in found:
            self.keep_if_best(point)
        self.budget = max(self.budget - max(len(found), 1), 0)
        if self.active:
            return None
        best, self.best = self.best, None
        return best
