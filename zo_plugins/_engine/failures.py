"""Why an evaluation has failed, in words; and values such as 1e10, which a function may return to mark a failure."""

import re

import numpy as np

from .._backend import Array, Backend, Floats, like
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import LARGEST_VALUE, Evaluation, has_value
from .._problem.functions import objective_fault
from .archive import Archive

_NEIGHBOURS = 20  # enough for a median that a few penalties do not sway
SMALLEST_PENALTY = 9999.0  # a smaller round number may well be a true value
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
        return "an indexed constraint had no value"
    where, _ = backend.top(xp.where(xp.isnan(rows), like(np.inf, rows), rows), 1)
    return f"constraint {layout.name(int(layout.locate(where)[0][0]))!r} was NaN or infinite"


def looks_like_penalty(point: Evaluation, archive: Archive) -> bool:
    """Whether an objective is a huge round number that would wreck a model's slopes.

    That is a guess. The search then steers around the point, but it counts like any other, and may be the answer.
    """
    suspects = [(i, value) for i, value in enumerate(point.objective_values.tolist()) if _begins_typed(value)]
    if point.failed or not suspects:
        return False
    latest = [each for each in archive.latest(_NEIGHBOURS) if not each.failed]
    latest = latest or archive.points()[-_NEIGHBOURS:]
    for i, value in suspects:
        others = [each for each in latest if not _looks_typed(each.objective_values[i])]
        values = np.array([each.objective_values[i] for each in others])
        if not others or np.abs(values - value).min() <= _APART * value:
            continue
        # A point that is the first to meet a limit may be the way to go, however dear.
        beaten = any(
            each.violation <= point.violation and (each.objective_values <= point.objective_values).all()
            for each in others
        )
        if beaten and value > _FAR_ABOVE * np.median(np.abs(values)):
            return True
        if _looks_typed(value) and _are_computed(values):
            return True
    return False


def is_marker(point: Evaluation) -> bool:
    """Of a point that looks like a penalty: whether it is the bare number, so that it says nothing of the function."""
    return any(map(_looks_typed, point.objective_values.tolist()))


def _are_computed(values: Floats) -> bool:
    """A function that gives such values does not land on a round number by chance."""
    return all(float(f"{value:.{_COMPUTED_DIGITS - 1}g}") != value for value in values[: len(values) // 2 + 1])


def _begins_typed(f: float) -> bool:
    """As a penalty does to which the violation has been added."""
    return SMALLEST_PENALTY <= f < np.inf and (_looks_typed(f) or _looks_typed(float(f"{f:.{_LEADING_DIGITS}g}")))


def _looks_typed(f: float) -> bool:
    return f >= SMALLEST_PENALTY and _TYPED.fullmatch(np.format_float_scientific(f, trim="-")) is not None
