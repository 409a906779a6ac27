"""Wrappers for the user's functions, the exception guard around each call, and checks of return values."""

import logging
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from .._backend import Array, Backend, Floats
from .._foreign import to_host
from .._kernels.shuffle import MAX_ROWS
from .constraints import refuse_booleans
from .evaluation import MOST_OBJECTIVES, has_value

logger = logging.getLogger("zo_plugins")

_LONGEST_CAUSE = 200  # characters of an exception's text that a result keeps

Catch = tuple[type[BaseException], ...]
RowFunction = Callable[[Floats, Array], Array]  # (host points, backend indices) -> shape (points, indices)


def check_count(value: Any, name: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= MAX_ROWS:
        raise ValueError(f"{name} must be an integer from {least} to {MAX_ROWS:,}, not {value!r}.")


@dataclass(frozen=True)
class IndexedConstraints:
    """`m` constraints that can be queried one by one: `c(x, idx)` returns one value for each index in `idx`."""

    c: Callable[..., Any]
    m: int

    def __post_init__(self) -> None:
        if not callable(self.c):
            raise TypeError(f"IndexedConstraints needs a function c(x, idx), not {type(self.c).__name__}.")
        check_count(self.m, "The number of indexed constraints, m,", 0)


@dataclass(frozen=True)
class FiniteSum:
    """An objective that is the mean of `n` terms: `loss(x, idx)` returns one value for each index in `idx`."""

    loss: Callable[..., Any]
    n: int

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise TypeError(f"FiniteSum needs a function loss(x, idx), not {type(self.loss).__name__}.")
        check_count(self.n, "The number of terms, n,", 1)


def read_indexed(constraints: Any) -> IndexedConstraints | None:
    """Validate the adapters' argument `indexed_constraints`. Return None if it holds no constraint."""
    if constraints is not None and not isinstance(constraints, IndexedConstraints):
        raise TypeError(f"indexed_constraints must be IndexedConstraints(c, m), not {type(constraints).__name__}.")
    return constraints if constraints and constraints.m else None


class Failed(Exception):
    """The user's function raised something that `catch` covers."""


def guarded(function: Callable[..., Any], catch: Catch, *arguments: Any) -> Any:
    """Call `function`, turning `catch` into `Failed`. Our checks of the result stay outside, so `catch` hides none."""
    try:
        return function(*arguments)
    except catch as error:
        logger.info("An evaluation failed: %s", printable(repr(error)))
        text = textwrap.shorten(f"{type(error).__name__}: {error}".removesuffix(": "), _LONGEST_CAUSE)
        raise Failed(printable(text)) from error


def printable(text: str) -> str:
    """Escape unprintable characters, so that the user's text cannot move the terminal's cursor."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def objective_fault(f: float | Floats) -> str:
    """Describe an unusable objective value. Of several, name one that is NaN, or else the largest in magnitude."""
    worst = int(np.argmax(np.abs(f)))
    name = f"objective f{worst}" if np.ndim(f) else "the objective"
    return f"{name} was {np.ravel(f)[worst]:.3g}".replace("nan", "NaN")


def check_objective_count(count: int) -> None:
    if count < 2:
        raise ValueError(f"A front needs at least two objectives, and this problem has {count}. For one, use minimize.")
    if count > MOST_OBJECTIVES:
        raise ValueError(
            f"There can be at most {MOST_OBJECTIVES} objectives, and this problem has {count}. "
            "Turn some of them into constraints."
        )


def objective_values(values: Any) -> float | Floats:
    """Return several objectives as a checked vector. A single NaN or infinity means that all of them failed."""
    values = to_host(values)
    try:
        vector = np.array([objective_value(each) for each in values] if isinstance(values, list | tuple) else values)
        if vector.dtype.kind not in "fiub":
            raise TypeError
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"The objectives must be a list or a vector of real numbers, not {values!r}. "
            "With constraints, return a tuple of two, such as `[f0, f1], constraints`."
        ) from error
    if vector.size == 1 and not has_value(vector):
        return float(vector.item())
    if vector.size != max(vector.shape, default=1):
        raise ValueError(f"The objectives must be a vector, but they have shape {vector.shape}.")
    check_objective_count(vector.size)
    return vector.astype(float).ravel()


def objective_value(value: Any) -> float:
    value = to_host(value)
    if hasattr(value, "to_numpy"):  # pandas indexes by label
        value = value.to_numpy()
    if isinstance(value, list | tuple):
        value = np.array(value, object)
    shape = tuple(getattr(value, "shape", ()))
    if math.prod(shape) != 1:
        raise ValueError(f"The objective must be one number, but it has shape {shape}. For several, see pareto_front.")
    try:
        return float(value[(0,) * len(shape)] if shape else value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"The objective must be a real number, not {value!r}.") from error


def indexed_values(returned: Any, idx: Array, shape: tuple[int, ...], backend: Backend) -> Array:
    """Return a checked copy of an indexed function's result. `shape` is that of the batch of points."""
    values = backend.asarray(returned)
    if tuple(values.shape) != (*shape, idx.shape[0]):
        raise ValueError(
            f"An indexed function was given {idx.shape[0]} indices and must return one value for each, "
            f"in shape {(*shape, idx.shape[0])}, but it returned shape {tuple(values.shape)}."
        )
    return values + 0.0


def indexed_constraint_values(returned: Any, idx: Array, shape: tuple[int, ...], backend: Backend) -> Array:
    refuse_booleans(returned, "indexed")
    return indexed_values(returned, idx, shape, backend)


def row_function(constraints: IndexedConstraints, value_at: Callable[[Floats], Any], backend: Backend) -> RowFunction:
    """Wrap indexed constraints for the engine. `value_at` converts a point to the front end's own form."""

    def query(points: Floats, rows: Array) -> Array:
        lines = [indexed_constraint_values(constraints.c(value_at(x), rows + 0), rows, (), backend) for x in points]
        return backend.xp.stack(lines)

    return query
