"""Moves by wide probes, for when a search would fit the members' noise: a few steps of stochastic SQP in each round.

Each probe is so wide that the outputs change by about their scatter, which averages over jumps. The curvature is kept
from round to round, and each round has new members, so no error of one set of them is followed for long.
"""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import TINY, Floats, Indices, finite_or_zero
from ..._kernels.qp import INFINITY, Program, solve_qp
from ..._methods.common.protocol import Duals
from ..._problem.space import Space
from ..._storage import disposable

_FIRST_WIDTH, _WIDEST, _RESIZING = 0.03, 0.15, (0.2, 4.0)  # in scaled units; and its factors from round to round
_REACH = 1.5  # widths
_MEMORY = 0.5  # of the curvature's weight
_DAMPING, _EVEN, _FLAT = 1.3, 0.3, 1e-3  # a factor on it; and its floors, by its mean and by the gradient's length
_PRIOR = 0.2  # of a curvature against a slope, which decides only where a probe has failed
_PENALTY, _SLACK_CURVATURE, _FAR = 30.0, 1e-2, 50.0
_CONSTRAINTS = 200
_RELEVANT = 2.0  # scatters: a constraint that is farther inside does not limit the widths
_INSIDE = 1e-3  # widths by which a step stays inside a constraint that is not random
_TOLERANCE = 0.02  # scatters by which a random one may be exceeded, since it has its margin
_SHARES = (1.0, 0.3, 0.0)  # of the move along the constraints
_CORRECTIONS = 2


