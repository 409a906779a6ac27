"""Dense constraints: functions that return all of their values at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend import Array, Backend, Floats, like, namespace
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
        return [self._sided(family, values, *self.limits) for family, values in found], None

    def _sided(
        self, family: ConstraintFamily, values: Array, lower: Floats, upper: Floats
    ) -> tuple[ConstraintFamily, Array]:
        if lower.size not in (1, family.size):
            raise ValueError(f"Constraint {self.name!r} returned {family.size} values, but has {lower.size} bounds.")
        xp = namespace(values)
        sides = {"upper": (1.0, upper), "lower": (-1.0, lower)}
        sides = {side: pair for side, pair in sides.items() if np.isfinite(pair[1]).any()} or {"upper": sides["upper"]}
        rows = [sign * (values - like(limit.ravel(), values)) for sign, limit in sides.values()]
        return replace(family, sides="both" if len(sides) == 2 else next(iter(sides))), xp.concat(rows, axis=-1)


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
