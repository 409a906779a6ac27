"""The regression search's state and its steps. Most points are a step plus a random offset, so they also probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count
from typing import ClassVar

import numpy as np

from ..._backend import Floats
from ..._problem.evaluation import Evaluation
from ..._statistics import Findings
from ..._storage import disposable
from ..common.features import Encoder
from ..common.protocol import Context, Diagnosis, Duals, Entry, MethodReport, Purpose, Requests, keeps_history
from ..common.search import REPAIR, Search, proposal_batch
from ..common.working_set import TrackedSet
from .regression import LinearModel, neighbour_prior
from .sample import CLOSE, Sample
from .step import Step, solve_step

_FIRST_RADIUS, _RADII = 0.15, (2e-3, 0.2)  # the root mean square move of a variable, as a share of its range
_SPREAD = 0.5  # of the random offsets, in radii
_CHOICE_SPREAD = 0.4  # of those of a category, in feature space: about one point in four tries another choice
_LEAST_POINTS = 5  # before the first step
_CAUTION = 0.3  # typical errors by which a step stays inside each limit
_WARINESS, _MOST_CAUTION = 1.3, 4.0  # where many limits bind, one or another is broken unless the margin grows
_SHARE, _MOST_SHARE = 6.0, 0.3  # of a step by which the centre moves: so much over d, since d points renew the slopes
_PULL = 0.3  # toward an incumbent that beats the centre, relative to that share
_STRAIGHT = 0.45  # the length of the mean step, in radii, above which the radius grows
_EXPLOIT_EVERY, _PLAIN_EVERY = 3, 4  # points between steps from the incumbent, and between steps with no offset
_GROWTH, _SHRINKAGE, _REACHES = 1.6, 0.8, (0.02, 3.0)  # of a step from the incumbent, whose length is in radii
_STUCK = (0.3, 20)  # steps in which the violation must fall: per variable, plus a constant
_TRIES = 30  # to round a step to a new point of the grid
_TESTED = 8  # best points that are tested for feasibility under noise


@disposable
@dataclass
class RegressionSearch(Search):
    """The centre follows the model, not the values, which roughness would trap. The incumbent gets steps of its own."""

    revision: ClassVar[int] = 2

    radius: float  # in feature space
    centre: Floats | None = None
    trend: Floats | float = 0.0  # a running mean of the steps, in radii
    reach: float = 1.0  # of a step from the incumbent, in radii
    steps: int = 0
    caution: float = _CAUTION  # of a step with no offset, which is meant to be feasible
    careful: bool = False  # whether the last step was of that kind
    restoring: bool = False  # whether the steps ignore the objective
    violation: float = np.inf  # the incumbent's, at step `repaired`
    repaired: int = 0
    challenged: int | None = None  # the `source_id` of the incumbent from which the last step was taken
    tracked: TrackedSet = field(default_factory=TrackedSet)
    findings: Findings = field(default_factory=Findings)
    leader: Evaluation | None = None
    sure: bool = False  # whether the leader counts as feasible
    duals: Duals = field(default_factory=Duals)
    first_points: list[Floats] = field(default_factory=list)

    @classmethod
    def begin(cls, context: Context, first_points: Sequence[Floats] = ()) -> "RegressionSearch":
        search = cls(_FIRST_RADIUS * context.space.dimension**0.5, first_points=list(first_points))
        search._take(context, context.archive)
        return search

    def read(self, context: Context) -> None:
        if context.news.recomposed:
            self.tracked, self.sure, self.violation = TrackedSet(), False, np.inf
        self._take(context, context.arrivals)

    def _take(self, context: Context, entries: Sequence[Entry]) -> None:
        self.findings, best = context.feasibility.including(self.findings), context.news.best
        for entry in entries:
            point = entry.point
            if point.outputs is None or point.sampled or entry.estimate is not None:
                continue
            self.tracked.renumber(point)
            if not keeps_history(context.space.dimension, point.row_count):
                self.tracked.track_dense(context, point)
                self.tracked.values(context, np.array([point.source_id]), point.x[None])
            if entry.purpose != Purpose.PROBE or self.centre is None:
                promising = point.feasible and not (best and best.feasible and best.f <= point.f)
                point = self.tracked.check(context, point, promising=promising)
                best = point if point.fully_checked and (best is None or point.rank < best.rank) else best
        if self.challenged is not None and entries:
            won = best is not None and best.source_id != self.challenged
            self.reach = float(np.clip(self.reach * (_GROWTH if won else _SHRINKAGE), *_REACHES))
            self.challenged = None
        if self.careful and entries:
            factor = 1 / _WARINESS if entries[0].point.feasible else _WARINESS
            self.caution, self.careful = float(np.clip(self.caution * factor, _CAUTION, _MOST_CAUTION)), False
        if not self.findings.noisy_constraints:
            self.leader, self.sure = best, best is not None and best.feasible

    def step(self, context: Context, rng: np.random.Generator) -> Requests[None]:
        space, seed = context.space, int(rng.integers(2**62))
        first = [space.snap(self.first_points.pop(0))] if self.first_points else []
        if self.findings.noisy_constraints:
            self._choose_leader(context)

        def anywhere(k: int) -> Floats:
            return space.anywhere(space.lower, space.upper - space.lower, np.random.default_rng([seed, k]))

        valued = any(not (entry.point.failed or entry.point.sampled) for entry in context.archive)
        yield proposal_batch(chain(first, self._proposals(context, rng) if valued else ()), anywhere)

    def _choose_leader(self, context: Context) -> None:
        test = context.feasibility
        held = [*test.points, *([self.leader] if self.leader and self.sure else [])]
        ranked = sorted((point for point in held if point.feasible and point.fully_checked), key=lambda p: p.f)
        passed = next(filter(test.passes, ranked[:_TESTED] + held[len(test.points) :]), None)
        self.leader, self.sure = passed or context.news.best, passed is not None

    def _proposals(self, context: Context, rng: np.random.Generator) -> Iterator[Floats]:
        """Fit the model and move the centre. Return the next point, followed by others for spare workers."""
        points = [entry.point for entry in context.archive if not entry.point.failed]
        encoder, best = Encoder.learn_from(context.space, points), self.leader or min(points, key=lambda p: p.rank)
        incumbent = encoder.of([best])[0]
        self._escape(context, best)
        centre = incumbent if self.centre is None else self.centre
        sample = Sample.near(context, encoder, centre, self.radius, self.tracked)
        prior = neighbour_prior(context.space.ordered[encoder.variables])
        self.centre, self.steps = centre, self.steps + 1
        if np.isfinite(sample.f).sum() < _LEAST_POINTS:
            return _new_points(context, encoder, self._scattered(encoder, centre, prior, 0.5, rng), incumbent, rng)
        model, position = sample.model(centre, self.radius, prior), _position(sample, incumbent)
        errors = model.errors[1:] * np.r_[~np.isin(sample.rows, context.known_rows), False]
        solve, aims = partial(self._solve, encoder, model), []
        step = solve(centre, model.values[1:] + _CAUTION * errors, 1.0)
        self.duals = _duals(sample, step, position)
        if self.steps % _EXPLOIT_EVERY == 1 and position is not None:
            measured = np.r_[sample.compressed(sample.values[position]), model.values[-1]]
            values = (
                np.where(np.isfinite(measured), measured, model.values[1:]) + _CAUTION * min(self.reach, 1) * errors
            )
            aims.append(incumbent + self.radius * self.reach * solve(incumbent, values, self.reach).move)
            self.challenged = best.source_id
        elif self.steps % _PLAIN_EVERY == 0:
            aims.append(centre + self.radius * solve(centre, model.values[1:] + self.caution * errors, 1.0).move)
            self.careful = True
        scattered = self._scattered(encoder, centre + self.radius * step.move, prior, model.correlated.mean(), rng)
        beaten = best.feasible and model.slopes[0] @ (incumbent - centre) < 0
        self._move(context, encoder, step.move, incumbent if beaten else None)
        return _new_points(context, encoder, chain(aims, scattered), incumbent, rng)

    def _scattered(
        self, encoder: Encoder, aim: Floats, prior: Floats, share: float, rng: np.random.Generator
    ) -> Iterator[Floats]:
        """Return Gaussian points around `aim`. That share move neighbours together, to learn their common slope."""
        space, root = encoder.space, np.linalg.cholesky(prior)
        spread = _SPREAD * self.radius / space.dimension**0.5
        choices = _CHOICE_SPREAD / max(space.categorical.sum(), 1) ** 0.25  # a choice cannot change by a little
        spreads = np.where(space.categorical, max(spread, choices), spread)[encoder.variables]
        offsets = (rng.standard_normal(len(aim)) for _ in count())
        return (aim + spreads * (root @ offset if rng.random() < share else offset) for offset in offsets)

    def _escape(self, context: Context, best: Evaluation) -> None:
        """If the violation is stuck, widen the radius and switch the objective off or on: either may lead out."""
        d = context.space.dimension
        if best.violation <= REPAIR * self.violation:
            self.violation, self.repaired = best.violation, self.steps
            self.restoring &= not best.feasible
        elif self.steps - self.repaired > _STUCK[0] * d + _STUCK[1]:
            self.restoring, self.repaired, self.radius = not self.restoring, self.steps, _FIRST_RADIUS * d**0.5

    def _solve(self, encoder: Encoder, model: LinearModel, start: Floats, values: Floats, reach: float) -> Step:
        """Solve the step problem from `start`, where the constraints have those values, for `reach` radii."""
        slopes, (lower, upper) = encoder.tangent(model.slopes) * reach, (encoder.box - start) / (self.radius * reach)
        return solve_step(
            slopes[0] * (not self.restoring), slopes[1:], values, np.minimum(lower, 0.0), np.maximum(upper, 0.0)
        )

    def _move(self, context: Context, encoder: Encoder, step: Floats, better: Floats | None) -> None:
        """Move the centre by a share of the step. A straight path lengthens the radius, and a zigzag shortens it."""
        d, centre = context.space.dimension, np.asarray(self.centre)
        share = min(_SHARE * min(max(context.news.arrivals, 1), context.news.workers) / d, _MOST_SHARE)
        pull = 0.0 if better is None else _PULL * (better - centre)
        self.centre = np.clip(centre + share * (self.radius * step + pull), *encoder.box)
        self.trend = (1 - share / 2) * self.trend + share / 2 * step
        growth = np.exp(share / 2 * (np.linalg.norm(self.trend) - _STRAIGHT))
        self.radius = float(np.clip(self.radius * growth, *np.multiply(_RADII, d**0.5)))

    def report(self) -> MethodReport:
        sure, noisy = self.leader if self.sure else None, self.findings.noisy
        report = MethodReport(iterate=self.leader, duals=self.duals, surely_feasible=sure, search="regression")
        return replace(report, noisy=True, diagnoses=[Diagnosis.ROUGH]) if noisy else report


def _position(sample: Sample, point: Floats) -> int | None:
    """Return where the sample has the point, or the one beside it that stands for it."""
    distances = np.where(np.isfinite(sample.f), np.abs(sample.features - point).max(axis=1), np.inf)
    return int(distances.argmin()) if distances.min() < CLOSE else None


def _duals(sample: Sample, step: Step, position: int | None) -> Duals:
    weights = step.weights[:-1]  # the last is that of the failures
    if position is None or not weights.any():
        return Duals()
    values = sample.values[position]
    prices = np.zeros(len(weights))  # the multipliers also reflect the radius, so they would mislead
    return Duals(sample.rows, weights / weights.sum(), prices, values)[(weights > 0) & np.isfinite(values)]


def _new_points(
    context: Context, encoder: Encoder, aims: Iterator[Floats], incumbent: Floats, rng: np.random.Generator
) -> Iterator[Floats]:
    """Round each aim at random. If that gives an old point, aim farther from the incumbent."""
    taken = {x.tobytes() for x in [*(entry.point.x for entry in context.archive), *context.news.pending]}
    for aim in aims:
        for k in range(_TRIES):
            jitter = 0.002 * k * (k > _TRIES // 3) * rng.standard_normal(len(aim))
            x = encoder.point(aim + 0.3 * k * (aim - incumbent) + jitter, rng)
            if x.tobytes() not in taken:
                break
        taken.add(x.tobytes())
        yield x
