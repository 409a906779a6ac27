"""Tuning through Optuna, beside its own samplers. usage: tuning.py [design] [models] [thresholds] [overhead]

SEEDS in the environment is the number of seeds for `models`. GPSampler takes part where torch is installed, with at
most three seeds.
"""

import sections  # isort: skip

import importlib.util
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import optuna

import model_jobs
import problems
from zo_plugins import ZOMinimaxSampler, set_constraints

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore")

STEELS = {"mild": (0.8, 0.85), "boiler": (1.0, 1.0), "alloy": (1.6, 1.25), "stainless": (1.1, 1.9)}  # strength, price
WOODS = {"pine": (9.0, 20.0, 1.0), "oak": (12.0, 32.0, 1.7), "glulam": (13.0, 30.0, 1.25)}  # GPa, MPa, price


def vessel(steel, shell, head, radius, length):
    strength, price = STEELS[steel]
    cost, (_, _, volume) = problems.vessel([shell, head, radius, length])
    return price * cost, [0.0193 * radius / strength - shell / 16, 0.00954 * radius / strength - head / 16, volume]


def vessel_trial(trial):
    plates = trial.suggest_int("shell", 1, 99), trial.suggest_int("head", 1, 99)
    sizes = trial.suggest_float("radius", 10, 200), trial.suggest_float("length", 10, 200)
    return vessel(trial.suggest_categorical("steel", list(STEELS)), *plates, *sizes)


def best_vessel():
    """By enumeration: for each steel and shell, a fine grid of radii; the rest follows from the constraints."""
    best = np.inf
    for (steel, (strength, _)), shell in product(STEELS.items(), range(1, 40)):
        radius = np.linspace(10, min(shell / 16 * strength / 0.0193, 200), 4000)
        length = np.maximum(1296000 / (np.pi * radius**2) - 4 * radius / 3, 10)
        costs = vessel(steel, shell, np.ceil(16 * 0.00954 * radius / strength), radius, length)[0]
        best = min(best, costs[(length <= 200) & (radius >= 10)].min(initial=np.inf))
    return best


def floor(wood, joists, width, depth):
    """Joists of a 6 m span under 60 kN: bending, sag, and tipping over."""
    stiffness, strength, price = WOODS[wood]
    load = 60e3 / joists
    bending = load * 6000 / 8 / (width * depth**2 / 6) / strength
    sag = 5 * load * 6000**3 / (384 * stiffness * 1e3 * width * depth**3 / 12) / 20
    return joists * (price * width * depth * 6e-3 + 15), [bending - 1, sag - 1, depth / width / 5 - 1]


def floor_trial(trial):
    sizes = trial.suggest_float("width", 30, 150, step=5), trial.suggest_float("depth", 100, 320)
    return floor(trial.suggest_categorical("wood", list(WOODS)), trial.suggest_int("joists", 4, 30), *sizes)


def best_floor():
    joists, width, depth = np.meshgrid(np.arange(4, 31), np.arange(30, 151, 5), np.linspace(100, 320, 2201))
    designs = [floor(wood, joists, width, depth) for wood in WOODS]
    return min(cost[np.max(limits, axis=0) <= 0].min() for cost, limits in designs)


SAMPLERS = {"ours": ZOMinimaxSampler, "TPE": optuna.samplers.TPESampler, "Random": optuna.samplers.RandomSampler}
if importlib.util.find_spec("torch"):
    SAMPLERS["GP"] = optuna.samplers.GPSampler


def best_values(job):
    """The best feasible value after each trial. A peer gets up to three limits, or else the worst of them."""
    build, trials, name, seed = job
    feasible = np.full(trials, np.inf)

    def objective(trial):
        value, limits = build(trial)
        feasible[trial.number] = value if max(limits, default=0) <= 0 else np.inf
        if len(limits) and name == "ours":
            set_constraints(trial, limits)
        for i, limit in enumerate([] if name == "ours" else limits if len(limits) <= 3 else [max(limits)]):
            trial.set_constraint(str(i), float(limit))
        return value

    study = optuna.create_study(sampler=SAMPLERS[name](seed=seed), pruner=optuna.pruners.MedianPruner())
    study.optimize(objective, n_trials=trials)
    return np.minimum.accumulate(feasible)


