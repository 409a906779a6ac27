"""Logistic regression under fairness limits: every subgroup's mean predicted rate stays near the overall one."""

import argparse
from itertools import combinations

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit

import tabular
from zo_plugins import FiniteSum, minimize

RIDGE = 1e-4


def subgroups(frame, columns, smallest):
    """Row numbers by name, for the values of one, two or three of `columns`. Numbers are cut into quartiles."""
    levels = pd.DataFrame({name: _levels(frame[name]) for name in columns})
    found = {}
    for chosen in (list(c) for size in (1, 2, 3) for c in combinations(columns, size)):
        for values, rows in levels.groupby(chosen).indices.items():
            if len(rows) >= smallest:
                found[" & ".join(f"{n}={v}" for n, v in zip(chosen, np.atleast_1d(values), strict=True))] = rows
    return found


def _levels(values):
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 4:
        values = pd.qcut(values, 4, duplicates="drop")
    return values.map(str)


class Task:
    """Its functions take a matrix of weight vectors."""

    def __init__(self, train, groups, allowed):
        self.train, self.names, self.allowed = train, list(groups), allowed
        self.means = scipy.sparse.lil_array((len(groups), len(train.labels)))
        for i, rows in enumerate(groups.values()):
            self.means[i, rows] = 1 / len(rows)
        self.means = self.means.tocsr()

    def loss(self, weights, idx):
        margins = self.train.labels[idx] * (weights @ self.train.features[idx].T)
        return np.logaddexp(0, -margins) + RIDGE * np.sum(weights**2, axis=-1, keepdims=True)

    def gaps(self, weights):
        rates = expit(self.train.features @ weights.T)
        return (self.means @ rates - rates.mean(axis=0)).T

    def limits(self, weights):
        gaps = self.gaps(weights)
        above = {f"{name}: too high": gaps[:, i] - self.allowed for i, name in enumerate(self.names)}
        return above | {f"{name}: too low": -gaps[:, i] - self.allowed for i, name in enumerate(self.names)}

    def fit(self):
        loss, start = FiniteSum(self.loss, len(self.train.labels)), np.zeros(self.train.features.shape[1])
        return minimize(loss, start, constraints=self.limits, vectorized=True, tol=1e-5, seed=0)


def diabetes():
    from sklearn.datasets import load_diabetes

    frame = load_diabetes(as_frame=True, scaled=False).frame
    return frame.assign(target=frame.target > frame.target.median())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    tabular.add_arguments(parser)
    parser.add_argument("--groups", nargs="+", help="columns that define the subgroups (default: the first three)")
    parser.add_argument("--allowed", type=float, default=0.1, help="largest gap between rates")
    parser.add_argument("--smallest", type=int, default=15, help="fewest rows in a subgroup")
    arguments = parser.parse_args()
    train, test = tabular.from_arguments(parser, arguments, diabetes)
    try:
        columns = [tabular.column(train.frame, name) for name in arguments.groups or train.frame.columns[:3]]
    except tabular.TableError as error:
        parser.error(str(error))
    groups = subgroups(train.frame, columns, arguments.smallest)
    if not groups:
        parser.error(f"No subgroup has {arguments.smallest} rows: lower --smallest, or choose other --groups.")
    result = Task(train, groups, arguments.allowed).fit()
    print(f"{2 * len(groups)} limits\n{result}")
    print(f"accuracy: {train.accuracy(result.x):.3f} in training, {test.accuracy(result.x):.3f} in the test")
