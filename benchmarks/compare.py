"""Us beside SLSQP, COBYLA, COBYQA, pycma, TPE and NGOpt: evaluations to the target, and data profiles.

usage: compare.py [--solvers a,b] [--only text] [--seeds 3] [--seconds 20] [--figure FILE]

NGOpt needs numpy<2.4. Every peer gets what a careful user would add: a unit box where there are bounds (else
variables over their starting sizes), outputs over their starting sizes, retries after a failure, wide differences
on noisy or rounded problems, and restarts while budget remains.
"""

import sections  # noqa: F401  # isort: skip  (it limits the threads)

import argparse
import contextlib
import signal
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import scipy.optimize

import held_out
import problems
import zo_plugins

GRADIENTS = 200  # the budget, in multiples of d + 1 evaluations
SUITE = problems.suite() + held_out.suite()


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
    """Evaluations to the target, loosely and strictly, or infinity; and whether time or an error ended the run."""
    solver, index, seed, seconds = job
    race = Race(SUITE[index], seed)

    def stop(*_):
        raise Ended

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    cut_short = False
    try:
        SOLVERS[solver](race)
    except Ended:
        cut_short = race.count < min(race.strictly, race.budget)
    except Exception as error:
        print(f"{solver} on {race.problem.name}: {error!r}")
        cut_short = True
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return race.nearly, race.strictly, cut_short


def report(solvers, chosen, counts, strict, cut_short):
    """Each cell has the figure for points that are feasible to 1e-6, and in brackets for strictly feasible ones."""

    def line(label, cells):
        print(f"| {label} | {' | '.join(cells)} |")

    def both(figure, rows):
        return [f"{a:.3g} ({b:.3g})" for a, b in zip(figure(counts[:, rows]), figure(strict[:, rows]), strict=True)]

    kinds, header = (
        np.array([SUITE[index].kind for index in chosen]),
        f"{' | '.join(solvers)} |\n|{'---|' * (len(solvers) + 1)}",
    )
    print(f"| Median evaluations | {header}")
    for k, index in enumerate(chosen):
        line(SUITE[index].name, both(lambda table: np.median(table, axis=1), k))
    print(f"\n| Runs solved | {header}")
    aside = np.char.startswith(kinds, "held out")
    totals = {"all but the held out": ~aside, "all held out": aside}
    for kind, rows in ({kind: kinds == kind for kind in kinds} | totals).items():
        line(f"{kind} ({counts[0, rows].size})", both(lambda table: np.isfinite(table).sum(axis=(1, 2)), rows))
    line("cut short", map(str, cut_short.sum(axis=(1, 2)).astype(int)))
    for kind, rows in totals.items():
        line(f"evaluations over {solvers[0]}'s where both solve, {kind}", both(ratios, rows))


def ratios(counts):
    """The geometric mean of each solver's median evaluations over the first's."""
    medians = np.median(counts, axis=2)
    shared = [(row[ok], medians[0][ok]) for row in medians for ok in [np.isfinite(medians[0] + row)]]
    return [np.exp(np.mean(np.log(theirs / ours))) if len(ours) else np.nan for theirs, ours in shared]


def draw(solvers, chosen, counts, path):
    """Data profiles (More and Wild, 2009): the share of runs solved within a budget."""
    from matplotlib import pyplot

    sizes, budgets = np.array([len(SUITE[i].start) + 1 for i in chosen])[:, None], np.geomspace(1, GRADIENTS, 300)
    figure, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for name, table in zip(solvers, counts, strict=True):
        shares = [100 * np.mean(table / sizes <= budget) for budget in budgets]
        axes.plot(budgets, shares, label=name, linewidth=3 if name == "zo-plugins" else 1.3)
    axes.set(xscale="log", xlabel="evaluations / (d + 1)", ylabel="runs solved (%)", ylim=(0, 100), xlim=(1, GRADIENTS))
    axes.set_title(f"{len(chosen)} problems, {counts.shape[2]} seeds")
    axes.grid(alpha=0.3)
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--solvers", default=",".join(SOLVERS))
    parser.add_argument("--only", default="", help="part of a problem's name or kind")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="CPU limit for one run")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--figure", type=Path, default=Path(__file__).parent / "out" / "profiles.png")
    arguments = parser.parse_args()
    names = arguments.solvers.split(",")
    indices = [i for i, problem in enumerate(SUITE) if arguments.only in f"{problem.name} {problem.kind}"]
    with ProcessPoolExecutor(arguments.workers) as pool:
        outcomes = list(pool.map(run, product(names, indices, range(arguments.seeds), [arguments.seconds])))
    evaluations, *others = np.reshape(np.transpose(outcomes), (3, len(names), len(indices), arguments.seeds))
    report(names, indices, evaluations, *others)
    draw(names, indices, evaluations, arguments.figure)
