"""What the host makes of the steps: the report, the stopping test, new scales, and a feasible fallback."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import TINY, Array, Floats, Indices, Mask, finite_or_zero, namespace
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Batch, Context, Duals, Requests, Status
from .known import reaction, with_known
from .settings import DualReport, PrimalState, StepSettings

_REPORTED = 1000  # entries of p in the result
_TOLERANCE = 1e-5  # default `tol`: the distance covered in a window, in scaled units
_STATIONARY = 1e-2  # a standstill is an optimum if the mean of G is below this fraction of f's largest gradient
_IDLE_WINDOWS = 10  # of standstill at any other point, after which the search has stalled
_STRAIGHT, _AIMLESS = 0.9, 0.1  # thresholds on a variable's net move in a window, divided by its path length
_UNABATED = 0.8  # fraction of the previous window's move; a variable that slows down more is converging
_GROWTH, _SHRINK = 4.0, 0.5
_BACKOFF = 0.1  # extra fraction of the way back, so that slightly concave constraints are met too


def readings(
    primal: PrimalState, dual_report: DualReport, values: Array, rows: Array | None, settings: StepSettings
) -> dict[str, Array]:
    """Return the arrays that the report needs on the host. `rows` are the indexed constraints that end `values`."""
    xp, heavy = namespace(values), settings.backend.largest(dual_report.p, _REPORTED)
    vectors = {"p": dual_report.p, "multipliers": dual_report.multipliers, "values": values}
    found = {name: xp.take(vector, heavy) for name, vector in vectors.items()} | {"positions": heavy}
    found |= {"violation": dual_report.violation, "gradient": primal.mean_gradient, "eta": primal.eta}
    return found | {"failures": primal.failures} | ({} if rows is None else {"rows": rows})


def explained(context: Context, at: Evaluation, seen: dict[str, Floats]) -> tuple[Duals, list[float]]:
    """Return the constraints with dual weight, and the residuals of Proposition 1."""
    indexed: Indices = seen.get("rows", np.zeros(0)).astype(np.int64)
    dense, rows = at.row_count - len(indexed), seen["positions"].astype(np.int64)
    rows[rows >= dense] = dense + indexed[rows[rows >= dense] - dense]
    rows, first = np.unique(rows, return_index=True)  # M2 may hold a constraint twice
    held = seen["p"][first] > 0
    duals = Duals(rows[held], *(seen[name][first[held]] for name in ("p", "multipliers", "values")))
    duals = with_known(context, duals, at.x, seen["gradient"])
    stationarity = float(np.linalg.norm(free_gradient(context, at.x, seen)))
    return duals, [stationarity, float(seen["violation"]), duals.complementarity]


def free_gradient(context: Context, w: Floats, seen: dict[str, Floats]) -> Floats:
    gradient = seen["gradient"]
    return np.where(context.space.held(w, gradient), 0.0, gradient + reaction(context, w, gradient))


@disposable
@dataclass
class Monitor:
    """The history that the stopping test needs."""

    milestone: Floats = field(default_factory=lambda: np.full(1, np.inf))  # w at the last review
    idle: int = 0  # reviews in a row at which w has stood still
    steepest: float = 0.0  # the largest gradient norm of f so far
    first_value: float | None = None

    def note(self, context: Context, at: Evaluation, scales: Floats, norm: float) -> None:
        self.first_value = at.f if self.first_value is None else self.first_value
        still = (np.abs(at.x - self.milestone) <= (context.tol or _TOLERANCE) * scales).all()
        self.milestone, self.idle, self.steepest = at.x, self.idle + 1 if still else 0, max(self.steepest, norm)

    def is_stationary(self, context: Context, gradient: Floats, f: float, norm: float) -> bool:
        """Test a gradient in scaled units. One steep direction must not hide a gradient along the others."""
        length, share = float(np.linalg.norm(gradient)), max(_STATIONARY, (context.tol or 0.0) ** 0.5)
        at_zero = abs(f) <= share**4 * abs(self.first_value or 0.0)
        return length <= share * self.steepest and (at_zero or length <= max(share * norm, share**0.5 * abs(f)))

    @property
    def status_without_optimum(self) -> Status:
        return Status.STALLED if self.idle >= _IDLE_WINDOWS else Status.RUNNING


@disposable
@dataclass(frozen=True, eq=False)
class Scales:
    """The variables' scales, and the recent moves that revise them. The start's magnitude is only a first guess."""

    values: Floats
    at: Floats  # w at the last review
    drift: Floats  # the net move in the window before that review; 0 where the path was not straight
    crawling: Mask  # the variables that have moved steadily in one direction for two windows

    @classmethod
    def guess(cls, context: Context, w: Floats, *, alike: bool) -> "Scales":
        values = context.space.scales_at(w, context.problem.first_scales)
        return cls(np.full(len(w), values.mean()) if alike else values, w, 0 * w, np.zeros(len(w), bool))

    def revised(self, context: Context, w: Floats, travel: Floats) -> "Scales":
        """Grow the scale of a steadily drifting variable, up to the largest default scale; shrink it if oscillating."""
        space, net = context.space, w - self.at
        straightness = np.abs(net) / (travel + TINY)
        drift = np.where(straightness > _STRAIGHT, net, 0.0)
        crawling = (drift * self.drift > 0) & (np.abs(drift) > _UNABATED * np.abs(self.drift))
        least = space.scales_at(w, context.problem.first_scales)
        factors = np.where(crawling, _GROWTH, np.where(straightness < _AIMLESS, _SHRINK, 1.0))
        most = np.maximum(np.minimum(least.max(), space.upper - space.lower), least)
        return Scales(np.clip(self.values * factors, least, most), w, drift, crawling)


@disposable
@dataclass(frozen=True, eq=False)
class Anchor:
    """The most strictly feasible iterate at a review. Iterates tend to be infeasible, so answers interpolate to it."""

    point: Evaluation
    largest: float  # its largest constraint value, each divided by its gradient norm

    def tried_towards(self, context: Context, outside: Evaluation) -> Requests[None]:
        """Evaluate the segment to `outside` where interpolated constraints are just met, if f should improve there."""
        xp, best, inner = context.backend.xp, context.news.best, finite_or_zero(self.point.constraints)
        shares = xp.where(outside.constraints > 0, outside.constraints / (outside.constraints - inner + TINY), 0.0)
        back = min(context.backend.maximum(shares) * (1 + _BACKOFF), 1.0)
        if best is not None and best.feasible and outside.f + back * (self.point.f - outside.f) >= best.f:
            return

        def between(_: int, k: int) -> Floats:
            return context.space.snap(outside.x + back ** (1 / (1 + k)) * (self.point.x - outside.x))

        yield Batch(between(0, 0)[None], between, max_failures=1, candidate=True)
