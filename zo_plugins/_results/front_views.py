"""Views of a result's front: as table columns, as a few evenly spread points, and as rows of the report."""

from math import isclose
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .._backend import TINY
from .._kernels.pareto import spread_out
from .._problem.constraints import distinct_names

_NAMED = 3  # binding constraints in a row of the report
_SAME = 1e-7  # relative distance within which two points count as replications


def columns(result: Any) -> dict[str, Any]:
    """Return the front as table columns, with one row per point. A duplicate column name gets a suffix."""
    front, names = result.front, result.objective_names
    table: list[tuple[str, Any]] = [(name, np.array([p.fun[i] for p in front])) for i, name in enumerate(names)]
    if front and "rates" in front[0]:
        table += [(rate, np.array([p.rates[0, j] for p in front])) for j, rate in enumerate(_rates(names), 1)]
        table.append(("binding", [", ".join(point.binding) for point in front]))
    if front and "trial" in front[0]:
        table.append(("trial", [point.get("trial") for point in front]))
    variables = [_variables(point) for point in front]
    for name in dict.fromkeys(name for each in variables for name in each):
        table.append((name, [each.get(name) for each in variables]))
    return dict(zip(distinct_names(name for name, _ in table), (column for _, column in table), strict=True))


def _rates(names: list[str]) -> list[str]:
    return [f"{names[0]} per {name}" for name in names[1:]]


def _variables(point: Any) -> dict[str, Any]:
    params = point.get("params")
    if isinstance(params, tuple) and len(params) == 2 and isinstance(params[1], dict):  # Nevergrad's args and kwargs
        params = dict(enumerate(params[0])) | params[1]
    if isinstance(params, dict):
        return {str(name): value for name, value in params.items()}
    return {f"x{i}": value for i, value in enumerate(point.x.tolist())}


def spread(result: Any, count: int) -> list[Any]:
    """Return up to `count` points in the front's order: its ends, and points evenly spaced between them."""
    if not result.front:
        return []
    points = without_repeats(result.front)
    values = np.array([point.fun for point in points]) * np.where(result.maximize, -1.0, 1.0)
    return [points[i] for i in np.sort(spread_out(values, count))]


def without_repeats(front: list[Any]) -> list[Any]:
    """Drop replications, so that a design that was evaluated again to test for noise or change counts once."""
    if not front:
        return []
    values = np.array([point.fun for point in front])
    pairs = KDTree(values / (np.abs(values).max(axis=0) + TINY)).query_pairs(_SAME)
    replications = {j for i, j in pairs if all(map(_is_same, front[i].x, front[j].x))}
    return [point for i, point in enumerate(front) if i not in replications]


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values of a variable are equal. A categorical choice may be any object."""
    if isinstance(one, float) and isinstance(other, float):
        return isclose(one, other, rel_tol=_SAME, abs_tol=_SAME)
    return one is other or repr(one) == repr(other)


def report_lines(result: Any, count: int) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of the report's table, for up to `count` points of the front."""
    points, names = spread(result, count), result.objective_names
    headings, rows = list(names), [[f"{value:.6g}" for value in point.fun] for point in points]
    if points and "rates" in points[0]:
        binds = any(point.binding for point in points)
        headings += _rates(names) + ["binding"] * binds
        for row, point in zip(rows, points, strict=True):
            more = f" and {len(point.binding) - _NAMED} more" * (len(point.binding) > _NAMED)
            row += [f"{rate + 0.0:.3g}" for rate in point.rates[0, 1:]]
            row += [", ".join(point.binding[:_NAMED]) + more] * binds
    positions = {id(point): i for i, point in enumerate(result.front)}
    labels = [str(point.trial) if "trial" in point else f"front[{positions[id(point)]}]" for point in points]
    heading = "trial" if points and "trial" in points[0] else "point"
    return [heading, *headings], [[label, *row] for label, row in zip(labels, rows, strict=True)]
