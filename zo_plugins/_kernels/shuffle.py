"""A shuffled order of m rows that needs no memory."""

import math
from functools import lru_cache
from itertools import count

from .._backend import Array

MAX_ROWS = 2 * 10**9  # position times stride must fit in an int64

_SIGN_BIT = 63
_GOLDEN = (math.sqrt(5) - 1) / 2


def shuffled(positions: Array, m: int) -> Array:
    """The rows at `positions` of a cycle that visits each of the m rows once.

    A stride near the golden section spreads every stretch of the cycle evenly, which suits constraints on a grid.
    """
    return positions % m * _stride(m) % m


@lru_cache
def _stride(m: int) -> int:
    return next(stride for stride in count(round(m * _GOLDEN)) if math.gcd(stride, m) == 1)


def shuffled_from(start: int, first_rows: Array, m: int) -> Array:
    """The rows of the cycle from position `start`, given as many of its first rows. It spares the slow divisions."""
    rows = first_rows + (shuffled(start, m) - m)
    return rows + ((rows >> _SIGN_BIT) & m)
