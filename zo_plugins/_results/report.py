"""The printed report of a result, as plain text or HTML."""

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
    if details := _details(result):
        title, headings, cells, more = details
        lines += [title, *_aligned(headings, cells), *(f"  {note}" for note in more)]
    return "\n".join(lines)


def html_tables(result: Any) -> str:
    """Return the report as HTML, for a notebook."""
    parts = [f"<p>{_escaped(result.message)}</p>", _html_table([], _summary(result).items())]
    if details := _details(result):
        title, headings, cells, more = details
        parts += [f"<p>{title}</p>", _html_table(headings, cells), *(f"<p>{note}</p>" for note in more)]
    # Jupyter would read dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_table(headings: list[str], rows: Iterable[Iterable[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{_escaped(cell)}</{tag}>' for cell in cells) + "</tr>"

    return f"<table>{row('th', headings) * bool(headings)}{''.join(row('td', cells) for cells in rows)}</table>"


def _escaped(text: str) -> str:
    return html.escape(printable(text)).replace("$", "&#36;")


def _summary(result: Any) -> dict[str, str]:
    verdict = "feasible" if result.feasible else "NOT known to be feasible"
    if result.maxcv > 0 and not result.feasible and "estimates" not in result:
        verdict = f"NOT feasible (largest violation {result.maxcv:.3g})"
    if "params" in result:
        point = _shortened(result["params"])
    else:
        point = np.array2string(result.x, precision=6, threshold=_VARIABLES_SHOWN)
    cost = f"{result.nsim:,} simulations" if result.get("nsim") else f"{result.ncev:,} constraint values"
    return {
        "value": f"{', '.join(f'{value:.10g}' for value in np.ravel(result.fun))}, {verdict}",
        "point": " ".join(point.split()),
        "cost": f"{result.nfev:,} evaluations, {cost}, method {result.method}",
    }


def constraint_table(result: Any) -> dict[str, Any]:
    table = {
        "name": result.names,
        "index": result.active,
        "value": result.active_values,
        "weight": result.p,
        "multiplier": result.multipliers,
        "price": np.abs(result.multipliers) * (1.0 if np.ravel(result.maximize)[0] else -1.0) + 0.0,
    }
    return _with_estimates(table, result.estimates) if "estimates" in result else table


def _with_estimates(table: dict[str, Any], estimates: dict[str, Any]) -> dict[str, Any]:
    """Add the sampled limits that are not listed yet. A plain constraint is its own estimate and bound."""
    listed, places = set(table["name"]), {name: i for i, name in enumerate(estimates["name"])}
    names = [*table["name"], *(name for name in estimates["name"] if name not in listed)]
    more, rows = len(names) - len(table["name"]), np.array([places.get(name, -1) for name in names], np.int64)
    table = {key: np.r_[each, np.full(more, -(key == "index"))] for key, each in table.items() if key != "name"}
    for key in list(estimates)[1:]:
        plain = table["value"] if key in ("estimate", "bound") else 0
        table[key] = np.where(rows < 0, plain, np.r_[estimates[key], 0][rows])
    return {"name": names} | table | {"value": table["estimate"] - table["limit"]}


def _front_title(result: Any) -> str:
    count = len(result.front)
    if count == 1:
        return "The front has only that point:"
    return f"That is the balanced one of the front's {count:,} points. result.table() has all, with their variables:"


def _aligned(headings: list[str], cells: list[list[str]]) -> list[str]:
    table = [[printable(cell) for cell in row] for row in [headings, *cells]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    sides = ["<" if heading in ("name", "binding") else ">" for heading in headings]
    return ["".join(f"  {c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=True)).rstrip() for row in table]


def _details(result: Any) -> tuple[str, list[str], list[list[str]], list[str]] | None:
    """Return the title, headings, first rows and footnotes of the table: the front, or else the constraints."""
    if result.get("front"):
        return _front_title(result), *report_lines(result, _SHOWN), []
    table = constraint_table(result)
    if not (count := len(table["name"])):
        return None
    sampled = bool(result.get("estimates", {}).get("name"))
    formats = {"weight": ".3f"} if (result.p > 0).any() else {}
    formats |= {"estimate": ".4g", "error": ".2g", "bound": ".4g", "limit": ".4g"} if sampled else {"value": ".3g"}
    formats |= {"price": ".3g" if sampled else ".5g"} if result.multipliers.any() else {}
    names = table["name"][:_SHOWN]
    cells = [[name, *(f"{table[key][i]:{form}}" for key, form in formats.items())] for i, name in enumerate(names)]
    more = f"... and {count - _SHOWN} more in {'result.names' if 'front' in result else 'result.table()'}"
    title = "Limits, each with its estimate, standard error and upper bound:" if sampled else None
    return title or _title(result), ["name", *formats], cells, [more] * (count > _SHOWN)


def _title(result: Any) -> str:
    if result.status == Status.INFEASIBLE:
        return "Conflicting constraints (they cannot all be met here, within the bounds):"
    if is_paper_method(result.method):
        return "Constraints with weight at x_last, the search's current point, which need not be the point above:"
    if result.maxcv > 0:
        return "Violated constraints:"
    if result.success:
        return "Binding constraints (price: the change in the value for each unit that a limit is relaxed):"
    if result.multipliers.any():
        return "Binding constraints so far (price: the estimated change in the value for each unit of relaxation):"
    return "Constraints with weight so far:" if (result.p > 0).any() else "Constraints near their limits:"


def _shortened(params: Any) -> str:
    if not isinstance(params, dict):
        return textwrap.shorten(repr(params), _LONGEST_VALUE)
    first = list(params.items())[:_VARIABLES_SHOWN]
    shown = [f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in first]
    return ", ".join(shown + ["..."] * (len(params) > _VARIABLES_SHOWN))
