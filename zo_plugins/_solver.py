"""`Solver`: the public ask/tell interface."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ._backend import Backend, load_backend
from ._problem.constraints import UNNAMED, families_of, most_values, named_arrays
from ._problem.evaluation import has_value
from ._problem.evaluator import Failure, Values, read_constraints
from ._problem.extras import read_extras
from ._problem.functions import objective_fault, objective_value
from ._problem.known import Region
from ._problem.problem import Problem
from ._problem.scipy_forms import listed
from ._problem.start import Setting, read_start
from ._problem.table import read_table
from ._problem.variables import Variables
from ._session import Result, Session, Settings, Ticket, with_log
from ._storage import Checkpoint


class Solver:
    """Minimize by asking for points and telling their values. The arguments are those of `minimize`.

    Results may come late, out of order or never, and `ask` always has a new point. After it has converged, the
    solver looks for better optima for as long as it is asked.
    """

    def __init__(
        self,
        x0: Any,
        *,
        known_constraints: Any = None,
        bounds: Any = None,
        integrality: Any = None,
        method: str = "auto",
        options: Mapping[str, float] | None = None,
        tol: float | None = None,
        seed: int | np.random.Generator | None = None,
        backend: str | Backend = "numpy",
        checkpoint: str | os.PathLike[str] | None = None,
        evaluated: Any = None,
    ) -> None:
        settings, arrays = Settings.read(method, options, seed, tol), load_backend(backend)
        space, start, variables = self._setting = read_start(x0, bounds, integrality)
        self._known_constraints = listed(known_constraints)
        known = self._region()
        if known is not None:
            known.warn_if_broken(start, stacklevel=2)
        problem = Problem(space, start, variables=variables.storable())
        table = read_table(evaluated, self._setting, multiobjective=False)
        file = None if checkpoint is None else Checkpoint(checkpoint, arrays)
        self._session = Session.begin(problem, settings, arrays, known=known, checkpoint=file, evaluated=table)

    def _region(self) -> Region | None:
        _, rules = read_constraints(None, self._known_constraints, self._setting)
        return None if rules is None else Region(rules, self._setting.space, self._setting.start)

    def ask(self) -> Any:
        """Return the next point to evaluate: a vector, or a dict if the start was one."""
        return self._setting.present(self._session.ask().x)

    def tell(self, x: Any, f: Any, constraints: Any = None, outputs: Mapping[str, Any] | None = None) -> None:
        """Report the values at `x`, asked for or not. `f=None` or NaN reports a failed evaluation.

        `outputs` is a dict of extra outputs to keep in the log.
        """
        session, space, given = self._session, self._setting.space, self._setting.variables.numbers(x, "x")
        if given.shape != (space.dimension,):
            raise ValueError(f"x has shape {given.shape}, but the problem has {space.dimension} variables.")
        if not np.isfinite(given).all():
            raise ValueError("x must be finite.")
        with np.errstate(invalid="ignore"):
            asked, (point, allowed) = session.pending_at(space.coordinates(given)), space.locate(given)
        values = self._values(f, constraints, outputs)
        try:
            session.take(asked or Ticket.unasked(point), values, outside=None if asked or allowed else given)
        finally:
            session.write_checkpoint()

    def _values(self, f: Any, constraints: Any, outputs: Any) -> Values | Failure:
        value, extras = np.nan if f is None else objective_value(f), read_extras(outputs)
        if not has_value(value):
            return Failure("no value was told" if f is None else objective_fault(value), extras)
        self._session.check_told(constraints)
        parts = named_arrays(constraints, self._session.backend, UNNAMED, most_values(self._setting.space.dimension))
        return Values(value, families_of(parts), parts, extras)

    def result(self) -> Result:
        """Return the result so far."""
        return with_log(self._setting.describe(self._session.result()), self._session.evaluations(self._setting.named))

    def state_dict(self) -> dict[str, Any]:
        """Return everything needed to resume, as JSON-ready data with a format version."""
        return self._session.to_dict()

    @classmethod
    def from_state_dict(
        cls, state: Mapping[str, Any], *, known_constraints: Any = None, bounds: Any = None
    ) -> "Solver":
        """Return a solver that continues exactly as the saved one would have.

        JSON holds no functions or objects: give `known_constraints` again, and `bounds` if a catalogue has objects.
        """
        return cls._restored(state, listed(known_constraints), lambda stored: stored.with_choices_from(bounds))

    @classmethod
    def _restored(
        cls, state: Mapping[str, Any], known: list[Any], complete: Callable[[Variables], Variables]
    ) -> "Solver":
        solver = cls.__new__(cls)

        def region(problem: Problem) -> Region | None:
            if problem.known and not known:
                raise ValueError("This solver had known constraints: pass them to from_state_dict again.")
            solver._setting = Setting(problem.space, problem.start, complete(problem.variables))
            solver._known_constraints = known
            return solver._region()

        solver._session = Session.from_dict(state, "The solver state", known=region)
        return solver

    def __getstate__(self) -> tuple[Any, ...]:
        return self.state_dict(), self._known_constraints, self._setting.variables.choices

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, known, choices = state
        vars(self).update(vars(self._restored(data, known, lambda stored: replace(stored, choices=choices))))
