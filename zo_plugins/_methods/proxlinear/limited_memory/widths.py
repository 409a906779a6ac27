"""The variables' scales, and the widths of their probes."""

import numpy as np

from ...._backend import TINY, Floats
from ...._problem.evaluation import OBJECTIVE
from ...._problem.space import Space
from .noise import Noise

_NARROWEST, _WIDEST = 1e-9, 0.5  # in scaled units
_LAST_DIGITS = 1e-13  # fraction of a variable's magnitude, which in a narrow range may far exceed its scale
_ROOM = 4  # widths per range, so that two probes always fit on one side
_COARSE = 1e-4  # noise relative to a variable's effect, above which a forward difference is off by over 1%
_UNEVEN = 30.0  # the most by which a variable's own curvature narrows or widens its probe


def probe_widths(
    noise: Noise, x: Floats, scales: Floats, diagonal: Floats | None, space: Space, *, central: bool
) -> tuple[Floats, bool]:
    """Return widths that balance truncation and noise for the noisiest output, and whether to difference centrally."""
    sizes, uneven = noise.slopes / len(scales) ** 0.5, np.ones(len(scales))
    if diagonal is not None:
        bends = diagonal * scales**2
        sizes[OBJECTIVE] += np.median(bends)  # its gradient may vanish at an optimum
        uneven = np.clip(np.sqrt(np.median(bends) / bends), 1 / _UNEVEN, _UNEVEN)
    error = float((noise.sigma / (sizes + noise.sigma + TINY)).max())
    central = central or error > _COARSE
    widths = scales * np.clip(2 * error ** (1 / 3 if central else 1 / 2) * uneven, _NARROWEST, _WIDEST)
    return np.clip(widths, _LAST_DIGITS * space.size(x), (space.upper - space.lower) / _ROOM), central


def fitted_scales(scales: Floats, gradient: Floats, space: Space) -> Floats:
    """Refit unbounded variables' scales: the start's magnitudes count only as far as derivatives fall with them."""
    guessed = ~space.boxed & (np.abs(gradient) > 0)
    if not guessed.any():
        return scales
    sizes, slopes = np.log(scales[guessed]), np.log(np.abs(gradient[guessed]))
    middle = float(sizes.mean())
    power = np.clip(-(sizes - middle) @ (slopes - slopes.mean()) / ((sizes - middle) @ (sizes - middle) + TINY), 0, 1)
    return np.where(space.boxed, scales, np.exp(middle + power * (np.log(scales) - middle)))
