"""Named variables, log ranges, catalogues, and the discrete search, against HiGHS and enumeration."""

import json
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint

import discrete_problems as discrete
from support import StrictBackend
from zo_plugins import Catalogue, LogRange, Solver, minimize
from zo_plugins._problem.start import read_start

BOUNDS = {
    "width": LogRange(1e-6, 2e-4),
    "c": Catalogue(discrete.E24),
    "n": Catalogue(range(1, 9)),
    "metal": Catalogue(["tin", "gold", None]),
    "taps": (-1, 1),
}
START = {"width": 2e-5, "c": 1e-9, "n": 3, "metal": "tin", "taps": [0.0, 0.0]}


def design(p):
    assert (type(p["n"]), p["c"] in discrete.E24, p["taps"].shape) == (int, True, (2,))
    misses = np.log(p["width"] / 7e-5), np.log(p["c"] / 4.6e-9), p["n"] - 6.2, *(p["taps"] - 0.5)
    return np.sum(np.square(misses)) + (p["metal"] != "gold"), {"narrow": p["width"] - 5e-5}


def test_functions_and_results_have_names_and_real_values():
    seen = []
    result = minimize(design, START, bounds=BOUNDS, seed=0, callback=seen.append)
    found = pickle.loads(pickle.dumps(result)).params
    assert (found["width"], found["c"], found["n"], found["metal"]) == (pytest.approx(5e-5), 4.7e-9, 6, "gold")
    assert (design(found)[0], result.x[3], result.shortlist()[0]["params"]["metal"]) == (result.fun, "gold", "gold")
    assert "width=5e-05, c=4.7e-09, n=6, metal='gold'" in str(result)
    assert seen[0].keys() == START.keys()


def test_an_empty_array_does_not_make_the_next_variable_an_integer():
    result = minimize(lambda p: (p["b"] - 0.3) ** 2, {"a": np.zeros(0), "b": 0.5})
    assert result.params["b"] == pytest.approx(0.3, abs=1e-4)


def test_in_a_list_of_bounds_and_vectorized():
    def f(x):
        return np.log(x[:, 0] / 30) ** 2 + (x[:, 1] - 4) ** 2

    result = minimize(f, [1, 0], bounds=[LogRange(1e-3, 1e3), Catalogue([0, 2.5, 7, 4.5])], vectorized=True, seed=0)
    assert result.x == pytest.approx([30, 4.5], rel=1e-4)
    named = minimize(
        lambda p: f(np.c_[p["a"], p["b"]]), {"a": 1, "b": 0}, bounds={"a": (1, 99), "b": None}, vectorized=True
    )
    assert named.params == pytest.approx({"a": 30, "b": 4}, rel=1e-3)


def test_a_linear_constraint_takes_the_values_in_order():
    cap = LinearConstraint([[1, 2]], -np.inf, 10)
    bounds = {"a": LogRange(0.1, 100), "b": (0, 9)}
    result = minimize(
        lambda p: -p["a"] * p["b"], {"a": 1, "b": 1}, bounds=bounds, constraints=cap, integrality={"b": True}
    )
    assert result.fun == pytest.approx(-12)


def test_a_solver_asks_and_is_told_by_name():
    solver = Solver(START, bounds=BOUNDS, seed=0)
    for count in range(20):
        point = solver.ask()
        solver.tell(dict(reversed(point.items())), *design(point))
        solver = Solver.from_state_dict(json.loads(json.dumps(solver.state_dict()))) if count == 9 else solver
    assert (solver.result().nfev, solver.result().params.keys()) == (20, START.keys())
    solver.tell(point | {"c": 1.05e-9}, -1.0, design(point)[1])  # no part has that value
    assert (solver.result().evaluations()["params_c"][-1], solver.result().fun > 0) == (1.05e-9, True)
    with pytest.raises(ValueError, match="lacks \\['n'\\]"):
        solver.tell({name: value for name, value in START.items() if name != "n"}, 1.0)


