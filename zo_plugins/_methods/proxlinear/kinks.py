"""Kinks, such as a maximum of many limits or a clipped one: keep a linearization from each side, as a cut."""

from dataclasses import replace

import numpy as np

from ..._backend import Indices, pick
from ..._exchange import Asking, Evaluation
from . import probing
from .bench import Bench
from .model import Model
from .plan import Plan
from .state import Cut

_LOCAL = 0.02  # over longer steps, a wavy function can pass for a kinked one
_NULL_STEPS = 12  # in one round


class Rejections:
    """Watches the steps that are rejected just after a round of probes."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self._cuts = 0

    def explain(self, bench: Bench, point: Evaluation, plan: Plan, walled: bool) -> Asking[bool]:
        """If a kink spoiled this step, probe beyond it and add cuts. Returns whether the model has changed."""
        state, model, xp = bench.state, bench.model, bench.xp
        if state.noise is not None or self._cuts >= _NULL_STEPS or (walled and state.gated):
            return False
        length = bench.length(point.x - state.centre.x)
        foreseen = state.centre.f + plan.objective + state.penalty * plan.violation
        error = (bench.merit(point)[1] - foreseen) / max(length, 1e-300)
        # Curvature's error per length shrinks with the step; a kink's does not.
        last, self._last = self._last, (length, error)
        persists = last is not None and error > 0.7 * last[1] and length < 0.5 * last[0]
        suspect = persists and 1e-7 < length < _LOCAL and error > 0.01 * bench.slope()
        flat = (model.norms == 0) & xp.isfinite(state.centre.y[1:])
        clipped = bench.backend.maximum(xp.where(flat, point.y[1:], xp.zeros_like(model.norms))) > 0
        clipped = clipped and point.worst > state.centre.worst
        if not (suspect or clipped or (state.kinked and length > 1e-7)):
            return False
        moves = probing.axis_moves(bench, point.x, probing.axes(bench, point) & bench.space.continuous)
        beyond = yield from probing.probe(bench, point, moves, None, central=False)
        there = Model.fit(beyond.slopes, point, bench.scale, None, bench.backend)
        state.model = replace(model, weights=xp.where(model.weights > 0, model.weights, there.weights))
        if bench.violation(point)[0] > bench.violation(state.centre)[0]:
            state.gated = True
            return False
        rows, values = np.zeros(0, np.int64), np.zeros(0)
        if there.weights.shape[0]:
            rows, values = bench.backend.top(bench.aimed(point, there) * there.weights, 3)
        add_cuts(bench, there, point, rows[values > 0])
        if not state.kinked:
            state.radius = max(state.radius, _LOCAL)
        state.radius *= 0.8 if state.kinked else 1.0
        state.kinked, self._cuts = True, self._cuts + 1
        return True


def add_cuts(bench: Bench, model: Model, at: Evaluation, rows: Indices) -> None:
    """Keep the linearizations at `at` of the objective and of `rows`; the oldest cuts make room."""
    outputs = np.r_[0, rows + 1]
    table = bench.backend.host(bench.xp.concat([pick(at.y, outputs)[None, :], pick(model.slopes, outputs)]))
    cuts = bench.state.cuts
    for output, column in zip(outputs, table.T, strict=True):
        if output == 0 or column[1:].any():
            close = 1e-6 * np.linalg.norm(column[1:] * bench.scale)
            cuts = [
                c for c in cuts if c.output != output or np.linalg.norm((c.slopes - column[1:]) * bench.scale) > close
            ]
            cuts.append(Cut(int(output), at.x, float(column[0]), column[1:]))
    bench.state.cuts = cuts[-(6 * len(at.x) + 10) :]
