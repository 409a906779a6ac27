"""The SciPy-style front end."""

import contextlib
import inspect
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ._backend import Backend, load_backend
from ._problem.evaluator import Evaluator, read_constraints
from ._problem.functions import FiniteSum
from ._problem.known import Region
from ._problem.pools import open_pool
from ._problem.problem import Problem
from ._problem.scenarios import NO_TABLE, Simulator, case_sets, read_scenarios
from ._problem.scipy_forms import listed
from ._problem.start import Setting, read_start
from ._problem.table import read_table
from ._problem.workers import Workers, check_start_method, check_workers
from ._session import (
    STATUS_TEXTS,
    Budget,
    Result,
    SavedRun,
    Session,
    Settings,
    Status,
    Stopped,
    with_log,
    without_repeats,
)
from ._storage import Checkpoint

logger = logging.getLogger("zo_plugins")

_BETWEEN_WRITES = 10  # times the duration of one
_OUT_OF_TIME = "The time limit `max_time` was reached before the search converged. More time may do better."


def minimize(
    fun: Callable[..., Any] | FiniteSum | Simulator,
    x0: Any,
    *,
    constraints: Any = None,
    known_constraints: Any = None,
    bounds: Any = None,
    integrality: Any = None,
    method: str = "auto",
    options: Mapping[str, float] | None = None,
    max_evals: int | None = None,
    max_constraint_evals: int | None = None,
    max_simulations: int | None = None,
    max_time: float | None = None,
    evaluated: Any = None,
    tol: float | None = None,
    restarts: bool = False,
    seed: int | np.random.Generator | None = None,
    backend: str | Backend = "numpy",
    vectorized: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
    processes: bool = False,
    timeout: float | None = None,
    catch: type[BaseException] | Iterable[type[BaseException]] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[..., Any] | None = None,
    progress: bool = False,
) -> Result:
    """Minimize `fun` subject to `constraints <= 0`, from function values alone.

    Args:
        fun: `fun(x)` returns f, or `(f, c)` when one simulation gives both, or `(f, c, outputs)` with a dict of
            extra outputs to keep in the log; or `Scenarios`, `Replications` or a `FiniteSum`.
        x0: The start: a vector, or a dict, in which case the functions get dicts too. If it violates the bounds or
            the known constraints, it is moved inside them, with a warning.
        constraints: `c(x)`, `Scenarios`, `Replications`, `IndexedConstraints`, a SciPy constraint object or dict (with
            SciPy's signs, and equalities met to 1e-6), or a list of these. `c` returns a scalar, an array, or a mapping
            of them.
        known_constraints: Cheap constraints, in the same forms, that no evaluated point may break. True means allowed.
        bounds: As in SciPy, or a dict by name; a `LogRange` or a `Catalogue` may stand for a pair. No point
            outside them is evaluated.
        integrality: As in SciPy: true for each variable that must be a whole number.
        method: "auto", "proxlinear", "surrogate", or one of the paper's methods, "dszog" and "adszog".
        options: Settings of "dszog" and "adszog".
        max_evals: Limit on evaluations of the objective. For d variables the default is 500 (d + 1); 25 (d + 1) for
            "surrogate"; and 2,000 steps of a paper's method.
        max_constraint_evals: Limit on scalar constraint values.
        max_simulations: Limit on the calls of `simulate`. Enough for a last check of the answer is held back.
        max_time: Seconds from the start of this call after which no new evaluation begins.
        evaluated: A table of earlier runs, with the columns of `result.evaluations()`. They are not evaluated again.
        tol: The relative decrease in the objective that is too small to pursue. It never loosens feasibility.
        restarts: Do not stop at a local optimum: spend the rest of `max_evals` in search of a better one.
        seed: Makes the run repeatable.
        backend: Where the constraint values are kept: "numpy" or "torch", or on a GPU "torch:cuda" or "cupy".
        vectorized: Functions get a `(k, d)` array of points, and return k results along their first axis.
        executor: Runs evaluations, and shards of a pass over indexed constraints, in parallel.
        workers: How many evaluations run at once: by default, the executor's size. Without one, they are threads.
        processes: Run the workers as processes, so that one that aborts or hangs costs only its evaluation.
        timeout: Seconds after which an evaluation counts as failed. It needs `processes`, `workers` or `executor`.
        catch: Exception types that count as a failed evaluation. Any other exception, Ctrl-C included, is raised
            with the result so far as its attribute `result`.
        checkpoint: A file in which the run is saved, and from which it resumes, also after a change to the problem.
        callback: Called after each iteration, by SciPy's convention. Raise `StopIteration` to stop.
        progress: Show a progress bar.

    Returns:
        An `OptimizeResult` that prints as a report. `success` implies `feasible`.
    """
    return _run(SimpleNamespace(**locals()), multiobjective=False)


