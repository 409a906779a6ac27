"""`Scenarios`: limits that come in costly simulations, and the reading of what one simulation returns."""

import time
import zlib
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .._backend import Backend, Floats
from .constraints import UNNAMED, joined, named_arrays
from .evaluation import LARGEST_VALUE, has_value
from .extras import Extras, read_extras
from .functions import Catch, Failed, guarded, objective_fault, objective_value, objective_values
from .replications import Replications, Stream, read_block
from .simulations import CaseSet, Name, Simulation, shape_of, title_of

MOST_CASES = 10**7
NO_TABLE = "`evaluated` cannot be used with Scenarios or Replications. To go on from an earlier run, use `checkpoint`."

_HOST = Backend()


class Case(NamedTuple):
    """One scenario, or a `Stream` of a `Replications`, as it is sent to a worker."""

    family: int
    scenario: int
    name: Name
    value: Any

    @property
    def argument(self) -> Any:
        """What `simulate` gets after x."""
        return self.value.rng() if isinstance(self.value, Stream) else self.value

    @property
    def size(self) -> int:
        """The replications in a vectorized call; otherwise 0."""
        return self.value.size if isinstance(self.value, Stream) else 0


class Outcome(NamedTuple):
    """A simulation, with what only the log keeps."""

    simulation: Simulation
    extras: Extras | None = None
    seconds: float | None = None


class Scenarios:
    """Limits that must hold in each of many scenarios, of which the search simulates only those that matter.

    Args:
        simulate: `simulate(x, case)` returns that scenario's limits, in any form that constraints take. In place of
            `fun`, it returns f or `(f, limits)`. For a `Solver`, which calls nothing, it may be None.
        cases: A sequence, or a mapping by name.
        may_fail: The share of the scenarios that may be broken, or a dict with a share for each limit that it names.
        objective: In place of `fun`, whether the "worst" or the "mean" f is minimized.
    """

    def __init__(
        self,
        simulate: Callable[[Any, Any], Any] | None,
        cases: Any,
        *,
        may_fail: float | Mapping[str, float] = 0,
        objective: str = "worst",
    ) -> None:
        if simulate is not None and not callable(simulate):
            raise TypeError(f"Scenarios needs a function simulate(x, case), not {type(simulate).__name__}.")
        if objective not in ("worst", "mean"):
            raise ValueError(f"objective must be 'worst' or 'mean', not {objective!r}.")
        if isinstance(cases, str | bytes | Set) or not hasattr(cases, "__len__") or hasattr(cases, "columns"):
            hint = " For a DataFrame's rows, pass `table.to_dict('index')`." * hasattr(cases, "columns")
            raise TypeError(f"cases must be a sequence or a mapping by name, not {type(cases).__name__}.{hint}")
        if not 0 < len(cases) <= MOST_CASES:
            raise ValueError(f"Scenarios needs from 1 to {MOST_CASES:,} cases, and was given {len(cases):,}.")
        for share in may_fail.values() if isinstance(may_fail, Mapping) else [may_fail]:
            if isinstance(share, bool) or not (isinstance(share, Real) and 0 <= float(share) < 1):
                raise ValueError(f"may_fail must be a share of the scenarios, at least 0 and below 1, not {share!r}.")
        self.simulate, self.cases, self.may_fail, self.objective = simulate, cases, may_fail, objective
        self._keys: Sequence[Any] | None = list(cases.keys()) if hasattr(cases, "keys") else None
        self._values = [value for _, value in cases.items()] if hasattr(cases, "keys") else cases
        self._values = self._values if isinstance(self._values, range | np.ndarray) else list(self._values)

    def __repr__(self) -> str:
        return f"Scenarios({len(self._values):,} cases, may_fail={self.may_fail!r}, objective={self.objective!r})"

    def _name(self, scenario: int) -> Name:
        given = (self._keys or self._values)[scenario]
        if isinstance(given, Integral) and not isinstance(given, bool):
            return int(given)
        return str(given) if self._keys or isinstance(given, str) else scenario

    def _case(self, family: int, scenario: int) -> Case:
        return Case(family, scenario, self._name(scenario), self._values[scenario])

    @cached_property
    def _set(self) -> CaseSet:
        count, shares = len(self._values), self.may_fail
        fingerprint = zlib.crc32(repr([*map(self._name, range(count))]).encode())
        if isinstance(shares, Mapping):
            return CaseSet(count, fingerprint, 0.0, {str(k): float(v) for k, v in shares.items()}, self.objective)
        return CaseSet(count, fingerprint, float(shares), {}, self.objective)


