"""The largest few of very many values, without a full sort and without a look at any value from the host."""

import math

import numpy as np
from array_api_compat import device

from .._backend import Array, Indices, namespace

_SHORTEST_BLOCK = 4  # below this, two sorts cost as much as one of everything


def largest_by_blocks(values: Array, count: int) -> Array:
    """Positions of the `count` largest entries of a vector, in no particular order. NaN counts as largest.

    They all lie in the `count` blocks with the largest maxima, so only those maxima and those blocks are sorted:
    about sqrt(n * count) entries each.
    """
    xp, size = namespace(values), values.shape[0]
    width = math.isqrt(size // max(count, 1))
    if width < _SHORTEST_BLOCK:
        return _by_sorting(values, count)
    end = size - size % width
    blocks = _by_sorting(xp.max(xp.reshape(values[:end], (-1, width)), axis=1), count)
    offsets = xp.arange(width, dtype=blocks.dtype, device=device(values))
    candidates = xp.concat([xp.reshape(blocks[:, None] * width + offsets, (-1,)), offsets[: size - end] + end])
    return xp.take(candidates, _by_sorting(xp.take(values, candidates), count))


def _by_sorting(values: Array, count: int) -> Array:
    order = namespace(values).argsort(values, stable=False)
    return order[values.shape[0] - count :] if count < values.shape[0] else order


def thinning_ranks(count: int, total: int) -> Indices:
    """Up to `count` of so many ranks: the first half in a row, and then ever sparser.

    The tightest rows of a fine grid are each other's neighbours. These reach from the worst one to far from it.
    """
    later = np.geomspace(count // 2 + 1, max(total, count), count - count // 2).astype(np.int64) - 1
    ranks: Indices = np.unique(np.r_[np.arange(count // 2), later])
    return np.arange(total) if total <= count else ranks
