"""Known constraints in the paper's methods, which treat them as they do bounds: reflect the probes, project w."""

import numpy as np
from scipy.optimize import nnls

from ..._backend import Floats, Indices, no_rows
from ..common.protocol import Context, Duals

_TOUCHING = 1e-5  # in scaled units: a known constraint this near counts as active


def turned_inward(context: Context, centre: Floats, probes: Floats) -> Floats:
    """Reverse each probe that violates a known constraint, if its mirror image does not. The engine repairs others."""
    known = context.known
    if known is None:
        return probes
    pairs = ((x, context.space.snap(2 * centre - x)) for x in np.atleast_2d(probes))
    return np.reshape([back if not known.allows(x) and known.allows(back) else x for x, back in pairs], probes.shape)


def projected(context: Context, w: Floats) -> Floats:
    """Project w onto the known constraints. Between integer levels, w moves as far as its nearest grid point must."""
    nearest = context.space.snap(w)
    return w if context.known is None else context.space.clip(context.known.projected(nearest) + (w - nearest))


def reaction(context: Context, w: Floats, gradient: Floats) -> Floats:
    """Return what the active known constraints add to the Lagrangian's gradient at w."""
    rows, jacobian, multipliers = _balance(context, w, gradient)
    return jacobian @ multipliers if len(rows) else np.zeros(len(w))


def with_known(context: Context, duals: Duals, w: Floats, gradient: Floats) -> Duals:
    """Return `duals` with the multipliers of the known constraints, which have no part in p."""
    rows, _, multipliers = _balance(context, w, gradient)
    if context.known is None or not (len(rows) and len(context.known_rows)):
        return duals
    return duals + Duals.unweighted(context.known_rows[rows], context.known.rows(w)[rows], multipliers)


def _balance(context: Context, w: Floats, gradient: Floats) -> tuple[Indices, Floats, Floats]:
    """Return the active known constraints, their Jacobian, and the multipliers that cancel most of `gradient`."""
    known, x = context.known, context.space.snap(w)
    if known is None or not np.isfinite(gradient).all():
        return no_rows(), np.zeros(0), np.zeros(0)
    jacobian = known.slopes(x) * (context.space.continuous & ~context.space.held(x, gradient))[:, None]
    norms = np.linalg.norm(jacobian.T * context.problem.first_scales, axis=1)
    rows = np.flatnonzero((norms > 0) & (known.values(x) > -_TOUCHING * norms))
    multipliers = nnls(jacobian[:, rows] / norms[rows], -gradient)[0] / norms[rows] if len(rows) else np.zeros(0)
    return rows[multipliers > 0], jacobian[:, rows[multipliers > 0]], multipliers[multipliers > 0]