def pareto_front(
    fun: Callable[..., Any] | Simulator,
    x0: Any,
    *,
    constraints: Any = None,
    known_constraints: Any = None,
    bounds: Any = None,
    integrality: Any = None,
    method: str = "auto",
    options: Mapping[str, float] | None = None,
    max_evals: int | None = None,
    max_constraint_evals: int | None = None,
    max_simulations: int | None = None,
    max_time: float | None = None,
    evaluated: Any = None,
    tol: float | None = None,
    restarts: bool = False,
    seed: int | np.random.Generator | None = None,
    backend: str | Backend = "numpy",
    vectorized: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
    processes: bool = False,
    timeout: float | None = None,
    catch: type[BaseException] | Iterable[type[BaseException]] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    callback: Callable[..., Any] | None = None,
    progress: bool = False,
) -> Result:
    """Find the best trade-offs between two to four objectives, subject to `constraints <= 0`.

    The other arguments are those of `minimize`. The paper's methods and their `options` take one objective only.

    Args:
        fun: `fun(x)` returns the objectives, all to be minimized, or `(objectives, c)`, or `(objectives, c, outputs)`.
        x0: The start: a vector, or a dict, in which case the functions get dicts too.
        max_evals: Limit on evaluations. By default 200 (d + 1), for d variables.
        tol: The improvement that is too small to pursue, as a fraction of each objective's range on the front.
        restarts: Spend all of `max_evals`, even after the front has converged.

    Returns:
        A result whose `front` lists the feasible non-dominated points. Its `x` is a balanced choice among them.
    """
    result = _run(SimpleNamespace(**locals()), multiobjective=True)
    result.update(front=without_repeats(result.front))
    return result


def _run(call: SimpleNamespace, *, multiobjective: bool) -> Result:
    """Set up and solve the problem. `call` holds the arguments of `minimize`."""
    began = time.monotonic()
    settings, arrays = Settings.read(call.method, call.options, call.seed, call.tol), load_backend(call.backend)
    executor, workers, timeout = call.executor, call.workers, call.timeout
    check_start_method(executor, arrays)
    space, start, variables = setting = read_start(call.x0, call.bounds, call.integrality)
    parts, rules = read_constraints(
        call.constraints, call.known_constraints, setting, arrays if call.vectorized else None
    )
    given = [each for each in (call.fun, *listed(call.constraints)) if isinstance(each, Simulator)]
    scenarios = read_scenarios(given, "constraints", to_call=True)
    functions = call.fun, parts, setting, arrays, call.vectorized, call.catch
    evaluator = Evaluator(*functions, multiobjective=multiobjective, scenarios=scenarios)
    _check_arguments(call, scenarios)
    table = read_table(call.evaluated, setting, multiobjective=multiobjective)
    check_workers(executor, workers, call.processes, timeout, vectorized=call.vectorized)
    problem = Problem(
        space,
        start,
        evaluator.indexed,
        evaluator.data_size,
        variables=variables.storable(),
        multiobjective=multiobjective,
        scenarios=case_sets(scenarios, vectorized=bool(call.vectorized)),
    )
    known = None if rules is None else Region(rules, space, start)
    if known is not None:
        known.warn_if_broken(start, stacklevel=3)
    run = SavedRun.new(problem, settings, known, restarts=bool(call.restarts))
    pool, file = None, None
    with contextlib.ExitStack() as stack:
        if executor is not None or call.processes or timeout is not None or (workers or 1) > 1:
            pool = Workers(open_pool(evaluator, executor, workers, processes=call.processes), timeout)
            stack.callback(pool.close)
        if call.checkpoint is not None:
            stack.callback((file := Checkpoint(call.checkpoint, arrays, exclusive=True)).close)
        rows = partial(evaluator.query, submit=pool.query if pool else None)
        session = Session.begin(run, arrays, rows, known, file, table)
        max_evals = int(call.max_evals or session.default_budget)
        deadline = began + (call.max_time or np.inf)
        budget = Budget(max_evals, call.max_constraint_evals or np.inf, deadline, call.max_simulations or np.inf)
        return _solve(call, session, setting, evaluator, scenarios, pool, budget)


