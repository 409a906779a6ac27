"""A quadratic model of every output around the answer of a smooth run, from the differences between nearby points.

A difference over its length is a quadratic's exact slope at the midpoint, however short it is. So the narrow probes
give the gradient, and those of earlier iterates the curvature. A slope counts for less the farther away it lies.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from ..._backend import TINY, Floats, Mask, finite_or_zero
from ..._problem.space import Space
from .survey import Survey

MOST_VARIABLES = 400

_POINTS = (6, 100, 1200)  # per variable, plus a constant; and in all
_REPEATED = 2e-9  # in scaled units: a shorter difference is rounding error
_CURVATURE, _COUPLING, _CUBIC = 3.0, 1.0, 1.0  # prior sizes for a slope of 1: diagonal, other and higher terms
_FLOOR = 1e-5  # the least error of a slope
_HELD, _REACH = 1e-4, 2.5  # in scaled units: so near a limit, it is held; and the longest move, in shortest ones
_FARTHEST, _MET = 2.0, 1e-4  # the longest move in each variable; and the violation that passes, as a share of a move
_ROUNDINGS = 300


@dataclass(frozen=True)
class Quadratic:
    """Steps are in units of `scales`. The outputs are the first objective and the constraints."""

    centre: Floats
    scales: Floats
    outputs: Floats  # at the centre
    directions: Floats  # this and the next two have a row for each difference
    midpoints: Floats
    weights: Floats

    @classmethod
    def of(cls, survey: Survey, scales: Floats) -> "Quadratic":
        survey = survey[survey.succeeded]
        z, outputs = (survey.x - survey.x[0]) / scales, np.c_[survey.f[:, :1], survey.values]
        count = min(_POINTS[0] * len(scales) + _POINTS[1], _POINTS[2])
        order = np.argsort(np.linalg.norm(z, axis=1), kind="stable")[:count]
        z, outputs, distances = z[order], outputs[order], cdist(z[order], z[order])
        new = ~np.tril(distances < _REPEATED, -1).any(axis=1)
        z, outputs, distances = z[new], outputs[new], distances[new][:, new]
        ends = np.arange(1, len(z))  # each point is paired with its nearest among those nearer to the centre
        starts = np.where(np.tri(len(z), k=-1, dtype=bool), distances, np.inf)[1:].argmin(axis=1)
        lengths = distances[ends, starts][:, None]
        u, m = (z[ends] - z[starts]) / lengths, (z[ends] + z[starts]) / 2
        with np.errstate(invalid="ignore"):
            slopes = finite_or_zero(outputs[ends] - outputs[starts]) / lengths
        along, across = u @ u.T, u @ m.T
        kernel = along + _CURVATURE**2 * (u * m) @ (u * m).T + _COUPLING**2 * (along * (m @ m.T) + across * across.T)
        errors = _CUBIC * (np.sum(m * m, axis=1) + lengths[:, 0] ** 2 / 12) + _FLOOR
        return cls(survey.x[0], scales, outputs[0], u, m, np.linalg.solve(kernel + np.diag(errors**2), slopes))

    def changes(self, steps: Floats) -> Floats:
        """Return each output's change from the centre, with a row for each step."""
        u, m = self.directions, self.midpoints
        along = steps @ u.T
        features = along + _CURVATURE**2 / 2 * steps**2 @ (u * m).T + _COUPLING**2 * along * (steps @ m.T)
        found: Floats = features @ self.weights
        return found

    def slopes(self, step: Floats) -> Floats:
        """Return the gradients there, with a row for each output."""
        u, m = self.directions, self.midpoints
        mixed = u * (m @ step)[:, None] + m * (u @ step)[:, None]
        found: Floats = self.weights.T @ (u + _CURVATURE**2 * u * m * step + _COUPLING**2 * mixed)
        return found

    def optimum(self, space: Space, amounts: Floats) -> tuple[Floats, float] | None:
        """Return the best point and its value if the limits move by `amounts`; None if the model cannot meet them."""
        slopes = self.slopes(0 * self.centre) * space.ordered
        norms, level = np.linalg.norm(slopes, axis=1) + TINY**0.5, space.spacing(self.centre) / self.scales
        room = np.clip((amounts - self.outputs[1:]) / norms[1:], -1e6, 1e6)
        box = np.array([(bound - self.centre) / self.scales for bound in (space.lower, space.upper)])
        held: Mask = (self.outputs[1:] > -(_HELD + level.max()) * norms[1:]) | (room < 0)
        # The shortest move that follows the held limits says how far the model has to be trusted.
        free = (box[0] < -_HELD) & (box[1] > _HELD)
        shortest = np.linalg.lstsq((slopes[1:] / norms[1:, None] * free)[held], room[held], rcond=1e-3)[0]
        reach = _REACH * max(float(np.linalg.norm(shortest)), np.abs(room[held]).max(initial=0.0), level.max())
        for longest in np.minimum([reach, _REACH * reach], _FARTHEST * len(level) ** 0.5) if reach > _REPEATED else ():
            x = self.centre + self._step(box, norms, room, longest)[None] * self.scales
            if space.has_discrete:  # it is rounded at random, or else the integers stay
                alone = self.centre + self._step(box * space.continuous, norms, room, longest) * self.scales
                x = np.vstack(
                    [alone, x + space.spacing(x[0]) * np.random.default_rng(0).uniform(-1, 1, (_ROUNDINGS, len(level)))]
                )
            changes = self.changes(((x := space.snap(x)) - self.centre) / self.scales)
            if (met := (changes[:, 1:] / norms[1:] <= room + _MET * longest).all(axis=1)).any():
                best = np.argmin(np.where(met, changes[:, 0], np.inf))
                return x[best], float(self.outputs[0] + changes[best, 0])
        return None

    def _step(self, box: Floats, norms: Floats, room: Floats, reach: float) -> Floats:
        """Return the best step of at most that length. `room` is each constraint's distance from its new limit."""
        near = np.r_[False, room < 2 * reach]
        units, offsets = norms * reach, room[near[1:]] / reach
        limits = {
            "type": "ineq",
            "fun": lambda s: np.append(offsets - (self.changes(reach * s[None])[0] / units)[near], 1 - s @ s),
            "jac": lambda s: -np.r_[(self.slopes(reach * s) / norms[:, None])[near], [2 * s]],
        }
        found: Floats = minimize(
            lambda s: self.changes(reach * s[None])[0, 0] / units[0],
            np.zeros(box.shape[1]),
            jac=lambda s: self.slopes(reach * s)[0] / norms[0],
            method="SLSQP",
            bounds=box.T / reach,
            constraints=limits,
            options={"maxiter": 60, "ftol": 1e-8},
        ).x
        return reach * found
