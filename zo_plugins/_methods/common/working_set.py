"""Which constraints a search probes, which indexed ones it watches, and how far its audit of the others has come."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Indices, Mask, no_rows
from ..._problem.evaluation import Evaluation
from ..._storage import disposable

_GROWTH = 3  # of an audit's batch while it finds few violators, so that m rows take about log m audits
_LEAST_AUDITS = 8  # a batch stays below m over this, so that most of the cycle is seen near the final point


@disposable
@dataclass
class WorkingSet:
    """Indexed constraints, by their own numbers. In an evaluation, `rows` follow the whole-vector rows."""

    rows: Indices = field(default_factory=no_rows)
    watched: Indices = field(default_factory=no_rows)  # once near or violated: checked after every round
    kept: Indices = field(default_factory=no_rows)  # dropped once and violated again: never dropped twice
    dropped: Indices = field(default_factory=no_rows)
    position: int = 0  # in the shuffled order; it keeps growing past m
    batch: int = 0  # rows in the next audit; 0 before the first

    def after_audit(self, batch: int, length: int, m: int, *, calm: bool) -> None:
        """An audit of `batch` rows has covered `length`. It was `calm` if the working set can take its violators."""
        self.position += length
        self.batch = min(batch * _GROWTH, max(m // _LEAST_AUDITS, batch)) if calm else batch

    def watch(self, rows: Indices, most: int) -> None:
        self.watched = np.r_[self.watched, rows][-most:]

    def exchange(self, stays: Mask, new: Indices) -> None:
        leaving = self.rows[~stays]
        self.rows = np.r_[self.rows[stays], new]
        self.kept = np.union1d(self.kept, np.intersect1d(new, self.dropped))
        self.dropped = np.union1d(self.dropped, leaving)
        self.watched = np.r_[np.setdiff1d(self.watched, leaving, assume_unique=True), leaving]


@disposable
@dataclass(frozen=True, eq=False)
class DenseWorkingSet:
    """The whole-vector rows that a search sees, where they are too many to keep slopes for."""

    rows: Indices  # sorted
    whole: int  # how many there are in all

    def applied(self, point: Evaluation) -> Evaluation:
        return point.with_rows(np.r_[self.rows, self.whole : point.row_count])
