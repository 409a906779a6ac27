"""The choice of the returned point and its status. A method's own claim is only part of the evidence."""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._backend import pick
from .._engine.front import Front
from .._engine.scenarios.checks import gain_over
from .._engine.view import RunView
from .._kernels.pareto import most_balanced
from .._methods import is_paper_method
from .._methods.common.protocol import Diagnosis, Status
from .._problem.evaluation import Evaluation
from .._statistics import FeasibilityTest

_CLOSE, _NOISE_ALLOWANCE = 1e-5, 3  # a tenth of the relative gap to the search's end; and standard deviations
_MOST_DECIMALS = 9  # of a value that a simulator has printed
_CAUTION = 0.02  # of the objective's range


class Answer(NamedTuple):
    """The point to return, which is None until an evaluation has succeeded, and the front that it lies on."""

    point: Evaluation | None
    feasible: bool  # whether it is known to be feasible
    front: Front = Front()
    noisy: bool = False
    lagging: bool = False  # whether the search has got further than the best point at which all the scenarios hold


def choose_answer(run: RunView) -> Answer:
    """Return the best feasible point (under noise, by the feasibility test), or else the least violating one."""
    if run.problem.is_random:
        return _best_shown(run)
    found = _best_seen(run)
    if not run.problem.scenarios or found.point is None or found.front.members:
        return found
    # The search has seen only the members, so its own best point may be unchecked.
    since, noisy = run.recheck.doubts_before(run.report) or 0, run.feasibility.has_noisy_constraints
    held = filter(None, [run.archive.checked, *(run.archive.points() if noisy or since else ())])
    points = [each.in_truth() for each in held if each.source_id >= since and each.source_id not in run.archive.struck]
    points = sorted((each for each in points if each.feasible and each.fully_checked), key=lambda each: each.f)
    if (checked := next((each for each in points if not noisy or run.feasibility.passes(each)), None)) is None:
        current = found.point if found.feasible or since else run.archive.best  # an older point lacks some members
        return found._replace(point=(current or found.point).in_truth(), feasible=False)
    end = (run.report.surely_feasible if found.noisy else None) or run.report.iterate or checked
    allowance = _NOISE_ALLOWANCE * run.feasibility.noise.objective_sigma if run.feasibility.noise else 0.0
    behind = gain_over(replace(run.archive, checked=checked), end.f + allowance, 10 * max(run.tol or 0.0, _CLOSE))
    return Answer(checked, True, noisy=found.noisy, lagging=behind > 0)


def _best_shown(run: RunView) -> Answer:
    """With replications, only a point that has passed its test is feasible."""
    archive, since = run.archive, run.recheck.doubts_before(run.report) or 0
    held = archive.shown.members if run.problem.multiobjective else filter(None, [archive.checked])
    if not (shown := [each for each in held if each.source_id >= since and each.source_id not in archive.struck]):
        return Answer(archive.leader and archive.leader.in_truth(), False)
    if not run.problem.multiobjective:
        return Answer(shown[0], True)
    values = np.array([point.objective_values for point in shown])
    return Answer(shown[most_balanced(values, values)[0]], True, Front(shown))


