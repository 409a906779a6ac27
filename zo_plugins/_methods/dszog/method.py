"""DSZOG and ADSZOG (Shi, Gao and Gu, ICML 2022). Numbers in brackets are equations of their supplement."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ..._backend import Array, Floats, Indices, finite_or_zero, like, namespace, pick
from ..._kernels import estimates, simplex
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..protocol import RUNAWAY, Batch, Context, Duals, MethodReport, Requests, Status
from . import options as paper_options
from .dual import Ascent, BulkWeights, DenseWeights

_FIRST_MOVE = 0.05  # with the default eta_w, over the variables' scale
_LONGEST_MOVE = 0.2
_ADAPTATION = 0.15  # how fast the default eta_w follows the agreement of successive G
_WINDOW = 20  # iterations over which a standstill is judged
_TOLERANCE = 1e-5  # default `tol`: the distance covered in a window, over the variables' scale
_FAILED_ROUNDS = 10
_REPORTED = 1000  # rows of p in the result


@dataclass(frozen=True)
class Samples:
    data: Indices | None  # M1
    rows: Indices | None  # the indexed rows in M2, each once
    draws: Floats  # how often each was drawn, over |M2|


@disposable
@dataclass
class DSZOG:
    revision: ClassVar[int] = 1

    accelerated: bool
    options: dict[str, float]  # those given, then the defaults as they become known
    w: Floats | None = None
    weights: DenseWeights | BulkWeights | None = None
    z: Floats | None = None  # z_w; for DSZOG just the last G
    eta: float = 0.0  # eta_w as it stands
    ceiling: float = np.inf  # on the default eta_w
    levels: list[float] = field(default_factory=lambda: [np.inf, 0.0, 0.0])  # last mean of B; the next one's sum, count
    step: Floats | None = None
    steps: int = 0
    failed: int = 0
    milestone: Floats | None = None  # w at the start of the window
    mean_gradient: Floats | None = None
    last_report: MethodReport = field(default_factory=MethodReport)

    @property
    def finished(self) -> bool:
        return self.last_report.status != Status.RUNNING

    def report(self) -> MethodReport:
        return replace(self.last_report, options={"eta_w": self.eta, **self.options})

    def inherit(self, report: MethodReport) -> None:
        self.options = {name: report.options[name] for name in ("beta", "lam") if name in report.options} | self.options

    def iterate(self, context: Context) -> Requests[None]:
        rng = context.rng()
        if self.w is None:
            self.w = context.problem.start if context.news.best_unsolicited is None else context.news.best_unsolicited.x
        w = self.w
        self.options = paper_options.sampling_defaults(len(w), _scale(context, context.problem.start)) | self.options
        samples = self._draw(context, rng)
        centre, probed = yield from self._evaluate(context, w, samples, rng)
        if centre is None or not probed:
            self._retreat(context, w, rng)
            return
        values = context.backend.xp.stack([e.outputs for e in [centre, *probed]])
        whole = values.shape[1] - 1 - len(samples.draws)
        # The direction really taken, after reflection and rounding.
        widths = self._widths(context, w)
        directions = (np.array([e.x for e in probed]) - centre.x) / widths
        if "eta_p" not in self.options or self.weights is None:
            self._complete_options(context, centre, values, whole)
        heights = context.backend.host(self._heights(values, whole, samples))
        gradient = estimates.gradient(heights[1:], directions, 1.0) / widths
        phi_sum, visited = self._ascend(context, centre, whole, rng)
        self._anneal(float(heights[0]))
        self._descend(context, w, gradient)
        self._judge(context, centre, gradient, phi_sum, visited)

    def _draw(self, context: Context, rng: np.random.Generator) -> Samples:
        size, batch = context.problem.data_size, int(self.options["data_batch"])
        data = rng.integers(size, size=batch) if size and batch < size else None
        if context.oracle is None:
            return Samples(data, None, np.zeros(0))
        count = int(self.options["constraint_batch"])
        if isinstance(self.weights, BulkWeights):
            drawn = self.weights.sample(count, rng) - (self.weights.m - context.oracle.m)
        else:
            drawn = rng.integers(context.oracle.m, size=count)
        rows, draws = np.unique(drawn[drawn >= 0], return_counts=True)  # whole-vector rows enter by their exact sum
        return Samples(data, rows, draws / count)

    def _widths(self, context: Context, w: Floats) -> Floats:
        return np.maximum(self.options["mu"], context.space.spacing(context.space.snap(w)))

    def _evaluate(
        self, context: Context, w: Floats, samples: Samples, rng: np.random.Generator
    ) -> Requests[tuple[Evaluation | None, list[Evaluation]]]:
        space, widths = context.space, self._widths(context, w)
        centre = space.snap(w)

        def probes(directions: Floats) -> Floats:
            return space.snap(estimates.probes(centre, widths * directions, space.lower, space.upper))

        def variant(slot: int, k: int) -> Floats:
            return probes(context.rng(slot, k).standard_normal(len(w)) * (1.0 if slot else 1e-6))

        points = np.r_[centre[None], probes(rng.standard_normal((int(self.options["q"]), len(w))))]
        # Offering every iterate for a full check would cost m queries a step.
        candidate = self.steps == 0 or int(8 * np.log(self.steps + 1)) > int(8 * np.log(self.steps))
        answer = yield Batch(points, variant, 2, candidate, samples.rows, samples.data)
        return answer.first()[0], [e for e in answer.first()[1:] if e is not None]

    def _retreat(self, context: Context, w: Floats, rng: np.random.Generator) -> None:
        """Nothing could be evaluated here: go halfway back, or anywhere if no step has been taken yet."""
        self.failed += 1
        if self.step is None:
            self.w = context.space.anywhere(w, context.space.guess_scales(context.problem.start), rng)
        else:
            self.step, self.eta = self.step / 2, self.eta / 2
            self.w = context.space.clip(w - self.step)
        if self.failed >= _FAILED_ROUNDS:
            self.last_report = MethodReport(
                Status.FAILING, self.last_report.iterate, self.last_report.duals, self.last_report.kkt
            )

    def _complete_options(self, context: Context, centre: Evaluation, values: Array, whole: int) -> None:
        xp, options = context.backend.xp, self.options
        # The root mean square of a rise over mu is the length of the gradient.
        spread = xp.sqrt(xp.mean(finite_or_zero(values[1:, :] - values[0, :]) ** 2, axis=0))
        rises = spread * (_scale(context, centre.x) / float(self._widths(context, centre.x).mean()))
        typical = xp.sqrt(xp.sum(rises[1:] ** 2) / max(rises.shape[0] - 1, 1))
        f_rise, c_rise = (float(rise) or 1.0 for rise in context.backend.host(xp.stack([rises[0], typical])))
        options = paper_options.penalty_defaults(options, f_rise, c_rise) | options
        indexed = 0 if context.oracle is None else context.oracle.m
        share = min(options["dual_batch"] / indexed, 1.0) if indexed else 1.0
        eta_p = paper_options.dual_step_default(options["lam"], whole + indexed, share, accelerated=self.accelerated)
        self.options = {"eta_p": eta_p} | options
        if indexed:
            self.weights = BulkWeights.uniform(whole + indexed)
        else:  # p*(w_0), Lemma 4
            phi = estimates.squared_violation(centre.outputs[1:])
            self.weights = DenseWeights(simplex.project(options["beta"] / options["lam"] * phi))

    def _heights(self, values: Array, whole: int, samples: Samples) -> Array:
        """B(w), then B(w + mu u_k) - B(w) for each k."""
        if isinstance(self.weights, BulkWeights):
            shares = like(np.r_[self.weights.at(np.arange(whole)), samples.draws], values)
        else:
            shares = self.weights.p if self.weights else like([], values)
        phi = estimates.squared_violation(values[:, 1:])
        beta = self.options["beta"]
        rises = values[1:, 0] - values[0, 0] + beta * ((phi[1:, :] - phi[0, :]) @ shares)
        return namespace(values).concat([values[:1, 0] + beta * (phi[:1, :] @ shares), rises])

    def _anneal(self, height: float) -> None:
        """Lower the default eta_w while B has stopped falling: at a bound, or with samples, G never vanishes."""
        last, total, count = self.levels[0], self.levels[1] + height, self.levels[2] + 1
        self.levels = [last, total, count]
        if count >= max(_WINDOW, self.steps / 8):
            self.ceiling = self.ceiling * 1.1 if total / count < last else 0.6 * min(self.ceiling, self.eta)
            self.levels = [total / count, 0.0, 0.0]

    def _ascend(
        self, context: Context, centre: Evaluation, whole: int, rng: np.random.Generator
    ) -> tuple[float, Duals]:
        """Step p. Returns sum_j phi_j (an estimate, if sampled), and the heaviest rows with their multipliers."""
        backend, options, weights = context.backend, self.options, self.weights
        momentum = (options["a"], options["b"]) if self.accelerated else ()
        ascent = Ascent(options["beta"], options["lam"], options["eta_p"], *momentum)
        if isinstance(weights, BulkWeights) and context.oracle is not None:
            count, m = int(options["dual_batch"]), context.oracle.m
            drawn = rng.integers(m, size=count)  # M3
            heavy = weights.rows[np.argsort(-weights.p[:-1], kind="stable")[: min(count // 4 + 1, _REPORTED)]]
            heavy = heavy[heavy >= whole]
            found = context.oracle.query(centre.x[None], np.r_[drawn, heavy - whole])[0, :]
            c = np.nan_to_num(backend.host(backend.xp.concat([centre.outputs[1 : 1 + whole], found])), posinf=0.0)
            rows, shares = np.r_[np.arange(whole), whole + drawn], np.r_[np.ones(whole), np.full(count, m / count)]
            phi = estimates.squared_violation(c[: len(rows)])
            self.weights, total = weights.ascended(rows, phi, shares, ascent), float(shares @ phi)
            rows, c = np.r_[np.arange(whole), heavy], np.r_[c[:whole], c[len(rows) :]]
            p = weights.at(rows)
        elif isinstance(weights, DenseWeights) and whole:
            phi = estimates.squared_violation(centre.outputs[1:])
            self.weights = weights.ascended(phi, ascent)
            rows, p = backend.top(weights.p, _REPORTED)
            both = backend.host(backend.xp.concat([backend.xp.sum(phi)[None], pick(centre.outputs, rows + 1)]))
            total, c = float(both[0]), both[1:]
        else:
            return 0.0, Duals()
        held = (p > 0) & (c > 0)
        return total, Duals(rows[held], p[held], 2 * options["beta"] * (p * c)[held], c[held])  # Proposition 1

    def _descend(self, context: Context, w: Floats, gradient: Floats) -> None:
        space, last, scale = context.space, self.z, _scale(context, w)
        b = self.options["b"] if self.accelerated else 1.0
        self.z = gradient if last is None else (1 - b) * last + b * gradient  # [56]
        direction = estimates.normalized(self.z) if self.accelerated else self.z  # [41], [22]
        length = float(np.linalg.norm(direction))
        if "eta_w" in self.options:
            self.eta = self.options["eta_w"]
        elif length > 0:
            # The default is ours: eta_w grows while G agrees with the last move, and shrinks when it overshoots.
            agreement = 0.0 if self.step is None else -_cosine(_free_part(context, w, gradient), self.step)
            boost = np.sqrt(1 + len(w) / self.options["q"])
            self.eta = (self.eta or _FIRST_MOVE * scale / length) * np.exp(_ADAPTATION * (boost * agreement - 0.02))
            self.eta = float(min(self.eta, self.ceiling, _LONGEST_MOVE * scale / length))
        moved = space.clip(w - self.eta * direction)
        self.w = moved if np.isfinite(moved).all() else w
        self.step, self.steps, self.failed = self.w - w, self.steps + 1, 0

    def _judge(self, context: Context, centre: Evaluation, gradient: Floats, phi_sum: float, duals: Duals) -> None:
        w, status = centre.x, Status(self.last_report.status)
        mean = gradient if self.mean_gradient is None else self.mean_gradient
        self.mean_gradient = mean + (gradient - mean) / min(self.steps, _WINDOW)
        if self.steps % _WINDOW == 1:
            moved = np.inf if self.milestone is None else np.abs(w - self.milestone).max()
            still = moved <= (context.tol or _TOLERANCE) * _scale(context, w)
            status = (Status.SOFT if phi_sum > 0 else Status.CONVERGED) if still else Status.RUNNING
            self.milestone = w
        if np.abs(w - context.problem.start).max() > RUNAWAY * _scale(context, context.problem.start):
            status = Status.UNBOUNDED if phi_sum == 0 and "eta_w" not in self.options else Status.STALLED
        stationarity = float(np.linalg.norm(_free_part(context, w, self.mean_gradient)))
        kkt = [stationarity, phi_sum, float(np.sum((duals.multipliers * duals.values) ** 2))]
        self.last_report = MethodReport(Status.RUNNING if status == Status.FAILING else status, centre, duals, kkt)


def _scale(context: Context, w: Floats) -> float:
    return float(np.mean(context.space.scales_at(w, context.space.guess_scales(context.problem.start))))


def _free_part(context: Context, w: Floats, gradient: Floats) -> Floats:
    return np.where(context.space.held(w, gradient), 0.0, gradient)


def _cosine(a: Floats, b: Floats) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1.0))
