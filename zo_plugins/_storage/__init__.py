"""State as plain JSON data, in two tiers. docs/architecture.md says what each kind of change needs."""

from .checkpoint import Checkpoint
from .codec import LAZY, decode, encode
from .errors import NewerData, reading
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
