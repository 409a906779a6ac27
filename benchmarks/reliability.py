"""Whether the returned point can be trusted. usage: reliability.py [answers] [faults]"""

import sections  # isort: skip

from itertools import product

import numpy as np

import held_out
import problems
from zo_plugins import minimize


def answers():
    """The problems of compare.py, judged by the point that is returned, which must be strictly feasible."""
    for source, restarts in product((problems, held_out), (False, True)):
        missed, runs = [], list(product(source.suite(), range(2)))
        for problem, seed in runs:
            budget = 200 * (len(problem.start) + 1)
            settings = {"integrality": problem.whole, "restarts": restarts, "max_evals": budget, "seed": seed}
            result = minimize(problem.observed(seed), problem.start, bounds=problem.bounds, **settings)
            feasible = result.feasible and problem.evaluate(result.x)[1].max(initial=0) <= 0
            if not (feasible and problem.gap(result.x) <= problem.tol):
                missed.append(problem.name)
        print(f"{source.__name__}, {restarts=}: {len(runs) - len(missed)} of {len(runs)}; missed {missed}", flush=True)


def faults():
    """Runs of 100 (d + 1) evaluations whose answer is truly feasible and within 2% of the optimum."""
    good = []
    for problem in problems.faulty_problems():
        for seed in range(10):
            budget = 100 * (len(problem.start) + 1)
            result = minimize(problem.observed(seed), problem.start, bounds=problem.bounds, max_evals=budget, seed=seed)
            good.append(result.feasible and problem.evaluate(result.x)[1].max() <= 0 and problem.gap(result.x) <= 0.02)
        print(f"{problem.name}: {sum(good[-10:])} of 10", flush=True)
    print(f"all: {np.mean(good):.0%}")


if __name__ == "__main__":
    sections.main(answers, faults)
