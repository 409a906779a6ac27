"""Indexed constraints: probe a small working set, and audit the other rows in growing batches.

The audit moves along one shuffled cycle and never goes back, so m clean rows in a row prove a point feasible.
"""

from dataclasses import replace

import numpy as np

from ..._backend import Floats, Indices, pick
from ..protocol import Duals, IndexedOracle, Status
from .bench import Bench, present
from .state import Anchor, WorkingSet

_FIRST_BATCH = 40  # rows for each variable
_GROWTH = 3
_MOST_WATCHED = 60  # rows for each variable


def review(bench: Bench, oracle: IndexedOracle) -> None:
    """Look for violated rows outside the working set. Finding one reopens a search that had ended."""
    state, work, d = bench.state, present(bench.state.working), bench.space.dimension
    ended = state.status not in (Status.RUNNING, Status.INFEASIBLE)
    if ended and state.trusted is not None:
        state.centre = state.trusted
    rows = np.setdiff1d(work.watched, work.rows)
    values = bench.backend.host(oracle.query(state.centre.x[None], rows))[0] if len(rows) else np.zeros(0)
    values = np.where(np.isnan(values), np.inf, values)
    batch, pending = work.batch or _FIRST_BATCH * (d + 10), np.count_nonzero(values > 0)
    # Until the cycle has been covered once, the point need not be final for an audit to be of use.
    if (ended and not pending) or (work.position < oracle.m and pending <= d // 2):
        least = min(batch, oracle.m if ended else oracle.m - work.position)
        audit = oracle.scan(state.centre, work.position, least, oracle.m if ended else least, 2 * d + 10)
        fresh = ~np.isin(audit.rows, np.r_[work.rows, rows])
        rows, values = np.r_[rows, audit.rows[fresh]], np.r_[values, audit.values[fresh]]
        calm = audit.violators <= d + 5
        work = replace(
            work,
            watched=np.r_[work.watched, audit.rows[fresh]][-_MOST_WATCHED * (d + 10) :],
            position=work.position + audit.length,
            batch=min(batch * _GROWTH, max(oracle.m // 8, batch)) if calm else batch,
        )
    state.working = work
    if (values > 0).any() or not len(work.rows):
        order = np.argsort(-values, kind="stable")
        chosen = order[: int(np.clip(np.count_nonzero(values > 0) + d, 2 * d + 5, 3 * d + 15))]
        _exchange_rows(bench, work, rows[chosen], values[chosen])


def _exchange_rows(bench: Bench, work: WorkingSet, new: Indices, values: Floats) -> None:
    """Add rows, and drop those that p has left and that are not among the nearest."""
    state, xp, backend = bench.state, bench.xp, bench.backend
    whole = state.centre.outputs.shape[0] - 1 - len(work.rows)
    stays = np.isin(work.rows, work.kept)
    stays[state.duals.rows[state.duals.rows >= whole] - whole] = True
    if len(work.rows):
        nearness = state.centre.outputs[1:] * (1.0 if state.model is None else state.model.weights)
        stays[backend.top(nearness[whole:], bench.space.dimension + 5)[0]] = True
    positions = np.r_[np.arange(whole), whole + np.flatnonzero(stays)]
    outputs = np.r_[0, positions + 1]
    state.working = replace(
        work,
        rows=np.r_[work.rows[stays], new],
        kept=np.union1d(work.kept, np.intersect1d(new, work.dropped)),
        dropped=np.union1d(work.dropped, work.rows[~stays]),
        watched=np.r_[np.setdiff1d(work.watched, work.rows[~stays], assume_unique=True), work.rows[~stays]],
    )
    y = xp.concat([pick(state.centre.outputs, outputs), backend.asarray(values)])
    state.centre = replace(
        state.centre, outputs=y, max_constraint=max(state.centre.max_constraint, float(values.max(initial=-np.inf)))
    )
    duals, anchor = state.duals, state.anchor
    state.duals = Duals(np.searchsorted(positions, duals.rows), duals.p, duals.multipliers, duals.values)
    if anchor is not None and np.isin(anchor.rows, positions).all():
        state.anchor = Anchor(anchor.x, anchor.gradient, np.searchsorted(positions, anchor.rows), anchor.multipliers)
    else:
        state.anchor = None
    if state.noise is not None:
        sigma = pick(state.noise.sigma, outputs)
        typical = xp.sum(state.noise.sigma[1 + whole :]) / max(len(work.rows), 1)
        state.noise = replace(state.noise, sigma=xp.concat([sigma, typical * backend.asarray(np.ones(len(new)))]))
    state.model, state.vouched, state.cuts, state.kinked, state.idle = None, [], [], [], 0
    state.mark = None
    state.level = state.level if state.noise else 0
    state.radius = max(state.radius, 0.01)
    # A row that is NaN here leaves no model to go on with; the next search knows that row from its start.
    state.status = Status.RUNNING if np.isfinite(values.max(initial=0.0)) else Status.INFEASIBLE
