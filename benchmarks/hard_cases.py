"""Seeded convex problems with an independent optimum, each shown to the solver through one or two disguises.

A family is built in coordinates z, in which lengths and values are near 1. The truth is judged there.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linprog

BOX = 5.0  # in z, where there are bounds


@dataclass(frozen=True)
class Case:
    name: str
    truth: Callable  # z -> (f, c)
    best: float
    start: np.ndarray
    equalities: int = 0  # the last rows of c, which go to the solver as an "eq" dict
    boxed: bool = True
    origin: float | np.ndarray = 0.0  # x = origin + units * z
    units: float | np.ndarray = 1.0
    distortions: list = field(default_factory=list)  # each (x, f, c, rng, call number) -> (f, c)
    gap: float = 1e-4  # in f, up to which an answer counts as the optimum

    def z(self, x):
        return (x - self.origin) / self.units

    def values(self, x):
        """The true objective and largest constraint value, with an equality's tolerance."""
        f, c = self.truth(self.z(x))
        split = len(c) - self.equalities
        return f, np.r_[c[:split], np.abs(c[split:]) - 1e-6].max(initial=-np.inf)

    def arguments(self, seed):
        """For `minimize`."""
        rng, calls, d = np.random.default_rng(seed), iter(range(10**9)), len(self.start)

        def fun(x):
            with np.errstate(all="ignore"):
                (f, c), call = self.truth(self.z(x)), next(calls)
                c = c[: len(c) - self.equalities]
                for distort in self.distortions:
                    f, c = distort(x, f, c, rng, call)
            return f, c

        edges = self.origin + self.units * np.full((2, d), [[-BOX], [BOX]])
        equal = {"type": "eq", "fun": lambda x: self.truth(self.z(x))[1][-self.equalities :]}
        return {
            "fun": fun,
            "x0": self.origin + self.units * self.start,
            "bounds": edges.T if self.boxed else None,
            "constraints": equal if self.equalities else None,
        }


# Families


def _turn(rng, d, condition):
    return np.linalg.qr(rng.normal(size=(d, d)))[0] * np.geomspace(1, condition**0.5, d)


def _planted(name, rng, d, bowl, *, active, slack, bend=0.0, equalities=0, weight=1.0):
    """A KKT point is planted under `bowl`, which is convex and has its minimum 0 at 0. Convexity makes it global."""
    optimum, normals = rng.uniform(-1, 1, d), rng.normal(size=(slack + active + equalities, d))
    normals[slack : slack + active, 0] = np.abs(normals[slack : slack + active, 0]) + 0.5  # so that there is an inside
    normals[slack + active :, 0] = 0
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    gaps = np.r_[rng.uniform(0.1, 1, slack), np.zeros(active + equalities)]
    bends = np.r_[bend * rng.uniform(0.2, 1, slack + active), np.zeros(equalities)]
    weights = np.r_[np.ones(slack + active), np.full(equalities, weight)]
    tilt, best = -rng.uniform(0.5, 1.5, active + equalities) @ normals[slack:], float(rng.choice([0.0, 1.0, -3.0]))

    def truth(z):
        s = z - optimum
        return best + tilt @ s + bowl(s), weights * (normals @ s + bends * (s @ s) - gaps)

    return Case(name, truth, best, rng.uniform(-2, 2, d), equalities)


def quadratic(rng, d):
    turn = _turn(rng, d, 10)
    active, bend = rng.integers(1, d + 1), rng.choice([0, 0.2])
    return _planted("quadratic", rng, d, lambda s: np.sum((s @ turn) ** 2) / 4, active=active, slack=3 * d, bend=bend)


