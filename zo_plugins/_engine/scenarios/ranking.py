"""The ranking of all the scenarios by how near their limits they have come. It orders every check."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ..._backend import TINY, Floats, Indices, finite_or_zero, no_rows
from ..._problem.simulations import CaseSet, Digest, Simulation
from ..._storage import durable
from .inspection import OBJECTIVE, WATCHED, scores_of

_MEMORY = 0.5  # a spread falls by at most this factor at a time
_FLOOR = 0.02  # of a limit's size: one that is the same in all scenarios must not decide their order


@durable("ranking")
@dataclass
class Ranking:
    """The latest scores of the tightest scenarios, tightest first. The others are visited along one cycle."""

    scenarios: Indices = field(default_factory=no_rows)
    scores: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # a row of `scores_of` for each
    spreads: dict[str, Floats] = field(default_factory=dict)  # of each limit over the scenarios, by shape
    position: int = 0  # in the cycle
    shapes: list[str] = field(default_factory=list)
    kinds: Indices = field(default_factory=no_rows)  # for each of `scenarios`: its place in `shapes`, or -1

    def learn(self, digest: Digest) -> None:
        cases, kept = digest.cases, digest.kept
        self._measure_spreads(kept)
        fresh = [scores_of(each, cases, self.spreads, digest.f) for each in kept]
        scenarios = np.r_[[each.scenario for each in kept], digest.scored, self.scenarios].astype(np.int64)
        scores = np.array([*fresh, *digest.scores, *self.scores])
        latest = np.unique(scenarios, return_index=True)[1]
        order = latest[np.argsort(-scores[latest].max(axis=1), kind="stable")][: WATCHED + sum(cases.allowed)]
        self.shapes = [*dict.fromkeys([*self.shapes, *(each.shape for each in kept if not each.cause)])]
        kinds = dict(zip(self.scenarios.tolist(), self.kinds.tolist(), strict=True))
        kinds |= {each.scenario: self.shapes.index(each.shape) for each in kept if not each.cause}
        self.scenarios, self.scores = scenarios[order], scores[order]
        self.kinds = np.array([kinds.get(each, -1) for each in self.scenarios.tolist()], np.int64)
        self.position = max(self.position, cases.count if digest.complete else 0, digest.position)

    def _measure_spreads(self, kept: list[Simulation]) -> None:
        tables: dict[str, list[Floats]] = defaultdict(list)
        for each in (each for each in kept if not each.cause):
            tables[each.shape].append(each.values)
            tables[OBJECTIVE].append(each.f)
        spreads = dict(self.spreads)
        for shape, rows in tables.items():
            table = finite_or_zero(np.array(rows))
            new = table.std(axis=0) + _FLOOR * (shape != OBJECTIVE) * np.abs(table).mean(axis=0) + TINY**0.25
            old = spreads.get(shape, new)
            spreads[shape] = np.maximum(new, _MEMORY * old) if old.shape == new.shape else new
        self.spreads = spreads

    def shape_of(self, scenario: int) -> str | None:
        kinds = self.kinds[self.scenarios == scenario]
        return self.shapes[kinds[0]] if len(kinds) and kinds[0] >= 0 else None

    def has_seen_all(self, cases: CaseSet) -> bool:
        return self.position >= cases.count

    def worst(self, group: int, count: int, among: Indices) -> list[int]:
        """Return the scenarios `among` those that have the highest scores in that group."""
        order = self.scenarios[np.argsort(-self.scores[:, group], kind="stable")]
        return [*map(int, order[np.isin(order, among)][:count])]
