"""Tell smooth outputs from noisy, rounded, stepped and kinked ones, by evaluating along a short line.

Spacings are over the variables' scales.
"""

import numpy as np

from ..._backend import Array, Floats, finite_or_zero, pick
from ..._kernels.scatter import ROUNDING, roughness, scatter
from ..._problem.evaluation import (
    Evaluation,
    constraints_of,
    join_outputs,
    objective_and_rows,
    objective_of,
    objectives_of,
)
from ..protocol import Requests
from .noise_model import NoiseEstimate
from .workspace import Workspace

_TINY = 1e-7  # spacing at which a smooth output is a straight line
_WIDER = (1e-5, 1e-3)  # spacings at which to look for the steps of a flat output
_WIDEST = 0.005  # and the last resort: over more, a parabola no longer fits a smooth output
_SPOTS = np.array([1.0, 2.0, 2.7, 4.1, 5.0, 0.45])  # irregular, so as not to beat with a staircase
_FIRST_SPOTS = 2  # with the centre, the fewest that show a departure from a line
_QUICK_SPOTS = 4  # without it, the fewest that show a departure from a parabola
_MAX_FAILURES = 5  # a spot that is lost leaves too few
_SUBSTITUTE_GROWTH, _SUBSTITUTE_DAMPING = 0.031, 0.1  # substitutes stay within a third of their spot
_ROOM = 0.1  # within this distance of a bound, the line leads away from it
_LEAST_COMPONENT = 0.5  # of the line's direction, so that every variable's steps are crossed

_REAL_STEP = 1e-5  # share of the variation along a wide line: a cubic term leaves a smaller residual
_FEW_FLAT_ROWS = 0.25  # a larger share of flat rows suggests rounding, not constants

_KINK_SPOTS = 1e-6 * np.array([-2.3, -1.0, 1.2, 2.0])  # on both sides, beyond a forward probe
_KINK_REACH = 3e-6  # a variable this near to a bound has no other side
_NEGLIGIBLE_SCATTER = 1e-13  # of the gain so far: near a flat minimum, rounding and higher powers leave this much
_NOISE_ALLOWANCE = 10  # standard deviations: five points estimate a scatter only roughly


def estimate_noise(work: Workspace, *, thorough: bool) -> Requests[NoiseEstimate | None]:
    """The noise at the iterate, or None if every output is smooth there. A smooth problem costs two evaluations."""
    xp, backend, centre = work.xp, work.backend, work.point
    if not work.space.continuous.any():
        return None
    direction = _inward_direction(work)
    spots = _SPOTS if thorough else _SPOTS[:_QUICK_SPOTS]
    line = yield from _walk(work, direction, _TINY * spots[:_FIRST_SPOTS])
    if len(line) < _FIRST_SPOTS:
        return None
    sigma, variation = roughness(*_along(work, [centre, *line], direction), degree=1)
    if backend.maximum(sigma) > 0:
        line += yield from _walk(work, direction, _TINY * spots[_FIRST_SPOTS:])
        if len(line) < _QUICK_SPOTS:
            return None
        # Without the centre, a kink there is a straight line; a parabola is a stationary point.
        rough = roughness(*_along(work, line, direction), degree=2).sigma > 0
        sigma, variation = roughness(*_along(work, [centre, *line], direction), degree=1)
        sigma = xp.where(rough, sigma, xp.zeros_like(sigma))
    random, flat = backend.maximum(sigma) > 0, variation == 0
    if _may_hide_steps(work, flat):
        heights = yield from _step_heights(work, direction, flat, spots)
        sigma = xp.where(flat, heights, sigma)
    if not backend.maximum(sigma) > 0:
        return None
    return NoiseEstimate(sigma, float(backend.host(objective_of(sigma))), random, len(line) - 1.0)


