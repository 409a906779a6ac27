"""A Gaussian process for any number of outputs that share one kernel, and so one Cholesky factor.

The kernel is Matern 5/2 plus a linear term, with a length scale for each variable. Each output has its own constant
mean and its own variance, both at their most likely values. The hyperparameters are logarithms: of the lengths, of the
linear term's weight, and of the noise variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from .._backend import Floats, Indices
from .contracts import CHECKED

_LENGTH = 0.3  # times sqrt(d), which is how distances between random points grow
_LINEAR, _NOISE = 4.0, 1e-3  # most of a cost, and much of a loss, is a trend
_SPREADS = (0.7, 1.0, 2.5)  # standard deviations of the log priors on a length, the weight and the noise
_LIMITS = ((-3.5, 4.5), (-6.0, 7.0), (-13.0, 1.0))
_JITTERS = (0.0, 1e-9, 1e-7, 1e-4, 1.0, 1e12)  # tried in turn; under the last, the process is its prior
_LEAST_VARIANCE = 1e-12


def prior_mean(dimension: int) -> Floats:
    logs: Floats = np.log(np.r_[np.full(dimension, _LENGTH * dimension**0.5), _LINEAR, _NOISE])
    return logs


@dataclass(frozen=True)
class Kernel:
    """The covariance function between rows of features. Each feature column belongs to one of the `variables`."""

    hyperparameters: Floats
    variables: Indices
    curved: bool = False  # whether the trend also has a constant and an isotropic quadratic term, of the same weight

    @property
    def linear(self) -> float:
        return float(np.exp(self.hyperparameters[-2]))

    @property
    def noise(self) -> float:
        return float(np.exp(self.hyperparameters[-1]))

    def scaled(self, features: Floats) -> Floats:
        scaled: Floats = features * np.exp(-self.hyperparameters[self.variables])
        return scaled

    def parts(self, a: Floats, b: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the covariances of scaled features, the trend's part, and -(the Matern term's derivative) / r."""
        trend, r = a @ b.T, 5**0.5 * cdist(a, b)
        if self.curved:
            trend += 1 + np.outer(np.sum(a * a, axis=1), np.sum(b * b, axis=1))
        decay = np.exp(-r)
        near = (1 + r) * decay
        return near + r * r / 3 * decay + self.linear * trend, trend, near * (5 / 3)

    def variances(self, a: Floats) -> Floats:
        squares = np.sum(a * a, axis=-1)
        variances: Floats = 1 + self.linear * (squares + self.curved * (1 + squares**2))
        return variances


@dataclass(frozen=True)
class Process:
    """The posterior. `inverse_factor` is the inverse of the Cholesky factor, so that a prediction is two products."""

    kernel: Kernel
    known: Floats  # scaled features
    inverse_factor: Floats
    means: Floats
    residuals: Floats  # whitened: a row for each point, a column for each output
    variances: Floats

    @classmethod
    def of(cls, kernel: Kernel, features: Floats, targets: Floats, covariances: Floats | None = None) -> "Process":
        known = kernel.scaled(features)
        covariances = kernel.parts(known, known)[0] if covariances is None else covariances
        inverse_factor = _inverse_factor(covariances, kernel.noise)
        ones, white = inverse_factor.sum(axis=1), inverse_factor @ targets
        means = ones @ white / (ones @ ones)
        residuals = white - np.outer(ones, means)
        return cls(kernel, known, inverse_factor, means, residuals, np.mean(residuals**2, axis=0) + _LEAST_VARIANCE)

    @property
    def losses(self) -> Floats:
        """The negative log likelihood of each output, up to a constant."""
        losses: Floats = len(self.known) / 2 * np.log(self.variances) - np.log(np.diag(self.inverse_factor)).sum()
        return losses

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Return the outputs' means at each point, and its noise-free variance relative to an output's variance."""
        scaled = self.kernel.scaled(features)
        across = self.kernel.parts(scaled, self.known)[0] @ self.inverse_factor.T
        left = self.kernel.variances(scaled) - np.sum(across * across, axis=1)
        return self.means + across @ self.residuals, np.maximum(left, _LEAST_VARIANCE)

    def linearized(self, features: Floats) -> tuple[Floats, Floats, float, Floats]:
        """Return one point's covariances with the data and its standard deviation, each followed by its gradient."""
        kernel, known, own = self.kernel, self.known, self.kernel.scaled(features)
        (covariances,), _, (radial,) = kernel.parts(own[None], known)
        trend = known + 2 * kernel.curved * np.outer(np.sum(known**2, axis=1), own)
        gradients = kernel.scaled(kernel.linear * trend - radial[:, None] * (own - known))
        white = self.inverse_factor @ covariances
        spread = (max(float(kernel.variances(own) - white @ white), 0.0) + kernel.noise) ** 0.5
        prior = kernel.scaled(kernel.linear * (1 + 2 * kernel.curved * (own @ own)) * own)
        return covariances, gradients, spread, (prior - (white @ self.inverse_factor) @ gradients) / spread

    def believing(self, features: Floats) -> "Process":
        """Condition on these points as if they came out as predicted (the kriging believer)."""
        known = np.r_[self.known, self.kernel.scaled(features)]
        inverse_factor = _inverse_factor(self.kernel.parts(known, known)[0], self.kernel.noise)
        residuals = np.pad(self.residuals, ((0, len(features)), (0, 0)))
        return replace(self, known=known, inverse_factor=inverse_factor, residuals=residuals)


