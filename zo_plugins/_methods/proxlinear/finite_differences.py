"""Finite differences: the probes' directions and widths, and the derivatives that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._backend import TINY, Array, Floats, Mask, like, pick
from ..._kernels.estimates import jacobian
from ..._kernels.scatter import ROUNDING
from ..._kernels.stencils import stencils
from ..._problem.evaluation import Evaluation, constraints_of
from ..._problem.space import Space
from ..common.protocol import Requests
from .known import allowed_probes, with_exact_gradients
from .outliers import screen_probes
from .workspace import Workspace

# Widths are in scaled units. An inexact function is a noisy or quantized one.
_NARROW = 1e-7  # widest probe of a smooth function: about the root of the rounding error
_NARROWEST = 1e-8  # fraction of that, however large the curvature is
_RESOLVED = 1e-11  # fraction of the variable's magnitude, so that rounding x spoils at most the fifth digit
_CENTRAL = 30.0  # central differences have no first-order bias, so they can be this much wider
_INEXACT_CENTRAL, _WIDEST_EFFORT = 2.0, 4.0  # the same under noise, where probes are wide already; and at full effort
_FIRST_WIDE = 0.04  # probe of an inexact function before anything is known of its derivatives
_WIDEST, _WIDEST_CENTRAL = 0.12, 0.3  # beyond these, a difference no longer estimates a derivative
_PROBES_IN_BOX = 3  # widths that must fit between the bounds, so that there is room for two on one side
_MAX_FAILURES = 6  # three on each side, after which the variable is held for this round
_SUBSTITUTE_GROWTH, _SUBSTITUTE_DAMPING = 0.13, 0.02  # each is a little wider than the last, up to 7.5 times
_ONE_SIDED = 1.5  # in widths: where a central probe goes if it must join its partner's side
_TURNED = 0.1  # fraction of its length: a probe that projection moves farther has changed direction
_CANCELLED = 1e-12  # an entry of a projector that is this small is a rounding error

_FINER = 3.0  # least ratio between the level spacings of the probed and a compensating variable
_RIDGE = 0.02  # cost of an equally long compensating move, relative to the step's own effect
_UNDONE = 0.25  # compensate only if less than this fraction of the squared effect remains


@dataclass(frozen=True)
class Derivatives:
    """What one round of probes has measured."""

    jacobian: Array
    second: Array | None  # second derivatives along the moves in scaled units, if central
    answered: Mask  # the moves that gave a derivative, or need none
    moves: Floats  # as evaluated: known constraints may have turned one, or left it at 0


def widths(work: Workspace, x: Floats, *, central: bool) -> Floats:
    """Return each variable's probe width. 2 sqrt(noise / curvature) balances truncation error and noise."""
    state, space = work.state, work.space
    scales, noise = state.scaling.at(x, space), state.noise.estimate
    hessian = None if state.iterate.model is None else state.quasi_newton.hessian
    if noise is None:
        # Spare workers probe before a step has corrected the Hessian, and must choose the same points.
        hessian = None if work.spare_workers and not central else hessian
        width = _smooth_widths(work, hessian, scales, space.size(x)) * (_CENTRAL if central else 1.0)
    elif hessian is None:
        width = _FIRST_WIDE * scales
    else:
        width = scales * _inexact_widths(work, np.diag(hessian) * scales**2, central=central)
    return np.maximum(np.minimum(width, (space.upper - space.lower) / _PROBES_IN_BOX), space.spacing(x))


def probe_length(work: Workspace) -> float:
    return work.length(widths(work, work.point.x, central=False) * work.space.continuous)


def _smooth_widths(work: Workspace, hessian: Floats | None, scales: Floats, sizes: Floats) -> Floats:
    width = _NARROW * scales
    if hessian is not None:
        curvature = np.diag(hessian)
        rounding = work.merit.lagrangian_noise() + ROUNDING * float(curvature @ sizes**2)
        width = np.clip(2 * np.sqrt(rounding / curvature), _NARROWEST * width, width)
    return np.maximum(width, _RESOLVED * sizes)


def _inexact_widths(work: Workspace, curvature: Floats, *, central: bool) -> Floats:
    """Return the widths for a noisy or quantized function. They and the curvatures are in scaled units."""
    unit = work.merit.objective_scale()
    level = max(work.merit.lagrangian_noise(), unit * _constraint_noise(work))
    factor = 1.0 if not central else _WIDEST_EFFORT if work.state.noise.at_full_effort else _INEXACT_CENTRAL
    balanced = 2 * factor * np.sqrt(level / np.maximum(curvature, unit))
    return np.clip(balanced, _NARROWEST, _WIDEST_CENTRAL if central else _WIDEST)


