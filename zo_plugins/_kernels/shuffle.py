"""A shuffled order of m rows that needs no memory."""

import math

from .._backend import Array

MAX_ROWS = 2 * 10**9  # position times stride must fit in an int64

_GOLDEN = (math.sqrt(5) - 1) / 2


def shuffled(positions: Array, m: int) -> Array:
    """The rows at `positions` of a cycle that visits each of the m rows once.

    A stride near the golden section spreads every stretch of the cycle evenly, which suits constraints on a grid.
    """
    stride = round(m * _GOLDEN)
    while math.gcd(stride, m) != 1:
        stride += 1
    return positions % m * stride % m
