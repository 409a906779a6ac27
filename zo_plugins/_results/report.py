"""A result in plain words."""

import textwrap
from typing import Any

import numpy as np

from .._engine.archive import Counts
from .._methods.protocol import Diagnosis, Status
from .._problem.evaluation import Evaluation
from .selection import Answer

# A report fits on one screen.
_WIDTH = 100
_SHOWN = 12  # constraints
_VARIABLES_SHOWN = 20
_LONGEST_VALUE = 400  # characters of a Nevergrad value

_STATUS = {
    Status.CONVERGED: "Converged to a local optimum.",
    Status.BUDGET: "The budget was spent before the search converged. Give it more evaluations.",
    Status.NOISE: (
        "Stalled at the noise level: the values are too noisy, rounded or stepped to show any further gain. "
        "More precise evaluations would allow a smaller margin."
    ),
    Status.INFEASIBLE: (
        "Locally infeasible: no nearby point meets all the constraints. "
        "Relax one of the conflicting constraints, widen the bounds, or start elsewhere."
    ),
    Status.UNBOUNDED: "Unbounded: the objective improves without limit. Add bounds or a constraint.",
    Status.FAILING: "Evaluations are failing (NaN, infinity or an exception). Check the function at the start point.",
    Status.STALLED: "Stalled: no step helps, but optimality could not be shown. Other starts may do better.",
    Status.SOFT: (
        "Settled at the minimum of the penalized objective, which lies outside the feasible set; it is `x_last`. "
        "Raise the option `beta`, or use the default method, if the constraints are hard."
    ),
    Status.STOPPED: "Stopped by the callback or by an exception.",
}
_DIAGNOSES = {
    Diagnosis.IMPLICIT_EQUALITY: (
        "The constraints leave no room between them, like an equality written as two inequalities: "
        "declare it with `equality(h, tol)`."
    ),
    Diagnosis.FLAT_VIOLATION: (
        "A violated constraint gave no slope; if it is pass/fail, return how far off it is instead."
    ),
    Diagnosis.KINK: "A function has a kink here; if it is a maximum of several limits, return them separately.",
    Diagnosis.HIDDEN_CONSTRAINT: "Evaluations fail just beyond x; a constraint that marks that edge would help.",
}


def message(status: Status, answer: Answer, diagnoses: list[Diagnosis], counts: Counts) -> str:
    parts = [_STATUS[status]]
    if answer.point is not None and not answer.feasible:
        parts.append(_why_not_feasible(answer.point))
    parts += [text for diagnosis, text in _DIAGNOSES.items() if diagnosis in diagnoses]
    if counts.nfail:
        parts.append(f"{counts.nfail} of {counts.nfev} evaluations failed.")
    return " ".join(parts)


def _why_not_feasible(point: Evaluation) -> str:
    if not point.feasible:
        return "No feasible point was found; x is the least violating one."
    if not point.fully_checked:
        return "Feasibility is unchecked: there was no full pass over the constraints and the data at x."
    return "x looked feasible, but only by less than the noise, so it does not count as feasible."


def plain_text(result: Any) -> str:
    verdict = "feasible" if result.feasible else f"NOT known to be feasible (largest violation {result.maxcv:.3g})"
    if "params" in result:
        point = _shortened(result["params"])
    else:
        point = np.array2string(result.x, precision=6, threshold=_VARIABLES_SHOWN)
    lines = [
        *textwrap.wrap(result.message, _WIDTH),
        f"  value: {result.fun:.10g}, {verdict}",
        textwrap.fill(f"point: {' '.join(point.split())}", _WIDTH, initial_indent="  ", subsequent_indent=" " * 9),
        f"   cost: {result.nfev:,} evaluations, {result.ncev:,} constraint values, method {result.method}",
    ]
    return "\n".join(lines + _constraint_lines(result))


def _constraint_lines(result: Any) -> list[str]:
    table, count = result.table(), len(result.active)
    if not count:
        return []
    conflict = result.status == Status.INFEASIBLE
    if conflict:
        title = "Conflicting constraints (they cannot all be met here, within the bounds):"
    elif result.success:
        title = "Binding constraints (price: the change in the value for each unit that a limit is relaxed):"
    else:
        title = "Constraints with weight at the last iterate (the prices are provisional):"
    # A name must not be able to move the terminal's cursor.
    names = [name if name.isprintable() else repr(name) for name in table["name"][:_SHOWN]]
    width = max(map(len, [*names, "name"]))
    lines = [title, f"  {'name':<{width}}  {'weight':>7}  {'value':>10}" + ("" if conflict else f"  {'price':>11}")]
    for name, weight, value, price in zip(names, table["weight"], table["value"], table["price"], strict=False):
        lines.append(f"  {name:<{width}}  {weight:7.3f}  {value:10.3g}" + ("" if conflict else f"  {price:11.5g}"))
    if count > _SHOWN:
        lines.append(f"  ... and {count - _SHOWN} more in result.table()")
    return lines


def _shortened(params: Any) -> str:
    if not isinstance(params, dict):
        return textwrap.shorten(repr(params), _LONGEST_VALUE)
    shown = [
        f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v!r}" for k, v in list(params.items())[:_VARIABLES_SHOWN]
    ]
    return ", ".join(shown + ["..."] * (len(params) > _VARIABLES_SHOWN))
