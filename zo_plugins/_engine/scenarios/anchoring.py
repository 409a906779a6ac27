"""A smooth form of the worst objective, for the local search, which is ten times as slow at the kinks of a maximum.

It minimizes the objective f_a of one member, the *anchor*, subject to f_s - f_a <= 0 for the others. At a solution the
anchor's own weight is 1 less the others' multipliers. If that is negative, it need not be the worst, and is replaced.
"""

from dataclasses import replace

import numpy as np

from ..._methods import is_paper_method
from ..._methods.common.protocol import Duals, MethodReport, Status
from ..engine import Engine
from .members import Members

_NEGATIVE = -1e-3  # a weight


def update(engine: Engine) -> bool:
    """Choose the anchor, and whether the search under way gets one. Say if that has changed anything."""
    members, state = engine.members[0], engine.scenarios
    if engine.problem.multiobjective or is_paper_method(engine.method_name) or state.anchored_at == engine.counts.nfev:
        return False
    if not any(slot.ranked for slot in members.slots.values()):
        return False
    report, first = engine.report(), engine.layout.dense_rows if engine.layout else 0
    restarting = engine.is_open_ended and report.status != Status.RUNNING
    anchor = _heavier(members, report.duals, first) if members.anchored else None
    if anchor is None and not (state.modelled or restarting):
        anchor = _worst(engine, members, report)
    anchored = not state.modelled and (anchor is not None or (members.anchored and not restarting))
    if anchored == members.anchored and (anchor in (None, members.anchor) or not anchored):
        return False
    members.anchor, members.anchored = members.anchor if anchor is None else anchor, anchored
    state.anchored_at, state.revised = engine.counts.nfev, state.revised or anchored
    engine.recompose()
    return True


def _weights(members: Members, duals: Duals, first: int) -> dict[int, float]:
    """Return each member's share in the objective's gradient. `first` is the number of the first slot's constraint."""
    multipliers = dict(zip((duals.rows - first).tolist(), duals.multipliers.tolist(), strict=True))
    found = {scenario: multipliers.get(slot.rows.stop, 0.0) for scenario, slot in members.slots.items() if slot.ranked}
    return found if members.anchor is None else found | {members.anchor: 1 - sum(found.values())}


def with_anchor(engine: Engine, report: MethodReport) -> MethodReport:
    """Return the report with the anchor among its constraints, so that it lists every scenario that is the worst."""
    members, duals = engine.members[0] if engine.members else None, report.duals
    if members is None or members.anchor not in members.slots or report.search is not None:
        return report
    first = engine.layout.dense_rows if engine.layout else 0
    row, share = first + members.slots[members.anchor].rows.stop, _weights(members, duals, first)[members.anchor]
    if row in duals.rows or share <= 0 or (len(duals.rows) and not duals.multipliers.any()):
        return report
    p = np.r_[duals.p * (1 - share if share < 1 else 0.5), share if share < 1 or not len(duals.rows) else 0.5]
    own = Duals(np.array([row]), p[-1:], np.array([share]), np.zeros(1))
    return replace(report, duals=replace(duals, p=p[:-1]) + own)


def _heavier(members: Members, duals: Duals, first: int) -> int | None:
    shares = _weights(members, duals, first)
    heaviest = max(shares.keys() & members.needed.keys(), key=shares.__getitem__, default=None)
    return heaviest if members.anchor is not None and shares[members.anchor] < _NEGATIVE else None


def _worst(engine: Engine, members: Members, report: MethodReport) -> int | None:
    """Return the worst member at the iterate, if there is no anchor or one that has just joined is worse."""
    x = None if report.iterate is None else report.iterate.x
    latest = (point for point in reversed(engine.archive.points()) if x is None or np.array_equal(point.x, x))
    found = next((point.simulations for point in latest if point.simulations and point.simulations.digests), None)
    kept = [each for each in found.digests[0].kept if each.scenario in members.needed and len(each.f)] if found else []
    if not kept or (members.anchored and not engine.scenarios.revised):
        return None
    return max(kept, key=lambda each: each.f[0]).scenario
