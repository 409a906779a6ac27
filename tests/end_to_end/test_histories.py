"""Random histories of evaluations, failures, outages, changes, kills and resumes, against a record kept beside them."""

import contextlib
import json
import pickle
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import optuna
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from zo_plugins import Solver, ZOMinimaxSampler, mark_changed, minimize, pareto_front, set_constraints, study_result

pytestmark = pytest.mark.filterwarnings("ignore:.*(start breaks|outside the bounds)")

EVENTS = st.lists(
    st.one_of(
        st.tuples(st.sampled_from(["work", "work", "flaky", "omissions", "outage", "kill"]), st.integers(1, 16)),
        st.tuples(st.just("high"), st.sampled_from([1.0, 2.0, 4.0])),
        st.tuples(st.just("rule"), st.sampled_from([None, 1.5, 2.5, 5.0])),
        st.tuples(st.just("limit"), st.sampled_from([1.2, 2.2, 3.2])),
    ),
    min_size=4,
    max_size=12,
)


class Killed(BaseException):
    """Stands for SIGKILL: the file is then put back as it was at that moment."""


@dataclass
class World:
    """The problem as it stands, and every evaluation that has finished."""

    rng: np.random.Generator
    several: bool
    high: float = 4.0
    rule: float | None = None
    limit: float = 2.2
    mode: str = "work"
    done: list = field(default_factory=list)  # (x, value, limit or None where it was not observed)
    changed_at: int = 0

    def evaluate(self, x):
        assert x.max() <= self.high and (self.rule is None or x.sum() <= self.rule)
        fails = self.mode == "outage" or (self.mode == "flaky" and self.rng.random() < 0.4)
        # The first evaluations after a resume show which limits there are, so those must have them all.
        omits = self.mode == "omissions" and self.rng.random() < 0.4 and self.done and self.done[-1][2] is not None
        value = np.nan if fails else float(np.sum((x - 3) ** 2))
        self.done.append((x.copy(), value, None if fails or omits else self.limit))
        limits = {"floor": 0.1 - x[1]} | ({} if omits else {"cap": x[0] - self.limit})
        return ([value, float(x.sum())] if self.several else value), limits

    def apply(self, kind, value):
        if kind == "limit" and value != self.limit:
            self.changed_at = len(self.done)
        setattr(self, kind, value)

    @property
    def arguments(self):
        rule = self.rule
        known = None if rule is None else lambda x: {"rule": x.sum() - rule}
        return {"x0": [0.5, 0.5], "bounds": [(0, self.high)] * 2, "known_constraints": known, "seed": 0}

    def is_allowed(self, x):
        return x.max() <= self.high and (self.rule is None or x.sum() <= self.rule) and x[1] >= 0.1

    def check(self, result, *, aware):
        """`aware` says that the solver has had its chance to learn of today's limit."""
        log = result.evaluations()
        logged = np.array([log[name] for name in log if name.startswith("params_")], float).T.reshape(-1, 2)
        assert np.array_equal(logged, np.reshape([x for x, _, _ in self.done], (-1, 2)))
        values = np.array(log["values_0" if self.several else "value"], float)
        assert np.array_equal(values, [value for _, value, _ in self.done], equal_nan=True)
        answers = [point.x for point in result.get("front", ())] + [result.x] * result.feasible
        for x in answers:
            limits = [limit for at, _, limit in self.done if limit is not None and np.array_equal(at, x)]
            assert self.is_allowed(x)
            assert any(x[0] <= limit and (limit == self.limit or not aware) for limit in limits)
        if not any(limit not in (None, self.limit) for _, _, limit in self.done):  # the function has never changed
            met = [f for x, f, limit in self.done if limit is not None and x[0] <= limit and self.is_allowed(x)]
            best = min((np.ravel(point.fun)[0] for point in result.get("front") or [result]), default=np.nan)
            assert not met or (result.feasible and best <= min(met) + 1e-9)


def _histories(test):
    return settings(max_examples=25, phases=[Phase.generate])(given(events=EVENTS, seed=st.integers(0, 999))(test))


