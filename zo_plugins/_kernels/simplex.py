"""Projection onto the probability simplex."""

import numpy as np
from array_api_compat import device

from .._backend import Array, namespace, positive_part
from .branchless import at_least, gather, running_sums
from .contracts import CHECKED


def project(values: Array, counts: Array | None = None) -> Array:
    """Return the nearest point of the simplex, where entry i stands for `counts[i]` equal entries (default one).

    The projection is `max(values - theta, 0)`. Every prefix of the sorted values gives a lower bound on theta and
    the support gives theta itself, so theta is their maximum, found with no transfer to the host.
    """
    xp = namespace(values)
    if values.shape[0] == 0:
        return values
    # The shift keeps the sums small, so that a huge entry cannot swallow the 1. Then theta is at least -1.
    real = values if counts is None else xp.where(counts > 0, values, -np.inf)
    shifted = values - xp.max(real)
    wide = xp.astype(at_least(shifted, -1.0), xp.float64, copy=False)
    if counts is None:
        sizes = xp.arange(1, wide.shape[0] + 1, dtype=xp.float64, device=device(wide))
        sums = running_sums(-xp.sort(-wide, stable=False), float(wide.shape[0]))
    else:
        order = xp.argsort(-wide, stable=False)
        weights = xp.astype(gather(counts, order), xp.float64, copy=False)
        sizes = xp.cumulative_sum(weights)  # whole numbers, whose sums are exact
        sums = running_sums(gather(wide, order) * weights, sizes[-1])
    p = positive_part(shifted - xp.astype(xp.max((sums - 1.0) / sizes), values.dtype, copy=False))
    if CHECKED and isinstance(p, np.ndarray):  # a device would have to wait
        assert not abs((p if counts is None else p * counts).sum() - 1) > 1e-3, "p does not sum to 1"
    return p
