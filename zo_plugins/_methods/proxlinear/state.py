"""The state of one local search, as plain data."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from ..._backend import Array, Floats, Indices, no_rows
from ..._problem.evaluation import Evaluation
from ..._storage import Truncation, disposable
from ..protocol import Duals, Status
from .model import Model

FIRST_RADIUS = 0.25  # of each variable's scale


@disposable
@dataclass(frozen=True, eq=False)
class Noise:
    sigma: Annotated[Array, Truncation.SAME_SUM]  # standard deviation of each output; 0 where it is smooth
    objective: float  # sigma[0], on the host
    random: bool  # whether a second evaluation of a point gives another value, unlike rounding or steps
    freedom: float  # degrees of freedom behind sigma


@disposable
@dataclass(frozen=True, eq=False)
class Cut:
    """A linearization of one output, taken on another side of a kink."""

    output: int  # 0 for the objective, else 1 + the row
    x: Floats
    value: float
    slopes: Floats


@disposable
@dataclass(frozen=True, eq=False)
class Anchor:
    """The Lagrangian's gradient at the last round of probes: one end of the next secant pair."""

    x: Floats
    gradient: Floats
    rows: Indices
    multipliers: Floats


@disposable
@dataclass(frozen=True, eq=False)
class WorkingSet:
    """The indexed constraints that are probed, and how far the audit of the others has come."""

    rows: Indices = field(default_factory=no_rows)
    watched: Indices = field(default_factory=no_rows)  # once near or violated: checked after every round
    kept: Indices = field(default_factory=no_rows)  # dropped once and violated again: never dropped twice
    dropped: Indices = field(default_factory=no_rows)
    position: int = 0  # in the shuffled order; it keeps growing past m
    batch: int = 0


@disposable
@dataclass
class Descent:
    centre: Evaluation
    typical: Floats  # how far each variable may have to move
    origin: Floats
    first_value: float
    status: int = Status.RUNNING
    rounds: int = 0
    radius: float = FIRST_RADIUS
    penalty: float = 0.0  # beta, in units of f per unit of scaled violation
    model: Annotated[Model | None, Truncation.DROPPED] = None
    curvature: Floats | None = None  # B, in the units of f and x
    anchor: Anchor | None = None
    duals: Duals = field(default_factory=Duals)  # rows are positions in `centre.outputs[1:]`
    stationarity: float = 0.0
    level: int = 0  # 0 for forward differences; then central ones, and under noise more repeats
    idle: int = 0  # rounds in a row without a gain
    noise: Noise | None = None
    mark: list[float] | None = None  # under noise: the violation and f that a round must beat
    vouched: list[Evaluation] = field(default_factory=list)  # points that are feasible beyond the noise, best last
    cuts: list[Cut] = field(default_factory=list)
    kinked: list[int] = field(default_factory=list)  # outputs, numbered as in `Cut`
    reviews: int = 0  # times that the search was reopened
    revised_at: float = math.inf  # f when the scales were last checked
    gated: bool = False  # a violated constraint gave no slope
    opposed: bool = False  # two constraints leave no room between them: an equality in disguise
    walls: int = 0  # recent steps lost to failures or to such constraints
    crowded: bool = False  # spare workers are waiting, so rounds count for more than evaluations
    working: WorkingSet | None = None

    @property
    def trusted(self) -> Evaluation | None:
        return self.vouched[-1] if self.vouched else None

    @property
    def walled(self) -> bool:
        """Whether more steps were lost than chance failures would explain."""
        return self.walls >= 3
