import importlib.util
import multiprocessing
import runpy
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import array_api_strict as strict
import numpy as np
import optuna
import pytest

import zo_nevergrad
from phases import bowl
from support import StrictBackend, flat_values
from zo_plugins import (
    IndexedConstraints,
    Solver,
    ZOMinimaxSampler,
    equality,
    minimize,
    set_constraints,
    trial_constraints,
)
from zo_plugins._backend import load_backend

CHECK = runpy.run_path(str(Path(__file__).parents[2] / "gpu" / "check.py"))


def has_gpu():
    try:
        return bool(load_backend("cupy"))
    except (ImportError, RuntimeError):
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="no CuPy with a CUDA device")


@pytest.mark.skipif(has_gpu(), reason="a GPU is present")
def test_without_a_gpu_every_front_end_says_what_to_install():
    makers = [
        lambda: minimize(pytest.fail, [0.0], backend="cupy"),
        lambda: Solver([0.0], backend="cupy"),
        lambda: ZOMinimaxSampler(backend="cupy"),
        lambda: zo_nevergrad.ZOMinimaxOptimizer(backend="cupy"),
    ]
    for make in makers:
        with pytest.raises(
            RuntimeError if importlib.util.find_spec("cupy") else ImportError, match=r"pip install .*cuda13"
        ):
            make()


def test_without_torch_every_front_end_says_what_to_install(front_end, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r'needs PyTorch: run `pip install "\.\[torch\]"'):
        front_end(pytest.fail, [0.0], [(0, 1)], 5, backend="torch:cuda")


@pytest.mark.parametrize("name", ["jax", "cupy:1", "numpy:cpu", None])
def test_an_unknown_backend_is_refused(name):
    with pytest.raises(ValueError, match="Unknown backend"):
        Solver([0.0], backend=name)


@pytest.mark.slow
def test_the_check_passes_on_a_stand_in_device():
    assert CHECK["disagreements"](StrictBackend()) == []


def test_the_check_times_a_part_of_a_long_job_and_says_so():
    job = CHECK["jobs"]()[-1]._replace(least=10**5)
    (timing,) = CHECK["timings"](job, StrictBackend(), 0.0)
    text = CHECK["table"](
        [job.title, "other"], {job.title: (4 * timing.seconds, 1.0, 4096)}, {"s": {job.title: timing}}
    )
    assert "(chunks of 4,096 rows) | " in text
    assert "(estimated from 0.01% of the job), 4.0 times NumPy's speed |" in text
    assert text.endswith("| other | not measured | not measured |")


def test_a_top_k_waits_once():
    backend = StrictBackend()
    assert backend.top(backend.asarray(np.arange(10.0**4)), 74)[0][0] == 10**4 - 1
    assert backend.syncs == 1


@pytest.mark.parametrize("d", [1, 40])
def test_a_pass_keeps_within_half_of_the_free_memory(d):
    def rows(x, idx):
        normals = strict.astype(idx, strict.float64)[:, None] + strict.zeros_like(x)
        return strict.sum(normals * x, axis=1) + 1

    backend, m = StrictBackend(free=20e6), 400_000 // d
    tracemalloc.start()
    try:
        families = [IndexedConstraints(rows, m)] * 2
        result = minimize(np.sum, np.zeros(d), constraints=families, backend=backend, max_evals=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.ncev >= 2 * m
    assert backend.free / 10 < peak < backend.free / 2


def test_device_values_are_taken_wherever_numbers_are():
    on = StrictBackend().asarray
    constraints = [
        lambda x: equality(on([1.0, 2.0]), np.array([4.0, 8.0])),
        lambda x: equality([on(1.0)], on(2.0)),
        {"type": "ineq", "fun": lambda x: [on(1.0), 2.0]},
    ]
    for backend in ("numpy", StrictBackend()):
        result = minimize(lambda x: on(3.0), on([0.0]), constraints=constraints, backend=backend, max_evals=1)
        assert (result.fun, flat_values(result)) == (3, [-3, -5, -6, -10, -1, -3, -1, -2])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    set_constraints(trial := study.ask(), on([-1.0, 2.0]))
    assert trial_constraints(study.tell(trial, 0.0))["c"].tolist() == [-1, 2]


def test_a_forking_executor_is_refused_before_any_evaluation():
    forking = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
    with forking, pytest.raises(ValueError, match=r"forked process.*spawn"):
        minimize(pytest.fail, [0.0], known_constraints=pytest.fail, backend=StrictBackend(), executor=forking)


def test_a_checkpoint_may_move_to_another_gpu_but_not_to_the_cpu(tmp_path):
    def opened(name):
        backend = StrictBackend()
        backend.name = name
        return Solver([0.0], backend=backend, checkpoint=tmp_path / "run.json")

    opened("torch:cuda:1").tell([0.0], 5.0)
    assert opened("torch:cuda").result().fun == 5
    with pytest.raises(ValueError, match="written with backend 'torch:cuda:1', not 'torch'"):
        opened("torch")


@pytest.mark.gpu
@needs_gpu
def test_the_gpu_agrees_with_the_cpu():
    assert CHECK["disagreements"](load_backend("cupy")) == []


@pytest.mark.gpu
@needs_gpu
def test_every_front_end_runs_on_the_gpu(front_end):
    assert front_end(bowl, [0.1] * 3, [(0, 1)] * 3, 90, backend="cupy").fun == pytest.approx(0.18)
