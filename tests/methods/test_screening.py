"""Whole-vector constraints with slopes for only some of them. The limits are lowered, to keep the problems small."""

import json
import tracemalloc

import numpy as np
import pytest

import problems
from phases import drive
from zo_plugins import IndexedConstraints, Solver, minimize
from zo_plugins._methods.proxlinear import constraint_generation

PROBLEM, OBJECTIVE = problems.planted(6, 4000)
START, BOUNDS = PROBLEM.start, PROBLEM.bounds


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(constraint_generation, "_LARGEST_JACOBIAN", 1000)
    monkeypatch.setattr(constraint_generation, "_SCREENED_JACOBIAN", 600)


def test_it_finds_the_planted_optimum_and_names_its_rows(front_end):
    result = front_end(PROBLEM.evaluate, START, BOUNDS, 130)
    values = PROBLEM.evaluate(result.x)[1]
    assert values.max() <= 0
    assert result.fun == pytest.approx(1, abs=1e-3)
    assert set(result.active) == set(np.flatnonzero(values > -1e-3))
    assert result.active_values == pytest.approx(values[result.active])


def test_the_rows_may_have_any_units():
    units = 10 ** np.random.default_rng(0).uniform(-4, 4, 4000)
    result = minimize(OBJECTIVE, START, constraints=lambda x: units * PROBLEM.rows(x), bounds=BOUNDS, seed=0)
    assert result.success
    assert PROBLEM.gap(result.x) < 1e-5


def test_beside_known_and_indexed_constraints():
    def tangents(x, idx):
        return x[0] * np.cos(idx) + x[1] * np.sin(idx) - 1

    def many(x):
        return x[2] - 0.5 - np.abs(np.arange(3000) - 1234) * 1e-3

    result = minimize(
        lambda x: np.sum((x - 2) ** 2),
        np.zeros(4),
        constraints=[many, IndexedConstraints(tangents, 5000)],
        known_constraints=lambda x: {"rule": x[3] - 1},
        seed=0,
    )
    assert result.success
    assert result.x == pytest.approx([0.5**0.5, 0.5**0.5, 0.5, 1], abs=2e-3)
    prices = dict(zip(result.names, result.multipliers, strict=True))
    assert (prices["c0[1234]"], prices["rule"]) == pytest.approx((3, 2), rel=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_under_noise_the_answer_meets_the_unseen_rows_too(seed):
    noisy = problems.faulty(PROBLEM, noise=1e-4)
    result = minimize(noisy.observed(seed), START, bounds=BOUNDS, seed=seed, max_evals=600)
    assert result.feasible
    assert PROBLEM.gap(result.x) < 0.02


def test_a_state_dict_resumes_exactly():
    unbroken, solver = (Solver(START, bounds=BOUNDS, seed=0) for _ in range(2))
    for _ in range(5):
        solver = Solver.from_state_dict(json.loads(json.dumps(solver.state_dict())))
        assert np.array_equal(drive(solver, 11, PROBLEM.evaluate), drive(unbroken, 11, PROBLEM.evaluate))


def test_memory_is_far_below_that_of_all_the_slopes():
    d, m = 80, 200_000
    gaps = np.linspace(1, 2, m)
    tracemalloc.start()
    result = minimize(lambda x: (np.sum((x - 2) ** 2), x.mean() - gaps), np.zeros(d), max_evals=3 * d, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.fun < 4 * d
    assert peak < 8 * d * m / 2


@pytest.mark.parametrize("method", ["auto", "adszog"])
def test_a_vector_past_the_limit_is_refused_at_the_first_evaluation(method):
    calls = []

    def limits(x):
        calls.append(x)
        return np.broadcast_to(-1.0, 31_000_000)

    with pytest.raises(ValueError, match=r"limit is 30,303,030.*IndexedConstraints"):
        minimize(np.sum, np.zeros(40), constraints=limits, method=method)
    assert len(calls) == 1
