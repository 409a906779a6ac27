"""The array shim: where large arrays live, and what the array API standard lacks."""

import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from ._foreign import holds_foreign, to_host

Array: TypeAlias = Any  # lives on the backend
Floats: TypeAlias = NDArray[np.float64]  # this and the next two live on the host
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

TINY = 1e-300  # keeps a denominator from being 0, and is too small to change any other

_ON_HOST = (np.ndarray, np.generic, float, bool)
_BACKEND_MODULES = {"cupy": "zo_cupy", "torch": "zo_torch"}


def no_rows() -> Indices:
    return np.zeros(0, np.int64)


def namespace(array: Array) -> Any:
    """Return the array API namespace of `array`. NumPy 2 is used directly, to avoid compat's slower wrappers."""
    return np if isinstance(array, _ON_HOST) else array_api_compat.array_namespace(array)


def like(values: Any, array: Array, dtype: Any = None) -> Array:
    """Return host `values` on the device of `array`, in its dtype unless another is given."""
    if isinstance(array, np.ndarray):
        return np.asarray(values, dtype=dtype or array.dtype)
    xp, device, dtype = namespace(array), array_api_compat.device(array), array.dtype if dtype is None else dtype
    if isinstance(values, float):
        return xp.full((), float(values), dtype=dtype, device=device)  # an upload would wait for the device
    if isinstance(values, _ON_HOST):
        values = np.array(values)  # torch takes neither a read-only array nor negative strides
    if array_api_compat.is_torch_array(array):  # a blocking copy would wait for all queued work
        return xp.asarray(values, dtype=dtype, device="cpu").to(device, non_blocking=True)
    return xp.asarray(values, dtype=dtype, device=device)


class Constant:
    """A host array that is uploaded only once."""

    def __init__(self, make: Callable[[], Floats]) -> None:
        self._make, self._copy = make, None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make,)

    def like(self, array: Array) -> Array:
        copy = self._copy
        if type(copy) is not type(array) or array_api_compat.device(copy) != array_api_compat.device(array):
            self._copy = copy = like(self._make(), array)
        return copy


def pick(array: Array, indices: Indices) -> Array:
    """Return the entries of the last axis of `array` at host `indices`."""
    if isinstance(array, np.ndarray):
        return array[..., indices]  # `take` would first copy the whole of a sliced array
    xp = namespace(array)
    return xp.take(array, like(indices, array, xp.int64), axis=array.ndim - 1)


def times_columns(vector: Array, matrix: Array, first: int) -> Array:
    """Return `vector @ matrix[:, first:]`. NumPy reads such a slice in place, but CuPy would first copy it."""
    return vector @ matrix[:, first:] if isinstance(matrix, np.ndarray) else (vector @ matrix)[first:]


def clipped(array: Array, low: Any = None, high: Any = None) -> Array:
    """Clip in one operation, at numbers or else at arrays. The standard's `clip` would wait for torch's device."""
    if isinstance(array, _ON_HOST):
        array = array if low is None else np.maximum(array, low)
        return array if high is None else np.minimum(array, high)
    return array.clip(low, high) if hasattr(array, "clip") else namespace(array).clip(array, low, high)


def positive_part(array: Array) -> Array:
    return clipped(array, 0.0)


def finite_or_zero(array: Array) -> Array:
    if isinstance(array, np.ndarray) and np.isfinite(array.sum()):
        return array  # on the host the check needs no sync, and saves two passes
    if array_api_compat.is_torch_array(array):
        return array.nan_to_num(0.0, 0.0, 0.0)  # its `isfinite` is four operations
    xp = namespace(array)
    return xp.where(xp.isfinite(array), array, like(0.0, array))


def key_of(seed: list[int]) -> int:
    """Return 64 well-mixed bits, for a generator that takes one number as its seed."""
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


class Backend:
    """NumPy on the host. A subclass moves the arrays that grow with the number of constraints elsewhere."""

    name = "numpy"
    xp: Any = np
    device: Any = None
    chunk_entries = 2**19  # constraints times variables in one call of a constraint pass: sized for a CPU's cache
    survives_fork = True  # whether a forked process can go on using the library

    def __init__(self) -> None:
        self.syncs = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # modules do not pickle

    def asarray(self, values: Any) -> Array:
        """Convert numbers, arrays of any library, or lists of those to float64 here. The result may share memory."""
        return np.asarray(to_host(values), dtype=np.float64)

    def indices(self, values: Any) -> Array:
        return self.xp.asarray(values, dtype=self.xp.int64)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.int64, device=self.device)

    def draws(self, seed: list[int], normal: tuple[int, ...], uniform: int) -> tuple[Array, Array]:
        """Draw standard normals of shape `normal`, and `uniform` numbers in [0, 1), fixed by `seed` and the backend."""
        rng = np.random.Generator(np.random.SFC64(seed))  # NumPy's fastest
        return self.asarray(rng.standard_normal(normal)), self.asarray(rng.random(uniform))

    def pass_bytes(self) -> float:
        """Return the bytes that one chunk of a constraint pass may take now."""
        return np.inf

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(to_host(array))

    def host(self, array: Array) -> NDArray[Any]:
        """Bring `array` to the host. All transfers go through here, so that `syncs` counts every device wait."""
        self.syncs += 1
        return self.download(array)

    def note_wait(self, value: Any) -> Any:
        """Count the wait for a user's device value that is about to be read as a number, and return the value."""
        self.syncs += holds_foreign(value)
        return value

    def largest(self, values: Array, count: int) -> Array:
        """Return the positions of the `count` largest entries of a vector, in no particular order."""
        if count >= values.shape[0]:
            return self.arange(0, values.shape[0])
        return self.xp.argpartition(values, -count)[-count:]

    def top(self, values: Array, count: int) -> tuple[Indices, Floats]:
        """Return the positions and values of the `count` largest entries, largest first, in one transfer."""
        where = self.largest(values, count)
        both = self.host(self.xp.stack([self.xp.astype(where, self.xp.float64), self.xp.take(values, where)]))
        order = np.lexsort((both[0], -both[1]))
        return both[0, order].astype(np.int64), both[1, order]

    def maximum(self, values: Array) -> float:
        """Return the largest entry: -inf if there is none, NaN if any is NaN."""
        return float(self.host(self.xp.max(values))) if values.shape[0] else -np.inf


def load_backend(backend: str | Backend) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if backend == "numpy":
        return Backend()
    module = _BACKEND_MODULES.get(backend.partition(":")[0]) if isinstance(backend, str) else None
    if module is None:
        raise ValueError(f"Unknown backend {backend!r}: choose 'numpy', 'torch', 'torch:cuda' or 'cupy'.")
    loaded: Backend = importlib.import_module(module).load(backend)
    return loaded


def install_hint(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in a clone of zo-plugins'
