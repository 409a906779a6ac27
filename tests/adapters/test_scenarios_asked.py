"""Scenarios under ask and tell: `run_simulations` in Optuna, Nevergrad's `scenarios`, and a `Solver`'s requests."""

import json
import pickle

import nevergrad as ng
import numpy as np
import optuna
import pytest

from scenario_problems import Lens, Polytope
from zo_nevergrad import ZOMinimaxOptimizer
from zo_plugins import (
    Scenarios,
    Solver,
    ZOMinimaxSampler,
    mark_changed,
    run_simulations,
    set_constraints,
    study_result,
    trial_constraints,
    trials_table,
)


def objective_of(problem, **settings):
    def objective(trial):
        x = np.array([trial.suggest_float(f"x{i}", 0, 2) for i in range(len(problem.cost))])
        before = len(problem.calls)
        assert run_simulations(trial, problem.scenarios(**settings), x) is None
        trial.set_user_attr("ran", [scenario for _, scenario in problem.calls[before:]])
        return problem.fun(x)

    return objective


def point(params):
    return np.array([value for _, value in sorted(params.items())])


def study_of(objective, trials, sampler=None, **settings):
    study = optuna.create_study(sampler=sampler or ZOMinimaxSampler(seed=0), **settings)
    study.optimize(objective, trials)
    return study


def test_a_study_runs_few_scenarios_and_only_a_checked_trial_is_best():
    problem, bests = Lens(3, 150), []
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective_of(problem), 100, callbacks=[lambda study, _: bests.append(study.best_trial)])
    assert all(len(trial.user_attrs["ran"]) == 150 and not problem.broken(point(trial.params)) for trial in bests)
    result, table = study_result(study), trials_table(study)
    assert (result.success, result.fun) == (True, pytest.approx(problem.best(), rel=1e-4))
    assert (result.trial, result.nsim) == (study.best_trial.number, len(problem.calls))
    assert result.nsim < 0.2 * 100 * 150
    assert table["scenarios_run"] == [len(trial.user_attrs["ran"]) for trial in study.trials]
    assert all(count == 150 for count, good in zip(table["scenarios_run"], table["feasible"], strict=True) if good)
    assert {name.split(":")[0] for name in result.names} <= {
        n.split(":")[0] for n in trial_constraints(study.best_trial)
    }


@pytest.mark.parametrize("seed", range(2))
def test_a_study_never_loses_its_answer(seed):
    study, values = optuna.create_study(sampler=ZOMinimaxSampler(seed=0)), []

    def note(study, _):
        values.append(result.fun if (result := study_result(study)).feasible else np.inf)

    study.optimize(objective_of(Polytope(3, 100, seed=seed)), 60, callbacks=[note])
    assert values == sorted(values, reverse=True)
    assert values[-1] < 0


def test_a_check_stops_at_the_first_scenario_that_refutes_the_trial():
    problem = Polytope(3, 80)
    (trial,) = study_of(objective_of(problem), 1).trials
    *passed, last = trial.user_attrs["ran"]
    assert [each in problem.broken(point(trial.params)) for each in (*passed, last)] == [False] * len(passed) + [True]


def test_under_another_sampler_all_run_and_ours_can_go_on_from_them():
    problem = Lens(2, 20)
    study = study_of(objective_of(problem), 12, optuna.samplers.RandomSampler(0))
    assert len(problem.calls) == 12 * 20
    feasible = [trial.value for trial in study.trials if not problem.broken(point(trial.params))]
    assert study.best_value == study_result(study).fun == min(feasible)
    study.sampler = ZOMinimaxSampler(seed=0)
    study.optimize(objective_of(problem), 50)
    assert study_result(study).fun == pytest.approx(problem.best(), rel=1e-3)


def test_a_new_sampler_goes_on_exactly(tmp_path):
    problem, storage = Lens(2, 60), f"sqlite:///{tmp_path}/study.db"
    unbroken = study_of(objective_of(problem), 30)
    for _ in range(3):
        study = study_of(objective_of(problem), 10, storage=storage, study_name="s", load_if_exists=True)
    assert [(t.params, t.user_attrs) for t in study.trials] == [(t.params, t.user_attrs) for t in unbroken.trials]


