"""Check that the GPU agrees with the CPU on every kernel and method, then time both.

usage: python gpu/check.py [--d 256] [--m 10000000]
"""

import argparse
import sys
import time

import numpy as np

from zo_plugins import IndexedConstraints, minimize
from zo_plugins._backend import load_backend
from zo_plugins._kernels import estimates, simplex
from zo_plugins._kernels.shuffle import shuffled
from zo_plugins._kernels.step import Rows, StepProblem

METHODS = ("proxlinear", "dszog", "adszog")
TABLE = 4093  # rows in each of two tables; their pairs give the normals of up to 16 million constraints


def kernel_values(backend):
    rng, on = np.random.default_rng(0), backend.asarray
    values, moves, slopes = rng.normal(size=5000), rng.normal(size=(8, 6)), rng.normal(size=(6, 5000))
    p = simplex.project(on(values / 500))
    rows = Rows(on(-np.abs(values) - 0.01), on(slopes), on(np.ones(5000)), np.ones(6))
    found = {
        "project": p,
        "sample": simplex.sample(p, rng.random(64)),
        "probes": estimates.probes(on(np.zeros(6)), on(moves), on(np.full(6, -0.5)), on(np.full(6, 2.0))),
        "gradient": estimates.gradient(on(values[:8]), on(moves), 0.1),
        "jacobian": estimates.jacobian(on(values), on(slopes), moves[:6]),
        "dual gradient": estimates.dual_gradient(estimates.squared_violation(on(values)), p, 2.0, 0.5),
        "normalized": estimates.normalized(on(values)),
        "shuffle": shuffled(backend.arange(10**9, 10**9 + 100), 2 * 10**9),
    }
    step = StepProblem(moves[0], np.eye(6), rows, backend).solve(-np.ones(6), np.ones(6))
    return {name: backend.host(array) for name, array in found.items()} | {
        "top": backend.top(on(values), 9)[0],
        "step": step.s,
    }


def solve(backend, method, d, m, *, indexed=True, steps=200):
    """The nearest point to a target among m wavy half-spaces, each computed from its index."""
    rng, xp = np.random.default_rng(0), backend.xp
    first, second = (backend.asarray(rng.normal(size=(d, TABLE)) / (2 * d) ** 0.5) for _ in range(2))

    def rows(x, idx):
        a, b = xp.take(x @ first, idx % TABLE, axis=1), xp.take(x @ second, idx // TABLE % TABLE, axis=1)
        return a + b + 0.05 * xp.sin(a - b) - 1

    budget = steps * (min(d + 1, 32) + 1) if method != "proxlinear" else steps * (d + 1)
    return minimize(
        lambda x: xp.sum((x - 0.5) ** 2, axis=1), np.zeros(d),
        constraints=IndexedConstraints(rows, m) if indexed else lambda x: rows(x, backend.arange(0, m)),
        bounds=[(-2, 2)] * d, method=method, backend=backend, vectorized=True, seed=0, max_evals=budget,
    )  # fmt: skip


def disagreements(device):
    """The names of the kernels and methods on which `device` differs from NumPy."""
    host = load_backend("numpy")
    expected, found = kernel_values(host), kernel_values(device)
    wrong = [name for name in expected if not np.allclose(found[name], expected[name], rtol=1e-8, atol=1e-10)]
    for method in METHODS:
        for indexed in (False, True):
            steps = 100 if method == "proxlinear" else 15  # the paper's methods amplify rounding over a long run
            a, b = (solve(backend, method, 5, 3000, indexed=indexed, steps=steps) for backend in (host, device))
            if not np.allclose(a.x_last, b.x_last, atol=1e-3):
                wrong.append(f"{method} ({'indexed' if indexed else 'whole vector'})")
    return wrong


def compare_times(device, d, m):
    for method, steps in (("adszog", 200), ("proxlinear", 30)):
        seconds = []
        for backend in (load_backend("numpy"), device):
            began, syncs = time.perf_counter(), backend.syncs
            result = solve(backend, method, d, m, steps=steps)
            seconds.append(time.perf_counter() - began)
            print(
                f"{method} on {backend.name}: {seconds[-1]:.2f} s, {result.ncev:.2e} queries, "
                f"{(backend.syncs - syncs) / max(result.nit, 1):.0f} transfers an iteration"
            )
        print(f"{method}: NumPy takes {seconds[0] / seconds[1]:.1f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--d", type=int, default=256)
    parser.add_argument("--m", type=int, default=10**7)
    arguments = parser.parse_args()
    try:
        gpu = load_backend("cupy")
    except (ImportError, RuntimeError) as error:
        sys.exit(str(error))
    if failed := disagreements(gpu):
        sys.exit(f"The GPU disagrees with the CPU on: {', '.join(failed)}")
    print("The GPU agrees with the CPU on every kernel and method.")
    compare_times(gpu, arguments.d, arguments.m)