def valley(rng, d):
    turn = _turn(rng, d, 30)
    return _planted("valley", rng, d, lambda s: np.sum(np.hypot(1, s @ turn) - 1), active=d // 2, slack=20, bend=0.1)


def unconstrained(rng, d):
    turn = _turn(rng, d, 100)
    return _planted("unconstrained", rng, d, lambda s: np.sum((s @ turn) ** 2) / 4, active=0, slack=0)


def ill_conditioned(rng, d):
    turn, active = _turn(rng, d, 1e8), rng.integers(d // 2 + 1)
    return _planted("condition 1e8", rng, d, lambda s: np.sum((s @ turn) ** 2), active=active, slack=active)


def steep(rng, d):
    turn = _turn(rng, d, 4) * rng.uniform(2, 6)
    return _planted("steep", rng, d, lambda s: np.sum(np.cosh(s @ turn) - 1) / 10, active=rng.integers(2), slack=2)


def equalities(rng, d):
    weight = rng.choice([1, 1e5])
    return _planted("equalities", rng, d, lambda s: s @ s, active=int(d > 2), slack=d, equalities=d // 2, weight=weight)


def linear(rng, d):
    """The optimum comes from HiGHS."""
    matrix = np.r_[rng.normal(size=(5 * d, d)) / d**0.5, np.eye(d) / 3, -np.eye(d) / 3]
    limits, cost = rng.uniform(0.3, 1, 7 * d) + matrix @ rng.uniform(-1, 1, d), rng.normal(size=d)
    best = linprog(cost, matrix, limits, bounds=(None, None)).fun
    return Case("linear", lambda z: (cost @ z, matrix @ z - limits), best, rng.uniform(-2, 2, d))


FAMILIES = [quadratic, valley, unconstrained, ill_conditioned, steep, equalities, linear]


# Disguises of the variables


def plain(case, rng):
    return replace(case, boxed=bool(rng.integers(2)))


def offset(case, rng):
    # At 1.7e9, x cannot be placed finely enough for a stiff function or a tight equality.
    origin = rng.choice([1e4, 1e6, 1.7e9] if case.name not in ("condition 1e8", "equalities") else [1e2, 1e3])
    return replace(plain(case, rng), origin=origin)


def units_from_zero(case, rng):
    d = len(case.start)
    return replace(case, boxed=False, units=10 ** rng.uniform(-6, 6, d), start=np.zeros(d))


def far_start(case, rng):
    return replace(case, boxed=False, start=case.start * (1e5 if case.name != "steep" else 2))


def tiny_start(case, rng):
    return replace(case, boxed=False, start=case.start * rng.choice([1e-6, 1e-12, 1e-300]))


PLACEMENTS = [plain, offset, units_from_zero, far_start, tiny_start]


# Disguises of the values


def _distorted(case, distort, gap=1e-4):
    return replace(case, distortions=[*case.distortions, distort], gap=max(case.gap, gap))


def exact(case, rng):
    return case


def output_units(case, rng):
    factors = 10 ** rng.uniform(-8, 8, 1000)
    return _distorted(case, lambda x, f, c, *_: (factors[-1] * f, factors[: len(c)] * c))


def value_offset(case, rng):
    size = rng.choice([1e6, 1e9, 1e12])
    return _distorted(case, lambda x, f, c, *_: (f + size, c), gap=2e-14 * size)


def single_precision(case, rng):
    return _distorted(case, lambda x, f, c, *_: (float(np.float32(f + 10)), np.float32(c + 1) - np.float32(1)), 1e-3)


def printed(case, rng):
    def six_digits(values):
        return np.array([float(f"{value:.6g}") for value in values])

    return _distorted(case, lambda x, f, c, *_: (six_digits([f + 10])[0], six_digits(c + 2) - 2), gap=1e-2)


def penalty_values(case, rng):
    marker, rows_too = rng.choice([1e10, 1e6, 999999.0, 1e20]), rng.integers(2)

    def distort(x, f, c, *_):
        return (f, c) if zlib.crc32(x.tobytes()) % 10 else (marker, np.full_like(c, marker) if rows_too else c)

    return _distorted(case, distort)


def outliers(case, rng):
    return _distorted(case, lambda x, f, c, chance, _: (f - 100 * (chance.random() < 0.02), c))


def noise(case, rng):
    def distort(x, f, c, chance, _):
        return f + 1e-3 * chance.normal(), c + 1e-3 * chance.normal(size=len(c))

    return _distorted(case, distort, gap=5e-2)


def heavy_tails(case, rng):
    return _distorted(case, lambda x, f, c, chance, _: (f + 1e-3 * chance.standard_cauchy(), c), gap=5e-2)


def drift(case, rng):
    rate = rng.choice([-1e-5, 1e-5])
    return _distorted(case, lambda x, f, c, _, call: (f + rate * call, c), gap=5e-2)


def relative_noise(case, rng):
    def distort(x, f, c, chance, _):
        return case.best + (f - case.best) * (1 + 0.3 * chance.normal()) + 1e-2 * chance.normal(), c

    return _distorted(case, distort, gap=0.2)


EXACT = [exact, exact, output_units, penalty_values, outliers]
ROUGH = [value_offset, single_precision, printed, noise, heavy_tails, drift, relative_noise]


def hard_case(seed):
    """A family, a placement and a fault. At condition 1e8, rough values would hide the optimum from any solver."""
    rng = np.random.default_rng([seed, 10])
    family, place = FAMILIES[seed % len(FAMILIES)], rng.choice(PLACEMENTS)
    fault = rng.choice(EXACT if family is ill_conditioned else EXACT + ROUGH)
    case = fault(place(family(rng, int(rng.integers(2, 9))), rng), rng)
    return replace(case, name=f"{case.name} | {place.__name__} | {fault.__name__}".replace("_", " "))
