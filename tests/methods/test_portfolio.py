"""The global layer: the bowl under the ripples, and the choice among searches."""

import numpy as np
import pytest

from support import Recorded, evaluation
from zo_plugins import minimize
from zo_plugins._methods.portfolio.quadratic_trend import SeparableQuadratic
from zo_plugins._problem.space import Space

SQUARE, ONES = Space.build([0, 0], [1, 1]), np.ones(2)


def test_the_trend_finds_the_bottom_under_ripples():
    points = np.random.default_rng(0).random((400, 2))
    samples = [evaluation(x, np.sum([1, 3] * (x - [0.7, 0.2]) ** 2 + 0.05 * np.sin(60 * x))) for x in points]
    trend = SeparableQuadratic.begin(np.zeros(2), ONES).including(samples[:100]).including(samples[100:])
    assert trend.minimum(SQUARE, np.zeros(2)) == pytest.approx([0.7, 0.2], abs=0.04)


def test_a_later_and_worse_search_does_not_replace_the_best():
    """With an integer, no search is given up early. The minima are at x0 = 1 and, worse, at 0."""
    ends = []
    minimize(
        lambda x: x[1] - (x[0] - 0.45) ** 2,
        [0.9, 0],
        constraints=lambda x: -1.0,
        bounds=[(0, 1)] * 2,
        integrality=[0, 1],
        restarts=True,
        max_evals=400,
        seed=0,
        callback=lambda intermediate_result: ends.append(intermediate_result.x_last[0]),
    )
    assert set(ends[5:]) == {1}


def test_a_search_that_cannot_catch_up_is_not_polished():
    worse = np.array([0.2, 0.3])
    recorded = Recorded(lambda x: min(90 * np.sum((x - 0.8) ** 2), 1 + np.sum((x - worse) ** 4)))
    minimize(recorded, [0.85, 0.85], bounds=[(0, 1)] * 2, restarts=True, max_evals=400, seed=0)
    distances = np.linalg.norm(recorded.points - worse, axis=1)
    assert np.count_nonzero(distances < 0.3) > 5
    assert np.count_nonzero(distances < 0.01) < 5
