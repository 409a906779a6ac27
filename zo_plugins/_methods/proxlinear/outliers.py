"""Detect outliers among neighbouring points. A suspect value is replicated before it is believed."""

import numpy as np

from ..._backend import Floats, Mask
from ..._kernels.scatter import ROUNDING
from ..._problem.evaluation import Evaluation
from ..common.protocol import Requests
from .workspace import Workspace

_BEYOND_SMOOTH = 300  # times the change that the model and the other points allow: the model may be a round old
_BEYOND_INEXACT = 6  # the same for the wide probes of a noisy or quantized function, where that includes the noise
_BEYOND_LINE, _FEW = 30, 3  # the same on a line of more than `_FEW` points
_LUCK = 2  # standard errors by which a point may beat the iterate by chance
_LEAST_LEAD = 1e-7  # relative to the objective's scale: a smaller lead comes from the margins
_OBJECTIVE_ALONE = np.array([True, False])  # of the two entries of `_summary`
_LAST_DIGITS = 1e-12  # relative change that is never an outlier
_FIRST_GRADIENT = 10  # without a model, f may change by this many times its magnitude per scaled unit
_BULK = 0.6  # fraction of the points that is assumed to be sound
_IMPLAUSIBLE = 10  # a decrease of this many times what the gradient allows is suspect
_SAME = 0.5  # fraction of its deviation by which a replication may differ from a value, and confirm it


def screen_probes(work: Workspace, at: Evaluation, points: list[Evaluation]) -> Requests[list[Evaluation]]:
    """Return `at` and then its probes, with each outlier replaced."""
    allowed = _allowed_changes(work, at, np.array([point.x - at.x for point in [at, *points]]))
    allowed = np.maximum(allowed, np.median(allowed[1:], axis=0) if points else 0.0)
    # Discrete moves often change f alike, which would make the centre itself look like an outlier.
    if changes := [abs(p.f - at.f) for p in points if p.f != at.f and (p.x != at.x)[work.space.discrete].any()]:
        allowed = np.maximum(allowed, [min(changes), 0.0])
    factor = _BEYOND_INEXACT if work.state.noise.inexact else _BEYOND_SMOOTH
    return (yield from _screen(work, [at, *points], allowed, factor))


def screen_line(work: Workspace, points: list[Evaluation]) -> Requests[list[Evaluation]]:
    """Return points on a short line from the iterate, with each outlier among them replaced."""
    group = [work.point, *points]
    rounding = _LAST_DIGITS * np.abs(_summary(work.point))
    factor = _BEYOND_LINE if len(group) > _FEW else _BEYOND_SMOOTH
    return (yield from _screen(work, group, rounding, factor))[1:] if len(points) > 1 else points


def _screen(work: Workspace, group: list[Evaluation], allowed: Floats, factor: float) -> Requests[list[Evaluation]]:
    """Replace the outliers in `group`. If the iterate comes first and is one, replace it in the state too."""
    values, first = np.array([_summary(point) for point in group]), group[0]
    middle = np.median(values, axis=0)
    deviations = np.abs(values - middle)
    bulk = np.sort(deviations, axis=0)[int(np.ceil(_BULK * len(group))) - 1] * (len(group) > 2)
    suspects = deviations > factor * np.maximum(allowed, bulk)
    for i in np.flatnonzero(suspects.any(axis=1)):
        group[i] = yield from _recheck(work, group[i], middle, suspects[i])
    if first is work.point:
        work.state.iterate.point = group[0]
    return group


def check_answer(work: Workspace) -> Requests[None]:
    """Recheck a kept point that beats the iterate, since an outlier, luck or drift may explain its lead."""
    noise, held = work.state.noise, work.state.noise.surely_feasible(work.point)
    allowance = _LUCK * work.merit.standard_error() + _LEAST_LEAD * work.merit.objective_scale()
    if held is None or held.f >= work.point.f - allowance:
        return
    if noise.random:
        again = yield from measure_again(work, held)
    else:
        again = yield from _recheck(work, held, _summary(work.point), _OBJECTIVE_ALONE)
    if work.merit(again) < work.merit(work.point):
        work.state.iterate.point = again


def measure_again(work: Workspace, point: Evaluation) -> Requests[Evaluation]:
    """Return new values of `point` under random noise, since those for which it was selected are biased."""
    if not work.state.noise.random:
        return point
    again = yield from work.requests.replicate(point, afresh=True)
    work.state.noise.renew_sure_point(point, again, work.backend)
    return again


def screen_decrease(work: Workspace, point: Evaluation) -> Requests[Evaluation]:
    """Return a step's result, or its replication if the decrease was implausibly large."""
    allowed = _allowed_changes(work, work.point, (point.x - work.point.x)[None])[0, 0]
    if work.point.f - point.f <= _IMPLAUSIBLE * allowed:
        return point
    return (yield from _recheck(work, point, _summary(work.point), _OBJECTIVE_ALONE))


def _summary(point: Evaluation) -> Floats:
    """Return the objective and the largest constraint. Both are on the host, so the cost does not grow with m."""
    return np.array([point.f, point.max_constraint if np.isfinite(point.max_constraint) else 0.0])


def _allowed_changes(work: Workspace, at: Evaluation, moves: Floats) -> Floats:
    """Return a row for each move: the plausible change in the two values of `_summary`."""
    state, lengths = work.state, np.abs(moves / work.scales).sum(axis=1)
    model, hessian, noise = state.iterate.model, state.quasi_newton.hessian, state.noise.estimate
    if model is None or hessian is None:
        objective, steepest = _FIRST_GRADIENT * abs(at.f) * lengths, np.inf
    else:
        derivative = float(np.abs(model.gradient * work.scales).max())
        objective = derivative * lengths + moves**2 @ np.diag(hessian)
        steepest = work.backend.maximum(model.norms) if at.row_count else 0.0
    sigma = 0.0 if noise is None else work.backend.maximum(noise.sigma)
    constraint = (steepest or np.inf) * (lengths + ROUNDING) + sigma
    return np.column_stack([objective + work.merit.lagrangian_noise(), constraint])


def _recheck(work: Workspace, point: Evaluation, usual: Floats, odd: Mask) -> Requests[Evaluation]:
    if work.space.may_lie_on_a_step(point.x):  # the least jitter could cross it, and pass for noise
        again = (yield from work.requests.ask(point.x[None], fresh=True)).first()[0]
    else:
        again = yield from work.requests.replication(point)
    if again is None:
        return point
    first, second = (_summary(point) - usual)[odd], (_summary(again) - usual)[odd]
    if (np.abs(second - first) < _SAME * np.abs(first)).all():
        return point
    work.state.noise.outliers = True
    work.state.noise.forget(point)
    return again if (np.abs(second) <= np.abs(first) * (1 + _SAME)).all() else point
