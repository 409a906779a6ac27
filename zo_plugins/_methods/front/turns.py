"""The bandit: evaluations go to whichever way of proposing points has lately improved the front most."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from ..._backend import Floats
from ..._kernels.pareto import additive_epsilon
from ..._problem.evaluation import Evaluation
from ..._storage import disposable
from ..common.search import REPAIR
from ..portfolio.exploration import is_tuning, model_searches
from .snapshot import FrontSnapshot

RESOLUTION = {2: 0.005, 3: 0.03, 4: 0.06}  # in normalized objectives, by their number: a few hundred points

_ADVANCE = 0.2  # a point that dominates an old one suggests that this fraction of the front can follow
_LARGEST = 0.3  # cap on a distance in normalized objectives
_MEMORY = 0.75  # fraction of an arm's record that is kept at each of its turns
_FADING = 0.98  # decay of all rewards per evaluation: the front gets ever harder to improve
_NARROWING = 0.98  # per iteration
_MOST_CREDIT = 3.0
_HOPE, _CELL = 0.15, 0.1  # the reward assumed for a variation while the front fills one cell of that side
_MANY_VARIABLES = 32  # from here on, a round of probes costs so much that the regression search pays


class Arm(StrEnum):
    """A way of proposing points."""

    FILL = "fill"  # local steps into the gaps and beyond the ends
    DESCENT = "descent"  # probes, and local steps straight ahead
    SURROGATE = "surrogate"
    REGRESSION = "regression"
    VARIATION = "variation"


_DESIGN = {Arm.DESCENT: 0.1, Arm.FILL: 0.25, Arm.SURROGATE: 0.07, Arm.REGRESSION: 0.15, Arm.VARIATION: 0.06}
_TUNING = {Arm.SURROGATE: 0.5, Arm.FILL: 0.05, Arm.VARIATION: 0.02, Arm.DESCENT: 0.02, Arm.REGRESSION: 0.15}


def least_shares(view: FrontSnapshot, method: str) -> dict[Arm, float]:
    """Return the arms that take part, and the least fraction of the evaluations that each gets."""
    context = view.context
    if method == "surrogate":
        return {Arm.SURROGATE: 0.99}
    count = view.complete[-1].row_count if view.complete else 0
    searches = model_searches(context) if method == "auto" else {}
    usable = {
        Arm.SURROGATE: "surrogate" in searches and context.oracle is None,
        Arm.REGRESSION: "regression" in searches and view.space.dimension >= _MANY_VARIABLES,
        Arm.FILL: bool(view.front),
    }
    floors = _TUNING if usable[Arm.SURROGATE] and is_tuning(context, count, like_a_model=view.inexact) else _DESIGN
    return {arm: floor for arm, floor in floors.items() if usable.get(arm, True)}


@disposable
@dataclass
class FrontProgress:
    """The front and the least violation, as they were before the latest results."""

    values: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    violation: float = np.inf
    quiet: int = 0  # successful evaluations since the last significant improvement
    usual: Floats | float = 0.0  # the points' distance from the front, which is slow to follow as they gather there
    hope: float = 0.0  # a front of a few clusters probably lacks pieces, which only a variation can find

    def reward(self, point: Evaluation, view: FrontSnapshot) -> float:
        """Estimate the hypervolume that `point` added or opened up; without a front, the decrease in violation."""
        if point.failed:
            return 0.0
        self.quiet += 1
        if not len(self.values):
            decrease = 1 - point.violation / self.violation if 0 < self.violation < np.inf else 0.0
            if point.violation < REPAIR * self.violation:
                self.violation, self.quiet = point.violation, 0
            return 0.01 * max(decrease, 0.0) ** 2
        if not (point.feasible and point.fully_checked):
            return 0.0
        k, span, units = len(point.objective_values), view.scaling.span, self._units(view)
        ahead, advance = _gains(self.values / span, point.objective_values / span)
        if max(ahead, 2 * advance) > (view.context.tol or RESOLUTION[k]):
            self.quiet = 0
        ahead, advance = _gains(self.values / units, point.objective_values / units)
        return float(ahead**k + _ADVANCE * advance * ahead ** ((k - 2) / 2))

    def note(self, view: FrontSnapshot) -> None:
        if view.front:
            self.values, self.usual = view.values, np.maximum(view.scaling.usual, _NARROWING * self.usual)
            cells = np.floor((view.values - view.scaling.ideal) / self._units(view) / _CELL)
            spread = np.sort(np.ptp(cells, axis=0))[-2] > 0  # a trade-off takes two objectives
            self.hope = _HOPE / (len(np.unique(cells, axis=0)) if spread else 1) ** 1.25

    def _units(self, view: FrontSnapshot) -> Floats:
        """Return sizes for the objectives. By its own ranges, a front that has shrunk to a point would seem to gain."""
        return np.maximum(view.scaling.span, self.usual)


def _gains(front: Floats, new: Floats) -> tuple[float, float]:
    """Return how far `new` lies outside the front, and by how much it beats one of the front's points."""
    ahead = float(np.clip(additive_epsilon(new[None], front)[0], 0.0, _LARGEST))
    # On a flat stretch, a point that is barely ahead may still fill a long gap.
    ahead = (ahead * min(float(np.abs(front - new).max(axis=1).min()), _LARGEST)) ** 0.5
    return ahead, float(np.clip((front - new).min(axis=1).max(), 0.0, _LARGEST))


@disposable
@dataclass
class Turns:
    """The arms' accounts. Each evaluation is shared out as credit, and charged to the arm that asked for it."""

    rewards: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    credits: dict[str, float] = field(default_factory=dict)

    def order(self, floors: Mapping[Arm, float]) -> list[Arm]:
        """Return the arms by decreasing credit; at the outset, in the order of `floors`."""
        return sorted(floors, key=lambda arm: -self.credits.get(arm, 0.0))

    def begin(self, arm: Arm) -> None:
        self.rewards[arm.value] = _MEMORY * self.rewards.get(arm, 0.0)
        self.costs[arm.value] = _MEMORY * self.costs.get(arm, 0.0)

    def charge(self, arm: Arm, reward: float, floors: Mapping[Arm, float], hope: float) -> None:
        """Record one evaluation for `arm`. `floors` has each arm's least fraction of the evaluations."""
        self.rewards = {name: _FADING * value for name, value in self.rewards.items()}
        self.rewards[arm.value] = self.rewards.get(arm, 0.0) + reward**0.5
        self.costs[arm.value] = self.costs.get(arm, 0.0) + 1
        if arm == Arm.DESCENT:  # steps into gaps can spread what a descent has found
            self.rewards[Arm.FILL.value] = self.rewards.get(Arm.FILL, 0.0) + reward**0.5
        rates = {each: (self.rewards.get(each, 0.0) / (self.costs.get(each, 0.0) + 0.1)) ** 2 for each in floors}
        rates = {each: rate + hope**2 * (each == Arm.VARIATION) for each, rate in rates.items()}
        total, free = sum(rates.values()), 1 - sum(floors.values())
        for each, floor in floors.items():
            share = floor + free * rates[each] / total if total else floor / (1 - free)
            self.credits[each.value] = min(self.credits.get(each, 0.0) + share - (each == arm), _MOST_CREDIT)
