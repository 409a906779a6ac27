"""A few candidates beside the answer. A result keeps the evidence as plain arrays, and fits a model only if asked."""

from copy import deepcopy
from dataclasses import fields, replace
from typing import Any

import numpy as np

from .._backend import TINY, Backend, no_rows, pick
from .._engine.engine import Engine
from .._methods.common.protocol import Entry, MethodReport, Purpose
from .._methods.surrogate import Observations, estimates
from .._problem.evaluation import Evaluation, join_outputs
from .._problem.space import Space

_POINTS, _ROWS = 128, 48  # the best, and those that are tightest at the answer


def evidence(engine: Engine, report: MethodReport, answer: Evaluation | None) -> dict[str, Any] | None:
    """The answer comes first."""
    if answer is None:
        return None
    backend, archive, whole = engine.backend, engine.archive, engine.layout.whole_rows if engine.layout else 0
    others = [p for p in archive.points() if p.fully_checked and p.source_id not in (answer.source_id, *archive.struck)]
    points = [answer, *sorted(others, key=lambda point: point.rank)[: _POINTS - 1]]
    rows = no_rows()
    if report.noisy and whole and answer.outputs is not None:  # else the largest value says it all
        rows = backend.top(answer.constraints[:whole], _ROWS)[0]
    values, known = np.full((len(points), len(rows)), np.nan), [point.outputs is not None for point in points]
    if len(rows):
        lines = [pick(point.constraints, rows) for point in points if point.outputs is not None]
        values[known] = backend.host(backend.xp.stack(lines))
    unread = np.zeros(engine.space.dimension, bool)
    return {
        "space": {field.name: getattr(engine.space, field.name).copy() for field in fields(Space)},
        "x": np.array([point.x for point in points]),
        "inactive": np.array([unread if point.inactive is None else point.inactive for point in points]),
        "f": np.array([point.f for point in points]),
        "largest": np.array([point.max_constraint for point in points]),
        "ids": np.array([point.source_id for point in points]),
        "values": values,
        "noisy": report.noisy,
        "checked": answer.fully_checked,
    }


def candidates(found: dict[str, Any], count: int, sign: float) -> list[dict[str, Any]]:
    """From `evidence`. A front end may have added `labels`: further fields for each point."""
    space, x = Space(**deepcopy(found["space"])), found["x"]
    reach = space.guess_scales(x[0])
    ends = space.values(space.clip(np.array([x.min(axis=0) - reach, x.max(axis=0) + reach])))
    boxed = replace(
        space, low=np.where(space.boxed, space.low, ends[0]), high=np.where(space.boxed, space.high, ends[1])
    )
    lines, values, chances = estimates(boxed, _observations(found, boxed), first=0)
    labels = found.get("labels") or [{}] * len(x)
    chances[0] = chances[0] if found["checked"] or not chances[0] else np.nan
    listed = [
        {"x": space.values(x[line]), "fun": sign * float(value), "chance_feasible": float(chance), **labels[line]}
        for line, value, chance in zip(lines, values, chances, strict=True)
    ]
    distinct: dict[str, dict[str, Any]] = {}
    for each in listed:  # two positions in a dependent range can be one value
        distinct.setdefault(repr(each.get("params", each["x"].tolist())), each)
    return list(distinct.values())[:count]


def _observations(found: dict[str, Any], space: Space) -> Observations:
    """Every point is kept. Repeats show which outputs are noisy; if there are none, the method's word goes for all."""
    rows, backend, scales = np.arange(found["values"].shape[1]), Backend(), space.upper - space.lower + TINY
    seen = Observations.empty(space.dimension).watching(rows, np.zeros((0, len(rows))), np.zeros(0))
    for x, f, largest, values in zip(*(found[k] for k in ("x", "f", "largest", "values")), strict=True):
        point = Evaluation(x.copy(), join_outputs(np.array([f]), values), f, largest)
        seen = seen.including(Entry(point, Purpose.CANDIDATE, None), scales, backend)
    scatter = (seen.scatter if seen.noisy.any() else np.full(len(rows) + 1, 1e300)) * found["noisy"]
    arrays = {key: found[key].copy() for key in ("x", "inactive", "f", "largest", "values")}
    return Observations(**arrays, source_ids=found["ids"].copy(), rows=rows, scatter=scatter)
