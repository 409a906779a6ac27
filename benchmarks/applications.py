"""The paper's two applications on UCI Adult (Becker and Kohavi, 1996).

usage: ADULT=path/to/adult.data applications.py [pairs] [fair] [ablation]
"""

import sections  # isort: skip
import problems  # noqa: F401  # isort: skip  (it puts examples/ on the path)

import os
import sys
from unittest.mock import patch

import numpy as np
import scipy.optimize
from scipy.special import expit

import fairness
import pairwise
import tabular
from zo_plugins import FiniteSum, IndexedConstraints, minimize
from zo_plugins._methods.dszog.dual import BulkOnDevice

AGE, MARITAL_STATUS, RACE, SEX = "1", "6", "9", "10"


def adult(rows):
    if "ADULT" not in os.environ:
        sys.exit(__doc__)
    return tabular.prepare(tabular.read_table(os.environ["ADULT"]), rows=rows)


def pairs():
    """Pairwise constraints on 1,000 rows; the other rows are the test."""
    train, test = adult(1000)
    runs = [sections.timed(pairwise.fit, train, seed=seed) for seed in range(3)]
    print(f"{pairwise.formulate(train)[1].m:,} constraints")
    print(
        *(f"test accuracy {test.accuracy(result.x_last):.3f} in {seconds:.1f} s" for result, seconds in runs), sep="\n"
    )


def fairness_task():
    train, _ = adult(10**6)
    return fairness.Task(train, fairness.subgroups(train.frame, [AGE, MARITAL_STATUS, RACE, SEX], 100), 0.1)


def fair():
    """Subgroup limits on all rows, against SLSQP with exact gradients."""
    task = fairness_task()
    x, y, everything = task.train.features, task.train.labels, np.arange(len(task.train.labels))

    def objective(w):
        return task.loss(w, everything).mean(), -x.T @ (y * expit(-y * (x @ w))) / len(y) + 2 * fairness.RIDGE * w

    def slopes(w):
        rates = expit(x @ w)
        each = x * (rates * (1 - rates))[:, None]
        gaps = task.means @ each - each.mean(axis=0)
        return np.r_[-gaps, gaps]

    room = {"type": "ineq", "fun": lambda w: task.allowed + np.r_[-task.gaps(w), task.gaps(w)], "jac": slopes}
    exact = {"jac": True, "method": "SLSQP", "constraints": room, "options": {"maxiter": 1000, "ftol": 1e-9}}
    runs = {
        "ours": sections.timed(task.fit),
        "SLSQP": sections.timed(scipy.optimize.minimize, objective, np.zeros(x.shape[1]), **exact),
    }
    print(f"{2 * len(task.names)} limits, {x.shape[1]} weights")
    for name, (result, seconds) in runs.items():
        worst = np.abs(task.gaps(result.x)).max() - task.allowed
        print(
            f"{name}: accuracy {task.train.accuracy(result.x):.4f}, loss {result.fun:.5f}, "
            f"largest limit {worst:.1e}, {result.nfev} evaluations, {seconds:.0f} s"
        )


def uniform_draws(bulk, p, uniforms):
    return (uniforms * bulk.m).astype(int), np.full(len(uniforms), 1 / bulk.m)


def ablate(loss, limits, options, steps, train, test):
    everything, start = np.arange(limits.m), np.zeros(train.features.shape[1])
    for method in ("adszog", "dszog"):
        for sampling in ("from p", "uniform", "full"):
            constraints = (lambda w: limits.c(w, everything)) if sampling == "full" else limits
            settings = {"method": method, "options": options, "max_evals": steps * (options["q"] + 1), "seed": 0}
            # Uniform draws are not part of the product, so they are patched in.
            with patch.object(BulkOnDevice, "sample", uniform_draws if sampling == "uniform" else BulkOnDevice.sample):
                result, seconds = sections.timed(
                    minimize, loss, start, constraints=constraints, vectorized=True, **settings
                )
            values = limits.c(result.x_last[None], everything)
            print(
                f"{method:7}{sampling:8} accuracy {test.accuracy(result.x_last):.3f}, "
                f"violated {np.mean(values > 0):.1%}, largest {values.max():.3f}, "
                f"{result.ncev:.1e} queries, {seconds:.0f} s",
                flush=True,
            )


def ablation():
    """How the constraints are sampled, and ADSZOG against DSZOG, at equal numbers of steps."""
    train, test = adult(1000)
    loss, limits = pairwise.formulate(train)
    positives, negatives = train.features[train.labels > 0], train.features[train.labels < 0]

    def inversions(w, idx):  # scoring the rows first is what makes a full batch affordable
        return (w @ negatives.T)[:, idx % len(negatives)] - (w @ positives.T)[:, idx // len(negatives)]

    print("pairwise, 300 steps")
    ablate(loss, IndexedConstraints(inversions, limits.m), pairwise.OPTIONS, 300, train, test)
    task = fairness_task()

    def rate_limits(w, idx):
        gaps = task.gaps(w)
        return np.concatenate([gaps, -gaps], axis=1)[:, idx] - task.allowed

    print("fairness, 600 steps")
    options = {"beta": 30.0, "lam": 0.1, "q": 32, "eta_w": 0.05, "constraint_batch": 16, "dual_batch": 32}
    limits = IndexedConstraints(rate_limits, 2 * len(task.names))
    ablate(FiniteSum(task.loss, len(task.train.labels)), limits, options, 600, task.train, task.train)


if __name__ == "__main__":
    sections.main(pairs, fair, ablation)
