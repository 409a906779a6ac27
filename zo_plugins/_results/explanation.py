"""The constraints that explain the answer, with their values at that point."""

from dataclasses import replace

import numpy as np

from .._backend import finite_or_zero, pick, positive_part
from .._engine.view import RunView
from .._methods import is_paper_method
from .._methods.common.protocol import Diagnosis, Duals, MethodReport, Status
from .._problem.evaluation import Evaluation, rows_of_outputs
from .sensitivity.prices import priced_limits

_LIGHTEST = 1e-7  # a weight below this fraction of the largest in p is rounding error
_NEAR = 0.02  # in scaled units: the iterate's multipliers still apply to a point this close
_MOST_VIOLATED = 100  # constraints that are listed


def explain(run: RunView, point: Evaluation | None, status: Status, *, brief: bool) -> Duals:
    """Return the binding, conflicting or violated constraints by weight; for a paper method, those of its iterate.

    `brief` leaves out what would take a new model.
    """
    duals, iterate = run.report.duals, run.report.iterate
    if point is None or is_paper_method(run.method_name):
        return _heaviest_first(_priced(run, duals, status))
    dense = run.layout.dense_rows
    if not point.feasible and not (status == Status.INFEASIBLE and len(duals.rows)):
        return _violated(run, point, dense)
    scales = run.space.scales_at(point.x, run.problem.first_scales)
    near = iterate is not None and np.abs((iterate.x - point.x) / scales).max() <= _NEAR
    applies = not point.feasible or near or status in (Status.CONVERGED, Status.NOISE)
    slopeless = run.report.search is not None or not applies
    found = None
    if slopeless and point.feasible and run.is_whole:
        found = Duals() if brief else priced_limits(run, point)
    duals = duals if applies else Duals()
    if found is not None:
        weights = dict(zip(duals.rows.tolist(), duals.p.tolist(), strict=True))
        found = replace(found, p=np.array([weights.get(row, np.nan) for row in found.rows.tolist()]))
        # No trial can show what lies beyond a known constraint, so the search's own word stands.
        spans = [(first, first + family.rows) for family, first, _ in run.layout.spans() if family.known]
        known = np.array([any(a <= row < b for a, b in spans) for row in duals.rows.tolist()], bool)
        return _priced(run, found + duals[known & ~np.isin(duals.rows, found.rows)], status)
    if not applies:
        return Duals()
    duals = _priced(run, _with_blocked_steps(duals, run.report), status)
    known = (duals.rows < dense) & (point.outputs is not None)
    values = duals.values.copy()
    if known.any():
        there = run.backend.host(pick(point.constraints, duals.rows[known]))
        values[known] = np.where(there > -np.inf, there, values[known])  # a scenario may not have run there
    # An indexed constraint was measured at the iterate, and cannot exceed the largest value here.
    return _heaviest_first(replace(duals, values=np.where(known, values, np.minimum(values, point.max_constraint))))


def residuals(run: RunView, point: Evaluation | None, duals: Duals) -> list[float] | None:
    """Return the residuals of Proposition 1. The first needs gradients, so it stays that of the last probes."""
    if run.report.kkt is None or point is None or is_paper_method(run.method_name):
        return run.report.kkt
    total = point.violation**2
    if point.outputs is not None and not point.feasible:
        violations = positive_part(finite_or_zero(point.constraints))
        total = max(total, float(run.backend.host(violations @ violations)))
    return [run.report.kkt[0], total, duals.complementarity]


def _violated(run: RunView, point: Evaluation, dense: int) -> Duals:
    """Return the violated constraints, largest first."""
    if point.outputs is None or not dense:
        return Duals()
    rows, values = run.backend.top(point.constraints[:dense], _MOST_VIOLATED)
    return Duals.unweighted(rows, values)[values > 0]


def _priced(run: RunView, duals: Duals, status: Status) -> Duals:
    """Zero the multipliers of yes/no rules, and of known equalities until a local search converges. List equalities."""
    known, rows = run.known, run.known_rows
    if known is None or not len(rows):
        return duals
    measured = status == Status.CONVERGED and not is_paper_method(run.method_name)
    unpriced = rows[np.r_[known.yes_no, known.equalities.rows[: 0 if measured else None]]]
    pairs, room = rows[known.equalities.rows].reshape(-1, 2), known.equalities.room[::2]
    unlisted = np.flatnonzero(~np.isin(pairs, duals.rows[duals.p != 0]).any(axis=1))  # an equality always binds
    duals = replace(duals, multipliers=np.where(np.isin(duals.rows, unpriced), 0.0, duals.multipliers))
    return duals + Duals.unweighted(pairs[:, 0], -room)[unlisted]


def _with_blocked_steps(duals: Duals, report: MethodReport) -> Duals:
    """Add the constraints that forbid a better integer step. The price is the decrease per unit of relaxation."""
    blocked = {
        rows_of_outputs(each.output): each for each in report.culprits if each.diagnosis == Diagnosis.BLOCKED_STEP
    }
    rows, prices = np.array(list(blocked), np.int64), np.array([each.gain / each.excess for each in blocked.values()])
    return duals[~np.isin(duals.rows, rows)] + Duals.unweighted(rows, np.zeros(len(rows)), prices)


def _heaviest_first(duals: Duals) -> Duals:
    duals = duals[~(duals.p <= _LIGHTEST * np.nanmax(duals.p, initial=0))]
    return duals[np.argsort(-duals.p, kind="stable")]
