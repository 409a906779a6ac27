"""Drives the steps of the paper's methods, through ask and tell or on the device, and reviews them on the host."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ..._backend import Array, Floats, finite_or_zero, pick
from ..._kernels import estimates
from ..._kernels.branchless import downloaded, largest_of_lines
from ..._problem.evaluation import LARGEST_VALUE, Evaluation, constraints_of, objective_and_rows, objective_of
from ..._storage import disposable
from ..common.protocol import Batch, Context, DeviceOracle, Handover, MethodReport, Requests, Status
from .anchor import Anchor
from .augmented_lagrangian import AugmentedLagrangian
from .known import turned_inward
from .options import asks_for_paper, dual_step_default, penalty_defaults, sampling_defaults
from .paper import PaperGame
from .scales import Scales
from .settings import WINDOW, PrimalState, Probed, StepSettings
from .step import Draws, Game, Stepper, Taken
from .verdict import Monitor, explained, free_gradient, readings
from .working_set import SampledWorkingSet

_MAX_FAILURES = 2  # of one probe, which G can do without
_CENTRE_JITTER = 1e-6  # of a probe: a substitute for w must be a new point, with the same values
_CHECKS_PER_E_FOLD = 8  # iterates offered for a full check while the steps grow by e: each costs m queries
_WIDENING, _WIDEST_PROBE = 10, 1e-2  # the default mu grows by this factor, up to this share of the scale


@disposable
@dataclass
class DSZOG:
    """Methods "dszog" and, if `accelerated`, "adszog". One iteration is one step of w and one of p."""

    revision: ClassVar[int] = 5

    accelerated: bool
    options: dict[str, float]  # those given, then the defaults as they become known
    given: list[str] = field(default_factory=list)  # the names of the former
    start: Floats | None = None
    scales: Scales | None = None  # all alike in the paper's game
    primal: PrimalState | None = None  # this and the game begin with the first round that gives values
    game: Game | None = None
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
        return DSZOG(
            self.accelerated, kept | {name: self.options[name] for name in self.given}, self.given, handover.start
        )

    # Through ask and tell

    def iterate(self, context: Context) -> Requests[None]:
        backend, w = context.backend, self._place(context)
        stepper = self._stepper(context, w)
        draws = stepper.draws(context.seed, self.game, self.steps)
        centre, probes = yield from self._evaluate(stepper, w, draws)
        reviewing = self.steps % WINDOW == 0
        if centre is not None and probes and reviewing and self._needs_wider_probes(stepper.settings, centre, probes):
            widest = _WIDEST_PROBE * stepper.settings.scale
            self.options = self.options | {"mu": min(_WIDENING * self.options["mu"], widest)}
            if self.game is None:
                return
        if centre is None or not probes:
            self._retreat(stepper, w)
            return
        outputs = backend.xp.stack([point.outputs for point in [centre, *probes]])
        if self.primal is None or self.game is None:
            self.primal, self.game = self._begin(stepper, w, centre, outputs, draws)
            stepper = self._stepper(context, w)
        audited = stepper.audited(self.steps)
        if audited is not None and context.oracle is not None:
            audited = context.oracle.query(centre.x[None], backend.host(audited))[0, :]
            if not backend.maximum(audited) < LARGEST_VALUE:
                self._retreat(stepper, w)
                return
        moves = backend.asarray(np.array([probe.x for probe in probes]) - centre.x)
        probed = Probed(moves, outputs, float(len(probes)), draws.shares, audited)
        self.primal, self.game, dual_report = stepper.advance(self.primal, self.game, probed, self.steps)
        wanted = (
            readings(self.primal, dual_report(), centre.constraints, draws.rows, stepper.settings)
            | self.game.readings()
        )
        seen = downloaded(backend, wanted)
        self.steps += 1
        if reviewing:
            self._review(stepper.settings, self.game, w, centre, probes, seen)
        self._note(stepper.settings, centre, seen)
        if reviewing and isinstance(self.game, AugmentedLagrangian) and not (context.problem.indexed or centre.sampled):
            if centre.feasible and (self.anchor is None or seen["last"] < self.anchor.largest):
                self.anchor = Anchor(centre, float(seen["last"]))
            elif self.anchor is not None and not centre.feasible:
                yield from self.anchor.tried_towards(context, centre)

    def _place(self, context: Context) -> Floats:
        """w, on the host. Before the first step, it also sets what that step needs."""
        if self.primal is not None:
            return context.backend.host(self.primal.w)
        told, problem = context.news.best_unsolicited, context.problem
        if self.start is None:
            self.start = problem.start if told is None else told.x
        self.scales = Scales.guess(context, self.start, alike=asks_for_paper(self.given))
        scale = float(np.mean(context.space.scales_at(problem.start, problem.first_scales)))
        defaults = sampling_defaults(len(self.start), scale)
        if not asks_for_paper(self.given):
            # Each rise mixes all the variables, so a whole step of one would drown a short probe of another.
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
        """`w` matters only on a lattice."""
        scales = self._scales(context).values
        widths = self.options["mu"] * (scales / scales.mean())
        if w is not None:
            widths = np.maximum(widths, context.space.spacing(context.space.snap(w)))
        settings = StepSettings(context, self.options, scales, widths, accelerated=self.accelerated)
        return Stepper(settings, self.game, None if self.working_set is None else self.working_set.rows)

    def _evaluate(
        self, stepper: Stepper, w: Floats, draws: Draws
    ) -> Requests[tuple[Evaluation | None, list[Evaluation]]]:
        """The results at w and at its probes."""
        context, space = stepper.settings.context, stepper.settings.context.space
        wanted = {"widths": stepper.settings.widths, **draws._asdict(), "shares": None, "audited": None}
        drawn = downloaded(context.backend, {name: array for name, array in wanted.items() if array is not None})
        centre = context.admitted(space.snap(w))

        def probes(directions: Floats) -> Floats:
            reflected = estimates.probes(centre, drawn["widths"] * directions, space.lower, space.upper)
            return turned_inward(context, centre, space.snap(reflected))

        def substitute(slot: int, k: int) -> Floats:
            return probes(context.rng(slot, k).standard_normal(len(w)) * (1.0 if slot else _CENTRE_JITTER))

        data, rows = (drawn[name].astype(np.int64) if name in drawn else None for name in ("data", "rows"))
        # A row that was drawn twice is queried once.
        rows, copies = np.unique(rows, return_inverse=True) if rows is not None else (None, None)
        candidate = self.steps == 0 or _checks_by(self.steps + 1) > _checks_by(self.steps)
        points = np.r_[centre[None], probes(drawn["directions"])]
        found = (yield Batch(points, substitute, _MAX_FAILURES, candidate, rows, data=data)).first()
        if rows is not None and copies is not None and (some := next(filter(None, found), None)):
            whole = some.row_count - len(rows)
            places = objective_and_rows(np.r_[np.arange(whole), whole + copies])
            found = [each and each.with_outputs(pick(each.outputs, places), each.max_constraint) for each in found]
        return found[0], list(filter(None, found[1:]))

    def _needs_wider_probes(self, settings: StepSettings, centre: Evaluation, probes: list[Evaluation]) -> bool:
        """Whether the objective has too few digits for them: distinct points have given the very same value."""
        if "mu" in self.given or self.options["mu"] >= _WIDEST_PROBE * settings.scale:
            return False
        values = [point.f for point in [centre, *probes]]
        return len(set(values)) < len(values) and len(set(values)) < len({p.x.tobytes() for p in [centre, *probes]})

    def _retreat(self, stepper: Stepper, w: Floats) -> None:
        """Nothing could be evaluated here: go halfway back, or anywhere if no step has been taken yet."""
        context = stepper.settings.context
        if self.primal is None or not self.steps:
            self.primal, self.game = None, None
            self.start = context.space.anywhere(w, context.problem.first_scales, context.rng(1))
        else:
            self.primal = stepper.retreat(self.primal)

    def _begin(
        self, stepper: Stepper, w: Floats, centre: Evaluation, outputs: Array, draws: Draws
    ) -> tuple[PrimalState, Game]:
        """Complete the options from the first round of probes, and give the first p."""
        settings, xp, indexed = stepper.settings, stepper.settings.xp, stepper.settings.context.problem.indexed
        whole = centre.row_count - (0 if draws.rows is None else draws.rows.shape[0])
        # The root mean square of a rise, over the probes' length, is the length of the gradient.
        rises = xp.sqrt(xp.mean(finite_or_zero(outputs[1:, :] - outputs[0, :]) ** 2, axis=0)) / settings.reach
        typical = xp.sqrt(xp.sum(constraints_of(rises) ** 2) / max(centre.row_count, 1))
        f_rise, c_rise = (
            float(rise) or 1.0 for rise in settings.backend.host(xp.stack([objective_of(rises), typical]))
        )
        options = penalty_defaults(self.options, f_rise, c_rise) | self.options
        share = min(options["dual_batch"] / indexed, 1.0) if indexed else 1.0
        eta_p = dual_step_default(options["lam"], whole + indexed, share, accelerated=self.accelerated)
        self.options = {"eta_p": eta_p} | options
        place, still = settings.backend.asarray, settings.backend.asarray(0 * w)
        primal = PrimalState(place(w), None, still, still, place(0.0), place(0.0))
        if asks_for_paper(self.given):
            return primal, PaperGame.begin(self._stepper(settings.context, w).settings, centre, whole)
        return primal, AugmentedLagrangian.begin(settings, centre.row_count)

    # On the device

    def run_on(self, device: DeviceOracle, context: Context) -> None:
        primal, game, steps = self.primal, self.game, self.steps
        if primal is None or game is None or steps % WINDOW == 0:
            return
        stepper, last = self._stepper(context), None
        try:
            for seed in device.steps(-steps % WINDOW, stepper.points, stepper.queries):
                last = stepper.taken_on(device, seed, primal, game, steps)
                primal, game, steps = last.primal, last.game, last.steps
        finally:
            if last is not None:
                self._settle(device, stepper.settings, last)

    def _settle(self, device: DeviceOracle, settings: StepSettings, last: Taken) -> None:
        """Take over the steps made on the device."""
        primal, game, dual_report, steps, w, outputs, draws = last
        values = constraints_of(outputs)
        centre = {"x": w, "f": objective_of(outputs), "largest": largest_of_lines(values)}
        seen = device.settle(readings(primal, dual_report(), values, draws.rows, settings) | game.readings() | centre)
        if seen is None:
            return
        self.primal, self.game, self.steps = primal, game, steps
        f, largest, sampled = float(seen["f"]), float(seen["largest"]), draws.data is not None
        if not seen["failures"] and abs(f) < LARGEST_VALUE and largest < LARGEST_VALUE:
            checked = draws.rows is None and not sampled
            self._note(
                settings,
                Evaluation(seen["x"], outputs, f, largest, checked, int(seen["number"]), sampled=sampled),
                seen,
            )

    # On the host

    def _note(self, settings: StepSettings, centre: Evaluation, seen: dict[str, Floats]) -> None:
        """Report the step that began at `centre`."""
        context, status, eta = settings.context, self.last_report.status, float(seen["eta"])
        if context.has_diverged(centre.x):
            # A given eta_w may simply be too large.
            constant = "eta_w" in self.options and asks_for_paper(self.given)
            status = Status.UNBOUNDED if seen["violation"] == 0 and not constant else Status.STALLED
        inside = None
        if isinstance(self.game, AugmentedLagrangian):
            eta *= settings.scale**2 / (float(seen["slope"]) or 1.0)  # as DSZOG's, in the units of f and x
            audited = self.steps % WINDOW == 1
            inside = centre if centre.feasible and not (audited or centre.fully_checked) else self.inside
        duals, kkt = explained(context, centre, seen)
        self.last_report = MethodReport(status, centre, duals, kkt, surely_feasible=inside, options={"eta_w": eta})

    def _review(
        self,
        settings: StepSettings,
        game: Game,
        w: Floats,
        centre: Evaluation,
        probes: list[Evaluation],
        seen: dict[str, Floats],
    ) -> None:
        """Once in each window: test for a standstill, adjust the game, and choose the indexed rows of the next."""
        context, monitor = settings.context, self.monitor
        scales = self._scales(context).values
        slope = float(np.sqrt(np.mean([(probe.f - centre.f) ** 2 for probe in probes]))) / settings.reach
        monitor.note(context, centre, scales, slope)
        if isinstance(game, PaperGame):
            status = Status.RUNNING if not monitor.idle else Status.SOFT if seen["violation"] > 0 else Status.CONVERGED
            self.game = game.reviewed(seen, self.steps, settings).with_new_draws(settings, WINDOW)
            self.scales = Scales.guess(context, w, alike=True)
        else:
            # With samples, or between the places of a lattice, G never vanishes.
            rough = centre.sampled or context.space.has_discrete
            optimal = rough or monitor.is_stationary(context, free_gradient(context, w, seen) * scales, centre.f, slope)
            self.scales = self._scales(context).revised(context, w, seen["travel"])
            optimal = optimal and monitor.idle > 1 and not self.scales.crawling.any()
            violation, complete = 0.0, True
            if self.working_set is not None and context.oracle is not None:
                game, violation, complete = self.working_set.review(
                    context.oracle, settings, game, centre, self.steps, final=optimal
                )
            self.game, feasible = game.reviewed(seen, violation, settings), centre.feasible and violation <= 0
            self.inside = centre if feasible and not centre.fully_checked else self.inside
            status = Status.CONVERGED if optimal and feasible and complete else monitor.status_without_optimum
        self.last_report = replace(self.last_report, status=status)


def _checks_by(steps: int) -> int:
    return int(_CHECKS_PER_E_FOLD * np.log(steps))
