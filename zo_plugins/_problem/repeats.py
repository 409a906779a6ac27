"""Whether evaluating a point again, with the very same values, could teach anything."""

from collections.abc import Iterable

import numpy as np

from .evaluation import Evaluation


def is_worth_repeating(point: Evaluation, evaluations: Iterable[Evaluation]) -> bool:
    """Not once a repeat has shown that the function is deterministic, unless `point` looks like an outlier."""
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


def _what_was_read(point: Evaluation) -> bytes:
    return (point.x if point.inactive is None else np.where(point.inactive, np.nan, point.x)).tobytes()
