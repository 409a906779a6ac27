"""The variables' scales, and the widths of their probes."""

import numpy as np

from ...._backend import TINY, Floats
from ...._problem.evaluation import OBJECTIVE
from ...._problem.space import Space
from .noise import Noise

_NARROWEST, _WIDEST = 1e-9, 0.5  # over the scales
_LAST_DIGITS = 1e-13  # of a variable's size, which in a narrow range may be far above its scale
_ROOM = 4  # widths in a variable's range: two probes then fit on one side, wherever it stands
_COARSE = 1e-4  # error of a value, over a variable's effect, from which a forward difference is off by over 1%
_UNEVEN = 30.0  # the most by which a variable's own curvature narrows or widens its probe


def probe_widths(
    noise: Noise, x: Floats, scales: Floats, diagonal: Floats | None, space: Space, *, central: bool
) -> tuple[Floats, bool]:
    """Widths that balance the two errors of a difference for the roughest output, and whether it is a central one."""
    sizes, uneven = noise.slopes / len(scales) ** 0.5, np.ones(len(scales))
    if diagonal is not None:
        bends = diagonal * scales**2
        sizes[OBJECTIVE] += np.median(bends)  # at an optimum, it may have no slope
        uneven = np.clip(np.sqrt(np.median(bends) / bends), 1 / _UNEVEN, _UNEVEN)
    error = float((noise.sigma / (sizes + noise.sigma + TINY)).max())
    central = central or error > _COARSE
    widths = scales * np.clip(2 * error ** (1 / 3 if central else 1 / 2) * uneven, _NARROWEST, _WIDEST)
    return np.clip(widths, _LAST_DIGITS * space.size(x), (space.upper - space.lower) / _ROOM), central


def fitted_scales(scales: Floats, gradient: Floats, space: Space) -> Floats:
    """Without a box, a scale is the size of the start. That shows a unit only as far as the slopes fall with it."""
    guessed = ~space.boxed & (np.abs(gradient) > 0)
    if not guessed.any():
        return scales
    sizes, slopes = np.log(scales[guessed]), np.log(np.abs(gradient[guessed]))
    middle = float(sizes.mean())
    power = np.clip(-(sizes - middle) @ (slopes - slopes.mean()) / ((sizes - middle) @ (sizes - middle) + TINY), 0, 1)
    return np.where(space.boxed, scales, np.exp(middle + power * (np.log(scales) - middle)))
