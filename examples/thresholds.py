"""Tune one decision threshold for each of eight sites through Optuna, so that their error rates are alike.

The scores are synthetic. Every output is a staircase, and few points are feasible.
"""

import numpy as np
import optuna

from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

SITES, SIZE, LARGEST_GAP = 8, 30_000, 0.03
rng = np.random.default_rng(0)
site, ill = rng.integers(SITES, size=SIZE), rng.random(SIZE) < 0.35
score = rng.normal(size=SIZE) + 1.7 * ill + rng.permutation(np.linspace(-0.7, 0.7, SITES))[site]


def objective(trial):
    flagged = score > np.array([trial.suggest_float(f"site {i}", -1.5, 3) for i in range(SITES)])[site]
    limits = {}
    for name, people in (("detection", ill), ("false alarm", ~ill)):
        gap = np.bincount(site[people], flagged[people]) / np.bincount(site[people]) - flagged[people].mean()
        limits[name] = {"high": gap - LARGEST_GAP, "low": -gap - LARGEST_GAP}
    set_constraints(trial, limits)
    return np.mean(flagged != ill)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
study.optimize(objective, n_trials=100)
print(study_result(study))
