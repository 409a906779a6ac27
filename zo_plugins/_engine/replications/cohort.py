"""One `Replications` as the engine keeps it: the present reference, and the constraints that a search sees."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats
from ..._problem.constraints import ConstraintFamily
from ..._problem.samples import Reference
from ..._problem.simulations import CaseSet, Digest, Simulation, layout_of
from ..._statistics.transfer import Transfer, transfer_of
from ..._storage import durable


@durable("cohort")
@dataclass
class Cohort:
    """Has the part that `Members` has for scenarios."""

    cases: CaseSet
    shape: str | None = None
    reference: Reference | None = None
    waiting: Reference | None = None  # its successor, until an iteration ends
    margins: Floats = field(default_factory=lambda: np.zeros(0))
    caution: float = 0.0  # standard errors of each point's own estimate that are added to the margins
    has_varied: bool = False  # whether any large sample has had a random output

    @property
    def width(self) -> int:
        return 0 if self.shape is None else layout_of(self.shape).dense_rows + len(self.cases.risks)

    @property
    def cost(self) -> int:
        """The simulations at each point."""
        return 0 if self.reference is None else len(self.reference.members)

    @property
    def transfer(self) -> Transfer | None:
        return None if self.reference is None else transfer_of(self.reference, self.cases)

    def constraint_families(self) -> list[ConstraintFamily]:
        if self.shape is None:
            return []
        return [*layout_of(self.shape).families, *(ConstraintFamily(self.cases.title(g), []) for g in self.cases.risks)]

    def other_shape(self, each: Simulation) -> str | None:
        return None if each.cause or each.shape == self.shape else self.shape

    def learn(self, digest: Digest) -> None:
        if digest.sample is None or digest.largest == np.inf or self.shape not in (None, digest.sample.shape):
            return
        self.shape, new = digest.sample.shape, digest.sample.reference
        self.has_varied |= new is not None and bool(new.spreads.any())
        if self.reference is None:
            self.reference, self.margins = new, np.zeros(self.width)
        elif new is not None and new.count >= (self.waiting or new).count:
            self.waiting = new

    def level(self, digest: Digest | None) -> None:
        """A mean objective needs no anchor."""

    def rows(self, digest: Digest | None) -> tuple[Floats, float]:
        """Return a point's constraints with their margins, and the largest."""
        sample = None if digest is None else digest.sample
        if sample is None or sample.shape != self.shape or len(sample.rows) != self.width:
            return np.full(self.width, -np.inf), -np.inf
        rows = sample.rows + self.margins + self.caution * sample.errors
        return rows, float(rows.max(initial=-np.inf))

    def would_repeat(self, digest: Digest) -> bool:
        """Whether the present members would give the point the same values."""
        return bool(digest.sample and self.reference and digest.sample.basis == self.reference.basis)

    def covers(self, digest: Digest | None, source_id: int) -> bool:
        return digest is not None and self.would_repeat(digest)
