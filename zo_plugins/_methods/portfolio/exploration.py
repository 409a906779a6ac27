"""When the surrogate search has its turn, and for how long: evaluations go to whichever search is gaining."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._statistics import Findings
from ..._storage import disposable
from ..common.protocol import Context, Requests
from ..surrogate import SurrogateSearch, refusal
from .streams import Stream

_MOST_VARIABLES = 30  # with more, slopes teach faster than a model does
_FEW_ROWS = 3  # with more, and only plain floats, the feasible set is taken to be narrow
_MANY_ROWS = 100  # with more, even a space with categories is likelier to be a design than a model

_GAIN = 2e-3  # of the spread of the values: less is no gain
_REPAIR = 0.9  # a violation must fall to this share
# Evaluations without a gain that end a turn: for each variable, and besides.
_PATIENCE_ROUGH, _PATIENCE_OTHER = (4, 30), (2, 12)
_PATIENCE_LOCAL = (2, 6)  # about two rounds


@disposable
@dataclass
class Exploration:
    """The surrogate search as a phase of the run. Each turn that gains nothing doubles the wait for the next."""

    search: SurrogateSearch | None = None  # None where only local searches run
    decided: bool = False
    active: bool = False
    on_trial: bool = False  # its first repeat may dismiss it
    spent: int = 0  # evaluations in this turn, or since the last
    idle: int = 0  # those since the last gain
    mark: Evaluation | None = None  # the incumbent at that gain
    fruitless: int = 0  # turns in a row
    waited: int = 0  # local searches since the last turn
    leads: list[Floats] = field(default_factory=list)  # after a change: good points of the earlier function

    def open(self, context: Context, first: Evaluation, *, cold: bool) -> None:
        """Decide from the space and the first evaluation. Plain floats under many rows are the local search's."""
        space, rows = context.space, first.row_count if first.outputs is not None else _MANY_ROWS
        unconstrained, rows = not rows, rows - (0 if context.known is None else len(context.known.graded))
        self.decided, asked_for = True, context.startup is not None
        if not (context.portfolio and context.restarts) or context.oracle is not None or refusal(space):
            return
        if not (asked_for or context.problem.has_telling_box):
            return
        if not (asked_for or (space.dimension <= _MOST_VARIABLES and (_is_mixed(space) or rows <= _FEW_ROWS))):
            return
        like_a_model = space.categorical.any() or space.log.any() or unconstrained
        tuning = asked_for or (space.has_discrete and like_a_model and rows <= _MANY_ROWS)
        if tuning or space.continuous.any():
            self.search, self.active, self.on_trial = SurrogateSearch.begin(context, self.leads), cold, not tuning

    def read(self, context: Context) -> None:
        if self.search is None:
            return
        self.search.read(context)
        self.spent, self.idle = self.spent + context.news.arrivals, self.idle + context.news.arrivals
        if (best := context.news.best) is not None and self._is_gain(self.search, best):
            self.mark, self.idle = best.summary(), 0

    def _is_gain(self, search: SurrogateSearch, best: Evaluation) -> bool:
        mark, values = self.mark, search.data.f[search.data.complete]
        if mark is None or not mark.feasible:
            return mark is None or best.violation < _REPAIR * mark.violation
        return bool(len(values)) and mark.f - best.f > _GAIN * abs(float(np.median(values)) - best.f)

    @property
    def has_seen_no_noise(self) -> bool:
        return self.search is not None and self.search.findings.replicated and not self.search.noisy

    def _is_dismissed(self, space: Space) -> bool:
        """Whether the first repeat has shown a job for the local search: smooth, or plain floats under rough limits."""
        if self.search is None or not (self.on_trial and self.search.findings.replicated):
            return False
        found = self.search.findings
        only_objective_is_noisy = found.noisy_objective and not found.noisy_constraints
        has_constraints = len(self.search.data.rows) > 0
        return _is_smooth(found) or (has_constraints and not _is_mixed(space) and not only_objective_is_noisy)

    def is_over(self, context: Context) -> bool:
        search, d = self.search, context.space.dimension
        if search is None or self._is_dismissed(context.space):
            return True
        if search.is_opening(context):
            return False
        rough = (
            context.space.continuous.any()
            and not _is_smooth(search.findings)
            and self.mark is not None
            and self.mark.feasible
        )
        return self.idle >= _count(_PATIENCE_ROUGH if rough else _PATIENCE_OTHER, d)

    def step(self, context: Context) -> Requests[None]:
        if self.search is not None:
            yield from self.search.step(context, context.rng(Stream.SURROGATE), repeat_now=self.on_trial)

    def end_turn(self, context: Context) -> Evaluation | None:
        """Gives its best point, if that was found in this turn."""
        search, gained = self.search, self.idle < self.spent
        self.active, self.spent, self.idle, self.waited = False, 0, 0, 0
        self.fruitless = 0 if gained else self.fruitless + 1
        if self._is_dismissed(context.space):
            self.search = None
        self.on_trial = False
        return search.leader if search is not None and gained else None

    def after_search(self) -> None:
        self.waited += 1
        if self.waited >= 2**self.fruitless:
            self._begin_turn()

    def after_round(self, dimension: int) -> None:
        """A local search that is interrupted goes on later, unless the turn has found a better start."""
        if self.idle >= _count(_PATIENCE_LOCAL, dimension) * 2**self.fruitless:
            self._begin_turn()

    def _begin_turn(self) -> None:
        self.active, self.spent, self.idle = self.search is not None, 0, 0


def _is_smooth(findings: Findings) -> bool:
    return findings.has_gradient and not findings.noisy


def _is_mixed(space: Space) -> bool:
    return space.has_discrete or bool(space.log.any())


def _count(rule: tuple[int, int], dimension: int) -> int:
    return rule[0] * dimension + rule[1]
