"""Constraint generation: probe a small working set of the indexed constraints, and scan the rest in growing batches.

The scan follows one shuffled cycle and never goes back, so m consecutive satisfied constraints prove a point feasible.
"""

from typing import NamedTuple

import numpy as np

from ..._backend import Floats, Indices
from ..common.protocol import IndexedOracle, Status
from ..common.working_set import WorkingSet
from .state import Event
from .workspace import Workspace


class _Sizes(NamedTuple):
    """Constraint counts. At most d are active at a vertex, so each is a multiple of d, plus a few for small d."""

    first_batch: int  # meeting a random sample of k * d constraints leaves about 1 / k of all violated
    most_watched: int  # each costs one query a round
    nearly_met: int  # with more watched constraints violated, the point will move too far for a scan to help
    reported: int  # tightest constraints that a scan returns
    few: int  # violated constraints that one exchange can absorb, and nearly active ones that it keeps
    least_added: int  # includes nearly active ones, which the next step would violate
    most_added: int  # each costs d queries a round

    @classmethod
    def of(cls, d: int) -> "_Sizes":
        return cls(
            first_batch=40 * (d + 10),
            most_watched=60 * (d + 10),
            nearly_met=d // 2,
            reported=2 * d + 10,
            few=d + 5,
            least_added=2 * d + 5,
            most_added=3 * d + 15,
        )


def update_working_set(work: Workspace, working_set: WorkingSet, oracle: IndexedOracle) -> Event | None:
    """Find violated constraints outside the working set, and add them to it."""
    state, d, sizes = work.state, work.space.dimension, _Sizes.of(work.space.dimension)
    ended = state.progress.status not in (Status.RUNNING, Status.INFEASIBLE)
    if ended:  # verify the point that would be returned
        state.iterate.move_to(state.noise.surely_feasible(work.point) or work.point)
    rows = np.setdiff1d(working_set.watched, working_set.rows)
    values = work.backend.host(oracle.query(work.point.x[None], rows))[0] if len(rows) else np.zeros(0)
    values = np.where(np.isnan(values), np.inf, values)
    violated = np.count_nonzero(values > 0)
    # Until the cycle has been covered once, a scan is useful even if the point is not final.
    if (ended and not violated) or (working_set.position < oracle.m and violated <= sizes.nearly_met):
        batch = working_set.batch or sizes.first_batch
        least = min(batch, oracle.m if ended else oracle.m - working_set.position)
        at = work.point if state.screen is None else work.point.summary()  # a full check may make it the incumbent
        found = oracle.scan(at, working_set.position, least, oracle.m if ended else least, sizes.reported)
        new = ~np.isin(found.rows, np.r_[working_set.rows, rows])
        rows, values = np.r_[rows, found.rows[new]], np.r_[values, found.values[new]]
        working_set.watch(found.rows[new], sizes.most_watched)
        working_set.after_audit(batch, found.length, oracle.m, calm=found.violators <= sizes.few)
    if len(working_set.rows) and not (values > 0).any():
        return None
    count = int(np.clip(np.count_nonzero(values > 0) + d, sizes.least_added, sizes.most_added))
    worst = np.argsort(-values, kind="stable")[:count]
    _exchange_rows(work, working_set, rows[worst], values[worst], sizes.few)
    return Event.ROWS_CHANGED if np.isfinite(values.max(initial=0.0)) else Event.ROW_FAILED


def _exchange_rows(work: Workspace, working_set: WorkingSet, new: Indices, values: Floats, nearest: int) -> None:
    """Add the `new` constraints, and drop those that have no dual weight and are not among the nearest to active."""
    state, whole, model = work.state, work.state.whole_rows, work.state.iterate.model
    weighted = state.iterate.duals.rows
    stays = np.isin(working_set.rows, working_set.kept)
    stays[weighted[weighted >= whole] - whole] = True
    if len(working_set.rows):
        nearness = work.point.constraints * (1.0 if model is None else model.row_scaling)
        stays[work.backend.top(nearness[whole:], nearest)[0]] = True
    kept = np.r_[np.arange(whole), whole + np.flatnonzero(stays)]
    working_set.exchange(stays, new)
    state.iterate.change_rows(kept, values, work.backend)
    state.quasi_newton.keep_rows(kept)
    state.noise.change_rows(kept, whole, len(new), work.backend)
