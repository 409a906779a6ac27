"""One step as pure functions of arrays on the backend. None of them waits for the device."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._backend import Array, Indices
from ..._kernels.branchless import either, line, surely
from ..._problem.evaluation import LARGEST_VALUE
from ..protocol import DeviceOracle
from .dual import BulkOnDevice
from .frame import WINDOW, Frame, Pressure, Probed, Walk
from .paper import PaperGame
from .shifted import ShiftedGame

Game: TypeAlias = PaperGame | ShiftedGame


class Draws(NamedTuple):
    """The random part of one step. All its probes share the batches."""

    directions: Array  # the u_k
    data: Array | None  # M1
    rows: Array | None  # the indexed rows to query at every point: M2, or the working set
    shares: Array | None  # p at those of M2
    audited: Array | None  # M3


class Taken(NamedTuple):
    """The state after a step on the device, and the point at which it began."""

    walk: Walk
    game: Game
    pressure: Callable[[], Pressure]
    steps: int
    w: Array
    outputs: Array
    draws: Draws


class Stepper:
    """Takes the steps between two reviews. `steps` is always the number of those that came before."""

    def __init__(self, frame: Frame, game: Game | None, working_set: Indices | None) -> None:
        self.frame = frame
        self._rows = None if working_set is None else frame.backend.indices(working_set)
        bulk = game.bulk if isinstance(game, PaperGame) else None
        self._bulk = None if bulk is None else BulkOnDevice(bulk, frame.backend)
        problem, options = frame.context.problem, frame.options
        self._terms = int(options["data_batch"]) if options["data_batch"] < (problem.data_size or 0) else 0
        self._drawn = int(options["constraint_batch"]) if problem.indexed and working_set is None else 0
        self.points = int(options["q"]) + 1
        self.queries = self.points * (self._drawn if working_set is None else len(working_set))
        self.queries += 0 if bulk is None else int(options["dual_batch"])

    def draws(self, seed: list[int], game: Game | None, steps: int) -> Draws:
        frame, xp, problem = self.frame, self.frame.xp, self.frame.context.problem
        directions, uniforms = frame.backend.draws(seed, (self.points - 1, frame.dimension), self._terms + self._drawn)
        data = xp.astype(uniforms[: self._terms] * problem.data_size, xp.int64) if self._terms else None
        if not self._drawn:
            return Draws(directions, data, self._rows, None, None)
        uniforms = uniforms[self._terms :]
        if self._bulk is None or not isinstance(game, PaperGame):  # p starts uniform
            rows = xp.astype(uniforms * problem.indexed, xp.int64)
            return Draws(directions, data, rows, xp.full_like(uniforms, 1 / problem.indexed), None)
        return Draws(directions, data, *self._bulk.sample(game.weights.p, uniforms), self.audited(steps))

    def audited(self, steps: int) -> Array | None:
        return None if self._bulk is None else self._bulk.drawn[_since_review(steps), :]

    def advance(self, walk: Walk, game: Game, probed: Probed, steps: int) -> tuple[Walk, Game, Callable[[], Pressure]]:
        """The update of w and of p. Few steps are reported, so the pressure is worked out on demand."""
        frame, xp = self.frame, self.frame.xp
        if isinstance(game, PaperGame):
            game, stride, pressure = game.played(walk, probed, frame, self._bulk, _since_review(steps))
        else:
            game, stride, pressure = game.played(walk, probed, frame)
        w = frame.project(either(xp.all(xp.isfinite(stride.move)), walk.w + stride.move, walk.w))
        mean = walk.mean_gradient + (stride.gradient - walk.mean_gradient) / min(steps + 1, WINDOW)
        return Walk(w, stride.z, w - walk.w, mean, stride.eta, 0 * walk.failures), game, pressure

    def retreat(self, walk: Walk) -> Walk:
        """Nothing could be evaluated at w: go halfway back."""
        back = walk.last_move / 2
        w = self.frame.project(walk.w - back)
        return replace(walk, w=w, last_move=back, eta=walk.eta / 2, failures=walk.failures + 1)

    def taken_on(self, device: DeviceOracle, seed: list[int], walk: Walk, game: Game, steps: int) -> Taken:
        """A whole step, from the draws to the update."""
        draws = self.draws(seed, game, steps)
        points = self.frame.points(walk.w, draws.directions)
        outputs, valid = device.evaluate(points, draws.data, draws.rows)
        audited = None if draws.audited is None else device.query(points[:1, :], draws.audited)[0, :]
        with np.errstate(all="ignore"):
            after = self._despite_failures(
                walk, game, points, valid, Probed(None, outputs, None, draws.shares, audited), steps
            )
        return Taken(*after, steps + 1, walk.w, outputs[0, :] + 0.0, draws)  # a copy lets go of the probes' values

    def _despite_failures(
        self, walk: Walk, game: Game, points: Array, valid: Array, probed: Probed, steps: int
    ) -> tuple[Walk, Game, Callable[[], Pressure]]:
        """`advance`, on values among which some may be failures. A probe stands in for w if that has failed."""
        xp, outputs = self.frame.xp, probed.outputs
        audited = xp.all(valid[:0] if probed.audited is None else probed.audited < LARGEST_VALUE)
        if surely(valid) and surely(audited):
            moves = points[1:, :] - points[0, :]
            return self.advance(walk, game, probed._replace(moves=moves, count=float(moves.shape[0])), steps)
        weights = xp.astype(valid, xp.float64)
        first, count = xp.argmax(weights), xp.sum(weights) - 1
        moves = (points[1:, :] - line(points, first)) * weights[1:, None]
        screened = probed._replace(
            moves=moves, outputs=either(valid[:, None], outputs, line(outputs, first)), count=count
        )
        moved, played, pressure = self.advance(walk, game, screened, steps)
        usable = (count > 0) & audited
        return _either(usable, moved, self.retreat(walk)), _either(usable, played, game), pressure


def _since_review(steps: int) -> int:
    """A review follows the first step, and every WINDOW-th after it."""
    return max(steps - 1, 0) % WINDOW


def _either(condition: Array, chosen: Any, otherwise: Any) -> Any:
    """For two records of one kind, field by field."""
    if chosen is otherwise or otherwise is None:
        return chosen
    if not is_dataclass(chosen):
        return either(condition, chosen, otherwise)
    parts = (_either(condition, getattr(chosen, f.name), getattr(otherwise, f.name)) for f in fields(chosen))
    return type(chosen)(*parts)  # type: ignore[misc]
