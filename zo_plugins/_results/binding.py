"""The rows that bind at the points of a front: those that a very short move could break."""

import numpy as np
from scipy.spatial.distance import cdist

from .._backend import Floats, Indices, finite_or_zero, no_rows, pick
from .._engine.view import RunView
from .._problem.evaluation import Evaluation

_SHORT = 0.005  # over the scales; on a lattice without any continuous variable, it is one place
_CANDIDATES = 1024  # rows that are looked at for each point: the largest
_LISTED = 100
_SAMPLE = 64  # evaluations from which the rows' slopes are taken
_STEEP = 0.8  # the quantile of their difference quotients that stands for a row's slope
_TWIN = 1e-6  # over the scales


def binding_rows(run: RunView, points: list[Evaluation]) -> list[tuple[Indices, Floats]]:
    """For each point, the rows and their values, the tightest first."""
    whole = run.layout.whole_rows
    candidates = [_largest(run, point, whole) for point in points]
    rows = np.unique(np.concatenate([rows for rows, _ in candidates]))
    rows = rows[rows < whole]
    slack = np.r_[_slopes(run, points, rows) * _short_move(run), np.inf]  # the pass has chosen the indexed rows
    found = []
    for own, values in candidates:
        allowed = slack[np.searchsorted(rows, own)]
        binds = np.flatnonzero((-values <= allowed) & np.isfinite(values))
        binds = binds[np.argsort(-values[binds] / (allowed[binds] + 1e-300), kind="stable")[:_LISTED]]
        found.append((own[binds], values[binds]))
    return found


def _largest(run: RunView, point: Evaluation, whole: int) -> tuple[Indices, Floats]:
    rows, values = no_rows(), np.zeros(0)
    if point.outputs is not None and whole:
        rows, values = run.backend.top(point.constraints[:whole], _CANDIDATES)
    if point.tightest is None:
        return rows, values
    stored = point.tightest[:, 0].astype(np.int64)
    return np.r_[rows, np.where(stored < 0, whole - 1 - stored, stored)], np.r_[values, point.tightest[:, 1]]


def _short_move(run: RunView) -> float:
    space = run.space
    if space.continuous.any() or not space.has_discrete:
        return _SHORT
    return max(_SHORT, 0.5 * float(np.median(space.spacing(run.problem.start) / run.problem.first_scales)))


def _slopes(run: RunView, front: list[Evaluation], rows: Indices) -> Floats:
    """Between other points and the front. Along the front itself, a binding row does not change."""
    backend, members = run.backend, {point.source_id for point in front}
    points = [point for point in run.archive.points() if point.outputs is not None]
    others = [point for point in points if point.source_id not in members][-_SAMPLE:]
    others += points[: max(_SAMPLE // 4 - len(others), 0)]
    bases = [point for point in front if point.outputs is not None] or points[-1:]
    if not (len(rows) and others):
        return np.zeros(len(rows))
    scales = run.space.scales_at(bases[0].x, run.problem.first_scales)
    distances = cdist([point.x / scales for point in others], [point.x / scales for point in bases])
    distances = np.where(distances > _TWIN, distances, np.inf)
    pairs = zip(others, distances.argmin(axis=1).tolist(), strict=True)
    with np.errstate(invalid="ignore"):  # a row may be -inf
        changes = [
            finite_or_zero(pick(point.constraints, rows) - pick(bases[i].constraints, rows)) for point, i in pairs
        ]
    quotients = np.abs(backend.host(backend.xp.stack(changes))) / distances.min(axis=1)[:, None]
    slopes: Floats = np.quantile(quotients, _STEEP, axis=0)
    return slopes
