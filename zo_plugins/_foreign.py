"""Handling of the user's non-NumPy ("foreign") arrays, without importing their libraries.

They may carry gradients, lie on a device, or have a dtype that NumPy lacks, such as bfloat16.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_cupy_array, is_jax_array, is_torch_array
from numpy.typing import NDArray

_NATIVE = frozenset({float, int, bool, type(None), np.float64, np.float32, np.int64, np.ndarray})


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of torch, JAX, CuPy, or another non-NumPy library that follows the array API."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and bool(is_array_api_obj(value))


def holds_foreign(value: Any) -> bool:
    """Whether `value` is a foreign array, or holds one at any depth of its lists, tuples and mappings."""
    if type(value) in _NATIVE:
        return False
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else None
    if items is None:
        return is_foreign(value)
    return not set(map(type, items)) <= _NATIVE and any(map(holds_foreign, items))  # a long list of numbers is cheap


def kind_of(value: Any) -> str:
    """Return NumPy's kind letter for an array's dtype, such as "b" or "c"; empty if it has no dtype."""
    dtype = getattr(value, "dtype", None)
    if dtype is None or hasattr(dtype, "kind") or not is_foreign(value):
        return str(getattr(dtype, "kind", ""))
    isdtype = array_namespace(value).isdtype
    kinds = {"bool": "b", "integral": "i", "complex floating": "c"}
    return next((letter for name, letter in kinds.items() if isdtype(dtype, name)), "f")


def to_host(value: Any) -> Any:
    """Return `value` with each foreign array replaced by a NumPy array, which may share its memory."""
    if not holds_foreign(value):
        return value
    if isinstance(value, Mapping):
        return {name: to_host(item) for name, item in value.items()}
    return [to_host(item) for item in value] if isinstance(value, list | tuple) else _download(value)


def floats(value: Any) -> Any:
    """Return one float64 array, detached from autograd. A foreign array stays on its device if that has float64."""
    if is_torch_array(value) and value.device.type != "mps":
        return value.detach().to_dense().double()
    if is_foreign(value) and not (is_torch_array(value) or is_jax_array(value)):  # JAX's float64 is opt-in
        xp = array_namespace(value)
        return xp.astype(value, xp.float64)
    return np.asarray(to_host(value), float)


def _download(array: Any) -> NDArray[Any]:
    found: NDArray[Any]
    if is_torch_array(array):
        tensor = array.detach().cpu().to_dense()
        found = (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)
    elif is_cupy_array(array):
        found = array.get()
    else:
        try:
            found = np.asarray(array)
        except (RuntimeError, TypeError, ValueError):  # this array leaves its device only on explicit request
            found = np.from_dlpack(array, device="cpu")
    return found.astype(float) if found.dtype.kind == "V" else found  # bfloat16 and its like
