"""A stored run meets another function, other bounds or another tolerance."""

import os

import numpy as np
import optuna
import pytest

import problems
from phases import bowl, drive, noisy_bowl
from support import Recorded, objective_of
from verdicts import cost_of_change
from zo_plugins import IndexedConstraints, Solver, ZOMinimaxSampler, minimize, study_result


def capped(limit, top=9.0, **more):
    return lambda x: (
        (x[0] - top) ** 2 + (x[1] - 1) ** 2,
        {"cap": x[0] - limit} | {k: x[1] - v for k, v in more.items()},
    )


def broken_above(edge):
    return lambda x: (np.nan, {"cap": np.nan}) if x[0] > edge else capped(8)(x)


BOX = [(0, 10), (0, 2)]
CHANGES = {
    "a tighter limit": (capped(8), capped(3), [3, 1]),
    "a relaxed limit": (capped(3), capped(8), [8, 1]),
    "a limit that now binds": (capped(9.5), capped(3), [3, 1]),
    "a new objective": (capped(8), capped(8, top=2), [2, 1]),
    "a new constraint": (capped(8), capped(8, lid=0.5), [8, 0.5]),
    "a mended function": (broken_above(6), capped(8), [8, 1]),
    "a function that never worked": (broken_above(-1), capped(8), [8, 1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_checkpoint_notices_at_once(change, tmp_path):
    before, after, optimum = CHANGES[change]
    settings = {"x0": [1, 0.2], "bounds": BOX, "seed": 0, "checkpoint": tmp_path / "run"}
    minimize(before, **settings)
    result = minimize(after, **settings)
    assert result.success
    assert result.x == pytest.approx(optimum, abs=1e-3)
    assert result.fun == after(result.x)[0]


def test_a_spent_budget_does_not_keep_an_answer_that_no_longer_holds(tmp_path):
    settings = {"x0": [1, 0.2], "bounds": BOX, "seed": 0, "checkpoint": tmp_path / "run"}
    minimize(capped(8), **settings)
    result = minimize(capped(3), max_evals=1, **settings)
    assert not result.feasible
    assert "has changed" in result.message


@pytest.mark.parametrize("evaluate", [bowl, noisy_bowl])
def test_the_same_function_costs_a_few_calls_and_changes_nothing(evaluate, tmp_path):
    settings = {"x0": [0.1] * 3, "bounds": [(0, 1)] * 3, "seed": 0, "checkpoint": tmp_path / "run"}
    first, again = minimize(evaluate, **settings), Recorded(evaluate)
    assert str(minimize(again, **settings)) == str(first)
    assert 1 <= len(again.points) <= 6


def test_a_smaller_tol_goes_on(tmp_path):
    def valley(x):
        return 1 + problems.rosenbrock(x)

    settings = {"x0": [-1.2, 1], "seed": 0, "checkpoint": tmp_path / "run"}
    coarse = minimize(valley, tol=0.1, **settings)
    assert minimize(valley, **settings).fun - 1 < 1e-8 < coarse.fun - 1


@pytest.mark.parametrize(("first", "second"), [(4, 7), (7, 4)])
def test_other_bounds(first, second, tmp_path):
    for high in (first, second):
        function = Recorded(capped(8))
        result = minimize(function, [1, 0.2], bounds=[(0, high), (0, 2)], seed=0, checkpoint=tmp_path / "run")
        assert (result.success, *result.x) == (True, high, pytest.approx(1, abs=1e-4))
        assert np.max(function.points) <= high


def test_other_indexed_rows(tmp_path):
    for limit in (8, 3, 5):
        rows = IndexedConstraints(lambda x, idx, limit=limit: x[0] - np.where(idx == 777, limit, 9 + idx), 5000)
        result = minimize(lambda x: -x[0], [1.0], bounds=[(0, 10)], constraints=rows, checkpoint=tmp_path / "run")
        assert (result.success, result.x[0]) == (True, pytest.approx(limit))


@pytest.mark.slow
@pytest.mark.parametrize("change", [0.02, -0.02, "bound"])
def test_going_on_after_a_change_is_as_good_as_a_cold_start(change):
    ratio, loss = cost_of_change(problems.truss(), 0, change)
    assert ratio < 1
    assert loss < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("trials", [25, 61, 140])
@pytest.mark.parametrize("change", list(CHANGES)[:5])
def test_a_study_notices_within_d_plus_20_trials(change, trials):
    before, after, optimum = CHANGES[change]
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective_of(before, BOX), n_trials=trials)
    study.sampler = ZOMinimaxSampler()
    study.optimize(objective_of(after, BOX), n_trials=22)
    result = study_result(study)
    assert result.trial >= trials
    assert "no longer hold" in result.message
    study.optimize(objective_of(after, BOX), n_trials=30)
    assert study_result(study).x == pytest.approx(optimum, abs=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_noise_is_no_change(seed):
    rng, solver = np.random.default_rng(seed), Solver([0.1] * 3, bounds=[(0, 1)] * 3, seed=seed)
    drive(solver, 500, lambda x: (bowl(x)[0] + 0.01 * rng.normal(), bowl(x)[1] + 0.01 * rng.normal(size=3)))
    assert "changed" not in solver.result().message


def test_a_check_does_not_repeat_a_point_that_another_worker_has_evaluated():
    settings, points = {"x0": [1, 0.2], "bounds": BOX, "seed": 0}, Recorded(capped(8))
    drive(Solver(**settings), 80, points)
    x = np.array(points.points)
    check = next(k for k in range(1, len(x)) if np.abs(x[:k] - x[k]).max(axis=1).min() < 1e-11)
    solver, later = Solver(**settings), Recorded(capped(8))
    drive(solver, check - 2, capped(8))
    value, limits = capped(8)(x[check])
    solver.tell(x[check], value + 1e-10, limits)  # so that it does not become the answer
    drive(solver, 20, later)
    assert 0 < np.abs(np.array(later.points) - x[check]).max(axis=1).min() < 1e-11


def test_a_solvers_checkpoint_notices_too(tmp_path):
    for limit in (8, 3):
        solver = Solver([1, 0.2], bounds=BOX, seed=0, checkpoint=tmp_path / "run")
        drive(solver, 50, capped(limit))
        assert solver.result().x == pytest.approx([limit, 1], abs=1e-3)


def test_a_checkpoint_stays_where_it_was_named(tmp_path, monkeypatch):
    def wandering(x):
        os.chdir(tmp_path / "elsewhere")
        return x @ x

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    minimize(wandering, [1.0], checkpoint="run")
    assert [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("run*")] == ["run"]


def test_a_checkpoint_that_cannot_be_written_leaves_the_result(tmp_path):
    def destructive(x):
        (tmp_path / "folder").exists() and (tmp_path / "folder").rename(tmp_path / "gone")
        return x @ x

    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder") as caught:
        minimize(destructive, [1.0], checkpoint=tmp_path / "folder" / "run")
    assert caught.value.result.fun <= 1


def test_a_large_constant_hides_no_change():
    solver = Solver([0, 0, 0], bounds=[(-5, 5)] * 3, integrality=True, seed=0)
    for centre in (3, 0):
        drive(solver, 150, lambda x, centre=centre: (1e9 + np.sum((x - centre) ** 2), [x.sum() - 2]))
    assert solver.result().fun == 1e9
