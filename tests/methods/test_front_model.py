"""The local model of the front search, and the step on it, against closed forms."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, linprog

from zo_plugins._methods.local_model.processes import LocalModel, processes
from zo_plugins._methods.local_model.subproblem import ModelSubproblem, Scalarization

BOX = np.full(2, -0.5), np.full(2, 0.5)


def fitted(function, count=30, noise=0.0):
    """A model of two objectives and any constraints, from points around the origin."""
    rng = np.random.default_rng(0)
    z = np.r_[np.zeros((1, 2)), rng.uniform(-0.5, 0.5, (count - 1, 2))]
    table = np.array([function(point) for point in z])
    table += noise * rng.normal(size=table.shape)
    return LocalModel(processes(z, np.zeros(2), 1e-3, inexact=noise > 0), z[0], table, 2), z


def curved(z):
    return np.array([np.sin(z[0]) + z[1] ** 2, np.exp(z[1] - z[0]), z @ z - 0.1])


def test_the_model_interpolates_and_predicts_a_smooth_function():
    model, z = fitted(curved)
    assert np.array([model.predict(point).means for point in z]) == pytest.approx(np.array([*map(curved, z)]), abs=1e-4)
    assert model.predict(np.array([0.12, -0.21])).means == pytest.approx(curved(np.array([0.12, -0.21])), abs=1e-3)


def test_its_gradients_are_those_of_its_mean_and_its_spread():
    model, at = fitted(curved, count=8)[0], np.array([0.2, 0.1])
    found = model.predict(at)
    assert found.mean_gradients == pytest.approx(approx_fprime(at, lambda z: model.predict(z).means, 1e-5), abs=1e-3)
    assert found.spread_gradients == pytest.approx(
        approx_fprime(at, lambda z: model.predict(z).spreads, 1e-5), abs=1e-3
    )


def test_its_spread_grows_away_from_the_points():
    model, z = fitted(curved, count=10)
    assert (model.predict(np.full(2, 2.0)).spreads > 10 * model.predict(z[3]).spreads).all()


def test_it_smooths_noise():
    model, z = fitted(lambda z: np.array([z[0], z[1], z.sum()]), count=60, noise=0.03)
    errors = [model.predict(point).means - [*point, point.sum()] for point in z]
    assert np.sqrt(np.mean(np.square(errors))) < 0.02


def step_problem(function, level=(0.0, 0.0)):
    return ModelSubproblem(fitted(function)[0], Scalarization(np.eye(2), np.array(level)), np.zeros(1), np.zeros(1), 2)


def test_a_step_on_linear_functions_is_the_linear_programs():
    step = step_problem(lambda z: np.array([z[0], z[1], -0.3 - z[0] - 2 * z[1]]), level=(0.1, 0.0))
    matrix = [[1, 0, -1], [0, 1, -1], [-1, -2, 0]]
    truth = linprog([0, 0, 1], matrix, [0.1, 0, 0.3], bounds=[(-0.5, 0.5)] * 2 + [(None, None)]).x
    found = step.solve(np.zeros(2), *BOX)
    assert found.z == pytest.approx(truth[:2], abs=1e-4)
    assert found.excess == 0


def test_a_step_ends_on_a_curved_limit():
    found = step_problem(lambda z: np.array([z[0], z[1], z @ z - 0.08])).solve(np.zeros(2), *BOX)
    assert found.z == pytest.approx([-0.2, -0.2], abs=1e-3)


def test_a_step_that_cannot_meet_a_limit_says_by_how_far():
    found = step_problem(lambda z: np.array([z[0], z[1], 0.8 - z[0]])).solve(np.zeros(2), *BOX)
    assert (found.z[0], found.excess) == pytest.approx((0.5, 0.3), abs=1e-3)


def test_a_rounded_step_solves_for_the_other_variables_again():
    step = step_problem(lambda z: np.array([z[0], z[1], -0.3 - z[0] - z[1]]))
    found = step.rounded([np.array([0.0, -0.15])], *BOX, np.array([True, False]))
    assert found.z[0] == 0
    assert found.values.max() == pytest.approx(0, abs=1e-4)
    assert found.z[1] >= -0.3
