"""What is known of a problem before its first evaluation."""

from dataclasses import dataclass
from functools import cached_property

from .._backend import Floats
from .._storage import durable
from .space import Space


@durable("problem")
@dataclass(frozen=True, eq=False)
class Problem:
    """The part of a problem that is data. The functions stay with the front end."""

    space: Space
    start: Floats  # in the space's coordinates
    indexed: int = 0  # the number of indexed constraints
    data_size: int | None = None  # the number of terms, if the objective is a finite sum

    @cached_property
    def first_scales(self) -> Floats:
        scales = self.space.guess_scales(self.start)
        scales.setflags(write=False)
        return scales
