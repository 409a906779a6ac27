"""Classification under pairwise constraints: each positive should outscore each negative.

On real data only a constant score meets them all, so they are soft: beta is finite, and the answer is `x_last`.
"""

import argparse

import numpy as np

import tabular
from zo_plugins import FiniteSum, IndexedConstraints, minimize

OPTIONS = {"beta": 0.02, "lam": 1.0, "q": 32, "data_batch": 256, "eta_w": 0.1}


def formulate(train):
    """The logistic loss and the pairs, for a matrix of weight vectors."""
    positives, negatives = train.features[train.labels > 0], train.features[train.labels < 0]

    def loss(weights, idx):
        return np.logaddexp(0, -train.labels[idx] * (weights @ train.features[idx].T))

    def inversions(weights, idx):
        return weights @ (negatives[idx % len(negatives)] - positives[idx // len(negatives)]).T

    return FiniteSum(loss, len(train.labels)), IndexedConstraints(inversions, len(positives) * len(negatives))


def fit(train, steps=1500, method="adszog", options=OPTIONS, seed=0):
    loss, pairs = formulate(train)
    start, budget = np.zeros(train.features.shape[1]), steps * (options["q"] + 1)
    return minimize(
        loss, start, constraints=pairs, method=method, options=options, max_evals=budget, vectorized=True, seed=seed
    )


def breast_cancer():
    from sklearn.datasets import load_breast_cancer

    return load_breast_cancer(as_frame=True).frame


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tabular.add_arguments(parser)
    parser.add_argument("--steps", type=int, default=1500)
    arguments = parser.parse_args()
    train, test = tabular.from_arguments(parser, arguments, breast_cancer)
    result = fit(train, arguments.steps)
    print(
        f"{len(train.labels)} rows, {len(result.x)} weights, {formulate(train)[1].m:,} pairs, {result.ncev:,} queries"
    )
    print(f"accuracy: {train.accuracy(result.x_last):.3f} in training, {test.accuracy(result.x_last):.3f} in the test")
