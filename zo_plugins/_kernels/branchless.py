"""Branch-free array operations. An `if` on a device value would force a synchronization with the host."""

import math
from typing import Any

import numpy as np
from array_api_compat import device, is_torch_array

from .._backend import Array, Backend, Floats, clipped, namespace

_FIXED_POINT = 2.0**62


def at_least(values: Array, floor: float) -> Array:
    return clipped(values, floor)


def at_most(values: Array, ceiling: float) -> Array:
    return clipped(values, None, ceiling)


def blend(old: Array, new: Array, share: float) -> Array:
    """Return `old` moved by `share` of the way to `new`."""
    return old.lerp(new, share) if is_torch_array(old) else old + share * (new - old)


def plus(base: Array, factor: float, term: Array) -> Array:
    """Return `base + factor * term`, which is one operation in torch."""
    return base.add(term, alpha=factor) if is_torch_array(base) else base + factor * term


def running_sums(terms: Array, bound: Array | float) -> Array:
    """Return the cumulative sums, none of whose sizes exceeds `bound`.

    A GPU adds them up in an order that varies. In fixed point no order can matter, so that a seed repeats a run.
    """
    if isinstance(terms, np.ndarray):
        return np.cumsum(terms)
    xp, unit = namespace(terms), bound / _FIXED_POINT
    return xp.astype(xp.cumulative_sum(xp.astype(terms / unit, xp.int64)), xp.float64) * unit


def surely(condition: Array) -> bool:
    """Whether `condition` is all true and on the host. Always False on a device, where checking would synchronize."""
    return isinstance(condition, np.ndarray | np.generic) and int(np.count_nonzero(condition)) == condition.size


def either(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """Return `where(condition, chosen, otherwise)`, with a fast path for an all-true condition on the host."""
    return chosen if surely(condition) else namespace(condition).where(condition, chosen, otherwise)


def gather(vector: Array, positions: Array) -> Array:
    """Return the entries at `positions`, none of which is negative."""
    return vector[positions] if is_torch_array(vector) else namespace(vector).take(vector, positions)


def line(array: Array, position: Array) -> Array:
    """Return a copy of `array[position]`, where `position` may be a scalar on the device."""
    if isinstance(array, np.ndarray):
        return array[position].copy()
    xp = namespace(array)
    if is_torch_array(array):  # the standard's `take` would first look for negative positions
        return array.index_select(0, position)[0]
    return xp.take(array, xp.reshape(position, (1,)), axis=0)[0, ...]


def row_maxima(rows: Array) -> Array:
    """Return the maximum along the last axis: -inf for an empty row, and NaN for a row that contains one."""
    if isinstance(rows, np.ndarray):
        return np.maximum.reduce(rows, axis=-1, initial=-np.inf)
    xp = namespace(rows)
    return (
        xp.max(rows, axis=-1)
        if rows.shape[-1]
        else xp.full(rows.shape[:-1], -math.inf, dtype=rows.dtype, device=device(rows))
    )


def downloaded(backend: Backend, arrays: dict[str, Any]) -> dict[str, Floats]:
    """Copy the arrays to the host as floats, in a single transfer."""
    xp, shapes = backend.xp, [np.shape(a) if isinstance(a, float) else tuple(a.shape) for a in arrays.values()]
    flat = backend.host(xp.concat([xp.reshape(backend.asarray(array), (-1,)) for array in arrays.values()]))
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return {name: part.reshape(shape) for name, part, shape in zip(arrays, parts, shapes, strict=True)}
