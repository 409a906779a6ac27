"""The fast loop of `minimize(vectorized=True)`, against the same run through tickets."""

import numpy as np
import pytest

from support import StrictBackend, to_host
from zo_plugins import FiniteSum, IndexedConstraints, LogRange, minimize
from zo_plugins._backend import namespace

START, STEP = [0.1] * 4, 6  # evaluations in a step
SETTINGS = {"bounds": [(-2, 2)] * 4, "method": "adszog", "seed": 0}
both_games = pytest.mark.parametrize("options", [None, {"beta": 5.0}], ids=["default", "paper"])


def objective(x):
    return namespace(x).sum((x - 1) ** 2, axis=-1)


def rows(x, idx):
    xp = namespace(x)
    angles = xp.astype(idx, xp.float64) * 2.4
    return x[..., :1] * xp.cos(angles) + x[..., 1:2] * xp.sin(angles) - 1


def whole(x):
    return x[..., 2:] - 0.5


def losses(x, idx):
    xp = namespace(x)
    return objective(x)[..., None] + 0.01 * x[..., :1] * xp.sin(xp.astype(idx, xp.float64))


FORMS = {
    "whole": (objective, whole),
    "indexed": (objective, [whole, IndexedConstraints(rows, 1000)]),
    "sampled": (FiniteSum(losses, 1000), whole),
    "free": (objective, None),
}


def run(form, steps, **settings):
    fun, constraints = FORMS[form]
    return minimize(fun, START, constraints=constraints, max_evals=steps * STEP + 3, **SETTINGS | settings)


@both_games
@pytest.mark.parametrize("form", FORMS)
def test_it_takes_the_steps_of_ask_and_tell_with_few_waits(form, options):
    device = StrictBackend()
    fast, slow = run(form, 24, options=options, vectorized=True, backend=device), run(form, 24, options=options)
    assert fast.x_last == pytest.approx(slow.x_last, abs=1e-5)
    assert fast.fun == pytest.approx(slow.fun, abs=1e-5)
    assert (fast.nfev, fast.nit, fast.feasible) == (slow.nfev, slow.nit, slow.feasible)
    assert sorted(fast.active) == sorted(slow.active)
    shorter = StrictBackend()
    run(form, 22, options=options, vectorized=True, backend=shorter)
    assert abs(device.syncs - shorter.syncs) <= (form == "indexed") * 3  # the last pass varies


@both_games
@pytest.mark.parametrize("form", ["whole", "indexed"])
def test_a_checkpoint_resumes_exactly(form, options, tmp_path):
    settings = {"options": options, "vectorized": True}
    run(form, 30, checkpoint=tmp_path / "run", **settings)
    assert np.array_equal(
        run(form, 50, checkpoint=tmp_path / "run", **settings).x_last, run(form, 50, **settings).x_last
    )


def test_a_callback_sees_every_step_and_may_stop():
    seen = []

    def note(intermediate_result):
        seen.append((intermediate_result.nit, intermediate_result.nfev))
        if len(seen) == 25:
            raise StopIteration

    result = run("whole", 50, vectorized=True, callback=note)
    assert [step for step, _ in seen] == list(range(1, 26))
    assert seen[19] == (20, 20 * STEP)
    assert np.array_equal(result.x_last, run("whole", 25, vectorized=True).x_last)


@both_games
@pytest.mark.parametrize("limit", [3000, 9000, 20_000])
def test_the_budget_of_queries_holds(options, limit):
    asked = []

    def counted(x, idx):
        asked.append(len(x) * len(idx))
        return rows(x, idx)

    settings = {"options": options, "vectorized": True, "max_constraint_evals": limit, **SETTINGS}
    result = minimize(objective, START, constraints=IndexedConstraints(counted, 1000), **settings)
    assert limit - 2000 < result.ncev == sum(asked) <= limit


@pytest.mark.parametrize("calls", [1, 10])
def test_ctrl_c_loses_nothing(calls):
    values = []

    def interrupted(x):
        if len(values) == calls * STEP:
            raise KeyboardInterrupt
        values.extend(objective(x))
        return objective(x)

    with pytest.raises(KeyboardInterrupt) as caught:
        minimize(interrupted, START, vectorized=True, **SETTINGS)
    result = caught.value.result
    assert (result.nfev, result.nit, result.fun) == (len(values), calls, min(values))


@pytest.mark.parametrize("fault", [np.nan, 1e10, RuntimeError])
def test_failures_are_counted_and_survived(fault):
    rng, failed = np.random.default_rng(0), []

    def flaky(x):
        assert np.isfinite(x).all()
        bad = rng.random(1 if fault is RuntimeError else len(x)) < 0.1 * (len(failed) > 3)
        failed.append(np.broadcast_to(bad, len(x)).sum())
        if fault is RuntimeError and bad.any():
            raise fault
        return np.where(bad, 0.0 if fault is RuntimeError else fault, objective(x)), whole(x)

    result = minimize(flaky, START, vectorized=True, catch=RuntimeError, max_evals=1500, **SETTINGS)
    assert result.nfail == (0 if fault == 1e10 else sum(failed))  # a large value is a value
    assert sum(failed) > 50
    assert result.feasible
    assert result.fun == pytest.approx(0.5, rel=0.02)


def test_names_and_log_scales_reach_the_function_on_the_device():
    def named(x):
        return namespace(x["a"]).sum((x["a"] - 1) ** 2, axis=1) + (x["b"] - 2) ** 2

    settings = {"bounds": {"a": (-2, 2), "b": LogRange(0.1, 10)}, "method": "adszog", "seed": 0, "max_evals": 60}
    fast = minimize(named, {"a": [0.0, 0.0], "b": 1.0}, vectorized=True, backend=StrictBackend(), **settings)
    slow = minimize(lambda x: np.sum((x["a"] - 1) ** 2) + (x["b"] - 2) ** 2, {"a": [0.0, 0.0], "b": 1.0}, **settings)
    assert fast.x == pytest.approx(slow.x, abs=1e-5)


@both_games
def test_a_device_notices_its_first_failure_late_and_then_screens_each_step(options):
    calls = []

    def flaky(x):
        assert np.isfinite(to_host(x)).all()
        calls.append(x)
        bad = np.arange(x.shape[0]) == len(calls) % 3 + 9 * (len(calls) % 7 > 0)
        return objective(x) + device.asarray(np.where(bad, np.nan, 0.0)), whole(x)

    device = StrictBackend()
    result = minimize(flaky, START, vectorized=True, backend=device, options=options, max_evals=600, **SETTINGS)
    assert result.nfail >= 10 and result.nit > 70
    assert result.x_last == pytest.approx([1, 1, 0.55, 0.55], abs=0.15)
