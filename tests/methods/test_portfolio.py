"""The global layer: the surrogate search, and the bowl under the ripples."""

import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from support import evaluation
from zo_plugins._methods.portfolio.quadratic_trend import SeparableQuadratic
from zo_plugins._methods.surrogate.gaussian_process import Features, GaussianProcess
from zo_plugins._methods.surrogate.search import SurrogateSearch, expected_improvement
from zo_plugins._problem.space import Space

SQUARE, ONES = Space.build([0, 0], [1, 1]), np.ones(2)


def test_the_gaussian_process_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    known, targets, asked = rng.random((12, 2)), rng.normal(size=12), rng.random((5, 2))
    truth = GaussianProcessRegressor(Matern([0.3, 0.8], nu=2.5), alpha=0.02 + 1e-6, optimizer=None).fit(known, targets)
    process = GaussianProcess(Features.of(SQUARE, known, ONES), targets, np.log([0.3, 0.8, 0.02]))
    found = process.predict(Features.of(SQUARE, asked, ONES))
    assert np.array(found) == pytest.approx(np.array(truth.predict(asked, return_std=True)))


def test_expected_improvement_is_its_integral():
    truth = scipy.integrate.quad(lambda y: (1 - y) * scipy.stats.norm.pdf(y, 1.5, 2), -30, 1)[0]
    assert expected_improvement(1.0, np.array([1.5]), np.array([2.0])) == pytest.approx([truth])


def test_the_surrogate_search_comes_nearer_to_a_minimum_than_random_points():
    nearest = []
    for seed in range(6):
        search, rng = SurrogateSearch.begin(2), np.random.default_rng(seed)
        for _ in range(20):
            x = search.propose(SQUARE, ONES, rng)[0]
            search.remember(evaluation(x, np.hypot(*(x - [0.7, 0.2]))), ONES)
        nearest.append(search.values[:, 1].min())
    assert np.mean(nearest) < 0.5 / (2 * 20**0.5)  # half of the mean distance to the nearest of 20 random points


def test_the_trend_finds_the_bottom_under_ripples():
    points = np.random.default_rng(0).random((400, 2))
    samples = [evaluation(x, np.sum([1, 3] * (x - [0.7, 0.2]) ** 2 + 0.05 * np.sin(60 * x))) for x in points]
    trend = SeparableQuadratic.begin(np.zeros(2), ONES).including(samples[:100]).including(samples[100:])
    assert trend.minimum(SQUARE, np.zeros(2)) == pytest.approx([0.7, 0.2], abs=0.04)
