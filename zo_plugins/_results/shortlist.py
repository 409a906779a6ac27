"""The shortlist of alternatives to the answer. A result keeps the data as arrays, and fits a model only if asked."""

from copy import deepcopy
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from .._backend import Backend, no_rows, pick
from .._engine.view import RunView
from .._problem.estimates import Estimates
from .._problem.evaluation import Evaluation, join_outputs
from .._problem.space import Space
from .._statistics import SURE, FeasibilityTest
from .._statistics.confidence import chance_met
from .estimates import meets_the_rest, own_estimates

_POINTS = 200  # the best are kept or, under noise, the latest
_CONSTRAINTS = 48  # those that are tightest at the answer are kept
_DISTINCT = 0.02  # the least distance between two candidates, in scaled units


def evidence(run: RunView, answer: Evaluation | None, *, noisy: bool) -> dict[str, Any] | None:
    """Return the evaluations from which `candidates` chooses, as plain arrays with the answer first."""
    if answer is None:
        return None
    backend, archive, dense = run.backend, run.archive, run.layout.dense_rows
    # Under noise, the best points alone would be a biased sample, so those that the answer was tested on are kept.
    others = run.feasibility.points[::-1] if noisy else sorted(archive.points(), key=lambda point: point.rank)
    if run.problem.is_random:  # only a large sample says how likely a point is to be feasible
        others = [point.in_truth() for point in archive.points() if point.simulations and point.simulations.estimates]
        others = [replace(point, fully_checked=True) for point in others]
    others = [p for p in others if p.fully_checked and p.source_id not in (answer.source_id, *archive.struck)]
    points = [answer, *others[: _POINTS - 1]]
    tightest = no_rows()
    if noisy and dense and answer.outputs is not None:  # without noise, the largest constraint is enough
        tightest = backend.top(answer.constraints[:dense], _CONSTRAINTS)[0]
    values, known = np.full((len(points), len(tightest)), np.nan), [point.outputs is not None for point in points]
    if len(tightest):
        rows = [pick(point.constraints, tightest) for point in points if point.outputs is not None]
        values[known] = backend.host(backend.xp.stack(rows))
    unread, met = np.zeros(run.space.dimension, bool), np.array([meets_the_rest(run, point) for point in points])
    own = [own_estimates(run, answer), *(point.estimates for point in points[1:])]
    sampled = [
        Estimates.joined([a, p.simulations.estimates if p.simulations else None])
        for a, p in zip(own, points, strict=True)
    ]
    return {
        "space": {field.name: getattr(run.space, field.name).copy() for field in fields(Space)},
        "x": np.array([point.x for point in points]),
        "inactive": np.array([unread if point.inactive is None else point.inactive for point in points]),
        "f": np.array([point.f for point in points]),
        "largest": np.array([point.max_constraint for point in points]),
        "ids": np.array([point.source_id for point in points]),
        "values": values,
        "noisy": noisy,
        "checked": answer.fully_checked or (run.problem.is_random and sampled[0] is not None),
        "met": met,
        "sampled": np.array([np.nan if each is None else chance_met(each) for each in sampled]),
    }


def candidates(found: dict[str, Any], count: int, sign: float, apart: float = _DISTINCT) -> list[dict[str, Any]]:
    """Return the answer and the best distinct others, from `evidence`. A front end may have added `labels` to that."""
    space, labels = Space(**deepcopy(found["space"])), found.get("labels") or [{}] * len(found["x"])
    columns = zip(*(found[key] for key in ("x", "values", "f", "largest", "inactive")), strict=True)
    points = []
    for x, c, f, largest, unread in columns:
        outputs = None if np.isnan(c).any() else join_outputs(np.array([f]), c)
        points.append(Evaluation(x.copy(), outputs, f, largest, inactive=unread.copy()))
    scales, history = space.guess_scales(points[0].x), [points[i] for i in np.argsort(found["ids"])]
    test = FeasibilityTest(history * bool(found["noisy"]), space, scales, no_rows(), Backend())
    values, chances = np.array([(test.objective(point), test.chance(point)) for point in points]).T
    if "sampled" in found:  # there the search's own constraints have margins, which say nothing of the chance
        sampled = np.minimum(found["sampled"] * found["met"], chances if found["noisy"] else 1.0)
        chances = np.where(np.isnan(found["sampled"]), chances, sampled)
    sure = (chances >= SURE) & (found["largest"] <= 0)
    order = np.lexsort((found["largest"], np.where(sure, values, -chances), ~sure, np.arange(len(points)) > 0))
    units = np.where(space.categorical, space.step / space.factor, scales)
    z = np.where(found["inactive"], 0.0, found["x"])[order] / units
    chances[0] = chances[0] if found["checked"] or not chances[0] else np.nan
    distinct: dict[str, dict[str, Any]] = {}
    close, kept = cdist(z, z) < apart, [0]
    for place in range(1, len(z)):
        kept += [place] * (not close[place, kept].any())
    for i in order[kept].tolist():
        estimates = {"fun": sign * float(values[i]), "chance_feasible": float(chances[i])}
        each = {"x": space.values(points[i].x), **estimates, **labels[i]}
        distinct.setdefault(repr(each.get("params", each["x"].tolist())), each)  # a dependent range can repeat a value
    return list(distinct.values())[:count]
