"""Chooses the scenarios that `may_fail` leaves broken, by an integer program on a linear model at a local optimum.

Until then the worst are excused, which ends at the nearest choice and not at the best. Campi and Garatti (2011) call
this sampling and discarding.
"""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from ..._backend import TINY, Floats, finite_or_zero
from ..._problem.evaluation import Evaluation
from ..._problem.simulations import Simulation
from ..engine import Engine
from .members import Members

_TIGHT, _LOOSE = (2, 8), 12  # candidates: the tightest, per variable plus a constant; and the least broken
_MOST_CHOICES = 8
_RADIUS, _NARROWING = 1.0, 0.6  # in scaled units; and its factor for each choice so far
_LEAST_GAIN = 1e-6  # of the objective's change across the radius
_MOST_ROWS, _MOST_NODES = 1000, 2000
_SAME = 1e-11  # in scaled units


def improve(engine: Engine, answer: Evaluation) -> None:
    """Take the next step for the first `Scenarios` that has one: survey its candidates, or choose among them."""
    for family, members in enumerate(engine.members):
        if not any(members.cases.allowed) or answer.simulations is None or len(members.choices) > _MOST_CHOICES:
            continue
        if members.surveying:
            _choose(engine, members, family, answer)
        else:
            _survey(members, answer.simulations.digests[family].kept, engine)
        if members.has_changes:
            return


def _survey(members: Members, kept: list[Simulation], engine: Engine) -> None:
    """Make the candidates members, so that the search's next probes measure their slopes."""
    excused, ranked = {each for group in members.excused for each in group}, members.ranking.scenarios.tolist()
    tight = [each for each in ranked if each not in excused][: _TIGHT[0] * engine.space.dimension + _TIGHT[1]]
    wanted = {*tight, *[each for each in ranked if each in excused][-_LOOSE:]}
    members.surveying, members.excusing = True, members.excused
    members.joining = [each for each in kept if each.scenario in wanted and not each.cause]


def _choose(engine: Engine, members: Members, family: int, answer: Evaluation) -> None:
    """Excuse the program's choice. If it has no new one, go back to the best so far, and end."""
    members.surveying, value = False, answer.f if answer.feasible else np.inf
    members.choices, members.outcomes = [*members.choices, members.excused], [*members.outcomes, value]
    choice = None if len(members.choices) > _MOST_CHOICES else _best_choice(engine, members, family, answer)
    if choice is None or choice in members.choices:
        choice = members.choices[int(np.argmin(members.outcomes))]
        members.choices += [choice] * _MOST_CHOICES
    members.excusing = None if choice == members.excused else choice


def _best_choice(engine: Engine, members: Members, family: int, answer: Evaluation) -> list[list[int]] | None:
    """Minimize the linear model. Each candidate has a binary variable for each group, which lifts its limits."""
    own = answer.simulations.digests[family].by_scenario if answer.simulations else {}
    candidates = [own[each] for each in members.needed if each in own and not own[each].cause]
    if (model := _linear_model(engine, members, family, answer, candidates)) is None:
        return None
    (values, slopes), space, scales = model, engine.space, engine.problem.first_scales
    radius = _RADIUS * _NARROWING ** (len(members.choices) - 1) * space.ordered
    lower = np.maximum((space.lower - answer.x) / scales, -radius)
    upper = np.minimum((space.upper - answer.x) / scales, radius)
    groups, allowed = len(members.excused), np.array(members.cases.allowed)
    switches = [i * groups + members.cases.groups(each.shape) for i, each in enumerate(candidates)]
    owners = np.concatenate([np.full(len(values) - 1 - sum(map(len, switches)), -1), *switches])
    norms = np.linalg.norm(slopes, axis=1) + TINY
    gradient, values, slopes = slopes[0] / norms[0], (values / norms)[1:], (slopes / norms[:, None])[1:]
    reach = values + np.maximum(slopes * lower, slopes * upper).sum(axis=1)
    rows = np.flatnonzero((reach > 0) & (norms[1:] > TINY))
    rows = rows[np.argsort(-values[rows], kind="stable")[:_MOST_ROWS]]
    lifts = -reach[rows, None] * (owners[rows, None] == np.arange(len(candidates) * groups))
    kept = [sorted(set(group) - {each.scenario for each in candidates}) for group in members.excused]
    counts = np.c_[np.zeros((groups, len(lower))), np.tile(np.eye(groups), len(candidates))]
    binary = np.r_[np.zeros(len(lower)), np.ones(lifts.shape[1])]
    found = milp(
        np.r_[gradient, np.zeros(lifts.shape[1])],
        integrality=binary,
        bounds=Bounds(np.r_[lower, np.zeros(lifts.shape[1])], np.r_[upper, np.ones(lifts.shape[1])]),
        constraints=[
            LinearConstraint(np.c_[slopes[rows], lifts], ub=-values[rows]),
            LinearConstraint(counts, ub=allowed - [*map(len, kept)]),
        ],
        options={"node_limit": _MOST_NODES},
    )
    if found.x is None or (answer.feasible and found.fun > -_LEAST_GAIN):
        return None
    lifted = found.x[len(lower) :].reshape(-1, groups) > 0.5
    return [
        sorted(kept[g] + [each.scenario for i, each in enumerate(candidates) if lifted[i, g]]) for g in range(groups)
    ]


def _linear_model(
    engine: Engine, members: Members, family: int, answer: Evaluation, candidates: list[Simulation]
) -> tuple[Floats, Floats] | None:
    """Return the values at the answer and their slopes: f, the other constraints, and the candidates' limits."""
    first = 1 + engine.dense_rows - sum(each.width for each in engine.members[family:])

    def outputs(point: Evaluation) -> Floats | None:
        found = point.simulations.digests[family].by_scenario if point.simulations and point.fully_checked else {}
        mine = [found.get(each.scenario) for each in candidates]
        if point.outputs is None or not all(each and not each.cause for each in mine):
            return None
        others = np.delete(engine.backend.host(point.outputs), slice(first, first + members.width))
        return np.concatenate([others, *(each.values for each in mine if each)])

    base, d, points = outputs(answer), len(answer.x), engine.archive.points()
    moves = (np.array([point.x for point in points]) - answer.x) / engine.problem.first_scales
    lengths = np.linalg.norm(moves, axis=1)
    # The latest, as the search has just probed them.
    usable = [
        (i, found) for i in np.flatnonzero(lengths > _SAME)[-4 * d - 8 :] if (found := outputs(points[i])) is not None
    ]
    if base is None or not candidates or len(usable) < engine.space.ordered.sum():
        return None
    taken = np.array([i for i, _ in usable])
    with np.errstate(invalid="ignore"):
        changes = finite_or_zero(np.array([found for _, found in usable]) - base)
    slopes = np.linalg.lstsq(moves[taken] / lengths[taken, None], changes / lengths[taken, None], rcond=1e-6)[0]
    return base, slopes.T
