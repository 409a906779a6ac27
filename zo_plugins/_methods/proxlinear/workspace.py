"""The state and helpers that the parts of one iteration share."""

import numpy as np

from ..._backend import Array, Floats, Mask
from ..._problem.evaluation import Evaluation, lagrangian
from ..._problem.known import Region
from ..._storage import snapshot
from ..common.protocol import Context, Duals
from .linear_model import LinearModel
from .merit import MeritFunction
from .sampling import PointRequests
from .state import LocalState


class Workspace:
    """A search's state for the length of one iteration, with the means to ask for points and to judge them."""

    def __init__(self, state: LocalState, context: Context) -> None:
        self.state, self.context = state, context
        self.space, self.backend, self.xp = context.space, context.backend, context.backend.xp
        rows = context.known_rows
        self.known_rows = rows if state.working_set.all_dense else np.searchsorted(state.working_set.rows, rows)
        self.merit = MeritFunction(state, context, self.known_rows)
        self.requests = PointRequests(state, context)

    @property
    def point(self) -> Evaluation:
        """The iterate."""
        return self.state.iterate.point

    @property
    def model(self) -> LinearModel:
        return self.state.iterate.linear_model

    @property
    def scales(self) -> Floats:
        return self.state.scaling.at(self.point.x, self.space)

    @property
    def known(self) -> Region | None:
        return self.context.known and self.context.known.scaled(self.scales)

    @property
    def spare_workers(self) -> bool:
        """Whether the workers can run half a round of probes at once, so a round takes about as long as a step."""
        return self.context.news.workers > max(2, self.space.dimension // 2)

    def length(self, move: Floats) -> float:
        """Return the length of `move` in the trust region's norm: the infinity norm in scaled units."""
        return float(np.abs(move / self.scales).max())

    def lagrangian(self, outputs: Array, duals: Duals | None = None) -> Floats:
        """Return the Lagrangian of `outputs` along the last axis, on the host. `duals` default to the iterate's."""
        duals = duals or self.state.iterate.duals
        return self.backend.host(lagrangian(outputs, duals.rows, duals.multipliers))

    def probed(self, at: Evaluation | None = None) -> Mask:
        """Return the variables worth probing at a point, by default the iterate."""
        inactive = (at or self.point).inactive
        return self.space.ordered if inactive is None else self.space.ordered & ~inactive

    def free(self, at: Evaluation | None = None) -> Mask:
        """Return the continuous ones among the `probed` variables."""
        return self.probed(at) & self.space.continuous

    def branch(self) -> "Workspace":
        """Return a workspace on a copy of the state, for trying something out."""
        return Workspace(snapshot(self.state), self.context)
