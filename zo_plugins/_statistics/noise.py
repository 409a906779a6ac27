"""The noise level of each output, and the margins that follow from it."""

from dataclasses import dataclass

from scipy.special import stdtrit

from .._backend import Array
from .._problem.evaluation import Evaluation, constraints_of
from .._storage import disposable

SURE = 0.97  # the probability of being feasible from which a point counts as feasible

_AIM_BEYOND = 2.0  # further standard errors, so that most steps pass the test on all their active constraints
_LEAST_FREEDOM = 4  # a search gets more replications soon, and must not aim absurdly far inside until then
_ROUNDED_AIM = 2.5  # standard deviations: most of one unit of rounding, which is 3.5
_ROUNDED_SURE = 0.1  # any margin keeps a rounded value a whole unit inside, and rounding involves no luck


@disposable
@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """The scatter of each output about a smooth function, in the output's units."""

    sigma: Array  # the standard deviation of each output; 0 where it is smooth
    objective_sigma: float  # the first of those, on the host
    random: bool  # whether a replication has other values, which it has not under rounding or steps
    freedom: float  # the degrees of freedom behind `sigma`
    f: float  # the objective where it was measured: noise and rounding are often relative to the value
    drift: float = 0.0  # how far the objective wanders during one round of probes, which no averaging removes

    @property
    def row_sigma(self) -> Array:
        return constraints_of(self.sigma)

    def sure_margins(self, repeats: int) -> Array:
        """Return how far inside each limit a mean of `repeats` values must lie to count as met."""
        return self._margins(repeats, 0.0) if self.random else self.row_sigma * _ROUNDED_SURE

    def aimed_margins(self, repeats: int) -> Array:
        """Return how far inside each limit a step aims."""
        return self._margins(repeats, _AIM_BEYOND) if self.random else self.row_sigma * _ROUNDED_AIM

    def _margins(self, repeats: int, beyond: float) -> Array:
        quantile = float(stdtrit(max(self.freedom, _LEAST_FREEDOM), SURE))
        return self.row_sigma * ((quantile + beyond) / repeats**0.5)

    def pessimistic_f(self, point: Evaluation) -> float:
        """Return the objective plus two standard errors."""
        return float(point.f + self.random * 2 * self.objective_sigma / point.repeats**0.5)
