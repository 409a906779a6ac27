"""Rounds of probes: which directions, how wide, and the slopes that follow from them."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Array, Floats, Mask, like, pick
from ..._kernels.estimates import jacobian
from ..._problem.evaluation import Evaluation
from ..protocol import Requests
from .bench import ROUNDING, Bench, present

_NARROW = 1e-7  # widest probe of a smooth function, over the variable's scale
_CENTRAL = 30.0  # central differences have no first-order bias, so they can be this much wider
_FIRST_WIDE = 0.04  # probe of a rough function before anything is known of its slopes
_WIDEST = 0.12


@dataclass(frozen=True)
class Probed:
    slopes: Array
    bends: Array | None  # second derivatives along the directions, from central differences
    answered: Mask  # the directions that gave a slope


def widths(bench: Bench, x: Floats, *, central: bool) -> Floats:
    """Each variable's probe: 2 sqrt(noise / curvature) balances the two errors of a forward difference."""
    state, space = bench.state, bench.space
    scale, size = space.scales_at(x, state.typical), space.size(x)
    if state.noise is None:
        width = _NARROW * scale
        if state.curvature is not None and state.model is not None:
            diagonal = np.diag(state.curvature)
            rounding = bench.blur() + ROUNDING * float(diagonal @ size**2)
            width = np.clip(2 * np.sqrt(rounding / diagonal), 1e-8 * width, width)
        width = np.maximum(width, 1e-11 * size) * (_CENTRAL if central else 1.0)
    elif state.curvature is None or state.model is None:
        width = _FIRST_WIDE * scale
    else:
        slope = bench.slope()
        noise = max(bench.blur(), slope * _row_noise(bench))
        diagonal = np.maximum(np.diag(state.curvature), slope / scale**2)
        width = np.clip((4 if central else 2) * np.sqrt(noise / diagonal), _NARROW * scale, _WIDEST * scale)
    return np.maximum(np.minimum(width, (space.upper - space.lower) / 3), space.spacing(x))


def _row_noise(bench: Bench) -> float:
    """Typical noise of the nearest rough rows, as a scaled distance."""
    xp, model, sigma = bench.xp, bench.model, present(bench.state.noise).sigma[1:]
    if not sigma.shape[0]:
        return 0.0
    relative = sigma * model.weights
    nearness = xp.where(relative > 0, bench.aimed(bench.state.centre, model) * model.weights, like(-np.inf, sigma))
    rows, values = bench.backend.top(nearness, bench.space.dimension)
    rows = rows[np.isfinite(values)]
    if len(rows):
        return float(np.median(bench.backend.host(pick(relative, rows))))
    # Rough rows that have shown no slope yet need wide probes to show one.
    return (_FIRST_WIDE / 2) ** 2 if bench.backend.maximum(sigma) > 0 else 0.0


def axes(bench: Bench, at: Evaluation) -> Mask:
    """The variables worth probing at a point."""
    return bench.space.ordered if at.inactive is None else bench.space.ordered & ~at.inactive


def axis_moves(bench: Bench, x: Floats, chosen: Mask, *, central: bool = False) -> Floats:
    """One probe along each chosen variable."""
    width = widths(bench, x, central=central)
    if bench.state.noise is not None and bench.state.rounds % 2:
        width = -width  # so that the bias of wide forward differences does not build up
    moves: Floats = np.diag(width)[chosen]
    return moves


def place(bench: Bench, x: Floats, moves: Floats) -> Floats:
    """`x + move` for each move, or `x - move` where that would leave the box."""
    space = bench.space
    outside = ((x + moves < space.lower) | (x + moves > space.upper)).any(axis=-1, keepdims=True)
    return space.snap(x + np.where(outside, -moves, moves))


def probe(bench: Bench, at: Evaluation, moves: Floats, known: Array | None, *, central: bool) -> Requests[Probed]:
    """Measure the slopes along `moves`, which are orthogonal over the scales. Other directions keep `known`."""
    count = len(moves)
    if not count:
        nothing = bench.backend.asarray(np.zeros((len(at.x), at.outputs.shape[0])))
        return Probed(nothing if known is None else known, None, np.zeros(0, bool))
    points = place(bench, at.x, moves)
    if central:
        taken = points - at.x
        back = bench.space.snap(at.x - taken)
        cramped = np.abs(back - at.x).sum(axis=1, keepdims=True) < 0.5 * np.abs(taken).sum(axis=1, keepdims=True)
        points = np.concatenate([points, np.where(cramped, bench.space.snap(at.x + 2 * taken), back)])

    def variant(slot: int, k: int) -> Floats:
        # The other side first: a failure may mark the edge of a region.
        factor = (-1) ** k * (1 + 0.13 * k / (1 + 0.02 * k))
        return place(bench, at.x, factor * (points[slot] - at.x))

    results = yield from bench.ask(points, variant, patience=6)
    scale = bench.space.scales_at(at.x, bench.state.typical)
    units = moves / scale
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    samples = [[e for slot in results[i::count] for e in slot[:2]] for i in range(count)]
    flat = [e for group in samples for e in group]
    first, second = _stencils(samples, at.x, units, scale, central)
    answered = np.count_nonzero(first, axis=1) > 0
    values = bench.xp.stack([e.outputs for e in flat] or [at.outputs])
    slopes = jacobian(at.outputs, values, (units / scale).T @ first)
    if known is not None:
        kept = np.eye(len(scale)) - (units[answered] / scale).T @ (units[answered] * scale)
        kept[np.abs(kept) < 1e-12] = 0.0  # so that a wild old slope leaves no rounding error behind
        slopes = slopes + like(kept, known) @ known if kept.any() else slopes
    return Probed(slopes, jacobian(at.outputs, values, second) if central else None, answered)


def _stencils(
    samples: list[list[Evaluation]], x: Floats, units: Floats, scale: Floats, central: bool
) -> tuple[Floats, Floats]:
    """Weights for the first and second derivative along each unit direction, from the offsets really taken."""
    first, second = np.zeros((2, len(samples), max(sum(map(len, samples)), 1)))
    column = 0
    for i, group in enumerate(samples):
        usable = []
        for sample in group:
            move = (sample.x - x) / scale
            offset = float(move @ units[i])
            if offset * offset > 0.99 * float(move @ move):  # else the user overrode the point
                usable.append((column, offset))
            column += 1
        if not usable:
            continue
        (j, a), (k, b) = usable[0], max(usable, key=lambda other: abs(other[1] - usable[0][1]))
        if central and abs(a - b) > 0.3 * abs(a):
            first[i, j], first[i, k] = b / (a * (b - a)), a / (b * (a - b))
            second[i, j], second[i, k] = 2 / (a * (a - b)), 2 / (b * (b - a))
        else:
            first[i, j] = 1 / a
    return first, second
