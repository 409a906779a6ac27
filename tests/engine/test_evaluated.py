"""`evaluated=`: a table of earlier runs, as people really keep one."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import NonlinearConstraint

from phases import bowl, drive
from support import Recorded
from zo_plugins import Catalogue, LogRange, Solver, minimize, pareto_front

CALL = {"x0": [0.1] * 3, "bounds": [(0, 1)] * 3, "seed": 0}


def earlier(count=14):
    return pd.DataFrame(minimize(bowl, max_evals=count, **CALL).evaluations())


def by_hand(x):
    values, limits = map(np.array, zip(*map(bowl, x), strict=True))
    columns = {f"params_x{i}": x[:, i] for i in range(3)} | {f"constraints_c[{i}]": limits[:, i] for i in range(3)}
    return pd.DataFrame(columns | {"value": values})


FORMS = {
    "a frame": lambda table: table,
    "columns": lambda table: table.to_dict("list"),
    "columns by index": lambda table: table.to_dict(),
    "records": lambda table: table.to_dict("records"),
    "text": lambda table: csv.DictReader(io.StringIO(table.to_csv())),
    "another order, and more": lambda table: table.iloc[::-1, ::-1].assign(note="ok", constraints_other=5.0),
    "other spellings": lambda table: table.rename(columns=lambda name: f" {name.upper().replace('PARAMS_', '')} "),
    "empty rows": lambda table: table.reindex([-1, *table.index, 99]),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_search_goes_on_from_it_and_pays_for_no_row_again(form):
    table, function = earlier(), Recorded(bowl)
    result = minimize(function, evaluated=FORMS[form](table), **CALL)
    assert (result.success, result.fun) == (True, pytest.approx(0.18))
    assert result.nfev == len(function.points) < minimize(bowl, **CALL).nfev
    assert not set(map(tuple, function.points)) & set(map(tuple, table.filter(like="params_").to_numpy()))
    assert len(result.evaluations()["number"]) == 14 + result.nfev


@pytest.mark.parametrize("method", ["auto", "surrogate", "adszog"])
def test_a_row_can_be_the_answer_but_not_a_failed_one_or_one_outside_the_bounds(method):
    table = by_hand(np.array([[0.5, 0.5, 0.8], [0.2, 0.2, 0.2], [0.3, 0.3, 0.3], [0.4, 0.4, 0.4], [0.1, -0.5, 0.1]]))
    table.loc[1:, "value"] = [np.nan, -5, -6, -7]
    table.loc[3, "constraints_c[1]"] = np.nan  # not observed
    result = minimize(bowl, evaluated=table.assign(state=["", "", "FAIL", "", ""]), max_evals=3, method=method, **CALL)
    assert (result.x.tolist(), result.feasible, result.nfail) == ([0.5, 0.5, 0.8], True, 0)
    log = result.evaluations()
    assert (log["feasible"][:5], log["params_x1"][4]) == ([True, False, False, None, True], -0.5)


def test_a_model_learns_from_it():
    def first_value(**settings):
        function = Recorded(bowl)
        minimize(function, method="surrogate", max_evals=3, **CALL, **settings)
        return min(bowl(x)[0] + 10 * max(bowl(x)[1].max(), 0) for x in function.points)

    table = by_hand(np.random.default_rng(0).random((40, 3)))
    assert first_value(evaluated=table) < 0.22 < first_value()


def test_a_missing_column_is_named():
    for name in ("params_x1", "value"):
        with pytest.raises(ValueError, match=f"lacks the column '{name}'"):
            minimize(pytest.fail, evaluated=earlier().drop(columns=name), **CALL)
    with pytest.raises(ValueError, match=r"lacks the column 'constraints_c\[0\]'") as caught:
        minimize(bowl, evaluated=by_hand(np.full((1, 3), 0.8)).drop(columns="constraints_c[0]"), **CALL)
    assert caught.value.result.nfev == 1
    assert not caught.value.result.feasible


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("runs.csv", "read_csv"),
        ([[0.1, 0.2, 0.3]], "a dict for each run"),
        ({"x0": [0.1], "x1": [0.1], "x2": [0.1, 0.2], "value": [1]}, "differ in length"),
        ({"x0": [0.1], "x1": ["0,5"], "x2": [0.1], "value": [1]}, "'0,5' in row 0 of its column 'x1'"),
        ({"x0": [0.1], "x1": [None], "x2": [0.1], "value": [1]}, "'x1' is blank"),
        ({"x0": [0.1], "x1": [0], "x2": [0], "value": [1], "constraints_ok": [True]}, "not a boolean"),
        ({"X0": [0.1], " x0": [0.2], "x1": [0], "x2": [0], "value": [1]}, "both"),
    ],
)
def test_a_bad_table_is_refused_before_any_evaluation(table, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        minimize(pytest.fail, evaluated=table, **CALL)


def test_a_resumed_call_adds_only_the_new_rows(tmp_path):
    table = earlier()
    for rows in (10, 10, 14):
        log = minimize(bowl, evaluated=table[:rows], checkpoint=tmp_path / "run", max_evals=2, **CALL).evaluations()
        assert [log["params_x0"][i] for i, took in enumerate(log["seconds"]) if took in set(table.seconds)] == list(
            table.params_x0[:rows]
        )
    again = minimize(bowl, evaluated=log, checkpoint=tmp_path / "run", max_evals=2, **CALL).evaluations()
    assert len(again["number"]) == len(log["number"]) + 1  # the check of the answer


def test_rows_from_before_a_change_do_not_count(tmp_path):
    minimize(lambda x: (bowl(x)[0] - 5, bowl(x)[1]), checkpoint=tmp_path / "run", **CALL)
    table = minimize(bowl, checkpoint=tmp_path / "run", **CALL).evaluations()
    assert minimize(bowl, evaluated=table, max_evals=1, **CALL).fun == pytest.approx(0.18)


def test_names_catalogues_rules_and_two_sided_limits_come_back_through_a_file(tmp_path):
    def design(p):
        return np.log(p["rate"]) ** 2 + (p["n"] - 2) ** 2 + (p["kind"] is None) - p["taps"].sum()

    call = {
        "x0": {"rate": 0.1, "n": 4, "kind": None, "taps": [0, 0]},
        "bounds": {
            "rate": LogRange(1e-3, 10),
            "n": Catalogue(range(5)),
            "kind": Catalogue([None, "B"]),
            "taps": (0, 1),
        },
        "constraints": NonlinearConstraint(lambda p: p["taps"], -1, 0.7),
        "known_constraints": lambda p: p["rate"] - 0.5,
        "seed": 0,
    }
    first = minimize(design, **call)
    pd.DataFrame(first.evaluations()).to_csv(tmp_path / "runs.csv")
    table = pd.read_csv(tmp_path / "runs.csv", float_precision="round_trip")
    assert minimize(design, evaluated=table, max_evals=1, **call).fun == pytest.approx(first.fun, abs=1e-9)
    tighter = minimize(design, evaluated=table, max_evals=1, **call | {"known_constraints": lambda p: p["rate"] - 0.2})
    assert tighter.params["rate"] <= 0.2


def test_a_table_with_only_the_worst_value_guides_and_proves_nothing():
    def evaluate(x, limit=1.0):
        return bowl(x)[0], x[0] + x[1] - np.linspace(limit, 2, 300)

    first = minimize(evaluate, **CALL)
    result = minimize(lambda x: evaluate(x, 0.9), evaluated=first.evaluations(), max_evals=1, **CALL)
    assert not result.feasible or evaluate(result.x, 0.9)[1].max() <= 0
    assert minimize(evaluate, evaluated=first.evaluations(), max_evals=1, **CALL).fun == pytest.approx(0.18)
    whole = Solver(evaluated=first.evaluations(max_constraints=300), **CALL).result()
    assert (whole.fun, whole.feasible, whole.nfev) == (first.fun, True, 0)


def test_a_solver_takes_it():
    solver = Solver(evaluated=earlier(), **CALL)
    solver = Solver.from_state_dict(solver.state_dict())
    drive(solver, 15)
    assert solver.result().fun == pytest.approx(0.18)


@pytest.mark.parametrize("most", [200, 0])
def test_a_front_takes_it(most):
    def arc(x):
        return x, {"ring": 1 - x @ x}

    call = {"x0": [1, 1], "bounds": [(0, 1.5)] * 2, "seed": 0, "method": "proxlinear"}
    first = pareto_front(arc, max_evals=70, **call)
    result = pareto_front(arc, evaluated=first.evaluations(max_constraints=most), max_evals=30, **call)
    assert result.nfev == 30
    assert len(result.front) >= (len(first.front) if most else 2)
    assert all(point.x @ point.x >= 1 for point in result.front)


@pytest.mark.parametrize("budget", [4, 200])
def test_a_row_that_the_function_contradicts_is_not_the_answer(budget):
    result = minimize(lambda x: (bowl(x)[0], bowl(x)[1] + 5), evaluated=earlier(), max_evals=budget, **CALL)
    assert not result.feasible


@pytest.mark.parametrize(("column", "cells"), [("params_height", [1, 2] * 7), ("state", "Ohio")])
def test_a_column_that_may_change_the_meaning_is_named(column, cells):
    with pytest.raises(ValueError, match=f"{column}"):
        Solver(evaluated=earlier().assign(**{column: cells}), **CALL)


def test_a_tables_own_signs_of_failure_count():
    table = earlier()
    assert not Solver(evaluated=table.assign(state="Timeout"), **CALL).result().feasible
    lacking = table[~table.feasible.astype(bool) & (table.worst_constraint == "c[0]")].drop(columns="constraints_c[0]")
    assert len(lacking) and not Solver(evaluated=lacking, **CALL).result().feasible


def test_the_users_own_epoch_is_an_extra_column():
    table = by_hand(np.array([[0.4, 0.4, 0.8], [0.1] * 3])).assign(epoch=[12, 35])
    assert Solver(evaluated=table, **CALL).result().x.tolist() == [0.4, 0.4, 0.8]


def test_a_log_with_a_spreadsheets_digits_is_not_added_again(tmp_path):
    table = pd.DataFrame(minimize(bowl, max_evals=14, checkpoint=tmp_path / "run", **CALL).evaluations())
    table = pd.read_csv(io.StringIO(table.to_csv(float_format="%.15g")))
    assert len(Solver(evaluated=table, checkpoint=tmp_path / "run", **CALL).result().evaluations()["number"]) == 14
