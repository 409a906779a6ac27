"""Discrete moves that slopes cannot see: another category, or an integer one place up or down."""

from collections.abc import Iterator

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import snapshot
from ..protocol import Requests, Status
from . import probing
from .bench import Bench
from .state import FIRST_RADIUS
from .steps import Chain, Ending

_REPAIRS = 3  # chains, and steps in each, in which the other variables may follow a move
_MOST_CHOICES = 16  # of one categorical variable in one sweep


def other_categories(space: Space, at: Evaluation, rng: np.random.Generator) -> Iterator[tuple[int, float]]:
    """(variable, coordinate) for each other choice."""
    active = space.categorical if at.inactive is None else space.categorical & ~at.inactive
    now = space.values(at.x)
    for i in np.flatnonzero(active):
        choices = np.setdiff1d(np.arange(space.low[i], space.high[i] + 1), now[i])
        for choice in rng.permutation(choices)[:_MOST_CHOICES]:
            yield int(i), float((choice - space.offset[i]) / space.factor[i])


def moved(space: Space, x: Floats, variable: int, coordinate: float) -> Floats:
    return space.snap(np.where(np.arange(len(x)) == variable, coordinate, x))


def sweep(bench: Bench) -> Requests[None]:
    """Try each move, keeping those that pay. If any does, the search is reopened."""
    state, space, rng = bench.state, bench.space, bench.stream()()
    moves = list(other_categories(space, state.centre, rng))
    up, down = space.shifted(state.centre.x, 1), space.shifted(state.centre.x, -1)
    for i in rng.permutation(np.flatnonzero(probing.axes(bench, state.centre) & space.discrete)):
        moves += [(int(i), float(side[i])) for side in (up, down) if side[i] != state.centre.x[i]]
    improved = False
    for variable, coordinate in moves:
        (point,) = yield from bench.measure(moved(space, state.centre.x, variable, coordinate)[None], patience=1)
        if point is None:
            continue
        trial = Bench(snapshot(state), bench.context)
        trial.state.centre = yield from bench.repeated(point)
        if len(state.duals.rows) or point.max_constraint > 0:
            movable = probing.axes(trial, point) & (np.arange(space.dimension) != variable)
            trial.state.radius = max(FIRST_RADIUS, 1.5 * bench.length(space.spacing(point.x) * movable))
            for _ in range(_REPAIRS):
                ending = yield from Chain(trial, movable).run(fresh=False, limit=_REPAIRS)
                found = trial.state.centre
                # Go on only while it would be a gain but for what is still violated.
                if ending is not Ending.MOVED or found.max_constraint <= 0 or found.f >= state.centre.f:
                    break
        if _better(bench, trial.state.centre):
            state.centre, improved = trial.state.centre, True
    if improved:
        state.status, state.level, state.idle, state.anchor = Status.RUNNING, 0, 0, None
        state.radius = FIRST_RADIUS / 2


def _better(bench: Bench, point: Evaluation) -> bool:
    """The search's own beta only supports small steps, so here a violation weighs much more."""
    centre, penalty = bench.state.centre, 30 * max(bench.state.penalty, bench.slope())
    (blocked, violation), (was_blocked, was) = bench.violation(point), bench.violation(centre)
    margin = 1e-7 * bench.slope() + 2 * bench.blur()
    return (blocked, point.f + penalty * violation + margin) < (was_blocked, centre.f + penalty * was)
