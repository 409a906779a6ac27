"""Tell smooth outputs from noisy, quantized and kinked ones, by evaluating along a short line.

Spacings are in scaled units. A quantized output is a staircase, as from rounding or from counting.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._backend import Array, Floats, finite_or_zero, like
from ..._kernels.scatter import ROUNDING, roughness, scatter
from ..._problem.evaluation import Evaluation, constraints_of, join_outputs, objective_column, outputs_of_rows
from ..._statistics import NoiseEstimate
from ..common.protocol import Requests
from .finite_differences import coming_probes
from .known import inward, tangent_component
from .noise_model import objective_entry
from .outliers import screen_line
from .sampling import JITTER
from .workspace import Workspace

_TINY = 1e-7  # spacing at which a smooth output is a straight line
_WIDER = (1e-5, 1e-3)  # spacings at which to look for the steps of a flat output
_WIDEST = 0.005  # the last resort: over a longer line, a parabola no longer fits a smooth output
_POSITIONS = np.array([1.0, 2.7, 2.0, 4.1, 5.0, 0.45])  # irregular, so as not to resonate with a staircase or a drift
_FIRST_POINTS = 2  # with the centre, the fewest that show a departure from a line
_QUICK_POINTS = 4  # without it, the fewest that show a departure from a parabola
_MAX_FAILURES = 5  # generous, since one lost point leaves too few
_SUBSTITUTE_GROWTH, _SUBSTITUTE_DAMPING = 0.031, 0.1  # substitutes stay within a third of their position
_ROOM = 0.1  # within this distance of a bound, the line leads away from it
_LEAST_COMPONENT = 0.5  # of the line's direction, so that every variable's steps are crossed

_REPLICATIONS = 4  # for an estimate from replications alone, as on an integer grid
_RANDOM = 0.003  # standard deviations by which a replication must differ; rounding gives the same value again
_DRIFT_RESIDUAL = 0.05  # fraction of the scatter that time may leave unexplained; chance does so once in 400
_JITTERS = 100  # a scatter is real from this many times what the jitter can explain
_FEW_DIGITS = 1e9  # units in the last place per scaled unit: with fewer, f is too coarse for narrow probes
_UNRESOLVED = 30  # rounding errors: a smaller change shows nothing
_REAL_STEP = 1e-5  # fraction of the variation along a wide line: a cubic term leaves a smaller residual
_REAL_CONSTRAINT_STEP = 1e-8  # the same for a constraint, which is seldom flat because it is stationary
_FAINT = 1e-6  # fraction of the variation along a short line: float64 rounding leaves less
_FEW_FLAT = 0.25  # a larger fraction of flat constraints suggests rounding, not constants

_KINK_POSITIONS = 1e-6 * np.array([-2.3, -1.0, 1.2, 2.0])  # on both sides, beyond a forward probe
_KINK_REACH = 3e-6  # a variable this near to a bound has no other side
_JUMP = 100  # times any other change between neighbours on that line: the objective has a jump, not a kink
_VANISHED, _NEGLIGIBLE_SCATTER = 1e-10, 1e-13  # relative to f's range: a value that is effectively 0, and its scatter
_NOISE_ALLOWANCE = 10  # standard deviations: five points estimate a scatter only roughly


class Smoothness(NamedTuple):
    """What a short line through the iterate has shown."""

    smooth: bool  # whether the objective and the active constraints follow a parabola, on both sides
    resolved: bool  # whether the objective changed by more than its rounding
    continuous: bool = True  # whether it has no jump


def estimate_noise(work: Workspace, *, thorough: bool) -> Requests[NoiseEstimate | None]:
    """Return the noise at the iterate, or None if all outputs are smooth. A smooth problem costs two evaluations."""
    xp, backend, before = work.xp, work.backend, work.state.noise.estimate
    if work.state.noise.deterministic and not work.space.continuous.any():
        return None
    if work.state.noise.random or not work.space.continuous.any():
        return (yield from from_replications(work, suspected=work.state.noise.random))
    direction = inward(work, _inward_direction(work))
    if not direction.any():
        return before
    positions = _POSITIONS if thorough else _POSITIONS[:_QUICK_POINTS]
    line = yield from _walk(work, direction, _TINY * positions[:_FIRST_POINTS])
    if len(line) < _FIRST_POINTS:
        return before
    sigma, variation = roughness(*_along(work, [work.point, *line], direction), degree=1)
    faint = xp.zeros_like(sigma)
    if backend.maximum(sigma) > 0:
        line += yield from _walk(work, direction, _TINY * positions[_FIRST_POINTS:])
        if len(line) < _QUICK_POINTS:
            return before
        # Without the centre, a kink there is a straight line, and a single step is flat. A parabola is a minimum.
        beyond, variation = roughness(*_along(work, line, direction), degree=2)
        sigma = roughness(*_along(work, [work.point, *line], direction), degree=1).sigma
        sigma = xp.where(beyond > 0, sigma, faint)
        faint = scatter(*_along(work, line, direction), degree=2).sigma
        faint = xp.where(faint > _FAINT * variation, faint, xp.zeros_like(faint))
    random = (
        backend.maximum(sigma) > 0 and (before is None or thorough) and (yield from _is_random(work, sigma, line[0]))
    )
    flat = _unresolved(work, variation)
    coarse = flat if random else flat | (sigma > 0)  # so short a line crosses too few steps to measure them
    if _may_hide_steps(work, coarse):
        heights = yield from _step_heights(work, direction, coarse, positions)
        sigma = xp.where(coarse, xp.maximum(heights, sigma), sigma)
    if backend.maximum(sigma) > 0:  # where one output has lost digits, steeper ones may have too
        sigma = join_outputs(objective_column(sigma), constraints_of(xp.where(sigma > 0, sigma, faint)))
    if before is not None:  # one line can miss an output's steps
        sigma = xp.where(flat & (sigma == 0), before.sigma, sigma)
    found = _estimate(work, sigma, len(line) - 1.0, random=random)
    positions = _along(work, [work.point, *line], direction)[0] / _TINY
    return replace(found, drift=_drift(work, [work.point, *line], positions)) if found and random else found


def _drift(work: Workspace, points: list[Evaluation], positions: Floats) -> float:
    """Return the objective's drift per round, if the order of the evaluations explains their scatter."""
    times, changes = np.array([[point.source_id - points[0].source_id, point.f - points[0].f] for point in points]).T
    basis = np.c_[np.ones(len(points)), positions, times]
    with_time, without = (part @ np.linalg.lstsq(part, changes)[0] - changes for part in (basis, basis[:, :2]))
    if np.linalg.norm(with_time) >= _DRIFT_RESIDUAL * np.linalg.norm(without):
        return 0.0
    return float(abs(np.linalg.lstsq(basis, changes)[0][2]) * 2 * (work.space.dimension + _REPLICATIONS))


