"""Restarts after a change of the problem: rebuilds the archive from the log, and warm-starts a new search."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._backend import Floats, pick
from .._methods import choose_method, new_method
from .._methods.common.protocol import Diagnosis, Handover, MethodReport, Purpose
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import Evaluation
from .._problem.known import Region
from .._problem.leads import leads
from .._problem.problem import Problem
from .archive import Archive
from .engine import Engine
from .history import History
from .log import Log
from .recording import reread
from .replay import ReplayLog
from .replications.schedule import Plan
from .saved_run import SavedRun, SearchState
from .scenarios.composing import families_of
from .trial_result import TrialResult

_SAME = 1e-9  # relative change of a known constraint that the last digits of x can explain
_AT_EDGE = 1e-5  # in scaled units: closer to a yes/no rule's boundary, the side is uncertain


def reopen(
    engine: Engine,
    layout: ConstraintLayout | None,
    *,
    problem: Problem | None = None,
    start: Floats | None = None,
    since: int | None = None,
) -> None:
    """Begin a new search, warm-started from the current one's model.

    `since` opens an epoch: the function has changed, so evaluations numbered below it stop counting. By default
    the search starts at the old answer, or at a better point that the new constraints allow.
    """
    run, restart_point, old = engine.saved(), engine.restart_point, engine.archive
    engine.problem, engine.layout = problem or engine.problem, engine.gate.placed(layout)
    if engine.problem.scenarios != run.problem.scenarios or since is not None:
        engine.families, engine.plan = families_of(engine.problem.scenarios), Plan(tests=engine.plan.tests)
    _rebuild_archive(engine, old, since)
    best, rules = engine.archive.best, engine.problem.known or run.problem.known or engine.families
    if best and old.best and best.source_id == old.best.source_id and engine.layout == run.layout and not rules:
        engine.archive.best = old.best  # it may have values that the log did not keep
    leader = engine.archive.leader
    if start is None:
        better = leader is not None and (old.leader is None or leader.rank < old.leader.rank)
        start = leader.x if leader is not None and better else restart_point
    method, start = run.search.state.log.method, engine.space.snap(start)
    if engine.problem.multiobjective != run.problem.multiobjective:
        engine.method_name = choose_method(engine.settings.method, engine.settings.options, engine.problem)
        method = new_method(engine.method_name, engine.settings.options)
    method = method.successor(_handover(run, engine, start, since))
    engine.go_on_with(SearchState(ReplayLog(method), inherited=_noise_of(run.report, engine)))


def take_over(engine: Engine, old: SavedRun, *, same_variables: bool, since: int | None) -> None:
    """Warm-start a new engine from the `old` run of a study whose parameters or constraints have changed."""
    if engine.problem.scenarios == old.problem.scenarios and since is None:
        engine.families, engine.plan = old.members, old.plan or Plan()
    archive = _rebuild_archive(engine, old.archive, since)
    if engine.layout != old.layout:  # the weights refer to constraints by index
        archive.history = replace(archive.history, weights=History().weights)
    method, best, start = engine.saved().search.state.log.method, archive.best_unsolicited, engine.problem.start
    same_method = (engine.method_name, engine.settings.options) == (old.search.method, old.settings.options)
    if same_variables and same_method and old.report.kkt is not None:
        if best is not None and old.archive.leader is not None and best.rank < old.archive.leader.rank:
            start = best.x
        method = old.search.state.log.method.successor(_handover(old, engine, start, since))
    engine.go_on_with(SearchState(ReplayLog(method)))


def _handover(old: SavedRun, engine: Engine, start: Floats, since: int | None) -> Handover:
    points = {point.source_id: point for point in [*old.archive.front.members, *old.archive.points()]}
    again = [] if since is None else leads(list(points.values()), start)
    return Handover(start, old.problem.space.factor / engine.space.factor, again, since is None)


def _rebuild_archive(engine: Engine, old: Archive, since: int | None) -> Archive:
    """Replace the engine's archive with one of the logged evaluations that still count. `since` opens an epoch."""
    archive, struck = old.emptied(), set(old.struck)
    engine.archive, engine.counts = archive, archive.counts
    if since is not None:
        archive.epochs, archive.history = [*old.epochs, since], History()
        engine.forget_done()
    history, archive.history = archive.history, History()
    for told, purpose in _results_since(engine, archive.since):
        if (number := told.info.source_id) in archive.passes:
            largest = archive.passes[number]
            told = told._replace(info=replace(told.info, indexed_max=largest, indexed_checked=True))
        if number not in struck:
            engine.file(told, purpose)
    # Left as arrivals, they would look to the search like fruitless evaluations of its own.
    archive.entries, archive.arrivals, archive.history = archive.arrivals, [], history
    best = archive.best
    if best is not None and old.best is not None and best.source_id == old.best.source_id:
        archive.sample = old.sample
    elif best is not None and best.simulations is None:
        history.note_best(engine.counts.nfev, best)
    return archive


def _results_since(engine: Engine, since: int) -> Iterator[tuple[TrialResult, Purpose]]:
    if isinstance(engine.log, Log):
        return reread(engine.log, since, engine.space, engine.layout, engine.backend)
    return ((told, Purpose.EXTERNAL) for told in engine.log(since))


def _noise_of(report: MethodReport, engine: Engine) -> MethodReport | None:
    """Return what the old search knew of noise, so that no lucky point passes as feasible in the new one."""
    if not report.noisy:
        return None
    sure, archive = report.surely_feasible, engine.archive
    counts = sure is not None and sure.source_id >= archive.since and sure.source_id not in archive.struck
    if sure is not None and counts:
        counts = np.array_equal(engine.space.snap(sure.x), sure.x) and engine.gate.allows(sure.x)
        counts = counts and archive.best is not None and archive.best.feasible
        sure = sure if sure.outputs is None or sure.row_count == engine.dense_rows else sure.summary()
    return MethodReport(noisy=True, surely_feasible=sure if counts else None, diagnoses=[Diagnosis.ROUGH])


def rules_have_changed(engine: Engine, *, thorough: bool) -> bool:
    """Whether the known constraints differ from those under which the archive was built.

    Without `thorough`, test only whether they now forbid the incumbent.
    """
    known, leader = engine.gate.known, engine.archive.leader
    if known is None and engine.problem.known:  # a reader that lacks the functions
        return False
    if thorough and engine.gate.placed(engine.layout) != engine.layout:
        return True
    if known is None or leader is None:
        return False
    points = [leader, *engine.archive.front.members] if thorough else [leader]
    if any(point.feasible and engine.gate.largest_at(point.x) > 0 for point in points):
        return True
    ends = [leader, *engine.archive.front.spread(2 * len(leader.objective_values))] if thorough else []
    if thorough and len(known.yes_no):  # such a rule shows a change only where its answer changes
        ends += [point for point in engine.archive.points() if not (point.feasible or point.sampled)]
    return any(_known_values_differ(engine, known, point) for point in ends if point.outputs is not None)


def _known_values_differ(engine: Engine, known: Region, point: Evaluation) -> bool:
    known.afresh(point.x)
    then, now = engine.backend.host(pick(point.constraints, engine.gate.rows_in(engine.layout))), known.rows(point.x)
    differ = ~np.isclose(now, then, rtol=_SAME, atol=0)
    # A yes/no rule's distance depends on the start.
    sides = [np.sign(rows) * (np.abs(rows) >= _AT_EDGE) for rows in (now, then)]
    differ[known.yes_no] = np.not_equal(*sides)[known.yes_no]
    return bool(differ.any())
