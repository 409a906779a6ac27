"""A neighbourhood search for what slopes cannot see: another category, an integer one place away, or two such moves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._backend import Mask, finite_or_zero, like, pick
from ..._problem.evaluation import Evaluation, lagrangian, outputs_of_rows
from ..._problem.space import Space
from ..protocol import Culprit, Diagnosis, Requests
from .finite_differences import probed_variables
from .outliers import screen_gain
from .state import Event
from .steps import Ending, StepLoop
from .tolerance import unwanted_gain
from .trust_region import FIRST_RADIUS
from .workspace import Workspace

_REPAIRS = 3  # loops, and steps in each, in which the other variables may follow a move on the old slopes
_REPAIR_PLACES = 1.5  # a repair's radius reaches the next place of every other integer, with room to round
_MOST_CHOICES = 16  # of one categorical variable in one search, so that a long list cannot take the whole budget
_STRICT_PENALTY = 30  # times beta, which only supports small steps
_LEAST_GAIN = 1e-7  # over the objective's scale: less could be the same point again, converged a little further
_NOISE_ALLOWANCE = 2  # standard errors
_BLOCKERS = 3  # violated rows that are named for one move


class Move(NamedTuple):
    """One discrete variable's change."""

    variable: int
    coordinate: float


def other_categories(space: Space, at: Evaluation, rng: np.random.Generator) -> Iterator[Move]:
    active = space.categorical if at.inactive is None else space.categorical & ~at.inactive
    now = space.values(at.x)
    for i in np.flatnonzero(active):
        choices = np.setdiff1d(np.arange(space.low[i], space.high[i] + 1), now[i])
        for choice in rng.permutation(choices)[:_MOST_CHOICES]:
            yield Move(int(i), float((choice - space.offset[i]) / space.factor[i]))


def search_neighbourhood(work: Workspace) -> Requests[Event | None]:
    """Try each move, keeping those that pay. If none does, try the pairs that promise a gain."""
    space, start, rng = work.space, work.point, work.requests.stream()()
    moves = list(other_categories(space, start, rng))
    sides = space.shifted(start.x, 1), space.shifted(start.x, -1)
    for i in rng.permutation(np.flatnonzero(probed_variables(space, start) & space.discrete)):
        moves += [Move(int(i), float(side[i])) for side in sides if side[i] != start.x[i]]
    results = {}
    for move in moves:
        if point := (yield from _try(work, [move])):
            results[move] = point
    for pair in _promising_pairs(work, results) if work.point is start else ():
        yield from _try(work, pair)
        if work.point is not start:
            break
    if work.point is not start:
        return Event.DISCRETE_MOVE
    work.state.obstacles.note_neighbourhood(_blockers(work, list(results.values())))
    return None


def _try(work: Workspace, moves: list[Move]) -> Requests[Evaluation | None]:
    """Go there if it pays. Gives the result of the moves alone."""
    x, held = work.point.x, np.isin(np.arange(work.space.dimension), [move.variable for move in moves])
    for move in moves:
        x = work.space.with_coordinate(x, *move)
    (moved,) = yield from work.requests.exactly(x[None], max_failures=1)
    if moved is None:
        return None
    moved = yield from work.requests.replicate((yield from screen_gain(work, moved)))
    point = yield from _repaired(work, moved, held)
    work.state.noise.keep_if_surely_feasible(point, work.backend)
    if _is_better(work, point):
        work.state.iterate.move_to(point)
    return moved


def _promising_pairs(work: Workspace, results: dict[Move, Evaluation]) -> list[list[Move]]:
    """Those that would be feasible and better if the effects of two moves added up, the best first."""
    moves, points, centre, xp = list(results), list(results.values()), work.point, work.xp
    if not (moves and centre.row_count):  # without rows, two moves that each lose promise nothing
        return []
    rises, variables = np.array([point.f - centre.f for point in points]), np.array([move.variable for move in moves])
    changes = xp.stack([finite_or_zero(point.constraints - centre.constraints) for point in points])
    bar, found = -_least_gain(work) if centre.feasible else np.inf, []
    for i, point in enumerate(points):
        wanted = (rises[i] + rises < bar) & (variables > variables[i])
        if wanted.any():
            met = work.backend.host(xp.max(point.constraints + changes, axis=1)) <= 0
            found += [(rises[i] + rises[j], i, j) for j in np.flatnonzero(wanted & met)]
    return [[moves[i], moves[j]] for _, i, j in sorted(found)]


def _repaired(work: Workspace, point: Evaluation, held: Mask) -> Requests[Evaluation]:
    """Where constraints bind, let the other variables follow the move of those `held`."""
    if point.feasible and not len(work.state.iterate.duals.rows):
        return point
    space, branch = work.space, work.branch()
    branch.state.iterate.move_to(point)
    movable = probed_variables(space, point) & ~held
    branch.state.region.reset(max(FIRST_RADIUS, _REPAIR_PLACES * work.length(space.spacing(point.x) * movable)))
    for _ in range(_REPAIRS):
        result = yield from StepLoop(branch, movable).run(fresh=False, limit=_REPAIRS)
        # Go on only while it would be a gain but for what is still violated.
        if result.ending is not Ending.MOVED or branch.point.feasible or branch.point.f >= work.point.f:
            break
    return branch.point


def _least_gain(work: Workspace) -> float:
    merit = work.merit
    return _LEAST_GAIN * merit.objective_scale() + _NOISE_ALLOWANCE * merit.standard_error() + unwanted_gain(work)


def _is_better(work: Workspace, point: Evaluation) -> bool:
    merit = work.merit
    beta = _STRICT_PENALTY * max(work.state.penalty.beta, merit.objective_scale())
    new, old = merit.violation(point), merit.violation(work.point)
    if not work.space.continuous.any() and work.state.noise.is_sure(work.point, work.backend):
        # Nothing could mend a violation later, however small.
        return work.state.noise.is_sure(point, work.backend) and point.f + _least_gain(work) < work.point.f
    return (new.flat, point.f + beta * new.scaled + _least_gain(work)) < (old.flat, work.point.f + beta * old.scaled)


def _blockers(work: Workspace, neighbours: list[Evaluation]) -> list[Culprit]:
    """The rows of discrete variables alone that forbid a better neighbour, each with the best such neighbour."""
    duals, backend = work.state.iterate.duals, work.backend
    found: dict[int, Culprit] = {}
    if not (work.point.feasible and work.point.row_count):
        return []
    discrete_only = work.model.continuous_norms == 0
    multipliers = duals.multipliers * (backend.host(pick(work.model.continuous_norms, duals.rows)) > 0)
    for point in neighbours:
        # The continuous variables would follow, at the prices of their limits.
        gain = -float(backend.host(lagrangian(point.outputs - work.point.outputs, duals.rows, multipliers)))
        if gain > _least_gain(work):
            rows, values = backend.top(
                work.xp.where(discrete_only, point.constraints, like(0.0, point.outputs)), _BLOCKERS
            )
            for row, value in zip(rows[values > 0].tolist(), values[values > 0].tolist(), strict=True):
                if row not in found or gain / value > found[row].gain / found[row].excess:
                    found[row] = Culprit(Diagnosis.BLOCKED_STEP, outputs_of_rows(row), gain, value)
    return list(found.values())
