"""What a search has learned that still holds, roughly, when a limit or a bound has moved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._backend import Array, Floats, finite_or_zero, like, namespace
from ..._problem.evaluation import Evaluation, constraints_of
from ..._storage import disposable

_BESIDE = 1e-4  # over the scales: points this near to the end of a smooth search are its last probes
_NEAREST_PER_VARIABLE = 3  # a round of central probes, and a few more
_MISFIT = 0.1  # of a row's largest rise: no plane fits points that are so far from it
_SPANNED = 1e-4  # the shortest direction of those points over the longest, below which they leave a slope open


@disposable
@dataclass(frozen=True, eq=False)
class WarmStart:
    """The function around the end of a search. A cold start knows only the scales."""

    scales: Floats
    hessian: Floats | None = None
    x: Floats | None = None
    jacobian: Array | None = None

    def carried(self, ratio: Floats, evaluations: Sequence[Evaluation]) -> "WarmStart":
        """For coordinates whose lengths are `ratio` times these, with the slopes that the evaluations show."""
        hessian, slopes = (
            None if self.hessian is None else self.hessian / np.outer(ratio, ratio),
            self._fit(evaluations),
        )
        return WarmStart(
            self.scales * ratio, hessian, None, None if slopes is None else slopes / like(ratio[:, None], slopes)
        )

    def _fit(self, evaluations: Sequence[Evaluation]) -> Array | None:
        whole = [point for point in evaluations if point.outputs is not None]
        if self.x is None or len(whole) <= len(self.x):
            return None
        distances = np.abs((np.array([point.x for point in whole]) - self.x) / self.scales).max(axis=1)
        nearest = np.argsort(distances, kind="stable")[: _NEAREST_PER_VARIABLE * len(self.x) + 1]
        near = [whole[i] for i in nearest if distances[i] < _BESIDE]
        if len(near) <= len(self.x):
            return None
        centre, *others = near
        moves = (np.array([point.x for point in others]) - centre.x) / self.scales
        lengths = np.linalg.norm(moves, axis=1, keepdims=True)
        weights = 1 / np.maximum(lengths, np.median(lengths) or 1.0)  # a longer move has seen more curvature
        if np.linalg.cond(weights * moves) > 1 / _SPANNED:
            return None
        rises = namespace(centre.outputs).stack([finite_or_zero(point.outputs - centre.outputs) for point in others])
        inverse, xp = np.linalg.pinv(weights * moves), namespace(rises)
        rises = like(weights, rises) * rises
        # A change that is noticed late leaves values of two functions here. Only the objective's slopes can vanish.
        misfits = constraints_of(xp.abs(like(weights * moves @ inverse, rises) @ rises - rises))
        if xp.any(misfits > _MISFIT * xp.max(constraints_of(xp.abs(rises)), axis=0)):
            return None
        return like(inverse / self.scales[:, None], rises) @ rises
