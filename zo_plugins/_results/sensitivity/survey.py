"""The evaluations to which a model is fitted, as plain arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend import Floats, Indices, Mask, finite_or_zero, pick
from ..._engine.view import RunView
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..evaluations import Line

MOST_LIMITS = 400  # in a survey: those that are tightest at the answer, for their spread

_SPREAD_SAMPLE = 32


@dataclass(frozen=True)
class Survey:
    """A row for each point, with the answer first. A failed point has NaN, and a maximized objective is negated."""

    x: Floats
    inactive: Mask
    f: Floats  # a column for each objective
    values: Floats  # a column for each of the constraints `rows`
    rows: Indices

    def __getitem__(self, which: Indices | Mask) -> "Survey":
        return Survey(self.x[which], self.inactive[which], self.f[which], self.values[which], self.rows)

    @property
    def succeeded(self) -> Mask:
        found: Mask = np.asarray(np.isfinite(self.f).all(axis=1))
        return found

    @property
    def largest(self) -> Floats:
        return np.where(self.succeeded, self.values.max(axis=1, initial=-np.inf), np.inf)

    def order(self) -> Indices:
        """Return the feasible points by their value, and then the others by their violation."""
        return np.lexsort((self.f[:, 0], np.maximum(self.largest, 0.0)))


def of_archive(run: RunView, answer: Evaluation) -> Survey | None:
    """Return what the searches hold, if they have the answer's constraints."""
    backend, xp, dense = run.backend, run.backend.xp, run.layout.dense_rows
    known = [entry.expected for entry in run.archive.all_entries if entry.point.source_id not in run.archive.struck]
    held = [each for each in known if each and not each.sampled and (each.failed or each.outputs is not None)]
    held = [each for each in held if each.failed or each.row_count == dense]
    same = (each for each in [answer, *held] if each.source_id == answer.source_id and each.outputs is not None)
    if (first := next(same, None)) is None or first.row_count != dense:
        return None
    points = [first, *(each for each in held if each.source_id != first.source_id)]
    whole, rows = [each for each in points if not each.failed], np.arange(dense)
    if dense > MOST_LIMITS:
        spreads = xp.std(xp.stack([finite_or_zero(each.constraints) for each in whole[:_SPREAD_SAMPLE]]), axis=0)
        rows = np.sort(backend.top(first.constraints / (spreads + 1e-150), MOST_LIMITS)[0])
    values, f = np.full((len(points), len(rows)), np.nan), [np.nan if each.failed else each.f for each in points]
    values[~np.isnan(f)] = backend.host(xp.stack([pick(each.constraints, rows) for each in whole]))
    none = np.zeros(len(first.x), bool)
    inactive = np.array([none if each.inactive is None else each.inactive for each in points])
    return Survey(np.array([each.x for each in points]), inactive, np.array(f)[:, None], values, rows)


def counting(lines: Iterable[Line], space: Space, epoch: int) -> Iterator[tuple[Line, Floats]]:
    """Yield the log's points that still count, failed ones included, each with its coordinates."""
    for line in lines:
        cells, point = line["cells"], line.get("point")
        current = cells["epoch"] == epoch and cells["state"] in ("COMPLETE", "FAIL") and "scenario" not in cells
        if current and point is not None and (found := space.locate(point))[1]:
            yield line, found[0]


def objectives_of(line: Line) -> Floats:
    cells = line["cells"]
    values = [cells[key] for key in cells if key == "value" or key.startswith("values_")]
    return np.array([np.nan] * len(values) if cells["state"] == "FAIL" else values, float)


def of_log(found: list[tuple[Line, Floats]], answer: Floats, signs: Any, names: list[str]) -> Survey | None:
    """Return the points that have the constraints `names`, or all of them if there are none, the nearest first."""
    kept = [(line, x) for line, x in found if not names or line["cells"]["state"] == "FAIL" or has_all(line, names)]
    f = signs * np.array([objectives_of(line) for line, _ in kept]).reshape(len(kept), np.size(signs))
    if not (valued := np.isfinite(f).all(axis=1)).any():
        return None
    x, none = np.array([x for _, x in kept]), np.zeros(len(answer), bool)
    inactive = np.array([none if (mask := line.get("inactive")) is None else mask for line, _ in kept])
    distances = np.abs((x - answer) * ~inactive / (np.ptp(x, axis=0) + 1e-150)).max(axis=1)
    order, rows = np.lexsort((distances, ~valued)), np.arange(len(names))
    tables: list[Any] = [kept[i][0]["values"] for i in order[: valued.sum()]] if names else []
    if len(rows) > MOST_LIMITS:
        spreads = finite_or_zero(np.array(tables[:: len(tables) // _SPREAD_SAMPLE + 1])).std(axis=0)
        rows = np.sort(np.argsort(-tables[0] / (spreads + 1e-150))[:MOST_LIMITS])
    values = np.full((len(kept), len(rows)), np.nan)
    values[: len(tables)] = np.reshape([each[rows] for each in tables], (len(tables), len(rows)))
    return Survey(x[order], inactive[order], f[order], values, rows)


def has_all(line: Line, names: list[str]) -> bool:
    values = line["values"]
    return values is not None and (line["names"] is names or line["names"] == names) and not np.isnan(values).any()
