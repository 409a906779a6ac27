"""Signed distances for yes/no constraints, so that a search can follow their boundary like any other's.

The distance is the shortest to the boundary along any one continuous variable, in scaled units. For a flat boundary
it is linear in x. Bisection finds it, since known constraints are cheap.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..._backend import Floats, Indices, Mask
from ..space import Space

_LOOKS = (1e-6, 2e-3, 0.05, 0.2, 0.6)  # scaled distances at which a boundary is sought
_HALVINGS = 56  # the distance must be smooth under small finite-difference steps, even if the scales are far too large
_ROUGH_HALVINGS = 26
_CENTRING_SWEEPS, _CENTRING_PRECISION = 2, 1e-2
_INSIDE = 1e-7  # fraction of its length by which a repair overshoots the boundary

Broken = Callable[[Floats], Mask]


def crossing(is_broken: Callable[[float], bool], allowed: float, broken: float, precision: float) -> float:
    """Bisect between `allowed` and `broken`, and return the last allowed position."""
    while abs(broken - allowed) > precision:
        middle = (allowed + broken) / 2
        allowed, broken = (allowed, middle) if is_broken(middle) else (middle, broken)
    return allowed


def _first_change(has_changed: Callable[[int, float], bool], count: int, halvings: int) -> tuple[int, float] | None:
    """Return which of `count` directions flips the verdict soonest, and a distance just past the flip; or None."""
    for near, far in zip((0.0, *_LOOKS), _LOOKS, strict=False):
        if ways := [way for way in range(count) if has_changed(way, far)]:
            for _ in range(halvings):
                middle = (near + far) / 2
                first = next((k for k, way in enumerate(ways) if has_changed(way, middle)), None)
                near, far, ways = (middle, far, ways) if first is None else (near, middle, ways[first:])
                if first is not None and len(ways) > 1:
                    ways = [way for way in ways if has_changed(way, far)]
            return ways[0], far
    return None


class Edges:
    """The boundaries of the yes/no constraints. `centre` lies well inside all of them."""

    def __init__(self, space: Space, scales: Floats, broken: Broken, centre: Floats) -> None:
        self._space, self._scales, self._broken, self._centre = space, scales, broken, centre
        self._axes = np.kron(np.diag(scales)[space.continuous], [[1.0], [-1.0]])

    def distances(self, x: Floats, rows: Indices) -> Floats:
        """Return the scaled distance to the boundary of each constraint in `rows`, positive where it is violated."""
        broken, here = cache(lambda way, t: self._broken(self._space.clip(x + t * self._axes[way]))), self._broken(x)

        def distance(row: int) -> float:
            found = _first_change(lambda way, t: broken(way, t)[row] != here[row], len(self._axes), _HALVINGS)
            return (_LOOKS[-1] if found is None else found[1]) * (1.0 if here[row] else -1.0)

        return np.array([distance(row) for row in rows.tolist()])

    def pulled_in(self, x: Floats, movable: Mask) -> Floats | None:
        """Return the nearest point that meets all yes/no constraints, along one axis or towards the centre; or None."""
        inward = (self._centre - x) * (self._space.continuous & movable)
        length = float(np.linalg.norm(inward / self._scales))
        ways = np.r_[[inward / (length or 1.0)], self._axes[~self._axes[:, ~movable].any(axis=1)]]

        def is_allowed(way: int, t: float) -> bool:
            return not self._broken(self._space.clip(x + t * ways[way])).any()

        if (found := _first_change(is_allowed, len(ways), _ROUGH_HALVINGS)) is None:
            if not (length and is_allowed(0, length)):
                return None
            found = 0, crossing(lambda t: not is_allowed(0, t), length, 0.0, _INSIDE * length)
        way, t = found
        return self._space.clip(x + t * (1 + _INSIDE * is_allowed(way, t * (1 + _INSIDE))) * ways[way])


def centred(x: Floats, space: Space, scales: Floats, broken: Broken) -> Floats:
    """Move an allowed point well inside the constraints, to the midpoint of the chord along each axis in turn."""
    for move in np.tile(np.diag(scales)[space.continuous], (_CENTRING_SWEEPS, 1)):

        def is_broken(t: float, x: Floats = x, move: Floats = move) -> bool:
            return bool(broken(space.clip(x + t * move)).any())

        ends = [crossing(is_broken, 0.0, end, _CENTRING_PRECISION) if is_broken(end) else end for end in (-1.0, 1.0)]
        middle = space.clip(x + np.outer(ends, move)).mean(axis=0)
        x = x if broken(middle).any() else middle
    return x
