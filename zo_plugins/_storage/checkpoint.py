"""The file behind `checkpoint=`: a SQLite database with a run's log and its present state, as JSON texts."""

import contextlib
import json
import os
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .._backend import Backend
from .codec import encode, reading
from .migrations import FORMAT_VERSION
from .pieces import Pieces, joined

_SQLITE = b"SQLite format 3\0"
_PATIENCE = 2.0  # seconds that one writer waits for another, which takes milliseconds unless it holds the file
_READERS_PATIENCE = 600_000  # milliseconds that a commit waits for a program that is reading the file
_TABLES = (
    "CREATE TABLE run (format INTEGER, backend TEXT, records INTEGER, version TEXT)",
    "CREATE TABLE state (number INTEGER PRIMARY KEY, crc INTEGER, json TEXT)",
    "CREATE TABLE log (number INTEGER PRIMARY KEY, crc INTEGER, json TEXT, format INTEGER)",
)

Records = Callable[[int], Iterable[Any]]  # returns the log's records from a given position on


class Checkpoint:
    """A checkpoint file. Each write is one transaction, so a crash leaves the old content or the new.

    A write is refused if the file has changed since this object last saw it. With `exclusive`, it also keeps other
    writers out until `close`. Otherwise the file is open only during a read or a write.
    """

    def __init__(self, path: str | os.PathLike[str], backend: Backend, *, exclusive: bool = False) -> None:
        self._path = Path(path).absolute()  # the user's function may change the working folder
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint's folder {self._path.parent} does not exist.")
        self._backend, self._exclusive = backend, exclusive
        self._connection: sqlite3.Connection | None = None
        self._version: str | None = None  # of the content that this object last read or wrote
        self._records = 0  # in the file's log
        self._pieces: Pieces | None = None  # None while the file's state has to be written whole
        self._written = b""  # the file's header after the last write, in which SQLite counts its changes
        self._is_json = False  # as in formats 1 and 2

    def __str__(self) -> str:
        return f"The checkpoint {self._path}"

    @contextlib.contextmanager
    def opened(self) -> Iterator[dict[str, Any] | None]:
        """Yield the content as a state dict, or None for a new file. Its log can be read only inside the block."""
        self._is_json = self._path.exists() and _head(self._path)[: len(_SQLITE)] not in (b"", _SQLITE)
        if self._is_json:
            yield from self._read_json()
        elif self._path.exists() or self._exclusive:
            with self._transaction(writing=self._exclusive) as database:
                yield self._read(database)
        else:
            yield None

    def _read(self, database: sqlite3.Connection) -> dict[str, Any] | None:
        if _is_empty(database):
            return None
        with reading(str(self)):
            [(version, backend, self._records, self._version)] = database.execute("SELECT * FROM run")
            texts = {number: _verified(crc, text) for number, crc, text in database.execute("SELECT * FROM state")}
            rows = database.execute("SELECT crc, json, format FROM log ORDER BY number")
            log = ({"format": version, "record": json.loads(_verified(crc, text))} for crc, text, version in rows)
            return {"format": version, "backend": backend, "state": joined(texts), "log": log}

    def _read_json(self) -> Iterator[dict[str, Any]]:
        content = self._path.read_bytes()
        with reading(str(self)):
            data, self._version = json.loads(content), str(zlib.crc32(content))
        yield data
        with reading(str(self)):  # checked last, since any other error is more specific. Format 1 has no checksum.
            if "crc" in data:
                _verified(data["crc"], json.dumps({key: value for key, value in data.items() if key != "crc"}))

    def check_version(self) -> None:
        """Raise if another solver has written the file, before paying for an evaluation that could not be saved."""
        if self._path.exists() and not self._is_json and _head(self._path) != self._written:
            with self._transaction(writing=True) as database:
                self._check_version(database)

    def _check_version(self, database: sqlite3.Connection) -> None:
        if not _is_empty(database) and database.execute("SELECT version FROM run").fetchone() != (self._version,):
            raise self._refusal()

    def _refusal(self) -> OSError:
        return OSError(
            f"{self} is in use by another solver, so this one cannot write to it. Give each run its own file. "
            "To go on with the other's run, open the checkpoint again, and tell it any result that was refused."
        )

    def write(self, state: Any, records: Records) -> None:
        """Append the records that the file lacks, and replace its state."""
        if self._is_json:
            self._convert(state, records)
        pieces, self._pieces = self._pieces, None  # an error leaves it out of step with the file
        with self._transaction(writing=True) as database:
            self._check_version(database)
            if _is_empty(database):
                pieces, self._records = None, 0
                for table in _TABLES:
                    database.execute(table)
            if pieces is None:
                pieces = Pieces(self._backend)
                database.execute("DELETE FROM state")
            texts, unused = pieces.split(state)
            database.executemany("DELETE FROM state WHERE number = ?", zip(unused))
            database.executemany("REPLACE INTO state VALUES (?, ?, ?)", map(_row, texts, texts.values()))
            lines = (json.dumps(encode(record, self._backend)) for record in records(self._records))
            rows = ((*_row(number, line), FORMAT_VERSION) for number, line in enumerate(lines, self._records))
            count = self._records + database.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", rows).rowcount
            version = os.urandom(8).hex()
            run = FORMAT_VERSION, self._backend.name, count, version
            database.execute("REPLACE INTO run (rowid, format, backend, records, version) VALUES (1, ?, ?, ?, ?)", run)
            self._commit(database)
            self._pieces, self._records, self._version = pieces, count, version
        self._written = b"" if self._exclusive else _head(self._path)  # closing any handle would drop the lock

    def _convert(self, state: Any, records: Records) -> None:
        """Replace a JSON checkpoint by a database, keeping its file mode and any symbolic link to it."""
        target = self._path.resolve()
        if str(zlib.crc32(target.read_bytes())) != self._version:
            raise self._refusal()
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            new = Checkpoint(Path(folder) / target.name, self._backend)
            new.write(state, records)
            shutil.copymode(target, new._path)
            os.replace(new._path, target)
        self._is_json, self._version, self._records, self._pieces = False, new._version, new._records, new._pieces

    @contextlib.contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[sqlite3.Connection]:
        """Yield a connection inside a transaction. Whatever the block has not committed is rolled back."""
        try:
            database = self._connection or sqlite3.connect(
                self._path, _PATIENCE, isolation_level=None, check_same_thread=False
            )
            self._connection = database
            if not database.in_transaction:
                database.execute("PRAGMA secure_delete = OFF")  # some builds would write zeros over each old piece
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield database
        except BaseException as error:
            self.close()
            code = getattr(error, "sqlite_errorcode", None) if isinstance(error, sqlite3.Error) else None
            if code == sqlite3.SQLITE_BUSY:
                raise self._refusal() from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                with reading(str(self)):
                    raise ValueError(error) from error
            if isinstance(error, sqlite3.Error):
                raise OSError(f"{self} cannot be used: {error}.") from error
            raise
        if not self._exclusive:
            self.close()

    def _commit(self, database: sqlite3.Connection) -> None:
        database.execute(f"PRAGMA busy_timeout = {_READERS_PATIENCE}")
        database.execute("COMMIT")
        if self._exclusive:  # an open transaction keeps writers out, and lets readers in
            database.execute("PRAGMA busy_timeout = 0")
            with contextlib.suppress(sqlite3.OperationalError):  # the next write checks the version anyway
                database.execute("BEGIN IMMEDIATE")

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(100)


def _is_empty(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _row(number: int, text: str) -> tuple[int, int, str]:
    return number, zlib.crc32(text.encode()), text


def _verified(crc: int, text: str) -> str:
    if zlib.crc32(text.encode()) != crc:
        raise ValueError("its checksum is wrong")
    return text
