"""The part of a run with scenarios that a later release may drop: the open points, and the review that is due."""

from dataclasses import dataclass, field

from ..._backend import Array, Floats
from ..._problem.estimates import Estimates
from ..._problem.extras import Extras
from ..._storage import disposable
from ..dispatch import Ticket
from ..replications.sampling import Sampling
from ..trial_result import TrialInfo
from .inspection import Inspection


@disposable
@dataclass(frozen=True)
class Review:
    """A look at the other scenarios, at a point that the search has evaluated already."""

    ticket: Ticket
    source_id: int
    thorough: bool  # whether it goes on to the end, unless the point is refuted
    extra: list[int]  # for each `Scenarios`: the simulations that it runs in any case
    last: bool  # whether the search is over, so that one refutation is enough
    expires: int  # the number of evaluations at which a trial that has not brought it counts as lost


@disposable
@dataclass(frozen=True)
class Nominal:
    """The result of a point's own functions, as in a `TrialResult`."""

    f: float | Floats
    rows: Array | None
    info: TrialInfo
    cause: str | None = None
    unobserved: bool = False
    extras: Extras | None = None
    seconds: float | None = None
    estimates: Estimates | None = None


@disposable
@dataclass
class OpenPoint:
    """A point whose simulations are under way."""

    ticket: Ticket
    inspections: list[Inspection | Sampling]
    nominal: Nominal | None = None
    asked_at: int | None = None  # when the nominal request went out
    decided: bool = False  # whether the members have all run, and any extension has been chosen
    amends: int | None = None  # the `source_id` of the evaluation that it adds to
    held: bool = False  # whether its owner closes it, without telling the search

    @property
    def scenario_inspections(self) -> list[Inspection]:
        return [each for each in self.inspections if isinstance(each, Inspection)]


@disposable
@dataclass
class ScenarioState:
    """What is under way. Times count the results that have come in."""

    points: dict[int, OpenPoint] = field(default_factory=dict)  # by ticket key, oldest first
    time: int = 0
    review: Review | None = None
    reviewed: list[int] = field(default_factory=list)  # keys of the latest points that had a thorough one
    planned_at: int = -1  # the number of iterations when reviews were last considered
    scanned_at: int = -1  # and when one was last scheduled
    scanned: Floats | None = None  # the point of that one
    anchored_at: int = -1  # the number of evaluations when the anchor last changed
    modelled: bool = False  # whether a model-based search has the turn
    revised: bool = False  # this and the next are as in `ArchiveUpdate`
    recomposed: bool = False
