"""The point at which a search stands, with its model and its multipliers."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import Array, Backend, Floats
from ..._problem.evaluation import Evaluation
from ..._problem.space import Space
from ..._storage import disposable
from ..common.protocol import Duals
from .linear_model import LinearModel


@disposable
@dataclass
class Iterate:
    """The centre of the trust region, and the first-order picture there."""

    point: Evaluation
    model: LinearModel | None = None  # None until the first probes
    duals: Duals = field(default_factory=Duals)  # its rows are positions in `point.constraints`
    stationarity: float = 0.0  # the norm of the Lagrangian's gradient; NaN at a kink
    secants_at: Floats | None = None  # where the discrete variables were last probed
    planned: list[Floats] = field(default_factory=list)  # for spare workers, beside the next probes

    @property
    def linear_model(self) -> LinearModel:
        """`model`, for the code that runs only after a round of probes."""
        if self.model is None:
            raise RuntimeError("The search has not probed yet.")
        return self.model

    def move_to(self, point: Evaluation, model: LinearModel | None = None) -> None:
        """The model stays as it is, unless one that was carried to `point` is given."""
        self.point, self.model = point, model or self.model

    def linearize(self, jacobian: Array, scales: Floats, space: Space, backend: Backend) -> None:
        self.model = LinearModel.fit(jacobian, self.point, scales, space, self.model, backend)

    def measure_stationarity(self, lagrangian_gradient: Floats, space: Space, *, kinked: bool) -> None:
        free = space.continuous & ~space.held(self.point.x, lagrangian_gradient)
        self.stationarity = math.nan if kinked else float(np.linalg.norm(lagrangian_gradient[free]))

    def borrow_row_scaling(self, other: LinearModel, backend: Backend) -> None:
        """A row that is flat here takes its units from a point where it is not."""
        if self.model is not None:
            own = self.model.row_scaling
            self.model = replace(self.model, row_scaling=backend.xp.where(own > 0, own, other.row_scaling))

    def release_jacobian(self) -> None:
        """The next round measures the slopes afresh, and without them the state is small enough to store often."""
        if self.model is not None and self.secants_at is None:
            self.model = replace(self.model, jacobian=None)
