"""The paper's update equations, unmodified, as pure functions."""

from dataclasses import dataclass

from ..._backend import Array
from ..._kernels import estimates, simplex
from ..._kernels.branchless import blend, plus
from ..._problem.evaluation import constraints_of, objective_of


def penalized_values(outputs: Array, shares: Array, beta: float) -> tuple[Array, Array]:
    """Return the penalized objective B(w), and B(w + mu u_k) - B(w) for each k [1, 3].

    `outputs` has a row for w, then one for each probe. `shares` is each constraint's weight in the mean over M2.
    """
    f, phi = objective_of(outputs), estimates.squared_violation(constraints_of(outputs))
    centre, at_centre = f[0], phi[0, :]
    return plus(centre, beta, at_centre @ shares), plus(f[1:] - centre, beta, (phi[1:, :] - at_centre) @ shares)


def momentum(z: Array | None, estimate: Array, b: float) -> Array:
    """Return (1 - b) z + b * estimate [56], or the estimate itself at the first step."""
    return estimate if z is None else blend(z, estimate, b)


def descent_direction(z_w: Array, *, accelerated: bool) -> Array:
    """Return the vector that eta_w scales and w moves against: G (DSZOG [22]) or z_w / sqrt(|z_w|) (ADSZOG [41])."""
    return estimates.normalized(z_w) if accelerated else z_w


@dataclass(frozen=True)
class Ascent:
    """The parameters of one ascent step of p. `a` and `b` are None for DSZOG."""

    beta: float
    lam: float
    eta: float
    a: float | None = None
    b: float | None = None

    def step(self, p: Array, z: Array | None, h: Array, counts: Array | None = None) -> tuple[Array, Array | None]:
        """Return the next p and z_p, given the dual gradient H. Entry i stands for `counts[i]` equal entries."""
        if self.a is None or self.b is None:
            return simplex.project(plus(p, self.eta, h), counts), None  # [17]
        z = momentum(z, h, self.b)
        target = simplex.project(plus(p, self.eta, estimates.normalized(z, counts)), counts)  # [47]
        return blend(p, target, self.a), z  # [42]
