"""The final status of a search, and the duals that explain it."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ...._backend import like, pick
from ...._kernels.step import Rows
from ...common.protocol import Duals, Status
from ..subproblem import Step
from ..workspace import Workspace

_TWIN = 1e-5  # constraints whose scaled values and gradients agree this well are duplicates, as from symmetry
_TWINS_PER_ROW, _SPARE_TWINS = 8, 20  # candidates for duplicates: a square's 8 symmetries, and a few more


def conclude(work: Workspace, last_step: Step, status: Status) -> Status:
    """Return `status` if a feasible point is known, else INFEASIBLE, and set the duals that explain it."""
    state, iterate = work.state, work.state.iterate
    if work.merit.violation(work.point).flat:
        state.obstacles.note_flat_violation(work.merit.flat_violations(work.point)[0])
    if state.noise.surely_feasible(work.point) is None:
        if last_step.conflict is not None:
            iterate.duals = replace(last_step.conflict, multipliers=np.zeros(len(last_step.conflict.rows)))
        return Status.INFEASIBLE
    if len(iterate.duals.rows) and not state.noise.rough and not state.bundle.kinked:
        iterate.duals = _shared_with_twins(work, iterate.duals)
    return status


def _shared_with_twins(work: Workspace, duals: Duals) -> Duals:
    """Share each multiplier among duplicate constraints: all are active, but the step QP weights only one."""
    backend, model, values = work.backend, work.model, work.point.constraints
    scaled = work.xp.where(model.row_norms > 0, values * model.row_scaling, like(-np.inf, values))
    near, distances = backend.top(scaled, _TWINS_PER_ROW * len(duals.rows) + _SPARE_TWINS)
    rows = np.union1d(duals.rows, near[distances > -_TWIN])
    weighted = np.searchsorted(rows, duals.rows)
    table = Rows(values, model.jacobian, model.row_scaling, work.scales).gather(rows, backend)
    twins = cdist(table[weighted], table, "chebyshev") < _TWIN
    shares = twins / twins.sum(axis=1, keepdims=True)
    row_scaling, values = backend.host(work.xp.stack([pick(model.row_scaling, rows), pick(values, rows)]))
    multipliers = (duals.multipliers / row_scaling[weighted] @ shares) * row_scaling
    held = twins.any(axis=0)
    return Duals(rows[held], (duals.p @ shares)[held], multipliers[held], values[held])
