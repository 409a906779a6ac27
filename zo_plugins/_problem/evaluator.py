"""Calls the functions of one `minimize` call, and checks what they return."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, Backend, Floats, Indices
from .._foreign import to_host
from .constraints import UNNAMED, ConstraintFamily, distinct_names, most_values
from .estimates import Estimates, estimates_in
from .evaluation import has_value
from .extras import Extras, read_extras
from .functions import (
    Catch,
    Failed,
    FiniteSum,
    IndexedConstraints,
    check_count,
    check_objective_count,
    guarded,
    indexed_constraint_values,
    indexed_values,
    objective_fault,
    objective_value,
    objective_values,
)
from .known import Rule, Rules, kept_rule, read_rules
from .scenarios import Case, Outcome, Scenarios, Simulator, simulate
from .scipy_forms import kept_feasible, listed, read_constraint
from .start import Setting
from .whole_vector import WholeConstraints, flat_families

SHARDS = 16  # executor tasks per chunk of a constraint pass: enough for a workstation's cores

_SMALLEST_SHARD = 256  # constraints: sending fewer to a worker costs more than computing them
_DATA_CHUNK = 2**16  # terms of a finite sum in one call, which keeps memory flat in their number

# One item of `constraints`. A list of families is a `keep_feasible` constraint, whose values the engine fills in.
Part = WholeConstraints | tuple[ConstraintFamily, IndexedConstraints] | list[ConstraintFamily]


def read_constraints(
    constraints: Any, known_constraints: Any, setting: Setting, vectorized: Backend | None = None
) -> tuple[list[Part], Rules | None]:
    """Return the constraints that an evaluation computes, in the user's order, and the known constraints."""
    items, dimension = (
        [each for each in listed(constraints) if not isinstance(each, Simulator)],
        setting.space.dimension,
    )
    if any(isinstance(each, Simulator) for item in items if isinstance(item, Mapping) for each in item.values()):
        raise TypeError("Give several Scenarios or Replications as a list, not as a dict.")
    parts: list[Part] = []
    kept: dict[int, Rule] = {}
    for i, item in enumerate(items):
        name = UNNAMED if len(items) == 1 else f"{UNNAMED}{i}"
        if isinstance(item, IndexedConstraints):
            parts.append((ConstraintFamily(name, [int(item.m)], indexed=True), item))
            continue
        parts.append(read_constraint(item, name, dimension))
        if kept_feasible(item).any():
            kept[i] = kept_rule(item, name, dimension)
    if not (functions := [*kept.values(), *read_rules(known_constraints, dimension)]):
        return parts, None
    present = partial(setting.present, place=vectorized.asarray) if vectorized else setting.present
    rules = Rules(functions, present, setting.start, vectorized)
    for i, families in zip(kept, rules.groups, strict=False):
        parts[i] = families
    return parts, rules


def _may_be_objective(value: Any, lead: int) -> bool:
    if value is None or isinstance(value, Mapping | list | tuple | str):
        return False
    return math.prod(getattr(value, "shape", ())) == max(lead, 1)


def _placeholder(multiobjective: bool, vectorized: bool, _: Any) -> Any:
    """Stand in for `fun`, when the simulations give the objective."""
    return np.zeros((1,) * vectorized + (2,) * multiobjective)


def _check_one(count: int) -> None:
    if count > 1:
        raise ValueError(f"The objective must be one number, but simulate gave {count}. For several, see pareto_front.")


class Values(NamedTuple):
    """What the functions returned at one point or, with `vectorized`, at a matrix of points."""

    f: Any
    families: list[ConstraintFamily]  # in the user's order
    parts: Mapping[str, Array]  # the values of each dense family
    extras: Extras | None = None
    seconds: float | None = None
    estimates: Estimates | None = None

    def estimates_at(self, position: int, count: int) -> Estimates | None:
        """Return one point's statistics from a vectorized call, which lists each limit's points in turn."""
        if self.estimates is None or len(self.estimates.names) % count:
            return None
        own = self.estimates[np.arange(position, len(self.estimates.names), count)]
        return own.named([name.removesuffix(f"[{position}]") for name in own.names])


class Failure(NamedTuple):
    """A failed evaluation, and its cause."""

    cause: str
    extras: Extras | None = None
    seconds: float | None = None


