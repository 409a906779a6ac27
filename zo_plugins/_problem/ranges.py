"""Alternatives to a (low, high) pair of bounds: `LogRange` and `Catalogue`."""

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from .._foreign import is_foreign, to_host
from .space import MOST_PLACES

MOST_PARTS = 100_000  # in a catalogue, unless it is a `range`

_SAME_PART = 1e-13  # a relative difference this small is rounding error


@dataclass(frozen=True)
class LogRange:
    """A positive variable from `low` to `high`, for which ratios matter more than differences."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not (isinstance(self.low, Real) and isinstance(self.high, Real)):
            raise TypeError(f"The ends of a LogRange must be numbers, not {self.low!r} and {self.high!r}.")
        if not self.low > 0:
            raise ValueError(f"A LogRange must stay above 0, which has no logarithm, but its low end is {self.low}.")
        if not self.low <= self.high < math.inf:
            raise ValueError(f"A LogRange needs a finite high end that is not below {self.low}, not {self.high}.")


@dataclass(frozen=True, init=False)
class Catalogue:
    """A variable that takes one of the given values. Numbers are ordered by size; anything else has no order."""

    values: tuple[Any, ...] | range

    def __init__(self, values: Iterable[Any]) -> None:
        values = to_host(values) if is_foreign(values) else values
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"A Catalogue needs a list of values, not {values!r}.")
        parts = values[:: 1 if values.step > 0 else -1] if isinstance(values, range) else _listed(values)
        if not parts:
            raise ValueError("A Catalogue must not be empty.")
        object.__setattr__(self, "values", parts)
        if self.ordered and any(isinstance(end, int) and abs(end) > MOST_PLACES for end in (parts[0], parts[-1])):
            raise ValueError(
                f"The whole numbers in a Catalogue must lie within {MOST_PLACES:.0e} of zero, to stay exact."
            )

    @property
    def ordered(self) -> bool:
        return isinstance(self.values, range) or all(map(_is_number, self.values))


def _listed(values: Iterable[Any]) -> tuple[Any, ...]:
    parts = [part.item() if isinstance(part, np.generic) else part for part in islice(values, MOST_PARTS + 1)]
    if len(parts) > MOST_PARTS:
        raise ValueError(f"A Catalogue takes at most {MOST_PARTS:,} values, unless they are a range.")
    if not all(map(_is_number, parts)):
        return tuple(sorted(parts, key=repr) if isinstance(values, Set) else parts)  # a set's order varies by process
    if not all(map(math.isfinite, parts)):
        raise ValueError("The numbers in a Catalogue must be finite.")
    distinct: list[Any] = []
    for part in sorted(set(parts)):
        # Merge values such as 0.3 and 0.1 + 0.2: the search could not step from one to the other.
        is_close = distinct and math.isclose(part, distinct[-1], rel_tol=_SAME_PART)
        if is_close and not isinstance(part - distinct[-1], int):
            distinct[-1] = min(distinct[-1], part, key=lambda each: len(repr(each)))
        else:
            distinct.append(part)
    return tuple(distinct)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
