"""Whose turn it is: evaluations go to whichever way of proposing them has lately gained most."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ..._storage import disposable
from ..portfolio.exploration import is_tuning, model_searches
from .snapshot import FrontSnapshot

_MEMORY = 0.75  # the share of an arm's record that outlives one more of its turns
_FADING = 0.98  # of all gains, with each evaluation: the front gets ever harder to improve
_MOST_CREDIT = 3.0


class Arm(StrEnum):
    """A way of proposing points."""

    FILL = "fill"  # local steps into the gaps and beyond the ends
    DESCENT = "descent"  # probes, and local steps straight ahead
    SURROGATE = "surrogate"
    VARIATION = "variation"


_DESIGN = {Arm.DESCENT: 0.1, Arm.FILL: 0.25, Arm.SURROGATE: 0.07, Arm.VARIATION: 0.06}
_TUNING = {Arm.SURROGATE: 0.5, Arm.FILL: 0.05, Arm.VARIATION: 0.02, Arm.DESCENT: 0.02}


def least_shares(scene: FrontSnapshot, method: str) -> dict[Arm, float]:
    """The arms that take part, and the share of the evaluations that each gets whatever it gains."""
    context = scene.context
    if method == "surrogate":
        return {Arm.SURROGATE: 0.99}
    rows = scene.whole[-1].row_count if scene.whole else 0
    floors = _TUNING if is_tuning(context, rows, like_a_model=scene.rough) else _DESIGN
    if method != "auto" or "surrogate" not in model_searches(context):
        floors = {arm: floor for arm, floor in _DESIGN.items() if arm != Arm.SURROGATE}
    return {arm: floor for arm, floor in floors.items() if scene.front or arm != Arm.FILL}


@disposable
@dataclass
class Turns:
    """Each evaluation is shared out as credit, and charged to the arm that asked for it."""

    gains: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    credits: dict[str, float] = field(default_factory=dict)

    def order(self, floors: Mapping[Arm, float]) -> list[Arm]:
        """The arm that is owed most comes first; at the outset, the first of `floors`."""
        return sorted(floors, key=lambda arm: -self.credits.get(arm, 0.0))

    def begin(self, arm: Arm) -> None:
        self.gains[arm.value] = _MEMORY * self.gains.get(arm, 0.0)
        self.costs[arm.value] = _MEMORY * self.costs.get(arm, 0.0)

    def charge(self, arm: Arm, gain: float, floors: Mapping[Arm, float]) -> None:
        """`floors` has the share that each arm gets whatever it gains."""
        self.gains = {name: _FADING * value for name, value in self.gains.items()}
        self.gains[arm.value] = self.gains.get(arm, 0.0) + gain**0.5
        self.costs[arm.value] = self.costs.get(arm, 0.0) + 1
        if arm == Arm.DESCENT:  # what it has found is for the steps along the front to spread
            self.gains[Arm.FILL.value] = self.gains.get(Arm.FILL, 0.0) + gain**0.5
        rates = {each: (self.gains.get(each, 0.0) / (self.costs.get(each, 0.0) + 0.1)) ** 2 for each in floors}
        total, free = sum(rates.values()), 1 - sum(floors.values())
        for each, floor in floors.items():
            share = floor + free * rates[each] / total if total else floor / (1 - free)
            self.credits[each.value] = min(self.credits.get(each, 0.0) + share - (each == arm), _MOST_CREDIT)
