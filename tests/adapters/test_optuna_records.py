"""A study as its own log: which trials count, and what they keep."""

import pickle

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution

from zo_plugins import ZOMinimaxSampler, mark_changed, set_constraints, study_result, trial_constraints, trials_table

SPACE = dict.fromkeys("xy", FloatDistribution(0, 5))


def point(trial, high=5):
    return trial.suggest_float("x", 0, high), trial.suggest_float("y", 0, 5)


def limited(trial, floor=2, name="floor"):
    x, y = point(trial)
    set_constraints(trial, {name: floor - x})
    return x + (y - 3) ** 2


def run(objective, trials, **settings):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, **settings))
    study.optimize(objective, trials)
    return study


def imported(count=30, **settings):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, **settings))
    for x, y in 5 * np.random.default_rng(0).random((count, 2)):
        study.add_trial(optuna.trial.create_trial(params={"x": x, "y": y}, distributions=SPACE, value=x + (y - 3) ** 2))
    return study


def test_optuna_does_not_take_a_trial_that_leaves_out_a_limit_for_its_best():
    def objective(trial):
        x, y = point(trial)
        set_constraints(trial, {"cap": x - 4} | ({"stress": 1 - x} if y < 4 else {}))
        return x - 0.1 * y

    study = run(objective, 30)
    table = trials_table(study)
    assert study.best_params["y"] < 4
    assert {
        ok
        for ok, y, x in zip(table["feasible"], table["params_y"], table["params_x"], strict=True)
        if y >= 4 and x <= 4
    } == {None}


def test_trials_without_any_constraints_never_drop_them():
    study = run(limited, 20)
    study.optimize(lambda trial: point(trial)[0], 40)
    result = study_result(study)
    assert (result.params["x"] >= 2, study.best_params["x"] >= 2, result.status.name) == (True, True, "FAILING")
    assert "mark_changed" in result.message
    mark_changed(study)
    study.optimize(lambda trial: point(trial)[0], 15)
    assert (study_result(study).fun, study.best_value) == (0, 0)


def test_every_unnamed_call_counts_and_a_name_is_replaced():
    def objective(trial):
        x = trial.suggest_float("x", 0, 5)
        for values in (2 - x, [1 - x, 0.5 - x], {"n": 9.0, "k": -1.0}, {"n": -1.0}):
            set_constraints(trial, values)
        return x

    study = run(objective, 15)
    assert (study_result(study).fun, study.best_value) == pytest.approx((2, 2))
    assert sorted(trial_constraints(study.best_trial)) == ["c", "c (2)", "k", "n"]


@pytest.mark.parametrize("sampler", [ZOMinimaxSampler, optuna.samplers.RandomSampler])
def test_two_copies_of_a_trial_add_their_limits(sampler, tmp_path):
    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/study.db", sampler=sampler(seed=0))
    trial = study.ask(SPACE)
    set_constraints(trial, {"own": -2.0})
    for values in ({"stress": 5.0}, {"cost": -1.0}):
        set_constraints(pickle.loads(pickle.dumps(trial)), values)
    study.tell(trial, 0.0)
    assert trial_constraints(study.trials[0]) == {"own": -2, "stress": 5, "cost": -1}
    assert (study_result(study).feasible, study.trials[0].system_attrs["constraints"]) == (False, [5])


@pytest.mark.parametrize(
    "settings",
    [
        {"constraints_func": lambda trial: {"floor": 2 - trial.params["x"]}},
        {"known_constraints": lambda p: 2 - p["x"], "search_space": SPACE},
    ],
)
def test_imported_trials_are_checked_where_a_function_can(settings):
    study = imported(**settings)
    best = min((trial for trial in study.trials if trial.params["x"] >= 2), key=lambda trial: trial.value)
    assert (study_result(study).trial, study_result(study).feasible) == (best.number, True)
    study.optimize(lambda trial: point(trial)[0] + (point(trial)[1] - 3) ** 2, 1)
    assert study_result(study).fun <= best.value
    assert study_result(study).params["x"] >= 2


@pytest.mark.parametrize("settings", [{}, {"constraints_func": lambda trial: trial.user_attrs["floor"]}])
def test_otherwise_they_are_not_feasible_and_still_guide_the_search(settings):
    def objective(trial):
        trial.set_user_attr("floor", 2 - point(trial)[0])
        return limited(trial)

    study = imported(method="surrogate", **settings)
    for _ in range(6):
        study.optimize(objective, 1)
        assert not study_result(study).feasible or study_result(study).trial >= 30
    assert True not in trials_table(study)["feasible"][:30]
    assert len(study.sampler._attach(study).log.search.session.saved().search.state.log.method.search.data.x) > 30
    study.optimize(objective, 10)
    assert study_result(study).fun < 2.1


def test_another_samplers_list_gives_way_to_named_constraints():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    listed = {"system_attrs": {"constraints": [-1.0]}, "distributions": SPACE}
    study.add_trial(optuna.trial.create_trial(params={"x": 3.0, "y": 3.0}, value=3.0, **listed))
    study.optimize(limited, 20)
    assert (study_result(study).fun, study.best_value, study_result(study).nfail) == pytest.approx((2, 2, 0))


