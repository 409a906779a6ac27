"""Drives the paper's iteration through ask and tell: draw the samples, evaluate, then step p and w."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from ..._backend import Array, Floats, Indices, finite_or_zero, like, no_rows, pick
from ..._kernels import estimates, simplex
from ..._problem.evaluation import LARGEST_VALUE, Evaluation, constraints_of, objective_of
from ..._storage import disposable
from ..protocol import RUNAWAY, Batch, Context, Duals, IndexedOracle, MethodReport, Requests, Status
from . import update
from .dual import BulkWeights, DenseWeights
from .known import projected, reaction, turned_inward, with_known
from .options import dual_step_default, penalty_defaults, sampling_defaults
from .step_size import WINDOW, Monitor, StepSize
from .update import Ascent

_TOLERANCE = 1e-5  # default `tol`: the distance covered in a window, over the variables' scale
_MAX_FAILURES = 2  # of one probe, which G can do without
_FAILED_ROUNDS = 10  # in a row, by when the step has been halved to a thousandth
_CENTRE_JITTER = 1e-6  # of a probe: a substitute for w must be a new point, with the same values
_CHECKS_PER_E_FOLD = 8  # iterates offered for a full check while the steps grow by e: each costs m queries
_WIDENING, _WIDEST_PROBE = 10, 1e-2  # the default mu grows by this factor, up to this share of the scale
_REPORTED = 1000  # rows of p in the result
_DRAWS_PER_HEAVY_ROW = 4  # the heaviest rows are queried too, for their multipliers, at this share of M3's cost


class Samples(NamedTuple):
    """The batches of one step, which all its probes share."""

    data: Indices | None  # M1
    rows: Indices | None  # the indexed rows in M2, each once
    shares: Floats  # how often each was drawn, over |M2|


class Violations(NamedTuple):
    """The constraints at w, as far as the step of p has seen them."""

    total: float  # sum_j phi_j, or an estimate of it
    rows: Indices  # the heaviest in p
    p: Floats  # before the step
    values: Floats


@disposable
@dataclass
class DSZOG:
    """Methods "dszog" and, if `accelerated`, "adszog". One iteration is one step of w and one of p."""

    revision: ClassVar[int] = 2

    accelerated: bool
    options: dict[str, float]  # those given, then the defaults as they become known
    given: list[str] = field(default_factory=list)  # the names of the former
    w: Floats | None = None
    z_w: Floats | None = None  # for DSZOG just the last G
    weights: DenseWeights | BulkWeights | None = None
    last_move: Floats | None = None
    steps: int = 0
    failed_rounds: int = 0  # in a row
    step_size: StepSize = field(default_factory=StepSize)
    monitor: Monitor = field(default_factory=Monitor)
    last_report: MethodReport = field(default_factory=MethodReport)

    @property
    def finished(self) -> bool:
        return self.last_report.status != Status.RUNNING

    def report(self) -> MethodReport:
        return replace(self.last_report, options={"eta_w": self.step_size.eta, **self.options})

    def inherit(self, report: MethodReport) -> None:
        # These two define the penalized problem, and their defaults would come out differently here.
        self.options = {name: report.options[name] for name in ("beta", "lam") if name in report.options} | self.options

    def successor(
        self, start: Floats, ratio: Floats, evaluations: Sequence[Evaluation], *, same_function: bool
    ) -> "DSZOG":
        return DSZOG(self.accelerated, {name: self.options[name] for name in self.given}, self.given, start)

    def iterate(self, context: Context) -> Requests[None]:
        rng, start, told = context.rng(), context.problem.start, context.news.best_unsolicited
        if self.w is None:
            self.w = start if told is None else told.x
        w = self.w
        self.options = sampling_defaults(len(w), _scale(context, start)) | self.options
        samples = self._draw(context, rng)
        centre, *probes = yield from self._evaluate(context, w, samples, rng)
        probed = [probe for probe in probes if probe is not None]
        if centre is None or not probed:
            self._retreat(context, w, rng)
            return
        widest = _WIDEST_PROBE * _scale(context, w)
        if "mu" not in self.given and self.options["mu"] < widest and _is_unresolved(centre, probed):
            self.options = self.options | {"mu": min(_WIDENING * self.options["mu"], widest)}
            return
        outputs = context.backend.xp.stack([point.outputs for point in [centre, *probed]])
        whole = centre.row_count - len(samples.shares)
        weights = self.weights or self._begin(context, centre, outputs, whole)
        shares = weights.p if isinstance(weights, DenseWeights) else np.r_[weights.at(np.arange(whole)), samples.shares]
        values = context.backend.host(update.penalized_values(outputs, like(shares, outputs), self.options["beta"]))
        penalized, rises, widths = float(values[0]), values[1:], self._widths(context, w)
        # The directions really taken, after reflection and rounding.
        directions = (np.array([probe.x for probe in probed]) - centre.x) / widths
        gradient = estimates.gradient(rises, directions, 1.0) / widths
        violations = self._ascend(context, weights, centre, whole, rng)
        if violations is None:
            self._retreat(context, w, rng)
            return
        self.step_size.anneal(penalized, self.steps)
        self._descend(context, w, gradient)
        self._judge(context, centre, gradient, violations)

    def _draw(self, context: Context, rng: np.random.Generator) -> Samples:
        size, batch = context.problem.data_size, int(self.options["data_batch"])
        data = rng.integers(size, size=batch) if size and batch < size else None
        if context.oracle is None:
            return Samples(data, None, np.zeros(0))
        count = int(self.options["constraint_batch"])
        if isinstance(self.weights, BulkWeights):  # M2 is drawn from p
            drawn = self.weights.sample(count, rng) - (self.weights.m - context.oracle.m)
        else:  # which starts uniform
            drawn = rng.integers(context.oracle.m, size=count)
        rows, draws = np.unique(drawn[drawn >= 0], return_counts=True)  # whole-vector rows enter by their exact sum
        return Samples(data, rows, draws / count)

    def _widths(self, context: Context, w: Floats) -> Floats:
        return np.maximum(self.options["mu"], context.space.spacing(context.space.snap(w)))

    def _evaluate(
        self, context: Context, w: Floats, samples: Samples, rng: np.random.Generator
    ) -> Requests[list[Evaluation | None]]:
        """The results at w and at its q probes."""
        space, widths = context.space, self._widths(context, w)
        centre = context.admitted(space.snap(w))

        def probes(directions: Floats) -> Floats:
            return turned_inward(
                context, centre, space.snap(estimates.probes(centre, widths * directions, space.lower, space.upper))
            )

        def substitute(slot: int, k: int) -> Floats:
            return probes(context.rng(slot, k).standard_normal(len(w)) * (1.0 if slot else _CENTRE_JITTER))

        points = np.r_[centre[None], probes(rng.standard_normal((int(self.options["q"]), len(w))))]
        candidate = self.steps == 0 or _checks_by(self.steps + 1) > _checks_by(self.steps)
        results = yield Batch(points, substitute, _MAX_FAILURES, candidate, samples.rows, data=samples.data)
        return results.first()

    def _retreat(self, context: Context, w: Floats, rng: np.random.Generator) -> None:
        """Nothing could be evaluated here: go halfway back, or anywhere if no step has been taken yet."""
        self.failed_rounds += 1
        if self.last_move is None:
            self.w = context.space.anywhere(w, context.problem.first_scales, rng)
        else:
            self.last_move = self.last_move / 2
            self.w = context.space.clip(w - self.last_move)
            self.step_size.halve()
        if self.failed_rounds >= _FAILED_ROUNDS:
            self.last_report = replace(self.last_report, status=Status.FAILING)

    def _begin(self, context: Context, centre: Evaluation, outputs: Array, whole: int) -> DenseWeights | BulkWeights:
        """Complete the options from the first round of probes, and give the first p."""
        xp, indexed = context.backend.xp, context.problem.indexed
        # The root mean square of a rise over mu is the length of the gradient.
        spread = xp.sqrt(xp.mean(finite_or_zero(outputs[1:, :] - outputs[0, :]) ** 2, axis=0))
        rises = spread * (_scale(context, centre.x) / float(self._widths(context, centre.x).mean()))
        typical = xp.sqrt(xp.sum(constraints_of(rises) ** 2) / max(centre.row_count, 1))
        f_rise, c_rise = (float(rise) or 1.0 for rise in context.backend.host(xp.stack([objective_of(rises), typical])))
        options = penalty_defaults(self.options, f_rise, c_rise) | self.options
        share = min(options["dual_batch"] / indexed, 1.0) if indexed else 1.0
        eta_p = dual_step_default(options["lam"], whole + indexed, share, accelerated=self.accelerated)
        self.options = {"eta_p": eta_p} | options
        if indexed:
            return BulkWeights.uniform(whole + indexed)
        phi = estimates.squared_violation(centre.constraints)
        return DenseWeights(simplex.project(options["beta"] / options["lam"] * phi))  # p*(w_0), Lemma 4

    def _ascend(
        self,
        context: Context,
        weights: DenseWeights | BulkWeights,
        centre: Evaluation,
        whole: int,
        rng: np.random.Generator,
    ) -> Violations | None:
        """Step p. None if a sampled row has failed."""
        options = self.options
        found: Violations | None
        mixing = (options["a"], options["b"]) if self.accelerated else ()
        ascent = Ascent(options["beta"], options["lam"], options["eta_p"], *mixing)
        if isinstance(weights, BulkWeights) and context.oracle is not None:
            drawn = rng.integers(context.oracle.m, size=int(options["dual_batch"]))  # M3 is uniform
            self.weights, found = _sampled_ascent(context, context.oracle, weights, ascent, centre, whole, drawn)
        elif isinstance(weights, DenseWeights) and whole:
            self.weights, found = _exact_ascent(context, weights, ascent, centre)
        else:
            self.weights, found = weights, Violations(0.0, no_rows(), np.zeros(0), np.zeros(0))
        return found

    def _descend(self, context: Context, w: Floats, gradient: Floats) -> None:
        """Step w, and project it onto the bounds."""
        self.z_w = update.momentum(self.z_w, gradient, self.options["b"] if self.accelerated else 1.0)
        direction = update.descent_direction(self.z_w, accelerated=self.accelerated)
        length = float(np.linalg.norm(direction))
        if "eta_w" in self.options:
            self.step_size.fix(self.options["eta_w"])
        elif length > 0:
            cosine = 0.0 if self.last_move is None else -_cosine(_free_part(context, w, gradient), self.last_move)
            # G's cosine with the true gradient is about one over this factor.
            self.step_size.adapt(np.sqrt(1 + len(w) / self.options["q"]) * cosine, length, _scale(context, w))
        moved = context.space.clip(w - self.step_size.eta * direction)
        self.w = projected(context, moved) if np.isfinite(moved).all() else w
        self.last_move, self.steps, self.failed_rounds = self.w - w, self.steps + 1, 0

    def _judge(self, context: Context, centre: Evaluation, gradient: Floats, found: Violations) -> None:
        """Report the residuals of Proposition 1, and once in each window test for a standstill."""
        w, start, status = centre.x, context.problem.start, self.last_report.status
        if status == Status.FAILING:
            status = Status.RUNNING
        if self.steps % WINDOW == 1:
            status = Status.RUNNING
            if self.monitor.distance_from_milestone(w) <= (context.tol or _TOLERANCE) * _scale(context, w):
                status = Status.SOFT if found.total > 0 else Status.CONVERGED
            self.monitor.set_milestone(w)
        if np.abs(w - start).max() > RUNAWAY * _scale(context, start):  # a given eta_w may simply be too large
            status = Status.UNBOUNDED if found.total == 0 and "eta_w" not in self.options else Status.STALLED
        held = (found.p > 0) & (found.values > 0)
        p, values = found.p[held], found.values[held]
        duals = Duals(found.rows[held], p, 2 * self.options["beta"] * (p * values), values)
        mean_gradient = self.monitor.average(gradient, self.steps)
        duals = with_known(context, duals, w, mean_gradient)
        stationarity = float(np.linalg.norm(_free_part(context, w, mean_gradient)))
        self.last_report = MethodReport(status, centre, duals, [stationarity, found.total, duals.complementarity])


def _exact_ascent(
    context: Context, weights: DenseWeights, ascent: Ascent, centre: Evaluation
) -> tuple[DenseWeights, Violations]:
    """The whole vector is at hand, so H is exact."""
    backend, phi = context.backend, estimates.squared_violation(centre.constraints)
    rows, p = backend.top(weights.p, _REPORTED)
    both = backend.host(backend.xp.concat([backend.xp.sum(phi)[None], pick(centre.constraints, rows)]))
    return weights.ascended(phi, ascent), Violations(float(both[0]), rows, p, both[1:])


def _sampled_ascent(
    context: Context,
    oracle: IndexedOracle,
    weights: BulkWeights,
    ascent: Ascent,
    centre: Evaluation,
    whole: int,
    drawn: Indices,
) -> tuple[BulkWeights, Violations | None]:
    """H from the indexed rows `drawn`, and exact on the `whole` rows that come before them."""
    backend, count = context.backend, len(drawn)
    heavy = weights.heaviest(min(count // _DRAWS_PER_HEAVY_ROW + 1, _REPORTED))
    heavy = heavy[heavy >= whole]
    queried = oracle.query(centre.x[None], np.r_[drawn, heavy - whole])[0, :]
    values = backend.host(backend.xp.concat([centre.constraints[:whole], queried]))
    if not (values < LARGEST_VALUE).all():
        return weights, None
    values = np.nan_to_num(values)
    sampled = np.r_[np.arange(whole), whole + drawn]
    factors = np.r_[np.ones(whole), np.full(count, oracle.m / count)]  # m / |M3| makes H unbiased
    phi = estimates.squared_violation(values[: len(sampled)])
    rows = np.r_[np.arange(whole), heavy]
    found = Violations(float(factors @ phi), rows, weights.at(rows), np.r_[values[:whole], values[len(sampled) :]])
    return weights.ascended(sampled, phi, factors, ascent), found


def _is_unresolved(centre: Evaluation, probes: list[Evaluation]) -> bool:
    """Whether the objective has too few digits for these probes: distinct points have given the very same value."""
    distinct = {point.x.tobytes(): point.f for point in [centre, *probes]}
    return len(set(distinct.values())) < len(distinct)


def _checks_by(steps: int) -> int:
    return int(_CHECKS_PER_E_FOLD * np.log(steps))


def _scale(context: Context, w: Floats) -> float:
    """The mean of the variables' scales: the paper's step treats them all alike."""
    return float(np.mean(context.space.scales_at(w, context.problem.first_scales)))


def _free_part(context: Context, w: Floats, gradient: Floats) -> Floats:
    return np.where(context.space.held(w, gradient), 0.0, gradient + reaction(context, w, gradient))


def _cosine(a: Floats, b: Floats) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1.0))
