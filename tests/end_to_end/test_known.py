"""Known constraints: no evaluated point breaks one, and the answer is that of SLSQP or a closed form."""

import json
import pickle

import nevergrad as ng
import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution, IntDistribution
from scipy.optimize import LinearConstraint, NonlinearConstraint

import zo_nevergrad
from known_problems import FRONT_ENDS, KINDS, Watched, ruled
from support import Recorded, StrictBackend
from zo_plugins import (
    IndexedConstraints,
    Solver,
    ZOMinimaxSampler,
    equality,
    minimize,
    set_constraints,
    study_result,
    trial_constraints,
)

pytestmark = pytest.mark.filterwarnings("ignore:Lambda as constraint")


def bowl(x):
    return float(np.sum((x - [2, 1]) ** 2))


def cap(x):
    return {"cap": x.sum() - 1}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_every_kind_through_every_front_end(front_end, kind):
    watched = Watched(problem := ruled(kind, 3, 7))
    result = FRONT_ENDS[front_end](problem, watched, 45)
    assert (watched.broken, result.feasible) == (0, True)
    assert result.fun == pytest.approx(problem.best, rel=1e-4)


@pytest.mark.parametrize("kind", ["linear", "sphere", "yes/no ball"])
@pytest.mark.parametrize(("method", "budget"), [("surrogate", 16), ("dszog", 300), ("adszog", 300)])
def test_every_method(method, budget, kind):
    watched = Watched(problem := ruled(kind, 3, 8))
    result = FRONT_ENDS["minimize"](problem, watched, budget, method=method)
    assert (watched.broken, result.feasible) == (0, True)
    assert result.fun < problem.best + 0.15 * (problem.evaluate(problem.start)[0] - problem.best) + 1e-3


@settings(max_examples=5)
@given(st.sampled_from(KINDS), st.integers(0, 99), st.sampled_from(["noise", "failures", "digits", "workers"]))
def test_nothing_breaks_a_rule_whatever_else_goes_on(kind, seed, trouble):
    watched, rng = Watched(problem := ruled(kind, 4, seed)), np.random.default_rng(seed)

    def simulate(x):
        f, c = watched(x)
        spoiled = {
            "noise": f + 0.01 * rng.normal(),
            "failures": np.nan if rng.random() < 0.2 else f,
            "digits": round(f, 3),
        }
        return spoiled.get(trouble, f), c

    result = FRONT_ENDS["minimize"](problem, simulate, 150, restarts=True, workers=3 if trouble == "workers" else None)
    assert (watched.broken, result.feasible) == (0, True)


def test_names_prices_and_counts():
    result = minimize(bowl, [0, 0], constraints=lambda x: {"floor": -x[1] - 5}, known_constraints=cap, seed=0)
    assert (result.names, result.active.tolist(), result.ncev) == (["cap"], [1], result.nfev)
    assert (result.success, result.multipliers[0], result.constraints["cap"]) == (
        True,
        pytest.approx(2),
        pytest.approx(0, abs=1e-8),
    )


def test_an_equality_gets_its_price():
    line = LinearConstraint([[1, 1]], 1, 1)
    result = minimize(bowl, [1, 0], known_constraints=line, seed=0)
    assert (result.names, result.multipliers[0]) == (["known[0]"], pytest.approx(2, rel=1e-3))


def test_a_yes_no_rule_is_named_and_has_no_price():
    result = minimize(bowl, [0, 0], known_constraints=lambda x: {"fits": x.sum() <= 1}, seed=0)
    assert (result.names, result.multipliers.tolist(), result.fun) == (["fits"], [0], pytest.approx(2))


@pytest.mark.parametrize(
    "rule",
    [
        {"type": "ineq", "fun": lambda x, top: top - x.sum(), "args": (1,)},
        {"type": "ineq", "fun": lambda x: x.sum() <= 1},
        NonlinearConstraint(np.sum, -9, 1),
        IndexedConstraints(lambda x, idx: x.sum() - 1 - idx, 50),
        [lambda x: x[0] - 9, lambda x: max(x.sum() - 1, 0)],
        lambda x: float(x.sum() > 1),
        lambda x: x.sum() - 1 if x.sum() < 1.2 else np.nan,
    ],
)
def test_forms(rule):
    recorded = Recorded(bowl)
    assert minimize(recorded, [0, 0], known_constraints=rule, seed=0).fun == pytest.approx(2)
    assert np.sum(recorded.points, axis=1).max() <= 1


