"""The log: every evaluation of a run, in order. Nothing is ever taken out of it."""

import io
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import IO

import numpy as np

from .._backend import Array, Backend, Floats, Indices, Mask
from .._methods.common.protocol import Purpose
from .._problem.constraints import ConstraintLayout
from .._problem.estimates import Estimates
from .._problem.evaluation import LARGEST_VALUE
from .._problem.extras import Extras, size_of
from .._problem.functions import objective_fault
from .._problem.simulations import Simulation, Simulations
from .._storage import durable

# docs/storage.md states these three.
LONGEST_KEPT = 100_000  # constraint values of one evaluation
_ROOM = 2**25  # numbers, or 268 MB, after which it keeps no more constraint values, and no more long probes
_SHORT_POINT = 100  # variables

_IN_MEMORY = 2**20  # numbers, or 8 MB: older entries wait in a temporary file
_OVERHEAD = 100  # numbers that take as much memory as an entry's own objects


class State(StrEnum):
    """How an evaluation has ended. The first two are Optuna's names."""

    COMPLETE = "COMPLETE"
    FAIL = "FAIL"
    SAMPLED = "SAMPLED"  # its value is the mean over only a batch of the data


@durable("log entry")
@dataclass(frozen=True, eq=False)
class LogEntry:
    """One evaluation, as it was measured. None stands for a value that is not kept."""

    number: int
    point: Floats | None  # in the user's units
    objectives: Floats  # NaN where there was no value
    state: State
    purpose: Purpose
    layout: int | None = None  # its index in `LogIndex.layouts`; None without constraint values
    rows: Array | None = None  # NaN where a constraint was not observed
    largest: float = np.nan  # of all the constraints that were observed
    worst: int | None = None  # the index of the largest constraint, where `rows` is not kept
    checked: bool = False  # whether every constraint was observed, indexed ones included
    cause: str | None = None  # why the search could not use it
    x: Floats | None = None  # the point in the search's coordinates, where those differ
    inactive: Mask | None = None
    scenario: int | None = None
    replication: int | None = None
    seconds: float | None = None
    extras: Extras | None = None
    simulation: Simulation | None = None  # if the entry is one scenario at the point
    simulations: Simulations | None = None  # if it is the point itself: `rows` and `largest` leave those out
    amends: int | None = None  # the number of an earlier entry for this point, to which it adds scenarios
    estimates: Estimates | None = None

    @property
    def size(self) -> int:
        arrays = [array for array in (self.point, self.x, self.rows) if array is not None]
        arrays += [each.values for each in (self.simulations.kept if self.simulations else [self.simulation]) if each]
        return sum(array.shape[0] for array in arrays) + (size_of(self.extras) if self.extras else 0)


@durable("log block")
@dataclass(frozen=True, eq=False)
class LogBlock:
    """Evaluations of the fast loop, as columns. Constraint values, and most points, are not kept."""

    number: int  # of the first evaluation
    f: Floats
    largest: Floats
    places: Indices  # the evaluations whose points are kept
    points: Floats
    layout: int | None
    checked: bool
    sampled: bool
    seconds: float  # per evaluation

    @property
    def size(self) -> int:
        return 2 * len(self.f) + self.points.size

    def entries(self) -> Iterator[LogEntry]:
        points = dict(zip(self.places.tolist(), self.points, strict=True))
        for i, (f, largest) in enumerate(zip(self.f.tolist(), self.largest.tolist(), strict=True)):
            cause = cause_in_block(f, largest)
            state = State.FAIL if cause else State.SAMPLED if self.sampled else State.COMPLETE
            own = self.number + i, points.get(i), np.array([f]), state, Purpose.PROBE, self.layout
            yield LogEntry(*own, largest=largest, checked=self.checked, cause=cause, seconds=self.seconds)


def cause_in_block(f: float, largest: float) -> str | None:
    if not abs(f) < LARGEST_VALUE:
        return objective_fault(f)
    return None if largest < LARGEST_VALUE else "a constraint was NaN or infinite"


Record = LogEntry | LogBlock


@durable("log index")
@dataclass
class LogIndex:
    """The part of a log that is saved with the run's state."""

    count: int = 0  # the number of the next evaluation
    records: int = 0
    size: int = 0  # the numbers stored in all records
    layouts: list[ConstraintLayout] = field(default_factory=list)
    has_extras: bool = False
    layout_is_assumed: bool = False  # whether only a table of earlier runs has shown the constraints so far


class Log:
    """The log's records. The latest are in memory, and older ones in an unnamed temporary file."""

    def __init__(self, backend: Backend) -> None:
        self.index, self._backend = LogIndex(), backend
        self._latest: list[Record] = []
        self._held = 0  # the numbers that they store
        self._stretches: list[tuple[int, int]] = []  # for each pickle in the file: the records so far, and its offset
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()  # a result may read while the run goes on

    def keeps_rows(self, count: int) -> bool:
        return count <= LONGEST_KEPT and self.index.size < _ROOM

    def keeps_probes(self, dimension: int) -> bool:
        return dimension <= _SHORT_POINT or self.index.size < _ROOM

    def place_of(self, layout: ConstraintLayout | None) -> int | None:
        if layout is None:
            return None
        layouts = self.index.layouts
        if not (layouts and (layouts[-1] is layout or layouts[-1] == layout)):
            layouts.append(layout)
        return len(layouts) - 1

    def append(self, record: Record) -> None:
        if self._held > _IN_MEMORY:
            self._spill()
        index, size = self.index, record.size
        self._latest.append(record)
        self._held += size + _OVERHEAD
        index.count = record.number + (len(record.f) if isinstance(record, LogBlock) else 1)
        index.records, index.size = index.records + 1, index.size + size
        index.has_extras |= isinstance(record, LogEntry) and bool(record.extras)

    def _spill(self) -> None:
        # Only this process can reach the file, so a pickle is safe here. It is ten times as fast as our JSON.
        content = pickle.dumps([self._on_host(record) for record in self._latest], pickle.HIGHEST_PROTOCOL)
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(content)
            self._file.flush()
            self._stretches.append((self.index.records, offset))
            self._latest, self._held = [], 0

    def _on_host(self, record: Record) -> Record:
        if isinstance(record, LogBlock) or record.rows is None or isinstance(record.rows, np.ndarray):
            return record
        return replace(record, rows=self._backend.host(record.rows))

    def records(self, position: int = 0) -> Iterator[Record]:
        """Yield the records from `position` on, with all their arrays on the host."""
        with self._lock:
            stretches, latest = list(self._stretches), self._latest
        first = 0
        for end, offset in stretches:
            if end > position and self._file is not None:
                with self._lock:
                    self._file.seek(offset)
                    records = pickle.load(self._file)
                yield from records[max(position - first, 0) :]
            first = end
        yield from map(self._on_host, latest[max(position - first, 0) :])

    def entries(self) -> Iterator[LogEntry]:
        for record in self.records():
            yield from record.entries() if isinstance(record, LogBlock) else [record]
