"""A local search's state as a report, whose rows are the problem's and whose values are those of its answer."""

from dataclasses import replace

import numpy as np

from ..._backend import Indices
from ..._problem.evaluation import OBJECTIVE, outputs_of_rows, rows_of_outputs
from ..common.protocol import Culprit, Diagnosis, Duals, MethodReport
from .state import LocalState

_BALANCED = 0.5  # share of the objective's slope that multipliers may leave unexplained, and still be prices


def report_of(state: LocalState) -> MethodReport:
    iterate, obstacles = state.iterate, state.obstacles
    duals = iterate.duals
    if state.progress.running and not _is_balanced(state):
        duals = replace(duals, multipliers=np.zeros(len(duals.rows)))
    culprits = [Culprit(Diagnosis.KINK, output) for output in state.bundle.kinked] + obstacles.flat_rows
    culprits += [] if state.progress.running else obstacles.blockers or []
    if len(state.working_set.rows):
        rows = state.working_set.members
        duals, culprits = replace(duals, rows=rows[duals.rows]), [_renumbered(each, rows) for each in culprits]
    findings = {
        Diagnosis.FLAT_VIOLATION: obstacles.flat_violation,
        Diagnosis.KINK: bool(state.bundle.kinked),
        Diagnosis.HIDDEN_CONSTRAINT: obstacles.at_wall and not obstacles.flat_violation,
        Diagnosis.IMPLICIT_EQUALITY: obstacles.implicit_equality,
        Diagnosis.ROUGH: state.noise.rough,
        Diagnosis.OUTLIERS: state.noise.outliers,
        Diagnosis.NO_BETTER_NEIGHBOUR: obstacles.blockers is not None and not state.progress.running,
    }
    diagnoses = [diagnosis for diagnosis, holds in findings.items() if holds]
    sure = state.noise.surely_feasible(iterate.point)
    point = iterate.point
    if not state.working_set.all_dense:  # nobody else could tell which rows their outputs are
        point, sure = point.summary(), sure and sure.summary()
    return MethodReport(
        state.progress.status, point, duals, _residuals(state, duals), state.noise.random, sure, diagnoses, {}, culprits
    )


def _is_balanced(state: LocalState) -> bool:
    """Far from an optimum, multipliers mostly pay for the step's length. At a kink there is no slope to compare."""
    model, stationarity = state.iterate.model, state.iterate.stationarity
    return model is not None and not stationarity > _BALANCED * np.linalg.norm(model.gradient)


def _residuals(state: LocalState, duals: Duals) -> list[float]:
    violations = np.maximum(duals.values, 0)
    return [state.iterate.stationarity, float(violations @ violations), duals.complementarity]


def _renumbered(culprit: Culprit, rows: Indices) -> Culprit:
    if culprit.output == OBJECTIVE:
        return culprit
    return replace(culprit, output=outputs_of_rows(int(rows[rows_of_outputs(culprit.output)])))
