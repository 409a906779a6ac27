"""The end of a run: find a good point at which all the scenarios hold, with what is left of the budget."""

import numpy as np

from ..._problem.evaluation import Evaluation
from ..dispatch import key_of
from . import desk
from .checks import gain_over
from .driver import Driver
from .reviews import begin_review

_SHARES = (1.0, 0.97, 0.9, 0.75, 0.55, 0.3)  # of the way from a safe point to the search's
_SAFE_SHARE, _BLIND_SHARE = 0.9, 0.55  # the most for the only check that fits: if all scenarios have run once, or not
_KEPT = 2  # evaluations that are kept for the safer points


def check_answer(driver: Driver, evaluations: int = 0) -> None:
    """Look for a better point that holds in all the scenarios, with up to so many new `evaluations`."""
    engine, state = driver.engine, driver.engine.scenarios
    state.review = None
    for unfinished in [each for each in state.points.values() if each.decided]:
        desk.close(engine, unfinished)
    waiting, state.points = state.points, {}
    try:
        if engine.problem.multiobjective or _retreat(driver, evaluations):
            return
        skip = 0
        while (points := _unchecked(driver)) and _affords(driver, point := points[min(skip, len(points) - 1)]):
            if _holds(driver, point):
                return
            skip = 2 * skip + 1  # a refuted point's neighbours would share its fate
    finally:
        engine.scenarios.points |= waiting


def _retreat(driver: Driver, evaluations: int) -> bool:
    """Check points on the line from the search's own to a safe one, and say if that has settled the answer.

    The search ends on the limits that it has seen, so an unseen one is likely to be broken there.
    """
    engine, archive = driver.engine, driver.engine.archive
    safe, answer = archive.checked or next(iter(archive.points()), None), engine.answer()
    end = answer if answer and answer.feasible and not (safe and safe.is_same(answer)) else engine.report().iterate
    if not (safe and end and safe.in_truth().feasible and end.f < safe.f):
        return False
    if not gain_over(archive, end.f, engine.settings.tol):
        return True
    for share in _SHARES:
        unseen = not all(members.ranking.has_seen_all(members.cases) for members in engine.members)
        if driver.room < 2 * _total(driver) and share > (_BLIND_SHARE if unseen else _SAFE_SHARE):
            continue  # a late refutation would leave too little for another check
        if share == 1 and end.feasible and key_of(end.x) not in engine.scenarios.reviewed:
            if _affords(driver, end) and _holds(driver, end):
                return True
        elif share < 1 and driver.room >= _total(driver) and evaluations > (_KEPT if share > _SAFE_SHARE else 0):
            x = engine.gate.admitted(engine.space.snap(safe.x + share * (end.x - safe.x)))
            evaluations -= 1
            if _holds(driver, Evaluation.failure(x)):
                return True
    return False


def _total(driver: Driver) -> int:
    return sum(cases.count for cases in driver.engine.problem.scenarios)


def _affords(driver: Driver, point: Evaluation) -> bool:
    return driver.room >= _total(driver) - (len(point.simulations.kept) if point.simulations else 0)


def _holds(driver: Driver, point: Evaluation) -> bool:
    """Check a point, which need not have been evaluated. Return whether it has become the answer."""
    engine, before = driver.engine, driver.engine.archive.checked
    begin_review(engine, point, thorough=True, room=None)
    desk.open_review(engine)
    driver.run()
    checked, test = engine.archive.checked, engine.feasibility(engine.archive.all_entries)
    if checked is None or checked is before:
        return False
    return np.array_equal(checked.x, point.x) and test.passes(checked)


def _unchecked(driver: Driver) -> list[Evaluation]:
    """Return the points that would beat the checked one, best first."""
    engine, archive = driver.engine, driver.engine.archive
    test, answer = engine.feasibility(archive.all_entries), engine.answer()
    if engine.finished and answer is not None and not gain_over(archive, answer.f, engine.settings.tol):
        return []
    held = {point.source_id: point for point in filter(None, [archive.best, *archive.points()])}
    found = [
        point
        for point in held.values()
        if point.fully_checked or archive.checked is None
        if point.feasible and point.outputs is not None and point.source_id not in archive.struck
        if key_of(point.x) not in engine.scenarios.reviewed and gain_over(archive, point.f, engine.settings.tol)
    ]
    found.sort(key=lambda point: (not point.fully_checked, point.f))
    if driver.room < 2 * _total(driver) and archive.checked is None:  # there may be one check left, so take the safest
        found.sort(key=lambda point: point.in_truth().max_constraint)
    if not test.has_noisy_constraints:
        return found
    return [point for point in found if answer and point.f >= answer.f and test.passes(point)]
