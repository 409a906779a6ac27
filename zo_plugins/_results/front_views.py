"""A result's front as columns, as a few points, and as lines of a report."""

from typing import Any

import numpy as np

from .._kernels.pareto import spread_out
from .._problem.constraints import distinct_names

_NAMED = 3  # binding constraints in a line of the report


def columns(result: Any) -> dict[str, Any]:
    """A line for each point. A name that is taken gets a suffix."""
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
    """The ends, and points evenly between them, in the front's order."""
    if not result.front:
        return []
    values = np.array([point.fun for point in result.front]) * np.where(result.maximize, -1.0, 1.0)
    return [result.front[i] for i in np.sort(spread_out(values, count))]


def report_lines(result: Any, count: int) -> tuple[list[str], list[list[str]]]:
    """Headings, and the cells of some points."""
    points, names = spread(result, count), result.objective_names
    headings, lines = list(names), [[f"{value:.6g}" for value in point.fun] for point in points]
    if points and "rates" in points[0]:
        binds = any(point.binding for point in points)
        headings += _rates(names) + ["binding"] * binds
        for line, point in zip(lines, points, strict=True):
            more = f" and {len(point.binding) - _NAMED} more" * (len(point.binding) > _NAMED)
            line += [f"{rate + 0.0:.3g}" for rate in point.rates[0, 1:]]
            line += [", ".join(point.binding[:_NAMED]) + more] * binds
    if points and "trial" in points[0]:
        headings, lines = ["trial", *headings], [[str(p.trial), *line] for p, line in zip(points, lines, strict=True)]
    return headings, lines
