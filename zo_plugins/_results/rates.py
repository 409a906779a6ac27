"""The slope of a front, from each point's neighbours on it."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import null_space
from scipy.spatial import KDTree

from .._backend import TINY, Floats
from .._kernels.pareto import spread_out, unit_scaled

_POINTS = {2: 40, 3: 120, 4: 200}  # that are used: between nearer ones, the slope would be that of their small errors
_NEIGHBOURS = {2: 9, 3: 16, 4: 28}
_DIGITS = 6  # in which two of them must differ
_RIDGE = 1e-3  # on the curvature, where the neighbours are too few to show it
_FLAT = 1e-3  # neighbours that vary less in some direction give no slope along it


def rates_along(values: Floats) -> Floats:
    """A matrix for each point: the change in objective i for each unit of objective j, with the others held.

    Seen along the diagonal, a front is the graph of a function with bounded slopes, so that is what is fitted.
    """
    (count, k), points = values.shape, unit_scaled(values)
    kept = np.unique(points[spread_out(values, _POINTS[k])].round(_DIGITS), axis=0)
    if len(kept) < k:
        return np.tile(np.where(np.eye(k), 1.0, np.nan), (count, 1, 1))
    up, across = np.full(k, k**-0.5), null_space(np.ones((1, k)))
    distances, lines = KDTree(kept).query(points, min(_NEIGHBOURS[k], len(kept)))
    widths = distances[:, [min(2 * k, len(kept) - 1)]] + TINY
    offsets = (kept[lines] - points[:, None]) / widths[..., None]
    u, weights = offsets @ across, 1 / (1 + (distances / widths) ** 2) ** 3  # those beyond a break hardly count
    squares = [u[..., [i]] * u[..., [j]] for i, j in combinations_with_replacement(range(k - 1), 2)]
    terms = np.concatenate([np.ones_like(u[..., :1]), u, *squares], axis=2)
    normal_matrices = np.einsum("pn,pni,pnj->pij", weights, terms, terms)
    ridge = np.diag(np.r_[np.full(k, 1e-12), np.full(len(squares), _RIDGE)])
    fits = np.linalg.solve(normal_matrices + ridge, np.einsum("pn,pni,pn->pi", weights, terms, offsets @ up)[..., None])
    normals = np.maximum(up - fits[:, 1:k, 0] @ across.T, 0.0) / (np.ptp(values, axis=0) + TINY)
    normals[np.linalg.eigvalsh(normal_matrices[:, :k, :k])[:, 0] < _FLAT] = np.nan
    with np.errstate(all="ignore"):
        rates: Floats = np.where(np.eye(k), 1.0, -normals[:, None, :] / normals[:, :, None])
    return rates
