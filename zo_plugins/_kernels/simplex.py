"""Projection onto the probability simplex, and sampling from a point of it."""

import numpy as np

from .._backend import Array, like, namespace, positive_part
from .contracts import CHECKED


def project(values: Array, counts: Array | None = None) -> Array:
    """Return the nearest point of the simplex, where entry i stands for `counts[i]` equal entries (default one).

    The projection is `max(values - theta, 0)`. Every prefix of the sorted values gives a lower bound on theta and
    the support gives theta itself, so theta is their maximum, found with no transfer to the host.
    """
    xp = namespace(values)
    if values.shape[0] == 0:
        return values
    shifted = values - xp.max(values)  # keeps the sums small, so that a huge entry cannot swallow the 1
    order = xp.argsort(-shifted, stable=False)
    wide = xp.astype(xp.take(shifted, order), xp.float64)
    weights = xp.ones_like(wide) if counts is None else xp.astype(xp.take(counts, order), xp.float64)
    theta = xp.max((xp.cumulative_sum(wide * weights) - 1.0) / xp.cumulative_sum(weights))
    p = positive_part(shifted - xp.astype(theta, values.dtype))
    if CHECKED and isinstance(p, np.ndarray):  # a device would have to wait
        assert not abs((p if counts is None else p * counts).sum() - 1) > 1e-3, "p does not sum to 1"
    return p


def sample(weights: Array, uniforms: Array) -> Array:
    """Return one index for each uniform in [0, 1), drawn in proportion to `weights`."""
    xp = namespace(weights)
    # In float32 a running sum stops growing, and most light entries could never be drawn.
    total = xp.cumulative_sum(xp.astype(weights, xp.float64))
    return xp.searchsorted(total / total[-1], like(uniforms, total), side="right")
