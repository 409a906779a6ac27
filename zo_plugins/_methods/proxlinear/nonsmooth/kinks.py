"""Find out whether a kink has spoiled a step, and if so add cuts from its other side."""

from dataclasses import replace

import numpy as np

from ...._backend import TINY, Indices, finite_or_zero, like, no_rows, pick
from ...._problem.evaluation import OBJECTIVE, Evaluation, constraints_of, objective_and_rows
from ...common.protocol import Requests
from ..finite_differences import axis_moves, probe
from ..linear_model import LinearModel
from ..noise_estimation import estimate_noise
from ..noise_model import objective_entry
from ..workspace import Workspace

_LOCAL = 0.02  # over longer steps, a wavy function can pass for a kinked one
_SHORTEST = 1e-7  # over shorter steps, so can the finite-difference error
_LEAST_JUMP = 0.01  # scaled error per unit length: a smaller kink hardly slows the search
_SHORTER, _PERSISTS = 0.5, 0.7  # on a half step, a kink keeps this fraction of the error rate; curvature halves it
_JUMP_BAND = (0.75, 1.25)  # error / (gradient change @ step): 1 at a kink, 0.5 on a parabola
_NULL_STEPS = 12  # in one round; each costs a round of probes
_NULL_STEP_SHRINK = 0.8  # factor on the radius, so that the cuts gather around the iterate
_WATCHED = 4  # violated constraints that are tested for a kink after a rejected step


class KinkDetector:
    """A detector of kinks in the steps that are rejected just after a round of probes."""

    def __init__(self) -> None:
        self._last_length = self._last_rate = 0.0  # of the last rejected step: its scaled model error per unit length
        self._null_steps = 0

    def cut(self, work: Workspace, point: Evaluation, *, lost: bool) -> Requests[bool]:
        """Probe at `point` if a kink may lie between it and the iterate. Return whether that added cuts."""
        state = work.state
        if state.noise.inexact or self._null_steps >= _NULL_STEPS or (lost and state.obstacles.flat_violation):
            return False
        if not (_breaks_a_flat_constraint(work, point) or self._error_suggests_kink(work, point)):
            return False
        beyond = yield from _linearize_at(work, point)
        outputs = _kinked_outputs(work, beyond, point)
        if not len(outputs):
            self._null_steps = _NULL_STEPS  # a false alarm: pay for no more in this round
            return False
        if state.bundle.kinked:
            state.region.radius *= _NULL_STEP_SHRINK
        else:
            state.region.widen_to(_LOCAL)
        state.bundle.add_cuts(outputs, beyond, point, work.scales, work.backend)
        self._null_steps += 1
        return True

    def _error_suggests_kink(self, work: Workspace, point: Evaluation) -> bool:
        """Return whether the model's error per unit length persists as the step shrinks, as curvature's would not."""
        length, error = work.length(point.x - work.point.x), work.model.error(work.point, point)
        scaled = constraints_of(error) * work.model.scaling
        violated = work.backend.maximum(work.xp.where(point.constraints > 0, scaled, work.xp.zeros_like(scaled)))
        rate = max(objective_entry(error, work.backend) / work.merit.objective_scale(), violated) / max(length, TINY)
        persists = rate > _PERSISTS * self._last_rate and length < min(_SHORTER * self._last_length, _LOCAL)
        self._last_length = length
        self._last_rate = rate
        return length > _SHORTEST and rate > _LEAST_JUMP and (persists or bool(work.state.bundle.kinked))


def _breaks_a_flat_constraint(work: Workspace, point: Evaluation) -> bool:
    """Return whether a constraint that is flat at the iterate is violated at `point`, as a clipped one would be."""
    xp, norms = work.xp, work.model.norms
    flat = (norms == 0) & xp.isfinite(work.point.constraints)
    broken = work.backend.maximum(xp.where(flat, point.constraints, xp.zeros_like(norms))) > 0
    return broken and point.max_constraint > work.point.max_constraint


def _linearize_at(work: Workspace, point: Evaluation) -> Requests[LinearModel]:
    """Fit a model at a rejected point, and learn from it about the constraints that are flat at the iterate."""
    state, space = work.state, work.space
    moves = axis_moves(work, point.x, work.free(point))
    derivatives = yield from probe(work, point, moves, None, central=False)
    model = LinearModel.fit(derivatives.jacobian, point, work.scales, space, None, work.backend)
    own = work.model.scaling
    state.iterate.model = replace(work.model, scaling=work.xp.where(own > 0, own, model.scaling))
    still_flat = work.merit.violation(point).flat and not work.merit.violation(work.point).flat
    if still_flat and not state.obstacles.flat_violation:
        # Either pass/fail, or a staircase that wider probes can climb.
        there = work.branch()
        there.state.iterate.point = point
        state.noise.adopt((yield from estimate_noise(there, thorough=True)))
        if not state.noise.inexact:
            state.obstacles.note_flat_violation(work.merit.flat_violations(point)[0])
    return model


def _kinked_outputs(work: Workspace, beyond: LinearModel, point: Evaluation) -> Indices:
    """Return the outputs to cut at `point`: the objective and violated constraints whose gradient has jumped."""
    model, xp, move, violated = work.model, work.xp, point.x - work.point.x, no_rows()
    if point.row_count:
        rows, values = work.backend.top(work.merit.tightened_values(point, beyond) * beyond.scaling, _WATCHED)
        violated = rows[values > 0]
    outputs = objective_and_rows(violated)
    jacobian_here = pick(model.jacobian, outputs)
    errors = pick(finite_or_zero(model.error(work.point, point)), outputs)
    jumps = like(move, point.outputs) @ (pick(beyond.jacobian, outputs) - jacobian_here)
    errors, jumps, steepest = work.backend.host(xp.stack([errors, jumps, xp.max(xp.abs(jacobian_here), axis=0)]))
    jumped = (errors > _JUMP_BAND[0] * jumps) & (errors < _JUMP_BAND[1] * jumps) & (work.length(move) < _LOCAL)
    unclipped = (steepest == 0) & (jumps > 0) & (outputs != OBJECTIVE)
    found: Indices = outputs[jumped | unclipped | np.isin(outputs, work.state.bundle.kinked)]
    return found
