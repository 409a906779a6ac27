"""The search space: bounds, integer grids and categories, and the map between the user's values and our coordinates."""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Backend, Floats, Indices, Mask, clipped, namespace
from .._storage import durable

# A box more than this many times wider than a variable's size says little about its scale.
_WIDEST_USEFUL_BOX = 100.0
_LEAST_LATTICE_SCALE = 4  # levels: an unbounded integer must be able to move by a quarter of its scale
_ON_GRID = 1e-8  # of a step: a value this close to an allowed one differs by rounding alone
_AS_GOOD_AS_ZERO = 1e-40  # no unit makes a quantity so small, and the square of such a scale could underflow
_HELD_AT_ZERO = 1e-9  # in scaled units: ten times the margin by which steps aim inside the constraints
_UNBOXED_SPREAD = 2  # scales: the standard deviation that stands in for a missing box
_FARTHEST_OFFSET = 1e6  # times the smallest value in a range, or 1
_ENORMOUS = 1e150  # the square of a wider range would overflow

LEAST_POSITIVE = 1e-300  # on a log scale, this lower bound stands for none
MOST_PLACES = 10**15  # steps from zero, up to which floats tell neighbouring values apart


def check_places(count: float, name: str) -> None:
    if count > MOST_PLACES:
        raise ValueError(
            f"The range of variable {name} reaches {count:.3g} steps from zero, but only {MOST_PLACES:.0e} can be told "
            "apart. Narrow the range, or search a smaller number and scale it."
        )


class Move(NamedTuple):
    """One discrete variable's change."""

    variable: int
    coordinate: float


_ROUND_DIGITS = 4


