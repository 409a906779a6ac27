"""The part of the rounds that a later release may drop: the points that they are waiting for."""

from dataclasses import dataclass, field

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..dispatch import Ticket
from .polish import Polish


@disposable
@dataclass(frozen=True)
class Job:
    """A point that the rounds want, and not the search. With a `size`, it gets so many fresh replications."""

    ticket: Ticket
    size: int = 0
    wager: float = 0.0
    number: int = 0  # of the test, which decides its streams


@disposable
@dataclass
class RoundState:
    """What is under way."""

    jobs: list[Job] = field(default_factory=list)
    results: list[Evaluation] = field(default_factory=list)  # of the jobs that have ended, until all have
    expires: int = 0  # the number of evaluations at which the others count as lost
    testing: bool = False  # whether the jobs are large samples
    expected: Evaluation | None = None  # what the members showed at the point that is being tested
    centre: Evaluation | None = None  # the point of the present reference
    misses: Floats | None = None  # by how much the members flattered each constraint there, after a search's turn
    polish: Polish | None = None
    done: bool = False  # whether more rounds could not help

    def job_at(self, ticket: Ticket) -> Job | None:
        return next((job for job in self.jobs if job.ticket.key == ticket.key), None)
