"""Estimates at any point from a few replications, as accurate near a reference as its own large sample.

The members have the same random numbers at both points. They show how each output's mean and spread have changed, and
the whole reference sample is shifted and stretched by as much. A share is searched as the smoothed quantile of the
largest limit in that sample, in units in which it reads Phi^-1(share broken) - Phi^-1(share allowed).
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import bdtr, ndtr, ndtri, softmax

from .._backend import TINY, Floats, Indices, Mask
from .._problem.samples import Reference
from .._problem.simulations import CaseSet
from .confidence import upper_bounds

# These four are in standard normal units.
_SMOOTHING, _SECANT = 0.15, 0.3  # the width of a quantile's kernel, and the half-width of the slope beside it
_TAIL, _BEYOND = 0.6, 0.3  # the width of the tail that members are drawn from, and how far out its middle lies
_NEAR = 1.0  # a group that is farther inside its share gets no members of its own
_MOST_MARGIN = 1.2
_IN_TAIL = 0.75  # the share of the members that are drawn from the tails
_OFF_TAIL = 0.02  # the least emphasis of a member
_STEADY = 0.1  # of an output's spread: members that happen to agree must not stretch it without limit
_COUNTABLE = 10  # broken replications, from which their count beats a quantile
_RAREST = 0.02  # of the share that is allowed


def _scores(count: int) -> Floats:
    """Return the normal score of each rank."""
    scores: Floats = ndtri((np.arange(count) + 0.5) / count)
    return scores


def _kernel(count: int, score: float) -> Floats:
    distances = ((_scores(count) - score) / _SMOOTHING) ** 2
    weights: Floats = softmax(-distances / 2)
    return weights


def _filled(table: Floats, like: Floats) -> Floats:
    """Replace -inf, where a limit did not apply, by a value that is met."""
    return np.where(table > -np.inf, table, like.min(axis=0, where=like > -np.inf, initial=0.0))


def _tail(table: Floats, spreads: Floats, share: float) -> Floats:
    """Return how much each row says about the quantile of the largest limit."""
    ranks = np.argsort(np.argsort((table / spreads).max(axis=1), kind="stable"))
    scores = _scores(len(table))
    found: Floats = np.exp(-(((scores[ranks] - min(_BEYOND - ndtri(share), scores[-1])) / _TAIL) ** 2) / 2)
    return found


def _is_counted(table: Floats) -> bool:
    """Whether some limit is clipped or pass/fail, so that its quantile has no slope."""
    low, high = table.min(axis=0), table.max(axis=0)
    return bool(((np.median(table, axis=0) == low) | ((table == low) | (table == high)).all(axis=0)).any())


def _columns(cases: CaseSet, shape: str, spreads: Floats, group: int) -> tuple[Indices, Indices]:
    """Return the group's columns in a table: those that vary, and the others."""
    groups = cases.groups(shape)
    columns = np.flatnonzero(groups == group) + len(spreads) - len(groups)
    return columns[spreads[columns] > 0], columns[spreads[columns] == 0]


def choose_members(
    cases: CaseSet, shape: str, table: Floats, spreads: Floats, broken: Floats, count: int
) -> tuple[Indices, Floats]:
    """Return about `count` rows of the table and their weights, drawn systematically, mostly from binding tails."""
    tails, order = [], np.arange(len(table))
    for (group, share), seen in zip(cases.risks.items(), broken, strict=True):
        varying = _columns(cases, shape, spreads, group)[0]
        own = _filled(table[:, varying], table[:, varying])
        if len(varying) and _is_counted(own):  # only a broken member can show that a move mends anything
            if (flags := (own > 0).any(axis=1)).any():
                tails.append((tail := flags / flags.sum() + ~flags / max((~flags).sum(), 1) / 2) / tail.sum())
                order = np.argsort(own.max(axis=1), kind="stable")
        elif len(varying) and seen > ndtr(ndtri(share) - _NEAR):
            tails.append((tail := _tail(own, spreads[varying], share)) / tail.sum())
            order = np.argsort((own / spreads[varying]).max(axis=1), kind="stable")
    if not tails or 2 * count > len(table):
        count = min(count, len(table))
        return np.arange(count), np.full(count, 1 / count)
    chances = _IN_TAIL * np.mean(tails, axis=0) + (1 - _IN_TAIL) / len(table)
    drawn = order[np.searchsorted(np.cumsum(chances[order]), (np.arange(count) + 0.5) / count)]
    places, times = np.unique(drawn, return_counts=True)
    return places, times / chances[places] / np.sum(times / chances[places])


