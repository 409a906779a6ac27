"""Where evaluations run: the user's executor, Dask, or our own threads or processes. Each has its way to stop one."""

import copy
import importlib
import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from .evaluator import Evaluator

Task = Callable[..., Any]  # it gets the evaluator first
Starts = list[float]  # the times at which a task was seen to begin

_installed: list[Evaluator] = []  # in one of our own processes


class Pool:
    """Any executor. Its queue cannot be seen, and its tasks cannot be stopped."""

    wait_to_start = 10.0  # seconds after which a task is taken to have begun, if it has not said so
    wait_to_report = 0.0  # seconds beyond the timeout in which a worker may report that itself
    look_every = np.inf  # seconds, if `size` may change

    def __init__(self, evaluator: Evaluator, executor: Executor, count: int | None) -> None:
        self.evaluator, self._executor = evaluator, executor
        most = getattr(executor, "_max_workers", None)
        self._size: int = min(count or most or os.cpu_count() or 1, most or np.iinfo(int).max)

    @property
    def size(self) -> int:
        return self._size

    def submit(self, task: Task, *arguments: Any, starts: Starts | None = None) -> Future[Any]:
        """Run `task(evaluator, *arguments)`. `starts` gets the time at which it begins, where that can be known."""
        return self._executor.submit(task, self.evaluator, *arguments)

    def stop(self, future: Future[Any]) -> bool:
        """Give up a task. Return whether its place is free again."""
        return False

    def has_killed(self, error: BaseException | None) -> bool:
        """Whether the error says that this very task has ended its process."""
        return False

    def successor(self) -> "Pool | None":
        """Return a pool to go on with, once this one is broken or held up for good."""
        executor: Any = self._executor
        if not isinstance(executor, ProcessPoolExecutor):
            return None
        context, setup = executor._mp_context, (executor._initializer, executor._initargs)
        return Processes(self.evaluator, self.size, partial(ProcessPoolExecutor, 1, context), setup)

    def close(self) -> None:
        """End the workers, if they are our own."""


class Threads(Pool):
    """The user's thread pool or, without one, a daemon thread for each task, so that a hung one blocks nothing."""

    wait_to_start = np.inf

    def __init__(self, evaluator: Evaluator, executor: Executor | None, count: int | None) -> None:
        super().__init__(evaluator, executor or _NewThreads(), count)

    def submit(self, task: Task, *arguments: Any, starts: Starts | None = None) -> Future[Any]:
        return self._executor.submit(_announced, partial(_note, starts), task, self.evaluator, *arguments)

    def stop(self, future: Future[Any]) -> bool:
        return isinstance(self._executor, _NewThreads)

    def successor(self) -> Pool:
        return Threads(self.evaluator, None, self.size)


class _NewThreads(Executor):
    """An executor with a new daemon thread for each call."""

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


class Processes(Pool):
    """An executor of one process for each worker, since a death breaks a whole executor."""

    wait_to_start, wait_to_report = np.inf, 0.5

    def __init__(
        self,
        evaluator: Evaluator,
        count: int | None,
        new: Callable[..., Executor] | None = None,
        setup: tuple[Callable[..., Any] | None, tuple[Any, ...]] = (None, ()),
    ) -> None:
        # loky sends lambdas and a notebook's functions too, and does not run the user's script again.
        new = new or partial(importlib.import_module("loky").ProcessPoolExecutor, 1)
        self.evaluator, self._size = evaluator, count or os.cpu_count() or 1
        self._new = partial(new, initializer=_install, initargs=(evaluator, *setup))
        self._last: dict[Executor, Future[Any]] = {}  # each one's latest task
        self._ready: dict[Executor, Future[Any]] = {}
        self._shards: set[Executor] = set()  # those whose latest task is short, and may be waited for

    def submit(self, task: Task, *arguments: Any, starts: Starts | None = None) -> Future[Any]:
        executor = self._choose(may_wait=task is Evaluator.query)
        try:
            future = executor.submit(_on_installed, task, *arguments)
        except BrokenExecutor as error:  # its process has died
            self.has_killed(error)
            self._end(executor)
            return self.submit(task, *arguments, starts=starts)
        self._ready[executor].add_done_callback(lambda _: _note(starts))
        del self._last[executor]  # so that it comes last in turn
        self._last[executor] = future
        self._shards = self._shards | {executor} if task is Evaluator.query else self._shards - {executor}
        return future

    def _choose(self, *, may_wait: bool) -> Executor:
        if idle := next((each for each, last in self._last.items() if last.done()), None):
            return idle
        if may_wait and self._shards and len(self._last) >= self.size:
            return next(each for each in self._last if each in self._shards)
        executor = self._new()
        try:
            self._ready[executor] = self._last[executor] = executor.submit(int)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(f"Your functions cannot be sent to another process: {error}") from error
        return executor

    def stop(self, future: Future[Any]) -> bool:
        for executor in [each for each, last in self._last.items() if last is future]:
            self._end(executor)
        return True

    def has_killed(self, error: BaseException | None) -> bool:
        if any(ready.done() and ready.exception() for ready in self._ready.values()):
            raise RuntimeError("A worker process could not load your functions. It has printed why.") from error
        # loky's error for a result that does not unpickle is the plain base class, and is the user's to see.
        return isinstance(error, BrokenExecutor) and "un-serialize" not in str(error)

    def successor(self) -> None:
        return None

    def close(self) -> None:
        for executor in list(self._last):
            self._end(executor)

    def _end(self, executor: Any) -> None:
        busy = not self._last.pop(executor).done()
        del self._ready[executor]
        self._shards -= {executor}
        if not isinstance(executor, ProcessPoolExecutor):
            return executor.shutdown(kill_workers=busy)  # type: ignore[no-any-return]
        for process in list((executor._processes or {}).values()) if busy else ():
            process.kill()
        return executor.shutdown()


