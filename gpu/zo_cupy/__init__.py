"""The CuPy side of the array shim, loaded by `backend="cupy"`."""

import importlib
import math
import threading
from typing import Any

from zo_plugins._backend import Array, Backend, install_hint, key_of
from zo_plugins._device import DeviceBackend

__all__: list[str] = []


class CupyBackend(DeviceBackend):
    """Keeps the arrays that grow with the number of constraints on the CUDA device that was current at first."""

    name = "cupy"

    def __init__(self) -> None:
        super().__init__()
        # Bare CuPy lacks parts of the standard.
        self._xp, self._library = importlib.import_module("array_api_compat.cupy"), importlib.import_module("cupy")
        self.device, self._thread = self._library.cuda.Device(), threading.local()

    @property
    def _cupy(self) -> Any:
        """CuPy, on this backend's device. The current one is per thread, and a new thread begins on device 0."""
        if not vars(self._thread):
            self.device.use()
            self._thread.pinned = True
        return self._library

    @property
    def xp(self) -> Any:
        return self._cupy and self._xp

    def owns(self, array: Any) -> bool:
        return isinstance(array, self._cupy.ndarray)

    def free_bytes(self) -> float:
        pool, (free, _) = self._cupy.get_default_memory_pool(), self._cupy.cuda.runtime.memGetInfo()
        allowed = pool.get_limit() - pool.used_bytes() if pool.get_limit() else math.inf
        return float(min(free + pool.free_bytes(), allowed))

    def draws(self, seed: list[int], normal: tuple[int, ...], uniform: int) -> tuple[Array, Array]:
        rng = self._cupy.random.default_rng(key_of(seed))
        return rng.standard_normal(normal), rng.random(uniform)


def load(name: str) -> Backend:
    """The CuPy backend, or an error that says what is missing. There is no fall back to the CPU."""
    if name != CupyBackend.name:
        raise ValueError(f"Unknown backend {name!r}: 'cupy' takes no device. It uses CuPy's current one.")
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
