"""Monotone maps that make an output more like a Gaussian process: costs and losses have long upper tails."""

from typing import NamedTuple

import numpy as np

from ..._backend import TINY, Floats

_OBJECTIVE_QUANTILE = 0.5  # values above it are compressed
_CONSTRAINT_QUANTILE = 0.3  # distances to a limit above it are compressed
_SHIFTS = (0.05, 0.25, 1.0, 5.0)  # as multiples of a constraint's median height above its least value
_FINEST = 1e-6


class ObjectiveWarp(NamedTuple):
    """A shifted logarithm: fine near the best value, and coarse far above it."""

    least: float
    width: float

    @classmethod
    def of(cls, f: Floats) -> "ObjectiveWarp":
        above = f[f > f.min()] - f.min()
        return cls(float(f.min()), float(np.quantile(above, _OBJECTIVE_QUANTILE)) if len(above) else 1.0)

    def __call__(self, f: Floats) -> Floats:
        return np.log1p((f - self.least) / self.width)

    def inverse(self, y: Floats) -> Floats:
        return self.least + self.width * np.expm1(y)

    def log_jacobians(self, f: Floats) -> Floats:
        logs: Floats = -np.log(f - self.least + self.width)
        return logs


def filled(values: Floats, largest: Floats) -> Floats:
    """Impute a constraint's unknown values by its mean, capped by the point's `largest`; and -inf by its least."""
    finite = np.isfinite(values)
    known = np.where(finite, values, 0.0)
    usual = np.minimum(known.sum(axis=0) / np.maximum(finite.sum(axis=0), 1), largest[:, None])
    least = np.minimum(known.min(axis=0), -np.abs(known).mean(axis=0))
    unknown = np.where(np.isnan(values), np.maximum(usual, least), np.where(values > 0, -least, least))
    return np.where(finite, known, unknown)


def around_limits(values: Floats) -> tuple[Floats, Floats]:
    """Return values warped to be fine near 0 and coarse on both sides, and the logs of the warp's derivative."""
    sizes = np.abs(values)
    widths = np.maximum(np.quantile(sizes, _CONSTRAINT_QUANTILE, axis=0), _FINEST * sizes.max(axis=0)) + TINY
    return np.arcsinh(values / widths), -np.log(np.hypot(values, widths))


def constraint_warps(values: Floats) -> tuple[Floats, Floats]:
    """Return several warps of each constraint, along a new first axis, and their log Jacobians. All keep 0 at 0.

    A cost is its limit plus the constraint's value, so its logarithm needs a shift, which has to be guessed.
    """
    floor = np.minimum(values.min(axis=0), 0.0)
    heights = values - floor
    usual = np.maximum(np.median(heights, axis=0), _FINEST * np.abs(values).max(axis=0)) + TINY
    warps = [around_limits(values)]
    for shift in np.multiply.outer(_SHIFTS, usual):
        warps.append((np.log1p(values / (shift - floor)), -np.log(heights + shift)))
    return np.array([warped for warped, _ in warps]), np.array([logs.sum(axis=0) for _, logs in warps])
