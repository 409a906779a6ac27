"""Method "surrogate": that search alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.leads import leads
from ..._problem.space import Space
from ..._storage import disposable
from ..common.protocol import Batch, Context, MethodReport, Requests, Status
from .design import uniform
from .search import NAME, SurrogateSearch

MOST_VARIABLES = 50  # with more, its points are too few to learn the length scales from
MOST_CHOICES = 1000  # of all the categories together, each of which is a column of the features


def refusal(space: Space) -> str | None:
    """Why the surrogate search cannot take this space."""
    choices = int(np.sum((space.high - space.low + 1)[space.categorical]))
    if space.dimension > MOST_VARIABLES:
        return f"takes at most {MOST_VARIABLES} variables, and this problem has {space.dimension}"
    if choices > MOST_CHOICES:
        return f"takes at most {MOST_CHOICES:,} choices in all its categories, and this problem has {choices:,}"
    if not space.boxed.all():
        return f"needs both bounds of every variable, and variable {np.argmin(space.boxed)} lacks one"
    return None


@disposable
@dataclass
class Surrogate:
    """One iteration is one proposal. It goes on for as long as it is asked."""

    revision: ClassVar[int] = 4

    search: SurrogateSearch | None = None
    start: Floats | None = None  # in a successor: the first point, in place of the problem's
    leads: list[Floats] = field(default_factory=list)  # in a successor: the points after that
    exhausted: bool = False  # the bounds leave a single point, and that has been evaluated

    @property
    def finished(self) -> bool:
        return self.exhausted

    def report(self) -> MethodReport:
        return MethodReport(Status.RUNNING, search=NAME) if self.search is None else self.search.report()

    def inherit(self, report: MethodReport) -> None:
        """The archive holds all that it needs."""

    def successor(
        self, start: Floats, ratio: Floats, evaluations: Sequence[Evaluation], *, same_function: bool
    ) -> "Surrogate":
        return Surrogate(start=start, leads=[] if same_function else leads(evaluations, start))

    def iterate(self, context: Context) -> Requests[None]:
        if self.search is None:
            self.search = SurrogateSearch.begin(context, self.leads)
        else:
            self.search.read(context)
        self.exhausted = len(self.search.data.x) > 0 and not (context.space.high > context.space.low).any()
        if self.exhausted and not context.restarts:
            return
        if len(self.search.data.x) or len(context.news.pending):
            yield from self.search.step(context, context.rng())
            return
        start = context.problem.start if self.start is None else self.start
        yield Batch(start[None], lambda _, k: uniform(context.space, 1, context.rng(k))[0], 1, True, impatient=True)
