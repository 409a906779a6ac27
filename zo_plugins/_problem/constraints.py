"""Constraint values: from the user's scalars, arrays and mappings to one flat vector, and back to names."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from .._backend import Array, Backend, Indices, like, namespace
from .._foreign import floats, is_foreign, kind_of, to_host
from .._storage import durable

UNNAMED = "c"
OMITTED = "no value was given for constraint"
EQUALITY_TOLERANCE = 1e-6  # as in SciPy's SLSQP, whose constraints we accept

PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64})
_MOST_VALUES, _VECTORS_HELD = 10**9, 33  # 8 GB in all, over the evaluations of one DSZOG or ADSZOG step
_NAMES_IN_A_CAUSE = 3
_NAMES_SHOWN = 8  # in an error, which should fit on a few lines


def equality(h: Any, tol: Any = EQUALITY_TOLERANCE) -> Any:
    """Return a constraint value that is satisfied where `|h| <= tol`. It works with any front end.

    `h` is a scalar, an array, or a mapping from names to those. Each value becomes two smooth constraints along a
    new last axis: `h - tol` and `-h - tol`.
    """
    if isinstance(h, Mapping):
        return {name: equality(value, tol) for name, value in h.items()}
    if not np.all(np.asarray(tol := to_host(tol)) > 0):
        raise ValueError(f"The tolerance of an equality must be positive, not {tol}.")
    refuse_booleans(h, "h")
    values: Array = h if isinstance(h, np.ndarray | np.generic) else floats(h)
    tol = like(tol, values) if is_foreign(values) else tol
    return namespace(values).stack([values - tol, -values - tol], axis=-1)


@durable("constraint family")
@dataclass(frozen=True)
class ConstraintFamily:
    """The constraints under one name: a scalar, or an array of any shape."""

    name: str
    shape: list[int]
    sides: str = "upper"  # SciPy's constraint objects can also be "lower" or "both"; "both" takes two entries each
    indexed: bool = False
    known: bool = False  # whether the values come from a known constraint, and not from an evaluation

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        return self.size * (2 if self.sides == "both" else 1)


@durable("constraint layout")
@dataclass(frozen=True)
class ConstraintLayout:
    """The constraint families in the user's order. The flat vector holds the dense ones first, then the indexed."""

    families: list[ConstraintFamily]

    @cached_property
    def dense_rows(self) -> int:
        return sum(family.rows for family in self.families if not family.indexed)

    @cached_property
    def dense_size(self) -> int:
        return sum(family.size for family in self.families if not family.indexed)

    @cached_property
    def by_name(self) -> dict[str, tuple[ConstraintFamily, int]]:
        """Each family and its offset in the flat vector, by name."""
        return {family.name: (family, first) for family, first, _ in self.spans()}

    def spans(self) -> Iterator[tuple[ConstraintFamily, int, int]]:
        """Yield each family, its offset in the flat vector, and the user's index of its first constraint."""
        next_row, index = [0, self.dense_rows], 0
        for family in self.families:
            yield family, next_row[family.indexed], index
            next_row[family.indexed] += family.rows
            index += family.size

    def locate(self, rows: Indices) -> tuple[Indices, Indices]:
        """Return the user's index for each flat index in `rows`, and its sign: -1 for a constraint's lower side."""
        indices, signs = np.zeros_like(rows), np.ones_like(rows)
        for family, first_row, first_index in self.spans():
            inside = (rows >= first_row) & (rows < first_row + family.rows)
            if inside.any():
                side, position = np.divmod(rows[inside] - first_row, family.size)
                indices[inside] = first_index + position
                signs[inside] = np.where((side == 1) | (family.sides == "lower"), -1, 1)
        return indices, signs

    def name(self, index: int) -> str:
        """Return the user's name for a constraint, such as `stress[3, 17]`."""
        family, _, first = next(span for span in self.spans() if index < span[2] + span[0].size)
        if not family.shape:
            return family.name
        return f"{family.name}[{', '.join(str(i) for i in np.unravel_index(index - first, family.shape))}]"

    def name_at(self, row: int) -> str:
        """Return the user's name for the constraint at a flat index."""
        return self.name(int(self.locate(np.array([row]))[0][0]))

    @cached_property
    def row_names(self) -> list[str]:
        """A name for each dense entry of the flat vector. The sides of a two-sided constraint get different names."""
        names = []
        for family in (family for family in self.families if not family.indexed):
            places = [str(list(place)) * bool(place) for place in np.ndindex(*family.shape)]
            sides = (" (upper)", " (lower)") if family.sides == "both" else ("",)
            names += [family.name + place + side for side in sides for place in places]
        return distinct_names(names)

    def lacking_in(self, families: Iterable[ConstraintFamily]) -> list[str]:
        """Return the names of the families that an evaluation must return and that `families` lacks."""
        given = {family.name for family in families}
        return [f.name for f in self.families if f.size and not (f.known or f.indexed or f.name in given)]


