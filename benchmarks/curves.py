"""Pruning and tuning again, on YAHPO Gym's model of LCBench's learning curves (Pfisterer and others, 2022).

usage: LCBENCH=path/to/yahpo_data/lcbench [SEEDS=16] curves.py [pruning] [again]. It needs onnxruntime.

A network's validation error is minimized under a limit on its training time, which a fifth of random settings meet.
Regret is 0 at the best known setting, and 1 at the median error or without a feasible trial.
"""

import sections  # isort: skip

import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product

import numpy as np
import onnxruntime
import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner
from optuna.samplers import TPESampler

from zo_plugins import ZOMinimaxPruner, ZOMinimaxSampler, set_constraints

SEEDS, EPOCHS = range(100_000, 100_000 + int(os.environ.get("SEEDS", 16))), 52
DATA_SETS = range(0, 34, 3)  # every third: tune on the others
NAMES = "epochs", "batch", "rate", "momentum", "decay", "layers", "units", "dropout"  # in the model's order
LOW, HIGH = np.array([[1, 16, 1e-4, 0.1, 1e-5, 1, 64, 0], [EPOCHS, 512, 0.1, 0.99, 0.1, 5, 1024, 1]])
LOG, WHOLE = np.isin(NAMES, ["batch", "rate", "units"]), np.isin(NAMES, ["epochs", "batch", "layers", "units"])
optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


@cache
def model():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(os.path.join(os.environ["LCBENCH"], "model.onnx"), options)


def measure(data_set, settings):
    """The error and the seconds for each row of settings."""
    first, second = (each.name for each in model().get_inputs())
    found = model().run(None, {first: np.full((len(settings), 1), data_set, np.int32), second: np.float32(settings)})[0]
    return 1 - found[:, 1].astype(float) / 100, found[:, 0].astype(float)


@cache
def task(data_set, fixed):
    """The limit, the best known error and the median one. With `fixed`, every trial plans all the epochs."""

    def at(fractions):
        geometric = np.where(LOG, LOW, 1) ** (1 - fractions) * HIGH**fractions
        values = np.where(LOG, geometric, LOW + fractions * (HIGH - LOW))
        values[:, 0] = EPOCHS if fixed else values[:, 0]
        return measure(data_set, np.where(WHOLE, values.round(), values))

    rng = np.random.default_rng(0)
    errors, seconds = at(points := rng.random((4000, len(NAMES))))
    limit, median = np.quantile(seconds, 0.2), np.median(errors)
    for _ in range(40):
        leaders = points[np.lexsort((errors, seconds > limit))[rng.integers(10, size=150)]]
        new = np.clip(leaders + rng.normal(size=leaders.shape) * rng.choice([0.03, 0.15], (150, 1)), 0, 1)
        points, (errors, seconds) = np.r_[points, new], np.c_[[errors, seconds], at(new)]
    return limit, errors[seconds <= limit].min(), median


def regret(study, data_set, fixed, budget=np.inf, trials=10**6):
    """Of the trials that end within so many epochs."""
    (limit, best, median), found, spent = task(data_set, fixed), [], 0

    def objective(trial):
        nonlocal spent
        ranges = list(zip(NAMES, LOW.tolist(), HIGH.tolist(), LOG.tolist(), WHOLE, strict=True))[fixed:]
        values = [(trial.suggest_int if w else trial.suggest_float)(n, a, b, log=log) for n, a, b, log, w in ranges]
        epochs, *others = [EPOCHS] * fixed + values
        curve = measure(data_set, [[epoch, *others] for epoch in range(1, epochs + 1)])
        for epoch, (error, seconds) in enumerate(zip(*curve, strict=True), 1):
            trial.report(error, epoch)
            if isinstance(study.pruner, ZOMinimaxPruner):
                set_constraints(trial, seconds - limit, step=epoch)
            if (spent := spent + 1) > budget:
                study.stop()
            if spent > budget or (epoch < epochs and trial.should_prune()):
                raise optuna.TrialPruned
        if not isinstance(study.pruner, ZOMinimaxPruner):
            set_constraints(trial, seconds - limit)
        found.extend([error] * bool(seconds <= limit))
        return error

    study.optimize(objective, n_trials=trials)
    return np.clip((min(found, default=np.inf) - best) / (median - best), 0, 1)


PRUNERS = {
    "ZOMinimaxPruner": (ZOMinimaxSampler, ZOMinimaxPruner),
    "no pruner": (ZOMinimaxSampler, NopPruner),
    "the median pruner": (ZOMinimaxSampler, MedianPruner),
    "TPE with Hyperband": (TPESampler, partial(HyperbandPruner, 1, EPOCHS)),
}


def pruned(name, fixed, budget, run):
    (sampler, pruner), (data_set, seed) = PRUNERS[name], run
    study = optuna.create_study(sampler=sampler(seed=seed), pruner=pruner(), study_name=str(seed))
    return regret(study, data_set, fixed, budget)


def report(title, function):
    with ProcessPoolExecutor(sections.WORKERS) as pool:
        found = np.array(list(pool.map(function, product(DATA_SETS, SEEDS))))
    print(f"{title}: mean regret {found.mean():.3f} +- {found.std() / len(found) ** 0.5:.3f}", flush=True)


def pruning():
    """At equal epochs: 1,040 where each trial plans all 52, and 600 where their number is a parameter."""
    for (fixed, budget), name in product([(True, 1040), (False, 600)], PRUNERS):
        report(f"{'fixed' if fixed else 'tuned'} epochs, {name}", partial(pruned, name, fixed, budget))


def tuned_again(learns, run):
    (data_set, seed), earlier = run, None
    if learns:
        earlier = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed), pruner=NopPruner())
        regret(earlier, (data_set + 1 + seed % 4) % 34, False, trials=40)
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed, learn_from=earlier), pruner=NopPruner())
    return regret(study, data_set, False, trials=15)


def again():
    """Fifteen trials, with and without an earlier study of 40 on another data set."""
    for learns in (False, True):
        report("with learn_from" if learns else "from nothing", partial(tuned_again, learns))


if __name__ == "__main__":
    sections.main(pruning, again)
