"""The user's known constraints as one function from a point to a vector of constraint values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint

from ..._backend import Backend, Floats, Mask, like, namespace
from ..._foreign import floats, is_foreign, to_host
from ..constraints import (
    ConstraintFamily,
    ConstraintLayout,
    check_same_families,
    distinct_names,
    is_boolean,
    most_values,
)
from ..functions import IndexedConstraints
from ..scipy_forms import kept_feasible, listed, read_constraint
from ..whole_vector import WholeConstraints

NAME = "known"
# Their Jacobian is dense, and a repair solves a dense quadratic program.
MOST_VARIABLES, MOST_ROWS = 1000, 100_000

_REMEMBERED = 50_000  # cache size, in numbers
_REFUSED = 1.0  # the value of a constraint that returns False; True carries no distance, so it becomes -inf

Present = Callable[[Floats, bool], Any]  # from coordinates to a point as the functions take it, flat or not


class Rule(NamedTuple):
    """One known-constraint function, and which of its constraints must never be violated."""

    constraints: WholeConstraints
    kept: Mask | bool = True


def read_rules(known_constraints: Any, dimension: int) -> list[Rule]:
    items = listed(known_constraints)
    names = [NAME] if len(items) == 1 else [f"{NAME}{i}" for i in range(len(items))]
    return [Rule(_read(item, name, dimension)) for item, name in zip(items, names, strict=True)]


def kept_rule(item: Any, name: str, dimension: int) -> Rule:
    """Return the rule for a SciPy constraint with `keep_feasible`."""
    return Rule(_read(item, name, dimension), kept_feasible(item))


def _read(item: Any, name: str, dimension: int) -> WholeConstraints:
    if dimension > MOST_VARIABLES:
        raise ValueError(
            f"Known constraints, and those with keep_feasible=True, take at most {MOST_VARIABLES:,} variables, "
            f"not {dimension:,}."
        )
    if isinstance(item, IndexedConstraints):
        _check_size(item.m)
        return WholeConstraints(name, partial(_with_verdicts, partial(_all_rows, item), 1.0))
    if isinstance(item, Mapping) and callable(item.get("fun")):  # SciPy's sign
        item = {**item, "fun": partial(_with_verdicts, item["fun"], -1.0)}
    if isinstance(item, NonlinearConstraint):  # its bounds say which of 0 and 1 is allowed
        item = NonlinearConstraint(partial(_with_floats, item.fun), item.lb, item.ub)
    return read_constraint(partial(_with_verdicts, item, 1.0) if callable(item) else item, name, dimension)


def _all_rows(constraints: IndexedConstraints, x: Any) -> Any:
    """Query every indexed constraint, with the indices in the same array library and on the same device as `x`."""
    idx, array = np.arange(constraints.m), next(filter(is_foreign, x.values() if isinstance(x, Mapping) else [x]), None)
    return constraints.c(x, idx if array is None else like(idx, array, namespace(array).int64))


def _with_verdicts(function: Callable[..., Any], sign: float, *arguments: Any) -> Any:
    return _as_numbers(function(*arguments), sign)


def _with_floats(function: Callable[..., Any], x: Any) -> Any:
    value = function(x)
    return floats(value) if is_boolean(value) or isinstance(value, list | tuple) else value


def _as_numbers(value: Any, sign: float) -> Any:
    """Replace booleans by constraint values, at any depth. True means allowed."""
    if isinstance(value, Mapping):
        return {name: _as_numbers(item, sign) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_numbers(item, sign) for item in value]
    if is_boolean(value):
        return sign * np.where(to_host(value), -np.inf, _REFUSED)
    return value


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        raise ValueError(
            f"There can be at most {MOST_ROWS:,} known constraints, not {rows:,}. Pass the others as `constraints`."
        )


class Rules:
    """Calls the known constraints at points in the space's coordinates. NaN counts as violated."""

    def __init__(self, rules: list[Rule], present: Present, at: Floats, vectorized: Backend | None = None) -> None:
        """Evaluate at `at` to learn the layout. With `vectorized`, functions get a one-row matrix on that backend."""
        self._rules, self._present = rules, present
        self._backend, self._lead = vectorized or Backend(), int(vectorized is not None)
        self._remembered: dict[bytes, Floats] = {}
        groups = self._evaluate(at)
        self._families = [family for group in groups for family, _ in group]
        names = iter(distinct_names(family.name for family in self._families))
        # One list of families for each rule.
        self.groups = [[replace(family, name=next(names), known=True) for family, _ in group] for group in groups]
        self.layout = ConstraintLayout([family for group in self.groups for family in group])
        _check_size(self.layout.dense_size)
        kept = (np.resize(rule.kept, f.rows) for rule, group in zip(rules, self.groups, strict=True) for f in group)
        self.kept: Mask = np.concatenate([np.zeros(0, bool), *kept])

    def __call__(self, x: Floats) -> Floats:
        """Return the constraint values at `x`. Recent ones are cached, since a search revisits points."""
        if (key := x.tobytes()) not in self._remembered:
            if len(self._remembered) * (len(x) + len(self.kept)) > _REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = self._rows(x)
        return self._remembered[key].copy()

    def _rows(self, x: Floats) -> Floats:
        found = [pair for group in self._evaluate(x) for pair in group]
        if (families := [family for family, _ in found]) != self._families:
            check_same_families(families, self._families)
            found.sort(key=lambda pair: [family.name for family in self._families].index(pair[0].name))
        rows = np.concatenate([np.zeros(0), *(self._backend.host(rows).ravel() for _, rows in found)])
        return np.where(np.isnan(rows), np.inf, rows)

    def afresh(self, x: Floats) -> Floats:
        """Evaluate at `x`, bypassing the cache. If the cached values differ, clear the whole cache."""
        rows = self._rows(x)
        if not np.array_equal(self._remembered.setdefault(x.tobytes(), rows), rows):
            self._remembered.clear()
        return rows.copy()

    def _evaluate(self, x: Floats) -> list[list[tuple[ConstraintFamily, Any]]]:
        point, most = partial(self._present, x[None] if self._lead else x), most_values(len(x))
        return [rule.constraints.evaluate(point, self._lead, self._backend, (), most)[0] for rule in self._rules]
