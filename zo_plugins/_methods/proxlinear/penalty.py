"""beta, the weight of the violation in the merit function."""

from dataclasses import dataclass

from ..._storage import disposable

_SAFETY = 1.5  # beta over the sum of the multipliers: the penalty is exact from 1 on, and they are only estimates
_LEAST = 0.1  # over the objective's scale: rows that the model thought inactive must cost something too
_MEMORY = 100  # an old beta counts as at most this many times what is needed now, so one wild step is soon forgotten


@disposable
@dataclass
class Penalty:
    """beta, in units of f for each unit of scaled violation."""

    beta: float = 0.0

    def update(self, multiplier_sum: float, objective_scale: float) -> None:
        """Powell's rule: rise at once to what the step needs, and fall by half of the excess."""
        needed = max(_SAFETY * multiplier_sum, _LEAST * objective_scale)
        self.beta = max(needed, (needed + min(self.beta, _MEMORY * needed)) / 2)
