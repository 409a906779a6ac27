"""Small problems, and one way to run each front end on them."""

import importlib
import os

import array_api_strict as strict
import nevergrad as ng
import numpy as np
import optuna
import pytest

import zo_nevergrad
from zo_plugins import ZOMinimaxSampler, minimize, set_constraints, study_result
from zo_plugins._backend import Backend
from zo_plugins._device import DeviceBackend
from zo_plugins._methods.dszog.method import DSZOG
from zo_plugins._methods.front import FrontSearch
from zo_plugins._methods.portfolio.alone import Alone
from zo_plugins._methods.portfolio.method import Portfolio
from zo_plugins._problem.evaluation import Evaluation
from zo_plugins._storage import Checkpoint

DEVICE = strict.Device("device1")
STRICT_ARRAY = type(strict.asarray(0.0))


class StrictBackend(DeviceBackend):
    """Stands in for a GPU: its arrays refuse to mix with NumPy's, and it records every transfer to the host."""

    name, xp, device = "strict", strict, DEVICE

    def __init__(self, free=np.inf):
        super().__init__()
        self.largest_transfer, self.free = 0, free

    def owns(self, array):
        return isinstance(array, STRICT_ARRAY)

    def free_bytes(self):
        return self.free

    def largest(self, values, count):
        return strict.argsort(values)[max(values.shape[0] - count, 0) :] if count else self.arange(0, 0)

    def download(self, array):
        self.largest_transfer = max(self.largest_transfer, array.size)
        return to_host(array)


def to_host(array):
    return array if isinstance(array, np.ndarray) else np.array(array.to_device(strict.Device("CPU_DEVICE")))


class Recorded:
    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x, *more):
        self.points.append(np.array(x))
        return self.function(x, *more)

    @property
    def in_order_of_first_visit(self):
        """Without the calls by which a resumed run checks its function."""
        return list(dict.fromkeys(tuple(point) for point in self.points))

    @property
    def distinct(self):
        return len({point.tobytes() for point in self.points})


def objective_of(evaluate, bounds):
    def objective(trial):
        f, c = evaluate(np.array([trial.suggest_float(f"x{i:03}", *pair) for i, pair in enumerate(bounds)]))
        if c is not None:
            set_constraints(trial, c)
        return f

    return objective


def through_minimize(evaluate, start, bounds, budget, **settings):
    return minimize(evaluate, start, bounds=bounds, max_evals=budget, seed=0, **settings)


def through_optuna(evaluate, start, bounds, budget, **settings):
    study = optuna.create_study(sampler=ZOMinimaxSampler(seed=0, **settings))
    study.enqueue_trial({f"x{i:03}": float(value) for i, value in enumerate(start)})
    study.optimize(objective_of(evaluate, bounds), n_trials=budget)
    return study_result(study)


def through_nevergrad(evaluate, start, bounds, budget, **settings):
    low, high = np.array(bounds, float).T
    space = ng.p.Array(init=np.array(start, float), lower=low, upper=high)
    space.random_state.seed(0)
    optimizer = zo_nevergrad.ZOMinimaxOptimizer(**settings)(space, budget=budget)
    for _ in range(budget):
        candidate = optimizer.ask()
        optimizer.tell(candidate, *evaluate(candidate.value))
    result = optimizer.result()
    assert np.allclose(optimizer.recommend().value, result.x, rtol=1e-12, atol=1e-12)
    return result


FRONT_ENDS = {"minimize": through_minimize, "optuna": through_optuna, "nevergrad": through_nevergrad}


def raise_revisions(monkeypatch):
    """As a later release would, after a change to its methods."""
    for method in (Portfolio, Alone, DSZOG, FrontSearch):
        monkeypatch.setattr(method, "revision", method.revision + 1)


def records(data, tag):
    """Every record with that tag in stored data."""
    children = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    own = [data] if isinstance(data, dict) and data.get("@") == tag else []
    return own + [found for child in children for found in records(child, tag)]


def checkpoint_data(path):
    """A checkpoint's content, laid out as a state dict."""
    with Checkpoint(path, Backend()).opened() as data:
        return data | {"log": list(data["log"])}


def evaluation(x, f, constraints=(), **fields):
    return Evaluation(np.array(x, float), np.r_[f, constraints], f, max(constraints, default=-np.inf), **fields)


def flat_values(result):
    return np.concatenate([np.ravel(values) for values in result.constraints.values()]).tolist()


def optional_library(name):
    """torch and JAX are too large for `./run test`. CI installs them, and there their tests may not skip."""
    return importlib.import_module(name) if os.environ.get("ZO_REQUIRE_TORCH") else pytest.importorskip(name)
