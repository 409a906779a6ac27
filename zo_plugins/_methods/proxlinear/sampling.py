"""The ways in which a local search asks for points."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._backend import Floats, finite_or_zero
from ..._problem.evaluation import Evaluation, constraints_of, objective_of
from ..common.protocol import Batch, Context, Requests
from .state import LocalState

JITTER = 1e-13  # over the scales: tells repeats of a point apart, for caches and for the user

_RETRIES = 4  # failures after which a point is taken to fail for good: at one failure in five, that errs once in 600
_CANDIDATE_RETRIES = 2  # for a point that may well lie in a failing region
_OUTLIER = 4.0  # sigmas from the median at which a repeat is clipped, so that one wild value cannot sway the mean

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

    def probes(
        self,
        points: Floats,
        substitute: Substitute,
        *,
        max_failures: int,
        speculative: Callable[[], Floats] | None = None,
    ) -> Requests[list[list[Evaluation]]]:
        """The results for each point, which may be none."""
        results = yield replace(self._batch(points, substitute, max_failures), speculative=speculative)
        self.spent += len(points)
        return results.by_slot

    def candidate(
        self, x: Floats, substitute: Substitute, *, max_failures: int, speculative: Callable[[], Floats] | None = None
    ) -> Requests[list[Evaluation]]:
        """The results for a point that could be the answer, and for any of its substitutes."""
        results = yield replace(self._batch(x[None], substitute, max_failures), candidate=True, speculative=speculative)
        self.spent += 1
        return results.by_slot[0]

    def exactly(self, points: Floats, *, max_failures: int = _RETRIES) -> Requests[list[Evaluation | None]]:
        """Evaluate these very points; a substitute is the same point but for a jitter."""
        results = yield from self.probes(points, self._twins(points), max_failures=max_failures)
        return [slot[0] if slot else None for slot in results]

    def as_they_are(self, points: list[Floats]) -> Requests[list[Evaluation | None]]:
        """Allowed points, which are not to be moved onto the surface of a known equality."""
        if not points:
            return []
        results = yield replace(self._batch(np.array(points), self._twins(np.array(points)), 1), allowed=True)
        return results.first()

    def candidate_at(self, x: Floats, speculative: Callable[[], Floats] | None = None) -> Requests[Evaluation | None]:
        """Likewise for one point that could be the answer."""
        batch = self._batch(x[None], self._twins(x[None]), _CANDIDATE_RETRIES)
        results = yield replace(batch, candidate=True, speculative=speculative)
        self.spent += 1
        return results.first()[0]

    def repeat(self, at: Evaluation) -> Requests[Evaluation | None]:
        """One more evaluation of a point, even where no jitter can tell it from the first."""
        twins = self._twins(at.x[None])
        results = yield replace(self._batch(twins(0, 0)[None], twins, _RETRIES), fresh=True)
        self.spent += 1
        return results.first()[0]

    def with_all_rows(self, at: Evaluation) -> Requests[Evaluation | None]:
        """One more evaluation of a point, with the rows that the screen leaves out."""
        twins = self._twins(at.x[None])
        batch = self._batch(twins(0, 1)[None], twins, _RETRIES)
        return (yield replace(batch, fresh=True, kept=None)).first()[0]

    def repeats(self, at: Evaluation, count: int) -> Requests[list[Evaluation]]:
        """The successes among `count` more evaluations. A batch merges equal points, so those go one at a time."""
        twins, found = self._twins(at.x[None]), []
        points = np.array([twins(0, k) for k in range(count)])
        if len(np.unique(np.r_[points, at.x[None]], axis=0)) > count:
            return list(filter(None, (yield from self.exactly(points))))
        for _ in range(count):
            found.append((yield from self.repeat(at)))
        return list(filter(None, found))

    def replicate(self, at: Evaluation, *, afresh: bool = False) -> Requests[Evaluation]:
        """The mean of as many evaluations as the noise calls for. `afresh` leaves out `at`, a lucky pick."""
        noise, backend, xp = self._state.noise, self._context.backend, self._context.backend.xp
        known = [] if afresh else [at]
        count = noise.replicates - len(known)
        if noise.estimate is None or count == 0:
            return at
        samples = (yield from self.repeats(at, count)) + known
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
        if not self._state.working_set.all_dense:  # a row outside it has no mean, so each of its values counts
            unseen = [
                each.max_constraint for each in samples if each.max_constraint > backend.maximum(each.constraints)
            ]
            largest = max([largest, *unseen])
        return replace(
            shown,
            outputs=mean,
            f=float(backend.host(objective_of(mean))),
            max_constraint=largest,
            repeats=len(samples),
        )

    def _batch(self, points: Floats, substitute: Substitute, max_failures: int) -> Batch:
        """Under noise, the value that a lattice point had before is no reason not to evaluate it."""
        fresh = self._state.noise.random and not self._context.space.continuous.any()
        space, x = self._context.space, self._state.iterate.point.x
        scales = None if self._context.known is None else self._state.scales_at(x, space)
        rows, kept = (
            None if self._context.oracle is None else self._state.working_set.indexed,
            self._state.working_set.kept,
        )
        return Batch(points, substitute, max_failures, rows=rows, kept=kept, fresh=fresh, scales=scales)

    def _twins(self, points: Floats) -> Substitute:
        space, stream = self._context.space, self.stream()
        spread = JITTER * self._state.scales_at(self._state.iterate.point.x, space) * space.continuous
        return lambda slot, k: space.around(points[slot], spread, stream(slot, k))
