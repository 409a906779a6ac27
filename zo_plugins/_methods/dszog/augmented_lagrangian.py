"""Our default game: each row over its slope, and shifted so that the minimum of its square lies on the limit.

That is the method of multipliers (docs/mathematics.md, equations S1 to S3). Lengths are over the variables' scales,
and each output is over its slope.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._backend import TINY, Array, Floats, Indices, finite_or_zero, namespace, pick
from ..._kernels import estimates
from ..._kernels.branchless import at_least, at_most, either, largest_of_lines
from ..._problem.evaluation import constraints_of, join_outputs, objective_and_rows, objective_of
from ..._storage import disposable
from . import update
from .settings import DualReport, PrimalState, PrimalStep, Probed, StepSettings

_SLOPE_RATE = 0.05  # of the running means of the slopes and of the moves: about one window
_STIFFNESS = 1.0  # share of a violation that one step takes back
_CROWDING_FALL = 0.9  # its estimate rises at once, but one lucky round must not lower it
_DUAL_SHARE = 0.15  # of `a`: the shifts must move more slowly than w, or the two circle each other
_FARTHEST = 0.05  # a row counts as no farther outside, and the next as its largest multiplier: else a row that is
_DEAREST = 50.0  # long violated builds up a multiplier that takes as long to unwind
_FIRST_ETA = 0.02
_LARGEST_ETA = 0.07  # this and the next two grow with the dilution of G, since most of a move is then noise
_LONGEST_MOVE, _LONGEST_DIRECTION = (
    0.1,
    3.0,
)  # by the second, a smaller eta also tames the penalty, which grows as 1/eta
_ADAPTATION, _DECAY = 0.1, 0.1  # how fast eta follows the agreement of G with the last move, and where it stays
_HELD_RATE = 0.2  # of the running mean that stands for the gradient along held variables
_MARGIN_OF_PATH, _MARGIN_OF_ETA = 0.1, 0.02  # the second keeps a wide margin from leaving no feasible point
_LEAST_MARGIN = 1e-9  # so that an approach from outside ends inside
_CUSHION_FALL = 0.5  # in a window, of the margin that is added for each violation seen at a review
_CUSHION_OF_ETA, _WIDEST_CUSHION = 0.5, 5e-3  # where the cushion is itself the trouble, eta falls and takes it along
_UNSEEN = 1e-4  # a row that is farther outside is better met by joining the game than by a wider margin
_CEILING_GROWTH, _CEILING_SHRINK = 1.2, 0.7
_HEADWAY = 0.7  # factor by which the violation must fall in a window


@disposable
@dataclass(frozen=True)
class Tuning:
    """What a review sets for the next window."""

    ceiling: float = _LARGEST_ETA
    cushion: float = _LEAST_MARGIN  # the least margin
    least: float = np.inf  # `AugmentedLagrangian.least` of the window before


@disposable
@dataclass(frozen=True, eq=False)
class AugmentedLagrangian:
    """The multipliers, and the running estimates that take the units out of the problem."""

    multipliers: Array  # in the units of f and c
    slopes: Array  # of each output; 0 or None where none has been seen
    held: Array  # a running mean of G, for the control variate
    travel: Array  # the length of each variable's path in this window
    crowding: Array  # by how much the rows that push add up, the noise of their slopes included
    path: Array  # the mean length of a move
    last: Array  # the largest row at the last step
    least: Array  # the smallest of those in this window
    tuning: Tuning = Tuning()

    @classmethod
    def begin(cls, settings: StepSettings, rows: int) -> "AugmentedLagrangian":
        place = settings.backend.asarray
        vectors = place(np.zeros(rows)), None, place(np.zeros(settings.dimension)), place(np.zeros(settings.dimension))
        return cls(*vectors, crowding=place(1.0), path=place(0.0), last=place(np.inf), least=place(np.inf))

    def played(
        self, primal: PrimalState, probed: Probed, settings: StepSettings
    ) -> tuple["AugmentedLagrangian", PrimalStep, Callable[[], DualReport]]:
        # With d far above q, the last move is mostly noise too, and even a straight descent agrees only faintly.
        faintness = max(settings.dilution / 2, 1.0)
        xp, scales, values = settings.xp, settings.scales, constraints_of(probed.outputs)[0, :]
        rises = finite_or_zero(probed.outputs[1:, :] - probed.outputs[0, :])
        slopes = self._slopes(_sums_of_squares(rises) / (probed.count * settings.reach**2), settings)
        units = either(slopes > 0, slopes, 1.0)
        f_unit, row_units = objective_of(units), constraints_of(units)
        eta = xp.where(primal.eta > 0, primal.eta, _FIRST_ETA / faintness)
        if "eta_w" in settings.options:  # it must be free to fall, or the point could not settle inside the limits
            eta = xp.minimum(eta, settings.options["eta_w"] / settings.scale**2 * f_unit)

        path = self.path + _SLOPE_RATE * (settings.length(primal.last_move / scales) - self.path)
        margin = at_least(xp.minimum(_MARGIN_OF_PATH * path, _MARGIN_OF_ETA * eta), self.tuning.cushion)
        scaled, prices = values / row_units, f_unit / row_units
        rows, shifts = at_most(scaled + margin, _FARTHEST), self.multipliers / prices
        pushing = xp.astype(shifts + _STIFFNESS / (eta * self.crowding) * rows > 0, xp.float64)
        crowding = self._crowding(_of_rows(rises, pushing / row_units), pushing @ pushing, probed, settings)
        push = _STIFFNESS / (eta * crowding) * rows  # S1

        # The bounds keep the gradient along a held variable from vanishing, and with it G's noise. So subtract it.
        free = settings.free_at(primal.w)
        known = self.held - free(self.held)
        heights = objective_of(rises) + _of_rows(rises, at_least(shifts + push, 0.0) * prices)
        gradient = known + settings.gradient(heights - probed.moves @ known, probed)
        z = update.momentum(primal.z, gradient, settings.momentum)
        longest = at_most(_LONGEST_MOVE / eta, _LONGEST_DIRECTION) * settings.dilution
        brake = at_most(longest * f_unit / (settings.length(free(z) * scales) + TINY), 1.0)
        move = -(brake * eta / f_unit) * scales * (scales * z)  # S2
        shifts = at_most(at_least(shifts + _DUAL_SHARE * settings.options["a"] * brake * push, 0.0), _DEAREST)  # S3

        agreement = settings.agreement(free(gradient) * scales, primal.last_move / scales)
        factor = xp.where(
            agreement == 0, 1.0, xp.exp(_ADAPTATION * faintness**0.5 * (agreement - _DECAY / faintness))
        )  # 0 where w cannot move
        rate = _HELD_RATE * min(1.0, 2 * settings.options["q"] / settings.dimension)
        multipliers, held = shifts * prices, self.held + rate * (gradient - self.held)
        last, travel = largest_of_lines(scaled), self.travel + abs(primal.last_move)
        return (
            AugmentedLagrangian(
                multipliers, slopes, held, travel, crowding, path, last, xp.minimum(self.least, last), self.tuning
            ),
            PrimalStep(gradient, z, at_most(eta * factor, self.tuning.ceiling), move),
            partial(_dual_report, shifts, multipliers, values + 0.0),  # a copy lets go of the probes' values
        )

    def _slopes(self, squares: Array, settings: StepSettings) -> Array:
        """The root mean square of a rise, over the probes' length, is the length of the gradient."""
        if self.slopes is not None:
            before = self.slopes * self.slopes
            squares = either(before > 0, before + _SLOPE_RATE * (squares - before), squares)
        return settings.xp.sqrt(squares)

    def _crowding(self, rises: Array, pushing: Array, probed: Probed, settings: StepSettings) -> Array:
        """`rises` are those of the sum of the rows that push. Rows that are parallel push as one stiffer row."""
        pushing = at_least(pushing, 1.0)
        overlap = (rises @ rises) / (probed.count * settings.reach**2 * pushing)
        return settings.xp.maximum(at_least(overlap, 1.0) + pushing / probed.count, _CROWDING_FALL * self.crowding)

    def readings(self) -> dict[str, Array]:
        """What `reviewed` needs on the host."""
        return {
            "travel": self.travel,
            "last": self.last,
            "least": self.least,
            "path": self.path,
            "slope": objective_of(self.slopes),
        }

    def reviewed(self, seen: dict[str, Floats], unseen: float, settings: StepSettings) -> "AugmentedLagrangian":
        """Aim inside by as much as w is outside. After a window without headway, stiffen the penalty too.

        `unseen` is the largest of the rows that are not in the game.
        """
        last, least, eta, ceiling = (
            max(float(seen["last"]), min(unseen, _UNSEEN)),
            float(seen["least"]),
            float(seen["eta"]),
            self.tuning.ceiling,
        )
        cushion = _CUSHION_FALL * self.tuning.cushion + max(last, 0.0)
        cushion = max(min(cushion, _CUSHION_OF_ETA * eta, _WIDEST_CUSHION), _LEAST_MARGIN)
        if least <= 0:
            ceiling = min(ceiling * _CEILING_GROWTH, _LARGEST_ETA * settings.dilution)
        elif least > max(float(seen["path"]), _HEADWAY * self.tuning.least):
            ceiling = max(_CEILING_SHRINK * min(ceiling, eta), _LEAST_MARGIN)
        return replace(
            self, travel=0 * self.travel, least=settings.backend.asarray(np.inf), tuning=Tuning(ceiling, cushion, least)
        )

    def with_rows(self, kept: Indices, added: int, settings: StepSettings) -> "AugmentedLagrangian":
        xp, new = settings.xp, settings.backend.asarray(np.zeros(added))
        multipliers, slopes = pick(self.multipliers, kept), pick(self.slopes, objective_and_rows(kept))
        return replace(self, multipliers=xp.concat([multipliers, new]), slopes=xp.concat([slopes, new]))


def _dual_report(shifts: Array, multipliers: Array, values: Array) -> DualReport:
    xp = namespace(values)
    return DualReport(shifts / (xp.sum(shifts) + TINY), multipliers, xp.sum(estimates.squared_violation(values)))


def _sums_of_squares(rises: Array) -> Array:
    if isinstance(rises, np.ndarray):
        return np.einsum("kj,kj->j", rises, rises)  # without a second matrix
    return namespace(rises).sum(rises * rises, axis=0)


def _of_rows(rises: Array, weights: Array) -> Array:
    """The weighted sum of the rows' rises. A device would first copy a slice of the matrix."""
    if isinstance(rises, np.ndarray):
        return constraints_of(rises) @ weights
    return rises @ join_outputs(namespace(rises).zeros_like(rises[0, :1]), weights)
