"""The ways in which a local search asks for points."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._backend import Floats, finite_or_zero
from ..._problem.evaluation import Evaluation, constraints_of, objective_of
from ..protocol import Batch, Context, Requests
from .state import LocalState

JITTER = 1e-11  # over the scales: tells repeats of a point apart, for caches and for the user

_RETRIES = 4  # failures after which a point is taken to fail for good: at one failure in five, that errs once in 600
_OUTLIER = 12.0  # sigmas from the median at which a repeat is clipped, so that one wild value cannot sway the mean

Substitute = Callable[[int, int], Floats]


class PointRequests:
    """Yields the batches of one iteration, each with the working set's rows, and counts their points."""

    def __init__(self, state: LocalState, context: Context) -> None:
        self._state, self._context = state, context
        self._streams = 0
        self.spent = 0

    def stream(self) -> Callable[..., np.random.Generator]:
        """A family of random streams. Substitutes draw from one by (slot, k), so the order of asks cannot matter."""
        self._streams += 1
        family = self._streams
        return lambda *key: self._context.rng(family, *key)

    def probes(self, points: Floats, substitute: Substitute, *, max_failures: int) -> Requests[list[list[Evaluation]]]:
        """The results for each point, which may be none."""
        results = yield Batch(points, substitute, max_failures, rows=self._state.working_rows)
        self.spent += len(points)
        return results.by_slot

    def candidate(
        self, x: Floats, substitute: Substitute, *, max_failures: int, speculative: Callable[[], Floats] | None = None
    ) -> Requests[list[Evaluation]]:
        """The results for a point that could be the answer, and for any of its substitutes."""
        rows = self._state.working_rows
        results = yield Batch(x[None], substitute, max_failures, candidate=True, rows=rows, speculative=speculative)
        self.spent += 1
        # With half a round of probes to spare, another round costs no more time than another step.
        self._state.progress.note_workers(spare=results.spare >= max(2, len(x) // 2))
        return results.by_slot[0]

    def exactly(self, points: Floats, *, max_failures: int = _RETRIES) -> Requests[list[Evaluation | None]]:
        """Evaluate these very points; a substitute is the same point but for a jitter."""
        stream, spread = self.stream(), self._jitter()

        def substitute(slot: int, k: int) -> Floats:
            return self._context.space.around(points[slot], spread, stream(slot, k))

        results = yield from self.probes(points, substitute, max_failures=max_failures)
        return [slot[0] if slot else None for slot in results]

    def replicate(self, at: Evaluation, *, afresh: bool = False) -> Requests[Evaluation]:
        """The mean of as many evaluations as the noise calls for. `afresh` leaves out `at`, a lucky pick."""
        noise, backend, xp = self._state.noise, self._context.backend, self._context.backend.xp
        known = [] if afresh else [at]
        count = noise.replicates - len(known)
        if noise.estimate is None or count == 0:
            return at
        rng, spread = self.stream()(), self._jitter()
        found = yield from self.exactly(np.array([self._context.space.around(at.x, spread, rng) for _ in range(count)]))
        samples = [*filter(None, found), *known]
        if not samples:
            return at
        stack, reach = xp.stack([sample.outputs for sample in samples]), _OUTLIER * noise.estimate.sigma
        median = xp.sort(stack, axis=0)[len(samples) // 2, :]
        stack = xp.minimum(xp.maximum(stack, median - reach), median + reach)
        mean = xp.mean(stack, axis=0)
        if len(samples) > 1:
            noise.pool(xp.sum(finite_or_zero(stack - mean) ** 2, axis=0), len(samples) - 1, backend)
        return replace(
            min(samples, key=lambda sample: sample.max_constraint),  # the trial that a study will show for the mean
            outputs=mean,
            f=float(backend.host(objective_of(mean))),
            max_constraint=backend.maximum(constraints_of(mean)),
            repeats=len(samples),
        )

    def _jitter(self) -> Floats:
        space = self._context.space
        return JITTER * self._state.scales_at(self._state.iterate.point.x, space) * space.continuous
