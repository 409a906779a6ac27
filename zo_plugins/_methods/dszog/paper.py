"""The paper's minimax iteration, on unscaled constraints. Only the default step size eta_w is ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._backend import TINY, Array, Floats
from ..._kernels import estimates, simplex
from ..._kernels.branchless import at_most
from ..._problem.evaluation import Evaluation, constraints_of
from ..._storage import disposable
from . import update
from .dual import Bulk, BulkOnDevice, DenseWeights, Weights
from .settings import WINDOW, DualReport, PrimalState, PrimalStep, Probed, StepSettings

_FIRST_MOVE = 0.05  # in scaled units: short enough for any curvature that the scale allows
_LONGEST_MOVE = 0.2  # so that one bad estimate G cannot throw w across the box
_ADAPTATION = 0.15  # how fast eta_w follows the agreement of G with the last move
_DECAY = 0.02  # eta_w shrinks below this agreement, so that it falls under pure noise
_SPANS_PER_RUN = 8  # the penalized objective B is averaged over spans of 1/8 of the steps so far, as progress slows
_CEILING_GROWTH, _CEILING_SHRINK = 1.1, 0.6  # after B fell, or did not; on pure noise the net effect is a decrease


@disposable
@dataclass(frozen=True, eq=False)
class PaperDual:
    """The weights p, and the history of the penalized objective B that the default eta_w uses."""

    weights: Weights
    bulk: Bulk | None  # with indexed constraints
    total: Array  # sum of B over the current span of steps
    count: Array
    last_mean: float = np.inf  # mean of B over the previous span
    ceiling: float = np.inf  # of eta_w

    @classmethod
    def begin(cls, settings: StepSettings, centre: Evaluation, dense: int) -> "PaperDual":
        options, indexed, zero = settings.options, settings.context.problem.indexed, settings.backend.asarray(0.0)
        if indexed:
            bulk, weights = Bulk.uniform(dense, indexed, settings.backend)
            return cls(weights, bulk, zero, zero).with_new_draws(settings, 1)
        phi = estimates.squared_violation(centre.constraints)
        return cls(DenseWeights(simplex.project(options["beta"] / options["lam"] * phi)), None, zero, zero)  # Lemma 4

    def with_new_draws(self, settings: StepSettings, steps: int) -> "PaperDual":
        if self.bulk is None:
            return self
        seed, shape = [*settings.context.seed, 0, steps], [steps, int(settings.options["dual_batch"])]
        bulk, weights = self.bulk.renewed(self.weights, seed, shape, settings.backend)
        return replace(self, weights=weights, bulk=bulk)

    def stepped(
        self, primal: PrimalState, probed: Probed, settings: StepSettings, bulk: BulkOnDevice | None, step: int
    ) -> tuple["PaperDual", PrimalStep, Callable[[], DualReport]]:
        """Return the next state, the step of w, and a lazy dual report. `step` counts from the last review."""
        xp, options, p = settings.xp, settings.options, self.weights.p
        values = constraints_of(probed.outputs)[0, :]
        phi = estimates.squared_violation(values)
        shares, sampled, counts = p, probed.shares, None
        if bulk is not None:  # dense constraints are summed exactly, and the sample M2 shares the rest of p
            exact, counts = p[: bulk.dense], bulk.counts
            each = (1 - xp.sum(exact)) / probed.shares.shape[0]
            shares = xp.concat([exact, xp.broadcast_to(each, sampled.shape)])
            phi = xp.concat([phi[: bulk.dense], bulk.scattered(step, estimates.squared_violation(probed.m3_values))])
        height, changes = update.penalized_values(probed.outputs, shares, options["beta"])
        gradient = settings.gradient(changes, probed)
        z = update.momentum(primal.z, gradient, settings.momentum)
        direction = update.descent_direction(z, accelerated=settings.accelerated)
        eta = self._step_size(primal, gradient, settings.length(direction), settings)
        mixing = (options["a"], options["b"]) if settings.accelerated else ()
        ascent = update.Ascent(options["beta"], options["lam"], options["eta_p"], *mixing)
        weights = self.weights.ascended(phi, ascent, counts) if p.shape[0] else self.weights
        values = values + 0.0  # copying frees the probes' values

        def report() -> DualReport:
            at_rows = p if bulk is None else xp.concat([p[: bulk.dense], sampled])
            held = xp.where(values > 0, at_rows, 0.0)
            multipliers = 2 * options["beta"] * held * xp.where(values > 0, values, 0.0)  # Proposition 1
            return DualReport(held, multipliers, xp.sum(phi))

        dual = replace(self, weights=weights, total=self.total + height, count=self.count + 1)
        return dual, PrimalStep(gradient, z, eta, -eta * direction), report

    def _step_size(self, primal: PrimalState, gradient: Array, length: Array, settings: StepSettings) -> Array:
        """Return eta_w: larger if G agrees with the last step, smaller if that overshot. `length` is |direction|."""
        xp = settings.xp
        if "eta_w" in settings.options:
            return xp.full_like(length, settings.options["eta_w"])
        unit = settings.scale / (length + TINY)
        agreement = settings.agreement(settings.free_at(primal.w)(gradient), primal.last_move)
        eta = xp.where(primal.eta > 0, primal.eta, _FIRST_MOVE * unit) * xp.exp(_ADAPTATION * (agreement - _DECAY))
        return xp.where(length > 0, at_most(xp.minimum(eta, _LONGEST_MOVE * unit), self.ceiling), primal.eta)

    def readings(self) -> dict[str, Array]:
        """Return the arrays that `reviewed` needs on the host."""
        return {"total": self.total, "count": self.count}

    def reviewed(self, seen: dict[str, Floats], steps: int, settings: StepSettings) -> "PaperDual":
        """Lower the ceiling on eta_w once B stops falling, since G never vanishes at a bound or with sampling."""
        if seen["count"] < max(WINDOW, steps / _SPANS_PER_RUN):
            return self
        mean, zero = float(seen["total"] / seen["count"]), settings.backend.asarray(0.0)
        lowered = _CEILING_SHRINK * min(self.ceiling, float(seen["eta"]) or np.inf)
        ceiling = self.ceiling * _CEILING_GROWTH if mean < self.last_mean else lowered
        return replace(self, total=zero, count=zero, last_mean=mean, ceiling=ceiling)
