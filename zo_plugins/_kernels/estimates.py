"""Probe points, and the gradient and Jacobian estimates made from them."""

from .._backend import TINY, Array, clipped, finite_or_zero, like, namespace, positive_part
from .branchless import plus


def probes(centre: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """Return `centre + moves`, reversing the move of each coordinate that would leave the box, then clipping."""
    ahead = centre + moves
    return clipped(namespace(moves).where(clipped(ahead, lower, upper) == ahead, ahead, centre - moves), lower, upper)


def gradient(changes: Array, directions: Array, mu: Array, count: Array | None = None) -> Array:
    """Return G = (1 / q) sum_k (B(w + mu u_k) - B(w)) / mu * u_k, the estimate of Lemma 5. q is `count`."""
    return changes @ directions / (mu * (directions.shape[0] if count is None else count))


def jacobian(centre: Array, probed: Array, stencil: Array) -> Array:
    """Return the derivatives of every output, one row for each row of finite-difference weights in `stencil`.

    A difference that is not finite counts as zero.
    """
    return like(stencil, probed) @ finite_or_zero(probed - centre)


def squared_violation(values: Array) -> Array:
    """Return phi_j = max(c_j, 0)^2 [1]."""
    return positive_part(values) ** 2


def dual_gradient(phi: Array, p: Array, beta: float, lam: float, weight: Array | float = 1.0) -> Array:
    """Return H = beta * weight * phi - lam * p [3, 17]. For a sample M3, `weight` is m / |M3| times the draw counts."""
    return plus(beta * weight * phi, -lam, p)


def normalized(z: Array, counts: Array | None = None) -> Array:
    """Return z / sqrt(|z|_2) [41, 47], or zero if z is zero. Entry i stands for `counts[i]` equal entries."""
    xp = namespace(z)
    root = (z @ (z if counts is None else counts * z)) ** 0.25
    return z / clipped(root, TINY if z.dtype == xp.float64 else 1e-30)
