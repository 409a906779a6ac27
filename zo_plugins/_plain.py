"""State as plain data: registered dataclasses to and from JSON values. Nothing is ever unpickled."""

import base64
import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ._backend import Backend

FORMAT_VERSION = 1

T = TypeVar("T")
_RECORDS: dict[str, Any] = {}
_DTYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}


def stored(cls: type[T]) -> type[T]:
    """Register a dataclass. Its name and its fields' names are part of the storage format."""
    _RECORDS[cls.__name__] = cls
    return cls


def snapshot(value: T) -> T:
    """A copy that later changes to `value` cannot reach. Arrays and frozen records never change, so they are shared."""
    copy: Any = value
    if isinstance(value, list):
        copy = [snapshot(item) for item in value]
    elif isinstance(value, dict):
        copy = {key: snapshot(item) for key, item in value.items()}
    elif type(value).__name__ in _RECORDS and not copy.__dataclass_params__.frozen:
        copy = type(value)(**{name: snapshot(field) for name, field in vars(value).items()})
    return copy  # type: ignore[no-any-return]


def encode(value: Any, backend: Backend, rewrite: Callable[[Any], Any] | None = None) -> Any:
    """`value` as strict JSON data. `rewrite` may replace each record on the way."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"@": "float", "value": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode(item, backend, rewrite) for item in value]
    if isinstance(value, dict):
        return {"@": "dict", "items": encode(list(value.items()), backend, rewrite)}
    if dataclasses.is_dataclass(value):
        value = rewrite(value) if rewrite else value
        if value is None:
            return None
        fields = {f.name: encode(getattr(value, f.name), backend, rewrite) for f in dataclasses.fields(value)}
        return {"@": type(value).__name__, **fields}
    on_host = isinstance(value, np.ndarray)
    array = value if on_host else backend.host(value)
    kind = array.dtype.kind
    data = base64.b64encode(np.asarray(array, _DTYPES[kind]).tobytes()).decode()
    return {"@": "array" if on_host else "device array", "kind": kind, "shape": list(array.shape), "data": data}


def decode(data: Any, backend: Backend) -> Any:
    if isinstance(data, list):
        return [decode(item, backend) for item in data]
    if not isinstance(data, dict):
        return data
    tag = data["@"]
    if tag == "float":
        return float(data["value"])
    if tag == "dict":
        return dict(decode(data["items"], backend))
    if tag in ("array", "device array"):
        raw = base64.b64decode(data["data"], validate=True)
        array = np.frombuffer(raw, _DTYPES[data["kind"]]).reshape(data["shape"]).copy()
        return array if tag == "array" else backend.asarray(array)
    record = _RECORDS[tag](**{name: decode(field, backend) for name, field in data.items() if name != "@"})
    return record.expand(backend) if hasattr(record, "expand") else record


def check_version(data: Any, what: str) -> None:
    version = data.get("format") if isinstance(data, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{what} is damaged, or was not written by zo-plugins: it has no format version.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{what} has format version {version}, from a newer zo-plugins; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade zo-plugins to open it."
        )