def _best_seen(run: RunView) -> Answer:
    archive, problem, since = run.archive, run.problem, run.recheck.doubts_before(run.report)
    points = [point for point in archive.points() if point.source_id not in archive.struck]
    test = run.feasibility
    best, sure, front = archive.best, run.report.surely_feasible, archive.front
    noisy = run.report.noisy or test.noise is not None
    # While a measurement that contradicts the answer is unexplained, only it and the later ones count.
    if today := [point for point in points if since is not None and point.source_id >= since]:
        best, sure, points = min(today, key=lambda point: (not point.fully_checked, point.rank)), None, today
        front = reduce(Front.including, today if problem.multiobjective else (), Front())
        if not (best.feasible and best.fully_checked):
            return Answer(best, False, front)
    elif test.has_noisy_constraints and best is not None:
        # The search's own choice has been replicated or modelled, so a bolder point that passes is likelier to be luck.
        chosen = sure and not (problem.multiobjective or np.allclose(sure.x, problem.start)) and test.passes(sure)
        held = [archive.first, *points[:1], sure] if chosen else [archive.first, *points, *front.members, best, sure]
        candidates = {point.source_id: point for point in held if point and point.source_id not in archive.struck}
        if not (passing := _passing(test, [*candidates.values()], archive.first.source_id if archive.first else None)):
            return Answer(best, False, Front(), noisy)
        sure, front = passing[0], reduce(Front.including, passing if problem.multiobjective else (), Front())
    if members := front.members:
        values = np.array([point.objective_values for point in members])
        return Answer(members[most_balanced(values, values)[0]], True, front, noisy)
    # The best-looking point may be lucky, or rounded down to zero.
    doubtful = noisy or Diagnosis.OUTLIERS in run.report.diagnoses
    doubtful |= run.report.rough and best is not None and sure is not None and _may_be_rounded(run, best, sure)
    if doubtful and sure is not None and sure.fully_checked:
        return Answer(sure, True, front, noisy)
    return _without_test(run, best)._replace(noisy=noisy)


def _may_be_rounded(run: RunView, best: Evaluation, sure: Evaluation) -> bool:
    """Whether the best point's constraint of 0 may be a rounded violation, and it costs little to stay inside."""
    points, backend = run.archive.points(), run.backend
    if best.max_constraint != 0 or sure.f - best.f > _CAUTION * np.ptp([point.f for point in [best, *points]]):
        return False
    if best.outputs is None:
        return True
    row = backend.top(best.constraints, 1)[0]
    whole = [point for point in [best, *points] if point.outputs is not None and point.row_count == best.row_count]
    values = backend.host(backend.xp.stack([pick(point.constraints, row) for point in whole]))
    return np.allclose(values, values.round(_MOST_DECIMALS), rtol=1e-14, atol=1e-15)


def _passing(test: FeasibilityTest, candidates: list[Evaluation], start: int | None) -> list[Evaluation]:
    """Return those that pass the test and that no other such point dominates. `start` is the start's `source_id`."""
    found: list[Evaluation] = []
    for point in sorted(candidates, key=lambda point: point.objective_values.tolist()):
        if not any((each.objective_values <= point.objective_values).all() for each in found):
            found += [point] * test.passes(point, is_start=point.source_id == start)
    return found


def _without_test(run: RunView, best: Evaluation | None) -> Answer:
    if best is not None and best.feasible:
        unconstrained = best.max_constraint == -float("inf")
        return Answer(best, not run.report.noisy or run.problem.indexed > 0 or unconstrained)
    iterate = run.report.iterate
    if Diagnosis.IMPLICIT_EQUALITY in run.report.diagnoses and iterate is not None:
        return Answer(iterate, False)  # many points miss an exact equality by a rounding error; this one is optimal
    unchecked = iterate if iterate and not iterate.fully_checked else run.archive.best_unchecked
    if best is None or (unchecked is not None and unchecked.rank < best.rank and (unchecked.x != best.x).any()):
        return Answer(unchecked, False)
    return Answer(best, False)


def choose_status(run: RunView, answer: Answer) -> Status:
    """Return the method's status if the answer bears it out, and otherwise a weaker one."""
    status = run.report.status
    if answer.point is None:
        counts = run.archive.counts
        return Status.FAILING if counts.failures_in_a_row or counts.nfail == counts.nfev > 0 else Status.BUDGET
    if run.recheck.outage or run.recheck.failing == answer.point.source_id:
        return Status.FAILING
    if run.recheck.doubts_before(run.report) is not None:
        return Status.BUDGET
    if status == Status.RUNNING and (status := run.stopped_by) == Status.RUNNING:
        return Status.BUDGET
    if answer.lagging and status in (Status.CONVERGED, Status.NOISE):
        return Status.BUDGET
    if status == Status.INFEASIBLE and answer.feasible:
        return Status.STALLED
    if status in (Status.CONVERGED, Status.NOISE, Status.UNBOUNDED) and not answer.feasible:
        settled_outside = is_paper_method(run.method_name) and not answer.point.feasible
        return Status.SOFT if settled_outside else Status.BUDGET
    return status
