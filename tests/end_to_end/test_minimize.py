"""The SciPy-style front end: its argument forms, its result, and bad input."""

import logging
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from phases import bowl
from support import Recorded
from zo_plugins import FiniteSum, IndexedConstraints, equality, minimize, scipy_method


def distance(x):
    return np.sum((x - 2) ** 2, axis=-1)


FORMS = {
    "function": (lambda x: x[0] + x[1] - 2, 2),
    "list result": (lambda x: [x[0] + x[1] - 2, -9], 2),
    "mapping": (lambda x: {"sum": np.array([[x[0] + x[1] - 2]]), "other": -1}, 2),
    "ineq": ({"type": "ineq", "fun": lambda x, top: top - x[0] - x[1], "args": (2,)}, 2),
    "eq": ({"type": "eq", "fun": lambda x: 2 - x[0] - x[1]}, -2),
    "linear": (LinearConstraint([[1, 1], [1, 0]], [-5, -np.inf], [2, np.inf]), 2),
    "sparse": (LinearConstraint(scipy.sparse.csr_array([[1.0, 1.0]]), ub=2), 2),
    "lower side": (NonlinearConstraint(lambda x: -x[0] - x[1], -2, 7), -2),
    "equal sides": (NonlinearConstraint(np.sum, 2, 2), 2),
    "equality": (lambda x: equality(x[0] + x[1] - 2, 1e-8), 2),
    "indexed": (IndexedConstraints(lambda x, idx: x[0] + x[1] - 2 - idx, 50), 2),
    "list": ([lambda x: x.sum() - 2, LinearConstraint([1, 0], -9, 9)], 2),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_constraint_form_gives_the_closed_form_answer(form):
    constraints, multiplier = FORMS[form]
    result = minimize(distance, [0, 0], constraints=constraints, seed=0)
    assert result.success
    assert result.x == pytest.approx([1, 1], abs=1e-5)
    assert result.active.tolist() == [0]
    assert result.multipliers == pytest.approx([multiplier], rel=1e-4)


def test_indices_follow_the_users_order_across_mixed_forms():
    constraints = [
        IndexedConstraints(lambda x, idx: x[0] - 1 - np.abs(idx - 7), 10),
        LinearConstraint(np.eye(3), [-9, 3, -9], 9),
        IndexedConstraints(lambda x, idx: x[2] - np.abs(idx - 2), 5),
    ]
    result = minimize(distance, [0, 0, 0], constraints=constraints, seed=0)
    found = dict(zip(result.names, zip(result.active, result.multipliers.round(3), strict=True), strict=True))
    assert found == {"c0[7]": (7, 2), "c1[1]": (11, -2), "c2[2]": (15, 4)}


def test_one_variable_without_constraints():
    result = minimize(lambda x: (x[0] - 3) ** 2, 0.0, seed=0)
    assert result.success
    assert result.x == pytest.approx([3], abs=1e-6)
    assert (result.maxcv, result.ncev, len(result.active)) == (0, 0, 0)


def test_fixed_variables_stay_fixed():
    assert minimize(distance, [0, 5], bounds=[(None, 1), (5, 5)], seed=0).x == pytest.approx([1, 5])
    assert minimize(distance, [1, 1], bounds=Bounds(1, 1), seed=0).nfev == 3  # two repeats rule out noise


def test_prices_match_the_duals_of_an_lp():
    rng = np.random.default_rng(0)
    cost, matrix = rng.normal(size=6), rng.normal(size=(300, 6)) * 10 ** rng.uniform(-3, 3, (300, 1))
    limits = np.linalg.norm(matrix, axis=1) * rng.uniform(1, 2, 300)
    truth = scipy.optimize.linprog(cost, matrix, limits, bounds=(None, None))
    result = minimize(lambda x: (cost @ x, {"stress": (matrix @ x - limits).reshape(10, 30)}), np.zeros(6), seed=0)
    table = pd.DataFrame(result.table())
    assert sorted(table["index"]) == np.flatnonzero(truth.ineqlin.marginals).tolist()
    assert table.price.to_numpy() == pytest.approx(truth.ineqlin.marginals[table["index"]], rel=1e-3)
    assert table.weight.sum() == pytest.approx(1)
    assert "stress[{}, {}]".format(*divmod(result.active[0], 30)) in str(result)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_vectorized_functions_get_all_probes_in_one_call():
    recorded = Recorded(distance)
    constraints = [lambda x: {"sum": x.sum(axis=1) - 6}, LinearConstraint(np.eye(6), -5, 5)]
    result = minimize(recorded, np.zeros(6), constraints=constraints, bounds=Bounds(-9, 9), vectorized=True, seed=0)
    assert result.x == pytest.approx(np.ones(6), abs=1e-6)
    assert (6, 6) in [points.shape for points in recorded.points]
    assert sum(map(len, recorded.points)) == result.nfev


def test_finite_sum_with_the_default_method_uses_all_the_data():
    data = np.random.default_rng(0).normal(size=500)
    result = minimize(FiniteSum(lambda x, idx: (x[0] - data[idx]) ** 2, 500), [3.0], seed=0)
    assert (result.x[0], result.fun) == pytest.approx((data.mean(), data.var()), abs=1e-6)


def test_functions_may_overwrite_their_argument_and_reuse_their_output():
    buffer = np.zeros(3)

    def careless(x):
        f, buffer[:] = bowl(x)
        x[:] = np.nan
        return f, buffer

    assert minimize(careless, [0.1] * 3, seed=0).x == pytest.approx([0.5, 0.5, 0.8], abs=1e-6)


def test_scipy_method():
    seen = []
    result = scipy.optimize.minimize(
        lambda x, centre: np.sum((x - centre) ** 2),
        [0, 0],
        args=(2,),
        method=scipy_method,
        bounds=[(None, 0.5), (0, 9)],
        constraints=[{"type": "ineq", "fun": lambda x: 2 - x.sum()}],
        options={"seed": 0},
        callback=seen.append,
        tol=1e-8,
    )
    assert result.success
    assert result.x == pytest.approx([0.5, 1.5], abs=1e-6)
    assert seen[-1].shape == (2,)
    limited = scipy.optimize.minimize(scipy.optimize.rosen, [-1, 1], method=scipy_method, options={"maxiter": 3})
    assert (limited.nit, limited.status, limited.success) == (3, 1, False)


def test_callback_can_stop_the_run():
    def callback(intermediate_result):
        if intermediate_result.nit == 3:
            raise StopIteration

    result = minimize(scipy.optimize.rosen, [-1, 1], callback=callback)
    assert (result.nit, result.status, result.success) == (3, 99, False)


@pytest.mark.parametrize("budget", [1, 2, 7, 20])
def test_budgets_are_kept_exactly(budget):
    recorded = Recorded(bowl)
    assert minimize(recorded, [0.1] * 3, max_evals=budget, restarts=True).nfev == len(recorded.points) == budget
    assert minimize(bowl, [0.1] * 3, max_constraint_evals=3 * budget + 1, restarts=True).ncev == 3 * budget


def test_it_is_silent_unless_asked(capsys, caplog):
    with caplog.at_level(logging.INFO, "zo_plugins"):
        minimize(bowl, [0.1] * 3)
    assert capsys.readouterr() == ("", "")
    assert "Converged" in caplog.text
    minimize(bowl, [0.1] * 3, progress=True)
    assert "best=0.18, violation=0, queries=" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [KeyboardInterrupt, RuntimeError])