@durable("space")
@dataclass(frozen=True, eq=False)
class Space:
    """The search space. Methods move in coordinates x; the user sees `offset + factor * x`, or its exp where `log`."""

    low: Floats  # bounds of the user's values
    high: Floats
    step: Floats  # spacing of the allowed values; 0 for a continuous variable
    log: Mask
    categorical: Mask
    offset: Floats
    factor: Floats
    levels: dict[int, Floats] = field(default_factory=dict)  # a catalogue's values, whose least gap is its `step`

    @classmethod
    def build(
        cls, low: Any, high: Any, *, step: Any = 0.0, log: Any = False, categorical: Any = False, unit_box: bool = False
    ) -> "Space":
        low, high = np.array(low, float), np.array(high, float)
        step, log, categorical = (np.broadcast_to(v, low.shape).copy() for v in (step, log, categorical))
        # Enormous bounds are treated as infinite.
        far = np.where(step > 0, MOST_PLACES * step, np.where(log, np.inf, _ENORMOUS))
        low, high = np.where(low < -far, -np.inf, low), np.where(high > far, np.inf, high)
        start, stop = _logged(low, log), _logged(high, log)
        # Measured from a far lower bound, values near zero would lose their digits.
        exact = np.where(
            log, low > LEAST_POSITIVE, low >= -_FARTHEST_OFFSET * np.maximum(np.abs(np.clip(0.0, low, high)), 1.0)
        )
        boxed = np.isfinite(start) & np.isfinite(stop) & (stop > start) & exact & unit_box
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
        return finite & ~(self.log & (self.low <= LEAST_POSITIVE))

    @cached_property
    def discrete(self) -> Mask:
        return (self.step > 0) & (self.high > self.low)

    @cached_property
    def continuous(self) -> Mask:
        return ~self.discrete & (self.high > self.low)

    @cached_property
    def ordered(self) -> Mask:
        """The variables for which a derivative is meaningful: neither fixed nor categorical."""
        return (self.high > self.low) & ~self.categorical

    @cached_property
    def has_discrete(self) -> bool:
        return bool(self.discrete.any())

    @cached_property
    def places(self) -> float:
        """The number of combinations of the discrete variables' levels."""
        counts = np.round((self.high - self.low) / np.where(self.discrete, self.step, 1.0)) + 1
        return math.prod(
            float(len(self.levels[i]) if i in self.levels else counts[i])
            for i in np.flatnonzero(self.discrete).tolist()
        )

    @cached_property
    def binary(self) -> Mask:
        """The variables with two values."""
        bounded = np.where(self.boxed, self.lower, 0.0)
        return self.discrete & self.boxed & (self.shifted(bounded, 1) >= self.upper)

    def zeroed(self, x: Floats, scales: Floats) -> Floats:
        """Round near-zero continuous variables to 0: a binary variable may pin one there, and solvers miss exact 0."""
        if not self.binary.any():
            return x
        zero = -self.offset / self.factor
        return np.where(self.continuous & ~self.log & (np.abs(x - zero) < _HELD_AT_ZERO * scales), zero, x)

    def coordinates(self, values: Floats) -> Floats:
        return (_logged(values, self.log) - self.offset) / self.factor

    def values(self, x: Floats) -> Floats:
        """Return the user's values at `x`, within the bounds and on the integer grid despite rounding error."""
        values = self._unrounded(x)
        if self.has_discrete:
            origin, step = np.where(np.isfinite(self.low), self.low, 0.0), np.where(self.step > 0, self.step, 1.0)
            values = np.where(self.step > 0, origin + step * np.round((values - origin) / step), values)
            for i, levels in self.levels.items():
                values[..., i] = levels[self._places(x, i)]
        return np.minimum(np.maximum(values, self.low), self.high)

    def values_on(self, backend: Backend) -> Callable[[Array], Array]:
        """Return a version of `values` for points on the backend. The space must have no discrete variables."""
        if not (self.log.any() or self.offset.any() or (self.factor != 1).any()):
            return partial(operator.add, 0.0)
        vectors = map(backend.asarray, (self.offset, self.factor, self.low, self.high))
        return partial(_continuous_values, backend.asarray(1.0 * self.log) if self.log.any() else None, *vectors)

    def _places(self, x: Floats, variable: int) -> Indices:
        """Return the index of the nearest value in the variable's catalogue, for each point."""
        return np.searchsorted(self._midpoints[variable], x[..., variable])

    @cached_property
    def _midpoints(self) -> dict[int, Floats]:
        spots = {i: np.log(levels) if self.log[i] else levels for i, levels in self.levels.items()}
        return {i: ((spot[1:] + spot[:-1]) / 2 - self.offset[i]) / self.factor[i] for i, spot in spots.items()}

    def _unrounded(self, x: Floats) -> Floats:
        if self._is_identity:
            return x
        values = self.offset + self.factor * x
        return np.exp(values, out=values, where=self.log) if self.log.any() else values

    @cached_property
    def _is_identity(self) -> bool:
        return not (self.offset.any() or self.log.any() or (self.factor != 1).any())

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def held(self, x: Floats, gradient: Floats) -> Mask:
        """Return a mask of the variables that a bound keeps from moving downhill."""
        blocked: Mask = ((x <= self.lower) & (gradient > 0)) | ((x >= self.upper) & (gradient < 0))
        return blocked

    def snap(self, x: Floats) -> Floats:
        """Return the nearest point within the bounds and on the integer grid."""
        x = self.clip(x)
        return np.where(self.discrete, self.coordinates(self.values(x)), x) if self.has_discrete else x

    def locate(self, values: Floats) -> tuple[Floats, bool]:
        """Return the coordinates nearest to the user's `values`, and whether `values` is in bounds and on the grid."""
        inside = np.clip(values, self.low, self.high)
        x = self.snap(self.coordinates(inside))
        off_grid = (self.step > 0) & (np.abs(self.values(x) - values) > _ON_GRID * self.step)
        return x, bool((inside == values).all() and not off_grid.any())

    def shifted(self, x: Floats, steps: float) -> Floats:
        """Return `x` with every discrete variable moved by `steps` levels, as far as its bounds allow."""
        moved = np.clip(self.values(x) + steps * self.step, self.low, self.high)
        for i, levels in self.levels.items():
            moved[..., i] = levels[np.clip(self._places(x, i) + int(steps), 0, len(levels) - 1)]
        return self.snap(np.where(self.discrete, self.coordinates(moved), x))

    def moves(self, x: Floats, variables: Mask, places: Iterable[int]) -> list[Move]:
        """List the moves of the discrete `variables`: by each level count in `places`, or to any other category."""
        found: dict[Move, None] = {}
        now = self.values(x)
        for side in (self.shifted(x, count) for count in places):
            found |= {
                Move(int(i), float(side[i])): None for i in np.flatnonzero(variables & self.ordered & (side != x))
            }
        for i in np.flatnonzero(variables & self.categorical):
            choices = np.setdiff1d(np.arange(self.low[i], self.high[i] + 1), now[i])
            found |= {Move(int(i), float(each)): None for each in (choices - self.offset[i]) / self.factor[i]}
        return list(found)

    def moves_beyond(self, x: Floats, variables: Mask, distances: Floats) -> list[Move]:
        """List moves to the first level at least `distances` away, for the `variables` whose next level is nearer."""
        found = []
        for sign in (1, -1):
            side = self.snap(x + sign * distances)
            side = np.where(np.abs(side - x) < distances, self.shifted(side, sign), side)
            near = variables & (np.abs(self.shifted(x, sign) - x) < distances) & (side != x)
            found += [Move(int(i), float(side[i])) for i in np.flatnonzero(near)]
        return found

    def moved(self, x: Floats, moves: Iterable[Move]) -> Floats:
        x = x.copy()
        for variable, coordinate in moves:
            x[variable] = coordinate
        return self.snap(x)

    def is_same(self, other: "Space") -> bool:
        """Whether a space with the same kinds of variables also has the same values."""
        mine, theirs = ([each.low, each.high, each.step, *each.levels.values()] for each in (self, other))
        return len(mine) == len(theirs) and all(map(np.array_equal, mine, theirs))

    def with_coordinate(self, x: Floats, variable: int, coordinate: float) -> Floats:
        return self.moved(x, [Move(variable, coordinate)])

    def spacing(self, x: Floats) -> Floats:
        """Return the distance to the next level, in coordinates; 0 for continuous variables."""
        if not self.has_discrete:
            return np.zeros(self.dimension)
        return np.maximum(self.shifted(x, 1) - x, x - self.shifted(x, -1))

    def size(self, x: Floats) -> Floats:
        """Return each value's magnitude in coordinates, to which its rounding error is proportional."""
        return np.abs(x + self.offset / self.factor) + self.log

    def guess_scales(self, x: Floats) -> Floats:
        """Return a first guess at how far each variable may have to move from `x`, in coordinates."""
        size = self.size(x)
        width = np.minimum(self.upper - self.lower, _WIDEST_USEFUL_BOX * np.maximum(size, 1 / self.factor))
        guess = np.maximum(np.where(self.boxed, width, size), _LEAST_LATTICE_SCALE * self.spacing(x) * ~self.boxed)
        return np.where(guess > np.where(self.boxed, 0.0, _AS_GOOD_AS_ZERO), guess, 1.0)

    def scales_at(self, x: Floats, scales: Floats) -> Floats:
        """Return `scales`, raised to the magnitude of `x` where that is larger, up to the width of the box."""
        return np.maximum(scales, np.minimum(self.size(x), self.upper - self.lower))

    def middle(self) -> Floats:
        lower, upper = (np.where(self.boxed, bound, 0.0) for bound in (self.lower, self.upper))
        return self.snap((lower + upper) / 2)

    def anywhere(self, near: Floats, scale: Floats, rng: np.random.Generator) -> Floats:
        """Draw a uniform point in the box for each row of `near`. Unbounded variables are drawn around `near`."""
        half = np.where(self.discrete & ~self.log, self.step / self.factor / 2, 0.0)
        lower, upper = (np.where(self.boxed, bound, 0.0) for bound in (self.lower - half, self.upper + half))
        uniform = rng.uniform(lower, upper, near.shape)
        return self.snap(np.where(self.boxed, uniform, self.around(near, _UNBOXED_SPREAD * scale, rng)))

    def may_lie_on_a_step(self, x: Floats) -> bool:
        """Whether every continuous variable has a round value, as a start often has."""
        return bool(self.continuous.any() and _is_round(self.values(x))[self.continuous].all())

    def beside(self, x: Floats, spread: Floats, rng: np.random.Generator) -> Floats:
        """Draw a replication of `x`. If it can, it moves no variable that is on a bound or has a round value.

        Simulators often have a step there, which would pass for noise.
        """
        inner = spread * (self.lower < x) * (x < self.upper)
        choices = inner * ~_is_round(self.values(x)), inner, spread
        return self.around(x, next((each for each in choices if np.any(each)), spread), rng)

    def around(self, x: Floats, spread: Floats, rng: np.random.Generator) -> Floats:
        """Draw a Gaussian neighbour of `x` with the same categories."""
        move = spread * rng.standard_normal(x.shape) * self.ordered
        return self.snap(np.where((x + move < self.lower) | (x + move > self.upper), x - move, x + move))


def _is_round(values: Floats) -> Mask:
    """Return which values have so few digits that a person or a rounding has chosen them."""
    with np.errstate(all="ignore"):
        digits = values / 10 ** (np.floor(np.log10(np.abs(values))) + 1 - _ROUND_DIGITS)
        found: Mask = (values == 0) | (np.abs(digits - np.round(digits)) < 1e-11)
    return found


def _continuous_values(log: Array | None, offset: Array, factor: Array, low: Array, high: Array, x: Array) -> Array:
    xp, values = namespace(x), offset + factor * x
    return clipped(values if log is None else xp.where(log > 0, xp.exp(log * values), values), low, high)


def _logged(values: Floats, log: Mask) -> Floats:
    if not log.any():
        return values
    with np.errstate(divide="ignore"):
        return np.log(values, out=np.array(values, float), where=log)
