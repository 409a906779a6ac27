"""The state and the statistical test of a check, which re-evaluates old points to see if the function has changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np
from scipy.special import stdtrit

from .._backend import Array, Backend, Floats, finite_or_zero, like, namespace
from .._methods.common.protocol import Diagnosis, MethodReport
from .._problem.evaluation import Evaluation, join_outputs
from .._problem.problem import Problem
from .._storage import disposable
from .archive import Archive

_JITTER = 1e-13  # in scaled units: keeps a check from being a duplicate, and changes no value that matters
_WAIT = 12  # evaluations beyond d for which an answer may stand unchecked; a change then shows within 4 more
_ROUNDS = 4  # and so many more rounds of parallel workers, or each round would lose a probe to a check
_SAME = 1e-9  # relative to an output's gradient: the jitter explains a smaller change
_LAST_DIGITS = 1e-3  # times `_SAME`, relative to an output's size: rounding explains a smaller change
_ANOTHER = 1e-4  # in scaled units: an answer that has moved farther counts as a new one
_GRADIENT_SAMPLES = 8  # entries from which the gradients are estimated
_MOST_REPLICATIONS = 6  # of a noisy point
_STREAK = 6  # failures in a row that may be an outage
_FALSE_ALARM = 1e-3  # chance that noise alone refutes one point. It takes two to show a change.
_USUAL_NOISE = 6  # standard deviations within which one replication confirms a point
_DRIFT = 0.02  # of the decrease so far: a noisy objective may drift by this much without a change


class Verdict(Enum):
    """What the new values at one old point say."""

    OPEN = auto()
    CONFIRMED = auto()
    REFUTED = auto()


@disposable
@dataclass
class Comparison:
    """An old evaluation, and its new replications."""

    old: Evaluation
    stepped: bool = False  # whether the function may have steps, which a jitter of round values could cross
    new: list[Evaluation] = field(default_factory=list)
    failures: int = 0
    yields: bool = False  # whether it keeps failing, so that another point comes before its next attempt

    def replications(self, problem: Problem, seed: list[int]) -> Iterator[Floats]:
        """Yield points right beside the old one. They differ for each attempt, since some noise depends only on x."""
        rng = np.random.default_rng([*seed, self.old.source_id, len(self.new) + self.failures, 3])
        jitter = 0.0 if self.stepped and problem.space.may_lie_on_a_step(self.old.x) else _JITTER
        while True:
            yield problem.space.beside(self.old.x, jitter * problem.first_scales * problem.space.continuous, rng)

    def add(self, new: Evaluation) -> None:
        """Add a replication. Its worst objective may be over other scenarios, so a shared one gives the change."""
        bases = [[each.basis for each in p.simulations.samples] if p.simulations else [] for p in (self.old, new)]
        if bases[0] != bases[1]:  # other replications show nothing about a change
            self.old = replace(new, x=self.old.x, source_id=self.old.source_id)
        before, now = (point.simulations.digests[:1] if point.simulations else [] for point in (self.old, new))
        if before and now and len(now[0].f) == len(new.objective_values):
            pairs = ((each.f, now[0].by_scenario.get(each.scenario)) for each in before[0].kept)
            f = self.old.objective_values + next((b.f - a for a, b in pairs if b and len(a) and len(b.f)), 0.0)
            outputs = join_outputs(like(f[:1], new.outputs), new.constraints)
            new = replace(new, f=float(f[0]), outputs=outputs, objectives=None if new.objectives is None else f)
        self.new.append(new)

    def changes(self, size: int) -> Array:
        """Return new minus old values, a row per replication. A missing value gives 0, unless -inf is now violated."""
        old = _comparable(self.old, size, self.new[0])
        xp, rows = namespace(old), [_comparable(point, size, point) for point in self.new]
        return xp.stack([finite_or_zero(xp.where((old == -np.inf) & (new > 0), new, new - old)) for new in rows])


def distance(x: Floats, other: Floats, scales: Floats) -> float:
    """Return the distance in scaled units, in the maximum norm."""
    return float(np.abs((x - other) / scales).max())


def _comparable(point: Evaluation, size: int, example: Evaluation) -> Array:
    """Return the outputs, the largest constraint value and any further objectives, with NaN for what is unknown."""
    covers_all = point.simulations is None and (point.fully_checked or not point.feasible)
    largest = point.max_constraint if covers_all else np.nan
    rest = like(np.r_[largest, point.objective_values[1:]], example.outputs)
    size -= rest.shape[0]
    if point.outputs is None or (point.simulations is not None and point.simulations.guessed):
        return join_outputs(like(np.r_[point.f, np.full(size - 1, np.nan)], rest), rest)
    return join_outputs(point.outputs[:size], rest)


def _test(changes: Array, tolerance: Array, noise: Array | None, backend: Backend, *, noisy: bool) -> Verdict:
    """Test whether the changes exceed the tolerance and the noise. `noise` comes from earlier replications."""
    xp, count = backend.xp, changes.shape[0]
    allowed = tolerance if noise is None else tolerance + _USUAL_NOISE * noise
    if backend.maximum(xp.abs(changes[-1, :]) - allowed) <= 0:
        return Verdict.CONFIRMED
    if count < 2:
        return Verdict.OPEN
    scatter = xp.std(changes, axis=0, correction=1)
    steady = not noisy and backend.maximum(scatter - tolerance) <= 0  # two noisy counts are often equal
    if count < _MOST_REPLICATIONS and not steady:
        return Verdict.OPEN
    # Student's prediction interval for the old value, with a Bonferroni correction over the outputs.
    spread = 0.0 if steady else -stdtrit(count - 1, _FALSE_ALARM / 2 / scatter.shape[0]) * (1 + 1 / count) ** 0.5
    beyond = backend.maximum(xp.abs(xp.mean(changes, axis=0)) - allowed - spread * scatter) > 0
    return Verdict.REFUTED if beyond else Verdict.CONFIRMED


def _tolerance(comparison: Comparison, archive: Archive, rows: int, scales: Floats) -> Array:
    """Return how far each new value may be from the old one in the absence of noise."""
    example, old, size = comparison.new[0], comparison.old, rows + 1 + len(comparison.old.objective_values)
    xp, values = namespace(example.outputs), _comparable(old, size, example)
    sizes = _LAST_DIGITS * xp.abs(finite_or_zero(values))
    others = [point for point in archive.points() if point.outputs is not None]
    for other in others[:: len(others) // _GRADIENT_SAMPLES + 1]:
        if apart := distance(other.x, old.x, scales):
            changes = xp.abs(finite_or_zero(_comparable(other, size, example) - values))
            sizes = xp.maximum(sizes, changes / max(apart, _SAME**0.5))
    if old.simulations is not None:  # a new member may have no other point to show its gradient
        sizes = xp.maximum(sizes, _LAST_DIGITS * xp.max(sizes))
    tolerance = _SAME * sizes
    decrease = np.inf if archive.first is None else abs(archive.first.f - old.f)
    if np.ptp([point.f for point in comparison.new]) > _SAME * decrease:  # the objective is noisy
        tolerance = tolerance + like(np.eye(1, size)[0] * _DRIFT * decrease, tolerance)
    return tolerance


@disposable
@dataclass
class Recheck:
    """The check that is under way, and when the next is due.

    One refuted point may be an outlier, so other old points are tried too. Only two refuted points show a change.
    """

    answer: Evaluation | None = None  # as it was last seen
    settled: bool = False  # whether it has stood long enough to be checked
    doubted: bool = False  # whether the method has met outliers
    stepped: bool = False  # as in `Comparison`
    since: int = 0  # the number of evaluations when it last had a value, or its last check began
    vouched: int = -1  # the latest `source_id` when that check began
    checks: int = 0  # the number begun so far
    comparison: Comparison | None = None
    refuted: Comparison | None = None  # the answer's, while `comparison` is another point's
    waiting: list[Evaluation] = field(default_factory=list)  # the points to try after that one
    noise: Array | None = None  # standard deviations, from earlier replications
    noisy: bool = False  # whether the evaluations before the check show noise
    replication: Floats | None = None  # a point that is to be evaluated again, only to test for noise
    tested_at: int = 0  # the number of evaluations at the last such test
    patience: int = _STREAK  # failures in a row that call for a check
    outage: bool = False  # whether everything fails, the answer too
    failing: int | None = None  # the `source_id` of a point whose check has failed, while other points had values

    def postpone(self) -> None:
        """Let a pruned trial not count toward the next check, which would cost as much as many of those."""
        self.since, self.tested_at = self.since + 1, self.tested_at + bool(self.tested_at)

    def is_due(self, nfev: int, dimension: int, workers: int) -> bool:
        return self.answer is not None and nfev >= self.since + dimension + _WAIT + _ROUNDS * (workers - 1)

    def follow(self, answer: Evaluation, born: int, report: MethodReport, scales: Floats) -> None:
        """Track the answer, which was evaluated as number `born`, and check the previous one if a change is likely.

        To a method, a changed function looks like an outlier, or like an improvement after convergence.
        """
        if self.comparison is not None:
            return
        old, doubted = self.answer or answer, Diagnosis.OUTLIERS in report.diagnoses
        self.stepped = not report.noisy and (report.rough or report.search == "regression")
        moved = distance(answer.x, old.x, scales) > _ANOTHER
        if (doubted and not self.doubted) or (moved and self.settled and not report.noisy):
            self.begin(old)
        self.answer, self.doubted, self.since = answer, doubted, max(self.since, born)
        self.settled &= not moved

    def begin(self, old: Evaluation, others: Sequence[Evaluation] = ()) -> None:
        self.comparison, self.checks = Comparison(old, self.stepped), self.checks + 1
        self.refuted, self.waiting = None, [*others]

    def note_result(self, failures_in_a_row: int) -> None:
        """Note any evaluation: a success ends an outage, and a failing check may try again."""
        self.outage &= failures_in_a_row > 0
        if self.comparison is not None:
            self.comparison.yields = False

    def verdict(self, comparison: Comparison, archive: Archive, rows: int, scales: Floats, backend: Backend) -> Verdict:
        """Judge the replications so far. A full set that confirms its point also updates the noise estimate."""
        with np.errstate(all="ignore"):  # a constraint may be -inf
            tolerance = _tolerance(comparison, archive, rows, scales)
            changes = comparison.changes(tolerance.shape[0])
            verdict = _test(changes, tolerance, self.noise, backend, noisy=self.noisy)
            if verdict is Verdict.CONFIRMED and len(comparison.new) == _MOST_REPLICATIONS:
                scatter = backend.xp.std(changes, axis=0, correction=1)
                self.noise = scatter if self.noise is None else backend.xp.maximum(scatter, self.noise)
        return verdict

    def doubts_before(self, report: MethodReport) -> int | None:
        """Return the `source_id` of a measurement that contradicts the answer beyond noise, or None."""
        if self.refuted is not None:
            return self.refuted.new[0].source_id
        if self.comparison is None or not (new := self.comparison.new) or self.noise is not None or self.noisy:
            return None
        violations = np.array([point.violation for point in new])
        steady = np.ptp(violations) < _SAME * violations.min()  # so noise does not explain them
        return new[0].source_id if steady or (len(new) == 1 and not report.noisy) else None

    def end(self) -> None:
        self.comparison, self.refuted, self.waiting = None, None, []
