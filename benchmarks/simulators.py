"""Known constraints and catalogue parts. usage: simulators.py [known] [choices] [filters] [ngspice]"""

import sections  # isort: skip

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import optuna

import discrete_problems as discrete
import known_problems as ruled
from zo_plugins import equality, minimize

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore")

SEEDS = range(100, 120)  # no constant was chosen on these


def in_parallel(function, jobs):
    with ProcessPoolExecutor(2) as pool:
        return list(pool.map(function, jobs))


def with_and_without(job):
    """Points that broke the rule, all points, and those to a solution: with the rule known, and as a black box."""
    front_end, kind, d, seed = job
    problem = ruled.ruled(kind, d, seed)
    known, unknown = ruled.Watched(problem), ruled.Watched(problem)
    ruled.FRONT_ENDS[front_end](problem, known, 15 * (d + 1))
    distances = (lambda x: equality(problem.distances(x))) if problem.is_equality else problem.distances
    minimize(unknown, problem.start, bounds=[(ruled.LOW, ruled.HIGH)] * d, constraints=distances, seed=0)
    return [[each.broken, each.calls, each.reached or np.nan] for each in (known, unknown)]


def known():
    """Rules of seven kinds at d = 3, 6 and 10, against `minimize` with their distances as ordinary constraints."""
    for front_end in ruled.FRONT_ENDS:
        found = np.array(in_parallel(with_and_without, product([front_end], ruled.KINDS, (3, 6, 10), SEEDS[:3])))
        (broken, calls), (broken_without, calls_without) = found[:, :, :2].sum(axis=0)
        ratios = found[:, 0, 2] / found[:, 1, 2]
        print(
            f"{front_end}: {broken:.0f} of {calls:.0f} broke a rule, against {broken_without / calls_without:.0%}; "
            f"{np.isfinite(found[:, 0, 2]).sum()} of {len(found)} solved, "
            f"in {np.exp(np.nanmean(np.log(ratios))):.2f} times the evaluations",
            flush=True,
        )


def solved(build, is_known, seed):
    problem = build(seed)
    result, seconds = sections.timed(problem.solve, is_known, seed=seed, max_evals=1500)
    return problem.is_solved_by(result), result.nfev, seconds / result.nfev


def choices():
    """Runs that end at the optimum, with the rule as a black box and as known."""
    builds = {
        "knapsack of 12": discrete.knapsack,
        "the same under three limits": partial(discrete.knapsack, limits=3),
        "4 x 4 assignment by switches": discrete.assignment,
        "the same by choices": discrete.assignment_by_choice,
        "3 of 8 terms, bounded by switches": discrete.best_subset,
        "3 of 8 terms, multiplied by them": partial(discrete.best_subset, product=True),
    }
    for (name, build), is_known in product(builds.items(), (False, True)):
        hits, counts, seconds = np.array(in_parallel(partial(solved, build, is_known), SEEDS)).T
        summary = (
            f"{hits.sum():.0f} of {len(hits)}, {np.median(counts):.0f} evaluations at {1e3 * seconds.mean():.0f} ms"
        )
        print(f"{name}{', known' * is_known}: {summary}", flush=True)


def nanofarads(build, budget, seed):
    result = build(seed).solve(seed=seed, max_evals=budget)
    return 1e9 * result.fun if result.feasible else np.inf


def filters():
    """The low-pass filter from a Butterworth design, and from starts whose parts are about 15% off that."""
    for build, budget, target in ((discrete.e24_filter, 600, 1.01 * 16.11), (discrete.e96_filter, 1500, 17.4)):
        first, *others = in_parallel(partial(nanofarads, build, budget), [0, *SEEDS])
        hits = f"{np.sum(np.array(others) <= target)} of {len(others)} under {target:.2f}"
        print(f"{build.__name__}: {first:.2f} nF; from the others {hits}, and at worst {max(others):.2f}", flush=True)


def ngspice():
    """examples/circuit.py, with one worker."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import circuit

    result = circuit.size()
    print(f"{1e9 * result.fun:.2f} nF, feasible: {result.feasible}, after {result.nfev} simulations")


if __name__ == "__main__":
    sections.main(known, choices, filters, ngspice)
