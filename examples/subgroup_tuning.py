"""Tune gradient boosting through Optuna, so that it serves each of 36 subgroups. usage: subgroup_tuning.py [TRIALS]"""

import sys

import optuna

from screening import fit, new_data, scores, train
from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

MOST_NODES = 1500


def objective(trial):
    accuracy, nodes, shortfall = fit(trial)
    set_constraints(trial, {"recall": shortfall, "nodes": nodes - MOST_NODES})
    return accuracy


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(direction="maximize", sampler=ZOMinimaxSampler(seed=0))
study.optimize(objective, n_trials=int(sys.argv[1]) if len(sys.argv) > 1 else 40)
result = study_result(study)
print(result)
for candidate in result.shortlist(3):
    accuracy, recall, _ = scores(train(candidate["params"]), new_data)
    print(f"trial {candidate['trial']} on new data: accuracy {accuracy:.3f}, least recall {recall.min():.3f}")
