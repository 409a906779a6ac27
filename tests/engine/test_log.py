"""The log holds every evaluation, in every front end and method, and says what it has not kept."""

import copy
import itertools
import json
import pickle
import time
import tracemalloc
from pathlib import Path

import nevergrad as ng
import numpy as np
import optuna
import pandas as pd
import pytest

import zo_nevergrad
from phases import bowl, drive
from support import Recorded, StrictBackend, to_host
from zo_plugins import (
    Catalogue,
    FiniteSum,
    IndexedConstraints,
    LogRange,
    Solver,
    ZOMinimaxSampler,
    minimize,
    pareto_front,
    set_constraints,
    study_result,
    trials_table,
)
from zo_plugins._backend import Backend
from zo_plugins._engine import log as log_module
from zo_plugins._engine.dispatch import Ticket, key_of
from zo_plugins._storage import decode, encode

BOX, START = [(0, 1)] * 3, [0.1] * 3


def frame(result, **settings):
    return pd.DataFrame(result.evaluations(**settings))


def points(table):
    return table.filter(like="params_").to_numpy()


def flaky(x):
    return (np.nan, bowl(x)[1]) if x[0] > 0.8 else bowl(x)


@pytest.mark.parametrize("method", ["auto", "surrogate", "dszog", "adszog"])
def test_it_has_every_evaluation_with_its_values(front_end, method):
    function, count = Recorded(flaky), 25 if method == "surrogate" else 260
    restarts = {"restarts": True} if front_end.__name__ == "through_minimize" else {}
    table = frame(front_end(function, START, BOX, count, method=method, **restarts))
    values, limits = map(np.array, zip(*map(flaky, function.points), strict=True))
    done = ~np.isnan(values)
    assert table.number.tolist() == list(range(count))
    assert np.array_equal(points(table), function.points)
    assert np.array_equal(table.value, values, equal_nan=True)
    assert np.array_equal(table.filter(like="constraints_")[done], limits[done])
    assert table.feasible.tolist() == (done & (limits.max(axis=1) <= 0)).tolist()
    assert table.state.tolist() == np.where(done, "COMPLETE", "FAIL").tolist()
    assert (table.seconds >= 0).all()


def test_its_columns_are_those_of_the_trials_table_and_a_studys_attributes_are_its_outputs():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        set_constraints(trial, {"cap": x - 0.5})
        trial.set_user_attr("file", f"run{trial.number}")
        return -x

    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0))
    study.optimize(objective, 5)
    result = study_result(study)
    study.optimize(objective, 1)
    log = result.evaluations()
    ours = minimize(lambda p: (-p["x"], {"cap": p["x"] - 0.5}, {"file": ""}), {"x": 0.5}, max_evals=5).evaluations()
    assert all(log[name] == column[:5] for name, column in trials_table(study).items())
    assert list(log) == list(ours)
    assert log["outputs_file"] == [f"run{i}" for i in range(5)]
    assert pickle.loads(pickle.dumps(result)).evaluations() == log


def test_it_shows_variables_as_the_function_gets_them():
    seen = []

    def design(p):
        seen.append(copy.deepcopy(p))
        return np.log(p["rate"]) ** 2 + p["n"] + p["taps"].sum() + (p["kind"] == "b")

    bounds = {"rate": LogRange(1e-3, 10), "n": Catalogue(range(5)), "kind": Catalogue(["a", "b"]), "taps": (0, 1)}
    log = minimize(design, {"rate": 0.1, "n": 3, "kind": "b", "taps": [1, 1]}, bounds=bounds, seed=0).evaluations()
    assert all(repr(log[f"params_{name}"]) == repr([p[name] for p in seen]) for name in ("rate", "n", "kind"))
    assert log["params_taps[1]"] == [p["taps"][1] for p in seen]


def test_nevergrad_names_its_variables_and_takes_outputs():
    space = ng.p.Instrumentation(
        ng.p.Array(shape=(2,)), kind=ng.p.Choice(["a", "b"]), n=ng.p.Scalar(1).set_integer_casting()
    )
    optimizer = zo_nevergrad.ZOMinimax(space, budget=9)
    first, second = optimizer.ask(), optimizer.ask()
    optimizer.tell(first, *(1.0, {"cap": -1.0}, {"file": "one"}))
    optimizer.tell(second, np.nan, outputs={"file": "two"})
    log = pickle.loads(pickle.dumps(optimizer)).result().evaluations()
    assert log["params_kind"] == [first.kwargs["kind"], second.kwargs["kind"]]
    assert (log["params_0[1]"][0], log["params_n"][0], log["outputs_file"]) == (0, 1, ["one", "two"])


