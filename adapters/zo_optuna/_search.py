"""The search as a function of the finished trials, in the order in which it is told them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Array, Floats
from zo_plugins._engine import Engine, EngineState, Observation, Settings, unasked
from zo_plugins._functions import IndexedConstraints
from zo_plugins._inspector import row_function
from zo_plugins._layout import UNNAMED, Block, Layout, blocks_of, join
from zo_plugins._plain import stored
from zo_plugins._round import Ticket

from ._constraints import Mailbox, trial_values
from ._parameters import Parameters
from ._storage import StudyStore, read

_RETOLD = 48  # latest trials that a search on a changed space is told again, besides the best
_BARE_TRIALS = 10  # trials in a row without any constraint, beyond two for each variable: the user has removed them


@stored
@dataclass(frozen=True)
class Commit:
    """Trials that a worker told the search, on top of the commit of trial `parent`."""

    parent: int | None
    depth: int
    told: list[list[int]]  # [first, last + 1] of each run of trial numbers
    snapshot: bool  # whether the same trial holds the state after this commit


@stored
@dataclass(frozen=True)
class Claim:
    """The point that a trial was given."""

    ticket: Ticket
    epoch: int
    commit: Commit | None = None


@stored
@dataclass
class SearchState:
    settings: Settings
    indexed: int
    parameters: Parameters = field(default_factory=lambda: Parameters({}, {}))
    blocks: list[Block] = field(default_factory=list)
    engine: EngineState | None = None
    epoch: int = 0  # counts the changes of space or constraints, each of which starts a new engine
    frontier: int = 0  # every trial below this has been told, but for the holes
    holes: list[int] = field(default_factory=list)
    recent: list[int] = field(default_factory=list)
    bare: int = 0
    untold: int = 0  # trials since the last snapshot


class Search:
    def __init__(
        self, state: SearchState, store: StudyStore, mailbox: Mailbox, sign: float, indexed: IndexedConstraints | None
    ) -> None:
        self.state, self._store, self._mailbox, self._sign, self._indexed = state, store, mailbox, sign, indexed
        self.engine = None if state.engine is None else self._engine(state.engine)

    def saved(self) -> SearchState:
        return replace(self.state, engine=None if self.engine is None else self.engine.saved())

    def tell(self, trial: FrozenTrial) -> None:
        state = self.state
        state.holes = [n for n in [*state.holes, *range(state.frontier, trial.number)] if n != trial.number]
        state.frontier, state.untold = max(state.frontier, trial.number + 1), state.untold + 1
        parts = trial_values(trial, self._mailbox) if trial.state == TrialState.COMPLETE else None
        parameters = state.parameters.including(trial.distributions)
        blocks = state.blocks if parts is None else self._blocks_after(parts)
        if not parameters.described:
            return
        relaid = blocks is not state.blocks
        leader = self._renew(parameters, blocks) if relaid or parameters is not state.parameters else None
        self._tell_engine(trial, parts)
        state.recent = [*state.recent[1 - _RETOLD :], trial.number]
        if relaid and leader is not None and self.engine is not None:
            record = self.engine.state.record
            if record is not None and (record.worst > 0 or record.f > self._sign * (leader.value or 0.0)):
                self.engine.state.record = None  # look at the old best point first, under the new constraints

    def restart(self, settings: Settings, indexed: int) -> None:
        """Go on from the best trial with another method, other options or other indexed constraints."""
        state = self.state
        same_rows, state.settings, state.indexed = indexed == state.indexed, settings, indexed
        if self.engine is not None:
            self._renew(state.parameters, state.blocks if same_rows else list(state.blocks))

    def _blocks_after(self, parts: dict[str, Array]) -> list[Block]:
        """The same list if these constraints fit it. A name that a trial leaves out counts as satisfied."""
        state = self.state
        state.bare = 0 if parts or not state.blocks else state.bare + 1
        if state.bare > _BARE_TRIALS + 2 * len(state.parameters.described):
            return []
        known = {block.name: block for block in state.blocks}
        new = {b.name: b for b in blocks_of(parts) if b.name not in known or known[b.name].size != b.size}
        return list((known | new).values()) if new else state.blocks

    def _renew(self, parameters: Parameters, blocks: list[Block]) -> FrozenTrial | None:
        """Start a new engine at the best trial, and return that. Old results need the same constraints."""
        state, ledger = self.state, self.engine.ledger if self.engine else None
        best = ledger and (ledger.best or ledger.guess)
        leader = self._store.trial(best.tag) if best else None
        start = parameters.space.middle()
        if self.engine is not None:
            params = leader.params if leader else state.parameters.params(self.engine.state.start)
            start = parameters.locate(params, start)[0]
        retold = sorted({*state.recent, *([leader.number] if leader else [])}) if blocks is state.blocks else []
        state.parameters, state.blocks, state.epoch, state.recent = parameters, blocks, state.epoch + 1, retold
        self._begin(start)
        for trial in filter(None, map(self._store.trial, retold)):
            if trial.state == TrialState.COMPLETE:
                self._tell_engine(trial, trial_values(trial, self._mailbox))
        return leader

    def _begin(self, start: Floats) -> None:
        state = self.state
        fresh = EngineState.begin(state.parameters.space, start, state.settings, indexed=state.indexed)
        name = "indexed" if state.blocks else UNNAMED
        fresh.layout = Layout(state.blocks + [Block(name, [state.indexed], indexed=True)] * bool(state.indexed))
        self.engine = self._engine(fresh)

    def _engine(self, state: EngineState) -> Engine:
        backend, params = self._mailbox.backend, self.state.parameters.params
        return Engine(state, backend, row_function(self._indexed, params, backend) if self._indexed else None)

    def ticket(self, trial: FrozenTrial) -> Ticket | None:
        claim: Claim | None = read(trial.system_attrs, trial.number, "claim", self._mailbox.backend)
        return claim.ticket if claim is not None and claim.epoch == self.state.epoch else None

    def _tell_engine(self, trial: FrozenTrial, parts: dict[str, Array] | None) -> None:
        state, engine, ticket = self.state, self.engine, self.ticket(trial)
        if engine is None or engine.state.layout is None:
            return
        x, inactive, inside = state.parameters.locate(trial.params, engine.state.start if ticket is None else ticket.x)
        if parts is None or (state.blocks and not parts) or trial.value is None or not inside:
            if ticket is not None:
                engine.tell(ticket, np.nan, None)
            elif not inside and engine.ledger.nfev == 0:
                self._begin(x)  # its value says nothing about any allowed point, but it shows where to start
            return
        check: Any = read(trial.system_attrs, trial.number, "check", engine.backend) or Observation()
        seen = replace(check, tag=trial.number, actual=x, inactive=inactive)
        rows = join(parts, engine.state.layout, engine.backend)
        engine.tell(ticket or unasked(x), self._sign * trial.value, rows, seen)
