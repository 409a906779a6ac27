"""A run with its log as JSON data, and back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._backend import Backend
from .._engine.engine import Engine
from .._engine.log import Log, LogBlock, LogEntry
from .._engine.rereading import fill_from_archive
from .._engine.saved_run import SavedRun
from .._problem.functions import RowFunction
from .._problem.known import Region
from .._problem.problem import Problem
from .._storage import FORMAT_VERSION, decode, encode, format_of, migrate, pack, reading, unpack


def to_dict(run: SavedRun, log: Log, backend: Backend) -> dict[str, Any]:
    """Each record has a format of its own, since a checkpoint never writes one again."""
    records = [{"format": FORMAT_VERSION, "record": encode(record, backend)} for record in log.records()]
    return pack(run, backend) | {"log": records}


def engine_from(
    data: Any,
    what: str,
    backend: Backend,
    rows: RowFunction | None,
    known: Callable[[Problem], Region | None],
    **changes: Any,
) -> Engine:
    """`what` names the data in an error, and `changes` replace fields of the stored run."""
    run, log = unpack(data, what, backend), Log(backend)
    with reading(what):
        if not isinstance(run, SavedRun):
            raise ValueError("it holds no solver state")
    region = known(run.problem)
    with reading(what):
        engine = Engine(replace(run, **changes), backend, log, rows, region)
        if run.log is None:
            fill_from_archive(log, run.archive, run.report, engine.space, engine.layout, backend)
            return engine
        for stored in data["log"]:
            record = decode(migrate(stored["record"], format_of(stored)), backend)
            if not isinstance(record, LogEntry | LogBlock):
                raise ValueError("its log holds something that is no evaluation")
            log.append(record)
        if log.index.records != run.log.records:
            raise ValueError(f"its log has {log.index.records} records in place of {run.log.records}")
        log.index = run.log
    return engine
