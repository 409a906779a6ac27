"""Records to and from strict JSON values, and the errors for data that cannot be read. Nothing is ever unpickled."""

import base64
import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path, PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from .._backend import Backend
from .records import CLASSES, TAGS

LAZY = "lazy"  # `Annotated[Any, LAZY]` marks a field that `decode` leaves as JSON, for its owner to decode or drop

_PLAIN = frozenset({type(None), bool, int, str})
_SHORT = 64  # items: such an array or list is cheaper to repeat than to share
_DTYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}

Share = Callable[[Any], Any]  # returns JSON data for an array, a frozen record, or a long list of frozen records


class NewerData(Exception):
    """The data holds something that only a later release writes. The message says what, as in "it has ..."."""


class UnreadableData(ValueError):
    """The error that reaches the user: it names the data, and says whether it is damaged or newer."""


@contextlib.contextmanager
def reading(what: str, remedy: str = "") -> Iterator[None]:
    """Turn errors in reading `what` into `UnreadableData`. The block must call none of the user's functions."""
    try:
        yield
    except UnreadableData:
        raise  # an inner `reading` has already named the part at fault
    except NewerData as error:
        raise UnreadableData(
            f"{what} comes from a newer zo-plugins: {error}. It was left as it is. Upgrade zo-plugins to open it."
        ) from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UnreadableData(
            f"{what} is damaged, or was not written by zo-plugins ({cause}). It was left as it is. {remedy}".strip()
        ) from error


@cache
def _fields(cls: Any) -> dict[str, Any]:
    """Return the annotation of each field of a record."""
    hints = get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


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
    for name, kind in _fields(cls).items():
        is_lazy = LAZY in getattr(kind, "__metadata__", ())
        try:
            values[name] = data[name] if is_lazy else _as_kind(decode(data[name], backend), kind)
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
            with contextlib.suppress(_WrongKind):
                return _as_kind(value, option)
        raise _WrongKind
    if origin is Any or not isinstance(origin, type):
        return value
    if issubclass(origin, Enum):
        return origin(value)
    if not isinstance(value, int | float if origin is float else origin):
        raise _WrongKind
    return [_as_kind(item, *arguments) for item in value] if isinstance(value, list) else value
