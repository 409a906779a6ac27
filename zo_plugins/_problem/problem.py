"""What is known of a problem before its first evaluation."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._backend import Floats
from .._storage import durable
from .simulations import CaseSet
from .space import Space
from .variables import Variables

_WIDEST_TELLING_BOX = 1e6  # in multiples of `first_scales`


@durable("problem")
@dataclass(frozen=True, eq=False)
class Problem:
    """The part of a problem that is data. The functions stay with the front end."""

    space: Space
    start: Floats  # in the space's coordinates
    indexed: int = 0  # the number of indexed constraints
    data_size: int | None = None  # the number of terms, if the objective is a finite sum
    known: int = 0  # the number of known constraints
    variables: Variables = field(default_factory=Variables)
    multiobjective: bool = False  # the first successful evaluation shows how many objectives there are
    scenarios: list[CaseSet] = field(default_factory=list)

    @property
    def confidence(self) -> float | None:
        """The least that any of its `Replications` asks for."""
        return min((cases.confidence for cases in self.scenarios if cases.confidence), default=None)

    @property
    def is_random(self) -> bool:
        return self.confidence is not None

    @cached_property
    def first_scales(self) -> Floats:
        scales = self.space.guess_scales(self.start)
        scales.setflags(write=False)
        return scales

    @cached_property
    def has_telling_box(self) -> bool:
        """Whether the bounds are a real range to explore, rather than huge values that mean "unbounded" in effect."""
        return bool(np.all(self.space.upper - self.space.lower <= _WIDEST_TELLING_BOX * self.first_scales))

    def has_variables_of(self, other: "Problem") -> bool:
        """Whether `other` has variables of the same kinds and names, in the same order. The bounds may differ."""

        def kinds(problem: Problem) -> list[object]:
            space, variables = problem.space, problem.variables
            masks = space.step > 0, space.log, space.categorical
            return [*(mask.tolist() for mask in masks), list(variables.shapes.items()), variables.choices]

        return kinds(self) == kinds(other)
