"""What a step is given and what it gives. Every array here is on the backend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._backend import TINY, Array, Floats
from ..._storage import disposable
from ..protocol import Context
from .known import projected, reaction

WINDOW = 20  # steps between reviews on the host: enough for a trend to stand out from the noise of G


@disposable
@dataclass(frozen=True, eq=False)
class Walk:
    """The point w, and its past."""

    w: Array
    z: Array  # z_w, which for DSZOG is just the last G; None before the first step
    last_move: Array
    mean_gradient: Array  # a running mean of G
    eta: Array  # the step size; 0 before the first step
    failures: Array  # rounds in a row that gave no G


class Probed(NamedTuple):
    """The values of one round."""

    moves: Array  # from w to each probe, after reflection and rounding; 0 for one that failed
    outputs: Array  # a line for w, then one for each probe
    count: Array  # of the probes that gave values
    shares: Array  # p at the indexed rows among the outputs, if they were drawn from it
    audited: Array  # the values of M3 at w, if there is one


class Pressure(NamedTuple):
    """What the constraints do at w, for the report. Each vector has an entry for each row among the outputs."""

    p: Array
    multipliers: Array
    violation: Array  # sum_j phi_j, or an estimate of it


class Stride(NamedTuple):
    """How w moves."""

    gradient: Array  # G
    z: Array
    eta: Array
    move: Array  # before the projection


class Frame:
    """What stays the same from one review to the next."""

    def __init__(
        self, context: Context, options: Mapping[str, float], scales: Floats, widths: Floats, *, accelerated: bool
    ) -> None:
        self.context, self.options, self.accelerated = context, options, accelerated
        self.backend, self.dimension = context.backend, len(scales)
        self.xp: Any = context.backend.xp
        self.scale = float(np.mean(scales))
        self.reach = float(np.sqrt(np.mean((widths / scales) ** 2)))  # of a probe along one variable, over its scale
        self.momentum = options["b"] if accelerated else 1.0
        space, place = context.space, context.backend.asarray
        self.lower, self.upper, self.scales, self.widths = map(place, (space.lower, space.upper, scales, widths))

    def free(self, w: Array, gradient: Array) -> Array:
        """The part of `gradient` that no bound and no known constraint holds back."""
        held = ((w <= self.lower) & (gradient > 0)) | ((w >= self.upper) & (gradient < 0))
        if self.context.known is not None:
            host = self.backend.host
            gradient = gradient + self.backend.asarray(reaction(self.context, host(w), host(gradient)))
        return self.xp.where(held, 0.0, gradient)

    def project(self, w: Array) -> Array:
        w = self.xp.minimum(self.xp.maximum(w, self.lower), self.upper)
        return w if self.context.known is None else self.backend.asarray(projected(self.context, self.backend.host(w)))

    def length(self, vector: Array) -> Array:
        return self.xp.sqrt(vector @ vector)

    def agreement(self, gradient: Array, last_move: Array) -> Array:
        """Whether the last move was downhill: about 1 if it was straight down, and below 0 if it overshot."""
        cosine = -(gradient @ last_move) / (self.length(gradient) * self.length(last_move) + TINY)
        # G's cosine with the true gradient is about one over this factor.
        return (1 + self.dimension / self.options["q"]) ** 0.5 * cosine
