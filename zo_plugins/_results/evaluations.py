"""Every evaluation as a line of a table: `result.evaluations()`, and Optuna's `trials_table`."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any, TypedDict

import numpy as np

from .._backend import Floats
from .._engine.archive import Archive
from .._engine.log import LONGEST_KEPT, Log, LogEntry, State
from .._problem.constraints import ConstraintLayout, distinct_names

MOST_COLUMNS = 200  # of constraints
VERDICT = ("feasible", "worst_constraint", "worst_value")

_GROUPS = ("params_", "constraints_", "outputs_")  # the columns that come last, in this order

Describe = Callable[[Floats], dict[str, Any]]  # from a point's values to its variables by name


class Line(TypedDict):
    """Plain data, since a pickled result holds it."""

    cells: dict[str, Any]
    names: list[str]  # of the constraints
    values: Floats | None  # None where they are not kept


def columns_of(lines: Iterable[Line], first: list[str], most: int) -> dict[str, list[Any]]:
    """A line with more than `most` constraints gets no cells for them. `first` are the columns of an empty table."""
    table: dict[str, list[Any]] = {name: [] for name in first}
    count, names, headings = 0, None, []
    for count, line in enumerate(lines, 1):
        cells = line["cells"]
        if len(line["names"]) <= most:
            if line["names"] is not names:
                names = line["names"]
                headings = distinct_names(f"constraints_{name}" for name in names)
            values = np.full(len(headings), np.nan) if line["values"] is None else line["values"]
            cells = cells | dict(zip(headings, values.tolist(), strict=True))
        for name, cell in cells.items():
            column = table.setdefault(name, [])
            column += [None] * (count - 1 - len(column))
            column.append(cell)
    ordered = sorted(table, key=lambda name: [name.startswith(group) for group in reversed(_GROUPS)])
    return {name: table[name] + [None] * (count - len(table[name])) for name in ordered}


class LogView:
    """The lines of a log as it stood, which are worked out only on demand. It pickles as a list of them."""

    def __init__(self, log: Log, archive: Archive, describe: Describe, *, several: bool) -> None:
        self._log, self._count, self._describe = log, log.index.count, describe
        self._epochs, self._struck, self._passes = archive.epochs, archive.struck, archive.passes
        self._objectives = len(archive.first.objective_values) if archive.first else 2 if several else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __iter__(self) -> Iterator[Line]:
        layouts, struck, number = self._log.index.layouts, set(self._struck), 0
        for entry in self._log.entries():
            if entry.number >= self._count:
                break
            yield from map(self._lost, range(number, entry.number))
            yield self._line(entry, None if entry.layout is None else layouts[entry.layout], entry.number in struck)
            number = entry.number + 1
        yield from map(self._lost, range(number, self._count))

    def _lost(self, number: int) -> Line:
        """Formats 1 and 2 kept only some evaluations."""
        cells = {"number": number, "state": "NOT_KEPT", "epoch": bisect_right(self._epochs, number)}
        return Line(cells=cells, names=[], values=None)

    def _line(self, entry: LogEntry, layout: ConstraintLayout | None, refuted: bool) -> Line:
        rows, failed = entry.rows, entry.state == State.FAIL
        names = [] if layout is None or layout.whole_rows > LONGEST_KEPT else layout.row_names
        worst, largest = None if entry.worst is None else _name(layout, entry.worst), entry.largest
        if rows is not None and not np.isnan(rows).all():
            row = int(np.nanargmax(rows))
            worst, largest = (names[row], float(rows[row])) if not largest > rows[row] else ("indexed", largest)
        if self._passes.get(entry.number, -np.inf) > largest:
            worst, largest = "indexed", self._passes[entry.number]
        checked = entry.checked or entry.number in self._passes
        objectives = (
            entry.objectives.tolist() if len(entry.objectives) > 1 else [*entry.objectives.tolist()] * self._objectives
        )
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
        if entry.point is not None:
            cells |= {f"params_{name}": value for name, value in self._describe(entry.point).items()}
        cells |= {f"outputs_{name}": deepcopy(value) for name, value in (entry.extras or {}).items()}
        return Line(cells=cells, names=names, values=rows)


def _name(layout: ConstraintLayout | None, row: int) -> str | None:
    return None if layout is None or not layout.whole_rows else layout.name(int(layout.locate(np.array([row]))[0][0]))
