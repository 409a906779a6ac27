"""The sampler in one process. These tests also run on Optuna 4.9."""

import copy
import json
import pickle
import uuid
import warnings
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.testing import pytest_samplers

import problems
from phases import bowl
from support import objective_of
from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
needs_5 = pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="Optuna 4.9 has no set_constraint")
BOWL = objective_of(bowl, [(0, 1)] * 3)


class TestConformance(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return ZOMinimaxSampler


def run(objective, trials, sampler=None, **arguments):
    study = optuna.create_study(sampler=sampler or ZOMinimaxSampler(seed=0), **arguments)
    study.optimize(objective, n_trials=trials)
    return study


def points(study):
    return [tuple(value for _, value in sorted(trial.params.items())) for trial in study.trials]


@pytest.mark.parametrize("way", [pytest.param("named", marks=needs_5), "bulk", "func"])
def test_each_way_of_passing_constraints(way):
    def objective(trial):
        x = trial.suggest_float("x", -10, 10)
        {
            "named": lambda: trial.set_constraint("floor", 5 - x),
            "bulk": lambda: set_constraints(trial, {"floor": 5 - x}),
        }.get(way, dict)()
        return x

    func = (lambda trial: {"floor": 5 - trial.params["x"]}) if way == "func" else None
    study = run(objective, 30, ZOMinimaxSampler(seed=0, constraints_func=func))
    assert 5 <= study.best_value < 5 + 1e-6
    # The dashboard and the plots read this list.
    assert all(trial.system_attrs["constraints"] == [5 - trial.params["x"]] for trial in study.trials)
    assert study_result(study).names == ["floor"]


def test_optunas_plot_marks_infeasible_trials():
    study = run(BOWL, 40)
    axes = optuna.visualization.matplotlib.plot_optimization_history(study)
    grey = [len(dots.get_offsets()) for dots in axes.collections if np.allclose(dots.get_facecolor()[0, :3], 0.8)]
    assert sum(grey) == sum(bowl(np.array(x))[1].max() > 0 for x in points(study)) > 0


def test_maximizing_with_a_log_scale_gives_prices_in_that_direction():
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-8, 1e2, log=True)
        set_constraints(trial, {"cap": rate - 1e-3})
        return np.log(rate)

    result = study_result(run(objective, 80, direction="maximize"))
    assert (result.params["rate"], result.fun) == pytest.approx((1e-3, np.log(1e-3)), rel=1e-5)
    assert result.table()["price"] == pytest.approx([1e3], rel=1e-3)


def test_an_infeasible_study_gives_its_least_violating_point():
    result = study_result(run(objective_of(lambda x: (x[0], [x[0] + 1, 1 - x[0]]), [(-3, 5)]), 80))
    assert not result.feasible
    assert (result.x[0], result.maxcv) == pytest.approx((0, 1), abs=1e-4)


def test_trials_that_are_pruned_fail_or_skip_their_constraints():
    rng = np.random.default_rng(0)

    def objective(trial):
        x, fate = np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(3)]), rng.random()
        if fate < 0.1:
            trial.report(-5, 0)
            raise optuna.TrialPruned
        if fate < 0.25:
            return np.nan if fate < 0.2 else -5.0
        set_constraints(trial, bowl(x)[1] * (np.nan if fate < 0.3 else 1))
        return bowl(x)[0]

    study = run(objective, 150)
    assert study_result(study).fun == pytest.approx(0.18)
    assert study.best_value == pytest.approx(0.18)


def test_batches_of_open_asks_are_distinct_and_silent():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(12):
            trials = [study.ask() for _ in range(16)]
            for trial, value in reversed([(trial, BOWL(trial)) for trial in trials]):
                study.tell(trial, value)
    assert len(set(points(study))) == 192
    assert study.best_value == pytest.approx(0.18)


def test_threads_advance_one_search():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(BOWL, n_trials=150, n_jobs=4)
    assert len(set(points(study))) == 150
    assert study.best_value == pytest.approx(0.18)


def wavy(trial):
    """Its constraints are in float32, which every storage must keep alike."""
    x = np.array([trial.suggest_float(name, 0, 1) for name in "zam"])
    set_constraints(trial, {"z": np.float32(-1), "a": bowl(x)[1].astype(np.float32), "b": x[0] - 0.9})
    return bowl(x)[0] + np.sin(9 * x).sum()


@pytest.fixture(scope="module")
def unbroken():
    return run(wavy, 90)


