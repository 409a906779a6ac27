"""A screening model for 36 subgroups, by gradient boosting. The data are synthetic."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from zo_plugins import mean_at_most

REGIONS, AGES, MOST_MISSED = 12, 3, 0.35
NAMES = np.array([f"region {region}, age {age}" for region in range(REGIONS) for age in range(AGES)])
rng = np.random.default_rng(0)
offsets = rng.normal(0, 0.35, (REGIONS, AGES))


def sample(size):
    region, age, signals = rng.integers(REGIONS, size=size), rng.integers(AGES, size=size), rng.normal(size=(size, 4))
    risk = 1.6 * signals[:, 0] + signals[:, 1] * signals[:, 2] + np.sin(2 * signals[:, 3]) + offsets[region, age] - 1
    return np.c_[signals, region, age], risk + rng.logistic(size=size) > 0, region * AGES + age


training, validation, new_data = sample(3000), sample(12_000), sample(12_000)


def train(params):
    settings = {name: value for name, value in params.items() if name != "weight"}
    features, ill, _ = training
    return HistGradientBoostingClassifier(**settings, random_state=0).fit(
        features, ill, np.where(ill, params["weight"], 1)
    )


def scores(model, data):
    """The accuracy, and the limit on the share of each subgroup's ill people who are missed."""
    features, ill, group = data
    found = model.predict(features)
    return np.mean(found == ill), mean_at_most(~found[ill], MOST_MISSED, groups=NAMES[group[ill]])


def fit(trial):
    """The accuracy, the nodes in all the trees, and the subgroups' limits."""
    trial.suggest_int("max_iter", 5, 60, log=True)
    trial.suggest_int("max_leaf_nodes", 2, 40, log=True)
    trial.suggest_int("min_samples_leaf", 2, 200, log=True)
    trial.suggest_float("learning_rate", 0.01, 1, log=True)
    trial.suggest_float("weight", 0.5, 8, log=True)
    accuracy, missed = scores(train(trial.params), validation)
    return accuracy, trial.params["max_iter"] * (2 * trial.params["max_leaf_nodes"] - 1), missed
