"""No guess decides whether a point may be the answer."""

import logging
import sys

import nevergrad as ng
import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import zo_nevergrad
from phases import bowl, drive
from support import Recorded, objective_of
from zo_plugins import (
    Catalogue,
    IndexedConstraints,
    Solver,
    ZOMinimaxSampler,
    equality,
    minimize,
    pareto_front,
    study_result,
)
from zo_plugins.plots import plot_slack

CALL = {"x0": [0.1] * 3, "bounds": [(0, 1)] * 3, "seed": 0}
BOTH_WAYS = r"boolean.*(value - limit|limit - value).*0 if ok else"

# Booleans


@pytest.mark.parametrize(
    "limits",
    [True, {"ok": np.True_}, np.ones(3, bool), [[0.5] * 200 + [False]], {"a": pd.Series([True, 0.5], ["p", "q"])}],
)
def test_a_boolean_limit_is_refused_at_the_first_evaluation(front_end, limits):
    function = Recorded(lambda x: (x[0], limits))
    with pytest.raises(TypeError, match=BOTH_WAYS):
        front_end(function, [3.0], [(0, 5)], 20)
    assert len(function.points) == 1


@pytest.mark.parametrize(
    "constraints",
    [
        lambda x: x[0] >= 1,
        {"type": "ineq", "fun": lambda x: x[0] >= 1},
        {"type": "eq", "fun": lambda x: x[0] >= 1},
        NonlinearConstraint(lambda x: x >= 1, -np.inf, 0),
        IndexedConstraints(lambda x, idx: x[0] >= idx, 9),
    ],
)
def test_it_is_in_every_form_and_whatever_is_caught(constraints):
    for solve, fun in ((minimize, lambda x: x[0]), (pareto_front, lambda x: [x[0], -x[0]])):
        with pytest.raises(TypeError, match=BOTH_WAYS):
            solve(fun, [3.0], constraints=constraints, catch=Exception)
    with pytest.raises(TypeError, match=BOTH_WAYS):
        equality(True)


@pytest.mark.parametrize("rule", [lambda x: x[0] >= 1, NonlinearConstraint(lambda x: x[0] >= 1, 0.5, np.inf)])
def test_a_known_constraint_keeps_its_booleans(rule):
    assert minimize(lambda x: x[0], [3.0], bounds=[(0, 5)], known_constraints=rule).x == pytest.approx([1])


# Limits that are left out


def gives_up(x):
    """Without the stress, x[0] would fall to 0."""
    return x[0] - 0.1 * x[1], {"cap": x[0] - 4} | ({"stress": 1 - x[0]} if x[1] < 4 else {})


@pytest.mark.parametrize("start", [[3.0, 2.0], [3.0, 4.2]])
def test_a_limit_that_is_left_out_is_not_met(front_end, start):
    def evaluate(x):
        return gives_up(x if len(function.points) != 3 else x * [1, 0])  # so that each run meets the name

    function = Recorded(evaluate)
    result = front_end(function, start, [(0, 5)] * 2, 60)
    log = pd.DataFrame(result.evaluations())
    assert result.feasible and result.x[0] >= 1 and np.isfinite(result.constraints["stress"])
    assert log.value.notna().all()
    assert log.constraints_stress.isna().any()


def test_nor_is_it_on_a_front_or_in_a_vectorized_call():
    front = pareto_front(
        lambda x: ([x[0], -x[1]], gives_up(x)[1]), [3, 2], bounds=[(0, 5)] * 2, max_evals=40, seed=0
    ).front
    assert all(point.x[0] >= 1 and point.x[1] < 4 for point in front)

    def many(x):
        return x[:, 0] - x[:, 1], {"cap": x[:, 0] - 4} | ({"stress": 1 - x[:, 0]} if x[:, 1].max() < 4 else {})

    for method in ("auto", "adszog"):
        result = minimize(many, [3, 2], bounds=[(0, 5)] * 2, vectorized=True, method=method, max_evals=400, seed=0)
        assert result.feasible and result.x[0] >= 1 and result.x[1] < 4
        assert "'stress'" in result.message


