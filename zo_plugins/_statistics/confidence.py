"""One-sided confidence bounds on means, and what it takes to pass a test by them. docs/noise.md has the guarantee.

A test at `level` passes where the bound is within the limit. If the true mean is beyond it, that has a probability of
at most `level`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri, stdtrit

from .._backend import TINY, Floats
from .._problem.estimates import Estimates
from .._storage import disposable

LEAST_FOR_A_MEAN = 30  # values, below which two distinct ones do not show that there are no others
UNSEEN = 0.01  # a constant sample shows a mean only if other values can have at most this share

_ROUNDING = 1e-9  # relative error of a variance
_MOST_NEEDED = 1e12


@disposable
@dataclass(frozen=True)
class Tally:
    """Running sums for each column of a table whose rows come in parts. A value that is not finite is left out."""

    origin: Floats  # a value of the column, from which the sums are taken so that they keep their digits
    sums: Floats  # of the powers 0 to 3
    low: Floats
    high: Floats

    @classmethod
    def of(cls, table: Floats, earlier: "Tally | None" = None) -> "Tally":
        finite = np.isfinite(table)
        low, high = table.min(axis=0, where=finite, initial=np.inf), table.max(axis=0, where=finite, initial=-np.inf)
        origin = np.where(finite.any(axis=0), low, 0.0)
        if earlier is not None:
            origin = np.where(earlier.sums[0] > 0, earlier.origin, origin)
            low, high = np.minimum(low, earlier.low), np.maximum(high, earlier.high)
        offsets = np.where(finite, table - origin, 0.0)
        sums = np.array([finite, offsets, offsets**2, offsets**3]).sum(axis=1)
        return cls(origin, sums if earlier is None else sums + earlier.sums, low, high)

    def estimates(self, names: list[str], limit: Floats) -> Estimates:
        count = self.sums[0]
        first, second, third = self.sums[1:] / np.maximum(count, 1)
        variance = np.maximum(second - first**2, 0.0)
        skew = (third - 3 * first * second + 2 * first**3) / (variance**1.5 + TINY)
        mean = np.where(count > 0, self.origin + first, -np.inf)
        with np.errstate(invalid="ignore"):  # only two values reach this bound on a variance (Bhatia and Davis, 2000)
            extreme = variance >= (1 - _ROUNDING) * (mean - self.low) * (self.high - mean)
        binary = extreme & (variance > 0) & (count >= LEAST_FOR_A_MEAN)
        spread = np.sqrt(variance * count / np.maximum(count - 1, 1))
        return Estimates(names, count, mean, spread, skew, self.low, self.high, binary, limit)


def shares(names: list[str], broken: Floats, count: int, limit: Floats) -> Estimates:
    mean, ones = broken / count, np.ones(len(names))
    return Estimates(names, count * ones, mean, np.sqrt(mean * (1 - mean)), 0 * ones, 0 * ones, ones, ones > 0, limit)


def standard_errors(found: Estimates) -> Floats:
    errors: Floats = found.spread / np.sqrt(np.maximum(found.count, 1))
    return errors


def upper_bounds(found: Estimates, level: float) -> Floats:
    """Return Clopper and Pearson's bound for a share, and otherwise Student's.

    Student's bound is too low for a long upper tail, so it gets the first term for skewness of the Cornish-Fisher
    expansion where that raises it (Johnson, 1978).
    """
    count = np.maximum(found.count, 2)
    with np.errstate(all="ignore"):
        t = -stdtrit(count - 1, level)
        t = t + np.maximum(found.skew, 0.0) * (2 * t**2 + 1) / (6 * np.sqrt(count))
        student = found.mean + np.where(found.count == 1, np.inf, t * standard_errors(found))
        width = found.high - found.low
        highs = (found.mean - found.low) / width * found.count
        share = np.where(highs < found.count - 0.5, betaincinv(highs + 1, found.count - highs, 1 - level), 1.0)
        return np.where(found.binary, found.low + width * share, student)


def chance_met(found: Estimates) -> float:
    """Return about the probability that every true mean is within its limit."""
    errors = (upper_bounds(found, float(ndtr(-1.0))) - found.mean) + TINY
    with np.errstate(all="ignore"):
        return float(np.prod(ndtr(np.nan_to_num((found.limit - found.mean + TINY**0.5) / errors, nan=np.inf))))


def chance_to_pass(found: Estimates, level: float, count: float | None = None) -> float:
    """Return about the probability that a new sample, by default of the same size, passes on every limit."""
    new = found if count is None else replace(found, count=np.where(found.count > 0, count, 0.0))
    errors = np.hypot(standard_errors(found), standard_errors(new)) + TINY
    with np.errstate(over="ignore"):
        return float(np.prod(ndtr((found.limit - upper_bounds(new, level) + TINY**0.5) / errors)))


def least_count(share: float, level: float) -> float:
    """Return the size below which a sample cannot show that a share is at most `share`, even with no case in it."""
    return math.inf if share <= 0 else 1 if share >= 1 else math.ceil(math.log(level) / math.log1p(-share))


def least_counts(found: Estimates, level: float) -> Floats:
    with np.errstate(all="ignore"):
        allowed = (found.limit - found.low) / (found.high - found.low)
    return np.array([least_count(s, level) if binary else 2 for s, binary in zip(allowed, found.binary, strict=True)])


def counts_needed(found: Estimates, level: float, power: float = 0.8) -> Floats:
    """Return the size at which each limit would pass with that probability, if its estimate is right; or infinity."""
    with np.errstate(all="ignore"):
        counts = ((ndtri(power) - ndtri(level)) * found.spread / (found.limit - found.mean)) ** 2
    counts = np.maximum(np.ceil(counts), least_counts(found, level))
    return np.where((found.mean < found.limit) & (counts < _MOST_NEEDED), counts, np.inf)
