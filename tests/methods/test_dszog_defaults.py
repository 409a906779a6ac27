"""DSZOG and ADSZOG with no options, against closed forms and planted optima."""

import numpy as np
import pytest

import problems
from phases import bowl
from zo_plugins import FiniteSum, IndexedConstraints, minimize

BOX = [(0, 1)] * 3
both_methods = pytest.mark.parametrize("method", ["dszog", "adszog"])


def lines(x):
    """`bowl`, for a line of x for each point."""
    return np.sum((x - 0.8) ** 2, axis=1), x[:, :2] @ np.ones((2, 1)) - 1


@both_methods
def test_they_end_feasible_at_the_optimum_with_its_price(method):
    result = minimize(lines, [0.2] * 3, bounds=BOX, method=method, vectorized=True, seed=0)
    assert result.success
    assert result.x[0] + result.x[1] <= 1
    assert result.fun == pytest.approx(0.18, rel=1e-3)
    assert result.multipliers == pytest.approx([0.6], rel=1e-2)


def test_the_units_do_not_change_the_path():
    units, rows = np.array([1e-5, 1.0, 1e4]), np.array([1e-6, 1e7])

    def limits(x):
        return np.c_[x[:, 0] + x[:, 1] - 1, x[:, 2] - 0.7]

    settings = {"method": "adszog", "vectorized": True, "seed": 0, "max_evals": 200}
    plain = minimize(lambda x: (lines(x)[0], limits(x)), [0.2] * 3, bounds=BOX, **settings)
    odd = minimize(
        lambda x: (1e9 * lines(x / units)[0], rows * limits(x / units)),
        0.2 * units,
        bounds=np.c_[0 * units, units],
        **settings,
    )
    assert odd.x_last / units == pytest.approx(plain.x_last, abs=1e-4)


def test_through_ask_and_tell(front_end):
    result = front_end(bowl, [0.2] * 3, BOX, 500, method="adszog")
    assert result.feasible
    assert result.fun == pytest.approx(0.18, rel=0.05)


def test_it_finds_the_few_indexed_rows_that_bind_and_proves_the_rest():
    m = 200_000
    problem, objective = problems.planted(4, m)
    rows = IndexedConstraints(lambda x, idx: np.array([problem.rows(line, idx) for line in x]), m)
    result = minimize(
        lambda x: np.array([objective(line) for line in x]),
        problem.start,
        constraints=rows,
        bounds=problem.bounds,
        method="adszog",
        vectorized=True,
        seed=0,
    )
    assert result.success
    assert problem.evaluate(result.x)[1].max() <= 0
    assert problem.gap(result.x) < 0.01
    assert result.ncev < 30 * m
    assert set(result.active) == set(np.flatnonzero(problem.evaluate(result.x)[1] > -0.005))


def test_a_conflict_is_no_success():
    result = minimize(
        lambda x: (x[:, 0], np.c_[1 - x[:, 1], x[:, 1]]),
        [0.5, 0.2],
        bounds=BOX[:2],
        method="adszog",
        vectorized=True,
        seed=0,
    )
    assert not result.feasible
    assert result.status.name == "STALLED"
    assert sorted(result.active) == [0, 1]


def test_a_sampled_objective_ends_at_a_point_checked_on_all_the_data():
    data = np.random.default_rng(0).normal(1.0, 0.3, 5000)
    loss = FiniteSum(lambda x, idx: (x[:, :1] - data[idx]) ** 2 + (x[:, 1:] - data[idx]) ** 2, len(data))
    settings = {"method": "adszog", "vectorized": True, "seed": 0, "max_evals": 2000}
    result = minimize(loss, [0.0, 0.0], constraints=lambda x: x.sum(axis=1) - 1, **settings)
    assert result.feasible
    assert result.x == pytest.approx([0.5, 0.5], abs=0.03)
    assert result.fun == pytest.approx(loss.loss(result.x[None], np.arange(5000)).mean())


def test_a_run_that_is_stopped_while_outside_has_a_good_answer():
    result = minimize(lines, [0.2] * 3, bounds=BOX, method="adszog", vectorized=True, seed=0, max_evals=220)
    assert result.x_last[:2].sum() > 1 >= result.x[:2].sum()
    assert result.fun == pytest.approx(0.18, rel=0.1)


@pytest.mark.parametrize("start", [[1e-6, 1.0], [3.0, 1e-4]])
def test_a_start_near_zero_does_not_freeze_a_variable(start):
    result = minimize(lambda x: np.sum((x - 1) ** 2, axis=1), start, method="adszog", vectorized=True, seed=0)
    assert result.success
    assert result.x == pytest.approx([1, 1], abs=1e-3)


def test_a_corner_of_the_bounds_is_a_success():
    result = minimize(np.sum, [0.5], bounds=[(0, 1)], method="adszog", seed=0)
    assert (result.success, result.fun) == (True, 0)


def test_a_lattice_that_is_used_up_is_a_success():
    values, weights = np.array([10, 13, 7, 8, 15, 4]), np.array([5, 7, 4, 4, 9, 1])
    settings = {"bounds": [(0, 1)] * 6, "integrality": True, "method": "adszog", "seed": 0}
    result = minimize(lambda x: (-values @ x, weights @ x - 15), [0] * 6, **settings)
    assert (result.success, result.fun) == (True, -29)


def test_the_only_pass_goes_to_the_start_if_the_end_is_outside():
    rows = IndexedConstraints(lambda x, idx: np.full(len(idx), 1 - x[0]), 10_000)
    result = minimize(np.sum, [2.0], constraints=rows, options={"beta": 10}, max_constraint_evals=60_000, seed=0)
    assert result.feasible
    assert result.x_last[0] < 1


def test_a_standstill_in_a_narrow_valley_is_no_success():
    def valley(x):
        return 1e6 * (x[:, 0] - x[:, 1]) ** 2 + (x.sum(axis=1) - 2) ** 2

    result = minimize(valley, [-2, -1], bounds=[(-5, 5)] * 2, method="adszog", vectorized=True, seed=0, max_evals=1500)
    assert result.fun > 1
    assert not result.success