def test_a_range_that_widens_again_has_its_old_optimum():
    def objective(trial, high):
        x, y = point(trial, high)
        return (x - 4) ** 2 + (y - 3) ** 2

    study = run(lambda trial: objective(trial, 5), 20, method="proxlinear")
    study.optimize(lambda trial: objective(trial, 2), 300)
    assert study_result(study).fun == pytest.approx(4)
    study.optimize(lambda trial: objective(trial, 4.5), 1)
    assert study_result(study).trial < 20


@pytest.mark.slow
def test_mark_changed_takes_effect_at_once_for_every_reader(open_storage):
    study = optuna.create_study(storage=open_storage(), sampler=ZOMinimaxSampler(seed=0))
    study.optimize(limited, 12)
    old, late = study_result(study), study.ask(SPACE)
    mark_changed(optuna.load_study(study_name=study.study_name, storage=open_storage()))
    assert (study_result(study).feasible, study_result(study).status.name) == (False, "BUDGET")
    study.optimize(lambda trial: limited(trial, 3, "other"), 1)
    set_constraints(late, {"floor": -1.0})
    study.tell(late, -5.0)  # it began before the change
    study.optimize(lambda trial: limited(trial, 3, "other"), 14)
    result = study_result(optuna.load_study(study_name=study.study_name, storage=open_storage()))
    assert study.trials[13].params == pytest.approx(old.params)
    assert (result.fun, result.names) == (pytest.approx(3, abs=1e-3), ["other"])
    assert result.evaluations()["epoch"] == [0] * 13 + [1] * 15


def test_after_it_a_model_and_a_front_begin_with_the_old_good_points():
    def tuning(trial):
        kind = trial.suggest_categorical("kind", ["a", "b", "c"])
        return sum((trial.suggest_int(f"n{i}", 0, 30) - 5 * i) ** 2 for i in range(4)) + 50 * (kind != "b")

    study = run(tuning, 30)
    usual = np.median([trial.value for trial in study.trials])
    mark_changed(study)
    study.optimize(lambda trial: tuning(trial) + 1000, 4)
    assert all(1000 <= trial.value < 1000 + usual for trial in study.trials[30:])
    study = optuna.create_study(directions=["minimize"] * 2, sampler=ZOMinimaxSampler(seed=0, method="proxlinear"))
    study.optimize(lambda trial: (point(trial)[0], 5 - point(trial)[0] + point(trial)[1]), 40)
    mark_changed(study)
    study.optimize(lambda trial: (point(trial)[0], 6 - point(trial)[0] + point(trial)[1]), 6)
    assert len(study_result(study).front) >= 4
    with pytest.raises(TypeError, match="needs a study"):
        mark_changed(study_result(study))


def long_vector(trial, named):
    x, y = point(trial)
    slack, tight = -1e-3 * np.linspace(1, 2, 13_000), 1e4 * np.array([1 - x, 2 - y])
    set_constraints(trial, {"slack": slack, "tight": tight} if named else np.insert(slack, 777, tight))
    return x + y


def test_a_value_that_a_trial_does_not_keep_says_so():
    study = run(lambda trial: long_vector(trial, True), 4)
    values, whole = trial_constraints(study.best_trial), study_result(study).constraints
    kept = ~np.isnan(values["slack"])
    assert 2000 < kept.sum() < 4000
    assert np.array_equal(values["slack"][kept], whole["slack"][kept])
    assert np.isfinite(values["tight"]).all() and np.isfinite(whole["slack"]).all()
    study.sampler = ZOMinimaxSampler()
    assert np.array_equal(study_result(study).constraints["slack"], values["slack"], equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("every", [1, 4, 23])
def test_a_study_with_long_vectors_resumes_and_converges(named, every):
    study = optuna.create_study()
    for _ in range(46 // every):
        study.sampler = ZOMinimaxSampler(seed=0)
        study.optimize(lambda trial: long_vector(trial, named), every)
    assert (study_result(study).fun, study_result(study).nfail) == (pytest.approx(3, abs=1e-3), 0)


def test_two_workers_share_one_with_long_vectors():
    storage = optuna.storages.InMemoryStorage()
    call = {"study_name": "s", "storage": storage, "load_if_exists": True}
    workers = [optuna.create_study(sampler=ZOMinimaxSampler(seed=0), **call) for _ in range(2)]
    for count in range(40):
        workers[count > 3 and count % 2].optimize(lambda trial: long_vector(trial, False), 1)
    assert [study_result(study).fun for study in workers] == pytest.approx([3, 3], abs=1e-3)


def test_the_keys_of_a_trials_records_do_not_vary():
    def objective(trial):
        x = trial.suggest_float("x", -1, 1)
        set_constraints(trial, x - np.linspace(0.5, 3, 12_000))
        return -x

    study = run(objective, 10, method="proxlinear")
    before = study.trials_dataframe().shape[1]
    study.optimize(objective, 30)
    assert study.trials_dataframe().shape[1] == before