def test_an_exception_carries_the_result_so_far(kind):
    def fragile(x):
        if len(recorded.points) > 12:
            raise kind
        return bowl(x)

    recorded = Recorded(fragile)
    with pytest.raises(kind) as caught:
        minimize(recorded, [0.1] * 3, seed=0)
    values = [bowl(x)[0] for x in recorded.points[:12] if bowl(x)[1].max() <= 0]
    assert (caught.value.result.nfev, caught.value.result.fun) == (12, min(values))


def test_catch_covers_the_users_errors_but_not_our_checks():
    def crashing(x):
        if x[2] > 0.85:
            raise ValueError("no mesh")
        return bowl(x)

    assert minimize(crashing, [0.1, 0.1, 0.9], bounds=[(0, 1)] * 3, catch=ValueError, seed=0).fun == pytest.approx(0.18)
    with pytest.raises(ValueError, match="one number"):
        minimize(lambda x: x, [0, 0], catch=ValueError)


BAD = [
    ({"bounds": [(0, 1), (3, 2)]}, "variable 1 are crossed"),
    ({"bounds": [(0, 1)]}, "each of the 2 variables"),
    ({"bounds": [(0, np.nan), (0, 1)]}, "not numbers"),
    ({"x0": [0, np.inf]}, r"x0\[1\] is inf"),
    ({"x0": [[0, 0]]}, "shape"),
    ({"x0": []}, "non-empty"),
    ({"method": "slsqp"}, "Unknown method 'slsqp'"),
    ({"options": {"eta": 1, "beta": 1}}, "Did you mean"),
    ({"options": {"lambda": 1}}, "Did you mean 'lam'"),
    ({"options": {"q": 2.5}}, "whole number"),
    ({"options": {"beta": -1}}, "positive"),
    ({"options": {"a": 2}}, r"\(0, 1\]"),
    ({"options": {"beta": 1}, "method": "proxlinear"}, "no options"),
    ({"max_evals": 0}, "max_evals"),
    ({"tol": -1}, "tol"),
    ({"seed": -1}, "seed"),
    ({"backend": "jax"}, "Unknown backend"),
    ({"integrality": [1, 0, 1]}, "integrality has shape"),
    ({"integrality": True, "bounds": [(0, 1), (0.2, 0.8)], "x0": [0, 0.5]}, "no integer"),
    ({"constraints": [3]}, "A constraint must be"),
    ({"constraints": {"type": "less", "fun": sum}}, "'eq' or 'ineq'"),
    ({"constraints": LinearConstraint([[1, 2, 3]], 0, 1)}, "3 columns"),
    ({"constraints": NonlinearConstraint(sum, 1, 0)}, "crossed"),
    ({"catch": ["ValueError"]}, "exception types"),
    ({"executor": 4}, "Executor"),
]


