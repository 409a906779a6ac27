"""One iteration of a local search: probe, learn the curvature, take steps, and judge what is left to gain."""

from dataclasses import replace

import numpy as np

from ..._backend import Floats, Mask
from ..._exchange import Asking, Status
from . import kinks, noise, probing
from .bench import INSIDE, Bench, present
from .model import Model, bfgs, combine, with_diagonal
from .state import Anchor
from .steps import Chain, Ending

_SUBSPACE_FROM = 100  # with this many variables, the first round takes steps between blocks of probes
_RUNAWAY = 1e12  # in first scales: a feasible search that has come this far has no lower limit
_LAST_LEVEL = 2
_WALLS = 12


def iterate(bench: Bench) -> Asking[None]:
    state = bench.state
    if state.rounds == 0:
        yield from _begin(bench)
    elif state.noise is not None and state.noise.random:
        state.centre = yield from bench.repeated(state.centre, afresh=True)
    bench.offer(state.centre)
    walls = state.walls
    answered = yield from _refresh(bench)
    start, measured = state.centre, bench.model
    chain = Chain(bench, answered)
    ending = yield from chain.run(fresh=True)
    rows, multipliers = state.duals.rows, state.duals.multipliers
    state.anchor = Anchor(start.x, measured.lagrangian(rows, multipliers, bench.backend), rows, multipliers)
    state.stationarity = projected_norm(bench, state.anchor.gradient)
    state.walls = state.walls if state.walls > walls else 0
    if state.kinked and ending is Ending.MOVED:
        kinks.add_cuts(bench, measured, start, rows)
    state.rounds += 1
    yield from _judge(bench, chain, ending)


def projected_norm(bench: Bench, gradient: Floats) -> float:
    x, space = bench.state.centre.x, bench.space
    held = ((x <= space.lower) & (gradient > 0)) | ((x >= space.upper) & (gradient < 0))
    return float(np.linalg.norm(gradient[~held & space.continuous]))


def _begin(bench: Bench) -> Asking[None]:
    state = bench.state
    chosen = probing.axes(bench, state.centre)
    if chosen.sum() < _SUBSPACE_FROM:
        yield from probing.calibrate(bench)
    if state.noise is None:
        state.noise = yield from noise.examine(bench, thorough=False)
    if chosen.sum() >= _SUBSPACE_FROM:
        yield from _sweep(bench, chosen)


def _sweep(bench: Bench, chosen: Mask) -> Asking[None]:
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


def _refresh(bench: Bench) -> Asking[Mask]:
    """Probe, and update B. Returns the variables whose slopes are known."""
    state = bench.state
    chosen, central = probing.axes(bench, state.centre), state.level > 0
    moves = probing.axis_moves(bench, state.centre.x, chosen, central=central)
    probed = yield from _measure(bench, moves, central=central)
    if not probed.answered.all():
        state.walls += 1
    elif state.anchor is not None and not state.kinked:
        _learn_curvature(bench, state.anchor)
    if probed.bends is not None and not state.kinked:
        _adopt_diagonal(bench, probed, chosen, np.abs(moves).max(axis=1, initial=0))
    answered = chosen.copy()
    answered[chosen] = probed.answered
    return answered


def _measure(bench: Bench, moves: Floats, *, central: bool) -> Asking[probing.Probed]:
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
    state.curvature = bfgs(curvature, step, change)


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


def _judge(bench: Bench, chain: Chain, ending: Ending) -> Asking[None]:
    state = bench.state
    if np.abs((state.centre.x - state.origin) / state.typical).max() > _RUNAWAY:
        state.status = Status.UNBOUNDED if state.centre.worst <= 0 else Status.INFEASIBLE
        return
    if state.walls >= _WALLS:
        state.status = Status.STALLED
        return
    floor = bench.blur() / bench.repeats**0.5 if state.noise else 1e-9 * bench.slope()
    if ending is Ending.MOVED and chain.gain > floor:
        state.idle = 0
        return
    state.idle += 1
    patience = 2 if state.noise else 3 if ending is Ending.MOVED else 1
    if state.idle < patience:
        state.radius = max(state.radius, _fresh_radius(bench))
        return
    state.idle = 0
    if state.noise is not None:
        yield from _judge_rough(bench, chain)
    elif state.level == 0 and bench.space.continuous.any() and not state.kinked:
        state.level, state.radius = 1, max(state.radius, 1e-3)
    else:
        yield from _judge_smooth(bench, chain, ending)


def _fresh_radius(bench: Bench) -> float:
    return bench.length(probing.widths(bench, bench.state.centre.x, central=False) * bench.space.continuous)


def _judge_rough(bench: Bench, chain: Chain) -> Asking[None]:
    state = bench.state
    if state.level >= (_LAST_LEVEL if present(state.noise).random else 1):
        _conclude(bench, chain, Status.NOISE)
        return
    state.level += 1
    if not present(state.noise).random:
        state.noise = (yield from noise.examine(bench, thorough=True)) or state.noise
    state.radius = max(state.radius, 2 * _fresh_radius(bench))


def _judge_smooth(bench: Bench, chain: Chain, ending: Ending) -> Asking[None]:
    state = bench.state
    smooth = yield from noise.looks_smooth(bench)
    progress = abs(state.first_value - state.centre.f)
    settled = ending is Ending.STATIONARY or chain.promise < 1e-6 * bench.slope() + 1e-13 * progress
    if not (smooth and settled) or not bench.model.gradient.any():
        found = yield from noise.examine(bench, thorough=True)
        if found is not None and (found.objective > 1e-12 * progress or len(state.duals.rows)):
            state.noise, state.level, state.radius = found, 0, 0.1
            state.model = state.curvature = state.anchor = None
            state.cuts, state.kinked = [], False
            return
    _conclude(bench, chain, Status.CONVERGED if smooth and settled and not state.walls else Status.STALLED)


def _conclude(bench: Bench, chain: Chain, status: Status) -> None:
    state, plan = bench.state, present(chain.last)
    feasible = state.centre.worst <= 0 if state.noise is None else state.trusted is not None
    state.status = status if feasible else Status.INFEASIBLE
    state.gated |= bench.violation(state.centre)[0]
    if not feasible and plan.conflict is not None:
        state.duals = replace(plan.conflict, multipliers=np.zeros(len(plan.conflict.rows)))
    if plan.conflict is not None and len(plan.conflict.rows) >= 2:
        state.opposed = plan.least < 100 * INSIDE