def loss_and_gradient(kernel: Kernel, features: Floats, targets: Floats, weight: float) -> tuple[float, Floats]:
    """Return the hyperparameters' negative log posterior and its gradient. Each output counts `weight` times.

    The gradient is equation 5.9 of Rasmussen and Williams, Gaussian Processes for Machine Learning.
    """
    logs, z = kernel.hyperparameters, kernel.scaled(features)
    covariances, inner, radial = kernel.parts(z, z)
    process, d = Process.of(kernel, features, targets, covariances), len(logs) - 2
    alpha = process.inverse_factor.T @ (process.residuals / np.sqrt(process.variances))
    misfit = weight * (targets.shape[1] * process.inverse_factor.T @ process.inverse_factor - alpha @ alpha.T)
    radial = misfit * radial
    by_column = radial.sum(axis=1) @ z**2 - np.sum(z * ((radial + kernel.linear * misfit) @ z), axis=0)
    others = kernel.linear * np.sum(misfit * inner) / 2, kernel.noise * np.trace(misfit) / 2
    spreads = np.repeat(_SPREADS, [d, 1, 1])
    surprise = (logs - prior_mean(d)) / spreads
    gradient = np.r_[np.bincount(kernel.variables, by_column, d), others] + surprise / spreads
    return float(weight * process.losses.sum() + surprise @ surprise / 2), gradient


def refined(kernel: Kernel, features: Floats, targets: Floats, steps: int) -> Kernel:
    """Take some steps towards the most probable hyperparameters. Outputs are correlated, so each counts for less."""

    def objective(logs: Floats) -> tuple[float, Floats]:
        return loss_and_gradient(replace(kernel, hyperparameters=logs), features, targets, targets.shape[1] ** -0.5)

    limits = np.repeat(_LIMITS, [len(kernel.hyperparameters) - 2, 1, 1], axis=0)
    options = {"maxiter": steps, "maxfun": 2 * steps}
    found = minimize(objective, kernel.hyperparameters, jac=True, method="L-BFGS-B", bounds=limits, options=options).x
    return replace(kernel, hyperparameters=found) if np.isfinite(found).all() else kernel


def _inverse_factor(covariances: Floats, noise: float) -> Floats:
    if CHECKED:
        assert np.allclose(covariances, covariances.T, equal_nan=True), "the covariance is not symmetric"
    identity = np.eye(len(covariances))
    for jitter in _JITTERS:
        root, failed = lapack.dpotrf(covariances + (noise + jitter) * identity, lower=True)
        if not failed and np.isfinite(root).all():
            inverse: Floats = lapack.dtrtri(root, lower=True)[0]
            return inverse
    return identity
