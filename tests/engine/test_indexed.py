"""Constraints that are queried one by one, and the path that a GPU would take."""

import array_api_strict as strict
import nevergrad as ng
import numpy as np
import optuna
import pytest

import problems
import zo_nevergrad
from phases import bowl
from support import DEVICE, StrictBackend
from zo_plugins import FiniteSum, IndexedConstraints, ZOMinimaxSampler, minimize, study_result

M = 30_000
PROBLEM, OBJECTIVE = problems.planted(4, M)


class Counted:
    def __init__(self, point_of=lambda x: x):
        self.point_of, self.queries, self.longest = point_of, 0, 0

    def __call__(self, x, idx):
        assert idx.dtype == np.int64
        self.queries, self.longest = self.queries + len(idx), max(self.longest, len(idx))
        return PROBLEM.rows(self.point_of(x), idx)


def solve(rows, **settings):
    return minimize(
        OBJECTIVE, PROBLEM.start, constraints=IndexedConstraints(rows, M), bounds=PROBLEM.bounds, seed=0, **settings
    )


def test_the_optimum_is_proven_in_a_few_passes():
    rows = Counted()
    result = solve(rows)
    assert result.success
    assert PROBLEM.rows(result.x).max() <= 0
    assert result.fun == pytest.approx(1, abs=1e-6)
    assert M <= result.ncev == rows.queries < 6 * M


def test_a_fit_with_many_nearly_equal_rows_does_not_cycle():
    problem = problems.chebyshev(10_000, degree=5)
    result = minimize(lambda x: x[-1], problem.start, constraints=IndexedConstraints(problem.rows, 20_000), seed=0)
    assert result.success
    assert result.fun == pytest.approx(problem.best, rel=1e-5)


def test_one_violated_row_among_millions_is_found_in_chunks():
    longest = []

    def needle(x, idx):
        longest.append(len(idx))
        return np.where(idx == 1_234_567, x[0] - 0.25, -1.0)

    result = minimize(lambda x: (x[0] - 1) ** 2, [0.0], constraints=IndexedConstraints(needle, 3 * 10**6), seed=0)
    assert result.x == pytest.approx([0.25])
    assert result.active.tolist() == [1_234_567]
    assert max(longest) < 10**6


@pytest.mark.parametrize("method", ["auto", "adszog"])
def test_a_budget_below_one_pass_leaves_feasibility_unchecked(method):
    rows = IndexedConstraints(lambda x, idx: x[0] - 5.0 - idx, 10**6)
    result = minimize(lambda x: x @ x, [1.0], constraints=rows, max_constraint_evals=50_000, method=method, seed=0)
    assert not result.feasible
    assert not result.success
    assert "unchecked" in result.message
    assert result.ncev <= 50_000


@pytest.mark.parametrize("method", ["auto", "dszog", "adszog"])
def test_a_short_run_still_checks_its_answer(method):
    rows = IndexedConstraints(lambda x, idx: x[0] - 5.0 - idx, 10**5)
    result = minimize(lambda x: x @ x, [1.0, 2.0], constraints=rows, max_evals=15, method=method, seed=0)
    assert result.feasible
    assert result.fun < 5


def test_rows_that_are_nan_in_a_region_never_give_the_answer():
    def rows(x, idx):
        return np.where((idx == 4321) & (x[0] > 0.5), np.nan, -1.0)

    result = minimize(
        lambda x: (x[0] - 1) ** 2, [0.0], constraints=IndexedConstraints(rows, 5000), bounds=[(-1, 2)], seed=0
    )
    assert result.feasible
    assert 0.45 < result.x[0] <= 0.5


def test_bad_indexed_input():
    for m in (-1, 2.5, 10**10):
        with pytest.raises(ValueError, match="from 0 to 2,000,000,000"):
            IndexedConstraints(sum, m)
    with pytest.raises(ValueError, match="one value for each"):
        minimize(np.sum, [0.0], constraints=IndexedConstraints(lambda x, idx: np.zeros(3), 10))
    with pytest.raises(ValueError, match="one value for each"):
        minimize(FiniteSum(lambda x, idx: 0.0, 10), [0.0])
    assert minimize(lambda x: x @ x, [1.0], constraints=IndexedConstraints(sum, 0)).success


