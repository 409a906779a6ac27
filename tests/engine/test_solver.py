"""The ask/tell loop, its state, checkpoints and executors."""

import copy
import json
import os
import pickle
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import problems
from phases import bowl, drive
from support import Recorded
from zo_plugins import IndexedConstraints, Solver, minimize

BOX = [(0, 1)] * 3


def test_only_five_names_are_public():
    assert {name for name in dir(Solver) if name[0] != "_"} == {
        "ask",
        "tell",
        "result",
        "state_dict",
        "from_state_dict",
    }


@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), workers=st.integers(1, 20), lost=st.sampled_from([0, 0.3]))
def test_results_may_come_late_out_of_order_or_never(seed, workers, lost):
    rng, solver, waiting, asked = np.random.default_rng(seed), Solver([0.1] * 3, bounds=BOX, seed=seed), [], set()
    for count in range(1, 301):
        waiting.append(solver.ask())
        asked.add(waiting[-1].tobytes())
        assert len(asked) == count
        if len(waiting) >= workers:
            x = waiting.pop(rng.integers(workers))
            if rng.random() >= lost:
                solver.tell(x, *bowl(x))
    assert solver.result().fun == pytest.approx(0.18, abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "adszog"])
def test_there_is_always_a_new_point(method):
    solver = Solver([0.1] * 3, bounds=BOX, method=method, seed=0)
    drive(solver, 4)
    assert len({solver.ask().tobytes() for _ in range(400)}) == 400


@pytest.mark.slow
@settings(max_examples=15)
@given(split=st.integers(0, 150), method=st.sampled_from(["auto", "auto", "dszog", "adszog"]), whole=st.booleans())
def test_a_restored_solver_continues_exactly(split, method, whole):
    solver = Solver([0, 0.1, 0.1], bounds=[(0, 5), *BOX[1:]], integrality=[whole, 0, 0], method=method, seed=3)
    drive(solver, split)
    pending = solver.ask()
    copies = [
        Solver.from_state_dict(json.loads(json.dumps(solver.state_dict(), allow_nan=False))),
        pickle.loads(pickle.dumps(solver)),
    ]
    paths = []
    for each in (solver, *copies, copy.deepcopy(solver)):
        each.tell(pending, *bowl(pending))
        paths.append(drive(each, 30).tolist())
    assert paths[0] == paths[1] == paths[2]


def test_a_replay_that_goes_another_way_carries_on():
    solver = Solver([0.1] * 3, bounds=BOX, seed=0)
    drive(solver, 7)
    state = solver.state_dict()
    state["state"]["settings"]["seed"] = 1  # as if a later release drew other probes
    restored = Solver.from_state_dict(state)
    drive(restored, 60)
    assert (restored.result().nfev, restored.result().fun) == (67, pytest.approx(0.18))


def test_the_probes_that_spare_workers_took_ahead_are_not_asked_for_again():
    """Else an iteration would take the workers two turns: one for its probes, and one for its step."""
    solver, turns = Solver(np.full(6, 0.9), bounds=[(-1, 1)] * 6, seed=0), 12
    for _ in range(turns):
        for x in [solver.ask() for _ in range(8)]:
            solver.tell(x, 1e4 + np.arange(1, 7) @ x**2)
    assert solver.result().nit > turns / 2


def test_the_search_starts_from_the_best_point_told():
    solver = Solver([0.1] * 3, bounds=BOX, seed=0)
    for x in ([0.2] * 3, [0.45, 0.45, 0.7], [0.9] * 3):
        solver.tell(x, *bowl(np.array(x)))
    assert solver.ask() == pytest.approx([0.45, 0.45, 0.7], abs=1e-5)


def test_a_refused_tell_changes_nothing():
    solver = Solver([0.1] * 3, bounds=BOX, seed=0)
    drive(solver, 3)
    x, before = solver.ask(), solver.state_dict()
    for arguments in ((x[:2], 1.0), (x * np.nan, 1.0), (x, [1, 2]), (x, 1.0, [0.0]), (x, 1.0)):
        with pytest.raises(ValueError, match=r"shape|finite|changed|none were told"):
            solver.tell(*arguments)
    assert solver.state_dict() == before


@pytest.mark.parametrize("indexed", [False, True])
def test_minimize_resumes_from_its_checkpoint(tmp_path, indexed):
    problem, objective = problems.planted(4, 3000)
    rows = IndexedConstraints(problem.rows, 3000) if indexed else problem.rows
    arguments = {"x0": problem.start, "constraints": rows, "bounds": problem.bounds, "seed": 0}
    unbroken, resumed = Recorded(objective), Recorded(objective)
    expected = minimize(unbroken, **arguments)

    def interrupted(x):
        if len(resumed.points) == 23:
            raise KeyboardInterrupt
        return resumed(x)

    with pytest.raises(KeyboardInterrupt):
        minimize(interrupted, checkpoint=tmp_path / "run", **arguments)
    for _ in range(2):  # the second call finds the run finished
        assert minimize(resumed, checkpoint=tmp_path / "run", **arguments).x.tolist() == expected.x.tolist()
    assert resumed.in_order_of_first_visit == unbroken.in_order_of_first_visit
    assert len(resumed.points) == len(unbroken.points) + 3  # the answer twice, and the start of the finished run
    assert os.listdir(tmp_path) == ["run"]


def test_solver_resumes_from_its_checkpoint(tmp_path):
    first, second = (drive(Solver([0.1] * 3, bounds=BOX, seed=0, checkpoint=tmp_path / "run"), 9) for _ in range(2))
    assert np.array_equal(np.r_[first, second], drive(Solver([0.1] * 3, bounds=BOX, seed=0), 18))


@pytest.mark.parametrize("restarts", [5, None, np.True_])
def test_a_checkpoint_opens_whatever_stood_for_a_boolean(tmp_path, restarts):
    for budget in (5, 9):
        assert (
            minimize(bowl, [0.1] * 3, checkpoint=tmp_path / "run", max_evals=budget, restarts=restarts).nfev == budget
        )


def test_a_foreign_checkpoint_is_never_overwritten(tmp_path):
    path = tmp_path / "run"
    minimize(bowl, [0.1] * 3, checkpoint=path, max_evals=5)
    for content, cause in (
        (path.read_bytes(), "other variables"),
        (path.read_bytes()[:5000], "damaged"),
        (b"my notes", "damaged"),
        (b'{"format": 99}', "newer"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            minimize(np.sum, [0.1] * 2, checkpoint=path)
        assert path.read_bytes() == content


def tangents(x, idx):
    return x[0] * np.cos(idx) + x[1] * np.sin(idx) - 1


def off_centre(x):
    return np.sum((x - 2) ** 2)


def solve_circle(executor, **settings):
    rows = IndexedConstraints(tangents, 50_000)
    return minimize(off_centre, [0, 0], constraints=rows, bounds=[(-3, 3)] * 2, executor=executor, seed=0, **settings)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_executors_give_the_sequential_answer(pool):
    with pool(2) as executor:
        assert solve_circle(executor).x == pytest.approx(solve_circle(None).x, abs=1e-6)


@pytest.mark.slow
def test_dask_with_a_worker_killed_mid_run():
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        victims = [next(iter(client.run(os.getpid).values()))]

        def kill(intermediate_result):
            if intermediate_result.nit == 2:
                client.submit(time.sleep, 0.1)
                os.kill(victims.pop(), signal.SIGKILL)

        result = solve_circle(client.get_executor(), callback=kill)
    assert not victims
    assert result.success
    assert result.x == pytest.approx([0.5**0.5] * 2, abs=1e-3)
