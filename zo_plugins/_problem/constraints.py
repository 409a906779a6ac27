"""Constraint values: from the user's scalars, arrays and mappings to one vector of rows, and back to names."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._backend import Array, Backend, Indices, namespace
from .._storage import durable

UNNAMED = "c"
EQUALITY_TOLERANCE = 1e-6  # as in SciPy's SLSQP, whose constraints we accept

_NAMES_SHOWN = 8  # in an error, which should fit on a few lines


def equality(h: Any, tol: Any = EQUALITY_TOLERANCE) -> Any:
    """A constraint value that is satisfied where `|h| <= tol`, for any front end.

    `h` is a scalar, an array, or a mapping from names to those. Each value becomes two smooth constraints along a
    new last axis: `h - tol` and `-h - tol`.
    """
    if isinstance(h, Mapping):
        return {name: equality(value, tol) for name, value in h.items()}
    if not np.all(np.asarray(tol) > 0):
        raise ValueError(f"The tolerance of an equality must be positive, not {tol}.")
    values = h if hasattr(h, "device") else np.asarray(h, float)
    return namespace(values).stack([values - tol, -values - tol], axis=-1)


@durable("constraint family")
@dataclass(frozen=True)
class ConstraintFamily:
    """The constraints under one name: a scalar, or an array of any shape."""

    name: str
    shape: list[int]
    sides: str = "upper"  # SciPy's constraint objects can also be "lower" or "both"; "both" takes two rows each
    indexed: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return self.size * (2 if self.sides == "both" else 1)


@durable("constraint layout")
@dataclass(frozen=True)
class ConstraintLayout:
    """The user's constraints in the user's order. Rows number the whole-vector families first, then the indexed."""

    families: list[ConstraintFamily]

    @cached_property
    def whole_rows(self) -> int:
        return sum(family.rows for family in self.families if not family.indexed)

    @cached_property
    def whole_size(self) -> int:
        return sum(family.size for family in self.families if not family.indexed)

    def spans(self) -> Iterator[tuple[ConstraintFamily, int, int]]:
        """Each family with its first row, and the user's index of its first constraint."""
        next_row, index = [0, self.whole_rows], 0
        for family in self.families:
            yield family, next_row[family.indexed], index
            next_row[family.indexed] += family.rows
            index += family.size

    def locate(self, rows: Indices) -> tuple[Indices, Indices]:
        """The user's index of each row, and its sign: -1 on the lower side of a constraint."""
        indices, signs = np.zeros_like(rows), np.ones_like(rows)
        for family, first_row, first_index in self.spans():
            inside = (rows >= first_row) & (rows < first_row + family.rows)
            if inside.any():
                side, position = np.divmod(rows[inside] - first_row, family.size)
                indices[inside] = first_index + position
                signs[inside] = np.where((side == 1) | (family.sides == "lower"), -1, 1)
        return indices, signs

    def name(self, index: int) -> str:
        """The user's name for a constraint, such as `stress[3, 17]`."""
        family, _, first = next(span for span in self.spans() if index < span[2] + span[0].size)
        if not family.shape:
            return family.name
        return f"{family.name}[{', '.join(str(i) for i in np.unravel_index(index - first, family.shape))}]"


def named_arrays(value: Any, backend: Backend, name: str = UNNAMED) -> dict[str, Array]:
    """A constraint value as arrays by name. An unnamed one gets `name`."""
    if value is None:
        return {}
    if isinstance(value, Mapping):
        parts: dict[str, Array] = {}
        for key, item in value.items():
            label = str(key)
            if item is None:
                raise TypeError(f"Constraint {label!r} is None, not a number or an array of numbers.")
            nested = named_arrays(item, backend, label)
            parts |= {f"{label}.{k}": v for k, v in nested.items()} if isinstance(item, Mapping) else nested
        return parts
    if getattr(getattr(value, "dtype", None), "kind", "") == "c":
        raise TypeError(f"Constraint {name!r} is complex; constraints must be real.")
    try:
        # Adding zero copies: a simulator may reuse its output buffer.
        return {name: backend.asarray(value) + 0.0}
    except (TypeError, ValueError) as error:
        if not isinstance(value, list | tuple):
            raise TypeError(f"Constraint {name!r} must be a number, an array or a mapping of them: {error}") from error
    return {k: v for i, item in enumerate(value) for k, v in named_arrays(item, backend, f"{name}{i}").items()}


def families_of(parts: Mapping[str, Array]) -> list[ConstraintFamily]:
    return [ConstraintFamily(name, list(array.shape)) for name, array in parts.items()]


def check_same_families(found: list[ConstraintFamily], expected: list[ConstraintFamily]) -> None:
    """Refuse constraints whose names or lengths have changed. Their order may change."""
    now, before = ({family.name: family for family in families} for families in (found, expected))
    if now.keys() != before.keys():
        raise ValueError(
            f"The constraints changed between evaluations: first {sorted(before)[:_NAMES_SHOWN] or 'none'}, "
            f"now {sorted(now)[:_NAMES_SHOWN] or 'none'}. Every evaluation must return the same constraints."
        )
    for name, family in now.items():
        if family.size != before[name].size:
            raise ValueError(
                f"Constraint {name!r} changed length between evaluations, from {before[name].size} to {family.size}. "
                "Every evaluation must return the same constraints."
            )


def join(parts: Mapping[str, Array], layout: ConstraintLayout, backend: Backend, lead: tuple[int, ...] = ()) -> Array:
    """The whole-vector rows, for points in shape `lead`. A family that `parts` lacks counts as satisfied."""
    pieces = [
        backend.xp.reshape(parts[family.name], (*lead, family.rows))
        if family.name in parts
        else backend.asarray(np.full((*lead, family.rows), -np.inf))
        for family in layout.families
        if not family.indexed
    ]
    if not pieces:
        return backend.asarray(np.zeros((*lead, 0)))
    return pieces[0] if len(pieces) == 1 else backend.xp.concat(pieces, axis=-1)