def _estimate(work: Workspace, sigma: Array, freedom: float, *, random: bool) -> NoiseEstimate | None:
    if not work.backend.maximum(sigma) > 0:
        return None
    return NoiseEstimate(sigma, objective_entry(sigma, work.backend), random, freedom, work.point.f)


def _is_random(work: Workspace, sigma: Array, point: Evaluation) -> Requests[bool]:
    """Return whether a replication differs. A quantized output repeats, unless `point` lies on one of its steps."""
    again = yield from work.requests.replication(point)
    if again is None:
        return True
    change = work.xp.abs(finite_or_zero(again.outputs - point.outputs))
    return work.backend.maximum(work.xp.where(sigma > 0, change - _RANDOM * sigma, sigma)) > 0


def from_replications(work: Workspace, *, suspected: bool) -> Requests[NoiseEstimate | None]:
    """Estimate random noise at the iterate. Unless it is `suspected`, one equal replication rules it out."""
    xp, centre, before = work.xp, work.point, work.state.noise.estimate
    samples = [] if suspected else [centre, *(yield from work.requests.replications(centre, 1))]
    if samples and not work.backend.maximum(xp.abs(finite_or_zero(samples[-1].outputs - centre.outputs))) > 0:
        return None
    samples += yield from work.requests.replications(centre, _REPLICATIONS)
    samples = yield from screen_line(work, samples)
    if len(samples) < _REPLICATIONS - 1:
        return before
    sigma = scatter(np.zeros(len(samples)), xp.stack([sample.outputs for sample in samples]), degree=0).sigma
    if suspected:  # the jitter alone moves a smooth output, and a noisy one may repeat itself by chance
        model = work.state.iterate.model
        norms = 0.0 if model is None else join_outputs(like([work.merit.objective_scale()], sigma), model.norms)
        real = sigma > _JITTERS * (JITTER * norms + ROUNDING * xp.abs(finite_or_zero(centre.outputs)))
        if not work.backend.maximum(xp.astype(real, xp.float64)):
            return before if work.context.feasibility.noise else None  # else it was a burst of outliers
        sigma = xp.where(real, sigma, xp.zeros_like(sigma) if before is None else before.sigma)
    found = _estimate(work, sigma, len(samples) - 1.0, random=True)
    return found and replace(found, drift=_drift(work, samples, np.zeros(len(samples))))


