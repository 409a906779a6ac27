"""One step, as pure functions of arrays on the backend. None of them synchronizes with the device."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._backend import Array, Indices, finite_or_zero
from ..._kernels.branchless import blend, either, line, surely
from ..._problem.evaluation import LARGEST_VALUE
from ..common.protocol import DeviceOracle
from .augmented_lagrangian import AugmentedLagrangian
from .dual import BulkOnDevice
from .paper import PaperDual
from .settings import WINDOW, DualReport, PrimalState, Probed, StepSettings

_MOST_HALVINGS = 3  # of eta in a row, so that an outage does not freeze the search

Dual: TypeAlias = PaperDual | AugmentedLagrangian


class Draws(NamedTuple):
    """The random part of one step. All its probes share the batches."""

    directions: Array  # the u_k
    data: Array | None  # the data batch M1
    rows: Array | None  # the indexed constraints to query at every point: the sample M2, or the working set
    shares: Array | None  # p at the constraints of M2
    m3: Array | None  # the dual sample M3


class Taken(NamedTuple):
    """The state after a step on the device, and the point at which it began."""

    primal: PrimalState
    dual: Dual
    dual_report: Callable[[], DualReport]
    steps: int
    w: Array
    outputs: Array
    draws: Draws


class Stepper:
    """Takes the steps between two reviews. The argument `steps` is always the number of steps already taken."""

    def __init__(self, settings: StepSettings, dual: Dual | None, working_set: Indices | None) -> None:
        self.settings, self._zero = settings, settings.backend.asarray(0.0)
        self._rows = None if working_set is None else settings.backend.indices(working_set)
        bulk = dual.bulk if isinstance(dual, PaperDual) else None
        self._bulk = None if bulk is None else BulkOnDevice(bulk, settings.backend)
        problem, options = settings.context.problem, settings.options
        self._terms = int(options["data_batch"]) if options["data_batch"] < (problem.data_size or 0) else 0
        self._drawn = int(options["constraint_batch"]) if problem.indexed and working_set is None else 0
        self.points = int(options["q"]) + 1
        self.queries = self.points * (self._drawn if working_set is None else len(working_set))
        self.queries += 0 if bulk is None else int(options["dual_batch"])

    def draws(self, seed: list[int], dual: Dual | None, steps: int) -> Draws:
        settings, xp, problem = self.settings, self.settings.xp, self.settings.context.problem
        shape = (self.points - 1, settings.dimension)
        directions, uniforms = settings.backend.draws(seed, shape, self._terms + self._drawn)
        data = xp.astype(uniforms[: self._terms] * problem.data_size, xp.int64) if self._terms else None
        if not self._drawn:
            return Draws(directions, data, self._rows, None, None)
        uniforms = uniforms[self._terms :]
        if self._bulk is None or not isinstance(dual, PaperDual):  # p starts uniform
            rows = xp.astype(uniforms * problem.indexed, xp.int64)
            return Draws(directions, data, rows, xp.full_like(uniforms, 1 / problem.indexed), None)
        return Draws(directions, data, *self._bulk.sample(dual.weights.p, uniforms), self.m3(steps))

    def m3(self, steps: int) -> Array | None:
        return None if self._bulk is None else self._bulk.drawn[_since_review(steps), :]

    def advance(
        self, primal: PrimalState, dual: Dual, probed: Probed, steps: int
    ) -> tuple[PrimalState, Dual, Callable[[], DualReport]]:
        """Update w and the dual variables. Few steps are reported, so the dual report is computed on demand."""
        settings = self.settings
        if isinstance(dual, PaperDual):
            dual, step_of_w, dual_report = dual.stepped(primal, probed, settings, self._bulk, _since_review(steps))
        else:
            dual, step_of_w, dual_report = dual.stepped(primal, probed, settings)
        w = settings.project(primal.w + finite_or_zero(step_of_w.move))
        mean = blend(primal.mean_gradient, step_of_w.gradient, 1 / min(steps + 1, WINDOW))
        return PrimalState(w, step_of_w.z, w - primal.w, mean, step_of_w.eta, self._zero), dual, dual_report

    def retreat(self, primal: PrimalState) -> PrimalState:
        """Undo half of the last step and halve eta, after a round in which nothing could be evaluated."""
        back, eta = primal.last_move / 2, either(primal.failures < _MOST_HALVINGS, primal.eta / 2, primal.eta)
        w = self.settings.project(primal.w - back)
        return replace(primal, w=w, last_move=back, eta=eta, failures=primal.failures + 1)

    def taken_on(self, device: DeviceOracle, seed: list[int], primal: PrimalState, dual: Dual, steps: int) -> Taken:
        """Take a complete step on the device: draw, evaluate and update."""
        draws = self.draws(seed, dual, steps)
        points = self.settings.points(primal.w, draws.directions)
        outputs, valid = device.evaluate(points, draws.data, draws.rows)
        m3_values = None if draws.m3 is None else device.query(points[:1, :], draws.m3)[0, :]
        probed = Probed(None, outputs, None, draws.shares, m3_values)
        with np.errstate(all="ignore"):
            after = self._despite_failures(primal, dual, points, valid, probed, steps)
        return Taken(*after, steps + 1, primal.w, outputs[0, :] + 0.0, draws)  # copying frees the probes' values

    def _despite_failures(
        self, primal: PrimalState, dual: Dual, points: Array, valid: Array | None, probed: Probed, steps: int
    ) -> tuple[PrimalState, Dual, Callable[[], DualReport]]:
        """Run `advance` when some evaluations may have failed. If w itself failed, a probe stands in for it."""
        xp, outputs = self.settings.xp, probed.outputs
        m3_valid = None
        if valid is not None:
            m3_valid = xp.all(valid[:0] if probed.m3_values is None else probed.m3_values < LARGEST_VALUE)
        if valid is None or (surely(valid) and surely(m3_valid)):
            moves = points[1:, :] - points[0, :]
            return self.advance(primal, dual, probed._replace(moves=moves, count=float(moves.shape[0])), steps)
        weights = xp.astype(valid, xp.float64)
        first, count = xp.argmax(weights), xp.sum(weights) - 1
        moves = (points[1:, :] - line(points, first)) * weights[1:, None]
        outputs = either(valid[:, None], outputs, line(outputs, first))
        screened = probed._replace(moves=moves, outputs=outputs, count=count)
        moved, stepped, dual_report = self.advance(primal, dual, screened, steps)
        usable = (count > 0) & m3_valid
        return _either(usable, moved, self.retreat(primal)), _either(usable, stepped, dual), dual_report


def _since_review(steps: int) -> int:
    """Return the steps since the last review. One follows the first step, and then every WINDOW steps."""
    return max(steps - 1, 0) % WINDOW


def _either(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """Apply `either` to two records of the same type, field by field."""
    if chosen is otherwise or otherwise is None:
        return chosen
    if not is_dataclass(chosen):
        return either(condition, chosen, otherwise)
    parts = (_either(condition, getattr(chosen, f.name), getattr(otherwise, f.name)) for f in fields(chosen))
    return type(chosen)(*parts)  # type: ignore[misc]