class Evaluator:
    """Calls the objective and the constraints. It is picklable if they are, so it can be sent to workers."""

    def __init__(
        self,
        fun: Any,
        constraints: list[Part],
        setting: Setting,
        backend: Backend,
        vectorized: bool,
        catch: Any,
        *,
        multiobjective: bool = False,
        scenarios: Sequence[Simulator] = (),
    ) -> None:
        """`scenarios` has all the problem's `Scenarios` and `Replications`, with `fun` first if it is one."""
        # Without their cases, which would be sent to a worker with each call.
        self._simulators, self._simulates_f = [each.simulate for each in scenarios], isinstance(fun, Simulator)
        fun = partial(_placeholder, multiobjective, vectorized) if self._simulates_f else fun
        if not (callable(fun) or isinstance(fun, FiniteSum)):
            raise TypeError(
                f"fun must be a function, Scenarios, Replications or a FiniteSum, not {type(fun).__name__}."
            )
        if multiobjective and isinstance(fun, FiniteSum):
            raise TypeError("A FiniteSum is one objective. For a front, fun must return all the objectives.")
        self._multiobjective = multiobjective
        self._catch: Catch = (catch,) if isinstance(catch, type) else tuple(catch)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self._catch):
            raise TypeError(f"catch must hold exception types, not {catch!r}.")
        self._fun, self._parts, self._setting = fun, constraints, setting
        self._backend, self.vectorized = backend, vectorized
        self._device_values: Callable[[Array], Array] | None = None
        self._split_rows: tuple[Array, list[tuple[IndexedConstraints, Array]], Array] | None = None
        self._indexed = [part for part in constraints if isinstance(part, tuple) and part[0].size]
        self.indexed = sum(family.size for family, _ in self._indexed)
        check_count(self.indexed, "The total number of indexed constraints", 0)
        self.data_size = int(fun.n) if isinstance(fun, FiniteSum) else None
        for each in scenarios:
            others = {"IndexedConstraints": self.indexed, "a FiniteSum": self.data_size}
            others["vectorized=True"] = vectorized and isinstance(each, Scenarios)
            if other := next(filter(others.get, others), None):
                kind = type(each).__name__
                raise ValueError(f"{kind} cannot be combined with {other}: each simulation is a call of its own.")

    @property
    def takes_device_points(self) -> bool:
        """Whether `points` and `data` may be on the backend. Integers and categories must be decoded on the host."""
        return self.vectorized and not (self._setting.space.step.any() or self._setting.variables.choices)

    def run(self, x: Floats, request: Case | Indices | None) -> Values | Failure | Outcome:
        """Simulate one case, or else `evaluate` one point on the terms `request`."""
        if not isinstance(request, Case):
            return self.evaluate(x[None] if self.vectorized else x, request)
        function, objective = self._simulators[request.family], self._simulates_f and not request.family
        point = self._on_backend(np.tile(x, (request.size, 1))) if request.size else self._setting.present(x)
        found = simulate(function, point, request, self._catch, objective=objective, several=self._multiobjective)
        if objective and not found.simulation.cause:
            (check_objective_count if self._multiobjective else _check_one)(found.simulation.f.shape[-1])
        return found

    def evaluate(self, points: Array, data: Array | None) -> Values | Failure:
        """Evaluate the objective and dense constraints at one point or, with `vectorized`, at a matrix of points."""
        backend, lead = self._backend, points.shape[0] if self.vectorized else 0
        # Each function gets its own copy, which it may overwrite.
        x = partial(self._on_backend if self.vectorized else self._setting.present, points)
        began, extras, most = time.perf_counter(), None, most_values(points.shape[-1])
        try:
            if isinstance(self._fun, FiniteSum):
                returned = self._mean_loss(points, data)
            else:
                returned = guarded(self._fun, self._catch, x())
            returned, extras = self._without_extras(returned, lead)
            f, joint = self._split(returned, lead)
            if not lead and not has_value(f):
                return Failure(objective_fault(f), extras, time.perf_counter() - began)
            name = "fun" if self._parts else UNNAMED
            families, estimates = flat_families(joint, name, lead, backend, most), [estimates_in(joint, name)]
            for part in self._parts:
                if isinstance(part, WholeConstraints):
                    more, behind = part.evaluate(x, lead, backend, self._catch, most)
                    families, estimates = families + more, [*estimates, behind]
                else:
                    families += [(family, None) for family in (part if isinstance(part, list) else part[:1])]
        except Failed as error:
            return Failure(str(error), extras, time.perf_counter() - began)
        names = distinct_names(family.name for family, _ in families)
        parts = {name: rows for name, (_, rows) in zip(names, families, strict=True) if rows is not None}
        renamed = [f if f.name == name else replace(f, name=name) for name, (f, _) in zip(names, families, strict=True)]
        return Values(f, renamed, parts, extras, time.perf_counter() - began, Estimates.joined(estimates))

    def _on_backend(self, x: Array, flat: bool = False) -> Any:
        if isinstance(x, np.ndarray):
            return self._setting.present(x, flat, self._backend.asarray)
        self._device_values = self._device_values or self._setting.space.values_on(self._backend)
        values = self._device_values(x)
        return values if flat else self._setting.variables.present(values, self._backend.asarray)

    def _without_extras(self, returned: Any, lead: int) -> tuple[Any, Extras | None]:
        """Split the extra outputs off `(f, c, outputs)`. A tuple of three objectives is left whole."""
        if not (isinstance(returned, tuple) and len(returned) == 3):
            return returned, None
        if _may_be_objective(returned[2], lead) and _may_be_objective(returned[1], lead):
            return returned, None
        if self._multiobjective and _may_be_objective(returned[0], lead) and has_value(to_host(returned[0])):
            return returned, None
        return returned[:2], read_extras(returned[2])

    def _split(self, returned: Any, lead: int) -> tuple[Any, Any]:
        """Return the checked objectives, and the constraints if `fun` returned those too."""
        paired = isinstance(returned, tuple) and len(returned) == 2
        if not self._multiobjective:
            f, joint = returned if paired else (returned, None)
            return self._one_for_each(f, lead) if lead else objective_value(self._backend.note_wait(f)), joint
        # A pair is two objectives, unless its first item holds several or its second cannot be an objective.
        paired = paired and (np.size(to_host(returned[0])) > max(lead, 1) or not _may_be_objective(returned[1], lead))
        f, joint = returned if paired else (returned, None)
        return self._several_for_each(f, lead) if lead else objective_values(self._backend.note_wait(f)), joint

    def _one_for_each(self, f: Any, lead: int) -> Array:
        values = self._backend.asarray(f)
        if tuple(values.shape) != (lead,):
            raise ValueError(f"With vectorized=True, fun must return shape ({lead},), not {tuple(values.shape)}.")
        return values

    def _several_for_each(self, f: Any, lead: int) -> Array:
        if isinstance(f, tuple | list) and all(np.size(to_host(each)) == lead for each in f):
            f = self._backend.xp.stack([self._one_for_each(each, lead) for each in f], axis=1)
        values = self._backend.asarray(f)
        if values.ndim != 2 or values.shape[0] != lead:
            raise ValueError(
                f"With vectorized=True, fun must return shape ({lead}, objectives), or a list with a vector for each "
                f"objective, not shape {tuple(values.shape)}."
            )
        check_objective_count(values.shape[1])
        return values

    def _mean_loss(self, points: Array, data: Array | None) -> Array:
        backend, total = self._backend, 0.0
        count = self._fun.n if data is None else data.shape[0]
        for start in range(0, count, _DATA_CHUNK):
            stop = min(start + _DATA_CHUNK, count)
            idx = backend.arange(start, stop) if data is None else backend.indices(data[start:stop] + 0)
            losses = guarded(self._fun.loss, self._catch, self._on_backend(points), idx)
            total = total + backend.xp.sum(indexed_values(losses, idx, points.shape[:-1], backend), axis=-1)
        return total / count

    def query(
        self, points: Floats, rows: Array, submit: Callable[[Floats, Array], Callable[[], Array]] | None = None
    ) -> Array:
        """Return the indexed constraints `rows` at each point. `submit` sends a shard of them to a worker."""
        xp, count = self._backend.xp, rows.shape[0]
        if submit is not None and count >= _SMALLEST_SHARD * SHARDS:
            edges = np.linspace(0, count, SHARDS + 1).astype(int).tolist()
            shards = [submit(points, rows[a:b]) for a, b in pairwise(edges)]
            return xp.concat([shard() for shard in shards], axis=1)
        if len(self._indexed) == 1:
            return self._query_one(self._indexed[0][1], points, rows)
        if (split := self._split_rows) is None or split[0] is not rows:  # a working set is split only once
            self._split_rows = split = rows, *self._by_family(rows)
        pieces = [self._query_one(constraints, points, own) for constraints, own in split[1]]
        return xp.take(xp.concat(pieces, axis=1), split[2], axis=1)

    def _by_family(self, rows: Array) -> tuple[list[tuple[IndexedConstraints, Array]], Array]:
        """Return each family's own indices among `rows`, and the order that restores those. It waits once."""
        backend, xp = self._backend, self._backend.xp
        firsts = np.cumsum([0, *(family.size for family, _ in self._indexed)])
        owners = xp.searchsorted(backend.indices(firsts), rows, side="right")
        order = xp.argsort(owners)
        grouped = xp.take(rows, order)
        ends = backend.host(xp.searchsorted(xp.take(owners, order), backend.arange(1, len(firsts) + 1))).tolist()
        spans = zip(self._indexed, firsts.tolist(), ends, ends[1:], strict=False)
        return [(each[1], grouped[a:b] - first) for each, first, a, b in spans if b > a], xp.argsort(order)

    def _query_one(self, constraints: IndexedConstraints, points: Floats, rows: Array) -> Array:
        backend = self._backend

        def call(x: Floats) -> Array:
            try:
                returned = guarded(constraints.c, self._catch, self._on_backend(x), rows + 0)
            except Failed:
                return backend.asarray(np.full((*x.shape[:-1], rows.shape[0]), np.nan))
            return indexed_constraint_values(returned, rows, x.shape[:-1], backend)

        return call(points) if self.vectorized else backend.xp.stack([call(x) for x in points])
