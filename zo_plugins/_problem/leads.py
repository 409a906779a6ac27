"""Chooses the earlier points to evaluate again after the user's function has changed."""

from collections.abc import Sequence

import numpy as np

from .._backend import TINY, Floats
from .._kernels.pareto import dominated, spread_out
from .evaluation import Evaluation

_APART = 0.1  # least separation in some variable, as a fraction of the points' range in it
_RUNNERS_UP = 3


def leads(evaluations: Sequence[Evaluation], start: Floats) -> list[Floats]:
    """Return the best few points well apart from `start` and each other; with several objectives, from the front."""
    points = sorted(evaluations, key=lambda point: point.rank)
    count = _RUNNERS_UP
    if points and points[0].objectives is not None and (feasible := [point for point in points if point.feasible]):
        values = np.array([point.objective_values for point in feasible])
        count = 2 * values.shape[1] + 1
        front = np.flatnonzero(~dominated(values, values))
        points = [feasible[i] for i in front[spread_out(values[front], 2 * count)]]
    chosen, spread = [start], np.ptp([start, *(point.x for point in evaluations)], axis=0) + TINY
    for point in points:
        if len(chosen) <= count and (np.abs(np.array(chosen) - point.x) / spread).max(axis=1).min() > _APART:
            chosen.append(point.x)
    return chosen[1:]
