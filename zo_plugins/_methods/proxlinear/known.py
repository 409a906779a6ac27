"""Probes under known constraints: they turn inward at a limit, and follow the surface of an equality."""

from itertools import islice

import numpy as np
from scipy.linalg import orth

from ..._backend import TINY, Array, Floats, Indices, like, pick
from ..._problem.evaluation import lagrangian, outputs_of_rows
from ..._problem.known import Region
from ..common.protocol import Duals, Requests
from .workspace import Workspace

_AS_ASKED = 0.7  # fraction of a probe that must go in the wanted direction, or the other side is tried too
_LEAST = 1e-3  # below this fraction, there is no room in that direction
_STRETCH = 10.0  # factor that lengthens a probe which a sharp corner has cut short
_NEAR = 1e-4  # in scaled units: a short line could cross a constraint this near
_OFF_SURFACE = 2e-11  # in scaled units: below the steps' margin, yet enough for four digits of a derivative


def allowed_probes(work: Workspace, known: Region, x: Floats, moves: Floats) -> Floats:
    """Return allowed probes that span as much of `moves` as the constraints permit. An unneeded one equals `x`."""
    discrete, points = (moves * work.space.discrete).any(axis=1), np.tile(x, (len(moves), 1))
    if not discrete.all():
        points[~discrete] = _narrow_probes(work, known, x, moves[~discrete])
    steps = np.zeros((0, len(x)))
    for i in np.flatnonzero(discrete):
        sides = [side for side in work.space.snap(x + np.outer([1, -1], moves[i])) if (side != x).any()]
        others = work.space.ordered & (moves[i] == 0)
        if not any(map(known.allows, sides)) and np.count_nonzero(moves[i]) == 1:
            beyond = (known.stepping_over(x, int(np.flatnonzero(moves[i])[0]), sign) for sign in (1, -1))
            sides += islice((side for side in beyond if side is not None), 1)
        for side in sorted(sides, key=lambda side: not known.allows(side)):
            point = known.nearest(side, others)
            more = steps if point is None else np.r_[steps, [(point - x) / work.scales * work.space.discrete]]
            if len(more) and np.linalg.matrix_rank(more, _LEAST * np.abs(more).max()) > len(steps):
                points[i], steps = point, more
                break
    return points


def _narrow_probes(work: Workspace, known: Region, x: Floats, moves: Floats) -> Floats:
    """Return independent continuous probes. If any room is left, a direction or its opposite always has some.

    Directions are linear combinations of `moves`, so that every variable keeps its own probe width.
    """
    space, count, movable = work.space, len(moves), np.count_nonzero(moves, axis=0) > 0
    points, unfilled = np.tile(x, (count, 1)), np.ones(count, bool)
    rest = np.eye(count)  # projects on the directions that are still to be measured
    if len(rows := known.equalities.rows):
        normals = moves @ known.slopes(x)[:, rows]
        normals = orth(normals / (np.linalg.norm(normals, axis=0) + TINY), rcond=1e-6)
        rest -= normals @ normals.T
    for i in range(0 if len(rows) else count):
        inside = (side for side in (x + moves[i], x - moves[i]) if np.array_equal(space.clip(side), side))
        if (side := next(filter(known.allows, inside), None)) is not None:
            points[i], unfilled[i], rest[i, i] = side, False, 0.0
    lengths = np.linalg.norm(moves / work.scales, axis=1)
    to_mixture = (moves / work.scales**2).T / lengths**2

    def tried(mixture: Floats) -> tuple[float, Floats]:
        point = known.nearest(space.clip(x + mixture @ moves), movable)
        return (0.0, x) if point is None else (abs((point - x) @ to_mixture @ mixture) / np.linalg.norm(mixture), point)

    while (np.diag(rest) * unfilled).max() > _LEAST:
        i = int((np.diag(rest) * unfilled).argmax())
        wanted = rest[i] / np.linalg.norm(rest[i])
        share, point = tried(wanted)
        if share < _AS_ASKED and (other := tried(-wanted))[0] > share:
            (share, point), wanted = other, -wanted
        if _LEAST < share < 1 / _STRETCH:
            share, point = max((share, point), tried(wanted * _STRETCH), key=lambda pair: pair[0])
        taken = rest @ ((point - x) @ to_mixture) if share > _LEAST else wanted
        points[i], unfilled[i] = point if share > _LEAST else x, False
        rest -= np.outer(taken, taken / (taken @ taken))
    return points


