"""The search as a function of the finished trials, in the order in which it is told them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Array, Floats
from zo_plugins._problem.constraints import ConstraintFamily, ConstraintLayout, families_of, join, with_indexed
from zo_plugins._problem.functions import IndexedConstraints, RowFunction, row_function
from zo_plugins._problem.known import Region
from zo_plugins._problem.problem import Problem
from zo_plugins._session import PRUNED, SavedRun, Session, Settings, Standing, Ticket, Told, TrialInfo
from zo_plugins._storage import durable

from ._constraints import VectorCache, has_set_constraints, trial_values
from ._known import Declared
from ._parameters import Parameters
from ._storage import read

_RETOLD = 128  # latest trials that a search on a changed space is told again, besides the best: what a model can use
_SOON = 8  # trials
# Trials in a row without any constraint, beyond two rounds of probes, that show that the user has removed them.
_TRIALS_WITHOUT_CONSTRAINTS = 10


@durable("commit")
@dataclass(frozen=True)
class Commit:
    """Trials that a worker told the search, on top of the commit of trial `parent`."""

    parent: int | None
    depth: int
    told: list[list[int]]  # [first, last + 1] of each run of trial numbers
    snapshot: bool  # whether the same trial holds the state after this commit
    revision: int  # of the worker's method: no other can replay this commit
    fingerprint: int | None  # of the trials that were told; format 1 has none
    running: list[int]  # the latest trials that had a point and no result

    @property
    def numbers(self) -> list[int]:
        return [number for first, stop in self.told for number in range(first, stop)]


@durable("claim")
@dataclass(frozen=True)
class Claim:
    """The point that a trial was given."""

    ticket: Ticket
    epoch: int
    commit: Commit | None = None


@durable("study state")
@dataclass
class StudyState:
    """What a snapshot holds: the run, and which trials have gone into it."""

    settings: Settings
    indexed: int
    parameters: Parameters = field(default_factory=lambda: Parameters({}, []))
    families: list[ConstraintFamily] = field(default_factory=list)
    run: SavedRun | None = None  # only while it is stored: a `StudySearch` holds it as a session
    epoch: int = 0  # counts the changes of space or constraints, each of which starts a new run
    frontier: int = 0  # every trial below this has been told, but for the unfinished
    unfinished: list[int] = field(default_factory=list)
    recent: list[int] = field(default_factory=list)
    trials_without_constraints: int = 0  # in a row
    since_snapshot: int = 0  # trials
    known: int = 0  # the number of known constraints

    def is_same_run(self, other: "StudyState") -> bool:
        """Whether a trial makes the same evaluation in both."""
        return (self.epoch, self.parameters, self.families) == (other.epoch, other.parameters, other.families)


class StudySearch:
    """Tells trials to a session, and starts a new session when the parameters or the constraints change."""

    def __init__(
        self,
        state: StudyState,
        trial_at: Callable[[int], FrozenTrial],
        vectors: VectorCache,
        sign: float | Floats,
        indexed: IndexedConstraints | None,
        declared: Declared,
        earlier: "StudySearch | None",
    ) -> None:
        """`sign` is -1 for each objective that is maximized. `earlier` is the search that this one replaces."""
        self.state = replace(state, run=None)
        self._trial_at, self._vectors, self._sign, self._indexed = trial_at, vectors, sign, indexed
        self._declared = declared
        same_run = earlier.session if earlier is not None and earlier.state.is_same_run(state) else None
        self.session: Session | None = None if state.run is None else self._restore(state.run, same_run)

    def saved(self, *, outlined: bool = False) -> StudyState:
        return replace(self.state, run=None if self.session is None else self.session.saved(outlined=outlined))

    def tell(self, trial: FrozenTrial) -> None:
        state = self.state
        state.unfinished = [n for n in [*state.unfinished, *range(state.frontier, trial.number)] if n != trial.number]
        state.frontier, state.since_snapshot = max(state.frontier, trial.number + 1), state.since_snapshot + 1
        parts = self._constraint_values(trial)
        if parts is not None:
            missing = state.families and not has_set_constraints(trial, parts)
            state.trials_without_constraints = state.trials_without_constraints + 1 if missing else 0
        # Indexed and known constraints need parameters for any point, so there no range can float.
        parameters = state.parameters.including(
            trial.distributions, self._varying(trial), widen=bool(state.indexed or state.known)
        )
        families = state.families if parts is None else self._families_with(parts)
        if not parameters.described:
            return
        same_constraints, leader = families == state.families, None
        if not same_constraints or parameters is not state.parameters:
            leader = self._renew(parameters, families, same_constraints=same_constraints)
        state.families, changes = families, self._changes
        self._tell_session(trial, parts)
        if self._changes != changes:
            state.recent = []
        state.recent = [*state.recent[1 - _RETOLD :], trial.number]
        if not same_constraints and leader is not None and self.session is not None:
            # Look at the old best point first, under the new constraints.
            self.session.keep_to_start_unless(np.ravel(signed(leader.values or [0.0], self._sign))[0])

    def restart(self, settings: Settings, indexed: int) -> None:
        """Go on from the best trial with another method, other options, other constraints or a declared space."""
        state, declared = self.state, self._declared
        same_constraints = (indexed, declared.count) == (state.indexed, state.known)
        families = state.families if declared.count == state.known else []
        state.settings, state.indexed, state.known = settings, indexed, declared.count
        if (parameters := state.parameters.including(declared.distributions)).described:
            self._renew(parameters, families, same_constraints=same_constraints)

    def warm_start(self, standing: Standing | None) -> None:
        """Go on from where another revision of the method stood; without a standing, as of the snapshot."""
        if self.session is not None:
            run = (standing or self.session.standing()).applied_to(self.session.saved())
            self.session = self._restore(replace(run, report_is_stale=standing is None))

    def ticket(self, trial: FrozenTrial) -> Ticket | None:
        claim: Claim | None = read(trial.system_attrs, trial.number, "claim", self._vectors.backend)
        return claim.ticket if claim is not None and claim.epoch == self.state.epoch else None

    @property
    def _changes(self) -> int:
        return 0 if self.session is None else self.session.counts.changes

    def _varying(self, trial: FrozenTrial) -> list[str]:
        """The ranges that change for the second time in a few trials, or change back: the user has not edited those."""
        known = self.state.parameters.distributions
        changed = [
            name
            for name in self.state.parameters.changed(trial.distributions)
            if name in known and name not in self.state.parameters.floating
        ]
        earlier = [self._trial_at(number).distributions for number in self.state.recent] if changed else []
        return [
            name
            for name in changed
            if any(seen.get(name) == trial.distributions[name] for seen in earlier)
            or any(seen.get(name, known[name]) != known[name] for seen in earlier[-_SOON:])
        ]

    def _constraint_values(self, trial: FrozenTrial) -> Mapping[str, Array] | None:
        return trial_values(trial, self._vectors) if trial.state == TrialState.COMPLETE else None

    def _families_with(self, parts: Mapping[str, Array]) -> list[ConstraintFamily]:
        """The study's constraints after a trial with these. A name that a trial leaves out counts as satisfied."""
        state = self.state
        if state.trials_without_constraints > _TRIALS_WITHOUT_CONSTRAINTS + 2 * len(state.parameters.described):
            return []
        if families_of(parts) == state.families:
            return families_of(parts)  # the same objects compare faster next time
        known = {family.name: family for family in state.families}
        new = {f.name: f for f in families_of(parts) if f.name not in known or known[f.name].size != f.size}
        return list((known | new).values()) if new else state.families

    def _renew(
        self, parameters: Parameters, families: list[ConstraintFamily], *, same_constraints: bool
    ) -> FrozenTrial | None:
        """Start a new session at the best trial, and return that. Old results need the same constraints."""
        state, start, leader, earlier = self.state, parameters.space.middle(), None, self.session
        same_names = parameters.described.keys() == state.parameters.described.keys()
        same_names &= parameters.floating == state.parameters.floating
        if self.session is not None:
            best = self.session.leader
            leader = None if best is None else self._trial_at(best.source_id)
            params = leader.params if leader else state.parameters.params(self.session.problem.start)
            start = parameters.locate(params, (leader or state.parameters).distributions, start)[0]
        front = [] if earlier is None else [point.source_id for point in earlier.front.members]
        retold = sorted({*state.recent, *front, *([leader.number] if leader else [])}) if same_constraints else []
        state.parameters, state.families, state.epoch, state.recent = parameters, families, state.epoch + 1, retold
        self._begin(start)
        if earlier is not None and self.session is not None:
            self.session.take_over_from(earlier, same_variables=same_names, same_function=same_constraints)
        for trial in map(self._trial_at, retold):
            self._tell_session(trial, self._constraint_values(trial))
        return leader

    def _begin(self, start: Floats) -> None:
        state, known = self.state, {} if self.region is None else self.region.layout.by_name
        # A trial does not store which side of a SciPy constraint a row is.
        families = [
            known[f.name][0] if f.name in known and known[f.name][0].rows == f.rows else f for f in state.families
        ]
        families = with_indexed(families, state.indexed)
        problem = Problem(state.parameters.space, start, state.indexed, multiobjective=np.ndim(self._sign) > 0)
        layout = ConstraintLayout(families)
        self.session = Session.begin(
            problem, state.settings, self._vectors.backend, rows=self._rows(), known=self.region, layout=layout
        )

    def _restore(self, run: SavedRun, earlier: Session | None = None) -> Session:
        def reread(number: int) -> Told | None:
            trial = self._trial_at(number)
            return self._result_of(trial, self._constraint_values(trial), run.problem.start)

        return Session.restore(run, self._vectors.backend, self._rows(), self.region, reread, earlier)

    @property
    def region(self) -> Region | None:
        return self._declared.region(self.state.parameters) if self._declared.count == self.state.known else None

    def _rows(self) -> RowFunction | None:
        if self._indexed is None:
            return None
        return row_function(self._indexed, self._params, self._vectors.backend)

    def _params(self, x: Floats) -> dict[str, Any]:
        parameters = self.state.parameters
        actual: dict[str, Any] = {}
        for number in reversed(self.state.recent if parameters.floating else ()):
            actual = self._trial_at(number).distributions | actual
            if actual.keys() >= set(parameters.floating):
                break
        return parameters.params(x, actual)

    def _tell_session(self, trial: FrozenTrial, parts: Mapping[str, Array] | None) -> None:
        session = self.session
        if session is None:
            return
        if (told := self._result_of(trial, parts, session.problem.start)) is not None:
            session.tell(told)
        elif session.counts.nfev == 0:
            x, _, inside = self.state.parameters.locate(trial.params, trial.distributions, session.problem.start)
            if not inside:
                self._begin(x)  # its value says nothing about any allowed point, but it shows where to start

    def _result_of(self, trial: FrozenTrial, parts: Mapping[str, Array] | None, start: Floats) -> Told | None:
        """The trial as an evaluation. None for one that was not asked for, and says nothing of any allowed point."""
        state, backend, ticket = self.state, self._vectors.backend, self.ticket(trial)
        default = start if ticket is None else ticket.x
        x, inactive, inside = state.parameters.locate(trial.params, trial.distributions, default)
        cell = state.parameters.cell(trial.params, trial.distributions, x) if inside else None
        check: TrialInfo = read(trial.system_attrs, trial.number, "check", backend) or TrialInfo()
        unset = parts is not None and state.families and not has_set_constraints(trial, parts)
        if parts is None or unset or trial.values is None or not inside:
            if ticket is None and not (parts is None and inside and trial.params):
                return None
            info = TrialInfo(trial.number, x if inside else None)
            if trial.state == TrialState.PRUNED:
                estimate = np.nan if check.estimate is None else check.estimate
                info = replace(info, inactive=inactive, cell=cell, estimate=estimate)
            return Told(ticket or Ticket.unasked(x), info=info, cause=_cause(trial, inside))
        info = replace(check, source_id=trial.number, actual=x, inactive=inactive, cell=cell)
        rows = join(parts, ConstraintLayout(state.families), backend)
        return Told(ticket or Ticket.unasked(x), signed(trial.values, self._sign), rows, info)


def signed(values: Sequence[float], sign: float | Floats) -> float | Floats:
    """A trial's values as the search minimizes them."""
    return sign * np.array(values, float) if isinstance(sign, np.ndarray) else sign * values[0]


def _cause(trial: FrozenTrial, inside: bool) -> str:
    """Why a trial is no evaluation. Optuna keeps no record of an exception."""
    if trial.state == TrialState.PRUNED:
        return PRUNED
    if trial.state != TrialState.COMPLETE:
        return "the trial raised an exception, returned NaN or died, as Optuna's log says"
    return "the trial set no constraints" if inside else "a parameter was out of its range"
