"""Noise estimation from the residuals of a polynomial fitted to values along a line."""

from typing import NamedTuple

import numpy as np

from .._backend import Array, Floats, finite_or_zero, like, namespace

ROUNDING = 10 * float(np.finfo(float).eps)  # relative error of a value that took some arithmetic

_NOISY = 1e-3  # a residual above this fraction of the variation along the line is too large to be curvature
_RESOLVED = 300  # a residual below this many rounding errors is not noise


class Scatter(NamedTuple):
    """The residual and the variation of each output along a line."""

    sigma: Array  # the standard deviation about a polynomial
    variation: Array  # the largest change from the first point


def scatter(spots: Floats, outputs: Array, degree: int) -> Scatter:
    """Fit a polynomial to each output. `spots` are positions along the line, and `outputs` has a row for each."""
    xp = namespace(outputs)
    basis = np.vander(spots / (np.abs(spots).max() or 1.0), degree + 1)
    changes = finite_or_zero(outputs - outputs[0, :])
    residuals = like(np.eye(len(spots)) - basis @ np.linalg.pinv(basis), changes) @ changes
    freedom = max(len(spots) - degree - 1, 1)
    return Scatter(xp.sqrt(xp.sum(residuals**2, axis=0) / freedom), xp.max(xp.abs(changes), axis=0))


def roughness(spots: Floats, outputs: Array, degree: int) -> Scatter:
    """Return `scatter` for a short line, with sigma 0 where curvature or rounding explains the residual."""
    xp = namespace(outputs)
    sigma, variation = scatter(spots, outputs, degree)
    noisy = (sigma > _NOISY * variation) & (sigma > _RESOLVED * ROUNDING * xp.abs(finite_or_zero(outputs[0, :])))
    return Scatter(xp.where(noisy, sigma, xp.zeros_like(sigma)), variation)
