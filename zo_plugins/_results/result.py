"""The result of every front end: the answer, its status, and the constraints that explain it."""

from collections.abc import Mapping
from dataclasses import fields
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._backend import Floats
from .._engine.history import History
from .._engine.trial_result import PRUNED
from .._engine.view import RunView
from .._methods import is_paper_method, public_name
from .._methods.common.protocol import Status
from .._problem.constraints import ConstraintLayout, distinct_names
from .._problem.evaluation import Evaluation
from .estimates import estimate_fields, own_estimates
from .evaluations import MOST_COLUMNS, VERDICT, Lines, columns_of
from .explanation import explain, residuals
from .front_views import columns, spread
from .message import broken_at, message
from .report import constraint_table, html_tables, plain_text
from .selection import Answer, choose_answer, choose_status
from .sensitivity.analysis import Analysis
from .shortlist import candidates, evidence

_LEADS_APART = 0.3  # in scaled units


class Result(OptimizeResult):  # type: ignore[misc]
    """SciPy's `OptimizeResult`, which prints as a report. docs/api.md lists its fields."""

    def table(self) -> dict[str, Any]:
        """Return the binding (or conflicting) constraints as columns, by weight: `pandas.DataFrame(result.table())`.

        Limits from `Replications` or `mean_at_most` are all listed, with their estimates and bounds.
        With several objectives, the table lists the front instead, with one point in each row.
        """
        return columns(self) if "front" in self else constraint_table(self)

    def shortlist(self, count: int = 5) -> list[dict[str, Any]]:
        """Return the answer and the best distinct other points, each with `x`, `fun` and `chance_feasible`.

        Under noise those two are a model's estimates. In Optuna each also has `params` and `trial`. With several
        objectives, they are the front's own points: its ends, and others evenly between them.
        """
        if not (isinstance(count, Integral) and count >= 1):
            raise ValueError(f"count must be a positive whole number, not {count!r}.")
        if "front" in self:
            return spread(self, int(count))
        if found := self.get("history", {}).get("evidence"):
            return candidates(found, int(count), -1.0 if self.maximize else 1.0)
        chance = self.get("confidence", 1.0) * self.feasible
        labels = {key: self[key] for key in ("params", "trial") if key in self}
        return [{"x": self.x, "fun": self.fun, "chance_feasible": chance, **labels}] * bool(np.isfinite(self.fun))

    def what_if(self, relaxed: Mapping[str, float]) -> dict[str, Any]:
        """Return the answer if those limits were relaxed by so much, as in `what_if({"latency": 2.0})`.

        It is a dict like an entry of `shortlist()`, whose `source` is "seen" in the log or "predicted" by a model.
        """
        return self._analysis().what_if(relaxed)

    def importances(self) -> dict[str, float]:
        """Return each variable's share in the objective's variation around the good points, the largest first."""
        return self._analysis().importances()

    def _leads(self, count: int) -> list[dict[str, Any]]:
        """Return the best points that differ enough to be worth trying on a changed function."""
        if "front" in self or not (found := self.get("history", {}).get("evidence")):
            return self.shortlist(count)
        return candidates(found, count, 1.0, _LEADS_APART)

    def _analysis(self) -> Analysis:
        return Analysis(self)

    def evaluations(self, max_constraints: int = MOST_COLUMNS) -> dict[str, list[Any]]:
        """Return every evaluation as columns, for `pandas.DataFrame(result.evaluations())` or for `evaluated=`.

        Each constraint gets a column, unless there are more than `max_constraints`.
        """
        if not (isinstance(max_constraints, Integral) and max_constraints >= 0):
            raise ValueError(f"max_constraints must be a whole number, not {max_constraints!r}.")
        if "lines" not in vars(self):
            raise ValueError("This result was stored by a release that kept no log. Open its checkpoint or its study.")
        values = [f"values_{i}" for i in range(np.size(self.fun))] if "front" in self else ["value"]
        lines = vars(self)["lines"]
        first = ["number", "state", *(vars(self)["value_columns"] or values), *VERDICT, "epoch", "seconds", "cause"]
        first[1:1] = ["scenario"] * ("broken" in self and vars(self)["value_columns"] is None)
        return columns_of(lines, first, int(max_constraints))

    def _repr_html_(self) -> str:
        return html_tables(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "objective_names":
            count = np.size(self["fun"])
            if isinstance(value, str) or len(value) != count:
                raise ValueError(f"objective_names must list a name for each of the {count} objectives, not {value!r}.")
            value = [str(each) for each in value]
        self[name] = value

    def __repr__(self) -> str:
        return plain_text(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def with_log(result: Result, lines: Lines, value_columns: list[str] | None = None) -> Result:
    """Attach the log outside the result's fields, so that comparing or listing the fields does not read it."""
    object.__setattr__(result, "__dict__", {"lines": lines, "value_columns": value_columns})
    if facts := result.get("history", {}).get("analysis"):
        facts["variables"] = lines.variables
    return result


def build_result(
    run: RunView, *, stopped: bool = False, maximize: bool = False, brief: bool = False, answer: Answer | None = None
) -> Result:
    """Return the result for one objective. `brief` leaves out what costs O(m): constraint values and the history."""
    report, counts, space = run.report, run.archive.counts, run.space
    answer = answer or choose_answer(run)
    point = answer.point
    status = Status.STOPPED if stopped else choose_status(run, answer)
    layout, sign = run.layout, -1.0 if maximize else 1.0
    duals = explain(run, point, status, brief=brief)
    kkt = residuals(run, point, duals)
    active, sides = layout.locate(duals.rows)
    x = run.problem.start if point is None else point.x
    sampled = run.problem.indexed > 0 and (is_paper_method(run.method_name) or not answer.feasible)
    result = Result(
        x=space.values(x),
        fun=np.nan if point is None else sign * point.f,
        success=answer.feasible and status in (Status.CONVERGED, Status.NOISE),
        status=status,
        message=message(run, status, answer),
        feasible=answer.feasible,
        maxcv=np.nan if point is None else point.violation,
        x_last=space.values(x if report.iterate is None else report.iterate.x),
        active=active,
        names=distinct_names(map(layout.name, active.tolist())),
        active_values=duals.values.copy(),
        p=np.nan_to_num(duals.p),
        multipliers=duals.multipliers * sides,
        kkt=None if kkt is None else _kkt(kkt, sampled=sampled),
        nit=counts.nit,
        nfev=counts.nfev,
        nfail=counts.nfail - run.archive.causes.get(PRUNED, 0),
        ncev=counts.ncev,
        nsim=counts.nsim,
        method=report.search or public_name(run.method_name),
        options=dict(report.options),
        maximize=maximize,
    )
    if run.problem.scenarios:
        result.update(broken=broken_at(point))
    result.update(estimate_fields(run, point))
    if not brief:
        history = _history(run.archive.history, layout, sign) | {"evidence": evidence(run, point, noisy=answer.noisy)}
        listed = [*run.archive.points(), *answer.front.members, *filter(None, [point])]
        seen = {each.source_id: each.estimates or (each is point and own_estimates(run, each)) for each in listed}
        history["estimates"] = {number: dict(vars(each)) for number, each in seen.items() if each}
        history["analysis"] = _facts(run, answer)
        result.update(constraints=_family_values(run, layout, point), history=history)
    return result


def _facts(run: RunView, answer: Answer) -> dict[str, Any] | None:
    """Return what an `Analysis` needs besides the log, as plain data."""
    if (point := answer.point) is None:
        return None
    space, report = run.space, run.report
    rough = answer.noisy or report.rough or report.search is not None or run.problem.is_random
    return {
        "space": {field.name: getattr(space, field.name).copy() for field in fields(space)},
        "scales": space.scales_at(point.x, run.problem.first_scales),
        "x": point.x.copy(),
        "number": point.source_id,
        "epoch": len(run.archive.epochs),
        "whole": run.is_whole,
        "noisy": answer.noisy,
        "smooth": (report.kkt is not None or not space.continuous.any()) and not (rough or run.problem.multiobjective),
    }


def _kkt(residuals: list[float], *, sampled: bool) -> dict[str, Any]:
    names = ["stationarity", "feasibility", "complementarity"]
    return {**dict(zip(names, residuals, strict=True)), "estimated": names if sampled else ["stationarity"]}


def _family_values(run: RunView, layout: ConstraintLayout, point: Evaluation | None) -> dict[str, Any]:
    """Return each family's values at the answer; for an indexed family, (indices, values) of its full scan's sample.

    A value that is not kept, or was not observed, is NaN.
    """
    if point is None:
        return {}
    found: dict[str, Any] = {}
    if point.outputs is None and point.repeats == 1:  # a method may hold only a summary of its answer
        stored = [*run.archive.points(), *run.archive.front.points]
        point = next((each for each in stored if each.is_same(point) and each.outputs is not None), point)
    dense = layout.dense_rows
    values = np.full(dense, np.nan) if point.outputs is None else run.backend.host(point.constraints[:dense])
    sample = run.archive.sample if point is run.archive.best else None
    for family, first, _ in islice(layout.spans(), run.own_families):
        if not family.indexed:
            sides = values[first : first + family.rows].reshape(2 if family.sides == "both" else 1, *family.shape)
            found[family.name] = sides.max(axis=0)
        elif sample is not None:
            sampled_rows, sampled_values = sample.T
            rows, where = np.unique(sampled_rows.astype(np.int64) + dense - first, return_index=True)
            inside = (rows >= 0) & (rows < family.rows)
            found[family.name] = (rows[inside], sampled_values[where[inside]])
    simulated = point.simulations.by_name() if point.simulations else {}
    return found | {name: values.copy()[()] for name, values in simulated.items()}


def _history(history: History, layout: ConstraintLayout, sign: float) -> dict[str, Any]:
    best_nfev, best_f, violations = history.best.T
    iterate_nfev, iterate_f = history.iterates.T
    weight_nfev, rows, weights = history.weights.T
    times, when = np.unique(weight_nfev, return_inverse=True)
    indices, which = np.unique(layout.locate(rows.astype(np.int64))[0], return_inverse=True)
    p: Floats = np.zeros((len(times), len(indices)))
    np.add.at(p, (when, which), weights)
    return {
        "nfev": best_nfev.astype(np.int64),
        "fun": sign * best_f,
        "maxcv": violations.copy(),
        "iterate_nfev": iterate_nfev.astype(np.int64),
        "iterate_fun": sign * iterate_f,
        "p_nfev": times.astype(np.int64),
        "p_names": [layout.name(index) for index in indices.tolist()],
        "p": p,
        "spans": {family.name: (first, first + family.size) for family, _, first in layout.spans()},
    }
