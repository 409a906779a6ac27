"""A run as data, in two tiers: what every later release reads, and a method's state, which it may drop."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Annotated, Any

import numpy as np

from .._backend import Backend, Indices
from .._methods import check_method, choose_method, may_go_on_as, new_method
from .._methods.common.protocol import Handover, MethodReport
from .._problem.constraints import ConstraintLayout
from .._problem.evaluation import Evaluation
from .._problem.known import Region
from .._problem.problem import Problem
from .._storage import LAZY, decode, disposable, durable
from .archive import Archive, Outline
from .dispatch import BatchProgress, Ticket
from .log import LogIndex
from .recheck import Recheck
from .replay import ReplayLog
from .replications.cohort import Cohort
from .replications.schedule import Plan
from .replications.state import RoundState
from .scenarios.composing import families_of
from .scenarios.members import Members
from .scenarios.state import ScenarioState

logger = logging.getLogger("zo_plugins")

_MOST_STARTUP = 100  # the surrogate's data hold little more
_SEEDS = 2**53  # a drawn seed must survive a JSON reader that has only floats


class AbsoluteTolerance(float):
    """A `tol` in the units of f, as SciPy's `ftol` is."""


@durable("settings")
@dataclass(frozen=True)
class Settings:
    """What the user chose, checked before any evaluation."""

    method: str
    options: dict[str, float]
    seed: int
    tol: float | None = None
    startup: int | None = None
    absolute: bool = False  # whether `tol` is in the units of f

    @classmethod
    def read(
        cls, method: str, options: Mapping[str, Any] | None, seed: Any, tol: float | None = None, startup: Any = None
    ) -> "Settings":
        if startup is not None and not (isinstance(startup, Integral) and 0 <= int(startup) <= _MOST_STARTUP):
            raise ValueError(f"n_startup_trials must be a whole number from 0 to {_MOST_STARTUP}, not {startup!r}.")
        if tol is not None and not 0 < tol < np.inf:
            raise ValueError(f"tol must be a positive number, not {tol!r}.")
        if seed is None or isinstance(seed, np.random.Generator):
            seed = np.random.default_rng(seed).integers(_SEEDS)
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(f"seed must be None, a non-negative integer or a NumPy Generator, not {seed!r}.")
        name, checked = check_method(method, options)
        if startup is not None and (checked or name not in ("auto", "surrogate")):
            raise ValueError("n_startup_trials belongs to the methods 'auto' and 'surrogate', without options.")
        startup = None if startup is None else int(startup)
        return cls(name, checked, int(seed), tol and float(tol), startup, isinstance(tol, AbsoluteTolerance))


@disposable
@dataclass
class SearchState:
    """The disposable tier: the method, and how far its present iteration has come."""

    log: ReplayLog
    batch: BatchProgress | None = None
    speculative: dict[int, Evaluation] = field(default_factory=dict)  # results for a batch to come, by key
    inherited: MethodReport | None = None  # the last report of a state that was dropped
    recheck: Recheck = field(default_factory=Recheck)
    workers: int = 1  # the most that were lately seen at work at once
    displaced: int = 0  # results at a point near the one asked for; each exact one halves the count
    scenarios: ScenarioState = field(default_factory=ScenarioState)
    rounds: RoundState = field(default_factory=RoundState)


@durable("saved search")
@dataclass
class SavedSearch:
    """An encoded `SearchState`, with the method and revision that can read it."""

    method: str
    revision: int  # from 1; 0 means that the state was dropped
    state: Annotated[Any, LAZY]


