"""The report of a paper method, and its test for a standstill."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Array, Floats, Indices, namespace
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.protocol import Context, Duals, Status
from .known import reaction, with_known
from .settings import DualReport, PrimalState, StepSettings

_REPORTED = 1000  # rows of p in the result
_TOLERANCE = 1e-5  # default `tol`: the distance covered in a window, over the variables' scales
_STATIONARY = 1e-2  # of the steepest slope of f: the mean of G below which a standstill is an optimum
_IDLE_WINDOWS = 10  # of standstill at any other point, after which the search has stalled


def readings(
    primal: PrimalState, dual_report: DualReport, values: Array, rows: Array | None, settings: StepSettings
) -> dict[str, Array]:
    """What the report needs on the host. `rows` are the indexed ones at the end of the `values` at w."""
    xp, heavy = namespace(values), settings.backend.largest(dual_report.p, _REPORTED)
    vectors = {"p": dual_report.p, "multipliers": dual_report.multipliers, "values": values}
    found = {name: xp.take(vector, heavy) for name, vector in vectors.items()} | {"places": heavy}
    found |= {"violation": dual_report.violation, "gradient": primal.mean_gradient, "eta": primal.eta}
    return found | {"failures": primal.failures} | ({} if rows is None else {"rows": rows})


def explained(context: Context, at: Evaluation, seen: dict[str, Floats]) -> tuple[Duals, list[float]]:
    """The rows with weight, and the residuals of Proposition 1."""
    indexed: Indices = seen.get("rows", np.zeros(0)).astype(np.int64)
    whole, rows = at.row_count - len(indexed), seen["places"].astype(np.int64)
    rows[rows >= whole] = whole + indexed[rows[rows >= whole] - whole]
    rows, first = np.unique(rows, return_index=True)  # M2 may hold a row twice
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
    """What the stopping test looks back on."""

    milestone: Floats = field(default_factory=lambda: np.full(1, np.inf))  # w at the last review
    idle: int = 0  # reviews in a row at which w has stood still
    steepest: float = 0.0
    first_value: float | None = None

    def note(self, context: Context, at: Evaluation, scales: Floats, slope: float) -> None:
        self.first_value = at.f if self.first_value is None else self.first_value
        still = (np.abs(at.x - self.milestone) <= (context.tol or _TOLERANCE) * scales).all()
        self.milestone, self.idle, self.steepest = at.x, self.idle + 1 if still else 0, max(self.steepest, slope)

    def is_stationary(self, context: Context, gradient: Floats, f: float, slope: float) -> bool:
        """`gradient` is over the scales. One steep direction must not make a slope along the others look like none."""
        length, share = float(np.linalg.norm(gradient)), max(_STATIONARY, (context.tol or 0.0) ** 0.5)
        at_zero = abs(f) <= share**4 * abs(self.first_value or 0.0)
        return length <= share * self.steepest and (at_zero or length <= max(share * slope, share**0.5 * abs(f)))

    @property
    def status_without_optimum(self) -> Status:
        return Status.STALLED if self.idle >= _IDLE_WINDOWS else Status.RUNNING
