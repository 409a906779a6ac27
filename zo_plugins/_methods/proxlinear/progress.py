"""A search's progress, the obstacles that it has met, and its variable scales."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats, Indices
from ..._problem.evaluation import outputs_of_rows
from ..._problem.space import Space
from ..._storage import disposable
from ..common.protocol import Culprit, Diagnosis, Status

_MOST_REOPENINGS = 8  # restarts to recheck the scales or the cuts, which could otherwise alternate for ever
_WALL = 3  # lost steps in consecutive rounds: more than random failures would explain


@disposable
@dataclass
class Progress:
    """The status of a search, and the counts on which it is decided."""

    first_value: float  # f where the search began
    status: Status = Status.RUNNING
    rounds: int = 0
    idle_rounds: int = 0  # consecutive, without improvement
    least_violation: float = math.inf  # with `best_f`: what a round must beat to count as progress under noise
    best_f: float = math.inf
    reopenings: int = 0  # times that a final check made the search continue

    @property
    def running(self) -> bool:
        return self.status == Status.RUNNING

    @property
    def may_reopen(self) -> bool:
        return self.reopenings < _MOST_REOPENINGS


@disposable
@dataclass
class Obstacles:
    """The obstacles that gradients cannot handle."""

    flat_violation: bool = False  # a violated constraint had a zero gradient
    flat_rows: list[Culprit] = field(default_factory=list)  # which constraints, as far as is known
    blockers: list[Culprit] | None = None  # None until the discrete neighbours have been shown to be no better
    surveyed_at: Floats | None = None  # the point whose neighbours those were
    implicit_equality: bool = False  # two constraints leave no room between them
    lost_steps: int = 0  # to failures or zero-gradient violations, since the last round that lost none

    @property
    def at_wall(self) -> bool:
        """Whether the search is at a hidden constraint: the boundary of a failing region or a pass/fail constraint."""
        return self.lost_steps >= _WALL

    def note_flat_violation(self, rows: Indices) -> None:
        self.flat_violation = True
        self.flat_rows = [Culprit(Diagnosis.FLAT_VIOLATION, output) for output in outputs_of_rows(rows).tolist()]

    def note_neighbourhood(self, x: Floats, blockers: list[Culprit]) -> None:
        self.surveyed_at, self.blockers = x, blockers

    def forget_rows(self) -> None:
        self.flat_rows, self.blockers, self.surveyed_at = [], None, None


@disposable
@dataclass
class Scaling:
    """The unit in which each variable's moves are measured."""

    variable_scales: Floats  # how far each may have to move
    centre: Floats  # where they were last measured
    checked: bool = False  # whether a second measurement there has confirmed them

    def at(self, x: Floats, space: Space) -> Floats:
        """Return the scales at `x`: at least twice the distance moved since they were measured, up to the range."""
        travelled: Floats = np.minimum(2 * np.abs(x - self.centre), space.upper - space.lower)
        return np.maximum(self.variable_scales, travelled)

    def rescale(self, variable_scales: Floats, centre: Floats, *, checked: bool = False) -> None:
        self.variable_scales, self.centre, self.checked = variable_scales, centre, checked
