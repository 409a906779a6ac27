"""Very many constraints, or very many variables.

usage: scale.py [queries] [wall] [step] [memory] [wide] [solver] [iteration]
"""

import sections  # isort: skip

import contextlib
import multiprocessing
import time
import tracemalloc
from functools import lru_cache

import numpy as np
import scipy.optimize

import problems
from zo_plugins import IndexedConstraints, minimize


def solve_indexed(problem, objective, m, seed):
    start = np.random.default_rng(seed).uniform(problem.low / 2, problem.high / 2)
    return minimize(objective, start, constraints=IndexedConstraints(problem.rows, m), bounds=problem.bounds, seed=seed)


def queries():
    """Scalar queries until feasibility is proven, in multiples of m."""
    m = 10**6
    makers = {
        "planted, d = 20": lambda seed: problems.planted(20, m, seed),
        "planted, d = 60": lambda seed: problems.planted(60, m, seed),
        "Chebyshev fit on 10^6 points (m = 2 * 10^6)": lambda seed: (problems.chebyshev(m), lambda x: x[-1]),
    }
    for name, make in makers.items():
        costs = []
        for seed in range(5):
            problem, objective = make(seed)
            size = len(problem.evaluate(problem.start)[1])
            result = solve_indexed(problem, objective, size, seed)
            costs.append(result.ncev / size if result.success and problem.gap(result.x) <= 1e-3 else np.inf)
        print(f"{name}: median {np.median(costs):.2f} m, runs {np.round(costs, 2)}", flush=True)


class Done(Exception):
    pass


def peer_run(method, problem, seconds):
    """Runs SciPy on whole vectors until the target or the time limit. Returns the meter and the wall time."""
    meter, began = sections.Metered(problem), time.perf_counter()

    @lru_cache(maxsize=len(problem.start) + 2)
    def cached(key):
        if meter.reached or time.perf_counter() - began > seconds:
            raise Done
        return meter(np.frombuffer(key))

    with contextlib.suppress(Done):
        scipy.optimize.minimize(
            lambda x: cached(x.tobytes())[0], problem.start, method=method, bounds=problem.bounds,
            constraints={"type": "ineq", "fun": lambda x: -cached(x.tobytes())[1]}, options={"maxiter": 10**4},
        )  # fmt: skip
    return meter, time.perf_counter() - began


def wall():
    """Wall time on planted(20, 10^6): ours to a proven optimum, the peers' to their first point within 0.1%."""
    problem, objective = problems.planted(20, 10**6)
    ours = np.median([sections.timed(solve_indexed, problem, objective, 10**6, seed)[1] for seed in range(5)])
    print(f"ours: {ours:.2f} s", flush=True)
    for method in ("SLSQP", "COBYLA"):
        # A process of its own, since a peer can spend minutes inside one call that nothing else interrupts.
        worker = multiprocessing.get_context("fork").Process(target=peer_run, args=(method, problem, np.inf))
        worker.start()
        _, seconds = sections.timed(worker.join, 120)
        ending = "was stopped short of the target" if worker.is_alive() else "ended"
        worker.kill()
        print(f"{method} {ending} after {seconds:.0f} s: {seconds / ours:.0f} times ours", flush=True)


def half_spaces(x, idx):
    """Constraints that are computed from their index: tangents of the unit circle."""
    return x[0] * np.cos(idx * 2.399963) + x[1] * np.sin(idx * 2.399963) - 1


def adszog_steps(d, m, steps):
    def objective(x):
        return float(np.sum((x - 2) ** 2))

    q = min(d + 1, 32)
    constraints = IndexedConstraints(half_spaces, m)
    budgets = {"max_evals": steps * (q + 1), "max_constraint_evals": m}  # no room for a full pass
    if m < 10**8:
        budgets.pop("max_constraint_evals")
    return minimize(objective, np.zeros(d), constraints=constraints, method="adszog", seed=0, restarts=True, **budgets)


def peak_megabytes(function, *arguments):
    tracemalloc.start()
    function(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def step():
    """Time of an ADSZOG step at m = 10^8 against m = 10^4, at d = 20."""
    small, large = (sections.timed(adszog_steps, 20, m, 1000)[1] for m in (10**4, 10**8))
    print(
        f"{small:.2f} ms and {large:.2f} ms: {large / small:.2f} times; "
        f"peak {peak_megabytes(adszog_steps, 20, 10**8, 300):.1f} MB"
    )


def memory():
    """Peak memory of ADSZOG at d = 10,000, where one d x d array would take 800 MB."""
    print(f"{peak_megabytes(adszog_steps, 10_000, 10**4, 20):.0f} MB, with q d = {32 * 10_000 * 8 / 1e6:.1f} MB")


def our_run(problem, evaluations=None):
    meter = sections.Metered(problem)

    def until_target(x):
        if meter.reached:
            raise Done
        return meter(x)

    began = time.perf_counter()
    with contextlib.suppress(Done):
        minimize(until_target, problem.start, bounds=problem.bounds, seed=0, max_evals=evaluations)
    return meter, time.perf_counter() - began


def wide():
    """planted(200, 10^4) to 0.1%."""
    for seed in range(3):
        meter, seconds = our_run(problems.planted(200, 10**4, seed)[0])
        print(f"{meter.reached} evaluations, {seconds - meter.seconds:.1f} s outside the function", flush=True)


def solver():
    """The solver's own time for each evaluation, on planted(20, m)."""
    for m in (5000, 10**4, 10**5, 10**6):
        problem = problems.planted(20, m)[0]
        runs = {"ours": our_run(problem)} | ({"SLSQP": peer_run("SLSQP", problem, 60)} if m == 5000 else {})
        times = {name: (seconds - meter.seconds) / meter.calls * 1e3 for name, (meter, seconds) in runs.items()}
        print(f"m = {m}: " + ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items()), flush=True)


def round_costs(problem):
    counts = []

    def note(intermediate_result):
        counts.append(intermediate_result.nfev)

    minimize(problem.observed(0), problem.start, bounds=problem.bounds, seed=0, callback=note)
    return np.diff(counts)


def iteration():
    """Evaluations in each round of the default method, until it ends."""
    noisy = problems.faulty(problems.truss(), noise=5e-4)
    for problem in (problems.truss(), problems.planted(20, 1000)[0], problems.planted(60, 5000)[0], noisy):
        costs = round_costs(problem)
        print(f"{problem.name}: least {costs.min()}, median {np.median(costs):.0f}, most {costs.max()}")


if __name__ == "__main__":
    sections.main(queries, wall, step, memory, wide, solver, iteration)