def with_exact_gradients(work: Workspace, x: Floats, jacobian: Array) -> Array:
    """Insert the known constraints' own gradients: they need no probes, and an equality's would measure as zero."""
    known, rows = work.known, work.known_rows
    if known is None or not len(rows):
        return jacobian
    exact, replaced = np.zeros(jacobian.shape), np.zeros(jacobian.shape[1])
    exact[:, outputs_of_rows(rows)], replaced[outputs_of_rows(rows)] = known.slopes(x), known.graded
    return jacobian * like(1 - replaced, jacobian) + like(exact, jacobian)


def equality_rows(work: Workspace) -> Indices:
    known, rows = work.known, work.known_rows
    return rows[:0] if known is None or not len(rows) else rows[known.equalities.rows]


def inward(work: Workspace, direction: Floats) -> Floats:
    """Return `direction` if a short line along it is allowed, else a similarly long combination of allowed probes."""
    known, x, step = work.known, work.point.x, _NEAR / 100
    if known is None or not direction.any() or known.admits(work.space.clip(x + _NEAR * direction)):
        return direction
    moves = allowed_probes(work, known, x, np.diag(step * direction)[direction != 0]) - x
    mixed: Floats = moves.sum(axis=0)
    return mixed / (work.length(mixed) or 1.0)


def tangent_component(work: Workspace, direction: Floats) -> Floats:
    """Return the component of `direction` tangent to the active known constraints, so that both ways are allowed."""
    rows, model = work.known_rows, work.model
    if not len(rows):
        return direction
    gradients = work.backend.host(model.gradients(rows)) * (work.scales * (direction != 0))[:, None]
    values, norms = work.backend.host(pick(work.point.constraints, rows)), np.linalg.norm(gradients, axis=0)
    near = ((values > -_NEAR * norms) | np.isin(rows, equality_rows(work))) & (norms > 0)
    if not near.any():
        return direction
    normals = orth(gradients[:, near] / norms[near], rcond=1e-5)
    rest: Floats = (direction - work.scales * (normals @ (normals.T @ (direction / work.scales)))) * (direction != 0)
    # A longer line would leave a curved constraint.
    return rest * (work.length(rest) > _LEAST) / max(float(np.linalg.norm(rest / work.scales)), 1.0)


def price_equalities(work: Workspace) -> Requests[None]:
    """Estimate the known equalities' multipliers, with one probe off each surface, well within its tolerance."""
    known, space, point, duals = work.known, work.space, work.point, work.state.iterate.duals
    rows = equality_rows(work)
    if known is None or not len(rows):
        return
    free = space.continuous & (np.minimum(point.x - space.lower, space.upper - point.x) > _OFF_SURFACE * work.scales)
    gradients = known.slopes(point.x)[:, known.equalities.rows[::2]] * (work.scales * free)[:, None]
    moves = np.linalg.pinv(gradients / (np.linalg.norm(gradients, axis=0) + TINY)) * work.scales * _OFF_SURFACE
    points = [x for x in space.clip(point.x + moves) if known.allows(x) and (x != point.x).any()]
    found = yield from work.requests.successes(np.array(points), max_failures=1, allowed=True)
    others = ~np.isin(duals.rows, rows)
    held, prices = duals.rows[others], duals.multipliers[others]
    if found:
        changes = work.xp.stack([each.outputs - point.outputs for each in found])
        of_lagrangian = work.backend.host(lagrangian(changes, held, prices))
        signed = np.linalg.lstsq(work.backend.host(pick(changes, outputs_of_rows(rows[::2]))), -of_lagrangian)[0]
        held, prices = np.r_[held, np.where(signed >= 0, rows[::2], rows[1::2])], np.r_[prices, np.abs(signed)]
    order = np.argsort(held)
    held, prices = held[order], prices[order]
    norms, values = work.backend.host(work.xp.stack([pick(work.model.norms, held), pick(point.constraints, held)]))
    work.state.iterate.duals = Duals(held, prices * norms / ((prices * norms).sum() or 1.0), prices, values)
