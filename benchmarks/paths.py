"""Show that a change of the code changes no behaviour: record every point evaluated, then compare.

usage: paths.py record FILE | paths.py compare FILE [part of a run's name]

Record before the change and compare after it, on one machine: the paths depend on the last bit of NumPy's results.
Only public names are used, so any two versions can be compared.
"""

import sections  # noqa: F401  # isort: skip  (it limits the threads)

import json
import sys
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nevergrad as ng
import numpy as np
import optuna

import problems
import zo_nevergrad
from zo_plugins import (
    Catalogue,
    FiniteSum,
    IndexedConstraints,
    LogRange,
    Solver,
    ZOMinimaxSampler,
    minimize,
    pareto_front,
    set_constraints,
    study_result,
)

SUITE = {problem.name: problem for problem in problems.suite()}
PLANTED, PLANTED_OBJECTIVE = problems.planted(4, 5000)
PLATEAUS = problems.problem(
    "plateaus", "", lambda x: (round(np.sum((x - 3.2) ** 2), 1), []), [0, 0, 0], 0, 0, 9, whole=np.arange(3) < 2
)


def watched(function, note):
    def call(x, *more):
        note(x)
        return function(x, *more)

    return call


def plain(function, start, note, **settings):
    return minimize(watched(function, note), start, **{"seed": 0, "max_evals": 600} | settings)


def from_suite(problem, seed, note, **settings):
    budget = 100 * (len(problem.start) + 1)
    settings = {
        "bounds": problem.bounds,
        "integrality": problem.whole,
        "restarts": True,
        "max_evals": budget,
    } | settings
    return plain(problem.observed(seed), problem.start, note, seed=seed, **settings)


def with_workers(problem, workers, note):
    """Results come back in shuffled order, and a tenth of them never."""
    solver = Solver(problem.start, bounds=problem.bounds, integrality=problem.whole, seed=0)
    evaluate, rng, waiting = watched(problem.observed(0), note), np.random.default_rng(0), []
    for _ in range(600):
        waiting.append(solver.ask())
        if len(waiting) >= workers:
            x = waiting.pop(rng.integers(workers))
            if rng.random() > 0.1:
                solver.tell(x, *evaluate(x))
    return solver.result()


def indexed(noise, note, **settings):
    rng = np.random.default_rng(0)
    rows = [IndexedConstraints(watched(PLANTED.rows, note), 5000), lambda x: x[0] - 0.9]

    def objective(x):
        return PLANTED_OBJECTIVE(x) + noise * rng.normal()

    return plain(objective, PLANTED.start, note, constraints=rows, bounds=PLANTED.bounds, **settings)


def finite_sum(method, note):
    data = np.random.default_rng(0).normal(size=(2000, 3))
    loss = FiniteSum(watched(lambda x, idx: np.sum((x - data[idx]) ** 2, axis=1), note), 2000)
    return minimize(loss, [1, 1, 1], constraints=lambda x: 0.5 - x[0], method=method, seed=0, max_evals=400)


def wild(seed, note):
    """Random linear limits, open bounds and integers, with faults that depend on the point."""
    rng = np.random.default_rng(seed)
    d, m, rate = rng.integers(1, 6), rng.integers(0, 8), rng.choice([0.0, 0.02, 0.2, 0.6])
    rows, limits, centre = rng.normal(size=(m, d)), rng.normal(0.5, 1, m), rng.normal(size=d)
    bounds = np.where(rng.random((d, 2)) < 0.3, np.inf, 2) * [-1, 1]
    noise, digits, power = rng.choice([0, 0, 1e-3]), rng.choice([15, 15, 2]), rng.choice([1, 2, 2])

    def evaluate(x):
        chance = np.random.default_rng(zlib.crc32(x.tobytes()))
        values = np.r_[np.sum(np.abs(x - centre) ** power), rows @ x - limits] + noise * chance.normal(size=m + 1)
        if chance.random() < rate:
            values[chance.integers(m + 1)] = chance.choice([np.nan, np.inf, -np.inf, 1e30, -1e30])
        return values[0].round(digits), values[1:].round(digits)

    settings = {"integrality": rng.random(d) < 0.2, "method": rng.choice(["auto"] * 4 + ["dszog", "adszog"])}
    return plain(evaluate, np.zeros(d), note, bounds=bounds, restarts=seed % 2 == 0, max_evals=400, **settings)