@pytest.mark.slow
def test_a_fresh_sampler_continues_exactly(open_storage, unbroken):
    name = uuid.uuid4().hex
    for seed, trials in ((0, 30), (1, 52), (None, 8)):
        study = optuna.create_study(
            study_name=name, storage=open_storage(), sampler=ZOMinimaxSampler(seed=seed), load_if_exists=True
        )
        study.optimize(wavy, n_trials=trials)
    assert points(study) == points(unbroken)
    assert str(study_result(optuna.load_study(study_name=name, storage=open_storage()))) == str(study_result(unbroken))


def test_float32_constraints_are_solved():
    objective = objective_of(lambda x: (bowl(x)[0], bowl(x)[1].astype(np.float32)), [(0, 1)] * 3)
    assert run(objective, 45).best_value < 0.181


class CountingStorage(optuna.storages.InMemoryStorage):
    reads = 0

    def get_trial(self, trial_id):
        self.reads += 1
        return super().get_trial(trial_id)

    def set_trial_system_attr(self, trial_id, key, value):
        assert len(json.dumps(value, allow_nan=False)) < 2**16
        super().set_trial_system_attr(trial_id, key, value)


def test_resuming_reads_only_the_latest_trials():
    study = run(BOWL, 1000, storage=CountingStorage())
    study.sampler, study._storage.reads = ZOMinimaxSampler(), 0
    study.optimize(BOWL, n_trials=1)
    assert study._storage.reads < 150


def test_very_long_vectors_stay_within_the_storage_budget_and_resume():
    rows = np.random.default_rng(0).normal(size=(100_000, 100)).astype(np.float32)
    objective = objective_of(lambda x: (x.sum(), rows @ x.astype(np.float32) - 5), [(-1, 1)] * 100)
    study = run(objective, 30, storage=CountingStorage())
    assert max(len(json.dumps(trial.system_attrs)) for trial in study.trials[2:]) < 60_000
    problem = problems.planted(4, 20_000)[0]
    study = run(objective_of(problem.evaluate, problem.bounds), 12)
    for _ in range(4):
        study.sampler = ZOMinimaxSampler()
        study.optimize(objective_of(problem.evaluate, problem.bounds), n_trials=35)
    assert problem.gap(study_result(study).x) < 1e-3


def test_a_copied_study_continues_the_same_in_mid_batch():
    study = run(BOWL, 9)
    waiting = [(trial.number, BOWL(trial)) for trial in [study.ask() for _ in range(5)]]
    studies = [study, copy.deepcopy(study), pickle.loads(pickle.dumps(study))]
    for each in studies:
        for number, value in reversed(waiting):
            each.tell(number, value)
        each.optimize(BOWL, n_trials=20)
    assert points(studies[0]) == points(studies[1]) == points(studies[2])


def test_nothing_leaks_between_studies_of_one_sampler(tmp_path):
    sampler, url = ZOMinimaxSampler(seed=0), f"sqlite:///{tmp_path}/s.db"
    storage = optuna.storages.get_storage(url)
    run(lambda trial: trial.suggest_float("y", 0, 9), 8, sampler, storage=storage, study_name="s")
    optuna.delete_study(study_name="s", storage=storage)
    studies = [run(BOWL, 12, sampler, storage=storage, study_name="s"), run(BOWL, 12, sampler), run(BOWL, 12)]
    assert points(studies[0]) == points(studies[1]) == points(studies[2])


@pytest.mark.parametrize(("change", "cause"), [({"format": 99}, "newer"), ({"text": "[]"}, "damaged")])
def test_damaged_or_newer_records_are_refused_and_kept(change, cause):
    study = run(BOWL, 10)
    record = study.get_trials(deepcopy=False)[1].system_attrs["zo:snapshot"]
    record.update(change)
    study.sampler = ZOMinimaxSampler()
    with pytest.raises(ValueError, match=cause):
        study.optimize(BOWL, n_trials=1)
    assert study.trials[1].system_attrs["zo:snapshot"] == record
    assert not study.trials[-1].system_attrs


def test_warm_start_from_another_samplers_trials():
    study = run(BOWL, 40, optuna.samplers.RandomSampler(seed=0))
    best, study.sampler = study.best_params, ZOMinimaxSampler(seed=0)
    study.optimize(BOWL, n_trials=40)
    assert study.trials[40].params == pytest.approx(best, abs=1e-5)
    assert study.best_value == pytest.approx(0.18)


@pytest.mark.filterwarnings("ignore:.*out of range")
@pytest.mark.parametrize("given", [{"x000": 0.3}, {"x000": 7.0, "x001": 0.2, "x002": -1.0}])
def test_partial_or_out_of_range_enqueued_trials(given):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.enqueue_trial(given)
    study.optimize(BOWL, n_trials=60)
    assert study.trials[1].params["x000"] == pytest.approx(min(given["x000"], 1), abs=1e-5)
    assert study_result(study).fun == pytest.approx(0.18)


