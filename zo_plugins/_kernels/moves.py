"""The best combination of discrete moves under an additive model, as a mixed-integer linear program for HiGHS."""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from .._backend import Floats, Indices, Mask

_NODES = 100  # branch-and-bound node limit; a time limit would make the result depend on the machine
_GAP = 1e-4
_LARGEST = 1e6  # largest scaled coefficient; beyond it, HiGHS loses the small ones


@dataclass(frozen=True)
class MoveProblem:
    """Minimize `costs @ z` subject to `values + z @ effects <= 0`.

    The first entries of z are binary and select moves, at most one per variable. The rest are continuous, in `box`.
    """

    variables: Indices  # the variable that each move changes
    costs: Floats
    effects: Floats
    values: Floats
    box: tuple[Floats, Floats] = field(default_factory=lambda: (np.zeros(0), np.zeros(0)))

    def solve(self, tried: list[Mask], price: float = np.inf) -> Floats | None:
        """Return the best z whose moves are not in `tried`, or None. The largest violation costs `price` per unit."""
        count, size = len(self.variables), len(self.costs)
        rest = ((0, 0), (0, size - count + 1))
        one_each = np.unique(self.variables)[:, None] == self.variables
        # No-good cuts: each excludes exactly one tried combination.
        cuts = np.reshape(tried, (-1, count)).astype(float)
        rows = np.clip(np.c_[self.effects.T, -np.ones(len(self.values))], -_LARGEST, _LARGEST)
        matrix = np.r_[rows, np.pad(one_each, rest), np.pad(2 * cuts - 1, rest)]
        limits = np.r_[-np.clip(self.values, -_LARGEST, _LARGEST), np.ones(len(one_each)), cuts.sum(axis=1) - 1]
        elastic = price < np.inf
        found = milp(
            np.clip(np.r_[self.costs, price if elastic else 0.0], -_LARGEST, _LARGEST),
            integrality=np.arange(size + 1) < count,
            bounds=Bounds(
                np.r_[np.zeros(count), self.box[0], 0.0], np.r_[np.ones(count), self.box[1], np.inf if elastic else 0.0]
            ),
            constraints=LinearConstraint(matrix, ub=limits),
            options={"node_limit": _NODES, "mip_rel_gap": _GAP},
        )
        return None if found.x is None else np.r_[np.round(found.x[:count]), found.x[count:size]]