def as_point(params):
    return np.array([params[f"x{i}"] for i in range(4)])


@pytest.mark.parametrize("method", ["auto", "adszog"])
def test_optuna_never_takes_a_sampled_trial_for_feasible(method):
    rows = Counted(as_point)
    study = optuna.create_study(
        sampler=ZOMinimaxSampler(seed=0, method=method, indexed_constraints=IndexedConstraints(rows, M))
    )
    study.optimize(
        lambda trial: OBJECTIVE(np.array([trial.suggest_float(f"x{i}", -3, 3) for i in range(4)])), n_trials=150
    )
    passing = [trial for trial in study.trials if trial.system_attrs["constraints"][0] <= 0]
    assert all(PROBLEM.rows(as_point(trial.params)).max() <= 0 for trial in passing)
    assert rows.queries < 30 * M
    if method == "auto":
        assert study.best_value == pytest.approx(1, abs=1e-4)
        study.sampler = optuna.samplers.RandomSampler()  # a reader that lacks the function
        assert study_result(study).fun == pytest.approx(1, abs=1e-4)


def test_nevergrad_recommends_only_a_checked_candidate():
    space = ng.p.Instrumentation(x=ng.p.Array(init=PROBLEM.start, lower=-3, upper=3))
    rows = IndexedConstraints(Counted(lambda value: value[1]["x"]), M)
    optimizer = zo_nevergrad.ZOMinimaxOptimizer(indexed_constraints=rows)(space, budget=150)
    best = optimizer.minimize(lambda x: OBJECTIVE(x))
    assert PROBLEM.rows(best.kwargs["x"]).max() <= 0
    assert best.loss == pytest.approx(1, abs=1e-4)


def circle(x, idx):
    assert x.device == idx.device == DEVICE
    angle = strict.astype(idx, strict.float64) * 2.399963
    return x[:, :1] * strict.cos(angle) + x[:, 1:2] * strict.sin(angle) - 1


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("method", ["proxlinear", "dszog", "adszog"])
def test_on_a_device_nothing_of_size_m_reaches_the_host(method, indexed):
    backend, m, seen = StrictBackend(), 20_000, []
    constraints = IndexedConstraints(circle, m) if indexed else lambda x: circle(x, backend.arange(0, m))
    result = minimize(
        lambda x: strict.sum((x - 2) ** 2, axis=1),
        np.zeros(3),
        constraints=constraints,
        method=method,
        backend=backend,
        vectorized=True,
        seed=0,
        max_evals=250,
        callback=lambda x: seen.append((backend.largest_transfer, backend.syncs)),
    )
    optimum = np.array([0.5**0.5, 0.5**0.5, 2])
    assert np.linalg.norm(result.x_last - optimum) < (1e-3 if method == "proxlinear" else np.linalg.norm(optimum) / 2)
    assert seen[-1][0] < m / 3
    assert seen[-1][1] / len(seen) < (120 if method == "proxlinear" else 7)


def test_every_front_end_runs_on_a_device(front_end):
    assert front_end(bowl, [0.1] * 3, [(0, 1)] * 3, 90, backend=StrictBackend()).fun == pytest.approx(0.18)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["planted 8x300, noise 0.05%", "planted 8x300, rounded", "max of 200", "pass/fail", "vessel", "hs43"]
)
def test_the_rarer_paths_run_on_a_device(name):
    problem = next(
        p
        for p in [*problems.faulty_problems(), *problems.hard_problems(), *problems.smooth_problems()]
        if p.name == name
    )
    settings = {"bounds": problem.bounds, "integrality": problem.whole, "seed": 0, "max_evals": 300}
    device, host = (
        minimize(problem.observed(0), problem.start, backend=b, **settings) for b in (StrictBackend(), "numpy")
    )
    assert device.fun == pytest.approx(host.fun, rel=0.05)