def test_a_resumed_run_drops_a_limit_only_if_its_answer_keeps_lacking_it(tmp_path):
    def evaluate(x, omit):
        return bowl(x)[0], {"lid": x[2] - 0.9} | ({} if omit else {"sum": x[0] + x[1] - 1})

    def run(function):
        solver = Solver(checkpoint=tmp_path / "solver", **CALL)
        calls.clear()
        drive(solver, 40, function)
        calls.clear()
        return solver.result(), minimize(function, checkpoint=tmp_path / "minimize", **CALL)

    calls = []
    run(lambda x: evaluate(x, False))
    for result in run(lambda x: calls.append(0) or evaluate(x, len(calls) <= 2)):
        assert (result.fun, set(result.evaluations()["epoch"])) == (pytest.approx(0.18), {0})
    for result in run(lambda x: evaluate(x, True)):
        assert result.fun == pytest.approx(0, abs=1e-8)
        assert "no longer gives 'sum'" in result.message


def test_a_boolean_column_is_refused_and_a_masked_value_is_not_met():
    with pytest.raises(TypeError, match=BOTH_WAYS):
        minimize(lambda x: (x[0], pd.DataFrame({"slack": [x[0] - 9], "ok": [x[0] >= 1]})), [3.0])
    assert not minimize(lambda x: (x[0], np.ma.masked_equal([-1, -9999], -9999)), [3.0], max_evals=3).feasible


# Large values


@pytest.mark.slow
@pytest.mark.parametrize("price", [5e4, 5e6, 1e10])
def test_a_dear_part_is_bought_if_a_limit_needs_it(front_end, price):
    def evaluate(x):
        part = float(x[0] > 0.5)
        return price * part + np.pi * (x[1] - 1) ** 2, {"need": 0.7 - x[0]}

    result = front_end(evaluate, [0.0, 1.2345678], [(0, 1), (0, 3)], 120)
    assert (result.feasible, result.nfail) == (True, 0)
    assert result.fun == pytest.approx(price, rel=1e-6)


def test_it_is_bought_on_a_front_too():
    def evaluate(x):
        return [5e6 * x[0] + np.pi * x[1], 1 / (0.1 + x[0] + x[1])], {"need": 1 - x[0]}

    result = pareto_front(evaluate, [0, 1.2345678], bounds=[(0, 1), (0, 3)], integrality=[1, 0], max_evals=40, seed=0)
    assert (result.nfail, len(result.front) > 5) == (0, True)


@pytest.mark.parametrize("marker", [lambda c: c, lambda c: 0 * c, lambda c: 0 * c + 1e10])
@pytest.mark.parametrize("start", [0.1, 0.85])
def test_a_function_that_returns_1e10_where_it_fails_is_solved(front_end, marker, start):
    def evaluate(x):
        return (1e10, marker(bowl(x)[1])) if x[2] > 0.87 or x[0] < 0.05 else bowl(x)

    result = front_end(evaluate, [start] * 3, CALL["bounds"], 120)
    assert (result.feasible, result.fun) == (True, pytest.approx(0.18, abs=1e-4))


# Rules and bounds that change


def arc(x):
    return [x[0] + x[1], (1 - x[0]) ** 2 + x[1]]


RULES = {
    "signed": lambda top: {"known_constraints": lambda x: x[0] - top},
    "boolean": lambda top: {"known_constraints": lambda x: x[0] <= top},
    "clipped": lambda top: {"known_constraints": lambda x: max(x[0] - top, 0)},
    "a bound": lambda top: {"bounds": [(0, top), (0, 1)]},
    "a clipped black box": lambda top: {"constraints": lambda x: max(x[0] - top, 0)},
    "a gap in a black box": lambda top: {"constraints": lambda x: float(top < x[0] < 0.85)},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", RULES)
def test_a_front_follows_a_tightened_rule_at_once(kind, tmp_path):
    def run(top, budget):
        call = {"bounds": [(0, 1)] * 2, "method": "proxlinear", "seed": 0, "checkpoint": tmp_path / "run"}
        return [
            point.x[0] for point in pareto_front(arc, [0.3, 0.5], max_evals=budget, **call | RULES[kind](top)).front
        ]

    wide, narrow = run(0.95, 45), run(0.6, 1)
    assert any(0.6 < x < 0.85 for x in wide)
    assert not any(0.6 < x < 0.85 for x in narrow)
    if "black box" not in kind:
        assert len(narrow) >= sum(x <= 0.6 for x in wide)
        assert len(run(0.95, 1)) >= len(wide)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"bounds": [(0.6, 1), (0, 1), (0, 1)]}, {"known_constraints": lambda x: 0.6 - x[0]}]
)
@pytest.mark.filterwarnings("ignore:.*(start breaks|outside the bounds)")
def test_the_optimum_counts_again_once_the_rules_allow_it(change, tmp_path):
    first = minimize(bowl, checkpoint=tmp_path / "run", **CALL)
    between = minimize(bowl, checkpoint=tmp_path / "run", restarts=True, max_evals=300, **CALL | change)
    assert between.x[0] >= 0.6
    assert minimize(bowl, checkpoint=tmp_path / "run", max_evals=1, **CALL).fun <= first.fun


