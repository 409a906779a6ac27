"""The surrogate search: its parts against independent truths, and the whole through each front end."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.spatial
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from phases import bowl, drive
from support import StrictBackend, to_host
from zo_plugins import IndexedConstraints, Solver, minimize
from zo_plugins._kernels import gaussian_process
from zo_plugins._kernels.gaussian_process import Kernel, Process, loss_and_gradient
from zo_plugins._methods.common.features import Encoder
from zo_plugins._methods.surrogate.acquisition import log_improvement
from zo_plugins._methods.surrogate.observations import CAPACITY
from zo_plugins._methods.surrogate.warping import constraint_warps
from zo_plugins._problem.space import Space

CUBE = {"x0": [0.1] * 3, "bounds": [(0, 1)] * 3, "method": "surrogate", "seed": 0}


def test_the_process_agrees_with_scikit_learn():
    rng, lengths = np.random.default_rng(0), np.array([0.3, 0.8])
    known, targets, asked = rng.random((12, 2)), rng.normal(size=(12, 3)), rng.random((5, 2))
    process = Process.of(Kernel(np.log([*lengths, 0.4, 0.02]), np.arange(2)), known, targets)
    truth = GaussianProcessRegressor(Matern(1.0, nu=2.5) + 0.4 * DotProduct(0.0), alpha=0.02, optimizer=None)
    means, spreads = truth.fit(known / lengths, targets - process.means).predict(asked / lengths, return_std=True)
    found = process.predict(asked)
    assert found[0] == pytest.approx(means + process.means)
    assert found[1] == pytest.approx(spreads[:, 0] ** 2)
    believed = process.believing(asked[:2]).predict(asked)
    assert believed[0] == pytest.approx(found[0])
    assert (believed[1][:2] < 0.02).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_slope_of_the_loss_is_its_derivative(seed):
    rng, variables = np.random.default_rng(seed), np.array([0, 1, 1, 2])
    features, targets, logs = rng.random((15, 4)), rng.normal(size=(15, 2)), rng.normal(-1, 0.5, 5)

    def loss(logs):
        return loss_and_gradient(Kernel(logs, variables), features, targets, 0.7)

    assert loss(logs)[1] == pytest.approx(scipy.optimize.approx_fprime(logs, lambda v: loss(v)[0], 1e-6), abs=1e-3)


@pytest.mark.parametrize("z", [3.0, 0.2, -0.9, -1.1, -6.0, -30.0])
def test_log_expected_improvement_is_its_integral(z):
    scaled = scipy.integrate.quad(lambda t: t * np.exp(z * t - t * t / 2), 0, 20, points=[0.1, 3])[0]
    assert log_improvement(np.array([z])) == pytest.approx([np.log(scaled) + scipy.stats.norm.logpdf(z)])


@given(st.lists(st.floats(-1e9, 1e9).filter(lambda v: v == 0 or abs(v) > 1e-9), min_size=2, max_size=12))
def test_every_warp_keeps_the_order_and_the_limit(values):
    values = np.sort(values)[:, None]
    warps, _ = constraint_warps(values)
    assert (np.diff(warps, axis=1) >= 0).all()
    assert (np.sign(warps) == np.sign(values)).all()


def test_the_conditions_of_a_tree_are_learned():
    """A kind, a number of layers for kind 1, and a width for each of the second and third layers."""
    space = Space.build([0, 1, 0, 0], [2, 3, 1, 1], step=[1, 1, 0, 0], categorical=[True, False, False, False])
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(3, size=120), rng.integers(1, 4, size=120), rng.random((120, 2))]
    other = x[:, 0] != 1
    unread = np.c_[np.zeros(120, bool), other, other | (x[:, 1] < 2), other | (x[:, 1] < 3)]
    assert np.array_equal(Encoder.learn(space, x[:60], unread[:60]).inactive(x[60:]), unread[60:])


def test_each_front_end_comes_near_the_optimum(front_end):
    result = front_end(bowl, [0.1] * 3, [(0, 1)] * 3, 33, method="surrogate")
    assert (result.feasible, result.method, result.names[0]) == (True, "surrogate", "c[0]")
    assert result.fun == pytest.approx(0.18, abs=0.01)


ANGLES = np.linspace(0, 2 * np.pi, 100_000)


def tangents(x, idx):
    return x[0] * np.cos(ANGLES[idx]) + x[1] * np.sin(ANGLES[idx]) - 1


@pytest.mark.parametrize("form", [lambda x: tangents(x, slice(None)), IndexedConstraints(tangents, len(ANGLES))])
def test_a_hundred_thousand_rows(form):
    settings = {"bounds": [(-3, 3)] * 2, "constraints": form, "method": "surrogate", "max_evals": 40, "seed": 0}
    result = minimize(lambda x: -x.sum(), [2, -2], **settings)
    assert result.feasible
    assert np.hypot(*result.x) < 1 + 1e-6
    assert result.fun < -0.95 * 2**0.5


def test_no_long_vector_reaches_the_host():
    backend, rows = StrictBackend(), np.random.default_rng(0).normal(size=(20_000, 3))
    solver = Solver(**CUBE, backend=backend)
    drive(solver, 15, lambda x: (-x.sum(), backend.asarray(rows @ to_host(x) - 3)))
    assert backend.largest_transfer <= 2000
    assert solver.result().feasible


def test_a_failing_region_is_learned():
    solver = Solver(**CUBE)
    points = drive(solver, 25, lambda x: (np.nan if x[0] > 0.5 else np.sum((x - 0.8) ** 2), []))
    assert solver.result().fun < 0.09 + 0.05
    assert np.mean(points[8:, 0] > 0.6) < 0.25


def test_sixteen_workers_get_distinct_and_useful_points():
    solver, rounds = Solver(**CUBE | {"seed": 1}), []
    for _ in range(2):
        rounds.append(np.array([solver.ask() for _ in range(16)]))
        for x in rounds[-1]:
            solver.tell(x, *bowl(x))
        assert np.sum(scipy.spatial.distance.pdist(rounds[-1]) < 1e-3) <= 1
    gaps = [np.median([abs(bowl(x)[0] - 0.18) for x in points]) for points in rounds]
    assert gaps[-1] < gaps[0] / 3
    assert solver.result().fun < 0.19


def test_a_pending_point_is_not_proposed_again_after_another_result():
    solver = Solver(**CUBE)
    drive(solver, 10)
    waiting = solver.ask()
    solver.tell([0.05, 0.9, 0.05], *bowl(np.array([0.05, 0.9, 0.05])))
    assert np.abs(solver.ask() - waiting).max() > 0.01


@pytest.mark.slow
def test_under_noise_the_model_chooses_a_better_answer_than_luck():
    chosen, lucky = [], []
    for seed in range(2):
        rng, solver, seen = np.random.default_rng(seed), Solver(**CUBE | {"seed": seed}), []
        for _ in range(50):
            x = solver.ask()
            seen.append((bowl(x)[0] + 0.02 * rng.normal(), bowl(x)[1] + 0.05 * rng.normal(size=3), x))
            solver.tell(x, *seen[-1][:2])
        result, listed = solver.result(), solver.result().shortlist(3)
        chosen.append(result.feasible and bowl(result.x)[1].max() <= 0 and bowl(result.x)[0] < 0.3)
        lucky.append(
            bowl(min((each for each in seen if each[1].max() <= 0), key=lambda each: each[0])[2])[1].max() <= 0
        )
        assert (len(listed), *listed[0]["x"]) == (3, *result.x)
        assert [each["fun"] for each in listed] == pytest.approx([bowl(each["x"])[0] for each in listed], abs=0.04)
        assert all(0 < each["chance_feasible"] <= 1 for each in listed)
    assert sum(chosen) >= max(2, sum(lucky))


def test_a_restored_search_goes_on_exactly():
    unbroken, solver = Solver(**CUBE), Solver(**CUBE)
    for _ in range(5):
        solver = Solver.from_state_dict(solver.state_dict())
        assert np.array_equal(solver.ask(), unbroken.ask())
        solver = Solver.from_state_dict(solver.state_dict())
        assert np.array_equal(drive(solver, 3), drive(unbroken, 3))


def test_a_long_history_is_thinned():
    solver = Solver(**CUBE)
    for x in np.random.default_rng(0).random((400, 3)):
        solver.tell(x, *bowl(x))
    drive(solver, 8)
    assert len(solver._session.saved().search.state.log.method.search.data.x) == CAPACITY
    assert solver.result().fun < 0.185


def test_a_small_lattice_is_used_up_without_repeats():
    result = minimize(lambda x: np.sum((x - 1) ** 2), [0, 0], bounds=[(0, 2)] * 2, integrality=True, method="surrogate")
    assert (result.fun, result.nfev) == (0, 9)


@pytest.mark.parametrize("value", [0.0, 1e-300, 1e99])
def test_a_constant_function(value):
    assert minimize(lambda x: (value, [-value, 0.0]), max_evals=12, **CUBE).fun == value


def test_a_kernel_that_will_not_factor_ends_nothing(monkeypatch):
    monkeypatch.setattr(gaussian_process.lapack, "dpotrf", lambda matrix, lower: (matrix * np.nan, 1))
    assert minimize(bowl, max_evals=15, **CUBE).nfev == 15


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x0": np.zeros(51), "bounds": [(0, 1)] * 51}, "at most 50 variables"),
        ({"x0": [0, 0], "bounds": [(0, 1), (0, None)]}, "variable 1 lacks"),
        ({"x0": [0], "bounds": [(0, 1)], "options": {"beta": 1}}, "has no options"),
    ],
)
def test_what_it_cannot_take_is_refused_at_once(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(pytest.fail, method="surrogate", **arguments)


def test_bounds_that_leave_one_point():
    assert minimize(np.sum, [1, 1], bounds=[(1, 1)] * 2, method="surrogate").nfev == 1
