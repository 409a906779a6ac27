"""When the model-based searches have their turn, and for how long: evaluations go to whichever search is improving."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import Floats, Indices, no_rows
from ..._problem.evaluation import Evaluation
from ..._statistics import Findings
from ..._storage import disposable
from ..common.protocol import Context, MethodReport, Purpose, Requests, Status
from ..common.search import REPAIR, Search, single_batch
from ..searches import SEARCHES, search_class, suited
from .roughness import Probes, is_rough
from .starts import Stream

_FEW_CONSTRAINTS = 3  # with more, and only plain floats, the feasible set is taken to be narrow
_MANY_CONSTRAINTS = 100  # with more, even a space with categories is likelier to be a design than a model
_IMPROVEMENT = 2e-3  # of the spread of the objective's values: a smaller decrease does not count
_REPLICATION_TRIES = 3
# Evaluations without an improvement that end a turn: per variable, plus a constant.
_PATIENCE_INEXACT, _PATIENCE_OTHER = (4, 30), (2, 12)
_PATIENCE_LOCAL = (2, 6)  # about two rounds
_VARIABLES_PER_LINE, _MOST_LINES = 32, 3  # one line may look smooth by chance, and a miss costs rounds of probes
_CREEP = 0.03  # in scaled units: a local search that moves less may be on one tread of the stairs
_FEW_VARIABLES = 24  # up to here, the local search can afford the rounds in which it finds a width for its probes
_TESTED_FROM = 8  # variables: with fewer, a round of probes costs little more than a test for roughness


def model_searches(context: Context) -> dict[str, type[Search]]:
    """Return the searches that may take turns with a local one, by name."""
    found = suited(Search, context.space) if context.problem.has_telling_box else {}
    if context.startup is not None and not SEARCHES["surrogate"].refusal(context.space):
        found = {"surrogate": search_class("surrogate", Search)} | found
    return found


def _global_searches(context: Context) -> list[str]:
    return [name for name in model_searches(context) if not SEARCHES[name].local]


def is_tuning(context: Context, constraints: int, *, like_a_model: bool = False) -> bool:
    """Whether the problem looks like the tuning of a model, which suits a global surrogate, rather than a design."""
    space = context.space
    like_a_model |= space.has_discrete and bool(space.categorical.any() or space.log.any())
    return context.startup is not None or (like_a_model and constraints <= _MANY_CONSTRAINTS)


@disposable
@dataclass
class Exploration:
    """The turns of the model-based searches. Each turn that improves nothing doubles the wait for the next."""

    first_points: list[Floats] = field(default_factory=list)  # after a change: good points of the earlier function
    searches: list[Search] = field(default_factory=list)  # the first has the turn, or gets the next one
    findings: Findings = field(default_factory=Findings)
    decided: bool = False
    rough: bool = False  # whether a test has shown that narrow probes mislead
    seen: int = 0  # evaluations in all
    tested_at: float = 0  # their number at the last test after the start; infinite once no more are needed
    anchor: Floats | None = None  # the local search's iterate after its last long move
    moved_at: int = 0
    active: bool = False
    on_trial: int = 0  # replications left that may show that the local search alone suits the problem
    spent: int = 0  # evaluations in this turn, or since the last
    idle: int = 0  # those since the last improvement
    mark: Evaluation | None = None  # the incumbent at that improvement
    fruitless: int = 0  # consecutive turns without an improvement
    waited: int = 0  # local searches since the last turn

    def open(self, context: Context, first: Evaluation, probes: Probes, *, cold: bool) -> Requests[None]:
        """Choose the searches from the space, the first evaluation and, in many variables, a test for roughness."""
        space, self.decided = context.space, True
        count = first.row_count - (0 if context.known is None else len(context.known.graded))
        tuning = is_tuning(context, count, like_a_model=space.has_discrete and not first.row_count)
        worth_a_trial = space.continuous.any() and (_is_mixed(context) or count <= _FEW_CONSTRAINTS)
        if not (context.portfolio and model_searches(context)):
            return
        if cold and space.dimension >= _TESTED_FROM and not (tuning and context.restarts):
            yield from self._test(context, first, no_rows(), probes)
            self.on_trial = (_REPLICATION_TRIES + 1) * (self.rough and _widens_cheaply(context))
        if not self.rough and context.restarts and context.oracle is None and (tuning or worth_a_trial):
            self._begin(context, _global_searches(context) or (model_searches(context) if tuning else ()))
            self.active, self.on_trial = cold and bool(self.searches), 0 if tuning else _REPLICATION_TRIES + 1

    def _begin(self, context: Context, names: Iterable[str]) -> None:
        self.searches = [search_class(name, Search).begin(context, self.first_points) for name in names]

    def _begin_turn(self) -> None:
        self.active, self.spent, self.idle = bool(self.searches), 0, 0

    def _test(self, context: Context, point: Evaluation, rows: Indices, probes: Probes = None) -> Requests[None]:
        """Give the model-based searches a turn if narrow probes are misleading at `point`."""
        for line in range(min(1 + context.space.dimension // _VARIABLES_PER_LINE, _MOST_LINES)):
            rng = context.rng(Stream.ROUGHNESS, line)
            self.rough = self.rough or (yield from is_rough(context, point, rows, rng, probes))
        if self.rough:
            self._begin(context, model_searches(context))
            self._begin_turn()
            self.fruitless = 0

    def review(self, context: Context, found: MethodReport) -> Requests[None]:
        """Test for roughness if the local search is stuck or has ended, each time that the run has doubled."""
        point, converged = found.iterate, found.status == Status.CONVERGED and not found.rough
        if self.rough or found.noisy or point is None:
            return
        if self.anchor is None or (np.abs(point.x - self.anchor) > _CREEP * context.problem.first_scales).any():
            self.anchor, self.moved_at = point.x, self.seen
        stuck = max(self.idle, self.seen - self.moved_at) >= _count(_PATIENCE_LOCAL, context)
        if (found.status == Status.RUNNING and not stuck) or self.seen < 2 * self.tested_at:
            return
        # A run that ends by itself takes the local search's word that it has done all it can.
        content = found.status in (Status.CONVERGED, Status.UNBOUNDED)
        if context.portfolio and model_searches(context) and (context.restarts or not content):
            self.tested_at = np.inf if converged else self.seen
            whole = (entry.point for entry in context.archive if entry.point.source_id == point.source_id)
            yield from self._test(context, next(whole, point.summary()), found.duals.rows)

    def read(self, context: Context) -> None:
        self.seen += context.news.arrivals
        self.mark = None if context.news.revised else self.mark
        for search in self.searches:
            search.read(context)
        if self.searches:
            self.findings = context.feasibility.including(self.findings)
        self.spent, self.idle = self.spent + context.news.arrivals, self.idle + context.news.arrivals
        if (best := context.news.best) is not None and self._is_improvement(context, best):
            self.mark, self.idle = best.summary(), 0

    def take_over(self, context: Context) -> None:
        """Call in the model-based searches, since probes that are pruned or displaced teach the local one nothing."""
        if not self.searches:
            few = context.space.dimension < _TESTED_FROM
            self._begin(context, _global_searches(context) if few else model_searches(context))
        self._begin_turn()
        self.on_trial = 0

    def _is_improvement(self, context: Context, best: Evaluation) -> bool:
        if self.mark is None or not self.mark.feasible:
            return self.mark is None or best.violation < REPAIR * self.mark.violation
        values = [e.point.f for e in context.archive if e.purpose != Purpose.PROBE and not e.point.failed]
        return self.mark.f - best.f > _IMPROVEMENT * abs(float(np.median(values or [best.f])) - best.f)

    def _is_dismissed(self, context: Context) -> bool:
        """Whether a replication shows that local search is enough: smooth, or plain floats under noisy limits."""
        found, best = self.findings, context.news.best
        if not (self.on_trial and found.replicated):
            return False
        if self.rough:
            return found.noisy or found.flat  # the local search sees that too, and widens its probes
        only_objective_is_noisy = found.noisy_objective and not found.noisy_constraints
        constrained = best is not None and best.max_constraint > -np.inf
        return found.smooth or (constrained and not _is_mixed(context) and not only_objective_is_noisy)

    def is_over(self, context: Context) -> bool:
        if self._is_dismissed(context):
            return True
        if context.news.displaced:
            return False
        feasible = self.mark is not None and self.mark.feasible
        inexact = self.rough or (context.space.continuous.any() and not self.findings.smooth and feasible)
        patience = _count(_PATIENCE_INEXACT if inexact else _PATIENCE_OTHER, context)
        return self.idle >= patience and len(context.archive) >= (context.startup or 0)

    def step(self, context: Context) -> Requests[None]:
        best, rng = context.news.best, context.rng(Stream.SURROGATE)
        if self.rough and self.findings.replicated:
            self.on_trial = 0
        if self.rough and self.on_trial:  # not the start: round numbers often lie on a step, which would pass for noise
            best = next((entry.point for entry in reversed(context.archive) if not entry.point.failed), best)
        due = self.on_trial > _REPLICATION_TRIES or (self.on_trial > 1 and not len(context.news.pending))
        if best is None or self.findings.replicated or not due or (x := context.replication(best, rng)) is None:
            # A search goes on while it improves. The first gets a round of points before it is judged.
            if self.idle and self.spent > context.space.dimension:
                self.searches = [*self.searches[1:], self.searches[0]]
            yield from self.searches[0].step(context, rng)
            return
        self.on_trial -= 1
        yield replace(single_batch(context, x), fresh=True)

    def end_turn(self, context: Context) -> Evaluation | None:
        """Return the search's best point, if it was found in this turn."""
        search, improved = self.searches[0], self.idle < self.spent
        self.searches = [] if self._is_dismissed(context) else [*self.searches[1:], search]
        self.rough &= bool(self.searches)
        self.active, self.spent, self.idle, self.waited, self.on_trial = False, 0, 0, 0, 0
        self.fruitless = 0 if improved else self.fruitless + 1
        return search.report().iterate if improved else None

    def after_search(self, context: Context) -> None:
        self.waited += 1
        if context.restarts and self.waited >= 2**self.fruitless:
            self._begin_turn()

    def after_round(self, context: Context) -> None:
        """Interrupt a local search that is idle. It goes on later, unless the turn finds a better start."""
        if self.searches and self.idle >= _count(_PATIENCE_LOCAL, context) * 2**self.fruitless:
            self._begin_turn()


def _is_mixed(context: Context) -> bool:
    return context.space.has_discrete or bool(context.space.log.any())


def _widens_cheaply(context: Context) -> bool:
    return context.space.dimension <= _FEW_VARIABLES and not _is_mixed(context)


def _count(rule: tuple[int, int], context: Context) -> int:
    return rule[0] * context.space.dimension + rule[1]