def medians(build, trials, name, seeds):
    with ProcessPoolExecutor(2) as pool:
        return np.median(list(pool.map(best_values, product([build], [trials], [name], range(seeds)))), axis=0)


def design():
    """Mixed-integer designs with a category: the median gap to the enumerated optimum after 300 trials."""
    for build, best in ((vessel_trial, best_vessel()), (floor_trial, best_floor())):
        ours, tpe = (medians(build, 300, name, 10)[-1] / best - 1 for name in ("ours", "TPE"))
        print(f"{build.__name__}: ours {ours:.2%}, TPE {tpe:.2%}", flush=True)


def models():
    """Real scikit-learn fits: the median of the best feasible value after 25 / 50 / 100 trials."""
    seeds = int(os.environ.get("SEEDS", 8))
    print(f"| | {' | '.join(SAMPLERS)} |\n{'|---' * (len(SAMPLERS) + 1)}|")
    for build in model_jobs.JOBS:
        found = (medians(build, 100, name, min(seeds, 3) if name == "GP" else seeds) for name in SAMPLERS)
        cells = (" / ".join(f"{value:.4g}" for value in values[[24, 49, 99]]) for values in found)
        print(f"| {build.__name__} | {' | '.join(cells)} |", flush=True)


def thresholds_trial(trial):
    """One decision threshold for each of ten groups, under 40 limits on their error rates: staircases all."""
    rng = np.random.default_rng(0)
    group, ill = rng.integers(10, size=30_000), rng.random(30_000) < 0.35
    score = rng.normal(size=30_000) + 1.7 * ill + rng.permutation(np.linspace(-0.8, 0.8, 10))[group]
    flagged = score > np.array([trial.suggest_float(f"t{i}", -1.5, 3) for i in range(10)])[group]
    gaps = [
        np.bincount(group[who], flagged[who]) / np.bincount(group[who]) - flagged[who].mean() for who in (ill, ~ill)
    ]
    return np.mean(flagged != ill), np.r_[np.ravel(gaps), -np.ravel(gaps)] - 0.03


def thresholds():
    """Of ten runs of 100 trials, those that find feasible thresholds."""
    for name in ("ours", "TPE", "Random"):
        found = [best_values((thresholds_trial, 100, name, seed))[-1] for seed in range(10)]
        print(f"{name}: {np.isfinite(found).sum()} of 10, median error {np.median(found):.4f}", flush=True)


def trial_seconds(sampler, rows, trials):
    """The CPU time of each trial of a rough function of 12 variables, which itself takes next to none."""
    slopes, seconds = np.random.default_rng(0).normal(size=(rows, 12)), []

    def objective(trial):
        x = np.array([trial.suggest_float(f"x{i}", -1, 1) for i in range(12)])
        set_constraints(trial, slopes @ x - 2)
        return np.sum((x - 0.5) ** 2 + 0.1 * np.sin(20 * x))

    study = optuna.create_study(sampler=sampler)
    for _ in range(trials):
        start = time.process_time()
        study.optimize(objective, n_trials=1)
        seconds.append(time.process_time() - start)
    return np.array(seconds)


def overhead():
    """Milliseconds a trial at d = 12: the surrogate search under 1,000 limits, and GPSampler under one."""
    ours = 1e3 * trial_seconds(ZOMinimaxSampler(seed=0, method="surrogate"), 1000, 610)
    print("ours:", {n: round(float(ours[n - 10 : n + 10].mean()), 1) for n in (100, 300, 600)})
    if "GP" in SAMPLERS:
        peer = 1e3 * trial_seconds(SAMPLERS["GP"](seed=0), 1, 110)[90:].mean()
        print(f"GPSampler at 100: {peer:.0f}; ours takes {ours[90:110].mean() / peer:.2f} of that")


if __name__ == "__main__":
    sections.main(design, models, thresholds, overhead)
