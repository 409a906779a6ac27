"""A method that runs one `Search` for as long as it is asked."""

from dataclasses import dataclass, field
from typing import ClassVar

from ..._backend import Floats
from ..._storage import disposable
from ..common.protocol import Context, Handover, MethodReport, Requests
from ..common.search import Search, single_batch
from ..searches import search_class
from .method import Portfolio


@disposable
@dataclass
class Alone:
    """The search `name` without a portfolio. One iteration is one of its steps."""

    revision: ClassVar[int] = Portfolio.revision

    name: str
    start: Floats | None = None  # in place of the problem's
    first_points: list[Floats] = field(default_factory=list)
    search: Search | None = None
    finished: bool = False  # the bounds leave a single point, and that has been evaluated

    def report(self) -> MethodReport:
        return MethodReport(search=self.name) if self.search is None else self.search.report()

    def successor(self, handover: Handover) -> "Alone":
        return Alone(self.name, handover.start, list(handover.first_points))

    def iterate(self, context: Context) -> Requests[None]:
        space, start = context.space, context.problem.start if self.start is None else self.start
        if self.search is None:
            self.search = search_class(self.name, Search).begin(context, self.first_points)
        else:
            self.search.read(context)
        self.finished = bool(context.archive) and not (space.high > space.low).any()
        if not (context.archive or len(context.news.pending)):
            yield single_batch(context, start)
        elif context.restarts or not self.finished:
            yield from self.search.step(context, context.rng())
