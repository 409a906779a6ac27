"""`Solver`: the public ask/tell interface."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ._backend import Backend, load_backend
from ._problem.evaluation import has_value
from ._problem.evaluator import Failure, Values, read_constraints
from ._problem.extras import Extras, read_extras
from ._problem.functions import objective_fault, objective_value
from ._problem.known import Region
from ._problem.problem import Problem
from ._problem.scenarios import NO_TABLE, Case, Outcome, Simulator, case_sets, failure, read_scenarios, read_simulation
from ._problem.scipy_forms import listed
from ._problem.start import Setting, read_start
from ._problem.table import read_table
from ._problem.variables import Variables
from ._session import (
    Result,
    SavedRun,
    Session,
    Settings,
    Ticket,
    TrialInfo,
    next_request,
    request_at,
    take_simulation,
    token_of,
    with_log,
)
from ._storage import Checkpoint


class Request(NamedTuple):
    """One job of a `Solver` with scenarios. If `scenario` is None, it asks for the point's own functions."""

    x: Any
    scenario: int | None = None  # counted through all the `Scenarios`; a replication has a larger number
    case: Any = None  # for a replication, its Generator


class Solver:
    """Minimize by asking for points and telling their values. The arguments are those of `minimize`.

    Results may come late, out of order or never, and `ask` always has a new point. After it has converged, the
    solver looks for better optima for as long as it is asked.

    `scenarios` are `Scenarios` or `Replications` that give limits. `objective_scenarios` stands in place of `fun`.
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
        scenarios: Simulator | Sequence[Simulator] | None = None,
        objective_scenarios: Simulator | None = None,
    ) -> None:
        self._set_scenarios(scenarios, objective_scenarios)
        if evaluated is not None and self._scenarios:
            raise ValueError(NO_TABLE)
        settings, arrays = Settings.read(method, options, seed, tol), load_backend(backend)
        space, start, variables = self._setting = read_start(x0, bounds, integrality)
        self._known_constraints = listed(known_constraints)
        known = self._region()
        if known is not None:
            known.warn_if_broken(start, stacklevel=2)
        problem = Problem(space, start, variables=variables.storable(), scenarios=case_sets(self._scenarios))
        table = read_table(evaluated, self._setting, multiobjective=False)
        file = None if checkpoint is None else Checkpoint(checkpoint, arrays)
        self._session = Session.begin(SavedRun.new(problem, settings, known), arrays, None, known, file, table)

    def _set_scenarios(self, limits: Any, objective: Any) -> None:
        first = read_scenarios(objective, "objective_scenarios", to_call=False)
        if len(first) > 1:
            raise ValueError("objective_scenarios takes one Scenarios. Give the others as `scenarios`.")
        self._scenarios, self._simulates_f = first + read_scenarios(limits, "scenarios", to_call=False), bool(first)

    def _region(self) -> Region | None:
        _, rules = read_constraints(None, self._known_constraints, self._setting)
        return None if rules is None else Region(rules, self._setting.space, self._setting.start)

    def ask(self) -> Any:
        """Return the next point to evaluate: a vector, or a dict if the start was one.

        With scenarios, return a request with the fields `x`, `scenario` and `case`.
        """
        session = self._session
        if not self._scenarios:
            return self._setting.present(session.ask().x)
        while (ticket := next_request(session)).scenario is None and self._simulates_f:
            session.take(ticket, session.read_values(0.0, None, None))  # the scenarios give the objective
        if ticket.scenario is None:
            return Request(self._setting.present(ticket.x))
        case = request_at(session, self._scenarios, ticket.x, token := token_of(session, ticket))[1]
        return Request(self._setting.present(ticket.x), token, case.argument)

    def tell(self, x: Any, f: Any, constraints: Any = None, outputs: Mapping[str, Any] | None = None) -> None:
        """Report the values at `x`, asked for or not. `f=None` or NaN reports a failed evaluation.

        `outputs` is a dict of extra outputs to keep in the log. With scenarios, `x` is the request; and for a scenario
        that gives no objective, its limits come in place of `f`.
        """
        if self._scenarios and not (
            isinstance(x, tuple) and len(x) in (2, 3) and np.ndim(x[0]) + isinstance(x[0], Mapping)
        ):
            raise TypeError("With scenarios, tell needs the request from ask, or the tuple (x, scenario).")
        x, scenario = x[:2] if self._scenarios else (x, None)
        session, space, given = self._session, self._setting.space, self._setting.variables.numbers(x, "x")
        if given.shape != (space.dimension,):
            raise ValueError(f"x has shape {given.shape}, but the problem has {space.dimension} variables.")
        if not np.isfinite(given).all():
            raise ValueError("x must be finite.")
        with np.errstate(invalid="ignore"):
            (asked, exact), (point, allowed) = session.pending_at(space.coordinates(given)), space.locate(given)
        asked = None if self._scenarios and not exact else asked  # simulations at different points must not be mixed
        if scenario is not None:
            at = point if asked is None else asked.x
            return self._tell_scenario(
                *request_at(session, self._scenarios, at, scenario), f, constraints, read_extras(outputs)
            )
        value, extras = np.nan if f is None else objective_value(f), read_extras(outputs)
        if has_value(value):
            values: Values | Failure = session.read_values(value, constraints, extras)
        else:
            values = Failure("no value was told" if f is None else objective_fault(value), extras)
        try:
            if asked is not None and (exact or allowed):
                session.take(asked, values, TrialInfo(actual=None if exact else point))
            else:
                session.take(Ticket.unasked(point), values, outside=None if allowed else given)
        finally:
            session.write_checkpoint()

    def _tell_scenario(self, request: Ticket, case: Case, f: Any, limits: Any, extras: Extras | None) -> None:
        if not (self._simulates_f and case.family == 0):
            if f is not None and limits is not None:
                raise ValueError("This scenario gives only limits. For an objective too, use `objective_scenarios`.")
            f, limits = None, limits if f is None else f
        elif f is None:
            limits = None
        else:
            f = objective_value(f)
        told = f is not None or limits is not None
        outcome = Outcome(read_simulation(case, f, limits), extras) if told else failure(case, "no value was told")
        try:
            take_simulation(self._session, request, outcome)
        finally:
            self._session.write_checkpoint()

    def result(self) -> Result:
        """Return the result so far."""
        return with_log(self._setting.describe(self._session.result()), self._session.evaluations(self._setting))

    def state_dict(self) -> dict[str, Any]:
        """Return everything needed to resume, as JSON-ready data with a format version."""
        return self._session.to_dict()

    @classmethod
    def from_state_dict(
        cls,
        state: Mapping[str, Any],
        *,
        known_constraints: Any = None,
        bounds: Any = None,
        scenarios: Simulator | Sequence[Simulator] | None = None,
        objective_scenarios: Simulator | None = None,
    ) -> "Solver":
        """Return a solver that continues exactly as the saved one would have.

        JSON holds no functions or objects: give `known_constraints` and scenarios again, and `bounds` if a catalogue
        has objects.
        """
        solver = cls.__new__(cls)
        solver._set_scenarios(scenarios, objective_scenarios)
        solver._load(state, listed(known_constraints), lambda stored: stored.with_choices_from(bounds))
        return solver

    def _load(self, state: Mapping[str, Any], known: list[Any], complete: Callable[[Variables], Variables]) -> None:
        def region(problem: Problem) -> Region | None:
            if problem.known and not known:
                raise ValueError("This solver had known constraints: pass them to from_state_dict again.")
            if problem.scenarios != case_sets(self._scenarios):
                raise ValueError("Pass the scenarios that this solver had to from_state_dict again, and no others.")
            self._setting = Setting(problem.space, problem.start, complete(problem.variables))
            return self._region()

        self._known_constraints = known
        self._session = Session.from_dict(state, "The solver state", region)

    def __getstate__(self) -> tuple[Any, ...]:
        scenarios = self._scenarios[self._simulates_f :], self._scenarios[: self._simulates_f]
        return self.state_dict(), self._known_constraints, self._setting.variables.choices, scenarios

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, known, choices, *scenarios = state  # formats 1 and 2 had no scenarios
        self._set_scenarios(*(scenarios[0] if scenarios else (None, None)))
        self._load(data, known, lambda stored: replace(stored, choices=choices))
