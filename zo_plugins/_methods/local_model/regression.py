"""Bayesian regression of many outputs on a few shared kernels, so that the cost hardly grows with their number.

A kernel is a constant, a linear term, a quadratic term and noise. Each output takes the kernel under which it is most
likely (Rasmussen and Williams, Gaussian Processes for Machine Learning, equation 5.8). Only the linear part is used:
the rest keeps curvature and roughness out of the slopes.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ..._backend import TINY, Floats, Mask
from ..._kernels.contracts import CHECKED

# Variances relative to a slope's, at a distance of one radius.
_CONSTANT = 10.0
_CURVATURES = (0.03, 0.3, 3.0)
_NOISES = (0.003, 0.03, 0.3)
_BEYOND_QUADRATIC = 0.3  # of the curvature: distant points count for less
# The shares of a slope's variance that it has alone, with its neighbours, and with all other variables.
_ALONE, _WITH_NEIGHBOURS, _WITH_ALL = 0.4, 0.5, 0.1
_NEIGHBOURHOODS = 16  # the variables' order is taken to hold about so many groups


class LinearModel(NamedTuple):
    """For each output: its value at the origin, its slopes, and its typical error at a distance of one radius."""

    values: Floats
    slopes: Floats
    errors: Floats
    correlated: Mask  # whether its slopes are more likely under `neighbour_prior` than independent

    @classmethod
    def joined(cls, models: list["LinearModel"]) -> "LinearModel":
        return cls._make(np.concatenate(parts) for parts in zip(*models, strict=True))


def neighbour_prior(ordered: Mask) -> Floats:
    """Return a covariance of slopes under which adjacent variables act alike, as a beam's sections do."""
    places = np.arange(len(ordered))
    nearness = np.exp(-np.abs(places[:, None] - places) / max(len(places) / _NEIGHBOURHOODS, 1.5))
    shared = (_WITH_NEIGHBOURS * nearness + _WITH_ALL) * np.outer(ordered, ordered)
    prior: Floats = shared + np.diag(np.where(ordered, _ALONE, 1.0))
    return prior


def fit(z: Floats, table: Floats, prior: Floats) -> LinearModel:
    """Fit the columns of `table` at the points `z`, which are offsets from the origin in radii."""
    count, outputs = table.shape
    inner = z @ z.T
    offsets = table[np.diag(inner).argmin()]
    quadratic, targets = inner**2 + _BEYOND_QUADRATIC * np.diag(np.diag(inner) ** 2), table - offsets
    model = LinearModel(offsets.copy(), np.zeros((outputs, z.shape[1])), np.zeros(outputs), np.zeros(outputs, bool))
    least = np.full(outputs, np.inf)
    for correlated, basis in enumerate([z, z @ prior]):
        linear, weights = basis @ z.T + _CONSTANT, np.zeros_like(targets)
        for curvature, noise in product(_CURVATURES, _NOISES):
            covariance = linear + curvature * quadratic + noise * np.eye(count)
            root = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
            white = solve_triangular(root, targets, lower=True, check_finite=False)
            variances = np.mean(white**2, axis=0) + TINY
            losses = count / 2 * np.log(variances) + np.log(np.diag(root)).sum()
            better, least = losses < least, np.minimum(losses, least)
            weights[:, better] = solve_triangular(root, white[:, better], lower=True, trans="T", check_finite=False)
            model.errors[better] = np.sqrt(variances[better] * (noise + _BEYOND_QUADRATIC * curvature))
            model.correlated[better] = correlated
        mine = model.correlated == correlated
        model.values[mine] = (offsets + _CONSTANT * weights.sum(axis=0))[mine]
        model.slopes[mine] = weights[:, mine].T @ basis
    if CHECKED:
        assert np.isfinite(model.slopes).all(), "a slope is not finite"
    return model
