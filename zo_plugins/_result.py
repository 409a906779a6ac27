"""The result of every front end: the point to return, an honest status, and the constraints that explain it."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from . import _report
from ._backend import Floats
from ._engine import Engine
from ._exchange import Duals, Evaluation, Outcome, Status
from ._layout import Layout

_LIGHTEST = 1e-7  # weight in p below which a row is rounding error
_FAILING = 30  # failures in a row


class Result(OptimizeResult):  # type: ignore[misc]
    """SciPy's `OptimizeResult`, which prints as a report. docs/api.md lists its fields."""

    def table(self) -> dict[str, Any]:
        """The binding (or conflicting) constraints as columns, heaviest first: `pandas.DataFrame(result.table())`."""
        return {
            "name": self.names,
            "index": self.active,
            "value": self.active_values,
            "weight": self.p,
            "multiplier": self.multipliers,
            "price": np.abs(self.multipliers) * (1.0 if self.maximize else -1.0) + 0.0,
        }

    def __repr__(self) -> str:
        return _report.report(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def choose_answer(engine: Engine, outcome: Outcome) -> tuple[Evaluation | None, bool]:
    """The point to return, and whether it is known to be feasible."""
    best, trusted = engine.ledger.best, outcome.trusted
    # The best-looking point may be lucky, or rounded down to zero.
    doubtful = outcome.noisy or ("rough" in outcome.notes and best is not None and best.worst == 0)
    if doubtful and trusted is not None and trusted.checked:
        return trusted, True
    if best is not None and best.worst <= 0:
        return best, not outcome.noisy or engine.passes is not None or best.worst == -np.inf
    if "opposed" in outcome.notes and outcome.iterate is not None:
        return outcome.iterate, False  # many points miss an exact equality by a rounding error; this one is optimal
    unchecked = outcome.iterate if outcome.iterate and not outcome.iterate.checked else engine.ledger.guess
    if best is None or (unchecked is not None and unchecked.rank < best.rank and (unchecked.x != best.x).any()):
        return unchecked, False
    return best, False


def build_result(engine: Engine, *, stopped: bool = False, maximize: bool = False, brief: bool = False) -> Result:
    """`brief` leaves out what costs O(m): the constraints' values and the history."""
    state, ledger, space = engine.state, engine.ledger, engine.space
    outcome, options = engine.outcome()
    answer, feasible = choose_answer(engine, outcome)
    status = Status.STOPPED if stopped else _status(engine, outcome, answer, feasible)
    layout, sign = state.layout or Layout([]), -1.0 if maximize else 1.0
    duals = _heaviest_first(outcome.duals)
    active, sides = layout.locate(duals.rows)
    x = state.start if answer is None else answer.x
    notes = list(outcome.notes)
    if answer is not None and not feasible:
        notes.append("violated" if answer.worst > 0 else "unconfirmed" if answer.checked else "unchecked")
    result = Result(
        x=space.values(x),
        fun=np.nan if answer is None else sign * answer.f,
        success=feasible and status in (Status.CONVERGED, Status.NOISE),
        status=status,
        message=_report.message(status, notes, ledger.nfail, ledger.nfev),
        feasible=feasible,
        maxcv=np.nan if answer is None else max(answer.worst, 0.0),
        x_last=space.values(x if outcome.iterate is None else outcome.iterate.x),
        active=active,
        names=[layout.name(index) for index in active.tolist()],
        active_values=duals.values,
        p=duals.p,
        multipliers=duals.multipliers * sides,
        kkt=None
        if outcome.kkt is None
        else _kkt(outcome.kkt, sampled=state.method_name != "proxlinear" and bool(state.indexed)),
        nit=state.journal.iteration,
        nfev=ledger.nfev,
        nfail=ledger.nfail,
        ncev=ledger.ncev,
        method=state.method_name,
        options=options,
        maximize=maximize,
    )
    if not brief:
        result.update(constraints=_families(engine, layout, answer), history=_history(engine, layout, sign))
    return result


def _status(engine: Engine, outcome: Outcome, answer: Evaluation | None, feasible: bool) -> Status:
    status, ledger = Status(outcome.status), engine.ledger
    if answer is None:
        return Status.FAILING if ledger.nfev else Status.BUDGET
    if status == Status.BUDGET and ledger.failing >= _FAILING:
        return Status.FAILING
    if status == Status.INFEASIBLE and feasible:
        return Status.STALLED
    if status in (Status.CONVERGED, Status.NOISE, Status.UNBOUNDED) and not feasible:
        return Status.SOFT if answer.worst > 0 and engine.state.method_name != "proxlinear" else Status.BUDGET
    return status


def _heaviest_first(duals: Duals) -> Duals:
    order = np.argsort(-duals.p, kind="stable")[: np.count_nonzero(duals.p > _LIGHTEST * duals.p.max(initial=0))]
    return replace(duals, **{name: column[order] for name, column in vars(duals).items()})


def _kkt(residuals: list[float], *, sampled: bool) -> dict[str, Any]:
    names = ("stationarity", "feasibility", "complementarity")
    return {**dict(zip(names, residuals, strict=True)), "estimated": list(names if sampled else names[:1])}


def _families(engine: Engine, layout: Layout, answer: Evaluation | None) -> dict[str, Any]:
    """Each family's values at the answer. For an indexed one: (indices, values) of a sample from its full pass."""
    if answer is None or answer.y is None:
        return {}
    families: dict[str, Any] = {}
    values = engine.backend.host(answer.y[1 : 1 + layout.whole_rows])
    sample = engine.ledger.sample if answer is engine.ledger.best else None
    for block, first, _ in layout.spans():
        if not block.indexed:
            sides = values[first : first + block.rows].reshape(2 if block.sides == "both" else 1, *block.shape)
            families[block.name] = sides.max(axis=0)
        elif sample is not None:
            rows, where = np.unique(sample[:, 0].astype(np.int64) + layout.whole_rows - first, return_index=True)
            inside = (rows >= 0) & (rows < block.rows)
            families[block.name] = (rows[inside], sample[where[inside], 1])
    return families


def _history(engine: Engine, layout: Layout, sign: float) -> dict[str, Any]:
    trace, weights = engine.ledger.trace, engine.ledger.weights
    times, when = np.unique(weights[:, 0], return_inverse=True)
    indices, which = np.unique(layout.locate(weights[:, 1].astype(np.int64))[0], return_inverse=True)
    p: Floats = np.zeros((len(times), len(indices)))
    np.add.at(p, (when, which), weights[:, 2])
    return {
        "nfev": trace[:, 0].astype(np.int64),
        "fun": sign * trace[:, 1],
        "maxcv": trace[:, 2].copy(),
        "iterate_nfev": engine.ledger.path[:, 0].astype(np.int64),
        "iterate_fun": sign * engine.ledger.path[:, 1],
        "p_nfev": times.astype(np.int64),
        "p_names": [layout.name(index) for index in indices.tolist()],
        "p": p,
        "spans": {block.name: (first, first + block.size) for block, _, first in layout.spans()},
    }
