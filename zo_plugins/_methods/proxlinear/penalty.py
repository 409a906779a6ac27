"""The penalty parameter beta: the weight of the violation in the merit function."""

from dataclasses import dataclass

from ..._storage import disposable

_SAFETY = 1.5  # beta relative to the multipliers' sum: exact from 1 up, but multipliers are only estimates
_LEAST = 0.1  # relative to the objective's scale: constraints predicted inactive must cost something too
_MEMORY = 100  # an old beta counts as at most this many times what is needed now, so one wild step is soon forgotten


@disposable
@dataclass
class Penalty:
    """The penalty parameter, in units of f per unit of scaled violation."""

    beta: float = 0.0

    def update(self, multiplier_sum: float, objective_scale: float) -> None:
        """Apply Powell's rule: increase at once to what the step needs, and decrease by half of the excess."""
        needed = max(_SAFETY * multiplier_sum, _LEAST * objective_scale)
        self.beta = max(needed, (needed + min(self.beta, _MEMORY * needed)) / 2)
