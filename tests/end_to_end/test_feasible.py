"""No constraint is lost on its way in, so a point that is called feasible is."""

import numpy as np
import optuna
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import FRONT_ENDS, objective_of, through_optuna
from zo_plugins import IndexedConstraints, ZOMinimaxSampler, minimize, set_constraints, study_result

CLASHES = {
    "a list of mappings": lambda x: [{"stress": x - 3}, {"stress": x - 8}],
    "a dot": lambda x: {"a": {"b": x - 3}, "a.b": x - 8},
    "a number": lambda x: {1: x - 3, "1": x - 8},
    "a series": lambda x: pd.Series([x - 3, x - 8], index=["stress", "stress"]),
}
has_set_constraint = pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("clash", CLASHES)
def test_equal_names_are_told_apart(clash, front_end):
    result = FRONT_ENDS[front_end](lambda x: (-x[0], CLASHES[clash](x[0])), [1], [(0, 10)], 25)
    assert result.feasible
    assert result.x[0] == pytest.approx(3)
    assert sorted(np.hstack(list(result.constraints.values()))) == pytest.approx([-5, 0], abs=1e-6)


KEYS = st.sampled_from(["a", "b", "a.b", "a (2)", "c", "c0", "0", 0])
TREES = st.recursive(st.none(), lambda inner: st.dictionaries(KEYS, inner, min_size=1, max_size=3), max_leaves=6)


@given(st.lists(st.dictionaries(KEYS, TREES, min_size=1, max_size=3), min_size=1, max_size=3))
def test_every_leaf_of_any_nesting_is_a_constraint(trees):
    leaves = []

    def filled(tree):
        if tree is None:
            leaves.append(-1.0 - len(leaves))
            return leaves[-1]
        return {key: filled(inner) for key, inner in tree.items()}

    values = [filled(tree) for tree in trees]
    result = minimize(lambda x: (x[0], values), [0.0], max_evals=1)
    assert sorted(map(float, result.constraints.values())) == sorted(leaves)


def limited_study(seed, trials=20):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed))
    study.optimize(objective_of(lambda x: (-x[0], {"limit": x[0] - 3}), [(0, 10)]), n_trials=trials)
    return study


@pytest.mark.parametrize("kept", [slice(1, None), slice(None, None, 2), slice(None, None, -1), "two studies"])
def test_renumbered_trials_keep_their_constraints(kept):
    trials = limited_study(0).trials
    trials = trials + limited_study(1).trials if kept == "two studies" else trials[kept]
    assert max(trial.params["x000"] for trial in trials) > 3.1
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.add_trials(trials)
    best = max(trial.params["x000"] for trial in trials if trial.params["x000"] <= 3)
    assert (study_result(study).feasible, study_result(study).x[0]) == (True, pytest.approx(best))
    study.optimize(objective_of(lambda x: (-x[0], {"limit": x[0] - 3}), [(0, 10)]), n_trials=15)
    assert 2.999 < study_result(study).x[0] <= 3


@has_set_constraint
@pytest.mark.filterwarnings("ignore:Overwrite an old format")
@pytest.mark.parametrize("sampler", [ZOMinimaxSampler, optuna.samplers.RandomSampler])
@pytest.mark.parametrize("limits", [(3, 8), (8, 3)])
@pytest.mark.parametrize("ours_first", [False, True])
def test_a_constraint_named_0_does_not_hide_the_others(sampler, limits, ours_first):
    def objective(trial):
        x = trial.suggest_float("x", 0, 10)
        calls = [lambda: trial.set_constraint("0", x - limits[0]), lambda: set_constraints(trial, [x - limits[1]])]
        for call in calls[:: -1 if ours_first else 1]:
            call()
        return -x

    study = optuna.create_study(sampler=sampler(seed=0))
    study.optimize(objective, n_trials=25)
    assert study.best_params["x"] == max(trial.params["x"] for trial in study.trials if trial.params["x"] <= 3)
    assert study_result(study).params == study.best_params


def test_the_result_is_optunas_best_trial_also_after_the_answer_was_checked_again():
    study = limited_study(0, 70)
    assert study_result(study).trial == study.best_trial.number


@pytest.mark.parametrize("seed", range(2))
def test_noise_on_integers_gives_no_lucky_answer(seed):
    rng, weights = np.random.default_rng(seed), np.array([1.0, 1.3, 0.7])

    def evaluate(x):
        return np.sum((x - 8) ** 2), [weights @ x - 15 + 0.5 * rng.normal()]

    result = minimize(evaluate, [0, 0, 0], bounds=[(0, 10)] * 3, integrality=True, seed=seed)
    assert result.feasible
    assert 13 < weights @ result.x <= 15


def test_a_partial_pass_over_indexed_rows_is_not_taken_for_an_outlier():
    angles = np.linspace(0, 2 * np.pi, 20_000)
    circle = IndexedConstraints(lambda p, i: p["x000"] * np.cos(angles[i]) + p["x001"] * np.sin(angles[i]) - 1, 20_000)
    result = through_optuna(lambda x: (-x.sum(), None), [2, -1], [(-3, 3)] * 2, 80, indexed_constraints=circle)
    assert result.fun == pytest.approx(-(2**0.5), rel=1e-5)
    assert "outlier" not in result.message


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_sampled_row_without_a_value_is_not_met(bad):
    rows = IndexedConstraints(lambda x, idx: np.where(x[0] > 0.5, bad, -1.0 + 0 * idx), 5000)
    result = minimize(lambda x: -x[0], [0.0], bounds=[(0, 1)], constraints=rows, method="adszog", seed=0, max_evals=400)
    assert result.nfail > 0
    assert "an indexed constraint was NaN" in result.message
    assert result.x_last[0] < 0.6
    assert result.x[0] <= 0.5 or not result.feasible


def test_a_trial_that_gives_a_distance_only_where_it_is_violated():
    def evaluate(x):
        return np.sum((x - 3) ** 2), {
            name: value if value > 0 else -np.inf for name, value in {"a": x[0] - 1, "b": x[1] - 2}.items()
        }

    result = through_optuna(evaluate, [0, 0], [(-5, 5)] * 2, 200)
    assert (result.feasible, result.nfail) == (True, 0)
    assert result.fun == pytest.approx(5, rel=0.1)


def test_a_constraints_func_that_returns_none_has_met_nothing():
    def limit(trial):
        return None if trial.params["x"] > 6 else trial.params["x"] - 6

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, constraints_func=limit))
    study.optimize(lambda trial: -trial.suggest_float("x", 0, 10), n_trials=12)
    assert max(trial.params["x"] for trial in study.trials) > 6
    assert study.best_params["x"] <= 6
    assert study_result(study).params["x"] <= 6
