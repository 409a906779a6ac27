"""How a budget of replications is divided: into rounds that double, each with a move and a test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._methods.common.protocol import Duals, Status
from ..._problem.simulations import CaseSet
from ..._statistics.confidence import LEAST_FOR_A_MEAN, least_count
from ..._statistics.validation import percent
from ..._storage import durable

MOST_IN_A_SAMPLE, MOST_MEMBERS = 2**24, 4096
FRONT_TESTS = 8  # points of a front that one round tests
IDLE_MEMBERS = 64  # once the rounds are over
LAST_WAGER = 0.9  # of what is left, so that a resumed run can still test

_DEFAULT = (20_000, 3000)  # replications without a budget: at least, and over the least share that may fail
_MOST_ROUNDS, _MOST_FRONT_ROUNDS = 6, 3
_SMALLEST_ROUND = (60, 100)  # replications: per variable, plus a constant
_FEWEST_ROUNDS, _SQUEEZED = 7.5, 4  # the cost of three rounds in first ones; and the most by which those shrink
_GROWTH = 1.6  # the least from round to round, where 2 is planned
# These go by the rounds that are left: one, two, or more.
_MOVE = (0.15, 0.4, 0.65)  # the move's share of a round
_TURN = (4, 8, 10)  # a search's evaluations, in units of d + 1
_WAGER = (LAST_WAGER, 0.2, 0.08)
_LATER_WAGER = 0.25
_LEAST_WEALTH = 1e-12  # keeps the formulas finite
_OPEN_WAGER = 0.5  # the most, if the run may go on
_SEARCHING = 0.85  # the move's share if there is nothing to test
_ALONE = 0.5  # and on a front, or in a round that is both the first and the last
_MEMBERS = (6, MOST_MEMBERS)
_FRONT_MEMBERS, _FRONT_TURN = 128, 20
_PAPER_TURNS = 20  # times as many evaluations for the paper's methods, whose steps are short
_BROKEN_MEMBERS = 4  # that are expected where a share has to be counted
_FIRST = (0.005, 16, 200)  # the first reference: a share of the budget; and its least size with a small one, and else


@durable("round")
@dataclass(frozen=True)
class Round:
    """A move of the point, followed by a large sample there."""

    left: int  # rounds, this one included; 0 for a `later_round`
    cost: float  # replications
    move: float  # those of them before the sample
    evaluations: int  # in a search's turn
    members: int  # that would suit it
    size: int  # of the sample
    wager: float  # the share of the remaining `wealth` at which that is tested


@durable("plan")
@dataclass
class Plan:
    """Where the rounds stand.

    `wealth` is the part of 1 - confidence that is left. A test stakes some of it, and gets that back if it passes. A
    point that truly breaks a limit can pass only with the probability of its stake, and until one does, each such
    test has lost its stake. So all those probabilities add up to at most 1 - confidence.
    """

    wealth: float = 1.0
    tests: int = 0  # large samples that were planned so far, each with streams of its own
    members: int = 8  # for the next reference
    first_size: int = _FIRST[2]
    round: Round | None = None
    began: int = 0  # the number of evaluations when it did
    spent: float = 0.0  # the cost of the last round that has ended
    renewed: int = 0  # `Counts.nsim_renewed_at` then
    polishing: bool = False
    misled: bool = False  # whether the members have mispredicted a large sample
    status: Status = Status.RUNNING  # the verdict, once the rounds have ended
    duals: Duals = field(default_factory=Duals)  # of the last move

    def lose(self, wager: float) -> None:
        self.wealth = max(self.wealth - wager, _LEAST_WEALTH)


class Needs(NamedTuple):
    """What a schedule depends on, besides the budget."""

    sets: Sequence[CaseSet]
    dimension: int
    front: bool
    paper: bool
    open_ended: bool
    has_risk: bool = True  # whether any limit is random
    counted: bool = False  # as `Transfer.is_counted`

    @property
    def random(self) -> list[CaseSet]:
        return [cases for cases in self.sets if cases.is_random]

    @property
    def rarest(self) -> float:
        return min((share for cases in self.random for share in cases.risks.values()), default=1.0)

    @property
    def scenarios(self) -> int:
        """The simulations of other kinds in each test."""
        return sum(cases.count for cases in self.sets if not cases.is_random)

    @property
    def default_budget(self) -> float:
        per_family = max(_DEFAULT[0], _DEFAULT[1] / self.rarest, 100 * _TURN[2] * (self.dimension + 1))
        return len(self.random) * per_family + 2 * _MOST_ROUNDS * self.scenarios

    def least_size(self, wager: float) -> int:
        """Return the smallest sample that could pass."""
        levels = [(share, wager * (1 - (c.confidence or 0.0))) for c in self.random for share in c.risks.values()]
        return int(max([LEAST_FOR_A_MEAN, *(least_count(*pair) for pair in levels)]))


def check_budget(needs: Needs, budget: float) -> None:
    """Refuse a budget with which no point could be shown to be feasible."""
    test = needs.least_size(LAST_WAGER)
    least = len(needs.random) * (test + _FIRST[1] + _MEMBERS[0] * (needs.dimension + 2)) + 2 * needs.scenarios
    if test > MOST_IN_A_SAMPLE:
        raise ValueError(f"may_fail={needs.rarest:g} needs {test:,} replications in a test; the most is 16,777,216.")
    if budget < least:
        confidence = percent(max(cases.confidence or 0.0 for cases in needs.random))
        claim = f"that at most {percent(needs.rarest)} of the replications fail" if needs.rarest < 1 else "a mean"
        raise ValueError(
            f"max_simulations={budget:,.0f} is too small to show {claim} at {confidence} confidence. That takes "
            f"{test:,} fresh replications even if none fails, and {least:,} with the least search. An answer near its "
            f"limits takes about {needs.default_budget:,.0f}."
        )


def first_size(needs: Needs, room: float, members: int) -> int:
    """Return the size of the first reference."""
    own = room / len(needs.random)
    spare = (own - needs.least_size(LAST_WAGER)) / 10
    return int(min(max(_FIRST[0] * own, min(max(spare, _FIRST[1]), _FIRST[2]), members), MOST_IN_A_SAMPLE))


def later_round(spent: float, evaluations: int, size: int) -> Round:
    """Return a round for a run that goes on beyond its budget. It tests only a clearly better point."""
    return Round(0, spent, np.inf, evaluations // 2, IDLE_MEMBERS, size, _LATER_WAGER)


def next_round(needs: Needs, room: float, evaluations: float, spent: float, wealth: float) -> Round | None:
    """Return the round that follows one of cost `spent`, or None if what is left could not hold a test."""
    d, families, tests = needs.dimension, len(needs.random), FRONT_TESTS if needs.front else 1
    least = families * needs.least_size(LAST_WAGER * wealth) + needs.scenarios
    if room < least or evaluations < 1:
        return None
    usual = _SMALLEST_ROUND[0] * d + _SMALLEST_ROUND[1]  # less in a small budget, where one round would only guess
    smallest = families * np.clip(room / families / _FEWEST_ROUNDS, usual / _SQUEEZED, usual)
    smallest = max(smallest, _GROWTH * spent, 2 * needs.scenarios)
    most = min(_MOST_FRONT_ROUNDS if needs.front else _MOST_ROUNDS, evaluations // (3 * (d + 1)))
    left = int(np.clip(math.log2(room / smallest + 1), 1, max(most, 1))) if room > 6 * least * tests else 1
    cost, stage = room / (2**left - 1), min(left - 1 if spent else 2, 2)
    share = _SEARCHING if not needs.has_risk else _ALONE if needs.front or (left == 1 and not spent) else _MOVE[stage]
    move = max(min(share * cost, room - least), 0.0)
    turn: float = (_FRONT_TURN if needs.front else _TURN[stage]) * (d + 1) * (_PAPER_TURNS if needs.paper else 1)
    turn = min(turn, max((evaluations - left * tests) / left, 1))
    members = move / families / turn
    if needs.counted:
        members = max(members, min(_BROKEN_MEMBERS / needs.rarest, 3 * members))
    members = np.clip(members * (2**left - 1) / left, _MEMBERS[0], _FRONT_MEMBERS) if needs.front else members
    size = np.clip((cost - move - needs.scenarios) / families / tests, _FIRST[1], MOST_IN_A_SAMPLE)
    wager = min(_WAGER[min(left - 1, 2)], _OPEN_WAGER if needs.open_ended else 1.0)
    return Round(left, cost, move, int(turn), int(np.clip(members, *_MEMBERS)), int(size), wager)