def tuning(trial):
    depth, rate = trial.suggest_int("depth", 1, 12), trial.suggest_float("rate", 1e-4, 1, log=True)
    kind = trial.suggest_categorical("kind", ["plain", "tuned", "other"])
    extra = (trial.suggest_float("gain", -1, 1) - 0.4) ** 2 if kind == "tuned" else 0.3
    return round((depth - 7) ** 2 / 50 + np.log10(rate / 0.02) ** 2 / 10 + extra, 3)


def limited_tuning(trial):
    value = tuning(trial)
    set_constraints(trial, {"cost": trial.params["depth"] - 5.5} | ({"late": -1.0} if trial.number > 90 else {}))
    return value


def design(problem):
    def objective(trial):
        f, c = problem.evaluate(np.array([trial.suggest_float(f"x{i}", *b) for i, b in enumerate(problem.bounds)]))
        set_constraints(trial, c)
        return f

    return objective


def study(objective, note, *, legs=3, random_trials=0, objectives=1, **settings):
    """Each leg has a new sampler, which resumes from the storage."""
    made = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0), directions=["minimize"] * objectives)
    made.optimize(objective, n_trials=random_trials)
    for _ in range(legs):
        made.sampler = ZOMinimaxSampler(seed=0, **settings)
        made.optimize(objective, n_trials=85)
    for trial in made.trials:
        note(repr(sorted(trial.params.items())))
    return study_result(made)


def indexed_study(note):
    def point(params):
        return np.array([params[f"x{i}"] for i in range(4)])

    def objective(trial):
        return PLANTED_OBJECTIVE(np.array([trial.suggest_float(f"x{i}", -3, 3) for i in range(4)]))

    rows = IndexedConstraints(lambda params, idx: PLANTED.rows(point(params), idx), 5000)
    return study(objective, note, indexed_constraints=rows)


def with_nevergrad(note):
    space = ng.p.Dict(x=ng.p.Array(init=np.array([3.0, 0.0])), level=ng.p.TransitionChoice([1, 2, 4, 8]))
    space.register_cheap_constraint(lambda value: float(10 - value["x"] @ value["x"]))
    space.random_state.seed(0)
    optimizer = zo_nevergrad.ZOMinimax(space, budget=200)
    for _ in range(200):
        candidate = optimizer.ask()
        x, level = candidate.value["x"], candidate.value["level"]
        note(np.r_[x, level])
        optimizer.tell(candidate, np.sum((x - 3) ** 2) + abs(level - 4), [x[0] - 2])
    return optimizer.result()


def equal_sides(x):
    h = x @ [0.3, 0.7] - 1 / 3
    return x @ x, [h, -h]


def late_noise(x):
    jitter = 1e-3 * np.random.default_rng(zlib.crc32(x.tobytes())).normal()
    return np.sum((x - 0.8) ** 2), [x[0] + x[1] - 1 + (x[2] > 0.3) * jitter]


def front(function, note, **settings):
    settings = {"bounds": [(0, 1.5)] * 3, "seed": 0, "max_evals": 90} | settings
    return pareto_front(watched(function, note), [1.0] * 3, **settings)


def shell(x, objectives=2):
    return x[:objectives], {"shell": 1 - x @ x, "lid": x[2] - 0.5}


def noisy_shell(x):
    noise = 1e-2 * np.random.default_rng(zlib.crc32(x.tobytes())).normal(size=3)
    return x[:2] + noise[:2], 1 - x @ x + noise[2]


