"""`Scenarios` through `minimize`, against HiGHS and closed forms."""

import pickle
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from scenario_problems import Lens, Polytope
from support import StrictBackend
from zo_plugins import FiniteSum, IndexedConstraints, Scenarios, minimize, pareto_front
from zo_plugins.plots import plot_progress, plot_slack, plot_weights


def solve(problem, may_fail=0, **call):
    return minimize(problem.fun, constraints=problem.scenarios(may_fail=may_fail), **problem.call | {"seed": 0} | call)


def ran_at(problem, x):
    return {scenario for point, scenario in problem.calls if point == x.tobytes()}


def above(x, level):
    return {"floor": level - x[0]}


def lowest(limits, **call):
    return minimize(lambda x: x[0], [9.0], constraints=limits, bounds=[(0, 10)], seed=0, **call)


@pytest.mark.parametrize("make", [Polytope, Lens])
def test_it_reaches_the_optimum_with_few_simulations_and_all_have_run_there(make):
    problem = make(4, 400)
    result = solve(problem)
    assert result.success
    assert result.fun == pytest.approx(problem.best(), rel=1e-5)
    assert (problem.broken(result.x), result.broken, len(ran_at(problem, result.x))) == ([], [], 400)
    assert result.nsim == len(problem.calls) == len(set(problem.calls)) < 0.2 * 400 * result.nfev


@settings(max_examples=20, derandomize=True, deadline=None, phases=[Phase.generate])
@given(st.integers(1, 60), st.integers(1, 400), st.sampled_from([0, 0.1]), st.integers(0, 9), st.booleans())
def test_under_any_budget_feasible_means_checked(count, budget, share, seed, on_a_grid):
    problem = Polytope(2, count, seed=seed)
    start = {"x0": [0, 0], "integrality": True} if on_a_grid else {}
    result = solve(problem, share, max_simulations=budget, **start)
    assert result.nsim == len(problem.calls) <= budget
    assert result.feasible or budget < 2 * count + 20
    assert not result.success or on_a_grid or share or result.fun == pytest.approx(problem.best(), rel=1e-3)
    if result.feasible:
        assert len(ran_at(problem, result.x)) == count
        assert sorted(result.broken) == problem.broken(result.x)
        assert len(result.broken) <= share * count


@pytest.mark.parametrize("budget", [350, 600])
def test_a_budget_of_few_checks_still_gains_much(budget):
    problem = Polytope(4, 200)
    result, first = solve(problem, max_simulations=budget), problem.fun(problem.call["x0"])
    assert (result.feasible, result.success, problem.broken(result.x)) == (True, False, [])
    assert first - result.fun > 0.4 * (first - problem.best())


def test_a_budget_below_one_check_says_that_the_answer_is_unchecked():
    result = solve(Polytope(3, 500), max_simulations=200)
    assert not result.feasible
    assert "of the 500 scenarios have run at x" in result.message


def test_the_report_names_the_scenario_and_the_limit_with_their_price():
    result = lowest(Scenarios(lambda x, level: {"floor": 2 * (level - x[0]), "roof": -1}, {"a": 1, "$b$": 4, "c": 2}))
    assert result.names == ["$b$: floor"]
    assert result.table()["price"] == pytest.approx([-0.5])
    assert result.constraints["c: floor"] == pytest.approx(-4)
    assert "$b$: floor" in str(pickle.loads(pickle.dumps(result)))
    assert plot_weights(result).axes[0].get_yticklabels()[0].get_text() == "$b$: floor"
    assert "$b$: floor" in plot_slack(result).axes[0].get_title()
    assert "c: floor" in plot_slack(result, "c: floor").axes[0].get_title()
    assert "value: 4" in plot_progress(result).axes[0].get_title()


def test_conflicting_scenarios_are_named():
    centres = {f"day {k}": 5 + 0.01 * k for k in range(50)} | {"cold": 2.0, "hot": 8.0}
    result = lowest(Scenarios(lambda x, centre: {"over": x[0] - centre - 2, "under": centre - 2 - x[0]}, centres))
    assert (result.status.name, sorted(result.names)) == ("INFEASIBLE", ["cold: over", "hot: under"])


