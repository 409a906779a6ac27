"""The regression search on a front: it sees one weighted sum of the objectives at a time."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Batch, Context
from ..local_model import RegressionSearch
from .snapshot import FrontSnapshot

_STINT = (0.5, 10)  # steps with the same weights: per variable, plus a constant


@disposable
@dataclass
class WeightedRegression:
    """New weights leave the centre where it is, so it travels along the front and keeps what it has gained."""

    search: RegressionSearch
    weights: Floats

    @classmethod
    def begin(cls, view: FrontSnapshot) -> "WeightedRegression":
        weights = 1 / view.scaling.usual
        return cls(RegressionSearch.begin(_weighted(view, weights)), weights)

    def read(self, view: FrontSnapshot) -> None:
        self.search.read(_weighted(view, self.weights, latest=view.context.news.arrivals))

    def step(self, view: FrontSnapshot, rng: np.random.Generator) -> Batch:
        steps, stint = self.search.steps, int(_STINT[0] * view.space.dimension + _STINT[1])
        if 0 < steps < stint:
            self.weights = 1 / view.scaling.usual
        elif steps and steps % stint == 0:
            self.weights = rng.dirichlet(np.ones(len(self.weights))) / view.scaling.span
        return next(self.search.step(_weighted(view, self.weights), rng))


def _weighted(view: FrontSnapshot, weights: Floats, latest: int | None = None) -> Context:
    """Return the context with that sum as the objective, and with only the `latest` entries if that is given."""

    def summed(point: Evaluation) -> Evaluation:
        return point if point.failed else replace(point, f=float(weights @ point.objective_values))

    context = view.context
    entries = context.archive[0 if latest is None else len(context.archive) - latest :]
    archive = [replace(entry, point=summed(entry.point), estimate=None) for entry in entries]
    best = summed(view.leaders[int(np.argmin(view.values @ weights))])
    return replace(context, archive=archive, news=replace(context.news, best=best))
