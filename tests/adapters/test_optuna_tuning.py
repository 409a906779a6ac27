"""Tuning jobs: spaces that are defined by running, pruning, and what a user reads afterwards."""

import pickle
from collections import Counter

import numpy as np
import optuna
import pandas as pd
import pytest

from phases import bowl
from support import objective_of
from zo_plugins import (
    IndexedConstraints,
    ZOMinimaxSampler,
    set_constraints,
    study_result,
    trial_constraints,
    trials_table,
)
from zo_plugins._backend import Backend
from zo_plugins._storage import encode

pytestmark = pytest.mark.filterwarnings("ignore:Choices for a categorical")


def run(objective, trials, seed=0, **settings):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed, **settings))
    study.optimize(objective, n_trials=trials)
    return study


def repeats(study):
    return len(study.trials) - len({repr(sorted(trial.params.items())) for trial in study.trials})


def models(trial):
    kind = trial.suggest_categorical("kind", ["linear", "neighbours", "tree", "net"])
    if kind == "linear":
        return 0.5 + np.log10(trial.suggest_float("c", 1e-3, 1e3, log=True)) ** 2 / 20
    if kind == "neighbours":
        return 0.4 + abs(trial.suggest_int("k", 1, 30) - 7) / 50
    if kind == "tree":
        return 0.3 + abs(trial.suggest_int("depth", 1, 12) - 9) / 20 + trial.suggest_int("leaf", 1, 20) / 100
    layers = trial.suggest_int("layers", 1, 3)
    return 0.45 + sum(abs(trial.suggest_int(f"units{i}", 4, 64) - 30) for i in range(layers)) / 200


@pytest.mark.parametrize("seed", range(2))
def test_every_branch_is_tried_early_and_one_repeat_shows_that_there_is_no_noise(seed):
    study = run(models, 70, seed)
    assert len({trial.params["kind"] for trial in study.trials[:5]}) == 4
    assert study.best_value == pytest.approx(0.31)
    assert repeats(study) <= 1 + 70 // (7 + 12)  # and a check of the answer in every d + 12 trials


def test_the_local_search_does_not_vary_what_is_not_read():
    assert (
        repeats(run(models, 100, method="proxlinear")) <= 100 // (7 + 12) + 3
    )  # the checks for a change and for noise


@pytest.mark.parametrize("method", ["auto", "surrogate"])
def test_a_deterministic_lattice_is_repeated_only_to_check_the_answer(method):
    study = run(
        lambda trial: sum((trial.suggest_int(f"n{i}", 0, 12) - 3 * i) ** 2 for i in range(3)), 60, method=method
    )
    assert study.best_value == 0
    assert 1 <= repeats(study) <= 60 // (3 + 12)


def test_a_changed_limit_is_noticed_on_a_lattice():
    def objective(trial):
        n = trial.suggest_int("a", 0, 30) + trial.suggest_int("b", 0, 30)
        set_constraints(trial, n - limit)
        return -n

    limit, study = 40, optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, n_trials=60)
    limit = 20
    study.optimize(objective, n_trials=50)
    assert study_result(study).fun == -20


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_set_constraints_steers_tpe():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        set_constraints(trial, {"cap": x - 0.3, "rest": np.full(50, -1.0)})
        return -x

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=60)
    assert np.median([trial.params["x"] for trial in study.trials[30:]]) < 0.45  # unsteered, it is above 0.8


def test_a_tuning_job_resumes_exactly():
    def objective(trial):
        value = models(trial)
        set_constraints(trial, {"size": 0.33 - value})
        if trial.number % 7 == 3:
            raise optuna.TrialPruned
        return value

    unbroken, resumed = run(objective, 30), run(objective, 6)
    for _ in range(3):
        resumed.sampler = ZOMinimaxSampler()
        resumed.optimize(objective, n_trials=8)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in unbroken.trials]


def test_workers_with_their_own_samplers_agree_on_what_is_pending():
    storage = optuna.storages.InMemoryStorage()
    studies = [
        optuna.create_study(study_name="s", storage=storage, sampler=ZOMinimaxSampler(seed=0), load_if_exists=True)
        for _ in range(3)
    ]
    waiting = []
    for count in range(30):
        trial = studies[count % 3].ask()
        waiting.append((trial, models(trial)))
        if len(waiting) == 5:
            trial, value = waiting.pop(count % 4)
            trial.study.tell(trial, value)
    logs = [study.sampler._attach(study).log.current() for study in studies]
    states = [encode(log.saved(), Backend()) for log in logs]
    assert states[0] == states[1] == states[2]
    assert repeats(studies[0]) <= 4