def _moments(table: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each column's weighted mean and spread, over its finite values. Without any, the mean is -inf."""
    finite = np.isfinite(table)
    origin = np.where(finite.any(axis=0), table.max(axis=0, where=finite, initial=-np.inf), 0.0)
    offsets, totals = np.where(finite, table - origin, 0.0), weights @ finite
    means = weights @ offsets / (totals + TINY)
    spreads = np.sqrt(weights @ (finite * (offsets - means) ** 2) / (totals + TINY))
    return np.where(totals > 0, origin + means, -np.inf), spreads


def _changes(base: Floats, now: Floats, weights: Floats, spreads: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the means before and after, and the stretch of each column."""
    (before, old), (after, new) = _moments(base, weights), _moments(now, weights)
    floor = _STEADY * spreads
    return before, after, np.where(spreads > 0, np.hypot(new, floor) / (np.hypot(old, floor) + TINY), 1.0)


def _errors(base: Floats, now: Floats, weights: Floats, stretch: Floats) -> Floats:
    """Return the standard error of each column's change."""
    with np.errstate(invalid="ignore"):
        errors: Floats = _moments(now - stretch * base, weights)[1] * np.linalg.norm(weights) / weights.sum()
    return errors


@dataclass(frozen=True)
class _Group:
    """The limits under one share."""

    share: float
    broken: float  # the share in the reference
    varying: Indices  # columns
    constant: Indices
    table: Floats  # the reference's varying columns
    spreads: Floats
    emphasis: Floats  # on each member; none if the group is counted
    kernel: Floats  # on the sorted rows
    unit: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, reference: Reference, cases: CaseSet, group: int, broken: float) -> "_Group":
        share, count = cases.risks[group], len(reference.table)
        varying, constant = _columns(cases, reference.shape, reference.spreads, group)
        table, spreads = _filled(reference.table[:, varying], reference.table[:, varying]), reference.spreads[varying]
        found = cls(share, broken, varying, constant, table, spreads, np.zeros(0), np.zeros(0))
        if not len(varying) or _is_counted(table):
            return found
        # A small table does not reach a rare share's quantile, so it is extrapolated from the farthest that it has.
        wanted, reach = -float(ndtri(share)), max(-float(ndtri(min(_COUNTABLE / 2 / count, 0.5))), 0.0)
        score, largest = float(np.clip(wanted, -reach, reach)), np.sort((table / spreads).max(axis=1))
        low, quantile, high = (_kernel(count, score + k * _SECANT) @ largest for k in (-1, 0, 1))
        unit = max((high - low) / (2 * _SECANT), _STEADY)
        countable = min(broken, 1 - broken) * reference.count >= _COUNTABLE
        offset = ndtri(broken) + wanted - quantile / unit if countable else wanted - score
        emphasis = _tail(table, spreads, share)[reference.places] + _OFF_TAIL
        return replace(found, emphasis=emphasis, kernel=_kernel(count, score), unit=unit, offset=offset)

    def predict(self, base: Floats, now: Floats, weights: Floats, failed: float) -> tuple[Floats, float, float]:
        """Return each varying limit's own quantile, and the group's constraint with its error.

        `failed` is the weight of the members that gave no values, and are left out of the arguments.
        """
        base, now = (_filled(each[:, self.varying], self.table) for each in (base, now))
        none, density = np.full(len(self.varying), -np.inf), np.exp(-(ndtri(self.share) ** 2) / 2) / (2 * np.pi) ** 0.5
        if not len(self.emphasis):
            change = 1.0 * (now > 0).any(axis=1) - (base > 0).any(axis=1)
            broken = np.clip(self.broken + weights @ change + failed, _RAREST * self.share, 1 - _RAREST * self.share)
            row = ndtri(broken) - ndtri(self.share) if len(self.varying) or failed else -np.inf
            return none, row, float(np.linalg.norm(weights * change) / density)
        weights = weights * self.emphasis
        before, after, stretch = _changes(base, now, weights, self.spreads)
        moved = after + stretch * (self.table - before)
        row = self.kernel @ np.sort((moved / self.spreads).max(axis=1)) / self.unit + self.offset + failed / density
        # The group's constraint is nearly kinked, so these tell a search about the limits that would bind next.
        quantiles = after + stretch * (self.kernel @ np.sort(self.table, axis=0) - before)
        errors = (_errors(base, now, weights, stretch) / self.spreads)[np.argmax(quantiles / self.spreads)]
        return quantiles if len(none) > 1 else none, row, errors / self.unit


class Transfer:
    """The constraints of one `Replications`: one for each limit, and then one for each share."""

    def __init__(self, reference: Reference, cases: CaseSet) -> None:
        self._reference, groups = reference, cases.groups(reference.shape)
        self.objectives = len(reference.means) - len(groups)
        self.in_the_mean: Mask = ~np.isin(groups, list(cases.risks))
        broken = reference.estimates.mean[int(self.in_the_mean.sum()) :]
        self._groups = [_Group.of(reference, cases, *pair) for pair in zip(cases.risks, broken, strict=True)]
        # The constraints that have a row in the reference's `estimates`.
        self.tested = np.r_[np.flatnonzero(self.in_the_mean), len(groups) + np.arange(len(self._groups))]

    @property
    def is_counted(self) -> bool:
        """Whether a share has to be counted on the members, which takes many of them."""
        return any(len(group.varying) and not len(group.emphasis) for group in self._groups)

    @property
    def spreads(self) -> Floats:
        """The scatter of one replication in each objective and constraint: 1 for a share that is random."""
        return np.append(self._reference.spreads, [len(group.varying) > 0 for group in self._groups])

    def predict(self, now: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the objectives, the constraints and their errors, from the members' table. A failed row is NaN."""
        reference, ran = self._reference, np.asarray(~np.isnan(now).any(axis=1))
        base, weights = reference.base, reference.weights * ran
        now, failed = np.where(ran[:, None], now, base), float(reference.weights @ ~ran)
        before, after, stretch = _changes(base, now, weights, reference.spreads)
        with np.errstate(invalid="ignore"):
            values = after + stretch * np.nan_to_num(reference.means - before, posinf=0.0, neginf=0.0)
        errors, joint = _errors(base, now, weights, stretch), []
        for group in self._groups:
            values[group.varying], *row = group.predict(base, now, weights, failed)
            values[group.constant] -= ndtri(group.share) * _moments(now[:, group.constant], weights)[1]
            errors[group.varying] = 0.0
            joint.append(row)
        rows, errors = np.r_[np.c_[values, errors][self.objectives :], np.reshape(joint, (-1, 2))].T
        return values[: self.objectives], rows.copy(), errors.copy()

    def margins(self, size: int, level: float, beyond: float) -> Floats:
        """Return how far inside each constraint a point should lie, to pass a test by `beyond` standard errors."""
        found, reference = self._reference.estimates, self._reference
        error = beyond * (1 / size + 1 / reference.count) ** 0.5
        with np.errstate(invalid="ignore"):
            own = upper_bounds(replace(found, count=np.where(found.count > 0, float(size), 0.0)), level) - found.mean
        own = np.nan_to_num(own, posinf=0.0) + error * found.spread
        for i, group in enumerate(self._groups, len(own) - len(self._groups)):
            allowed = np.count_nonzero(bdtr(np.arange(int(size * group.share) + 1), size, group.share) <= level)
            angle = np.arcsin(np.sqrt(max(allowed - 0.5, 0.0) / size)) - error / 2  # in which the error is constant
            own[i] = min(ndtri(group.share) - ndtri(np.sin(max(angle, 0.0)) ** 2), _MOST_MARGIN)
        margins = np.zeros(len(self.in_the_mean) + len(self._groups))
        margins[self.tested] = own
        return margins

    def excess(self, rows: Floats) -> float:
        """Return the largest estimate beyond its limit, in the user's units."""
        own = rows[: len(self.in_the_mean)]
        shares = [ndtr(row + ndtri(g.share)) - g.share for g, row in zip(self._groups, rows[len(own) :], strict=True)]
        counts = self.in_the_mean | (self._reference.spreads[self.objectives :] == 0)
        return float(np.r_[own[counts], shares].max(initial=-np.inf))


@lru_cache(maxsize=8)
def _transfer(reference: Reference, share: float, shares: tuple[tuple[str, float], ...]) -> Transfer:
    return Transfer(reference, CaseSet(1, 0, share, dict(shares)))


def transfer_of(reference: Reference, cases: CaseSet) -> Transfer:
    return _transfer(reference, cases.share, tuple(cases.shares.items()))