def _constraint_noise(work: Workspace) -> float:
    """Return the median noise of the nearest inexact constraints, as a scaled distance."""
    noise = work.state.noise.estimate
    if noise is None or not noise.row_sigma.shape[0]:
        return 0.0
    model, sigma = work.model, noise.row_sigma
    relative = sigma * model.scaling
    scaled = work.merit.tightened_values(work.point, model) * model.scaling
    rows, values = work.backend.top(work.xp.where(relative > 0, scaled, like(-np.inf, sigma)), work.space.dimension)
    rows = rows[np.isfinite(values)]
    if len(rows):
        return float(np.median(work.backend.host(pick(relative, rows))))
    # Inexact constraints whose gradient has measured as zero need wide probes to show one.
    return (_FIRST_WIDE / 2) ** 2 if work.backend.maximum(sigma) > 0 else 0.0


def axis_moves(work: Workspace, x: Floats, variables: Mask, *, central: bool = False) -> Floats:
    """Return one probe's move along each of the `variables`."""
    width = widths(work, x, central=central)
    if work.state.noise.inexact and work.state.progress.rounds % 2:
        width = -width  # so that the bias of wide forward differences does not build up
    return np.compress(variables, np.diag(width), axis=0)


def central_moves(work: Workspace, variables: Mask) -> Floats:
    """Return central moves. Under noise they follow the Hessian's axes, so a valley's floor gets the wider probes."""
    space, x, scales, state = work.space, work.point.x, work.scales, work.state
    moves = axis_moves(work, x, variables, central=True)
    room = np.minimum(x - space.lower, space.upper - x)
    turned = variables & space.continuous & (room > np.abs(moves).sum(axis=0))
    if state.noise.estimate is None or state.iterate.model is None or state.quasi_newton.hessian is None:
        return moves
    curvature, axes = np.linalg.eigh((state.quasi_newton.matrix * np.outer(scales, scales))[np.ix_(turned, turned)])
    moves[turned[variables]] = moves_along(work, axes.T @ np.eye(len(x))[turned], curvature)
    return moves


def moves_along(work: Workspace, axes: Floats, curvature: Floats) -> Floats:
    """Return an inexact function's central move along each of the scaled `axes`, within the bounds both ways."""
    x = work.point.x
    moves = _inexact_widths(work, curvature, central=True)[:, None] * axes * work.scales
    room = np.minimum(x - work.space.lower, work.space.upper - x)
    shortened: Floats = moves / np.maximum(np.abs(moves) / (room + TINY), 1.0).max(axis=1, keepdims=True)
    return shortened


def displaced(space: Space, x: Floats, moves: Floats) -> Floats:
    """Return `x + move` for each move, or `x - move` where that would leave the box."""
    outside = ((x + moves < space.lower) | (x + moves > space.upper)).any(axis=-1, keepdims=True)
    return space.snap(x + np.where(outside, -moves, moves))


def coming_probes(work: Workspace, x: Floats) -> Callable[[], Floats] | None:
    """Return a source of the probes at `x`, for spare workers. None under noise, where each result changes them."""
    variables = work.probed()

    def probes() -> Floats:
        centre = x if work.known is None else work.known.admitted(x)
        points = probe_points(work, centre, axis_moves(work, centre, variables))
        return np.compress((points != centre).any(axis=1), points, axis=0)

    return None if work.state.noise.inexact else probes


def probe_points(work: Workspace, x: Floats, moves: Floats) -> Floats:
    known = work.known
    return displaced(work.space, x, moves) if known is None else allowed_probes(work, known, x, moves)


def probe(
    work: Workspace, at: Evaluation, moves: Floats, known: Array | None, *, central: bool
) -> Requests[Derivatives]:
    """Measure the derivatives along `moves`, orthogonal in scaled units. Other directions keep the Jacobian `known`."""
    points = probe_points(work, at.x, moves)
    if work.known is None and not work.space.has_discrete:
        return (yield from _differences(work, at, moves, points, known, central=central))
    moves, answered = points - at.x, np.ones(len(moves), bool)
    made = moves.any(axis=1)
    known = known if work.space.has_discrete else None
    found = yield from _differences(work, at, moves[made], points[made], known, central=central)
    answered[made] = found.answered
    second = None if found.second is None else like(np.eye(len(moves))[:, made], found.second) @ found.second
    return Derivatives(with_exact_gradients(work, at.x, found.jacobian), second, answered, moves)