def _unresolved(work: Workspace, change: Array) -> Array:
    """Return the outputs whose `change` is zero or, for the objective, within its rounding error."""
    least = like([_UNRESOLVED * ROUNDING * abs(work.point.f)], change)
    return join_outputs(objective_column(change) <= least, constraints_of(change) == 0)


def check_smoothness(work: Workspace) -> Requests[Smoothness]:
    space = work.space
    x, reach = work.point.x, _KINK_REACH * work.scales
    two_sided = (x - reach > space.lower) & (x + reach < space.upper)
    direction = tangent_component(work, _inward_direction(work) * two_sided)
    if not direction.any():
        return Smoothness(True, True)
    line = yield from _walk(work, direction, _KINK_POSITIONS)
    if len(line) < len(_KINK_POSITIONS) - 1:
        return Smoothness(False, True)
    positions, outputs = _along(work, [work.point, *line], direction)
    found = work.lagrangian(roughness(positions, outputs, degree=2).sigma)
    smooth = found <= _NOISE_ALLOWANCE * work.merit.lagrangian_noise() + negligible_scatter(work)
    change = max(abs(point.f - work.point.f) for point in line)
    jumps = np.sort(np.abs(np.diff(np.array([point.f for point in [work.point, *line]])[np.argsort(positions)])))
    resolved = change > _UNRESOLVED * ROUNDING * abs(work.point.f)
    return Smoothness(bool(smooth), resolved, bool(smooth or not resolved or jumps[-1] <= _JUMP * jumps[-2]))


def negligible_scatter(work: Workspace) -> float:
    """Return the scatter to ignore at a minimum of 0, where cancellation and higher powers look large beside f."""
    size = work.merit.objective_range()
    return _NEGLIGIBLE_SCATTER * size if abs(work.point.f) < _VANISHED * size else 0.0


def _inward_direction(work: Workspace) -> Floats:
    x, space, scales, rng = work.point.x, work.space, work.scales, work.requests.stream()()
    signs = rng.choice([-1.0, 1.0], len(x))
    signs = np.where(x + _ROOM * scales > space.upper, -1.0, np.where(x - _ROOM * scales < space.lower, 1.0, signs))
    direction: Floats = signs * rng.uniform(_LEAST_COMPONENT, 1.0, len(x)) * scales * space.continuous
    return direction


def _walk(work: Workspace, direction: Floats, offsets: Floats) -> Requests[list[Evaluation]]:
    """Return the successful evaluations at those multiples of `direction` from the iterate."""
    x = work.point.x

    def point_at(slot: int, k: int) -> Floats:
        factor = 1 + _SUBSTITUTE_GROWTH * k / (1 + _SUBSTITUTE_DAMPING * k)
        return work.space.clip(x + offsets[slot] * factor * direction)

    points = np.array([point_at(slot, 0) for slot in range(len(offsets))])
    first_probes = coming_probes(work, x) if work.state.iterate.model is None else None
    found = yield from work.requests.ask(points, point_at, _MAX_FAILURES, speculative=first_probes)
    return (yield from screen_line(work, list(filter(None, found.first()))))


