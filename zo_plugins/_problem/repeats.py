"""Detects points that would pass the same arguments to the function, and decides whether a replication is useful."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._backend import Floats, Mask
from .evaluation import Evaluation
from .space import Space

_RETRY_DISTANCE = 1e-11  # in scaled units: a point this close to a failed one counts as a retry of it


def is_worth_repeating(point: Evaluation, evaluations: Iterable[Evaluation]) -> bool:
    """Whether to replicate `point`. Once replications show a deterministic function, only for an apparent outlier."""
    seen: dict[bytes, list[Evaluation]] = {}
    for each in evaluations:
        if not each.failed:
            seen.setdefault(_what_was_read(each), []).append(each)
    repeated = [{(each.f, each.max_constraint) for each in group} for group in seen.values() if len(group) > 1]
    if not repeated or any(len(values) > 1 for values in repeated):
        return True
    if len(seen.pop(_what_was_read(point), ())) > 1:
        return False
    others = [group[0].f for group in seen.values() if group[0].feasible]
    return not others or bool(min(others) - point.f > np.median(others) - min(others))


def recall(known: list[Evaluation], scales: Floats, points: Floats) -> list[Evaluation | None]:
    """Return for each point a `known` evaluation that passed the same arguments to the function, or None."""
    lower, upper = np.stack([_corners(old) for old in known], axis=1)
    reach = np.outer([_RETRY_DISTANCE * old.failed for old in known], scales)
    matches = (((lower - reach <= x) & (x <= upper + reach)).all(axis=1) for x in points)
    return [replace(known[same.argmax()], x=x) if same.any() else None for x, same in zip(points, matches, strict=True)]


def among(known: list[Evaluation], points: Floats) -> Mask:
    """Return a mask of the points that would pass the same arguments to the function as a `known` evaluation."""
    lower, upper = np.reshape([_corners(old) for old in known], (-1, 2, points.shape[1])).swapaxes(0, 1)
    found: Mask = np.any(np.all((lower <= points[:, None]) & (points[:, None] <= upper), axis=2), axis=1)
    return found


def movable(point: Evaluation, space: Space) -> Mask:
    """Return a mask of the continuous variables for which any change alters the function's arguments."""
    lower, upper = _corners(point)
    seen: Mask = space.continuous & (lower == upper)
    return seen


def _corners(point: Evaluation) -> Floats:
    corners = np.array([point.x, point.x]) if point.cell is None else point.cell
    return corners if point.inactive is None else np.where(point.inactive, [[-np.inf], [np.inf]], corners)


def _what_was_read(point: Evaluation) -> bytes:
    return _corners(point).tobytes()
