"""A JSON file that is replaced atomically."""

import json
import os
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import reading

_OVERHEAD = 0.05  # share of the run's time that may go into writing checkpoints


class Checkpoint:
    """The file in which a run is saved. A crash at any moment leaves either the old content or the new."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()  # the user's function may change the working folder
        self._due = 0.0
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint's folder {self._path.parent} does not exist.")

    def __str__(self) -> str:
        return f"The checkpoint {self._path}"

    @property
    def exists(self) -> bool:
        return self._path.exists()

    @property
    def due(self) -> bool:
        """Whether another write would stay within its share of the time."""
        return time.monotonic() >= self._due

    def read(self) -> Any:
        with reading(str(self)):
            return json.loads(self._path.read_bytes())

    def verify(self, data: dict[str, Any]) -> None:
        """Check what `read` gave against its checksum, which a file of format 1 lacks."""
        content = {key: value for key, value in data.items() if key != "crc"}
        with reading(str(self)):
            if "crc" in data and data["crc"] != zlib.crc32(json.dumps(content).encode()):
                raise ValueError("its checksum is wrong")

    def write(self, content: Callable[[], dict[str, Any]]) -> None:
        """`content` is a function, since making the data is part of the cost."""
        began = time.monotonic()
        text = json.dumps(content())
        handle, temporary = tempfile.mkstemp(dir=self._path.parent, prefix=self._path.name, suffix=".tmp")
        try:
            with os.fdopen(handle, "w", encoding="ascii") as file:
                file.write(f'{{"crc": {zlib.crc32(text.encode())}, {text.removeprefix("{")}')  # one more key
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, self._path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        self._due = began + (time.monotonic() - began) / _OVERHEAD
