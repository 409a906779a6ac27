"""A Gaussian process with a Matern 5/2 kernel and one length scale for each variable."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from ..._backend import Floats, Indices
from ..._problem.space import Space

_PRIOR_LENGTH = 0.6  # over the scales: a tuning score has a feature or two across a range
_PRIOR_VARIABLES = 4  # with more, the lengths grow as the distances between random points do
_PRIOR_NOISE = 0.02  # share of the targets' variance
_NOISE_PRIOR_VARIANCE = 3.0  # of its logarithm, against 1 for a length's: less is known of the noise
_JITTER = 1e-6  # on the diagonal, so that the kernel matrix always factors
_LEAST_VARIANCE = 1e-12  # of a prediction, which rounding can make negative
_CATEGORY_SPACING = 0.5  # two categories are then about as far apart as two random numbers of a range


class Features(NamedTuple):
    """Points in coordinates in which any two categories are equally far apart."""

    columns: Floats
    variables: Indices  # the one behind each column

    @classmethod
    def of(cls, space: Space, points: Floats, scales: Floats) -> "Features":
        ordered = ~space.categorical
        columns, variables = [points[:, ordered] / scales[ordered]], [np.flatnonzero(ordered)]
        for i in np.flatnonzero(space.categorical):
            choices = np.arange(space.low[i], space.high[i] + 1)
            chosen = np.round(space.offset[i] + space.factor[i] * points[:, [i]])
            columns.append(_CATEGORY_SPACING * (chosen == choices))
            variables.append(np.full(len(choices), i))
        return cls(np.concatenate(columns, axis=1), np.concatenate(variables))


def prior_mean(dimension: int) -> Floats:
    """Of the hyperparameters: the logarithms of the length scales, then that of the noise variance."""
    length = _PRIOR_LENGTH * max(1.0, dimension / _PRIOR_VARIABLES) ** 0.5
    return np.append(np.full(dimension, np.log(length)), np.log(_PRIOR_NOISE))


class GaussianProcess:
    """The posterior for targets of zero mean and unit variance, at fixed hyperparameters."""

    def __init__(self, known: Features, targets: Floats, hyperparameters: Floats) -> None:
        self.hyperparameters, self._known = hyperparameters, known
        d, noise = len(hyperparameters) - 1, np.exp(hyperparameters[-1]) + _JITTER
        self._root = np.linalg.cholesky(self._kernel(known) + noise * np.eye(len(targets)))
        self._whitened = solve_triangular(self._root, targets, lower=True)
        surprise = np.sum((hyperparameters - prior_mean(d)) ** 2 / np.append(np.ones(d), _NOISE_PRIOR_VARIANCE))
        # Minus the log posterior of the hyperparameters.
        self.loss = float((self._whitened @ self._whitened + surprise) / 2 + np.log(np.diag(self._root)).sum())

    def predict(self, points: Features) -> tuple[Floats, Floats]:
        """The mean and the standard deviation at each point."""
        across = solve_triangular(self._root, self._kernel(points), lower=True)
        return self._whitened @ across, np.sqrt(np.maximum(1 - np.sum(across**2, axis=0), _LEAST_VARIANCE))

    def _kernel(self, points: Features) -> Floats:
        lengths = np.exp(self.hyperparameters[points.variables])
        r = np.sqrt(5) * cdist(self._known.columns / lengths, points.columns / lengths)
        covariance: Floats = (1 + r + r * r / 3) * np.exp(-r)
        return covariance
