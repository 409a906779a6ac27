from pathlib import Path

import optuna

import optunahub

module = optunahub.load_local_module("samplers/zo_minimax", registry_root=str(Path(__file__).resolve().parents[2]))


def objective(trial):
    x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
    module.set_constraints(trial, {"disc": x * x + y * y - 2})
    return x + y


study = optuna.create_study(sampler=module.ZOMinimaxSampler())
study.optimize(objective, n_trials=60)
print(module.study_result(study))
