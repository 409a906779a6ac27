"""The state of one dense search, and what it forgets when it is reopened."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from ..._backend import Array, Backend, Floats, Indices, no_rows, pick
from ..._problem.evaluation import Evaluation, objective_and_rows, outputs_of_rows
from ..._problem.space import Space
from ..._storage import disposable
from ..common.protocol import Culprit, Diagnosis, Duals, Status
from ..common.search import WarmStart
from ..common.working_set import WorkingSet
from .hessian import QuasiNewton
from .linear_model import LinearModel
from .noise_model import NoiseModel
from .nonsmooth.boundary_es import BoundaryES
from .nonsmooth.bundle import NEAR_CUT, Bundle
from .trust_region import FIRST_RADIUS, TrustRegion

_SECOND_RADIUS = FIRST_RADIUS / 2  # the search is nearer to its end than it was at the start
_RADIUS_FOR_NEW_CONSTRAINTS = 0.01  # a radius that has converged would take many steps to reach them

_MOST_REOPENINGS = 8  # restarts to recheck the scales or the cuts, which could otherwise alternate for ever
_WALL = 3  # lost steps in consecutive rounds: more than random failures would explain


class Event(Enum):
    """A finding that invalidates part of what the search has learned."""

    BLOCKS_PROBED = auto()  # the opening steps, on a model of only some variables, are over
    ESCAPED = auto()  # a random point meets the violated constraints that had a zero gradient
    DISCRETE_MOVE = auto()  # another integer or category is better
    SCALES_CHANGED = auto()
    NOISE_CHANGED = auto()  # the search had taken the values to be smooth, or far noisier
    REFUTED = auto()  # a real evaluation has beaten the point at which the search was about to end
    CURVATURE_MEASURED = auto()  # it predicts a decrease that the Hessian estimate had hidden
    CUTS_IN_DOUBT = auto()  # the cuts may show a false minimum
    CONSTRAINTS_CHANGED = auto()  # the working set has new members
    CONSTRAINT_FAILED = auto()  # a new member is NaN here: the next search will know it from its start


@disposable
@dataclass
class Iterate:
    """The centre of the trust region, with the linear model and the multipliers there."""

    point: Evaluation
    model: LinearModel | None = None  # None until the first probes
    duals: Duals = field(default_factory=Duals)  # indexed by position in `point.constraints`
    stationarity: float = 0.0  # the norm of the Lagrangian's gradient; NaN at a kink
    secants_at: Floats | None = None  # where the discrete variables were last probed
    planned: list[Floats] = field(default_factory=list)  # points for spare workers, alongside the next probes

    @property
    def linear_model(self) -> LinearModel:
        """The model, for code that runs only after a round of probes."""
        if self.model is None:
            raise RuntimeError("The search has not probed yet.")
        return self.model

    def linearize(self, jacobian: Array, scales: Floats, space: Space, backend: Backend) -> None:
        self.model = LinearModel.fit(jacobian, self.point, scales, space, self.model, backend)


@disposable
@dataclass
class Progress:
    """The status of a search, and the counts on which it is decided."""

    first_value: float  # f where the search began
    status: Status = Status.RUNNING
    rounds: int = 0
    idle_rounds: int = 0  # consecutive, without improvement
    least_violation: float = np.inf  # with `best_f`: what a round must beat to count as progress under noise
    best_f: float = np.inf
    reopenings: int = 0  # times that a final check made the search continue

    @property
    def running(self) -> bool:
        return self.status == Status.RUNNING

    @property
    def may_reopen(self) -> bool:
        return self.reopenings < _MOST_REOPENINGS


@disposable
@dataclass
class Obstacles:
    """What has stopped the search that gradients cannot handle."""

    flat_violation: bool = False  # a violated constraint had a zero gradient
    flat_constraints: list[Culprit] = field(default_factory=list)  # which constraints, as far as is known
    blockers: list[Culprit] | None = None  # None until the discrete neighbours have been shown to be no better
    sampled_at: Floats | None = None  # the point whose neighbours those were
    implicit_equality: bool = False  # two constraints leave no room between them
    lost_steps: int = 0  # to failures or zero-gradient violations, since the last round that lost none

    @property
    def at_wall(self) -> bool:
        """Whether the search is at a hidden constraint: the boundary of a failing region or a pass/fail constraint."""
        return self.lost_steps >= _WALL

    def note_flat_violation(self, rows: Indices) -> None:
        self.flat_violation = True
        self.flat_constraints = [Culprit(Diagnosis.FLAT_VIOLATION, output) for output in outputs_of_rows(rows).tolist()]


@disposable
@dataclass
class Scaling:
    """The unit in which each variable's moves are measured."""

    variable_scales: Floats  # how far each may have to move
    centre: Floats  # where they were last measured
    checked: bool = False  # whether a second measurement there has confirmed them

    def at(self, x: Floats, space: Space) -> Floats:
        """Return the scales at `x`: at least twice the distance moved since they were measured, up to the range."""
        travelled: Floats = np.minimum(2 * np.abs(x - self.centre), space.upper - space.lower)
        return np.maximum(self.variable_scales, travelled)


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
        state.quasi_newton.hessian, state.noise.deterministic = warm.hessian, warm.deterministic
        return state

    @property
    def decrease(self) -> float:
        """The decrease in f since the search began. Negative if reaching feasibility has cost more."""
        return self.progress.first_value - self.iterate.point.f

    def change_constraints(self, point: Evaluation, sources: Indices) -> None:
        """Renumber the constraints after a working-set exchange that kept all with weight. `point` is the iterate."""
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
        """Forget what `event` has made wrong, and continue from the iterate."""
        self.progress.status = Status.FAILING if event is Event.CONSTRAINT_FAILED else Status.RUNNING
        if event in (Event.NOISE_CHANGED, Event.REFUTED):
            self.bundle.clear()
        match event:
            case Event.BLOCKS_PROBED:
                self.iterate.model = self.quasi_newton.hessian = None
                self.region.widen_to(FIRST_RADIUS)
            case Event.ESCAPED:
                self.iterate.model = None
                self.quasi_newton = QuasiNewton()
                self.region.radius = FIRST_RADIUS
            case Event.DISCRETE_MOVE:
                self.quasi_newton.secant_point = None
                self.noise.effort = self.progress.idle_rounds = 0
                self.region.radius = _SECOND_RADIUS
            case Event.CURVATURE_MEASURED:
                self.quasi_newton.secant_point = None
                self.region.radius = _SECOND_RADIUS
                self.progress.reopenings += 1
            case Event.SCALES_CHANGED | Event.NOISE_CHANGED | Event.CUTS_IN_DOUBT:
                self._forget_derivatives()
                self.region.radius = NEAR_CUT / 2 if event is Event.CUTS_IN_DOUBT else _SECOND_RADIUS
                self.progress.reopenings += 1
            case Event.REFUTED:
                self._forget_derivatives()
            case Event.CONSTRAINTS_CHANGED | Event.CONSTRAINT_FAILED:
                self._forget_constraints()
                self.region.widen_to(_RADIUS_FOR_NEW_CONSTRAINTS)

    def _forget_derivatives(self) -> None:
        if not self.bundle.kinked:  # cuts are measured in the model's constraint scaling
            self.iterate.model = None
        self.quasi_newton = QuasiNewton()
        self.noise.effort = 0
        self.progress.least_violation = self.progress.best_f = np.inf

    def _forget_constraints(self) -> None:
        self.bundle.clear()
        self.iterate.model = self.boundary_search = None
        if not self.noise.inexact:  # effort that noise has made necessary stays necessary
            self.noise.effort = 0
        self.noise.sure_points = []
        self.obstacles = replace(self.obstacles, flat_constraints=[], blockers=None, sampled_at=None)
        self.progress.idle_rounds = 0
        self.progress.least_violation = self.progress.best_f = np.inf
