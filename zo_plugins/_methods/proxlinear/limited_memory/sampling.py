"""The ways in which the search asks for points."""

from itertools import count

import numpy as np

from ...._backend import Array, Floats, Indices, finite_or_zero
from ...._problem.evaluation import Evaluation, outputs_of_rows
from ...common.protocol import Batch, Context, Requests
from ..sampling import JITTER, RETRIES, Substitute
from .working_set import RankedWorkingSet, Visit

_STEP_RETRIES = 3  # for a point that may well lie in a failing region
_DIRECTIONS = 6  # random ones, which give a slope's norm to about a third
_SHARES = (0.5, 1.5)  # of the scales in one; equal shares would cancel in a row such as x[0] - x[1]
_SPREAD = 1e-3  # over the scales: wide enough for float32, and too narrow for curvature


class Sampler:
    """Yields the batches of one iteration."""

    def __init__(self, context: Context, rows: RankedWorkingSet, scales: Floats) -> None:
        self.context, self.rows, self.scales = context, rows, scales
        self._streams = count(1)

    def direction(self, x: Floats, room: float) -> Floats:
        """About each variable's scale, with a random sign, or inward if a bound is nearer than `room` times that."""
        space, rng = self.context.space, self.context.rng(next(self._streams))
        shares = rng.uniform(*_SHARES, len(x)) * rng.choice([-1.0, 1.0], len(x))
        signed = self.scales * space.continuous * shares
        direction: Floats = np.where(space.clip(x + room * signed) == x + room * signed, signed, -signed)
        return direction

    def twins(self, points: Floats) -> Substitute:
        """Substitutes that are the same points but for a jitter."""
        context, stream = self.context, next(self._streams)
        return lambda slot, k: context.space.around(points[slot], JITTER * self.scales, context.rng(stream, slot, k))

    def probes(self, points: Floats, substitute: Substitute | None = None) -> Requests[list[Evaluation | None]]:
        """Results with the working rows alone."""
        substitute = substitute or self.twins(points)
        results = yield Batch(points, substitute, RETRIES, rows=self.rows.indexed, kept=self.rows.kept)
        return results.first()

    def outputs(self, points: Floats) -> Requests[tuple[Indices, Floats]]:
        """The places in `points` of those that have values, and a line of the objective and working rows for each."""
        results = yield from self.probes(points)
        found = [result.outputs for result in results if result is not None]
        backend = self.context.backend
        lines = backend.host(backend.xp.stack(found)) if found else np.zeros((0, len(self.rows.weights)))
        return np.flatnonzero([result is not None for result in results]), lines

    def candidate(self, x: Floats) -> Requests[Visit | None]:
        points = self.context.space.clip(x)[None]
        results = yield Batch(points, self.twins(points), _STEP_RETRIES, candidate=True, rows=self.rows.indexed)
        point = results.first()[0]
        return None if point is None else self.rows.visit(point, self.context)

    def norms(self, at: Evaluation) -> Requests[Array]:
        """Roughly, the slopes of the objective and of every whole-vector row, over the scales, on the backend."""
        directions = np.array([self.direction(at.x, _SPREAD) for _ in range(_DIRECTIONS)])
        points = self.context.space.clip(at.x + _SPREAD * directions)
        results = yield Batch(points, self.twins(points), RETRIES)
        centre, xp = at.outputs[: outputs_of_rows(self.rows.dense)], self.context.backend.xp
        squares = [finite_or_zero(point.outputs - centre) ** 2 for point in results.first() if point is not None]
        return xp.sqrt(sum(squares, xp.zeros_like(centre)) / max(len(squares), 1)) / _SPREAD
