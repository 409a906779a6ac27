"""Rough functions of 10 to 300 variables, through Optuna. usage: rough.py [gaps] [overhead]

Only the wide sawtooth has led to a change of the search. The others were kept aside.
"""

import sections  # isort: skip

import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import optuna

from rough_problems import plies, sawtooth, word_lengths
from zo_plugins import ZOMinimaxSampler, set_constraints, study_result

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore")

PROBLEMS = (sawtooth, 12, 30), (sawtooth, 100, 300), (plies, 20), (plies, 60), (word_lengths, 40, 50)
BUDGETS, SEEDS = (100, 300), 3
SAMPLERS = {
    "default": lambda seed: ZOMinimaxSampler(seed=seed),
    "local": lambda seed: ZOMinimaxSampler(seed=seed, method="proxlinear"),
    "TPE": lambda seed: optuna.samplers.TPESampler(seed=seed),
}


def study_of(problem, sampler):
    def objective(trial):
        suggest = trial.suggest_int if problem.levels else trial.suggest_float
        f, c = problem.evaluate(np.array([suggest(name, *(problem.levels or (0, 1))) for name in names]))
        set_constraints(trial, c if isinstance(sampler, ZOMinimaxSampler) else c.max())
        return f

    names, study = [f"x{i:03}" for i in range(len(problem.start))], optuna.create_study(sampler=sampler)
    study.enqueue_trial(dict(zip(names, problem.start.tolist(), strict=True)))
    return study, objective


def one_run(job):
    (make, *sizes), name, seed = job
    problem = make(*sizes, seed)
    (study, objective), found = study_of(problem, SAMPLERS[name](seed)), []
    for budget in BUDGETS:
        study.optimize(objective, budget - len(study.trials))
        answers = study.trials if name == "TPE" else [study_result(study)]
        found.append(min(problem.gap(np.array([v for _, v in sorted(each.params.items())])) for each in answers))
    return found


def gaps():
    """The share of the start's gap that is left after 100 / 300 trials, as the median of 3 seeds."""
    with ProcessPoolExecutor(sections.WORKERS) as pool:
        for make, *sizes in PROBLEMS:
            cells = []
            for name in SAMPLERS:
                runs = list(pool.map(one_run, [((make, *sizes), name, seed) for seed in range(SEEDS)]))
                cells.append(f"{name} " + " / ".join(f"{gap:.2f}" for gap in np.median(runs, axis=0)))
            print(make.__name__, sizes, "; ".join(cells), flush=True)


def overhead():
    """CPU time of a trial at d = 100 and m = 1,000, over the last trials before each count."""
    problem = sawtooth(100, 1000)
    ours, objective = study_of(problem, SAMPLERS["default"](0))
    for count in (300, 1000, 10_000):
        ours.optimize(objective, count - 100 - len(ours.trials))
        mine = milliseconds(ours, objective, 100)
        theirs, their_objective = study_of(
            problem, optuna.samplers.RandomSampler(0)
        )  # TPE would take hours to get here
        theirs.optimize(their_objective, count - 10)
        theirs.sampler = SAMPLERS["TPE"](0)
        peer = milliseconds(theirs, their_objective, 10)
        print(f"at {count}: {mine:.0f} ms, {mine / peer:.3f} times TPE's {peer:.0f} ms", flush=True)


def milliseconds(study, objective, trials):
    began = time.process_time()
    study.optimize(objective, trials)
    return 1e3 * (time.process_time() - began) / trials


if __name__ == "__main__":
    sections.main(gaps, overhead)
