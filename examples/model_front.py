"""A model's error against its size, under a limit on each of 36 subgroups. usage: model_front.py [TRIALS]"""

import sys
import warnings

import optuna

from screening import fit
from zo_plugins import ZOMinimaxSampler, set_constraints, study_result


def objective(trial):
    accuracy, nodes, missed = fit(trial)
    set_constraints(trial, {"missed": missed})
    return 1 - accuracy, nodes


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(directions=["minimize", "minimize"], sampler=ZOMinimaxSampler(seed=0))
with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
    study.set_metric_names(["error", "nodes"])
study.optimize(objective, n_trials=int(sys.argv[1]) if len(sys.argv) > 1 else 60)
print(study_result(study))
print(f"Optuna's best trials: {sorted(trial.number for trial in study.best_trials)}")
