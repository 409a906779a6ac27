"""Cheap constraints (`register_cheap_constraint`) as known constraints."""

import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from zo_plugins._backend import Floats
from zo_plugins._problem.known import Region, Rule, Rules, Unsatisfiable
from zo_plugins._problem.whole_vector import WholeConstraints

from ._parametrization import Variables

_NAME = "cheap"

CheapConstraints = SimpleNamespace  # format 1 dumps refer to this class; it loads as plain attributes


def checkers(parameter: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (parameter, function) for each cheap constraint registered on `parameter` or its children."""
    for function in parameter._constraint_checkers:
        yield parameter, function
    for child in getattr(parameter, "_content", {}).values():
        yield from checkers(child)


def region_of(variables: Variables, start: Floats) -> Region | None:
    """Return the cheap constraints' region. If no feasible point is found, they stop binding: Nevergrad goes on too."""
    candidate, at = variables.candidate(start), start.copy()
    if not (functions := list(checkers(candidate))):
        return None

    def rows(x: Floats) -> Floats:
        variables.move(candidate, x, at)  # a new candidate would take ten times as long
        at[:] = x
        return np.array([_violation(function(parameter.value)) for parameter, function in functions])

    rules = Rules([Rule(WholeConstraints(_NAME, rows))], lambda x, _: x, start)
    try:
        return Region(rules, variables.space, start)
    except Unsatisfiable as error:
        warnings.warn(f"{error} Candidates may now break them.", stacklevel=2)
        return Region(rules, variables.space, start, binding=False)


def _violation(value: Any) -> float:
    """Convert a cheap constraint's result to our sign (<= 0 is satisfied). As in Nevergrad, NaN is satisfied."""
    if isinstance(value, bool | np.bool_):
        return -np.inf if value else 1.0
    return -np.inf if np.isnan(value) else -float(value)