@pytest.mark.parametrize("seed", [0, 2])
def test_may_fail_ends_at_the_best_choice_and_names_the_broken(seed):
    problem = Polytope(4, 100, seed=seed)
    result = solve(problem, 0.04)
    assert result.success
    assert result.fun == pytest.approx(problem.best(4), rel=0.01)
    assert sorted(result.broken) == problem.broken(result.x)
    assert "of the 100 scenarios, as `may_fail` allows" in result.message


def test_may_fail_makes_a_conflict_solvable():
    centres = [*np.linspace(5, 5.5, 18), 0.0, 10.0]
    result = lowest(Scenarios(lambda x, centre: (x[0] - centre) ** 2 - 1, centres, may_fail=0.1))
    assert (result.success, result.fun, sorted(result.broken)) == (True, pytest.approx(4.5), [18, 19])


def test_a_share_for_one_limit_leaves_the_others_hard():
    def simulate(x, k):
        return {"soft": k / 10 - x[0], "hard": k / 20 - x[0]}

    assert lowest(Scenarios(simulate, range(50), may_fail={"soft": 0.1})).fun == pytest.approx(4.4)
    assert lowest(Scenarios(simulate, range(50), may_fail={"soft": 0.9})).fun == pytest.approx(2.45)


SITES = np.r_[[[0, 0], [4, 0], [0, 3]], np.random.default_rng(0).uniform(0.5, 1.5, (97, 2))]


def distance(x, site):
    return np.sum((x - site) ** 2)


def test_in_place_of_fun_the_worst_objective_gives_the_smallest_enclosing_circle():
    result = minimize(Scenarios(distance, SITES), [3, 3], bounds=[(-5, 5)] * 2, tol=1e-6, seed=0)
    assert (result.feasible, result.fun) == (True, pytest.approx(6.25, rel=1e-4))
    assert result.fun == max(distance(result.x, site) for site in SITES)
    assert result.nsim < 800
    assert {"scenario 1: objective", "scenario 2: objective"} <= set(result.names)


def test_the_mean_objective_with_limits():
    limited = Scenarios(lambda x, site: (distance(x, site), site[0] - 1 - x[0]), SITES[:10], objective="mean")
    result = minimize(limited, [3, 3], bounds=[(-5, 5)] * 2, seed=0)
    assert result.x == pytest.approx([3, SITES[:10, 1].mean()], abs=1e-4)
    assert result.names == ["scenario 1: c"]


def test_several_families_beside_ordinary_and_known_constraints():
    seen = []

    def fun(x):
        seen.append(x["w"])
        return x["u"] + x["v"] + x["w"] + x["z"]

    limits = [Scenarios(lambda x, k: k / 10 - x["u"], range(30)), lambda x: {"own": 1 - x["z"]}]
    limits.append(Scenarios(lambda x, text: [len(text) - x["v"]] * len(text), ["a", "bbb", "cc"]))
    start = dict.fromkeys("uvwz", 5.0)
    result = minimize(
        fun, start, constraints=limits, known_constraints=lambda x: 2 - x["w"], bounds=dict.fromkeys(start, (0, 9))
    )
    assert result.fun == pytest.approx(2.9 + 3 + 2 + 1)
    assert {"scenario 29: c", "own"} <= set(result.names)
    assert min(seen) >= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "evaluations"), [("surrogate", 30), ("regression", 80), ("dszog", 1000), ("adszog", 1000)]
)
def test_every_search_takes_scenarios(method, evaluations):
    problem = Lens(2, 100)
    result = solve(problem, method=method, max_evals=evaluations)
    assert (result.feasible, problem.broken(result.x)) == (True, [])
    assert result.fun == pytest.approx(problem.best(), rel=0.05)
    assert result.nsim < 0.4 * 100 * result.nfev


def test_a_device_holds_the_members_limits():
    problem = Polytope(2, 30)
    assert solve(problem, backend=StrictBackend()).fun == pytest.approx(problem.best())


def test_every_point_of_a_front_meets_every_scenario():
    problem = Lens(2, 40)
    result = pareto_front(lambda x: x, constraints=problem.scenarios(), **problem.call, max_evals=60, seed=0)
    assert len(result.front) > 5
    assert not any(problem.broken(point.x) for point in result.front)
    assert min(point.fun.sum() for point in result.front) < 1.6
    assert result.nsim < 0.9 * 40 * result.nfev
    assert any(name.startswith("scenario ") for point in result.front for name in point.binding)


