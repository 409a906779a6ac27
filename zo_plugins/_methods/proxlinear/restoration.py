"""Restore strict feasibility, so that a run has an answer whenever it is stopped.

SQP iterates approach curved constraints from outside, and may stay there until the very end.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._backend import TINY, Array, Floats, like
from ..._kernels.step import DenseQP, Rows
from ..._problem.evaluation import Evaluation
from ..common.protocol import Requests
from .finite_differences import coming_probes
from .linear_model import LinearModel
from .workspace import Workspace

LAST_TRIES = 8  # at the end of a search, when nothing else is left to spend on

_NEAR = 0.05  # scaled violation beyond which the next round's step is the better way in
_OVERSHOOT, _MOST_OVERSHOOT = 0.3, 2.0  # relative to the violation, about the Jacobian's error; each miss doubles it
_REACH = 300  # in violations: constraints that need a longer move are nearly parallel, and the model would not hold
_WORTH = 1e-3  # relative decrease from the current answer, below which a new one is not worth an evaluation
_NOISE_COST = 5  # standard deviations
_FAR_AHEAD = 1e-2  # relative decrease above which a new answer is worth several evaluations
_TRIES, _TRIES_FAR_AHEAD = 2, 5
_ROOM_THAT_COUNTS = (0.02, 0.2)  # in scaled units: the range of distances to a bound that affect a move's cost
_ROOM = 0.7  # fraction of a thin gap's half-width by which a step aims into it
_NO_WAY_IN = 0.1  # fraction of the violation that no step removes; less may be the solver's own error
_SHORTEST_SECANT = 1e-7  # a move as short as a probe adds nothing to the Jacobian


def is_due(work: Workspace) -> bool:
    """Return whether the iterate is slightly infeasible, and clearly better than the current answer."""
    point, violation = work.point, work.merit.violation(work.point)
    if work.state.noise.is_sure(point, work.backend) or violation.flat or violation.scaled > _NEAR:
        return False
    return _lead(work) > _WORTH


def _lead(work: Workspace) -> float:
    """Return the iterate's relative lead in f over the current answer."""
    noise = work.state.noise
    known = [noise.surely_feasible(work.point), None if noise.inexact or noise.outliers else work.context.news.best]
    held = min((point.f for point in known if point and point.feasible), default=np.inf)
    return (held - work.point.f - noise_cost(work)) / (min(abs(work.point.f), work.merit.objective_scale()) + TINY)


def noise_cost(work: Workspace) -> float:
    """Return how much worse than the iterate a sure point may look, through noise or its margins."""
    return _NOISE_COST * work.merit.lagrangian_noise() * math.sqrt(len(work.state.iterate.duals.rows) or 1)


def restore_if_due(work: Workspace, *, before_steps: bool) -> Requests[None]:
    """Restore feasibility if due: after a round's steps or, failing that, with the next round's fresh Jacobian.

    The search moves to the restored point only if that has the better merit, and no probes are wasted.
    """
    if not is_due(work) or (before_steps and work.state.progress.rounds == 0):
        return
    if work.spare_workers and not work.state.noise.inexact:  # under noise, the search must judge the point itself
        inside = None if before_steps else nearest_inside(work, work.model, work.point, 2 * _OVERSHOOT)
        work.state.iterate.planned = [] if inside is None else [inside]
        return
    point = yield from restore(work, work.point, _TRIES if _lead(work) < _FAR_AHEAD else _TRIES_FAR_AHEAD)
    if work.merit(point) < work.merit(work.point) and not (before_steps or work.spare_workers):
        work.state.iterate.point = point


def spare_points(work: Workspace, x: Floats) -> Callable[[], Floats] | None:
    """Return a source of points for spare workers: a feasible point near the iterate, and the probes at `x`."""
    probes = coming_probes(work, x)
    if probes is None or not (work.spare_workers and is_due(work)):
        return probes
    inside = nearest_inside(work, work.model, work.point)
    return probes if inside is None else lambda: np.r_[inside[None], probes()]


def restore(work: Workspace, point: Evaluation, tries: int) -> Requests[Evaluation]:
    """Take secant steps on the violated constraints. Return a surely feasible point, or else the nearest to one."""
    model, noise, overshoot = work.model, work.state.noise, _OVERSHOOT
    for _ in range(tries):
        x = None if noise.is_sure(point, work.backend) else nearest_inside(work, model, point, overshoot)
        probes = coming_probes(work, work.point.x)
        found = None if x is None else (yield from work.requests.candidate_at(x, speculative=probes))
        if found is None:
            break
        found = yield from work.requests.replicate(found)
        noise.keep_if_surely_feasible(found, work.backend)
        if not noise.inexact and not work.state.bundle.kinked:
            move = (found.x - point.x) / work.scales
            direction = move / work.scales / (move @ move + _SHORTEST_SECANT**2)
            model = model.broyden_update(direction, model.error(point, found), 0 * move, work.backend)
        if noise.is_sure(found, work.backend) or _distance(work, model, found) < _distance(work, model, point):
            point = found
        overshoot = min(2 * overshoot, _MOST_OVERSHOOT)
    return point


def nearest_inside(work: Workspace, model: LinearModel, at: Evaluation, overshoot: float = _OVERSHOOT) -> Floats | None:
    """Return the nearest point at which the model meets every constraint by `overshoot` times the violation.

    Lengths are measured in violations, so that the solver's tolerance is relative to them. Where the constraints leave
    less room, as those of an equality do, aim well within what there is. Return None if they leave none.
    """
    space, xp, distance = work.space, work.xp, _distance(work, model, at)
    if not distance > 0:
        return None
    scales, free = work.scales * distance, work.free(at)
    lower = np.where(free, np.maximum((space.lower - at.x) / scales, -_REACH), 0.0)
    upper = np.where(free, np.minimum((space.upper - at.x) / scales, _REACH), 0.0)
    # Functions often blow up at a bound, like 1 / x, so a variable near one costs more to move.
    room = np.minimum(at.x - space.lower, space.upper - at.x) / work.scales
    metric = np.diag(np.clip(room, *_ROOM_THAT_COUNTS) ** -2.0)
    has_gradient, norms = model.norms > 0, _norms(work, model)

    def solved(margin: float) -> tuple[Floats, float]:
        values = work.merit.on_equalities(
            work.state.noise.with_margins(at.constraints) + margin * distance * norms, at, norms
        )
        values = xp.where(has_gradient, values, like(-np.inf, norms))
        rows = Rows(values, model.jacobian, 1 / (distance * norms), scales)
        found = DenseQP(np.zeros(len(scales)), metric, rows, work.backend).solve(lower, upper)
        return found.s, found.min_violation

    margin = overshoot + work.merit.inside() / distance
    s, lacking = solved(margin)
    if lacking:
        s, lacking = solved(max(_ROOM * (margin - lacking), 0.0))
    x = space.clip(at.x + scales * s)
    if space.has_discrete and work.length(x - at.x) > max(2 * work.state.region.radius, 10 * distance):
        return None  # it is the discrete variables that must move
    return None if lacking > _NO_WAY_IN or np.array_equal(x, at.x) else x


def _norms(work: Workspace, model: LinearModel) -> Array:
    return work.xp.where(model.norms > 0, model.norms, like(1.0, model.norms))


def _distance(work: Workspace, model: LinearModel, at: Evaluation) -> float:
    """Return the scaled distance to the farthest violated constraint that has a gradient."""
    distances = work.state.noise.with_margins(at.constraints) / _norms(work, model)
    return work.backend.maximum(work.xp.where(model.norms > 0, distances, like(0.0, distances)))
