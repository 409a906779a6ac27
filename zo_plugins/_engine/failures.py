"""The cause of a failed evaluation, and detection of penalty values such as 1e10 that a function returns on failure."""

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
_APART = 0.01  # least relative distance from the other values: a nearer one may be just a large constant term in f
_COMPUTED_DIGITS = 7  # values with so many digits are not round by chance
_LEADING_DIGITS = 5
_ROUND = re.compile(r"(\d|9\.9+)e[+-]\d+")  # one digit, or all nines


def cause_of(f: float | Floats, rows: Array | None, layout: ConstraintLayout | None, backend: Backend) -> str:
    if rows is None or layout is None or not has_value(f):
        return objective_fault(f)
    xp = backend.xp
    if backend.maximum(rows) < LARGEST_VALUE:
        return "an indexed constraint had no value"
    where, _ = backend.top(xp.where(xp.isnan(rows), like(np.inf, rows), rows), 1)
    return f"constraint {layout.name_at(where[0])!r} was NaN or infinite"


def looks_like_penalty(point: Evaluation, archive: Archive) -> bool:
    """Whether an objective is a huge round number that would wreck a model's gradients.

    This is only a guess, so the search steers around the point, but the point may still be the answer.
    """
    suspects = [(i, value) for i, value in enumerate(point.objective_values.tolist()) if _is_nearly_round(value)]
    if point.failed or not suspects:
        return False
    latest = [each for each in archive.latest(_NEIGHBOURS) if not each.failed]
    latest = latest or archive.points()[-_NEIGHBOURS:]
    for i, value in suspects:
        others = [each for each in latest if not _is_round(each.objective_values[i])]
        values = np.array([each.objective_values[i] for each in others])
        if not others or np.abs(values - value).min() <= _APART * value:
            continue
        # A point that no other dominates, such as the first feasible one, may be right however large its objective.
        beaten = any(
            each.violation <= point.violation and (each.objective_values <= point.objective_values).all()
            for each in others
        )
        if beaten and value > _FAR_ABOVE * np.median(np.abs(values)):
            return True
        if _is_round(value) and _are_computed(values):
            return True
    return False


def is_marker(point: Evaluation) -> bool:
    """Whether a suspected penalty is exactly a round number, and so says nothing about the function."""
    return any(map(_is_round, point.objective_values.tolist()))


def _are_computed(values: Floats) -> bool:
    """Whether the values have so many digits that their function would not return a round number by chance."""
    return all(float(f"{value:.{_COMPUTED_DIGITS - 1}g}") != value for value in values[: len(values) // 2 + 1])


def _is_nearly_round(f: float) -> bool:
    """Whether the leading digits of `f` are round, as in a penalty plus a violation."""
    return SMALLEST_PENALTY <= f < np.inf and (_is_round(f) or _is_round(float(f"{f:.{_LEADING_DIGITS}g}")))


def _is_round(f: float) -> bool:
    return f >= SMALLEST_PENALTY and _ROUND.fullmatch(np.format_float_scientific(f, trim="-")) is not None
