"""The inputs and outputs of one step. Every array here is on the backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._backend import TINY, Array, Floats, clipped
from ..._kernels import estimates
from ..._kernels.branchless import surely
from ..._storage import disposable
from ..common.protocol import Context
from .known import projected, reaction

WINDOW = 20  # steps between reviews on the host: enough for a trend to stand out from the noise of G

_LONGEST_DRAW = 40  # standard deviations; beyond any floating-point normal draw


@disposable
@dataclass(frozen=True, eq=False)
class PrimalState:
    """The iterate w, with its momentum and step size."""

    w: Array
    z: Array  # z_w, which for DSZOG is just the last G; None before the first step
    last_move: Array
    mean_gradient: Array  # a running mean of G
    eta: Array  # the step size; 0 before the first step
    failures: Array  # consecutive rounds that gave no G


class Probed(NamedTuple):
    """The evaluations of one round: w and its probes."""

    moves: Array  # from w to each probe, after reflection and rounding; 0 for one that failed
    outputs: Array  # a row for w, then one for each probe
    count: Array  # the number of probes that succeeded
    shares: Array  # p at the indexed constraints in `outputs`, if they were drawn from p
    m3_values: Array  # the constraint values of the dual sample M3 at w, if there is one


class DualReport(NamedTuple):
    """The dual quantities at w, for the report. Each vector has one entry per constraint in the outputs."""

    p: Array
    multipliers: Array
    violation: Array  # sum_j phi_j, or an estimate of it


class PrimalStep(NamedTuple):
    """One step of w."""

    gradient: Array  # G
    z: Array
    eta: Array
    move: Array  # before the projection


class StepSettings:
    """The settings that stay constant between two reviews, and the operations that depend on them."""

    def __init__(
        self, context: Context, options: Mapping[str, float], scales: Floats, widths: Floats, *, accelerated: bool
    ) -> None:
        self.context, self.options, self.accelerated = context, options, accelerated
        self.backend, self.dimension = context.backend, len(scales)
        self.xp: Any = context.backend.xp
        self.scale = float(np.mean(scales))
        self.reach = float(np.sqrt(np.mean((widths / scales) ** 2)))  # RMS probe width, in scaled units
        self.dilution = (1 + self.dimension / options["q"]) ** 0.5  # expected ratio of |G| to the true gradient norm
        self.momentum = options["b"] if accelerated else 1.0
        space, array = context.space, context.backend.asarray
        self.lower, self.upper, self.scales, self.widths = map(array, (space.lower, space.upper, scales, widths))
        self._variances, self.one = array(widths**2), array(1.0)
        self._no_lower, self._no_upper = (array(0.0), array(-np.inf)), (array(0.0), array(np.inf))

    def _is_inside(self, w: Array, widths: float) -> bool:
        """Whether w is known to be so far inside its bounds. Only the host can know."""
        if not isinstance(w, np.ndarray):
            return False
        return surely((w - widths * self.widths > self.lower) & (w + widths * self.widths < self.upper))

    def free_at(self, w: Array) -> Callable[[Array], Array]:
        """Return a function that removes the part of a gradient blocked at w by bounds or known constraints."""
        xp, context, backend = self.xp, self.context, self.backend
        if context.known is None and self._is_inside(w, 0.0):
            return lambda gradient: gradient
        floor, ceiling = xp.where(w >= self.upper, *self._no_lower), xp.where(w <= self.lower, *self._no_upper)

        def free(gradient: Array) -> Array:
            allowed = clipped(gradient, floor, ceiling)
            if context.known is None:
                return allowed
            pushed = gradient + backend.asarray(reaction(context, backend.host(w), backend.host(gradient)))
            return xp.where(allowed == gradient, pushed, 0.0)

        return free

    def points(self, w: Array, directions: Array) -> Array:
        """Return w followed by its probes, one per row."""
        moves, inside = self.widths * directions, self._is_inside(w, _LONGEST_DRAW)
        return self.xp.concat([w[None, :], w + moves if inside else estimates.probes(w, moves, self.lower, self.upper)])

    def gradient(self, changes: Array, probed: Probed) -> Array:
        """Return G from the directions actually taken, which are the moves divided by the probe widths."""
        return estimates.gradient(changes, probed.moves, self._variances, probed.count)

    def project(self, w: Array) -> Array:
        w = clipped(w, self.lower, self.upper)
        return w if self.context.known is None else self.backend.asarray(projected(self.context, self.backend.host(w)))

    def length(self, vector: Array) -> Array:
        return np.sqrt(vector @ vector) if isinstance(vector, np.ndarray) else self.xp.linalg.vector_norm(vector)

    def agreement(self, gradient: Array, last_move: Array) -> Array:
        """Return how far the last step points downhill: about 1 for steepest descent, and negative if it overshot."""
        return -self.dilution * (gradient @ last_move) / (self.length(gradient) * self.length(last_move) + TINY)
