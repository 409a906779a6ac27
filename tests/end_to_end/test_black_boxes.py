"""The default method on the kinds of function that people really have."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import problems
from phases import bowl
from support import Recorded
from zo_plugins import minimize
from zo_plugins._session import Status

pytestmark = pytest.mark.filterwarnings("ignore:.*(Clipping very high|sigma away)")
HARD = {problem.name: problem for problem in problems.hard_problems()}


@pytest.mark.parametrize("problem", problems.smooth_problems(), ids=lambda problem: problem.name)
def test_smooth_problems_reach_their_published_optima(problem):
    result = minimize(problem.evaluate, problem.start, bounds=problem.bounds, seed=0)
    assert result.success
    assert problem.evaluate(result.x)[1].max(initial=0) <= 0
    assert abs(problem.gap(result.x)) < 1e-5


@pytest.mark.parametrize("name", ["vessel", "reducer"])
def test_integers(name):
    problem, recorded = HARD[name], Recorded(HARD[name].evaluate)
    result = minimize(recorded, problem.start, bounds=problem.bounds, integrality=problem.whole, seed=0)
    assert problem.gap(result.x) < 1e-3
    assert not (np.array(recorded.points)[:, problem.whole] % 1).any()


def test_a_small_lattice_is_solved_without_repeating_a_point():
    recorded = Recorded(lambda x: (-(x @ [5, 4, 3]), x @ [4, 3, 2] - 9))
    result = minimize(recorded, [0, 0, 0], bounds=[(0, 2)] * 3, integrality=True, restarts=True, seed=0)
    assert result.fun == min(-(np.dot(x, [5, 4, 3])) for x in np.ndindex(3, 3, 3) if np.dot(x, [4, 3, 2]) <= 9)
    assert recorded.distinct == 27 >= result.nfev - 3  # the others are tests for noise


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gap"), [("styblinski 6", 1e-6), ("rastrigin 5 rotated", 5)])
def test_restarts_find_better_basins(name, gap):
    problem = HARD[name]
    once, restarted = (
        minimize(problem.evaluate, problem.start, bounds=problem.bounds, seed=0, restarts=r, max_evals=2000)
        for r in (False, True)
    )
    assert problem.gap(restarted.x) < gap < problem.gap(once.x)


@pytest.mark.parametrize("name", ["max of 200", "clipped", "pass/fail"])
def test_kinks_make_progress_and_never_converge_falsely(name):
    problem = HARD[name]
    result = minimize(problem.evaluate, problem.start, bounds=problem.bounds, seed=1, max_evals=800)
    assert problem.gap(result.x) < (1e-4 if result.success else 5e-2)


def test_equal_limits_share_their_weight_and_their_price():
    result = minimize(lambda x: -3 * x[0], [0.0], constraints=lambda x: [x[0] - 1, -9, 2 * x[0] - 2], seed=0)
    assert dict(zip(result.names, result.multipliers, strict=True)) == pytest.approx({"c[0]": 1.5, "c[2]": 0.75})
    assert result.p == pytest.approx([0.5, 0.5])


def test_a_kinked_objective():
    result = minimize(
        lambda x: np.abs(x - [1, 2, 3]).max() + np.abs(x[0] - x[1] + 1), [5, -4, 0], bounds=[(-9, 9)] * 3, seed=0
    )
    assert result.fun < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [{"noise": 1e-3}, {"failures": 0.2}, {"digits": 3}, {"noise": 1e-3, "failures": 0.2, "units": True}],
    ids=str,
)
def test_the_answer_is_truly_feasible_despite_faults(front_end, fault):
    problem = problems.faulty(problems.planted(4, 100)[0], **fault)
    result = front_end(problem.observed(0), problem.start, problem.bounds, 400)
    assert result.feasible
    assert problem.evaluate(result.x)[1].max() <= 0
    assert problem.gap(result.x) < 0.02


def test_noise_ends_with_its_own_status():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: (bowl(x)[0] + 1e-3 * rng.normal(), bowl(x)[1]), [0.1] * 3, bounds=[(0, 1)] * 3, seed=0)
    assert result.status == Status.NOISE
    assert bowl(result.x)[0] < 0.183


def test_noise_that_begins_away_from_the_start_is_noticed():
    rng = np.random.default_rng(0)

    def evaluate(x):
        f, c = bowl(x)
        return f, c + (x[2] > 0.3) * 1e-3 * rng.normal(size=3)

    result = minimize(evaluate, [0.1] * 3, bounds=[(0, 1)] * 3, seed=0)
    assert bowl(result.x)[1].max() <= 0
    assert bowl(result.x)[0] < 0.19


@pytest.mark.parametrize("start", [0.1, 0.7])
def test_one_rounded_constraint_among_smooth_ones(start):
    def evaluate(x):
        f, c = bowl(x)
        return f, np.r_[c[0].round(3), c[1:], -x - 1]

    result = minimize(evaluate, [start, 0.6, 0.1], bounds=[(0, 1)] * 3, seed=0, max_evals=150)
    assert bowl(result.x)[1].max() <= 0
    assert result.fun < 0.183


def test_units_do_not_change_the_path():
    problem, paths = problems.planted(5, 100)[0], []
    for f_unit, c_units in ((1.0, 1.0), (2.0**40, 2.0 ** np.random.default_rng(0).integers(-30, 30, 100))):
        recorded = Recorded(lambda x, a=f_unit, b=c_units: (a * problem.evaluate(x)[0], b * problem.evaluate(x)[1]))
        minimize(recorded, problem.start, bounds=problem.bounds, seed=0, max_evals=40)
        paths.append(recorded.points)
    assert np.array(paths[0]) == pytest.approx(np.array(paths[1]), abs=1e-7)


@pytest.mark.parametrize("f", [lambda x: x[0] + x[1] ** 2, lambda x: -(x @ x), lambda x: -np.log1p(x @ x)])
def test_no_lower_limit(f):
    result = minimize(f, [1.0, 1.0], constraints=lambda x: x[1] - 5, seed=0)
    assert (result.status, result.success) == (Status.UNBOUNDED, False)


def test_evaluations_that_always_fail():
    result = minimize(lambda x: np.nan, [0.0, 0.0])
    assert (result.status, result.feasible, result.nfail) == (Status.FAILING, False, result.nfev)
    assert result.nfev < 100


def test_progress_starts_well_before_d_evaluations():
    result = minimize(lambda x: np.sum((x - 0.7) ** 2), np.full(300, 0.5), bounds=[(0, 1)] * 300, max_evals=100, seed=0)
    assert result.fun < 0.85 * 300 * 0.2**2


@pytest.mark.parametrize("offset", [0, -1000])
def test_a_clipped_constraint(front_end, offset):
    result = front_end(lambda x: (x @ x + offset, max(0, 2 - x[0])), [4, 3], [(-5, 5)] * 2, 120)
    assert result.feasible
    assert result.x == pytest.approx([2, 0], abs=1e-3)


def test_two_contradicting_constraints_are_named(front_end):
    rows = np.random.default_rng(0).normal(size=(1000, 4))
    rows[700], limits = -rows[31], np.where(np.isin(np.arange(1000), [31, 700]), -0.1, 3.0)
    result = front_end(lambda x: (x.sum(), rows @ x - limits), [1] * 4, [(-2, 2)] * 4, 250)
    assert (result.status, result.success, result.feasible) == (Status.INFEASIBLE, False, False)
    assert sorted(result.names) == ["c[31]", "c[700]"]
    assert "Conflicting" in str(result)


def test_an_equality_written_as_two_inequalities(front_end):
    def evaluate(x):
        h = x @ [0.3, 0.7] - 1 / 3
        return x @ x, [h, -h]

    result = front_end(evaluate, [1, 1], [(-2, 2)] * 2, 150)
    # A point elsewhere may meet both to the last bit, and is then the only feasible answer.
    found = result.x_last if result.feasible else result.x
    assert found == pytest.approx(np.array([0.3, 0.7]) / 3 / 0.58, abs=1e-4)
    assert "equality(h, tol)" in result.message


def test_a_thin_slab_and_a_kink(front_end):
    result = front_end(
        lambda x: (x @ x, [x.sum() - 1 - 1e-9, 1 - x.sum(), abs(x[0] - 1) - 0.2]), [2, 2], [(-3, 3)] * 2, 150
    )
    assert result.x == pytest.approx([0.8, 0.2], abs=1e-5)
    assert np.isfinite(result.p).all()


def test_a_pass_fail_edge_where_f_is_nan(front_end):
    result = front_end(lambda x: (np.nan, 1.0) if x.sum() < 2 else (x @ x, 0.0), [4, 1], [(-5, 5)] * 2, 400)
    assert result.feasible
    assert result.fun < 2.05
    assert "constraint" in result.message


def test_a_pass_fail_constraint_is_said_to_give_no_slope():
    result = minimize(lambda x: (x @ x, float(x[0] < 1)), [-3, 1], bounds=[(-5, 5)] * 2, seed=0)
    assert result.fun == pytest.approx(1, abs=1e-2)
    assert "no slope" in result.message


@pytest.mark.slow
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_constraint_that_is_not_finite_in_a_region(front_end, bad):
    result = front_end(
        lambda x: (bowl(x)[0], np.r_[bowl(x)[1], bad if x[2] > 0.7 else -1]), [0.1] * 3, [(0, 1)] * 3, 400
    )
    assert result.x[2] <= 0.7
    assert result.fun < 0.2
    assert np.isfinite(result.p).all()


def test_each_point_is_evaluated_once_and_inside_the_bounds(front_end):
    recorded = Recorded(lambda x: (np.sum(np.sqrt(x)) - x[1] * 3, x.sum() - 1.5))
    front_end(recorded, [0.5] * 3, [(0, 1)] * 3, 200)
    assert recorded.distinct == len(recorded.points)
    assert 0 <= np.min(recorded.points) <= np.max(recorded.points) <= 1


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_start_at_the_optimum_stops_early(offset):
    result = minimize(lambda x: x @ x + offset, np.zeros(3), bounds=[(-1, 1)] * 3, seed=0)
    assert (result.status, result.fun) == (Status.CONVERGED, offset)
    assert result.nfev < 60


@given(seed=st.integers(0, 10**6), budget=st.integers(1, 60), method=st.sampled_from(["auto", "dszog", "adszog"]))
def test_a_feasible_start_gives_a_feasible_result_that_is_no_worse(seed, budget, method):
    rng = np.random.default_rng(seed)
    waves, start = rng.normal(size=(6, 3)) * 3, rng.uniform(size=3)
    limits = np.sin(waves @ start)[1:] + rng.uniform(0, 0.5, 5)
    result = minimize(
        lambda x: np.sin(waves[0] @ x),
        start,
        constraints=lambda x: np.sin(waves @ x)[1:] - limits,
        bounds=[(0, 1)] * 3,
        method=method,
        max_evals=budget,
        seed=seed,
    )
    assert result.feasible
    assert result.fun <= np.sin(waves[0] @ start)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_torture(seed):
    """Faults are chosen by a hash of the point, so every failure can be replayed."""
    rng = np.random.default_rng(seed)
    d, m, rate = rng.integers(1, 6), rng.integers(0, 8), rng.choice([0.02, 0.2, 0.6])
    rows, limits, centre = rng.normal(size=(m, d)), rng.normal(0.5, 1, m), rng.normal(size=d)
    low, high = np.where(rng.random(d) < 0.3, -np.inf, -2), np.where(rng.random(d) < 0.3, np.inf, 2)

    def evaluate(x):
        assert ((low <= x) & (x <= high)).all()
        chance, values = (
            np.random.default_rng(zlib.crc32(x.tobytes())),
            np.r_[np.sum((x - centre) ** 2), rows @ x - limits],
        )
        if chance.random() < rate:
            if chance.random() < 0.2:
                raise ZeroDivisionError
            values[chance.integers(m + 1)] = chance.choice([np.nan, np.inf, -np.inf, 1e30, -1e30, 1e300, 1e90])
        return values[0], values[1:]

    result = minimize(
        evaluate,
        np.zeros(d),
        bounds=np.c_[low, high],
        integrality=rng.random(d) < 0.2,
        catch=ZeroDivisionError,
        seed=seed,
        method=rng.choice(["auto", "auto", "auto", "dszog", "adszog"]),
        max_evals=300,
        restarts=seed % 2 == 0,
    )
    assert result.nfev <= 300
    assert np.isfinite(np.r_[result.x, result.x_last, result.p]).all()
    assert result.feasible or not result.success
    if result.feasible:
        assert evaluate(result.x)[1].max(initial=0) <= 0
