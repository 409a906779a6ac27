"""The dense SQP search, as the portfolio sees it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..._backend import Floats, pick
from ..._problem.evaluation import Evaluation, objective_and_rows
from ..._storage import disposable
from ..common.protocol import Context, Culprit, Diagnosis, Duals, MethodReport, Requests, Status
from ..common.search import LocalSearch, WarmStart
from .constraint_generation import first_working_set, update_dense, update_indexed
from .discrete.integers import SAMPLE_REACH, is_sampled, search_neighbourhood
from .finite_differences import coming_probes
from .iteration import run_round
from .merit import BALANCED
from .nonsmooth.boundary_es import BoundaryES
from .nonsmooth.hidden_constraints import follow_boundary
from .state import Event, GeneratedSet, LocalState
from .trust_region import FIRST_RADIUS
from .workspace import Workspace

_CLEAR_DECREASE = 1e-6  # relative to the objective's scale: a speculative probe decreases f by less
_CLEAR_OF_NOISE = 3  # standard deviations, since the best of many outside points is a lucky one
_LEAST_ROUNDS = 3  # before its last decrease says anything of how far a search will get
_HOPELESS_ROUNDS = 30  # a search that trails by this many of its last decreases will not catch up
_HOPELESS_NOISE = 10  # nor one that trails by this many standard deviations, once it has begun to average


@disposable
@dataclass
class DenseSQP(LocalSearch):
    """Trust-region SQP with a dense quasi-Newton Hessian. One step is one round of probes and trial points."""

    revision: ClassVar[int] = 6

    state: LocalState
    objective_range: float = 0.0

    @classmethod
    def begin(cls, context: Context, point: Evaluation, radius: float, warm: WarmStart) -> "DenseSQP":
        members = warm.working_set if isinstance(warm.working_set, GeneratedSet) else GeneratedSet()
        search = cls(LocalState.begin(first_working_set(context, point, members), warm, radius, members))
        search._update_working_set(Workspace(search.state, context))
        return search

    @classmethod
    def first_probes(cls, context: Context, x: Floats, scales: Floats) -> Callable[[], Floats] | None:
        state = LocalState.begin(Evaluation.failure(x), WarmStart(scales), FIRST_RADIUS, GeneratedSet())
        return coming_probes(Workspace(state, context), x)

    def report(self) -> MethodReport:
        """Return the report, with the constraints numbered as in the problem."""
        state, iterate, obstacles = self.state, self.state.iterate, self.state.obstacles
        duals = iterate.duals
        # Far from an optimum, multipliers mostly pay for the step's length. At a kink, `stationarity` is NaN.
        far = iterate.model is None or iterate.stationarity > BALANCED * np.linalg.norm(iterate.model.gradient)
        if state.progress.running and far:
            duals = replace(duals, multipliers=np.zeros(len(duals.rows)))
        culprits = [Culprit(Diagnosis.KINK, output) for output in state.bundle.kinked] + obstacles.flat_constraints
        culprits += [] if state.progress.running else obstacles.blockers or []
        if len(state.working_set.rows):
            duals = replace(duals, rows=state.working_set.members[duals.rows])
            outputs = objective_and_rows(state.working_set.members)
            culprits = [replace(each, output=int(outputs[each.output])) for each in culprits]
        findings = {
            Diagnosis.FLAT_VIOLATION: obstacles.flat_violation,
            Diagnosis.KINK: bool(state.bundle.kinked),
            Diagnosis.HIDDEN_CONSTRAINT: obstacles.at_wall and not obstacles.flat_violation,
            Diagnosis.IMPLICIT_EQUALITY: obstacles.implicit_equality,
            Diagnosis.ROUGH: state.noise.inexact,
            Diagnosis.OUTLIERS: state.noise.outliers,
            Diagnosis.NO_BETTER_NEIGHBOUR: obstacles.blockers is not None and not state.progress.running,
        }
        diagnoses = [diagnosis for diagnosis, holds in findings.items() if holds]
        sure = state.noise.surely_feasible(iterate.point)
        point = iterate.point
        if not state.working_set.all_dense:  # nobody else could tell which constraints their outputs are
            point, sure = point.summary(), sure and sure.summary()
        violations = np.maximum(duals.values, 0)
        kkt = [iterate.stationarity, float(violations @ violations), duals.complementarity]
        status = Status.RUNNING if self._follows_boundary else state.progress.status
        return MethodReport(status, point, duals, kkt, state.noise.random, sure, diagnoses, {}, culprits)

    @property
    def warm_start(self) -> WarmStart:
        state, model = self.state, self.state.iterate.model
        learned = state.scaling.variable_scales, state.quasi_newton.hessian, state.working_set
        return WarmStart(*learned, None if model is None else model.gradient, self.objective_range)

    @property
    def _follows_boundary(self) -> bool:
        return self.state.boundary_search is not None and not self.state.boundary_search.done

    def step(self, context: Context, rival: float) -> Requests[None]:
        state, work, before = self.state, Workspace(self.state, context), self.state.iterate.point
        if state.boundary_search is not None:
            for _ in range(work.space.dimension + 1):  # the cost of one round of probes
                yield from follow_boundary(work, state.boundary_search)
            if state.boundary_search.done:
                state.apply(Status.STALLED if work.point.feasible else Status.INFEASIBLE)
        elif state.progress.running:
            state.apply((yield from run_round(work)))
        if not self._follows_boundary and _cannot_reach(work, before, rival):
            state.apply(Status.STALLED)
        elif not self._follows_boundary:
            yield from self._follow_up(work)
        self.objective_range = work.merit.objective_range()
        if state.iterate.model is not None and state.iterate.secants_at is None:
            # The next round measures it again, and without it the state is small enough to store often.
            state.iterate.model = replace(state.iterate.model, jacobian=None)

    def _follow_up(self, work: Workspace) -> Requests[None]:
        """Before an end is accepted, try what gradients cannot see. Any of it may reopen the search."""
        state = self.state
        if (outcome := (yield from update_dense(work))) is not None:
            state.apply(outcome)
            work = Workspace(state, work.context)
        model, stopped = state.iterate.model, state.progress.status not in (Status.RUNNING, Status.UNBOUNDED)
        if stopped and state.boundary_search is None and model is not None:
            if work.space.has_discrete and model.jacobian is not None and not is_sampled(work, SAMPLE_REACH):
                state.apply((yield from search_neighbourhood(work)))
            if not state.progress.running and (state.obstacles.at_wall or work.merit.violation(work.point).flat):
                state.boundary_search = BoundaryES.begin(work.space.dimension)
                return
        self._update_working_set(work)

    def _update_working_set(self, work: Workspace) -> None:
        if work.context.oracle is not None:
            self.state.apply(update_indexed(work, work.context.oracle))

    def revise(self, context: Context, point: Evaluation) -> bool:
        state = self.state
        if not state.working_set.all_dense or state.iterate.point.repeats > 1:
            return False
        weighted = context.backend.host(pick(point.constraints, state.iterate.duals.rows))
        if point.f != state.iterate.point.f or not np.isfinite(weighted).all():  # it is another Lagrangian now
            state.iterate.duals, state.quasi_newton.secant_point = Duals(), None
        state.iterate.point = point
        state.reopen(Event.CONSTRAINTS_CHANGED)
        return True

    def adopt(self, context: Context, point: Evaluation) -> bool:
        work = Workspace(self.state, context)
        if self.state.iterate.model is None or point.outputs is None or point.row_count != work.point.row_count:
            return not (point.rank < work.point.rank and self.state.progress.rounds == 0)
        merit, own = work.merit, work.merit(work.point)
        bar = own.value - _CLEAR_OF_NOISE * merit.lagrangian_noise() - _CLEAR_DECREASE * merit.objective_scale()
        if merit(point) >= (own.flat, bar):
            return True
        if near := work.length(point.x - work.point.x) <= FIRST_RADIUS and context.is_admitted(point.x):
            self.state.iterate.point = point
        return near


def _cannot_reach(work: Workspace, before: Evaluation, target: float) -> bool:
    """Return whether, by the decrease since the point `before`, the search is settling above `target`."""
    state, merit, point = work.state, work.merit, work.point
    if state.iterate.model is None or state.progress.rounds < _LEAST_ROUNDS or point.f <= target:
        return False
    if state.noise.inexact:
        return state.noise.central_differences and point.f > target + _HOPELESS_NOISE * merit.lagrangian_noise()
    if work.space.has_discrete or before.row_count != point.row_count:
        return False  # a discrete move may yet come, or the constraints have changed
    return _HOPELESS_ROUNDS * (merit(before).value - merit(point).value) < point.f - target
