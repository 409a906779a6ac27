"""Cutting planes: at a kink, such as a maximum of many functions, the search keeps a linearization from each side."""

from dataclasses import dataclass, field

import numpy as np
from numpy.linalg import norm

from ...._backend import Backend, Floats, Indices, pick
from ...._problem.evaluation import OBJECTIVE, Evaluation
from ...._storage import disposable
from ..linear_model import LinearModel

NEAR_CUT = 1e-3  # in scaled units: only cuts from this close can show that a kink is a minimum

_SAME_SIDE = 1e-3  # relative difference of gradients below which a new cut replaces an old one
_CUTS_PER_VARIABLE, _SPARE_CUTS = 6, 10  # a vertex takes d + 1 cuts; the rest is room for those on the way to it


@disposable
@dataclass(frozen=True, eq=False)
class Cut:
    """A linearization of one output, taken on another side of a kink."""

    output: int
    x: Floats
    value: float
    gradient: Floats


@disposable
@dataclass
class Bundle:
    """The outputs that have shown a kink, and their cuts, oldest first."""

    cuts: list[Cut] = field(default_factory=list)
    kinked: list[int] = field(default_factory=list)

    def add_cuts(self, outputs: Indices, model: LinearModel, at: Evaluation, scales: Floats, backend: Backend) -> None:
        """Mark `outputs` as kinked, and keep their linearizations at a point. The oldest cuts are dropped when full."""
        self.kinked = sorted({*self.kinked, *outputs.tolist()})
        table = backend.host(backend.xp.concat([pick(at.outputs, outputs)[None, :], pick(model.jacobian, outputs)]))
        values, cuts = table[0], self.cuts
        for output, value, gradient in zip(outputs.tolist(), values.tolist(), table[1:].T, strict=True):
            if output == OBJECTIVE or gradient.any():
                close = _SAME_SIDE * norm(gradient * scales)
                cuts = [c for c in cuts if c.output != output or norm((c.gradient - gradient) * scales) > close]
                cuts.append(Cut(output, at.x, value, gradient))
        self.cuts = cuts[-(_CUTS_PER_VARIABLE * len(at.x) + _SPARE_CUTS) :]

    def near_cuts(self, x: Floats, scales: Floats) -> list[Cut]:
        return [cut for cut in self.cuts if np.abs((cut.x - x) / scales).max() <= NEAR_CUT]

    def clear(self) -> None:
        self.cuts, self.kinked = [], []
