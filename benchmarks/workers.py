"""Parallel rounds, and the cost of an Optuna trial. usage: workers.py [rounds] [wall] [memory] [sqlite]"""

import sections  # isort: skip

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna

import problems
from zo_plugins import Solver, ZOMinimaxSampler, minimize, set_constraints

optuna.logging.set_verbosity(optuna.logging.ERROR)


def rounds():
    """Rounds of parallel evaluations, told in shuffled order, until the answer to planted(15, 500) is within 0.1%."""
    for workers in (1, 4, 16, 64):
        counts = []
        for seed in range(20):
            problem, rng = problems.planted(15, 500, seed)[0], np.random.default_rng(seed)
            solver = Solver(problem.start, bounds=problem.bounds, seed=seed)
            counts.append(0)
            while counts[-1] < 500 and not is_near(solver.result()):
                for x in rng.permutation([solver.ask() for _ in range(workers)]):
                    solver.tell(x, *problem.evaluate(x))
                counts[-1] += 1
        print(f"{workers} workers: median {np.median(counts):.0f}, worst {max(counts)}", flush=True)


def is_near(result):
    return result.feasible and result.fun <= 1.001


def seconds_to_target(seed, workers):
    problem, rng, reached = problems.planted(12, 300, seed)[0], np.random.default_rng(seed), []

    def simulate(x):
        time.sleep(rng.uniform(0.025, 0.075))
        f, c = problem.evaluate(x)
        reached.extend([time.perf_counter()] * bool(f <= 1.001 and c.max() <= 0))
        return f, c

    def stop(x):
        if reached:
            raise StopIteration

    began = time.perf_counter()
    with ThreadPoolExecutor(workers) as pool:
        minimize(simulate, problem.start, bounds=problem.bounds, seed=seed, executor=pool, callback=stop)
    return reached[0] - began


def wall():
    """Wall time to a feasible point within 0.1% on planted(12, 300), whose runs take 25 to 75 ms: 1 worker over 8."""
    ratios = [seconds_to_target(seed, 1) / seconds_to_target(seed, 8) for seed in range(12)]
    print(f"median {np.median(ratios):.1f}, from {min(ratios):.1f} to {max(ratios):.1f}")


def trial_times(sampler, m, trials, storage=None):
    """Seconds for each trial, less the function's own. Only our sampler is charged for recording the constraints."""
    problem = problems.planted(20, m)[0]
    meter, stamps = sections.Metered(problem), [time.perf_counter()]

    def objective(trial):
        f, c = meter(np.array([trial.suggest_float(f"x{i}", -3, 3) for i in range(20)]))
        if isinstance(sampler, ZOMinimaxSampler):
            set_constraints(trial, c)
        stamps.append(time.perf_counter() - meter.seconds)
        return f

    optuna.create_study(sampler=sampler, storage=storage).optimize(objective, n_trials=trials)
    return np.diff(stamps)


def compare(ours, random, window):
    mine, theirs = ours[window].mean(), random[window].mean()
    print(f"trials {window.start}-{window.stop}: {mine * 1e3:.2f} against {theirs * 1e3:.2f} ms, {mine / theirs:.2f}x")


def memory():
    """An in-memory trial at d = 20, m = 1,000, against RandomSampler's."""
    ours, random = (trial_times(s, 1000, 20_000) for s in (ZOMinimaxSampler(seed=0), optuna.samplers.RandomSampler()))
    for window in (slice(0, 2000), slice(9000, 11_000), slice(18_000, 20_000)):
        compare(ours, random, window)


def sqlite():
    """A trial on SQLite at d = 20, m = 10,000, against RandomSampler's."""
    with tempfile.TemporaryDirectory() as folder:
        samplers = {"ours": ZOMinimaxSampler(seed=0), "random": optuna.samplers.RandomSampler()}
        times = [trial_times(s, 10_000, 150, f"sqlite:///{folder}/{name}.db") for name, s in samplers.items()]
    compare(*times, slice(0, 150))


if __name__ == "__main__":
    sections.main(rounds, wall, memory, sqlite)