def test_a_front_of_worst_objectives():
    worst = Scenarios(lambda x, k: (x[0] + k / 10, 1 - x[0] + k / 20), range(10))
    result = pareto_front(worst, [0.5], bounds=[(0, 1)], max_evals=20, method="proxlinear", seed=0)
    assert [point.fun.sum() for point in result.front] == pytest.approx([2.35] * len(result.front))


def test_noisy_limits_end_inside():
    rng = np.random.default_rng(0)
    result = lowest(Scenarios(lambda x, k: k / 5 - x[0] + 0.05 * rng.normal(), range(20)), max_evals=150)
    assert result.feasible
    assert 3.8 < result.fun < 4.3


def test_a_scenario_that_fails_is_not_met_and_is_named():
    def simulate(x, k):
        if k == 7 and x[0] < 5:
            raise OSError("diverged")
        return k / 10 - x[0]

    result = lowest(Scenarios(simulate, range(20)), catch=OSError, max_evals=150)
    assert result.feasible
    assert 5 <= result.fun < 5.2
    assert "'scenario 7' failed: OSError: diverged" in result.message
    result = lowest(Scenarios(simulate, range(20), may_fail=0.05), catch=OSError)
    assert (result.fun, result.broken) == (pytest.approx(1.9), [7])


def test_a_scenario_that_always_fails_leaves_nothing_feasible():
    result = lowest(Scenarios(lambda x, k: np.nan if k == 3 else 1 - x[0], range(9)))
    assert not result.feasible
    assert "'scenario 3' failed: its limit 'c' was NaN" in result.message


def test_chance_failures_do_not_keep_a_check_from_ending():
    problem, rng = Polytope(3, 300), np.random.default_rng(0)
    flaky = Scenarios(lambda x, k: np.nan if rng.random() < 0.03 else problem.simulate(x, k), range(300))
    result = minimize(problem.fun, constraints=flaky, **problem.call, seed=0)
    assert (result.feasible, result.fun) == (True, pytest.approx(problem.best(), rel=1e-4))


def test_the_log_has_a_row_for_each_simulation():
    result = lowest(Scenarios(above, {"low": 1, "high": 3}))
    table = pd.DataFrame(result.evaluations())
    own = table[table.scenario.notna()]
    assert len(own) == result.nsim
    assert list(own["constraints_floor"]) == pytest.approx(own.scenario.map({"low": 1, "high": 3}) - own.params_x0)
    assert table[table.feasible.eq(True)].value.min() == result.fun


@pytest.mark.slow
@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.parametrize("stop", [1, 25, 90, 170])
def test_a_resumed_run_repeats_nothing_but_a_check_for_a_change(stop, workers, tmp_path):
    problem = Polytope(3, 60)

    def simulate(x, k):
        if len(problem.calls) >= stop:
            raise RuntimeError("the power is off")
        return problem.simulate(x, k)

    call = problem.call | {"checkpoint": tmp_path / "run", "seed": 0, "workers": workers}
    with pytest.raises(RuntimeError, match="power") as caught:
        minimize(problem.fun, constraints=Scenarios(simulate, range(60)), **call)
    assert caught.value.result.nsim == len(problem.calls)
    result = minimize(problem.fun, constraints=problem.scenarios(), **call)
    assert (result.success, result.fun) == (True, pytest.approx(problem.best()))
    assert result.nsim == len(problem.calls) <= len(set(problem.calls)) + (60 * caught.value.result.feasible + 5)


@pytest.mark.parametrize(
    ("levels", "best"), [([1, 2, 3, 0.5], 3), ([1, 2, 3, 6], 6), ([1, 2, 3, 0.5, 7], 7), ([1, 2], 2)]
)
def test_a_finished_run_notices_any_changed_scenario(levels, best, tmp_path):
    lowest(Scenarios(above, [1.0, 2.0, 3.0, 0.5]), checkpoint=tmp_path / "run")
    result = lowest(Scenarios(above, np.array(levels, float)), checkpoint=tmp_path / "run")
    assert (result.success, result.fun) == (True, pytest.approx(best))


