"""Us beside SLSQP, COBYLA, COBYQA, pycma, TPE and NGOpt: evaluations to the target, and data profiles.

usage: compare.py [--solvers a,b] [--only text] [--seeds 2] [--seconds 600] [--everything] [--records FILE]
                  [--figure FILE]

NGOpt needs numpy<2.4. Every peer gets what a careful user would add: a unit box where there are bounds (else
variables over their starting sizes), outputs over their starting sizes, retries after a failure, wide differences
on noisy or rounded problems, and restarts while budget remains.
"""

import sections  # isort: skip  (it limits the threads)

import argparse
import contextlib
import json
import multiprocessing
import signal
import time
import warnings
from functools import partial
from itertools import product
from operator import itemgetter
from pathlib import Path

import numpy as np
import scipy.optimize

import held_out
import problems
import zo_plugins

GRADIENTS = 200  # the budget, in multiples of d + 1 evaluations
SUITE = {problem.name: problem for problem in problems.suite() + held_out.suite()}
GROUPS = FEW, MANY, HELD_OUT = "Up to 60 constraints", "300 to 2,000 constraints", "Held out"
TICKS = [1, 3, 10, 30, 100, GRADIENTS]
KEY = itemgetter("solver", "problem", "seed")


class Ended(BaseException):
    """Not an Exception, so that no solver can swallow it."""


class Race:
    """Counts the evaluations until a point truly meets the target: feasible to 1e-6, and strictly."""

    def __init__(self, problem, seed):
        self.problem, self.seed, self.observe = problem, seed, problem.observed(seed)
        self.budget, self.count = GRADIENTS * (len(problem.start) + 1), 0
        self.nearly = self.strictly = np.inf
        jittered = problem.start * np.random.default_rng(seed).uniform(0.8, 1.2, len(problem.start))
        self.start = self.allowed(jittered if seed else problem.start)

    def allowed(self, x):
        x = np.clip(x, self.problem.low, self.problem.high)
        return x if self.problem.whole is None else np.where(self.problem.whole, np.round(x), x)

    def __call__(self, x):
        self.count += 1
        f, c = self.problem.evaluate(x)
        if self.problem.meets(f, c):
            self.nearly = min(self.nearly, self.count)
            self.strictly = self.count if c.max(initial=0) <= 0 else np.inf
        if self.count >= min(self.strictly, self.budget):
            raise Ended
        return self.observe(x)


class Tidied:
    """The problem as a careful user would hand it to a peer."""

    def __init__(self, race):
        low, high = race.problem.low, race.problem.high
        self.race, self.boxed = race, np.isfinite(high - low)
        self.origin = np.where(self.boxed, low, 0)
        self.unit = np.where(self.boxed, high - low, np.where(race.start == 0, 1, np.abs(race.start)))
        self.start, self.low, self.high = ((v - self.origin) / self.unit for v in (race.start, low, high))
        self.seen, self.sizes = {}, (1.0, 1.0)
        f, c = self(self.start)
        wild = len(c) and np.percentile(np.abs(c), 90) > 1e4 * np.percentile(np.abs(c), 10) > 0
        self.seen, self.sizes = {}, (abs(f) or 1.0, np.abs(c) + 1e-300 if wild else 1.0)
        self.seen[self.start.tobytes()] = f / self.sizes[0], c / self.sizes[1]

    def __call__(self, z):
        z = np.asarray(z, float)
        for _ in range(0 if z.tobytes() in self.seen else 4):
            f, c = self.race(self.race.allowed(self.origin + self.unit * z))
            self.seen[z.tobytes()] = f / self.sizes[0], (c if len(c) else np.full(1, -1.0)) / self.sizes[1]
            if not np.isnan(f):
                break
        f, c = self.seen[z.tobytes()]
        return f, c if len(c) else np.full(1, -1.0)

    def starts(self):
        rng, z = np.random.default_rng(self.race.seed), self.start
        while True:
            yield z
            z = np.where(
                self.boxed, rng.random(len(z)), np.clip(self.start + rng.normal(size=len(z)), self.low, self.high)
            )


def ours(race):
    problem = race.problem
    zo_plugins.minimize(
        race,
        race.start,
        bounds=problem.bounds,
        integrality=problem.whole,
        restarts=True,
        max_evals=race.budget,
        seed=race.seed,
    )


def scipy_peer(method, options, race):
    tidy, name = Tidied(race), race.problem.name
    if method == "SLSQP" and ("noise" in name or "rounded" in name or race.problem.whole is not None):
        options = options | {"eps": 2e-2}
    for z in tidy.starts():
        tidy(z)
        with contextlib.suppress(Exception):
            scipy.optimize.minimize(
                lambda z: tidy(z)[0], z, method=method, bounds=np.c_[tidy.low, tidy.high],
                constraints={"type": "ineq", "fun": lambda z: -tidy(z)[1]}, options={"maxiter": race.budget, **options},
            )  # fmt: skip


