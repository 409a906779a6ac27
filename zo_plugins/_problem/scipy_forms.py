"""SciPy's forms of a start, bounds, integrality and constraints, checked and turned into ours."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from .._backend import Array, Floats, like
from .constraints import EQUALITY_TOLERANCE, warn_if_boolean
from .space import Space
from .whole_vector import WholeConstraints


def read_space(x0: Any, bounds: Any, integrality: Any) -> tuple[Space, Floats]:
    """Check SciPy-style arguments, and return their space and the start within it."""
    try:
        start = np.atleast_1d(np.array(x0, dtype=float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"x0 must be a vector of real numbers: {error}") from error
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a non-empty 1-D vector, but it has shape {start.shape}.")
    if not np.isfinite(start).all():
        where = np.flatnonzero(~np.isfinite(start))[0]
        raise ValueError(f"x0 must be finite, but x0[{where}] is {start[where]}.")
    low, high = _read_bounds(bounds, len(start))
    whole = _per_variable(False if integrality is None else integrality, len(start), "integrality") != 0
    if ((start < low) | (start > high)).any():
        warnings.warn("x0 lies outside the bounds and was clipped to them.", stacklevel=4)
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    if (low > high).any():
        raise ValueError(f"The bounds of integer variable {np.flatnonzero(low > high)[0]} contain no integer.")
    space = Space.build(low, high, step=whole.astype(float))
    return space, space.snap(start)


def _read_bounds(bounds: Any, dimension: int) -> tuple[Floats, Floats]:
    if bounds is None:
        bounds = Bounds()
    if isinstance(bounds, Bounds):
        low, high = (_per_variable(side, dimension, "bounds") for side in (bounds.lb, bounds.ub))
    else:
        pairs = list(bounds)
        if len(pairs) != dimension or any(np.shape(pair) != (2,) for pair in pairs):
            raise ValueError(f"bounds must be a Bounds, or one (low, high) pair for each of the {dimension} variables.")
        low = np.array([-np.inf if a is None else a for a, _ in pairs], float)
        high = np.array([np.inf if b is None else b for _, b in pairs], float)
    bad = ~(low <= high) | (low == np.inf) | (high == -np.inf)
    if bad.any():
        i = np.flatnonzero(bad)[0]
        raise ValueError(f"The bounds of variable {i} are crossed or not numbers: lower {low[i]}, upper {high[i]}.")
    return low, high


def _per_variable(values: Any, dimension: int, name: str) -> Floats:
    array = np.array(values, float)
    if array.ndim > 1 or array.size not in (1, dimension):
        raise ValueError(f"{name} has shape {array.shape}, but x0 has {dimension} variables.")
    return np.broadcast_to(array, dimension).copy()


def read_constraint(item: Any, name: str, dimension: int) -> WholeConstraints:
    if isinstance(item, LinearConstraint):
        if item.A.shape[1] != dimension:
            raise ValueError(f"The LinearConstraint has {item.A.shape[1]} columns, but x0 has {dimension} variables.")
        return WholeConstraints(name, partial(_linear, item.A), _limits(item.lb, item.ub, name))
    if isinstance(item, NonlinearConstraint):
        return WholeConstraints(name, item.fun, _limits(item.lb, item.ub, name))
    if isinstance(item, Mapping):
        kind = str(item.get("type")).lower()
        if kind not in ("eq", "ineq") or not callable(item.get("fun")):
            raise ValueError("A constraint dict needs 'type' ('eq' or 'ineq') and a callable 'fun', as in SciPy.")
        function = partial(with_arguments, item["fun"], item.get("args", ()))
        if kind == "eq":
            return WholeConstraints(name, function, _limits(0, 0, name))
        return WholeConstraints(name, partial(_negated, function, name))
    if not callable(item):
        raise TypeError(
            "A constraint must be a function, IndexedConstraints, a SciPy constraint or dict, or a list of these, "
            f"not {type(item).__name__}."
        )
    return WholeConstraints(name, item)


def _limits(lower: Any, upper: Any, name: str) -> tuple[Floats, Floats]:
    low, high = np.broadcast_arrays(np.asarray(lower, float), np.asarray(upper, float))
    if not (low <= high).all():
        raise ValueError(f"The bounds of constraint {name!r} are crossed or not numbers.")
    room = np.where(low == high, EQUALITY_TOLERANCE, 0.0)
    return low - room, high + room


def _linear(matrix: Any, x: Array) -> Array:
    if isinstance(x, np.ndarray):
        return np.asarray(matrix @ x.T).T
    return x @ like((matrix.toarray() if scipy.sparse.issparse(matrix) else np.asarray(matrix)).T, x)


def _negated(function: Callable[..., Any], name: str, x: Array) -> Array:
    values = function(x)
    warn_if_boolean(values, name, "met, but so does False, since 0 >= 0")
    return -1.0 * (values if hasattr(values, "shape") else np.asarray(values, float))


def with_arguments(function: Callable[..., Any], arguments: Any, x: Array) -> Any:
    return function(x, *arguments)
