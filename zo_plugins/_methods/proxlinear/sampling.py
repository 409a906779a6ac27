"""Requests for evaluations: batches, candidates and replications."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from ..._backend import Floats, finite_or_zero
from ..._problem.evaluation import Evaluation, constraints_of
from ..common.protocol import Batch, BatchResults, Context, Requests
from .noise_model import objective_entry
from .state import LocalState

JITTER = 1e-13  # in scaled units: tells replications of a point apart, for caches and for the user
RETRIES = 4  # failures after which a point is given up: at one failure in five, that errs once in 600

_CANDIDATE_RETRIES = 2  # for a point that may well lie in a failing region
_OUTLIER = 4.0  # standard deviations from the median at which a replication is clipped

Substitute = Callable[[int, int], Floats]


class PointRequests:
    """The source of one iteration's batches. Each asks for the working set's constraints."""

    def __init__(self, state: LocalState, context: Context) -> None:
        self._state, self._context = state, context
        self._streams = count(1)
        self.spent = 0

    def stream(self) -> Callable[..., np.random.Generator]:
        """Return a new family of generators. Substitutes index it by (slot, k), so the order of asks cannot matter."""
        return partial(self._context.rng, next(self._streams))

    def ask(
        self, points: Floats, substitute: Substitute | None = None, max_failures: int = RETRIES, **options: Any
    ) -> Requests[BatchResults]:
        """Evaluate a `Batch` with these `options`. By default, a substitute is the same point with a jitter."""
        state, context, members = self._state, self._context, self._state.working_set
        defaults: dict[str, Any] = {
            "rows": None if context.oracle is None else members.indexed,
            "kept": members.kept,
            "fresh": state.noise.random and not context.space.continuous.any(),  # no jitter can bypass the cache
            "scales": None if context.known is None else state.scaling.at(state.iterate.point.x, context.space),
        }
        self.spent += len(points)
        return (yield Batch(points, substitute or self._jittered(points), max_failures, **defaults | options))

    def successes(self, points: Floats, **options: Any) -> Requests[list[Evaluation]]:
        """Return one result for each of the points that has not failed."""
        results = (yield from self.ask(points, **options)).first() if len(points) else []
        return list(filter(None, results))

    def candidate_at(self, x: Floats, **options: Any) -> Requests[Evaluation | None]:
        """Evaluate one point that could be the answer."""
        return (yield from self.ask(x[None], None, _CANDIDATE_RETRIES, candidate=True, **options)).first()[0]

    def replication(self, at: Evaluation, k: int = 0, **options: Any) -> Requests[Evaluation | None]:
        """Evaluate a point again with its `k`-th jitter, even if it has no variable that can be jittered."""
        jittered = self._jittered(at.x[None])
        return (yield from self.ask(jittered(0, k)[None], jittered, fresh=True, **options)).first()[0]

    def replications(self, at: Evaluation, number: int) -> Requests[list[Evaluation]]:
        """Return the successes among `number` replications. A batch merges equal points, so those go one at a time."""
        jittered, found = self._jittered(at.x[None]), []
        points = np.array([jittered(0, k) for k in range(number)])
        if len(np.unique(np.r_[points, at.x[None]], axis=0)) > number:
            return (yield from self.successes(points))
        for _ in range(number):
            found.append((yield from self.replication(at)))
        return list(filter(None, found))

    def replicate(self, at: Evaluation, *, afresh: bool = False) -> Requests[Evaluation]:
        """Return the mean of as many replications as the noise calls for. `afresh` omits `at`, to avoid its bias."""
        noise, backend, xp = self._state.noise, self._context.backend, self._context.backend.xp
        known = [] if afresh else [at]
        missing = noise.replicates - len(known)
        if noise.estimate is None or missing == 0:
            return at
        samples = (yield from self.replications(at, missing)) + known
        if not samples:
            return at
        stack, reach = xp.stack([sample.outputs for sample in samples]), _OUTLIER * noise.estimate.sigma
        median = xp.sort(stack, axis=0)[len(samples) // 2, :]
        stack = xp.minimum(xp.maximum(stack, median - reach), median + reach)
        shown = min(samples, key=lambda sample: sample.max_constraint)  # the trial that a study will show for the mean
        mean = xp.mean(stack, axis=0)
        if len(samples) > 1:
            noise.pool(xp.sum(finite_or_zero(stack - mean) ** 2, axis=0), len(samples) - 1, backend)
        mean = xp.where(reach > 0, mean, shown.outputs)  # even the jitter can break a tight equality
        largest = backend.maximum(constraints_of(mean))
        if not self._state.working_set.all_dense:  # other constraints have no mean, so each of their values counts
            unseen = [s.max_constraint for s in samples if s.max_constraint > backend.maximum(s.constraints)]
            largest = max([largest, *unseen])
        f = objective_entry(mean, backend)
        return replace(shown, outputs=mean, f=f, max_constraint=largest, repeats=len(samples))

    def _jittered(self, points: Floats) -> Substitute:
        space, stream = self._context.space, self.stream()
        spread = JITTER * self._state.scaling.at(self._state.iterate.point.x, space) * space.continuous
        return lambda slot, k: space.beside(points[slot], spread, stream(slot, k))
