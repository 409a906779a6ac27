"""Is the function still the one that gave the stored values? Old points are evaluated again to find out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated

import numpy as np
from scipy.special import stdtrit

from .._backend import Array, Backend, Floats, finite_or_zero, like, namespace
from .._methods.protocol import Diagnosis, MethodReport
from .._problem.evaluation import Evaluation, join_outputs
from .._problem.problem import Problem
from .._storage import Truncation, disposable
from .archive import Archive

_JITTER = 1e-13  # over the scales: it keeps a check from being a duplicate, and changes no value that matters
_WAIT = 12  # evaluations beyond d for which an answer may stand unchecked; a change then shows within 4 more
_ROUNDS = 4  # and so many more rounds of parallel workers, or each round would lose a probe to a check
_SAME = 1e-9  # of an output's slope: less is the jitter
_LAST_DIGITS = 1e-3  # times that, of its size: less is another order of summation
_ANOTHER = 1e-4  # over the scales: an answer that has moved farther is another one
_SLOPE_SAMPLES = 8  # entries from which the slopes are guessed
_MOST_REPEATS = 6  # of a noisy point
_MOST_FAILURES = 4  # in a row, after which a point that once had a value has none
_FALSE_ALARM = 1e-3  # chance that noise alone refutes one point. It takes two to show a change.
_USUAL_NOISE = 6  # standard deviations within which one repeat confirms a point
_DRIFT = 0.02  # of the gain so far: a noisy objective may wander by so much, and be the same


class Verdict(Enum):
    """What the new values at one old point say."""

    OPEN = auto()
    CONFIRMED = auto()
    REFUTED = auto()


@disposable
@dataclass
class Comparison:
    """An old evaluation, and today's at the same point."""

    old: Evaluation
    new: list[Evaluation] = field(default_factory=list)
    failures: int = 0

    @property
    def attempts(self) -> int:
        return len(self.new) + self.failures

    def twins(self, problem: Problem, seed: list[int]) -> Iterator[Floats]:
        """Points beside the old one, others for each attempt: some noise is a function of the point."""
        rng, space = np.random.default_rng([*seed, self.old.source_id, self.attempts, 3]), problem.space
        while True:
            yield space.around(self.old.x, _JITTER * problem.first_scales * space.continuous, rng)

    def add(self, result: Evaluation) -> None:
        if result.failed:
            self.failures += 1
        else:
            self.new.append(result)

    def verdict(self, tolerance: Array, noise: Array | None, backend: Backend) -> Verdict:
        """Both arrays have an entry for each of `comparable`'s. `noise` is what earlier repeats have shown."""
        if not self.new:
            return Verdict.REFUTED if self.failures >= _MOST_FAILURES else Verdict.OPEN
        xp, changes = backend.xp, self.changes(tolerance.shape[0])
        allowed = tolerance if noise is None else tolerance + _USUAL_NOISE * noise
        if backend.maximum(xp.abs(changes[-1, :]) - allowed) <= 0:
            return Verdict.CONFIRMED
        count = len(self.new)
        if count < 2:
            return Verdict.OPEN
        scatter = xp.std(changes, axis=0, correction=1)
        steady = backend.maximum(scatter - tolerance) <= 0
        if count < _MOST_REPEATS and not steady:
            return Verdict.OPEN
        # Student's t for one more value, the old one, shared among all the outputs.
        spread = 0.0 if steady else -stdtrit(count - 1, _FALSE_ALARM / 2 / scatter.shape[0]) * (1 + 1 / count) ** 0.5
        beyond = backend.maximum(xp.abs(xp.mean(changes, axis=0)) - allowed - spread * scatter) > 0
        return Verdict.REFUTED if beyond else Verdict.CONFIRMED

    def changes(self, size: int) -> Array:
        """A line for each new evaluation. A value that either lacks has not changed."""
        old = comparable(self.old, size, self.new[0])
        return namespace(old).stack([finite_or_zero(comparable(point, size, point) - old) for point in self.new])


def comparable(point: Evaluation, size: int, example: Evaluation) -> Array:
    """The outputs, the largest row if all were checked, and any further objectives; NaN for what is not known."""
    largest = point.max_constraint if point.fully_checked or not point.feasible else np.nan
    rest = like(np.r_[largest, point.goals[1:]], example.outputs)
    size -= rest.shape[0]
    if point.outputs is None:
        return join_outputs(like(np.r_[point.f, np.full(size - 1, np.nan)], rest), rest)
    return join_outputs(point.outputs[:size], rest)


