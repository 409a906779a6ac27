"""What the log and the checkpoint cost. usage: log.py [tell] [memory] [long_vectors]"""

import sections  # isort: skip

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import optuna

import problems
from zo_plugins import Solver, ZOMinimaxSampler, set_constraints, study_result

WINDOW = 2000  # evaluations around each mark, over which the times are averaged
MARKS = (2000, 20_000)


def _solver(problem, **settings):
    return Solver(problem.start, bounds=problem.bounds, seed=0, **settings)


def _drive(solver, problem):
    """Seconds for one ask and one tell."""
    x, asking = sections.timed(solver.ask)
    return asking + sections.timed(solver.tell, x, *problem.evaluate(x))[1]


def tell():
    """Milliseconds for an ask and a tell on the 72-bar truss. The four runs are timed in turns."""
    problem = problems.truss()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / str(mark) for mark in MARKS]
        runs = [[_solver(problem), _solver(problem, checkpoint=path)] for path in paths]
        for mark, pair in zip(MARKS, runs, strict=True):
            for solver in pair * (mark - WINDOW // 2):
                _drive(solver, problem)
        times = 1e3 * np.mean(
            [[[_drive(solver, problem) for solver in pair] for pair in runs] for _ in range(WINDOW)], 0
        )
        print("| Evaluations | Plain | With a checkpoint | Added | Ratio | File, MB |\n|---|---|---|---|---|---|")
        for mark, (plain, saved), path in zip(MARKS, times, paths, strict=True):
            cells = f"{plain:.2f} | {saved:.2f} | {saved - plain:.2f} | {saved / plain:.1f}"
            print(f"| {mark:,} | {cells} | {path.stat().st_size / 1e6:.0f} |")
        resumed, opening = sections.timed(_solver, problem, checkpoint=paths[-1])
        print(f"Opening the last takes {opening:.1f} s, and finds {len(resumed.result().evaluations()['number']):,}.")


def memory():
    """The most memory that Python has held, in the same run without a checkpoint."""
    problem = problems.truss()
    solver = _solver(problem)
    tracemalloc.start()
    for count in range(1, MARKS[-1] + 1):
        x = solver.ask()
        solver.tell(x, *problem.evaluate(x))
        if count in (MARKS[0], MARKS[-1] // 2, MARKS[-1]):
            print(f"{count:,} evaluations: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB", flush=True)


def _trials_to_target(problem, seed, *, every):
    """With a new sampler for `every` so many trials."""

    def objective(trial):
        f, c = meter(np.array([trial.suggest_float(f"x{i:02}", *pair) for i, pair in enumerate(problem.bounds)]))
        set_constraints(trial, c)
        return f

    meter, study = sections.Metered(problem), optuna.create_study()
    while meter.reached is None and meter.calls < 100 * (len(problem.start) + 1):
        if meter.calls % every == 0:
            study.sampler = ZOMinimaxSampler(seed=seed)
        study.optimize(objective, n_trials=1)
    assert meter.reached is None or study_result(study).feasible
    return meter.reached or np.inf


def long_vectors():
    """Trials to the optimum in a study that keeps only some of each trial's values (median of 3 seeds)."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| Problem | One sampler | A new one every 4 trials | Every 50 |\n|---|---|---|---|")
    for d, m in ((4, 20_000), (10, 100_000), (20, 50_000)):
        problem = problems.planted(d, m)[0]
        counts = [np.median([_trials_to_target(problem, s, every=every) for s in range(3)]) for every in (10**6, 4, 50)]
        print(f"| planted({d}, {m:,}) |", *(f"{count:.0f} |" for count in counts), flush=True)


if __name__ == "__main__":
    sections.main(tell, memory, long_vectors)
