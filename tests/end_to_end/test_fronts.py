"""Several objectives through `pareto_front`, on problems whose fronts are known in closed form or by enumeration."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

from support import Recorded, StrictBackend
from zo_plugins import Catalogue, FiniteSum, IndexedConstraints, LogRange, equality, pareto_front
from zo_plugins.plots import plot_front, plot_progress

SQUARE = [(0, 1)] * 2
LOCAL = {"method": "proxlinear", "seed": 0}  # the quickest


def arc(x):
    """Outside the unit circle: a concave front, on which the constraint binds."""
    return x[:2] + np.sum((x[2:] - 0.3) ** 2), {"ring": 1 - x[0] ** 2 - x[1] ** 2}


def values_of(result):
    return np.array([point.fun for point in result.front])


def lag(result, truth):
    """By how much the answer trails the true front at its worst: the additive epsilon indicator."""
    return (values_of(result) - truth[:, None]).max(axis=2).min(axis=1).max()


ANGLES = np.linspace(0, np.pi / 2, 200)
ARC = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


@pytest.fixture(scope="module")
def settled():
    return pareto_front(arc, [0.9] * 4, bounds=[(0, 1.5)] * 4, tol=0.02, seed=0)


def test_a_concave_front_is_covered_from_end_to_end(settled):
    values = values_of(settled)
    assert settled.success
    assert lag(settled, ARC) < 0.03
    assert values.min(axis=0).max() < 0.01
    assert np.linalg.norm(np.diff(values, axis=0), axis=1).max() < 0.12
    for point in settled.front:
        f, c = arc(point.x)
        assert c["ring"] <= 0
        assert np.array_equal(f, point.fun)
        assert not ((values <= f).all(axis=1) & (values < f).any(axis=1)).any()
    assert any(np.array_equal(settled.x, point.x) for point in settled.front)


def test_each_point_has_its_binding_constraints_and_rates(settled):
    inner = [point for point in settled.front if point.fun.min() > 0.3 and np.linalg.norm(point.fun) < 1.001]
    assert len(inner) > 8
    for point in inner:
        assert point.binding == ["ring"]
        assert point.rates[0, 1] == pytest.approx(-point.fun[1] / point.fun[0], rel=0.2)
        assert point.rates[1, 0] == pytest.approx(1 / point.rates[0, 1])


def test_the_result_prints_converts_pickles_and_plots(settled):
    result = pickle.loads(pickle.dumps(settled))
    result.objective_names = ["<b>$cost", "x0"]
    table = pd.DataFrame(result.table())
    assert len(table) == len(result.front)
    assert len(table.columns) == 8
    assert table["<b>$cost"].is_monotonic_increasing
    assert len(repr(result).splitlines()) < 24
    assert "ring" in repr(result)
    assert "<b>" not in result._repr_html_()
    assert [point.fun[0] for point in result.shortlist(2)] == [table["<b>$cost"].min(), table["<b>$cost"].max()]
    figure = plot_front(result)
    figure.canvas.draw()
    assert sum(len(line.get_xdata()) for line in figure.axes[0].get_lines()) == len(table) + 1
    with pytest.raises(ValueError, match="plot_front"):
        plot_progress(result)


def test_both_pieces_of_a_broken_front_are_found():
    def broken(x):
        return [x[0], 1 - x[0] + x[1]], 0.2 - abs(x[0] - 0.5)

    result = pareto_front(broken, [0.1, 0.8], bounds=SQUARE, max_evals=70, seed=0)
    line = np.r_[np.linspace(0, 0.3, 30), np.linspace(0.7, 1, 30)]
    assert lag(result, np.c_[line, 1 - line]) < 0.04
    assert not result.success


@pytest.mark.parametrize("k", [3, 4])
def test_more_objectives_reach_every_corner(k):
    corners = np.eye(k)
    result = pareto_front(lambda x: np.sum((x - corners) ** 2, axis=1), np.full(k, 0.7), max_evals=60, **LOCAL)
    assert values_of(result).min(axis=0).max() < 0.03  # of 2
    assert np.median([abs(point.x.sum() - 1) for point in result.front]) < 0.03  # the set is their simplex
    assert len(plot_front(result).axes) == k * (k - 1) // 2


def test_the_surrogate_search_alone():
    result = pareto_front(arc, [1, 1], bounds=[(0, 1.5)] * 2, method="surrogate", max_evals=40, seed=0)
    assert lag(result, ARC) < 0.15


def tangents(x, idx):
    """Many half-planes around the disc about (1, 1)."""
    angles = idx * (2 * np.pi / 50_000)
    return np.cos(angles) * (x[0] - 1) + np.sin(angles) * (x[1] - 1) - 1


@pytest.mark.slow
@pytest.mark.parametrize("way", ["whole", "indexed", "device"])
def test_very_many_constraints(way):
    everything, backend = np.arange(50_000), StrictBackend() if way == "device" else "numpy"
    limits = IndexedConstraints(tangents, 50_000) if way == "indexed" else lambda x: tangents(x, everything)
    result = pareto_front(np.copy, [2.5, 1], constraints=limits, max_evals=60, backend=backend, **LOCAL)
    assert lag(result, 1 - ARC) < 0.05
    assert max(tangents(point.x, everything).max() for point in result.front) <= 0
    middle = min(result.front, key=lambda point: abs(point.x[0] - point.x[1]) + 9 * np.linalg.norm(point.x))
    angle = np.arctan2(*(middle.x[::-1] - 1)) % (2 * np.pi)
    assert int(middle.binding[0][2:-1]) == pytest.approx(angle / (2 * np.pi) * 50_000, abs=300)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [lambda x: 1 - x @ x, lambda x: bool(x @ x >= 1), lambda x: equality(x @ x - 1, 1e-8)])
def test_no_evaluation_breaks_a_known_constraint(rule):
    fun = Recorded(np.copy)
    result = pareto_front(fun, [0.6, 0.8], bounds=[(0, 1.5)] * 2, known_constraints=rule, max_evals=50, seed=0)
    assert min(x @ x for x in fun.points) >= 1 - 1e-8
    assert lag(result, ARC) < 0.06


def test_a_knapsack_has_the_front_of_enumeration():
    rng = np.random.default_rng(0)
    gains, weights, every = rng.uniform(1, 9, (2, 8)), rng.uniform(1, 9, 8), np.array(list(product([0, 1], repeat=8)))
    truth = -every[every @ weights <= 20] @ gains.T
    result = pareto_front(
        lambda x: (-gains @ x, weights @ x - 20), [0] * 8, bounds=[(0, 1)] * 8, integrality=True, max_evals=70, seed=0
    )
    assert lag(result, truth) < 1e-9


def test_a_small_lattice_is_used_up():
    fun = Recorded(lambda x: [x[0], 4 - x[0] + x[1]])
    result = pareto_front(fun, [1, 1], bounds=[(0, 3), (0, 2)], integrality=True, seed=0)
    assert result.success
    assert {tuple(point.x) for point in result.front} == {(0, 0), (1, 0), (2, 0), (3, 0)}
    assert len(fun.points) <= 14


def test_a_mixed_space_by_name():
    metals = {"steel": (1.0, 1.0), "alloy": (2.0, 0.25), "lead": (3.0, 2.0)}

    def part(p):
        cost, give = metals[p["metal"]]
        return cost * p["area"] * p["bars"], give / p["area"] / p["bars"]

    bounds = {"metal": Catalogue(list(metals)), "area": LogRange(1, 2), "bars": Catalogue(range(1, 3))}
    result = pareto_front(part, {"metal": "lead", "area": 1.5, "bars": 1}, bounds=bounds, max_evals=50, seed=0)
    assert [result.front[i].params["metal"] for i in (0, -1)] == ["steel", "alloy"]
    assert values_of(result).min(axis=0) == pytest.approx([1, 1 / 16], rel=0.02)
    assert "lead" not in result.table()["metal"]
    assert all(part(point.params) == tuple(point.fun) for point in result.front)


def test_a_nan_in_any_objective_is_a_failure():
    rng = np.random.default_rng(0)

    def flaky(x):
        f, c = arc(x)
        fate = rng.integers(12)
        if fate == 0:
            raise OSError("no licence")
        return np.nan if fate == 1 else ([f[0], np.nan if fate == 2 else f[1]], c)

    result = pareto_front(flaky, [1, 1], bounds=[(0, 1.5)] * 2, catch=OSError, max_evals=110, **LOCAL)
    assert lag(result, ARC) < 0.08
    assert result.nfail > 10
    assert "objective f1 was NaN" in result.message


@pytest.mark.parametrize("seed", range(2))
def test_a_front_on_the_edge_of_failures_is_traced_with_few_of_them(seed):
    def inside_fails(x):
        return x if x @ x >= 1 else [np.nan] * 2

    result = pareto_front(inside_fails, [1, 1], bounds=[(0, 1.2)] * 2, max_evals=120, restarts=True, seed=seed)
    assert lag(result, ARC) < 0.1
    assert result.nfail < 0.35 * 120  # random points fail in 55%


def test_a_front_that_has_shrunk_to_a_point_finds_its_other_end():
    def lopsided(x):
        angle = np.pi / 2 * x[0] ** 100
        return (1 + np.sum((x[1:] - 0.5) ** 2)) * np.array([np.cos(angle), np.sin(angle)])

    result = pareto_front(lopsided, [0.4] * 5, bounds=[(0, 1)] * 5, max_evals=90, restarts=True, **LOCAL)
    assert values_of(result).min(axis=0).max() < 0.01


def test_a_rough_front_in_many_variables_is_approached_before_a_second_round_of_probes():
    ends = np.random.default_rng(0).uniform(0.1, 0.9, (2, 60))

    def stairs(x):
        return np.sum(((np.floor(30 * x) + 0.5 - 0.3 * (30 * x % 1)) / 30 - ends) ** 2, axis=1)

    result = pareto_front(stairs, np.zeros(60), bounds=[(0, 1)] * 60, max_evals=120, seed=0)
    least, first = np.sum(np.diff(ends, axis=0) ** 2) / 2, stairs(np.zeros(60)).sum()
    assert values_of(result).sum(axis=1).min() - least < 0.15 * (first - least)


def test_a_function_that_always_fails():
    result = pareto_front(lambda x: [np.nan, 1], [1, 1], seed=0)
    assert (result.status.name, result.front, result.feasible) == ("FAILING", [], False)
    assert result.nfev == 40
    assert "NaN" in repr(result)


def test_a_curved_equality_is_followed_to_its_ends():
    def fun(x):
        return x, equality((x - 1) @ (x - 1) - 1)

    result = pareto_front(fun, [0.5, 0.5], bounds=SQUARE, max_evals=70, seed=4)
    assert values_of(result).min(axis=0).max() < 0.01
    assert lag(result, 1 - ARC) < 0.08
    assert max(fun(point.x)[1].max() for point in result.front) <= 0


def test_a_stray_on_a_bound_does_not_sway_the_balanced_point():
    result = pareto_front(lambda x: [x[0], 1 - x[0] ** 2 + x[1]], [0.5, 0.5], bounds=SQUARE, max_evals=45, seed=0)
    assert result.fun == pytest.approx([0.618, 0.618], abs=0.06)  # t = 1 - t^2


def test_a_design_is_listed_once_and_names_are_counted():
    result = pareto_front(lambda p: [p["n"], 1 / p["n"]], {"n": 2}, bounds={"n": Catalogue([1, 2, 3, 4])}, seed=0)
    assert [point.params["n"] for point in result.front] == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="each of the 2 objectives"):
        result.objective_names = ["n"]


def test_a_simulator_that_dies_is_no_settled_front():
    fun = Recorded(lambda x: arc(x) if len(fun.points) < 15 else np.nan)
    result = pareto_front(fun, [1, 1], bounds=[(0, 1.5)] * 2, **LOCAL)
    assert (result.status.name, result.feasible, result.success) == ("FAILING", True, False)
    assert result.nfev < 60


def test_conflicting_constraints_are_named():
    limits = {"low": lambda x: x[0] - 0.3, "free": lambda x: x[1] - 2, "high": lambda x: 0.6 - x[0]}
    result = pareto_front(lambda x: (x, {k: c(x) for k, c in limits.items()}), [0.9, 0.5], bounds=SQUARE, seed=0)
    assert (result.status.name, result.front, result.success) == ("INFEASIBLE", [], False)
    assert sorted(result.names) == ["high", "low"]
    assert "Conflicting" in repr(result)


def test_under_noise_the_chosen_point_is_truly_feasible():
    rng = np.random.default_rng(0)

    def noisy(x):
        return x + 0.003 * rng.standard_normal(2), 1 - x @ x + 0.01 * rng.standard_normal()

    result = pareto_front(noisy, [1, 1], bounds=[(0, 1.5)] * 2, max_evals=80, **LOCAL)
    assert result.feasible
    assert 1 <= result.x @ result.x < 1.4
    assert "noisy" in result.message
    assert lag(result, ARC) < 0.12


@pytest.mark.parametrize("settings", [{"workers": 4}, {"vectorized": True}])
def test_several_points_at_once(settings):
    fun = Recorded(lambda x: (x.copy(), 1 - np.sum(x * x, axis=-1)))
    result = pareto_front(fun, [1, 1], bounds=[(0, 1.5)] * 2, max_evals=90, **LOCAL, **settings)
    assert lag(result, ARC) < 0.1
    assert fun.distinct == len(fun.points)


def test_a_resumed_run_takes_the_same_path(tmp_path):
    whole, parts, arguments = Recorded(arc), Recorded(arc), {"bounds": [(0, 1.5)] * 3, "seed": 0}
    expected = pareto_front(whole, [0.5] * 3, max_evals=36, **arguments)
    for budget in (1, 4, 11, 23, 36):
        result = pareto_front(parts, [0.5] * 3, max_evals=budget, checkpoint=tmp_path / "run.json", **arguments)
    assert np.array_equal(values_of(result), values_of(expected))
    assert set(whole.in_order_of_first_visit) <= set(parts.in_order_of_first_visit)


def test_a_changed_function_voids_the_stored_front(tmp_path):
    arguments = {"bounds": [(0, 1.5)] * 2, "max_evals": 30, "checkpoint": tmp_path / "run.json", **LOCAL}
    pareto_front(arc, [1, 1], **arguments)
    result = pareto_front(lambda x: (x, {"ring": 1.2 - x @ x}), [1, 1], **arguments)
    assert min(point.x @ point.x for point in result.front) >= 1.2


@pytest.mark.parametrize(
    ("fun", "settings", "text"),
    [
        (lambda x: [1.0] * 5, {}, "at most 4 objectives"),
        (lambda x: 1.0, {}, "at least two"),
        (lambda x: ["a", "b"], {}, "real numbers"),
        (lambda x: np.ones((2, 2)), {}, "vector"),
        (FiniteSum(np.sum, 3), {}, "one objective"),
        (np.copy, {"method": "adszog"}, "one objective only"),
        (np.copy, {"options": {"q": 2}}, "one objective only"),
    ],
)
def test_bad_input(fun, settings, text):
    with pytest.raises((ValueError, TypeError), match=text):
        pareto_front(fun, [1, 1], **settings)


def test_a_count_that_changes_is_refused_and_nothing_is_lost():
    fun = Recorded(lambda x: x if len(fun.points) < 6 else [*x, 0])
    with pytest.raises(ValueError, match="it was 2, and is now 3") as caught:
        pareto_front(fun, [0.5, 0.5], bounds=SQUARE, seed=0)
    assert caught.value.result.nfev == 5
    assert caught.value.result.front
