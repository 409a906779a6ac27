"""Format versions. Each migration takes the raw JSON of one version to the next, and so never has to change."""

from collections.abc import Callable
from typing import Any

from .._backend import Backend
from . import format1, format2
from .codec import NewerData, decode, encode, reading

FORMAT_VERSION = 3

# Keyed by the version that each migration reads.
_MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: format1.to_format2, 2: format2.to_format3}


def format_of(envelope: Any) -> int:
    """Return the version under the key "format". Raise if this release cannot read it."""
    version = envelope.get("format") if isinstance(envelope, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no format version")
    if version > FORMAT_VERSION:
        raise NewerData(f"it has format version {version}, and this release reads up to {FORMAT_VERSION}")
    return version


def migrate(data: Any, version: int) -> Any:
    """Return `data` in the current format, leaving the original unchanged."""
    for step in range(version, FORMAT_VERSION):
        data = _MIGRATIONS[step](data)
    return data


def pack(value: Any, backend: Backend) -> dict[str, Any]:
    """Return `value` as JSON data, with its format version and its backend."""
    return {"format": FORMAT_VERSION, "backend": backend.name, "state": encode(value, backend)}


def unpack(data: Any, what: str, backend: Backend) -> Any:
    """Invert `pack`, for this or any earlier format version. `what` names the data in an error."""
    if _without_number(name := backend_of(data, what)) != _without_number(backend.name):
        raise ValueError(f"{what} was written with backend {name!r}, not {backend.name!r}.")
    with reading(what):
        return decode(migrate(data["state"], format_of(data)), backend)


def _without_number(backend: str) -> list[str]:
    """Drop the device number from a backend's name: a run may move between GPUs, whose random draws are the same."""
    return backend.split(":")[:2]


def backend_of(data: Any, what: str) -> str:
    with reading(what):
        format_of(data)
        return str(data["backend"])