@pytest.mark.parametrize(("arguments", "cause"), BAD)
def test_bad_arguments_are_refused_before_any_evaluation(arguments, cause):
    recorded = Recorded(distance)
    with pytest.raises((ValueError, TypeError), match=cause):
        minimize(recorded, **{"x0": [0, 0], **arguments})
    assert not recorded.points


def test_a_constraint_vector_that_changes_length_is_refused(front_end):
    def growing(x):
        return bowl(x)[0], np.zeros(2 if x[0] == 0.1 else 3)

    with pytest.raises(ValueError, match="changed length between evaluations, from 2 to 3"):
        front_end(growing, [0.1] * 3, [(0, 1)] * 3, 20)


def test_wrong_returns_are_named():
    with pytest.raises(ValueError, match=r"must return shape \(1,\)"):
        minimize(lambda x: np.sum(x), [0, 0], vectorized=True)
    with pytest.raises(TypeError, match="returned None"):
        minimize(distance, [0, 0], constraints=lambda x: None)
    with pytest.raises(TypeError, match="real number, not None"):
        minimize(lambda x: None, [0, 0])


def test_a_start_outside_the_bounds_is_clipped_with_a_warning():
    recorded = Recorded(distance)
    with pytest.warns(UserWarning, match="clipped"):
        minimize(recorded, [5, -5], bounds=[(0, 1)] * 2)
    assert recorded.points[0].tolist() == [1, 0]
