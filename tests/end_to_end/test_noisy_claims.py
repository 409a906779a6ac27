"""A claim of feasibility under noise, judged by the true constraints."""

import numpy as np
import optuna
import pytest
from scipy.stats import norm

from zo_plugins import ZOMinimaxSampler, minimize, pareto_front, set_constraints, study_result


def false_claims(runs):
    return sum(result.feasible and true > 0 for result, true in runs)


def test_a_short_study_with_a_category_finds_the_noise():
    def run(seed):
        rng = np.random.default_rng(seed)

        def objective(trial):
            model, x = trial.suggest_categorical("model", ["a", "b"]), trial.suggest_float("x", 0, 1)
            set_constraints(trial, 0.4 - x + 0.05 * rng.normal())
            return x + 0.1 * (model == "b")

        study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed))
        study.optimize(objective, 18)
        return (result := study_result(study)), 0.4 - result.params["x"]

    runs = [run(seed) for seed in range(8)]
    assert false_claims(runs) <= 1
    assert all(result.feasible for result, _ in runs)


def test_a_counted_rate_that_reads_exactly_zero_at_the_start():
    def run(seed):
        rng = np.random.default_rng(seed)

        def evaluate(x):
            return x @ x, rng.binomial(200, norm.sf(x[0] + 2 * x[1] - 3)) / 200 - 0.02

        result = minimize(evaluate, [3, 3], bounds=[(0, 4)] * 2, max_evals=300, seed=seed)
        return result, norm.sf(result.x @ [1, 2] - 3) - 0.02

    runs = [run(seed) for seed in range(6)]
    assert false_claims(runs) <= 1
    assert all(result.feasible for result, _ in runs)
    assert np.median([result.fun for result, _ in runs]) < 1.2 * (3 + norm.isf(0.02)) ** 2 / 5


def test_the_papers_method_does_not_return_its_luckiest_point():
    def run(seed):
        rng = np.random.default_rng(seed)
        call = {"bounds": [(0, 1)] * 2, "method": "adszog", "max_evals": 500, "seed": seed}
        result = minimize(lambda x: (x.sum(), 0.5 - x[0] + 0.05 * rng.normal()), [0.7, 0.7], **call)
        return result, 0.5 - result.x[0]

    runs = [run(seed) for seed in range(8)]
    assert false_claims(runs) <= 1
    assert all(result.feasible for result, _ in runs)


@pytest.mark.slow
def test_each_point_of_a_front_is_tested():
    rng, call = np.random.default_rng(0), {"bounds": [(0, 1)] * 2, "max_evals": 70}
    fronts = [
        pareto_front(lambda x: (x, 1 - x.sum() + 0.1 * rng.normal()), [0.8, 0.8], seed=seed, **call).front
        for seed in range(3)
    ]
    assert min(map(len, fronts)) >= 4
    assert np.mean([point.x.sum() < 1 for front in fronts for point in front]) <= 0.1


@pytest.mark.parametrize("seed", [2, 8, 14])
def test_a_clearly_feasible_start_outlives_the_archive_and_noise_that_grows(seed):
    rng = np.random.default_rng(seed)

    def evaluate(x):
        queue = np.exp(12 * (0.6 - x.min()))
        return x.sum(), queue * (1 + 0.5 * rng.normal()) - 5

    result = minimize(evaluate, [0.95] * 4, bounds=[(0, 1)] * 4, max_evals=400, seed=seed)
    assert result.feasible
    assert result.fun <= 3.8
    assert np.exp(12 * (0.6 - result.x.min())) < 5.5


@pytest.mark.slow
@pytest.mark.parametrize("budget", [810, 870, 900, 960])
def test_noise_stays_known_whenever_a_long_run_stops(budget):
    rng = np.random.default_rng(3)

    def counted(x):
        return np.sum((x - 0.85) ** 2), [0.8 - rng.binomial(100, 1 - x.mean() / 2) / 100]

    result = minimize(counted, [0.05, 0.05], bounds=[(0, 1)] * 2, method="adszog", max_evals=budget, seed=3)
    assert result.feasible and result.x.mean() <= 0.4
    assert 0.9 <= result.shortlist(1)[0]["chance_feasible"] < 1


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_starts_after_the_first_replication_is_found_by_the_second(seed):
    rng = np.random.default_rng(seed)

    def objective(trial):
        a, b = trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
        set_constraints(trial, [(a + b) / 2 - 0.5 + 0.05 * rng.normal() * (trial.number > 11)])
        return (a - 0.9) ** 2 + (b - 0.8) ** 2 + 0.1 * trial.suggest_categorical("k", [0, 1, 2])

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=seed))
    study.optimize(objective, 24)
    assert "noisy" in study_result(study).message
