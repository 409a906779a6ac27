"""Very many constraints, or very many variables.

usage: scale.py [queries] [wall] [defaults] [step] [overhead] [memory] [slopes] [wide] [solver] [iteration]
"""

import sections  # isort: skip

import contextlib
import multiprocessing
import resource
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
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


def defaults():
    """The paper's methods with no options, in 20,000 evaluations: the median and the worst gap of five seeds."""
    cases = [problems.truss(), problems.planted(20, 1000)[0], problems.planted(60, 5000)[0], problems.chebyshev()]
    for problem in [*cases, problems.balls(100), problems.cantilever(100)]:
        for method in ("adszog", "dszog"):
            settings = {"bounds": problem.bounds, "method": method, "max_evals": 20_000}
            results = [minimize(problem.evaluate, problem.start, seed=seed, **settings) for seed in range(5)]
            gaps = [problem.gap(result.x) if result.feasible else np.inf for result in results]
            print(f"{problem.name}, {method}: {np.median(gaps):.3%}, {max(gaps):.3%}", flush=True)
    m = 10**6
    for seed in range(5):
        problem, objective = problems.planted(20, m, seed)
        settings = {"bounds": problem.bounds, "method": "adszog", "max_evals": 20_000, "seed": seed}
        result = minimize(objective, problem.start, constraints=IndexedConstraints(problem.rows, m), **settings)
        print(f"indexed: {problem.gap(result.x):.3%}, proven {result.feasible}, {result.ncev / m:.1f} m", flush=True)


def overhead():
    """A vectorized ADSZOG step outside the functions, over its random draws, at d = 256, q = 32 and m = 10^7."""
    inside = [0.0]

    def metered(function):
        def call(*arguments):
            value, seconds = sections.timed(function, *arguments)
            inside[0] += seconds
            return value

        return call

    objective = metered(lambda x: np.sum((x - 2) ** 2, axis=1))
    rows = IndexedConstraints(metered(lambda x, idx: half_spaces(x.T[:, :, None], idx)), 10**7)
    rng, settings = np.random.default_rng(0), {"method": "adszog", "vectorized": True, "restarts": True, "seed": 0}
    for name, options in (("defaults", None), ("beta given", {"beta": 100})):
        # A budget of m queries leaves no room for a pass over all the rows.
        for passes, budget in (("without", 10**7), ("with", None)):
            ratios, limits = [], {"max_evals": 33_000, "max_constraint_evals": budget, "options": options}
            for _ in range(5):
                inside[0] = 0.0
                result, seconds = sections.timed(
                    minimize, objective, np.zeros(256), constraints=rows, **limits, **settings
                )
                draws = sections.timed(lambda: [rng.standard_normal((32, 256)).size for _ in range(1000)])[1] / 1000
                ratios.append((seconds - inside[0]) / result.nit / draws)
            print(f"{name}, {passes} passes: {np.median(ratios):.1f} times {draws * 1e3:.2f} ms, {result.nit} steps")


def on_long_vectors(d, method, evaluations):
    """A planted optimum among 10^6 rows, each made of two of a thousand, so that the problem takes little memory."""
    rng, n = np.random.default_rng(0), 1000
    first, second = rng.normal(size=(2, d, n)) / (2 * d) ** 0.5
    gaps, active, optimum = rng.uniform(0.02, 1, n * n), rng.choice(n * n, d // 2, replace=False), rng.uniform(-1, 1, d)
    gaps[active] = 0
    tilt = -(first[:, active // n] + second[:, active % n]) @ rng.uniform(0.5, 1.5, d // 2)

    def evaluate(x):
        s = x - optimum
        a, f = s @ first, 1 + s @ tilt + np.sum(np.hypot(1, s * np.geomspace(0.3, 3, d)) - 1)
        return f, np.add.outer(a + 0.1 * a * a, s @ second).ravel() - gaps

    result = minimize(evaluate, np.zeros(d), bounds=[(-3, 3)] * d, method=method, seed=0, max_evals=evaluations)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{peak:.2f} GB; {result.status.name} at f = {result.fun:.7f} (best 1) after {result.nfev} evaluations"


def slopes():
    """Peak memory of the whole process, on 10^6 constraints that come as one vector.

    It runs first, since a child process inherits the peak of its parent.
    """
    for case in ((200, "auto", None), (1000, "auto", 2500), (200, "adszog", 800)):
        with ProcessPoolExecutor(1) as pool:
            print(f"d = {case[0]}, {case[1]}: {pool.submit(on_long_vectors, *case).result()}", flush=True)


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
    sections.main(slopes, queries, wall, defaults, step, overhead, memory, wide, solver, iteration)
