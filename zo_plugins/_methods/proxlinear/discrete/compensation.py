"""A whole step is a poor probe, since curvature spoils its secant. It is a better one if finer variables undo most of
its effect on the rows, as a resistor can that of a capacitor: their slopes are exact, and the rest is nearly linear.
"""

import numpy as np

from ...._backend import Floats
from ..finite_differences import place, probed_variables
from ..workspace import Workspace

_FINER = 3.0  # times
_RIDGE = 0.02  # of a step's own effect, for a move that is as long
_UNDONE = 0.25  # share of the squared effect that may be left, or they stay where they are


def compensated_moves(work: Workspace, moves: Floats) -> Floats:
    """Each move of a discrete variable is along that variable alone."""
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
