"""The global layer: the bowl under the ripples, and the choice among searches."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

from support import Recorded, evaluation
from zo_plugins import minimize
from zo_plugins._engine import stopping
from zo_plugins._methods.common.protocol import Batch, MethodReport, Status
from zo_plugins._methods.common.search import Search
from zo_plugins._methods.portfolio.quadratic_trend import SeparableQuadratic
from zo_plugins._methods.searches import SEARCHES, Row
from zo_plugins._problem.evaluation import Evaluation
from zo_plugins._problem.space import Space
from zo_plugins._storage import disposable

SQUARE, ONES = Space.build([0, 0], [1, 1]), np.ones(2)


def test_the_trend_finds_the_bottom_under_ripples():
    points = np.random.default_rng(0).random((400, 2))
    samples = [evaluation(x, np.sum([1, 3] * (x - [0.7, 0.2]) ** 2 + 0.05 * np.sin(60 * x))) for x in points]
    trend = SeparableQuadratic.begin(np.zeros(2), ONES).including(samples[:100]).including(samples[100:])
    assert trend.minimum(SQUARE, np.zeros(2)) == pytest.approx([0.7, 0.2], abs=0.04)


def test_a_later_and_worse_search_does_not_replace_the_best():
    """With an integer, no search is given up early. The minima are at x0 = 1 and, worse, at 0."""
    ends = []
    minimize(
        lambda x: x[1] - (x[0] - 0.45) ** 2,
        [0.9, 0],
        constraints=lambda x: -1.0,
        bounds=[(0, 1)] * 2,
        integrality=[0, 1],
        restarts=True,
        max_evals=400,
        seed=0,
        callback=lambda intermediate_result: ends.append(intermediate_result.x_last[0]),
    )
    assert set(ends[5:]) == {1}


def test_a_search_that_cannot_catch_up_is_not_polished():
    worse = np.array([0.2, 0.3])
    recorded = Recorded(lambda x: min(90 * np.sum((x - 0.8) ** 2), 1 + np.sum((x - worse) ** 4)))
    minimize(recorded, [0.85, 0.85], bounds=[(0, 1)] * 2, restarts=True, max_evals=400, seed=0)
    distances = np.linalg.norm(recorded.points - worse, axis=1)
    assert np.count_nonzero(distances < 0.3) > 5
    assert np.count_nonzero(distances < 0.01) < 5


@disposable
@dataclass
class Guesses(Search):
    """Tries points near the incumbent."""

    revision: ClassVar[int] = 1
    best: Evaluation | None = None

    @classmethod
    def begin(cls, context, first_points=()):
        return cls(context.news.best)

    def read(self, context):
        self.best = context.news.best

    def step(self, context, rng):
        centre = context.problem.start if self.best is None else self.best.x  # None until an evaluation succeeds
        x = context.space.around(centre, np.full(2, 0.1), rng)
        yield Batch(x[None], lambda *_: x, 1, candidate=True, impatient=True)

    def report(self):
        return MethodReport(iterate=self.best, surely_feasible=self.best, search="guesses")


def stairs(x):
    return np.round(np.sum((x - 0.8) ** 2), 3)


def test_a_new_row_is_a_method_and_takes_turns_in_the_default(monkeypatch):
    for name in [name for name, row in SEARCHES.items() if issubclass(row.search, Search)]:
        monkeypatch.delitem(SEARCHES, name)
    monkeypatch.setitem(SEARCHES, "guesses", Row(Guesses, 10, 10))
    call = {"x0": [0.2, 0.2], "bounds": [(0, 1)] * 2, "seed": 0, "max_evals": 40}
    for result in (minimize(stairs, method="guesses", **call), minimize(stairs, restarts=True, **call)):
        assert (result.method, result.fun < 0.02) == ("guesses", True)
    with pytest.raises(ValueError, match="takes at most 10 variables"):
        minimize(pytest.fail, np.zeros(11), method="guesses")


def test_a_new_stopping_rule_ends_the_run_and_gives_its_status(monkeypatch):
    def target(engine):
        return Status.STOPPED if engine.archive.best and engine.archive.best.f < 0.1 else None

    monkeypatch.setattr(stopping, "_RULES", (*stopping._RULES, target))
    result = minimize(stairs, [0.2, 0.2], bounds=[(0, 1)] * 2, method="surrogate", seed=0)
    assert result.status == Status.STOPPED
    assert [value < 0.1 for value in result.evaluations()["value"]] == [False] * (result.nfev - 1) + [True]
