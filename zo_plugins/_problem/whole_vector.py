"""Dense constraints: functions that return all of their values at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._backend import Array, Backend, Constant, Floats, namespace
from .._foreign import floats
from .constraints import ConstraintFamily, named_arrays, refuse_booleans
from .estimates import Estimates, estimates_in
from .functions import Catch, guarded

Point = Callable[[bool], Any]  # returns a new copy of a point: flat, or in the form of the user's start


@dataclass(frozen=True)
class WholeConstraints:
    """A function that returns all of its constraints at once: `function(x) <= 0`, or within `limits`."""

    name: str
    function: Callable[..., Any]
    limits: tuple[Floats, Floats] | None = None
    flat: bool = False  # whether it takes the variables as one vector of numbers, whatever their names
    negated: bool = False  # whether it is met at >= 0, as SciPy's "ineq" is

    def evaluate(
        self, x: Point, lead: int, backend: Backend, catch: Catch, most: int
    ) -> tuple[list[tuple[ConstraintFamily, Array]], Estimates | None]:
        """Return each family with its values, and any statistics. `most` limits the number of values per point."""
        value = guarded(self.function, catch, x(self.flat))
        if value is None:
            raise TypeError(f"The constraint function {self.name!r} returned None.")
        if self.negated:
            refuse_booleans(value, self.name, met=">= 0")
            value = -1.0 * (value if hasattr(value, "shape") else floats(value))
        if self.limits is not None and self.limits[0].size > 1 and hasattr(value, "to_numpy"):
            value = value.to_numpy()  # the limits go by position, not by label
        found = flat_families(value, self.name, lead, backend, most)
        if self.limits is None:
            return found, estimates_in(value, self.name)
        return [self._sided(family, values, self.limits[0].size) for family, values in found], None

    def _sided(self, family: ConstraintFamily, values: Array, count: int) -> tuple[ConstraintFamily, Array]:
        if count not in (1, family.size):
            raise ValueError(f"Constraint {self.name!r} returned {family.size} values, but has {count} bounds.")
        rows = [
            values - limit.like(values) if side == "upper" else limit.like(values) - values
            for side, limit in self._sides.items()
        ]
        if len(rows) == 1:
            return replace(family, sides=next(iter(self._sides))), rows[0]
        return replace(family, sides="both"), namespace(values).concat(rows, axis=-1)

    @cached_property
    def _sides(self) -> dict[str, Constant]:
        """The limits on each side that has any."""
        sides = dict(zip(("upper", "lower"), (self.limits or ())[::-1], strict=True))
        sides = {side: limit for side, limit in sides.items() if np.isfinite(limit).any()} or {"upper": sides["upper"]}
        return {side: Constant(partial(np.ravel, limit)) for side, limit in sides.items()}


def flat_families(
    value: Any, name: str, lead: int, backend: Backend, most: int
) -> list[tuple[ConstraintFamily, Array]]:
    """Return each array as a family and its flat values. A nonzero `lead` is the number of points, on axis 0."""
    families = []
    for label, array in named_arrays(value, backend, name, most * max(lead, 1)).items():
        if lead and tuple(array.shape[:1]) != (lead,):
            shape = tuple(array.shape)
            raise ValueError(f"With vectorized=True, {label!r} needs a first axis of {lead}, not shape {shape}.")
        family = ConstraintFamily(label, list(array.shape[bool(lead) :]))
        families.append((family, backend.xp.reshape(array, (lead, family.size) if lead else (family.size,))))
    return families
