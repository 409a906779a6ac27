"""A fixed permutation of m constraint indices, computed without storing it."""

import math
from functools import lru_cache
from itertools import count

from .._backend import Array

MAX_ROWS = 2 * 10**9  # position times stride must fit in an int64

_SIGN_BIT = 63
_GOLDEN = (math.sqrt(5) - 1) / 2


def shuffled(positions: Array, m: int) -> Array:
    """Return the indices at `positions` of a cycle that visits each of the m constraints once.

    A stride near the golden section spreads every stretch of the cycle evenly, which suits constraints on a grid.
    """
    return positions % m * _stride(m) % m


@lru_cache
def _stride(m: int) -> int:
    return next(stride for stride in count(round(m * _GOLDEN)) if math.gcd(stride, m) == 1)


def shuffled_from(start: int, first_rows: Array, m: int) -> Array:
    """Return the n indices of the cycle from position `start`, given its first n. Avoids the slow modulo per entry."""
    rows = first_rows + (shuffled(start, m) - m)
    return rows + ((rows >> _SIGN_BIT) & m)
