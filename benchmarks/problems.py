"""Test problems with known optima, in the user's own units. Each returns (f, c) with c <= 0 satisfied."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import linprog

from zo_plugins import equality

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import tower

INF = np.inf
NONE = np.zeros(0)


@dataclass(frozen=True)
class Problem:
    name: str
    kind: str
    evaluate: Callable
    start: np.ndarray
    best: float
    low: np.ndarray
    high: np.ndarray
    tol: float = 1e-4
    whole: np.ndarray | None = None
    distort: Callable | None = None  # (f, c, rng) -> what a solver is shown
    rows: Callable | None = None  # c(x, idx), where the constraints can be queried one by one

    @property
    def bounds(self):
        return np.c_[self.low, self.high]

    def meets(self, f, c):
        return self.gap_of(f, c) <= self.tol

    def gap(self, x):
        return self.gap_of(*self.evaluate(x))

    def gap_of(self, f, c):
        """Relative distance from the best value; infinite where a constraint is violated by more than 1e-6."""
        return (f - self.best) / (abs(self.best) or 1.0) if np.max(c, initial=0) <= 1e-6 else INF

    def observed(self, seed):
        rng = np.random.default_rng(seed)
        return self.evaluate if self.distort is None else lambda x: self.distort(*self.evaluate(x), rng)


def problem(name, kind, evaluate, start, best, low=-INF, high=INF, **more):
    start = np.array(start, float)

    def as_arrays(x):
        f, c = evaluate(np.asarray(x, float))
        return float(f), np.ravel(np.asarray(c, float))

    low, high = (np.broadcast_to(np.array(side, float), start.shape) for side in (low, high))
    return Problem(name, kind, as_arrays, start, best, low, high, **more)


def planted(d, m, seed=0):
    """A curved valley among m wavy half-spaces, built around a KKT point at which d // 2 of them are active."""
    rng = np.random.default_rng([seed, d])
    optimum = rng.uniform(-1, 1, d)
    normals, waves = rng.standard_normal((2, m, d))
    for directions in (normals, waves):
        directions /= np.sqrt(np.einsum("ij,ij->i", directions, directions))[:, None]
    gaps, active = rng.uniform(0.02, 1, m), rng.choice(m, d // 2, replace=False)
    gaps[active] = 0
    tilt = -rng.uniform(0.5, 1.5, d // 2) @ normals[active]
    valley = np.linalg.svd(rng.standard_normal((d, d)))[0] * np.geomspace(10**-0.5, 10**0.5, d)

    def objective(x):
        return 1 + tilt @ (x - optimum) + np.sum(np.hypot(1, (x - optimum) @ valley) - 1)

    def rows(x, idx=None):
        a, w, gap = (table if idx is None else table.take(idx, axis=0) for table in (normals, waves, gaps))
        return a @ (x - optimum) + 0.2 * np.sin(1.5 * (w @ (x - optimum))) ** 2 - gap

    start = rng.uniform(-1.5, 1.5, d)
    made = problem(
        f"planted {d}x{m}", "many", lambda x: (objective(x), rows(x)), start, 1.0, -3, 3, tol=1e-3, rows=rows
    )
    return made, objective


def wavy(d, seed=0):
    return planted(d, 40 * d, seed)[0]


def plates(d, seed=0):
    """Least mass, where each limit is a rippled mean of a few plates' stresses. Its optimum is not known."""
    rng = np.random.default_rng([seed, d, 1])
    m = 2 * d // 3
    loads = rng.exponential(size=(m, d)) * (rng.random((m, d)) < 0.25) + np.eye(m, d)
    loads /= loads.sum(axis=1, keepdims=True)
    density, ripples = rng.uniform(1, 3, d), rng.normal(size=(6, m, d)) * 5 / d**0.5

    def evaluate(x):
        return density @ x, loads @ x**-1.5 - 1 + 0.015 * np.sin(ripples @ x).sum(axis=0)

    return problem(f"plates {d}", "many", evaluate, np.ones(d), np.nan, 0.4, 1.6)


def balls(d, seed=0):
    """A linear objective in the intersection of 3 d balls, of which d // 3 touch the planted optimum."""
    rng = np.random.default_rng([seed, d, 2])
    optimum, normals = rng.uniform(-1, 1, d), rng.normal(size=(3 * d, d)) / d**0.5
    gaps, radii = rng.uniform(0.05, 0.5, 3 * d) * (np.arange(3 * d) >= d // 3), rng.uniform(2, 6, 3 * d)
    cost = -rng.uniform(0.5, 1.5, d // 3) @ normals[: d // 3]

    def evaluate(x):
        s = x - optimum
        return 5 + cost @ s, normals @ s + (s @ s) / (2 * radii) - gaps

    return problem(f"balls {d}", "many", evaluate, rng.uniform(-1.5, 1.5, d), 5.0, -3, 3, tol=1e-3)


def cantilever(d, seed=0):
    """The lightest beam of d square segments under one limit on its tip's deflection, which has a closed form."""
    flexibility = np.diff(np.arange(d + 1.0) ** 3) / d**3
    best = np.sum(flexibility ** (1 / 3)) ** 1.5
    start = np.random.default_rng([seed, d, 3]).uniform(0.7, 1.5, d)
    return problem(f"cantilever {d}", "many", lambda x: (x @ x, [flexibility @ x**-4 - 1]), start, best, 0.05, 2)


def chebyshev(points=1000, degree=8):
    """The best uniform polynomial fit to a kink. The optimum comes from an LP, on at most 20,000 of the points."""
    t = np.linspace(-1, 1, points)
    basis, target = np.polynomial.chebyshev.chebvander(t, degree), np.abs(t - 0.2)
    matrix = np.block([[basis, -np.ones((points, 1))], [-basis, -np.ones((points, 1))]])
    limits = np.concatenate([target, -target])
    some = np.unique(np.r_[np.linspace(0, points - 1, 20_000).astype(int), np.abs(t - 0.2).argsort()[:50]])
    some = np.r_[some, some + points]
    best = linprog(np.r_[np.zeros(degree + 1), 1], matrix[some], limits[some], bounds=(None, None)).fun
    return problem(
        f"chebyshev {2 * points}",
        "many",
        lambda x: (x[-1], matrix @ x - limits),
        np.full(degree + 2, 0.5),
        best,
        -2,
        2,
        tol=1e-3,
        rows=lambda x, idx: matrix.take(idx, axis=0) @ x - limits[idx],
    )


def truss():
    def evaluate(areas):
        weight, limits = tower.analyse(areas)
        units = {"tension": tower.MAX_STRESS, "compression": tower.MAX_STRESS}
        return weight, np.concatenate([v.ravel() / units.get(name, tower.MAX_SWAY) for name, v in limits.items()])

    return problem("truss 72", "many", evaluate, np.full(16, 2.0), tower.LIGHTEST, *tower.AREA_RANGE, tol=1e-3)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def hs43(x):
    a, b, c, d = x
    f = a * a + b * b + 2 * c * c + d * d - 5 * a - 5 * b - 21 * c + 7 * d
    return f, [
        x @ x + a - b + c - d - 8,
        x @ x + b * b + d * d - a - d - 10,
        2 * a * a + b * b + c * c + 2 * a - b - d - 5,
    ]


def hs71(x):
    return x[0] * x[3] * x[:3].sum() + x[2], [25 - x.prod(), *equality(x @ x - 40, 1e-6)]


def hs100(x):
    a, b, c, d, e, f, g = x
    value = (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4 + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f * f + g**4
    return value - 4 * f * g - 10 * f - 8 * g, [
        2 * a * a + 3 * b**4 + c + 4 * d * d + 5 * e - 127,
        7 * a + 3 * b + 10 * c * c + d - e - 282,
        23 * a + b * b + 6 * f * f - 8 * g - 196,
        4 * a * a + b * b - 3 * a * b + 2 * c * c + 5 * f - 11 * g,
    ]


def hs106(x):
    a, b, c, d, e, f, g, h = x
    return a + b + c, [
        0.0025 * (d + f) - 1,
        0.0025 * (e + g - d) - 1,
        0.01 * (h - e) - 1,
        100 * a - a * f + 833.33252 * d - 83333.333,
        b * d - b * g - 1250 * d + 1250 * e,
        c * e - c * h - 2500 * e + 1250000,
    ]


def spring(x):
    wire, coil, turns = x
    shear = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4)) + 1 / (5108 * wire**2)
    limits = [1 - coil**3 * turns / (71785 * wire**4), shear - 1, 1 - 140.45 * wire / (coil**2 * turns)]
    return (turns + 2) * coil * wire**2, [*limits, (wire + coil) / 1.5 - 1]


def vessel(x):
    """The pressure vessel, with plates in sixteenths of an inch."""
    shell, head, r, length = x[0] / 16, x[1] / 16, x[2], x[3]
    cost = 0.6224 * shell * r * length + 1.7781 * head * r * r + 3.1661 * shell**2 * length + 19.84 * shell**2 * r
    return cost, [0.0193 * r - shell, 0.00954 * r - head, 1 - np.pi * r * r * (length + 4 * r / 3) / 1296000]


def reducer(x):
    """Golinski's speed reducer; the number of teeth is whole."""
    b, m, z, l1, l2, d1, d2 = x
    weight = 0.7854 * b * m * m * (3.3333 * z * z + 14.9334 * z - 43.0934) - 1.508 * b * (d1**2 + d2**2)
    ratios = [
        27 / (b * m * m * z),
        397.5 / (b * m * m * z * z),
        1.93 * l1**3 / (m * z * d1**4),
        1.93 * l2**3 / (m * z * d2**4),
        np.hypot(745 * l1 / (m * z), 16.9e6**0.5) / (110 * d1**3),
        np.hypot(745 * l2 / (m * z), 157.5e6**0.5) / (85 * d2**3),
        m * z / 40,
        5 * m / b,
        b / (12 * m),
        (1.5 * d1 + 1.9) / l1,
        (1.1 * d2 + 1.9) / l2,
    ]
    return weight + 7.4777 * (d1**3 + d2**3) + 0.7854 * (l1 * d1**2 + l2 * d2**2), np.array(ratios) - 1


def rastrigin(x):
    return 1 + np.sum(x * x + 10 * (1 - np.cos(2 * np.pi * x)))


def rescaled(base, units):
    units = np.array(units)
    changed = {"start": base.start * units, "low": base.low * units, "high": base.high * units}
    return replace(
        base, name=base.name + " rescaled", kind="scaled", evaluate=lambda x: base.evaluate(x / units), **changed
    )


def smooth_problems():
    """Numbers after "hs" are Hock and Schittkowski's, with their optima."""
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((8, 8)))[0] * np.geomspace(1, 1e3, 8)
    sizes, cone = np.geomspace(1e-6, 1e6, 5), rng.uniform(0.1, 1, (60, 5))
    suzuki, seven = (
        problem("hs43", "unbounded", hs43, [0] * 4, -44),
        problem("hs100", "unbounded", hs100, [1, 2, 0, 4, 0, 1, 1], 680.6300573),
    )
    banana = problem("rosenbrock 2", "unbounded", lambda x: (rosenbrock(x), NONE), [-1.2, 1], 0)
    return [
        banana,
        problem("rosenbrock 10", "unbounded", lambda x: (rosenbrock(x), NONE), [0] * 10, 0),
        suzuki,
        seven,
        problem("far optimum", "unbounded", lambda x: (np.sum((x - 5000) ** 2), [x.sum() - 12000]), [0] * 3, 3e6),
        problem("one bound", "unbounded", lambda x: (x @ [1, 4, 9], [np.sum(1 / x) - 1]), [1] * 3, 36, 1e-3),
        rescaled(banana, [1e-6, 1e6]),
        rescaled(suzuki, [1e-5, 1e3, 1, 1e6]),
        rescaled(seven, np.geomspace(1e-6, 1e6, 7)),
        problem(
            "sizes from zero", "scaled", lambda x: (np.sum((x / sizes - 1) ** 2), [np.sum(x / sizes) - 4]), [0] * 5, 0.2
        ),
        problem(
            "sizes from one", "scaled", lambda x: (np.sum((x / sizes - 1) ** 2), [np.sum(x / sizes) - 4]), [1] * 5, 0.2
        ),
        problem("brown", "scaled", lambda x: (np.sum(np.r_[x - [1e6, 2e-6], x.prod() - 2] ** 2), NONE), [1, 1], 0),
        problem("huge box", "scaled", hs43, [0] * 4, -44, -1e6, 1e6),
        problem(
            "hs106",
            "scaled",
            hs106,
            [5e3, 5e3, 5e3, 200, 350, 150, 225, 425],
            7049.248,
            [100, 1e3, 1e3] + [10] * 5,
            [1e4] * 3 + [1e3] * 5,
        ),
        problem("spring", "scaled", spring, [0.1, 0.7, 8], 0.01266523, [0.05, 0.25, 2], [0.2, 1.3, 15]),
        problem("ellipsoid 1e6", "ill-conditioned", lambda x: (np.sum(((x - 1) @ turn) ** 2), NONE), [0] * 8, 0, -5, 5),
        problem(
            "powell singular",
            "ill-conditioned",
            lambda x: (
                (x[0] + 10 * x[1]) ** 2 + 5 * (x[2] - x[3]) ** 2 + (x[1] - 2 * x[2]) ** 4 + 10 * (x[0] - x[3]) ** 4,
                NONE,
            ),
            [3, -1, 0, 1],
            0,
        ),
        problem(
            "60 active in 5",
            "degenerate",
            lambda x: (1 - cone.mean(0) @ x, cone @ x + 0.3 * (x @ x)),
            [-0.4] * 5,
            1,
            -2,
            2,
        ),
        problem(
            "repeated rows", "degenerate", lambda x: (x.sum(), np.arange(1, 21) * (x @ x - 4)), [0.5] * 4, -4, -3, 3
        ),
        problem("hs71", "equalities", hs71, [1, 5, 5, 1], 17.0140173, 1, 5),
        problem("hs6", "equalities", lambda x: ((1 - x[0]) ** 2, equality(10 * (x[1] - x[0] ** 2))), [-1.2, 1], 0),
        problem(
            "hs39",
            "equalities",
            lambda x: (-x[0], equality([x[1] - x[0] ** 3 - x[2] ** 2, x[0] ** 2 - x[1] - x[3] ** 2])),
            [2] * 4,
            -1,
        ),
        problem(
            "hs78",
            "equalities",
            lambda x: (x.prod(), equality([x @ x - 10, x[1] * x[2] - 5 * x[3] * x[4], x[0] ** 3 + x[1] ** 3 + 1])),
            [-2, 1.5, 2, -1, -1],
            -2.91970041,
        ),
    ]


def hard_problems():
    rng = np.random.default_rng(1)
    turn, shift = np.linalg.qr(rng.standard_normal((5, 5)))[0], rng.uniform(-2, 2, 5)
    many, _ = planted(6, 200)
    return [
        problem(
            "rastrigin 5", "multimodal", lambda x: (rastrigin(x - shift), [x @ x - 60]), [3.3] * 5, 1, -5, 5, tol=1e-2
        ),
        problem(
            "rastrigin 5 rotated",
            "multimodal",
            lambda x: (rastrigin((x - shift) @ turn), [x @ x - 60]),
            [3.3] * 5,
            1,
            -5,
            5,
            tol=1e-2,
        ),
        problem(
            "styblinski 6",
            "multimodal",
            lambda x: (np.sum(x**4 - 16 * x * x + 5 * x) / 2, [x.sum() - 10]),
            [1] * 6,
            -234.99699,
            -5,
            5,
        ),
        problem(
            "vessel",
            "mixed-integer",
            vessel,
            [50, 50, 100, 100],
            6059.714,
            [1, 1, 10, 10],
            [99, 99, 200, 200],
            tol=1e-2,
            whole=np.arange(4) < 2,
        ),
        problem(
            "reducer",
            "mixed-integer",
            reducer,
            [3.1, 0.75, 22, 7.8, 7.8, 3.4, 5.2],
            2994.471,
            [2.6, 0.7, 17, 7.3, 7.3, 2.9, 5],
            [3.6, 0.8, 28, 8.3, 8.3, 3.9, 5.5],
            tol=1e-3,
            whole=np.arange(7) == 2,
        ),
        replace(
            many,
            name="max of 200",
            kind="kinked",
            tol=1e-2,
            evaluate=lambda x: (many.evaluate(x)[0], many.evaluate(x)[1].max(keepdims=True)),
        ),
        problem(
            "clipped", "kinked", lambda x: (x @ x, [max(0, 2 - x[0]), max(0, 1 - x[1] - x[2])]), [4] * 3, 4.5, -5, 5
        ),
        problem("pass/fail", "kinked", lambda x: (x @ x, [float(x.sum() < 3)]), [4, 1, 3], 3, -5, 5, tol=1e-2),
    ]


def faulty(base, noise=0.0, failures=0.0, digits=None, units=False):
    """`base` as a real simulator shows it. Noise and rounding are relative to the best value, and to c's unit."""
    size, factors = abs(base.best), 10 ** np.random.default_rng(2).uniform(-6, 6, len(base.evaluate(base.start)[1]))

    def distort(f, c, rng):
        if rng.random() < failures:
            return np.nan, c * np.nan
        f, c = f + noise * size * rng.standard_normal(), c + noise * rng.standard_normal(len(c))
        if digits:
            f, c = size * round(f / size, digits), c.round(digits)
        return (1e4 * f, factors * c) if units else (f, c)

    labels = {f"noise {noise:.2%}": noise, f"{failures:.0%} failing": failures, "rounded": digits, "units": units}
    name = ", ".join([base.name, *(text for text, used in labels.items() if used)])
    return replace(base, name=name, kind="faulty", distort=distort, tol=2e-2 if noise or digits else base.tol)


def faulty_problems():
    faults = [{"noise": 5e-4}, {"noise": 2e-3}, {"failures": 0.2}, {"digits": 3}, {"units": True}]
    faults.append({"noise": 1e-3, "failures": 0.2, "digits": 3, "units": True})
    return [faulty(base, **fault) for base in (truss(), planted(8, 300)[0]) for fault in faults]


def suite():
    return [truss(), chebyshev(), planted(20, 1000)[0], *smooth_problems(), *hard_problems(), *faulty_problems()]
