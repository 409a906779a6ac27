"""The members of one `Scenarios`: the few that are simulated at every point, and whose limits the search sees."""

from dataclasses import dataclass, field

import numpy as np

from ..._backend import Floats, Indices
from ..._problem.simulations import CaseSet, Digest, Name, Simulation, layout_of
from ..._storage import durable
from .inspection import Inspection
from .ranking import Ranking

_SLOTS, _ROOM = (2, 16), 2**15  # the first slots: per variable, plus a constant; and their most limits
_SHARE, _SPARE = 8, 4  # such a search has up to one in eight, and up to d / 2 + 4
NEVER = -1  # in place of the time when a member last mattered


@durable("slot")
@dataclass
class Slot:
    """A scenario's place among the search's constraints. It keeps the place when it leaves, with values of -inf."""

    name: Name
    shape: str
    first: int
    ranked: bool  # whether its limits are followed by a constraint that its objective is not the worst: see `anchoring`
    joined: int = 0  # the first `source_id` since which every point has had it, while it is a member
    returns: int = 0  # each doubles the patience with it, so that the members cannot cycle
    donor: int | None = None  # a similar scenario: its values plus `offset` stand in at older points
    offset: Floats | None = None

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + layout_of(self.shape).dense_rows)

    @property
    def end(self) -> int:
        return int(self.rows.stop) + self.ranked