def test_a_resumed_run_may_have_another_limit(tmp_path):
    lowest(Scenarios(above, [1, 2]), checkpoint=tmp_path / "run")
    more = Scenarios(lambda x, level: above(x, level) | {"margin": level + 1 - x[0]}, [1, 2])
    assert lowest(more, checkpoint=tmp_path / "run").fun == pytest.approx(3)


def test_processes_run_the_simulations():
    with ProcessPoolExecutor(2) as pool:
        result = minimize(Scenarios(distance, SITES[:3], objective="mean"), [3, 3], executor=pool, seed=0)
    assert result.x == pytest.approx([4 / 3, 1], abs=1e-4)


def test_a_timeout_fails_one_simulation_and_the_bar_counts_them(capsys):
    hung = []

    def simulate(x, k):
        if k == 5 and not hung:
            hung.append(time.sleep(0) or k)
            time.sleep(1)
        return k / 2 - x[0]

    result = lowest(Scenarios(simulate, range(8)), workers=4, timeout=0.3, progress=True)
    assert result.fun == pytest.approx(3.5)
    assert "it timed out after 0.3 s" in result.evaluations()["cause"]
    assert f"{result.nsim}sim" in capsys.readouterr().err


def test_a_callback_stops_it_at_a_checked_point():
    def stop(intermediate_result):
        if intermediate_result.nit == 3:
            raise StopIteration

    problem = Lens(3, 200)
    result = solve(problem, callback=stop)
    assert (result.status.name, result.feasible, problem.broken(result.x)) == ("STOPPED", True, [])


@pytest.mark.parametrize(
    ("cases", "settings", "text"),
    [
        ([], {}, "from 1 to 10,000,000 cases, and was given 0"),
        (range(10**7 + 1), {}, "was given 10,000,001"),
        (iter([1]), {}, "a sequence or a mapping"),
        ("abc", {}, "a sequence or a mapping"),
        (pd.DataFrame({"a": [1]}), {}, "to_dict"),
        *[([1], {"may_fail": share}, "at least 0 and below 1") for share in (1, -0.1, np.nan, "4%", True, {"a": 2})],
        ([1], {"objective": "max"}, "'worst' or 'mean'"),
    ],
)
def test_bad_scenarios_are_refused_at_once(cases, settings, text):
    with pytest.raises((TypeError, ValueError), match=text):
        Scenarios(above, cases, **settings)


@pytest.mark.parametrize(
    ("limits", "call", "text"),
    [
        (Scenarios(lambda x, k: np.full(1 + (x[0] < 8), -1.0), [5]), {}, "'scenario 5' changed shape"),
        (
            Scenarios(lambda x, k: [k / 2 - x[0]] * (1 + (k == 2 and x[0] < 8)), range(9)),
            {},
            "'scenario 2' changed shape",
        ),
        (Scenarios(above, [1, 2], may_fail={"flor": 0.5}), {}, "may_fail names 'flor'"),
        (Scenarios(lambda x, k: None, [1]), {}, "returned None for 'scenario 1'"),
        (Scenarios(lambda x, k: x[0] > k, [1]), {}, "is a boolean"),
        (Scenarios(lambda x, k: (1.0, {"a": -1}), [1]), {}, "in place of fun"),
        ({"a": Scenarios(above, [1])}, {}, "as a list"),
        (Scenarios(None, [1]), {}, "need a function"),
        (Scenarios(above, [1]), {"vectorized": True}, "combined with vectorized"),
        (Scenarios(above, [1]), {"max_simulations": 0}, "positive whole number"),
        ([Scenarios(above, [1]), IndexedConstraints(above, 2)], {}, "combined with IndexedConstraints"),
        (None, {"max_simulations": 5}, "there are none"),
    ],
)
def test_bad_calls_name_their_cause(limits, call, text):
    with pytest.raises((TypeError, ValueError), match=text):
        lowest(limits, **call)


def test_a_finite_sum_and_known_scenarios_are_refused():
    with pytest.raises(ValueError, match="combined with a FiniteSum"):
        minimize(FiniteSum(above, 3), [1.0], constraints=Scenarios(above, [1]))
    with pytest.raises(TypeError, match="Scenarios"):
        lowest(None, known_constraints=Scenarios(above, [1]))