@pytest.mark.parametrize("several", [False, pytest.param(True, marks=pytest.mark.slow)])
@_histories
def test_minimize_on_a_checkpoint(several, events, seed):
    world, solve = World(np.random.default_rng(seed), several), pareto_front if several else minimize
    with tempfile.TemporaryDirectory() as folder:
        path, left = Path(folder) / "run", []
        for kind, value in [("work", 5), *events]:
            if kind in ("high", "rule", "limit"):
                world.apply(kind, value)
                continue
            world.mode, stop = kind, len(world.done) + value

            def function(x, kind=kind, stop=stop):
                if len(world.done) >= stop and kind != "outage":
                    left.append(path.read_bytes())
                    raise Killed
                return world.evaluate(x)

            call = {"checkpoint": path, "method": "proxlinear", "restarts": True, **world.arguments}
            with contextlib.suppress(Killed):
                world.check(solve(function, max_evals=value, **call), aware=False)
            if left:
                path.write_bytes(left.pop())
            if kind == "work":
                world.check(solve(world.evaluate, max_evals=1, **call), aware=True)


@_histories
def test_a_solver_with_late_results(events, seed):
    world, waiting = World(np.random.default_rng(seed), several=False), []
    with tempfile.TemporaryDirectory() as folder:
        call = {"checkpoint": Path(folder) / "run", "method": "proxlinear"}
        solver = Solver(**call, **world.arguments)
        for kind, value in [("work", 5), *events]:
            if kind in ("high", "rule", "limit", "kill"):
                world.apply(kind, value)
                solver, waiting = Solver(**call, **world.arguments), []
            world.mode = kind
            for _ in range(value if kind in ("work", "flaky", "omissions", "outage") else 0):
                waiting += [solver.ask() for _ in range(max(seed % 3 + 1 - len(waiting), 1))]
                x = waiting.pop(world.rng.integers(len(waiting)))
                solver.tell(x, *world.evaluate(x))
            world.check(solver.result(), aware=False)
        known = world.arguments["known_constraints"]
        copy = Solver.from_state_dict(json.loads(json.dumps(solver.state_dict())), known_constraints=known)
        world.check(pickle.loads(pickle.dumps(copy.result())), aware=False)


@pytest.mark.parametrize("several", [False, pytest.param(True, marks=pytest.mark.slow)])
@_histories
@example(  # every point that still counts lies on the edge of the rule
    events=[("flaky", 6), ("high", 1.0), ("rule", 1.5), ("work", 5), ("high", 4.0), ("rule", 5.0), ("flaky", 5)],
    seed=182,
)
def test_a_study(several, events, seed):
    def sampler():
        space = dict.fromkeys(["x0", "x1"], optuna.distributions.FloatDistribution(0, world.high))
        rule = world.rule
        known = None if rule is None else lambda p: {"rule": p["x0"] + p["x1"] - rule}
        return ZOMinimaxSampler(seed=0, method="proxlinear", search_space=space, known_constraints=known)

    def objective(trial):
        value, limits = world.evaluate(np.array([trial.suggest_float(name, 0, world.high) for name in ("x0", "x1")]))
        set_constraints(trial, limits)
        return value

    world = World(np.random.default_rng(seed), several)
    study = optuna.create_study(sampler=sampler(), directions=["minimize"] * (1 + several))
    for kind, value in [("work", 5), *events]:
        if kind in ("high", "rule", "limit", "kill"):
            if kind == "limit" and value != world.limit:
                mark_changed(study)
                world.mode = "work"
                world.apply(kind, value)
                study.optimize(objective, n_trials=1)
            world.apply(kind, value)
            if kind == "kill":
                study.ask().suggest_float("x0", 0, world.high)  # its worker never comes back
            study.sampler = sampler()
        else:
            world.mode = kind
            study.optimize(objective, n_trials=value)
        result = study_result(study)
        for point in [*result.get("front", ()), *[result] * result.feasible]:
            point.x = np.array([point.params["x0"], point.params["x1"]])  # to the last bit
        world.check(result, aware=True)
