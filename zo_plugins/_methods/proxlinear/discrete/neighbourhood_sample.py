"""Measure the effect of each discrete move around the iterate, as data for the additive model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from ...._backend import Floats, Mask
from ...._kernels.moves import MoveProblem
from ...._problem.evaluation import Evaluation
from ...._problem.known import Region
from ...._problem.space import Move, Space
from ...common.protocol import Requests
from ..finite_differences import compensated_moves, widths
from ..outliers import screen_decrease
from ..workspace import Workspace

_MOST_CHOICES = 16  # of one categorical variable in one search, so that a long list cannot take the whole budget
_FEW_VALUES = 5  # integers with so few values try them all, given constraints: they may just label choices
_TELLING = 1e-4  # in scaled units: a nearer neighbour may differ too little to show a descent direction
_NEW = 1e-6  # least norm of a combination's component outside the span of those already measured


@dataclass(frozen=True)
class NeighbourhoodSample:
    """The moves that a search may combine, and the evaluations that show their effects."""

    moves: list[Move]
    points: list[Evaluation]
    activating: dict[Move, float]  # binary moves that activate continuous variables: f's scaled derivative there

    def taken(self, x: Floats) -> Mask:
        return _taken(self.moves, x)


def other_categories(space: Space, at: Evaluation, rng: np.random.Generator) -> Iterator[Move]:
    active = space.categorical if at.inactive is None else space.categorical & ~at.inactive
    for i in np.flatnonzero(active):
        moves = space.moves(at.x, np.arange(space.dimension) == i, ())
        yield from (moves[k] for k in rng.permutation(len(moves))[:_MOST_CHOICES])


def sample_neighbourhood(work: Workspace) -> Requests[NeighbourhoodSample]:
    space, at, rng = work.space, work.point, work.requests.stream()()
    ordered = work.probed(at) & space.discrete
    few = ordered & (space.shifted(space.lower, _FEW_VALUES - 1) >= space.upper) & (at.row_count > 0)
    near = [*space.moves(at.x, ordered, (1, -1)), *space.moves(at.x, few, range(1 - _FEW_VALUES, _FEW_VALUES))]
    near += space.moves_beyond(at.x, ordered, _TELLING * work.scales)
    known = work.known
    if known is not None:  # where a neighbour is forbidden, try the next allowed level
        for i, coordinate in space.moves(at.x, ordered, (1, -1)):
            if (beyond := known.stepping_over(at.x, i, 1 if coordinate > at.x[i] else -1)) is not None:
                near.append(Move(i, float(beyond[i])))
    measured = list(dict.fromkeys([*other_categories(space, at, rng), *near]))
    singles = np.reshape([space.moved(at.x, [move]) for move in measured], (-1, space.dimension))
    compensated = compensated_moves(work, singles - at.x)
    changed = (compensated != singles - at.x).any(axis=1, keepdims=True)
    singles = np.where(changed, space.snap(at.x + compensated), singles)
    wanted = list(singles) if known is None else _allowed(work, known, measured, singles, rng)
    points = []
    for point in (yield from work.requests.successes(np.array(wanted), max_failures=1)):
        points.append((yield from work.requests.replicate((yield from screen_decrease(work, point)))))
    return NeighbourhoodSample(measured, points, (yield from _activating(work, measured, points)))


def _taken(moves: list[Move], x: Floats) -> Mask:
    return np.array([x[variable] == coordinate for variable, coordinate in moves], bool)


def _allowed(
    work: Workspace, known: Region, moves: list[Move], singles: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Return allowed points: each move alone if possible, else as few combinations as separate their effects."""
    space, x, found = work.space, work.point.x, []
    unknown = np.eye(len(moves))  # its columns span the combinations that are still undetermined

    def add(point: Floats | None) -> None:
        nonlocal unknown
        if point is not None and np.linalg.norm(part := _taken(moves, point) @ unknown) > _NEW:
            unknown = unknown @ null_space(part[None])
            found.append(point)

    for others in (space.continuous, space.high > space.low):
        for k, move in enumerate(moves):
            if np.linalg.norm(unknown[k]) > _NEW:
                add(known.nearest(singles[k], others & (np.arange(len(x)) != move.variable)))
    # Swaps leave some combinations undetermined, such as the cycles of an assignment.
    values, variables = known.values(x), np.array([move.variable for move in moves], np.int64)
    effects = np.reshape([known.values(space.moved(x, [move])) - values for move in moves], (len(moves), len(values)))
    rows = np.isfinite(effects).all(axis=0) & effects.any(axis=0)
    while unknown.size and rows.any():
        count, costs = len(found), unknown @ rng.standard_normal(unknown.shape[1])
        for sign in (1, -1):
            z = MoveProblem(variables, sign * costs, effects[:, rows], values[rows]).solve([])
            chosen = [] if z is None else [move for move, taken in zip(moves, z, strict=True) if taken]
            add(known.nearest(space.moved(x, chosen), space.continuous))
        if len(found) == count:
            break
    return found


def _activating(work: Workspace, moves: list[Move], points: list[Evaluation]) -> Requests[dict[Move, float]]:
    """Find the binary flips that activate continuous variables with zero gradient, by one small probe after each."""
    space, known, binary = work.space, work.known, work.space.binary
    idle = work.free() & work.model.idle
    if not (idle.any() and binary.any()):
        return {}
    nudge, pairs = widths(work, work.point.x, central=True) * idle, []
    for point in points:
        x = space.clip(point.x + np.where(point.x + nudge > space.upper, -nudge, nudge))
        near = x if known is None else known.nearest(x, idle)
        if near is not None and (point.x != work.point.x)[binary].any() and (near != point.x).any():
            pairs.append((point, near))
    found = (yield from work.requests.ask(np.array([x for _, x in pairs]), max_failures=1)).first() if pairs else []
    derivatives = {
        point: max(abs(after.f - point.f) - 3 * work.merit.lagrangian_noise(), 0.0) / work.length(after.x - point.x)
        for (point, _), after in zip(pairs, found, strict=True)
        if after is not None and (after.x != point.x).any()
    }
    # A move activates variables only if every point that includes it does.
    least = {
        move: min((derivatives.get(p, 0.0) for p in points if p.x[move.variable] == move.coordinate), default=0)
        for move in moves
        if binary[move.variable]
    }
    return {move: derivative for move, derivative in least.items() if derivative > 0}
