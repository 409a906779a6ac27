"""More than 1,000 variables, in 20 d evaluations. At d = 1,000 "auto" runs the dense search.

usage: wide.py [bowls] [widest] [others] [rows] [small_budget]
"""

import sections  # isort: skip

import multiprocessing
import resource
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

import problems
from zo_plugins import minimize

ROUNDS = 20


def bowl(d, decades, limit):
    """A weighted bowl under a plane or in a ball. The optimum follows from the root of the multiplier's equation."""
    rng = np.random.default_rng([d, decades])
    weights, centre = rng.permutation(np.geomspace(1, 10**decades, d)), rng.uniform(0, 2, d)

    def evaluate(x):
        return weights @ (x - centre) ** 2, (x @ x if limit == "ball" else x.sum()) - d / 4

    def optimum(price):
        return np.clip(weights * centre / (weights + price) if limit == "ball" else centre - price / weights / 2, -5, 5)

    best = evaluate(optimum(brentq(lambda price: evaluate(optimum(price))[1], 0, 1e9)))[0]
    return problems.problem(f"bowl {d}, 10^{decades}, {limit}", "wide", evaluate, np.zeros(d), best, -5, 5)


def rotated(d):
    """A dense quadratic of condition number 100, under a plane."""
    rng = np.random.default_rng(d)
    turn, centre = np.linalg.qr(rng.standard_normal((d, d)))[0], rng.uniform(0, 2, d)
    matrix = turn * np.geomspace(1, 100, d) @ turn.T
    best = (centre.sum() - d / 4) ** 2 / np.linalg.solve(matrix, np.ones(d)).sum()

    def evaluate(x):
        return (x - centre) @ matrix @ (x - centre), x.sum() - d / 4

    return problems.problem(f"rotated {d}", "wide", evaluate, np.zeros(d), best)


def tangents(d, m):
    """The means of the two halves of x, within m tangents of the unit circle."""
    angles = np.linspace(0, 2 * np.pi, m, endpoint=False)
    normals = np.c_[np.cos(angles), np.sin(angles)]

    def evaluate(x):
        return np.sum((x - 1) ** 2), normals @ x.reshape(2, -1).mean(axis=1) - 1

    return problems.problem(f"tangents {d}x{m}", "wide", evaluate, np.zeros(d), d * (1 - 0.5**0.5) ** 2)


def in_float32(base):
    return replace(base, name=base.name + ", float32", distort=lambda f, c, _: (np.float32(f), c.astype(np.float32)))


def solve(problem):
    def megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    d, before = len(problem.start), megabytes()
    settings = {"bounds": problem.bounds, "max_evals": ROUNDS * d, "seed": 0}
    result, seconds = sections.timed(minimize, problem.observed(0), problem.start, **settings)
    print(
        f"{problem.name}: gap {problem.gap(result.x) if result.feasible else np.inf:.1e}, {result.status.name} after "
        f"{result.nfev / d:.1f} d, {seconds:.0f} s, peak {megabytes() - before:.0f} MB more than at the start",
        flush=True,
    )


def report(*cases):
    for problem in cases:
        # A process of its own has a peak of its own.
        worker = multiprocessing.get_context("fork").Process(target=solve, args=(problem,))
        worker.start()
        worker.join()


def bowls():
    """A weighted bowl under one limit, on both sides of 1,000 variables."""
    report(*(bowl(d, decades, limit) for d in (1000, 1500) for decades in (1, 4) for limit in ("plane", "ball")))


def widest():
    """The same at d = 10,000, where one d x d array would take 800 MB."""
    report(*(bowl(10_000, decades, limit) for decades in (1, 4) for limit in ("plane", "ball")))


def others():
    """Other shapes, and faulty values, at d = 1,500."""
    base = bowl(1500, 2, "ball")
    faulty = in_float32(base), problems.faulty(base, noise=1e-4), problems.faulty(base, failures=0.2)
    report(problems.cantilever(1500), rotated(1500), *faulty)


def rows():
    """Many constraints as well."""
    report(tangents(1500, 10**5), problems.balls(1200), problems.planted(1200, 3000)[0])


def small_budget():
    """The share of the start's gap that is left after fewer than d evaluations, beside ADSZOG."""
    problem = bowl(1500, 1, "plane")
    for budget in (150, 750, 1500):
        settings = {"bounds": problem.bounds, "max_evals": budget, "seed": 0}
        runs = {name: minimize(problem.evaluate, problem.start, method=name, **settings) for name in ("auto", "adszog")}
        left = (f"{name} {problem.gap(run.x) / problem.gap(problem.start):.0%}" for name, run in runs.items())
        print(f"{budget} evaluations: {', '.join(left)}", flush=True)


if __name__ == "__main__":
    sections.main(bowls, widest, others, rows, small_budget)
