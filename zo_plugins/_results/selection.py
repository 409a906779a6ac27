"""Which point is returned, and with what status. A method's own claim is only a part of the evidence."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from .._engine.engine import Engine
from .._engine.front import Front
from .._kernels.pareto import most_balanced
from .._methods import is_paper_method
from .._methods.common.protocol import Diagnosis, MethodReport, Status
from .._problem.evaluation import Evaluation

_FAILING = 30  # failures in a row: even if half of all evaluations fail, chance does not explain so many


class Answer(NamedTuple):
    """The point to return. It is None until an evaluation has succeeded."""

    point: Evaluation | None
    feasible: bool  # whether it is known to be


def _since_contradiction(engine: Engine, report: MethodReport) -> list[Evaluation]:
    """While a measurement that contradicts the answer is unexplained, only it and the later ones count."""
    since = engine.recheck.doubts_before(report)
    return [] if since is None else [point for point in engine.archive.points() if point.source_id >= since]


def standing_front(engine: Engine, report: MethodReport) -> Front:
    if engine.problem.multiobjective and (today := _since_contradiction(engine, report)):
        return reduce(Front.including, today, Front())
    return engine.archive.front


def choose_answer(engine: Engine, report: MethodReport) -> Answer:
    best, sure = engine.archive.best, report.surely_feasible
    if today := _since_contradiction(engine, report):
        best, sure = min(today, key=lambda point: (not point.fully_checked, point.rank)), None
        if not (best.feasible and best.fully_checked):
            return Answer(best, False)
    if members := standing_front(engine, report).members:
        values = np.array([point.objective_values for point in members])
        balanced = members[most_balanced(values, values)[0]]
        return Answer(sure, True) if report.noisy and sure is not None else Answer(balanced, not report.noisy)
    # The best-looking point may be lucky, or rounded down to zero.
    doubtful = report.noisy or Diagnosis.OUTLIERS in report.diagnoses
    doubtful |= report.rough and best is not None and best.max_constraint == 0
    if doubtful and sure is not None and sure.fully_checked:
        return Answer(sure, True)
    if best is not None and best.feasible:
        unconstrained = best.max_constraint == -float("inf")
        return Answer(best, not report.noisy or engine.scanner is not None or unconstrained)
    iterate = report.iterate
    if Diagnosis.IMPLICIT_EQUALITY in report.diagnoses and iterate is not None:
        return Answer(iterate, False)  # many points miss an exact equality by a rounding error; this one is optimal
    unchecked = iterate if iterate and not iterate.fully_checked else engine.archive.best_unchecked
    if best is None or (unchecked is not None and unchecked.rank < best.rank and (unchecked.x != best.x).any()):
        return Answer(unchecked, False)
    return Answer(best, False)


def choose_status(engine: Engine, report: MethodReport, answer: Answer) -> Status:
    """The method's status, where the answer bears it out."""
    status = report.status
    if answer.point is None:
        return (
            Status.FAILING
            if engine.counts.failures_in_a_row or engine.counts.nfail == engine.counts.nfev > 0
            else Status.BUDGET
        )
    if engine.recheck.outage or engine.recheck.failing == answer.point.source_id:
        return Status.FAILING
    if engine.recheck.doubts_before(report) is not None:
        return Status.BUDGET
    may_circle = is_paper_method(engine.method_name) or engine.problem.multiobjective
    if status == Status.RUNNING and may_circle and _has_tried_everything(engine):
        return Status.CONVERGED if answer.feasible else Status.INFEASIBLE
    if status == Status.RUNNING:
        return Status.FAILING if engine.counts.failures_in_a_row >= _FAILING else Status.BUDGET
    if status == Status.INFEASIBLE and answer.feasible:
        return Status.STALLED
    if status in (Status.CONVERGED, Status.NOISE, Status.UNBOUNDED) and not answer.feasible:
        settled_outside = is_paper_method(engine.method_name) and not answer.point.feasible
        return Status.SOFT if settled_outside else Status.BUDGET
    return status


def _has_tried_everything(engine: Engine) -> bool:
    """The paper's methods, and a front's search, may circle for ever between the places of a small lattice."""
    if engine.space.continuous.any():
        return False
    checked = {point.x.tobytes() for point in engine.archive.points() if point.fully_checked}
    return len(checked) >= engine.space.places
