"""The data of one fit: the archive's points near the centre, and their values of the constraints that matter."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import TINY, Floats, Indices, Mask, finite_or_zero, pick
from ..._problem.evaluation import Evaluation
from ..common.features import Encoder
from ..common.protocol import Context, Entry, keeps_history
from ..common.working_set import TrackedSet
from .regression import LinearModel, fit

_POINTS, _MOST_POINTS = (4, 20), 400  # per variable, plus a constant; and in all
_CONSTRAINTS = 160  # dense ones in a model
_RECENT = 12  # points that decide which constraints are tightest
CLOSE = 1e-3  # in scaled units: narrow probes would teach the slope of one tread of the stairs
_FAILING = 0.3  # the chance of failure that a step accepts
_FARTHEST = 30.0  # radii: a more distant point counts for nothing, and would spoil the factorization
_WILD = 10.0  # median distances from the median objective, beyond which values are compressed


@dataclass(frozen=True)
class Sample:
    """Points in feature space, nearest to the centre first. NaN marks a value that a point lacks."""

    points: list[Evaluation]
    features: Floats
    f: Floats  # for a pruned trial, an estimate
    rows: Indices  # the constraints that are the columns of `values`
    values: Floats
    widths: Floats  # a typical size of each constraint

    @classmethod
    def near(cls, context: Context, encoder: Encoder, centre: Floats, radius: float, tracked: TrackedSet) -> "Sample":
        entries = [entry for entry in context.archive if not entry.point.sampled]
        features = encoder.of([entry.point for entry in entries])
        distances = np.linalg.norm(features - centre, axis=1)
        order = np.argsort(distances, kind="stable")
        order = order[distances[order] <= max(_FARTHEST * radius, distances.min())]
        order = order[~np.tril(cdist(features[order], features[order], "chebyshev") < CLOSE, -1).any(axis=1)]
        order = order[: min(_POINTS[0] * context.space.dimension + _POINTS[1], _MOST_POINTS)]
        entries = [entries[i] for i in order]
        rows, values = _constraints(context, entries, tracked)
        sizes = np.abs(finite_or_zero(values[np.isfinite(values).any(axis=1) | ~np.isfinite(values).any()]))
        widths = np.median(sizes, axis=0) + 1e-6 * sizes.max(axis=0) + TINY
        f = np.array([entry.point.f if entry.estimate is None else entry.estimate for entry in entries])
        return cls([entry.point for entry in entries], features[order], f, rows, values, widths)

    def compressed(self, values: Floats) -> Floats:
        """Compress constraint values far from their limits, where they often grow very fast."""
        found: Floats = np.arcsinh(values / self.widths)
        return found

    def model(self, centre: Floats, radius: float, prior: Floats) -> LinearModel:
        """Fit the objective, the constraints and, as one more constraint, the chance of failure."""
        z, valued = (self.features - centre) / radius, np.isfinite(self.f)
        z /= max(1.0, float(np.linalg.norm(z[0])) / _FARTHEST)
        middle = np.median(self.f[valued])
        spread = _WILD * np.median(np.abs(self.f[valued] - middle)) or np.ptp(self.f[valued]) or 1.0
        f, values = spread * np.arcsinh((self.f - middle) / spread), self.compressed(self.values)
        known = np.asarray(np.isfinite(values).any(axis=1)) if len(self.rows) else valued
        usual = finite_or_zero(values).sum(axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
        values = np.where(np.isfinite(values), values, np.where(values < 0, np.minimum(usual, -1.0), usual))
        failures = (~valued - max(_FAILING, 1 - valued.mean()))[:, None]
        parts = [(valued, np.c_[f, values])] if (known == valued).all() else [(valued, f[:, None]), (known, values)]
        parts.append((np.ones(len(z), bool), failures))
        return LinearModel.joined([_fit(z, rows, table, prior) for rows, table in parts])


def _fit(z: Floats, rows: Mask, table: Floats, prior: Floats) -> LinearModel:
    if rows.any() and np.ptp(table[rows], axis=0).any():
        return fit(z[rows], table[rows], prior)
    zeros = np.zeros(table.shape[1])
    return LinearModel(zeros, np.zeros((len(zeros), z.shape[1])), zeros, zeros > 0)


def _constraints(context: Context, entries: list[Entry], tracked: TrackedSet) -> tuple[Indices, Floats]:
    """Return the tracked constraints and the tightest dense ones, with a row of values for each entry."""
    backend, xp, points = context.backend, context.backend.xp, [entry.expected or entry.point for entry in entries]
    complete = np.flatnonzero([entry.expected is not None and not entry.expected.failed for entry in entries])
    values = np.full((len(points), len(tracked.rows)), np.nan)
    if len(tracked.rows) and len(complete):
        ids, x = np.array([points[i].source_id for i in complete]), np.array([points[i].x for i in complete])
        values[complete] = tracked.values(context, ids, x)
    whole = [i for i in complete.tolist() if points[i].outputs is not None]
    if not (whole and tracked.dense and keeps_history(context.space.dimension, tracked.dense)):
        return tracked.rows, values
    table = xp.stack([points[i].constraints for i in whole])
    finite = finite_or_zero(table)
    spreads = xp.std(finite, axis=0) + 1e-9 * xp.max(xp.abs(finite), axis=0) + TINY**0.5
    rows = np.sort(backend.top(xp.max(table[: min(_RECENT, len(whole)), :], axis=0) / spreads, _CONSTRAINTS)[0])
    dense = np.full((len(points), len(rows)), np.nan)
    dense[whole] = backend.host(pick(table, rows))
    return np.r_[rows, tracked.rows], np.c_[dense, values]
