"""The local search for many variables, against closed forms. Most cases lower the threshold, to be quick."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import brentq

from support import Recorded, StrictBackend, raise_revisions, records, to_host
from zo_plugins import FiniteSum, IndexedConstraints, Solver, _methods, equality, minimize
from zo_plugins._methods.common.protocol import Status
from zo_plugins._methods.proxlinear.limited_memory import sweep, working_set
from zo_plugins._methods.proxlinear.limited_memory.hessian import Hessian
from zo_plugins._methods.proxlinear.limited_memory.step_problem import LargeQP
from zo_plugins._methods.searches import SEARCHES

D = 24
ZERO, BOX = np.zeros(D), [(-5, 5)] * D


class Bowl:
    """sum(w (x - a)^2), under sum(x) <= d / 4."""

    def __init__(self, d=D, decades=2):
        rng = np.random.default_rng(0)
        self.w, self.a, self.limit = rng.permutation(np.geomspace(1, 10**decades, d)), rng.uniform(0, 2, d), d / 4
        self.multiplier = 2 * (self.a.sum() - self.limit) / np.sum(1 / self.w)
        self.best = self.f(self.a - self.multiplier / self.w / 2)

    def f(self, x):
        return self.w @ (x - self.a) ** 2

    def __call__(self, x):
        return self.f(x), x.sum() - self.limit

    def gap(self, x):
        return self.f(x) / self.best - 1 if x.sum() <= self.limit else np.inf


BOWL = Bowl()


@pytest.fixture
def lowered(monkeypatch):
    monkeypatch.setitem(SEARCHES, "proxlinear", SEARCHES["proxlinear"]._replace(most_by_default=4))
    monkeypatch.setattr(sweep, "_COORDINATES", 10 * D)  # a round has several blocks


@pytest.fixture
def solve(lowered):
    return lambda function, start=ZERO, **settings: minimize(function, start, **{"seed": 0} | settings)


def drive(solver, count, function=BOWL):
    points = []
    for _ in range(count):
        points.append(solver.ask())
        solver.tell(points[-1], *function(points[-1]))
    return np.array(points)


def test_auto_stays_accurate_past_a_thousand_variables():
    bowl = Bowl(1001)
    result = minimize(bowl, np.zeros(1001), max_evals=5300, seed=0)
    assert result.method == "proxlinear" and result.feasible and bowl.gap(result.x) < 1e-3


def test_a_small_budget_gains_in_little_memory():
    bowl = Bowl(10_000)
    tracemalloc.start()
    result = minimize(bowl, np.zeros(10_000), max_evals=100, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.feasible and result.fun < 0.999 * bowl.f(np.zeros(10_000)) and peak < 30e6


def test_a_lattice_and_options_stay_with_the_paper_method(solve):
    assert solve(BOWL, integrality=np.arange(D) == 0, max_evals=2).method == "adszog"
    assert solve(BOWL, options={"q": 2}, max_evals=2).method == "adszog"


def test_the_step_problem_has_its_closed_form():
    rng = np.random.default_rng(0)
    hessian = Hessian.of(np.geomspace(1, 100, 8)).updated(np.ones(8), rng.uniform(1, 50, 8))
    gradient, slopes, box = -rng.uniform(1, 2, 8), np.array([np.ones(8), -np.eye(8)[0]]), np.full(8, 9.0)
    problem = LargeQP(gradient, hessian, slopes, np.array([0.1, -5]), np.full(2, 100.0), (-box, box))
    step, multipliers = problem.solve(np.zeros(2))
    matrix = np.block([[np.array([hessian.times(e) for e in np.eye(8)]), slopes[:1].T], [slopes[0], 0]])
    assert np.r_[step, multipliers] == pytest.approx([*np.linalg.solve(matrix, np.r_[-gradient, -0.1]), 0], abs=1e-3)
    assert problem._replace(caps=np.full(2, 0.5)).solve(np.zeros(2))[1].tolist() == [0.5, 0]


def test_it_converges_and_prices_the_limit(solve):
    result = solve(BOWL)
    assert result.status == Status.CONVERGED and result.success and BOWL.gap(result.x) < 1e-8
    assert result.active.tolist() == [0] and result.multipliers == pytest.approx([BOWL.multiplier], rel=1e-4)
    assert result.kkt["stationarity"] < 1e-3


def test_from_outside_a_ball_with_active_bounds_and_odd_units(solve):
    def optimum(multiplier):
        return np.clip(BOWL.w * BOWL.a / (BOWL.w + multiplier), 0.2, 0.9)

    units, best = np.geomspace(1e-5, 1e5, D), optimum(brentq(lambda p: optimum(p) @ optimum(p) - 6, 0, 1e4))
    function = Recorded(lambda x: (BOWL.f(x / units), np.sum((x / units) ** 2) - 6))
    result = solve(function, 0.9 * units, bounds=np.outer(units, [0.2, 0.9]))
    assert result.success and result.x / units == pytest.approx(best, abs=1e-4)
    assert ((function.points >= 0.2 * units) & (function.points <= 0.9 * units)).all()


def test_coupled_variables_without_limits_and_one_fixed(solve):
    root = np.sqrt(BOWL.w)
    matrix = (2.5 * np.eye(D) - np.eye(D, k=1) - np.eye(D, k=-1)) * np.outer(root, root)
    bounds = [(BOWL.a[0], BOWL.a[0])] + [(None, None)] * (D - 1)
    result = solve(lambda x: (x - BOWL.a) @ matrix @ (x - BOWL.a), np.r_[BOWL.a[0], ZERO[1:]], bounds=bounds)
    assert result.status == Status.CONVERGED and result.x == pytest.approx(BOWL.a, abs=1e-3)


def test_a_curved_equality(solve):
    result = solve(lambda x: (-BOWL.a @ x, equality(x @ x - 1)), np.full(D, 0.1))
    assert result.success and result.x == pytest.approx(BOWL.a / np.linalg.norm(BOWL.a), abs=1e-4)


def test_conflicting_rows_are_named(solve):
    result = solve(lambda x: (x @ x, [x[0] - 9, x @ x - D, 2 * D - x.sum()]))
    assert result.status == Status.INFEASIBLE and not result.feasible and sorted(result.active) == [1, 2]


@pytest.mark.parametrize(
    ("function", "status", "words"),
    [
        (lambda x: (x.sum(), x[0] - 1), Status.UNBOUNDED, "without limit"),
        (lambda x: (x @ x, 1.0), Status.INFEASIBLE, "no slope"),
        (lambda x: np.nan, Status.FAILING, "failing"),
        (lambda x: np.nan if x.any() else 1.0, Status.FAILING, "failing"),
        (lambda x: -x.sum() if x.sum() < 1 else np.nan, Status.STALLED, "fail just beyond"),
        (lambda x: np.abs(np.diff(x)).sum() + np.abs(x).sum(), Status.STALLED, "kink"),
    ],
)
def test_other_ends(solve, function, status, words):
    result = solve(function, ZERO[:6])
    assert result.status == status and not result.success and words in result.message


@pytest.mark.parametrize(
    ("distort", "status", "gap"),
    [
        (lambda values, rng: values.astype(np.float32), Status.NOISE, 1e-5),
        (lambda values, rng: values + 1e-3 * rng.standard_normal(2), Status.NOISE, 1e-2),
        (lambda values, rng: values if rng.random() > 0.2 else values * np.nan, Status.CONVERGED, 1e-7),
    ],
)
def test_faulty_values(solve, distort, status, gap):
    rng = np.random.default_rng(0)
    result = solve(lambda x: tuple(distort(np.array(BOWL(x)), rng)), bounds=BOX)
    assert result.status == status and result.success and BOWL.gap(result.x) < gap


def test_a_lucky_value_does_not_pass_for_feasible(solve):
    rng = np.random.default_rng(0)
    result = solve(lambda x: (x @ x, 1e-3 * rng.standard_normal() + 1e-4), max_evals=150)
    assert result.maxcv == 0 and not result.feasible


def ceilings(x, idx):
    """The first D rows hold each variable at 1.5, and the others are slack."""
    return x[idx % D] - 1.5 - 0.1 * (idx // D)


@pytest.mark.parametrize("short_pass", [10**4, 100])
def test_indexed_rows_are_proven(solve, monkeypatch, short_pass):
    monkeypatch.setattr(working_set, "_SHORT_PASS", short_pass)
    result = solve(lambda x: (BOWL.f(x), x.sum() - 100), constraints=IndexedConstraints(ceilings, 5000))
    assert result.success and result.x == pytest.approx(np.minimum(BOWL.a, 1.5), abs=1e-5) and result.x.max() <= 1.5
    assert sorted(result.active - 1) == np.flatnonzero(BOWL.a > 1.5).tolist()


def test_many_rows_stay_on_the_backend(solve, monkeypatch):
    monkeypatch.setattr(working_set, "_MOST_ENTRIES", 16 * D)
    backend, largest = StrictBackend(), []

    def function(x):
        largest.append(backend.largest_transfer)
        return BOWL.f(to_host(x)), backend.asarray(ceilings(to_host(x), np.arange(2000)))

    result = solve(function, backend=backend, tol=1e-4)
    assert result.success and result.x == pytest.approx(np.minimum(BOWL.a, 1.5), abs=1e-3)
    assert max(largest) < 300


def test_a_finite_sum_on_workers(solve):
    terms = FiniteSum(lambda x, idx: D * BOWL.w[idx] * (x[idx] - BOWL.a[idx]) ** 2, D)
    with ThreadPoolExecutor(3) as pool:
        result = solve(terms, constraints=lambda x: BOWL(x)[1], executor=pool)
    assert result.success and BOWL.gap(result.x) < 1e-7


def test_every_front_end(lowered, front_end):
    bowl = Bowl(6)
    result = front_end(bowl, ZERO[:6], BOX[:6], 130)
    assert result.method == "proxlinear" and result.feasible and bowl.gap(result.x) < 1e-2


def test_a_saved_solver_goes_on_exactly_and_for_ever(lowered):
    whole, solver = Solver(ZERO, bounds=BOX, seed=0), Solver(ZERO, bounds=BOX, seed=0)
    expected, points = drive(whole, 400), []
    for _ in range(12):
        points.extend(drive(solver, 17))
        solver = Solver.from_state_dict(json.loads(json.dumps(solver.state_dict())))
    assert np.array_equal(points, expected[:204]) and len(np.unique(expected, axis=0)) == 400
    assert records(whole.state_dict(), "Portfolio")[0]["searches"] >= 1
    assert whole.result().status == Status.CONVERGED and BOWL.gap(whole.result().x) < 1e-8


def test_a_told_point_is_taken_up(lowered):
    solver, told = Solver(ZERO, seed=0), np.full(D, 10.0)

    def two_basins(x):
        return (min(x @ x, np.sum((x - 11) ** 2) - 100),)

    drive(solver, 30, two_basins)
    solver.tell(told, *two_basins(told))
    drive(solver, 200, two_basins)
    assert solver.result().fun == pytest.approx(-100)


def test_it_goes_on_after_a_new_revision_and_new_bounds(solve, monkeypatch, tmp_path):
    path = tmp_path / "run.json"
    solve(BOWL, bounds=BOX, checkpoint=path, max_evals=120)
    raise_revisions(monkeypatch)
    assert BOWL.gap(solve(BOWL, bounds=BOX, checkpoint=path).x) < 1e-8
    result = solve(BOWL, bounds=[(-5, 0.1)] * D, checkpoint=path)
    assert result.success and result.x == pytest.approx(np.minimum(BOWL.a, 0.1), abs=1e-5)


def test_a_run_that_auto_gave_to_the_paper_method_resumes(solve, monkeypatch, tmp_path):
    with monkeypatch.context() as earlier:
        earlier.setattr(_methods, "_MOST_DENSE_TERMS", -1)
        solve(BOWL, checkpoint=tmp_path / "auto.json", max_evals=60)
    result = solve(BOWL, checkpoint=tmp_path / "auto.json", max_evals=120)
    assert (result.method, result.nfev) == ("adszog", 120)
    solve(BOWL, checkpoint=tmp_path / "chosen.json", method="adszog", max_evals=2)
    with pytest.raises(ValueError, match="other method"):
        solve(BOWL, checkpoint=tmp_path / "chosen.json")
