"""Branch and bound for a convex quadratic program in which some variables are restricted to discrete levels."""

import heapq
from collections.abc import Container
from itertools import count

import numpy as np

from .._backend import Floats
from .qp import Program, solve_qp

_ON_LEVEL = 1e-9


def best_on_levels(
    program: Program, levels: dict[int, Floats], tried: Container[tuple[float, ...]], bar: float, nodes: int
) -> Floats | None:
    """Return the best solution with objective below `bar` found within `nodes` nodes, or None.

    `levels` maps a variable to its sorted values; combinations in `tried` are skipped. Dives from the best-bound node.
    """
    best, order = None, count()
    waiting = [(-np.inf, next(order), {i: (0, len(values) - 1) for i, values in levels.items()})]
    spans: dict[int, tuple[int, int]] | None = None
    for _ in range(nodes):
        if spans is None:
            if not waiting or waiting[0][0] >= bar:
                break
            spans = heapq.heappop(waiting)[2]
        lower, upper = (corner.copy() for corner in program.box)
        for i, (first, last) in spans.items():
            lower[i], upper[i] = levels[i][first], levels[i][last]
        found = solve_qp(program._replace(box=(lower, upper)))
        value = np.inf if found is None else float(found[0] @ (program.gradient + program.hessian @ found[0] / 2))
        if found is None or value >= bar:
            spans = None
            continue
        s = found[0]
        nearest = {i: int(np.abs(values - s[i]).argmin()) for i, values in levels.items()}
        misfits = {i: abs(levels[i][k] - s[i]) for i, k in nearest.items() if spans[i][0] < spans[i][1]}
        values = tuple(float(levels[i][k]) for i, k in nearest.items())
        if max(misfits.values(), default=0.0) < _ON_LEVEL and values not in tried:
            best, bar, spans = s, value, None
            best[list(levels)] = values
        elif not misfits:
            spans = None
        else:
            i = max(misfits, key=misfits.__getitem__)
            first, last = spans[i]
            cut = int(np.clip(np.searchsorted(levels[i], s[i]), first + 1, last))
            near, far = sorted([(first, cut - 1), (cut, last)], key=lambda span: not span[0] <= nearest[i] <= span[1])
            heapq.heappush(waiting, (value, next(order), spans | {i: far}))
            spans = spans | {i: near}
    return best
