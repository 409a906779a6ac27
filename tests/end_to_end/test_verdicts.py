"""A status is earned, and a run has an answer wherever it is stopped. The truths are closed forms and LP solutions."""

import itertools
import zlib

import numpy as np
import pytest
from scipy.optimize import linprog

import problems
from phases import bowl
from verdicts import shortfalls, verdict
from zo_plugins import Solver, minimize


@pytest.mark.slow
def test_a_sample_of_the_hard_families():
    """Which seed fails depends on the last bits of the arithmetic, so there is room for one."""
    found = [verdict(seed)[0] for seed in range(200_000, 200_018)]
    assert found.count("false feasible") == 0
    assert found.count("false success") + found.count("false INFEASIBLE") <= 1
    assert found.count("solved") >= 16


TIMES, FAR = np.linspace(0, 10, 30), 1.7e9
TRAPS = {  # the function, the start, the bounds and the optimum
    "a stale Hessian": (
        lambda x: np.sum((x[0] * np.exp(x[1] * TIMES) - 2 * np.exp(0.3 * TIMES)) ** 2),
        [1, 2.5],
        [(0.1, 10), (0, 5)],
        0,
    ),
    "a tiny start": (lambda x: (x[0] - 3) ** 2, [1e-12], None, 0),
    "a start at the end of the floats": (lambda x: np.sum((x - 3) ** 2), [1e-300] * 2, None, 0),
    "a line from a tiny start": (lambda x: (-x.sum(), x - [3, 4]), [1e-13, 2e-13], None, -7),
    "a product of zeros": (lambda x: (-x.prod(), x.sum() - 3), [0, 0, 0], [(0, 10)] * 3, -1),
    "an offset": (lambda x: (np.sum((x - FAR - [3, -2]) ** 2), [x[0] - x[1] - 1]), [FAR] * 2, None, 8),
}


@pytest.mark.slow
@pytest.mark.parametrize("trap", TRAPS)
def test_no_convergence_before_the_optimum(trap):
    function, start, bounds, best = TRAPS[trap]
    result = minimize(function, start, bounds=bounds, seed=0)
    assert result.success
    assert result.fun == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("rows_too", [False, True])
def test_penalty_values_are_steered_around(rows_too):
    def evaluate(x):
        f, c = bowl(x)
        return (f, c) if zlib.crc32(x.tobytes()) % 5 else (1e10, c * 0 + 1e10 if rows_too else c)

    result = minimize(evaluate, [0.1] * 3, bounds=[(0, 1)] * 3, seed=0)
    assert (result.success, result.fun) == (True, pytest.approx(0.18))
    assert (result.nfail, max(result.evaluations()["value"])) == (0, 1e10)
    assert "looked like a penalty" in result.message


@pytest.mark.parametrize("seed", range(3))
def test_a_start_inside_a_region_of_penalty_values(seed):
    result = minimize(
        lambda x: 1e10 if x[0] < 0.3 else np.sum((x - 0.8) ** 2), [0.1] * 3, bounds=[(0, 1)] * 3, seed=seed
    )
    assert (result.success, result.fun) == (True, pytest.approx(0, abs=1e-8))


@pytest.mark.parametrize("seed", range(6))
def test_an_outlier_is_not_the_answer(seed):
    rng = np.random.default_rng(seed)
    result = minimize(
        lambda x: (bowl(x)[0] - 100 * (rng.random() < 0.05), bowl(x)[1]), [0.1] * 3, bounds=[(0, 1)] * 3, seed=seed
    )
    assert result.fun == pytest.approx(0.18, abs=1e-4)


def test_noise_of_a_third_of_the_value():
    def true_value(seed):
        rng = np.random.default_rng(seed)
        found = minimize(
            lambda x: (1 + 0.3 * rng.normal()) * np.sum((x - 1) ** 2) + 0.1 * rng.normal(),
            np.zeros(10),
            max_evals=500,
            seed=seed,
        )
        return np.sum((found.x - 1) ** 2)

    assert np.median([true_value(seed) for seed in range(5)]) < 0.5


@pytest.mark.parametrize("seed", range(10))
def test_no_move_or_swap_improves_a_converged_knapsack(seed):
    values, weights = np.random.default_rng(seed).uniform(1, 10, (2, 12))
    room = 0.4 * weights.sum()
    result = minimize(
        lambda x: (-values @ x, [weights @ x - room]), np.zeros(12), bounds=[(0, 1)] * 12, integrality=True, seed=0
    )
    assert result.status.name == "CONVERGED"
    assert "combinations of moves" in result.message
    for pair in itertools.combinations_with_replacement(range(12), 2):
        other = np.where(np.isin(np.arange(12), pair), 1 - result.x, result.x)
        assert weights @ other > room or -values @ other >= result.fun


