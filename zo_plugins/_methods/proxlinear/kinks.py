"""Kinks, such as a maximum of many limits or a clipped one: keep a linearization from each side, as a cut."""

from dataclasses import replace

import numpy as np

from ..._backend import Indices, finite_or_zero, like, pick
from ..._problem.evaluation import Evaluation
from ..protocol import Requests
from . import noise, probing
from .bench import Bench
from .model import Model
from .state import Cut

_LOCAL = 0.02  # over longer steps, a wavy function can pass for a kinked one
_NULL_STEPS = 12  # in one round
_WATCHED = 4  # violated rows that are tested for a kink after a rejected step


class Rejections:
    """Watches the steps that are rejected just after a round of probes."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._tries = _NULL_STEPS

    def explain(self, bench: Bench, point: Evaluation, walled: bool) -> Requests[bool]:
        """If a kink spoiled this step, probe beyond it and add cuts. Returns whether the model has changed."""
        state, model, xp = bench.state, bench.model, bench.xp
        if state.noise is not None or not self._tries or (walled and state.gated) or not self._suspect(bench, point):
            return False
        moves = probing.axis_moves(bench, point.x, probing.axes(bench, point) & bench.space.continuous)
        beyond = yield from probing.probe(bench, point, moves, None, central=False)
        there = Model.fit(beyond.slopes, point, bench.scale, None, bench.backend)
        state.model = replace(model, weights=xp.where(model.weights > 0, model.weights, there.weights))
        if not state.gated and bench.violation(point)[0] > bench.violation(state.centre)[0]:
            # Flat there too: either pass/fail, or a staircase that wider probes can climb.
            state.noise = yield from noise.examine(Bench(replace(state, centre=point), bench.context), thorough=True)
            state.gated = state.noise is None
        outputs = _kinked_outputs(bench, there, point)
        if not len(outputs):
            self._tries = 0
            return False
        state.radius = 0.8 * state.radius if state.kinked else max(state.radius, _LOCAL)
        state.kinked = sorted({*state.kinked, *outputs.tolist()})
        add_cuts(bench, there, point, outputs)
        self._tries -= 1
        return True

    def _suspect(self, bench: Bench, point: Evaluation) -> bool:
        state, model, xp = bench.state, bench.model, bench.xp
        flat = (model.norms == 0) & xp.isfinite(state.centre.outputs[1:])
        clipped = bench.backend.maximum(xp.where(flat, point.outputs[1:], xp.zeros_like(model.norms))) > 0
        if clipped and point.max_constraint > state.centre.max_constraint:
            return True
        length, error = bench.length(point.x - state.centre.x), model.error(state.centre, point)
        rows = xp.where(point.outputs[1:] > 0, error[1:] * model.weights, xp.zeros_like(model.norms))
        rate = bench.backend.maximum(xp.concat([error[:1] / bench.slope(), rows])) / max(length, 1e-300)
        # Curvature's error per length shrinks with the step; a kink's does not.
        last, self._last = self._last, (length, rate)
        persists = last is not None and rate > 0.7 * last[1] and length < min(0.5 * last[0], _LOCAL)
        return length > 1e-7 and rate > 0.01 and (persists or bool(state.kinked))


def _kinked_outputs(bench: Bench, there: Model, point: Evaluation) -> Indices:
    """The outputs to cut at `point`: the objective and the violated rows, where their slope has jumped.

    Along a parabola the model's error is half of the change in slope times the step. With a kink near the centre
    it is all of it.
    """
    state, model, xp = bench.state, bench.model, bench.xp
    outputs = np.zeros(1, np.int64)
    if there.weights.shape[0]:
        rows, values = bench.backend.top(bench.aimed(point, there) * there.weights, _WATCHED)
        outputs = np.r_[0, rows[values > 0] + 1]
    step, before = like(point.x - state.centre.x, point.outputs), pick(model.slopes, outputs)
    error, jump, was_sloped = bench.backend.host(
        xp.stack([
            pick(finite_or_zero(model.error(state.centre, point)), outputs),
            step @ (pick(there.slopes, outputs) - before),
            xp.max(xp.abs(before), axis=0),
        ])
    )  # fmt: skip
    jumped = (error > 0.75 * jump) & (error < 1.25 * jump) & (bench.length(point.x - state.centre.x) < _LOCAL)
    found: Indices = outputs[jumped | np.isin(outputs, state.kinked) | ((was_sloped == 0) & (jump > 0) & (outputs > 0))]
    return found


def add_cuts(bench: Bench, model: Model, at: Evaluation, outputs: Indices) -> None:
    """Keep the linearizations of `outputs` at a point; the oldest cuts make room."""
    table = bench.backend.host(bench.xp.concat([pick(at.outputs, outputs)[None, :], pick(model.slopes, outputs)]))
    cuts, scale = bench.state.cuts, bench.scale
    for output, column in zip(outputs.tolist(), table.T, strict=True):
        if output == 0 or column[1:].any():
            close = 1e-3 * np.linalg.norm(column[1:] * scale)
            cuts = [c for c in cuts if c.output != output or np.linalg.norm((c.slopes - column[1:]) * scale) > close]
            cuts.append(Cut(output, at.x, float(column[0]), column[1:]))
    bench.state.cuts = cuts[-(6 * len(at.x) + 10) :]