OUTPUTS = {
    "file": Path("a/b"),
    "mesh": np.arange(3.0),
    "nested": {"n": np.int64(2), "text": "\x00é"},
    "model": object(),
}


def test_outputs_read_the_same_however_the_run_is_stored(tmp_path):
    solver = Solver(START, bounds=BOX, seed=0, checkpoint=tmp_path / "run")
    solver.tell(solver.ask(), *bowl(np.array(START)), OUTPUTS)
    solver.tell(solver.ask(), None, outputs={"file": "crash.txt"})
    drive(solver, 1)
    stored = [
        Solver(START, bounds=BOX, checkpoint=tmp_path / "run").result(),
        Solver.from_state_dict(json.loads(json.dumps(solver.state_dict(), allow_nan=False))).result(),
        pickle.loads(pickle.dumps(solver.result())),
        copy.deepcopy(solver.result()),
    ]
    for log in (result.evaluations() for result in [solver.result(), *stored]):
        assert log["outputs_file"] == [Path("a/b"), "crash.txt", None]
        assert (log["outputs_mesh"][0].tolist(), log["outputs_nested"][0]) == ([0, 1, 2], {"n": 2, "text": "\x00é"})
        assert log["outputs_model"][0] == "<not kept: object>"


@pytest.mark.parametrize(
    "settings", [{}, {"workers": 3}, {"vectorized": True}, {"vectorized": True, "method": "adszog"}]
)
def test_outputs_stay_with_their_points(settings):
    def function(x):
        return np.sum((x - 0.8) ** 2, axis=-1), None, {"first": x[..., 0], "tool": "v2"}

    table = frame(minimize(function, START, bounds=BOX, seed=0, max_evals=120, **settings))
    assert table.outputs_first.tolist() == table.params_x0.tolist()
    assert set(table.outputs_tool) == {"v2"}


def test_a_front_takes_outputs_and_three_objectives_are_none():
    result = pareto_front(lambda x: ([x[0], 1 - x[0]], None, {"y": 2 * x[0]}), [0.5], bounds=[(0, 1)], max_evals=9)
    table = frame(result)
    assert (2 * table.values_0).tolist() == table.outputs_y.tolist()
    assert all(table.values_1[point.evaluation] == point.fun[1] for point in result.front)
    assert len(pareto_front(lambda x: (x[0], 1 - x[0], 0.0), [0.5], max_evals=3).fun) == 3
    with pytest.raises(TypeError, match="With constraints"):  # these must not pass for outputs
        pareto_front(lambda x: (x[0], 1 - x[0], {"cap": x[0]}), [0.5], max_evals=3)
    with pytest.raises(TypeError, match="dict by name"):
        minimize(lambda x: (x[0], [0.0], "file"), [0.5])


def test_an_exception_and_a_callback_get_the_log_so_far():
    counts, calls = [], itertools.count()

    def function(x):
        return bowl(x) if next(calls) < 12 else 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        minimize(function, START, callback=lambda intermediate_result: counts.append(intermediate_result))
    assert len(frame(caught.value.result)) == 12
    assert [len(frame(result)) for result in counts] == [result.nfev for result in counts]


def test_many_constraints_get_columns_on_request_and_a_huge_vector_leaves_its_worst():
    for m, kept in ((500, True), (100_001, False)):
        limits = np.linspace(2, 3, m)
        result = minimize(lambda x: (-x[0], {"cap": x[0] - limits[::-1]}), [0.0], max_evals=5)  # noqa: B023
        table = frame(result)
        assert not table.filter(like="constraints_").shape[1]
        assert set(table.worst_constraint) == {f"cap[{m - 1}]"}
        assert table.worst_value.tolist() == (table.params_x0 - 2).tolist()
        assert frame(result, max_constraints=10**6).filter(like="constraints_").shape[1] == m * kept


