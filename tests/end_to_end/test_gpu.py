import importlib.util
import runpy
from pathlib import Path

import pytest

import zo_nevergrad
from phases import bowl
from support import StrictBackend
from zo_plugins import Solver, ZOMinimaxSampler, minimize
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


def test_the_check_passes_on_a_stand_in_device(capsys):
    assert CHECK["disagreements"](StrictBackend()) == []
    CHECK["compare_times"](StrictBackend(), 3, 2000)
    assert capsys.readouterr().out.count("times as long") == 2


@pytest.mark.gpu
@needs_gpu
def test_the_gpu_agrees_with_the_cpu():
    assert CHECK["disagreements"](load_backend("cupy")) == []


@pytest.mark.gpu
@needs_gpu
def test_every_front_end_runs_on_the_gpu(front_end):
    assert front_end(bowl, [0.1] * 3, [(0, 1)] * 3, 90, backend="cupy").fun == pytest.approx(0.18)
