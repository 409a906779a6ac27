"""Finite-difference weights for the moves that were actually made."""

import numpy as np

from .._backend import Floats

_ALIGNED = 0.99  # squared cosine to its direction below which a sample is no probe: the user overrode the point
_APART = 0.3  # fraction of the first offset: a second sample any nearer to it would only amplify errors


def stencils(moves: list[list[Floats]], units: Floats, central: bool) -> tuple[Floats, Floats]:
    """Return the weights for the first and the second derivative along each unit direction.

    `moves[i]` holds the samples of direction i, as moves from the centre. The weights have a column for each sample,
    in that order, and apply to its change from the centre. A direction without a usable sample gets zeros.
    """
    first, second = np.zeros((2, len(moves), max(sum(map(len, moves)), 1)))
    column = 0
    for i, group in enumerate(moves):
        usable = []
        for move in group:
            offset = float(move @ units[i])
            if offset * offset > _ALIGNED * float(move @ move):
                usable.append((column, offset))
            column += 1
        if not usable:
            continue
        j, a = usable[0]
        k, b = max(usable, key=lambda other: abs(other[1] - usable[0][1]))
        if central and abs(a - b) > _APART * abs(a):  # the parabola through the offsets 0, a and b
            first[i, j], first[i, k] = b / (a * (b - a)), a / (b * (a - b))
            second[i, j], second[i, k] = 2 / (a * (a - b)), 2 / (b * (b - a))
        else:
            first[i, j] = 1 / a
    return first, second