def tuning_with_a_cost(trial):
    return limited_tuning(trial), trial.params["depth"] / trial.params["rate"] ** 0.1


def plates(note, **settings):
    def beam(p):
        note(repr(p))
        strength, price = {"mild": (160, 1.0), "alloy": (300, 1.3)}[p["steel"]]
        area = p["plates"] * p["thickness"] * p["depth"]
        return price * area, {"stress": 6e7 / (area * p["depth"]) - strength}

    bounds = {
        "depth": LogRange(20, 600),
        "thickness": Catalogue([4, 5, 6, 8, 10, 12, 15, 20]),
        "plates": Catalogue(range(1, 5)),
        "steel": Catalogue(["mild", "alloy"]),
    }
    start = {"depth": 100, "thickness": 8, "plates": 2, "steel": "mild"}
    return minimize(beam, start, bounds=bounds, seed=0, **{"max_evals": 300} | settings)


RULES = {
    "an inequality": lambda x: x @ x - 1,
    "an equality": {"type": "eq", "fun": lambda x: x[0] - x[1] ** 2},
    "yes or no": lambda x: x.sum() < 1,
}


def bowl(x):
    return np.sum(np.geomspace(1, 10, len(x)) * (x - 0.8) ** 2), [x.mean() - 0.6]


def other_runs():
    """Several objectives, known constraints, catalogues, the surrogate search alone, and very many variables."""
    cube = {"bounds": [(-2, 2)] * 3}
    made = {f"front, {method}": partial(front, shell, method=method) for method in ("auto", "proxlinear", "surrogate")}
    for name, rule in RULES.items():
        for method in ("auto", "adszog"):
            made[f"known {name}, {method}"] = partial(
                plain, bowl, np.zeros(3), known_constraints=rule, method=method, max_evals=200, **cube
            )
    return made | {
        "front of three": partial(front, partial(shell, objectives=3)),
        "front, noisy": partial(front, noisy_shell),
        "front, integers": partial(front, shell, integrality=[0, 0, 1]),
        "front, known": partial(front, shell, known_constraints=lambda x: x[0] - x[1] - 0.5),
        "front, study": partial(study, tuning_with_a_cost, legs=1, objectives=2),
        "catalogues": plates,
        "catalogues, known": partial(plates, known_constraints=lambda p: p["depth"] - 25 * p["thickness"]),
        "catalogues, surrogate": partial(plates, method="surrogate", max_evals=50),
        "surrogate": partial(plain, bowl, np.zeros(3), method="surrogate", max_evals=50, **cube),
        "surrogate, noisy": partial(plain, late_noise, [0.5] * 3, method="surrogate", max_evals=50, **cube),
        "1,200 variables": partial(plain, bowl, np.zeros(1200), max_evals=4000),
        "1,200 variables, an integer": partial(plain, bowl, np.zeros(1200), integrality=np.arange(1200) == 0),
    }


