"""The limited-memory search's requests for evaluations."""

from itertools import count

import numpy as np

from ...._backend import Array, Floats, Indices, finite_or_zero
from ...._problem.evaluation import Evaluation, outputs_of_rows
from ...common.protocol import Batch, Context, Requests
from ..sampling import JITTER, RETRIES, Substitute
from .working_set import HostPoint, RankedWorkingSet

_STEP_RETRIES = 3  # for a point that may well lie in a failing region
_DIRECTIONS = 6  # random ones, which give a gradient's norm to about a third
_SHARES = (0.5, 1.5)  # range of a direction's scaled components; equal ones would cancel in x[0] - x[1]
_SPREAD = 1e-3  # in scaled units: wide enough for float32, and too narrow for curvature


class Sampler:
    """The source of one iteration's batches."""

    def __init__(self, context: Context, working: RankedWorkingSet, scales: Floats) -> None:
        self.context, self.working, self.scales = context, working, scales
        self._streams = count(1)

    def direction(self, x: Floats, room: float) -> Floats:
        """Return about each variable's scale, with a random sign, or inward if a bound is within `room` times that."""
        space, rng = self.context.space, self.context.rng(next(self._streams))
        shares = rng.uniform(*_SHARES, len(x)) * rng.choice([-1.0, 1.0], len(x))
        signed = self.scales * space.continuous * shares
        direction: Floats = np.where(space.clip(x + room * signed) == x + room * signed, signed, -signed)
        return direction

    def jittered(self, points: Floats) -> Substitute:
        """Return substitutes that are the same points with a jitter."""
        context, stream = self.context, next(self._streams)
        return lambda slot, k: context.space.around(points[slot], JITTER * self.scales, context.rng(stream, slot, k))

    def probes(self, points: Floats, substitute: Substitute | None = None) -> Requests[list[Evaluation | None]]:
        """Evaluate the objective and the working set's constraints at the points."""
        substitute = substitute or self.jittered(points)
        results = yield Batch(points, substitute, RETRIES, rows=self.working.indexed, kept=self.working.kept)
        return results.first()

    def outputs(self, points: Floats) -> Requests[tuple[Indices, Floats]]:
        """Return the indices of the points that did not fail, and a row of working-set outputs for each."""
        results = yield from self.probes(points)
        found = [result.outputs for result in results if result is not None]
        backend = self.context.backend
        table = backend.host(backend.xp.stack(found)) if found else np.zeros((0, len(self.working.weights)))
        return np.flatnonzero([result is not None for result in results]), table

    def candidate(self, x: Floats) -> Requests[HostPoint | None]:
        points = self.context.space.clip(x)[None]
        results = yield Batch(points, self.jittered(points), _STEP_RETRIES, candidate=True, rows=self.working.indexed)
        point = results.first()[0]
        return None if point is None else self.working.to_host(point, self.context)

    def norms(self, at: Evaluation) -> Requests[Array]:
        """Estimate the scaled gradient norms of the objective and every dense constraint, on the backend."""
        directions = np.array([self.direction(at.x, _SPREAD) for _ in range(_DIRECTIONS)])
        points = self.context.space.clip(at.x + _SPREAD * directions)
        results = yield Batch(points, self.jittered(points), RETRIES)
        centre, xp = at.outputs[: outputs_of_rows(self.working.dense)], self.context.backend.xp
        squares = [finite_or_zero(point.outputs - centre) ** 2 for point in results.first() if point is not None]
        return xp.sqrt(sum(squares, xp.zeros_like(centre)) / max(len(squares), 1)) / _SPREAD
