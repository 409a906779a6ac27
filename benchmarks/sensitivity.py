"""`what_if` and `importances` against closed forms."""

import sections  # isort: skip

from typing import NamedTuple

import numpy as np
import optuna

from zo_plugins import ZOMinimaxSampler, minimize, set_constraints, study_result

SEEDS, RELAXATIONS = range(100_000, 100_004), (0.05, 0.2)
optuna.logging.set_verbosity(optuna.logging.ERROR)


class Task(NamedTuple):
    """A problem in the unit box, with a last variable that has no effect."""

    evaluate: object
    dimension: int
    optimum: object  # of the amount by which "limit" is relaxed


def bowl(d):
    weights = np.linspace(1, 4, d)
    return Task(
        lambda x: (weights @ (x[:d] - 0.9) ** 2, {"limit": x[:d].mean() - 0.45, "slack": x[0] - 2}),
        d + 1,
        lambda more: (d * (0.45 - more)) ** 2 / np.sum(1 / weights),
    )


TASKS = {
    "a bowl under a plane": bowl(3),
    "a plane in a ball": Task(
        lambda x: (-x[:4] @ [1, 2, 2, 4], {"limit": x[:4] @ x[:4] - 0.6}), 5, lambda more: -5 * (0.6 + more) ** 0.5
    ),
    "a vertex, until another limit binds": Task(
        lambda x: (-3 * x[0] - 5 * x[1], {"limit": x[0] + x[1] - 0.6, "b": x[0] + 3 * x[1] - 1.2, "c": x[0] - 0.45}),
        3,
        lambda more: -2.4 - 2 * min(more, 0.1),
    ),
    "a hyperbola": Task(
        lambda x: (x[0] + 2 * x[1], {"limit": 0.3 - x[0] * x[1]}), 3, lambda more: 2 * (2 * (0.3 - more)) ** 0.5
    ),
}


def through_minimize(task, seed, **settings):
    start = np.random.default_rng(seed).uniform(0.2, 0.8, task.dimension)
    return minimize(task.evaluate, start, bounds=[(0, 1)] * task.dimension, seed=seed, **settings)


def through_optuna(task, seed, **settings):
    def objective(trial):
        f, limits = task.evaluate(np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(task.dimension)]))
        set_constraints(trial, limits)
        return f

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed, **settings))
    study.optimize(objective, n_trials=50)
    return study_result(study)


RUNS = {
    "minimize": through_minimize,
    "Optuna, 50 trials": through_optuna,
    "the surrogate search alone, 50 trials": lambda task, seed: through_optuna(task, seed, method="surrogate"),
    "the regression search alone": lambda task, seed: through_minimize(task, seed, method="regression", max_evals=100),
}


def answers():
    """The error of the gain by `what_if`, that of the price, and the share of the variable without effect."""
    for title, run in RUNS.items():
        errors, prices, shares = [], [], []
        for task in TASKS.values():
            for result in (run(task, seed) for seed in SEEDS):
                for more in RELAXATIONS:
                    gain = result.fun - result.what_if({"limit": more})["fun"]
                    errors.append(abs(gain / (task.optimum(0) - task.optimum(more)) - 1))
                price = dict(zip(result.names, result.table()["price"], strict=True)).get("limit", 0.0)
                prices.append(abs(price * 1e-6 / (task.optimum(1e-6) - task.optimum(0)) - 1))
                shares.append(result.importances()[f"x{task.dimension - 1}"])
        print(
            f"{title}: gain off by {np.median(errors):.1%} in the median and {np.quantile(errors, 0.9):.0%} in nine of "
            f"ten; price off by {np.median(prices):.0%}; share at most {max(shares):.3f}",
            flush=True,
        )


if __name__ == "__main__":
    sections.main(answers)
