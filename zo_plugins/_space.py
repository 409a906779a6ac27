"""The search space: bounds, lattices and categories, and the map between the user's values and our coordinates."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from ._backend import Floats, Mask
from ._plain import stored

# A box more than this many times wider than a variable's size says little about its scale.
_WIDEST_USEFUL_BOX = 100.0


@stored
@dataclass(frozen=True, eq=False)
class Space:
    """Methods move in coordinates x; the user sees `offset + factor * x`, or its exponential where `log` is set."""

    low: Floats  # bounds of the user's values
    high: Floats
    step: Floats  # spacing of the allowed values; 0 for a continuous variable
    log: Mask
    categorical: Mask
    offset: Floats
    factor: Floats

    @classmethod
    def build(
        cls, low: Any, high: Any, *, step: Any = 0.0, log: Any = False, categorical: Any = False, unit_box: bool = False
    ) -> "Space":
        low, high = np.array(low, float), np.array(high, float)
        step, log, categorical = (np.broadcast_to(v, low.shape).copy() for v in (step, log, categorical))
        start, stop = _logged(low, log), _logged(high, log)
        boxed = np.isfinite(start) & np.isfinite(stop) & (stop > start) & unit_box
        offset, factor = np.where(boxed, start, 0.0), np.where(boxed, stop - start, 1.0)
        return cls(low, high, step.astype(float), log, categorical, offset, factor)

    @property
    def dimension(self) -> int:
        return len(self.low)

    @cached_property
    def lower(self) -> Floats:
        return self.coordinates(self.low)

    @cached_property
    def upper(self) -> Floats:
        return self.coordinates(self.high)

    @cached_property
    def boxed(self) -> Mask:
        finite: Mask = np.isfinite(self.lower) & np.isfinite(self.upper)
        return finite

    @cached_property
    def discrete(self) -> Mask:
        return (self.step > 0) & (self.high > self.low)

    @cached_property
    def continuous(self) -> Mask:
        return ~self.discrete & (self.high > self.low)

    @cached_property
    def ordered(self) -> Mask:
        """The variables along which a slope means something."""
        return (self.high > self.low) & ~self.categorical

    @cached_property
    def has_lattice(self) -> bool:
        return bool(self.discrete.any())

    def coordinates(self, values: Floats) -> Floats:
        return (_logged(values, self.log) - self.offset) / self.factor

    def values(self, x: Floats) -> Floats:
        """The user's values at `x`: inside the bounds and on the lattice, whatever the rounding."""
        values = self._unrounded(x)
        if self.has_lattice:
            origin, step = np.where(np.isfinite(self.low), self.low, 0.0), np.where(self.step > 0, self.step, 1.0)
            values = np.where(self.step > 0, origin + step * np.round((values - origin) / step), values)
        return np.minimum(np.maximum(values, self.low), self.high)

    def _unrounded(self, x: Floats) -> Floats:
        values = self.offset + self.factor * x
        return np.exp(values, out=values, where=self.log) if self.log.any() else values

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def held(self, x: Floats, gradient: Floats) -> Mask:
        """The variables that a bound keeps from moving downhill."""
        blocked: Mask = ((x <= self.lower) & (gradient > 0)) | ((x >= self.upper) & (gradient < 0))
        return blocked

    def snap(self, x: Floats) -> Floats:
        """The nearest point that may be evaluated."""
        x = self.clip(x)
        return np.where(self.discrete, self.coordinates(self.values(x)), x) if self.has_lattice else x

    def locate(self, values: Floats) -> tuple[Floats, bool]:
        """The coordinates nearest to the user's `values`, and whether those are within bounds and on the lattice."""
        inside = np.clip(values, self.low, self.high)
        x = self.snap(self.coordinates(inside))
        off_lattice = (self.step > 0) & (np.abs(self.values(x) - values) > 1e-8 * self.step)
        return x, bool((inside == values).all() and not off_lattice.any())

    def shifted(self, x: Floats, steps: float) -> Floats:
        """`x` with every discrete variable moved by that many places, as far as its bounds allow."""
        moved = np.clip(self.values(x) + steps * self.step, self.low, self.high)
        return self.snap(np.where(self.discrete, self.coordinates(moved), x))

    def spacing(self, x: Floats) -> Floats:
        """Distance to the next allowed value; 0 for continuous variables."""
        if not self.has_lattice:
            return np.zeros(self.dimension)
        return np.maximum(self.shifted(x, 1) - x, x - self.shifted(x, -1))

    def size(self, x: Floats) -> Floats:
        """The magnitude of each value, in coordinates: rounding errors are proportional to it."""
        return np.abs(x + self.offset / self.factor) + self.log

    def typical(self, x: Floats) -> Floats:
        """A first guess at how far each variable may have to move from `x`."""
        size = self.size(x)
        width = np.minimum(self.upper - self.lower, _WIDEST_USEFUL_BOX * np.maximum(size, 1 / self.factor))
        guess = np.maximum(np.where(self.boxed, width, size), 4 * self.spacing(x) * ~self.boxed)
        return np.where(guess > 0, guess, 1.0)

    def scale(self, x: Floats, typical: Floats) -> Floats:
        """`typical`, grown where `x` has outgrown it."""
        return np.maximum(typical, np.minimum(self.size(x), self.upper - self.lower))

    def middle(self) -> Floats:
        lower, upper = (np.where(self.boxed, bound, 0.0) for bound in (self.lower, self.upper))
        return self.snap((lower + upper) / 2)

    def anywhere(self, near: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
        """A uniform draw from the box; a variable without one is drawn around `near`."""
        half = np.where(self.discrete & ~self.log, self.step / self.factor / 2, 0.0)
        lower, upper = (np.where(self.boxed, bound, 0.0) for bound in (self.lower - half, self.upper + half))
        return self.snap(np.where(self.boxed, rng.uniform(lower, upper), self.around(near, 2 * scale, rng)))

    def around(self, x: Floats, spread: Floats, rng: np.random.Generator) -> Floats:
        """A Gaussian neighbour of `x` with the same categories."""
        move = spread * rng.standard_normal(self.dimension) * self.ordered
        return self.snap(np.where((x + move < self.lower) | (x + move > self.upper), x - move, x + move))


def _logged(values: Floats, log: Mask) -> Floats:
    if not log.any():
        return values
    with np.errstate(divide="ignore"):
        return np.log(values, out=np.array(values, float), where=log)


def read_problem_space(x0: Any, bounds: Any, integrality: Any) -> tuple[Space, Floats]:
    """Check SciPy-style arguments, and return their space and the start within it."""
    try:
        start = np.atleast_1d(np.array(x0, dtype=float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"x0 must be a vector of real numbers: {error}") from error
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a non-empty 1-D vector, but it has shape {start.shape}.")
    if not np.isfinite(start).all():
        where = np.flatnonzero(~np.isfinite(start))[0]
        raise ValueError(f"x0 must be finite, but x0[{where}] is {start[where]}.")
    low, high = _read_bounds(bounds, len(start))
    whole = _per_variable(False if integrality is None else integrality, len(start), "integrality") != 0
    if ((start < low) | (start > high)).any():
        warnings.warn("x0 lies outside the bounds and was clipped to them.", stacklevel=4)
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    if (low > high).any():
        raise ValueError(f"The bounds of integer variable {np.flatnonzero(low > high)[0]} contain no integer.")
    space = Space.build(low, high, step=whole.astype(float))
    return space, space.snap(start)


def _read_bounds(bounds: Any, dimension: int) -> tuple[Floats, Floats]:
    if bounds is None:
        bounds = Bounds()
    if isinstance(bounds, Bounds):
        low, high = (_per_variable(side, dimension, "bounds") for side in (bounds.lb, bounds.ub))
    else:
        pairs = list(bounds)
        if len(pairs) != dimension or any(np.shape(pair) != (2,) for pair in pairs):
            raise ValueError(f"bounds must be a Bounds, or one (low, high) pair for each of the {dimension} variables.")
        low = np.array([-np.inf if a is None else a for a, _ in pairs], float)
        high = np.array([np.inf if b is None else b for _, b in pairs], float)
    bad = ~(low <= high) | (low == np.inf) | (high == -np.inf)
    if bad.any():
        i = np.flatnonzero(bad)[0]
        raise ValueError(f"The bounds of variable {i} are crossed or not numbers: lower {low[i]}, upper {high[i]}.")
    return low, high


def _per_variable(values: Any, dimension: int, name: str) -> Floats:
    array = np.array(values, float)
    if array.ndim > 1 or array.size not in (1, dimension):
        raise ValueError(f"{name} has shape {array.shape}, but x0 has {dimension} variables.")
    return np.broadcast_to(array, dimension).copy()