def test_a_catalogue_of_objects():
    bounds = {"shape": Catalogue([(64,), (64, 64), abs])}
    solver = Solver({"shape": (64, 64)}, bounds=bounds, seed=0)
    with pytest.raises(ValueError, match="pass `bounds` again"):
        Solver.from_state_dict(solver.state_dict())
    for copy in (Solver.from_state_dict(solver.state_dict(), bounds=bounds), pickle.loads(pickle.dumps(solver))):
        assert copy.ask() == {"shape": (64, 64)}
    assert minimize(lambda p: float(p["shape"] is not abs), {"shape": (64,)}, bounds=bounds).params["shape"] is abs


def test_a_checkpoint_follows_a_longer_catalogue_and_refuses_other_names(tmp_path):
    def run(name, parts):
        return minimize(
            lambda p: (p[name] - 4) ** 2, {name: 1}, bounds={name: Catalogue(parts)}, checkpoint=tmp_path / "f"
        )

    assert (run("a", [1, 2, 9]).fun, run("a", [1, 2, 4.5, 9]).fun) == (4, 0.25)
    with pytest.raises(ValueError, match="other variables"):
        run("b", [1, 2, 9])


@given(st.lists(st.floats(1e-12, 1e6) | st.integers(-50, 50), min_size=1, max_size=9), st.floats(-1, 2))
def test_every_point_is_in_the_catalogue_and_steps_visit_it_in_order(parts, share):
    parts = sorted({float(f"{part:.6g}") for part in parts})
    space, start, _ = read_start([parts[0]], [Catalogue(parts)], None)
    assert space.values(space.lower + share * (space.upper - space.lower))[0] in parts
    assert [space.values(space.shifted(start, k))[0] for k in range(len(parts))] == parts


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Catalogue([]), "empty"),
        (lambda: Catalogue([1, np.nan]), "finite"),
        (lambda: Catalogue("abc"), "list of values"),
        (lambda: LogRange(0, 1), "above 0"),
        (lambda: LogRange(2, 1), "not below 2"),
        (lambda: Solver({"a": 1}, bounds={"b": (0, 1)}), r"lacks \['a'\] and the start lacks \['b'\]"),
        (lambda: Solver({"a": 1}, bounds=[(0, 1)]), "bounds must be a dict"),
        (lambda: Solver([1], bounds={"a": (0, 1)}), "x0 must be a dict"),
        (lambda: Solver({"a": "z"}, bounds={"a": Catalogue(["x"])}), "'z' for variable 'a'"),
        (lambda: Solver({"a": 1}, bounds={"a": (2, 0)}), "variable 'a' are crossed"),
        (lambda: Solver({"a": 1}, bounds={"a": [1, 2, 3]}), "a LogRange or a Catalogue"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        partial(discrete.knapsack, limits=2),
        discrete.assignment,
        discrete.assignment_by_choice,
        partial(discrete.best_subset, n=4, k=2),
        partial(discrete.best_subset, n=4, k=2, product=True),
    ],
)
@pytest.mark.filterwarnings("ignore:The start breaks")
def test_choices_that_take_several_moves_at_once(build, known):
    problem = build(int(known))
    assert problem.is_solved_by(problem.solve(known, seed=int(known)))


def test_a_filter_from_standard_parts():
    result = discrete.e24_filter(2).solve(seed=0, max_evals=300)
    assert result.feasible
    assert result.fun < 1.03 * 15.967e-9  # the optimum with capacitors of any value


def test_the_discrete_search_on_a_device():
    problem = discrete.knapsack(0)
    assert problem.is_solved_by(problem.solve(backend=StrictBackend()))
    result = minimize(
        lambda x: (x[0] + 2 * x[1], 40 - x[0] * x[1]),
        [20, 20],
        bounds=[Catalogue(range(30)), (0, 30)],
        backend=StrictBackend(),
    )
    assert result.fun == pytest.approx(9 + 80 / 9)
