"""Local Gaussian-process models of the objectives and constraints, and the coordinates in which they are fitted."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._backend import TINY, Floats, Indices
from ..._kernels.gaussian_process import Kernel, Process
from ..._problem.problem import Problem
from .edge import Edge

_WIDE = 10.0  # a variable whose positive bounds differ by this factor is treated as a physical size
_DECADE = 2.3  # change in a size's logarithm per scaled unit
_CHANCE = 100.0  # a scale more than this factor below the usual one is taken to be a real unit

# Kernels: length scale relative to the points' typical distance, noise fraction, whether far points count less.
# Each output uses the kernel with the highest likelihood.
_SMOOTH = ((0.7, 1e-11, False), (2.5, 1e-11, False), (8.0, 1e-11, False), (30.0, 1e-12, False), (2.0, 1e-11, True))
_NOISY = ((2.5, 1e-6, False), (2.5, 1e-3, False), (4.0, 3e-2, False))
_POWERS = (1.0, 0.0, -1.0)  # of size variables: mass is proportional to an area, and stress to its inverse
_GROUPS = 3  # processes shared by the constraints, besides the objectives' own: each costs time
_TREND = 10.0  # variance of each trend term, relative to the Matern term
_CURVED = 1e-3  # relative variance floor: a few coplanar points do not prove that an output is linear


class LocalCoordinates:
    """Scaled displacements. Sizes are logarithmic, as outputs often follow power laws. Categories are 1 unit apart."""

    def __init__(self, problem: Problem, base: Floats) -> None:
        space = self._space = problem.space
        self._base = base
        self.growth: Floats = np.where((space.low > 0) & (space.high >= _WIDE * space.low) & ~space.log, _DECADE, 0.0)
        self._sizes = self.growth > 0
        scales = space.scales_at(base, problem.first_scales)
        if not space.boxed.all():  # a somewhat smaller scale than the others is more likely chance than a real unit
            usual = np.quantile(scales[~space.boxed], 0.75)
            scales = np.where(~space.boxed & (scales > usual / _CHANCE), np.maximum(scales, usual), scales)
        scales = np.where(self._sizes, self.growth * space.size(base), scales)
        self.scales: Floats = np.where(self._sizes, scales, np.maximum(scales, space.spacing(base)))  # at the base

    def moves(self, x: Floats) -> Floats:
        z = (x - self._base) / self.scales
        z = np.where(self._sizes, np.log1p(np.where(self._sizes, z, 0.0) * _DECADE) / _DECADE, z)
        return np.where(self._space.categorical, np.sign(np.abs(z)), z)

    def point(self, z: Floats) -> Floats:
        """Return the point at coordinates `z`, with the base point's categories."""
        return self._base + self.scales * powered(z, self.growth) * ~self._space.categorical


def powered(z: Floats, rates: Floats) -> Floats:
    """Box-Cox transform the size coordinates: a rate of `growth` is linear in the size, `-growth` in its inverse."""
    return np.where(rates != 0, np.expm1(rates * z) / np.where(rates != 0, rates, 1.0), z)


class Prediction(NamedTuple):
    """Each output's mean and standard deviation at one point, and their gradients (one row per output)."""

    means: Floats
    spreads: Floats
    mean_gradients: Floats
    spread_gradients: Floats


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


def processes(z: Floats, growth: Floats, least_distance: float, *, inexact: bool) -> list[Candidate]:
    """Return the candidates for points `z`, which are in `LocalCoordinates` with the given `growth`."""
    found, usual = [], max(float(np.quantile(np.linalg.norm(z, axis=1), 0.7)), least_distance)
    for power, (length, noise, fades) in product(_POWERS if growth.any() else _POWERS[:1], _SMOOTH + _NOISY * inexact):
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

    def add(self, edge: Edge) -> None:
        """Append the edge as one more constraint."""
        process, output = Candidate(edge.process, np.zeros(edge.process.known.shape[1])), len(self._offsets)
        self._groups.append(_Group(process, np.array([output]), edge.weights[:, None], np.zeros(1)))
        self._offsets = np.r_[self._offsets, edge.offset]

    def predict(self, z: Floats) -> Prediction:
        size = len(self._offsets)
        found = Prediction(self._offsets.copy(), np.zeros(size), *np.zeros((2, size, len(z))))
        for process, outputs, coefficients, deviations in self._groups:
            covariances, gradients, share, share_gradient = process.at(z)
            found.means[outputs] += covariances @ coefficients
            found.mean_gradients[outputs] = coefficients.T @ gradients
            found.spreads[outputs] = share * deviations
            found.spread_gradients[outputs] = np.outer(deviations, share_gradient)
        return found