@pytest.mark.parametrize("loss", [arc, lambda x: -x.sum()])
def test_a_late_cheap_constraint_keeps_what_it_allows(loss):
    space = ng.p.Array(init=[0.3, 0.5], lower=0, upper=1)
    space.random_state.seed(0)
    optimizer = zo_nevergrad.ZOMinimaxOptimizer(method="proxlinear")(space, budget=60)
    for _ in range(30):
        candidate = optimizer.ask()
        optimizer.tell(candidate, loss(candidate.value))
    before = [each.value.tolist() for each in optimizer.pareto_front()]
    optimizer.parametrization.register_cheap_constraint(lambda value: True)
    assert [each.value.tolist() for each in optimizer.pareto_front()] == before
    optimizer.parametrization.register_cheap_constraint(lambda value: bool(value[0] <= 0.6))
    assert optimizer.recommend().value[0] <= 0.6
    assert (optimizer.result().feasible, len(optimizer.result().evaluations()["number"])) == (True, 30)


def test_data_outside_the_bounds_is_kept_and_counts_once_they_widen(tmp_path):
    narrow = Solver(checkpoint=tmp_path / "run", **CALL | {"bounds": [(0, 0.4)] * 3})
    narrow.tell([0.5, 0.5, 0.8], *bowl(np.array([0.5, 0.5, 0.8])))
    drive(narrow, 3)
    assert narrow.result().x.max() <= 0.4
    assert Solver(checkpoint=tmp_path / "run", **CALL).result().x.tolist() == [0.5, 0.5, 0.8]


# A measurement that contradicts the answer


def tightened(x):
    return bowl(x)[0], bowl(x)[1] + 0.2


def test_it_takes_effect_at_once_and_then_shows_the_change():
    solver = Solver(**CALL)
    drive(solver, 40)
    x = solver.result().x
    solver.tell(x, *tightened(x))
    for _ in range(30):
        assert not solver.result().feasible or tightened(solver.result().x)[1].max() <= 0
        drive(solver, 1, tightened)
    assert solver.result().fun == pytest.approx(0.33)


def test_an_outlier_is_struck_and_the_rest_counts_again():
    solver = Solver(**CALL)
    drive(solver, 40)
    solver.tell([0.2] * 3, -5.0, bowl(np.full(3, 0.2))[1])
    solver.tell([0.2] * 3, *bowl(np.full(3, 0.2)))
    assert solver.result().fun > 0
    drive(solver, 6)
    log = solver.result().evaluations()
    assert (solver.result().fun, log["state"][40], set(log["epoch"])) == (pytest.approx(0.18), "REFUTED", {0})


def test_a_rerun_point_of_a_front_does_so_too():
    study, bounds = optuna.create_study(directions=["minimize"] * 2), [(0, 1)] * 2
    study.sampler = ZOMinimaxSampler(seed=0, method="proxlinear")
    study.optimize(objective_of(lambda x: (arc(x), max(x[0] - 0.95, 0)), bounds), 30)
    study.enqueue_trial(study_result(study).front[-1].params)
    for _ in range(12):
        study.optimize(objective_of(lambda x: (arc(x), max(x[0] - 0.5, 0)), bounds), 1)
        assert all(point.x[0] <= 0.5 for point in study_result(study).front)