def pycma(race):
    import cma

    tidy = Tidied(race)
    for z in tidy.starts():
        fitness = cma.ConstrainedFitnessAL(lambda z: tidy(z)[0], lambda z: list(tidy(z)[1]), logging=0)
        options = {"bounds": [list(tidy.low), list(tidy.high)], "seed": race.seed + race.count, "verbose": -9}
        with contextlib.suppress(AssertionError):  # one of its own checks can fail; it then restarts, as SciPy's do
            cma.fmin2(fitness, z, 0.25, options, callback=fitness.update)


def tpe(race):
    import optuna

    tidy = Tidied(race)
    low, high = np.maximum(tidy.low, tidy.start - 5), np.minimum(tidy.high, tidy.start + 5)  # it needs a box

    def objective(trial):
        f, c = tidy([trial.suggest_float(f"z{i}", *ends) for i, ends in enumerate(zip(low, high, strict=True))])
        trial.set_constraint("total", float(np.nan_to_num(c.clip(0).sum(), nan=1e9)))
        return f

    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=race.seed)).optimize(objective, n_trials=race.budget)


def ngopt(race):
    import nevergrad as ng

    tidy = Tidied(race)
    space = ng.p.Array(init=tidy.start, lower=0, upper=1) if tidy.boxed.all() else ng.p.Array(init=tidy.start)
    space.random_state.seed(race.seed)
    optimizer = ng.optimizers.NGOpt(space, budget=race.budget)
    for _ in range(race.budget):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *tidy(candidate.value))


SOLVERS = {
    "zo-plugins": ours,
    "SLSQP": partial(scipy_peer, "SLSQP", {"ftol": 1e-12}),
    "COBYLA": partial(scipy_peer, "COBYLA", {"rhobeg": 0.25, "tol": 1e-9}),
    "COBYQA": partial(scipy_peer, "COBYQA", {"initial_tr_radius": 0.25, "final_tr_radius": 1e-9}),
    "pycma": pycma,
    "TPE": tpe,
    "NGOpt": ngopt,
}


def run(job):
    """The record of one run: its evaluations to the target, loosely and strictly, and what ended it."""
    solver, name, seed, seconds = job
    race = Race(SUITE[name], seed)

    def stop(*_):
        raise Ended

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    began, cut_short, error = time.process_time(), False, None
    try:
        SOLVERS[solver](race)
    except Ended:
        cut_short = race.count < min(race.strictly, race.budget)
    except Exception as raised:
        error = repr(raised)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    outcome = {"nearly": race.nearly, "strictly": race.strictly, "evaluations": race.count, "error": error}
    timing = {"seconds": round(time.process_time() - began, 2), "limit": seconds, "cut_short": cut_short}
    return {"solver": solver, "problem": name, "seed": seed, **outcome, **timing}