def test_units_do_not_matter():
    problem, units = ruled("sphere", 4, 0), np.array([1e-5, 1e5, 1e3, 1.0])
    result = minimize(
        lambda x: problem.evaluate(x / units),
        problem.start * units,
        bounds=np.outer(units, [-2, 2]),
        known_constraints=lambda x: problem.rule(x / units),
        seed=0,
    )
    assert (result.success, result.fun) == (True, pytest.approx(problem.best))


def test_the_way_around_a_forbidden_disc():
    result = minimize(lambda x: np.sum((x - [0.2, 0]) ** 2), [-2, 0.5], known_constraints=lambda x: x @ x >= 1, seed=0)
    assert result.fun == pytest.approx(0.64)


def test_yes_no_rules_on_a_lattice():
    even = minimize(
        lambda x: (x[0] - 50) ** 2, [2], integrality=True, known_constraints=lambda x: x[0] % 2 == 0, seed=0
    )
    binary = {"bounds": [(0, 1)] * 3, "integrality": True, "seed": 0}
    one = minimize(lambda z: -z @ [1, 2, 3], [1, 0, 0], known_constraints=lambda z: z.sum() == 1, **binary)
    two = minimize(lambda z: -z @ [1, 2, 3], [0, 0, 0], known_constraints=lambda z: {"count": z.sum() - 2}, **binary)
    assert (even.fun, one.fun, two.fun, two.names, two.multipliers[0]) == (0, -3, -5, ["count"], pytest.approx(1))


def test_keep_feasible():
    def f(x):
        return (x[0] - 2) ** 2 + (x[1] - 1) ** 2 + float(x[1] - x[0]) ** 1.5

    ordered = LinearConstraint([[-1, 1], [1, 0]], [0, -9], np.inf, keep_feasible=[True, False])
    result = minimize(f, [0, 3], constraints=[ordered, lambda x: x[0] - 9], seed=0)
    assert (result.fun, result.names, result.active.tolist()) == (pytest.approx(0.5, abs=1e-6), ["c0[0]"], [0])


def test_shares_that_must_sum_to_one():
    weights = np.array([1.0, 2, 3, 4, -1])

    def f(x):
        assert abs(x.sum() - 1) < 1e-10
        return float(np.sum((x - weights / 9) ** 2))

    result = minimize(
        f, np.full(5, 0.2), bounds=[(0, 1)] * 5, known_constraints=lambda x: equality(x.sum() - 1), seed=0
    )
    assert result.success
    assert result.x == pytest.approx(np.maximum(weights / 9 - 1 / 36, 0), abs=1e-5)


def test_vectorized_and_on_a_device():
    result = minimize(
        lambda x: np.sum((x - [2, 1]) ** 2, axis=1),
        [0, 0],
        known_constraints=lambda x: x.sum(axis=1) - 1,
        vectorized=True,
    )
    on_device = minimize(bowl, [1, 0], known_constraints=lambda x: equality(x.sum() - 1), backend=StrictBackend())
    assert (result.fun, on_device.fun) == (pytest.approx(2), pytest.approx(2))


def test_a_start_that_breaks_one_is_repaired():
    recorded = Recorded(bowl)
    with pytest.warns(UserWarning, match="start breaks the known constraint 'cap'"):
        minimize(recorded, [3, 3], known_constraints=cap, max_evals=1)
    assert recorded.points[0] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("rule", [lambda x: {"low": x[0] + 1, "high": 1 - x[0]}, lambda x: {"low": False}])
def test_rules_that_nothing_meets_are_named_before_any_evaluation(rule):
    with pytest.raises(ValueError, match=r"No point.*'(low|high)'"):
        minimize(pytest.fail, [0, 0], known_constraints=rule)


def test_limits_of_size():
    with pytest.raises(ValueError, match="1,000 variables"):
        minimize(pytest.fail, np.zeros(1001), known_constraints=np.sum)
    with pytest.raises(ValueError, match="100,000 known"):
        minimize(pytest.fail, [0], known_constraints=IndexedConstraints(pytest.fail, 10**9))


def drive(solver, count):
    points = []
    for _ in range(count):
        points.append((x := solver.ask()).tolist())
        solver.tell(x, bowl(x))
    return points


def test_a_solver_resumes_exactly():
    solver = Solver([0, 0], known_constraints=cap, seed=0)
    drive(solver, 7)
    state = json.loads(json.dumps(solver.state_dict()))
    with pytest.raises(ValueError, match="had known constraints"):
        Solver.from_state_dict(state)
    copies = Solver.from_state_dict(state, known_constraints=cap), pickle.loads(pickle.dumps(solver))
    assert drive(solver, 40) == drive(copies[0], 40) == drive(copies[1], 40)


