"""The simulations of one `Scenarios` at one point: which to run next, when to stop, and what they have shown."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats
from ..._kernels.shuffle import shuffled
from ..._problem.simulations import CaseSet, Digest, Name, Simulation, title_of
from ..._storage import disposable

WATCHED = 512  # scenarios whose scores are remembered, besides as many as may fail
OBJECTIVE = ""  # in place of a shape, for the objectives' spreads

_NUMBERS, _LEAST_KEPT = 2**13, 24  # a digest keeps so many values beyond the members', and so many simulations
_FAILED = 1e9  # the score of a failure
_NAMED_ANYWAY = 100  # broken scenarios, beyond those that may fail


def scores_of(each: Simulation, cases: CaseSet, spreads: Mapping[str, Floats], worst: Floats) -> list[float]:
    """Return, in standard deviations, each group's excess over its limits and then the objective's over `worst`."""
    found = each.by_group(cases, each.values / spreads.get(each.shape, 1.0))
    counts = len(each.f) and cases.objective == "worst"
    excess = float(((each.f - worst) / spreads.get(OBJECTIVE, 1.0)).max()) if counts else -np.inf
    return [min(score, _FAILED) for score in (*found, excess)]


@disposable
@dataclass
class Inspection:
    """It runs the `required` scenarios. If it is extended, it goes on with the `suspects` and then along the cycle."""

    cases: CaseSet
    spreads: dict[str, Floats]
    required: list[int]
    suspects: list[int] = field(default_factory=list)
    position: int = 0  # in the cycle through all the scenarios
    retries: int = 0  # of a failed simulation
    # The extension. With `thorough` it goes on to the end, or until `grace` simulations after the point is refuted.
    extra: int = 0
    thorough: bool = False
    grace: int = 0
    bar: float = np.inf  # a worst objective above this refutes the point too
    # The progress.
    listed: dict[int, bool] = field(default_factory=dict)  # begun outside the cycle; and whether it was required
    out: dict[int, int] = field(default_factory=dict)  # begun and not ended; and when
    again: list[int] = field(default_factory=list)
    tries: dict[int, int] = field(default_factory=dict)
    begun: int = 0
    refuted_at: int | None = None  # `begun` at that moment
    # The findings.
    count: int = 0
    calls: int = 0
    values: int = 0
    kept: dict[int, Simulation] = field(default_factory=dict)
    scores: dict[int, list[float]] = field(default_factory=dict)
    largest: list[list[float]] = field(default_factory=list)  # by group: a heap of one more than may fail
    broken: list[Name] = field(default_factory=list)
    f: Floats = field(default_factory=lambda: np.zeros(0))  # the worst, or the sum
    valued: int = 0  # simulations that gave objectives

    @property
    def violation(self) -> float:
        """The largest value that `may_fail` does not cover."""
        full = (heap for heap, allowed in zip(self.largest, self.cases.allowed, strict=False) if len(heap) > allowed)
        return max((heap[0] for heap in full), default=-np.inf)

    @property
    def objectives(self) -> Floats:
        return self.f if self.cases.objective == "worst" else self.f / max(self.valued, 1)

    @property
    def has_failed(self) -> bool:
        return self.violation == np.inf

    @property
    def queued(self) -> int:
        return len(self.required)

    @property
    def running(self) -> int:
        return len(self.out)

    def require(self, scenarios: list[int]) -> None:
        self.required += [each for each in scenarios if each not in self.listed and each not in self.required]

    def extend(self, suspects: list[int], position: int, extra: int) -> None:
        self.suspects, self.position, self.extra = suspects[::-1], position, self.begun + extra
        self.refuted_at = None if self.refuted_at is None else 0  # it needs no more refuting

    def next(self) -> int | None:
        """Return the scenario that is wanted now, if any."""
        if self.again or self.violation == np.inf:
            return self.again[0] if self.again else None
        while self.required and self.required[0] in self.listed:
            del self.required[0]
        if self.required:
            return self.required[0]
        refuted, takes_all = self.refuted_at, self.cases.objective == "mean"
        unseen = self.grace and self.position < self.cases.count  # they must run some time, and here they show most
        going_on = self.thorough and (refuted is None or unseen or self.begun < refuted + self.grace)
        if self.begun == self.cases.count or not (takes_all or going_on or self.begun < self.extra):
            return None
        while self.suspects and self.suspects[-1] in self.listed:
            self.suspects.pop()
        if self.suspects:
            return self.suspects[-1]
        while (scenario := int(shuffled(self.position, self.cases.count))) in self.listed:
            self.position += 1
        return scenario

    def begin(self, scenario: int, time: int = 0) -> None:
        """Note that the scenario from `next` has been handed out."""
        self.out[scenario] = time
        if self.again and self.again[0] == scenario:
            del self.again[0]
            return
        self.begun += 1
        if self.required or self.suspects:
            self.listed[scenario] = bool(self.required)
        else:
            self.position += 1

    def reuse(self, each: Simulation) -> None:
        """Count a simulation that was run at this point earlier."""
        self.listed[each.scenario], self.begun = True, self.begun + 1
        self._add(each)

    def lose(self, scenario: int) -> None:
        del self.out[scenario]
        self.again.append(scenario)

    def take(self, each: Simulation) -> None:
        scenario = each.scenario
        if scenario in self.again:  # it was given up for lost
            self.again.remove(scenario)
        elif self.out.pop(scenario, None) is None:
            return
        self.calls, self.values = self.calls + 1, self.values + len(each.values)
        # A search copes with a failed point, but one chance failure among many would spoil every check.
        if each.cause and not self.listed.get(scenario) and self.tries.get(scenario, 0) < self.retries:
            self.tries[scenario] = self.tries.get(scenario, 0) + 1
            self.again.append(scenario)
        else:
            self._add(each)

    def _add(self, each: Simulation) -> None:
        cases = self.cases
        if len(each.f):
            if self.valued and len(each.f) != len(self.f):
                raise ValueError(f"{title_of(each.name)!r} gave {len(each.f)} objectives, and others {len(self.f)}.")
            combine = np.maximum if cases.objective == "worst" else np.add
            self.f, self.valued = combine(self.f, each.f) if self.valued else each.f, self.valued + 1
        self.largest = self.largest or [[] for _ in cases.allowed]
        for heap, allowed, value in zip(self.largest, cases.allowed, each.by_group(cases, each.values), strict=True):
            (heapq.heappush if len(heap) <= allowed else heapq.heappushpop)(heap, value)
        if each.largest > 0 and len(self.broken) < sum(cases.allowed) + _NAMED_ANYWAY:
            self.broken.append(each.name)
        self.count += 1
        self.kept[each.scenario], self.scores[each.scenario] = each, scores_of(each, cases, self.spreads, self.f)
        beaten = cases.objective == "worst" and len(self.f) == 1 and self.f[0] > self.bar
        if self.refuted_at is None and (self.violation > 0 or beaten):
            self.refuted_at = self.begun
        if self.count % _LEAST_KEPT == 0:
            self._thin(slack=2)

    def _thin(self, slack: int) -> None:
        """Forget the slackest simulations, once there are `slack` times too many."""

        def tightest(among: list[int], count: int) -> list[int]:
            return heapq.nlargest(count, among, key=lambda scenario: max(self.scores[scenario]))

        size = max((len(each.values) for each in self.kept.values()), default=0)
        most, watched = min(max(_NUMBERS // (size + 1), _LEAST_KEPT), WATCHED), WATCHED + sum(self.cases.allowed)
        if len(others := [each for each in self.kept if not self.listed.get(each)]) > slack * most:
            for scenario in set(others).difference(tightest(others, most)):
                del self.kept[scenario]
        if len(self.scores) - len(self.listed) > slack * watched + len(self.kept):
            others = [each for each in self.scores if each not in self.listed and each not in self.kept]
            for scenario in set(others).difference(tightest(others, watched)):
                del self.scores[scenario]

    def digest(self) -> Digest:
        self._thin(slack=1)
        found = self.cases, list(self.kept.values()), self.count, self.violation, self.objectives, list(self.broken)
        failed = any(each.cause for each in self.kept.values())
        if not (self.extra or failed) and all(map(self.listed.get, self.scores)):
            return Digest(*found, self.calls, self.values)  # the members alone teach the ranking nothing
        scores = np.array(list(self.scores.values()))
        return Digest(*found, self.calls, self.values, np.array(list(self.scores), np.int64), scores, self.position)