def test_an_answer_of_integers_alone_is_checked():
    solver = Solver([0, 0], bounds=[(0, 20)] * 2, integrality=True, method="proxlinear", seed=0)
    drive(solver, 40, lambda x: (np.sum((x - 3) ** 2), None))
    drive(solver, 2 + 20, lambda x: (np.sum((x - 15) ** 2) + 100, None))
    assert solver.result().fun >= 100


# Ranges


@pytest.mark.parametrize("size", [1e9, 1e20, sys.float_info.max])
@pytest.mark.parametrize("sides", [(-1, 1), (0, 1)])
def test_enormous_bounds_stand_for_none(size, sides):
    def evaluate(x):
        return float(np.sum((x - 3) ** 2)), {"total": x.sum() - 4}

    space = ng.p.Array(init=np.ones(2)).set_bounds(*np.multiply(sides, size))
    space.random_state.seed(0)
    optimizer, bounds = zo_nevergrad.ZOMinimax(space, budget=50), [np.multiply(sides, size).tolist()] * 2
    for _ in range(50):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *evaluate(candidate.value))
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.enqueue_trial({"x000": 1.0, "x001": 1.0})
    study.optimize(objective_of(evaluate, bounds), 50)
    for result in (optimizer.result(), study_result(study), minimize(evaluate, [1, 1], bounds=bounds, seed=0)):
        assert (result.success, result.fun) == (True, pytest.approx(2, abs=1e-5))


@pytest.mark.parametrize(("low", "high"), [(-(10**15), 10**15), (0, 10**12), (10**14, 10**14 + 50)])
def test_wide_integer_ranges_stay_exact(low, high):
    target, study = max(low, 0) + 17, optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.enqueue_trial({"n": target - 10})
    study.optimize(lambda trial: (trial.suggest_int("n", low, high) - target) ** 2, 40)
    assert (study.best_params["n"], study_result(study).x[0]) == (target, target)
    result = minimize(lambda p: (p["n"] - target) ** 2, {"n": target - 10}, bounds={"n": Catalogue(range(low, high))})
    assert result.params["n"] == target


def test_integers_that_floats_cannot_tell_apart_are_refused():
    with pytest.raises(ValueError, match="'seed' reaches"):
        optuna.create_study(sampler=ZOMinimaxSampler()).optimize(lambda t: t.suggest_int("seed", 0, 2**63 - 1), 1)
    with pytest.raises(ValueError, match="stay exact"):
        Catalogue(range(2**60, 2**60 + 9))
    with pytest.raises(ValueError, match="reaches"):
        minimize(pytest.fail, [2**60], integrality=True)
    assert minimize(lambda x: (x[0] - 3) ** 2, [0], bounds=[(-1e20, 1e20)], integrality=True).x == 3


@pytest.mark.parametrize("parts", [[0.3, 0.1 + 0.2, 1], [0.3, 0.3 + 1e-11, 0.3 + 2e-11, 1], [0, 1e-12, 1e-9, 1]])
def test_near_neighbours_in_a_catalogue_hide_no_better_part(parts):
    function = Recorded(lambda x: -x[0])
    assert minimize(function, parts[:1], bounds=[Catalogue(parts)], seed=0).x[0] == 1
    assert set(np.ravel(function.points)) <= set(parts)


@pytest.mark.parametrize(
    ("make", "best", "allowed"),
    [
        (lambda p: -p.set_bounds(lower=1), -4, lambda v: v <= -1),
        (lambda p: -p.set_bounds(upper=3), 4, lambda v: v >= -3),
        (lambda p: 1 / p.set_bounds(lower=1), 0.2, lambda v: 0 < v <= 1),
        (lambda p: 1 / p.set_bounds(upper=4), 3, lambda v: v >= 0.25),
        (lambda p: -2 * p.set_bounds(lower=1) + 5, -4, lambda v: v <= 3),
        (lambda p: 0.5 ** p.set_bounds(lower=1), 0.1, lambda v: 0 < v <= 0.5),
    ],
)
def test_nevergrads_transformed_bounds_lie_on_their_true_side(make, best, allowed):
    space, loss = make(ng.p.Scalar(init=2.0)), Recorded(lambda value: (value - best) ** 2)
    space.random_state.seed(0)
    assert zo_nevergrad.ZOMinimax(space, budget=60).minimize(loss).value == pytest.approx(best, abs=1e-3)
    assert all(map(allowed, loss.points))


