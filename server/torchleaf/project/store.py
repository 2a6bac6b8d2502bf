"""Values by key, in the user's cache folder. Whatever goes wrong, a value is only missing."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite3 import Connection

MOST_BYTES = 100 * 2**20
_WAIT_SECONDS, _REST_SECONDS = 2.0, 60.0
"""A store that another process keeps locked for the first of these is left alone for the second."""
_PAGE_BYTES = 4096
_NO_DAMAGE = ("readonly", "full")


def cache_folder() -> str:
    if folder := os.environ.get("TORCHLEAF_CACHE_DIR"):
        return folder
    import platformdirs

    return platformdirs.user_cache_dir("torchleaf", appauthor=False)


class Store:
    """Any number of processes may share the file. One thread at a time may use the object."""

    def __init__(self) -> None:
        self.path = os.path.join(cache_folder(), "results.sqlite")
        self._connection: Connection | None = None
        self._rests_until = 0.0

    def get(self, key: str) -> bytes | None:
        with self._contained():
            if database := self._open():
                rows = database.execute("SELECT value FROM results WHERE key = ?", [key])
                # SQLite does not notice a changed byte. zlib's checksum covers the key too.
                for (value,) in rows.fetchall():
                    own_key, _, data = zlib.decompress(value).partition(b" ")
                    return data if own_key == key.encode() else None
        return None

    def put(self, key: str, data: bytes) -> None:
        with self._contained():
            if database := self._open():
                value = zlib.compress(b" ".join([key.encode(), data]), 1)
                if len(value) < MOST_BYTES / 10:
                    _make_room(database)
                    database.execute("REPLACE INTO results VALUES (?, ?)", [key, value])

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _open(self) -> Connection | None:
        if time.monotonic() < self._rests_until:
            return None
        if self._connection is None:
            import sqlite3

            # Messages quote the user's code.
            os.makedirs(os.path.dirname(self.path), mode=0o700, exist_ok=True)
            self._connection = sqlite3.connect(
                self.path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            # No write-ahead log: it fails on the network disks that hold many home folders.
            self._connection.executescript(
                f"""PRAGMA synchronous = OFF; PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA max_page_count = {MOST_BYTES // _PAGE_BYTES};
                CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value BLOB)"""
            )
        return self._connection

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A damaged file can raise nearly anything.
            self.close()
            if isinstance(error, OSError | ImportError | MemoryError) or "locked" in str(error):
                self._rests_until = time.monotonic() + _REST_SECONDS
            elif not any(word in str(error) for word in _NO_DAMAGE):
                with suppress(OSError):
                    os.remove(self.path)


def _make_room(database: Connection) -> None:
    """When it is nearly full, the older half goes."""
    sizes = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    [(pages,)] = database.execute(sizes).fetchall()
    if pages * _PAGE_BYTES > 0.8 * MOST_BYTES:
        database.execute("DELETE FROM results WHERE rowid <= (SELECT avg(rowid) FROM results)")
