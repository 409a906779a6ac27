"""The regression search, and the portfolio's test that calls it in."""

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from rough_problems import sawtooth, word_lengths
from zo_plugins import Catalogue, IndexedConstraints, Solver, ZOMinimaxSampler, minimize, study_result
from zo_plugins._methods.local_model.regression import fit, neighbour_prior
from zo_plugins._methods.local_model.step import solve_step

BOX = {"x0": np.full(6, 0.8), "bounds": [(0, 1)] * 6, "method": "regression", "seed": 0}


def bowl(x):
    """The optimum is 6 * 0.2**2 = 0.24, with every variable at 0.4."""
    return np.sum((x - 0.2) ** 2), np.array([0.4 - x.mean(), x[0] - 0.9])


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_the_fit_recovers_slopes_under_curvature(seed):
    rng = np.random.default_rng(seed)
    z, slopes = rng.normal(size=(80, 5)) / 5**0.5, rng.normal(size=(3, 5))
    model = fit(z, 2 + z @ slopes.T + np.sum(z * z, axis=1, keepdims=True), neighbour_prior(np.ones(5, bool)))
    assert model.slopes == pytest.approx(slopes, abs=0.1)
    assert model.values == pytest.approx(2, abs=0.1)


def test_the_steps_multipliers_are_those_of_the_linear_program():
    gradient, jacobian, values = np.array([-1.0, -2.0]), np.array([[1, 1.0], [-1, 3], [0, -1]]), np.full(3, -1e-3)
    step, truth = solve_step(gradient, jacobian, values, -np.ones(2), np.ones(2)), linprog(gradient, jacobian, -values)
    assert step.move == pytest.approx(truth.x, abs=1e-9)
    scaled = -truth.ineqlin.marginals * np.linalg.norm(jacobian, axis=1) / np.linalg.norm(gradient)
    assert step.weights == pytest.approx(scaled, abs=0.01)


def test_it_improves_before_it_has_a_point_for_each_variable():
    problem = sawtooth(120, 50)
    result = minimize(problem.evaluate, **problem.call, seed=0, max_evals=100)
    assert result.method == "regression"
    assert problem.gap(result.x) < 0.9


def test_the_default_passes_the_treads_that_trap_the_local_search():
    problem = sawtooth(10, 20)
    default, local = (
        minimize(problem.evaluate, **problem.call, seed=0, max_evals=80, method=m) for m in ("auto", "proxlinear")
    )
    assert problem.gap(default.x) < min(0.1, problem.gap(local.x))


def test_a_rough_run_ends_by_itself():
    problem = sawtooth(2, 2)
    result = minimize(problem.evaluate, **problem.call, seed=0)
    assert "budget" not in result.message
    assert problem.gap(result.x) < 0.05


def test_a_smooth_problem_pays_three_evaluations_for_the_test():
    call = {"x0": np.full(10, 0.8), "bounds": [(0, 1)] * 10, "seed": 0}
    default, local = minimize(bowl, **call), minimize(bowl, **call, method="proxlinear")
    assert (default.method, default.success, default.fun) == ("proxlinear", True, pytest.approx(0.4))
    assert default.nfev == local.nfev + 3


def test_many_ordered_integers():
    problem = word_lengths(40, 20)
    assert problem.gap(minimize(problem.evaluate, **problem.call, seed=0, max_evals=80, method="regression").x) < 0.3


def test_p_comes_from_its_step_problem():
    result = minimize(bowl, **BOX, max_evals=120)
    assert (result.feasible, result.fun) == (True, pytest.approx(0.24, abs=0.01))
    assert (result.active.tolist(), result.p.tolist()) == ([0], [1.0])


def test_a_category():
    def evaluate(x):
        f, c = bowl(np.array(x[:6], float))
        return f + {"oak": 0.5, "ash": 0.0, "elm": 0.3}[x[6]], c

    call = BOX | {"x0": [*BOX["x0"], "oak"], "bounds": [*BOX["bounds"], Catalogue(["oak", "ash", "elm"])]}
    result = minimize(evaluate, **call, max_evals=120)
    assert (result.x[6], result.feasible, result.fun < 0.28) == ("ash", True, True)


def test_it_learns_the_edge_of_a_region_that_fails():
    result = minimize(lambda x: bowl(x)[0] if x.mean() >= 0.4 else np.nan, **BOX, max_evals=150)
    assert result.fun < 0.3
    assert result.nfail < 90