def gather(keys, seconds, workers, path):
    """The records of these runs. Only those are made that the file lacks, or holds as cut short by a lower limit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        file.seek(0)
        records = {KEY(record): record for record in map(json.loads, file)}
        done = {key for key, record in records.items() if not record["cut_short"] or record["limit"] >= seconds}
        jobs = [(*key, seconds) for key in keys if key not in done]
        # A process for each run, since NGOpt leaves threads behind.
        with multiprocessing.get_context("fork").Pool(workers, maxtasksperchild=1) as pool:
            for record in pool.imap_unordered(run, jobs):
                records[KEY(record)] = record
                print(json.dumps(record), file=file, flush=True)
    return [records[key] for key in keys]


def group_of(problem):
    if problem.kind.startswith("held out"):
        return HELD_OUT
    return MANY if len(problem.evaluate(problem.start)[1]) >= 300 else FEW


def affordable(solver, problem):
    """False in the rows of the table where a peer needs a minute or more of CPU for many a run."""
    if solver == "NGOpt":  # in a box, it fits and minimizes a model every few evaluations
        return problem.kind == "unbounded"
    return solver != "COBYQA" or group_of(problem) != MANY or problem.name == "truss 72"


def tabulate(records, solvers, chosen, seeds):
    """Evaluations to the target, loosely and strictly, by solver, problem and seed.

    Infinity is a run that missed it. NaN is one that was left out or cut short, and so says nothing.
    """
    tables, names = np.full((2, len(solvers), len(chosen), seeds), np.nan), [problem.name for problem in chosen]
    for record in records:
        solver, name, seed = KEY(record)
        if record["cut_short"] or record["error"]:
            print(f"{solver} on {name}, seed {seed}: {record['error'] or 'cut short by the CPU limit'}")
        if not record["cut_short"]:
            tables[:, solvers.index(solver), names.index(name), seed] = record["nearly"], record["strictly"]
    return tables


def report(solvers, chosen, tables):
    """Each cell has the figure for points that are feasible to 1e-6, and in brackets for strictly feasible ones.

    A cell is a dash unless all its runs were made to their end, so that the CPU limit decides no figure.
    """

    def line(label, figure, rows, form=".4g"):
        cells = [
            "-"
            if np.isnan(tables[:, k, rows]).any()
            else " ".join(
                shape.format(format(figure(table[k, rows], table[0, rows]), form))
                for shape, table in zip(("{}", "({})"), tables, strict=True)
            )
            for k in range(len(solvers))
        ]
        print(f"| {label} | {' | '.join(cells)} |")

    def solved(label, rows):
        line(f"{label} ({tables[0, 0, rows].size})", lambda counts, _: np.isfinite(counts).sum(), rows)

    kinds, groups = np.array([(problem.kind, group_of(problem)) for problem in chosen]).T
    header = f"{' | '.join(solvers)} |\n|{'---|' * (len(solvers) + 1)}"
    print(f"| Median evaluations | {header}")
    for k, problem in enumerate(chosen):
        line(problem.name, lambda counts, _: np.median(counts), k)
    print(f"\n| Runs solved | {header}")
    totals = {group: groups == group for group in GROUPS if group in groups}
    if FEW in totals and MANY in totals:
        totals["All but the held out"] = groups != HELD_OUT
    for label, rows in totals.items():
        for kind in dict.fromkeys(kinds[rows] if label in GROUPS else []):
            solved(kind, rows & (kinds == kind))
        solved(f"**{label}**", rows)
        line(f"evaluations over {solvers[0]}'s", ratio, rows, ".1f")


def ratio(theirs, ours):
    """The geometric mean of the ratios of median evaluations, over the problems where both medians are finite."""
    theirs, ours = np.median(theirs, axis=1), np.median(ours, axis=1)
    shared = np.isfinite(theirs + ours)
    return np.exp(np.mean(np.log(theirs[shared] / ours[shared]))) if shared.any() else np.nan


def draw(solvers, chosen, counts, path):
    """Data profiles (More and Wild, 2009): the share of runs solved within a budget, for each group of problems."""
    from matplotlib import pyplot

    sizes, groups = np.array([[len(p.start) + 1] for p in chosen]), np.array([group_of(p) for p in chosen])
    shown = [group for group in GROUPS if group in groups]
    drawn = {solvers[k] for group in shown for k in np.flatnonzero(~np.isnan(counts[:, groups == group]).any((1, 2)))}
    figure, panels = pyplot.subplots(
        1, len(shown), figsize=(3.5 * len(shown) + 0.5, 4.8), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, group in zip(panels[0], shown, strict=True):
        rows = groups == group
        for name, table in zip(solvers, counts[:, rows] / sizes[rows], strict=True):
            if np.isnan(table).any():
                if name in drawn:
                    axes.plot([], [], " ", label=f"{name}: left out")
                continue
            costs = np.sort(table[np.isfinite(table)])
            shares = 100 * np.r_[0 : len(costs) + 1, len(costs)] / table.size
            style = {"color": f"C{list(SOLVERS).index(name)}", "linewidth": 3 if name == "zo-plugins" else 1.4}
            axes.step(np.r_[0.01, costs, GRADIENTS], shares, where="post", label=f"{name}: {len(costs)}", **style)
        axes.set(xscale="log", xlim=(1, GRADIENTS), ylim=(-2, 102), xlabel="evaluations / (variables + 1)")
        axes.set_xticks(TICKS, map(str, TICKS))
        axes.set_title(f"{group}\n{rows.sum()} problems, {counts.shape[2]} seeds")
        axes.grid(alpha=0.3)
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "ncols": 2, "columnspacing": 1}
        axes.legend(title=f"Runs solved, of {counts[0, rows].size}", frameon=False, handlelength=1.2, **below)
    panels[0, 0].set_ylabel("runs solved (%)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    out = Path(__file__).parent / "out"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--solvers", default=",".join(name for name in SOLVERS if name != "TPE"))
    parser.add_argument("--only", default="", help="part of a problem's name or kind")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=600, help="CPU limit for one run")
    parser.add_argument("--everything", action="store_true", help="also the slowest peers' runs, which take hours")
    parser.add_argument("--workers", type=int, default=sections.WORKERS)
    parser.add_argument("--records", type=Path, help="a file that keeps each run, and from which to resume")
    parser.add_argument("--figure", type=Path, default=out / "profiles.png")
    arguments = parser.parse_args()
    if arguments.records is None:  # a run that was not asked to resume must not show old results
        arguments.records = out / "compare.jsonl"
        arguments.records.unlink(missing_ok=True)
    names = arguments.solvers.split(",")
    picked = [problem for problem in SUITE.values() if arguments.only in f"{problem.name} {problem.kind}"]
    wanted = [
        (name, problem.name, seed)
        for name, problem, seed in product(names, picked, range(arguments.seeds))
        if arguments.everything or affordable(name, problem)
    ]
    made = gather(wanted, arguments.seconds, arguments.workers, arguments.records)
    evaluations = tabulate(made, names, picked, arguments.seeds)
    report(names, picked, evaluations)
    draw(names, picked, evaluations[0], arguments.figure)
