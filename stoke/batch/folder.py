"""The folder of `--out`, in which a batch replaces only what a batch wrote.

A file is ours if its digest is listed under its name. The digest is listed before the file is
written, so that this holds after a crash too. A file that the user has edited is theirs.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path, PurePosixPath

from stoke.isa.errors import InputError
from stoke.report.files import CSV, JSON, PAGE, REPORTS
from stoke.write.atomic import write_atomically
from stoke.write.destination import check_destination, make_folder

JOURNAL = ".journal.jsonl"
REWRITES = "rewrites"
FILES = "files"

_DIGESTS = ".stoke.sha256"
_DIGEST_LINE = re.compile(r"^([0-9a-f]{64})  (.+)$", re.MULTILINE)
_REPORT_SIGNS = {JSON: b'"format": 1', CSV: b"name,file,status,", PAGE: b"<title>stoke "}


class ResultsFolder:
    """Names are relative to `path`. `inputs` are never replaced, even if a batch wrote them."""

    def __init__(self, path: Path, inputs: Iterable[str], reports: Collection[str]) -> None:
        self.path, inputs = path, list(inputs)
        self._inputs = set(filter(None, map(_identity, inputs)))
        self._written = set(self._listed() if (path / _DIGESTS).exists() else self._unlisted())
        for name in reports:
            check_destination(path / name, inputs)
            self.require_free(name)
        make_folder(path / REWRITES if reports == REPORTS else path)
        current = sorted(each for each in self._written if self.digest(each[1]) == each[0])
        write_atomically(path / _DIGESTS, "".join(map(_line, current)))

    def digest(self, name: str) -> str:
        path = self.path / name
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""

    def is_free(self, name: str) -> bool:
        """Whether writing or removing a file of this name would lose nothing of the user's."""
        path = self.path / name
        if not os.path.lexists(path):
            return True
        is_ours = os.access(path, os.R_OK) and (self.digest(name), name) in self._written
        return is_ours and _identity(path) not in self._inputs

    def free_name(self, name: str) -> str:
        """`f.s` if that is free, or else the first of `f.1.s`, `f.2.s` and so on that is."""
        path = PurePosixPath(name)
        others = (str(path.with_suffix(f".{number}{path.suffix}")) for number in count(1))
        return name if self.is_free(name) else next(filter(self.is_free, others))

    def claim(self, name: str, content: bytes) -> Path:
        """Lists `content` as ours, and returns the path to write it to."""
        self.require_free(name)
        entry = hashlib.sha256(content).hexdigest(), name
        with (self.path / _DIGESTS).open("a", encoding="utf-8") as digests:
            digests.write(_line(entry))
            digests.flush()
            os.fsync(digests.fileno())
        self._written.add(entry)
        make_folder((self.path / name).parent)
        return self.path / name

    def require_free(self, name: str) -> None:
        if not self.is_free(name):
            raise _foreign(self.path / name)

    def _listed(self) -> list[tuple[str, str]]:
        return _DIGEST_LINE.findall((self.path / _DIGESTS).read_text("utf-8", "replace"))

    def _unlisted(self) -> Iterator[tuple[str, str]]:
        """What a batch of an earlier version wrote, which kept only the journal."""
        if not (journal := self.path / JOURNAL).exists():
            return
        for line in journal.read_bytes().splitlines():
            if not b'{"place": "'.startswith(line[:11]):
                raise _foreign(journal)
            with contextlib.suppress(ValueError, KeyError):
                entry = json.loads(line)
                yield entry["digest"], entry["place"]
        for name, sign in _REPORT_SIGNS.items():
            if (self.path / name).is_file() and sign in (self.path / name).read_bytes():
                yield self.digest(name), name


@contextlib.contextmanager
def open_folder(
    path: Path, inputs: Iterable[str] = (), reports: Collection[str] = REPORTS
) -> Iterator[ResultsFolder]:
    """Keeps other batches out of the folder, until this process ends in any way."""
    make_folder(path)
    lock = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path}: another stoke is writing its results there") from None
        yield ResultsFolder(path, inputs, reports)
    finally:
        os.close(lock)


def _identity(file: Path | str) -> tuple[int, int] | None:
    """The same by any name or link. "-" is standard input."""
    try:
        status = os.fstat(0) if file == "-" else Path(file).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _line(entry: tuple[str, str]) -> str:
    return "  ".join(entry) + "\n"


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path}: stoke did not write it, or it was edited since: move it, or choose another --out"
    )
