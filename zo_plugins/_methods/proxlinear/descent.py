"""One iteration of a local search: probe, learn the curvature, take steps, and ask for a verdict."""

import numpy as np

from ..._backend import Floats, Mask
from ..protocol import Duals, Requests, Status
from . import kinks, noise, probing, scales, verdict
from .bench import Bench, present
from .model import STRETCH, Model, bfgs, combine, with_diagonal
from .state import FIRST_RADIUS, Anchor
from .steps import Chain, Ending

_SUBSPACE_FROM = 100  # with this many variables, the first round takes steps between blocks of probes
_PATIENCE = 3  # rounds
_ESCAPES = 6  # samples for each variable


def iterate(bench: Bench) -> Requests[None]:
    state = bench.state
    if state.rounds == 0:
        yield from _begin(bench)
    elif _trapped(bench) and not (yield from _escape(bench)):
        return
    elif state.noise is not None and state.noise.random:
        state.centre = yield from bench.repeated(state.centre, afresh=True)
    bench.offer(state.centre)
    walls = state.walls
    answered = yield from _refresh(bench)
    start, measured = state.centre, bench.model
    chain = Chain(bench, answered)
    ending = yield from chain.run(fresh=True)
    rows, multipliers = state.duals.rows, state.duals.multipliers
    if state.kinked:  # a jump in the slope is not curvature
        multipliers = multipliers * ~np.isin(rows + 1, state.kinked)
    state.anchor = Anchor(start.x, measured.lagrangian(rows, multipliers, bench.backend), rows, multipliers)
    state.stationarity = np.nan if state.kinked else _projected_norm(bench, state.anchor.gradient)
    state.walls = state.walls if state.walls > walls else 0
    if state.kinked and ending is Ending.MOVED:
        kinks.add_cuts(bench, measured, start, np.array(state.kinked))
    state.rounds += 1
    yield from verdict.judge(bench, chain, ending)


def _trapped(bench: Bench) -> bool:
    """Whether a row without a slope is violated, and meeting the other rows has not cured that."""
    state = bench.state
    blocked, violation = bench.violation(state.centre) if state.model else (False, 0.0)
    return blocked and (violation == 0 or state.rounds >= _PATIENCE)


def _escape(bench: Bench) -> Requests[bool]:
    """Sample ever farther away for a point at which those rows are met. If there is none, the search ends."""
    state, space, stream = bench.state, bench.space, bench.stream()
    x, scale = state.centre.x, bench.scale
    for attempt in range(_ESCAPES * (space.dimension + 3)):

        def draw(_: int, k: int, n: int = attempt) -> Floats:
            rng = stream(n, k)
            return space.anywhere(x, scale, rng) if n % 2 else space.around(x, scale * min(0.1 + n / 30, 0.5), rng)

        (found,) = yield from bench.ask(draw(0, 0)[None], draw, patience=1, candidate=True)
        for point in found:
            if not bench.violation(point)[0]:
                state.centre, state.anchor, state.curvature, state.radius = point, None, None, FIRST_RADIUS
                state.model = None
                return True
    rows, values = bench.backend.top(bench.model.unweighted(state.centre), space.dimension + 1)
    rows, values = rows[values > 0], values[values > 0]
    state.duals = Duals(rows, np.full(len(rows), 1 / len(rows)), np.zeros(len(rows)), values)
    state.status, state.gated = Status.INFEASIBLE, True
    return False


def _projected_norm(bench: Bench, gradient: Floats) -> float:
    free = bench.space.continuous & ~bench.space.held(bench.state.centre.x, gradient)
    return float(np.linalg.norm(gradient[free]))


def _begin(bench: Bench) -> Requests[None]:
    state = bench.state
    chosen = probing.axes(bench, state.centre)
    if chosen.sum() < _SUBSPACE_FROM:
        yield from scales.calibrate(bench)
    if state.noise is None:
        state.noise = yield from noise.examine(bench, thorough=False)
    if chosen.sum() >= _SUBSPACE_FROM:
        yield from _sweep(bench, chosen)


