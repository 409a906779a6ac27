"""Records to and from strict JSON values. Nothing is ever unpickled."""

import base64
import dataclasses
import math
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path, PurePath
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from .._backend import Backend
from .errors import NewerData
from .records import CLASSES, TAGS

LAZY = "lazy"  # `Annotated[Any, LAZY]` marks a field that `decode` leaves as JSON, for its owner to decode or drop

_PLAIN = frozenset({type(None), bool, int, str})
_SHORT = 64  # items: such an array or list is cheaper to repeat than to share
_DTYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}

Share = Callable[[Any], Any]  # returns JSON data for an array, a frozen record, or a long list of frozen records


class _Field(NamedTuple):
    """The type and marker in the annotation of one field of a record."""

    kind: Any
    mark: Any  # LAZY or None


@cache
def _fields(cls: Any) -> dict[str, _Field]:
    hints, found = get_type_hints(cls, include_extras=True), {}
    for field in dataclasses.fields(cls):
        hint = hints[field.name]
        found[field.name] = _Field(*get_args(hint)) if get_origin(hint) is Annotated else _Field(hint, None)
    return found


def encode(value: Any, backend: Backend, share: Share | None = None) -> Any:
    """Return `value` as JSON data. Immutable parts go to `share`, so that a writer can store each only once."""
    if type(value) in _PLAIN:
        return value
    if type(value) in TAGS:
        return share(value) if share and _is_frozen(value.__class__) else encode_whole(value, backend, share)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"@": "float", "value": str(value)}
    if isinstance(value, list | tuple):
        if share and len(value) > _SHORT and all(map(_is_frozen, set(map(type, value)))):
            return share(value)
        return [encode(item, backend, share) for item in value]
    if isinstance(value, dict):
        return {"@": "dict", "items": [[encode(each, backend, share) for each in pair] for pair in value.items()]}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.generic):
        return encode(value.item(), backend)
    if isinstance(value, int | str):  # of a user's own class
        return value
    if isinstance(value, PurePath):
        return {"@": "path", "value": str(value)}
    return share(value) if share and math.prod(value.shape) > _SHORT else encode_whole(value, backend)


@cache
def _is_frozen(cls: Any) -> bool:
    return cls in TAGS and bool(cls.__dataclass_params__.frozen)


def encode_whole(value: Any, backend: Backend, share: Share | None = None) -> Any:
    """Return a record, list or array as JSON data. Its parts may go to `share`, but never the value itself."""
    cls: Any = type(value)
    if isinstance(value, list | tuple):
        return [encode(item, backend, share) for item in value]
    if cls in TAGS:
        data = {"@": TAGS[cls]}
        for name in _fields(cls):  # most fields are plain, and a checkpoint comes here after every evaluation
            item = getattr(value, name)
            data[name] = item if type(item) in _PLAIN else encode(item, backend, share)
        return data
    on_host = isinstance(value, np.ndarray)
    array = value if on_host else backend.host(value)
    kind = array.dtype.kind
    text = base64.b64encode(np.asarray(array, _DTYPES[kind]).tobytes()).decode()
    return {"@": "array" if on_host else "device array", "kind": kind, "shape": list(array.shape), "data": text}


def decode(data: Any, backend: Backend) -> Any:
    """Invert `encode`. Call it inside `reading`, which rewords its errors for the user."""
    if isinstance(data, list):
        return [decode(item, backend) for item in data]
    if not isinstance(data, dict):
        return data
    tag = data["@"]
    if tag == "float":
        return float(data["value"])
    if tag == "path":
        return Path(data["value"])
    if tag == "dict":
        return dict(decode(data["items"], backend))
    if tag in ("array", "device array"):
        raw = base64.b64decode(data["data"], validate=True)
        array = np.frombuffer(raw, _DTYPES[data["kind"]]).reshape(data["shape"]).copy()
        return array if tag == "array" else backend.asarray(array)
    if tag not in CLASSES:
        raise ValueError(f"{tag!r} is no kind of record")
    return _decode_record(CLASSES[tag], data, backend)


def _decode_record(cls: Any, data: dict[str, Any], backend: Backend) -> Any:
    """Build a record, requiring every field: a default would hide damage, or a change made without a migration."""
    values = {}
    for name, field in _fields(cls).items():
        try:
            values[name] = data[name] if field.mark == LAZY else _as_kind(decode(data[name], backend), field.kind)
        except _WrongKind:
            raise ValueError(f"the field {name!r} of its {TAGS[cls]!r} holds the wrong kind of value") from None
    if unknown := data.keys() - values.keys() - {"@"}:
        raise NewerData(f"its {TAGS[cls]!r} has the unknown field {min(unknown)!r}")
    return cls(**values)


class _WrongKind(Exception):
    """A decoded value does not fit its field's annotation."""


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind) or kind, get_args(kind)


def _as_kind(value: Any, kind: Any) -> Any:
    """Return `value`, checked against the annotation `kind` and with its enums restored."""
    if type(value) is kind:
        return value
    origin, arguments = _parts(kind)
    if origin in (Union, UnionType):
        if type(value) in arguments:
            return value
        for option in arguments:
            try:
                return _as_kind(value, option)
            except _WrongKind:
                continue
        raise _WrongKind
    if origin is Any or not isinstance(origin, type):
        return value
    if issubclass(origin, Enum):
        return origin(value)
    if not isinstance(value, int | float if origin is float else origin):
        raise _WrongKind
    return [_as_kind(item, *arguments) for item in value] if isinstance(value, list) else value
