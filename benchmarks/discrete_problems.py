"""Problems with catalogue parts and switches, each with its optimum from HiGHS or by enumeration."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, lsq_linear, milp

from zo_plugins import Catalogue, LogRange, equality, minimize

E24_DIGITS = [10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91]
E24 = [float(f"{digits}e{power}") for power in (-11, -10, -9) for digits in E24_DIGITS] + [1e-7]
E96 = [round(100 * 10 ** (k / 96)) * 10.0**power for power in (1, 2) for k in range(96)] + [1e5]
FILTER_START = [1e4, 1e4, 1.6e-9, 1.5e-9, 1e4, 1e4, 2.2e-9, 1.1e-9, 1e4, 1e4, 6.2e-9, 3.9e-10]

_FREQUENCIES = np.geomspace(1e3, 1e5, 121)
_CORNERS = [(1.0, 3e6), (1.02, 2e6), (0.98, 4e6)]  # the capacitors' drift, and the amplifiers' bandwidth in Hz


def low_pass(x):
    """Three Sallen-Key stages of (R1, R2, C1, C2): the total capacitance, and 789 limits over three corners."""
    s, decibels = 2j * np.pi * _FREQUENCIES, np.zeros((3, 3, len(_FREQUENCIES)))
    for stage, (r1, r2, c1, c2) in enumerate(np.reshape(x, (3, 4))):
        for corner, (drift, bandwidth) in enumerate(_CORNERS):
            gain, y1, y2 = 1 / (1e-5 + 1j * _FREQUENCIES / bandwidth), s * c1 * drift, s * (c2 * drift + 5e-12)
            # Currents at the amplifier's input, at its output behind 50 ohms, and between the resistors.
            plus_over_middle = 1 / (1 + r2 * y2)
            out_over_middle = (gain * plus_over_middle + 50 * y1) / (1 + gain + 50 * y1)
            middle = 1 / (1 + r1 * (y2 * plus_over_middle + y1 * (1 - out_over_middle)))
            decibels[stage:, corner] += 20 * np.log10(np.abs(middle * out_over_middle))
    out = decibels[-1]
    limits = {"ripple": out[:, :78] - 0.5, "droop": -0.5 - out[:, :61], "stop": out[:, 78:] + 45}
    return np.reshape(x, (3, 4))[:, 2:].sum(), limits | {
        "inner": decibels[:2, 0] - 3,
        "noise": np.reshape(x, (3, 4))[:, :2].sum() - 9e4,
    }


@dataclass
class Discrete:
    evaluate: Any
    start: Any
    bounds: Any
    best: float
    rule: Any = None  # cheap constraints, which may be given either way

    def solve(self, known=False, **settings):
        rule = {"known_constraints" if known else "constraints": self.rule}
        return minimize(self.evaluate, self.start, bounds=self.bounds, **rule, **settings)

    def is_solved_by(self, result, gap=1e-6):
        return result.feasible and result.fun <= self.best + gap * abs(self.best)


def filter_with(resistors, seed=0):
    """Seeds above 0 start from parts that are up to about 30% off."""
    start = FILTER_START * np.exp(0.15 * np.random.default_rng(seed).normal(size=12) * (seed > 0))
    return Discrete(low_pass, start, [resistors, resistors, Catalogue(E24), Catalogue(E24)] * 3, 16.11e-9)


def e24_filter(seed=0):
    return filter_with(LogRange(1e3, 1e5), seed)


def e96_filter(seed=0):
    return filter_with(Catalogue(E96), seed)


def knapsack(seed, items=12, limits=1):
    rng = np.random.default_rng([seed, items, limits])
    weights = rng.uniform(1, 20, (limits, items))
    values, room = weights.mean(axis=0) + rng.uniform(0, 10, items), 0.45 * weights.sum(axis=1)
    found = milp(-values, integrality=1, bounds=Bounds(0, 1), constraints=LinearConstraint(weights, ub=room))
    return Discrete(
        lambda z: -values @ z, np.zeros(items), [Catalogue([0, 1])] * items, found.fun, lambda z: weights @ z - room
    )


def assignment(seed, n=4):
    """As a matrix of switches."""
    costs = np.random.default_rng([seed, n]).uniform(1, 10, (n, n))

    def once_each(z):
        return equality(np.r_[z.reshape(n, n).sum(axis=0), z.reshape(n, n).sum(axis=1)] - 1)

    start = np.eye(n).ravel() * (seed % 2)
    best = costs[linear_sum_assignment(costs)].sum()
    return Discrete(lambda z: costs.ravel() @ z, start, [Catalogue([0, 1])] * n**2, best, once_each)


def assignment_by_choice(seed, n=4):
    """As one choice for each worker: by name for odd seeds, and by number for even ones."""
    costs = np.random.default_rng([seed, n]).uniform(1, 10, (n, n))
    tasks = [f"task {k}" for k in range(n)] if seed % 2 else list(range(n))
    return Discrete(
        lambda x: sum(costs[i, tasks.index(task)] for i, task in enumerate(x)),
        tasks,
        [Catalogue(tasks)] * n,
        costs[linear_sum_assignment(costs)].sum(),
        lambda x: [list(x).count(task) - 1 for task in tasks],
    )


def best_subset(seed, n=8, k=3, product=False):
    """Least squares with at most k of n terms. A switch either bounds its coefficient, or multiplies it."""
    rng = np.random.default_rng([seed, n, k])
    terms = rng.normal(size=(30, n)) + 0.6 * rng.normal(size=(30, 1))
    target = terms @ rng.uniform(-1.5, 1.5, n) + 0.3 * rng.normal(size=30)
    best = min(
        2 * lsq_linear(terms[:, list(subset)], target, (-3, 3), tol=1e-12).cost for subset in combinations(range(n), k)
    )

    def evaluate(x):
        return np.sum((terms @ (x[:n] * x[n:] if product else x[:n]) - target) ** 2)

    def rule(x):
        return np.r_[x[n:].sum() - k, [] if product else np.r_[x[:n] - 3 * x[n:], -x[:n] - 3 * x[n:]]]

    return Discrete(evaluate, np.zeros(2 * n), [(-3, 3)] * n + [Catalogue([0, 1])] * n, best, rule)
