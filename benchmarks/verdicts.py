"""Whether the returned point and its status are true. usage: verdicts.py [statuses] [anytime] [changes]

RUNS and FIRST in the environment choose the seeds of `statuses`, and WORKERS the number of processes.
"""

import sections  # isort: skip

import os
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import problems
from hard_cases import hard_case
from zo_plugins import minimize

VERDICTS = ["solved", "admitted", "false success", "false INFEASIBLE", "false feasible"]


def verdict(seed):
    """One of VERDICTS, and the evaluations over d + 1. "admitted" is a miss whose status claims nothing."""
    case = hard_case(seed)
    result = minimize(**case.arguments(seed), seed=seed)
    f, largest = case.values(result.x)
    if result.feasible and largest > 0:
        found = "false feasible"
    elif result.feasible and f <= case.best + case.gap:
        found = "solved"
    elif result.success:
        found = "false success"
    else:
        found = "false INFEASIBLE" if result.status.name == "INFEASIBLE" else "admitted"
    return found, result.nfev / (len(case.start) + 1)


def statuses():
    """Default runs on disguised convex problems, judged by the truth at the returned point."""
    first, runs = int(os.environ.get("FIRST", 100_000)), int(os.environ.get("RUNS", 2000))
    seeds, groups = range(first, first + runs), defaultdict(list)
    with ProcessPoolExecutor(sections.WORKERS) as pool:
        for seed, outcome in zip(seeds, pool.map(verdict, seeds, chunksize=10), strict=True):
            for position, part in enumerate([*hard_case(seed).name.split(" | "), "all"]):
                groups[position, part].append(outcome)
    print(f"| | runs | {' | '.join(VERDICTS)} | median evaluations / (d + 1) |\n{'|---' * 8}|")
    for (_, name), outcomes in sorted(groups.items()):
        counts, cost = Counter(found for found, _ in outcomes), np.median([cost for _, cost in outcomes])
        print(f"| {name} | {len(outcomes)} | {' | '.join(str(counts[each]) for each in VERDICTS)} | {cost:.0f} |")


def shortfalls(problem, seed, rounds=range(8, 17)):
    """At each budget, by how much the answer is behind the iterate or the optimum, whichever is nearer."""
    budgets, found = [n * (len(problem.start) + 1) for n in rounds], []
    for budget in budgets:
        result = minimize(problem.evaluate, problem.start, bounds=problem.bounds, max_evals=budget, seed=seed)
        (f, c), reference = problem.evaluate(result.x), np.fmax(problem.evaluate(result.x_last)[0], problem.best)
        found.append((f - reference) / abs(reference) if result.feasible and c.max() <= 0 else np.inf)
    return found


def _shortfalls(job):
    family, d, seed = job
    return shortfalls(getattr(problems, family)(d, seed), seed, range(8, 17, 2))


def anytime():
    """Runs that are stopped after 8, 10, ..., 16 times d + 1 evaluations."""
    print("| | runs | feasible | within 1% | worst |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(sections.WORKERS) as pool:
        for family in ("wavy", "plates", "balls", "cantilever"):
            gaps = np.ravel(list(pool.map(_shortfalls, [(family, d, s) for d in (25, 60, 120) for s in range(3)])))
            print(f"| {family} | {len(gaps)} | {np.isfinite(gaps).sum()} | {np.sum(gaps <= 0.01)} | {gaps.max():.2%} |")


def cost_of_change(problem, seed, change):
    """The calls after a change to a finished checkpoint, over those of a cold start; and the difference in f."""
    calls, settings = Counter(), {"x0": problem.start, "seed": seed}

    def run(label, shift=0.0, bounds=problem.bounds, **more):
        def evaluate(x):
            calls[label] += 1
            f, c = problem.evaluate(x)
            return f, c + shift

        return minimize(evaluate, bounds=bounds, **settings, **more)

    with tempfile.TemporaryDirectory() as folder:
        path, bounds, shift = Path(folder) / "run.json", problem.bounds.copy(), 0.0
        plain = run("plain")
        if change == "bound":  # the first run has a bound that cuts its optimum off
            i = np.argmax(np.abs(plain.x - problem.start) / (problem.high - problem.low))
            bounds[i, int(plain.x[i] > problem.start[i])] = plain.x[i] + 0.05 * (problem.start[i] - plain.x[i])
        else:
            shift = (np.arange(len(problem.evaluate(plain.x)[1])) == plain.active[0]) * change
        run("first", bounds=bounds, checkpoint=path)
        warm, cold = run("warm", shift, checkpoint=path), run("cold", shift)
    return calls["warm"] / calls["cold"], (warm.fun - cold.fun) / abs(cold.fun) if warm.success else np.inf


def changes():
    """Calls after one change to a finished checkpoint, over those of a cold start (median of 3 seeds)."""
    chosen = [problems.truss(), problems.planted(8, 300)[0], problems.planted(20, 1000)[0], problems.plates(25)]
    chosen += [problems.balls(25), problems.cantilever(25)]
    print("| | limit tightened | limit relaxed | bound widened | worst loss in f |\n|---|---|---|---|---|")
    for problem in chosen:
        table = np.array([[cost_of_change(problem, s, change) for s in range(3)] for change in (0.02, -0.02, "bound")])
        ratios = " | ".join(f"{ratio:.2f}" for ratio in np.median(table[..., 0], axis=1))
        print(f"| {problem.name} | {ratios} | {table[..., 1].max():.0e} |")


if __name__ == "__main__":
    sections.main(statuses, anytime, changes)
