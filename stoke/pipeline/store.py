"""What earlier searches found, or failed to find, in an SQLite file in the user's cache.

Nothing in it is trusted: whoever takes a rewrite out proves it again. Processes may share it, and
one that is missing, locked, read-only or damaged only costs time.
"""

import contextlib
import hashlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from stoke import __version__
from stoke.isa.cache import cache_folder

FILE_NAME = "rewrites.sqlite"

_SCHEMA = "CREATE TABLE IF NOT EXISTS searches (key BLOB PRIMARY KEY, entry BLOB, checksum INTEGER)"
_BUSY_SECONDS = 5.0
_KEY_BYTES = 16
_UNAVAILABLE = (
    "SQLITE_BUSY",
    "SQLITE_LOCKED",
    "SQLITE_READONLY",
    "SQLITE_CANTOPEN",
    "SQLITE_FULL",
    "SQLITE_IOERR",
)

_log = logging.getLogger(__name__)


class Remembered(NamedTuple):
    """`effort` is in steps of the search. `found` is plain data, and None after a failure."""

    effort: int
    found: Any


def is_store_on(iterations: int | None) -> bool:
    """A run that counts iterations has to repeat, whatever ran before it."""
    return iterations is None and os.environ.get("STOKE_STORE", "").lower() != "off"


def store_key(code: bytes, terms: bytes) -> bytes:
    """Another release may find what this one could not."""
    return hashlib.sha256(b"\0".join([__version__.encode(), code, terms])).digest()[:_KEY_BYTES]


def recall(keys: Iterable[bytes]) -> dict[bytes, Remembered]:
    known = {}
    with _transaction() as database:
        for key in keys if database else ():
            assert database
            query = "SELECT CAST(entry AS BLOB), checksum FROM searches WHERE key = ?"
            for entry, checksum in database.execute(query, [key]):
                if entry and zlib.crc32(key + entry) == checksum:
                    with contextlib.suppress(msgspec.DecodeError):
                        known[key] = msgspec.json.decode(entry, type=Remembered)
    return known


def record(entries: Mapping[bytes, Remembered]) -> None:
    encoded = ((key, msgspec.json.encode(each)) for key, each in entries.items())
    rows = [(key, entry, zlib.crc32(key + entry)) for key, entry in encoded]
    with _transaction() as database:
        if database:
            database.executemany("INSERT OR REPLACE INTO searches VALUES (?, ?, ?)", rows)


@contextlib.contextmanager
def _transaction() -> Iterator[sqlite3.Connection | None]:
    """A fault of the store ends the block, and goes no further."""
    database = None
    with _tolerating_faults():
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        opened = sqlite3.connect(cache_folder() / FILE_NAME, timeout=_BUSY_SECONDS)
        opened.execute("PRAGMA synchronous = OFF")  # a power cut may damage it, and a kill cannot
        opened.execute(_SCHEMA)
        opened.execute("BEGIN")
        database = opened
    with _tolerating_faults(), contextlib.ExitStack() as stack:
        if database:
            stack.callback(database.close)
            stack.enter_context(database)
        yield database


@contextlib.contextmanager
def _tolerating_faults() -> Iterator[None]:
    """A damaged store is removed, so that the next use starts a new one."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        _log.info("the store is not used: %s", error)
        if not getattr(error, "sqlite_errorname", _UNAVAILABLE[0]).startswith(_UNAVAILABLE):
            with contextlib.suppress(OSError):
                (cache_folder() / FILE_NAME).unlink()
