"""Constraints without a usable gradient: find a point that meets them, and follow their boundary."""

from ...._backend import Floats
from ...._problem.evaluation import Evaluation
from ...common.protocol import Duals, Requests, Status
from ..state import Event
from ..workspace import Workspace
from .boundary_es import BoundaryES

_PATIENCE = 3  # rounds in which meeting the other constraints may still remove a zero-gradient violation
_SAMPLES, _SPARE_VARIABLES = 6, 3  # 6 * (d + 3) samples: about the cost of a short search
_FIRST_SPREAD, _LAST_SPREAD, _WIDENING = 0.1, 0.5, 30  # in scaled units, and the samples over which it grows by 1
_NEGLIGIBLE_DECREASE = 1e-7  # relative to the objective's scale: such small decreases could go on for ever


def is_trapped(work: Workspace) -> bool:
    """Return whether a zero-gradient constraint is violated, and meeting the others has not cured that."""
    if work.state.iterate.model is None:
        return False
    violation = work.merit.violation(work.point)
    return violation.flat and (violation.scaled == 0 or work.state.progress.rounds >= _PATIENCE)


def sample_for_feasibility(work: Workspace) -> Requests[Event | Status]:
    """Sample for a point that meets the zero-gradient constraints, alternately at a growing distance and anywhere."""
    state, space, stream = work.state, work.space, work.requests.stream()
    x, scales = work.point.x, work.scales
    for attempt in range(_SAMPLES * (space.dimension + _SPARE_VARIABLES)):

        def draw(_: int, k: int, n: int = attempt) -> Floats:
            if n % 2:
                return space.anywhere(x, scales, stream(n, k))
            return space.around(x, scales * min(_FIRST_SPREAD + n / _WIDENING, _LAST_SPREAD), stream(n, k))

        found = yield from work.requests.ask(draw(0, 0)[None], draw, max_failures=1, candidate=True)
        for point in found.by_slot[0]:
            if not work.merit.violation(point).flat:
                state.iterate.point = point
                return Event.ESCAPED
    rows, values = work.merit.flat_violations(work.point)
    state.iterate.duals = Duals.unweighted(rows, values)
    state.obstacles.note_flat_violation(rows)
    return Status.INFEASIBLE


def follow_boundary(work: Workspace, strategy: BoundaryES) -> Requests[None]:
    """Take one step of the evolution strategy."""
    parent, stream, shape = work.point, work.requests.stream(), strategy.shape
    reach = work.scales * work.probed(parent)

    def draw(_: int, k: int) -> Floats:
        return work.space.snap(parent.x + reach * (shape @ stream(k).standard_normal(len(reach))))

    x = draw(0, 0)
    found = yield from work.requests.successes(x[None], substitute=draw, max_failures=1, candidate=True)
    child = found[0] if found else Evaluation.failure(x)
    step = (child.x - parent.x) / work.scales
    if child.failed or (parent.feasible and not child.feasible):
        strategy.after_hit(step)
    elif child.rank < parent.rank:
        work.state.iterate.point = child
        work.state.noise.keep_if_surely_feasible(child, work.backend)
        small = parent.f - child.f < _NEGLIGIBLE_DECREASE * work.merit.objective_scale()
        strategy.after_success(step, negligible=small and child.violation == parent.violation)
    else:
        strategy.after_miss(plateau=child.rank == parent.rank)
