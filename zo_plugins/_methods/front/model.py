"""Local Gaussian-process models of the objectives and constraints, fitted to the nearest evaluations."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._backend import TINY, Floats, Indices
from ..._kernels.gaussian_process import Kernel, Process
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


class Candidate(NamedTuple):
    """A Gaussian process that any output may choose, on coordinates that are transformed by `powered(z, rates)`."""

    process: Process
    rates: Floats

    def at(self, z: Floats) -> tuple[Floats, Floats, float, Floats]:
        covariances, gradients, spread, spread_gradient = self.process.linearized(powered(z, self.rates))
        chain = np.exp(self.rates * z)
        return covariances, gradients * chain, spread, spread_gradient * chain

    def weights(self, z: Floats) -> Floats:
        """Return the weight of each data point's value in the posterior mean at `z`."""
        weights: Floats = self.process.inverse_factor.T @ (self.process.inverse_factor @ self.at(z)[0])
        return weights


def processes(z: Floats, growth: Floats, least_distance: float, *, rough: bool) -> list[Candidate]:
    """Return the candidates for points `z`, which are in `LocalCoordinates` with the given `growth`."""
    found, usual = [], max(float(np.quantile(np.linalg.norm(z, axis=1), 0.7)), least_distance)
    for power, (length, noise, fades) in product(_POWERS if growth.any() else _POWERS[:1], _SMOOTH + _ROUGH * rough):
        kernel = Kernel(np.log([length * usual, _TREND, noise]), np.zeros(len(growth), np.int64), curved=True)
        known = kernel.scaled(u := powered(z, power * growth))
        covariances = kernel.parts(known, known)[0] + np.diag(fades * np.sum(known**2, axis=1) ** 3)
        found.append(Candidate(Process.of(kernel, u, z[:, :0], covariances), power * growth))
    return found


class _Group(NamedTuple):
    """The outputs that share one process."""

    process: Candidate
    outputs: Indices
    coefficients: Floats
    deviations: Floats


class LocalModel:
    """A model of the columns of `table`: objectives, then constraints. `first` is the data point nearest the base."""

    def __init__(self, candidates: Sequence[Candidate], first: Floats, table: Floats, objectives: int) -> None:
        self._offsets, count = table[0], len(table)
        units = np.abs(table - table[0]).max(axis=0) + TINY
        factors = np.array([each.process.inverse_factor for each in candidates])
        white = factors @ ((table - table[0]) / units)
        variances = np.maximum(np.mean(white**2, axis=1), _CURVED / count**2)
        losses = count / 2 * np.log(variances) - np.log(factors.diagonal(0, 1, 2)).sum(axis=1, keepdims=True)
        best = losses.argmin(axis=0)
        allowed = np.r_[best[:objectives], np.argsort(-np.bincount(best), kind="stable")[:_GROUPS]]
        chosen, self._groups = allowed[losses[allowed].argmin(axis=0)], []
        for i in np.unique(chosen).tolist():
            mine, process = np.flatnonzero(chosen == i), candidates[i]
            coefficients = factors[i].T @ white[i][:, mine] * units[mine]
            self._groups.append(_Group(process, mine, coefficients, np.sqrt(variances[i, mine]) * units[mine]))
        self.commonest = candidates[int(np.bincount(chosen).argmax())]
        exact = np.array([each.process.kernel.noise < 1e-7 for each in candidates])[chosen]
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
