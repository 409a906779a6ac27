"""The region that the known constraints allow, and the repair of points outside it."""

import warnings
import zlib
from collections.abc import Iterator
from copy import copy
from functools import cached_property
from itertools import islice

import numpy as np

from ..._backend import Floats, Indices, Mask, no_rows
from ..constraints import EQUALITY_TOLERANCE, ConstraintLayout
from ..space import Space
from .edges import Edges, centred, crossing
from .projection import Equalities, Projection
from .rules import Rules

_DRAWS, _PROJECTED_DRAWS = 3000, 30  # random draws in search of an allowed point, and how many of them are repaired
_NEAREST_DRAW = 0.01  # in scaled units; the draws widen from this to the whole box
_SAMPLES = 48  # points used to tell a yes/no constraint from one that depends only on discrete variables
_ELSEWHERE = 16  # of those points, at which the gap between an equality's two sides must stay the same
_THIN, _THIN_AT_DEFAULT = 1e-6, 1e-3  # scaled slack that counts as an equality: at any tolerance, and at the default
_FARTHEST, _NEAR_MOVES = 16, 32  # most levels that a repair moves one discrete variable, and most such moves
_REPAIRS = 512  # cache size: on a small integer grid, the same repairs recur
_TURNS = 6  # alternations between the graded constraints and the yes/no ones
_NAMED = 8  # constraints in a message


class Unsatisfiable(ValueError):
    """No point was found that meets the known constraints."""