def test_an_added_trial_without_constraints_is_checked_again():
    study, params = optuna.create_study(sampler=ZOMinimaxSampler(seed=0)), {f"x{i:03}": 0.8 for i in range(3)}
    study.add_trial(
        optuna.trial.create_trial(params=params, distributions=dict.fromkeys(params, FloatDistribution(0, 1)), value=0)
    )
    study.optimize(BOWL, n_trials=60)
    assert study_result(study).fun == pytest.approx(0.18)


def test_partial_fixed_sampler_and_hyperband():
    def objective(trial):
        trial.report(0.0, 1)
        trial.should_prune()
        return BOWL(trial)

    sampler = optuna.samplers.PartialFixedSampler({"x000": 0.25}, ZOMinimaxSampler(seed=0))
    study = run(objective, 80, sampler, pruner=optuna.pruners.HyperbandPruner(max_resource=9))
    assert study_result(study).x == pytest.approx([0.25, 0.75, 0.8], abs=0.02)


def test_a_space_and_constraints_that_change_mid_study():
    study = run(BOWL, 40)

    def changed(trial):
        x = np.array([trial.suggest_float(f"x{i:03}", 0, top) for i, top in enumerate([0.4, 1, 1])])
        y = trial.suggest_float("y", -1, 1)
        set_constraints(trial, bowl(x)[1])
        set_constraints(trial, {"new": x[2] - 0.6})
        return bowl(x)[0] + (y - 0.3) ** 2

    study.optimize(changed, n_trials=90)
    assert study_result(study).x == pytest.approx([0.4, 0.6, 0.6, 0.3], abs=1e-4)


def test_a_fresh_sampler_may_change_the_method():
    study = run(BOWL, 20, ZOMinimaxSampler(seed=0, method="dszog"))
    study.sampler = ZOMinimaxSampler(seed=0)
    study.optimize(BOWL, n_trials=50)
    assert (study_result(study).method, study.best_value) == ("proxlinear", pytest.approx(0.18))


@needs_5
def test_names_that_differ_between_trials_are_aligned():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        for name, value in [("b", x - 0.3), ("a", y - 0.6), ("sometimes", -1.0)][:: 1 if trial.number % 2 else -1]:
            if name != "sometimes" or trial.number % 3 == 2:
                trial.set_constraint(name, value)
        return -x - y

    assert run(objective, 60).best_value == pytest.approx(-0.9)


def test_integers_steps_categories_and_conditions_are_optimized():
    def objective(trial):
        n, size = trial.suggest_int("n", 1, 1000, log=True), trial.suggest_float("size", 0, 5, step=0.25)
        kind = trial.suggest_categorical("kind", ["plain", None, "tuned"])
        extra = (trial.suggest_float("gain", -1, 1) - 0.4) ** 2 if kind == "tuned" else 0.5
        set_constraints(trial, size - 3.1)
        return np.log(n / 37) ** 2 - size + extra

    best = run(objective, 200).best_params
    assert best == {"n": 37, "size": 3.0, "kind": "tuned", "gain": pytest.approx(0.4, abs=1e-3)}


def test_a_range_that_depends_on_another_parameter():
    def objective(trial):
        low = trial.suggest_float("low", 0, 1)
        return (low - 0.7) ** 2 + (trial.suggest_float("high", low, 2) - 1.2) ** 2

    assert run(objective, 150).best_value < 1e-6


def test_bad_input():
    with pytest.raises(ValueError, match="at most 4 objectives"):
        run(lambda trial: [trial.suggest_float("x", 0, 1)] * 5, 1, directions=["minimize"] * 5)
    with pytest.raises(ValueError, match="Did you mean 'beta'"):
        ZOMinimaxSampler(options={"betta": 1})
    with pytest.raises(TypeError, match="IndexedConstraints"):
        ZOMinimaxSampler(indexed_constraints=sum)
    with pytest.raises(ValueError, match="no finished trial"):
        study_result(optuna.create_study())


def test_a_failing_constraints_func_leaves_no_feasible_trial():
    study = optuna.create_study(sampler=ZOMinimaxSampler(constraints_func=lambda trial: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)
    assert study.trials[0].system_attrs["constraints"][0] > 0


def test_the_optunahub_package_loads():
    import optunahub

    module = optunahub.load_local_module(
        "samplers/zo_minimax", registry_root=str(Path(__file__).parents[2] / "adapters/optunahub")
    )
    assert module.ZOMinimaxSampler is ZOMinimaxSampler
