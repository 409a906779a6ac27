"""One evaluation, and the layout of its outputs.

The *outputs* of an evaluation are one vector: the objective, then the rows. Slopes, errors and noise levels have the
same layout along their last axis. Only this module knows the layout; other code takes parts by name. Of several
objectives, the outputs hold the first.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .._backend import Array, Floats, Indices, Mask, like, namespace, pick
from .._storage import durable

LARGEST_VALUE = 1e100  # beyond this, products overflow; such a value marks a failed evaluation
OBJECTIVE = 0  # its number among the outputs

MOST_OBJECTIVES = 4  # with more, nearly every point is non-dominated, and no budget covers the front

_OBJECTIVES = 1

Numbers = TypeVar("Numbers", int, Indices)


def has_value(f: float | Floats, limit: float = LARGEST_VALUE) -> bool:
    """Whether every objective is a usable number."""
    return abs(f) < limit if isinstance(f, float) else bool(np.all(np.abs(f) < limit))


def objective_of(outputs: Array) -> Array:
    """The objective's entry, without the last axis."""
    return outputs[..., OBJECTIVE]


def objective_column(outputs: Array) -> Array:
    return outputs[..., :_OBJECTIVES]


def constraints_of(outputs: Array) -> Array:
    return outputs[..., _OBJECTIVES:]


def join_outputs(objectives: Array, constraints: Array) -> Array:
    return namespace(constraints).concat([objectives, constraints], axis=-1)


def outputs_of_rows(rows: Numbers) -> Numbers:
    """The rows' numbers among the outputs."""
    return rows + _OBJECTIVES


def rows_of_outputs(outputs: Numbers) -> Numbers:
    return outputs - _OBJECTIVES


def objective_and_rows(rows: Indices) -> Indices:
    """The numbers of the objective and of `rows` among the outputs."""
    return np.concatenate([[OBJECTIVE], outputs_of_rows(rows)])


def lagrangian(outputs: Array, rows: Indices, multipliers: Floats) -> Array:
    """The objective plus the weighted rows, along the last axis."""
    return pick(outputs, objective_and_rows(rows)) @ like(np.concatenate([[1.0], multipliers]), outputs)


@durable("evaluation")
@dataclass(frozen=True, eq=False)
class Evaluation:
    """The user's function at one point, or the mean of several evaluations there.

    The rows are the whole-vector constraints, then any indexed ones that were queried. `outputs` is None in a
    summary, which keeps only what does not grow with m.
    """

    x: Floats
    outputs: Array
    f: float
    max_constraint: float  # the largest constraint value known here
    fully_checked: bool = True  # whether that covers every constraint, and f all the data
    source_id: int = -1  # which evaluation or trial this was
    repeats: int = 1
    inactive: Mask | None = None  # conditional variables that the user's function did not read
    sampled: bool = False  # whether f is the mean over only a batch of the data
    cell: Floats | None = None  # the two corners of a box whose points all give the function the same arguments
    objectives: Floats | None = None  # all of them, if there are several
    tightest: Floats | None = None  # for a front: lines of (row, value) besides `outputs`; indexed row k is -1 - k

    @classmethod
    def failure(cls, x: Floats, source_id: int = -1) -> "Evaluation":
        """Stands for a failed evaluation where one has to be kept. It ranks behind every other."""
        return cls(x, None, np.inf, np.inf, False, source_id)

    @property
    def failed(self) -> bool:
        return self.f == np.inf

    @property
    def has_twins(self) -> bool:
        """Whether other points would give the function the same arguments."""
        return self.inactive is not None or self.cell is not None

    @property
    def objective_values(self) -> Floats:
        """The objectives as a vector, however many there are."""
        return np.array([self.f]) if self.objectives is None else self.objectives

    @property
    def constraints(self) -> Array:
        return constraints_of(self.outputs)

    @property
    def row_count(self) -> int:
        return int(self.outputs.shape[0]) - _OBJECTIVES

    @property
    def feasible(self) -> bool:
        """As far as is known: see `fully_checked`."""
        return self.max_constraint <= 0

    @property
    def violation(self) -> float:
        return max(self.max_constraint, 0.0)

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: any feasible point comes before any other."""
        return self.violation, self.f

    def is_same(self, other: "Evaluation") -> bool:
        """Whether both are one measurement. Identity would not do: a stored record comes back as a copy."""
        return (self.source_id, self.repeats, self.f) == (other.source_id, other.repeats, other.f)

    def as_failure(self) -> "Evaluation":
        """What a search is shown in place of a value that it is to steer around."""
        return replace(Evaluation.failure(self.x, self.source_id), inactive=self.inactive, cell=self.cell)

    def summary(self) -> "Evaluation":
        return self if self.outputs is None else self.with_outputs(None, self.max_constraint)

    def with_rows(self, rows: Indices) -> "Evaluation":
        """With the values of these rows alone. `max_constraint` still covers them all."""
        return replace(self, outputs=pick(self.outputs, objective_and_rows(rows)))

    def with_outputs(self, outputs: Array, max_constraint: float) -> "Evaluation":
        """With just these rows: of a front end's look at the others, only a proof that all are met is kept."""
        # Spelled out, since it runs for each evaluation and `replace` takes three times as long.
        rest = self.fully_checked and self.feasible, self.source_id, self.repeats, self.inactive, self.sampled
        return Evaluation(self.x, outputs, self.f, max_constraint, *rest, self.cell, self.objectives, self.tightest)
