"""The checkpoint as a file: writers, modes, links and kills."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import sqlite3

import pytest

from phases import PHASES, bowl, drive
from support import checkpoint_data

SMOOTH = PHASES["smooth"]


def test_a_second_solver_is_refused_before_it_pays_for_an_evaluation(tmp_path):
    one, two = (SMOOTH.solver(checkpoint=tmp_path / "run") for _ in range(2))
    x = two.ask()
    drive(one, 20)
    for writing in (two.ask, lambda: two.tell(x, *bowl(x))):
        with pytest.raises(OSError, match="in use by another solver"):
            writing()
    drive(one, 1)
    assert (SMOOTH.solver(checkpoint=tmp_path / "run").result().nfev, two.result().nfev) == (21, 1)


def test_minimize_keeps_writers_out_and_lets_readers_in(tmp_path, monkeypatch):
    monkeypatch.setattr("zo_plugins._storage.checkpoint._PATIENCE", 0.01)
    seen = []

    def function(x):
        with pytest.raises(OSError, match="in use by another solver"):
            SMOOTH.minimize(pytest.fail, checkpoint=tmp_path / "run")
        seen.append(SMOOTH.solver(checkpoint=tmp_path / "run").result().nfev)
        return bowl(x)

    SMOOTH.minimize(function, checkpoint=tmp_path / "run", max_evals=5)
    assert seen == list(range(5))


def test_the_mode_and_a_link_stay_and_one_file_holds_it_all(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    SMOOTH.minimize(checkpoint=real, max_evals=3)
    real.chmod(0o664)
    link.symlink_to(real)
    solver = SMOOTH.solver(checkpoint=link)
    drive(solver, 4)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, sorted(os.listdir(tmp_path))) == (
        True,
        0o664,
        ["link", "real"],
    )
    assert SMOOTH.solver(checkpoint=shutil.copy(real, tmp_path / "copy")).result().nfev == 7


def test_a_file_that_is_deleted_is_written_whole_again_and_a_result_does_not_need_it(tmp_path):
    solver = SMOOTH.solver(checkpoint=tmp_path / "run")
    drive(solver, 9)
    (tmp_path / "run").unlink()
    drive(solver, 1)
    result = SMOOTH.solver(checkpoint=tmp_path / "run").result()
    (tmp_path / "run").unlink()
    assert result.evaluations()["number"] == list(range(10))


@pytest.mark.parametrize("name", ["noise", "kinks", "lattice", "surrogate", "adszog"])
def test_the_pieces_add_up_to_the_state_and_none_is_left_over(name, tmp_path):
    def pieces(path):
        with contextlib.closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT count(*) FROM state").fetchone()[0]

    solver = PHASES[name].solver(checkpoint=tmp_path / "run")
    drive(solver, 80, PHASES[name].evaluate)
    assert checkpoint_data(tmp_path / "run") == solver.state_dict()
    before = pieces(tmp_path / "run")
    solver._session._checkpoint._pieces = None  # the next write begins anew
    solver._session.write_checkpoint()
    assert pieces(tmp_path / "run") == before


def _run_until_killed(path, calls):
    def function(x):
        calls.value += 1
        return bowl(x)

    SMOOTH.minimize(function, checkpoint=path, restarts=True, max_evals=10**6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_moment_loses_at_most_the_evaluation_under_way(tmp_path):
    context, logged = multiprocessing.get_context("fork"), 0
    for count in (1, 3, 10, 11, 25, 40):
        calls = context.RawValue("i", 0)
        process = context.Process(target=_run_until_killed, args=(tmp_path / "run", calls))
        process.start()
        while calls.value < count and process.is_alive():
            process.join(1e-3)
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        before, logged = logged, len(SMOOTH.solver(checkpoint=tmp_path / "run").result().evaluations()["number"])
        assert calls.value - 1 <= logged - before <= calls.value