def test_a_full_log_keeps_values_and_the_answer_and_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(log_module, "_ROOM", 1000)
    result = minimize(lambda x: (x @ x, {"floor": 1 - x[0]}), np.full(101, 2.0), max_evals=300, seed=0)
    table = frame(result)
    assert table.value.notna().all() and table.worst_value.notna().all()
    assert table.constraints_floor[:5].notna().all() and table.constraints_floor[20:].isna().all()
    assert table.params_x0.isna().any()
    assert np.array_equal(points(table[table.value == result.fun])[0], result.x)


@pytest.mark.parametrize("backend", [Backend, StrictBackend])
def test_the_fast_loop_logs_every_value_and_some_points(backend):
    def function(x):
        values = np.sum((to_host(x) - 0.8) ** 2, axis=1)
        calls.append(to_host(x).copy())
        return np.where(np.arange(len(values)) == 3, np.nan, values), x[:, 0] + x[:, 1] - 1

    calls = []
    result = minimize(function, START, bounds=BOX, method="adszog", vectorized=True, max_evals=400, backend=backend())
    table, x = frame(result), np.concatenate(calls)
    done, kept = (table.state == "COMPLETE").to_numpy(), table.params_x0.notna().to_numpy()
    assert (len(table), np.sum(~done)) == (result.nfev, result.nfail) == (len(x), result.nfail)
    assert np.allclose(table.value[done], np.sum((x[done] - 0.8) ** 2, axis=1))
    assert np.allclose(table.worst_value[done], x[done, 0] + x[done, 1] - 1)
    assert np.array_equal(points(table)[kept], x[kept])
    assert 0.2 < kept.mean() < 0.7
    assert kept[table.value == result.fun].all()


def test_it_tells_unchecked_and_sampled_values_from_feasible_ones():
    rows = IndexedConstraints(lambda x, idx: x[0] - 1 - idx, 5000)
    result = minimize(lambda x: -x[0], [0.0], constraints=rows, bounds=[(0, 5)], seed=0)
    table = frame(result)
    assert table.feasible.isna().any()
    assert table[table.feasible == True].value.min() == result.fun  # noqa: E712
    loss = FiniteSum(lambda x, idx: (x[0] - idx / 1000) ** 2, 1000)
    assert set(frame(minimize(loss, [0.0], method="adszog", max_evals=30)).state) == {"SAMPLED", "COMPLETE"}


def test_memory_stays_bounded_and_nothing_is_lost_on_the_way_to_the_disk(monkeypatch):
    monkeypatch.setattr(log_module, "_IN_MEMORY", 50_000)
    solver, held = Solver([0.0], seed=0), []
    tracemalloc.start()
    for first in (0, 400):
        for i in range(first, first + 400):
            solver.tell([i], float(i), np.full(2000, -1.0 - i))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 0.2 * 400 * 2000 * 8
    assert solver.result().evaluations(max_constraints=2000)["constraints_c[1999]"] == [-1.0 - i for i in range(800)]


def test_a_requests_key_covers_its_scenario_and_its_replication():
    x = np.ones(2)
    tickets = [Ticket(x, 0, 0, scenario, replication) for scenario in (None, 0, 1) for replication in (None, 0, 1)]
    assert len({ticket.key for ticket in tickets}) == 9
    assert tickets[0].key == key_of(x)
    assert [decode(encode(ticket, Backend()), Backend()).key for ticket in tickets] == [t.key for t in tickets]


@pytest.mark.parametrize("settings", [{}, {"workers": 2}, {"vectorized": True, "method": "adszog"}])
def test_no_evaluation_begins_after_max_time(settings, monkeypatch):
    clock, real = [0.0], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + clock[0])

    def slow(x):
        clock[0] += 100
        return np.sum((x - 0.8) ** 2, axis=-1)

    function = Recorded(slow)
    result = minimize(function, np.zeros(30), max_time=750, seed=0, **settings)
    assert 8 <= len(function.points) <= 8 + 2 * ("workers" in settings)
    assert (result.status.name, "max_time" in result.message, len(frame(result))) == ("BUDGET", True, result.nfev)


def test_max_time_leaves_the_first_evaluation_and_its_check():
    rows = IndexedConstraints(lambda x, idx: x[0] - 1 - idx, 5000)
    result = minimize(lambda x: -x[0], [0.0], constraints=rows, max_time=1e-9)
    assert (result.nfev, result.feasible) == (1, True)
    for bad in (0, -1, np.nan, "1", True):
        with pytest.raises(ValueError, match="max_time"):
            minimize(pytest.fail, [0.0], max_time=bad)
