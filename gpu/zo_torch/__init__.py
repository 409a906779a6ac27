"""The PyTorch array backend, loaded by `backend="torch"` or `"torch:cuda"`."""

import importlib
import math
import re
from typing import Any

from numpy.typing import NDArray

from zo_plugins._backend import Array, Backend, install_hint, key_of, load_backend
from zo_plugins._device import DeviceBackend

__all__: list[str] = []

_NAMES = re.compile(r"torch(:cpu|:cuda(:(0|[1-9][0-9]*))?)?")


class TorchBackend(DeviceBackend):
    """Keeps the arrays that grow with the number of constraints in float64 tensors, on the CPU or a CUDA device."""

    def __init__(self, name: str, device: Any) -> None:
        super().__init__()
        self.name, self.device = name, device
        self.xp, self._torch = importlib.import_module("array_api_compat.torch"), importlib.import_module("torch")
        if device.type == "cpu":
            self.chunk_entries = 4 * Backend.chunk_entries  # calls cost more than NumPy's, and use several threads

    def __reduce__(self) -> tuple[Any, ...]:
        return load_backend, (self.name,)  # raises a clear error if the device is missing on loading

    def owns(self, array: Any) -> bool:
        return isinstance(array, self._torch.Tensor)

    def free_bytes(self) -> float:
        if self.device.type == "cpu":
            return math.inf
        cuda, device = self._torch.cuda, self.device
        return float(cuda.mem_get_info(device)[0] + cuda.memory_reserved(device) - cuda.memory_allocated(device))

    def upload(self, values: NDArray[Any]) -> Array:
        # A blocking copy would wait for all queued work on the device.
        return self._torch.from_numpy(values).to(self.device, non_blocking=True)

    def adopt(self, array: Array) -> Array:
        return (array.detach() if array.requires_grad else array).to_dense().to(self.device).double()

    def download(self, array: Array) -> NDArray[Any]:
        # Copy on the CPU too: a tensor cannot be made read-only, so the caller could change it.
        values: NDArray[Any] = array.to("cpu", copy=True).numpy()
        return values

    def draws(self, seed: list[int], normal: tuple[int, ...], uniform: int) -> tuple[Array, Array]:
        torch = self._torch
        # CUDA's generator is a counter and a key, so a new one costs no work on the device.
        generator = torch.Generator(self.device).manual_seed(key_of(seed))
        how = {"generator": generator, "dtype": torch.float64, "device": self.device}
        return torch.randn(normal, **how), torch.rand(uniform, **how)

    def largest(self, values: Array, count: int) -> Array:
        return self._torch.topk(values, min(count, values.shape[0]), sorted=False).indices


def load(name: str) -> Backend:
    """Return the named backend, or raise an error that says what is missing. Never falls back to the CPU."""
    if not _NAMES.fullmatch(name):
        raise ValueError(f"Unknown backend {name!r}: choose 'torch' for the CPU, 'torch:cuda', or 'torch:cuda:1'.")
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise ImportError(f'backend="{name}" needs PyTorch: {install_hint("torch")}.') from error
    if name in ("torch", "torch:cpu"):
        return TorchBackend("torch", torch.device("cpu"))
    return TorchBackend(name, _cuda_device(torch, name))


def _cuda_device(torch: Any, name: str) -> Any:
    if not torch.cuda.is_available():
        remedy = (
            "Install an NVIDIA driver, and check it with `nvidia-smi`."
            if torch.backends.cuda.is_built()
            else f"This build, {torch.__version__}, has no CUDA: install one that has."
        )
        raise RuntimeError(f'backend="{name}" found PyTorch but no GPU. {remedy} For the CPU, pass backend="torch".')
    # The current device is per thread, so pin its index here.
    number = name.removeprefix("torch:cuda").removeprefix(":")
    index, count = int(number) if number else torch.cuda.current_device(), torch.cuda.device_count()
    if index >= count:
        raise RuntimeError(f'backend="{name}" names a GPU that is not there: PyTorch sees {count}, numbered from 0.')
    try:
        # A build that is too old or too new for the card fails only at its first kernel.
        probe = torch.ones((2, 2), dtype=torch.float64, device=torch.device("cuda", index))
        float((probe @ probe).sum())
    except RuntimeError as error:
        raise RuntimeError(f'backend="{name}" found a GPU, but PyTorch cannot use it ({error}).') from error
    return probe.device
