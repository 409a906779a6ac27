"""Whether limits hold as often as their confidence says, and at what cost.

usage: [RUNS=500] [ADULT=path/to/adult.data] confidence.py [replications] [certificates] [thresholds] [adult]

Every truth is a closed form, except on Adult (Becker and Kohavi, 1996). Never tune on these seeds.
"""

import sections  # isort: skip
import problems  # noqa: F401  # isort: skip  (it puts examples/ on the path)

import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import optuna
from scipy.special import ndtr, ndtri
from sklearn.ensemble import HistGradientBoostingClassifier

import tabular
from zo_plugins import Replications, ZOMinimaxSampler, certify, mean_at_most, minimize, set_constraints

RUNS, FIRST_SEED = int(os.environ.get("RUNS", 500)), 100_000
optuna.logging.set_verbosity(optuna.logging.ERROR)


def over_seeds(run, count):
    with ProcessPoolExecutor(sections.WORKERS) as pool:
        return np.array(list(pool.map(run, range(FIRST_SEED, FIRST_SEED + count))), float).T


class Risk(NamedTuple):
    """A limit on one variable, which is minimized."""

    draws: object  # (x, rng) -> the limit in each replication
    may_fail: float | None
    least: float  # the least x that truly meets it


RISKS = {
    "a share of 10%": Risk(lambda x, rng: rng.normal(5, 1, len(x)) - x, 0.1, 5 + ndtri(0.9)),
    "a skewed mean": Risk(lambda x, rng: rng.lognormal(1, 1, len(x)) - x, None, np.exp(1.5)),
    # Every claim is wrong, and the search has every chance to find a lucky sample.
    "10.01% everywhere": Risk(lambda x, rng: np.sin(50 * x + 2 * np.pi * rng.random(len(x))) - 0.95096, 0.1, np.inf),
}


def replicate(name, confidence, seed):
    risk = RISKS[name]
    limit = Replications(lambda x, rng: risk.draws(x[:, 0], rng), may_fail=risk.may_fail, confidence=confidence)
    settings = {"bounds": [(0, 10)], "max_simulations": 5000, "vectorized": True, "seed": seed}
    result = minimize(lambda x: x[:, 0], [9.0], constraints=limit, **settings)
    return result.feasible, result.feasible and result.x[0] < risk.least, result.x[0] / risk.least - 1


def replications():
    """`Replications`, with 5,000 of them in a run."""
    for name, risk in RISKS.items():
        for confidence in (0.95, 0.8):
            claimed, wrong, over = over_seeds(partial(replicate, name, confidence), RUNS)
            cost = f", median cost {np.median(over[claimed > 0]):.1%}" if risk.least < np.inf else ""
            print(f"{name}, at {confidence:.0%}: {claimed.mean():.1%} feasible, {wrong.mean():.1%} wrongly{cost}")


def certify_once(kind, seed):
    """Search on 400 rows, and test on 400 others. After a shift, the safest candidate is just beyond the limit."""
    rng, shift = np.random.default_rng(seed), []
    seen, unseen = rng.normal(size=(2, 400))

    def limit(x, scores):
        return mean_at_most(np.exp(scores / 2) * x[0], 1) if kind == "mean" else mean_at_most(scores < x[0] - 2, 0.2)

    def on_unseen(x):
        shift.append(x[0] - 2 - ndtri(0.2001) if kind == "shifted" else 0.0)
        return limit(x, unseen + shift[0])

    result = minimize(lambda x: (-x[0], limit(x, seen)), [0.3], bounds=[(0, 3)], max_evals=20, seed=seed)
    found = certify(result, on_unseen)
    true = found.x[0] * np.exp(1 / 8) - 1 if kind == "mean" else ndtr(found.x[0] - 2 - shift[0]) - 0.2
    return found.feasible, found.feasible and true > 0


def certificates():
    """`certify` at 90%, on a share, on a skewed mean, and where every candidate truly fails."""
    for kind in ("share", "mean", "shifted"):
        claimed, wrong = over_seeds(partial(certify_once, kind), RUNS)
        print(f"{kind}: {claimed.mean():.1%} certified, {wrong.mean():.1%} wrongly")


CENTRES, SIZE = np.array([1.0, 1.5, 2.0, 2.5]), 1500  # of the positives' scores in each group; the negatives' is 0


