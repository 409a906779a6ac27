"""Thresholds below which a decrease is too small to matter."""

import math

from ..workspace import Workspace

_TOLERANCE = 1e-9  # relative to the objective's scale: the decrease at which a search ends without a user's `tol`
_STEPS_LEFT = 30  # if steps decrease f by this many times less than `tol`, less than `tol` remains
_GAIN_POWER = 2.5  # tolerance ** this, times f's range, ends a search whose gradient vanishes with its value
_SHORT = 1e-6  # in scaled units: a longer step matters, however small its decrease is beside f's range
_HOPELESS = 1e-5  # fraction of an unremovable violation below which reducing it does not count


def unwanted_gain(work: Workspace) -> float:
    """Return the decrease in f per step that the user's `tol` makes negligible."""
    return work.context.unwanted_gain(work.point.f) / _STEPS_LEFT


def negligible_gain(work: Workspace, length: float) -> float:
    """Return the negligible decrease in f for a step of this scaled length, ignoring noise."""
    tolerance = min(work.context.tol or _TOLERANCE, _TOLERANCE)
    vanished = math.pow(tolerance, _GAIN_POWER) * work.merit.objective_range() if length < _SHORT else 0.0
    return tolerance * work.merit.objective_scale() + vanished + unwanted_gain(work)


def negligible_repair(work: Workspace, violation: float | None = None) -> float:
    """Return the negligible decrease in a scaled `violation`, by default the iterate's."""
    return _HOPELESS * (work.merit.violation(work.point).scaled if violation is None else violation)
