"""Constraint generation: probe a small working set, and add the constraints that turn out to be violated.

Indexed constraints are scanned in growing batches. Dense ones are left out only if their Jacobian is too large to keep.
"""

from dataclasses import replace

import numpy as np

from ..._backend import Array, Floats, Indices, no_rows, pick
from ..._problem.evaluation import Evaluation, objective_and_rows
from ..common.protocol import Context, IndexedOracle, Requests, Status
from .state import Event, GeneratedSet
from .workspace import Workspace

_LARGEST_JACOBIAN = 2**24  # entries: 134 MB, of which a round holds about five copies
_SCREENED_JACOBIAN = 2**22  # entries once some dense constraints are left out: fewer are as good, and faster
_LEAST_PER_VARIABLE = 8  # dense constraints: d may be active, and the nearly active ones must be seen too
_GROWTH = 3  # of a scan's length while it finds few violations, so that m constraints take about log m scans
_LEAST_SCANS = 8  # a scan stays below m over this, so that most of the cycle is seen near the final point


class _Sizes:
    """Constraint counts. At most d are active at a vertex, so each is a multiple of d, plus a few for small d."""

    def __init__(self, d: int) -> None:
        self.first_batch = 40 * (d + 10)  # meeting a random sample of k * d constraints leaves about 1 / k violated
        self.most_watched = 60 * (d + 10)  # each costs one query a round
        self.nearly_met = d // 2  # with more watched constraints violated, the point moves too far for a scan to help
        self.reported = 2 * d + 10  # tightest constraints that a scan returns
        self.few = d + 5  # violated constraints that one exchange can absorb, and nearly active ones that it keeps
        self.least_added = 2 * d + 5  # includes nearly active ones, which the next step would violate
        self.most_added = 3 * d + 15  # each costs d queries a round


def first_working_set(context: Context, point: Evaluation, members: GeneratedSet) -> Evaluation:
    """Choose the dense members at the start `point`, and return it with only the members' values."""
    members.dense = point.row_count - len(members.indexed)
    members.all_dense = members.dense <= max(_LARGEST_JACOBIAN // context.space.dimension, _dense_size(context))
    return point if members.all_dense else _choose_dense(context, point, members, no_rows())[0]


def update_dense(work: Workspace) -> Requests[Event | Status | None]:
    """If the iterate's worst violation is not a member, evaluate all the constraints there and choose again."""
    point, members = work.point, work.state.working_set
    if members.all_dense or point.max_constraint <= max(work.backend.maximum(point.constraints), 0.0):
        return None
    if (full := (yield from work.requests.replication(point, 1, kept=None))) is None:
        return Status.STALLED
    staying = _needed(work, 0, point.row_count - len(members.indexed), _dense_size(work.context) // 4)
    work.state.change_constraints(*_choose_dense(work.context, full, members, staying))
    return Event.CONSTRAINTS_CHANGED


def _dense_size(context: Context) -> int:
    return max(_SCREENED_JACOBIAN // context.space.dimension, _LEAST_PER_VARIABLE * context.space.dimension)


def _choose_dense(
    context: Context, point: Evaluation, members: GeneratedSet, staying: Indices
) -> tuple[Evaluation, Indices]:
    """Take the largest dense constraints and, since those tend to be neighbours, a quarter that is spread evenly."""
    size, dense, indexed = _dense_size(context), members.dense, members.indexed
    spread = np.linspace(0, dense - 1, size // 4).astype(np.int64)
    largest = context.backend.top(point.constraints[:dense], max(size - len(spread) - len(staying), 1))[0]
    sources = members.exchange(np.r_[largest, spread, staying, context.known_rows, dense + indexed])
    return point.with_rows(np.r_[members.rows[members.rows < dense], dense + np.arange(len(indexed))]), sources


def _needed(work: Workspace, first: int, end: int, nearest: int) -> Indices:
    """Return the members from position `first` to `end` that have dual weight or are among the `nearest` to active."""
    model, weighted = work.state.iterate.model, work.state.iterate.duals.rows
    nearness: Array = (work.point.constraints * (1.0 if model is None else model.scaling))[first:end]
    near = first + work.backend.top(nearness, nearest)[0] if end > first else weighted[:0]
    return work.state.working_set.members[np.r_[near, weighted[(first <= weighted) & (weighted < end)]]]


def update_indexed(work: Workspace, oracle: IndexedOracle) -> Event | None:
    """Find violated indexed constraints outside the working set, and add them to it."""
    state, members, sizes = work.state, work.state.working_set, _Sizes(work.space.dimension)
    ended = state.progress.status not in (Status.RUNNING, Status.INFEASIBLE)
    if ended:  # verify the point that would be returned
        state.iterate.point = state.noise.surely_feasible(work.point) or work.point
    rows = np.setdiff1d(members.watched, members.rows)
    values = work.backend.host(oracle.query(work.point.x[None], rows - members.dense))[0] if len(rows) else np.zeros(0)
    values = np.where(np.isnan(values), np.inf, values)
    violated = np.count_nonzero(values > 0)
    # Until the cycle has been covered once, a scan is useful even if the point is not final.
    if (ended and not violated) or (members.position < oracle.m and violated <= sizes.nearly_met):
        batch = members.batch or sizes.first_batch
        least = min(batch, oracle.m if ended else oracle.m - members.position)
        at = work.point if members.all_dense else work.point.summary()  # a full check may make it the incumbent
        _, found = members.scan(oracle, at, least, oracle.m if ended else least, sizes.reported)
        new = ~np.isin(found.rows, np.r_[members.rows, rows])
        rows, values = np.r_[rows, found.rows[new]], np.r_[values, found.values[new]]
        members.watched = np.r_[members.watched, found.rows[new]][-sizes.most_watched :]
        longer = min(batch * _GROWTH, max(oracle.m // _LEAST_SCANS, batch))
        members.batch = longer if found.violators <= sizes.few else batch
    if len(members.indexed) and not (values > 0).any():
        return None
    count = int(np.clip(np.count_nonzero(values > 0) + work.space.dimension, sizes.least_added, sizes.most_added))
    worst = np.argsort(-values, kind="stable")[:count]
    _add_indexed(work, np.sort(rows[worst]), values[worst][np.argsort(rows[worst])], sizes.few)
    return Event.CONSTRAINTS_CHANGED if np.isfinite(values.max(initial=0.0)) else Event.CONSTRAINT_FAILED


def _add_indexed(work: Workspace, new: Indices, values: Floats, nearest: int) -> None:
    """Add the ascending constraints `new`, and drop the indexed members that are not needed."""
    members, point, old = work.state.working_set, work.point, work.state.working_set.rows
    needed = _needed(work, point.row_count - len(members.indexed), point.row_count, nearest)
    # So that the set cannot cycle, a constraint that has come back is never dropped again.
    members.returned = np.union1d(members.returned, np.intersect1d(new, members.dropped))
    sources = members.exchange(np.r_[old[(old < members.dense) | np.isin(old, members.returned)], needed, new])
    leaving = np.setdiff1d(old, members.rows)
    members.dropped = np.union1d(members.dropped, leaving)
    members.watched = np.r_[np.setdiff1d(members.watched, leaving, assume_unique=True), leaving]
    positions = np.where(sources < 0, point.row_count + np.cumsum(sources < 0) - 1, sources)
    outputs = pick(work.xp.concat([point.outputs, work.backend.asarray(values)]), objective_and_rows(positions))
    largest = float(values.max(initial=point.max_constraint))
    work.state.change_constraints(replace(point, outputs=outputs, max_constraint=largest), sources)
