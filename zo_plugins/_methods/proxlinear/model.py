"""The linear model of the objective and of every constraint, and the curvature of the Lagrangian."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend import Array, Backend, Floats, Indices, finite_or_zero, like, namespace, pick
from ..._problem.evaluation import LARGEST_VALUE, Evaluation
from ..._storage import disposable

STRETCH = (0.2, 10.0)  # limits on the factor by which one step may rescale the curvature

_SCALE_MEMORY = 0.3  # a row's scale falls by at most this factor in a round, lest a passing flat spot inflate it
_DAMPING = 0.2  # Powell's: one pair may lower the curvature along its step to this share, no further
_CONDITION = 1e-10  # smallest eigenvalue of B, once B has a unit diagonal


@disposable
@dataclass(frozen=True, eq=False)
class Model:
    slopes: Array  # (d, outputs), in the units of the outputs and of x; None between iterations
    gradient: Floats  # slopes[:, 0], on the host
    norms: Array  # length of each row's slopes over the variables' scales; 0 for a flat row
    weights: Array  # 1 / each row's scale, which takes out its units; 0 if it has never had a slope

    @classmethod
    def fit(cls, slopes: Array, at: Evaluation, scale: Floats, before: "Model | None", backend: Backend) -> "Model":
        xp = backend.xp
        norms = xp.sqrt(like(scale**2, slopes) @ slopes**2)[1:]
        # A row farther than the box's diagonal counts as one diagonal away.
        sizes = xp.maximum(norms, xp.abs(finite_or_zero(at.outputs[1:])) / len(scale) ** 0.5)
        zero, sloped = xp.zeros_like(norms), norms > 1 / LARGEST_VALUE
        weights = xp.where(sloped, 1 / xp.where(sloped, sizes, zero + 1), zero)
        if before is not None:
            known = before.weights > 0
            weights = xp.where(sloped & known, xp.minimum(weights, before.weights / _SCALE_MEMORY), weights)
            weights = xp.where(sloped, weights, before.weights)
        # A row at -inf has no value here, but may have one at the next point: it borrows the mean weight.
        mean = xp.sum(weights) / (xp.sum(xp.astype(weights > 0, xp.float64)) + 1e-300)
        weights = xp.where((weights == 0) & (at.outputs[1:] == -np.inf), mean, weights)
        return cls(slopes, backend.host(slopes[:, 0]).copy(), xp.where(sloped, norms, zero), weights)

    def unweighted(self, at: Evaluation) -> Array:
        """The values of the rows that have never had a slope, and 0 for the others."""
        return namespace(at.outputs).where(self.weights > 0, like(0.0, at.outputs), at.outputs[1:])

    def error(self, start: Evaluation, end: Evaluation) -> Array:
        """By how much each output at `end` differs from its prediction."""
        return finite_or_zero(end.outputs - start.outputs - like(end.x - start.x, self.slopes) @ self.slopes)

    def corrected(self, direction: Floats, error: Array, shift: Floats, backend: Backend) -> "Model":
        """Add `direction` times each output's error to its slopes (Broyden), and `shift` to the objective's."""
        xp = namespace(self.slopes)
        slopes = like(direction[:, None], error) * error[None, :]
        slopes += self.slopes
        slopes[:, 0] = slopes[:, 0] + like(shift, error)
        return replace(self, slopes=slopes, gradient=backend.host(xp.asarray(slopes[:, 0])).copy())

    def lagrangian(self, rows: Indices, multipliers: Floats, backend: Backend) -> Floats:
        return backend.host(combine(self.slopes, rows, multipliers))


def combine(outputs: Array, rows: Indices, multipliers: Floats) -> Array:
    """The objective plus the weighted rows, along the last axis."""
    return pick(outputs, np.concatenate([[0], rows + 1])) @ like(np.concatenate([[1.0], multipliers]), outputs)


def bfgs(curvature: Floats, step: Floats, change: Floats, scale: Floats) -> Floats:
    """Damped BFGS (Nocedal and Wright, Numerical Optimization, procedure 18.2)."""
    pushed = curvature @ step
    expected, seen = step @ pushed, step @ change
    if not expected > 0:
        return curvature
    if seen < _DAMPING * expected:
        share = (1 - _DAMPING) * expected / (expected - seen)
        change = share * change + (1 - share) * pushed
    updated = curvature - np.outer(pushed, pushed / expected) + np.outer(change, change / (step @ change))
    if _well_conditioned(updated):
        return np.asarray((updated + updated.T) / 2)
    # B has grown stiff in directions that no step has tested lately: keep only what this step showed.
    level = (step @ change) / np.sum((step / scale) ** 2)
    return np.diag(level / scale**2) if 0 < level < np.inf else curvature


def stretched(curvature: Floats, step: Floats, factor: float) -> Floats:
    """B with its curvature along `step` multiplied by `factor`, and unchanged in conjugate directions."""
    pushed = curvature @ step
    expected = float(step @ pushed)
    return curvature + np.outer(pushed, pushed * ((factor - 1) / expected)) if expected > 0 else curvature


def with_diagonal(curvature: Floats, diagonal: Floats) -> Floats:
    ratio = np.sqrt(diagonal / np.diag(curvature))
    return np.asarray(curvature * np.outer(ratio, ratio))


def _well_conditioned(curvature: Floats) -> bool:
    root = np.sqrt(np.diag(curvature))
    try:
        factor = np.linalg.cholesky(curvature / np.outer(root, root) - _CONDITION * np.eye(len(root)))
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(factor).all())
