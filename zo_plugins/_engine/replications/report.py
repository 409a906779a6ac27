"""The search's report as the rounds amend it: its own verdicts hold only for one set of members."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..._methods.common.protocol import Duals, MethodReport, Status
from ..engine import Engine
from .outlook import spans


def with_rounds(engine: Engine, report: MethodReport) -> MethodReport:
    plan, checked = engine.plan, engine.archive.checked
    status = Status.FAILING if report.status == Status.FAILING else plan.status
    if engine.problem.multiobjective:
        return MethodReport(status, report.iterate, search=report.search, options=report.options)
    duals = _per_share(engine, plan.duals[plan.duals.rows < engine.dense_rows])
    iterate = checked or engine.rounds.centre or report.iterate
    return MethodReport(status, iterate, duals, search=report.search, options=report.options)


def _per_share(engine: Engine, duals: Duals) -> Duals:
    """Convert the multipliers of shares, which the search sees as normal scores. Drop their single limits."""
    factors = np.ones(engine.dense_rows)
    for cohort, transfer, rows in spans(engine):
        random = transfer.spreads[transfer.objectives :][: len(transfer.in_the_mean)] > 0
        scores = ndtri([*cohort.cases.risks.values()])
        factors[rows] = np.r_[transfer.in_the_mean | ~random, np.sqrt(2 * np.pi) * np.exp(scores**2 / 2)]
    return replace(duals, multipliers=duals.multipliers * factors[duals.rows])[factors[duals.rows] > 0]