@pytest.mark.parametrize("seed", [2, 7])
def test_trials_may_end_in_any_order(seed):
    problem, rng, running = Lens(2, 60), np.random.default_rng(seed), []
    study, objective = optuna.create_study(sampler=ZOMinimaxSampler(seed=0)), objective_of(problem)
    for _ in range(120):
        running += [(trial, objective(trial)) for trial in (study.ask() for _ in range(3 - len(running)))]
        study.tell(*running.pop(rng.integers(3)))
    result = study_result(study)
    assert (problem.broken(result.x), result.fun) == ([], pytest.approx(problem.best(), rel=0.02))


def test_the_worst_objective_follows_the_studys_direction():
    def objective(trial):
        accuracy = Scenarios(lambda x, site: (1 - (x - site) ** 2, {}), np.linspace(0.1, 0.7, 25))
        return run_simulations(trial, accuracy, trial.suggest_float("x", 0, 2))

    study = study_of(objective, 50, direction="maximize")
    assert study.best_value == study_result(study).fun == pytest.approx(0.91, abs=2e-3)
    outside = Scenarios(lambda x, site: (x - site, {}), [1, 2, 3], objective="mean")
    assert run_simulations(optuna.trial.FixedTrial({}), outside, 5) == 3


def test_tuning_with_two_families_other_limits_and_may_fail():
    def objective(trial):
        x, kind = trial.suggest_int("x", 0, 30), trial.suggest_categorical("kind", ["a", "b"])
        run_simulations(trial, Scenarios(lambda x, k: k - x, range(20), may_fail=0.1), x)
        run_simulations(trial, Scenarios(lambda kind, k: float(kind == "a" and k == 3) - 0.5, range(5)), kind)
        set_constraints(trial, {"size": x - 25})
        return x + (kind == "b")

    result = study_result(study := study_of(objective, 30))
    assert result.params == study.best_params == {"x": 17, "kind": "b"}
    assert sorted(result.broken) == [18, 19]


def test_a_trial_that_skips_the_scenarios_is_not_feasible_until_the_study_drops_them():
    study = study_of(objective_of(Lens(2, 10)), 6)
    study.optimize(lambda trial: -100 + trial.suggest_float("x0", 0, 2) + trial.suggest_float("x1", 0, 2), 2)
    assert min(study.best_value, study_result(study).fun) > -10
    mark_changed(study)
    study.optimize(lambda trial: -100 + trial.suggest_float("x0", 0, 2) + trial.suggest_float("x1", 0, 2), 3)
    assert (study_result(study).feasible, study_result(study).fun < -90) == (True, True)


def test_an_exception_names_its_scenario_and_the_search_avoids_it():
    def simulate(x, k):
        if k == "wet" and x < 0.3:
            raise OSError
        return 0.1 - x

    def objective(trial):
        run_simulations(trial, Scenarios(simulate, ["dry", "hot", "wet"]), x := trial.suggest_float("x", 0, 1))
        return x

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, 40, catch=OSError)
    assert 0.3 <= study_result(study).fun < 0.35
    assert "'wet' failed: it raised OSError" in study_result(study).message


def test_a_studys_front_has_only_checked_trials():
    problem = Lens(2, 30)

    def objective(trial):
        objective_of(problem)(trial)
        return list(point(trial.params))

    study = study_of(objective, 40, directions=["minimize"] * 2)
    assert {each.trial for each in study_result(study).front} == {trial.number for trial in study.best_trials}
    assert len(study.best_trials) > 2
    assert not any(problem.broken(point(trial.params)) for trial in study.best_trials)


def test_nevergrad_runs_the_scenarios_when_it_is_told_and_dumps_them():
    problem = Lens(3, 100)
    optimizer = ZOMinimaxOptimizer(scenarios=problem.scenarios())(ng.p.Array(init=np.ones(3), lower=0, upper=3), 30)
    optimizer.parametrization.random_state.seed(0)
    assert not problem.broken(optimizer.minimize(problem.fun).value)
    assert optimizer.result().nsim == len(problem.calls) < 0.4 * 30 * 100
    optimizer = pickle.loads(pickle.dumps(optimizer))
    optimizer.budget = 80
    assert problem.fun(optimizer.minimize(problem.fun).value) == pytest.approx(problem.best(), rel=1e-4)