Simulator = Scenarios | Replications


def case_sets(families: Sequence[Simulator], *, vectorized: bool = False) -> list[CaseSet]:
    return [replace(each._set, vectorized=True) if vectorized else each._set for each in families]


def case_of(families: Sequence[Simulator], family: int, scenario: int, size: int = 0) -> Case:
    """Return a scenario, or the replications from that number on: `size` of them in a vectorized call."""
    if isinstance(given := families[family], Scenarios):
        return given._case(family, scenario)
    return Case(family, scenario, f"replication {scenario}", Stream(scenario, size))


def read_scenarios(given: Any, what: str, *, to_call: bool) -> list[Simulator]:
    """Return the argument `what` as a list. `to_call` says that we, and not the user, run the simulations."""
    families = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for each in families:
        if not isinstance(each, Simulator):
            raise TypeError(f"{what} must be Scenarios or Replications, not {type(each).__name__}.")
        if to_call and each.simulate is None:
            raise TypeError(f"These {type(each).__name__} need a function simulate: only a Solver can do without one.")
    return families


def simulate(
    function: Any, x: Any, case: Case, catch: Catch, *, objective: bool | None, several: bool = False
) -> Outcome:
    """Run one case. `objective` says if it gives one, or `several`; for None, a tuple `(f, limits)` shows it."""
    began = time.perf_counter()
    try:
        returned = guarded(function, catch, x, case.argument)
    except Failed as error:
        return failure(case, str(error), time.perf_counter() - began)
    seconds, extras, f = time.perf_counter() - began, None, None
    if returned is None:
        raise TypeError(f"simulate returned None for {title_of(case.name)!r}.")
    is_tuple = isinstance(returned, tuple) and not (several and all(isinstance(each, Real) for each in returned))
    if (
        objective is False
        and is_tuple
        and len(returned) == 2
        and [isinstance(each, Mapping) for each in returned] == [0, 1]
    ):
        raise TypeError(
            "simulate returned (f, limits), but as a constraint it gives only limits. Pass it in place of fun."
        )
    if objective is not False and is_tuple and len(returned) == 3 and isinstance(returned[2], Mapping):
        returned, extras = returned[:2], read_extras(returned[2])
    if objective is not False and is_tuple and len(returned) == 2:
        f, returned = returned
    elif objective and isinstance(returned, Mapping):
        raise TypeError("In place of fun, simulate must return f or (f, limits). For limits alone, use constraints=.")
    elif objective:
        f, returned = returned, None
    if case.size:
        return Outcome(read_block(case.scenario, case.name, case.size, f, returned), seconds=seconds)
    return Outcome(read_simulation(case, f, returned), extras, seconds)


def failure(case: Case, cause: str, seconds: float | None = None) -> Outcome:
    return Outcome(Simulation(case.scenario, case.name, cause=cause), seconds=seconds)


def read_simulation(case: Case, f: Any, limits: Any) -> Simulation:
    """Check one scenario's objectives and limits, either of which may be None. A NaN makes it a failure."""
    objectives: Floats = np.zeros(0)
    if f is not None:
        several = len(f) > 1 if isinstance(f, list | tuple) else np.prod(getattr(f, "shape", ())) > 1
        objectives = np.atleast_1d(objective_values(f) if several else objective_value(f))
        if not has_value(objectives):
            return Simulation(case.scenario, case.name, cause=objective_fault(objectives.squeeze()))
    parts = named_arrays(limits, _HOST, UNNAMED)
    whole = joined(dict(sorted(parts.items())), _HOST)  # so that their order may change
    found = Simulation(case.scenario, case.name, shape_of(whole.layout.families), whole.rows, objectives)
    if found.largest < LARGEST_VALUE:
        return found
    row = int(np.argmax(~(whole.rows < LARGEST_VALUE)))
    return Simulation(case.scenario, case.name, cause=f"its limit {whole.layout.name_at(row)!r} was NaN or infinite")
