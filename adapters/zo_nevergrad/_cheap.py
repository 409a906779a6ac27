"""Cheap constraints (`register_cheap_constraint`): as rows that steer the steps, and as a filter on what is asked."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zo_plugins import minimize
from zo_plugins._backend import Floats

from ._parametrization import Variables

_ROOM = 1e-5  # steps stay this far inside, over the variables' scales, so that the probes around them are allowed too
_BISECTIONS = 16  # bring a walk about as near to an edge as `_ROOM`
_DRAWS = 600  # in search of any allowed point: about as many as Nevergrad's own repair makes
_NEAREST_DRAW = 0.01  # over the scales; the draws widen from this to the whole box
_REPAIR_ROOM = 1.01  # times the room, so that rounding leaves a repaired point inside it
_REPAIR_TOL = 1e-4  # a repair has to be near, not nearest
_REPAIR_ROUNDS = 20  # of probes, which keeps an ask quick
_REFUSED = 1.0  # the violation of a checker that returns False


def checkers(parameter: Any) -> Iterator[tuple[Any, Any]]:
    """Each registered function, with the parameter whose value it takes."""
    for function in parameter._constraint_checkers:
        yield parameter, function
    for child in getattr(parameter, "_content", {}).values():
        yield from checkers(child)


class CheapConstraints:
    """Evaluates the registered functions at our points, and moves a point that breaks one to a point that does not."""

    def __init__(self, variables: Variables, start: Floats) -> None:
        self._variables, self._space = variables, variables.space
        self._scale = self._space.guess_scales(start)
        at_start = self._at(start)
        self.count, self._room = len(at_start), np.zeros(len(at_start))
        for move in np.diag(_ROOM * self._scale)[self._space.continuous] if self.count else ():
            sides = np.array([self._at(self._space.clip(start + sign * move)) for sign in (1, -1)])
            with np.errstate(invalid="ignore"):
                rises = np.nan_to_num(np.abs(sides - at_start), posinf=0.0)
            self._room = np.maximum(self._room, rises.max(axis=0))

    def violations(self, candidate: Any) -> Floats:
        """In our sign. True has no distance to give, so it is -inf; Nevergrad lets NaN pass too."""
        found = [function(parameter.value) for parameter, function in checkers(candidate)]
        rows = [(-np.inf if g else _REFUSED) if isinstance(g, bool | np.bool_) else -float(g) for g in found]
        values: Floats = np.nan_to_num(np.array(rows, float), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        return values

    def rows(self, candidate: Any) -> Floats:
        return self.violations(candidate) + self._room

    def _at(self, x: Floats) -> Floats:
        return self.violations(self._variables.candidate(x))

    def allows(self, x: Floats) -> bool:
        return not (self._at(x) > 0).any()

    def repaired(self, x: Floats, anchor: Floats | None, rng: np.random.Generator) -> Floats | None:
        """An allowed point near `x`, found without evaluating the objective. `anchor` is some allowed point."""
        x = self._projected(x)
        if self.allows(x):
            return x
        if anchor is None:
            spreads = self._scale * np.geomspace(_NEAREST_DRAW, 1.0, _DRAWS)[:, None]
            draws = (
                self._space.anywhere(x, s, rng) if i % 2 else self._space.around(x, s, rng)
                for i, s in enumerate(spreads)
            )
            anchor = next(filter(self.allows, draws), None)
        return None if anchor is None else self._walked(anchor, x)

    def _projected(self, x: Floats) -> Floats:
        """The nearest point that meets the checkers that return a distance."""
        space, found = self._space, self._at(x)
        graded = np.isfinite(found) & (found != _REFUSED)
        if not (found[graded] > 0).any():
            return x
        free = space.continuous
        nearest: Floats = minimize(
            lambda z: float(np.sum(((z - x) / self._scale) ** 2)),
            x,
            constraints=lambda z: (self._at(z) + _REPAIR_ROOM * self._room)[graded],
            bounds=np.c_[np.where(free, space.lower, x), np.where(free, space.upper, x)],
            tol=_REPAIR_TOL,
            max_evals=_REPAIR_ROUNDS * (len(x) + 2),
            seed=0,
        ).x
        return nearest

    def _walked(self, anchor: Floats, target: Floats) -> Floats:
        """From `anchor` towards `target`, one variable at a time, each as far as is allowed."""
        x = anchor
        for move in np.diag(target - anchor)[target != anchor]:
            if self.allows(self._space.snap(x + move)):
                x = self._space.snap(x + move)
                continue
            for _ in range(_BISECTIONS):
                move = move / 2
                x = self._space.snap(x + move) if self.allows(self._space.snap(x + move)) else x
        return x
