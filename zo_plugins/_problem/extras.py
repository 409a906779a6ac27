"""Extra outputs: whatever else an evaluation returns, such as the path of its result file. Only the log reads them."""

from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import numpy as np

from .._foreign import is_foreign, to_host

Extras = dict[str, Any]


def read_extras(outputs: Any) -> Extras:
    """Return a storable copy of the extra outputs, so that they read the same before and after a resume."""
    if outputs is not None and not isinstance(outputs, Mapping):
        raise TypeError(
            f"Extra outputs must be a dict by name, as in `f, c, {{'file': path}}`, not {type(outputs).__name__}."
        )
    return {str(name): _kept(value) for name, value in (outputs or {}).items()}


def _kept(value: Any) -> Any:
    value = to_host(value) if is_foreign(value) else value
    if hasattr(value, "to_dict") and hasattr(value, "iloc"):  # pandas
        value = value.to_dict()
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "fib":
        return value.copy()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return read_extras(value)
    if isinstance(value, list | tuple):
        return [_kept(item) for item in value]
    if value is None or isinstance(value, bool | PurePath):
        return value
    if isinstance(value, str):
        return "".join(value)  # a plain str, not a subclass
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else f"<not kept: {type(value).__name__}>"


def extras_at(extras: Extras, position: int, count: int) -> Extras:
    """Return one point's extra outputs from a vectorized call. A value without one entry per point is shared."""

    def own(value: Any) -> Any:
        return _kept(value[position]) if isinstance(value, list | np.ndarray) and len(value) == count else value

    return {name: own(value) for name, value in extras.items()}


def size_of(value: Any) -> int:
    """Estimate the memory that `value` takes, in 8-byte numbers."""
    if isinstance(value, dict | list):
        return 8 + sum(map(size_of, value.values() if isinstance(value, dict) else value))
    return value.size if isinstance(value, np.ndarray) else 4 + len(value) // 8 if isinstance(value, str) else 4
