"""Evaluations on an executor: the concurrency limit, sending the functions to workers, and timeouts."""

import os
import signal
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from numbers import Integral, Real
from operator import itemgetter
from typing import Any

import numpy as np

from .._backend import Array, Backend, Floats, Indices
from .evaluator import Evaluator, Failure, Values
from .scenarios import Case, Outcome

_GRACE = 10.0  # seconds that a worker in another process may take to start, and to report its own timeout
_GRACE_ON_DASK = 1.0  # seconds: Dask's workers are already running, and cannot stop a task
_PATIENCE = 10  # multiples of the timeout to wait when abandoned evaluations occupy every worker
_STRAGGLER, _TIMED = 3.0, 100  # a straggler takes 3 times the median run time of the last 100 evaluations
_LEAST_WAIT = 0.2  # seconds


class _Expired(BaseException):
    """Raised on a timeout. It is not an `Exception`, so that the user's own handlers do not catch it."""


class _Threads(Executor):
    """An executor with a new daemon thread per call, so a hung call neither occupies a worker nor blocks exit."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def call() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return future


@dataclass
class _Job:
    """One evaluation that has been submitted."""

    tag: Any
    submitted: float
    started: list[float]  # a worker in this process notes the time here


def check_workers(executor: Any, workers: Any, timeout: Any, *, vectorized: bool) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError("executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor().")
    if workers is not None and (isinstance(workers, bool) or not isinstance(workers, Integral) or int(workers) < 1):
        raise ValueError(f"workers must be a positive whole number, not {workers!r}.")
    if timeout is None:
        return
    if isinstance(timeout, bool) or not (isinstance(timeout, Real) and 0 < float(timeout) < np.inf):
        raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    if vectorized:
        raise ValueError("timeout cannot be enforced with vectorized=True, since one call evaluates many points.")
    if executor is None and workers is None:
        raise ValueError(
            "timeout cannot be enforced on a function that runs in the caller's own thread. Pass executor or workers."
        )


def check_start_method(executor: Any, backend: Backend) -> None:
    context = getattr(executor, "_mp_context", None)
    if not backend.survives_fork and context is not None and context.get_start_method() == "fork":
        raise ValueError(
            f'backend="{backend.name}" cannot run in a forked process, where its device or its threads would fail or '
            'hang. Use threads, or ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )


class Workers:
    """Runs evaluations in parallel, and yields each result once, as soon as it is ready."""

    def __init__(
        self, evaluator: Evaluator, executor: Executor | None, count: int | None, timeout: float | None
    ) -> None:
        self._executor, self._timeout = executor or _Threads(), timeout
        self._evaluator: Any = evaluator
        self._options: dict[str, Any] = {}
        self._grace = np.inf if isinstance(self._executor, ThreadPoolExecutor | _Threads) else _GRACE
        size = getattr(executor, "_max_workers", None)
        self.count: int = min(count or size or os.cpu_count() or 1, size or np.iinfo(int).max)
        if (client := getattr(executor, "_client", None)) is not None:
            # Dask would merge equal calls, and pickle the functions for each. A task outlives a worker's death.
            self._evaluator, self._options = client.submit(itemgetter(0), [evaluator], pure=False), {"pure": False}
            self.count, self._grace = count or sum(client.nthreads().values()) or 1, _GRACE_ON_DASK
        self._jobs: dict[Future[Any], _Job] = {}
        self._abandoned: set[Future[Any]] = set()
        self._seconds: deque[float] = deque(maxlen=_TIMED)

    @property
    def running(self) -> int:
        return len(self._jobs)

    @property
    def patience(self) -> float:
        """Seconds after which an evaluation is a straggler."""
        return max(_STRAGGLER * statistics.median(self._seconds), _LEAST_WAIT) if self._seconds else np.inf

    @property
    def has_straggler(self) -> bool:
        return any(time.monotonic() - job.submitted > self.patience for job in list(self._jobs.values())[:1])

    def free(self) -> int:
        """Return the number of idle workers. If abandoned evaluations occupy them all, wait for one."""
        own = isinstance(self._executor, _Threads)
        self._abandoned = {future for future in self._abandoned if not (future.done() or own)}
        if len(self._abandoned) >= self.count and self._timeout is not None:
            if isinstance(self._executor, ThreadPoolExecutor):
                self._executor = _Threads()
            elif not wait(self._abandoned, _PATIENCE * self._timeout + _GRACE, FIRST_COMPLETED).done:
                raise TimeoutError("Every worker is held by an evaluation that has timed out, and cannot be stopped.")
            return self.free()
        return self.count - len(self._jobs) - len(self._abandoned)

    def submit(self, tag: Any, x: Floats, data: Case | Indices | None) -> None:
        job = _Job(tag, time.monotonic(), [])
        arguments = self._evaluator, x, data, self._timeout, job.started
        self._jobs[self._executor.submit(_evaluate, *arguments, **self._options)] = job

    def query(self, points: Floats, rows: Array) -> Future[Array]:
        """Submit a query for one shard of the indexed constraints."""
        return self._executor.submit(Evaluator.query, self._evaluator, points, rows, **self._options)

    def evaluate(self, x: Floats, data: Indices | None) -> Values | Failure:
        """Evaluate one point and wait for the result. Nothing else may be running."""
        self.free()
        self.submit(None, x, data)
        return next(self.remaining())[1]

    def finished(self, most_seconds: float = np.inf) -> Iterator[tuple[Any, Values | Failure]]:
        """Wait for a result, then yield (tag, result) for each that is ready. Any exception is raised last."""
        now = time.monotonic()
        deadlines = [self._deadline(job) - now for job in self._jobs.values()]
        seconds = min(most_seconds, self._timeout or np.inf, *deadlines)
        wait(self._jobs, None if seconds == np.inf else max(seconds, 0.0), FIRST_COMPLETED)
        failed = None
        for future, job in list(self._jobs.items()):
            if future.done() and not future.cancelled() and future.exception() is None:
                self._seconds.append(time.monotonic() - self._jobs.pop(future).submitted)
                yield job.tag, future.result()
            elif future.done():
                failed = failed or future
                del self._jobs[future]
            elif time.monotonic() >= self._deadline(job):
                self._abandoned.add(future)
                yield self._jobs.pop(future).tag, _timed_out(self._timeout)
        if failed is not None:
            failed.result()

    def remaining(self, *, stragglers: bool = True) -> Iterator[tuple[Any, Values | Failure]]:
        """Yield the results of all running evaluations. Without `stragglers`, wait at most `patience` seconds."""
        end = np.inf if stragglers else time.monotonic() + self.patience
        while self._jobs and time.monotonic() < end:
            yield from self.finished(end - time.monotonic())

    def cancel(self) -> None:
        for future in [*self._jobs, *self._abandoned]:
            future.cancel()
        self._jobs = {}

    def _deadline(self, job: _Job) -> float:
        return (job.started[0] if job.started else job.submitted + self._grace) + (self._timeout or np.inf)


def _timed_out(timeout: float | None) -> Failure:
    return Failure(f"it timed out after {timeout:g} s", seconds=timeout)


def _expire(*_: Any) -> None:
    raise _Expired


def _evaluate(
    evaluator: Evaluator, x: Floats, data: Case | Indices | None, timeout: float | None, started: list[float]
) -> Values | Failure | Outcome:
    """Evaluate on the worker. In a main thread, a signal enforces the timeout; `subprocess.run` kills its child."""
    started.append(begun := time.monotonic())
    if timeout is None:
        return evaluator.run(x, data)
    if not (hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()):
        values = evaluator.run(x, data)
        return values if time.monotonic() - begun <= timeout else _timed_out(timeout)
    before = signal.signal(signal.SIGALRM, _expire)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, timeout)
            return evaluator.run(x, data)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Expired:
        return _timed_out(timeout)
    finally:
        signal.signal(signal.SIGALRM, before)