def _along(work: Workspace, line: list[Evaluation], direction: Floats) -> tuple[Floats, Array]:
    """Return the points' positions along the line, and their outputs."""
    unit = direction / work.scales**2
    positions = np.array([(point.x - line[0].x) @ unit for point in line])
    outputs = work.xp.stack([point.outputs for point in line])
    if len(work.known_rows):  # known constraints are neither noisy nor quantized, so a straight line replaces them
        is_known = np.isin(np.arange(outputs.shape[1]), outputs_of_rows(work.known_rows))
        outputs = work.xp.where(like(is_known, outputs) > 0, like(positions[:, None], outputs), outputs)
    return positions, outputs


def _may_hide_steps(work: Workspace, flat: Array) -> bool:
    """Return whether a `flat` output may be a staircase. A few met constraints are usually constant or clipped."""
    xp, counts = work.xp, work.xp.astype(flat, work.xp.float64)
    violated = xp.sum(xp.astype(flat & (work.point.outputs > 0), xp.float64))
    totals = xp.stack([xp.sum(objective_column(counts)), xp.sum(constraints_of(counts)), violated])
    objective, rows, violated = work.backend.host(totals)
    return bool(objective or violated or rows > _FEW_FLAT * work.point.row_count)


def _step_heights(work: Workspace, direction: Floats, flat: Array, positions: Floats) -> Requests[Array]:
    """Return the scatter about a parabola, at a spacing wide enough to cross several steps."""
    xp, spacing, highest = work.xp, _WIDEST, work.xp.full_like(work.point.outputs, np.inf)
    for trial in _WIDER:
        seen = yield from _walk(work, direction, np.array([trial]))
        if not seen:
            continue
        # No step is higher than a change that has been seen. More scatter than that is the function's own shape.
        changes = xp.abs(seen[0].outputs - work.point.outputs)
        highest = xp.where(changes > 0, xp.minimum(changes, highest), highest)
        if not _may_hide_steps(work, flat & _unresolved(work, changes)):
            spacing = 2 * trial
            break
    line = yield from _walk(work, direction, spacing * positions)
    centre = work.point
    line = [centre, *line]
    if len(line) < _QUICK_POINTS:
        return xp.zeros_like(centre.outputs)
    sigma, variation = scatter(*_along(work, line, direction), degree=2)
    least = join_outputs(_REAL_STEP * objective_column(variation), _REAL_CONSTRAINT_STEP * constraints_of(variation))
    real = sigma > xp.maximum(least, ROUNDING * xp.abs(finite_or_zero(centre.outputs)))
    # A pass/fail edge is not a staircase, and a margin of its height could never be met.
    values = xp.stack([point.constraints for point in line])
    low, high = xp.min(values, axis=0), xp.max(values, axis=0)
    pass_fail = xp.all((values == low) | (values == high), axis=0) & (low <= 0) & (high > 0)
    clipped = (low == 0) & (centre.constraints == 0)
    for known in [work.context.news.best, *work.state.noise.sure_points]:
        if known is not None and known.outputs is not None and known.row_count == centre.row_count:
            clipped = clipped & (known.constraints >= 0)
    stepped = join_outputs(objective_column(real), constraints_of(real) & ~pass_fail & ~clipped)
    heights = xp.where(stepped, xp.minimum(sigma, highest), xp.zeros_like(sigma))
    # A large constant in f leaves few digits to the part that varies.
    last_place, change = np.spacing(abs(centre.f)), objective_entry(variation, work.backend)
    coarse = 0 < change / (spacing * positions.max()) < _FEW_DIGITS * last_place
    objective = xp.maximum(objective_column(heights), like(coarse * last_place, heights))
    return join_outputs(objective, constraints_of(heights))
