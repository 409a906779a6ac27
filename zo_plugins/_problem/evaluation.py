"""One evaluation, and the layout of its outputs.

The *outputs* of an evaluation are one vector: the objective, then the constraints. Jacobians, errors and noise levels
have the same layout along their last axis. Only this module knows the layout; other code uses its accessors. With
several objectives, the outputs hold only the first.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from .._backend import Array, Floats, Indices, Mask, like, namespace, pick
from .._storage import durable
from .estimates import Estimates
from .simulations import Simulations

LARGEST_VALUE = 1e100  # beyond this, products overflow; such a value marks a failed evaluation
OBJECTIVE = 0  # its index in the outputs

MOST_OBJECTIVES = 4  # with more, nearly every point is non-dominated, and no budget covers the front

_OBJECTIVES = 1

Numbers = TypeVar("Numbers", int, Indices)


def has_value(f: float | Floats) -> bool:
    """Whether every objective is a usable number."""
    return abs(f) < LARGEST_VALUE if isinstance(f, float) else bool(np.all(np.abs(f) < LARGEST_VALUE))


def objective_of(outputs: Array) -> Array:
    """Return the objective's entry, dropping the last axis."""
    return outputs[..., OBJECTIVE]


def objective_column(outputs: Array) -> Array:
    return outputs[..., :_OBJECTIVES]


def constraints_of(outputs: Array) -> Array:
    return outputs[..., _OBJECTIVES:]


def join_outputs(objectives: Array, constraints: Array) -> Array:
    return namespace(constraints).concat([objectives, constraints], axis=-1)


def outputs_of_rows(rows: Numbers) -> Numbers:
    """Convert constraint indices to output indices."""
    return rows + _OBJECTIVES


def rows_of_outputs(outputs: Numbers) -> Numbers:
    return outputs - _OBJECTIVES


def objective_and_rows(rows: Indices) -> Indices:
    """Return the output indices of the objective and of the constraints `rows`."""
    return np.concatenate([[OBJECTIVE], outputs_of_rows(rows)])


def lagrangian(outputs: Array, rows: Indices, multipliers: Floats) -> Array:
    """Return the objective plus the constraints `rows` weighted by `multipliers`, along the last axis."""
    return pick(outputs, objective_and_rows(rows)) @ like(np.concatenate([[1.0], multipliers]), outputs)


@durable("evaluation")
@dataclass(frozen=True, eq=False)
class Evaluation:
    """The user's function at one point, or the mean of several evaluations there.

    The constraints are the dense ones, then any indexed ones that were queried. `outputs` is None in a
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
    cell: Floats | None = None  # two corners of a box whose points all pass the same arguments to the function
    objectives: Floats | None = None  # all of them, if there are several
    tightest: Floats | None = None  # for a front: (constraint, value) pairs beyond `outputs`; indexed k is -1 - k
    simulations: Simulations | None = None  # in a problem with scenarios or replications
    estimates: Estimates | None = None  # behind the constraints from `mean_at_most`

    @classmethod
    def failure(cls, x: Floats, source_id: int = -1) -> "Evaluation":
        """Return a placeholder for a failed evaluation, which ranks behind every other."""
        return cls(x, None, np.inf, np.inf, False, source_id)

    @property
    def failed(self) -> bool:
        return self.f == np.inf

    @property
    def has_duplicates(self) -> bool:
        """Whether other points would pass the same arguments to the function."""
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
        """Whether all the constraints checked so far are met; see `fully_checked`."""
        return self.max_constraint <= 0

    @property
    def violation(self) -> float:
        return max(self.max_constraint, 0.0)

    @property
    def rank(self) -> tuple[float, float]:
        """The sort key (violation, f). Lower is better, so feasible points come first."""
        return self.violation, self.f

    def is_same(self, other: "Evaluation") -> bool:
        """Whether both are the same measurement. `is` would not do, since a stored record is loaded as a copy."""
        return (self.source_id, self.repeats, self.f) == (other.source_id, other.repeats, other.f)

    def as_failure(self) -> "Evaluation":
        """Return this evaluation as a failure, so that a search avoids the point."""
        return replace(Evaluation.failure(self.x, self.source_id), inactive=self.inactive, cell=self.cell)

    def in_truth(self) -> "Evaluation":
        """Return the point as all its scenarios show it, rather than as a search sees it."""
        if (found := self.simulations) is None:
            return self
        return replace(self, f=found.f, max_constraint=found.largest, fully_checked=found.complete)

    def summary(self) -> "Evaluation":
        return self if self.outputs is None else self.with_outputs(None, self.max_constraint)

    def with_rows(self, rows: Indices) -> "Evaluation":
        """Return a copy with only the constraints `rows`. `max_constraint` still covers all of them."""
        return replace(self, outputs=pick(self.outputs, objective_and_rows(rows)))

    def with_outputs(self, outputs: Array, max_constraint: float) -> "Evaluation":
        """Return a copy with these outputs. The copy stays `fully_checked` only if the original is feasible."""
        # Spelled out, since it runs for each evaluation and `replace` takes three times as long.
        rest = self.fully_checked and self.feasible, self.source_id, self.repeats, self.inactive, self.sampled
        found = self.simulations.summary() if self.simulations and outputs is None else self.simulations
        more = self.cell, self.objectives, self.tightest, found, self.estimates
        return Evaluation(self.x, outputs, self.f, max_constraint, *rest, *more)