# The rest


def test_keep_feasible_is_refused_where_it_cannot_be_kept():
    with pytest.raises(ValueError, match="keep_feasible"):
        minimize(
            pytest.fail, np.zeros(1001), constraints=LinearConstraint(np.ones((1, 1001)), ub=1, keep_feasible=True)
        )


@pytest.mark.parametrize("rule", [lambda p: p["x"] + p["y"] - 1, lambda p: p["x"] + p["y"] <= 1])
@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_partial_fixed_sampler_keeps_the_rules_or_is_refused(rule):
    def run(x):
        space = dict.fromkeys("xy", optuna.distributions.FloatDistribution(0, 2))
        ours = ZOMinimaxSampler(seed=0, search_space=space, known_constraints=rule)
        study = optuna.create_study(sampler=optuna.samplers.PartialFixedSampler({"x": x}, ours))
        study.optimize(lambda t: -t.suggest_float("x", 0, 2) - t.suggest_float("y", 0, 2), 15)
        return [trial.params["y"] for trial in study.trials]

    assert 0.19 < max(run(0.8)) <= 0.2
    with pytest.raises(ValueError, match="fixed parameters"):
        run(1.5)


@pytest.mark.parametrize("broken", [lambda idx: idx == 7, lambda idx: idx % 9 == 0])
@pytest.mark.parametrize("m", [60, 20_000])
def test_an_indexed_constraint_without_a_value_fails_only_its_point(broken, m):
    def rows(x, idx):
        return np.where(broken(idx) & (x[0] < 0.2), np.nan, x[0] + x[1] * np.cos(idx) - 2)

    for seed in range(8):
        call = {"constraints": IndexedConstraints(rows, m), "bounds": [(-2, 2)] * 2, "seed": seed}
        result = minimize(lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [0, 0], **call)
        assert (result.success, result.fun) == (True, pytest.approx(0, abs=1e-8))


@pytest.mark.parametrize("method", ["dszog", "adszog"])
@pytest.mark.parametrize("options", [{"eta_w": 0.01}, {"eta_w": 50}, {"eta_p": 0.1}])
def test_a_step_size_leaves_the_constraints_hard(method, options):
    call = {"constraints": lambda x: 1 - x[0], "bounds": [(-5, 5)], "method": method, "seed": 0}
    assert 1 <= minimize(lambda x: x[0], [0.0], options=options, **call).x_last[0] < 1.01


def test_sizes_that_would_fill_the_memory_are_refused_at_once(front_end):
    with pytest.raises(ValueError, match="IndexedConstraints"):
        front_end(lambda x: (0.0, np.broadcast_to(0.0, 10**9)), [0.5], [(0, 1)], 5)
    with pytest.raises(ValueError, match="at most 5,000 variables"):
        minimize(pytest.fail, np.zeros(30_000), method="proxlinear")


def test_an_exceptions_text_stays_text(caplog):
    def crash(x):
        raise OSError("bad \x1b[2J")

    with caplog.at_level(logging.INFO, "zo_plugins"):
        result = minimize(crash, [1.0], catch=OSError, max_evals=3)
    texts = [*caplog.messages, result.message, *result.evaluations()["cause"]]
    assert all("\x1b" not in text and "[2J" in text for text in texts)


def test_a_labelled_series_is_drawn_as_one_family():
    def evaluate(x):
        return -x[0], {"stress": pd.Series([x[0] - 2, x[0] - 1, x[0] - 3], ["a", "b", "c"]), "cap": x[0] - 9}

    result = minimize(evaluate, [0.0], seed=0)
    axes = plot_slack(result, "stress").axes[0]
    assert np.asarray(axes.collections[0].get_offsets())[:, 1] == pytest.approx([1, 0, 2], abs=1e-6)
    assert "stress.b" in axes.get_legend().get_texts()[0].get_text()
