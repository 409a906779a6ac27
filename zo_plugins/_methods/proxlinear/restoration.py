"""From a point just outside to one strictly inside, so that a run has an answer whenever it is stopped.

SQP iterates approach curved limits from outside, and may stay there until the very end.
"""

import numpy as np

from ..._backend import Array, Floats, like
from ..._kernels.step import Rows, StepProblem
from ..._problem.evaluation import Evaluation
from ..protocol import Requests
from .finite_differences import probed_variables
from .linear_model import LinearModel
from .workspace import Workspace

_NEAR = 0.05  # scaled violation beyond which the next round's step is the better way in
_OVERSHOOT = 0.3  # of the violation: carried slopes err by about so much
_REACH = 300  # violations: rows that need a longer move are nearly parallel, and the model would not hold
_WORTH = 1e-3  # relative gain over the answer in hand, below which a new one is not worth an evaluation
_NOISE_COST = 5  # standard deviations
_TRIES, _TRIES_WITHOUT_ANSWER = 2, 4
_ROOM = 0.7  # share of a thin gap's half-width by which a step aims into it
_NO_WAY_IN = 0.1  # share of the violation that no step removes; less may be the solver's own error
_CONTRACTS = 0.9  # a try that leaves a larger share of the violation has learned nothing


def is_due(work: Workspace) -> bool:
    """Whether the iterate is just outside, and clearly better than the answer in hand."""
    point, violation = work.point, work.merit.violation(work.point)
    if work.state.noise.is_sure(point, work.backend) or violation.flat or violation.scaled > _NEAR:
        return False
    held = _answer_in_hand(work)
    return held is None or point.f < held.f - _WORTH * min(abs(held.f), work.merit.objective_scale()) - noise_cost(work)


def noise_cost(work: Workspace) -> float:
    """By how much the noise may make a sure point look worse than the iterate, or its margins make it so."""
    return _NOISE_COST * work.merit.lagrangian_noise() * max(len(work.state.iterate.duals.rows), 1) ** 0.5


def keep_an_answer(work: Workspace) -> Requests[None]:
    """After a round. The search goes on from the restored point only if its merit is better."""
    if is_due(work):
        tries = _TRIES_WITHOUT_ANSWER if _answer_in_hand(work) is None else _TRIES
        point = yield from restore(work, work.point, tries)
        if work.merit(point) < work.merit(work.point):
            work.state.iterate.move_to(point)


def restore(work: Workspace, point: Evaluation, tries: int) -> Requests[Evaluation]:
    """Newton steps on the violated rows. Gives a feasible point, or else the last that came nearer."""
    model, noise, overshoot = work.model, work.state.noise, _OVERSHOOT
    for _ in range(tries):
        x = None if noise.is_sure(point, work.backend) else nearest_inside(work, model, point, overshoot)
        found = None if x is None else (yield from work.requests.candidate_at(x))
        if found is None:
            break
        found = yield from work.requests.replicate(found)
        noise.keep_if_surely_feasible(found, work.backend)
        if not noise.is_sure(found, work.backend) and _distance(work, model, found) > _CONTRACTS * _distance(work, model, point):
            overshoot *= 3
            continue
        point = found
    return point


def nearest_inside(work: Workspace, model: LinearModel, at: Evaluation, overshoot: float = _OVERSHOOT) -> Floats | None:
    """The nearest point at which the model has every row inside by `overshoot` times the present violation.

    Lengths are measured in violations, so that the solver's tolerance is relative to them. Where the rows leave less
    room, as those of an equality do, it aims well within what there is. None if they leave none.
    """
    space, xp, distance = work.space, work.xp, _distance(work, model, at)
    if not distance > 0:
        return None
    scales, free = work.scales * distance, probed_variables(space, at) & space.continuous
    lower = np.where(free, np.maximum((space.lower - at.x) / scales, -_REACH), 0.0)
    upper = np.where(free, np.minimum((space.upper - at.x) / scales, _REACH), 0.0)
    sloped, norms = model.row_norms > 0, _norms(work, model)

    def solved(margin: float) -> tuple[Floats, float]:
        values = xp.where(sloped, _values(work, at) + margin * distance * norms, like(-np.inf, norms))
        rows = Rows(values, model.row_jacobian, 1 / (distance * norms), scales)
        found = StepProblem(np.zeros(len(scales)), np.eye(len(scales)), rows, work.backend).solve(lower, upper)
        return found.s, found.min_violation

    margin = overshoot + work.merit.inside() / distance
    s, lacking = solved(margin)
    if lacking:
        s, lacking = solved(max(_ROOM * (margin - lacking), 0.0))
    x = space.clip(at.x + scales * s)
    return None if lacking > _NO_WAY_IN or np.array_equal(x, at.x) else x


def _values(work: Workspace, at: Evaluation) -> Array:
    noise = work.state.noise
    return at.constraints if noise.estimate is None else at.constraints + noise.estimate.aimed_margins(noise.replicates)


def _norms(work: Workspace, model: LinearModel) -> Array:
    return work.xp.where(model.row_norms > 0, model.row_norms, like(1.0, model.row_norms))


def _distance(work: Workspace, model: LinearModel, at: Evaluation) -> float:
    """To the farthest violated row that has a slope, over the scales."""
    distances = _values(work, at) / _norms(work, model)
    return work.backend.maximum(work.xp.where(model.row_norms > 0, distances, like(0.0, distances)))


def _answer_in_hand(work: Workspace) -> Evaluation | None:
    noise = work.state.noise
    known = [noise.surely_feasible(work.point), None if noise.rough or noise.outliers else work.context.news.best]
    return min((point for point in known if point and point.feasible), key=lambda point: point.f, default=None)