def test_an_integer_optimum_is_converged():
    result = minimize(lambda x: np.sum((x - 0.4) ** 2), [3, -4], bounds=[(-5, 5)] * 2, integrality=True, seed=0)
    assert (result.status.name, *result.x) == ("CONVERGED", 0, 0)


@pytest.mark.parametrize("method", ["dszog", "adszog"])
def test_the_papers_methods_probe_widely_enough_for_float32(method):
    def single(x):
        return np.float32(100) + np.sum((x.astype(np.float32) - np.float32(0.8)) ** 2)

    result = minimize(single, [0.1] * 3, bounds=[(0, 1)] * 3, method=method, seed=0)
    assert np.sum((result.x - 0.8) ** 2) < 1e-3


def test_a_minimax_fit_with_nearly_dependent_rows():
    t = np.linspace(-1, 1, 2000)
    powers, ones = np.vander(t, 20), np.ones((2000, 1))
    rows, limits = np.block([[powers, -ones], [-powers, -ones]]), np.r_[np.abs(t), -np.abs(t)]
    steady = np.polynomial.chebyshev.chebvander(t, 19)  # the same polynomials, in a basis that suits an LP solver
    best = linprog(np.eye(21)[-1], np.block([[steady, -ones], [-steady, -ones]]), limits, bounds=(None, None)).fun
    result = minimize(lambda x: (x[-1], rows @ x - limits), np.eye(21)[-1], seed=0)
    assert result.feasible
    assert result.fun == pytest.approx(best, rel=1e-2)


@pytest.mark.parametrize("family", [problems.wavy, problems.plates, problems.balls, problems.cantilever])
def test_a_stopped_run_has_a_feasible_answer_near_its_iterate(family):
    assert max(shortfalls(family(25, 5), 0, (8, 11, 16))) <= 0.01


def test_single_precision_needs_no_repeats():
    def single(x):
        f, c = bowl(x.astype(np.float32))
        return f, c.astype(np.float32)

    solver, seen = Solver([0.1] * 3, bounds=[(0, 1)] * 3, seed=0), []
    while not solver.result().success:
        seen.append(solver.ask())
        solver.tell(seen[-1], *single(seen[-1]))
    distances = np.abs(np.array(seen)[:, None] - seen).max(axis=2)
    assert (distances < 1e-12).sum(axis=1).max() <= 3
    assert solver.result().fun == pytest.approx(0.18, abs=1e-5)


def test_tol_stops_a_run_on_printed_digits_and_costs_no_more_than_it_says():
    truss = problems.truss()

    def printed(x):
        f, c = truss.evaluate(x)
        return float(f"{f:.6g}"), (c + 1).round(5) - 1

    coarse, fine = (minimize(printed, truss.start, bounds=truss.bounds, tol=tol, seed=0) for tol in (1e-3, None))
    assert coarse.success
    assert coarse.nfev < fine.nfev
    assert truss.gap(coarse.x) < 1e-3


@pytest.mark.parametrize("digits", [12, 15])
def test_points_may_pass_through_text(digits):
    solver = Solver([0.1] * 3, bounds=[(0, 1)] * 3, seed=0)
    for _ in range(60):
        x = np.array([float(f"{value:.{digits}g}") for value in solver.ask()])
        solver.tell(x, *bowl(x))
    assert solver.result().fun == pytest.approx(0.18, abs=1e-6)


def test_too_few_digits_are_warned_of():
    solver = Solver([1 / 3] * 3, seed=0)
    with pytest.warns(UserWarning, match="12 digits"):
        solver.tell(solver.ask().round(6), 1.0)


@pytest.mark.parametrize("cliff", [lambda v: 1e10 + v, lambda v: 1e6 * (1.234 + v), lambda v: 50 + v])
@pytest.mark.parametrize("seed", range(3))
def test_a_cliff_is_no_kink(cliff, seed):
    result = minimize(lambda x: np.sum((x - [3, 1]) ** 2) if x.sum() <= 1 else cliff(x.sum()), [0, -0.5], seed=seed)
    assert not result.success or result.fun < 4.501


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("seed", [2, 4, 13])
def test_a_loose_tol_ends_within_it(seed, noise):
    rng = np.random.default_rng(seed)
    target = rng.normal(size=5)
    target *= 3 / np.linalg.norm(target)

    def evaluate(x):
        return np.sum((x - target) ** 2) + noise * rng.normal(), x @ x - 1 + noise * rng.normal()

    result = minimize(evaluate, 0.3 * rng.normal(size=5), tol=0.05, seed=seed)
    assert result.success
    assert np.sum((result.x - target) ** 2) < 4 * 1.05