@durable("run")
@dataclass
class SavedRun:
    """Everything that an engine needs to resume. All of it is durable, except `search.state`."""

    problem: Problem
    settings: Settings
    restarts: bool
    search: SavedSearch
    layout: ConstraintLayout | None = None  # final from the first successful evaluation on
    archive: Archive = field(default_factory=Archive)
    outline: Outline | None = None  # of entries that were left out of the archive
    report: MethodReport = field(default_factory=MethodReport)
    pending: dict[int, Ticket] = field(default_factory=dict)  # by key
    recent_keys: list[Indices] = field(default_factory=list)  # of the latest points, which are not handed out again
    log: LogIndex | None = None  # None in a study, which is its own log, and in formats 1 and 2
    members: list[Members | Cohort] = field(default_factory=list)  # for each of `problem.scenarios`
    plan: Plan | None = None  # with replications

    @classmethod
    def new(cls, problem: Problem, settings: Settings, known: Region | None, *, restarts: bool = True) -> "SavedRun":
        """Return a run without evaluations, whose start meets the `known` constraints."""
        if known is not None:
            problem = replace(problem, start=known.admitted(problem.start), known=known.layout.dense_size)
        name = choose_method(settings.method, settings.options, problem)
        method = new_method(name, settings.options)
        search = SavedSearch(name, method.revision, SearchState(ReplayLog(method)))
        return cls(problem, settings, restarts, search, members=families_of(problem.scenarios))

    def open_search(self, backend: Backend) -> SearchState:
        """Return the stored state or, if another revision of the method wrote it, a warm start from the archive."""
        saved, archive = self.search, self.archive
        method = new_method(saved.method, self.settings.options)
        if saved.revision == method.revision:
            state = decode(saved.state, backend)
            if not (isinstance(state, SearchState) and isinstance(state.log.method, type(method))):
                raise ValueError(f"it holds no state of the method {saved.method!r}")
            return state
        logger.info("Another release stored this search. It goes on from its evaluations, with a new model.")
        point, archive.best_unsolicited = archive.best_unsolicited or self.report.iterate or archive.leader, None
        handover = Handover(self.problem.start if point is None else point.x, options=self.report.options)
        return SearchState(ReplayLog(method.successor(handover)), inherited=self.report)

    def difference(self, other: "SavedRun") -> str | None:
        """Name the difference that keeps `other` from resuming this run, or return None."""
        if not self.problem.has_variables_of(other.problem):
            return "variables (their names, order, kinds or choices differ)"
        if self.problem.multiobjective != other.problem.multiobjective:
            return "objectives"
        if self.problem.scenarios and not other.problem.scenarios:
            return "constraints (it has Scenarios or Replications, which must be given again)"
        stored, chosen = self.search.method, other.search.method
        same = stored == chosen or (self.settings.method == "auto" and may_go_on_as(stored, chosen))
        if not same or self.settings.options != other.settings.options:
            return "method or options"
        return None


@durable("standing")
@dataclass(frozen=True)
class ProgressRecord:
    """The method's durable report, which a study stores between snapshots so that its result outlives the state."""

    nit: int
    report: MethodReport

    def differs_from(self, other: "ProgressRecord") -> bool:
        """Whether an iteration has ended, or the answer under noise has changed."""
        mine, theirs = self.report.surely_feasible, other.report.surely_feasible
        return self.nit != other.nit or (self.report.rough and mine is not theirs)

    def compact(self) -> "ProgressRecord":
        """Return a copy without constraint vectors."""
        iterate, sure = self.report.iterate, self.report.surely_feasible
        report = replace(self.report, iterate=iterate and iterate.summary(), surely_feasible=sure and sure.summary())
        return ProgressRecord(self.nit, report)

    def applied_to(self, run: SavedRun) -> SavedRun:
        """Return `run` with this report in place of its method's state."""
        report, sure, archive = self.report, self.report.surely_feasible, run.archive
        # Resume from the iterate, unless the incumbent was found after this record.
        later = report.iterate is None or (
            archive.best is not None and archive.best.source_id > report.iterate.source_id
        )
        counts = replace(archive.counts, nit=self.nit)
        archive = replace(archive, counts=counts, best_unsolicited=archive.best if later else None)
        for entry in archive.all_entries:
            if sure is not None and entry.point.source_id == sure.source_id:
                report = replace(report, surely_feasible=replace(sure, outputs=entry.point.outputs))
        return replace(run, archive=archive, report=report, search=SavedSearch(run.search.method, 0, None))
