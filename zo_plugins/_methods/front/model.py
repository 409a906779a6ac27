"""Local Gaussian-process models of the objectives and constraints, fitted to the nearest evaluations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from ..._backend import TINY, Floats, Indices
from .coordinates import powered

# Kernels: length scale relative to the points' typical distance, noise fraction, whether far points count less.
# Each output uses the kernel with the highest likelihood.
_SMOOTH = ((0.7, 1e-11, False), (2.5, 1e-11, False), (8.0, 1e-11, False), (30.0, 1e-12, False), (2.0, 1e-11, True))
_ROUGH = ((2.5, 1e-6, False), (2.5, 1e-3, False), (4.0, 3e-2, False))
_POWERS = (1.0, 0.0, -1.0)  # of size variables: mass is proportional to an area, and stress to its inverse
_GROUPS = 3  # processes shared by the constraints, besides the objectives' own: each costs time
_TREND = 10.0  # variance of each trend term, relative to the Matern term
_CURVED = 1e-3  # relative variance floor: a few coplanar points do not prove that an output is linear


class Prediction(NamedTuple):
    """Each output's mean and standard deviation at one point, and their gradients (one row per output)."""

    means: Floats
    spreads: Floats
    mean_slopes: Floats
    spread_slopes: Floats


class Process:
    """A Matern 5/2 Gaussian process with a linear and an isotropic quadratic trend. Any number of outputs share it."""

    def __init__(self, z: Floats, rates: Floats, distances: Floats, length: float, noise: float, fades: bool) -> None:
        """Factorize the covariance. `distances` are those between the points of `powered(z, rates)`."""
        self._known, self._rates, self._length, self.noise = powered(z, rates) / length, rates, length, noise
        r = 5**0.5 * distances / length
        covariances = (1 + r + r * r / 3) * np.exp(-r) + _TREND * (1 + self._known @ self._known.T)
        self._squares = np.sum(self._known**2, axis=1)
        covariances += _TREND * np.outer(self._squares, self._squares)
        covariances += np.diag(fades * self._squares**3)
        root, failed = lapack.dpotrf(covariances + noise * np.eye(len(z)), lower=True)
        while failed and self.noise < 1:
            self.noise *= 100
            root, failed = lapack.dpotrf(covariances + self.noise * np.eye(len(z)), lower=True)
        self.inverse_factor: Floats = np.eye(len(z)) if failed else lapack.dtrtri(root, lower=True)[0]

    def at(self, z: Floats) -> tuple[Floats, Floats, float, Floats]:
        """Return the covariances with the data and the posterior standard deviation, each followed by its gradient."""
        own, chain = powered(z, self._rates) / self._length, np.exp(self._rates * z) / self._length
        offsets, square = own - self._known, float(own @ own)
        r = np.sqrt(5 * np.einsum("ij,ij->i", offsets, offsets))
        decay = np.exp(-r)
        covariances = (1 + r + r * r / 3) * decay + _TREND * (1 + self._known @ own + self._squares * square)
        slopes = (
            _TREND * (self._known + 2 * np.outer(self._squares, own)) - (5 / 3 * (1 + r) * decay)[:, None] * offsets
        ) * chain
        white = self.inverse_factor @ covariances
        share = (max(float(1 + _TREND * (1 + square + square**2) - white @ white), 0.0) + self.noise) ** 0.5
        return (
            covariances,
            slopes,
            share,
            (_TREND * (1 + 2 * square) * own * chain - (white @ self.inverse_factor) @ slopes) / share,
        )

    def weights(self, z: Floats) -> Floats:
        """Return the weight of each data point's value in the posterior mean at `z`."""
        weights: Floats = self.inverse_factor.T @ (self.inverse_factor @ self.at(z)[0])
        return weights


def processes(z: Floats, growth: Floats, least_distance: float, *, rough: bool) -> list[Process]:
    """Return the candidate processes for points `z`, which are in `LocalCoordinates` with the given `growth`."""
    found, usual = [], max(float(np.quantile(np.linalg.norm(z, axis=1), 0.7)), least_distance)
    for power in _POWERS if growth.any() else _POWERS[:1]:
        u = powered(z, power * growth)
        distances, kernels = cdist(u, u), _SMOOTH + _ROUGH * rough
        found += [
            Process(z, power * growth, distances, length * usual, noise, fades) for length, noise, fades in kernels
        ]
    return found


class _Group(NamedTuple):
    """The outputs that share one process."""

    process: Process
    outputs: Indices
    coefficients: Floats
    deviations: Floats


class LocalModel:
    """A model of the columns of `table`: objectives, then constraints. `first` is the data point nearest the base."""

    def __init__(self, candidates: Sequence[Process], first: Floats, table: Floats, objectives: int) -> None:
        self._offsets, count = table[0], len(table)
        units = np.abs(table - table[0]).max(axis=0) + TINY
        white = np.array([each.inverse_factor @ ((table - table[0]) / units) for each in candidates])
        variances = np.maximum(np.mean(white**2, axis=1), _CURVED / count**2)
        losses = count / 2 * np.log(variances) - [[np.log(np.diag(each.inverse_factor)).sum()] for each in candidates]
        best = losses.argmin(axis=0)
        allowed = np.r_[best[:objectives], np.argsort(-np.bincount(best), kind="stable")[:_GROUPS]]
        chosen, self._groups = allowed[losses[allowed].argmin(axis=0)], []
        for i in np.unique(chosen).tolist():
            mine, process = np.flatnonzero(chosen == i), candidates[i]
            coefficients = process.inverse_factor.T @ white[i][:, mine] * units[mine]
            self._groups.append(_Group(process, mine, coefficients, np.sqrt(variances[i, mine]) * units[mine]))
        self.commonest = candidates[int(np.bincount(chosen).argmax())]
        exact = np.array([each.noise < 1e-7 for each in candidates])[chosen]
        self._offsets = table[0] + exact * (table[0] - self.predict(first).means)

    def predict(self, z: Floats) -> Prediction:
        size = len(self._offsets)
        found = Prediction(self._offsets.copy(), np.zeros(size), *np.zeros((2, size, len(z))))
        for process, outputs, coefficients, deviations in self._groups:
            covariances, slopes, share, share_slopes = process.at(z)
            found.means[outputs] += covariances @ coefficients
            found.mean_slopes[outputs] = coefficients.T @ slopes
            found.spreads[outputs] = share * deviations
            found.spread_slopes[outputs] = np.outer(deviations, share_slopes)
        return found