def _sweep(bench: Bench, chosen: Mask) -> Requests[None]:
    """Probe two small blocks of variables, with steps after each, so that progress does not wait for d probes."""
    state, order = bench.state, bench.stream()().permutation(np.flatnonzero(chosen))
    known = np.zeros(len(chosen), bool)
    for block in (order[:10], order[10 : len(order) // 5]):
        part = np.isin(np.arange(len(chosen)), block)
        known |= part
        yield from _measure(bench, probing.axis_moves(bench, state.centre.x, part), central=False)
        yield from Chain(bench, known).run(fresh=False, limit=2)
    state.model = state.curvature = None
    state.radius = max(state.radius, 0.25)


def _refresh(bench: Bench) -> Requests[Mask]:
    """Probe, and update B. Returns the variables whose slopes are known."""
    state = bench.state
    chosen, central = probing.axes(bench, state.centre), state.level > 0
    moves = probing.axis_moves(bench, state.centre.x, chosen, central=central)
    probed = yield from _measure(bench, moves, central=central)
    if not probed.answered.all():
        state.walls += 1
    elif 0 in state.kinked:
        state.curvature = present(state.curvature) / 2  # the cuts take over the shape, and the radius the length
    elif state.anchor is not None:
        _learn_curvature(bench, state.anchor)
    if probed.bends is not None and not state.kinked:
        _adopt_diagonal(bench, probed, chosen, np.abs(moves).max(axis=1, initial=0))
    answered = chosen.copy()
    answered[chosen] = probed.answered
    return answered


def _measure(bench: Bench, moves: Floats, *, central: bool) -> Requests[probing.Probed]:
    state = bench.state
    known = None if state.model is None else state.model.slopes
    probed = yield from probing.probe(bench, state.centre, moves, known, central=central)
    state.model = Model.fit(probed.slopes, state.centre, bench.scale, state.model, bench.backend)
    if state.curvature is None:
        state.curvature = np.diag(bench.slope() / (2 * state.radius) / bench.scale**2)
    return probed


def _learn_curvature(bench: Bench, anchor: Anchor) -> None:
    state, curvature = bench.state, present(bench.state.curvature)
    step = state.centre.x - anchor.x
    change = bench.model.lagrangian(anchor.rows, anchor.multipliers, bench.backend) - anchor.gradient
    expected, seen = float(step @ curvature @ step), float(step @ change)
    width = probing.widths(bench, state.centre.x, central=state.level > 0)
    doubt = bench.blur() * float(np.linalg.norm(step[width > 0] / width[width > 0]))
    if max(expected, abs(seen)) < 3 * doubt:
        return
    if seen > expected or (seen > 0 and state.rounds > 1):
        # Partial self-scaling: what one step shows of B's size is half believed of the other directions too.
        curvature = curvature * np.sqrt(np.clip(seen / expected, *STRETCH))
    state.curvature = bfgs(curvature, step, change, bench.scale)


def _adopt_diagonal(bench: Bench, probed: probing.Probed, chosen: Mask, width: Floats) -> None:
    """Central differences measure the diagonal of B. Where B is far from it, they win."""
    state, curvature = bench.state, present(bench.state.curvature)
    bends = bench.backend.host(combine(probed.bends, state.duals.rows, state.duals.multipliers))
    scale = bench.scale[chosen]
    bends, doubt = np.abs(bends) / scale**2, 5 * bench.blur() / width**2
    diagonal = np.diag(curvature).copy()
    fitted = np.clip(diagonal[chosen], (bends - doubt) / 3, 3 * (bends + doubt) + 1e-3 * diagonal[chosen])
    diagonal[chosen] = np.where(probed.answered, fitted, diagonal[chosen])
    state.curvature = with_diagonal(curvature, diagonal)
