"""Choose a bit width for each group of a network's weights, so that no slice of the data loses much accuracy.

Accuracy moves in erratic steps, so differences between neighbouring widths mislead. The sampler finds that out itself.
"""

import numpy as np
import optuna
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

GROUPS, LARGEST_LOSS = 8, 0.03  # in each layer; of a slice's accuracy
X, y = load_digits(return_X_y=True)
net = MLPClassifier((32, 16), max_iter=600, tol=1e-2, random_state=0).fit(X[::2] / 16, y[::2])
X, y = X[1::2] / 16, y[1::2]
heavy = X.sum(axis=1) > np.median(X.sum(axis=1))
slices = {f"digit {k}": y == k for k in range(10)} | {"heavy strokes": heavy, "light strokes": ~heavy}


def accuracies(layers):
    signal = X
    for weights, bias in zip(layers[:-1], net.intercepts_, strict=False):
        signal = np.maximum(signal @ weights + bias, 0)
    right = (signal @ layers[-1] + net.intercepts_[-1]).argmax(axis=1) == y
    return {name: right[rows].mean() for name, rows in slices.items()}


def objective(trial):
    layers, bits = [weights.copy() for weights in net.coefs_], 0
    for i, weights in enumerate(layers):
        for j, group in enumerate(np.array_split(weights, GROUPS, axis=1)):
            width = trial.suggest_int(f"layer {i} group {j}", 2, 8)
            unit = np.abs(group).max() / (2 ** (width - 1) - 1)
            group[:] = np.round(group / unit) * unit
            bits += width * group.size
    losses = {name: full[name] - accuracy for name, accuracy in accuracies(layers).items()}
    set_constraints(trial, {name: loss - LARGEST_LOSS for name, loss in losses.items()})
    return bits / sum(weights.size for weights in layers)


full = accuracies(net.coefs_)
optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
study.optimize(objective, n_trials=80)
print(study_result(study))
