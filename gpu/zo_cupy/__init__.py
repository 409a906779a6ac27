"""The CuPy side of the array shim, loaded by `backend="cupy"`."""

import importlib
from typing import Any

from numpy.typing import NDArray

from zo_plugins._backend import Array, Backend, install_hint

__all__: list[str] = []


class CupyBackend(Backend):
    """Keeps the arrays that grow with the number of constraints on a CUDA device."""

    name = "cupy"
    chunk_entries = 2**28  # 2 GB of float64: few launches, and still within a small card

    def __init__(self) -> None:
        super().__init__()
        # Bare CuPy lacks parts of the standard.
        self.xp = importlib.import_module("array_api_compat.cupy")

    def download(self, array: Array) -> NDArray[Any]:
        values: NDArray[Any] = array.get()
        return values

    def largest(self, values: Array, count: int) -> Array:
        # CuPy's argpartition waits for the device twice; its sort does not.
        return values.argsort()[-count:]


def load() -> Backend:
    """The CuPy backend, or an error that says what is missing. There is no fall back to the CPU."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            f'backend="cupy" needs CuPy: {install_hint("cuda13")} (the extra is `cuda12` for a CUDA 12 driver).'
        ) from error
    try:
        # Importing succeeds without a driver, and missing libraries show up only at their first use.
        probe = cupy.ones((2, 2))
        float((probe @ probe).sum())
    except (RuntimeError, ImportError, OSError) as error:
        raise RuntimeError(
            f'backend="cupy" found CuPy but cannot use a GPU ({error}). Install an NVIDIA driver, check it with '
            f"`nvidia-smi`, and for the CUDA libraries {install_hint('cuda13')} (or `cuda12`, to match the driver)."
        ) from error
    return CupyBackend()
