"""The search's noise estimate, and what follows from it: replications, margins and surely feasible points."""

from dataclasses import dataclass, field, replace

from ..._backend import Array, Backend
from ..._problem.evaluation import Evaluation, objective_of
from ..._statistics import NoiseEstimate
from ..._storage import disposable

_REPLICATES = (1, 4, 16)  # evaluations of each candidate under random noise, by effort: each level halves the error
_MEMORY = 30.0  # degrees of freedom that an estimate keeps, since noise may vary from place to place
_STILL_SURE = 0.8  # fraction of the margin at which a sure point stays sure, as sigma itself is noisy
_RUNNERS_UP = 2


@disposable
@dataclass
class NoiseModel:
    """The noise found so far, and the effort that the search spends on reducing errors.

    Effort 0 means forward differences. From 1 on they are central, and random noise is averaged over replications.
    """

    estimate: NoiseEstimate | None = None  # None while every output looks smooth
    effort: int = 0
    sure_points: list[Evaluation] = field(default_factory=list)  # feasible beyond the noise, the best last
    outliers: bool = False  # whether a value has proved to be far off
    deterministic: bool = False  # whether a replication has been tried, and has given the same values

    @property
    def inexact(self) -> bool:
        """Whether some output is noisy or quantized."""
        return self.estimate is not None

    @property
    def random(self) -> bool:
        return self.estimate is not None and self.estimate.random

    @property
    def _averages(self) -> bool:
        return self.estimate is not None and self.estimate.random and not self.estimate.drift

    @property
    def central_differences(self) -> bool:
        return self.effort > 0

    @property
    def replicates(self) -> int:
        return _REPLICATES[min(self.effort, len(_REPLICATES) - 1)] if self._averages else 1

    @property
    def at_full_effort(self) -> bool:
        return self.effort >= (len(_REPLICATES) - 1 if self._averages else 1)

    def surely_feasible(self, iterate: Evaluation) -> Evaluation | None:
        """Return the best point that is known to be feasible."""
        held = self.sure_points[-1] if self.sure_points else None
        if self.estimate is None and iterate.feasible and (held is None or iterate.f <= held.f):
            return iterate
        return held

    def is_sure(self, point: Evaluation, backend: Backend, strictness: float = 1.0) -> bool:
        """Return whether the point is feasible by `strictness` times the noise margin."""
        if self.estimate is None:
            return point.feasible
        if point.outputs.shape != self.estimate.sigma.shape:
            return False
        return backend.maximum(point.constraints + strictness * self.estimate.sure_margins(point.repeats)) <= 0

    def with_margins(self, values: Array) -> Array:
        """Return the constraints' `values` plus the noise margins by which steps aim inside."""
        return values if self.estimate is None else values + self.estimate.aimed_margins(self.replicates)

    def adopt(self, estimate: NoiseEstimate | None) -> None:
        if self.estimate is None and estimate is not None:
            self.sure_points = []
        self.estimate = estimate

    def add_outputs(self, found: NoiseEstimate, backend: Backend) -> None:
        """Take the noise in `found` for the outputs that the current estimate has as smooth."""
        if self.estimate is not None:
            sigma = backend.xp.where(self.estimate.sigma > 0, self.estimate.sigma, found.sigma)
            self.estimate = replace(self.estimate, sigma=sigma, objective_sigma=objective_entry(sigma, backend))

    def renew_sure_point(self, old: Evaluation, new: Evaluation, backend: Backend) -> None:
        """Replace a point's values by new ones. These have no selection bias, so a smaller margin will do."""
        strictness = _STILL_SURE if self.holds(old) else 1.0
        self.forget(old)
        self.keep_if_surely_feasible(new, backend, strictness)

    def holds(self, point: Evaluation) -> bool:
        return any(held.is_same(point) for held in self.sure_points)

    def forget(self, point: Evaluation) -> None:
        self.sure_points = [held for held in self.sure_points if not held.is_same(point)]

    def pool(self, squares: Array, added: int, backend: Backend) -> None:
        """Refine sigma with each output's sum of squared deviations, which has `added` degrees of freedom."""
        xp, before = backend.xp, self.estimate
        if before is None:
            return
        kept = min(before.freedom, _MEMORY)
        freedom = kept + added
        sigma = xp.sqrt((kept * before.sigma**2 + squares) / freedom)
        sigma = xp.where(before.sigma > 0, sigma, before.sigma)
        self.estimate = replace(before, sigma=sigma, objective_sigma=objective_entry(sigma, backend), freedom=freedom)

    def keep_if_surely_feasible(self, at: Evaluation, backend: Backend, strictness: float = 1.0) -> None:
        """Keep `at` if it is the best point that is feasible beyond doubt."""
        noise = self.estimate
        if noise is None:
            if at.feasible and (not self.sure_points or at.f < self.sure_points[-1].f):
                self.sure_points = [*self.sure_points[-1:], at]  # the one before stays, in case this is an outlier
            return

        self.forget(at)
        held = [point for point in self.sure_points if self.is_sure(point, backend, _STILL_SURE)]
        if self.is_sure(at, backend, strictness):
            held = sorted([*held, at], key=noise.pessimistic_f, reverse=True)
        # The best one is also the nearest to failing the test, so the worst and the runners-up stay in reserve.
        self.sure_points = held[:1] + held[1:][-_RUNNERS_UP - 1 :]


def objective_entry(outputs: Array, backend: Backend) -> float:
    return float(backend.host(objective_of(outputs)))
