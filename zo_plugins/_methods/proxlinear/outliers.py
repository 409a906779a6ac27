"""Single wild values among neighbouring points. Each gets a second evaluation before it is believed."""

import numpy as np

from ..._backend import Floats, Mask
from ..._kernels.scatter import ROUNDING
from ..._problem.evaluation import Evaluation
from ..common.protocol import Requests
from .workspace import Workspace

_BEYOND_SMOOTH = 300  # times the change that slopes, curvature and the other points allow: slopes may be a round old
_BEYOND_ROUGH = 6  # the same for the wide probes of a rough function, where the noise is a part of it
_BEYOND_LINE, _FEW = 30, 3  # the same on a line of more than so few points
_LUCK = 2  # standard errors by which a point may beat the iterate by chance
_LEAST_LEAD = 1e-7  # over the objective's scale: a smaller lead comes from the margins
_OBJECTIVE_ALONE = np.array([True, False])  # of the two entries of `_summary`
_LAST_DIGITS = 1e-12  # relative change that is never an outlier
_FIRST_SLOPE = 10  # before any model: the value may change by so many times its size across the scales
_BULK = 0.6  # share of the points that is taken to be sound
_WINDFALL = 10  # a step that gains so many times more than its slope allows
_SAME = 0.5  # share of its oddness by which the second value may differ from the first, and confirm it


def screen_probes(work: Workspace, at: Evaluation, points: list[Evaluation]) -> Requests[list[Evaluation]]:
    """`at` and then its probes, with each outlier replaced."""
    allowed = _allowed_changes(work, at, np.array([point.x - at.x for point in [at, *points]]))
    allowed = np.maximum(allowed, np.median(allowed[1:], axis=0) if points else 0.0)
    # Whole steps often change f alike, which would make the centre itself look odd.
    if rises := [abs(p.f - at.f) for p in points if p.f != at.f and (p.x != at.x)[work.space.discrete].any()]:
        allowed = np.maximum(allowed, [min(rises), 0.0])
    factor = _BEYOND_ROUGH if work.state.noise.rough else _BEYOND_SMOOTH
    return (yield from _screen(work, [at, *points], allowed, factor))


def screen_line(work: Workspace, points: list[Evaluation]) -> Requests[list[Evaluation]]:
    """Likewise for points on a short line from the iterate, which show each other what is usual."""
    group = [work.point, *points]
    rounding = _LAST_DIGITS * np.abs(_summary(work.point))
    factor = _BEYOND_LINE if len(group) > _FEW else _BEYOND_SMOOTH
    return (yield from _screen(work, group, rounding, factor))[1:] if len(points) > 1 else points


def _screen(work: Workspace, group: list[Evaluation], allowed: Floats, factor: float) -> Requests[list[Evaluation]]:
    """The iterate is replaced too, if it comes first and is an outlier."""
    values, first = np.array([_summary(point) for point in group]), group[0]
    middle = np.median(values, axis=0)
    oddness = np.abs(values - middle)
    bulk = np.sort(oddness, axis=0)[int(np.ceil(_BULK * len(group))) - 1] * (len(group) > 2)
    suspects = oddness > factor * np.maximum(allowed, bulk)
    for i in np.flatnonzero(suspects.any(axis=1)):
        group[i] = yield from _second_opinion(work, group[i], middle, suspects[i])
    if first is work.point:
        work.state.iterate.point = group[0]
    return group


def check_answer(work: Workspace) -> Requests[None]:
    """A point that beats the iterate, and that the search has left, may have been an outlier, luck or drift."""
    noise, held = work.state.noise, work.state.noise.surely_feasible(work.point)
    allowance = _LUCK * work.merit.standard_error() + _LEAST_LEAD * work.merit.objective_scale()
    if held is None or held.f >= work.point.f - allowance:
        return
    if noise.random:
        again = yield from measure_again(work, held)
    else:
        again = yield from _second_opinion(work, held, _summary(work.point), _OBJECTIVE_ALONE)
    if work.merit(again) < work.merit(work.point):
        work.state.iterate.point = again


def measure_again(work: Workspace, point: Evaluation) -> Requests[Evaluation]:
    """Under noise, a point that was picked for its values has values that are too good. New ones replace them."""
    if not work.state.noise.random:
        return point
    again = yield from work.requests.replicate(point, afresh=True)
    work.state.noise.renew_sure_point(point, again, work.backend)
    return again


def screen_gain(work: Workspace, point: Evaluation) -> Requests[Evaluation]:
    """A step's result, or its repeat if it was too good to be true."""
    allowed = _allowed_changes(work, work.point, (point.x - work.point.x)[None])[0, 0]
    if work.point.f - point.f <= _WINDFALL * allowed:
        return point
    return (yield from _second_opinion(work, point, _summary(work.point), _OBJECTIVE_ALONE))


def _summary(point: Evaluation) -> Floats:
    """The objective and the largest row. They are on the host, so screening costs nothing in m."""
    return np.array([point.f, point.max_constraint if np.isfinite(point.max_constraint) else 0.0])


def _allowed_changes(work: Workspace, at: Evaluation, moves: Floats) -> Floats:
    """A line of two bounds, as in `_summary`, for each move."""
    state, lengths = work.state, np.abs(moves / work.scales).sum(axis=1)
    model, hessian, noise = state.iterate.model, state.quasi_newton.hessian, state.noise.estimate
    if model is None or hessian is None:
        objective, steepest_row = _FIRST_SLOPE * abs(at.f) * lengths, np.inf
    else:
        slope = float(np.abs(model.gradient * work.scales).max())
        objective = slope * lengths + moves**2 @ np.diag(hessian)
        steepest_row = work.backend.maximum(model.row_norms) if at.row_count else 0.0
    sigma = 0.0 if noise is None else work.backend.maximum(noise.sigma)
    rows = (steepest_row or np.inf) * (lengths + ROUNDING) + sigma
    return np.column_stack([objective + work.merit.lagrangian_noise(), rows])


def _second_opinion(work: Workspace, point: Evaluation, usual: Floats, odd: Mask) -> Requests[Evaluation]:
    again = yield from work.requests.repeat(point)
    if again is None:
        return point
    first, second = (_summary(point) - usual)[odd], (_summary(again) - usual)[odd]
    if (np.abs(second - first) < _SAME * np.abs(first)).all():
        return point
    work.state.noise.outliers = True
    work.state.noise.forget(point)
    return again if (np.abs(second) <= np.abs(first) * (1 + _SAME)).all() else point
