"""The result for several objectives: the Pareto front, with its most balanced point as `x`."""

from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._backend import Floats
from .._engine.view import RunView
from .._problem.constraints import distinct_names
from .._problem.evaluation import Evaluation
from .binding import binding_rows
from .rates import rates_along
from .result import Result, build_result
from .selection import choose_answer


def build_front_result(run: RunView, *, stopped: bool, signs: float | Floats, brief: bool) -> Result:
    """Return the result with its front. `brief` also leaves out each point's binding constraints and rates."""
    found = choose_answer(run)
    result = build_result(run, stopped=stopped, maximize=bool(np.ravel(signs)[0] < 0), brief=brief, answer=found)
    answer, space = found.point, run.space
    members = sorted(found.front.members, key=lambda point: (signs * point.objective_values).tolist())
    fun = signs * (np.full(max(np.size(signs), 2), np.nan) if answer is None else answer.objective_values)
    front = [
        OptimizeResult(x=space.values(p.x).copy(), fun=signs * p.objective_values, evaluation=p.source_id)
        for p in members
    ]
    result.update(fun=fun, x_last=result.x.copy(), front=front, maximize=np.broadcast_to(signs, len(fun)) < 0)
    result.update(objective_names=[f"f{i}" for i in range(len(fun))])
    if not brief:
        result.history["evidence"] = None
        if members and answer is not None:
            _explain(result, run, [*members, answer], np.broadcast_to(signs, len(fun)))
    return result


def _explain(result: Any, run: RunView, points: list[Evaluation], signs: Floats) -> None:
    """Add the binding constraints and trade-off rates to `result`. The last of the `points` is the answer."""
    layout = run.layout
    found = binding_rows(run, points)
    rows = np.unique(np.concatenate([rows for rows, _ in found]))
    indices = dict(zip(rows.tolist(), layout.locate(rows)[0].tolist(), strict=True))
    names = {index: layout.name(index) for index in indices.values()}
    rates = rates_along(np.array([point.objective_values for point in points[:-1]])) * np.outer(signs, signs)
    for point, (rows, _), matrix in zip(result.front, found, rates, strict=False):
        point.update(binding=[names[i] for i in dict.fromkeys(indices[row] for row in rows.tolist())], rates=matrix)
    rows, values = found[-1]
    first = np.sort(np.unique([indices[row] for row in rows.tolist()], return_index=True)[1])
    active = layout.locate(rows[first])[0]
    result.update(active=active, names=distinct_names(names[i] for i in active.tolist()), active_values=values[first])
    result.update(p=np.zeros(len(first)), multipliers=np.zeros(len(first)))
