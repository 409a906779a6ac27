"""The engine's state as a versioned dictionary, and as a checkpoint file."""

import json
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ._backend import Backend, load_backend
from ._engine import Engine, EngineState
from ._plain import FORMAT_VERSION, check_version, decode, encode

_OVERHEAD = 0.05  # share of the run's time that may go into writing checkpoints


def dump_state(engine: Engine) -> dict[str, Any]:
    return {"format": FORMAT_VERSION, "backend": engine.backend.name, "state": encode(engine.saved(), engine.backend)}


def load_state(data: Any, what: str, backend: Backend | None = None) -> tuple[EngineState, Backend]:
    check_version(data, what)
    backend = backend or load_backend(data.get("backend", "numpy"))
    if data.get("backend") != backend.name:
        raise ValueError(f"{what} was written with backend {data.get('backend')!r}, not {backend.name!r}.")
    try:
        state = decode(data["state"], backend)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{what} is damaged ({error!r}).") from error
    if not isinstance(state, EngineState):
        raise ValueError(f"{what} is damaged: it holds no solver state.")
    return state, backend


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._due = 0.0
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint's folder {self._path.parent} does not exist.")

    def resume(self, fresh: EngineState, backend: Backend) -> EngineState:
        """The stored state if there is one, else `fresh`. A file of another problem is refused, not overwritten."""
        if not self._path.exists():
            return fresh
        what = f"The checkpoint {self._path}"
        try:
            data = json.loads(self._path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{what} is damaged, or was not written by zo-plugins ({error}).") from error
        state, _ = load_state(data, what, backend)
        same = {
            "variables or bounds": all(
                np.array_equal(getattr(state.space, name), getattr(fresh.space, name))
                for name in ("low", "high", "step")
            ),
            "method or options": (state.method_name, state.settings.options)
            == (fresh.method_name, fresh.settings.options),
            "numbers of indexed constraints or terms": (state.indexed, state.data_size)
            == (fresh.indexed, fresh.data_size),
        }
        for subject, holds in same.items():
            if not holds:
                raise ValueError(f"{what} belongs to a run with other {subject}. Use another path, or delete the file.")
        # Whoever held the pending points is gone.
        return replace(state, pending={}, restarts=fresh.restarts)

    def save_if_due(self, engine: Engine) -> None:
        if time.monotonic() >= self._due:
            self.save(engine)

    def save(self, engine: Engine) -> None:
        """A crash at any moment leaves either the old file or the new one."""
        began = time.monotonic()
        handle, temporary = tempfile.mkstemp(dir=self._path.parent, prefix=self._path.name, suffix=".tmp")
        try:
            with os.fdopen(handle, "w", encoding="ascii") as file:
                file.write(json.dumps(dump_state(engine)))
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, self._path)
        finally:
            Path(temporary).unlink(missing_ok=True)
        self._due = began + (time.monotonic() - began) / _OVERHEAD
