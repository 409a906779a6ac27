"""The default iteration: the method of multipliers (docs/algorithm.md, equations S1 to S3).

Each constraint is shifted so that its squared penalty has its minimum on the boundary. Lengths are in scaled units, and
each output is divided by its gradient norm.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._backend import TINY, Array, Floats, Indices, clipped, finite_or_zero, like, namespace, pick
from ..._kernels import estimates
from ..._kernels.branchless import at_least, at_most, blend, either, plus, row_maxima
from ..._problem.evaluation import constraints_of, join_outputs, objective_and_rows, objective_of
from ..._storage import disposable
from . import update
from .settings import DualReport, PrimalState, PrimalStep, Probed, StepSettings

_MEAN_RATE = 0.05  # rate of the running means of gradient norms and step lengths: about one window
_CROWDING_FALL = 0.9  # decay per step: the estimate rises at once, but one lucky round must not lower it
_DUAL_SHARE = 0.15  # fraction of `a`: the shifts must move more slowly than w, or the two oscillate
_MAX_VIOLATION = 0.05  # caps a scaled violation, as the next caps a shift: otherwise a constraint that stays
_MAX_SHIFT = 50.0  # violated winds up a multiplier that takes as long to unwind
_FIRST_ETA = 0.02
_LARGEST_ETA = 0.07  # this and the next two grow with `StepSettings.dilution`, since a step is then mostly noise
_LONGEST_MOVE, _LONGEST_DIRECTION = 0.1, 3.0  # the second lets a smaller eta also limit the penalty's 1/eta growth
_ADAPTATION, _DECAY = 0.1, 0.1  # how fast eta follows `agreement`, and the agreement at which it stays constant
_HELD_RATE = 0.2  # rate of the running mean of G, the control variate along active bounds
_MARGIN_OF_PATH, _MARGIN_OF_ETA = 0.1, 0.02  # the second keeps a wide margin from leaving no feasible point
_LEAST_MARGIN = 1e-9  # so that iterates converging from outside end up feasible
_CUSHION_FALL = 0.5  # decay per window of the margin added for violations seen at reviews
_CUSHION_OF_ETA, _WIDEST_CUSHION = 0.5, 5e-3  # caps: a cushion that blocks progress shrinks with eta
_UNSEEN = 1e-4  # a constraint violated by more should join the working set rather than widen the margin
_CEILING_GROWTH, _CEILING_SHRINK = 1.2, 0.7
_PROGRESS = 0.7  # factor by which the violation must fall in a window


@disposable
@dataclass(frozen=True)
class Tuning:
    """The step-size ceiling and the margin floor that a review sets for the next window."""

    ceiling: float = _LARGEST_ETA
    cushion: float = _LEAST_MARGIN  # the smallest margin
    least: float = np.inf  # `AugmentedLagrangian.least` of the previous window


@disposable
@dataclass(frozen=True, eq=False)
class AugmentedLagrangian:
    """The multipliers, and the running estimates that make the iteration independent of units."""

    multipliers: Array  # in the units of f and c
    norms: Array  # gradient norm of each output; 0 or None until one is measured
    held: Array  # a running mean of G, for the control variate
    travel: Array  # the length of each variable's path in this window
    crowding: Array  # how much the active constraints reinforce each other, gradient noise included
    path: Array  # the mean length of a move
    last: Array  # the largest scaled constraint value at the last step
    least: Array  # the minimum of `last` over this window
    tuning: Tuning = Tuning()

    @classmethod
    def begin(cls, settings: StepSettings, count: int) -> "AugmentedLagrangian":
        array = settings.backend.asarray
        vectors = array(np.zeros(count)), None, array(np.zeros(settings.dimension)), array(np.zeros(settings.dimension))
        return cls(*vectors, crowding=array(1.0), path=array(0.0), last=array(np.inf), least=array(np.inf))

    def stepped(
        self, primal: PrimalState, probed: Probed, settings: StepSettings
    ) -> tuple["AugmentedLagrangian", PrimalStep, Callable[[], DualReport]]:
        """Return the next state, the step of w, and a lazy dual report."""
        # With d >> q the last step is mostly noise too, so even a straight descent shows little agreement.
        faintness = max(settings.dilution / 2, 1.0)
        xp, scales, centre = settings.xp, settings.scales, probed.outputs[0, :]
        changes, values = finite_or_zero(probed.outputs[1:, :] - centre), constraints_of(centre)
        norms = self._gradient_norms(_sums_of_squares(changes) / (probed.count * settings.reach**2), settings)
        units = either(norms > 0, norms, settings.one)
        f_unit, c_units = objective_of(units), constraints_of(units)
        eta = primal.eta if self.norms is not None else xp.where(primal.eta > 0, primal.eta, _FIRST_ETA / faintness)
        if "eta_w" in settings.options:  # only a cap: eta must be able to fall, or w could not settle inside
            eta = xp.minimum(eta, settings.options["eta_w"] / settings.scale**2 * f_unit)

        last_move = primal.last_move / scales
        path = blend(self.path, settings.length(last_move), _MEAN_RATE)
        margin = at_least(xp.minimum(_MARGIN_OF_PATH * path, _MARGIN_OF_ETA * eta), self.tuning.cushion)
        scaled, prices = values / c_units, f_unit / c_units
        excess, shifts = at_most(scaled + margin, _MAX_VIOLATION), self.multipliers / prices
        pull = excess / eta  # a step of eta on it removes the violation
        pushing = xp.astype(shifts * self.crowding > -pull, xp.float64)
        crowding = self._crowding(_weighted_sum(changes, pushing / c_units), pushing @ pushing, probed, settings)
        push = pull / crowding  # S1

        # At an active bound the gradient never vanishes, nor does the noise it adds to G. So subtract its mean.
        free = settings.free_at(primal.w)
        known = self.held - free(self.held)
        heights = _weighted_sum(changes, at_least(shifts + push, 0.0) * prices, settings.one)
        gradient = known + settings.gradient(heights - probed.moves @ known, probed)
        z = update.momentum(primal.z, gradient, settings.momentum)
        per_unit = scales / f_unit
        longest = at_most(_LONGEST_DIRECTION * settings.dilution * eta, _LONGEST_MOVE * settings.dilution)
        braked = xp.minimum(longest / (settings.length(free(z) * per_unit) + TINY), eta)  # eta, unless too long
        move = -braked * scales * (per_unit * z)  # S2
        shifts = clipped(plus(shifts, _DUAL_SHARE * settings.options["a"], braked / eta * push), 0.0, _MAX_SHIFT)  # S3

        agreement = settings.agreement(free(gradient) * scales, last_move)
        adapted = eta * xp.exp(_ADAPTATION * faintness**0.5 * (agreement - _DECAY / faintness))
        adapted = xp.where(agreement == 0, eta, adapted)  # w cannot move, which says nothing about eta
        rate = _HELD_RATE * min(1.0, 2 * settings.options["q"] / settings.dimension)
        multipliers, held = shifts * prices, blend(self.held, gradient, rate)
        last, travel = row_maxima(scaled), self.travel + abs(primal.last_move)
        least = xp.minimum(self.least, last)
        after = AugmentedLagrangian(multipliers, norms, held, travel, crowding, path, last, least, self.tuning)
        step = PrimalStep(gradient, z, at_most(adapted, self.tuning.ceiling), move)
        return after, step, partial(_dual_report, shifts, multipliers, values + 0.0)  # copying frees the probes' values

    def _gradient_norms(self, squares: Array, settings: StepSettings) -> Array:
        """Update the gradient norms. Each is the RMS change of an output over the probes, divided by their length."""
        if self.norms is not None:
            before = self.norms * self.norms
            squares = either(before > 0, blend(before, squares, _MEAN_RATE), squares)
        return settings.xp.sqrt(squares)

    def _crowding(self, changes: Array, pushing: Array, probed: Probed, settings: StepSettings) -> Array:
        """Update `crowding` from the changes in the active constraints' sum: parallel ones act as one stiffer one."""
        pushing = at_least(pushing, 1.0)
        overlap = (changes @ changes) / (probed.count * settings.reach**2 * pushing)
        return settings.xp.maximum(at_least(overlap, 1.0) + pushing / probed.count, _CROWDING_FALL * self.crowding)

    def readings(self) -> dict[str, Array]:
        """Return the arrays that `reviewed` needs on the host."""
        arrays = {name: getattr(self, name) for name in ("travel", "last", "least", "path")}
        return arrays | {"f_norm": objective_of(self.norms)}

    def reviewed(self, seen: dict[str, Floats], unseen: float, settings: StepSettings) -> "AugmentedLagrangian":
        """Widen the margin by the current violation. After a window without progress, also stiffen the penalty.

        `unseen` is the largest scaled value found by scanning the indexed constraints.
        """
        last = max(float(seen["last"]), min(unseen, _UNSEEN))
        least, eta = float(seen["least"]), float(seen["eta"])
        ceiling = self.tuning.ceiling
        cushion = _CUSHION_FALL * self.tuning.cushion + max(last, 0.0)
        cushion = max(min(cushion, _CUSHION_OF_ETA * eta, _WIDEST_CUSHION), _LEAST_MARGIN)
        if least <= 0:
            ceiling = min(ceiling * _CEILING_GROWTH, _LARGEST_ETA * settings.dilution)
        elif least > max(float(seen["path"]), _PROGRESS * self.tuning.least):
            ceiling = max(_CEILING_SHRINK * min(ceiling, eta), _LEAST_MARGIN)
        tuning = Tuning(ceiling, cushion, least)
        return replace(self, travel=0 * self.travel, least=settings.backend.asarray(np.inf), tuning=tuning)

    def with_rows(self, sources: Indices, settings: StepSettings) -> "AugmentedLagrangian":
        """Return the state for the constraints at those old positions. One past the last means a new constraint."""
        multipliers, norms = (settings.xp.concat([old, 0 * self.norms[:1]]) for old in (self.multipliers, self.norms))
        return replace(self, multipliers=pick(multipliers, sources), norms=pick(norms, objective_and_rows(sources)))


def _dual_report(shifts: Array, multipliers: Array, values: Array) -> DualReport:
    xp = namespace(values)
    return DualReport(shifts / (xp.sum(shifts) + TINY), multipliers, xp.sum(estimates.squared_violation(values)))


def _sums_of_squares(changes: Array) -> Array:
    if isinstance(changes, np.ndarray):
        return np.einsum("kj,kj->j", changes, changes)  # without a second matrix
    return namespace(changes).sum(changes * changes, axis=0)


def _weighted_sum(changes: Array, weights: Array, of_objective: Array | None = None) -> Array:
    """Return the weighted sum of the constraints' changes, and optionally the objective's."""
    if isinstance(changes, np.ndarray):
        total = constraints_of(changes) @ weights
        return total if of_objective is None else total + of_objective * objective_of(changes)
    first = like(0.0, changes) if of_objective is None else of_objective
    return changes @ join_outputs(first[None], weights)  # a slice of `changes` would be copied
