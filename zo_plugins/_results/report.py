"""A result as it is printed."""

import html
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._methods import is_paper_method
from .._methods.common.protocol import Status
from .._problem.functions import printable
from .front_views import report_lines

# A report fits on one screen.
_WIDTH = 100
_SHOWN = 12  # constraints
_VARIABLES_SHOWN = 20
_LONGEST_VALUE = 400  # characters of a Nevergrad value


def plain_text(result: Any) -> str:
    value, point, cost = _summary(result).values()
    lines = [
        *textwrap.wrap(printable(result.message), _WIDTH),
        f"  value: {value}",
        textwrap.fill(f"point: {printable(point)}", _WIDTH, initial_indent="  ", subsequent_indent=" " * 9),
        f"   cost: {cost}",
    ]
    return "\n".join(lines + (_front_lines(result) if result.get("front") else _constraint_lines(result)))


def html_tables(result: Any) -> str:
    """The same for a notebook."""
    parts = [f"<p>{_escaped(result.message)}</p>", _html_table([], _summary(result).items())]
    if result.get("front"):
        parts += [f"<p>{_front_title(result)}</p>", _html_table(*report_lines(result, _SHOWN))]
    elif count := len(result.active):
        priced = bool(result.multipliers.any())
        table, headings = constraint_table(result), ["name", "weight", "value"] + ["price"] * priced
        lines = [[table["name"][i], *(f"{table[key][i]:.5g}" for key in headings[1:])] for i in range(count)[:_SHOWN]]
        parts += [f"<p>{_title(result, priced=priced)}</p>", _html_table(headings, lines)]
        parts += [f"<p>... and {count - _SHOWN} more in {_whole_list(result)}</p>"] * (count > _SHOWN)
    # Jupyter would read dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_table(headings: list[str], lines: Iterable[Iterable[str]]) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{_escaped(cell)}</{tag}>' for cell in cells) + "</tr>"

    return f"<table>{line('th', headings) * bool(headings)}{''.join(line('td', cells) for cells in lines)}</table>"


def _escaped(text: str) -> str:
    return html.escape(printable(text)).replace("$", "&#36;")


def _summary(result: Any) -> dict[str, str]:
    verdict = "feasible" if result.feasible else "NOT known to be feasible"
    if result.maxcv > 0 and not result.feasible:
        verdict = f"NOT feasible (largest violation {result.maxcv:.3g})"
    if "params" in result:
        point = _shortened(result["params"])
    else:
        point = np.array2string(result.x, precision=6, threshold=_VARIABLES_SHOWN)
    return {
        "value": f"{', '.join(f'{value:.10g}' for value in np.ravel(result.fun))}, {verdict}",
        "point": " ".join(point.split()),
        "cost": f"{result.nfev:,} evaluations, {result.ncev:,} constraint values, method {result.method}",
    }


def constraint_table(result: Any) -> dict[str, Any]:
    return {
        "name": result.names,
        "index": result.active,
        "value": result.active_values,
        "weight": result.p,
        "multiplier": result.multipliers,
        "price": np.abs(result.multipliers) * (1.0 if np.ravel(result.maximize)[0] else -1.0) + 0.0,
    }


def _whole_list(result: Any) -> str:
    return "result.names" if "front" in result else "result.table()"


def _front_title(result: Any) -> str:
    count = len(result.front)
    if count == 1:
        return "The front has only that point:"
    return f"That is the balanced one of the front's {count:,} points. result.table() has all, with their variables:"


def _front_lines(result: Any) -> list[str]:
    headings, cells = report_lines(result, _SHOWN)
    table = [[printable(cell) for cell in line] for line in [headings, *cells]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = ["<" if heading == "binding" else ">" for heading in headings]
    lines = ("".join(f"  {c:{s}{w}}" for c, s, w in zip(line, sides, widths, strict=True)) for line in table)
    return [_front_title(result), *(line.rstrip() for line in lines)]


def _constraint_lines(result: Any) -> list[str]:
    table, count = constraint_table(result), len(result.active)
    if not count:
        return []
    priced = bool(result.multipliers.any())
    names = [printable(name) for name in table["name"][:_SHOWN]]
    width = max(map(len, [*names, "name"]))
    lines = [
        _title(result, priced=priced),
        f"  {'name':<{width}}  {'weight':>7}  {'value':>10}" + (f"  {'price':>11}" if priced else ""),
    ]
    for name, weight, value, price in zip(names, table["weight"], table["value"], table["price"], strict=False):
        lines.append(f"  {name:<{width}}  {weight:7.3f}  {value:10.3g}" + (f"  {price:11.5g}" if priced else ""))
    if count > _SHOWN:
        lines.append(f"  ... and {count - _SHOWN} more in {_whole_list(result)}")
    return lines


def _title(result: Any, *, priced: bool) -> str:
    if result.status == Status.INFEASIBLE:
        return "Conflicting constraints (they cannot all be met here, within the bounds):"
    if is_paper_method(result.method):
        return "Constraints with weight at x_last, the search's current point, which need not be the point above:"
    if result.maxcv > 0:
        return "Violated constraints:"
    if result.success:
        return "Binding constraints (price: the change in the value for each unit that a limit is relaxed):"
    return "Constraints with weight so far" + (" (the prices are provisional):" if priced else ":")


def _shortened(params: Any) -> str:
    if not isinstance(params, dict):
        return textwrap.shorten(repr(params), _LONGEST_VALUE)
    shown = [
        f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in list(params.items())[:_VARIABLES_SHOWN]
    ]
    return ", ".join(shown + ["..."] * (len(params) > _VARIABLES_SHOWN))