@durable("members")
@dataclass
class Members:
    """Which scenarios are members, and which are *excused*: left broken, as `may_fail` allows."""

    cases: CaseSet
    needed: dict[int, int]  # the members, each with the number of evaluations when it last mattered
    excused: list[list[int]]  # for each group of limits
    slots: dict[int, Slot] = field(default_factory=dict)
    width: int = 0  # constraints that are set aside for the slots
    ranking: Ranking = field(default_factory=Ranking)
    anchor: int | None = None  # see `anchoring`
    anchored: bool = False
    credit: float = 0.0  # simulations that may be spent on other scenarios
    # Changes that wait for the end of an iteration.
    joining: list[Simulation] = field(default_factory=list)
    donors: list[Simulation] = field(default_factory=list)  # the members, at the same point
    excusing: list[list[int]] | None = None
    exchanges: int = 0  # how often the excused have changed
    # Once an integer program has chosen the excused: each choice, and the objective that it led to.
    choices: list[list[list[int]]] = field(default_factory=list)
    outcomes: list[float] = field(default_factory=list)
    surveying: bool = False

    @classmethod
    def of(cls, cases: CaseSet) -> "Members":
        return cls(cases, {0: 0}, [[] for _ in cases.allowed])

    @property
    def used(self) -> int:
        return max((slot.end for slot in self.slots.values()), default=0)

    @property
    def has_changes(self) -> bool:
        return bool(self.joining) or self.excusing is not None or self.used > self.width

    @property
    def cost(self) -> int:
        """The simulations at each point."""
        return self.cases.count if self.cases.objective == "mean" else len(self.needed)

    def least(self, dimension: int, *, wide: bool) -> int:
        """Return the fewest members. A search with `wide` steps needs spare ones, as any of them may bind next."""
        return min(-(-self.cases.count // _SHARE), dimension // 2 + _SPARE) if wide else 1

    def inspection(self, retries: int) -> Inspection:
        return Inspection(self.cases, self.ranking.spreads, list(self.needed), retries=retries)

    def other_shape(self, each: Simulation) -> str | None:
        """Return that scenario's earlier shape, if it is remembered and differs."""
        slot = self.slots.get(each.scenario)
        known = self.ranking.shape_of(each.scenario) if slot is None else slot.shape
        return None if each.cause or known == each.shape else known

    # The limits that the search sees

    def enforced(self, each: Simulation, excused: list[list[int]] | None = None) -> Floats:
        """Return its values, with -inf for those that are excused."""
        groups = [group for group, scenarios in enumerate(excused or self.excused) if each.scenario in scenarios]
        return np.where(np.isin(self.cases.groups(each.shape), groups), -np.inf, each.values) if groups else each.values

    def level(self, digest: Digest | None) -> float | None:
        """Return the anchor's objective at a point, if the search is to minimize that."""
        each = digest.by_scenario.get(self.anchor) if digest and self.anchored and self.anchor is not None else None
        return float(each.f[0]) if each is not None and len(each.f) == 1 else None

    def rows(self, digest: Digest | None) -> tuple[Floats, float]:
        """Return a point's values in the slots, and the largest of those that were really simulated."""
        rows, largest, kept = (
            np.full(max(self.width, self.used), -np.inf),
            -np.inf,
            digest.by_scenario if digest else {},
        )
        level = self.level(digest)
        for scenario in self.needed:
            each, slot = kept.get(scenario), self.slots.get(scenario)
            if each is not None and each.cause:
                largest = largest if all(scenario in group for group in self.excused) else np.inf
            elif each is not None and slot is not None and each.shape == slot.shape:
                rows[slot.rows] = self.enforced(each)
                if slot.ranked and level is not None and scenario != self.anchor:
                    rows[slot.rows.stop] = each.f[0] - level
                largest = max(largest, float(rows[slot.first : slot.end].max(initial=-np.inf)))
            elif digest is not None and slot is not None and (guess := self._guess(slot, kept)) is not None:
                rows[slot.rows] = np.minimum(guess, max(digest.largest, 0.0)) if digest.complete else guess
        return rows[: self.width], largest

    def _guess(self, slot: Slot, kept: dict[int, Simulation]) -> Floats | None:
        """Follow the donors, each of which became a member earlier, to one that was simulated."""
        offset: Floats | float = 0.0
        for _ in self.slots:
            if slot.donor is None or slot.offset is None:
                break
            offset, donor = offset + slot.offset, kept.get(slot.donor)
            if donor is not None and donor.shape == slot.shape:
                return donor.values + offset
            if (earlier := self.slots.get(slot.donor)) is None:
                break
            slot = earlier
        return None

    def covers(self, digest: Digest | None, source_id: int) -> bool:
        """Whether a point has all the members, and all that have been members since it was evaluated."""
        if digest is None or digest.complete:
            return digest is not None
        later = (scenario for scenario, slot in self.slots.items() if slot.joined > source_id)
        return all(scenario in digest.by_scenario for scenario in (*self.needed, *later))

    def would_repeat(self, digest: Digest) -> bool:
        """Whether the members alone would give a search the values that it gets from this digest."""
        own = [digest.by_scenario.get(scenario) for scenario in self.needed]
        if not all(own) or not len(digest.f) or self.cases.objective != "worst":
            return all(own)
        return bool(np.any([each.f >= digest.f for each in own if each and len(each.f)], axis=0).all())

    def scenarios_at(self, rows: Indices) -> list[int]:
        return [s for s, slot in self.slots.items() if ((slot.first <= rows) & (rows < slot.end)).any()]

    # Changes

    def need_the_worst(self, digest: Digest, nfev: int) -> None:
        for each in digest.kept if len(digest.f) and self.cases.objective == "worst" else ():
            if each.scenario in self.needed and len(each.f) and (each.f >= digest.f).any():
                self.needed[each.scenario] = max(self.needed[each.scenario], nfev)

    def place(self, each: Simulation) -> Slot:
        if each.scenario not in self.slots:
            self.slots[each.scenario] = Slot(
                each.name, each.shape, self.used, len(each.f) == 1 and self.cases.objective == "worst"
            )
        return self.slots[each.scenario]

    def apply_changes(self, nfev: int, source_id: int) -> None:
        for each in (each for each in self.joining if each.scenario not in self.needed):
            self.needed[each.scenario], known = nfev, each.scenario in self.slots
            if not each.cause:
                slot = self.place(each)
                slot.joined, slot.returns = source_id, slot.returns + known
                slot.donor, slot.offset = self._donor_of(each)
        self.needed = {scenario: when for scenario, when in self.needed.items() if when != NEVER or not self.joining}
        self.anchored &= self.anchor in self.needed
        self.exchanges += self.excusing not in (None, self.excused)
        self.excused = self.excusing or self.excused
        self.joining, self.donors, self.excusing = [], [], None

    def _donor_of(self, each: Simulation) -> tuple[int | None, Floats | None]:
        with np.errstate(invalid="ignore"):
            offsets = {d.scenario: each.values - d.values for d in self.donors if d.shape == each.shape}
        offsets = {donor: np.nan_to_num(offset, posinf=0.0, neginf=0.0) for donor, offset in offsets.items()}
        spreads = self.ranking.spreads.get(each.shape, 1.0)
        donor = min(offsets, key=lambda donor: np.abs(offsets[donor] / spreads).sum(), default=None)
        return donor, None if donor is None else offsets[donor]

    def dismiss_idle(self, nfev: int, dimension: int, *, wide: bool) -> bool:
        """Let the members go that have not mattered for a round of probes, beyond the `least`. Say if any went."""
        latest = sorted(self.needed, key=self.needed.__getitem__)[-self.least(dimension, wide=wide) :]
        idle = [
            scenario
            for scenario, slot in self.slots.items()
            if scenario not in (*latest, self.anchor)
            and nfev - self.needed.get(scenario, nfev) > (dimension + 2) * 2**slot.returns
        ]
        for scenario in idle:
            del self.needed[scenario]
        return bool(idle)

    def make_room(self, dimension: int) -> None:
        """Keep only the members' slots, and leave room for more. This renumbers the constraints."""
        slots, self.slots = self.slots, {}
        for scenario, slot in slots.items():
            if scenario in self.needed:
                slot.first, self.slots[scenario] = self.used, slot
        size = max((slot.end - slot.first for slot in slots.values()), default=0)
        wanted = max(min(size * (_SLOTS[0] * dimension + _SLOTS[1]), _ROOM), 2 * self.width, 3 * self.used)
        self.width = max(min(wanted, size * self.cases.count, max(_ROOM, 4 * self.used)), self.used)
