"""A yes/no rule as a distance, so that a search can follow its edge like that of any other constraint.

The distance is measured along the line from a fixed inner point, as in Minkowski's gauge of a set. Bisection finds
it, since the rule is cheap. Lengths are over the variables' scales.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..._backend import Floats, Indices, Mask
from ..space import Space

_LOOKS = (1e-6, 1e-3, 0.03, 0.12, 0.3, 0.6)  # distances at which an edge is sought, on both sides
_LAST_BIT = 1e-15  # narrow probes must find the distance smooth
_CENTRING_SWEEPS, _CENTRING_PRECISION = 2, 1e-2

Broken = Callable[[Floats], Mask]


def crossing(is_broken: Callable[[float], bool], allowed: float, broken: float, precision: float) -> float:
    """The last allowed place between two others."""
    while abs(broken - allowed) > precision:
        middle = (allowed + broken) / 2
        allowed, broken = (allowed, middle) if is_broken(middle) else (middle, broken)
    return allowed


class Edges:
    """The edges of the rules, as seen from `centre`. Only the continuous variables move."""

    def __init__(self, space: Space, scales: Floats, broken: Broken, centre: Floats) -> None:
        self._space, self._scales, self._broken, self.centre = space, scales, broken, centre

    def distances(self, x: Floats, rows: Indices) -> Floats:
        """To the nearest edge of each of those rules: positive where it is broken."""
        outward = (x - self.centre) * self._space.continuous
        outward = outward / (np.linalg.norm(outward / self._scales) or 1.0)
        broken = cache(lambda t: self._broken(self._space.clip(x + t * outward))[rows])
        here, found, before = broken(0.0), np.full(len(rows), np.inf), 0.0
        for look in _LOOKS:
            for side in (1.0, -1.0):
                for k in np.flatnonzero((broken(side * look) != here) & (found > before)):
                    ends = (side * look, side * before) if here[k] else (side * before, side * look)
                    edge = crossing(lambda t, k=k: bool(broken(t)[k]), *ends, _LAST_BIT)  # type: ignore[misc]
                    found[k] = min(found[k], abs(edge))
            before = look
            if (found <= look).all():
                break
        distances: Floats = np.minimum(found, _LOOKS[-1]) * np.where(here, 1.0, -1.0)
        return distances

    def pulled_in(self, x: Floats, margin: float) -> Floats | None:
        """`x`, moved towards the centre until it is that far inside all the rules. None if that does not help."""
        inward = (self.centre - x) * self._space.continuous
        length = float(np.linalg.norm(inward / self._scales))
        if not length:
            return None

        def is_broken(t: float) -> bool:
            return bool(self._broken(x + t / length * inward).any())

        before = 0.0
        for look in [*(look for look in _LOOKS if look < length), length]:
            if not is_broken(look):
                return x + min(crossing(is_broken, look, before, margin) + margin, look) / length * inward
            before = look
        return None


def centred(x: Floats, space: Space, scales: Floats, broken: Broken) -> Floats:
    """A point well inside the rules, given any that meets them: the middle of the chord along each axis in turn."""
    for move in np.tile(np.diag(scales)[space.continuous], (_CENTRING_SWEEPS, 1)):

        def is_broken(t: float, x: Floats = x, move: Floats = move) -> bool:
            return bool(broken(space.clip(x + t * move)).any())

        ends = [crossing(is_broken, 0.0, end, _CENTRING_PRECISION) if is_broken(end) else end for end in (-1.0, 1.0)]
        middle = space.clip(x + np.outer(ends, move)).mean(axis=0)
        x = x if broken(middle).any() else middle
    return x
