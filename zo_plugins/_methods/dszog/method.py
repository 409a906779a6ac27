"""The driver of the paper's methods: it steps through ask and tell or on the device, and reviews on the host."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ..._backend import Array, Floats, finite_or_zero, pick
from ..._kernels import estimates
from ..._kernels.branchless import downloaded, row_maxima
from ..._problem.evaluation import LARGEST_VALUE, Evaluation, constraints_of, objective_and_rows, objective_of
from ..._storage import disposable
from ..common.protocol import Batch, Context, DeviceOracle, Handover, MethodReport, Requests, Status
from .augmented_lagrangian import AugmentedLagrangian
from .known import turned_inward
from .options import asks_for_paper, dual_step_default, penalty_defaults, sampling_defaults
from .paper import PaperDual
from .review import Anchor, Monitor, Scales, explained, free_gradient, readings
from .settings import WINDOW, PrimalState, Probed, StepSettings
from .step import Draws, Dual, Stepper, Taken
from .working_set import SampledWorkingSet

_MAX_FAILURES = 2  # per probe; G can do without a failed one
_CENTRE_JITTER = 1e-6  # fraction of a probe's width: a substitute for w must be new, but have the same values
_CHECKS_PER_E_FOLD = 8  # iterates offered for a full check while the steps grow by e: each costs m queries
_WIDENING, _WIDEST_PROBE = 10, 1e-2  # the default mu grows by this factor, up to this many scaled units


@disposable
@dataclass
class DSZOG:
    """Methods "dszog" and, if `accelerated`, "adszog". One iteration is one step of w and one of p."""

    revision: ClassVar[int] = 8

    accelerated: bool
    options: dict[str, float]  # those given, then the defaults as they become known
    given: list[str] = field(default_factory=list)  # the names of the options that the user gave
    start: Floats | None = None
    scales: Scales | None = None  # all equal in the paper's iteration
    primal: PrimalState | None = None  # this and `dual` are set by the first round that succeeds
    dual: Dual | None = None
    working_set: SampledWorkingSet | None = None
    anchor: Anchor | None = None
    steps: int = 0
    monitor: Monitor = field(default_factory=Monitor)
    inside: Evaluation | None = None  # the latest w at a review that seemed feasible, and still needs a full check
    last_report: MethodReport = field(default_factory=MethodReport)

    @property
    def finished(self) -> bool:
        return self.last_report.status != Status.RUNNING

    def report(self) -> MethodReport:
        return replace(self.last_report, options={"eta_w": 0.0, **self.last_report.options, **self.options})

    def successor(self, handover: Handover) -> "DSZOG":
        # These two define the penalized problem, and their defaults would come out differently at another start.
        kept = {name: value for name, value in handover.options.items() if name in ("beta", "lam")}
        options = kept | {name: self.options[name] for name in self.given}
        return DSZOG(self.accelerated, options, self.given, handover.start)

    # Through ask and tell

    def iterate(self, context: Context) -> Requests[None]:
        backend, w = context.backend, self._current(context)
        stepper = self._stepper(context, w)
        draws = stepper.draws(context.seed, self.dual, self.steps)
        centre, probes = yield from self._evaluate(stepper, w, draws)
        reviewing = self.steps % WINDOW == 0
        if centre is not None and probes and reviewing and self._needs_wider_probes(stepper.settings, centre, probes):
            widest = _WIDEST_PROBE * stepper.settings.scale
            self.options = self.options | {"mu": min(_WIDENING * self.options["mu"], widest)}
            if self.dual is None:
                return
        if centre is None or not probes:
            self._retreat(stepper, w)
            return
        outputs = backend.xp.stack([point.outputs for point in [centre, *probes]])
        if self.primal is None or self.dual is None:
            self.primal, self.dual = self._begin(stepper, w, centre, outputs, draws)
            stepper = self._stepper(context, w)
        m3_values = None
        if (m3 := stepper.m3(self.steps)) is not None and context.oracle is not None:
            m3_values = context.oracle.query(centre.x[None], backend.host(m3))[0, :]
            if not backend.maximum(m3_values) < LARGEST_VALUE:
                self._retreat(stepper, w)
                return
        moves = backend.asarray(np.array([probe.x for probe in probes]) - centre.x)
        probed = Probed(moves, outputs, float(len(probes)), draws.shares, m3_values)
        self.primal, self.dual, dual_report = stepper.advance(self.primal, self.dual, probed, self.steps)
        wanted = readings(self.primal, dual_report(), centre.constraints, draws.rows, stepper.settings)
        seen = downloaded(backend, wanted | self.dual.readings())
        self.steps += 1
        if reviewing:
            self._review(stepper.settings, self.dual, w, [centre, *probes], seen)
        self._note(stepper.settings, centre, seen)
        if reviewing and isinstance(self.dual, AugmentedLagrangian) and not (context.problem.indexed or centre.sampled):
            if centre.feasible and (self.anchor is None or seen["last"] < self.anchor.largest):
                self.anchor = Anchor(centre, float(seen["last"]))
            elif self.anchor is not None and not centre.feasible:
                yield from self.anchor.tried_towards(context, centre)

    def _current(self, context: Context) -> Floats:
        """Return w on the host. Before the first step, also set the scales and the sampling options."""
        if self.primal is not None:
            return context.backend.host(self.primal.w)
        told, problem = context.news.best_unsolicited, context.problem
        if self.start is None:
            self.start = problem.start if told is None else told.x
        self.scales = Scales.guess(context, self.start, alike=asks_for_paper(self.given))
        scale = float(np.mean(context.space.scales_at(problem.start, problem.first_scales)))
        defaults = sampling_defaults(len(self.start), scale)
        if not asks_for_paper(self.given):
            # Each probe moves all variables, so an integer step in one would drown a tiny move in another.
            defaults |= {"mu": _WIDEST_PROBE * scale} if context.space.has_discrete else {}
            options = defaults | self.options
            defaults["dual_batch"] = int(max(defaults["dual_batch"], options["q"] * options["constraint_batch"] // 2))
            if problem.indexed:
                size, grows = int(options["constraint_batch"]), "constraint_batch" not in self.given
                self.working_set = SampledWorkingSet.begin(problem, size, context.rng(0), grows=grows)
        self.options = defaults | self.options
        return self.start

    def _scales(self, context: Context) -> Scales:
        return self.scales or Scales.guess(context, context.problem.start, alike=asks_for_paper(self.given))

    def _stepper(self, context: Context, w: Floats | None = None) -> Stepper:
        """Return the stepper for the present options. `w` matters only with discrete variables."""
        scales = self._scales(context).values
        widths = self.options["mu"] * (scales / scales.mean())
        if w is not None:
            widths = np.maximum(widths, context.space.spacing(context.space.snap(w)))
        settings = StepSettings(context, self.options, scales, widths, accelerated=self.accelerated)
        return Stepper(settings, self.dual, None if self.working_set is None else self.working_set.rows)

    def _evaluate(
        self, stepper: Stepper, w: Floats, draws: Draws
    ) -> Requests[tuple[Evaluation | None, list[Evaluation]]]:
        """Evaluate w and its probes. Return w's result, if it succeeded, and the successful probes."""
        context, space = stepper.settings.context, stepper.settings.context.space
        wanted = {"widths": stepper.settings.widths, **draws._asdict(), "shares": None, "m3": None}
        drawn = downloaded(context.backend, {name: array for name, array in wanted.items() if array is not None})
        centre = context.admitted(space.snap(w))

        def probes(directions: Floats) -> Floats:
            reflected = estimates.probes(centre, drawn["widths"] * directions, space.lower, space.upper)
            return turned_inward(context, centre, space.snap(reflected))

        def substitute(slot: int, k: int) -> Floats:
            return probes(context.rng(slot, k).standard_normal(len(w)) * (1.0 if slot else _CENTRE_JITTER))

        data, rows = (drawn[name].astype(np.int64) if name in drawn else None for name in ("data", "rows"))
        # A constraint that was drawn twice is queried once.
        rows, copies = np.unique(rows, return_inverse=True) if rows is not None else (None, None)
        candidate = self.steps == 0 or _checks_by(self.steps + 1) > _checks_by(self.steps)
        points = np.r_[centre[None], probes(drawn["directions"])]
        found = (yield Batch(points, substitute, _MAX_FAILURES, candidate, rows, data=data)).first()
        if rows is not None and copies is not None and (some := next(filter(None, found), None)):
            dense = some.row_count - len(rows)
            positions = objective_and_rows(np.r_[np.arange(dense), dense + copies])
            found = [each and each.with_outputs(pick(each.outputs, positions), each.max_constraint) for each in found]
        return found[0], list(filter(None, found[1:]))

    def _needs_wider_probes(self, settings: StepSettings, centre: Evaluation, probes: list[Evaluation]) -> bool:
        """Whether the objective is too coarsely quantized for the probes: distinct points gave the same value."""
        if "mu" in self.given or self.options["mu"] >= _WIDEST_PROBE * settings.scale:
            return False
        values = [point.f for point in [centre, *probes]]
        return len(set(values)) < len(values) and len(set(values)) < len({p.x.tobytes() for p in [centre, *probes]})

    def _retreat(self, stepper: Stepper, w: Floats) -> None:
        """Recover from a round without results: go halfway back, or to a random point if no step has been taken."""
        context = stepper.settings.context
        if self.primal is None or not self.steps:
            self.primal, self.dual = None, None
            self.start = context.space.anywhere(w, context.problem.first_scales, context.rng(1))
        else:
            self.primal = stepper.retreat(self.primal)

    def _begin(
        self, stepper: Stepper, w: Floats, centre: Evaluation, outputs: Array, draws: Draws
    ) -> tuple[PrimalState, Dual]:
        """Complete the options from the first round of probes, and return the first primal and dual states."""
        settings, xp, indexed = stepper.settings, stepper.settings.xp, stepper.settings.context.problem.indexed
        dense = centre.row_count - (0 if draws.rows is None else draws.rows.shape[0])
        # An output's RMS change, divided by the probes' length, is its gradient norm.
        norms = xp.sqrt(xp.mean(finite_or_zero(outputs[1:, :] - outputs[0, :]) ** 2, axis=0)) / settings.reach
        typical = xp.sqrt(xp.sum(constraints_of(norms) ** 2) / max(centre.row_count, 1))
        f_norm, c_norm = settings.backend.host(xp.stack([objective_of(norms), typical])).tolist()
        options = penalty_defaults(self.options, f_norm or 1.0, c_norm or 1.0) | self.options
        share = min(options["dual_batch"] / indexed, 1.0) if indexed else 1.0
        eta_p = dual_step_default(options["lam"], dense + indexed, share, accelerated=self.accelerated)
        self.options = {"eta_p": eta_p} | options
        array, still = settings.backend.asarray, settings.backend.asarray(0 * w)
        primal = PrimalState(array(w), None, still, still, array(0.0), array(0.0))
        if asks_for_paper(self.given):
            return primal, PaperDual.begin(self._stepper(settings.context, w).settings, centre, dense)
        return primal, AugmentedLagrangian.begin(settings, centre.row_count)

    # On the device

    def run_on(self, device: DeviceOracle, context: Context) -> None:
        primal, dual, steps = self.primal, self.dual, self.steps
        if primal is None or dual is None or steps % WINDOW == 0:
            return
        stepper, last = self._stepper(context), None
        try:
            for seed in device.steps(-steps % WINDOW, stepper.points, stepper.queries):
                last = stepper.taken_on(device, seed, primal, dual, steps)
                primal, dual, steps = last.primal, last.dual, last.steps
        finally:
            if last is not None:
                self._settle(device, stepper.settings, last)

    def _settle(self, device: DeviceOracle, settings: StepSettings, last: Taken) -> None:
        """Adopt the state after the steps on the device, and report the last one."""
        primal, dual, dual_report, steps, w, outputs, draws = last
        values = constraints_of(outputs)
        centre = {"x": w, "f": objective_of(outputs), "largest": row_maxima(values)}
        seen = device.settle(readings(primal, dual_report(), values, draws.rows, settings) | dual.readings() | centre)
        if seen is None:
            return
        self.primal, self.dual, self.steps = primal, dual, steps
        f, largest, sampled = float(seen["f"]), float(seen["largest"]), draws.data is not None
        if not seen["failures"] and abs(f) < LARGEST_VALUE and largest < LARGEST_VALUE:
            checked = draws.rows is None and not sampled
            point = Evaluation(seen["x"], outputs, f, largest, checked, int(seen["number"]), sampled=sampled)
            self._note(settings, point, seen)

    # On the host

    def _note(self, settings: StepSettings, centre: Evaluation, seen: dict[str, Floats]) -> None:
        """Report the step that began at `centre`."""
        context, status, eta = settings.context, self.last_report.status, float(seen["eta"])
        if context.has_diverged(centre.x):
            # A given eta_w may simply be too large.
            constant = "eta_w" in self.options and asks_for_paper(self.given)
            status = Status.UNBOUNDED if seen["violation"] == 0 and not constant else Status.STALLED
        inside = None
        if isinstance(self.dual, AugmentedLagrangian):
            eta *= settings.scale**2 / (float(seen["f_norm"]) or 1.0)  # as DSZOG's, in the units of f and x
            reviewed = self.steps % WINDOW == 1
            inside = centre if centre.feasible and not (reviewed or centre.fully_checked) else self.inside
        duals, kkt = explained(context, centre, seen)
        self.last_report = MethodReport(status, centre, duals, kkt, surely_feasible=inside, options={"eta_w": eta})

    def _review(
        self, settings: StepSettings, dual: Dual, w: Floats, points: list[Evaluation], seen: dict[str, Floats]
    ) -> None:
        """End a window: test for convergence, tune the step size, and choose the next indexed constraints."""
        context, monitor = settings.context, self.monitor
        centre, *probes = points
        scales = self._scales(context).values
        norm = float(np.sqrt(np.mean([(probe.f - centre.f) ** 2 for probe in probes]))) / settings.reach
        monitor.note(context, centre, scales, norm)
        if isinstance(dual, PaperDual):
            status = Status.RUNNING if not monitor.idle else Status.SOFT if seen["violation"] > 0 else Status.CONVERGED
            self.dual = dual.reviewed(seen, self.steps, settings).with_new_draws(settings, WINDOW)
            self.scales = Scales.guess(context, w, alike=True)
        else:
            # With sampled data, or between integer levels, G never vanishes.
            noisy = centre.sampled or context.space.has_discrete
            optimal = noisy or monitor.is_stationary(context, free_gradient(context, w, seen) * scales, centre.f, norm)
            self.scales = self._scales(context).revised(context, w, seen["travel"])
            optimal = optimal and monitor.idle > 1 and not self.scales.crawling.any()
            violation, complete = 0.0, True
            if self.working_set is not None:
                dual, violation, complete = self.working_set.review(settings, dual, centre, self.steps, final=optimal)
            self.dual, feasible = dual.reviewed(seen, violation, settings), centre.feasible and violation <= 0
            self.inside = centre if feasible and not centre.fully_checked else self.inside
            status = Status.CONVERGED if optimal and feasible and complete else monitor.status_without_optimum
        self.last_report = replace(self.last_report, status=status)


def _checks_by(steps: int) -> int:
    return int(_CHECKS_PER_E_FOLD * np.log(steps))
