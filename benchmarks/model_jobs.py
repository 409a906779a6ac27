"""Tuning jobs with real scikit-learn fits, small enough for thousands of trials. Each gives (value, limits)."""

from functools import cache

import numpy as np
import optuna
from sklearn.datasets import load_diabetes, load_digits, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor


@cache
def digits():
    x, y = load_digits(return_X_y=True)
    return train_test_split(x / 16, y, train_size=250, test_size=700, random_state=0, stratify=y)


@cache
def diabetes():
    return train_test_split(*load_diabetes(return_X_y=True), test_size=0.5, random_state=0)


def boosted(trial):
    """The errors on the test data, and the nodes in all the trees."""
    x, later, y, truth = diabetes()
    model = GradientBoostingRegressor(
        n_estimators=trial.suggest_int("trees", 2, 60, log=True),
        learning_rate=trial.suggest_float("rate", 1e-3, 1, log=True),
        max_depth=trial.suggest_int("depth", 1, 6),
        min_samples_leaf=trial.suggest_int("leaf", 1, 80, log=True),
        subsample=trial.suggest_float("subsample", 0.3, 1),
        max_features=trial.suggest_categorical("features", ["sqrt", None]),
        random_state=0,
    ).fit(x, y)
    nodes = sum(tree.tree_.node_count for tree in model.estimators_[:, 0])
    return model.predict(later) - truth, nodes


def flat(trial):
    """Boosting, with at most 150 nodes in all of its trees: the root mean square error."""
    errors, nodes = boosted(trial)
    return np.sqrt(np.mean(errors**2)), [nodes - 150.0]


def conditional(trial):
    """A choice of four regressors, each with its own parameters: the root mean square error."""
    x, y = make_friedman1(700, 7, noise=0.5, random_state=0)
    kind = trial.suggest_categorical("kind", ["svm", "ridge", "neighbours", "tree"])
    if kind == "svm":
        kernel = trial.suggest_categorical("kernel", ["rbf", "poly", "sigmoid"])
        degree = trial.suggest_int("degree", 2, 5) if kernel == "poly" else 3
        c, gamma = trial.suggest_float("C", 1e-2, 1e3, log=True), trial.suggest_float("gamma", 1e-3, 3, log=True)
        epsilon = trial.suggest_float("epsilon", 0.01, 3, log=True)
        model = SVR(kernel=kernel, degree=degree, C=c, gamma=gamma, epsilon=epsilon, coef0=1, max_iter=20_000)
    elif kind == "ridge":
        model = Ridge(trial.suggest_float("alpha", 1e-3, 1e3, log=True))
    elif kind == "neighbours":
        weights = trial.suggest_categorical("weights", ["uniform", "distance"])
        model = KNeighborsRegressor(trial.suggest_int("k", 1, 50, log=True), weights=weights)
    else:
        depth, leaf = trial.suggest_int("depth", 1, 15), trial.suggest_int("leaf", 1, 30, log=True)
        model = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=leaf, random_state=0)
    return np.sqrt(np.mean((model.fit(x[:200], y[:200]).predict(x[200:]) - y[200:]) ** 2)), []


def pruned(trial):
    """A network with its layers and then their units, under the median pruner: the log loss after six epochs."""
    x, later, y, truth = digits()
    units = [trial.suggest_int(f"units{i}", 8, 128, log=True) for i in range(trial.suggest_int("layers", 1, 3))]
    model = MLPClassifier(
        units,
        activation=trial.suggest_categorical("activation", ["relu", "tanh", "logistic"]),
        learning_rate_init=trial.suggest_float("rate", 1e-4, 0.3, log=True),
        alpha=trial.suggest_float("alpha", 1e-6, 1, log=True),
        batch_size=trial.suggest_int("batch", 32, 250, log=True),
        random_state=0,
    )
    for epoch in range(6):
        model.partial_fit(x, y, classes=range(10))
        if epoch % 2:
            trial.report(loss := log_loss(truth, model.predict_proba(later)), epoch)
            if epoch < 5 and trial.should_prune():
                raise optuna.TrialPruned
    return loss, []


JOBS = [flat, conditional, pruned]