def _solve(
    call: SimpleNamespace,
    session: Session,
    setting: Setting,
    evaluator: Evaluator,
    scenarios: list[Simulator],
    pool: Workers | None,
    budget: Budget,
) -> Result:
    next_write = 0.0

    def described(result: Result) -> Result:
        return with_log(setting.describe(result), session.evaluations(setting))

    def after_evaluation() -> None:
        nonlocal next_write
        if (now := time.monotonic()) >= next_write:
            session.write_checkpoint()
            # Replications are many, and may be far quicker than a write.
            next_write = now + session.problem.is_random * _BETWEEN_WRITES * (time.monotonic() - now)
        _show_progress(bar, session)

    def after_iteration() -> None:
        try:
            notify(call.callback, described(session.result(brief=True)))
        except StopIteration:
            raise Stopped from None

    total, unit = (call.max_simulations, "sim") if scenarios else (budget.max_evals, "eval")
    bar = tqdm(total=total, unit=unit) if call.progress else None
    on_iteration = None if call.callback is None else after_iteration
    result = None
    try:
        try:
            result = session.run(evaluator, scenarios, pool, budget, after_evaluation, on_iteration)
            described(result)
        finally:
            session.write_checkpoint()
    except BaseException as error:
        error.result = result or described(session.result(stopped=True))  # type: ignore[attr-defined]
        count = session.archive.counts.nfev
        error.add_note(f"The result of the {count} evaluations so far is this exception's `result`.")
        raise
    finally:
        if bar is not None:
            _show_progress(bar, session)
            bar.close()
    if budget.is_late:
        result.update(message=result.message.replace(STATUS_TEXTS[Status.BUDGET], _OUT_OF_TIME))
    logger.info("%s f = %s after %d evaluations.", result.message, result.fun, result.nfev)
    return result


def _show_progress(bar: "tqdm[Any] | None", session: Session) -> None:
    if bar is not None:
        archive, counts = session.archive, session.archive.counts
        leader, simulated = archive.checked or archive.leader, bool(session.problem.scenarios)
        violation, f = (np.nan, np.nan) if leader is None else leader.rank
        found = f"front={len(archive.front.members):,}" if session.problem.multiobjective else f"best={f:.6g}"
        found += " (unchecked)" * (simulated and archive.checked is None)
        bar.set_postfix_str(f"{found}, violation={violation:.2g}, queries={counts.ncev:,}", refresh=False)
        bar.update((counts.nsim - counts.nsim_renewed_at if simulated else counts.nfev - counts.renewed_at) - bar.n)


def notify(callback: Callable[..., Any], result: Result) -> None:
    """Call `callback` as SciPy does: a sole parameter named `intermediate_result` gets the result, any other x."""
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-ins have no signature
        wants_result = False
    if wants_result:
        callback(intermediate_result=result)
    else:
        callback(result.get("params", result.x))


def _check_arguments(call: SimpleNamespace, scenarios: list[Simulator]) -> None:
    max_time, callback = call.max_time, call.callback
    if call.max_simulations is not None and not scenarios:
        raise ValueError(
            "max_simulations limits the calls of Scenarios or Replications, and there are none. Use max_evals."
        )
    if call.evaluated is not None and scenarios:
        raise ValueError(NO_TABLE)
    if max_time is not None and (
        isinstance(max_time, bool) or not (isinstance(max_time, Real) and float(max_time) > 0)
    ):
        raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}.")
    for name in ("max_evals", "max_constraint_evals", "max_simulations"):
        limit = getattr(call, name)
        if limit is not None and not (isinstance(limit, Real) and 1 <= float(limit) < np.inf and float(limit) % 1 == 0):
            raise ValueError(f"{name} must be a positive whole number, not {limit!r}.")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, not {type(callback).__name__}.")
