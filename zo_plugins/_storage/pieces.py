"""A state as JSON texts that refer to each other, so that saving it again costs only what has changed.

Most of a run's state is arrays and frozen records, which never change. Each is written once, as a *piece*, and is
deleted once nothing refers to it.
"""

import json
from dataclasses import dataclass
from typing import Any

from .._backend import Backend
from .codec import encode, encode_whole

ROOT = 0  # the number of the piece that holds the state itself

_text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass
class _Piece:
    """A value that has been written. Holding it keeps any other object from taking its `id`."""

    key: int | tuple[int, ...]
    value: Any
    number: int
    parts: list["_Piece"]
    users: int = 0


class Pieces:
    """Splits states into pieces, and remembers the last state's so that only new ones are written."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._count = backend, ROOT
        self._by_key: dict[int | tuple[int, ...], _Piece] = {}
        self._parts: list[_Piece] = []  # of the piece that is being encoded; afterwards, of the root
        self._texts: dict[int, str] = {}

    def split(self, state: Any) -> tuple[dict[int, str], list[int]]:
        """Return the texts to write, by piece number, and the numbers of the pieces to delete."""
        released, self._parts, self._texts = self._parts, [], {}
        self._texts[ROOT] = _text(encode(state, self._backend, self._share))
        unused = []
        while released:
            piece = released.pop()
            piece.users -= 1
            if not piece.users:
                unused.append(self._by_key.pop(piece.key).number)
                released += piece.parts
        texts, self._texts = self._texts, {}
        return texts, unused

    def _share(self, value: Any) -> dict[str, Any]:
        key = tuple(map(id, value)) if isinstance(value, list | tuple) else id(value)  # a list itself may change
        piece = self._by_key.get(key)
        if piece is None:
            outer, self._parts = self._parts, []
            text = _text(encode_whole(value, self._backend, self._share))
            self._count += 1
            self._texts[self._count] = text
            held = list(value) if isinstance(key, tuple) else value
            piece = self._by_key[key] = _Piece(key, held, self._count, self._parts)
            self._parts = outer
        piece.users += 1
        self._parts.append(piece)
        return {"@": "piece", "number": piece.number}


def joined(texts: dict[int, str], number: int = ROOT) -> Any:
    """Reassemble the JSON data of the whole state from its pieces."""
    return json.loads(
        texts[number], object_hook=lambda node: joined(texts, node["number"]) if node["@"] == "piece" else node
    )
