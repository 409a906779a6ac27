"""The constraints that bind at the points of a front: those that a very short move could violate."""

import numpy as np
from scipy.spatial.distance import cdist

from .._backend import Floats, Indices, finite_or_zero, no_rows, pick
from .._engine.view import RunView
from .._problem.evaluation import Evaluation

_SHORT = 0.005  # a very short move, in scaled units; with only discrete variables, half a level if that is longer
_CANDIDATES = 1024  # only this many of the largest constraints are examined at each point
_LISTED = 100
_SAMPLE = 64  # evaluations from which the constraints' gradient norms are estimated
_STEEP = 0.8  # the quantile of their difference quotients that estimates a constraint's gradient norm
_SAME_POINT = 1e-6  # in scaled units: points this close are replications


def binding_rows(run: RunView, points: list[Evaluation]) -> list[tuple[Indices, Floats]]:
    """Return the indices and values of the binding constraints at each point, the tightest first."""
    dense = run.layout.dense_rows
    candidates = [_largest(run, point, dense) for point in points]
    indices = np.unique(np.concatenate([indices for indices, _ in candidates]))
    indices = indices[indices < dense]
    slack = np.r_[_gradient_norms(run, points, indices) * _short_move(run), np.inf]  # inf: indexed ones are preselected
    found = []
    for own, values in candidates:
        allowed = slack[np.searchsorted(indices, own)]
        binds = np.flatnonzero((-values <= allowed) & np.isfinite(values))
        binds = binds[np.argsort(-values[binds] / (allowed[binds] + 1e-300), kind="stable")[:_LISTED]]
        found.append((own[binds], values[binds]))
    return found


def _largest(run: RunView, point: Evaluation, dense: int) -> tuple[Indices, Floats]:
    indices, values = no_rows(), np.zeros(0)
    if point.outputs is not None and dense:
        indices, values = run.backend.top(point.constraints[:dense], _CANDIDATES)
    if point.tightest is None:
        return indices, values
    stored = point.tightest[:, 0].astype(np.int64)
    return np.r_[indices, np.where(stored < 0, dense - 1 - stored, stored)], np.r_[values, point.tightest[:, 1]]


def _short_move(run: RunView) -> float:
    space = run.space
    if space.continuous.any() or not space.has_discrete:
        return _SHORT
    return max(_SHORT, 0.5 * float(np.median(space.spacing(run.problem.start) / run.problem.first_scales)))


def _gradient_norms(run: RunView, front: list[Evaluation], indices: Indices) -> Floats:
    """Estimate gradient norms from the front to other points, since a binding constraint is constant along it."""
    backend, members = run.backend, {point.source_id for point in front}
    points = [point for point in run.archive.points() if point.outputs is not None]
    others = [point for point in points if point.source_id not in members][-_SAMPLE:]
    others += points[: max(_SAMPLE // 4 - len(others), 0)]
    bases = [point for point in front if point.outputs is not None] or points[-1:]
    if not (len(indices) and others):
        return np.zeros(len(indices))
    scales = run.space.scales_at(bases[0].x, run.problem.first_scales)
    distances = cdist([point.x / scales for point in others], [point.x / scales for point in bases])
    distances = np.where(distances > _SAME_POINT, distances, np.inf)
    pairs = zip(others, distances.argmin(axis=1).tolist(), strict=True)
    with np.errstate(invalid="ignore"):  # a constraint may be -inf
        changes = [
            finite_or_zero(pick(point.constraints, indices) - pick(bases[i].constraints, indices)) for point, i in pairs
        ]
    quotients = np.abs(backend.host(backend.xp.stack(changes))) / distances.min(axis=1)[:, None]
    norms: Floats = np.quantile(quotients, _STEEP, axis=0)
    return norms
