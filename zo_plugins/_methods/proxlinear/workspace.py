"""The state and helpers that the parts of one iteration share."""

import numpy as np

from ..._backend import TINY, Array, Floats, Indices
from ..._problem.evaluation import Evaluation
from ..._problem.known import Region
from ..._storage import snapshot
from ..common.protocol import Context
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
        self.merit = MeritFunction(state, context.space, context.backend, _room_of_equalities(context, self.known_rows))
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
        return self.state.scales_at(self.point.x, self.space)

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

    def branch(self) -> "Workspace":
        """Return a workspace on a copy of the state, for trying something out."""
        return Workspace(snapshot(self.state), self.context)


def _room_of_equalities(context: Context, rows: Indices) -> Array | None:
    if context.known is None or not (len(rows) and len(context.known.equalities.rows)):
        return None
    room, equalities = np.zeros(rows.max() + 1), context.known.equalities
    room[rows[equalities.rows]] = equalities.room + TINY
    return context.backend.asarray(room)
