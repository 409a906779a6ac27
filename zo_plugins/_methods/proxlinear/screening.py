"""Screening of dense constraints whose Jacobian is too large to keep: the search sees only those that can matter.

Each evaluation still records its largest constraint. If that one is screened out, the selection is made again.
"""

import numpy as np

from ..._backend import Array, Indices, no_rows
from ..._problem.evaluation import Evaluation
from ..common.protocol import Context, Requests, Status
from ..common.working_set import DenseWorkingSet
from .state import Event
from .workspace import Workspace

_MOST_SLOPES = 2**24  # 134 MB, of which a round holds about five copies
_SCREENED_SLOPES = 2**22  # Jacobian entries once screening is on: fewer are as good, and faster
_LEAST_PER_VARIABLE = 8  # constraints: d may be active, and the nearly active ones must be seen too
_SHARES = 4  # a quarter for the nearest old constraints, a quarter spread evenly, the rest for the largest


def first_screen(context: Context, point: Evaluation, whole: int) -> DenseWorkingSet | None:
    """Select among the first `whole` constraints of `point`, the dense ones. Return None to keep them all."""
    if context.space.dimension * whole <= _MOST_SLOPES or whole <= _size(context):
        return None
    return DenseWorkingSet(_chosen(context, point.constraints[:whole], no_rows()), whole)


def update_screen(work: Workspace) -> Requests[Event | Status | None]:
    """If the iterate's worst violation is screened out, evaluate all the constraints there and select again."""
    state, point, backend = work.state, work.point, work.backend
    if state.screen is None or point.max_constraint <= max(backend.maximum(point.constraints), 0.0):
        return None
    full = yield from work.requests.with_all_rows(point)
    if full is None:
        return Status.STALLED
    count, model, weighted = len(state.screen.rows), state.iterate.model, state.iterate.duals.rows
    whole = state.screen.whole
    nearness = (point.constraints * (1.0 if model is None else model.row_scaling))[:count]
    staying = np.r_[backend.top(nearness, _size(work.context) // _SHARES)[0], weighted[weighted < count]]
    screen = _chosen(work.context, full.constraints[:whole], state.screen.rows[staying])
    state.change_screen(state.screen, screen, DenseWorkingSet(screen, whole).applied(full), backend)
    return Event.ROWS_CHANGED


def _size(context: Context) -> int:
    return max(_SCREENED_SLOPES // context.space.dimension, _LEAST_PER_VARIABLE * context.space.dimension)


def _chosen(context: Context, values: Array, staying: Indices) -> Indices:
    """Select the largest constraints and, since those tend to be neighbours, some that are spread evenly."""
    size = _size(context)
    spread = np.linspace(0, values.shape[0] - 1, size // _SHARES).astype(np.int64)
    largest = context.backend.top(values, max(size - len(spread) - len(staying), 1))[0]
    return np.unique(np.r_[largest, spread, staying, context.known_rows])
