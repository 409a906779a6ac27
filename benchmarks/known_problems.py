"""Generated problems with known constraints, and one way to run each front end on them."""

from dataclasses import dataclass
from typing import Any

import nevergrad as ng
import numpy as np
import optuna
import scipy.optimize

import zo_nevergrad
from zo_plugins import Solver, ZOMinimaxSampler, equality, minimize, set_constraints, study_result

KINDS = ("linear", "curved", "simplex", "sphere", "ordered", "yes/no ball", "yes/no planes")
LOW, HIGH = -2.0, 2.0


@dataclass
class Ruled:
    """A convex bowl under a few black-box limits, and a rule that holds it away from its bottom."""

    kind: str
    evaluate: Any
    distances: Any  # of the rule: <= 0, or 0 for an equality
    start: np.ndarray
    best: float = np.nan

    @property
    def is_equality(self):
        return self.kind in ("simplex", "sphere")

    def rule(self, x):
        """As `known_constraints` takes it."""
        values = self.distances(x)
        return equality(values) if self.is_equality else values <= 0 if self.kind.startswith("yes/no") else values

    def breaks(self, x):
        return bool(np.abs(self.distances(x)).max() > 1e-9 if self.is_equality else self.distances(x).max() > 0)

    def is_solved_by(self, f, c):
        return np.max(c) <= 0 and f <= self.best + 1e-4 * abs(self.best)


def ruled(kind, d, seed):
    rng = np.random.default_rng([seed, d, KINDS.index(kind)])
    bottom, root = rng.uniform(0.5, 1.5, d) * rng.choice([-1, 1, 1], d), np.eye(d) + 0.2 * rng.normal(size=(d, d))
    normals, limits = rng.normal(size=(3 * d, d)) / d**0.5, rng.normal(size=(20, d)) / d**0.5
    distances = {
        "linear": lambda x: normals @ x - 0.5,
        "curved": lambda x: np.array([x @ x - d / 3, np.sum(np.exp(x[: d // 2])) - 1.3 * (d // 2)]),
        "simplex": lambda x: np.array([x.sum() - 1]),
        "sphere": lambda x: np.array([x @ x - d / 4]),
        "ordered": lambda x: -np.diff(x),
        "yes/no ball": lambda x: np.array([x @ x - d / 3]),
        "yes/no planes": lambda x: normals[:d] @ x - 0.4,
    }[kind]
    start = {"simplex": np.full(d, 1 / d), "sphere": np.sign(bottom) / 2}.get(kind, np.zeros(d))

    def evaluate(x):
        return 1 + np.sum((root @ (x - bottom)) ** 2), limits @ x + 0.05 * (x @ x) / d - 0.9

    made = Ruled(kind, evaluate, distances, start)
    truth = [
        {"type": "ineq", "fun": lambda x: -evaluate(x)[1]},
        {"type": "eq" if made.is_equality else "ineq", "fun": lambda x: -distances(x)},
    ]
    options = {"ftol": 1e-12, "maxiter": 500}
    bounds = [(LOW, HIGH)] * d
    made.best = scipy.optimize.minimize(
        lambda x: evaluate(x)[0], start, bounds=bounds, constraints=truth, options=options
    ).fun
    return made


def through_minimize(problem, function, budget, **settings):
    bounds = [(LOW, HIGH)] * len(problem.start)
    return minimize(
        function, problem.start, bounds=bounds, known_constraints=problem.rule, max_evals=budget, seed=0, **settings
    )


def through_solver(problem, function, budget, **settings):
    solver = Solver(
        problem.start, bounds=[(LOW, HIGH)] * len(problem.start), known_constraints=problem.rule, seed=0, **settings
    )
    for _ in range(budget):
        x = solver.ask()
        solver.tell(x, *function(x))
    return solver.result()


def through_optuna(problem, function, budget, **settings):
    names = [f"x{i}" for i in range(len(problem.start))]

    def objective(trial):
        f, c = function(np.array([trial.suggest_float(name, LOW, HIGH) for name in names]))
        set_constraints(trial, c)
        return f

    sampler = ZOMinimaxSampler(
        seed=0,
        known_constraints=lambda params: problem.rule(np.array([params[name] for name in names])),
        search_space=dict.fromkeys(names, optuna.distributions.FloatDistribution(LOW, HIGH)),
        **settings,
    )
    study = optuna.create_study(sampler=sampler)
    study.enqueue_trial(dict(zip(names, problem.start.tolist(), strict=True)))
    study.optimize(objective, n_trials=budget)
    return study_result(study)


def through_nevergrad(problem, function, budget, **settings):
    space = ng.p.Array(init=problem.start, lower=LOW, upper=HIGH)
    space.random_state.seed(0)

    def checker(x, i):
        value = np.ravel(problem.rule(x))[i]
        return bool(value) if value.dtype == bool else -float(value)

    for i in range(np.size(problem.rule(problem.start))):
        space.register_cheap_constraint(lambda x, i=i: checker(x, i))
    optimizer = zo_nevergrad.ZOMinimaxOptimizer(**settings)(space, budget=budget)
    for _ in range(budget):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *function(candidate.value))
    return optimizer.result()


FRONT_ENDS = {
    "minimize": through_minimize,
    "Solver": through_solver,
    "Optuna": through_optuna,
    "Nevergrad": through_nevergrad,
}


class Watched:
    """The problem's function, which counts the points that break the rule and notes the first that solves it."""

    def __init__(self, problem):
        self.problem, self.calls, self.broken, self.reached = problem, 0, 0, None

    def __call__(self, x):
        f, c = self.problem.evaluate(x)
        self.calls, self.broken = self.calls + 1, self.broken + self.problem.breaks(x)
        near = (
            np.abs(self.problem.distances(x)).max() <= 1e-6 if self.problem.is_equality else not self.problem.breaks(x)
        )
        if self.reached is None and near and self.problem.is_solved_by(f, c):
            self.reached = self.calls
        return f, c
