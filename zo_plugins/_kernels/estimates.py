"""Probe points, and the gradient and Jacobian estimates made from them."""

from .._backend import Array, finite_or_zero, like, namespace, positive_part


def probes(centre: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """Return `centre + moves`, reversing the move of each coordinate that would leave the box, then clipping."""
    xp = namespace(moves)
    ahead = centre + moves
    reflected = xp.where((ahead < lower) | (ahead > upper), centre - moves, ahead)
    return xp.minimum(xp.maximum(reflected, lower), upper)


def gradient(changes: Array, directions: Array, mu: Array) -> Array:
    """Return G = (1 / q) sum_k (B(w + mu u_k) - B(w)) / mu * u_k, the estimate of Lemma 5."""
    return changes @ directions / (mu * directions.shape[0])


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
    return beta * weight * phi - lam * p


def normalized(z: Array, counts: Array | None = None) -> Array:
    """Return z / sqrt(|z|_2) [41, 47], or zero if z is zero. Entry i stands for `counts[i]` equal entries."""
    xp = namespace(z)
    root = xp.sum(z * z if counts is None else counts * z * z) ** 0.25
    return z / xp.where(root > 0, root, like(1.0, z))
