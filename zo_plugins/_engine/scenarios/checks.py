"""When a point deserves more than the members, and in which order the other scenarios are then run."""

import numpy as np

from ..._backend import Floats
from ..archive import Archive
from ..dispatch import CHECK, Ticket
from ..engine import Engine
from .inspection import Inspection

RETRIES = 2  # of a simulation that fails in a check

_NEGLIGIBLE = 1e-6  # relative decrease: a search's last steps achieve less, and a check costs all the scenarios
_SIGNIFICANT = 0.1  # of the decrease since the start: worth a check, for a user who may stop at any time
_SMALL = 0.01  # of f: a smaller decrease since the start counts as this
_SUSPECTS = (1, 4)  # that go before the scenarios that have never run: per variable, plus a constant
_LEAST_FIT, _NEAREST = 6, (2, 20)  # points in a prediction of f: per variable, plus a constant
_RIDGE, _DOUBT = 1e-6, 2.0  # the second in typical errors of that prediction


def gain_over(archive: Archive, f: float, tol: float | None) -> float:
    """Return how far `f` is below the best checked point's, or 0 if that is too little to pursue."""
    if (checked := archive.checked) is None:
        return np.inf
    least = max(max(tol or 0.0, _NEGLIGIBLE) * abs(checked.f), _NEGLIGIBLE * abs((archive.first or checked).f - f))
    return checked.f - f if checked.f - f > least else 0.0


def is_significant(engine: Engine, f: float) -> bool:
    """Whether a point with that objective should be checked now, rather than once the search has ended."""
    first, gain = engine.archive.first, gain_over(engine.archive, f, engine.settings.tol)
    saved_up = all(members.credit >= members.cases.count for members in engine.members)
    return gain > 0 and (saved_up or first is None or gain >= _SIGNIFICANT * max(abs(first.f - f), _SMALL * abs(f)))


def extend(engine: Engine, family: int, inspection: Inspection, ticket: Ticket, f: float | Floats | None) -> None:
    """Plan what follows the members at this point. `f` is None if the objective will be known only afterwards."""
    members, review, checked = engine.members[family], engine.scenarios.review, engine.archive.checked
    if review is not None and review.ticket.key == ticket.key:
        extra, inspection.thorough = review.extra[family], review.thorough
    elif _is_checked_at_once(engine, ticket, f):
        extra, inspection.thorough = 0, True
    else:
        return
    ranking, excused = members.ranking, [each for group in members.excused for each in group]
    unseen, few = not ranking.has_seen_all(members.cases), _SUSPECTS[0] * engine.space.dimension + _SUSPECTS[1]
    inspection.extend(
        excused + ranking.scenarios[: few + len(excused) if unseen else None].tolist(), ranking.position, extra
    )
    if checked and checked.simulations and checked.simulations.digests[family].f.tolist() == [checked.f]:
        inspection.bar = checked.f
    # Several violators cost the search little more than one, so a check goes on for the cost of a round of probes.
    # A new trial stops at once, but one that is repeated only to run the scenarios should make the most of that.
    stops = review.last if review is not None and review.ticket.key == ticket.key else f is None
    inspection.grace = 0 if stops else (engine.space.dimension + 2) * (members.cost + 1)


def _is_checked_at_once(engine: Engine, ticket: Ticket, f: float | Floats | None) -> bool:
    """A front needs its points checked as they come. So does a study, in which a later check repeats the trial."""
    if ticket.slot == CHECK or not (engine.is_candidate(ticket) or not engine.space.continuous.any()):
        return False
    if engine.problem.multiobjective:
        return not engine.archive.front.beats(_hope(engine, ticket.x) if f is None else np.asarray(f))
    if f is not None or (engine.batch is not None and ticket.asked and not engine.batch.impatient):
        return False  # a review follows, which costs a local search only one trial in a round
    return gain_over(engine.archive, float(_hope(engine, ticket.x)[0]), engine.settings.tol) > 0


def _hope(engine: Engine, x: Floats) -> Floats:
    """Return objectives that the point is unlikely to beat, from a linear fit and its leave-one-out errors."""
    points = engine.archive.points()
    if len(points) < _LEAST_FIT:
        return np.full(len(points[0].objective_values) if points else 1, -np.inf)
    z = (np.array([point.x for point in points]) - x) / engine.problem.first_scales
    nearest = np.argsort(np.linalg.norm(z, axis=1), kind="stable")[: _NEAREST[0] * len(x) + _NEAREST[1]]
    values, inner = np.array([points[i].objective_values for i in nearest]), z[nearest] @ z[nearest].T
    inverse = np.linalg.inv(inner / (np.trace(inner) / len(inner) or 1.0) + 1 + _RIDGE * np.eye(len(inner)))
    weights = inverse @ (values - values[0])
    errors = np.sqrt(np.mean((weights / np.diag(inverse)[:, None]) ** 2, axis=0))  # Rasmussen and Williams, 5.12
    hope: Floats = values[0] + weights.sum(axis=0) - _DOUBT * errors
    return hope
