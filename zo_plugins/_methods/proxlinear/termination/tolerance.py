"""Which gains are too small to matter."""

import math

from ..workspace import Workspace

_TOLERANCE = 1e-9  # over the objective's scale: the gain at which a search ends if the user has given no `tol`
_STEPS_LEFT = 30  # a search whose steps gain this many times less than `tol` has less than `tol` to go
_GAIN_POWER = 2.5  # the tolerance to this power, of f's range, ends a search whose slope vanishes with its value
_SHORT = 1e-6  # over the scales. A longer step is no last digit, however little it gains beside a steep start.
_HOPELESS = 1e-5  # share of a violation that cannot be removed, below which lessening it is no gain


def unwanted_gain(work: Workspace) -> float:
    """The gain of one step that the user's `tol` makes light of."""
    return work.context.unwanted_gain(work.point.f) / _STEPS_LEFT


def negligible_gain(work: Workspace, length: float) -> float:
    """For a step of that length, whatever the noise."""
    tolerance = min(work.context.tol or _TOLERANCE, _TOLERANCE)
    vanished = math.pow(tolerance, _GAIN_POWER) * work.merit.objective_range() if length < _SHORT else 0.0
    return tolerance * work.merit.objective_scale() + vanished + unwanted_gain(work)


def negligible_repair(work: Workspace, violation: float | None = None) -> float:
    """The same for a fall in the scaled `violation`, by default the iterate's."""
    return _HOPELESS * (work.merit.violation(work.point).scaled if violation is None else violation)
