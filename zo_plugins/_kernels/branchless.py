"""Decisions made on the device, since an `if` on one of its values would wait for it."""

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
    return -at_least(-values, -ceiling)


def either(condition: Array, chosen: Array, otherwise: Array) -> Array:
    """`where`, for a condition that nearly always holds."""
    if isinstance(condition, _ON_HOST) and condition.all():  # type: ignore[union-attr]
        return chosen  # looking is free on the host
    return namespace(condition).where(condition, chosen, otherwise)


def line(array: Array, position: Array) -> Array:
    """The entry of the first axis at a position that is on the device."""
    xp = namespace(array)
    return xp.take(array, xp.reshape(position, (1,)), axis=0)[0, ...]


def largest_of_lines(rows: Array) -> Array:
    """-inf where a line is empty, and NaN where it has one."""
    xp = namespace(rows)
    return xp.max(rows, axis=-1) if rows.shape[-1] else xp.sum(rows, axis=-1) - math.inf


def downloaded(backend: Backend, arrays: dict[str, Any]) -> dict[str, Floats]:
    """All of them as floats on the host, with one wait."""
    xp, shapes = backend.xp, [np.shape(a) if isinstance(a, float) else tuple(a.shape) for a in arrays.values()]
    flat = backend.host(xp.concat([xp.reshape(backend.asarray(array), (-1,)) for array in arrays.values()]))
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return {name: part.reshape(shape) for name, part, shape in zip(arrays, parts, shapes, strict=True)}
