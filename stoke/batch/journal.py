"""What a batch has finished, on disk before it goes on, so that the same command can resume."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from stoke.batch.folder import JOURNAL, REWRITES, ResultsFolder
from stoke.batch.stored import StoredRewrite, restored, stored
from stoke.pipeline.outputs import Winners
from stoke.result import Result, Status, json_of
from stoke.write.atomic import write_atomically

UNFINISHED = ""  # the key of a result whose search was cut short


@dataclass(frozen=True)
class _Entry:
    place: str  # of the rewrite's file, whether or not there is one
    key: str
    digest: str  # of the rewrite's file, which a later run or the user may have changed
    result: Result
    rewrites: tuple[StoredRewrite, ...] = ()


class Journal:
    def __init__(self, folder: ResultsFolder, entries: dict[str, _Entry], log: BinaryIO) -> None:
        self._folder, self._entries, self._log = folder, entries, log

    def recall(self, output: str, key: str) -> tuple[Result, Winners] | None:
        entry = self._entries.get(output)
        is_current = entry and (entry.key, entry.digest) == (key, self._folder.digest(output))
        return (entry.result, restored(entry.rewrites)) if entry and is_current else None

    def to_build_on(self, output: str) -> Result | None:
        """A gain that is unfinished, or from a release whose keys and contracts were others."""
        entry = self._entries.get(output)
        if not entry or entry.result.status is not Status.IMPROVED:
            return None
        return entry.result if entry.key == UNFINISHED or entry.result.gain is None else None

    def record(self, output: str, key: str, result: Result, winners: Winners) -> None:
        entry = _Entry(output, key, self._folder.digest(output), result, stored(winners))
        self._log.write(_line(entry))
        self._log.flush()
        os.fsync(self._log.fileno())

    def remove_outdated(self, results: Collection[Result]) -> None:
        """A function that has no rewrite now must not seem to have that of its earlier code."""
        functions = {(each.file, each.name) for each in results}
        outputs = {each.output for each in results}
        for path in (self._folder.path / REWRITES).iterdir():
            place = f"{REWRITES}/{path.name}"
            entry = None if place in outputs else self._entries.get(place)
            is_replaced = entry and (entry.result.file, entry.result.name) in functions
            if is_replaced and self._folder.is_free(place):
                path.unlink()


@contextlib.contextmanager
def open_journal(folder: ResultsFolder) -> Iterator[Journal]:
    path = folder.path / JOURNAL
    entries = {entry.place: entry for entry in _read(path)}
    write_atomically(path, b"".join(map(_line, entries.values())))
    with path.open("ab") as log:
        yield Journal(folder, entries, log)


def _read(path: Path) -> Iterator[_Entry]:
    """A line that a crash cut short only costs its function."""
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError, msgspec.ValidationError):
            yield msgspec.convert(json.loads(line), _Entry)


def _line(entry: _Entry) -> bytes:
    return json_of(entry, indent=None).encode() + b"\n"
