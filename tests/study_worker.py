"""A worker process on a shared study."""

import numpy as np
import optuna

import problems
from zo_plugins import ZOMinimaxSampler, set_constraints

PROBLEM = problems.planted(5, 400)[0]


def objective(trial):
    value, limits = PROBLEM.evaluate(
        np.array([trial.suggest_float(f"x{i}", *ends) for i, ends in enumerate(PROBLEM.bounds)])
    )
    set_constraints(trial, limits)
    return value


def work(name, storage):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.load_study(study_name=name, storage=storage, sampler=ZOMinimaxSampler(seed=0)).optimize(objective, 2000)
