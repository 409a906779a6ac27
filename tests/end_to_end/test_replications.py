"""`Replications`, against normal and binomial closed forms."""

import json
import pickle

import nevergrad as ng
import numpy as np
import optuna
import pytest
from scipy.special import ndtri
from scipy.stats import beta

from zo_nevergrad import ZOMinimaxOptimizer
from zo_plugins import (
    Replications,
    Scenarios,
    Solver,
    ZOMinimaxSampler,
    minimize,
    pareto_front,
    run_simulations,
    study_result,
)

BOX, START = [(0, 30)] * 2, [20.0, 20.0]
LEAST = np.array([10 + 2 * ndtri(0.9), 10.0])  # for a share of 10%, and in the mean
SHARE = {"short": 0.1}


def simulate(x, rng):
    """For one point, or a row for each replication."""
    a, b = np.transpose(x)
    short, late, cost = rng.normal([10, 10, 0], [2, 2, 1], (*np.shape(a), 3)).T
    return a + 2 * b + cost, {"short": short - a, "late": late - b}


def solve(function=simulate, budget=700, **settings):
    settings = {"bounds": BOX, "max_simulations": budget, "seed": 0} | settings
    return minimize(Replications(function, may_fail=SHARE), START, **settings)


def is_right(result, within=0.3):
    return result.feasible and (result.x >= LEAST).all() and result.x @ [1, 2] < (1 + within) * LEAST @ [1, 2]


@pytest.mark.parametrize("method", ["auto", "adszog", "surrogate"])
def test_a_share_and_a_mean_hold_near_the_optimum(method):
    result = solve(budget=40_000, vectorized=True, method=method)
    assert is_right(result, 0.04)
    assert result.nsim <= 40_000
    table = result.table()
    row = table["name"].index("short")
    count, broken = table["count"][row], table["estimate"][row] * table["count"][row]
    assert beta.ppf(0.95, broken + 1, count - broken) <= table["bound"][row] <= 0.1
    assert "95% confidence" in pickle.loads(pickle.dumps(result)).message


def test_a_limit_that_is_just_broken_everywhere_is_rarely_claimed():
    def limit(x, rng):
        return np.sin(50 * x[:, 0] + 2 * np.pi * rng.random(len(x))) - np.cos(0.1001 * np.pi)

    limit = Replications(limit, may_fail=0.1)
    settings = {"constraints": limit, "bounds": [(0, 1)], "max_simulations": 600, "vectorized": True}
    assert sum(minimize(lambda x: x[:, 0], [0.9], seed=seed, **settings).feasible for seed in range(8)) <= 1


def test_the_answer_is_tested_on_streams_that_no_other_point_had_before():
    calls = []

    def recorded(x, rng):
        calls.append((tuple(x), rng.integers(2**62)))
        return simulate(x, rng)

    result, first = solve(recorded), {}
    for x, stream in calls:
        first.setdefault(stream, x)
    assert len(first) < len(calls) == result.nsim  # the search shares its streams between points
    assert sum(x == tuple(result.x) for x in first.values()) >= result.table()["count"].max() >= 29
    assert is_right(result)


def test_workers_and_an_interruption_change_nothing(tmp_path):
    calls = []

    def interrupted(x, rng):
        calls.append(x)
        if len(calls) == 170:
            raise KeyboardInterrupt
        return simulate(x, rng)

    plain = solve(budget=250)
    assert solve(budget=250, workers=3).x.tolist() == plain.x.tolist()
    with pytest.raises(KeyboardInterrupt):
        solve(interrupted, 250, checkpoint=tmp_path / "run")
    assert solve(interrupted, 250, checkpoint=tmp_path / "run").x.tolist() == plain.x.tolist()
    assert len(calls) < 280


def test_with_scenarios_integers_and_a_plain_objective():
    limits = [
        Replications(lambda x, rng: rng.normal(10, 2) - x[0], may_fail=0.1),
        Scenarios(lambda x, c: c - x[1], [9, 11]),
    ]
    result = minimize(sum, START, bounds=BOX, constraints=limits, integrality=[1, 0], max_simulations=1500, seed=0)
    assert result.feasible and 13 <= result.x[0] <= 15 and 11 <= result.x[1] < 11.1


