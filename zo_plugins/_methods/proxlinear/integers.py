"""A neighbourhood search for what slopes cannot see: another category, or an integer one place up or down."""

from collections.abc import Iterator

import numpy as np

from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..protocol import Requests
from .finite_differences import probed_variables
from .state import Event
from .steps import Ending, StepLoop
from .trust_region import FIRST_RADIUS
from .workspace import Workspace

_REPAIRS = 3  # loops, and steps in each, in which the other variables may follow a move on the old slopes
_REPAIR_PLACES = 1.5  # a repair's radius reaches the next place of every other integer, with room to round
_MOST_CHOICES = 16  # of one categorical variable in one search, so that a long list cannot take the whole budget
_STRICT_PENALTY = 30  # times beta, which only supports small steps
_LEAST_GAIN = 1e-7  # over the objective's scale: less could be the same point again, converged a little further
_NOISE_ALLOWANCE = 2  # standard deviations


def other_categories(space: Space, at: Evaluation, rng: np.random.Generator) -> Iterator[tuple[int, float]]:
    """(variable, coordinate) for each other choice."""
    active = space.categorical if at.inactive is None else space.categorical & ~at.inactive
    now = space.values(at.x)
    for i in np.flatnonzero(active):
        choices = np.setdiff1d(np.arange(space.low[i], space.high[i] + 1), now[i])
        for choice in rng.permutation(choices)[:_MOST_CHOICES]:
            yield int(i), float((choice - space.offset[i]) / space.factor[i])


def search_neighbourhood(work: Workspace) -> Requests[Event | None]:
    """Try each move, keeping those that pay."""
    space, x, rng = work.space, work.point.x, work.requests.stream()()
    moves = list(other_categories(space, work.point, rng))
    sides = space.shifted(x, 1), space.shifted(x, -1)
    for i in rng.permutation(np.flatnonzero(probed_variables(space, work.point) & space.discrete)):
        moves += [(int(i), float(side[i])) for side in sides if side[i] != x[i]]
    event = None
    for variable, coordinate in moves:
        neighbour = space.with_coordinate(work.point.x, variable, coordinate)
        (point,) = yield from work.requests.exactly(neighbour[None], max_failures=1)
        if point is None:
            continue
        point = yield from _repaired(work, point, variable)
        if _is_better(work, point):
            work.state.iterate.move_to(point)
            event = Event.DISCRETE_MOVE
    return event


def _repaired(work: Workspace, point: Evaluation, variable: int) -> Requests[Evaluation]:
    """Where constraints bind, let the other variables follow the move of one."""
    space, branch = work.space, work.branch()
    branch.state.iterate.move_to((yield from work.requests.replicate(point)))
    if point.feasible and not len(work.state.iterate.duals.rows):
        return branch.point
    movable = probed_variables(space, point) & (np.arange(space.dimension) != variable)
    branch.state.region.reset(max(FIRST_RADIUS, _REPAIR_PLACES * work.length(space.spacing(point.x) * movable)))
    for _ in range(_REPAIRS):
        result = yield from StepLoop(branch, movable).run(fresh=False, limit=_REPAIRS)
        # Go on only while it would be a gain but for what is still violated.
        if result.ending is not Ending.MOVED or branch.point.feasible or branch.point.f >= work.point.f:
            break
    return branch.point


def _is_better(work: Workspace, point: Evaluation) -> bool:
    merit, unit = work.merit, work.merit.objective_scale()
    beta = _STRICT_PENALTY * max(work.state.penalty.beta, unit)
    margin = _LEAST_GAIN * unit + _NOISE_ALLOWANCE * merit.lagrangian_noise()
    new, old = merit.violation(point), merit.violation(work.point)
    return (new.flat, point.f + beta * new.scaled + margin) < (old.flat, work.point.f + beta * old.scaled)