class JoinedRows(Mapping[str, Array]):
    """Named arrays stored in one vector and sliced on demand, so that thousands of names cost nothing."""

    def __init__(self, layout: ConstraintLayout, rows: Array) -> None:
        self.layout, self.rows = layout, rows

    def __len__(self) -> int:
        return len(self.layout.families)

    def __iter__(self) -> Iterator[str]:
        return (family.name for family in self.layout.families)

    def __getitem__(self, name: str) -> Array:
        family, first = self.layout.by_name[name]
        return namespace(self.rows).reshape(self.rows[first : first + family.rows], tuple(family.shape))


def joined(parts: Mapping[str, Array], backend: Backend) -> JoinedRows:
    if isinstance(parts, JoinedRows):
        return parts
    layout = ConstraintLayout(families_of(parts))
    return JoinedRows(layout, join(parts, layout, backend))


def named_arrays(value: Any, backend: Backend, name: str = UNNAMED, most: int = _MOST_VALUES) -> Mapping[str, Array]:
    """Return a constraint value as arrays by name. An unnamed one gets `name`. Refuse arrays above `most` values."""
    if isinstance(value, Mapping) and set(map(type, value.values())) <= PLAIN_NUMBERS:
        return JoinedRows(_scalar_layout(tuple(map(str, value))), backend.asarray(list(value.values())))
    return {} if value is None else by_distinct_names(_named(value, backend, name, most))


@lru_cache(maxsize=8)
def _scalar_layout(names: tuple[str, ...]) -> ConstraintLayout:
    return ConstraintLayout([ConstraintFamily(name, []) for name in distinct_names(names)])


def _named(value: Any, backend: Backend, name: str, most: int) -> Iterator[tuple[str, Array]]:
    if is_labelled(value):
        for key, item in value.items():
            label = str(key)
            if item is None:
                raise TypeError(f"Constraint {label!r} is None, not a number or an array of numbers.")
            prefix = f"{label}." if is_labelled(item) else ""
            yield from ((prefix + inner, array) for inner, array in _named(item, backend, label, most))
        return
    if kind_of(value) == "c":
        raise TypeError(f"Constraint {name!r} is complex; constraints must be real.")
    _check_count(math.prod(getattr(value, "shape", ())), most)  # before the copy, which could fill the memory
    try:
        # Adding zero copies: a simulator may reuse its output buffer.
        array = backend.asarray(np.ma.filled(value * 1.0, np.nan) if np.ma.isMaskedArray(value) else value) + 0.0
    except (TypeError, ValueError) as error:
        if not isinstance(value, list | tuple):
            raise TypeError(f"Constraint {name!r} must be a number, an array or a mapping of them: {error}") from error
        for i, item in enumerate(value):
            yield from () if item is None else _named(item, backend, f"{name}{i}", most)
    else:
        refuse_booleans(value, name)
        yield name, array


def is_labelled(value: Any) -> bool:
    """Whether `value` is a mapping, or a pandas Series with a non-integer index."""
    return isinstance(value, Mapping) or (
        hasattr(value, "iloc") and value.ndim == 1 and value.index.dtype.kind not in "iu"
    )


