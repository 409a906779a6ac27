"""Branch-free array operations. An `if` on a device value would force a synchronization with the host."""

import math
from typing import Any

import numpy as np

from .._backend import Array, Backend, Floats, namespace

_ON_HOST = (np.ndarray, np.generic, float)


def at_least(values: Array, floor: float) -> Array:
    if isinstance(values, _ON_HOST):
        return np.maximum(values, floor)
    xp = namespace(values)
    return xp.maximum(values, xp.full_like(values, floor))


def at_most(values: Array, ceiling: float) -> Array:
    if isinstance(values, _ON_HOST):
        return np.minimum(values, ceiling)
    xp = namespace(values)
    return xp.minimum(values, xp.full_like(values, ceiling))


def surely(condition: Array) -> bool:
    """Whether `condition` is all true and on the host. Always False on a device, where checking would synchronize."""
    return isinstance(condition, np.ndarray | np.generic) and int(np.count_nonzero(condition)) == condition.size


def either(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """Return `where(condition, chosen, otherwise)`, with a fast path for an all-true condition on the host."""
    return chosen if surely(condition) else namespace(condition).where(condition, chosen, otherwise)


def line(array: Array, position: Array) -> Array:
    """Return a copy of `array[position]`, where `position` may be a scalar on the device."""
    if isinstance(array, np.ndarray):
        return array[position].copy()
    xp = namespace(array)
    return xp.take(array, xp.reshape(position, (1,)), axis=0)[0, ...]


def row_maxima(rows: Array) -> Array:
    """Return the maximum along the last axis: -inf for an empty row, and NaN for a row that contains one."""
    if isinstance(rows, np.ndarray):
        return np.maximum.reduce(rows, axis=-1, initial=-np.inf)
    xp = namespace(rows)
    return xp.max(rows, axis=-1) if rows.shape[-1] else xp.sum(rows, axis=-1) - math.inf


def downloaded(backend: Backend, arrays: dict[str, Any]) -> dict[str, Floats]:
    """Copy the arrays to the host as floats, in a single transfer."""
    xp, shapes = backend.xp, [np.shape(a) if isinstance(a, float) else tuple(a.shape) for a in arrays.values()]
    flat = backend.host(xp.concat([xp.reshape(backend.asarray(array), (-1,)) for array in arrays.values()]))
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return {name: part.reshape(shape) for name, part, shape in zip(arrays, parts, shapes, strict=True)}
