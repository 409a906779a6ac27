"""Prices, `what_if` and `importances`, against closed forms and an LP solver."""

import io
import pickle

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy.optimize import linprog

from sensitivity import TASKS
from support import through_optuna
from zo_plugins import (
    Catalogue,
    Scenarios,
    ZOMinimaxSampler,
    minimize,
    pareto_front,
    plots,
    set_constraints,
    study_result,
    trials_table,
)

BOWL, BOX = TASKS["a bowl under a plane"], [(0, 1)] * 4


@pytest.fixture(scope="module")
def tuned():
    return through_optuna(BOWL.evaluate, [0.3] * 4, BOX, 30, method="surrogate")


def test_a_smooth_run_predicts_the_new_optimum(front_end):
    result = front_end(BOWL.evaluate, [0.3] * 4, BOX, 45)
    for more in (0.1, -0.05):
        found = result.what_if({"limit": more})
        assert found["fun"] - result.fun == pytest.approx(BOWL.optimum(more) - BOWL.optimum(0), rel=0.1)
        assert BOWL.evaluate(found["x"])[1]["limit"] == pytest.approx(more, abs=0.01)
    assert result.what_if({"slack": 1}).items() >= {"fun": result.fun, "source": "seen"}.items()
    shares = list(result.importances().values())
    assert sum(shares) == pytest.approx(1) and shares[-1] < 0.01


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_what_if_agrees_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    a, c, more = rng.uniform(0.2, 1, (5, 3)), -rng.uniform(0.5, 1, 3), np.zeros(5)
    result = minimize(lambda x: (c @ x, a @ x - 1), [0.1] * 3, bounds=[(0, 2)] * 3, seed=0)
    more[result.active[0]] = 0.05
    gain = result.fun - linprog(c, a, 1 + more, bounds=(0, 2)).fun
    assert result.fun - result.what_if({result.names[0]: 0.05})["fun"] == pytest.approx(gain, rel=0.1, abs=1e-6)
    assert result.what_if({"c": 0.1})["fun"] == pytest.approx(1.1 * result.fun, rel=0.01)


def test_a_tuning_study_names_the_limit_that_costs_and_prices_it(tuned):
    assert tuned.names == ["limit"] and "estimated change" in str(tuned)
    assert 0.3 < tuned.table()["price"][0] * 1e-6 / (BOWL.optimum(1e-6) - BOWL.optimum(0)) < 2
    found = tuned.what_if({"limit": 0.1})
    assert tuned.fun - found["fun"] == pytest.approx(BOWL.optimum(0) - BOWL.optimum(0.1), rel=0.4)
    assert [*found["params"].values()] == pytest.approx(found["x"])
    assert pickle.loads(pickle.dumps(tuned)).what_if({"limit": 0.1})["fun"] == found["fun"]
    assert tuned.importances()["x003"] < 0.05


def test_a_limit_that_is_near_but_costs_nothing_is_not_named():
    def evaluate(x):
        return np.sum((x - 0.4) ** 2), {"near": x[0] - 0.44}

    assert through_optuna(evaluate, [0.1, 0.9], [(0, 1)] * 2, 20, method="surrogate").names == []


def test_a_better_trial_is_found_in_the_log():
    def objective(trial):
        size, kind = trial.suggest_int("size", 1, 4), trial.suggest_categorical("kind", ["a", "b"])
        set_constraints(trial, {"cost": size - 2.5})
        return size + (kind == "b") / 2

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.BruteForceSampler(seed=0))
    study.optimize(objective)
    found = study_result(study).what_if({"cost": 1})
    assert (found["source"], found["fun"], found["params"]) == ("seen", 3.5, {"size": 3, "kind": "b"})
    assert study.trials[found["trial"]].params == found["params"]
    assert study_result(study).what_if({"cost": -5})["chance_feasible"] == 0


def test_scenarios_are_answered_by_their_prices():
    floors = Scenarios(lambda x, load: {"floor": load - x[0]}, {"calm": 1.0, "storm": 2.0})
    result = minimize(lambda x: 3 * x[0], [5.0], constraints=floors, seed=0)
    assert result.what_if({"floor": 0.1})["fun"] == result.what_if({"storm: floor": 0.1})["fun"] == pytest.approx(5.7)


def test_importances_of_categories_and_of_a_front():
    bounds = {"a": (0, 1), "idle": (0, 1), "kind": Catalogue(["u", "v"])}
    start, how = {"a": 0.5, "idle": 0.5, "kind": "u"}, {"bounds": bounds, "max_evals": 20, "seed": 0}
    shares = pareto_front(lambda p: [p["a"], (p["kind"] == "u") - p["a"] / 9], start, **how).importances()
    assert shares == pytest.approx({"a": 0.5, "kind": 0.5, "idle": 0}, abs=0.05)


@pytest.mark.parametrize(
    ("relaxed", "message"), [({"limt": 1}, "no limit 'limt'"), ({"limit": np.nan}, "must be a number"), (1, "by name")]
)
def test_bad_amounts(tuned, relaxed, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tuned.what_if(relaxed)


def test_the_plots_show_the_answers():
    result = minimize(lambda x: (-x[0], {r"$\f": x[0] - 0.5}), [0.1, 0.1], bounds=BOX[:2], seed=0)
    curve, bars = plots.plot_what_if(result, {r"$\f": 0.8}), plots.plot_importances(result)
    for figure in (curve, bars):
        figure.savefig(io.BytesIO(), format="png")
    pyplot.close("all")
    amounts, values = curve.axes[0].lines[0].get_data()
    assert values == pytest.approx(-np.minimum(0.5 + amounts, 1), abs=1e-3)
    assert [bar.get_width() for bar in bars.axes[0].patches] == pytest.approx([1, 0])


@pytest.mark.parametrize("count", [1000, 20_000])
def test_the_table_keeps_the_limits_that_matter(count):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        set_constraints(trial, {"load": x - np.where(np.arange(count) == 777, 0.5, 2 + np.arange(count))})
        return -x

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, n_trials=5)
    table = trials_table(study)
    assert sum(name.startswith("constraints_") for name in table) == 200
    assert table["constraints_load[777]"] == pytest.approx(np.array(table["params_x"]) - 0.5)


def test_integers_and_a_limit_that_is_dropped():
    def bakery(x):
        return -(3 * x[0] + 5 * x[1]), {"flour": x[0] + x[1] - 40, "oven": x[0] + 3 * x[1] - 60}

    for whole in (True, False):
        result = minimize(bakery, [1, 1], bounds=[(0, 100)] * 2, integrality=[whole] * 2, seed=0)
        values = [result.what_if({"flour": more})["fun"] for more in (2, 10, np.inf)]
        assert values == pytest.approx([-144, -160, -180], abs=1)
