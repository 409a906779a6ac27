"""A report speaks of one point, names what is at fault, and says what happened."""

import numpy as np
import optuna
import pandas as pd
import pytest

import problems
from phases import bowl
from support import FRONT_ENDS, objective_of
from zo_plugins import ZOMinimaxSampler, minimize, set_constraints, study_result


@pytest.mark.parametrize("budget", [3, 500])
def test_the_feasibility_residual_sums_every_violated_row(budget):
    limits = np.linspace(2, 3, 50)
    result = minimize(lambda x: (x @ x, limits - x[0]), [0.2, 0.5], bounds=[(0, 1)] * 2, max_evals=budget, seed=0)
    assert result.kkt is None or result.kkt["feasibility"] == pytest.approx(np.sum((limits - result.x[0]) ** 2))


@pytest.mark.parametrize("budget", range(5, 150, 9))
def test_every_value_is_that_of_the_answer(budget):
    truss = problems.truss()
    result = minimize(truss.evaluate, truss.start, bounds=truss.bounds, max_evals=budget, seed=0)
    f, c = truss.evaluate(result.x)
    assert (result.fun, result.maxcv) == (f, max(c.max(), 0))
    assert result.active_values == pytest.approx(c[result.active], abs=1e-12)


def test_a_tiny_objective_has_no_large_prices():
    for budget in range(4, 30):
        result = minimize(lambda x: (1e-8 * bowl(x)[0], bowl(x)[1]), [0.9] * 3, bounds=[(0, 1)] * 3, max_evals=budget)
        assert np.abs(result.multipliers).max(initial=0) < 1e-6


@pytest.mark.parametrize("front_end", ["minimize", "optuna"])
def test_an_integer_limit_that_blocks_a_gain_binds(front_end):
    def evaluate(n, x):
        return -2.5 * n + (x - 0.3) ** 2, {"count": n - 12}

    def objective(trial):
        f, c = evaluate(trial.suggest_int("n", 0, 20), trial.suggest_float("x", 0, 1))
        set_constraints(trial, c)
        return f

    if front_end == "optuna":
        study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
        study.optimize(objective, n_trials=60)
        result = study_result(study)
    else:
        result = minimize(lambda x: evaluate(*x), [3, 0.9], bounds=[(0, 20), (0, 1)], integrality=[1, 0], seed=0)
    assert (result.success, result.names, result.table()["price"][0]) == (True, ["count"], pytest.approx(-2.5))
    assert "would gain 2.5" in result.message
    assert "equality" not in result.message


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_constraint_that_is_always_nan_is_named(front_end):
    result = FRONT_ENDS[front_end](lambda x: (x[0], {"mass": x[0] - 1, "flutter": np.nan}), [0.5], [(0, 1)], 35)
    assert result.status.name == "FAILING"
    assert "flutter" in result.message
    assert "mass" not in result.message


def test_a_swallowed_exception_is_quoted():
    def unlicensed(x):
        raise RuntimeError("no licence \x1b[2J left")

    result = minimize(unlicensed, [1.0], catch=RuntimeError)
    assert "RuntimeError: no licence" in result.message
    assert "\x1b" not in str(result)


def test_a_kinked_constraint_is_named():
    result = minimize(lambda x: (np.sum((x - 2) ** 2), {"far": x[0] - 9, "worst": x.max() - 1}), [0, 0.5], seed=0)
    assert "kink here ('worst')" in result.message


def test_pruned_trials_have_not_failed():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number % 4 == 1:
            raise optuna.TrialPruned
        return (x - 0.3) ** 2

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, n_trials=20)
    result = study_result(study)
    assert (result.nfail, "failed" in result.message) == (0, False)
    assert "5 of 20 trials were pruned" in result.message


def test_another_samplers_study_is_not_credited_to_a_method():
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective_of(bowl, [(0, 1)] * 3), n_trials=15)
    assert study_result(study).method == "none"
    assert "Another sampler" in study_result(study).message


OPTIMA = {
    "a bowl": lambda x: (np.sum((x - 0.3) ** 2), None),
    "the start": lambda x: (np.sum((x - 0.5) ** 2), None),
    "a corner": lambda x: (x.sum(), None),
    "a limit": bowl,
}


@pytest.mark.parametrize("front_end", ["optuna", "nevergrad"])
@pytest.mark.parametrize("optimum", OPTIMA)
def test_an_optimum_stays_converged_under_restarts(optimum, front_end):
    def evaluate(x):
        f, c = OPTIMA[optimum](x)
        return f, [-1.0] if c is None else c

    for budget in (70, 83, 101, 150):
        assert FRONT_ENDS[front_end](evaluate, [0.5] * 3, [(0, 1)] * 3, budget).status.name == "CONVERGED"


@pytest.mark.parametrize("front_end", ["minimize", "nevergrad"])
def test_a_series_keeps_its_labels(front_end):
    def evaluate(x):
        f = pd.Series({"cost": -x[0]}) if front_end == "minimize" else -x[0]
        return f, pd.Series({"north": x[0] - 8, "south": x[0] - 3})

    assert FRONT_ENDS[front_end](evaluate, [1.0], [(0, 10)], 20).names == ["south"]


def test_an_escape_code_in_a_parameters_name_stays_text():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(lambda trial: trial.suggest_float("\x1b[31mx", 0, 1), n_trials=3)
    assert r"\x1b[31mx" in str(study_result(study))


def test_p_is_the_share_of_the_scaled_multipliers_or_else_zero():
    def evaluate(x):
        return -(x[0] + 3 * x[1]), [x[0] - 0.5, 1000 * (x[1] - 0.5)]

    call = {"x0": [0.2, 0.2], "bounds": [(0, 1)] * 2, "seed": 0, "max_evals": 40}
    assert minimize(evaluate, **call).p == pytest.approx([0.75, 0.25])
    modelled = minimize(evaluate, method="surrogate", **call)
    assert (len(modelled.names), modelled.p.any(), "weight" in str(modelled)) == (2, False, False)
