"""Normalization of the objectives, and a window that limits the work on a large front."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..._backend import Floats, Indices
from ..._kernels.pareto import ranges

_COLLAPSED = 1e-3  # fraction of the other points' distance from the front: a smaller range is no guide to the units
_WINDOW = {2: 96, 3: 48, 4: 24}  # points, by number of objectives: more objectives mean many more boxes
_CLUSTER = 0.1  # fraction of the mean spacing: of points this close, such as probes, only one is kept


class Normalization(NamedTuple):
    """An affine map under which the front spans 0 to 1 in each objective."""

    ideal: Floats
    span: Floats

    @classmethod
    def of(cls, front: Floats, others: Floats) -> "Normalization":
        """Fit to `front`. Other objective values, `others`, set the units while the front is nearly a single point."""
        ideal = front.min(axis=0)
        distances = np.abs(np.r_[others, front] - ideal)
        usual = np.median(distances, axis=0)
        for fallback in (distances.max(axis=0), np.abs(ideal), np.ones(len(ideal))):
            usual = np.where(usual > 0, usual, fallback)
        span = ranges(front, usual)
        return cls(ideal, np.where(span > _COLLAPSED * usual, span, usual))

    def scaled(self, values: Floats) -> Floats:
        return (values - self.ideal) / self.span

    def unscaled(self, points: Floats) -> Floats:
        return self.ideal + self.span * points


class Window(NamedTuple):
    """The row indices of the normalized front's points below `reference`, with one point per cluster."""

    lines: Indices
    reference: Floats

    @classmethod
    def of(cls, points: Floats, beyond: float, rng: np.random.Generator) -> "Window":
        """Select the whole front if it is small, else the area around a random point, preferably an isolated one."""
        count, k = points.shape
        cells = np.floor(np.minimum(points, 2 * beyond) * count ** (1 / (k - 1)) / _CLUSTER)
        lines, reference = np.sort(np.unique(cells, axis=0, return_index=True)[1]), np.full(k, beyond)
        lines = lines[(points[lines] < beyond).all(axis=1)]
        if len(lines) > _WINDOW[k]:
            kept = points[lines]
            room = KDTree(kept).query(kept, 2 * k)[0][:, -1] ** (k + 1)
            centre = kept[rng.choice(len(kept), p=room / room.sum())]
            reference = np.minimum(reference, centre + np.sort((kept - centre).max(axis=1))[_WINDOW[k]])
        return cls(lines[(points[lines] < reference).all(axis=1)], reference)
