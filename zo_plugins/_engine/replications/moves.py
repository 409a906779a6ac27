"""A round's move: a turn of the search, or a few steps of the polish. Either ends by asking for a test."""

import numpy as np

from ..._backend import Floats
from ..._methods.common.protocol import Status
from ..._problem.evaluation import Evaluation
from ..engine import Engine
from .jobs import ask, ask_for_tests, points_in_a_step
from .outlook import Room, scatters_of
from .polish import Polish
from .schedule import FRONT_TESTS, Round

_SMALL = 0.03  # of the decrease since the start, or of a front's range: a smaller gain is not worth a test
_NEARLY = 0.1  # scatters by which a polished point may miss its margins, and still be expected to pass


def turn_is_over(engine: Engine, current: Round) -> bool:
    used, status = engine.counts.nfev - engine.plan.began, engine.report().status
    ended = engine.finished or (bool(current.left) and not engine.scenarios.revised and status != Status.RUNNING)
    cost = max(sum(family.cost for family in engine.families), 1)
    return ended or used >= min(current.evaluations, current.move / cost)


def end_turn(engine: Engine, current: Round, room: Room) -> None:
    """Test what the search has found."""
    plan, archive = engine.plan, engine.archive
    if engine.problem.multiobjective:
        found = [point for point in archive.front.spread(2 * FRONT_TESTS) if not _is_covered(engine, point)]
        points = [found[i] for i in np.linspace(0, len(found) - 1, min(len(found), FRONT_TESTS)).astype(int)]
    else:
        points = [point for point in [engine.answer() or archive.leader] if point is not None]
        points = [point for point in points if current.left or is_promising(engine, point)]
        plan.duals = engine.report().duals if points else plan.duals
    if points:
        ask_for_tests(engine, current, points, room)
    else:
        plan.round, plan.spent = None, max(current.cost, 2 * plan.spent * bool(current.left))
        engine.rounds.done |= engine.finished or current.left == 1
        if archive.shown.points and engine.report().status in (Status.CONVERGED, Status.NOISE):
            plan.status = Status.NOISE


def is_promising(engine: Engine, point: Evaluation) -> bool:
    """Whether the point would be a clearly better answer, if it passed."""
    checked, first = engine.archive.checked, engine.archive.first
    return point.feasible and not (checked and first and checked.f - point.f <= _SMALL * abs(first.f - checked.f))


def _is_covered(engine: Engine, point: Evaluation) -> bool:
    """Whether a point that has passed is nearly as good in every objective."""
    values = np.array([each.objective_values for each in engine.archive.front.members])
    nearly, shown = point.objective_values + _SMALL * np.ptp(values, axis=0), engine.archive.shown.members
    return any((each.objective_values <= nearly).all() or (each.x == point.x).all() for each in shown)


def begin_polish(engine: Engine, current: Round, centre: Evaluation) -> None:
    """The last round only corrects the constraints, since a long move would spoil what its reference has shown."""
    polish = engine.rounds.polish = engine.rounds.polish or Polish.of(engine.space, engine.problem.first_scales)
    probing, cost = current.left > 1 or polish.slopes is None, sum(family.cost for family in engine.families)
    polish.steps = max(round(current.move / cost / points_in_a_step(engine, probing=probing)), 1)
    polish.stuck = True
    _begin_step(engine, polish, centre.x, engine.backend.host(centre.outputs), probing=probing)


def _begin_step(engine: Engine, polish: Polish, x: Floats, outputs: Floats, *, probing: bool) -> None:
    polish.begin(x, outputs, probing=probing)
    ask(engine, polish.probes(engine.space) if probing else [])


def go_on_polishing(engine: Engine, current: Round, polish: Polish, room: Room) -> None:
    """Take in the results of its jobs, and ask for the next."""
    state, scatters, host = engine.rounds, scatters_of(engine), engine.backend.host
    results = [each for each in state.results if each.fully_checked and each.outputs is not None]
    if polish.slopes is None and results:
        outputs, members = np.array([host(each.outputs) for each in results]), engine.cohorts[0].cost
        polish.fit(np.array([each.x for each in results]), outputs, scatters, engine.problem.first_scales, members)
    elif polish.slopes is not None and state.results:
        polish.points.append(state.results[0].x)
        polish.outputs.append(host(results[0].outputs) if results else np.full(len(scatters), np.inf))
    affordable = room.evaluations > 1 and room.simulations(engine) > current.cost - 1.5 * current.move
    if (x := polish.next_point(engine.space, scatters)) is not None and affordable:
        return ask(engine, [x])
    best, engine.plan.duals = polish.best(scatters), polish.duals
    outputs, x, polish.points = polish.outputs[best], polish.points[best], []
    polish.stuck &= best == 0
    enough = room.evaluations > points_in_a_step(engine, probing=current.left > 1) + current.left
    if polish.steps > 0 and (best > 0 or current.left > 1) and affordable and enough:
        _begin_step(engine, polish, x, outputs, probing=current.left > 1)
        return None if state.jobs else go_on_polishing(engine, current, polish, room)
    largest = float((outputs - _NEARLY * scatters)[1:].max(initial=-np.inf))
    ask_for_tests(engine, current, [Evaluation(x, engine.backend.asarray(outputs), float(outputs[0]), largest)], room)