def test_every_point_of_a_front_has_passed():
    limit = Replications(lambda x, rng: rng.normal(30, 2, len(x)) - x.sum(axis=1), may_fail=0.1)
    settings = {"bounds": BOX, "max_simulations": 6000, "vectorized": True, "seed": 0}
    result = pareto_front(lambda x: x, START, constraints=limit, **settings)
    assert len(result.front) > 3 and all(point.x.sum() > 30 + 2 * ndtri(0.9) for point in result.front)


def test_failed_replications_count_as_broken():
    def limit(x, rng):
        return np.where(rng.random(len(x)) < 0.06, np.nan, rng.normal(10, 2, len(x)) - x[:, 0])

    settings = {"bounds": [(0, 30)], "max_simulations": 20_000, "vectorized": True, "seed": 0}
    result = minimize(lambda x: x[:, 0], [20.0], constraints=Replications(limit, may_fail=0.1), **settings)
    assert result.feasible and 10 - 2 * ndtri(0.04 / 0.94) < result.x[0] < 15


def test_a_safe_start_is_an_answer_even_in_a_tiny_budget():
    assert solve(budget=200).feasible


def test_limits_that_cannot_be_met_are_named():
    result = solve(budget=5000, vectorized=True, bounds=[(19, 21), (20, 21)], constraints=lambda x: x[:, 0] - 18)
    assert not result.feasible
    result = minimize(Replications(simulate, may_fail=SHARE), [5, 5], bounds=[(0, 11)] * 2, vectorized=True, seed=0)
    assert not result.feasible and result.status.name == "INFEASIBLE" and result.names[0] == "short"


def test_in_optuna_only_a_tested_trial_is_best(tmp_path):
    def objective(trial):
        x = [trial.suggest_float(name, 0, 30) for name in "ab"]
        return run_simulations(trial, Replications(simulate, may_fail=SHARE), x)

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, n_trials=20)
    study.sampler = ZOMinimaxSampler(seed=0)
    study.optimize(objective, n_trials=20)
    assert is_right(study_result(study))
    assert (np.array([*study.best_params.values()]) >= LEAST).all()


def test_in_nevergrad():
    space = ng.p.Array(init=START, lower=0, upper=30)
    space.random_state.seed(0)
    optimizer = ZOMinimaxOptimizer(scenarios=Replications(simulate, may_fail=SHARE))(space, budget=16)
    optimizer.minimize(lambda x: None)
    assert is_right(optimizer.result())


def test_in_a_job_queue_that_is_saved():
    kind = {"objective_scenarios": Replications(None, may_fail=SHARE)}
    solver = Solver(START, bounds=BOX, seed=0, **kind)
    for _ in range(3):
        for _ in range(600):
            job = solver.ask()
            solver.tell(job, *simulate(job.x, job.case))
        solver = Solver.from_state_dict(json.loads(json.dumps(solver.state_dict())), **kind)
    assert is_right(solver.result())


def test_a_budget_that_is_too_small_is_refused_before_any_call():
    with pytest.raises(ValueError, match=r"too small to show that at most 0.1% .* 3,100 fresh replications"):
        minimize(Replications(pytest.fail, may_fail=0.001), [1.0], max_simulations=2000)


@pytest.mark.parametrize(
    "keywords", [{"may_fail": 0}, {"may_fail": 1}, {"may_fail": {"a": 5}}, {"confidence": 95}, {"confidence": np.nan}]
)
def test_a_share_must_lie_between_0_and_1(keywords):
    with pytest.raises(ValueError, match=f"{next(iter(keywords))}.* must be a number above 0 and below 1"):
        Replications(simulate, **keywords)


def test_a_name_that_is_never_returned():
    with pytest.raises(ValueError, match=r"may_fail names 'shrot', but simulate returns only \['late', 'short'\]"):
        minimize(Replications(simulate, may_fail={"shrot": 0.1}), START)


def test_a_draw_that_all_rows_share_is_refused():
    with pytest.raises(ValueError, match="same random value"):
        solve(lambda x, rng: (x[:, 0], {"short": rng.normal(10, 2) - x[:, 0]}), 5000, vectorized=True)


def test_a_rare_event_is_not_taken_for_a_constant():
    rare = Replications(lambda x, rng: (x[:, 0], (rng.random(len(x)) < 0.01) * 100 * (10 - x[:, 0]) - 5))
    result = minimize(rare, [9], bounds=[(0, 10)], max_simulations=3000, vectorized=True, seed=96)
    assert not result.feasible or result.x[0] >= 5