def is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or kind_of(value) == "b"


def _holds_boolean(value: Any) -> bool:
    if hasattr(value, "columns"):  # a DataFrame has a type for each column
        value = [column for _, column in value.items()]
    if kind_of(value) == "O":
        value = np.ravel(value).tolist()
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= PLAIN_NUMBERS and any(map(_holds_boolean, value))
    return is_boolean(value)


def refuse_booleans(value: Any, name: str, *, met: str = "<= 0") -> None:
    """Raise TypeError for a boolean constraint: read as 1 or 0, it would not mean what the user intended."""
    if _holds_boolean(value):
        distance, flag = ("value - limit", "0 if ok else 1") if met == "<= 0" else ("limit - value", "0 if ok else -1")
        raise TypeError(
            f"Constraint {name!r} is a boolean, but it must be a number that is {met} where the limit is met. Return "
            f"the distance to the limit, `{distance}`, or for a pass/fail test `{flag}`. A rule that needs no "
            "evaluation can stay a boolean in `known_constraints`, where True means allowed."
        )


def distinct_names(names: Iterable[str]) -> list[str]:
    """Make names unique by appending " (2)", " (3)" and so on, so that no constraint overwrites another."""
    taken: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for name in names:
        label = name
        while label in taken:
            copies[name] += 1
            label = f"{name} ({copies[name] + 1})"
        taken[label] = None
    return list(taken)


def by_distinct_names(pairs: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    listed = list(pairs)
    return dict(zip(distinct_names(name for name, _ in listed), (array for _, array in listed), strict=True))


def families_of(parts: Mapping[str, Array]) -> list[ConstraintFamily]:
    if isinstance(parts, JoinedRows):
        return parts.layout.families
    return [ConstraintFamily(name, list(array.shape)) for name, array in parts.items()]


def with_indexed(families: list[ConstraintFamily], m: int) -> list[ConstraintFamily]:
    """Return `families` plus a family for the adapters' `m` indexed constraints, if there are any."""
    name = distinct_names([*(family.name for family in families), "indexed" if families else UNNAMED])[-1]
    return [*families, ConstraintFamily(name, [m], indexed=True)] if m else families


def have_same_names(found: list[ConstraintFamily], expected: list[ConstraintFamily]) -> bool:
    """Whether both lists have families of the same names, lengths and sides, in any order."""
    now, before = ({(f.name, f.size, f.sides, f.indexed) for f in families} for families in (found, expected))
    return now == before


def most_values(dimension: int) -> int:
    """Return the most dense constraints allowed. With more, the few vectors that any method holds would fill memory."""
    return _MOST_VALUES // min(dimension + 1, _VECTORS_HELD)


def check_size(layout: ConstraintLayout, dimension: int) -> ConstraintLayout:
    _check_count(layout.dense_rows, most_values(dimension))
    return layout


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"An evaluation returned {count:,} constraint values at once, but with this many variables the limit is "
            f"{most:,}. Give them as IndexedConstraints(c, m), which are queried a few at a time."
        )


def omission(names: list[str]) -> str:
    """Return the failure cause for an evaluation that omitted these constraints."""
    more = f" and {len(names) - _NAMES_IN_A_CAUSE} more" * (len(names) > _NAMES_IN_A_CAUSE)
    return f"{OMITTED} {', '.join(map(repr, names[:_NAMES_IN_A_CAUSE]))}{more}"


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
    """Concatenate the dense constraints, for a batch of points of shape `lead`. A missing family becomes NaN."""
    if isinstance(parts, JoinedRows) and not lead and parts.layout.families == layout.families:
        return parts.rows
    pieces = [
        backend.xp.reshape(parts[family.name], (*lead, family.rows))
        if family.name in parts
        else backend.asarray(np.full((*lead, family.rows), np.nan))
        for family in layout.families
        if not family.indexed
    ]
    if not pieces:
        return backend.xp.zeros((*lead, 0), dtype=backend.xp.float64, device=backend.device)
    return pieces[0] if len(pieces) == 1 else backend.xp.concat(pieces, axis=-1)
