"""Problems whose limits come in scenarios, each with a reference that needs no black-box search."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp, minimize

from zo_plugins import Scenarios


class Polytope:
    """A linear objective under `limits` half-spaces, whose normals scatter from scenario to scenario."""

    def __init__(self, d, count, limits=2, seed=0):
        rng = np.random.default_rng([seed, d, limits])
        self.cost, usual = -rng.uniform(0.5, 1.5, d), rng.uniform(0.5, 1.5, (limits, d))
        self.normals = (usual + 0.35 * rng.normal(size=(count, limits, d))) / d
        self.count, self.calls = count, []
        self.call = {"x0": np.full(d, 0.2), "bounds": [(0, 3)] * d}

    def fun(self, x):
        return self.cost @ x

    def limits(self, x, scenario=...):
        return self.normals[scenario] @ x - 1

    def simulate(self, x, scenario):
        self.calls.append((np.asarray(x).tobytes(), scenario))
        return self.limits(x, scenario)

    def scenarios(self, **settings):
        return Scenarios(self.simulate, range(self.count), **settings)

    def broken(self, x):
        return np.flatnonzero(self.limits(np.asarray(x)).max(axis=1) > 0).tolist()

    def best(self, allowed=0):
        """The optimum by HiGHS, if so many scenarios may be broken."""
        count, limits, d = self.normals.shape
        rows, switches = self.normals.reshape(-1, d), count if allowed else 0
        lifts = -3 * np.abs(rows).sum(axis=1)[:, None] * np.repeat(np.eye(count, switches), limits, axis=0)
        binary = np.r_[np.zeros(d), np.ones(switches)]
        rules = [LinearConstraint(np.c_[rows, lifts], ub=1), LinearConstraint(binary, ub=allowed)]
        bounds = Bounds(0, np.where(binary, 1, 3))
        return milp(np.r_[self.cost, np.zeros(switches)], integrality=binary, bounds=bounds, constraints=rules).fun


class Lens(Polytope):
    """The same objective inside scattered balls: curved limits, of which about d bind."""

    def __init__(self, d, count, seed=0):
        super().__init__(d, count, 1, seed)
        rng = np.random.default_rng([seed, d])
        self.centres, self.radii = 1 + 0.15 * rng.normal(size=(count, 1, d)), 0.5 * d**0.5
        self.call["x0"] = np.ones(d)

    def limits(self, x, scenario=...):
        return np.sum((x - self.centres[scenario]) ** 2, axis=-1) / self.radii**2 - 1

    def best(self):
        x, rows = self.call["x0"], np.zeros(0, int)
        while not len(rows) or self.limits(x).max() > 1e-8:
            rows = np.union1d(rows, np.argsort(-self.limits(x)[:, 0])[:20])
            rule = {"type": "ineq", "fun": lambda x, rows=rows: -self.limits(x, rows)[:, 0]}
            x = minimize(self.fun, x, bounds=self.call["bounds"], constraints=rule, tol=1e-10).x
        return self.fun(x)
