"""After each round: go on, look more closely, or end the local search with an honest status."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ..._backend import like, pick
from ..._kernels.step import Rows
from ..protocol import RUNAWAY, Duals, Requests, Status
from . import noise, probing, scales
from .bench import INSIDE, Bench, present
from .state import FIRST_RADIUS
from .steps import Chain, Ending

_LAST_LEVEL = 2
_MOST_WALLS = 12
_REVIEWS = 4  # times that a search may be reopened because its scales or its cuts were in doubt
_LANDINGS = 20
_TWIN = 1e-5  # rows whose scaled values and slopes agree this well are one limit, as in a symmetric structure
_NEAR_CUT = 1e-3  # only cuts from this close can show that a kink is a minimum


def judge(bench: Bench, chain: Chain, ending: Ending) -> Requests[None]:
    state = bench.state
    if np.abs((state.centre.x - state.origin) / state.typical).max() > RUNAWAY and not bench.space.boxed.all():
        state.status = Status.UNBOUNDED if state.centre.max_constraint <= 0 else Status.INFEASIBLE
        return
    if state.walls >= _MOST_WALLS:
        state.status = Status.STALLED
        return
    if _passed_mark(bench) if state.noise else ending is Ending.MOVED and chain.gain > 1e-9 * bench.slope():
        state.idle = 0
        return
    state.idle += 1
    if state.idle < (2 if state.noise else 3 if ending is Ending.MOVED else 1):
        state.radius = max(state.radius, _probe_length(bench))
        return
    state.idle = 0
    if state.noise is not None:
        yield from _judge_rough(bench, chain)
    elif state.level == 0 and bench.space.continuous.any() and not state.kinked:
        state.level, state.radius = 1, max(state.radius, 1e-3)
    else:
        yield from _judge_smooth(bench, chain, ending)


def _passed_mark(bench: Bench) -> bool:
    """Under noise every round seems to gain something, so progress is judged against the best round so far."""
    state, violation = bench.state, bench.violation(bench.state.centre)[1]
    least_violation, least_f = state.mark or (np.inf, np.inf)
    mended = violation < 0.7 * least_violation and least_violation > 0.1 * _probe_length(bench)
    if not mended and state.centre.f >= least_f - bench.blur() / bench.repeats**0.5:
        return False
    state.mark = [min(violation, least_violation), state.centre.f]
    return True


def _probe_length(bench: Bench) -> float:
    return bench.length(probing.widths(bench, bench.state.centre.x, central=False) * bench.space.continuous)


def _judge_rough(bench: Bench, chain: Chain) -> Requests[None]:
    state = bench.state
    if state.level >= (_LAST_LEVEL if present(state.noise).random else 1):
        _conclude(bench, chain, Status.NOISE)
        return
    state.level, state.mark, before = state.level + 1, None, present(state.noise)
    if not before.random and (found := (yield from noise.examine(bench, thorough=True))):
        sigma = bench.xp.where(found.sigma > 0, found.sigma, before.sigma)  # one line can miss a row's steps
        state.noise = replace(found, sigma=sigma, objective=found.objective or before.objective)
    state.radius = max(state.radius, 2 * _probe_length(bench))


def _judge_smooth(bench: Bench, chain: Chain, ending: Ending) -> Requests[None]:
    state = bench.state
    if state.reviews < _REVIEWS and (yield from scales.revise(bench)):
        _reopen(bench)
        return
    smooth = yield from noise.looks_smooth(bench)
    progress = abs(state.first_value - state.centre.f)
    settled = ending is Ending.STATIONARY or chain.promise < 1e-6 * bench.slope() + 1e-18 * progress + 10 * bench.blur()
    if not (smooth and settled) or not bench.model.gradient.any():
        found = yield from noise.examine(bench, thorough=True)
        if found is not None and (found.objective > 1e-12 * progress or len(state.duals.rows)):
            state.noise, state.cuts, state.kinked = found, [], []
            _reopen(bench)
            return
    near = [cut for cut in state.cuts if bench.length(cut.x - state.centre.x) <= _NEAR_CUT]
    if state.kinked and state.reviews < _REVIEWS and (smooth or not settled or len(near) < len(state.cuts)):
        state.cuts, state.kinked = ([], []) if smooth else (near, state.kinked)
        _reopen(bench)
        state.radius = _NEAR_CUT / 2
        return
    plan = present(chain.last)
    state.opposed = plan.conflict is not None and plan.least < 100 * INSIDE
    if state.opposed and state.centre.max_constraint > 0:
        yield from _land(bench)
    explained = len(near) == len(state.cuts) if state.kinked else smooth
    _conclude(bench, chain, Status.CONVERGED if explained and settled and not state.walled else Status.STALLED)


def _land(bench: Bench) -> Requests[None]:
    """Two opposite rows are both met only where they are exactly 0. Newton steps often hit that, to the last bit."""
    state, space, rng = bench.state, bench.space, bench.stream()()
    point, free = state.centre, space.continuous & (state.centre.x > space.lower) & (state.centre.x < space.upper)
    for _ in range(_LANDINGS):
        rows, values = bench.backend.top(point.outputs[1:], space.dimension)
        slopes = bench.backend.host(pick(bench.model.slopes, rows[values > 0] + 1)).T * free
        move = np.linalg.lstsq(slopes, -values[values > 0])[0] + np.spacing(point.x) * rng.integers(-1, 2, len(free))
        (found,) = yield from bench.measure(space.clip(point.x + move * free)[None])
        if found is None or found.max_constraint <= 0:
            state.centre = found or state.centre
            return
        point = found


def _reopen(bench: Bench) -> None:
    state = bench.state
    state.level, state.radius, state.reviews = 0, FIRST_RADIUS / 2, state.reviews + 1
    state.model = replace(bench.model, weights=bench.model.weights * bool(state.kinked))
    state.curvature = state.anchor = state.mark = None


def _conclude(bench: Bench, chain: Chain, status: Status) -> None:
    state, plan = bench.state, present(chain.last)
    feasible = state.centre.max_constraint <= 0 if state.noise is None else state.trusted is not None
    state.status = status if feasible else Status.INFEASIBLE
    state.gated |= bench.violation(state.centre)[0]
    if feasible and state.noise is None and len(state.duals.rows) and not state.kinked:
        state.duals = _shared_with_twins(bench, state.duals)
    if not feasible and plan.conflict is not None:
        state.duals = replace(plan.conflict, multipliers=np.zeros(len(plan.conflict.rows)))


def _shared_with_twins(bench: Bench, duals: Duals) -> Duals:
    """The step problem puts all the weight on one of several equal rows. They all bind, so they share it."""
    model, centre = bench.model, bench.state.centre
    scaled = bench.xp.where(model.norms > 0, centre.outputs[1:] * model.weights, like(-np.inf, centre.outputs))
    near, distances = bench.backend.top(scaled, 8 * len(duals.rows) + 20)
    rows = np.union1d(duals.rows, near[distances > -_TWIN])
    table = Rows(centre.outputs[1:], model.slopes[:, 1:], model.weights, bench.scale).gather(rows, bench.backend)
    twins = cdist(table[np.searchsorted(rows, duals.rows)], table, "chebyshev") < _TWIN
    shares = twins / twins.sum(axis=1, keepdims=True)
    weights, values = bench.backend.host(bench.xp.stack([pick(model.weights, rows), pick(centre.outputs, rows + 1)]))
    prices = duals.multipliers / weights[np.searchsorted(rows, duals.rows)] @ shares
    held = twins.any(axis=0)
    return Duals(rows[held], (duals.p @ shares)[held], (prices * weights)[held], values[held])
