"""Mixed parameters through Optuna, beside TPE. usage: tuning.py [design] [model]"""

import sections  # isort: skip

import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import optuna
from sklearn.datasets import load_diabetes, load_digits
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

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


def svm_trial(trial):
    kernel, more = trial.suggest_categorical("kernel", ["rbf", "poly", "sigmoid"]), {}
    if kernel == "poly":
        more["degree"] = trial.suggest_int("degree", 2, 5)
    c, gamma = trial.suggest_float("C", 1e-3, 1e3, log=True), trial.suggest_float("gamma", 1e-6, 1, log=True)
    x, y = load_digits(return_X_y=True)
    return 1 - cross_val_score(SVC(kernel=kernel, C=c, gamma=gamma, **more), x[:450], y[:450], cv=3).mean(), []


def boosting_trial(trial):
    model = GradientBoostingRegressor(
        n_estimators=trial.suggest_int("trees", 5, 60),
        learning_rate=trial.suggest_float("rate", 1e-3, 1, log=True),
        max_depth=trial.suggest_int("depth", 1, 6),
        min_samples_leaf=trial.suggest_int("leaf", 1, 80, log=True),
        subsample=trial.suggest_float("subsample", 0.3, 1),
        max_features=trial.suggest_categorical("features", ["sqrt", None]),
        random_state=0,
    )
    return -cross_val_score(
        model, *load_diabetes(return_X_y=True), cv=3, scoring="neg_root_mean_squared_error"
    ).mean(), []


def best_value(job):
    build, trials, ours, seed = job
    feasible = [np.inf]

    def objective(trial):
        value, limits = build(trial)
        feasible.append(value if max(limits, default=0) <= 0 else np.inf)
        if limits and ours:
            set_constraints(trial, limits)
        for i, limit in enumerate([] if ours else limits):
            trial.set_constraint(str(i), limit)
        return value

    sampler = ZOMinimaxSampler(seed=seed) if ours else optuna.samplers.TPESampler(seed=seed)
    optuna.create_study(sampler=sampler).optimize(objective, n_trials=trials)
    return min(feasible)


def medians(build, trials, seeds=10):
    with ProcessPoolExecutor(2) as pool:
        values = list(pool.map(best_value, product([build], [trials], [True, False], range(seeds))))
    return np.median(np.reshape(values, (2, seeds)), axis=1)


def design():
    """Mixed-integer designs with a category: the median gap to the enumerated optimum after 300 trials."""
    for build, best in ((vessel_trial, best_vessel()), (floor_trial, best_floor())):
        ours, tpe = medians(build, 300) / best - 1
        print(f"{build.__name__}: ours {ours:.2%}, TPE {tpe:.2%}", flush=True)


def model():
    """Unconstrained tuning of scikit-learn models: the median cross-validated error after 100 trials."""
    for build in (svm_trial, boosting_trial):
        ours, tpe = medians(build, 100)
        print(f"{build.__name__}: ours {ours:.5g}, TPE {tpe:.5g}", flush=True)


if __name__ == "__main__":
    sections.main(design, model)
