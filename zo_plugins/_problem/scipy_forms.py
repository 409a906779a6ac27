"""Validation and conversion of SciPy's constraint objects and dicts."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

from .._backend import Array, Constant, Floats, Mask
from .._foreign import to_host
from .constraints import EQUALITY_TOLERANCE
from .whole_vector import WholeConstraints


def listed(constraints: Any) -> list[Any]:
    """Return a constraints argument (None, one constraint or an iterable of them) as a list."""
    if isinstance(constraints, Iterable) and not (isinstance(constraints, Mapping | str) or callable(constraints)):
        return list(constraints)
    return [] if constraints is None else [constraints]


def kept_feasible(item: Any) -> Mask:
    """Return SciPy's `keep_feasible` as a mask, with one entry in all or one per constraint value."""
    return np.array(isinstance(item, LinearConstraint | NonlinearConstraint) and item.keep_feasible, bool).ravel()


def read_constraint(item: Any, name: str, dimension: int) -> WholeConstraints:
    if isinstance(item, LinearConstraint):
        if item.A.shape[1] != dimension:
            raise ValueError(f"The LinearConstraint has {item.A.shape[1]} columns, but x0 has {dimension} variables.")
        product = partial(_linear, item.A, Constant(partial(_transposed, item.A)))
        return WholeConstraints(name, product, _limits(item.lb, item.ub, name), flat=True)
    if isinstance(item, NonlinearConstraint):
        return WholeConstraints(name, item.fun, _limits(item.lb, item.ub, name))
    if isinstance(item, Mapping):
        kind = str(item.get("type")).lower()
        if kind not in ("eq", "ineq") or not callable(item.get("fun")):
            raise ValueError("A constraint dict needs 'type' ('eq' or 'ineq') and a callable 'fun', as in SciPy.")
        function = partial(with_arguments, item["fun"], item.get("args", ()))
        if kind == "eq":
            return WholeConstraints(name, function, _limits(0, 0, name))
        return WholeConstraints(name, function, negated=True)
    if not callable(item):
        raise TypeError(
            "A constraint must be a function, IndexedConstraints, a SciPy constraint or dict, or a list of these, "
            f"not {type(item).__name__}."
        )
    return WholeConstraints(name, item)


def _limits(lower: Any, upper: Any, name: str) -> tuple[Floats, Floats]:
    low, high = np.broadcast_arrays(np.asarray(to_host(lower), float), np.asarray(to_host(upper), float))
    if not (low <= high).all():
        raise ValueError(f"The bounds of constraint {name!r} are crossed or not numbers.")
    room = np.where(low == high, EQUALITY_TOLERANCE, 0.0)
    return low - room, high + room


def _linear(matrix: Any, transposed: Constant, x: Array) -> Array:
    return np.asarray(matrix @ x.T).T if isinstance(x, np.ndarray) else x @ transposed.like(x)


def _transposed(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix).T


def with_arguments(function: Callable[..., Any], arguments: Any, x: Array) -> Any:
    return function(x, *arguments)
