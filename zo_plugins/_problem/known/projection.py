"""Projection onto the graded known constraints: those that return a distance rather than yes or no."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._backend import Backend, Floats, Indices, Mask, finite_or_zero, no_rows
from ..._kernels.moves import MoveProblem
from ..._kernels.scatter import ROUNDING
from ..._kernels.step import DenseQP, Rows
from ..space import Space

_INSIDE = 1e-10  # in scaled units: a repair aims as far inside as a step does

_DIFFERENCE = 1e-7  # finite-difference step, in scaled units
_CELL = 2.0**-10  # in scaled units: points in one cell share a Jacobian, which must not depend on call order
_NEWTON_STEPS, _HALVINGS = 40, 8
_STALLED = 0.9  # fraction of the distance that a step on a fresh Jacobian may leave, unless the constraints conflict
_FAST = 0.1  # fraction of the distance that a step on an old Jacobian may leave
_ON_SURFACE = 3e-15  # in scaled units: a finite difference divides the remaining residual by 1e-7
_OPPOSITE, _STEADY = 1e-6, 1e-9  # times the gradient norm: how far an equality's sides may differ, and their gap vary
_REACH = 1e6  # bound on a step, in multiples of the distance
_ROOM = 1e-9  # fraction of the distance that the quadratic program leaves between the two sides of an equality
_PROGRAMS, _MOST_MOVES, _MOST_ROWS = 3, 1000, 200  # mixed-integer programs for one repair, and their size
_PLACES = (1, -1, 2, -2)


class Equalities(NamedTuple):
    """Pairs of opposite constraints with almost no slack between them. Points are held midway between the two."""

    rows: Indices = no_rows()  # the two of each pair are adjacent
    room: Floats = np.zeros(0)  # each constraint's slack at the midpoint
    steepness: Floats = np.zeros((0, 0))  # the absolute values of their Jacobian at the start


class Projection:
    """Repairs points by minimum-norm Newton steps in continuous variables and small integer programs in the rest."""

    def __init__(self, space: Space, scales: Floats, values: Callable[[Floats], Floats]) -> None:
        """Set up for `values`, which returns the constraint values, with -inf for those to ignore."""
        self._space, self.scales, self._values, self._backend = space, scales, values, Backend()
        self._last: dict[bool, tuple[bytes, Floats]] = {}
        self.equalities = Equalities()

    def slopes(self, x: Floats, *, rough: bool = False) -> Floats:
        """Return the Jacobian, one row per variable: a secant to the next level if discrete, and 0 if categorical."""
        space = self._space
        if rough:
            x = space.clip(np.where(space.continuous, np.round(x / self.scales / _CELL) * _CELL * self.scales, x))
        if self._last.get(rough, (None,))[0] != x.tobytes():
            here, width = self._values(x), _DIFFERENCE * space.scales_at(x, self.scales)
            up, down = (np.where(space.discrete, space.shifted(x, k), space.clip(x + k * width)) for k in (1, -1))
            found = np.zeros((len(x), len(here)))
            for i in np.flatnonzero(space.ordered):
                for end in (side for side in (up[i], down[i]) if side != x[i]):
                    rises = self._values(np.where(np.arange(len(x)) == i, end, x)) - here
                    found[i] = finite_or_zero(rises / (end - x[i]))
                    if not (rises == np.inf).any():  # otherwise a constraint is undefined on this side
                        break
            self._last[rough] = x.tobytes(), found
        return self._last[rough][1]

    def is_met(self, x: Floats, values: Floats) -> bool:
        rows, room, steepness = self.equalities
        if (values > 0).any():
            return False
        if not len(rows):
            return True
        precision = (_ON_SURFACE * self.scales + ROUNDING * self._space.size(x)) @ steepness
        return bool((values[rows] + room <= precision).all())

    def find_equalities(self, x: Floats, elsewhere: Floats, widest: Callable[[Floats], Floats]) -> None:
        """Detect equalities at the allowed point `x`. `widest` maps gradient norms to the most slack that counts."""
        values, slopes = self._values(x), self.slopes(x) * self._space.continuous[:, None]
        norms, there = np.linalg.norm(slopes.T * self.scales, axis=1), np.array([*map(self._values, elsewhere)])
        near = np.flatnonzero((norms > 0) & (values > -2 * widest(norms)))
        pairs: list[int] = []
        for k, i in enumerate(near.tolist()):
            others = np.setdiff1d(near[k + 1 :], pairs)
            opposite = np.linalg.norm((slopes[:, others].T + slopes[:, i]) * self.scales, axis=1) < _OPPOSITE * norms[i]
            drift = np.abs(finite_or_zero(there[:, others] + there[:, [i]] - values[others] - values[i])).max(axis=0)
            opposite &= (drift < _STEADY * norms[i]) & (values[others] + values[i] >= -2 * widest(norms[others]))
            if i not in pairs and opposite.any():
                pairs += [i, int(others[opposite][0])]
        rows = np.array(pairs, np.int64)
        room = np.repeat(-values[rows].reshape(-1, 2).mean(axis=1), 2)
        self.equalities = Equalities(rows, room, np.abs(slopes[:, rows]))

    def nearest(self, x: Floats, movable: Mask) -> Floats:
        """Move `x` as close to allowed as possible: continuous variables first, and discrete ones only if needed."""
        space = self._space
        x = self.newton(x, movable & space.continuous)
        if not (movable & space.discrete).any() or not (self._values(x) > 0).any():
            return x
        for attempt in range(_PROGRAMS):
            moved = self._cheapest_moves(x, movable)
            if moved is None and attempt:
                break
            # Too far for moves of a few levels: solve the continuous relaxation first.
            x = self.newton(x, movable & space.ordered) if moved is None else moved
            x = self.newton(x, movable & space.continuous)
            if not (self._values(x) > 0).any():
                break
        return x

    def newton(self, x: Floats, free: Mask, steps: int = _NEWTON_STEPS) -> Floats:
        values, slopes = self._values(x), None
        for count in range(steps if free.any() else 0):
            if self.is_met(x, values):
                break
            fresh = slopes is None and count > 0
            slopes = self.slopes(x, rough=not fresh) if slopes is None else slopes
            norms = np.linalg.norm(slopes.T * self.scales * free, axis=1)
            distance = self._distance(values, norms)
            if not 0 < distance < np.inf:
                if fresh:
                    break
                slopes = None
                continue
            move = self._step(x, values, slopes, norms, free)
            for halving in range(_HALVINGS if fresh else 1):
                trial = self._space.snap(np.where(free, self._space.zeroed(x + move / 2**halving, self.scales), x))
                left = self._distance(found := self._values(trial), norms)
                if left < distance:
                    x, values = trial, found
                    break
            if fresh and not left < _STALLED * distance:
                break
            slopes = slopes if left < _FAST * distance else None
        return x

    def _distance(self, values: Floats, norms: Floats) -> float:
        """Return the largest linearized distance to a violated constraint with a gradient; inf if any is undefined."""
        values = values.copy()
        values[self.equalities.rows] += self.equalities.room
        return np.inf if (values == np.inf).any() else float((values / norms).max(where=norms > 0, initial=0.0))

    def _step(self, x: Floats, values: Floats, slopes: Floats, norms: Floats, free: Mask) -> Floats:
        """Return the minimum-norm step, solved in units of the distance so that the QP's tolerance is relative."""
        space, (rows, room, _), unit = self._space, self.equalities, self._distance(values, norms)
        margins = np.linalg.norm(slopes.T * free * (_INSIDE * self.scales + ROUNDING * space.size(x)), axis=1)
        # A constraint that is met keeps its slack; otherwise a probe beside it would be pushed away.
        aimed = np.where(values > 0, values + margins, np.minimum(values + margins, 0.0))
        off = (values[rows] - values[rows.reshape(-1, 2)[:, ::-1].ravel()]) / 2 if len(rows) else room
        aimed[rows] = off - _ROOM * unit * norms[rows]
        scales, sloped = unit * self.scales, norms > 0
        table = Rows(np.where(sloped, aimed, -np.inf), slopes, 1 / (unit * np.where(sloped, norms, 1.0)), scales)
        lower, upper = (
            np.where(free, np.clip((end - x) / scales, -_REACH, _REACH), 0.0) for end in (space.lower, space.upper)
        )
        step: Floats = DenseQP(np.zeros(len(x)), np.eye(len(x)), table, self._backend).solve(lower, upper).s
        return step * scales

    def _cheapest_moves(self, x: Floats, movable: Mask) -> Floats | None:
        """Repair `x` by moving discrete variables the fewest levels, assuming additive effects; None if that fails."""
        space, values = self._space, self._values(x)
        moves = space.moves(x, movable, _PLACES)[:_MOST_MOVES]
        if not moves or (values == np.inf).any():
            return None
        effects = np.array([self._values(space.with_coordinate(x, *move)) - values for move in moves])
        free = np.flatnonzero(movable & space.continuous)
        slopes = self.slopes(x)[free] * self.scales[free, None] if len(free) else effects[:0]
        effects = np.r_[np.nan_to_num(effects, nan=0.0, posinf=1e100, neginf=0.0), slopes, -slopes]
        sizes = np.abs(effects).max(axis=0, where=effects < 1e100, initial=0.0)
        if ((values > 0) & (sizes == 0)).any():
            return None
        rows = np.flatnonzero(sizes > 0)
        rows = rows[np.argsort(-values[rows] / sizes[rows], kind="stable")[:_MOST_ROWS]]
        variables, coordinates = np.array([move.variable for move in moves]), np.array([m.coordinate for m in moves])
        places = np.abs(coordinates - x[variables]) / space.spacing(x)[variables]
        costs = np.r_[np.where(space.categorical[variables], 1.0, places), np.ones(2 * len(free))]
        room = np.r_[(space.upper - x)[free], (x - space.lower)[free]] / np.tile(self.scales[free], 2)
        problem = MoveProblem(
            variables, costs, effects[:, rows] / sizes[rows], values[rows] / sizes[rows], (np.zeros(len(room)), room)
        )
        if (z := problem.solve([])) is None:
            return None
        return space.moved(x, [move for move, taken in zip(moves, z, strict=False) if taken])
