"""`minimize` on an executor: real threads, processes and Dask."""

import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client

from phases import bowl
from support import Recorded
from zo_plugins import FiniteSum, minimize

BOX = {"bounds": [(0, 1)] * 3, "seed": 0}


def test_every_worker_is_used_and_no_more():
    lock, busy, seen = threading.Lock(), set(), []

    def simulate(x):
        with lock:
            busy.add(threading.get_ident())
            seen.append(len(busy))
        time.sleep(0.01)
        busy.discard(threading.get_ident())
        return bowl(x)

    with ThreadPoolExecutor(12) as pool:
        result = minimize(simulate, [0.1] * 3, executor=pool, workers=6, **BOX)
    assert (max(seen), result.success, result.fun) == (6, True, pytest.approx(0.18))


def test_nobody_waits_for_the_slowest():
    release, calls = threading.Event(), itertools.count()

    def simulate(x):
        if next(calls) in (2, 9):
            release.wait(30)
        return bowl(x)

    result = minimize(simulate, [0.1] * 3, workers=4, **BOX)
    release.set()
    assert (result.success, result.nfev) == (True, next(calls) - 2)


@pytest.mark.parametrize("budget", [1, 7, 40])
def test_the_budget_holds_and_is_not_squandered(budget):
    recorded = Recorded(bowl)
    result = minimize(recorded, [0.1] * 3, workers=32, max_evals=budget, **BOX)
    assert len(recorded.points) == result.nfev <= budget
    assert budget < 40 or result.fun == pytest.approx(0.18)


def test_an_exception_loses_no_finished_evaluation():
    calls = itertools.count()

    def simulate(x):
        if next(calls) == 6:
            raise KeyError("licence")
        time.sleep(0.01)
        return bowl(x)

    with pytest.raises(KeyError, match="licence") as raised:
        minimize(simulate, [0.1] * 3, workers=4, **BOX)
    assert raised.value.result.nfev == next(calls) - 1


@pytest.mark.parametrize("own", [True, False])
def test_threads_that_hang_are_failures_and_the_run_goes_on(own):
    release, calls = threading.Event(), itertools.count()

    def simulate(x):
        if next(calls) in (1, 4, 8):
            release.wait(30)
        return bowl(x)

    with ThreadPoolExecutor(2) as pool:
        result = minimize(
            simulate, [0.1] * 3, executor=None if own else pool, workers=1 + (not own), timeout=0.3, **BOX
        )
        release.set()
    assert (result.success, result.fun) == (True, pytest.approx(0.18))
    assert "timed out after 0.3 s" in result.message


def hangs_at_the_start(x):
    if (x == 0.1).all():
        subprocess.run([sys.executable, "-c", "import time; time.sleep(60)"], check=True)
    return bowl(x)


def test_a_process_that_times_out_is_stopped_and_used_again():
    with ProcessPoolExecutor(1) as pool:
        result = minimize(hangs_at_the_start, [0.1] * 3, executor=pool, timeout=0.5, **BOX)
    assert (result.nfail, result.fun) == (1, pytest.approx(0.18))


def test_a_late_result_on_a_batch_of_data_is_never_the_answer():
    data = np.random.default_rng(0).normal(size=2000)
    result = minimize(
        FiniteSum(lambda x, i: (x[0] - data[i]) ** 2, 2000), [3.0], method="adszog", workers=5, max_evals=200
    )
    assert result.fun == pytest.approx(np.mean((result.x[0] - data) ** 2))


class Counted:
    pickled = calls = 0

    def __call__(self, x):
        Counted.calls += 1
        return bowl(x)

    def __reduce__(self):
        Counted.pickled += 1
        return Counted, ()


def test_on_dask_every_evaluation_runs_and_the_function_travels_once():
    with Client(
        processes=False, protocol="tcp", n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as client:
        with ThreadPoolExecutor(2) as both:
            runs = [
                both.submit(minimize, Counted(), [0.1] * 3, executor=client.get_executor(), max_evals=15, **BOX)
                for _ in range(2)
            ]
        assert Counted.calls == sum(run.result().nfev for run in runs) == 30
    assert Counted.pickled <= 2 * 4  # by the client and the scheduler, for each run


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"timeout": 1}, "cannot be enforced on a function that runs in the caller"),
        ({"timeout": 1, "workers": 2, "vectorized": True}, "cannot be enforced with vectorized"),
        ({"timeout": 0, "workers": 2}, "positive number of seconds"),
        ({"workers": 0}, "workers must be"),
    ],
)
def test_bad_arguments(settings, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(pytest.fail, [0.0], **settings)
