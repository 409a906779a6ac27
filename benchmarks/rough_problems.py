"""Problems whose outputs have steps, each with a reference value that needs no black-box search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp, minimize


@dataclass(frozen=True)
class Rough:
    name: str
    evaluate: Callable  # x -> (f, c)
    start: np.ndarray
    best: float  # the optimum without the steps, or of the linear relaxation
    levels: tuple | None = None  # (low, high) for integers; floats lie in [0, 1]

    @property
    def call(self):
        return {"x0": self.start, "bounds": [self.levels or (0, 1)] * len(self.start), "integrality": bool(self.levels)}

    def gap(self, x):
        """The share of the start's distance to the optimum that is left; infinite if `x` is infeasible."""
        (f, c), first = self.evaluate(x), self.evaluate(self.start)[0]
        return (f - self.best) / (first - self.best) if c.max() <= 0 else np.inf


def sawtooth(d, m, seed=0):
    """A bowl under half-spaces. A mesh error repeats along each variable, with a slope that opposes the true one."""
    rng = np.random.default_rng([seed, d, m])
    bottom, normals = rng.uniform(0.1, 0.9, d), rng.normal(size=(m, d)) / d**0.5
    limits, teeth = rng.uniform(0.15, 0.6, m), rng.uniform(20, 60, d)

    def smooth(x):
        return np.sum((x - bottom) ** 2), normals @ (x - 0.5) - limits

    def evaluate(x):
        return smooth((np.floor(x * teeth) + 0.5 - 0.3 * (x * teeth % 1 - 0.5)) / teeth)

    rule = {"type": "ineq", "fun": lambda x: -smooth(x)[1], "jac": lambda _: -normals}
    best = minimize(lambda x: smooth(x)[0], np.full(d, 0.5), jac=lambda x: 2 * (x - bottom), constraints=rule).fun
    return Rough(f"sawtooth({d}, {m})", evaluate, np.full(d, 0.5), best)


def plies(d, seed=0):
    """The lightest cantilever whose sections have a free width, and as many whole plies as their stress requires."""
    moments = np.random.default_rng([seed, d]).uniform(0.7, 1.3, d) * np.linspace(1, 0.15, d)

    def parts(x, whole):
        width = 0.4 + 1.6 * x
        layers = whole(20 * moments / width**2) + 2
        return np.mean(layers * width), np.mean(moments**2 / (layers * width**3))

    limit = 0.8 * parts(np.full(d, 0.5), np.ceil)[1]

    def evaluate(x, whole=np.ceil):
        mass, sag = parts(x, whole)
        return mass, np.r_[sag / limit - 1, np.abs(np.diff(x)) - 0.4]

    rule = {"type": "ineq", "fun": lambda x: -evaluate(x, abs)[1]}
    best = minimize(lambda x: evaluate(x, abs)[0], np.full(d, 0.6), bounds=[(0, 1)] * d, constraints=rule).fun
    return Rough(f"plies({d})", evaluate, np.full(d, 0.5), best)


def word_lengths(d, m, seed=0):
    """The fewest bits for d signals, if each of m outputs may gather only so much erratic rounding error."""
    rng, widths = np.random.default_rng([seed, d, m]), np.arange(2, 13)
    costs, gains = rng.uniform(0.5, 2, d), rng.lognormal(0, 1, (m, d)) * rng.lognormal(0, 1.5, d)
    errors = gains[:, :, None] * 2.0**-widths * rng.uniform(0.2, 1.8, (m, d, len(widths)))
    limits = 1.5 * errors[:, :, 4].sum(axis=1)

    def evaluate(bits):
        return costs @ bits, errors[:, np.arange(d), np.round(bits).astype(int) - 2].sum(axis=1) / limits - 1

    rules = LinearConstraint(errors.reshape(m, -1) / limits[:, None], ub=1)
    one_each = LinearConstraint(np.kron(np.eye(d), np.ones(len(widths))), 1, 1)
    found = milp(np.outer(costs, widths).ravel(), integrality=0, bounds=Bounds(0, 1), constraints=[rules, one_each])
    return Rough(f"word_lengths({d}, {m})", evaluate, np.full(d, 12), found.fun, (2, 12))