def tune_thresholds(seed):
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(len(CENTRES)), SIZE)
    seen, unseen, negatives = rng.normal(size=(3, len(groups))) + np.outer([1, 1, 0], CENTRES[groups])

    def missed(params, scores):
        return {"missed": mean_at_most(scores < np.array([*params.values()])[groups], 0.2, groups=groups)}

    def objective(trial):
        cuts = np.array([trial.suggest_float(f"group {i}", -2, 4) for i in range(len(CENTRES))])
        set_constraints(trial, missed(trial.params, seen))
        return np.mean(negatives >= cuts[groups])

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed))
    study.optimize(objective, n_trials=80)
    found, best = certify(study, partial(missed, scores=unseen)), CENTRES + ndtri(0.2)
    return found.feasible, found.feasible and (found.x > best).any(), ndtr(-found.x).mean() - ndtr(-best).mean()


def thresholds():
    """Four groups of 1,500 normal scores, each with a recall of at least 0.8, in 80 trials."""
    claimed, wrong, over = over_seeds(tune_thresholds, RUNS // 5)
    cost = 100 * np.median(over[claimed > 0])
    print(f"{claimed.mean():.0%} certified, {wrong.mean():.0%} wrongly; {cost:.1f} points more false positives")


@cache
def adult_rows():
    """Features, who earns over $50,000, and overlapping groups. The columns are named by their positions."""
    rows = tabular.prepare(tabular.read_table(os.environ["ADULT"]), rows=10**6)[0]
    age, race, sex = (rows.frame[column].to_numpy() for column in ("1", "9", "10"))
    groups = {"women": sex == "female", "men": sex == "male", "not white": race != "white", "white": race == "white"}
    return rows.features, rows.labels > 0, groups | {"under 35": age < 35, "55 and over": age >= 55}


def tune_on_adult(sampler, seed):
    """Train on 5,000 rows. Search, test and judge on a third of the others each."""
    (features, rich, groups), order = adult_rows(), np.random.default_rng(seed).permutation(len(adult_rows()[1]))
    training, (seen, unseen, held_out) = order[:5000], np.array_split(order[5000:], 3)

    def scores(params, rows):
        settings = {name: value for name, value in params.items() if name != "weight"}
        model = HistGradientBoostingClassifier(**settings, random_state=0)
        model.fit(features[training], rich[training], np.where(rich[training], params["weight"], 1))
        found = model.predict(features[rows])
        return np.mean(found != rich[rows]), ~found[rich[rows]], {k: v[rows][rich[rows]] for k, v in groups.items()}

    def limits(params, rows, *, plain=False):
        error, missed, masks = scores(params, rows)
        if plain:
            return error, {"missed": {name: missed[mask].mean() - 0.3 for name, mask in masks.items()}}
        return error, {"missed": mean_at_most(missed, 0.3, groups=masks)}

    def objective(trial):
        trial.suggest_int("max_iter", 5, 40, log=True)
        trial.suggest_int("max_leaf_nodes", 2, 24, log=True)
        trial.suggest_int("min_samples_leaf", 2, 200, log=True)
        trial.suggest_float("learning_rate", 0.01, 1, log=True)
        trial.suggest_float("weight", 0.5, 20, log=True)
        error, found = limits(trial.params, seen, plain=sampler == "TPE, plain limits")
        set_constraints(trial, found)
        return error

    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study = optuna.create_study(
            sampler=(ZOMinimaxSampler if sampler == "ours" else optuna.samplers.TPESampler)(seed=seed)
        )
    study.optimize(objective, n_trials=40)
    found = certify(study, partial(limits, rows=unseen))
    error, missed, masks = scores(found.params, held_out)
    return found.feasible, error, 1 - max(missed[mask].mean() for mask in masks.values())


def adult():
    """Boosting in 40 trials, with a recall of at least 0.7 in each of six groups, certified at 90%."""
    if "ADULT" not in os.environ:
        return print("Set ADULT to run this.")
    for sampler in ("ours", "TPE, mean_at_most", "TPE, plain limits"):
        claimed, error, recall = over_seeds(partial(tune_on_adult, sampler), RUNS // 25)
        error, recall = error[claimed > 0], recall[claimed > 0]
        print(
            f"{sampler}: {claimed.sum():.0f} of {len(claimed)} certified. Of those, held out: median error "
            f"{np.median(error):.3f}; least recall {np.median(recall):.3f} in the median, under 0.7 in "
            f"{np.sum(recall < 0.7)}"
        )


if __name__ == "__main__":
    sections.main(replications, certificates, thresholds, adult)