@pytest.mark.parametrize("choices", [[(8,), (64,), (64, 64)], [abs, len, max], [np.int64(3), {"a": 1}, frozenset()]])
def test_any_choices_that_tpe_takes(choices):
    def objective(trial):
        return (trial.suggest_categorical("c", choices) is not choices[2]) + trial.suggest_float("x", -1, 1) ** 2

    result = study_result(run(objective, 12))
    assert (result.params["c"], result.x[0]) == (choices[2], 2)


@pytest.mark.parametrize(("count", "seed"), [(3, 0), (3, 1), (3, 2), (5, 0), (5, 1)])
def test_shares_whose_ranges_depend_on_the_earlier_ones(count, seed):
    weights = np.arange(1, count + 1)

    def objective(trial):
        shares = []
        for i in range(count - 1):
            shares.append(trial.suggest_float(f"s{i}", 0, max(1 - sum(shares), 0)))
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(-weights @ np.log([*shares, 1 - sum(shares)]), nan=np.inf, posinf=np.inf))

    result = study_result(run(objective, 40 * count, seed))
    assert result.fun == pytest.approx(-weights @ np.log(weights / weights.sum()), abs=1e-4)
    assert result.x == pytest.approx(weights[:-1] / weights.sum(), abs=1e-2)


def test_a_range_that_the_user_keeps_editing_is_followed():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    for high in (5, 2, 1, 0, -1):
        study.optimize(lambda trial, high=high: (trial.suggest_float("x", -5, high) - 3) ** 2, n_trials=30)
        assert study_result(study).params["x"] == pytest.approx(min(high, 3), abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "proxlinear"])
def test_a_forbidden_point_is_tried_once(method):
    def objective(trial):
        a, b = trial.suggest_int("a", 0, 9), trial.suggest_int("b", 0, 9)
        if a + b > 9:
            raise optuna.TrialPruned
        return -a - 2 * b + b * b / 8

    study = run(objective, 60, method=method)
    pruned = Counter(repr(trial.params) for trial in study.trials if trial.state.name == "PRUNED")
    assert set(pruned.values()) == {1}
    assert study.best_value == -11


def test_pruned_trials_lead_the_way_by_what_they_reported():
    def study_with(report):
        def objective(trial):
            x = np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(2)])
            if report:
                trial.report(-10 * np.sum((x - 0.3) ** 2), 0)
            if trial.number >= 8:
                raise optuna.TrialPruned
            return -np.sum((x - 0.3) ** 2)

        study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, method="surrogate"), direction="maximize")
        study.optimize(objective, n_trials=14)
        data = study.sampler._attach(study).log.search.session.saved().search.state.log.method.search.data
        return data.f[~data.complete], np.sum((data.x[~data.complete] - 0.3) ** 2, axis=1), data

    estimates, truths, data = study_with(report=True)
    floor = data.f[data.complete].min()
    assert estimates == pytest.approx(np.maximum(truths, floor))
    assert not data.failed.any()
    assert np.isnan(study_with(report=False)[0]).all()


def test_smooth_floats_go_to_the_local_search_and_rough_ones_to_the_surrogate():
    for digits, method in ((20, "proxlinear"), (3, "surrogate")):
        study = run(objective_of(lambda x, digits=digits: (round(bowl(x)[0], digits), None), [(0, 1)] * 3), 18)
        assert study_result(study).method == method


def test_a_space_too_large_for_the_surrogate():
    def objective(trial):
        return sum(trial.suggest_int(f"n{i}", 0, 9) for i in range(51))

    assert study_result(run(objective, 5)).method == "regression"
    with pytest.raises(ValueError, match="at most 50 variables"):
        run(objective, 2, method="surrogate")


def test_startup_trials_are_spread_whatever_the_function():
    studies = [run(objective_of(f, [(0, 1)] * 3), 16, n_startup_trials=15) for f in (bowl, lambda x: (x[0], None))]
    points = np.array([[list(trial.params.values()) for trial in study.trials] for study in studies])
    assert np.array_equal(points[0, :15], points[1, :15])
    assert not np.array_equal(points[0, 15], points[1, 15])
    assert np.diff(np.sort(points[0, :15], axis=0), axis=0).max() < 0.25


