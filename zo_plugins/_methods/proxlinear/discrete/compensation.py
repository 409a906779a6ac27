"""Compensated probes of discrete variables. Curvature spoils the secant over a full level, so finer variables, whose
gradients are exact, cancel most of its effect on the constraints (as R can for C). The remainder is nearly linear.
"""

import numpy as np

from ...._backend import Floats
from ..finite_differences import place, probed_variables
from ..workspace import Workspace

_FINER = 3.0  # least ratio between the level spacings of the probed and a compensating variable
_RIDGE = 0.02  # cost of an equally long compensating move, relative to the step's own effect
_UNDONE = 0.25  # compensate only if less than this fraction of the squared effect remains


def compensated_moves(work: Workspace, moves: Floats) -> Floats:
    """Return `moves` with compensation added. Each discrete move must be along a single variable."""
    space, model, x, scales = work.space, work.state.iterate.model, work.point.x, work.scales
    if not space.has_discrete or model is None or model.jacobian is None or not work.point.row_count:
        return moves
    scaled = model.row_jacobian * model.row_scaling
    gram = work.backend.host(scaled @ scaled.T) * np.outer(scales, scales)
    spacing, found = space.spacing(x) / scales, moves.copy()
    for k in np.flatnonzero((moves * (space.discrete & space.ordered & ~space.binary)).any(axis=1)):
        i = int(np.flatnonzero(moves[k])[0])
        free = probed_variables(space, work.point) & (_FINER * spacing < spacing[i])
        for _ in range(2):  # the second time, without those that a bound has stopped
            if not (free.any() and gram[i, i] > 0 and np.isfinite(gram).all()):
                break
            own = gram[np.ix_(free, free)] + _RIDGE * gram[i, i] * np.eye(free.sum())
            s = (place(space, x, moves[k]) - x) / scales
            s[free] = -np.linalg.lstsq(own, gram[free] @ s)[0]
            wanted = x + s * scales
            s = (space.snap(wanted) - x) / scales
            if s @ gram @ s < _UNDONE * gram[i, i] * s[i] ** 2:
                found[k] = s * scales
            free = free & (space.clip(wanted) == wanted)
    return found