def tolerance_for(comparison: Comparison, archive: Archive, rows: int, scales: Floats) -> Array:
    """How far today's values may be from the old ones without any noise."""
    example, old, size = comparison.new[0], comparison.old, rows + 1 + len(comparison.old.goals)
    xp, values = namespace(example.outputs), comparable(old, size, example)
    sizes = _LAST_DIGITS * xp.abs(finite_or_zero(values))
    others = [point for point in archive.points() if point.outputs is not None]
    for other in others[:: len(others) // _SLOPE_SAMPLES + 1]:
        if distance := float(np.abs((other.x - old.x) / scales).max()):
            rises = xp.abs(finite_or_zero(comparable(other, size, example) - values))
            sizes = xp.maximum(sizes, rises / max(distance, _SAME**0.5))
    tolerance = _SAME * sizes
    if len({point.f for point in comparison.new}) > 1 and archive.first is not None:
        wandering = max(point.f for point in comparison.new) - min(point.f for point in comparison.new)
        if wandering > _SAME * abs(archive.first.f - old.f):
            tolerance = tolerance + like(np.eye(1, size)[0] * _DRIFT * abs(archive.first.f - old.f), tolerance)
    return tolerance


@disposable
@dataclass
class Recheck:
    """The check that is under way, and when the next is due.

    One refuted point may have been an outlier. So the runner-up is tried too, and only two show a change.
    """

    answer: Evaluation | None = None  # as it was last seen
    settled: bool = False  # whether it has stood long enough to be checked
    doubted: bool = False  # whether the method has met outliers
    since: int = 0  # the number of evaluations when it last had a value, or its last check began
    checks: int = 0  # that have begun
    comparison: Comparison | None = None
    refuted: Comparison | None = None  # the answer's, while `comparison` is the runner-up's
    noise: Annotated[Array | None, Truncation.DROPPED] = None

    def is_due(self, nfev: int, dimension: int, workers: int) -> bool:
        return self.answer is not None and nfev >= self.since + dimension + _WAIT + _ROUNDS * (workers - 1)

    def follow(self, answer: Evaluation, born: int, report: MethodReport, scales: Floats) -> None:
        """`born` is the number of evaluations when `answer` had its value.

        To a method, a new function looks like an outlier, or like a gain after the end. So the last answer is checked.
        """
        if self.comparison is not None:
            return
        old, doubted = self.answer or answer, Diagnosis.OUTLIERS in report.diagnoses
        moved = bool(np.abs((answer.x - old.x) / scales).max() > _ANOTHER)
        if (doubted and not self.doubted) or (moved and self.settled and not report.noisy):
            self.begin(old)
        self.answer, self.doubted, self.since = answer, doubted, max(self.since, born)
        self.settled &= not moved

    def begin_if_due(self, nfev: int, dimension: int, workers: int) -> None:
        """Also in place of a check whose worker has not come back."""
        if self.answer is not None and self.is_due(nfev, dimension, workers):
            self.begin(self.answer)
            self.since, self.settled = nfev, True

    def begin(self, old: Evaluation) -> Comparison:
        self.comparison, self.refuted, self.checks = Comparison(old), None, self.checks + 1
        return self.comparison

    def turn_to(self, runner_up: Evaluation) -> None:
        self.comparison, self.refuted = Comparison(runner_up), self.comparison

    def judge(self, result: Evaluation, archive: Archive, rows: int, scales: Floats, backend: Backend) -> Verdict:
        comparison = self.comparison
        if comparison is None:
            raise RuntimeError("No check is under way.")
        comparison.add(result)
        with np.errstate(all="ignore"):  # a row may be -inf
            tolerance = tolerance_for(comparison, archive, rows, scales) if comparison.new else None
            verdict = comparison.verdict(tolerance, self.noise, backend)
            if verdict is Verdict.CONFIRMED and len(comparison.new) == _MOST_REPEATS:
                scatter = backend.xp.std(comparison.changes(rows + 1 + len(comparison.old.goals)), axis=0, correction=1)
                self.noise = scatter if self.noise is None else backend.xp.maximum(scatter, self.noise)
        return verdict

    def end(self) -> None:
        self.comparison = self.refuted = None
