"""The scatter of values about a polynomial along a line, which is how noise is measured."""

from typing import NamedTuple

import numpy as np

from .._backend import Array, Floats, finite_or_zero, like, namespace

ROUNDING = 10 * float(np.finfo(float).eps)  # relative error of a value that took some arithmetic

_ROUGH = 1e-3  # a residual above this share of the variation along the line is not curvature
_RESOLVED = 300  # and one below this many rounding errors is not noise


class Scatter(NamedTuple):
    """For each output along a line."""

    sigma: Array  # the standard deviation about a polynomial
    variation: Array  # the largest change from the first point


def scatter(spots: Floats, outputs: Array, degree: int) -> Scatter:
    """`outputs` has a line for each spot."""
    xp = namespace(outputs)
    basis = np.vander(spots / (np.abs(spots).max() or 1.0), degree + 1)
    rises = finite_or_zero(outputs - outputs[0, :])
    residuals = like(np.eye(len(spots)) - basis @ np.linalg.pinv(basis), rises) @ rises
    freedom = max(len(spots) - degree - 1, 1)
    return Scatter(xp.sqrt(xp.sum(residuals**2, axis=0) / freedom), xp.max(xp.abs(rises), axis=0))


def roughness(spots: Floats, outputs: Array, degree: int) -> Scatter:
    """The scatter along a short line, with 0 for the outputs whose scatter is only curvature or rounding."""
    xp = namespace(outputs)
    sigma, variation = scatter(spots, outputs, degree)
    rough = (sigma > _ROUGH * variation) & (sigma > _RESOLVED * ROUNDING * xp.abs(finite_or_zero(outputs[0, :])))
    return Scatter(xp.where(rough, sigma, xp.zeros_like(sigma)), variation)