@disposable
@dataclass
class Polish:
    """Outputs are the objective and the constraints, with their margins. Steps are in units of `widths`."""

    variables: Indices
    widths: Floats
    slopes: Floats | None = None  # a row for each variable, at `origin`
    origin: Floats | None = None
    curvatures: Floats | float = 0.0
    weights: Floats | float = 0.0  # behind those
    next_widths: Floats | None = None
    duals: Duals = field(default_factory=Duals)
    steps: int = 0  # that this round still has
    stuck: bool = False  # whether none of its steps has moved the point
    # The points that were tried in this step, after the centre, and their outputs.
    points: list[Floats] = field(default_factory=list)
    outputs: list[Floats] = field(default_factory=list)
    share: int = 0  # its place in `_SHARES`
    corrections: int = 0

    @classmethod
    def of(cls, space: Space, scales: Floats) -> "Polish":
        variables = np.flatnonzero(space.continuous)
        return cls(variables, _FIRST_WIDTH * scales[variables])

    def begin(self, centre: Floats, outputs: Floats, *, probing: bool) -> None:
        """Begin a step. Without new probes, it only corrects the constraints."""
        self.points, self.outputs, self.corrections = [centre], [outputs], 0
        self.steps -= 1
        self.share = 0 if probing else len(_SHARES) - 1
        if probing and self.next_widths is not None:
            self.widths = self.next_widths
        if self.slopes is not None and self.origin is not None:
            self.slopes = self.slopes + self.curvatures * (centre - self.origin)[self.variables, None]
        self.slopes, self.origin = None if probing else self.slopes, centre

    def probes(self, space: Space) -> list[Floats]:
        """Return two points for each variable: one on each side, or both on the side that has room."""
        centre, found = self.points[0], []
        for i, width in zip(self.variables, self.widths, strict=True):
            below, above = centre[i] - space.lower[i], space.upper[i] - centre[i]
            steps = (1, -1) if min(below, above) >= width else (1, 2) if above > below else (-1, -2)
            found += [space.clip(centre + step * width * (np.arange(len(centre)) == i)) for step in steps]
        return found

    def fit(self, points: Floats, outputs: Floats, scatters: Floats, scales: Floats, members: int) -> None:
        """Take in the probes that have values, and choose the next widths."""
        centre, widths = self.outputs[0], self.widths[:, None]
        steps = (points - self.points[0])[:, self.variables] / self.widths
        with np.errstate(invalid="ignore"):
            changes = finite_or_zero(outputs - centre)
        slopes, curvatures = np.split(np.linalg.lstsq(np.c_[steps, _PRIOR * steps**2 / 2], changes, rcond=1e-6)[0], 2)
        curvatures, weights = _PRIOR * curvatures, members * (widths / scales[self.variables, None]) ** 4
        self.slopes, self.weights = slopes / widths, _MEMORY * self.weights + weights
        self.curvatures = self.curvatures + (curvatures / widths**2 - self.curvatures) * weights / self.weights
        relevant = (scatters > 0) & np.r_[True, centre[1:] > -_RELEVANT * scatters[1:]]
        sizes = ((np.abs(slopes) + np.abs(curvatures) / 2)[:, relevant] / scatters[relevant]).max(axis=1, initial=0.0)
        sizes = np.where((np.abs(steps) > 0.5).sum(axis=0) < 2, 2.0, sizes)  # a probe has failed
        factors = np.clip(1 / (sizes + TINY**0.5), *_RESIZING)
        self.next_widths = np.minimum(self.widths * factors, _WIDEST * scales[self.variables])

    def next_point(self, space: Space, scatters: Floats) -> Floats | None:
        """Return the next point to try on the members, or None once one will do or none is left to try."""
        if self.slopes is None:
            return None
        violations = [_violation(each, scatters) for each in self.outputs]
        if len(self.points) > 1:
            gains = self.outputs[-1][0] <= self.outputs[0][0] or any(violations[0]) or _SHARES[self.share] == 0
            if not any(violations[-1]) and gains:
                return None
            if any(violations[-1]) and np.isfinite(self.outputs[-1][0]) and self.corrections < _CORRECTIONS:
                self.corrections += 1
                return self._step(space, scatters, len(self.points) - 1, None)
            self.share, self.corrections = self.share + 1, 0
        return self._step(space, scatters, 0, _SHARES[self.share]) if self.share < len(_SHARES) else None

    def best(self, scatters: Floats) -> int:
        """Return the position of the point to test: the last if it will do, or else the least violating."""
        ranks = [(*_violation(each, scatters), each[0]) for each in self.outputs]
        return len(ranks) - 1 if self.share < len(_SHARES) else min(range(len(ranks)), key=ranks.__getitem__)

    def _step(self, space: Space, scatters: Floats, start: int, share: float | None) -> Floats:
        """Step from a point that was tried. A `share` of 0 ends on the active constraints, and None inside them all."""
        assert self.slopes is not None
        x, widths, slopes = self.points[start], self.widths, (self.slopes * self.widths[:, None]).T
        norms = np.linalg.norm(slopes[1:], axis=1) + TINY**0.5
        values = self.outputs[start][1:] + (scatters[1:] == 0) * _INSIDE * 4**self.corrections * norms
        rows = np.argsort(-values / norms, kind="stable")[:_CONSTRAINTS]
        rows = rows[(values[rows] > -_FAR * norms[rows]) & slopes[1:][rows].any(axis=1)]
        lower, upper = ((bound - x)[self.variables] / widths for bound in (space.lower, space.upper))
        box, size = (np.maximum(lower, -_REACH), np.minimum(upper, _REACH)), float(np.linalg.norm(slopes[0])) or 1.0
        jacobian, curvature, multipliers = slopes[1:][rows], np.full(len(widths), 0.1 * size), np.zeros(len(rows))
        for _ in range(3):
            multipliers = _solve(slopes[0], curvature, jacobian, values[rows], box, size)[1]
            own = np.abs(np.asarray(self.curvatures)[:, np.r_[0, rows + 1]] @ np.r_[1.0, multipliers]) * widths**2
            curvature = _DAMPING * np.maximum(own, _EVEN * own.mean()) + _FLAT * size
        if start == 0:
            weights = multipliers * norms[rows]
            self.duals = Duals(rows, weights / (weights.sum() + TINY), multipliers, values[rows])[multipliers > 0]
        gradient = 0 * widths if share is None else share * slopes[0] - (1 - share) * multipliers @ jacobian
        moved = x.copy()
        moved[self.variables] += widths * _solve(gradient, curvature, jacobian, values[rows], box, size)[0]
        return space.clip(moved)


def _violation(outputs: Floats, scatters: Floats) -> tuple[float, float]:
    """Return the largest violation of a constraint that is not random, and that of the others in scatters."""
    values, random = outputs[1:], scatters[1:] > 0
    beyond = values[random] / scatters[1:][random] - _TOLERANCE
    return float(values[~random].max(initial=0.0)), float(beyond.max(initial=0.0))


def _solve(
    gradient: Floats, curvature: Floats, jacobian: Floats, values: Floats, box: tuple[Floats, Floats], size: float
) -> tuple[Floats, Floats]:
    """Return the step and the multipliers of the quadratic program, whose constraints are elastic."""
    d, k, norms = len(gradient), len(values), np.linalg.norm(jacobian, axis=1)
    program = Program(
        np.diag(np.r_[curvature / size, np.full(k, _SLACK_CURVATURE)]),
        np.r_[gradient / size, np.full(k, _PENALTY)],
        np.c_[jacobian / norms[:, None], -np.eye(k)],
        -np.minimum(values / norms, _FAR),
        (np.r_[box[0], np.zeros(k)], np.r_[box[1], np.full(k, INFINITY)]),
    )
    step, multipliers = solve_qp(program) or (np.zeros(d), np.zeros(k))
    return step[:d], multipliers * size / norms
