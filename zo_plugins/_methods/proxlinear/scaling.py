"""The scale of each variable that has no useful box, from how far it must move to change the outputs."""

import numpy as np

from ..._backend import TINY, Floats, Mask, finite_or_zero
from ..._problem.evaluation import Evaluation, constraints_of
from ..protocol import Requests
from .finite_differences import place, probed_variables
from .state import Event
from .workspace import Workspace

_MOVE = 0.1  # of a guessed scale: the move whose effect is measured
_LEAST_RESPONSE, _MOST_RESPONSE = 1e-5, 1e2  # it should change some output by a share in this range
_LEAP = 100.0  # well inside that range's width, so that a leap cannot jump over it
_LEAPS = 5  # ten orders of magnitude
_BETWEEN_LEAPS = 10.0  # the scale to settle on if one does
_MAX_FAILURES = 2  # of one move, which then counts as too long
_MISJUDGED = 90  # a scale that was off by about a leap may have hidden a gain
_SAME_VALUE = 1e-9  # relative fall of f since the last check, below which the scales still hold
_SIZES_PER_SCALE = 10  # the guess at the end of a search, so that the measured move is the variable's own size
_LEAST_REVISION = 1e-8  # of the old scale, for a variable that has ended at 0
_VANISHED = 1e-12  # of the gain so far: near a minimum of 0, every change is large beside the value itself


def calibrate(work: Workspace) -> Requests[None]:
    """Test the first guess at the scales."""
    scaling = work.state.scaling
    scaling.rescale((yield from _find_scales(work, scaling.variable_scales, 0.0, may_shrink=True)))


def revise(work: Workspace) -> Requests[Event | None]:
    """Where a search is about to end, find the scales again, from the sizes reached."""
    state, f, before, unboxed = work.state, work.point.f, work.scales, _unboxed(work)
    if not unboxed.any() or state.scaling.checked_at - f <= _SAME_VALUE * abs(f) + work.merit.lagrangian_noise():
        return None
    state.scaling.note_check(f)
    sizes = work.space.size(work.point.x)
    guess = np.where(unboxed, np.clip(_SIZES_PER_SCALE * sizes, _LEAST_REVISION * before, before), before)
    found = yield from _find_scales(work, guess, _VANISHED * abs(state.gain), may_shrink=False)
    # A value near 0 makes any scale look too large, so it shrinks only if the function also bends well within it.
    unit = max(work.merit.objective_scale(), state.penalty.beta)
    bent = np.diag(state.quasi_newton.matrix) * before**2 > _MISJUDGED * unit
    too_small = found > _MISJUDGED * before
    too_large = bent & (found == guess) & (found < before / _MISJUDGED)
    if not (too_small | too_large).any():
        return None
    state.scaling.rescale(np.where(too_small | too_large, found, state.scaling.variable_scales))
    return Event.SCALES_CHANGED


def _unboxed(work: Workspace) -> Mask:
    space = work.space
    narrower_than_the_box = work.state.scaling.variable_scales < space.upper - space.lower
    return probed_variables(space, work.point) & space.continuous & narrower_than_the_box


def _find_scales(work: Workspace, guess: Floats, least_size: float, *, may_shrink: bool) -> Requests[Floats]:
    """Leap up or down from `guess` until the response is in range. A variable that never responds keeps its scale."""
    space, x = work.space, work.point.x
    found, guess, undecided, last_leap = work.scales, guess.copy(), _unboxed(work), np.zeros(len(x))
    for attempt in range(_LEAPS):
        if not undecided.any():
            break
        moved = place(space, x, np.diag(_MOVE * guess)[undecided])
        points = yield from work.requests.exactly(moved, max_failures=_MAX_FAILURES)
        if attempt == 0 and work.point.f == 0:  # the other variables show what a usual change is
            least_size = float(np.median([abs(point.f) for point in points if point and point.f] or [0.0]))
        for i, point in zip(np.flatnonzero(undecided), points, strict=True):
            response = np.inf if point is None else _response(work, point, least_size)
            leap = -1 if response > _MOST_RESPONSE and may_shrink else 1 if response < _LEAST_RESPONSE else 0
            if leap == 0 or leap == -last_leap[i]:
                found[i], undecided[i] = guess[i] * _BETWEEN_LEAPS**leap, False
            else:
                guess[i], last_leap[i] = min(guess[i] * _LEAP**leap, space.upper[i] - space.lower[i]), leap
    return found


def _response(work: Workspace, point: Evaluation, least_size: float) -> float:
    """The relative change of the objective, or the typical one among the rows that moved, whichever is larger."""
    xp, before, model = work.xp, work.point, work.state.iterate.model
    sizes = xp.abs(finite_or_zero(before.constraints))
    if model is not None:  # an active row is near 0, so its size is how much it varies
        sizes = xp.maximum(sizes, model.row_norms)
    rises = constraints_of(xp.abs(finite_or_zero(point.outputs - before.outputs)))
    shares = xp.where(sizes > 0, rises / sizes, xp.zeros_like(sizes))
    moved = xp.astype(shares > 0, xp.float64)
    mean_log = xp.sum(xp.log(shares + (1 - moved))) / (xp.sum(moved) + TINY)
    typical, count = work.backend.host(xp.stack([xp.exp(mean_log), xp.sum(moved)]))
    return max(abs(point.f - before.f) / (abs(before.f) + least_size + TINY), float(typical) if count else 0.0)
