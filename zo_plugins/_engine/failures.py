"""Failures: values such as 1e10 that a function returns to mark one, and the cause of each in words."""

import re
from collections.abc import Iterable

import numpy as np

from .._backend import Array, Backend, Floats, like
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import LARGEST_VALUE, Evaluation, has_value
from .._problem.functions import objective_fault

PENALTY = "which looks like a penalty"

_SMALLEST = 9999.0  # a smaller round number may well be a true value
_FAR_ABOVE = 100  # times the size of the other values
_APART = 0.01  # relative distance from them: nearer, it may be a large constant in f plus 0
_COMPUTED_DIGITS = 7  # values with so many digits are not round by chance
_LEADING_DIGITS = 5
_TYPED = re.compile(r"(\d|9\.9+)e[+-]\d+")  # one digit, or all nines


def cause_of(f: float | Floats, rows: Array | None, layout: ConstraintLayout | None, backend: Backend) -> str:
    if rows is None or layout is None or not has_value(f):
        return objective_fault(f)
    xp = backend.xp
    if backend.maximum(rows) < LARGEST_VALUE:
        return (
            f"{objective_fault(f)}, {PENALTY}"
            if _begins_typed(float(np.max(f)))
            else "an indexed constraint had no value"
        )
    where, _ = backend.top(xp.where(xp.isnan(rows), like(np.inf, rows), rows), 1)
    return f"constraint {layout.name(int(layout.locate(where)[0][0]))!r} was NaN or infinite"


def is_penalty(f: float | Floats, latest: Iterable[Evaluation]) -> bool:
    """Whether an objective is a number that someone typed, and its `latest` are far smaller or plainly computed."""
    if isinstance(f, float) and not _begins_typed(f):
        return False
    seen = [point.goals for point in latest if not point.failed]
    return any(_is_penalty(float(value), [each[i] for each in seen]) for i, value in enumerate(np.atleast_1d(f)))


def _is_penalty(f: float, latest: list[float]) -> bool:
    others = np.array([value for value in latest if not _looks_typed(value)] if _begins_typed(f) else [])
    if not len(others):
        return False
    computed = all(float(f"{value:.{_COMPUTED_DIGITS - 1}g}") != value for value in others[: len(others) // 2 + 1])
    odd_one_out = _looks_typed(f) and computed and np.abs(others - f).min() > _APART * f
    return bool(f > _FAR_ABOVE * np.median(np.abs(others)) or odd_one_out)


def _begins_typed(f: float) -> bool:
    """As a penalty does to which the violation has been added."""
    return f >= _SMALLEST and (_looks_typed(f) or _looks_typed(float(f"{f:.{_LEADING_DIGITS}g}")))


def _looks_typed(f: float) -> bool:
    return f >= _SMALLEST and _TYPED.fullmatch(np.format_float_scientific(f, trim="-")) is not None