def runs():
    box = {"bounds": [(-5, 5)] * 2}
    made = {f"{name}, seed {s}": partial(from_suite, problem, s) for name, problem in SUITE.items() for s in (0, 1)}
    made |= {f"wild {seed}": partial(wild, seed) for seed in range(80)}
    for method in ("auto", "dszog", "adszog"):
        made[f"truss, {method}"] = partial(from_suite, SUITE["truss 72"], 0, method=method)
        made[f"indexed, {method}"] = partial(indexed, 0.0, method=method, restarts=True)
        made[f"few queries, {method}"] = partial(indexed, 0.0, method=method, max_constraint_evals=9000)
        made[f"finite sum, {method}"] = partial(finite_sum, method)
        made[f"study, {method}"] = partial(study, design(problems.planted(5, 50)[0]), method=method)
    for name in ("planted 20x1000", "hs100", "vessel", "pass/fail", "rastrigin 5", "planted 8x300, noise 0.05%"):
        made |= {f"{name}, {workers} workers": partial(with_workers, SUITE[name], workers) for workers in (4, 30)}
    made |= other_runs()
    return made | {
        "indexed, noisy": partial(indexed, 1e-3),
        "indexed, noisy, to its end": partial(indexed, 1e-3, max_evals=2500, restarts=True),
        "too many workers": partial(with_workers, SUITE["vessel"], 300),
        "plateaus, 8 workers": partial(with_workers, PLATEAUS, 8),
        "plateaus, 200 workers": partial(with_workers, PLATEAUS, 200),
        "120 variables": partial(from_suite, problems.planted(120, 300)[0], 0, max_evals=700),
        "vectorized": partial(plain, lambda x: (np.sum((x - 2) ** 2, axis=1), x - 1), np.zeros(4), vectorized=True),
        "unbounded": partial(plain, lambda x: (x[0] + x[1] ** 2, [x[1] - 5]), [1, 1]),
        "infeasible": partial(plain, lambda x: (x.sum(), [x[0] + 1, 1 - x[0]]), [1, 1], **box),
        "equality in disguise": partial(plain, equal_sides, [1, 1], **box),
        "kinked objective": partial(plain, lambda x: np.abs(x - [1, 2]).max() + abs(x[0] - x[1] + 1), [5, -4], **box),
        "failing region": partial(plain, lambda x: np.nan if x.sum() < 2 else x @ x, [4, 1], **box),
        "always failing": partial(plain, lambda x: np.nan, [4, 1]),
        "flat and violated": partial(plain, lambda x: (x @ x, float(x[0] < 1)), [-3, 1], **box),
        "never met": partial(plain, lambda x: (x @ x, 1.0), [-3, 1], **box),
        "late noise": partial(plain, late_noise, [0.1] * 3, bounds=[(0, 1)] * 3),
        "small lattice": partial(
            plain, lambda x: (-(x @ [5, 4]), x @ [4, 3] - 9), [0, 0], integrality=True, restarts=True, **box
        ),
        "study, tuning": partial(study, tuning),
        "study, tuning under limits": partial(study, limited_tuning),
        "study, after random trials": partial(study, tuning, legs=1, random_trials=300),
        "study, long vectors": partial(study, design(problems.planted(4, 20_000)[0]), legs=2),
        "study, indexed": indexed_study,
        "nevergrad": with_nevergrad,
    }


def trace(name):
    """A checksum of each point, and then what the user is told."""
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    points = []
    result = runs()[name](lambda x: points.append(zlib.crc32(np.asarray(x).tobytes())))
    told = [str(result), result.status, result.nit, result.kkt, result.options, result.x_last, result.multipliers]
    drawn = {name: values for name, values in result.history.items() if name != "log"}
    return {"points": points, "result": repr([*told, result.constraints, drawn, result.get("front")])}


def difference(before, now):
    if before["points"] != now["points"]:
        pairs = zip([*before["points"], None], [*now["points"], None], strict=False)
        return f"point {next(i for i, (a, b) in enumerate(pairs) if a != b)} of {len(before['points'])} differs"
    return "the result differs" if before["result"] != now["result"] else None


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in ("record", "compare"):
        sys.exit(__doc__)
    path, names = Path(sys.argv[2]), [name for name in runs() if "".join(sys.argv[3:]) in name]
    with ProcessPoolExecutor(2) as pool:
        traces = dict(zip(names, pool.map(trace, names), strict=True))
    print(f"{len(traces)} runs, {sum(len(each['points']) for each in traces.values()):,} points")
    if sys.argv[1] == "record":
        path.write_text(json.dumps(traces))
    else:
        recorded = json.loads(path.read_text())
        changes = [f"{name}: {found}" for name in names if (found := difference(recorded[name], traces[name]))]
        print("\n".join(changes) or "Nothing has changed.")
        sys.exit(bool(changes))
