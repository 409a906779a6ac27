"""`ZOMinimaxPruner`, limits at each step, and learning from an earlier study."""

import pickle

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from zo_plugins import ZOMinimaxPruner, ZOMinimaxSampler, set_constraints, study_result, trial_constraints

EPOCHS = 6


def train(trial, sign=1):
    """A wider model is better, and slower. The best feasible width is 0.4."""
    width, rate = trial.suggest_float("width", 0, 1), trial.suggest_float("rate", 0, 1)
    for epoch in range(1, EPOCHS + 1):
        loss = 1 / epoch - width + (rate - 0.3) ** 2
        trial.report(sign * loss, epoch)
        set_constraints(trial, epoch * width - 0.4 * EPOCHS, step=epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return sign * loss


@pytest.mark.parametrize("sign", [1, -1])
def test_a_trial_is_compared_only_with_feasible_ones(sign, tmp_path):
    how = {"storage": f"sqlite:///{tmp_path}/a.db"} if sign < 0 else {}
    direction, sampler = "minimize" if sign > 0 else "maximize", optuna.samplers.RandomSampler()
    study = optuna.create_study(direction=direction, sampler=sampler, pruner=ZOMinimaxPruner(), **how)
    for width in (
        0.9,
        0.8,
        0.2,
        0.6,
        0.5,
        0.35,
        0.7,
        0.1,
    ):  # the sixth is below the median, and the best that is feasible
        study.enqueue_trial({"width": width, "rate": 0.3})
    study.optimize(lambda trial: train(trial, sign), n_trials=8)
    assert [trial.last_step for trial in study.trials] == [EPOCHS] * 6 + [2, 2]
    assert study.best_trial.number == 5
    assert trial_constraints(study.trials[5]) == {"c": pytest.approx(-0.3)}


def test_steps_that_say_nothing_prune_nothing():
    rng = np.random.default_rng(0)

    def objective(trial):
        trial.report(rng.normal(), 0)
        set_constraints(trial, {"cost": rng.normal()}, step=0)
        if trial.should_prune():
            raise optuna.TrialPruned
        set_constraints(trial, {"cost": rng.normal()}, step=1)
        return trial.suggest_float("x", 0, 1)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=ZOMinimaxPruner())
    study.optimize(objective, n_trials=40)
    assert len(study.get_trials(states=[TrialState.PRUNED])) <= 4


@pytest.mark.parametrize(("method", "trials"), [("auto", 30), ("regression", 30), ("proxlinear", 30), ("adszog", 200)])
def test_every_search_gets_there_despite_the_pruner(method, trials):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, method=method), pruner=ZOMinimaxPruner())
    study.optimize(train, n_trials=trials // 2)
    study.sampler = ZOMinimaxSampler(seed=0, method=method)
    study.optimize(train, n_trials=trials // 2)
    result = study_result(study)
    assert result.feasible and result.nfail == 0 and study.trials[result.trial].state == TrialState.COMPLETE
    assert result.fun < 1 / EPOCHS - 0.35


def test_unnamed_values_at_a_step_leave_the_others_alone():
    study = optuna.create_study(sampler=ZOMinimaxSampler())
    set_constraints(trial := study.ask(), 5.0)
    for step in range(3):
        set_constraints(trial, [-step, -1], step=step)
    with pytest.raises(ValueError, match="step must be a whole number"):
        set_constraints(trial, 0.0, step=0.5)
    assert [np.ravel(each).tolist() for each in trial_constraints(study.tell(trial, 0.0)).values()] == [[5], [-2, -1]]


def tune(trial, shift=0.0, high=1.0):
    kind, x = trial.suggest_categorical("kind", ["a", None, "c"]), trial.suggest_float("x", 0, high)
    return shift + (kind is not None) + (x - 0.8) ** 2


@pytest.fixture(scope="module")
def earlier():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(tune, n_trials=14)
    return study


def test_a_new_study_starts_from_an_earlier_one_without_its_values(earlier):
    study = optuna.create_study(sampler=pickle.loads(pickle.dumps(ZOMinimaxSampler(seed=0, learn_from=earlier))))
    study.optimize(lambda trial: tune(trial, shift=10, high=0.7), n_trials=8)
    assert study.trials[0].params == {"kind": None, "x": 0.7}
    assert study_result(study).fun == study.best_value == pytest.approx(10.01)


def test_its_points_obey_the_known_constraints(earlier):
    rules = {"search_space": {"x": FloatDistribution(0, 1)}, "known_constraints": lambda p: p["x"] - 0.6}
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, learn_from=study_result(earlier), **rules))
    study.optimize(tune, n_trials=7)
    assert study.trials[0].params["x"] > 0.59 and max(trial.params["x"] for trial in study.trials) <= 0.6
    with pytest.raises(TypeError, match="learn_from needs a study"):
        ZOMinimaxSampler(learn_from="study")
