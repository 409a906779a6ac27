"""The functions of one `minimize` call, SciPy's constraint objects included, as rows for the engine."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import LinearConstraint, NonlinearConstraint

from ._backend import Array, Backend, Floats, Indices, like, namespace
from ._exchange import LARGEST_VALUE
from ._functions import (
    Catch,
    Failed,
    FiniteSum,
    IndexedConstraints,
    check_count,
    guarded,
    indexed_values,
    objective_value,
)
from ._layout import EQUALITY_TOLERANCE, UNNAMED, Block, named_arrays

_DATA_CHUNK = 2**16
SHARDS = 16  # pieces of a chunk of a constraint pass, under an executor


@dataclass(frozen=True)
class _Whole:
    """A function that returns all of its constraints at once: `function(x) <= 0`, or within `limits`."""

    name: str
    function: Callable[..., Any]
    limits: tuple[Floats, Floats] | None = None

    def evaluate(self, x: Any, lead: int, backend: Backend, catch: Catch) -> list[tuple[Block, Array]]:
        value = guarded(self.function, catch, x)
        if value is None:
            raise TypeError(f"The constraint function {self.name!r} returned None.")
        found = _families(value, self.name, lead, backend)
        return found if self.limits is None else [self._sided(*family, *self.limits) for family in found]

    def _sided(self, block: Block, values: Array, lower: Floats, upper: Floats) -> tuple[Block, Array]:
        if lower.size not in (1, block.size):
            raise ValueError(f"Constraint {self.name!r} returned {block.size} values, but has {lower.size} bounds.")
        xp = namespace(values)
        sides = {"upper": (1.0, upper), "lower": (-1.0, lower)}
        sides = {side: pair for side, pair in sides.items() if np.isfinite(pair[1]).any()} or {"upper": sides["upper"]}
        rows = [sign * (values - like(limit.ravel(), values)) for sign, limit in sides.values()]
        return replace(block, sides="both" if len(sides) == 2 else next(iter(sides))), xp.concat(rows, axis=-1)


def _families(value: Any, name: str, lead: int, backend: Backend) -> list[tuple[Block, Array]]:
    """Each array as a block, flattened except for the axis of the points when `lead` gives their number."""
    families = []
    for label, array in named_arrays(value, backend, name).items():
        if lead and tuple(array.shape[:1]) != (lead,):
            raise ValueError(f"With vectorized=True, {label!r} needs a first axis of {lead}, not shape {array.shape}.")
        block = Block(label, list(array.shape[bool(lead) :]))
        families.append((block, backend.xp.reshape(array, (lead, block.size) if lead else (block.size,))))
    return families


def _read_constraint(item: Any, name: str, dimension: int) -> _Whole:
    if isinstance(item, LinearConstraint):
        if item.A.shape[1] != dimension:
            raise ValueError(f"The LinearConstraint has {item.A.shape[1]} columns, but x0 has {dimension} variables.")
        return _Whole(name, partial(_linear, item.A), _limits(item.lb, item.ub, name))
    if isinstance(item, NonlinearConstraint):
        return _Whole(name, item.fun, _limits(item.lb, item.ub, name))
    if isinstance(item, Mapping):
        kind = str(item.get("type")).lower()
        if kind not in ("eq", "ineq") or not callable(item.get("fun")):
            raise ValueError("A constraint dict needs 'type' ('eq' or 'ineq') and a callable 'fun', as in SciPy.")
        function = partial(with_arguments, item["fun"], item.get("args", ()))
        return (
            _Whole(name, function, _limits(0, 0, name)) if kind == "eq" else _Whole(name, partial(_negated, function))
        )
    if not callable(item):
        raise TypeError(
            "A constraint must be a function, IndexedConstraints, a SciPy constraint or dict, or a list of these, "
            f"not {type(item).__name__}."
        )
    return _Whole(name, item)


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


def _negated(function: Callable[..., Any], x: Array) -> Array:
    values = function(x)
    return -(values if hasattr(values, "shape") else np.asarray(values, float))


def with_arguments(function: Callable[..., Any], arguments: Any, x: Array) -> Any:
    return function(x, *arguments)


class Problem:
    """The arguments of `minimize` that are functions. It pickles if they do, so it can travel to workers."""

    def __init__(
        self, fun: Any, constraints: Any, dimension: int, backend: Backend, vectorized: bool, catch: Any
    ) -> None:
        if not (callable(fun) or isinstance(fun, FiniteSum)):
            raise TypeError(f"fun must be a function or a FiniteSum, not {type(fun).__name__}.")
        self._catch: Catch = (catch,) if isinstance(catch, type) else tuple(catch)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self._catch):
            raise TypeError(f"catch must hold exception types, not {catch!r}.")
        self._fun, self._backend, self.vectorized = fun, backend, vectorized
        items = [] if constraints is None else constraints if isinstance(constraints, list | tuple) else [constraints]
        self._parts: list[_Whole | tuple[Block, IndexedConstraints]] = []
        for i, item in enumerate(items):
            name = UNNAMED if len(items) == 1 else f"{UNNAMED}{i}"
            indexed = isinstance(item, IndexedConstraints)
            self._parts.append(
                (Block(name, [int(item.m)], indexed=True), item) if indexed else _read_constraint(item, name, dimension)
            )
        self._indexed = [part for part in self._parts if isinstance(part, tuple) and part[0].size]
        self.indexed = sum(block.size for block, _ in self._indexed)
        check_count(self.indexed, "The total number of indexed constraints", 0)
        self.data_size = int(fun.n) if isinstance(fun, FiniteSum) else None

    def evaluate(self, points: Floats, data: Indices | None) -> tuple[Any, list[Block], dict[str, Array]] | None:
        """f, the blocks in the user's order, and their rows by name; None for a failure.

        `points` is one point, or with `vectorized` a matrix of them.
        """
        backend, lead = self._backend, len(points) if self.vectorized else 0

        def x() -> Array:  # each function gets its own copy, which it may overwrite
            return backend.asarray(points.copy()) if self.vectorized else points.copy()

        try:
            returned = (
                self._mean_loss(points, data)
                if isinstance(self._fun, FiniteSum)
                else guarded(self._fun, self._catch, x())
            )
            f, joint = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
            f = self._objectives(f, lead) if lead else objective_value(f)
            if not lead and not abs(f) < LARGEST_VALUE:
                return None
            families = _families(joint, "fun" if self._parts else UNNAMED, lead, backend)
            for part in self._parts:
                families += (
                    [(part[0], None)] if isinstance(part, tuple) else part.evaluate(x(), lead, backend, self._catch)
                )
        except Failed:
            return None
        blocks = [block for block, _ in families]
        if len({block.name for block in blocks}) < len(blocks):
            raise ValueError(f"Two constraints have the same name, among {[block.name for block in blocks]}.")
        return f, blocks, {block.name: rows for block, rows in families if rows is not None}

    def _objectives(self, f: Any, lead: int) -> Array:
        values = self._backend.asarray(f)
        if tuple(values.shape) != (lead,):
            raise ValueError(f"With vectorized=True, fun must return shape ({lead},), not {tuple(values.shape)}.")
        return values

    def _mean_loss(self, points: Floats, data: Indices | None) -> Array:
        backend, total = self._backend, 0.0
        count = self._fun.n if data is None else len(data)
        for start in range(0, count, _DATA_CHUNK):
            stop = min(start + _DATA_CHUNK, count)
            idx = backend.arange(start, stop) if data is None else backend.indices(data[start:stop].copy())
            losses = guarded(self._fun.loss, self._catch, backend.asarray(points.copy()), idx)
            total = total + backend.xp.sum(indexed_values(losses, idx, points.shape[:-1], backend), axis=-1)
        return total / count

    def query(self, points: Floats, rows: Array, executor: Executor | None = None) -> Array:
        """The indexed rows at each point."""
        xp, count = self._backend.xp, rows.shape[0]
        if executor is not None and count >= 256 * SHARDS:
            edges = np.linspace(0, count, SHARDS + 1).astype(int).tolist()
            shards = [executor.submit(self.query, points, rows[a:b]) for a, b in pairwise(edges)]
            return xp.concat([shard.result() for shard in shards], axis=1)
        if len(self._indexed) == 1:
            return self._query_one(self._indexed[0][1], points, rows)
        pieces, places, first = [], [], 0
        for block, constraints in self._indexed:
            (where,) = xp.nonzero((rows >= first) & (rows < first + block.size))
            if where.shape[0]:
                pieces.append(self._query_one(constraints, points, xp.take(rows, where) - first))
                places.append(where)
            first += block.size
        return xp.take(xp.concat(pieces, axis=1), xp.argsort(xp.concat(places)), axis=1)

    def _query_one(self, constraints: IndexedConstraints, points: Floats, rows: Array) -> Array:
        backend = self._backend

        def call(x: Floats) -> Array:
            try:
                returned = guarded(constraints.c, self._catch, backend.asarray(x.copy()), rows + 0)
            except Failed:
                return backend.asarray(np.full((*x.shape[:-1], rows.shape[0]), np.nan))
            return indexed_values(returned, rows, x.shape[:-1], backend)

        return call(points) if self.vectorized else backend.xp.stack([call(x) for x in points])
