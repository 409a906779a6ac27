"""The table of earlier runs that `evaluated=` takes. Its columns are those of `result.evaluations()`."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from .._backend import Floats
from .constraints import ConstraintFamily, ConstraintLayout, is_boolean
from .extras import Extras, read_extras
from .functions import check_objective_count
from .start import Setting

_BLANK = {"", "nan", "none", "null", "na", "n/a", "#n/a", "<na>"}
_NO_LONGER_HOLD = {"refuted", "sampled"}  # states
_FAILED = ("fail", "pruned", "error", "crash", "timeout", "timed", "abort", "kill", "cancel")  # how such states begin
_ENDED = {"complete", "completed", "ok", "success", "done", "finished", "not_kept", *_NO_LONGER_HOLD, *_BLANK}
_UNFINISHED = {"running", "waiting"}
_SHOWN = 8  # columns in an error


class Run(NamedTuple):
    """One row of the table."""

    point: Floats  # in the user's units; NaN for a choice that the catalogue lacks
    objectives: Floats  # NaN if the run failed
    rows: Floats  # constraint values; NaN where a cell is blank
    largest: float  # its `worst_value`, or NaN
    holds: bool  # false for a value that the table itself marks as out of date
    seconds: float | None
    extras: Extras


class Table(NamedTuple):
    """The earlier runs, and a layout with one scalar family per constraint column."""

    layout: ConstraintLayout
    runs: list[Run]


def column_key(name: Any) -> str:
    """Normalize a column heading, since spreadsheets and people change its spaces and letter case."""
    return "".join(str(name).split()).lstrip("\ufeff").casefold()


def read_table(table: Any, setting: Setting, *, multiobjective: bool) -> Table | None:
    """Validate and parse the argument `evaluated`. Return None if it has no rows."""
    columns = {} if table is None else _columns(table)
    if not (count := len(next(iter(columns.values()), ()))):
        return None
    variables, dimension = setting.variables, setting.space.dimension
    names = [_find(columns, f"params_{name}", name) for name in variables.column_names(dimension)]
    headings = ["value"]
    if multiobjective:
        headings = [f"values_{i}" for i in range(max(len(_with_prefix(columns, "values_")), 2))]
        check_objective_count(len(headings))
    objective_values = [_find(columns, heading) for heading in headings]
    limits, outputs = _with_prefix(columns, "constraints_"), _with_prefix(columns, "outputs_")
    optional = {column_key(name): name for name in columns if name not in names}
    if "worst_value" not in optional:  # it is not our log, so an "epoch" is the user's own
        optional.pop("epoch", None)
    _refuse_other_variables(columns, names)

    def numbers(name: str | None) -> Floats:
        cells = [None] * count if name is None else columns[name]
        return np.array([_number(cell, name, row) for row, cell in enumerate(cells)])

    def matrix(names: Iterable[str]) -> Floats:
        return np.reshape([numbers(name) for name in names], (-1, count)).T

    choices = variables.choices
    points = np.array([_places(columns[n], choices[i]) if i in choices else numbers(n) for i, n in enumerate(names)]).T
    objectives, rows = matrix(objective_values), matrix(limits.values())
    largest, seconds, epochs = (numbers(optional.get(name)) for name in ("worst_value", "seconds", "epoch"))
    states = [str(cell).strip().casefold() for cell in columns.get(optional.get("state", ""), [""] * count)]
    current = ~(epochs < np.fmax.reduce(epochs))
    runs = []
    for row, state in enumerate(states):
        failed = state.startswith(_FAILED) or np.isnan(objectives[row]).any()
        if not failed and state not in _ENDED | _UNFINISHED:
            raise ValueError(
                f"`evaluated` has the state {state!r} in row {row}. Write COMPLETE or FAIL, or rename that column."
            )
        blank = [name for name in names if _is_blank(columns[name][row]) and np.isnan(points[row, names.index(name)])]
        if blank and not failed and len(blank) < dimension:
            raise ValueError(f"`evaluated` has a value in row {row}, but its column {blank[0]!r} is blank there.")
        if not blank and state not in _UNFINISHED:
            extras = read_extras({name: columns[column][row] for name, column in outputs.items()})
            holds = bool(current[row]) and state not in _NO_LONGER_HOLD
            took = None if np.isnan(seconds[row]) else float(seconds[row])
            values = objectives[row] * (np.nan if failed else 1.0)
            runs.append(Run(points[row].copy(), values, rows[row].copy(), float(largest[row]), holds, took, extras))
    return Table(ConstraintLayout([ConstraintFamily(name, []) for name in limits]), runs)


def _refuse_other_variables(columns: dict[str, list[Any]], own: list[str]) -> None:
    for name in _with_prefix(columns, "params_").values():
        if name not in own and len({str(cell) for cell in columns[name] if not _is_blank(cell)}) > 1:
            raise ValueError(
                f"`evaluated` varies {name!r}, which is no variable of this problem, so its runs are of another "
                "function. Keep the rows that have today's value, or drop the column if it has no effect."
            )


def _columns(table: Any) -> dict[str, list[Any]]:
    if isinstance(table, str | bytes | PathLike):
        raise TypeError("`evaluated` takes a table, not a file's name. Read the file first, as with `pandas.read_csv`.")
    if hasattr(table, "evaluations"):
        raise TypeError("`evaluated` takes a table, not a result. Pass `result.evaluations()`.")
    if not hasattr(table, "keys"):
        lines = list(table) if isinstance(table, Iterable) else [table]
        if not all(isinstance(line, Mapping) for line in lines):
            raise TypeError("`evaluated` must be a DataFrame, a dict of columns, or a list with a dict for each run.")
        table = {name: [line.get(name) for line in lines] for name in {name: 0 for line in lines for name in line}}
    names = list(table.keys())
    if twice := [name for name in set(names) if names.count(name) > 1] * (len(set(names)) < len(names)):
        raise ValueError(f"`evaluated` has two columns named {twice[0]!r}.")
    for name in names:
        if isinstance(table[name], str) or not isinstance(table[name], Iterable):
            raise TypeError(f"The column {name!r} of `evaluated` must be a list with a cell for each run.")
    columns = {str(n): list(table[n].values() if isinstance(table[n], Mapping) else table[n]) for n in names}
    if len(lengths := {len(cells): name for name, cells in columns.items()}) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"The columns of `evaluated` differ in length: {found}.")
    return columns


def _find(columns: Mapping[str, Any], *names: str) -> str:
    for name in names:
        found = [name] if name in columns else [each for each in columns if column_key(each) == column_key(name)]
        if len(found) > 1:
            raise ValueError(f"`evaluated` has both {found[0]!r} and {found[1]!r}. Which is the column {name!r}?")
        if found:
            return found[0]
    shown = ", ".join(map(repr, list(columns)[:_SHOWN])) + ", ..." * (len(columns) > _SHOWN)
    raise ValueError(f"`evaluated` lacks the column {names[0]!r}. It has {shown}.")


def _with_prefix(columns: Iterable[str], prefix: str) -> dict[str, str]:
    """Return the names of the columns that start with `prefix`, keyed by the rest of the name."""
    return {name.partition("_")[2].strip(): name for name in columns if column_key(name).startswith(prefix)}


def _is_blank(cell: Any) -> bool:
    return math.isnan(cell) if isinstance(cell, Real) else str(cell).strip().casefold() in _BLANK


def _number(cell: Any, column: str | None, row: int) -> float:
    if _is_blank(cell):
        return np.nan
    try:
        if not is_boolean(cell):
            return float(cell)
    except (TypeError, ValueError):
        pass
    hint = " Return a limit's signed distance, not a boolean." if is_boolean(cell) else ""
    raise ValueError(f"`evaluated` has {cell!r} in row {row} of its column {column!r}, which is not a number.{hint}")


def _places(cells: list[Any], choices: list[Any]) -> Floats:
    """Return each cell's index among `choices`, or NaN. Cells read from a file are text, so match by text."""
    places = {column_key(part): k for k, part in enumerate(choices)}
    places |= {repr(part): k for k, part in enumerate(choices)}
    blank = next((k for k, part in enumerate(choices) if _is_blank(part)), np.nan)
    found = [
        places.get(repr(cell), places.get(column_key(cell), blank if _is_blank(cell) else np.nan)) for cell in cells
    ]
    return np.array(found, float)