class Dask(Pool):
    """A Dask cluster, whose workers come and go, and may be busy with other work."""

    wait_to_start, look_every = np.inf, 0.25

    def __init__(self, evaluator: Evaluator, executor: Any, count: int | None) -> None:
        self._executor, self._client, self._count = executor, executor._client, count
        # Dask would pickle the functions for each call. A task's result outlives a worker's death.
        self.evaluator = self._client.submit(itemgetter(0), [evaluator], pure=False)
        self._size, self._looked = 1, -np.inf
        self._topic, self._starts = f"zo-plugins-{uuid.uuid4().hex}", dict[str, Starts]()
        self._client.subscribe_topic(self._topic, lambda event: _note(self._starts.get(event[1])))

    @property
    def size(self) -> int:
        if self._count is None and time.monotonic() > self._looked + self.look_every:
            self._size, self._looked = sum(self._client.nthreads().values()) or 1, time.monotonic()
        return self._count or self._size

    def submit(self, task: Task, *arguments: Any, starts: Starts | None = None) -> Future[Any]:
        token, how = uuid.uuid4().hex, dict[str, Any](pure=False)  # or Dask would merge equal calls
        if starts is None:
            return self._executor.submit(task, self.evaluator, *arguments, **how)
        self._starts[token], announce = starts, partial(_tell_scheduler, self._topic, token)
        future = self._executor.submit(_announced, announce, task, self.evaluator, *arguments, **how)
        future.add_done_callback(lambda _: self._starts.pop(token))
        return future

    def has_killed(self, error: BaseException | None) -> bool:
        return isinstance(error, importlib.import_module("distributed").KilledWorker)

    def close(self) -> None:
        if self._client.status == "running":
            self._client.unsubscribe_topic(self._topic)


def open_pool(evaluator: Evaluator, executor: Executor | None, count: int | None, *, processes: bool) -> Pool:
    if processes:
        return Processes(evaluator, count)
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        return Threads(evaluator, executor, count)
    return (Dask if hasattr(executor, "_client") else Pool)(evaluator, executor, count)


def _note(starts: Starts | None) -> None:
    if starts is not None:
        starts.append(time.monotonic())


def _tell_scheduler(topic: str, token: str) -> None:
    importlib.import_module("distributed").get_client().log_event(topic, token)


def _announced(announce: Callable[[], None], task: Task, *arguments: Any) -> Any:
    announce()
    return task(*arguments)


def _install(evaluator: Evaluator, initializer: Callable[..., Any] | None, arguments: tuple[Any, ...]) -> None:
    _installed[:] = [evaluator]
    if initializer is not None:
        initializer(*arguments)


def _on_installed(task: Task, *arguments: Any) -> Any:
    try:
        return task(_installed[0], *arguments)
    except SystemExit:  # as a Fortran wrapper does at an error
        os._exit(1)
    except Exception as error:
        try:
            copy.copy(error)  # this rebuilds it as the caller would
        except TypeError:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error
        raise
