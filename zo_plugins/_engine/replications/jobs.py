"""Asking for the rounds' own points: probes, and the test with which a round ends."""

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._statistics.confidence import chance_to_pass
from ..dispatch import CHECK, Ticket
from ..engine import Engine
from .outlook import Room, needs_of
from .schedule import IDLE_MEMBERS, MOST_IN_A_SAMPLE, MOST_MEMBERS, Round, next_round
from .state import Job

_PATIENCE = (50, 50)  # evaluations that a job may take: per worker, plus a constant
_RETRY_ROOM, _SPARE = 1.3, 0.002  # times the retries of the last reference; and a share of the sample for any more
_SECURING = (0.3, 1.6, 0.3)  # the start's test: its wager, and its size in least sizes and at most in budgets
_LIKELY = 0.9
_POLISHED_ROUNDS, _MOST_POLISHED = 5, 200  # the last rounds may be polished, up to so many variables
_LEAST_MEMBERS = 12  # for a probe
_TRIES = 2  # points in a step of the polish, besides its probes
_STEPS = (2, 2, 3)  # in a round, by the rounds that are left: one, two, or more


def ask(engine: Engine, points: list[Floats], size: int = 0, wager: float = 0.0) -> None:
    state, tickets = engine.rounds, (Ticket(engine.gate.admitted(x), CHECK, 0) for x in points)
    jobs = {ticket.key: Job(ticket, size, wager, engine.plan.tests) for ticket in tickets}
    state.jobs, state.results = list(jobs.values()), []
    state.expires = engine.counts.nfev + len(jobs) + _PATIENCE[0] * engine.workers + _PATIENCE[1]


def points_in_a_step(engine: Engine, *, probing: bool) -> int:
    return 2 * int(engine.space.continuous.sum()) * probing + _TRIES


def secure_start(engine: Engine, room: Room) -> None:
    """Test a start that looks safe, if its own sample was too small to pass. Then the run has an answer in any case."""
    point, needs, wager = engine.answer(), needs_of(engine), _SECURING[0] * engine.plan.wealth
    if engine.archive.shown.points or point is None or not point.feasible or room.evaluations < 2:
        return
    size, references = int(_SECURING[1] * needs.least_size(wager)), [(c.reference, c.cases) for c in engine.cohorts]
    chances = [chance_to_pass(r.estimates, wager * (1 - (c.confidence or 0.0)), size) for r, c in references if r]
    if np.prod(chances) > _LIKELY and size * len(chances) + needs.scenarios < _SECURING[2] * room.simulations(engine):
        engine.plan.tests, engine.rounds.testing = engine.plan.tests + 1, True
        ask(engine, [point.x], size, wager)


def ask_for_tests(engine: Engine, current: Round, points: list[Evaluation], room: Room) -> None:
    """Ask for a large sample at each point. The last round's takes all that is left."""
    plan, needs, simulations = engine.plan, needs_of(engine), room.simulations(engine)
    effort = max(cohort.reference.effort for cohort in engine.cohorts if cohort.reference)
    wager, size, families = current.wager * plan.wealth, current.size, len(needs.random)
    if current.left:
        points = points[: max(int(simulations // (needs.least_size(wager / len(points)) * families)), 1)]
        most = (simulations / len(points) - needs.scenarios) / families / (1 + _RETRY_ROOM * (effort - 1))
        most = int(min(max(most * (1 - _SPARE), min(most, needs.least_size(wager))), MOST_IN_A_SAMPLE))
        size = max(most if current.left == 1 else min(size, most), 2)
    # A stake would be wasted on a point that is not expected to pass.
    hopeful = current.left == 1 or (points[0].feasible and size >= needs.least_size(wager / len(points)))
    plan.tests, engine.rounds.testing, engine.rounds.expected = plan.tests + 1, True, points[0]
    ask(engine, [point.x for point in points], size, hopeful * wager / len(points))
    following = next_round(needs, simulations - size * families, room.evaluations - 1, current.cost, plan.wealth)
    _plan_members(engine, following if current.left > 1 else None)


def _plan_members(engine: Engine, following: Round | None) -> None:
    """Decide now how the next round will move, since this round's sample has to choose its members."""
    plan, report, polish = engine.plan, engine.report(), engine.rounds.polish
    if following is None or engine.problem.multiobjective:
        plan.members, plan.polishing = IDLE_MEMBERS, False
        return
    points = points_in_a_step(engine, probing=following.left > 1 or polish is None)
    members, variables = following.move / len(engine.cohorts) / points, engine.space.continuous.sum()
    suits = 0 < variables <= _MOST_POLISHED and members >= _LEAST_MEMBERS and following.left <= _POLISHED_ROUNDS
    suits = suits and (engine.space.continuous.all() or following.left % 2 == 1)  # only a search moves the others
    rough = plan.misled or report.rough or report.search is not None or needs_of(engine).counted
    wanted = rough if polish is None else not polish.stuck
    steps = np.clip(members // _LEAST_MEMBERS, 1, _STEPS[min(following.left - 1, 2)])
    plan.polishing = bool(suits and wanted)
    plan.members = int(min(members / steps, MOST_MEMBERS)) if plan.polishing else following.members
