"""The table with one row per evaluation, behind `result.evaluations()` and Optuna's `trials_table`."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any, NotRequired, Protocol, TypedDict

import numpy as np

from .._backend import Floats, Mask
from .._engine.archive import Archive
from .._engine.log import LONGEST_KEPT, Log, LogEntry, State
from .._problem.constraints import ConstraintLayout, distinct_names
from .._problem.simulations import layout_of

MOST_COLUMNS = 200  # of constraints
VERDICT = ("feasible", "worst_constraint", "worst_value")

_GROUPS = ("params_", "constraints_", "outputs_")  # the columns that come last, in this order


class Naming(Protocol):
    """A front end's names for a point's values."""

    @property
    def columns(self) -> list[str]:
        """The name of each variable."""

    def named(self, values: Floats) -> dict[str, Any]:
        """Return the active variables by those names."""

    def fields(self, values: Floats) -> dict[str, Any]:
        """Return `x` and `params` as a result has them, where they differ from the values."""


class Line(TypedDict):
    """One row of the table. It is plain data, since a pickled result holds it."""

    cells: dict[str, Any]
    names: list[str]  # of the constraints
    values: Floats | None  # None where they are not kept
    point: NotRequired[Floats | None]  # the variables' values, with categories as indices
    inactive: NotRequired[Mask | None]


class Lines(Protocol):
    """A log's rows. It pickles as a list of them."""

    @property
    def variables(self) -> list[str]: ...

    def __iter__(self) -> Iterator[Line]: ...

    def label(self, point: Floats, number: int | None) -> dict[str, Any]:
        """Return the fields that name a point, which is the evaluation `number` if it has one."""


def columns_of(rows: Iterable[Line], first: list[str], most: int) -> dict[str, list[Any]]:
    """Convert rows to columns, starting with those in `first`. Omit a row's constraints if it has more than `most`."""
    table: dict[str, list[Any]] = {name: [] for name in first}
    count, names, headings = 0, None, []
    for count, row in enumerate(rows, 1):
        cells = row["cells"]
        if len(row["names"]) <= most:
            if row["names"] is not names:
                names = row["names"]
                headings = distinct_names(f"constraints_{name}" for name in names)
            values = np.full(len(headings), np.nan) if row["values"] is None else row["values"]
            cells = cells | dict(zip(headings, values.tolist(), strict=True))
        for name, cell in cells.items():
            column = table.setdefault(name, [])
            column += [None] * (count - 1 - len(column))
            column.append(cell)
    ordered = sorted(table, key=lambda name: [name.startswith(group) for group in reversed(_GROUPS)])
    return {name: table[name] + [None] * (count - len(table[name])) for name in ordered}


class LogView:
    """The table rows of a log as it stood when the view was made, computed on demand. It pickles as a list."""

    def __init__(self, log: Log, archive: Archive, naming: Naming, *, several: bool) -> None:
        self._log, self._count, self._naming = log, log.index.count, naming
        self._epochs, self._struck, self._passes = archive.epochs, archive.struck, archive.passes
        self._objectives = len(archive.first.objective_values) if archive.first else 2 if several else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    @property
    def variables(self) -> list[str]:
        return self._naming.columns

    def label(self, point: Floats, number: int | None) -> dict[str, Any]:
        return self._naming.fields(point)

    def __iter__(self) -> Iterator[Line]:
        layouts, struck, number = self._log.index.layouts, set(self._struck), 0
        for entry in self._log.entries():
            if entry.number >= self._count:
                break
            yield from map(self._lost, range(number, entry.number))
            layout = None if entry.layout is None else layouts[entry.layout]
            if (each := entry.simulation) is not None:
                layout = layout_of(each.shape)
                entry = replace(entry, rows=each.values if len(each.values) else None)
            yield self._row(entry, layout, entry.number in struck)
            number = entry.number + 1
        yield from map(self._lost, range(number, self._count))

    def _lost(self, number: int) -> Line:
        """Return a placeholder row for an evaluation that format 1 or 2 did not keep."""
        cells = {"number": number, "state": "NOT_KEPT", "epoch": bisect_right(self._epochs, number)}
        return Line(cells=cells, names=[], values=None)

    def _row(self, entry: LogEntry, layout: ConstraintLayout | None, refuted: bool) -> Line:
        constraints, failed = entry.rows, entry.state == State.FAIL
        names = [] if layout is None or layout.dense_rows > LONGEST_KEPT else layout.row_names
        worst, largest = None, entry.largest
        if entry.worst is not None and layout is not None and layout.dense_rows:
            worst = layout.name_at(entry.worst)
        if constraints is not None and not np.isnan(constraints).all():
            i = int(np.nanargmax(constraints))
            worst, largest = (names[i], float(constraints[i])) if not largest > constraints[i] else ("indexed", largest)
        if self._passes.get(entry.number, -np.inf) > largest:
            worst, largest = "indexed", self._passes[entry.number]
        if entry.simulations is not None and entry.simulations.largest > largest:
            worst, largest = entry.simulations.worst, entry.simulations.largest
        checked = entry.checked or entry.number in self._passes
        # A failure may be logged as one NaN, however many objectives there are.
        objectives = entry.objectives.tolist() * (1 if len(entry.objectives) > 1 else self._objectives)
        values = [None if np.isnan(value) else value for value in objectives]
        cells = {
            "number": entry.number,
            "state": "REFUTED" if refuted else entry.state.value,
            **({"value": values[0]} if len(values) == 1 else {f"values_{i}": value for i, value in enumerate(values)}),
            "feasible": False if failed or largest > 0 else True if checked and not refuted else None,
            "worst_constraint": worst,
            "worst_value": largest if worst is not None or largest > -np.inf else None,
            "epoch": bisect_right(self._epochs, entry.number),
            "seconds": entry.seconds,
            "cause": entry.cause,
        }
        if entry.simulation is not None:  # one scenario says nothing of the point's feasibility
            cells |= {"scenario": entry.simulation.name, "feasible": None}
        if entry.point is not None:
            cells |= {f"params_{name}": value for name, value in self._naming.named(entry.point).items()}
        cells |= {f"outputs_{name}": deepcopy(value) for name, value in (entry.extras or {}).items()}
        return Line(cells=cells, names=names, values=constraints, point=entry.point, inactive=entry.inactive)
