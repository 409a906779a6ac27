"""A test of whether slopes from narrow probes can be trusted: do a few wider steps lie on a smooth curve?"""

from collections.abc import Callable

import numpy as np

from ..._backend import TINY, Array, Floats, Indices, Mask, finite_or_zero, pick
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..common.protocol import Batch, Context, Requests

_STEP, _BESIDE = 0.01, 1e-7  # of each range: along the line, and to a substitute
# Third differences over the largest first difference. A smooth output has about the square of the step's share of
# its own scale. A step of one level may be long, so more is allowed for it.
_ROUGH, _ROUGH_BY_LEVELS = 0.07, 0.5
# Third differences over second ones, below which the line only bends. Near an optimum, stresses bend sharply.
_CURVED, _CURVED_AT_LIMITS = 0.25, 0.75
_CONSTRAINTS = 32  # that are looked at

Probes = Callable[[], Floats] | None


def is_rough(
    context: Context, point: Evaluation, rows: Indices, rng: np.random.Generator, probes: Probes
) -> Requests[bool]:
    """Evaluate three points on a line, and judge the objective and the constraints `rows`. `probes` are spares."""
    space, x = context.space, point.x
    widths = (space.upper - space.lower) * space.ordered
    line, by_levels = _line(space, x, rng)
    if (line[0] == x).all() or not all(map(context.is_admitted, line)):
        return False
    line = np.r_[x[None], line] if point.outputs is None else line
    seed = int(rng.integers(2**62))

    def beside(slot: int, k: int) -> Floats:
        return space.around(line[slot], _BESIDE * widths, np.random.default_rng([seed, slot, k]))

    results = yield Batch(line, beside, max_failures=2, speculative=probes)
    found = [point, *filter(None, results.first())][-4:]
    if (
        len(found) < 4
        or any(each.outputs is None for each in found)
        or np.abs((found[0].x - x) / (widths + TINY)).max() > _STEP / 10
    ):
        return False
    table = finite_or_zero(_outputs(context, found, rows, any_rows=by_levels))
    first = np.abs(np.diff(table, axis=0)).max(axis=0)
    changes = first > 1e-9 * np.abs(table).max(axis=0)
    second, third = (np.abs(np.diff(table, order, axis=0)).max(axis=0) for order in (2, 3))
    ratios = third / (first + TINY) * changes * (third > (_CURVED_AT_LIMITS if len(rows) else _CURVED) * second)
    typical = np.median(ratios[1:][changes[1:]]) if changes[1:].any() else 0.0
    return bool(max(ratios[0], typical) > (_ROUGH_BY_LEVELS if by_levels else _ROUGH))


def _line(space: Space, x: Floats, rng: np.random.Generator) -> tuple[Floats, bool]:
    """Return three evenly spaced points beyond `x`, and whether they had to move by whole levels of a coarse grid."""
    even = space.ordered & ~(space.discrete & space.log) & ~np.isin(np.arange(len(x)), list(space.levels))
    spacing = space.spacing(x) * even
    move = _STEP * (space.upper - space.lower) * even * rng.uniform(0.5, 1.0, len(x)) * rng.choice([-1.0, 1.0], len(x))
    move = np.where(space.discrete, np.trunc(move / (spacing + TINY)) * spacing, move)
    if by_levels := not move.any():  # all move the same way from a corner, which is often a good direction
        move = np.where(space.upper - x > x - space.lower, spacing, -spacing)

    def fits(step: Floats) -> Mask:
        return np.abs(space.clip(x + 3 * step) - x - 3 * step) <= _BESIDE * np.abs(step)

    move = np.where(fits(move), move, -move * fits(-move))
    return space.snap(x + np.outer([1, 2, 3], move)), by_levels


def _outputs(context: Context, points: list[Evaluation], rows: Indices, *, any_rows: bool) -> Floats:
    """Return the objective and those constraints at each point; with `any_rows`, a sample if none are given."""
    backend, oracle, dense = context.backend, context.oracle, points[-1].row_count
    total = dense + (0 if oracle is None else oracle.m)
    if any_rows and not len(rows) and context.problem.scenarios:  # most of their constraints are unused
        rows = backend.top(points[-1].constraints, _CONSTRAINTS)[0]
    elif any_rows and not len(rows):
        rows = np.linspace(0, total - 1, min(total, _CONSTRAINTS)).astype(np.int64)
    rows = rows[:_CONSTRAINTS]
    columns: list[Array] = [backend.xp.stack([pick(point.constraints, rows[rows < dense]) for point in points])]
    if oracle is not None and (rows >= dense).any():
        columns.append(oracle.query(np.array([point.x for point in points]), rows[rows >= dense] - dense))
    return np.column_stack([[point.f for point in points], *map(backend.host, columns)])
