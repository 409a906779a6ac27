"""A local search from the outside: all that the portfolio may know of it."""

from collections.abc import Callable

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..common.protocol import Context, Requests, Status
from ..common.working_set import WorkingSet
from .constraint_generation import update_working_set
from .discrete.integers import SURVEY_HOLDS, is_surveyed, search_neighbourhood
from .finite_differences import coming_probes
from .iteration import run_round
from .nonsmooth.hidden_constraints import follow_boundary
from .screening import update_screen
from .state import Event, LocalState
from .trust_region import FIRST_RADIUS
from .warm_start import WarmStart
from .workspace import Workspace

_CLEAR_GAIN = 1e-6  # over the objective's scale: a speculative probe beside the iterate gains less
_CLEAR_OF_NOISE = 3  # standard deviations, since the best of many outside points is a lucky one
_LEAST_ROUNDS = 3  # before its last gain says anything of how far a search will get
_HOPELESS_GAINS = 30  # a search that trails by this many of its last gains will not catch up
_HOPELESS_NOISE = 10  # nor one that trails by this many standard deviations, once it has begun to average


def first_probes(context: Context, x: Floats, scales: Floats) -> Callable[[], Floats] | None:
    """For spare workers, while `x` itself is being evaluated."""
    state = LocalState.begin(Evaluation.failure(x), WarmStart(scales), FIRST_RADIUS, None)
    return coming_probes(Workspace(state, context), x)


class LocalSearch:
    """Drives a `LocalState` through one iteration: `advance`, and then `follow_up`."""

    def __init__(self, state: LocalState, context: Context) -> None:
        self._state, self._work = state, Workspace(state, context)
        self._before = state.iterate.point

    def advance(self) -> Requests[None]:
        """One round of probes and steps, or as much of the boundary search."""
        state, strategy = self._state, self._state.boundary_search
        if strategy is not None:
            yield from follow_boundary(self._work, strategy)
            if strategy.done:
                self._apply(Status.STALLED if self.point.feasible else Status.INFEASIBLE)
        elif state.progress.running:
            self._apply((yield from run_round(self._work)))

    def follow_up(self) -> Requests[None]:
        """Before an end is accepted, try what slopes cannot see. Any of it may reopen the search."""
        if (outcome := (yield from update_screen(self._work))) is not None:
            self._apply(outcome)
            self._work = Workspace(self._state, self._work.context)
        state, work, model = self._state, self._work, self._state.iterate.model
        stopped = state.progress.status not in (Status.RUNNING, Status.UNBOUNDED)
        if stopped and state.boundary_search is None and model is not None:
            if work.space.has_discrete and model.jacobian is not None and not is_surveyed(work, SURVEY_HOLDS):
                self._apply((yield from search_neighbourhood(work)))
            if not state.progress.running and (state.obstacles.at_wall or work.merit.violation(self.point).flat):
                state.begin_boundary_search()
                return
        self.update_working_set()

    def update_working_set(self) -> None:
        oracle, working_set = self._work.context.oracle, self._state.working_set
        if oracle is not None and working_set is not None:
            self._apply(update_working_set(self._work, working_set, oracle))

    def rest(self) -> None:
        """At the end of every iteration."""
        self._state.iterate.release_jacobian()

    def _apply(self, outcome: Event | Status | None) -> None:
        if isinstance(outcome, Event):
            self._state.reopen(outcome)
        elif outcome is not None:
            self._state.progress.set_status(outcome)

    # Where it stands

    @property
    def point(self) -> Evaluation:
        return self._state.iterate.point

    @property
    def gradient(self) -> Floats | None:
        model = self._state.iterate.model
        return None if model is None else model.gradient

    @property
    def shape(self) -> WarmStart:
        return self._state.shape

    @property
    def working_set(self) -> WorkingSet | None:
        return self._state.working_set

    @property
    def objective_range(self) -> float:
        return self._work.merit.objective_range()

    @property
    def rough(self) -> bool:
        return self._state.noise.rough

    @property
    def noisy(self) -> bool:
        return self._state.noise.random

    @property
    def following_boundary(self) -> bool:
        return self._state.boundary_search is not None and not self._state.boundary_search.done

    @property
    def ended(self) -> bool:
        return not self._state.progress.running and not self.following_boundary

    def cannot_reach(self, target: float) -> bool:
        """Whether, by what `advance` has gained, the search is settling above `target`."""
        state, merit, point = self._state, self._work.merit, self.point
        if state.iterate.model is None or state.progress.rounds < _LEAST_ROUNDS:
            return False
        if state.noise.rough:
            return state.noise.central_differences and point.f > target + _HOPELESS_NOISE * merit.lagrangian_noise()
        if self._work.space.has_discrete or self._before.row_count != point.row_count:
            return False  # a discrete move may yet come, or the rows have changed
        return _HOPELESS_GAINS * (merit(self._before).value - merit(point).value) < point.f - target

    # Points from elsewhere

    def is_beaten_by(self, point: Evaluation) -> bool:
        merit = self._work.merit
        if not self._can_judge(point):
            return point.rank < self.point.rank and self._state.progress.rounds == 0
        own = merit(self.point)
        bar = own.value - _CLEAR_OF_NOISE * merit.lagrangian_noise() - _CLEAR_GAIN * merit.objective_scale()
        return merit(point) < (own.flat, bar)

    def can_move_to(self, point: Evaluation) -> bool:
        """Whether `point` is near enough for what has been learned to hold there."""
        return self._can_judge(point) and self._work.length(point.x - self.point.x) <= FIRST_RADIUS

    def move_to(self, point: Evaluation) -> None:
        self._state.iterate.move_to(point)

    def _can_judge(self, point: Evaluation) -> bool:
        has_rows = point.outputs is not None and point.row_count == self.point.row_count
        return self._state.iterate.model is not None and has_rows
