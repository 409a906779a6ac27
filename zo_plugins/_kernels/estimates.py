"""Probe directions, and the gradient and Jacobian estimates made from them."""

from .._backend import Array, finite_or_zero, like, namespace, positive_part


def probes(centre: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """`centre + moves`, with each coordinate that would leave the box moved the other way."""
    xp = namespace(moves)
    ahead = centre + moves
    reflected = xp.where((ahead < lower) | (ahead > upper), centre - moves, ahead)
    return xp.minimum(xp.maximum(reflected, lower), upper)


def gradient(rises: Array, directions: Array, mu: Array) -> Array:
    """G = (1 / q) sum_k (B(w + mu u_k) - B(w)) / mu * u_k, the estimate of Lemma 5."""
    return rises @ directions / (mu * directions.shape[0])


def jacobian(centre: Array, probed: Array, stencil: Array) -> Array:
    """Derivatives of every output, one row for each row of finite-difference weights in `stencil`.

    An output that is infinite at either end gives no slope.
    """
    return like(stencil, probed) @ finite_or_zero(probed - centre)


def squared_violation(values: Array) -> Array:
    """phi_j = max(c_j, 0)^2 [1]."""
    return positive_part(values) ** 2


def dual_gradient(phi: Array, p: Array, beta: float, lam: float, weight: Array | float = 1.0) -> Array:
    """H = beta * weight * phi - lam * p [3, 17]. For a sample M3, `weight` is m / |M3| times the draws of each row."""
    return beta * weight * phi - lam * p


def normalized(z: Array, counts: Array | None = None) -> Array:
    """z / sqrt(|z|_2) [41, 47], and zero where z is. Entry i stands for `counts[i]` equal entries."""
    xp = namespace(z)
    root = xp.sum(z * z if counts is None else counts * z * z) ** 0.25
    return z / xp.where(root > 0, root, like(1.0, z))
