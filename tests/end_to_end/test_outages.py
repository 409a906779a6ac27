"""Every evaluation fails for a while, as when a licence server is down. That is no change of the function."""

import numpy as np
import optuna
import pytest

from phases import bowl, drive
from support import Recorded, objective_of
from zo_plugins import IndexedConstraints, Solver, ZOMinimaxSampler, minimize, pareto_front, study_result

CALL = {"x0": [0.1] * 3, "bounds": [(0, 1)] * 3, "seed": 0}


def crash(x):
    raise OSError("the licence server is down")


DOWN = {"an exception": crash, "NaN": lambda x: (np.nan, bowl(x)[1]), "a penalty": lambda x: (1e10, bowl(x)[1])}


def during(first, length, evaluate=bowl):
    function = Recorded(lambda x: (np.nan, None) if first < len(function.points) <= first + length else evaluate(x))
    return function


@pytest.mark.slow
@pytest.mark.parametrize("budget", [15, 500])
@pytest.mark.parametrize("down", DOWN)
def test_a_resume_keeps_its_answer_and_goes_on_later(down, budget, tmp_path):
    call = CALL | {"checkpoint": tmp_path / "run", "catch": OSError}
    first = minimize(bowl, max_evals=budget, **call)
    for _ in range(2):
        result = minimize(DOWN[down], **call)
        assert (result.x.tolist(), result.feasible) == (first.x.tolist(), True)
        assert (result.status.name, result.success) == ("FAILING", False)
    after = minimize(bowl, **call)
    assert (after.success, after.x.tolist()) == (True, minimize(bowl, **CALL).x.tolist())
    assert set(after.evaluations()["epoch"]) == {0}


def test_a_resume_waits_out_a_short_one_and_still_sees_a_change(tmp_path):
    minimize(bowl, checkpoint=tmp_path / "run", **CALL)
    result = minimize(during(0, 20, lambda x: (bowl(x)[0] + 1, bowl(x)[1])), checkpoint=tmp_path / "run", **CALL)
    assert (result.success, result.fun) == (True, pytest.approx(1.18))


def test_an_outage_of_the_indexed_constraints_is_no_change(tmp_path):
    def run(rows):
        constraints = IndexedConstraints(rows, 3000)
        return minimize(lambda x: -x[0], [0.0], constraints=constraints, catch=OSError, checkpoint=tmp_path / "run")

    first, second = run(lambda x, idx: x[0] - 1 - idx), run(lambda x, idx: crash(x))
    assert (second.fun, second.feasible) == (first.fun, True)


@pytest.mark.parametrize(("first", "length"), [(2, 30), (7, 12), (13, 30), (19, 25)])
def test_a_search_goes_on_after_it(front_end, first, length):
    result = front_end(during(first, length), CALL["x0"], CALL["bounds"], 130)
    assert (result.success, result.fun) == (True, pytest.approx(0.18))
    assert set(result.evaluations()["epoch"]) == {0}


@pytest.mark.parametrize("method", ["auto", "surrogate", "adszog"])
def test_while_it_lasts_the_answer_stands_and_the_status_says_so(front_end, method):
    before = front_end(bowl, CALL["x0"], CALL["bounds"], 18, method=method)
    result = front_end(during(18, 999), CALL["x0"], CALL["bounds"], 30, method=method)
    assert (result.fun, result.feasible, result.status.name) == (before.fun, True, "FAILING")
    assert "outage" in result.message


def test_minimize_gives_up_on_a_long_one_and_a_later_call_goes_on(tmp_path):
    stopped = minimize(during(9, 10**6), checkpoint=tmp_path / "run", **CALL)
    assert (stopped.status.name, stopped.nfail) == ("FAILING", 40)
    assert minimize(bowl, checkpoint=tmp_path / "run", **CALL).success


def test_the_fast_loop_goes_on_after_one(tmp_path):
    def function(x):
        calls.append(len(x))
        return np.sum((x - 0.8) ** 2, axis=1) * (np.nan if 25 < len(calls) < 45 else 1), x[:, 0] + x[:, 1] - 1

    calls = []
    for _ in range(3):
        result = minimize(function, method="adszog", vectorized=True, checkpoint=tmp_path / "run", **CALL)
    assert (result.feasible, result.fun) == (True, pytest.approx(0.18, abs=1e-2))


def test_many_workers_come_through_it():
    solver, function = Solver(**CALL), during(20, 100)
    for _ in range(30):
        for x in [solver.ask() for _ in range(8)]:
            solver.tell(x, *function(x))
    assert (solver.result().success, solver.result().fun) == (True, pytest.approx(0.18))


def test_a_front_stands(tmp_path):
    def arc(x):
        return x, {"ring": 1 - x @ x}

    call = {"x0": [1, 1], "bounds": [(0, 1.5)] * 2, "method": "proxlinear", "seed": 0, "checkpoint": tmp_path / "run"}
    fronts = [pareto_front(f, max_evals=n, catch=OSError, **call).front for f, n in ((arc, 30), (crash, 60), (arc, 45))]
    assert [point.evaluation for point in fronts[1]] == [point.evaluation for point in fronts[0]]
    assert len(fronts[2]) > len(fronts[0])
    study = optuna.create_study(directions=["minimize"] * 2, sampler=ZOMinimaxSampler(seed=0, method="proxlinear"))
    study.optimize(objective_of(lambda x: (list(x), 1 - x @ x), call["bounds"]), 30)
    before = study_result(study).front
    study.optimize(objective_of(crash, call["bounds"]), 30, catch=OSError)
    assert [point.trial for point in study_result(study).front] == [point.trial for point in before]


def test_pruned_checks_are_no_change():
    def objective(trial):
        value = objective_of(bowl, CALL["bounds"])(trial)
        if trial.number >= 40:
            raise optuna.TrialPruned
        return value

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, 100)
    assert (study_result(study).fun, study_result(study).status.name) == (pytest.approx(0.18), "CONVERGED")


def test_an_answer_that_alone_keeps_failing_is_no_success(tmp_path):
    def guarded(x):
        return (np.nan, None) if np.abs(x - first.x).max() < 0.01 else bowl(x)

    first, solver = minimize(bowl, checkpoint=tmp_path / "run", **CALL), Solver(**CALL)
    drive(solver, 40)
    drive(solver, 30, guarded)
    for result in (minimize(guarded, checkpoint=tmp_path / "run", **CALL), solver.result()):
        assert (result.success, set(result.evaluations()["epoch"])) == (False, {0})
        assert "now fails" in result.message
