"""Trade-off rates along a Pareto front, estimated from each point's neighbours on it."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import null_space
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .._backend import TINY, Floats
from .._kernels.pareto import spread_out, unit_scaled

_POINTS = {2: 40, 3: 120, 4: 200}  # by number of objectives: with denser points, their errors would dominate the fit
_NEIGHBOURS = {2: 9, 3: 16, 4: 28}
_CLUSTER = 0.15  # fraction of the mean spacing: points that are closer, such as probes, count as one
_RIDGE = 1e-3  # regularizes the curvature where the neighbours are too few to determine it
_LEEWAY = 0.2  # in a rate's logarithm: a point slightly behind the front tilts its chords
_FLAT = 1e-3  # neighbours that vary less in some direction give no rate along it


def rates_along(values: Floats) -> Floats:
    """Return a matrix for each point: the change in objective i per unit of objective j, with the others fixed.

    Seen along the diagonal, a front is the graph of a function with a bounded gradient, so fit that function.
    """
    (count, k), points = values.shape, unit_scaled(values)
    kept = points[spread_out(values, _POINTS[k])]
    kept = kept[~np.tril(cdist(kept, kept) < _CLUSTER / len(kept) ** (1 / (k - 1)), -1).any(axis=1)]
    if len(kept) < k:
        return np.tile(np.where(np.eye(k), 1.0, np.nan), (count, 1, 1))
    up, across = np.full(k, k**-0.5), null_space(np.ones((1, k)))
    distances, neighbours = KDTree(kept).query(points, min(_NEIGHBOURS[k], len(kept)))
    widths = distances[:, [min(2 * k, len(kept) - 1)]] + TINY
    offsets = (kept[neighbours] - points[:, None]) / widths[..., None]
    weights = 1 / (1 + (distances / widths) ** 2) ** 3  # points beyond a gap in the front hardly count
    u = offsets @ across
    squares = [u[..., [i]] * u[..., [j]] for i, j in combinations_with_replacement(range(k - 1), 2)]
    terms = np.concatenate([np.ones_like(u[..., :1]), u, *squares], axis=2)
    normal_matrices = np.einsum("pn,pni,pnj->pij", weights, terms, terms)
    ridge = np.diag(np.r_[np.full(k, 1e-12), np.full(len(squares), _RIDGE)])
    moments = np.einsum("pn,pni,pn->pi", weights, terms, offsets @ up)[..., None]
    curved, plane = (
        up - np.linalg.solve((normal_matrices + ridge)[:, :n, :n], moments[:, :n])[:, 1:k, 0] @ across.T
        for n in (len(ridge), k)
    )
    # A front decreases everywhere, so where the quadratic fit increases, fall back to the linear one.
    normals = np.where((curved > 0).all(axis=1, keepdims=True), curved, np.maximum(plane, 0.0))
    normals = (_between_chords(normals, points, kept) if k == 2 else normals) / (np.ptp(values, axis=0) + TINY)
    normals[np.linalg.eigvalsh(normal_matrices[:, :k, :k])[:, 0] < _FLAT] = np.nan
    with np.errstate(all="ignore"):
        rates: Floats = np.where(np.eye(k), 1.0, -normals[:, None, :] / normals[:, :, None])
    return rates


def _between_chords(normals: Floats, points: Floats, kept: Floats) -> Floats:
    """Clip a two-objective front's normals to those of the adjacent chords. At the ends, extrapolate the chords."""
    kept = kept[np.argsort(kept[:, 0])]
    chords = np.log(np.abs(np.diff(kept, axis=0)) + TINY) @ [-1.0, 1.0]
    chords = np.pad(chords, 1, "reflect", reflect_type="odd")
    nearest = cdist(points, kept).argmin(axis=1)
    bounds = np.sort([chords[nearest], chords[nearest + 1]], axis=0) + np.array([[-_LEEWAY], [_LEEWAY]])
    log_rates = np.clip(np.log(normals + TINY) @ [1.0, -1.0], *bounds)
    return np.exp(np.outer(log_rates, [0.5, -0.5]))