class Region:
    """The known constraints over one space. Every method depends on its arguments alone, as replay requires."""

    def __init__(self, rules: Rules, space: Space, origin: Floats, *, binding: bool = True) -> None:
        """Find an allowed `start` near `origin`. Without `binding`, the constraints are computed but not enforced."""
        self.layout, self.space = rules.layout, space
        self._rules, self._kept, self._scales = rules, rules.kept & binding, space.guess_scales(origin)
        self.yes_no = no_rows()
        self._rescaled: Region | None = None
        self._repairs: dict[bytes, Floats] = {}
        self._projection = Projection(space, self._scales, self._graded_values)
        with np.errstate(all="ignore"):
            self.start = self._find_a_point(origin)
            self._classify()
            polished = self._projection.nearest(self.start, space.continuous)
            self.start = polished if self.allows(polished) else self.start
        centre = centred(self.start, space, self._scales, self._breaks) if len(self.yes_no) else self.start
        self._edges = Edges(space, self._scales, self._breaks, centre)

    def scaled(self, scales: Floats | None) -> "Region":
        """Return this region with distances measured in `scales`. Its own scales are only a guess from the start."""
        if scales is None:
            return self
        if self._rescaled is None or not np.array_equal(self._rescaled._projection.scales, scales):
            other = copy(self)
            other._projection, other._rescaled = Projection(self.space, scales, self._graded_values), None
            other._projection.equalities = self.equalities
            self._rescaled = other
        return self._rescaled

    # Values and feasibility at a point

    def values(self, x: Floats) -> Floats:
        """Return the raw constraint values, with -inf for those that are not enforced."""
        return np.where(self._kept, self._rules(x), -np.inf)

    def _graded_values(self, x: Floats) -> Floats:
        values = self.values(x)
        values[self.yes_no] = -np.inf
        return values

    def allows(self, x: Floats) -> bool:
        return not (self.values(x) > 0).any()

    def admits(self, x: Floats) -> bool:
        """Whether `x` is allowed, and also meets each equality to rounding error."""
        return self._projection.is_met(x, self.values(x))

    def afresh(self, x: Floats) -> Floats:
        """Return all the constraint values, bypassing the cache, since the functions may have changed."""
        return self._rules.afresh(x)

    def broken(self, x: Floats, share: float = 0.0) -> str:
        """Name, for a message, the constraints that `x` violates or meets by less than `share` of its violation."""
        values = self.values(x)
        bar = -share * values.max(where=values < np.inf, initial=0.0)
        indices = np.unique(self.layout.locate(np.flatnonzero(values > bar))[0]).tolist()
        more = f" and {len(indices) - _NAMED} more" if len(indices) > _NAMED else ""
        return ", ".join(repr(self.layout.name(index)) for index in indices[:_NAMED]) + more

    def warn_if_broken(self, x: Floats, stacklevel: int) -> None:
        if not self.allows(x):
            message = f"The start breaks the known constraint {self.broken(x)}, and was moved to a point that does not."
            warnings.warn(message, stacklevel=stacklevel + 1)

    def rows(self, x: Floats) -> Floats:
        """Return the constraint values for a search: a yes/no constraint is replaced by its signed distance."""
        rows = self._rules(x)
        if len(self.yes_no) and self.space.continuous.any():
            rows[self.yes_no] = self._edges.distances(x, self.yes_no)
        return rows

    def slopes(self, x: Floats) -> Floats:
        """Return the Jacobian, with one row per variable. It is 0 for constraints that are not `graded`."""
        with np.errstate(all="ignore"):
            return self._projection.slopes(x)

    @cached_property
    def graded(self) -> Mask:
        return self._kept & ~np.isin(np.arange(len(self._kept)), self.yes_no)

    @property
    def equalities(self) -> Equalities:
        return self._projection.equalities

    def rows_in(self, layout: ConstraintLayout | None) -> Indices:
        """Return the flat indices of the known constraints in a problem's `layout`; none if it lacks any of them."""
        found = [None if layout is None else layout.by_name.get(family.name) for family in self.layout.families]
        if any(pair is None or pair[0].rows != own.rows for pair, own in zip(found, self.layout.families, strict=True)):
            return no_rows()
        return np.concatenate([no_rows(), *(first + np.arange(family.rows) for family, first in filter(None, found))])

    # Repair

    def admitted(self, x: Floats) -> Floats:
        """Return `x` if it may be evaluated, or else the nearest allowed point that can be found."""
        if self.admits(x):
            return x
        key = x.tobytes() + self._projection.scales.tobytes()
        if key not in self._repairs or not self.allows(self._repairs[key]):
            if len(self._repairs) >= _REPAIRS:
                self._repairs.clear()
            near = self.nearest(x)
            self._repairs[key] = self._walked(self.start, x, np.ones(len(x), bool)) if near is None else near
        return self._repairs[key]

    def projected(self, x: Floats) -> Floats:
        """Repair as `admitted` does, but also normal to yes/no boundaries, which takes d times as many calls."""
        if self._breaks(x).any():
            distances = Projection(self.space, self._scales, lambda at: np.where(self._kept, self.rows(at), -np.inf))
            with np.errstate(all="ignore"):
                x = distances.newton(x, self.space.continuous, steps=2)
        return self.admitted(x)

    def nearest(self, x: Floats, movable: Mask | None = None, anchor: Floats | None = None) -> Floats | None:
        """Return an allowed point near `x`, or None. An allowed `anchor` nearby helps it past yes/no constraints."""
        if self.admits(x):
            return x
        movable, near = np.ones(len(x), bool) if movable is None else movable, x
        with np.errstate(all="ignore"):
            for _ in range(_TURNS):
                near = self._projection.nearest(near, movable) if self.graded.any() else near
                if self.allows(near):
                    return near
                pulled = self._edges.pulled_in(near, movable) if self._breaks(near).any() else None
                if pulled is None:
                    break
                near = pulled
        for near in filter(self.admits, self._one_move_away(x, movable)):
            return near
        walked = None if anchor is None else self._walked(anchor, x, self.space.discrete)
        return walked if walked is not None and (walked == x)[~movable].all() else None

    def holding(self, x: Floats, movable: Mask) -> Floats | None:
        """Repair as `nearest` does, retrying from random points if that fails. Only `movable` variables change."""
        rng = np.random.default_rng(zlib.crc32(x.tobytes()))
        for k in range(_DRAWS if movable.any() else 1):
            start = np.where(movable, self.space.anywhere(x, self._scales, rng), x) if k else x
            near = self.nearest(start, movable) if k < _PROJECTED_DRAWS or self.allows(start) else None
            if near is not None:
                return near
        return None

    def _one_move_away(self, x: Floats, movable: Mask) -> Iterator[Floats]:
        """Yield the points that differ from `x` in one discrete variable, nearest first."""
        space = self.space
        if not (movable & space.discrete).any():
            return
        places = [sign * count for count in range(1, _FARTHEST + 1) for sign in (1, -1)]
        moves = dict.fromkeys([*space.moves(x, movable, places[:2]), *space.moves(x, movable, places)])
        yield from (space.moved(x, [move]) for move in islice(moves, _NEAR_MOVES + 2 * len(x)))

    def stepping_over(self, x: Floats, variable: int, sign: int) -> Floats | None:
        """Move a discrete variable in direction `sign` to its first allowed level, skipping forbidden ones; or None."""
        alone = np.arange(len(x)) == variable
        moves = self.space.moves(x, alone, range(sign, sign * (_FARTHEST + 1), sign))
        return next(filter(self.allows, (self.space.moved(x, [move]) for move in moves)), None)

    def _walked(self, x: Floats, target: Floats, variables: Mask) -> Floats:
        """Move from the allowed point `x` towards `target`, one variable at a time, each as far as is allowed."""
        space = self.space
        for move in np.diag(target - x)[(target != x) & variables]:

            def moved(share: float, x: Floats = x, move: Floats = move) -> Floats:
                point = space.snap(x + share * move)
                with np.errstate(all="ignore"):
                    return self._projection.nearest(point, space.continuous) if len(self.equalities.rows) else point

            def is_broken(share: float) -> bool:
                return not self.allows(moved(share))

            precision = max(float(np.max(space.spacing(x) * (move != 0)) / np.abs(move).max()), 1e-3)
            share = crossing(is_broken, 0.0, 1.0, precision) if is_broken(1.0) else 1.0
            x = moved(share) if share else x
        return x

    def _breaks(self, x: Floats) -> Mask:
        return (self.values(x) > 0) & ~self.graded

    # Before the first evaluation

    def _find_a_point(self, origin: Floats) -> Floats:
        space, rng, everything = self.space, np.random.default_rng(0), np.ones(len(origin), bool)
        least = x = self._projection.nearest(origin, everything)
        for k, spread in enumerate(np.geomspace(_NEAREST_DRAW, 1.0, _DRAWS)):
            if self.allows(x):
                return x
            least = min(least, x, key=lambda point: np.count_nonzero(self.values(point) > 0))
            x = space.anywhere(origin, self._scales, rng) if k % 2 else space.around(origin, spread * self._scales, rng)
            if len(self.slopes(least).nonzero()[0]) and (k < _PROJECTED_DRAWS or not self._breaks_flat_rows(x, least)):
                x = self._projection.nearest(x, everything) if k < 10 * _PROJECTED_DRAWS else x
        raise Unsatisfiable(
            "No point within the bounds was found that meets the known constraints. The nearest breaks or only just "
            f"meets {self.broken(least, 1e-3)}. If there is one, start from it."
        )

    def _breaks_flat_rows(self, x: Floats, at: Floats) -> bool:
        flat = ~self.slopes(at).any(axis=0)
        return not flat.any() or bool((self.values(x)[flat] > 0).any())

    def _classify(self) -> None:
        space, start, rng = self.space, self.start, np.random.default_rng(1)
        if not space.continuous.any():
            self.yes_no = np.flatnonzero((self.values(start) == -np.inf) & self._kept)
            return
        far = space.anywhere(np.tile(start, (_SAMPLES, 1)), self._scales, rng)
        samples = np.where(space.continuous, start + (far - start) * rng.choice([0.1, 1.0], (_SAMPLES, 1)), start)
        values, here = np.array([self.values(x) for x in samples]), self.values(start)
        # Constant wherever it is met: a boolean, a flag, or a violation that is clipped at 0.
        flat = ((values == here) | (values > 0)).all(axis=0) & self._kept
        flat &= (here == -np.inf) | ((values > 0).any(axis=0) & ~self.slopes(start)[space.continuous].any(axis=0))
        self.yes_no = np.flatnonzero(flat)
        self._projection = Projection(space, self._scales, self._graded_values)

        def widest(norms: Floats) -> Floats:
            return np.maximum(_THIN * norms, np.minimum(1.01 * EQUALITY_TOLERANCE, _THIN_AT_DEFAULT * norms))

        self._projection.find_equalities(start, far[:_ELSEWHERE], widest)
