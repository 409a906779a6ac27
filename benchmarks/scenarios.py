"""What `Scenarios` saves. usage: scenarios.py [savings] [growth] [discarding] [slices] [workers]"""

import sections  # isort: skip

import time

import numpy as np
import optuna
import scipy.optimize

from rough_problems import word_lengths
from scenario_problems import Lens, Polytope
from zo_plugins import Scenarios, ZOMinimaxSampler, minimize, run_simulations, set_constraints, study_result

optuna.logging.set_verbosity(optuna.logging.ERROR)


def solve(problem, seed=0, **settings):
    return minimize(problem.fun, constraints=problem.scenarios(**settings), **problem.call, tol=1e-4, seed=seed)


def loop(problem):
    """What an engineer writes: SLSQP on the worst few scenarios, a check of all, and again."""
    x, kept = problem.call["x0"], []
    while True:
        worst = np.array([problem.simulate(x, each).max() for each in range(problem.count)])
        if not (new := [each for each in np.argsort(-worst) if (worst[each] > 0 or not kept) and each not in kept][:3]):
            return len(set(problem.calls))
        kept += new
        rule = {"type": "ineq", "fun": lambda x, kept=kept: -np.hstack([problem.simulate(x, k) for k in kept]) - 1e-5}
        x = scipy.optimize.minimize(problem.fun, x, bounds=problem.call["bounds"], constraints=rule).x


def savings():
    """Simulations as the median of 5 seeds, and how many times as many two other ways need."""
    for make, *sizes in (Polytope, 5, 100), (Polytope, 15, 1000), (Lens, 5, 100), (Lens, 10, 1000), (Lens, 20, 300):
        rows = []
        for seed in range(5):
            problem = make(*sizes, seed=seed)
            result, whole = solve(problem, seed), lambda x, problem=problem: (problem.fun(x), problem.limits(x))
            peers = loop(make(*sizes, seed=seed)), minimize(whole, **problem.call, tol=1e-4, seed=seed).nfev * sizes[1]
            gap = np.inf if problem.broken(result.x) else 1 - result.fun / problem.best()
            rows.append([result.nsim, *np.divide(peers, result.nsim), gap])
        ours, by_loop, by_whole, _ = np.median(rows, axis=0)
        text = f"{ours:.0f}; the loop {by_loop:.1f} times, all at every point {by_whole:.1f} times"
        print(make.__name__, sizes, f"{text}; worst gap {max(row[3] for row in rows):.1e}", flush=True)


def growth():
    """For ten times the scenarios: the added simulations in full checks, and our CPU time for each simulation."""
    for make, d in (Polytope, 5), (Lens, 10):
        before = None
        for count in (100, 1000, 10_000):
            began = time.process_time()
            counts = np.array([solve(make(d, count, seed=seed), seed).nsim for seed in range(3)])
            added = "" if before is None else f"added {np.round((counts - before) / count, 2)}"
            each, before = 1e3 * (time.process_time() - began) / counts.sum(), counts
            print(make.__name__, count, counts, added, f"{each:.2f} ms", flush=True)


def discarding():
    """The gap to HiGHS's optimum with 100 scenarios and may_fail=0.04, over 10 seeds."""
    for d in (3, 5, 10):
        problems = [Polytope(d, 100, seed=seed) for seed in range(10)]
        results = [solve(problem, may_fail=0.04) for problem in problems]
        pairs = zip(problems, results, strict=True)
        gaps = [1 - result.fun / each.best(4) if len(each.broken(result.x)) <= 4 else np.inf for each, result in pairs]
        cost = np.median([result.nsim for result in results])
        print(f"d = {d}: median {np.median(gaps):.2%}, worst {max(gaps):.2%}, {cost:.0f} simulations", flush=True)


def slices():
    """40 word lengths under 200 slices in 300 Optuna trials, over a study that evaluates every slice."""

    def run(problem, seed, *, whole):
        def objective(trial):
            f, c = problem.evaluate(np.array([trial.suggest_int(name, *problem.levels) for name in names]))
            set_constraints(trial, c) if whole else run_simulations(trial, Scenarios(np.take, range(len(c))), c)
            return f

        names, study = [f"x{i:02}" for i in range(40)], optuna.create_study(sampler=ZOMinimaxSampler(seed=seed))
        study.enqueue_trial(dict.fromkeys(names, 12))
        study.optimize(objective, 300)
        return study_result(study)

    for seed in range(3):
        ours, whole = (run(word_lengths(40, 200, seed), seed, whole=whole) for whole in (False, True))
        print(f"{ours.nsim / 300 / 200:.0%} of the slices, {ours.fun / whole.fun:.3f} times the bits", flush=True)


def workers():
    """Wall time on 19 variables and 35 scenarios, with a sleep of 20 ms in each simulation."""

    def slowed(function):
        def call(x, *case):
            time.sleep(0.02)
            return function(x, *case)

        return call

    seconds = {}
    for count in (1, 8):
        began, problem = time.monotonic(), Lens(19, 35)
        limits = Scenarios(slowed(problem.limits), range(problem.count))
        minimize(slowed(problem.fun), constraints=limits, **problem.call, tol=1e-4, workers=count, seed=0)
        seconds[count] = time.monotonic() - began
    print(f"{seconds[1] / seconds[8]:.1f} times sooner with 8 workers than with one ({seconds[1]:.0f} s)")


if __name__ == "__main__":
    sections.main(savings, growth, discarding, slices, workers)
