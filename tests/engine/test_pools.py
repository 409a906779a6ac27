"""Workers that die, hang, queue or come late: real processes, and a Dask cluster of them."""

import ctypes
import logging
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

from zo_plugins import IndexedConstraints, Scenarios, minimize

SETTINGS = {"bounds": [(0, 3)] * 2, "seed": 0}
START = [2.0, 2.0]


def test_an_abort_and_a_hang_in_native_code_each_cost_one_evaluation(tmp_path):
    def simulate(x, case):
        with open(tmp_path / "calls", "a") as calls:
            print(os.getpid(), file=calls)
            number = len((tmp_path / "calls").read_text().split())
        if number == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 6:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            ctypes.PyDLL(None).sleep(100)  # it keeps the interpreter's lock
        return np.sum((x - 1) ** 2), case - x[0]

    result = minimize(Scenarios(simulate, [1.5]), START, workers=1, processes=True, timeout=0.3, **SETTINGS)
    causes = [cause for cause in result.evaluations()["cause"] if cause]
    assert {"its process died", "it timed out after 0.3 s"} <= set(causes)
    assert result.feasible and result.fun == pytest.approx(0.25, abs=1e-4)
    processes = set((tmp_path / "calls").read_text().split())
    assert len(processes) == 3 and not any(os.path.exists(f"/proc/{pid}") for pid in processes)


def set_target(value):
    global target
    target = value


def dies_at_the_start(x):
    return os._exit(1) if (x == START).all() else np.sum((x - target) ** 2)


def floors(x, idx):
    return 1.5 - x[0] - idx


def test_a_broken_pool_is_replaced_with_its_initializer():
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork"), set_target, (1.0,)) as pool:
        limits = IndexedConstraints(floors, 10_000)
        result = minimize(dies_at_the_start, START, constraints=limits, executor=pool, **SETTINGS)
    assert (result.nfail, result.fun) == (1, pytest.approx(0.25, abs=1e-4))
    assert "its process died" in result.message


def test_functions_that_cannot_travel_are_refused():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to another process"):
        minimize(lambda x: lock.locked(), START, processes=True)


@pytest.mark.slow
def test_a_dask_cluster_that_starts_late_is_busy_and_loses_a_worker(tmp_path):
    def simulate(x):
        began = time.time()
        time.sleep(0.03)
        if len(list(tmp_path.iterdir())) >= 12 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / f"{began} {time.time()}").touch()
        return np.sum((x - 1) ** 2)

    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=0, threads_per_worker=2, **where) as cluster, Client(cluster) as client:
        threading.Timer(0.2, cluster.scale, [2]).start()
        result = minimize(simulate, np.zeros(6), executor=client.get_executor(), max_evals=60, seed=0)
        assert (result.nfail, result.fun) == (0, pytest.approx(0, abs=1e-6))
        (tmp_path / "killed").unlink()
        spans = np.array([path.name.split() for path in tmp_path.iterdir()], float)
        assert max(((spans[:, 0] <= start) & (start < spans[:, 1])).sum() for start in spans[:, 0]) > 1

        client.wait_for_workers(2)
        others = [client.submit(time.sleep, 1.6, pure=False) for _ in range(4)]
        time.sleep(0.1)
        hangs = lambda x: time.sleep(1.5) if (x == START).all() else x @ x  # noqa: E731
        result = minimize(hangs, START, executor=client.get_executor(), timeout=0.4, max_evals=8, **SETTINGS)
        assert result.nfail == 1 and "timed out" in result.message and all(each.done() for each in others)
