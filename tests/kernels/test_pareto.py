"""Dominance, volumes and slopes of fronts, against counting on a grid and closed forms."""

from itertools import product

import numpy as np
import pytest

from zo_plugins._kernels.pareto import BoxDecomposition, additive_epsilon, dominated, spread_out
from zo_plugins._results.rates import rates_along


def random_front(rng, k):
    values = rng.integers(0, 6, (12, k)).astype(float)  # with many ties
    return np.unique(values[~dominated(values, values)], axis=0)


@pytest.mark.parametrize(("k", "seed"), list(product([2, 3, 4], range(5))))
def test_the_volume_that_a_point_adds_is_the_count_of_its_cells(k, seed):
    rng = np.random.default_rng([k, seed])
    front, points = random_front(rng, k), rng.integers(0, 6, (20, k)).astype(float)
    cells = np.array(list(product(np.arange(5) + 0.5, repeat=k)))
    open_cells = cells[~dominated(cells, front)]
    counts = [(open_cells > point).all(axis=1).sum() for point in points]
    gains = BoxDecomposition.of(front, np.full(k, 5.0)).expected_gain(points, 0 * points)
    assert gains == pytest.approx(counts, abs=1e-3)
    assert ((additive_epsilon(points, front) > 0) == [not (front <= point).all(axis=1).any() for point in points]).all()


def test_a_spread_begins_with_the_ends_and_halves_the_gaps():
    line = np.linspace(0, 1, 101)
    assert spread_out(np.c_[line, 1e6 * (1 - line)], 5).tolist()[:3] == [0, 100, 50]


@pytest.mark.parametrize("k", [2, 3, 4])
def test_rates_on_an_ellipsoid(k):
    points = np.abs(np.random.default_rng(k).standard_normal((40 * k**2, k)))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    units, inner = 100.0 ** np.arange(k), (points > 0.25).all(axis=1)
    exact = -(points / units)[:, None, :] / (points / units)[:, :, None]
    found = rates_along(points * units)
    assert found[inner, 0, 1:] == pytest.approx(exact[inner, 0, 1:], rel=0.1)


def test_a_rate_is_not_taken_across_a_break_and_not_made_up():
    x = np.r_[np.linspace(0, 0.2, 9), np.linspace(0.8, 1, 9)]
    assert rates_along(np.c_[x, np.where(x < 0.5, 5 - x, 4 - 3 * x)])[:, 0, 1] == pytest.approx(
        np.where(x < 0.5, -1, -1 / 3), rel=0.02
    )
    assert np.isnan(rates_along(np.array([[1.0, 2.0]]))[0, 0, 1])


def test_rates_on_a_curve_whose_slope_spans_decades():
    x = np.geomspace(0.03, 30, 25)
    ratios = rates_along(np.c_[x, 1 / x])[:, 0, 1] / -(x**2)
    assert (ratios > 0).all()
    assert np.abs(np.log(ratios[[0, 1, 2, -3, -2, -1]])).max() < np.log(2)
