"""Estimate the scales of variables without useful bounds, from how far each must move to change the outputs."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._backend import TINY, Floats, Mask, finite_or_zero, like
from ..._problem.evaluation import Evaluation, constraints_of
from ..common.protocol import Requests
from .finite_differences import displaced
from .outliers import screen_line
from .state import Event, Scaling
from .workspace import Workspace

_MOVE = 0.1  # length of the test move, as a fraction of the guessed scale
_WEAKEST, _STRONGEST = 1e-3, 1e2  # acceptable range of the response; 1 is the outputs' own magnitude
_FAIR = (0.03, 1.0)  # an accepted scale is then adjusted towards this range of responses
_BLIND_LEAP = 1e3  # growth factor after a move that changed nothing
_RETREAT = 30  # shrink factor after a failed move, which may only have crossed a region's boundary
_LONGEST_LEAP = 1e4  # so that one odd response cannot send a variable to an absurd value
_LEAPS = 6
_FARTHEST = 1e10  # times max(guess, 1): a variable with no effect by then is taken to have none
_LIKE_AN_OUTLIER = 0.9  # a response that an outlier at the start would explain equally well
_NO_SIZE = 1e-9  # a guess below this that changes nothing came from a start that is effectively 0
_MAX_FAILURES = 2  # per move, one on each side; the move then counts as too long
_SUBSTITUTE_GROWTH = 0.01
_MISJUDGED = 30  # a scale that was off by this factor may have hidden a decrease
_SAME_PLACE = 1e-2  # in scaled units: the scales still hold this near to where they were measured
_VISIBLE_NOISE = 10  # standard deviations that a move must change the value by
_VISIBLE_ROUNDING = 1e5  # the same in rounding errors; if probes then resolve too little, f counts as quantized
_AS_GOOD_AS_ZERO = 1e-7  # fraction of a move: the precision with which a search finds a minimum at 0

Response = Callable[[Evaluation], float]


def calibrate(work: Workspace) -> Requests[None]:
    """Correct the initial scales, by comparing test moves' effects with the outputs' magnitudes."""
    moved = yield from _move(work, work.scales, _unboxed(work))
    if any(point and _relative_response(work, abs(work.point.f), point) > _LIKE_AN_OUTLIER for point in moved.values()):
        yield from screen_line(work, (yield from work.requests.replications(work.point, 2)))
    f = work.point.f
    # If f is 0, the other variables show what a usual change is.
    size = abs(f) or float(np.median([abs(point.f) for point in moved.values() if point and point.f] or [0.0]))
    found = yield from _find_scales(work, moved, partial(_relative_response, work, size))
    work.state.scaling = Scaling(found, work.point.x)


def revise(work: Workspace) -> Requests[Event | None]:
    """Measure the scales again: each variable should move the Lagrangian about as much as the others, and visibly."""
    scaling, before, unboxed = work.state.scaling, work.scales, _unboxed(work)
    if not unboxed.any() or (scaling.checked and work.length(work.point.x - scaling.centre) < _SAME_PLACE):
        return None
    moved = yield from _move(work, before, unboxed)
    found = yield from _find_scales(work, moved, partial(_weighted_response, work, _usual_effect(work, moved)))
    misjudged = (found > _MISJUDGED * before) | (found < before / _MISJUDGED)
    work.state.scaling = Scaling(found if misjudged.any() else before, work.point.x, checked=not misjudged.any())
    return Event.SCALES_CHANGED if misjudged.any() else None


def _unboxed(work: Workspace) -> Mask:
    """Return the continuous variables whose bounds are too wide, compared with the start, to give a scale."""
    space = work.space
    narrower_than_the_box = work.context.problem.first_scales < space.upper - space.lower
    return work.free() & narrower_than_the_box


def _move(work: Workspace, scales: Floats, variables: Mask) -> Requests[dict[int, Evaluation | None]]:
    """Evaluate a move of each of the `variables` alone."""
    if not variables.any():
        return {}
    points = displaced(work.space, work.point.x, np.diag(_MOVE * scales)[variables])
    if known := work.known:
        points = np.array([x if known.allows(x) else work.space.clip(2 * work.point.x - x) for x in points])

    def other_side(slot: int, k: int) -> Floats:
        factor = (-1) ** k * (1 + k * _SUBSTITUTE_GROWTH)
        return displaced(work.space, work.point.x, factor * (points[slot] - work.point.x))

    found = yield from work.requests.ask(points, other_side, _MAX_FAILURES)
    return dict(zip(np.flatnonzero(variables).tolist(), found.first(), strict=True))


def _find_scales(work: Workspace, moved: dict[int, Evaluation | None], response: Response) -> Requests[Floats]:
    """Grow or shrink each scale until its response is in range. A variable that never responds keeps its scale."""
    found, guess, d = work.scales.copy(), work.scales.copy(), work.space.dimension
    longest = np.minimum(work.space.upper - work.space.lower, _FARTHEST * np.maximum(guess, 1.0))
    too_short, too_long = np.zeros(d), np.full(d, np.inf)
    for leaps_left in reversed(range(_LEAPS)):
        undecided = np.zeros(d, bool)
        for i, point in moved.items():
            seen = np.inf if point is None else response(point)
            if 0 < seen < np.inf:
                found[i] = min(guess[i] * _fine_correction(seen), longest[i])
            if not _WEAKEST <= seen <= _STRONGEST:
                (too_short if seen < _WEAKEST else too_long)[i] = guess[i]
                after = min(_leap(guess[i], seen, too_short[i], too_long[i]), longest[i])
                undecided[i], guess[i] = after != guess[i], after
        moved = yield from _move(work, guess, undecided & (leaps_left > 0))
    return found


def _fine_correction(response: float) -> float:
    """Return a factor on the scale. The exponent 0.7 lies between those for a parabola (0.5) and a line (1)."""
    return float(np.clip(np.clip(response, *_FAIR) / response, 1e-2, 1e2) ** 0.7)


def _leap(guess: float, response: float, too_short: float, too_long: float) -> float:
    if too_short > 0 and too_long < np.inf:
        return float(np.sqrt(too_short) * np.sqrt(too_long))
    if response == 0:
        return 1.0 if guess < _NO_SIZE else guess * _BLIND_LEAP
    if response == np.inf:
        return guess / _RETREAT
    # Between the powers that are right for a line and for a parabola, so that both come into range.
    return guess * float(np.clip(response**-0.7, 1 / _LONGEST_LEAP, _LONGEST_LEAP))


def _relative_response(work: Workspace, size: float, point: Evaluation) -> float:
    """Return the relative change of the objective, or the typical one among the constraints that changed.

    An output near 0 makes any move look large, so the response exceeds 1 only if both do. The exception is when more
    constraints change greatly than could all be near 0 at one point, since a constant in f makes any move look small.
    """
    xp, before = work.xp, work.point
    sizes = xp.abs(finite_or_zero(before.constraints))
    changes = constraints_of(xp.abs(finite_or_zero(point.outputs - before.outputs)))
    shares = xp.where(sizes > 0, changes / sizes, xp.zeros_like(sizes))
    moved = xp.astype(shares > 0, xp.float64)
    sums = [xp.sum(moved), xp.sum(xp.log(shares + (1 - moved))), xp.sum(xp.minimum(shares, moved))]
    weakest = xp.min(xp.concat([xp.where(shares > 0, shares, like(np.inf, shares)), like([np.inf], shares)]))
    count, logs, capped, weakest = work.backend.host(xp.stack([*sums, weakest])).tolist()
    if count > 2 * work.space.dimension and weakest > _STRONGEST:
        return float(weakest)
    responses = [abs(point.f - before.f) / (size + TINY)] * (point.f != before.f)
    responses += [max(float(np.exp(logs / count)), capped / count)] if count else []
    return min(max(responses), max(min(responses), 1.0)) if responses else 0.0


def _effect(work: Workspace, point: Evaluation) -> float:
    """Return the absolute change in the objective and the multiplier-weighted constraints, in the units of f."""
    return float(work.lagrangian(work.xp.abs(finite_or_zero(point.outputs - work.point.outputs))))


def _usual_effect(work: Workspace, moved: dict[int, Evaluation | None]) -> float:
    """Return the median effect of a move.

    Far from the start, the initial scales may be much too large. So a move counts only up to the variable's own
    magnitude, unless all magnitudes are effectively 0.
    """
    x, model, found = work.point.x, work.state.iterate.model, {i: point for i, point in moved.items() if point}
    if not found:
        return 0.0
    variables, effects = list(found), np.array([_effect(work, point) for point in found.values()])
    moves = np.array([abs(point.x[i] - x[i]) for i, point in found.items()]) + TINY
    shares = np.minimum(work.space.size(x)[variables] / moves, 1.0)
    if model is not None and shares.max() > _AS_GOOD_AS_ZERO:
        linear = np.minimum(np.abs(model.gradient[variables]) * moves, effects)
        return min(float(np.max(linear * shares + (effects - linear) * shares**2)), float(np.median(effects)))
    return float(np.median(effects))


def _weighted_response(work: Workspace, usual: float, point: Evaluation) -> float:
    """Return a move's effect relative to `usual`. One that noise or rounding could hide counts as too weak."""
    effect = _effect(work, point)
    least = work.merit.lagrangian_noise() * (_VISIBLE_NOISE if work.state.noise.inexact else _VISIBLE_ROUNDING)
    response = effect / (max(usual, least / _FAIR[0]) + TINY)
    return response if effect >= least else min(response, _WEAKEST / 2)
