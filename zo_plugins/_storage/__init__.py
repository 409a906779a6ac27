"""State as JSON data, in durable and disposable records. docs/architecture.md says what a change to each needs."""

from .checkpoint import Checkpoint
from .codec import LAZY, NewerData, decode, encode, reading
from .migrations import FORMAT_VERSION, backend_of, format_of, migrate, pack, unpack
from .records import disposable, durable, snapshot

__all__ = [
    "FORMAT_VERSION",
    "LAZY",
    "Checkpoint",
    "NewerData",
    "backend_of",
    "decode",
    "disposable",
    "durable",
    "encode",
    "format_of",
    "migrate",
    "pack",
    "reading",
    "snapshot",
    "unpack",
]
