"""Choice of a few among many ranked values."""

import numpy as np

from .._backend import Indices


def thinning_ranks(count: int, total: int) -> Indices:
    """Up to `count` of so many ranks: the first half in a row, and then ever sparser.

    The tightest rows of a fine grid are each other's neighbours. These reach from the worst one to far from it.
    """
    later = np.geomspace(count // 2 + 1, max(total, count), count - count // 2).astype(np.int64) - 1
    ranks: Indices = np.unique(np.r_[np.arange(count // 2), later])
    return np.arange(total) if total <= count else ranks
