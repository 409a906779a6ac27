"""Studies with several directions. These tests also run on Optuna 4.9."""

import numpy as np
import optuna
import pytest

from zo_plugins import IndexedConstraints, ZOMinimaxSampler, set_constraints, study_result, trials_table

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
DIRECTIONS = ["minimize", "maximize"]


def arc(trial):
    x, y = trial.suggest_float("x", 0, 1.5), trial.suggest_float("y", 0, 1.5)
    set_constraints(trial, {"ring": 1 - x * x - y * y})
    return x, np.nan if trial.number == 7 else -y


def trials_of(result):
    return sorted(point.trial for point in result.front)


def test_optunas_own_views_agree_with_the_front():
    study = optuna.create_study(directions=DIRECTIONS, sampler=ZOMinimaxSampler(seed=0))
    study.set_metric_names(["cost", "gain"])
    study.optimize(arc, n_trials=70)
    result = study_result(study)
    assert trials_of(result) == sorted(trial.number for trial in study.best_trials)
    assert result.nfail == 1
    for point in result.front:
        trial = study.trials[point.trial]
        assert (point.params, point.fun.tolist()) == (trial.params, trial.values)
    assert np.abs(result.front[0].fun - [0, -1]).max() < 0.05
    assert np.abs(result.front[-1].fun - [1, 0]).max() < 0.05
    middle = min(result.front, key=lambda point: abs(point.fun.sum()))
    assert middle.rates[0, 1] == pytest.approx(1, rel=0.3)  # more gain costs more
    assert {"cost", "gain", "cost per gain", "trial", "x", "y"} <= set(result.table())
    assert len(trials_table(study)["number"]) == 70
    axes = optuna.visualization.matplotlib.plot_pareto_front(study)
    drawn = next(dots for dots in axes.collections if dots.get_label() == "Best Trial").get_offsets()
    assert sorted(drawn.tolist()) == [point.fun.tolist() for point in result.front]


@pytest.mark.slow
def test_a_study_resumes_exactly(tmp_path):
    whole = optuna.create_study(directions=DIRECTIONS, sampler=ZOMinimaxSampler(seed=0))
    whole.optimize(arc, n_trials=36)
    storage = f"sqlite:///{tmp_path}/study.db"
    optuna.create_study(directions=DIRECTIONS, storage=storage, study_name="s")
    for count in (1, 4, 13, 18):
        study = optuna.load_study(storage=storage, study_name="s", sampler=ZOMinimaxSampler(seed=0))
        study.optimize(arc, n_trials=count)
    assert [trial.params for trial in study.trials] == [trial.params for trial in whole.trials]
    plain = optuna.load_study(storage=storage, study_name="s")
    assert trials_of(study_result(plain)) == trials_of(study_result(whole))


def test_batches_of_open_trials_are_distinct_and_useful():
    study = optuna.create_study(directions=DIRECTIONS, sampler=ZOMinimaxSampler(seed=0))
    for _ in range(10):
        batch = [(trial, arc(trial)) for trial in (study.ask() for _ in range(8))]
        for trial, values in batch[::-1]:
            study.tell(trial, [values[0], -trial.params["y"]])
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 80
    assert sum(np.linalg.norm(point.fun) < 1.02 for point in study_result(study).front) > 20


def test_it_goes_on_from_another_sampler_in_a_conditional_space():
    def objective(trial):
        if trial.suggest_categorical("kind", ["small", "large"]) == "small":
            size = trial.suggest_int("leaves", 1, 8)
            return size, 1 - 1 / size
        size = trial.suggest_float("width", 10, 100, log=True)
        return size, 2 - 10 / size

    study = optuna.create_study(directions=DIRECTIONS, sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective, n_trials=6)
    study.sampler = ZOMinimaxSampler(seed=0)
    study.optimize(objective, n_trials=34)
    result = study_result(study)
    assert trials_of(result) == sorted(trial.number for trial in study.best_trials)
    assert result.front[0].params == {"kind": "small", "leaves": 1}
    assert result.front[-1].params["width"] > 95


def test_indexed_constraints_are_checked_at_every_point_of_the_front():
    def rows(params, idx):
        angles = idx * (2 * np.pi / 20_000)
        return np.cos(angles) * (params["x"] - 1) + np.sin(angles) * (params["y"] - 1) - 1

    sampler = ZOMinimaxSampler(seed=0, indexed_constraints=IndexedConstraints(rows, 20_000))
    study = optuna.create_study(directions=["minimize"] * 2, sampler=sampler)
    study.optimize(lambda trial: [trial.suggest_float(name, -1, 2) for name in "xy"], n_trials=50)
    result = study_result(study)
    assert trials_of(result) == sorted(trial.number for trial in study.best_trials)
    assert max(rows(point.params, np.arange(20_000)).max() for point in result.front) <= 0
    assert sum(np.linalg.norm(point.fun - 1) > 0.99 for point in result.front) > 10


def test_a_paper_method_is_refused():
    study = optuna.create_study(directions=DIRECTIONS, sampler=ZOMinimaxSampler(method="adszog"))
    with pytest.raises(ValueError, match="one objective only"):
        study.optimize(arc, n_trials=1)


def test_a_tightened_limit_is_noticed_as_soon_as_with_one_objective():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        set_constraints(trial, (0.2 if trial.number < 20 else 0.6) - x)
        return x, 1 - x**0.5 + y * y

    study = optuna.create_study(directions=["minimize"] * 2, sampler=ZOMinimaxSampler(seed=0, method="proxlinear"))
    study.optimize(objective, n_trials=20 + 2 + 20)
    assert min(point.params["x"] for point in study_result(study).front) >= 0.6
