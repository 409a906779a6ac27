"""A search without slopes, along the edge of a region that fails or breaks a pass/fail constraint.

It is a (1+1) evolution strategy that shrinks its steps in the directions that hit the edge, after Arnold and
Hansen's (1+1)-CMA-ES for constrained optimisation.
"""

from dataclasses import dataclass

import numpy as np

from ..._backend import Floats
from ..._storage import disposable
from ..protocol import Requests
from . import probing
from .bench import Bench

_FIRST_STEP = 0.05
_LAST_STEP = 1e-7
_PATIENCE = 40  # evaluations without a gain, for each variable


@disposable
@dataclass
class Poll:
    shape: Floats  # steps are shape @ z over the scales, with z standard normal
    edge: Floats  # a fading mean of the steps that hit the edge
    path: Floats  # and of those that paid
    success: float = 0.2
    idle: int = 0

    @classmethod
    def begin(cls, dimension: int) -> "Poll":
        return cls(_FIRST_STEP * np.eye(dimension), np.zeros(dimension), np.zeros(dimension))

    @property
    def done(self) -> bool:
        return bool(np.abs(self.shape).max() < _LAST_STEP or self.idle > _PATIENCE * (len(self.edge) + 1))

    def iterate(self, bench: Bench) -> Requests[None]:
        for _ in range(len(self.edge) + 1):
            yield from self._try_one(bench)

    def _try_one(self, bench: Bench) -> Requests[None]:
        state, d = bench.state, len(self.edge)
        stream, centre, reach = bench.stream(), state.centre, bench.scale * probing.axes(bench, state.centre)
        shape = self.shape

        def draw(_: int, k: int) -> Floats:
            return bench.space.snap(centre.x + reach * (shape @ stream(k).standard_normal(d)))

        point = draw(0, 0)
        (found,) = yield from bench.ask(point[None], draw, patience=1, candidate=True)
        step = ((found[0].x if found else point) - centre.x) / bench.scale
        self.idle += 1
        if not found or (found[0].max_constraint > 0 >= centre.max_constraint):
            self.edge = self.edge + (step - self.edge) / (d + 2)
            self._stretch(self.edge, -0.3 / (d + 2))
            return
        better = found[0].rank < centre.rank
        if better:
            state.centre = found[0]
            bench.offer(found[0])
            self.idle *= centre.rank[0] == found[0].rank[0] and centre.f - found[0].f < 1e-7 * bench.slope()
            self.path = self.path + (step - self.path) * 2 / (d + 2)
            self._stretch(self.path, 2 / (d * d + 6))
        self.success += (better - self.success) / 12
        # The one-fifth rule; on a plateau the steps must grow instead.
        growth = 0.3 if found[0].rank == centre.rank else (self.success - 2 / 11) / (9 / 11) / (1 + d / 2)
        self.shape = self.shape * min(np.exp(growth), 1 / np.abs(self.shape).max())

    def _stretch(self, direction: Floats, amount: float) -> None:
        source = np.linalg.lstsq(self.shape, direction)[0]
        if source @ source > 0:
            self.shape = self.shape + amount * np.outer(direction, source) / (source @ source)