def check_smoothness(work: Workspace) -> Requests[bool]:
    """Whether the objective and the active rows follow a parabola through the iterate, on both sides of it."""
    space, duals = work.space, work.state.iterate.duals
    x, reach = work.point.x, _KINK_REACH * work.scales
    direction = _inward_direction(work) * ((x - reach > space.lower) & (x + reach < space.upper))
    if not direction.any():
        return True
    line = yield from _walk(work, direction, _KINK_SPOTS)
    if len(line) < len(_KINK_SPOTS) - 1:
        return False
    sigma = roughness(*_along(work, [work.point, *line], direction), degree=2).sigma
    found = work.backend.host(pick(sigma, objective_and_rows(duals.rows))) @ np.r_[1.0, duals.multipliers]
    return bool(found <= _NEGLIGIBLE_SCATTER * abs(work.state.gain) + _NOISE_ALLOWANCE * work.merit.lagrangian_noise())


def _inward_direction(work: Workspace) -> Floats:
    x, space, scales, rng = work.point.x, work.space, work.scales, work.requests.stream()()
    signs = rng.choice([-1.0, 1.0], len(x))
    signs = np.where(x + _ROOM * scales > space.upper, -1.0, np.where(x - _ROOM * scales < space.lower, 1.0, signs))
    direction: Floats = signs * rng.uniform(_LEAST_COMPONENT, 1.0, len(x)) * scales * space.continuous
    return direction


def _walk(work: Workspace, direction: Floats, offsets: Floats) -> Requests[list[Evaluation]]:
    """The successful evaluations at those multiples of `direction` from the iterate."""
    x = work.point.x

    def spot(slot: int, k: int) -> Floats:
        factor = 1 + _SUBSTITUTE_GROWTH * k / (1 + _SUBSTITUTE_DAMPING * k)
        return work.space.clip(x + offsets[slot] * factor * direction)

    points = np.array([spot(slot, 0) for slot in range(len(offsets))])
    found = yield from work.requests.probes(points, spot, max_failures=_MAX_FAILURES)
    return [slot[0] for slot in found if slot]


def _along(work: Workspace, line: list[Evaluation], direction: Floats) -> tuple[Floats, Array]:
    """The points' positions along the line, and their outputs."""
    unit = direction / work.scales**2
    spots = np.array([(point.x - line[0].x) @ unit for point in line])
    return spots, work.xp.stack([point.outputs for point in line])


def _may_hide_steps(work: Workspace, flat: Array) -> bool:
    """A few flat rows that are met are usually constant or clipped. Any other flat output may be a staircase."""
    xp, counts = work.xp, work.xp.astype(flat, work.xp.float64)
    violated = xp.sum(xp.astype(flat & (work.point.outputs > 0), xp.float64))
    objective, rows, violated = work.backend.host(
        xp.stack([objective_of(counts), xp.sum(constraints_of(counts)), violated])
    )
    return bool(objective or violated or rows > _FEW_FLAT_ROWS * work.point.row_count)


def _step_heights(work: Workspace, direction: Floats, flat: Array, spots: Floats) -> Requests[Array]:
    """Scatter about a parabola, at a spacing wide enough to cross several steps."""
    xp, centre, spacing = work.xp, work.point, _WIDEST
    for trial in _WIDER:
        seen = yield from _walk(work, direction, np.array([trial]))
        if seen and not _may_hide_steps(work, flat & (seen[0].outputs == centre.outputs)):
            spacing = 2 * trial
            break
    line = [centre, *(yield from _walk(work, direction, spacing * spots))]
    if len(line) < _QUICK_SPOTS:
        return xp.zeros_like(centre.outputs)
    sigma, variation = scatter(*_along(work, line, direction), degree=2)
    real = sigma > xp.maximum(_REAL_STEP * variation, ROUNDING * xp.abs(finite_or_zero(centre.outputs)))
    # An edge is no staircase, and a margin of its height could never be met.
    values = xp.stack([point.constraints for point in line])
    low, high = xp.min(values, axis=0), xp.max(values, axis=0)
    pass_fail = xp.all((values == low) | (values == high), axis=0) & (low <= 0) & (high > 0)
    clipped = (low == 0) & (centre.constraints == 0)
    stepped = join_outputs(objectives_of(real), constraints_of(real) & ~pass_fail & ~clipped)
    return xp.where(stepped, sigma, xp.zeros_like(sigma))
