"""Tell smooth outputs from noisy, rounded, stepped and kinked ones, by evaluating along a short line."""

import numpy as np

from ..._backend import Array, Floats, finite_or_zero, like, pick
from ..._problem.evaluation import Evaluation
from ..protocol import Requests
from .bench import ROUNDING, Bench
from .state import Noise

_TINY = 1e-7  # spacing at which a smooth output is a straight line
_WIDER = (1e-5, 1e-3)  # spacings at which to look for the steps of a flat output
_WIDEST = 0.005
_SPOTS = np.array([1.0, 2.0, 2.7, 4.1, 5.0, 0.45])  # irregular, so as not to beat with a staircase
_ROUGH = 1e-3  # a residual above this share of the variation along the line is not curvature
_RESOLVED = 300  # and one below this many rounding errors is not noise


def examine(bench: Bench, *, thorough: bool) -> Requests[Noise | None]:
    """The noise at the centre, or None if every output is smooth there. A smooth problem costs two evaluations."""
    xp, centre = bench.xp, bench.state.centre
    if not bench.space.continuous.any():
        return None
    direction = _inward(bench)
    spots = _SPOTS[: 6 if thorough else 4]
    line = yield from _walk(bench, direction, _TINY * spots[:2])
    if len(line) < 2:
        return None
    sigma, flat = _roughness(bench, [centre, *line], direction, degree=1)
    if bench.backend.maximum(sigma) > 0:
        line += yield from _walk(bench, direction, _TINY * spots[2:])
        if len(line) < 4:
            return None
        # Without the centre, a kink there is a straight line; a parabola is a stationary point.
        rough = _roughness(bench, line, direction, degree=2)[0] > 0
        sigma, flat = _roughness(bench, [centre, *line], direction, degree=1)
        sigma = xp.where(rough, sigma, xp.zeros_like(sigma))
    random = bench.backend.maximum(sigma) > 0
    freedom = len(line) - 1.0
    if _hides_steps(bench, flat):
        steps = yield from _step_heights(bench, direction, flat, spots)
        sigma = xp.where(flat, steps, sigma)
    if not bench.backend.maximum(sigma) > 0:
        return None
    return Noise(sigma, float(bench.backend.host(sigma[0])), random, freedom)


def looks_smooth(bench: Bench) -> Requests[bool]:
    """Whether the objective and the active rows follow a parabola through the centre, on both sides of it."""
    state, space = bench.state, bench.space
    x, reach = state.centre.x, 3e-6 * bench.scale
    direction = _inward(bench) * ((x - reach > space.lower) & (x + reach < space.upper))
    if not direction.any():
        return True
    line = yield from _walk(bench, direction, 1e-6 * np.array([-2.3, -1.0, 1.2, 2.0]))
    if len(line) < 3:
        return False
    sigma, _ = _roughness(bench, [state.centre, *line], direction, degree=2)
    found = bench.backend.host(pick(sigma, np.r_[0, state.duals.rows + 1])) @ np.r_[1.0, state.duals.multipliers]
    # Near a flat minimum, rounding and higher powers are all that is left; beside the progress made, they are nothing.
    return bool(found <= 1e-13 * abs(state.first_value - state.centre.f) + 10 * bench.blur())


def _inward(bench: Bench) -> Floats:
    x, space, scale = bench.state.centre.x, bench.space, bench.scale
    rng = bench.stream()()
    signs = rng.choice([-1.0, 1.0], len(x))
    signs = np.where(x + 0.1 * scale > space.upper, -1.0, np.where(x - 0.1 * scale < space.lower, 1.0, signs))
    direction: Floats = signs * rng.uniform(0.5, 1.0, len(x)) * scale * space.continuous
    return direction


def _walk(bench: Bench, direction: Floats, offsets: Floats) -> Requests[list[Evaluation]]:
    x = bench.state.centre.x

    def spot(slot: int, k: int) -> Floats:
        return bench.space.clip(x + offsets[slot] * (1 + 0.031 * k / (1 + 0.1 * k)) * direction)

    found = yield from bench.ask(np.array([spot(slot, 0) for slot in range(len(offsets))]), spot, patience=5)
    return [slot[0] for slot in found if slot]


def _scatter(bench: Bench, line: list[Evaluation], direction: Floats, degree: int) -> tuple[Array, Array]:
    """Each output's standard deviation about a polynomial, and its whole variation along the line."""
    xp, unit = bench.xp, direction / bench.scale**2
    spots = np.array([(point.x - line[0].x) @ unit for point in line])
    basis = np.vander(spots / (np.abs(spots).max() or 1.0), degree + 1)
    rises = finite_or_zero(xp.stack([point.outputs for point in line]) - line[0].outputs)
    residuals = like(np.eye(len(line)) - basis @ np.linalg.pinv(basis), rises) @ rises
    return xp.sqrt(xp.sum(residuals**2, axis=0) / max(len(line) - degree - 1, 1)), xp.max(xp.abs(rises), axis=0)


def _roughness(bench: Bench, line: list[Evaluation], direction: Floats, degree: int) -> tuple[Array, Array]:
    """Each output's scatter (0 if it is smooth), and whether it is constant."""
    xp = bench.xp
    sigma, variation = _scatter(bench, line, direction, degree)
    rough = (sigma > _ROUGH * variation) & (sigma > _RESOLVED * ROUNDING * xp.abs(finite_or_zero(line[0].outputs)))
    return xp.where(rough, sigma, xp.zeros_like(sigma)), variation == 0


def _hides_steps(bench: Bench, flat: Array) -> bool:
    """A few flat rows that are met are usually constant or clipped. Any other flat output may be a staircase."""
    xp = bench.xp
    counts = xp.astype(flat, xp.float64)
    violated = xp.sum(xp.astype(flat & (bench.state.centre.outputs > 0), xp.float64))
    objective, total, violated = bench.backend.host(xp.stack([counts[0], xp.sum(counts[1:]), violated]))
    return bool(objective or violated or total > (flat.shape[0] - 1) / 4)


def _step_heights(bench: Bench, direction: Floats, flat: Array, spots: Floats) -> Requests[Array]:
    """Scatter about a parabola, at a spacing wide enough to cross several steps."""
    xp, centre = bench.xp, bench.state.centre
    spacing = _WIDEST
    for trial in _WIDER:
        seen = yield from _walk(bench, direction, np.array([trial]))
        if seen and not _hides_steps(bench, flat & (seen[0].outputs == centre.outputs)):
            spacing = 2 * trial
            break
    line = yield from _walk(bench, direction, spacing * spots)
    if len(line) < 3:
        return xp.zeros_like(centre.outputs)
    sigma, variation = _scatter(bench, [centre, *line], direction, degree=2)
    real = sigma > xp.maximum(1e-5 * variation, ROUNDING * xp.abs(finite_or_zero(centre.outputs)))
    # An edge is no staircase, and a margin of its height could never be met.
    values = xp.stack([point.outputs[1:] for point in [centre, *line]])
    low, high = xp.min(values, axis=0), xp.max(values, axis=0)
    pass_fail = xp.all((values == low) | (values == high), axis=0) & (low <= 0) & (high > 0)
    clipped = (low == 0) & (centre.outputs[1:] == 0)
    return xp.where(xp.concat([real[:1], real[1:] & ~pass_fail & ~clipped]), sigma, xp.zeros_like(sigma))
