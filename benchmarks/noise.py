"""How often a claim of feasibility is false under noise. usage: noise.py [claims] [quick]

Every search meets every kind of noise, on seeded problems whose true constraints are known. `quick` runs a sixth of
them, on the seeds that were used to choose constants. Never tune on the seeds of `claims`.
"""

import sections  # isort: skip

import itertools
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy.special import ndtr

from zo_plugins import Catalogue, Solver, minimize, pareto_front

SEARCHES = ("local", "ask and tell", "surrogate", "mixed", "integers", "adszog", "front")
NOISES = ("gaussian", "counted", "heavy tails", "late", "growing")
BUDGETS = (15, 25, 40, 80, 160)
CLEAR = 6  # standard deviations inside every limit, at which a start is clearly feasible


class Task:
    """A bowl whose bottom lies outside up to three curved limits, in the unit box. The start is feasible."""

    def __init__(self, search, noise, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.noise, d, m = noise, int(rng.integers(2, 7)), int(rng.integers(1, 4))
        self.normals = rng.uniform(0.2, 1, (m, d))
        self.normals /= self.normals.sum(axis=1, keepdims=True)
        self.limits, self.bends = rng.uniform(0.35, 0.5, m), rng.uniform(-0.3, 0.6, m)
        self.sigma, self.objective_sigma = rng.choice([0.01, 0.03, 0.06]), rng.choice([0.0, 0.02])
        self.bottom, self.start = rng.uniform(0, 0.3, d), np.round(rng.uniform(0.75, 0.95, d) * 20) / 20
        self.bounds = [Catalogue(np.arange(21) / 20) if search == "integers" else (0, 1)] * d
        self.several, self.has_category = search == "front", search == "mixed"
        if self.has_category:
            self.start, self.bounds = [*self.start, "a"], [*self.bounds, Catalogue(["a", "b", "c"])]

    def truth(self, x):
        shift = {"a": 0.0, "b": 0.05, "c": -0.05}[x[-1]] if self.has_category else 0.0
        x = np.array(x[: len(self.bottom)], float)
        f = float(np.mean((x - self.bottom) ** 2)) - shift / 2
        objectives = [x[0] + f, x[1] + f] if self.several else f
        return objectives, self.limits + shift - self.normals @ x + self.bends * np.var(x)

    def __call__(self, x):
        (f, c), rng = self.truth(x), self.rng
        f = f + self.objective_sigma * rng.normal(size=np.shape(f))
        if self.noise == "counted":  # a share of failures among 200, which reads exactly 0 far inside
            return f, rng.binomial(200, ndtr(c / (6 * self.sigma) - 1.6449)) / 200 - 0.05
        if self.noise == "heavy tails":
            return f, c + self.sigma * rng.standard_t(3, len(c)) / 1.5
        size = {"gaussian": 1.0, "late": c > -0.15, "growing": np.exp(np.minimum(5 * c, 2))}[self.noise]
        return f, c + self.sigma * size * rng.normal(size=len(c))


def solve(search, task, budget, seed):
    call = {"bounds": task.bounds, "seed": seed}
    if search == "front":
        return pareto_front(task, task.start, max_evals=budget, **call)
    if search in ("local", "surrogate", "adszog"):
        return minimize(task, task.start, max_evals=budget, method="auto" if search == "local" else search, **call)
    solver = Solver(task.start, **call)  # as Optuna and Nevergrad run it
    for _ in range(budget):
        x = solver.ask()
        solver.tell(x, *task(x))
    return solver.result()


def run(case):
    """Claims, false claims, whether the answer is feasible, and whether a clearly feasible start was lost."""
    search, noise, budget, seed = case
    warnings.simplefilter("ignore")
    task = Task(search, noise, seed)
    result = solve(search, task, budget * (4 if search == "adszog" and budget > 40 else 1), seed)
    claimed = [point.x for point in result.front] if task.several else [result.x] * result.feasible
    wrong = [task.truth(x)[1].max() > 0 for x in claimed]
    lost = not result.feasible and task.truth(task.start)[1].max() < -CLEAR * task.sigma
    gap = np.nan if task.several or not result.feasible else task.truth(result.x)[0] / task.truth(task.start)[0]
    return bool(claimed), np.mean(wrong or [0]), budget >= 40, budget >= 40 and result.feasible, lost, gap


def _table(cases):
    with ProcessPoolExecutor(sections.WORKERS) as pool:
        found = np.array(list(pool.map(run, cases, chunksize=4)), float)
    print("| Runs | Count | False claims | Feasible, from 40 evaluations | Clear starts lost | f over the start's |")
    print("|---|---|---|---|---|---|")
    for name in (*SEARCHES, *NOISES, *BUDGETS, "all"):
        rows = found[[name == "all" or name in case[:3] for case in cases]]
        claims, wrong, long, feasible, lost = rows[:, :5].sum(axis=0)
        gaps = rows[np.isfinite(rows[:, 5]), 5]
        cells = f"{wrong / claims:.1%} | {f'{feasible / long:.0%}' if long else ''} | {lost:.0f}"
        print(f"| {name} | {len(rows)} | {cells} | {f'{gaps.mean():.2f}' if len(gaps) else ''} |")


def _cases(count, first_seed):
    kinds = list(itertools.product(SEARCHES, NOISES, BUDGETS)) * count
    return [(*kind, seed) for seed, kind in enumerate(kinds, first_seed)]


def claims():
    """1,050 runs. A front counts as one claim, which is false by the share of its points that are infeasible."""
    _table(_cases(6, 200_000))


def quick():
    """175 runs."""
    _table(_cases(1, 0))


if __name__ == "__main__":
    sections.main(claims, quick)
