"""What a run keeps when its function, its bounds or its tolerance have changed."""

from dataclasses import replace

import numpy as np

from .._backend import Floats, no_rows
from .._methods.protocol import Entry, MethodReport, Purpose
from .._problem.evaluation import Evaluation
from .._problem.problem import Problem
from .archive import Archive, Capacity
from .replay import ReplayLog
from .saved_run import SavedRun, SavedSearch, SearchState


def reopened(run: SavedRun, problem: Problem, start: Floats, *, same_function: bool = True) -> SavedRun:
    """The run with a new search from `start`, which inherits what the last has learned of the function's shape.

    `run` must come from a live engine. The evaluations within the bounds of `problem` still hold.
    """
    space, archive = problem.space, run.archive
    ratio = run.problem.space.factor / space.factor
    method = run.search.state.log.method.successor(
        space.snap(start), ratio, archive.points(), same_function=same_function
    )

    def allowed(point: Evaluation | None) -> Evaluation | None:
        return point if point is not None and np.array_equal(space.snap(point.x), point.x) else None

    entries = [entry for entry in archive.entries + archive.arrivals if allowed(entry.point)]
    kept = Archive(
        replace(archive.counts, renewed_at=archive.counts.nfev),
        archive.history,
        causes=archive.causes,
        struck=archive.struck,
    )
    kept.entries, kept.first = entries, allowed(archive.first)
    for point in [*archive.front.members, *(entry.point for entry in entries if entry.point.objectives is not None)]:
        kept.front = kept.front.including(point) if allowed(point) else kept.front
    if allowed(archive.best):
        kept.best, kept.sample = archive.best, archive.sample
    else:
        kept.choose_incumbent()
    search = SavedSearch(run.search.method, method.revision, SearchState(ReplayLog(method)))
    return replace(run, problem=problem, search=search, archive=kept, report=MethodReport(), report_is_stale=False)


def renewed(run: SavedRun, problem: Problem, start: Floats, today: list[Evaluation], capacity: Capacity) -> SavedRun:
    """Likewise, but of the evaluations only `today`, which are the latest, still hold."""
    run = reopened(run, problem, start, same_function=False)
    counts = run.archive.counts
    before = counts.nfev - len(today)
    archive = Archive(
        replace(counts, nfev=before, changes=counts.changes + 1, renewed_at=before), causes=run.archive.causes
    )
    for point in today:
        archive.add(Entry(point, Purpose.CANDIDATE, None), capacity)
    return replace(run, archive=archive, recent_keys=no_rows())
