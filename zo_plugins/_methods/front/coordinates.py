"""The coordinates of a local model: displacements from a base point, in scaled units."""

import numpy as np

from ..._backend import Floats
from ..._problem.problem import Problem

_WIDE = 10.0  # a variable whose positive bounds differ by this factor is treated as a physical size
_DECADE = 2.3  # change in a size's logarithm per scaled unit
_CHANCE = 100.0


class LocalCoordinates:
    """Scaled displacements. Sizes are logarithmic, as outputs often follow power laws. Categories are 1 unit apart."""

    def __init__(self, problem: Problem, base: Floats) -> None:
        space = self._space = problem.space
        self._base = base
        self.growth: Floats = np.where((space.low > 0) & (space.high >= _WIDE * space.low) & ~space.log, _DECADE, 0.0)
        self._sizes = self.growth > 0
        scales = space.scales_at(base, problem.first_scales)
        if not space.boxed.all():  # a somewhat smaller scale than the others is more likely chance than a real unit
            usual = np.quantile(scales[~space.boxed], 0.75)
            scales = np.where(~space.boxed & (scales > usual / _CHANCE), np.maximum(scales, usual), scales)
        scales = np.where(self._sizes, self.growth * space.size(base), scales)
        self.scales: Floats = np.where(self._sizes, scales, np.maximum(scales, space.spacing(base)))  # at the base

    def moves(self, x: Floats) -> Floats:
        z = (x - self._base) / self.scales
        z = np.where(self._sizes, np.log1p(np.where(self._sizes, z, 0.0) * _DECADE) / _DECADE, z)
        return np.where(self._space.categorical, np.sign(np.abs(z)), z)

    def point(self, z: Floats) -> Floats:
        """Return the point at coordinates `z`, with the base point's categories."""
        return self._base + self.scales * powered(z, self.growth) * ~self._space.categorical


def powered(z: Floats, rates: Floats) -> Floats:
    """Box-Cox transform the size coordinates: a rate of `growth` is linear in the size, `-growth` in its inverse."""
    return np.where(rates != 0, np.expm1(rates * z) / np.where(rates != 0, rates, 1.0), z)
