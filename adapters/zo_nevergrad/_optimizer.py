"""The Nevergrad optimizer. It reads the raw loss and signed constraints before Nevergrad merges them in a penalty."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from nevergrad.optimization import base
from nevergrad.parametrization.parameter import MultiobjectiveReference

from zo_plugins._backend import Backend, Floats, load_backend
from zo_plugins._problem.constraints import joined
from zo_plugins._problem.evaluation import LARGEST_VALUE, Evaluation, has_value
from zo_plugins._problem.evaluator import Failure, Values
from zo_plugins._problem.extras import read_extras
from zo_plugins._problem.functions import (
    IndexedConstraints,
    RowFunction,
    objective_fault,
    objective_value,
    objective_values,
    read_indexed,
    row_function,
)
from zo_plugins._problem.known import Region
from zo_plugins._problem.problem import Problem
from zo_plugins._problem.scenarios import Simulator, case_sets, read_scenarios
from zo_plugins._session import (
    UNCHECKED,
    FeasibilityChecker,
    Result,
    SavedRun,
    Session,
    Settings,
    Ticket,
    TrialInfo,
    check_front_method,
    label,
    run_now,
    with_log,
)
from zo_plugins._storage import pack, unpack

from ._cheap import checkers, region_of
from ._parametrization import Variables

_ROUND_TRIP = 1e-13  # relative error that a value may pick up in a round trip through a candidate


class ZOMinimaxOptimizer(base.ConfiguredOptimizer):  # type: ignore[misc]
    """An optimizer for one to four objectives under many constraints.

    Args:
        method: "auto", "proxlinear", "surrogate", "dszog" or "adszog".
        backend: Where the constraint values are kept: "numpy" or "torch", or on a GPU "torch:cuda" or "cupy".
        options: Settings of "dszog" and "adszog", for bounded variables scaled to [0, 1].
        indexed_constraints: `IndexedConstraints` whose function takes a candidate's value and the indices.
        scenarios: `Scenarios`, `Replications`, or a list. `tell` runs those that are needed on the candidate's value.
    """

    def __init__(
        self,
        *,
        method: str = "auto",
        backend: str | Backend = "numpy",
        options: Mapping[str, float] | None = None,
        indexed_constraints: IndexedConstraints | None = None,
        scenarios: Simulator | Sequence[Simulator] | None = None,
    ) -> None:
        config = {"method": method, "backend": backend, "options": options, "indexed_constraints": indexed_constraints}
        super().__init__(_Optimizer, config | {"scenarios": scenarios})


class _Optimizer(base.Optimizer):  # type: ignore[misc]
    """What `ZOMinimaxOptimizer` builds for one parametrization. Converts candidates to points and back."""

    num_objectives: int  # 0 until the first valid loss, unless the user has set it

    def __init__(self, parametrization: Any, budget: int | None = None, num_workers: int = 1, **config: Any) -> None:
        super().__init__(parametrization, budget=budget, num_workers=num_workers)
        self._settings = Settings.read(config["method"], config["options"], 0)
        self._backend = load_backend(config["backend"])
        self._indexed = read_indexed(config["indexed_constraints"])
        self._scenarios = read_scenarios(config.get("scenarios"), "scenarios", to_call=True)
        if self._scenarios and self._indexed:
            raise ValueError("Scenarios and Replications cannot be combined with IndexedConstraints.")
        self._simulates_f = False  # whether the last loss was left to the scenarios
        self._checker = FeasibilityChecker(self._indexed, self._backend) if self._indexed else None
        self._variables = Variables(self.parametrization)
        self._session: Session | None = None
        self._cheap_count = 0  # cheap constraints that the session knows of
        self._tickets: dict[str, Ticket] = {}  # by the candidate's uid
        self._best: dict[int, Any] = {}  # the best candidate, or those of the front, by `source_id`

    def __getstate__(self) -> dict[str, Any]:
        """Return a state without our private classes, so that changing them cannot break old dumps."""
        return {name: value for name, value in vars(self).items() if name != "_session"} | {
            "_settings": pack(self._settings, self._backend),
            "_tickets": pack(self._tickets, self._backend),
            "_engine": self._session and self._session.to_dict(),  # every release reads the format from this key
            "_checker": self._checker and self._checker.suspects,
            "_variables": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _from_format1(state) if isinstance(state["_settings"], SimpleNamespace) else dict(state)
        run, what = state.pop("_engine"), "The dumped optimizer"
        self.__dict__.update({"_scenarios": [], "_simulates_f": False} | state)
        self._settings = unpack(state["_settings"], what, self._backend)
        self._tickets = unpack(state["_tickets"], what, self._backend)
        self._checker = FeasibilityChecker(self._indexed, self._backend, state["_checker"]) if self._indexed else None
        self._variables = Variables(self.parametrization)
        self._session = run and Session.from_dict(run, what, self._stored_region, self._backend, self._row_function())

    def _stored_region(self, problem: Problem) -> Region | None:
        # Stored points are in the stored space's coordinates, which an earlier release may have chosen.
        self._variables.space = problem.space
        return region_of(self._variables, problem.start)

    def _row_function(self) -> RowFunction | None:
        if self._indexed is None:
            return None
        return row_function(self._indexed, lambda x: self._variables.candidate(x).value, self._backend)

    def _started(self) -> Session:
        """Return the session, begun lazily: users set seeds and cheap constraints after building the optimizer."""
        space, cheap_count = self._variables.space, len(list(checkers(self.parametrization)))
        session, several = self._session, self.num_objectives > 1
        if session is None:
            start = space.locate(self._variables.values(self.parametrization))[0]
            indexed, scenarios = self._indexed.m if self._indexed else 0, case_sets(self._scenarios)
            problem = Problem(space, start, indexed, multiobjective=several, scenarios=scenarios)
            settings = replace(self._settings, seed=int(self._rng.randint(2**31)))
            known = region_of(self._variables, start)
            if known is not None:
                known.warn_if_broken(start, stacklevel=4)
            session = Session.begin(SavedRun.new(problem, settings, known), self._backend, self._row_function(), known)
        elif cheap_count != self._cheap_count or several != session.problem.multiobjective:
            session.redefine(region_of(self._variables, session.problem.start), multiobjective=several)
        self._session, self._cheap_count = session, cheap_count
        return session

    def _num_objectives_set_callback(self) -> None:
        self._no_hypervolume = self.num_objectives > 1  # the base class would spend seconds on it, for nothing

    def _internal_ask_candidate(self) -> Any:
        ticket = self._started().ask()
        candidate = self._variables.candidate(ticket.x)
        if not candidate.satisfies_constraints():  # else the base class would draw 500 more, and swap in its own
            for parameter, _ in list(checkers(candidate)):
                parameter._constraint_checkers = []
        self._tickets[candidate.uid] = ticket
        return candidate

    def tell(
        self,
        candidate: Any,
        loss: Any,
        constraint_violation: Any = None,
        penalty_style: Any = None,
        *,
        outputs: Mapping[str, Any] | None = None,
    ) -> None:
        """Report a result. `constraint_violation` (> 0 is violated) is a scalar, array, list or mapping of those.

        `outputs` holds anything else to keep in the log. It may also come fourth, as in `tell(x, *fun(x.value))`.
        With `scenarios`, a loss of None is left to the first of them.
        """
        if not hasattr(candidate, "uid"):
            raise TypeError("tell needs the candidate, not its value.")
        if isinstance(penalty_style, Mapping):
            outputs, penalty_style = penalty_style, None
        if (simulated := loss is None and bool(self._scenarios)) or has_value(self._read_loss(loss)):
            self._simulates_f = simulated
        loss = ([0.0] * self.num_objectives if self.num_objectives > 1 else 0.0) if simulated else loss
        f, extras = self._read_loss(loss), read_extras(outputs)
        if isinstance(candidate, MultiobjectiveReference):  # no reference point is needed: the front sets its own
            return None if candidate.value is None else self.tell(candidate.value, f, constraint_violation)
        session = self._started()
        point, space = self._variables.values(candidate), self._variables.space
        x, allowed = space.locate(point)
        ticket = self._tickets.get(candidate.uid) or Ticket.unasked(x)
        x = ticket.x if np.allclose(point, space.values(ticket.x), rtol=_ROUND_TRIP, atol=0) else x
        values: Values | Failure = Failure(objective_fault(f), extras)
        largest, check = np.inf, TrialInfo()
        if has_value(f):
            values = session.read_values(f, _unwrapped(constraint_violation), extras)
            if allowed and candidate.satisfies_constraints():
                largest = self._backend.maximum(joined(values.parts, self._backend).rows)
                largest = max(largest, UNCHECKED) if session.lacks_constraints(values) else largest
        if self._checker is not None:
            check = self._checker.check(session, ticket, candidate.value, f, largest)
            largest = label(largest, check)
        info = replace(check, actual=x, inactive=self._variables.inactive(point))
        number = session.take(ticket, values, info, outside=None if allowed else point)
        self._tickets.pop(candidate.uid, None)
        if self._scenarios and allowed:
            number, f, largest = self._with_scenarios(x, f)
        archive = session.archive
        leaders = {point.source_id for point in [*archive.front.points, archive.best, archive.checked] if point}
        self._best = {i: each for i, each in (self._best | {number: candidate}).items() if i in leaders}
        # Pass only the largest violation: enough for the base class's counters, callbacks and archive.
        violation = None if largest <= 0 else [largest if largest < LARGEST_VALUE else LARGEST_VALUE]
        count = self.num_objectives
        super().tell(candidate, np.broadcast_to(f, count).copy() if count > 1 else f, violation, penalty_style)
        self._num_objectives = count

    def _simulate(self, *, final: bool) -> None:
        def value_at(x: Floats) -> Any:
            return self._variables.candidate(x).value

        if self._scenarios and self._session is not None:
            run_now(self._started(), self._scenarios, value_at, objective=self._simulates_f, final=final)

    def _with_scenarios(self, x: Floats, f: float | Floats) -> tuple[int, float | Floats, float]:
        """Run the simulations that are due. Return the point's `source_id`, its loss and its largest constraint."""
        self._simulate(final=False)
        point = next((each for each in reversed(self._started().archive.points()) if (each.x == x).all()), None)
        if point is None or (found := point.simulations) is None:
            return -1, f, np.inf
        f = point.f if point.objectives is None else point.objectives
        return point.source_id, f, found.largest if found.complete else max(found.largest, UNCHECKED)

    def _read_loss(self, loss: Any) -> float | Floats:
        """Parse a loss. The first valid one fixes the number of objectives, and a scalar NaN fails them all."""
        several = len(loss) > 1 if isinstance(loss, list | tuple) else math.prod(getattr(loss, "shape", ())) > 1
        f = objective_values(loss) if several else objective_value(loss)
        if several:
            check_front_method(self._settings.method, self._settings.options)
        if several or has_value(f):
            if self.num_objectives not in (0, np.size(f)):
                raise ValueError(
                    f"The number of objectives has changed: it was {self.num_objectives}, and is now {np.size(f)}."
                )
            self.num_objectives = np.size(f)
        return f

    def _internal_tell_candidate(self, candidate: Any, loss: float) -> None:
        """Do nothing: `tell` has recorded the result, and this loss includes a penalty."""

    def recommend(self) -> Any:
        """Return the best feasible candidate, else the least violating one; `result().feasible` says which.

        With several objectives, return the most balanced candidate on the Pareto front.
        """
        self._simulate(final=True)
        answer = None if self._session is None else self._started().answer().point
        if answer is None:
            return self.parametrization.spawn_child()
        return self._candidate_of(answer)

    def _candidate_of(self, point: Evaluation) -> Any:
        if point.source_id in self._best and point.repeats == 1:
            return self._best[point.source_id]
        candidate = self._variables.candidate(point.x)
        candidate.loss, candidate._losses = point.f, None if point.objectives is None else point.objective_values.copy()
        return candidate

    def pareto_front(self, size: int | None = None, subset: str = "random", subset_tentatives: int = 12) -> list[Any]:
        """Return the non-dominated feasible candidates, or `size` evenly spaced ones. `subset` is ignored."""
        if self.num_objectives < 2:
            return [self.recommend()]
        if size is not None and size < 1:
            raise ValueError(f"size must be at least 1, not {size!r}.")
        return [self._candidate_of(point) for point in self._started().answer().front.spread(size)]

    def result(self) -> Result:
        """Return the result as `minimize` would, plus `params`: the recommended value."""
        value = self.recommend().value
        result = self._started().result()
        result.update(params=value, nfev=self.num_tell)
        if (found := result.history["evidence"]) is not None:
            found["labels"] = [{"params": self._variables.candidate(x).value} for x in found["x"]]
        for point, candidate in zip(result.get("front", ()), self.pareto_front(), strict=False):
            point.update(params=candidate.value)
        return with_log(result, self._started().evaluations(self._variables))


def _unwrapped(told: Any) -> Any:
    """Remove the list in which Nevergrad's `minimize` wraps what a constraint function returns."""
    return told[0] if isinstance(told, list | tuple) and len(told) == 1 and not np.isscalar(told[0]) else told


def _from_format1(state: dict[str, Any]) -> dict[str, Any]:
    """Convert the state of a format 1 dump, whose private classes were loaded as plain namespaces."""
    new, backend = dict(state), state["_backend"]
    settings, checker, cheap = state["_settings"], new.pop("_inspector"), new.pop("_cheap")
    tickets = {uid: Ticket(old.x, old.slot, old.variant) for uid, old in state["_tickets"].items()}
    new["_settings"] = pack(Settings(settings.method, settings.options, settings.seed), backend)
    new["_tickets"] = pack(tickets, backend)
    new["_checker"], new["_cheap_count"] = checker and checker._suspects, cheap.count if cheap else 0
    return new
