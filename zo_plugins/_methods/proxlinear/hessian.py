"""The estimate of the Lagrangian's Hessian: damped BFGS with partial self-scaling."""

from dataclasses import dataclass

import numpy as np

from ..._backend import Floats
from ..._kernels.contracts import CHECKED
from ..._storage import disposable
from ..common.protocol import Duals

STRETCH = (0.2, 10.0)  # limits on the factor by which one step rescales the Hessian, so a bad step cannot ruin it

_DAMPING = 0.2  # Powell damping: one pair may lower the curvature along its step to this fraction, no further
_CONDITION = 1e-10  # least eigenvalue at a unit diagonal: below it the step QP loses precision
_SIGNIFICANT = 3  # standard deviations by which a secant pair must stand out from the noise
_LEAST_DIAGONAL = 1e-3  # fraction of the old curvature that is kept where the measured one is zero


@disposable
@dataclass(frozen=True, eq=False)
class SecantPoint:
    """The Lagrangian's gradient at the last round of probes: one end of the next secant pair."""

    x: Floats
    gradient: Floats
    duals: Duals


@disposable
@dataclass
class QuasiNewton:
    """The Hessian estimate in the units of f and x, and the point from which its next update is measured."""

    hessian: Floats | None = None  # None until the first probes
    secant_point: SecantPoint | None = None

    @property
    def matrix(self) -> Floats:
        if self.hessian is None:
            raise RuntimeError("The search has not probed yet.")
        return self.hessian

    def update(self, step: Floats, change: Floats, doubt: float, scales: Floats, *, may_shrink: bool) -> None:
        """Update the Hessian from a secant pair. `doubt` is the standard deviation of `step @ change`."""
        hessian = self.matrix
        expected, seen = float(step @ hessian @ step), float(step @ change)
        if max(expected, abs(seen)) < _SIGNIFICANT * doubt:
            return
        if seen > expected or (seen > 0 and may_shrink):
            # Partial self-scaling: apply the square root of this step's curvature ratio to all directions.
            hessian = hessian * np.sqrt(np.clip(seen / expected, *STRETCH))
        self.hessian = damped_bfgs(hessian, step, change, scales)
        if CHECKED and np.isfinite(self.hessian).all():
            assert step @ self.hessian @ step >= 0, "the update has lost positive definiteness"

    def adopt_diagonal(self, axes: Floats, measured: Floats, doubt: Floats, scales: Floats, band: float) -> None:
        """Stretch the Hessian until its curvature along each axis is within a factor `band` of the `measured` one.

        The axes are orthonormal. Both they and the curvatures are in scaled units.
        """
        scaled = self.matrix * np.outer(scales, scales)
        before = np.sum(axes @ scaled * axes, axis=1)
        after = np.clip(before, (measured - doubt) / band, band * (measured + doubt) + _LEAST_DIAGONAL * before)
        stretch = np.eye(len(scales)) + axes.T @ ((np.sqrt(after / before) - 1)[:, None] * axes)
        scaled = stretch @ scaled @ stretch
        if _is_well_conditioned(scaled):
            self.hessian = (scaled + scaled.T) / 2 / np.outer(scales, scales)

    def adopt_curvature(self, axes: Floats, measured: Floats, scales: Floats) -> None:
        """Replace the Hessian by `measured` within the span of `axes`, which are orthonormal in scaled units."""
        rest = np.eye(len(scales)) - axes.T @ axes
        scaled = rest @ (self.matrix * np.outer(scales, scales)) @ rest + axes.T @ measured @ axes
        self.hessian = (scaled + scaled.T) / 2 / np.outer(scales, scales)


def damped_bfgs(hessian: Floats, step: Floats, change: Floats, scales: Floats) -> Floats:
    """Return the damped BFGS update for the gradient `change` (Nocedal and Wright, Numerical Optimization, 18.2)."""
    pushed = hessian @ step
    expected, seen = step @ pushed, step @ change
    if not expected > 0:
        return hessian
    if seen < _DAMPING * expected:
        share = (1 - _DAMPING) * expected / (expected - seen)
        change = share * change + (1 - share) * pushed
    updated = hessian - np.outer(pushed, pushed / expected) + np.outer(change, change / (step @ change))
    if _is_well_conditioned(updated):
        return np.asarray((updated + updated.T) / 2)
    # The Hessian has grown large in directions that no recent step has tested: restart from this step's curvature.
    level = (step @ change) / np.sum((step / scales) ** 2)
    return np.diag(level / scales**2) if 0 < level < np.inf else hessian


def stretched(hessian: Floats, step: Floats, factor: float) -> Floats:
    """Return the Hessian with its curvature along `step` times `factor`, unchanged in conjugate directions."""
    pushed = hessian @ step
    expected = float(step @ pushed)
    return hessian + np.outer(pushed, pushed * ((factor - 1) / expected)) if expected > 0 else hessian


def _is_well_conditioned(hessian: Floats) -> bool:
    root = np.sqrt(np.diag(hessian))
    try:
        factor = np.linalg.cholesky(hessian / np.outer(root, root) - _CONDITION * np.eye(len(root)))
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(factor).all())
