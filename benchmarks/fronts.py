"""Several objectives through Optuna, beside its own samplers. usage: fronts.py [volumes] [overhead]

SEEDS in the environment is the number of seeds.
"""

import sections  # isort: skip

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import optuna

import model_jobs
from zo_plugins import ZOMinimaxSampler, set_constraints

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import tower

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore")

LATER = model_jobs.diabetes()[1]
SAMPLERS = {
    "ours": ZOMinimaxSampler,
    "TPE": optuna.samplers.TPESampler,
    "NSGA-II": lambda seed: optuna.samplers.NSGAIISampler(seed=seed, population_size=20),
}


def truss(trial):
    return tower.weight_and_sway([trial.suggest_float(f"area{i:02}", *tower.AREA_RANGE) for i in range(tower.GROUPS)])


def tuning(trial):
    """Boosting's error against the nodes in its trees. In each of 10 subgroups, the error must stay under 72."""
    errors, nodes = model_jobs.boosted(trial)
    groups = np.concatenate([[column > np.median(column), column <= np.median(column)] for column in LATER.T[:5]])
    return [np.sqrt(np.mean(errors**2)), nodes], {"error": np.sqrt(groups @ errors**2 / groups.sum(axis=1)) - 72}


def multimodal(trial):
    """A convex front behind 124 local ones, from ripples in three of its four variables. A band cuts out its middle."""
    place, *others = (trial.suggest_float(f"x{i}", 0, 1) for i in range(4))
    offsets = np.array(others) - [0.23, 0.81, 0.64]
    height = 1 + np.sum(2 * offsets**2 + 0.25 * (1 - np.cos(10 * np.pi * offsets)))
    return [place, height - np.sqrt(place * height)], {"band": 0.1 - abs(place - 0.4)}


JOBS = {truss: (100, 300), tuning: (25, 50, 100), multimodal: (100, 300)}


def run(job, sampler, trials):
    """A line of values for each trial: infinite where it was not feasible. Peers get the largest constraint."""
    study, found = optuna.create_study(directions=["minimize"] * 2, sampler=sampler), []
    for _ in range(trials):
        values, limits = job(trial := study.ask())
        largest = max(np.max(family) for family in limits.values())
        set_constraints(trial, limits)
        study.tell(trial, [float(value) for value in values])
        found.append(values if largest <= 0 else [np.inf] * 2)
    return np.array(found, float)


def front_of(values):
    values = np.unique(values[np.isfinite(values[:, 0])], axis=0)
    return values[values[:, 1] < np.minimum.accumulate(np.r_[np.inf, values[:-1, 1]])[: len(values)]]


def volume(values, best):
    """Up to 1.1 in each objective, where the `best` front reaches from 0 to 1."""
    points = np.minimum((front_of(values) - best.min(axis=0)) / np.ptp(best, axis=0), 1.1)
    return float(np.diff(np.r_[points[:, 0], 1.1]) @ (1.1 - points[:, 1]))


def volumes():
    """The mean hypervolume, as a share of that of all the runs together."""
    seeds = range(100, 100 + int(os.environ.get("SEEDS", 5)))
    for job, budgets in JOBS.items():
        runs = {name: [run(job, kind(seed=seed), budgets[-1]) for seed in seeds] for name, kind in SAMPLERS.items()}
        best = front_of(np.concatenate([values for each in runs.values() for values in each]))
        for name, each in runs.items():
            shares = [np.mean([volume(values[:n], best) for values in each]) / volume(best, best) for n in budgets]
            cells = " / ".join(f"{share:.2f}" for share in shares)
            print(f"{job.__name__:11}{name:8} after {budgets}: {cells}", flush=True)


def overhead():
    """The CPU time of an ask, over trials 951 to 1,000: 10 variables, 1,000 limits, and a spherical front."""
    normals = np.random.default_rng(0).standard_normal((1000, 10))
    for count in (2, 3, 4):
        for name in ["ours", "TPE"] if count < 4 else ["ours"]:  # with four, TPE is too slow to wait for
            study, times = optuna.create_study(directions=["minimize"] * count, sampler=SAMPLERS[name](seed=0)), []
            for _ in range(1000):
                began, trial = time.process_time(), study.ask()
                x = np.array([trial.suggest_float(f"x{i}", 0.01, 1) for i in range(10)])
                times.append(time.process_time() - began)
                set_constraints(trial, normals @ (x - 0.4) - 2)
                study.tell(
                    trial, (x[:count] / np.linalg.norm(x[:count]) * (1 + np.sum((x[count:] - 0.3) ** 2))).tolist()
                )
            last = 1e3 * np.array(times[-50:])
            print(f"{count} objectives, {name}: mean {last.mean():.0f} ms, at most {last.max():.0f} ms", flush=True)


if __name__ == "__main__":
    sections.main(volumes, overhead)
