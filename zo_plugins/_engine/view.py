"""A run as a result sees it: what has been measured and concluded, without the means to change it."""

from dataclasses import dataclass

from .._backend import Backend, Indices
from .._methods.common.protocol import MethodReport, Status
from .._problem.constraints import ConstraintLayout
from .._problem.known import Region
from .._problem.problem import Problem
from .._problem.space import Space
from .._statistics import FeasibilityTest
from .archive import Archive
from .engine import Engine
from .log import Log, LogIndex
from .recheck import Recheck
from .replications.report import with_rounds
from .scenarios.anchoring import with_anchor
from .scenarios.composing import with_slots
from .stopping import verdict


@dataclass(frozen=True)
class RunView:
    """The state of a run at one moment."""

    problem: Problem
    space: Space
    backend: Backend
    layout: ConstraintLayout  # empty until an evaluation has succeeded
    known: Region | None
    known_rows: Indices
    archive: Archive
    log: LogIndex | None  # None in a study, which is its own log
    recheck: Recheck
    method_name: str
    report: MethodReport
    stopped_by: Status  # the verdict of a stopping rule, or RUNNING
    feasibility: FeasibilityTest
    tol: float | None
    own_families: int  # the first of `layout`, which belong to no scenario
    has_varied: bool  # whether any output differs between replications

    @property
    def is_whole(self) -> bool:
        """Whether each evaluation gives the values of all the constraints."""
        return not (self.problem.indexed or self.problem.scenarios)

    @classmethod
    def of(cls, engine: Engine) -> "RunView":
        report = with_rounds(engine, engine.report()) if engine.cohorts else with_anchor(engine, engine.report())
        archive, status = engine.archive, verdict(engine)
        return cls(
            engine.problem,
            engine.space,
            engine.backend,
            with_slots(engine.layout or ConstraintLayout([]), engine.families),
            engine.gate.known,
            engine.gate.rows_in(engine.layout),
            archive,
            engine.log.index if isinstance(engine.log, Log) else None,
            engine.recheck,
            engine.method_name,
            report,
            Status.RUNNING if status is None else status,
            engine.feasibility([entry for entry in archive.all_entries if entry.point.source_id not in archive.struck]),
            engine.settings.tol,
            len(engine.layout.families) if engine.layout else 0,
            any(cohort.has_varied for cohort in engine.cohorts),
        )