def test_nevergrad_leaves_a_loss_of_none_to_the_scenarios():
    worst = Scenarios(lambda x, site: (x - site) ** 2, np.linspace(1, 3, 30))
    optimizer = ZOMinimaxOptimizer(scenarios=worst)(ng.p.Scalar(init=4, lower=0, upper=5))
    optimizer.parametrization.random_state.seed(0)
    for _ in range(40):
        optimizer.tell(optimizer.ask(), None)
    assert optimizer.recommend().loss == pytest.approx(1, abs=0.01)


def serve(solver, problem, rounds, width=1, lose=0.0, seed=0):
    """A job queue that holds `width` requests, answers them in any order, and loses some."""
    rng, queue = np.random.default_rng(seed), []
    for _ in range(rounds):
        queue += [solver.ask() for _ in range(width - len(queue))]
        job = queue.pop(rng.integers(len(queue)))
        if rng.random() >= lose:
            solver.tell(job, problem.fun(job.x) if job.scenario is None else problem.simulate(job.x, job.case))


@pytest.mark.parametrize(("width", "lose"), [(1, 0.0), (8, 0.0), (4, 0.03)])
def test_a_solver_hands_out_each_simulation(width, lose):
    problem = Lens(3, 50)
    solver = Solver(**problem.call, scenarios=Scenarios(None, range(50)), seed=0)
    serve(solver, problem, 1400 if lose else 900, width, lose)
    result = solver.result()
    assert (result.feasible, problem.broken(result.x), result.nsim) == (True, [], len(problem.calls))
    assert result.fun == pytest.approx(problem.best(), rel=1e-3)


def test_a_late_result_is_not_taken_for_that_of_a_nearby_point():
    solver = Solver([0.5], bounds=[(0, 1)], scenarios=Scenarios(None, [1]), seed=0)
    own, simulation = solver.ask(), solver.ask()
    solver.tell(([0.51], None), -1.0)
    solver.tell(simulation, -1.0)
    assert not solver.result().feasible
    solver.tell(own, 2.0)
    assert (solver.result().feasible, solver.result().fun) == (True, 2.0)
    with pytest.raises(TypeError, match="needs the request"):
        solver.tell(own.x, 2.0)


def test_in_a_study_other_shapes_are_refused_and_a_dropped_objective_is_pointed_out():
    def objective_with(simulate):
        return lambda trial: (run_simulations(trial, Scenarios(simulate, [1]), x := trial.suggest_float("x", 0, 1)), x)[
            1
        ]

    study = study_of(objective_with(lambda x, k: 0.3 - x), 5)
    with pytest.raises(ValueError, match="'scenario 1' changed shape"):
        study.optimize(objective_with(lambda x, k: [0.3 - x, 0.4 - x]), 1)
    study.sampler = ZOMinimaxSampler(seed=0)
    study.optimize(objective_with(lambda x, k: [0.3 - x, 0.4 - x]), 30)
    assert study_result(study).fun == pytest.approx(0.4, abs=0.01)
    with pytest.warns(UserWarning, match="For two limits return a list"):
        study_of(objective_with(lambda x, k: (0.3 - x, x - 0.9)), 1)


@pytest.mark.parametrize("stop", [1, 20, 77, 200])
def test_a_solvers_state_goes_on_exactly(stop):
    problem, cases = Polytope(2, 30), Scenarios(None, range(30), may_fail=0.1)
    solver = Solver(**problem.call, scenarios=cases, seed=0)
    serve(solver, problem, stop)
    state = json.loads(json.dumps(solver.state_dict()))
    paths = []
    for each in (Solver.from_state_dict(state, scenarios=cases), pickle.loads(pickle.dumps(solver)), solver):
        problem.calls = []
        serve(each, problem, 100)
        paths.append(problem.calls)
    assert paths[0] == paths[1] == paths[2]
    with pytest.raises(ValueError, match="Pass the scenarios"):
        Solver.from_state_dict(state)


def test_a_solvers_scenarios_can_give_the_objective():
    solver = Solver([4.0], bounds=[(0, 5)], objective_scenarios=Scenarios(None, [1.0, 2.0, 3.0]), seed=0)
    for _ in range(150):
        job = solver.ask()
        solver.tell(job, (job.x[0] - job.case) ** 2, {"floor": job.case - 0.5 - job.x[0]})
    assert solver.result().fun == pytest.approx(2.25)
