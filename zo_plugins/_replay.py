"""Drives a method's iterations, and makes their progress plain data.

A method is a generator, which cannot be stored. So its state is copied when an iteration begins, and every answer
since is logged: the copy and the log rebuild the generator. If a replay goes another way, as after an upgrade, the
rest of the log is dropped and the iteration carries on with new evaluations.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._backend import Array, Floats, Indices
from ._exchange import Answer, Asking, Audit, Batch, Context, Evaluation, Method, News
from ._passes import Passes
from ._plain import snapshot, stored
from ._round import key_of


@stored
@dataclass
class Journal:
    method: Method  # as it was when the iteration began
    iteration: int = 0
    news: News | None = None  # None between iterations
    log: list[Any] = field(default_factory=list)  # each an Answer, or [fingerprint, what the oracle said]


class Driver:
    def __init__(self, journal: Journal, context: Context, passes: Passes | None) -> None:
        self.journal, self._context, self._passes = journal, context, passes
        self.method = journal.method
        self._generator: Asking[None] | None = None
        self._position = 0
        self.m = passes.m if passes else 0

    @property
    def running(self) -> bool:
        return self._generator is not None

    def begin(self, news: Callable[[], News]) -> Batch | None:
        """Start the next iteration, or rebuild the one that was under way. None if it needs nothing more."""
        journal = self.journal
        journal.news = journal.news or news()
        self.method, self._position = snapshot(journal.method), 0
        seed = [*self._context.seed, journal.iteration]
        oracle = self if self._passes else None
        self._generator = self.method.iterate(replace(self._context, seed=seed, news=journal.news, oracle=oracle))
        return self._run(None)

    def answer(self, answer: Answer) -> Batch | None:
        self.journal.log.append(answer)
        self._position += 1
        return self._run(answer)

    def _run(self, answer: Any) -> Batch | None:
        generator, journal = self._generator, self.journal
        self._generator = None  # an exception ends a generator; `begin` then rebuilds it
        try:
            with np.errstate(all="ignore"):
                while generator is not None:
                    batch = generator.send(answer)
                    answer = self._logged(lambda entry, b=batch: getattr(entry, "fingerprint", 0) == key_of(b.points))
                    if answer is None:
                        self._generator = generator
                        return batch
        except StopIteration:
            journal.method, journal.iteration, journal.news, journal.log = self.method, journal.iteration + 1, None, []
        return None

    def _logged(self, matches: Callable[..., bool]) -> Any:
        log = self.journal.log
        if self._position < len(log) and matches(log[self._position]):
            self._position += 1
            return log[self._position - 1]
        del log[self._position :]
        return None

    def _recall(self, question: Floats, ask: Callable[[Passes], Any]) -> Any:
        fingerprint = key_of(question)
        entry = self._logged(lambda entry: isinstance(entry, list) and entry[0] == fingerprint)
        if entry is None and self._passes is not None:
            entry = [fingerprint, ask(self._passes)]
            self.journal.log.append(entry)
            self._position += 1
        return entry[1]

    def query(self, points: Floats, rows: Indices) -> Array:
        return self._recall(np.r_[points.ravel(), rows], lambda passes: passes.query(points, rows))

    def audit(self, at: Evaluation, start: int, least: int, most: int, keep: int) -> Audit:
        question = np.r_[at.x, start, least, most, keep]
        found: Audit = self._recall(question, lambda passes: passes.audit(at, start, least, most, keep))
        return found
