"""The scale of each variable that has no useful box, from how far it must move to change the outputs."""

import numpy as np

from ..._backend import Floats, Mask, finite_or_zero
from ..._problem.evaluation import Evaluation
from ..protocol import Requests
from . import probing
from .bench import Bench, present

_RESPONSE = (1e-5, 1e2)  # a tenth of a variable's scale should change some output by a share in this range
_LEAP = 100.0
_LEAPS = 5
_MISJUDGED = 90  # a scale that was off by this factor may have hidden a gain


def calibrate(bench: Bench) -> Requests[None]:
    bench.state.typical = yield from _search(bench, bench.state.typical, 0.0, shrink=True)


def revise(bench: Bench) -> Requests[bool]:
    """Where a search is about to end, find the scales again, from the sizes reached. Returns whether they changed."""
    state, before, unboxed = bench.state, bench.scale, _unboxed(bench)
    if not unboxed.any() or state.revised_at - state.centre.f <= 1e-9 * abs(state.centre.f) + bench.blur():
        return False
    state.revised_at, size = state.centre.f, bench.space.size(state.centre.x)
    guess = np.where(unboxed, np.clip(10 * size, 1e-8 * before, before), before)
    # Near a minimum of 0, every change is large beside the value itself.
    found = yield from _search(bench, guess, 1e-12 * abs(state.first_value - state.centre.f), shrink=False)
    # A value near 0 makes any scale look too large, so it shrinks only if the function also bends well within it.
    bent = np.diag(present(state.curvature)) * before**2 > _MISJUDGED * max(bench.slope(), state.penalty)
    wrong = (found > _MISJUDGED * before) | (bent & (found == guess) & (found < before / _MISJUDGED))
    state.typical = np.where(wrong, found, state.typical)
    return bool(wrong.any())


def _unboxed(bench: Bench) -> Mask:
    space = bench.space
    return (
        probing.axes(bench, bench.state.centre) & space.continuous & (bench.state.typical < space.upper - space.lower)
    )


def _search(bench: Bench, guess: Floats, least_size: float, *, shrink: bool) -> Requests[Floats]:
    """Leap up or down from `guess` until the response is in range. A variable that never responds keeps its scale."""
    space, x = bench.space, bench.state.centre.x
    found, guess, open_, leapt = bench.scale, guess.copy(), _unboxed(bench), np.zeros(len(x))
    for leap in range(_LEAPS):
        if not open_.any():
            break
        points = yield from bench.measure(probing.place(bench, x, np.diag(0.1 * guess)[open_]), patience=2)
        if leap == 0 and bench.state.centre.f == 0:  # the other variables show what a usual change is
            least_size = float(np.median([abs(point.f) for point in points if point and point.f] or [0.0]))
        for i, point in zip(np.flatnonzero(open_), points, strict=True):
            response = np.inf if point is None else _response(bench, point, least_size)
            change = -1 if response > _RESPONSE[1] and shrink else 1 if response < _RESPONSE[0] else 0
            if change == 0 or change == -leapt[i]:
                found[i], open_[i] = guess[i] * 10.0**change, False
            else:
                guess[i], leapt[i] = min(guess[i] * _LEAP**change, space.upper[i] - space.lower[i]), change
    return found


def _response(bench: Bench, point: Evaluation, least_size: float) -> float:
    """The relative change of the objective, or the typical one among the rows that moved, whichever is larger."""
    xp, before = bench.xp, bench.state.centre.outputs
    size = xp.abs(finite_or_zero(before))
    if bench.state.model is not None:  # an active row is near 0, so its size is how much it varies
        size = xp.maximum(size, xp.concat([size[:1], bench.model.norms]))
    rises = xp.abs(finite_or_zero(point.outputs - before))
    shares = xp.where(size > 0, rises / size, xp.zeros_like(size))[1:]
    moved = xp.astype(shares > 0, xp.float64)
    mean_log = xp.sum(xp.log(shares + (1 - moved))) / (xp.sum(moved) + 1e-300)
    rows, count = bench.backend.host(xp.stack([xp.exp(mean_log), xp.sum(moved)]))
    f = bench.state.centre.f
    return max(abs(point.f - f) / (abs(f) + least_size + 1e-300), float(rows) if count else 0.0)
