"""A worker process on a study of the truss."""

import optuna

import tower
from zo_plugins import ZOMinimaxSampler, set_constraints


def objective(trial):
    weight, limits = tower.analyse([trial.suggest_float(f"a{i:02}", *tower.AREA_RANGE) for i in range(16)])
    set_constraints(trial, limits)
    return weight


def work(name, storage):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.load_study(study_name=name, storage=storage, sampler=ZOMinimaxSampler(seed=0)).optimize(objective, 2000)