@pytest.mark.parametrize("before", [None, cap, lambda x: {"cap": x.sum() + 1}])
def test_a_checkpoint_meets_another_rule(before, tmp_path):
    minimize(bowl, [-1, -1], known_constraints=before, checkpoint=tmp_path / "run")
    recorded = Recorded(bowl)
    result = minimize(recorded, [-1, -1], known_constraints=lambda x: {"cap": x.sum()}, checkpoint=tmp_path / "run")
    assert (result.fun, np.sum(recorded.points, axis=1).max() <= 0) == (pytest.approx(4.5), True)


SPACE = {"n": IntDistribution(1, 20), "width": FloatDistribution(0.1, 10, log=True)}


def budget(params):
    return {"area": params["n"] * params["width"] - 12}


def objective(trial):
    n, width = trial.suggest_int("n", 1, 20), trial.suggest_float("width", 0.1, 10, log=True)
    assert n * width <= 12
    set_constraints(trial, {"thin": 0.5 - width})
    return (n - 9) ** 2 + (width - 3) ** 2


def sampler(**settings):
    return ZOMinimaxSampler(**{"seed": 0, "search_space": SPACE, "known_constraints": budget} | settings)


@pytest.mark.slow
def test_a_study_resumes_exactly_and_is_read_without_the_functions(tmp_path):
    unbroken, url = optuna.create_study(sampler=sampler()), f"sqlite:///{tmp_path}/s.db"
    unbroken.optimize(objective, n_trials=33)
    for _ in range(3):
        resumed = optuna.create_study(
            study_name="s", storage=url, sampler=pickle.loads(pickle.dumps(sampler())), load_if_exists=True
        )
        resumed.optimize(objective, n_trials=11)
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in unbroken.trials]
    read = study_result(optuna.load_study(study_name="s", storage=url))
    assert (read.params["n"], read.fun) == (9, pytest.approx((3 - 12 / 9) ** 2))
    assert (read.names, read.status) == (["area"], study_result(unbroken).status)
    assert set(trial_constraints(resumed.best_trial)) == {"area", "thin"}


def test_parallel_first_trials_and_enqueued_ones():
    study = optuna.create_study(sampler=sampler())
    study.enqueue_trial({"n": 20})
    trials = [study.ask() for _ in range(8)]
    for trial in trials:
        study.tell(trial, objective(trial))
    assert len({repr(trial.params) for trial in study.trials}) == 8
    study.enqueue_trial({"n": 9, "width": 3})
    study.optimize(
        lambda t: (
            set_constraints(t, {"thin": -1})
            or 0 * t.suggest_int("n", 1, 20) * t.suggest_float("width", 0.1, 10, log=True)
        ),
        1,
    )
    assert min(study.best_value, study_result(study).fun) > 0


def test_a_rule_may_be_added_to_a_study():
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(
        lambda t: (t.suggest_int("n", 1, 20) - 9) ** 2 + (t.suggest_float("width", 0.1, 10, log=True) - 3) ** 2, 20
    )
    study.sampler = sampler()
    study.optimize(objective, n_trials=45)
    assert study_result(study).fun == pytest.approx((3 - 12 / 9) ** 2)


def test_bad_sampler_arguments():
    with pytest.raises(ValueError, match="needs search_space"):
        sampler(search_space=None)
    with pytest.raises(TypeError, match="distributions"):
        sampler(search_space={"n": (1, 20)})
    with pytest.raises(ValueError, match="'area'"):
        sampler(known_constraints=lambda params: {"area": params["n"]})
    with pytest.warns(UserWarning, match=r"not suggested \['n', 'width'\]"):
        optuna.create_study(sampler=sampler()).optimize(lambda trial: trial.suggest_int("N", 1, 20), 1)
    with pytest.raises(ValueError, match="must agree"):
        optuna.create_study(sampler=sampler()).optimize(lambda trial: trial.suggest_int("n", 30, 40), 1)


def test_a_boolean_rule_on_choices_takes_few_calls():
    space, calls = ng.p.Tuple(*[ng.p.TransitionChoice(range(6)) for _ in range(8)]), []
    space.random_state.seed(0)
    space.register_cheap_constraint(lambda levels: calls.append(levels) or sum(levels) <= 24)
    recorded = Recorded(lambda levels: -float(np.arange(1, 9) @ levels))
    best = zo_nevergrad.ZOMinimax(space, budget=130).minimize(recorded)
    assert (best.loss, np.sum(recorded.points, axis=1).max()) == (-(5 * (8 + 7 + 6 + 5) + 4 * 4), 24)
    assert len(calls) < 30 * 130
