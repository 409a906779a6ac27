"""What a study records between its snapshots, so that its result outlives the method's state."""

from dataclasses import dataclass, replace

from .._engine.saved_run import SavedRun
from .._methods.common.protocol import MethodReport
from .._storage import durable


@durable("standing")
@dataclass(frozen=True)
class ProgressRecord:
    """The durable part of a run that only its method can work out, for a front end that saves the rest seldom."""

    nit: int
    report: MethodReport

    def differs_from(self, other: "ProgressRecord") -> bool:
        """Whether an iteration has ended, or the answer under noise has changed."""
        mine, theirs = self.report.surely_feasible, other.report.surely_feasible
        return self.nit != other.nit or (self.report.rough and mine is not theirs)

    def compact(self) -> "ProgressRecord":
        """Without anything of size m."""
        iterate, sure = self.report.iterate, self.report.surely_feasible
        report = replace(self.report, iterate=iterate and iterate.summary(), surely_feasible=sure and sure.summary())
        return ProgressRecord(self.nit, report)

    def applied_to(self, run: SavedRun) -> SavedRun:
        """`run` with this standing in place of its method's state."""
        report, sure, archive = self.report, self.report.surely_feasible, run.archive
        # The iterate is the place to go on from, unless the incumbent was found after this standing.
        later = report.iterate is None or (
            archive.best is not None and archive.best.source_id > report.iterate.source_id
        )
        counts = replace(archive.counts, nit=self.nit)
        archive = replace(archive, counts=counts, best_unsolicited=archive.best if later else None)
        for entry in archive.entries + archive.arrivals:
            if sure is not None and entry.point.source_id == sure.source_id:
                report = replace(report, surely_feasible=replace(sure, outputs=entry.point.outputs))
        return replace(run, archive=archive, report=report, search=run.search.dropped())