def test_a_known_constraint_holds_at_every_point():
    def evaluate(x):
        assert x.mean() >= 0.4 - 1e-12
        return bowl(x)[0]

    assert minimize(evaluate, **BOX, known_constraints=lambda x: 0.4 - x.mean(), max_evals=100).fun < 0.25


@pytest.mark.parametrize("indexed", [False, True])
def test_more_constraints_than_the_archive_keeps(indexed):
    normals = np.random.default_rng(0).dirichlet(np.ones(6), 20_000)

    def some(x, rows):
        return 0.4 - normals[rows] @ x

    constraints = IndexedConstraints(some, len(normals)) if indexed else lambda x: some(x, slice(None))
    result = minimize(lambda x: bowl(x)[0], **BOX, constraints=constraints, max_evals=100)
    assert result.feasible and some(result.x, slice(None)).max() <= 0
    assert result.fun < 0.3


def test_under_noise_its_answer_is_truly_feasible():
    rng = np.random.default_rng(0)
    result = minimize(lambda x: (bowl(x)[0], bowl(x)[1] + 0.02 * rng.normal(size=2)), **BOX, max_evals=70)
    assert result.feasible and bowl(result.x)[1].max() <= 0
    assert result.fun < 0.45


def test_eight_workers_get_distinct_points_and_a_saved_run_goes_on_alike():
    solver, seen = Solver(**BOX), set()
    for _ in range(20):
        for x in [solver.ask() for _ in range(8)]:
            seen.add(x.tobytes())
            solver.tell(x, *bowl(x))
    assert (len(seen), solver.result().fun < 0.3) == (160, True)
    assert Solver.from_state_dict(solver.state_dict()).ask() == pytest.approx(solver.ask())


@pytest.mark.parametrize("run", [lambda x, _: x.round(2), lambda x, rng: x * (1 + 0.005 * rng.normal(size=2))])
def test_a_lab_runs_each_point_only_roughly(run):
    solver, rng, ran = Solver([3, 3], bounds=[(1, 8)] * 2, seed=0), np.random.default_rng(0), set()
    for _ in range(50):
        x = np.clip(run(solver.ask(), rng), 1, 8)
        ran.add(tuple(x))
        solver.tell(x, np.sum((x - 6) ** 2), x.sum() - 10)
    assert tuple(solver.result().x) in ran
    assert solver.result().fun < 2.2  # 2 at (5, 5)


def test_a_pruner_calls_in_a_search_that_learns_from_it():
    def objective(trial):
        f, _ = bowl(np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(4)]))
        for step in range(3):
            trial.report(f + 1 / (step + 1), step)
            if trial.number > 3 and f > 0.3:
                raise optuna.TrialPruned
        return f

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, 40)
    assert study_result(study).fun < 0.02


def test_a_jump_at_a_bound_is_neither_noise_nor_a_change():
    solver = Solver(**BOX)
    for _ in range(150):
        x = solver.ask()
        solver.tell(x, x[0] + bowl(x)[0] + 0.2 * x[0] ** 0.5, bowl(x)[1] + 0.1 * (x[0] > 0))
    result = solver.result()
    assert (result.x[0], result.feasible) == (0, True)
    assert "noisy" not in result.message and "changed" not in result.message


def test_a_study_with_indexed_slices_returns_its_best_feasible_trial():
    problem, names = word_lengths(12, 30), [f"b{i:02}" for i in range(12)]
    slices = IndexedConstraints(lambda bits, rows: problem.evaluate(np.array([bits[n] for n in names]))[1][rows], 30)
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, indexed_constraints=slices))
    study.enqueue_trial(dict.fromkeys(names, 12))
    study.optimize(lambda trial: problem.evaluate(np.array([trial.suggest_int(n, 2, 12) for n in names]))[0], 60)
    gaps = [problem.gap(np.array([each.params[n] for n in names])) for each in (study_result(study), *study.trials)]
    assert gaps[0] == min(gaps) < 0.5


@pytest.mark.parametrize("start", [4.0, 4.05])
def test_on_exact_stairs_the_answer_is_the_best_feasible_point_and_nothing_is_called_noise(start):
    weights = np.linspace(1, 3, 20)

    def stairs(x):
        sizes = np.ceil(4 * x) / 4
        return weights @ sizes, 1 / sizes + 1 / np.roll(sizes, 1) - 1  # exactly 0 at the optimum of 80

    result = minimize(stairs, np.full(20, start), bounds=[(1, 7.1)] * 20, max_evals=120, seed=1)
    table = result.evaluations()
    assert result.fun == min(f for f, feasible in zip(table["value"], table["feasible"], strict=True) if feasible)
    assert result.fun < 90
    assert "noisy" not in result.message