def _differences(
    work: Workspace, at: Evaluation, moves: Floats, points: Floats, known: Array | None, *, central: bool
) -> Requests[Derivatives]:
    space, count = work.space, len(moves)
    if not count:
        nothing = work.backend.asarray(np.zeros((len(at.x), at.outputs.shape[0])))
        return Derivatives(nothing if known is None else known, None, np.zeros(0, bool), moves)
    if central:
        points = np.concatenate([points, _opposite(work, at.x, points)])

    def substitute(slot: int, k: int) -> Floats:
        # A failure may mark the edge of a region, so the sides take turns. A central pair needs its two points apart.
        side = (-1) ** k if not central else 1 if k % 2 else -_ONE_SIDED
        factor = side * (1 + _SUBSTITUTE_GROWTH * k / (1 + _SUBSTITUTE_DAMPING * k))
        return displaced(space, at.x, factor * (points[slot] - at.x))

    planned = partial(np.array, work.state.iterate.planned)
    results = (yield from work.requests.ask(points, substitute, _MAX_FAILURES, speculative=planned)).by_slot
    work.state.iterate.planned = []
    at, *screened = yield from screen_probes(work, at, [slot[0] for slot in results if slot])
    results = [slot and [screened.pop(0), *slot[1:]] for slot in results]
    scales = work.state.scaling.at(at.x, space)
    units = moves / scales
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    samples = [[sample for slot in results[i::count] for sample in slot[:2]] for i in range(count)]
    first, second = stencils([[(sample.x - at.x) / scales for sample in group] for group in samples], units, central)
    answered = np.count_nonzero(first, axis=1) > 0
    values = work.xp.stack([sample.outputs for group in samples for sample in group] or [at.outputs])
    # Known constraints or compensation may have left the directions oblique.
    dual = units if work.known is None and not space.has_discrete else np.linalg.pinv(units * answered[:, None]).T
    measured = jacobian(at.outputs, values, (dual / scales).T @ first)
    if known is not None:
        unmeasured = np.eye(len(scales)) - (dual[answered] / scales).T @ (units[answered] * scales)
        unmeasured[np.abs(unmeasured) < _CANCELLED] = 0.0  # so that a huge old derivative leaves no residue
        if unmeasured.any():
            measured = measured + like(unmeasured, known) @ known
    return Derivatives(measured, jacobian(at.outputs, values, second) if central else None, answered, moves)


def _opposite(work: Workspace, x: Floats, points: Floats) -> Floats:
    """Return the second point of each central difference: on the other side or, near a limit, twice as far."""
    space, known, taken = work.space, work.known, points - x
    back = space.snap(x - taken)
    cramped = np.abs(back - x).sum(axis=1, keepdims=True) < np.abs(taken).sum(axis=1, keepdims=True) / 2
    for i in range(len(points) if known else 0):
        near = known and known.nearest(back[i], space.continuous)
        cramped[i] |= near is None or work.length(near - back[i]) > _TURNED * work.length(taken[i])
    return np.where(cramped, space.snap(x + 2 * taken), back)


def compensated_moves(work: Workspace, moves: Floats) -> Floats:
    """Return `moves` with compensation added. Each discrete move must be along a single variable.

    Curvature spoils the secant over a full level. So finer variables, whose gradients are exact, cancel most of its
    effect on the constraints (as R can for C), and the remainder is nearly linear.
    """
    space, model, x, scales = work.space, work.state.iterate.model, work.point.x, work.scales
    if not space.has_discrete or model is None or model.jacobian is None or not work.point.row_count:
        return moves
    scaled = constraints_of(model.jacobian) * model.scaling
    gram = work.backend.host(scaled @ scaled.T) * np.outer(scales, scales)
    spacing, found = space.spacing(x) / scales, moves.copy()
    for k in np.flatnonzero((moves * (space.discrete & space.ordered & ~space.binary)).any(axis=1)):
        i = int(np.flatnonzero(moves[k])[0])
        free = work.probed() & (_FINER * spacing < spacing[i])
        for _ in range(2):  # the second time, without those that a bound has stopped
            if not (free.any() and gram[i, i] > 0 and np.isfinite(gram).all()):
                break
            own = gram[np.ix_(free, free)] + _RIDGE * gram[i, i] * np.eye(free.sum())
            s = (displaced(space, x, moves[k]) - x) / scales
            s[free] = -np.linalg.lstsq(own, gram[free] @ s)[0]
            wanted = x + s * scales
            s = (space.snap(wanted) - x) / scales
            if s @ gram @ s < _UNDONE * gram[i, i] * s[i] ** 2:
                found[k] = s * scales
            free = free & (space.clip(wanted) == wanted)
    return found
