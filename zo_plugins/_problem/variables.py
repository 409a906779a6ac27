"""Conversion between the user's form of a point (vector or dict) and a numeric vector with categories as indices."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._backend import Array, Floats, namespace
from .._foreign import to_host
from .._storage import durable

_STORABLE = (type(None), bool, int, float, str)


@durable("variables")
@dataclass(frozen=True)
class Variables:
    """The names of the variables, and the choices of the unordered ones. By default, a plain vector."""

    shapes: dict[str, list[int]] = field(default_factory=dict)  # by name; empty for a vector
    choices: dict[int, list[Any]] = field(default_factory=dict)  # by variable; stored empty if they are objects
    whole: list[int] = field(default_factory=list)  # the variables that a dict holds as ints

    def storable(self) -> "Variables":
        plain = {i: parts * all(type(part) in _STORABLE for part in parts) for i, parts in self.choices.items()}
        return replace(self, choices=plain)

    def with_choices_from(self, bounds: Any) -> "Variables":
        """Restore from `bounds` the choices that `storable` dropped."""
        choices = dict(self.choices)
        for i in [i for i, parts in choices.items() if not parts]:
            if bounds is None:
                raise ValueError(f"The Catalogue of variable {self.label(i)} holds objects: pass `bounds` again.")
            choices[i] = list(bounds[next((name for name, span in self.spans.items() if i in span), i)].values)
        return replace(self, choices=choices)

    @cached_property
    def spans(self) -> dict[str, range]:
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        return {name: range(ends[k], ends[k + 1]) for k, name in enumerate(self.shapes)}

    def column_names(self, dimension: int) -> list[str]:
        """Return a table column name for each variable."""
        names = [name + str(list(at)) * bool(at) for name, shape in self.shapes.items() for at in np.ndindex(*shape)]
        return names or [f"x{i}" for i in range(dimension)]

    def cells(self, values: Floats) -> list[Any]:
        """Return each variable's value as the user's functions receive it. A choice that is no longer known is None."""
        cells: list[Any] = values.tolist()
        for i in (i for span in self.spans.values() if span.start in self.whole for i in span):
            cells[i] = int(cells[i]) if cells[i] % 1 == 0 else cells[i]
        for i, parts in self.choices.items():
            cells[i] = parts[int(values[i])] if 0 <= values[i] < len(parts) else None
        return cells

    def label(self, variable: int) -> str:
        return next((repr(name) for name, span in self.spans.items() if variable in span), str(variable))

    def vector(self, values: Floats) -> Any:
        """Return `values` with each category index replaced by its choice. `values` may have one row per point."""
        if not self.choices:
            return values
        shown = values.astype(object)
        for i, parts in self.choices.items():
            for line in np.ndindex(values.shape[:-1]):
                shown[(*line, i)] = parts[int(values[(*line, i)])]
        return shown

    def present(self, values: Array, place: Callable[[Any], Array] = np.asarray) -> Any:
        """Return `values` in the form that the user's functions take. `place` moves a float array to their backend."""
        shown = self.vector(values)
        if not self.shapes:
            return shown if self.choices else place(shown)
        xp = namespace(values)
        found = {}
        for name, span in self.spans.items():
            shape, is_choice = (*values.shape[:-1], *self.shapes[name]), span.start in self.choices
            part = xp.reshape((shown if is_choice else values)[..., span.start : span.stop], shape)
            part = part.astype(np.int64) if span.start in self.whole else part
            found[name] = part[()] if is_choice else place(part) if shape else part.item()
        return found

    def numbers(self, point: Any, what: str) -> Floats:
        """Convert the user's form of a point to a numeric vector. `what` names the point in an error."""
        items = self._items(point, what) if self.shapes or self.choices else point
        if self.choices:
            items = [self._index(i, item, what) if i in self.choices else item for i, item in enumerate(items)]
        try:
            return np.atleast_1d(np.array(to_host(items), dtype=float))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} must be a vector of real numbers, or a dict of them: {error}") from error

    def _items(self, point: Any, what: str) -> list[Any]:
        if not self.shapes:
            return list(point)
        if not isinstance(point, Mapping):
            raise TypeError(f"{what} must be a dict of {', '.join(map(repr, self.shapes))}, as the start was.")
        check_same_names(self.shapes, point, what)
        items: list[Any] = []
        for name, shape in self.shapes.items():
            value = to_host(point[name]) if shape else point[name]
            if shape and list(np.shape(value)) != shape:
                raise ValueError(f"{what}[{name!r}] must have shape {tuple(shape)}, not {np.shape(value)}.")
            items.extend(np.array(value, object).ravel() if shape else [value])
        return items

    def _index(self, variable: int, choice: Any, what: str) -> int:
        parts = self.choices[variable]
        found = [k for k, part in enumerate(parts) if part is choice]
        found = found or [k for k, part in enumerate(parts) if np.all(part == choice)]
        if not found:
            raise ValueError(f"{what} has {choice!r} for variable {self.label(variable)}, which its Catalogue lacks.")
        return found[0]


def check_same_names(names: Mapping[str, Any], given: Mapping[str, Any], what: str) -> None:
    lacking, others = [name for name in names if name not in given], [name for name in given if name not in names]
    if lacking or others:
        faults = [f"it lacks {lacking}"] * bool(lacking) + [f"the start lacks {others}"] * bool(others)
        raise ValueError(f"The names in {what} differ from those of the start: {' and '.join(faults)}.")
