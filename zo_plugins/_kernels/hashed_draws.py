"""Random numbers as a hash of their position, so that a new seed needs no generator's state to be set up."""

import math
from typing import Any

from .._backend import Array, namespace

# The constants of SplitMix64.
_STRIDE = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31

_FLOAT_BITS = 53


def uniforms(positions: Array, key: int) -> Array:
    """The numbers in [0, 1) at these `positions` (uint64) of the stream that starts at a 64-bit `key`."""
    xp, bits = namespace(positions), positions * _STRIDE + key
    for shift, factor in _ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    bits = bits ^ (bits >> _LAST_SHIFT)
    return xp.astype(bits >> (64 - _FLOAT_BITS), xp.float64) * 2.0**-_FLOAT_BITS


def normals(first: Array, second: Array) -> Array:
    """One standard normal for each pair of uniforms, by Box and Muller's transform."""
    xp = namespace(first)
    return xp.sqrt(-2.0 * xp.log1p(-first)) * xp.cos(2 * math.pi * second)


def draws(xp: Any, device: Any, key: int, normal: tuple[int, ...], uniform: int) -> tuple[Array, Array]:
    """As `Backend.draws`."""
    count = math.prod(normal)
    stream = uniforms(xp.arange(2 * count + uniform, dtype=xp.uint64, device=device), key)
    return xp.reshape(normals(stream[:count], stream[count : 2 * count]), normal), stream[2 * count :]
