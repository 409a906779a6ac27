"""Problems that lead the solver into each of its phases. Every function depends on its point alone, noise included.

The files in fixtures/ were made on these, so a problem here may be added but never changed.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from zo_plugins import IndexedConstraints, Solver, minimize, set_constraints

ROWS = 20_000


@dataclass(frozen=True)
class Phase:
    evaluate: Callable  # x -> (f, c), as the solver sees them
    start: list
    bounds: list
    optimum: float
    gap: float = 1e-5  # how near the optimum a run must come
    budget: int = 300  # evaluations in which it does
    truth: Callable | None = None  # `evaluate` without its noise
    settings: dict = field(default_factory=dict)
    indexed: IndexedConstraints | None = None

    def solver(self, **more):
        return Solver(self.start, bounds=self.bounds, seed=0, **self.settings, **more)

    def minimize(self, evaluate=None, **more):
        arguments = {"bounds": self.bounds, "constraints": self.indexed, "seed": 0, **self.settings, **more}
        return minimize(evaluate or self.evaluate, self.start, **arguments)

    def objective(self, trial):
        """The problem for Optuna."""
        whole = self.settings.get("integrality", [False] * len(self.start))
        suggest = [trial.suggest_int if flag else trial.suggest_float for flag in whole]
        f, c = self.evaluate(np.array([suggest[i](f"x{i}", *pair) for i, pair in enumerate(self.bounds)], float))
        if len(c):
            set_constraints(trial, c)
        return f

    def true_values(self, x):
        f, c = (self.truth or self.evaluate)(x)
        return f, np.r_[c, [] if self.indexed is None else self.indexed.c(x, np.arange(self.indexed.m))]

    def is_solved_by(self, result):
        if "method" in self.settings:  # the paper's methods settle just outside the feasible set
            return abs(self.true_values(result.x_last)[0] - self.optimum) <= self.gap
        f, c = self.true_values(result.x)
        return result.feasible and c.max(initial=0) <= 0 and f <= self.optimum + self.gap


def bowl(x):
    """Its optimum is (0.5, 0.5, 0.8), with f = 0.18 and the multiplier 0.6 on the first row."""
    return float(np.sum((x - 0.8) ** 2)), np.array([x[0] + x[1] - 1, x[2] - 0.9, -x[0]])


def noisy_bowl(x):
    f, c = bowl(x)
    noise = 1e-3 * np.random.default_rng(zlib.crc32(x.tobytes())).normal(size=4)
    return f + noise[0], c + noise[1:]


def rounded_bowl(x):
    f, c = bowl(x)
    return round(f, 3), c.round(3)


def kinked(x):
    """The optimum, (1, 1, 1), lies on a kink of the objective. The constraint has kinks on the way there."""
    return float(np.abs(x - 2).max() + 0.1 * np.abs(x - 2).sum()), np.array([np.abs(x).sum() - 3])


def pass_fail(x):
    return float(x @ x), np.array([float(x.sum() < 3)])


def failing_region(x):
    return np.nan if x.sum() < 2 else float(x @ x), np.zeros(0)


def mixed(x):
    return float(np.sum((x - [3.4, 6.7, 0.5]) ** 2)), np.array([x[0] + x[1] - 9.5])


def plateaus(x):
    return round(float(np.sum((x - [3, 7, 0.5]) ** 2)), 1), np.zeros(0)


def rippled(x):
    return float(np.sum((x - 1) ** 2 + 3 * (1 - np.cos(2 * np.pi * (x - 1))))), np.array([x @ x - 40])


def far(x):
    return float(np.sum((x / [1e4, 1e-3] - 1) ** 2)), np.array([x @ [1e-4, 1e3] - 1])


def off_centre(x):
    return float(np.sum((x - 2) ** 2)), np.zeros(0)


def tangents(x, idx):
    """Half-planes around the unit circle."""
    angles = 2 * np.pi * idx / ROWS
    return x[0] * np.cos(angles) + x[1] * np.sin(angles) - 1


def tangents_by_name(params, idx):
    return tangents([params["x0"], params["x1"]], idx)


def long_vector(x):
    return off_centre(x)[0], tangents(x, np.arange(ROWS))


def wide(x):
    return float(np.sum((x - 0.7) ** 2)), np.array([x.mean() - 0.6])


CUBE = ([0.1] * 3, [(0, 1)] * 3)
LATTICE = ([0, 0, 0.1], [(0, 12), (0, 12), (0, 1)])
CIRCLE = ([0.0, -1.0], [(-3, 3)] * 2, 9 - 4 * 2**0.5)
WHOLE = {"integrality": [True, True, False]}
TANGENTS = IndexedConstraints(tangents, ROWS)

PHASES = {
    "smooth": Phase(bowl, *CUBE, 0.18, budget=80),
    "noise": Phase(noisy_bowl, *CUBE, 0.18, gap=0.01, truth=bowl),
    "rounding": Phase(rounded_bowl, *CUBE, 0.18, gap=0.01, truth=bowl),
    "kinks": Phase(kinked, [5, -4, 0], [(-9, 9)] * 3, 1.3, gap=0.02),
    "walls": Phase(pass_fail, [4, 1, 3], [(-5, 5)] * 3, 3, gap=0.1, budget=600),
    "failures": Phase(failing_region, [4, 1], [(-5, 5)] * 2, 2, gap=0.05, budget=400),
    "lattice": Phase(mixed, *LATTICE, 0.65, settings=WHOLE),
    "surrogate": Phase(plateaus, *LATTICE, 0, gap=0.1, settings=WHOLE),
    "restarts": Phase(rippled, [4, -3], [(-5, 5)] * 2, 0, budget=600),
    "scales": Phase(far, [0, 0], [(None, None)] * 2, 0.5),
    "blocks": Phase(wide, [0.1] * 100, [(0, 1)] * 100, 1, gap=1e-3, budget=700),
    "long-vector": Phase(long_vector, *CIRCLE, gap=1e-3, budget=100),
    "working-set": Phase(off_centre, *CIRCLE, gap=1e-3, indexed=TANGENTS),
    "dszog": Phase(bowl, *CUBE, 0.18, gap=0.03, budget=700, settings={"method": "dszog"}),
    "adszog": Phase(bowl, *CUBE, 0.18, gap=0.03, budget=700, settings={"method": "adszog"}),
    "bulk-weights": Phase(off_centre, *CIRCLE, gap=0.5, budget=800, settings={"method": "adszog"}, indexed=TANGENTS),
}


def drive(solver, count, evaluate=bowl):
    """Ask and tell `count` points, and return them."""
    points = []
    for _ in range(count):
        points.append(solver.ask())
        solver.tell(points[-1], *evaluate(points[-1]))
    return np.array(points)
