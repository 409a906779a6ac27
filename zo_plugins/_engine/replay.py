"""Drives a method's iterations, and makes their progress plain data.

A method is a generator, which cannot be stored. So its state is copied when an iteration begins, and every result
since is logged: the copy and the log rebuild the generator. If a replay goes another way, as under other numerical
libraries, the rest of the log is dropped and the iteration carries on with new evaluations.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._backend import Array, Floats, Indices
from .._methods.common.protocol import ArchiveUpdate, Batch, BatchResults, Context, IndexedOracle, Requests, ScanResult
from .._problem.evaluation import Evaluation
from .._storage import disposable, snapshot
from .archive import Counts
from .dispatch import key_of
from .indexed import ConstraintScanner


@disposable
@dataclass(frozen=True)
class OracleReply:
    """A logged answer of the indexed constraints, so that a replay need not query them again."""

    value: Any
    fingerprint: int  # of the question


@disposable
@dataclass
class ReplayLog:
    """The stored part of a `Replayer`."""

    method: Any  # a `Method`, as it was when the iteration began
    news: ArchiveUpdate | None = None  # None between iterations
    replies: list[BatchResults | OracleReply] = field(default_factory=list)


class Replayer:
    """Runs one iteration at a time, and answers from the log for as long as the log has answers."""

    def __init__(self, log: ReplayLog, counts: Counts, scanner: ConstraintScanner | None) -> None:
        self.log, self._counts = log, counts
        self.method = log.method  # as it is now
        self.oracle: IndexedOracle | None = None if scanner is None else _LoggedOracle(scanner, self)
        self._generator: Requests[None] | None = None
        self._position = 0

    @property
    def interrupted(self) -> bool:
        """Whether an iteration is under way that has no generator: it was loaded, or an exception ended it."""
        return self.log.news is not None and self._generator is None

    @property
    def awaits_replay(self) -> bool:
        """Whether `method` is behind the log."""
        return self.interrupted and self.method is self.log.method

    def begin(self, context: Context) -> Batch | None:
        """Start an iteration, or rebuild the one under way. Return its next batch, or None if it has ended."""
        self.log.news = context.news
        self.method, self._position = snapshot(self.log.method), 0
        self._generator = self.method.iterate(context)
        return self._run(None)

    def answer(self, results: BatchResults) -> Batch | None:
        self.append(results)
        return self._run(results)

    def _run(self, results: Any) -> Batch | None:
        generator, log = self._generator, self.log
        self._generator = None  # an exception ends a generator; `begin` then rebuilds it
        try:
            with np.errstate(all="ignore"):
                while generator is not None:
                    batch = generator.send(results)
                    results = self.recall(BatchResults, batch.points)
                    if results is None:
                        self._generator = generator
                        return batch
        except StopIteration:
            log.method, log.news, log.replies = self.method, None, []
            self._counts.nit += 1
        return None

    def recall(self, kind: type[BatchResults | OracleReply], question: Floats) -> Any:
        """Return the next logged reply if it answers `question`. Otherwise drop the rest of the log."""
        replies = self.log.replies
        if self._position < len(replies):
            reply = replies[self._position]
            if isinstance(reply, kind) and reply.fingerprint == key_of(question):
                self._position += 1
                return reply
        del replies[self._position :]
        return None

    def append(self, reply: BatchResults | OracleReply) -> None:
        self.log.replies.append(reply)
        self._position += 1


class _LoggedOracle:
    """The `IndexedOracle` that a method gets. Answers from the replay log if it can, else from the scanner."""

    def __init__(self, scanner: ConstraintScanner, replayer: Replayer) -> None:
        self.m, self._scanner, self._replayer = scanner.m, scanner, replayer

    def query(self, points: Floats, rows: Indices) -> Array:
        return self._reply(np.r_[points.ravel(), rows], lambda: self._scanner.query(points, rows))

    def scan(self, at: Evaluation, start: int, least: int, most: int, keep: int) -> ScanResult:
        question = np.r_[at.x, start, least, most, keep]
        found: ScanResult = self._reply(question, lambda: self._scanner.scan(at, start, least, most, keep))
        return found

    def spare(self) -> float:
        return float(self._reply(np.zeros(0), self._scanner.spare))

    def _reply(self, question: Floats, ask: Callable[[], Any]) -> Any:
        reply = self._replayer.recall(OracleReply, question)
        if reply is None:
            reply = OracleReply(ask(), key_of(question))
            self._replayer.append(reply)
        return reply.value
