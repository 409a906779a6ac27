"""Builds the search from a study's finished trials. The same trials in the same order give the same search."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Backend, Floats
from zo_plugins._problem.constraints import (
    UNNAMED,
    ConstraintFamily,
    ConstraintLayout,
    families_of,
    join,
    named_arrays,
    omission,
    with_indexed,
)
from zo_plugins._problem.functions import IndexedConstraints, row_function
from zo_plugins._problem.known import Region
from zo_plugins._problem.problem import Problem
from zo_plugins._problem.simulations import CaseSet, Simulations
from zo_plugins._session import (
    CHECK,
    PRUNED,
    ProgressRecord,
    SavedRun,
    Session,
    Settings,
    Ticket,
    TrialInfo,
    TrialResult,
    has_other_shapes,
)
from zo_plugins._storage import durable

from ._constraints import HOST, TrialConstraints, constraints_of, largest_of
from ._curves import FORECAST
from ._known import Declared
from ._long_vectors import WholeVectors
from ._parameters import Parameters
from ._storage import read

logger = logging.getLogger("zo_plugins")

_RECENT, _SOON = 128, 8  # trials searched for a range's earlier value, and for a second change of it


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
    private: bool = False  # whether the worker has seen values that are not stored, so that no other can replay it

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
    epoch: int = 0  # counts the changes of space or constraints. A claim holds only within its own.
    frontier: int = 0  # every trial below this has been told, except those in `unfinished`
    unfinished: list[int] = field(default_factory=list)
    recent: list[int] = field(default_factory=list)
    since_snapshot: int = 0  # trials
    known: int = 0  # the number of known constraints
    # By name, the first trial that had it. After `mark_changed`, a family that is not here is only expected.
    first_seen: dict[str, int] = field(default_factory=dict)
    only_listed: bool = False  # whether the one family has come only from another sampler's `constraints_func`
    marked: int = 0  # the first trial after the last `mark_changed` that has been applied
    scenarios: list[CaseSet] = field(default_factory=list)
    scenarios_at: int = 0  # the last trial that ran them; before `marked`, they are only expected

    def is_same_run(self, other: "StudyState") -> bool:
        """Whether both states convert any trial to the same evaluation."""
        return (self.epoch, self.parameters, self.families) == (other.epoch, other.parameters, other.families)


@dataclass(frozen=True)
class Functions:
    """The parts of a sampler that cannot be stored in the study."""

    backend: Backend
    sign: float | Floats  # -1 for each objective that is maximized
    indexed: IndexedConstraints | None
    declared: Declared
    constraints_func: Callable[[FrozenTrial], Any] | None
    # By trial number: what `constraints_func` has returned for the trials of other samplers.
    returned: dict[int, Mapping[str, Floats] | None] = field(default_factory=dict)
    whole: WholeVectors = field(default_factory=WholeVectors)


class StudySearch:
    """Tells trials to a session, and starts a new session when the parameters or the constraints change."""

    def __init__(
        self,
        state: StudyState,
        trial_at: Callable[[int], FrozenTrial],
        functions: Functions,
        earlier: "StudySearch | None",
    ) -> None:
        """Load `state`, reusing the evaluations held by the `earlier` search that this one replaces."""
        self.state = replace(state, run=None)
        self._trial_at, self._functions, self._declared = trial_at, functions, functions.declared
        same_run = earlier.session if earlier is not None and earlier.state.is_same_run(state) else None
        self.session: Session | None = None
        self._layout, self._start = ConstraintLayout([]), np.zeros(0)  # the session's, also while it is being built
        if state.run is not None:
            self.session = self._restore(state.run, same_run)
            if not np.array_equal(state.run.problem.space.factor, state.parameters.space.factor):
                self._renew(state.parameters, state.families)  # format 2 scaled enormous ranges too

    def saved(self, *, outlined: bool = False) -> StudyState:
        return replace(self.state, run=None if self.session is None else self.session.saved(outlined=outlined))

    def without_vectors(self) -> StudyState:
        """Return the state to save, without the method's state or any constraint vector."""
        if self.session is None:
            return self.saved()
        run = self.session.progress().compact().applied_to(self.session.saved(outlined=True))
        return replace(self.state, run=replace(run, archive=run.archive.summarized()))

    def tell(self, trial: FrozenTrial) -> None:
        state, found = self.state, self._constraints_of(trial)
        # Indexed and known constraints need parameters for any point, so ranges widen instead of floating.
        parameters = state.parameters.including(
            trial.distributions, self._varying(trial), widen=bool(state.indexed or state.known)
        )
        families, scenarios, leader = state.families, state.scenarios, None
        if found is not None and trial.number >= self.since:
            families, ran = self._families_with(found, trial.number), [each.cases for each in found.simulations.digests]
            state.scenarios = ran + self.required_scenarios[len(ran) :]
            state.scenarios_at = max(state.scenarios_at, trial.number)
        reshaped = bool(
            found and self.session and trial.number >= self.since and has_other_shapes(self.session, found.simulations)
        )
        changed = reshaped or families != state.families or scenarios != state.scenarios
        if parameters.described and (parameters is not state.parameters or changed):
            sizes, other_names = {f.name: f.rows for f in state.families}, families != state.families
            resized = any(sizes.get(family.name, family.rows) != family.rows for family in families)
            resized |= reshaped or any(old != new for old, new in zip(scenarios, state.scenarios, strict=False))
            leader = self._renew(parameters, families, since=trial.number if resized else None)
            leader = leader if other_names else None
        state.families = families
        state.unfinished = [n for n in [*state.unfinished, *range(state.frontier, trial.number)] if n != trial.number]
        state.frontier, state.since_snapshot = max(state.frontier, trial.number + 1), state.since_snapshot + 1
        if self.session is None:
            return
        state.recent = [*state.recent[1 - _RECENT :], trial.number]
        if (told := self._result_of(trial, found)) is not None:
            self.session.tell(told)
        elif self.session.archive.counts.nfev == 0:
            x, _, inside = state.parameters.locate(trial.params, trial.distributions, self._start)
            if not inside:  # its value is useless, but it shows where to start
                self._renew(state.parameters, state.families, start=x)
        if leader is not None:  # look at the old best point first, under the new constraints
            self.session.keep_to_start_unless(np.ravel(signed(leader.values or [0.0], self._functions.sign))[0])

    def restart(self, settings: Settings, indexed: int) -> None:
        """Restart from the best trial with another method, other options, other constraints or a declared space."""
        state, declared = self.state, self._declared
        since = None if indexed == state.indexed else state.frontier
        names = {family.name for family in declared.families}
        families = [f for f in state.families if not (f.known or f.name in names)] + declared.families
        state.settings, state.indexed, state.known = settings, indexed, declared.count
        state.first_seen = {name: number for name, number in state.first_seen.items() if name not in names}
        if (parameters := state.parameters.including(declared.distributions)).described:
            self._renew(parameters, families, since=since)

    def mark_changed(self, number: int) -> None:
        """Stop counting the trials below `number`. The next trial shows which constraints there now are."""
        self.state.marked, self.state.first_seen, self.state.only_listed = number, {}, False
        if self.session is not None:
            self.session.open_epoch(self.since)

    @property
    def since(self) -> int:
        """The first trial that counts."""
        return max([self.state.marked, *(self.session.archive.epochs if self.session else ())])

    def warm_start(self, progress: ProgressRecord | None) -> None:
        """Replace the method's state with a warm start from `progress`, or by default from the snapshot."""
        if self.session is not None:
            run = (progress or self.session.progress()).applied_to(self.session.saved())
            self.session = self._restore(run)

    def ticket(self, trial: FrozenTrial) -> Ticket | None:
        claim = self._claim(trial)
        return claim.ticket if claim is not None and claim.epoch == self.state.epoch else None

    def _claim(self, trial: FrozenTrial) -> Claim | None:
        claim: Claim | None = read(trial, "claim", self._functions.backend)
        return claim

    def required(self, found: TrialConstraints) -> set[str]:
        """Return the constraint names that a trial must have to count as feasible."""
        replaced = self.state.only_listed and found.is_set and not found.listed
        return self.state.first_seen.keys() - ({UNNAMED} if replaced else set())

    @property
    def required_scenarios(self) -> list[CaseSet]:
        return self.state.scenarios if self.state.scenarios_at >= self.state.marked else []

    def _varying(self, trial: FrozenTrial) -> list[str]:
        """Return the parameters whose ranges change back, or again within a few trials: the objective varies those."""
        parameters = self.state.parameters
        known, floating = parameters.distributions, parameters.floating
        changed = [name for name in parameters.changed(trial.distributions) if name in known and name not in floating]
        earlier = [self._trial_at(number).distributions for number in self.state.recent] if changed else []
        return [
            name
            for name in changed
            if any(seen.get(name) == trial.distributions[name] for seen in earlier)
            or any(seen.get(name, known[name]) != known[name] for seen in earlier[-_SOON:])
        ]

    def _constraints_of(self, trial: FrozenTrial) -> TrialConstraints | None:
        """Return a completed trial's constraints. Values lost to truncation are the smallest, and read as -inf."""
        if trial.state != TrialState.COMPLETE:
            return None
        found = constraints_of(trial, -np.inf, self._functions.whole)
        has_all = found.legacy and self.state.first_seen.keys() <= found.parts.keys()
        if self._functions.constraints_func is None or found.returned or has_all:
            return found
        return constraints_of(trial, -np.inf, self._functions.whole, partial(self._returned, trial))

    def _returned(self, trial: FrozenTrial) -> Mapping[str, Floats] | None:
        function, known = self._functions.constraints_func, self._functions.returned
        if function is not None and trial.number not in known:
            try:
                values = function(trial)
            except Exception as error:  # it may read attributes that only today's objective sets
                logger.info("constraints_func cannot check trial %d: %r", trial.number, error)
                values = None
            known[trial.number] = None if values is None else named_arrays(values, HOST)
        return known.get(trial.number)

    def _families_with(self, found: TrialConstraints, number: int) -> list[ConstraintFamily]:
        """Return the study's constraint families after trial `number`, and record the names that it introduces."""
        state, rules = self.state, [family for family in self.state.families if family.known]
        if self.session is None and found.known:  # for a reader without the rules' functions
            rules = [replace(family, known=True) for family in families_of(found.parts)[-found.known :]]
        elif found.legacy and state.known and not rules and self.ticket(self._trial_at(number)):
            rules = _last_as_known(found.families, state.known)
        required, own = self.required(found), found.families
        if found.is_set:
            state.only_listed = found.listed and (state.only_listed or not state.first_seen)
        if not rules and own == state.families and len(required) == len(own):
            return own  # the same objects compare faster next time
        kept = {family.name: family for family in state.families if family.name in required}
        own = [family for family in own if family.name not in {rule.name for rule in rules}]
        new = {f.name: f for f in own if f.name not in kept or kept[f.name].size != f.size}
        state.first_seen = {name: state.first_seen[name] for name in kept} | dict.fromkeys(new, number)
        return [*(kept | new).values(), *rules]

    def _renew(
        self,
        parameters: Parameters,
        families: list[ConstraintFamily],
        *,
        since: int | None = None,
        start: Floats | None = None,
    ) -> FrozenTrial | None:
        """Start a new session at the best trial, and return that trial. `since` is the first trial that counts."""
        state, leader, earlier = self.state, None, self.session
        old_best = earlier.archive.leader if earlier else None
        same_names = parameters.described.keys() == state.parameters.described.keys()
        same_names &= parameters.floating == state.parameters.floating
        if start is None and earlier is not None:
            leader = None if old_best is None else self._trial_at(old_best.source_id)
            params = leader.params if leader else state.parameters.params(earlier.restart_point)
            start = parameters.locate(params, (leader or state.parameters).distributions, parameters.space.middle())[0]
        state.parameters, state.families, state.epoch = parameters, families, state.epoch + 1
        self.session = self._begin(parameters.space.middle() if start is None else start)
        if earlier is not None:
            self.session.take_over_from(earlier, same_variables=same_names, since=since if old_best else None)
        elif state.marked:
            self.session.open_epoch(state.marked)
        return leader

    def _begin(self, start: Floats) -> Session:
        state, several = self.state, np.ndim(self._functions.sign) > 0
        problem = Problem(state.parameters.space, start, state.indexed, known=state.known, multiobjective=several)
        problem = replace(problem, scenarios=state.scenarios)
        run = SavedRun.new(problem, state.settings, self.region)
        # Prefer the declared families: a trial does not store which sides of a SciPy constraint are bounded.
        rules = {} if self.region is None else {family.name: family for family in self._declared.families}
        run.layout = ConstraintLayout(with_indexed([rules.get(f.name, f) for f in state.families], state.indexed))
        return self._restore(run)

    def _restore(self, run: SavedRun, earlier: Session | None = None) -> Session:
        def reread(number: int) -> TrialResult | None:
            trial = self._trial_at(number)
            return self._result_of(trial, self._constraints_of(trial))

        self._layout, self._start = run.layout or ConstraintLayout([]), run.problem.start
        indexed, backend = self._functions.indexed, self._functions.backend
        rows = row_function(indexed, self._params, backend) if indexed and indexed.m == self.state.indexed else None
        return Session.restore(run, backend, rows, self.region, self._results_since, reread, earlier)

    def _results_since(self, first: int) -> Iterator[TrialResult]:
        """Yield the results from trial `first` on, as the run's log. Failed checks prove nothing, and are skipped."""
        unfinished = set(self.state.unfinished)
        for trial in (self._trial_at(n) for n in range(first, self.state.frontier) if n not in unfinished):
            told, claim = self._result_of(trial, self._constraints_of(trial)), self._claim(trial)
            if told is not None and not (told.cause and claim is not None and claim.ticket.slot == CHECK):
                yield told

    @property
    def region(self) -> Region | None:
        return self._declared.region(self.state.parameters) if self._declared.has_made(self.state.families) else None

    def _params(self, x: Floats) -> dict[str, Any]:
        parameters = self.state.parameters
        actual: dict[str, Any] = {}
        for number in reversed(self.state.recent if parameters.floating else ()):
            actual = self._trial_at(number).distributions | actual
            if actual.keys() >= set(parameters.floating):
                break
        return parameters.params(x, actual)

    def _result_of(self, trial: FrozenTrial, found: TrialConstraints | None) -> TrialResult | None:
        """Convert a trial to a result. Return None for an external trial that says nothing about an allowed point."""
        state, backend, ticket = self.state, self._functions.backend, self.ticket(trial)
        default = self._start if ticket is None else ticket.x
        x, inactive, inside = state.parameters.locate(trial.params, trial.distributions, default)
        cell = state.parameters.cell(trial.params, trial.distributions, x) if inside else None
        check: TrialInfo = read(trial, "check", backend) or TrialInfo()
        if found is None or trial.values is None or not inside:
            if ticket is None and not (found is None and inside and trial.params):
                return None
            info = TrialInfo(trial.number, x if inside else None)
            if trial.state == TrialState.PRUNED:
                outlook = read(trial, FORECAST, HOST) or {"value": check.estimate, "limits": None}  # in older studies
                estimate = np.nan if outlook["value"] is None else outlook["value"]
                info = replace(
                    info, inactive=inactive, cell=cell, estimate=estimate, forecast=self._forecast(outlook["limits"])
                )
            simulations = self._simulations(constraints_of(trial)) if state.scenarios else None
            cause = (simulations and simulations.cause) or _cause(trial)
            return TrialResult(ticket or Ticket.unasked(x), info=info, cause=cause, simulations=simulations)
        info = replace(check, source_id=trial.number, actual=x, inactive=inactive, cell=cell)
        told = TrialResult(ticket or Ticket.unasked(x), signed(trial.values, self._functions.sign), info=info)
        told = told._replace(
            simulations=self._simulations(found) if state.scenarios else None, estimates=found.estimates
        )
        parts, lacking = self._observed(found, trial.number)
        if not lacking:
            return told._replace(rows=backend.asarray(join(parts, self._layout, HOST)))
        # If our own trial omits an established constraint, the search should avoid that point.
        if self._claim(trial) and any(state.first_seen.get(name, np.inf) < trial.number for name in lacking):
            return told._replace(cause=omission(lacking), unobserved=True)
        return told._replace(largest=largest_of(parts), unobserved=True)

    def _forecast(self, found: Mapping[str, Floats] | None) -> Floats | None:
        """Return the constraints with which a pruned trial was expected to end, if it has reported them all."""
        families = self._layout.families
        if not found or self.state.scenarios or self.state.indexed:
            return None
        if any(not family.known and len(found.get(family.name, ())) != family.rows for family in families):
            return None
        return np.concatenate(
            [np.full(f.rows, -np.inf) if f.known else found[f.name] for f in families] or [np.zeros(0)]
        )

    def _simulations(self, found: TrialConstraints) -> Simulations:
        """Return the trial's simulations of the study's present scenarios."""
        pairs = zip(found.simulations.digests, self.state.scenarios, strict=False)
        digests = [digest for digest, _ in takewhile(lambda pair: pair[0].cases == pair[1], pairs)]
        return replace(found.simulations, digests=digests)

    def _observed(self, found: TrialConstraints, number: int) -> tuple[Mapping[str, Floats], list[str]]:
        """Return the trial's values of the current constraints, and the names of those that it lacks."""
        families, parts = self._layout.families, found.parts
        if families_of(parts) == families:
            return parts, []
        wanted = [f for f in families if not (f.indexed or (f.known and self.region is not None))]
        rows = {family.name: family.rows for family in families_of(parts)}
        parts = {f.name: parts[f.name] for f in wanted if rows.get(f.name) == f.rows}
        if found.legacy and found.is_set:
            met = [f for f in wanted if f.name not in rows and self.state.first_seen.get(f.name, np.inf) <= number]
            parts |= {f.name: np.full(f.rows, -np.inf) for f in met}
        return parts, [family.name for family in wanted if family.rows and family.name not in parts]


def _last_as_known(families: list[ConstraintFamily], count: int) -> list[ConstraintFamily]:
    """Mark the last `count` constraints as known: format 2 stored them last, without a mark."""
    return [replace(f, known=True) for i, f in enumerate(families) if sum(g.size for g in families[i + 1 :]) < count]


def signed(values: Sequence[float], sign: float | Floats) -> float | Floats:
    """Return a trial's values with maximized objectives negated."""
    return sign * np.array(values, float) if isinstance(sign, np.ndarray) else sign * values[0]


def _cause(trial: FrozenTrial) -> str:
    """Describe why a trial has no usable value. Optuna keeps no record of an exception."""
    if trial.state == TrialState.PRUNED:
        return PRUNED
    if trial.state != TrialState.COMPLETE:
        return "the trial raised an exception, returned NaN or died, as Optuna's log says"
    return "a parameter was out of its range"
