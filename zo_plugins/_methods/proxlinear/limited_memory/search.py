"""The limited-memory search. A round takes one iteration to plan, one for each block of probes, and one to step."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ...._backend import TINY, Floats, Indices, pick
from ...._kernels.shuffle import shuffled
from ...._problem.evaluation import Evaluation, constraints_of, objective_and_rows
from ...._problem.space import Space
from ...._storage import disposable
from ...common.protocol import Context, Diagnosis, Duals, MethodReport, Requests, Status
from ...common.search import LocalSearch, WarmStart
from ..merit import BALANCED
from ..sampling import JITTER
from ..trust_region import FIRST_RADIUS, TrustRegion
from .ending import verdict
from .hessian import Curvature, GradientPoint, Hessian
from .model import NormalizedModel
from .noise import Noise, measure_noise
from .sampling import Sampler
from .steps import ERROR, Steps
from .sweep import Sweep, probe_widths
from .working_set import HostPoint, RankedWorkingSet

_FIRST_PART, _PARTS = 16, 8  # the first step is in 16 variables; later parts double, up to d / 8
_LEAST_MEASURED = 0.5  # fraction of the variables that must have a derivative, or the search is FAILING
_IDLE_ROUNDS = 2  # consecutive ones end a search; the last has central differences and a measured diagonal
_AT_BOUND = 100 * JITTER  # in scaled units: a jitter moves a point off its bounds


@disposable
@dataclass
class LimitedMemorySQP(LocalSearch):
    """Trust-region SQP with L-BFGS. It opens with steps in a few variables at a time, so a small budget helps too."""

    revision: ClassVar[int] = 6

    at: HostPoint
    working: RankedWorkingSet
    scales: Floats
    unopened: int  # variables that the opening has yet to step in
    region: TrustRegion = field(default_factory=TrustRegion)
    curvature: Curvature | None = None  # from the first full round on
    last: GradientPoint | None = None  # where the last step began, with that step's multipliers
    noise: Noise | None = None
    sweep: Sweep | None = None  # None between rounds
    careful: bool = False  # whether forward differences have stopped making progress
    idle: int = 0  # consecutive rounds without progress
    noisy: bool = False
    sure: Evaluation | None = None  # the best point that is surely feasible
    duals: Duals = field(default_factory=Duals)
    stationarity: float | None = None
    status: Status = Status.RUNNING
    diagnoses: list[Diagnosis] = field(default_factory=list)
    offered: int = -1  # the `source_id` of the last external point that became the incumbent

    @classmethod
    def begin(cls, context: Context, point: Evaluation, radius: float, warm: WarmStart) -> "LimitedMemorySQP":
        working, space = RankedWorkingSet(point.row_count), context.space
        scales = space.scales_at(point.x, context.problem.first_scales)
        return cls(working.to_host(point, context), working, scales, int(space.continuous.sum()) * warm.first)

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self.scales)  # one round measures the Hessian's diagonal again

    def report(self) -> MethodReport:
        duals, violations, kkt = self.duals, np.maximum(constraints_of(self.at.outputs), 0.0), None
        if self.stationarity is not None:
            kkt = [self.stationarity, float(violations @ violations), duals.complementarity]
        diagnoses = [Diagnosis.ROUGH] * (self.noise is not None and bool(self.noise.inexact.any())) + self.diagnoses
        return MethodReport(self.status, self.at.point, duals, kkt, self.noisy, self.sure, diagnoses)

    def adopt(self, context: Context, point: Evaluation) -> bool:
        self.offered = point.source_id
        return True

    def step(self, context: Context, rival: float) -> Requests[None]:
        # Only between rounds: a late probe may be a little better, and must not void the others.
        if self.sweep is None and (best := context.news.best) and best.source_id == self.offered and not self.noisy:
            self.offered = -1
            if best.outputs is not None and best.rank < self.at.point.rank:
                self.at, self.idle = HostPoint(best, self.at.outputs), 0  # the next plan reads its constraints
        sampler, sweep, noise = Sampler(context, self.working, self.scales), self.sweep, self.noise
        if sweep is None or noise is None:
            yield from self._plan(sampler)
        elif sweep.done < len(sweep.variables):
            yield from sweep.probe_block(sampler, self.at)
        elif self.unopened:
            yield from self._open(sampler, sweep, noise)
        elif sweep.measured.mean() < _LEAST_MEASURED:
            self.status = Status.FAILING
        else:
            yield from self._end_round(context, sweep, noise)

    def _plan(self, sampler: Sampler) -> Requests[None]:
        """Choose the working set, measure its noise, and lay out the probes."""
        context, curvature = sampler.context, self.curvature
        norms = yield from sampler.norms(self.at.point)
        self.at = self.working.choose(self.at.point, constraints_of(norms), context)
        kept = context.backend.host(pick(norms, objective_and_rows(self.working.kept)))
        noise = self.noise = yield from measure_noise(sampler, self.at, kept)
        self.noisy |= noise.random
        self._keep_if_sure(self.at, noise)
        # Secants cannot give the diagonal of a coupled Hessian, so second differences must.
        unmeasured = curvature is not None and curvature.coupled and not curvature.measured
        central = noise.random or self.careful or self.idle > 0 or unmeasured
        diagonal = None if curvature is None else curvature.diagonal
        widths, central = probe_widths(noise, self.at.point.x, self.scales, diagonal, context.space, central=central)
        self.sweep = Sweep(self._next_variables(context.space), widths, central)

    def _next_variables(self, space: Space) -> Indices:
        free = np.flatnonzero(space.continuous)
        if not self.unopened:
            return free
        opened = len(free) - self.unopened
        size = min(max(_FIRST_PART, min(opened, len(free) // _PARTS)), self.unopened)
        return free[shuffled(opened + np.arange(size), len(free))]

    def _keep_if_sure(self, at: HostPoint, noise: Noise) -> None:
        if at.point.fully_checked and noise.holds_at(at) and (self.sure is None or at.point.f <= self.sure.f):
            self.sure = at.point

    def _open(self, sampler: Sampler, sweep: Sweep, noise: Noise) -> Requests[None]:
        """Take an opening step in some of the variables. Its multipliers are not kept: they say nothing of the rest."""
        model = NormalizedModel.of(sweep, sweep.jacobian(sampler.context.backend), self.scales, self.at, noise)
        hessian = Hessian.of(_first_diagonal(model, model.scales))
        yield from self._step(sampler, model, hessian, noise, TrustRegion())
        self.unopened -= sweep.done
        variables = self._next_variables(sampler.context.space)
        self.sweep = Sweep(variables, sweep.widths, sweep.central) if self.unopened else None

    def _step(
        self, sampler: Sampler, model: NormalizedModel, hessian: Hessian, noise: Noise, region: TrustRegion
    ) -> Requests[Steps]:
        norms = None
        if len(self.working.kept) < self.working.dense:
            norms = constraints_of((yield from sampler.norms(self.at.point)))
        steps = Steps(sampler, model, hessian, noise, self.at, norms)
        yield from steps.search(region)
        for trial in steps.trials:
            if not trial.violation:
                self._keep_if_sure(trial.at, noise)
        self.at = steps.best.at
        return steps

    def _end_round(self, context: Context, sweep: Sweep, noise: Noise) -> Requests[None]:
        space, x, jacobian = context.space, self.at.point.x, sweep.jacobian(context.backend)
        offsets = sweep.spread(np.concatenate(sweep.offsets))
        here = GradientPoint(x, offsets, sweep.spread(self.working.weights @ jacobian))
        if self.curvature is None:
            self.scales = _fitted_scales(self.scales, here.gradient, space)
        model = NormalizedModel.of(sweep, jacobian, self.scales, self.at, noise)
        first = _first_diagonal(model, self.scales)
        curvature = self.curvature = self.curvature or Curvature(first, first)
        errors = ERROR * noise.of_lagrangian(self.working.weights) / (sweep.widths + TINY)
        if self.last is not None:
            curvature.learn(self.last, here, errors)
        if sweep.central:
            second = sweep.spread(context.backend.host(context.backend.xp.concat(sweep.curvatures)))
            curvature.measure(second, 2 * errors / sweep.widths)
        sampler, hessian = Sampler(context, self.working, self.scales), curvature.hessian().among(sweep.variables)
        steps = yield from self._step(sampler, model, hessian, noise, self.region)
        gradient = sweep.spread(model.gradient + steps.best.multipliers @ model.jacobian)
        held = space.held(self.at.point.x - _AT_BOUND * self.scales * np.sign(gradient), gradient)
        residual = np.abs(np.nan_to_num(gradient)) * ~held
        self.sweep, self.last = None, replace(here, gradient=gradient)
        self._price(steps, residual)
        self.idle = 0 if steps.has_improved else self.idle + 1
        self.careful |= self.idle > 0 and self.at.point.feasible
        self.region.radius = FIRST_RADIUS if self.idle else steps.best.radius
        self.scales = space.scales_at(self.at.point.x, self.scales)
        runaway = context.has_diverged(self.at.point.x) and noise.holds_at(self.at)
        if runaway or self.idle >= _IDLE_ROUNDS:
            yield from self._end(steps, np.maximum(residual - errors, 0.0), curvature.diagonal, runaway=runaway)

    def _price(self, steps: Steps, residual: Floats) -> None:
        model, multipliers = steps.model, steps.best.multipliers
        self.working.multipliers = multipliers / model.norms
        self.stationarity = float(np.linalg.norm(residual))
        # Far from an optimum, multipliers mostly pay for the step's length.
        balanced = not steps.has_improved or self.stationarity <= BALANCED * np.linalg.norm(model.gradient)
        binding, values = multipliers > 0, constraints_of(self.at.outputs)
        p, prices = multipliers[binding] / multipliers.sum(), self.working.multipliers[binding] * balanced
        self.duals = Duals(self.working.members[binding], p, prices, values[binding])

    def _end(self, steps: Steps, residual: Floats, diagonal: Floats, *, runaway: bool) -> Requests[None]:
        """End the search, unless a full scan finds a violated indexed constraint."""
        before, point = self.at.point, self.working.proven(self.at.point, steps.sampler.context)
        self.at = HostPoint(point, self.at.outputs)
        self._keep_if_sure(self.at, steps.noise)
        if before.feasible and not point.feasible:
            self.idle, self.careful = 0, False
        elif runaway:
            self.status = Status.UNBOUNDED
        else:
            ending = verdict(steps, residual, diagonal, ever_feasible=self.sure is not None)
            self.status, self.diagnoses = yield from ending


def _first_diagonal(model: NormalizedModel, scales: Floats) -> Floats:
    """Return a Hessian diagonal whose Newton step just reaches the edge of the first trust region."""
    return float(np.abs(model.gradient * model.scales).max() / FIRST_RADIUS or 1.0) / scales**2


def _fitted_scales(scales: Floats, gradient: Floats, space: Space) -> Floats:
    """Refit unbounded variables' scales: the start's magnitudes count only as far as derivatives fall with them."""
    guessed = ~space.boxed & (np.abs(gradient) > 0)
    if not guessed.any():
        return scales
    sizes, derivatives = np.log(scales[guessed]), np.log(np.abs(gradient[guessed]))
    middle = float(sizes.mean())
    offsets = sizes - middle
    power = np.clip(-offsets @ (derivatives - derivatives.mean()) / (offsets @ offsets + TINY), 0, 1)
    return np.where(space.boxed, scales, np.exp(middle + power * (np.log(scales) - middle)))
