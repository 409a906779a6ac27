"""The state of one local search, and the one table of what it forgets when it is reopened.

Each part is written by its own methods alone. A test holds every class in `_methods` to that.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto

import numpy as np

from ..._backend import Floats, Indices, no_rows, pick
from ..._problem.evaluation import Evaluation, objective_and_rows
from ..._problem.space import Space
from ..._storage import disposable
from ..common.protocol import Status
from ..common.search import WarmStart
from ..common.working_set import WorkingSet
from .hessian import QuasiNewton
from .iterate import Iterate
from .noise_model import NoiseModel
from .nonsmooth.boundary_es import BoundaryES
from .nonsmooth.bundle import NEAR_CUT, Bundle
from .progress import Obstacles, Progress, Scaling
from .trust_region import FIRST_RADIUS, TrustRegion


class Event(Enum):
    """Something that makes a part of what the search has learned wrong."""

    BLOCKS_PROBED = auto()  # the opening steps, on a model of only some variables, are over
    ESCAPED = auto()  # a random point meets the rows that gave no slope
    DISCRETE_MOVE = auto()  # another integer or category has paid
    SCALES_CHANGED = auto()
    NOISE_CHANGED = auto()  # the search had taken the values to be smooth, or far noisier
    REFUTED = auto()  # a real evaluation has beaten the point at which the search was about to end
    CURVATURE_MEASURED = auto()  # and it promises a gain that B had hidden
    CUTS_IN_DOUBT = auto()  # they may show a minimum that is none
    ROWS_CHANGED = auto()  # the working set or the screen has new rows
    ROW_FAILED = auto()  # likewise, but one is NaN here: the next search will know it from its start


class Forget(Flag):
    """What a reopened search can lose."""

    MODEL = auto()
    MODEL_WITHOUT_CUTS = auto()  # cuts are measured in its row scaling
    HESSIAN = auto()
    SECANT_POINT = auto()
    CUTS = auto()
    EFFORT = auto()
    EFFORT_IF_SMOOTH = auto()  # what noise has made necessary stays necessary
    VERDICTS_ON_ROWS = auto()  # which points meet them, and which are in the way
    IDLE_ROUNDS = auto()
    BEST_ROUND = auto()
    BOUNDARY_SEARCH = auto()


@dataclass(frozen=True)
class Reset:
    """One line of the table."""

    forgets: Forget
    radius: float
    keeps_a_wider_radius: bool = False
    limited: bool = False  # whether it counts towards the reopenings that one search may have
    status: Status = Status.RUNNING


_SECOND_LOOK = Forget.MODEL_WITHOUT_CUTS | Forget.HESSIAN | Forget.SECANT_POINT | Forget.EFFORT | Forget.BEST_ROUND
_OLD_ROWS = (
    Forget.MODEL
    | Forget.CUTS
    | Forget.EFFORT_IF_SMOOTH
    | Forget.VERDICTS_ON_ROWS
    | Forget.IDLE_ROUNDS
    | Forget.BEST_ROUND
    | Forget.BOUNDARY_SEARCH
)
_SECOND_RADIUS = FIRST_RADIUS / 2  # the search is nearer to its end than it was at the start
_RADIUS_FOR_NEW_ROWS = 0.01  # a radius that has converged would take many steps to reach them

_RESETS = {
    Event.BLOCKS_PROBED: Reset(Forget.MODEL | Forget.HESSIAN, FIRST_RADIUS, keeps_a_wider_radius=True),
    Event.ESCAPED: Reset(Forget.MODEL | Forget.HESSIAN | Forget.SECANT_POINT, FIRST_RADIUS),
    Event.DISCRETE_MOVE: Reset(Forget.SECANT_POINT | Forget.EFFORT | Forget.IDLE_ROUNDS, _SECOND_RADIUS),
    Event.SCALES_CHANGED: Reset(_SECOND_LOOK, _SECOND_RADIUS, limited=True),
    Event.NOISE_CHANGED: Reset(_SECOND_LOOK | Forget.CUTS, _SECOND_RADIUS, limited=True),
    Event.REFUTED: Reset(_SECOND_LOOK | Forget.CUTS, 0.0, keeps_a_wider_radius=True),
    Event.CURVATURE_MEASURED: Reset(Forget.SECANT_POINT, _SECOND_RADIUS, limited=True),
    Event.CUTS_IN_DOUBT: Reset(_SECOND_LOOK, NEAR_CUT / 2, limited=True),
    Event.ROWS_CHANGED: Reset(_OLD_ROWS, _RADIUS_FOR_NEW_ROWS, keeps_a_wider_radius=True),
    Event.ROW_FAILED: Reset(_OLD_ROWS, _RADIUS_FOR_NEW_ROWS, keeps_a_wider_radius=True, status=Status.FAILING),
}


@disposable
@dataclass
class GeneratedSet(WorkingSet):
    """A working set that remembers which indexed constraints have mattered. `constraint_generation` updates it."""

    all_dense: bool = True
    watched: Indices = field(default_factory=no_rows)  # once near or violated: checked after every round
    dropped: Indices = field(default_factory=no_rows)
    returned: Indices = field(default_factory=no_rows)  # dropped once, and violated again
    batch: int = 0  # the length of the next scan; 0 before the first


@disposable
@dataclass
class LocalState:
    """All that a local search keeps from one iteration to the next."""

    iterate: Iterate
    scaling: Scaling
    progress: Progress
    region: TrustRegion
    working_set: GeneratedSet
    beta: float = 0.0  # the penalty parameter, in units of f per unit of scaled violation
    quasi_newton: QuasiNewton = field(default_factory=QuasiNewton)
    noise: NoiseModel = field(default_factory=NoiseModel)
    bundle: Bundle = field(default_factory=Bundle)
    obstacles: Obstacles = field(default_factory=Obstacles)
    boundary_search: BoundaryES | None = None  # while it has taken over from the steps

    @classmethod
    def begin(cls, point: Evaluation, warm: WarmStart, radius: float, working_set: GeneratedSet) -> "LocalState":
        state = cls(Iterate(point), Scaling(warm.scales, point.x), Progress(point.f), TrustRegion(radius), working_set)
        state.quasi_newton.hessian, state.noise.repeatable = warm.hessian, warm.deterministic
        return state

    def scales_at(self, x: Floats, space: Space) -> Floats:
        return self.scaling.at(x, space)

    @property
    def gain(self) -> float:
        """How far f has fallen since the search began. It is negative if feasibility had a price."""
        return self.progress.first_value - self.iterate.point.f

    def change_rows(self, point: Evaluation, sources: Indices) -> None:
        """Follow an exchange in the working set, which kept all the constraints with weight. `point` is the iterate."""
        stayed, duals = np.flatnonzero(sources >= 0), self.iterate.duals
        self.iterate.duals = replace(duals, rows=stayed[np.searchsorted(sources[stayed], duals.rows)])
        self.iterate.point, self.quasi_newton.secant_point = point, None
        if (noise := self.noise.estimate) is not None:
            # A new constraint is taken to be as noisy as its neighbour, which is likely to be of its kind.
            neighbours = np.maximum.accumulate(np.maximum(sources, 0 if len(stayed) else -1))
            self.noise.estimate = replace(noise, sigma=pick(noise.sigma, objective_and_rows(neighbours)))

    def apply(self, outcome: Event | Status | None) -> None:
        """Reopen the search for an event, or set its status."""
        if isinstance(outcome, Event):
            self.reopen(outcome)
        elif outcome is not None:
            self.progress.status = outcome

    def reopen(self, event: Event) -> None:
        """Forget what `event` has made wrong, and go on from the iterate."""
        reset = _RESETS[event]
        forgets = reset.forgets
        if Forget.CUTS in forgets:
            self.bundle.clear()
        if Forget.MODEL in forgets or (Forget.MODEL_WITHOUT_CUTS in forgets and not self.bundle.kinked):
            self.iterate.model = None
        if Forget.HESSIAN in forgets:
            self.quasi_newton.hessian = None
        if Forget.SECANT_POINT in forgets:
            self.quasi_newton.secant_point = None
        if Forget.EFFORT in forgets or (Forget.EFFORT_IF_SMOOTH in forgets and not self.noise.rough):
            self.noise.effort = 0
        if Forget.VERDICTS_ON_ROWS in forgets:
            self.noise.sure_points = []
            self.obstacles.forget_rows()
        if Forget.IDLE_ROUNDS in forgets:
            self.progress.idle_rounds = 0
        if Forget.BEST_ROUND in forgets:
            self.progress.least_violation = self.progress.best_f = np.inf
        if Forget.BOUNDARY_SEARCH in forgets:
            self.boundary_search = None
        if reset.keeps_a_wider_radius:
            self.region.widen_to(reset.radius)
        else:
            self.region.radius = reset.radius
        if reset.limited:
            self.progress.reopenings += 1
        self.progress.status = reset.status
