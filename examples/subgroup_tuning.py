"""Tune gradient boosting to serve each of 36 subgroups, and certify it. usage: subgroup_tuning.py [TRIALS]"""

import sys

import optuna

from screening import fit, new_data, scores, train
from zo_plugins import ZOMinimaxSampler, certify, set_constraints, study_result

MOST_NODES = 1500


def objective(trial):
    accuracy, nodes, missed = fit(trial)
    set_constraints(trial, {"missed": missed, "nodes": nodes - MOST_NODES})
    return accuracy


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(direction="maximize", sampler=ZOMinimaxSampler(seed=0))
study.optimize(objective, n_trials=int(sys.argv[1]) if len(sys.argv) > 1 else 40)
print(study_result(study))


def on_new_data(params):
    accuracy, missed = scores(train(params), new_data)
    return accuracy, {"missed": missed}


print(certify(study, on_new_data))
