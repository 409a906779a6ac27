"""Tune a classifier through Optuna, so that no subgroup's recall is poor."""

import numpy as np
import optuna
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

features, progression = load_diabetes(return_X_y=True)
severe = progression > np.median(progression)
older, sex = features[:, 0] > 0, features[:, 1] > 0
GROUPS = {"younger": ~older, "older": older, "sex 1": ~sex, "sex 2": sex}


def objective(trial):
    model = LogisticRegression(
        C=trial.suggest_float("C", 1e-2, 1e4, log=True),
        class_weight={False: 1, True: trial.suggest_float("weight", 0.5, 5, log=True)},
        fit_intercept=trial.suggest_categorical("intercept", [True, False]),
    )
    predicted = cross_val_predict(model, features, severe, cv=3)
    set_constraints(trial, {f"recall, {name}": 0.8 - predicted[rows & severe].mean() for name, rows in GROUPS.items()})
    return np.mean(predicted == severe)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(direction="maximize", sampler=ZOMinimaxSampler(seed=0))
study.optimize(objective, n_trials=120)
print(study_result(study))
