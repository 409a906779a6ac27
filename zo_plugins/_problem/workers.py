"""Evaluations on a pool: the concurrency limit, timeouts, and workers that die."""

import signal
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._backend import Array, Backend, Floats, Indices
from .evaluator import Evaluator, Failure, Values
from .pools import Pool, Starts, Task
from .scenarios import Case, Outcome

_PATIENCE = (10, 10.0)  # to wait when abandoned evaluations occupy every worker: timeouts, plus seconds
_STRAGGLER, _TIMED = 3.0, 100  # a straggler takes 3 times the median run time of the last 100 evaluations
_LEAST_WAIT = 0.2  # seconds


class _Expired(BaseException):
    """Raised on a timeout. It is not an `Exception`, so that the user's own handlers do not catch it."""


@dataclass
class _Job:
    """One evaluation that has been submitted."""

    tag: Any
    x: Floats
    data: Case | Indices | None
    pool: Pool
    submitted: float
    starts: Starts


def check_workers(executor: Any, workers: Any, processes: Any, timeout: Any, *, vectorized: bool) -> None:
    if not isinstance(processes, bool | np.bool_):
        raise TypeError(f"processes must be True or False, not {processes!r}. Give their number as workers.")
    if processes and (executor is not None or vectorized):
        raise ValueError(
            f"processes=True cannot be combined with {'vectorized=True' if vectorized else 'an executor'}."
        )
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
    if executor is None and workers is None and not processes:
        raise ValueError(
            "timeout cannot be enforced on a function that runs in the caller's own thread. "
            "Pass processes=True, workers or executor."
        )


def check_start_method(executor: Any, backend: Backend) -> None:
    context = getattr(executor, "_mp_context", None)
    if not backend.survives_fork and context is not None and context.get_start_method() == "fork":
        raise ValueError(
            f'backend="{backend.name}" cannot run in a forked process, where its device or its threads would fail or '
            'hang. Use workers, with or without processes=True, or a pool whose mp_context is "spawn".'
        )


class Workers:
    """Runs evaluations in parallel, and yields each result once, as soon as it is ready."""

    def __init__(self, pool: Pool, timeout: float | None) -> None:
        self._pool, self._timeout = pool, timeout
        self._jobs: dict[Future[Any], _Job] = {}
        self._abandoned: set[Future[Any]] = set()
        self._seconds: deque[float] = deque(maxlen=_TIMED)

    @property
    def count(self) -> int:
        return self._pool.size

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
        self._abandoned, count = {future for future in self._abandoned if not future.done()}, self.count
        if len(self._abandoned) >= count and self._timeout is not None and not self._replace(self._pool):
            if not wait(self._abandoned, _PATIENCE[0] * self._timeout + _PATIENCE[1], FIRST_COMPLETED).done:
                raise TimeoutError("Every worker is held by an evaluation that has timed out, and cannot be stopped.")
            return self.free()
        return count - len(self._jobs) - len(self._abandoned)

    def _replace(self, pool: Pool) -> bool:
        """Go on without that pool, if it has a successor."""
        if pool is self._pool and (successor := pool.successor()) is not None:
            self._pool, self._abandoned = successor, set()
        return pool is not self._pool

    def _send(self, task: Task, *arguments: Any, starts: Starts | None = None) -> Future[Any]:
        try:
            return self._pool.submit(task, *arguments, starts=starts)
        except BrokenExecutor:
            if not self._replace(self._pool):
                raise
        return self._pool.submit(task, *arguments, starts=starts)

    def submit(self, tag: Any, x: Floats, data: Case | Indices | None) -> None:
        starts: Starts = []
        future = self._send(_evaluate, x, data, self._timeout, starts=starts if self._timeout else None)
        self._jobs[future] = _Job(tag, x, data, self._pool, time.monotonic(), starts)

    def query(self, points: Floats, rows: Array) -> Callable[[], Array]:
        """Submit a query for one shard of the indexed constraints. Return the function that waits for it."""
        future, pool = self._send(Evaluator.query, points, rows), self._pool

        def result() -> Array:
            lost = isinstance(future.exception(), BrokenExecutor) and self._replace(pool)
            return self.query(points, rows)() if lost else future.result()

        return result

    def evaluate(self, x: Floats, data: Indices | None) -> Values | Failure:
        """Evaluate one point and wait for the result. Nothing else may be running."""
        self.free()
        self.submit(None, x, data)
        return next(self.remaining())[1]

    def finished(self, most_seconds: float = np.inf) -> Iterator[tuple[Any, Values | Failure]]:
        """Wait for a result, then yield (tag, result) for each that is ready. Any exception is raised last."""
        now = time.monotonic()
        deadlines = [self._deadline(job) - now for job in self._jobs.values()]
        seconds = min(most_seconds, self._timeout or np.inf, self._pool.look_every, *deadlines)
        wait(self._jobs, None if seconds == np.inf else max(seconds, 0.0), FIRST_COMPLETED)
        failed = None
        for future, job in list(self._jobs.items()):
            if not future.done():
                if time.monotonic() >= self._deadline(job):
                    self._abandoned |= set() if job.pool.stop(future) or job.pool is not self._pool else {future}
                    yield self._jobs.pop(future).tag, _timed_out(self._timeout)
                continue
            del self._jobs[future]
            seconds, error = (
                time.monotonic() - job.submitted,
                CancelledError() if future.cancelled() else future.exception(),
            )
            if error is None:
                self._seconds.append(seconds)
                yield job.tag, future.result()
            elif job.pool.has_killed(error):
                yield job.tag, Failure("its process died", seconds=seconds)
            elif isinstance(error, BrokenExecutor) and self._replace(job.pool):
                self.submit(job.tag, job.x, job.data)  # any of the pool's tasks may have broken it
            else:
                failed = failed or future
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

    def close(self) -> None:
        self._pool.close()

    def _deadline(self, job: _Job) -> float:
        start = job.starts[-1] if job.starts else job.submitted + job.pool.wait_to_start
        return start + (self._timeout or np.inf) + job.pool.wait_to_report


def _timed_out(timeout: float | None) -> Failure:
    return Failure(f"it timed out after {timeout:g} s", seconds=timeout)


def _expire(*_: Any) -> None:
    raise _Expired


def _evaluate(
    evaluator: Evaluator, x: Floats, data: Case | Indices | None, timeout: float | None
) -> Values | Failure | Outcome:
    """Evaluate on the worker. In a main thread, a signal enforces the timeout; `subprocess.run` kills its child."""
    begun = time.monotonic()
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