@pytest.mark.parametrize(
    "settings", [{"n_startup_trials": n} for n in (-1, 2.5, 101)] + [{"n_startup_trials": 5, "method": "dszog"}]
)
def test_bad_startup_trials(settings):
    with pytest.raises(ValueError, match="n_startup_trials"):
        ZOMinimaxSampler(**settings)


def test_stop_at_convergence():
    objective = objective_of(bowl, [(0, 1)] * 3)
    study = pickle.loads(pickle.dumps(run(objective, 3, stop_at_convergence=True)))
    study.optimize(objective, n_trials=500)
    assert len(study.trials) < 60
    assert (study_result(study).success, study.best_value) == (True, pytest.approx(0.18))
    trial = study.ask()
    assert study.tell(trial, objective(trial)).state.name == "COMPLETE"


def named(trial):
    x, kind = trial.suggest_float("<b>x", 0, 1), trial.suggest_categorical("kind", ["a", "b"])
    set_constraints(trial, {"<i>$cap$": x - 0.6, "pair": [-x - 1, x - 2]})
    if trial.number == 2:
        raise optuna.TrialPruned
    return -x + (kind == "a")


def test_constraints_by_name_and_the_table_of_trials(tmp_path):
    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/s.db", sampler=ZOMinimaxSampler(seed=0))
    study.optimize(named, n_trials=8)
    x = np.array([trial.params["<b>x"] for trial in study.trials])
    found = trial_constraints(study.trials[5])
    assert (found["<i>$cap$"], *found["pair"]) == (x[5] - 0.6, -x[5] - 1, x[5] - 2)
    table = pd.DataFrame(trials_table(study))
    assert table["constraints_pair[1]"].tolist() == (x - 2).tolist()
    assert table.feasible.tolist() == ((x <= 0.6) & (np.arange(8) != 2)).tolist()
    assert set(table.worst_constraint) == {"<i>$cap$"}
    assert set(table.params_kind) == {"a", "b"}
    assert not [name for name in table if "zo:" in name]


def test_the_shortlist_and_the_notebook_table():
    study = run(named, 40)
    result = pickle.loads(pickle.dumps(study_result(study)))
    listed = result.shortlist(4)
    assert [each["trial"] for each in listed][:1] == [study.best_trial.number]
    assert len({repr(each["params"]) for each in listed}) == 4
    for each in listed:
        trial = study.trials[each["trial"]]
        assert (each["fun"], each["chance_feasible"]) == (trial.value, trial.params["<b>x"] <= 0.6)
    page = result._repr_html_()
    assert "<table>" in page
    assert "&lt;i&gt;&#36;cap" in page
    assert "<i>" not in page
    assert "<b>" not in page
    with pytest.raises(ValueError, match="count"):
        result.shortlist(0)


@pytest.mark.parametrize("log", [False, True])
def test_two_positions_that_give_one_integer_are_tried_once(log):
    def objective(trial):
        a = trial.suggest_int("a", 1, 10)
        return (a - 4) ** 2 + (trial.suggest_int("b", a, 10, log=log) - 7) ** 2

    study = run(objective, 30)
    assert study.best_params == {"a": 4, "b": 7}
    assert len({repr(trial.params) for trial in study.trials}) >= 28  # the others check the answer
    assert len({repr(each["params"]) for each in study_result(study).shortlist()}) == 5


def test_the_table_tells_violated_from_unchecked():
    rows = IndexedConstraints(lambda params, idx: np.where(idx == 1234, params["x"] - 0.3, -1.0), 3000)
    study = run(lambda trial: -trial.suggest_float("x", 0, 1), 12, method="surrogate", indexed_constraints=rows)
    table = pd.DataFrame(trials_table(study))
    assert set(table.feasible) == {True, False, None}
    known = table[table.feasible.notna()]
    assert known.worst_value.tolist() == pytest.approx((known.params_x - 0.3).tolist())


def test_an_outlier_on_a_lattice_is_still_checked():
    def objective(trial):
        return sum((trial.suggest_int(f"n{i}", 0, 12) - 3 * i) ** 2 for i in range(3)) - 1000 * (trial.number == 45)

    assert study_result(run(objective, 80)).fun == 0
