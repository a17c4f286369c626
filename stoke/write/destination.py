"""Finding out before a search, not after it, that its result could not be saved."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from stoke.isa.errors import InputError


def check_destination(path: Path, inputs: Iterable[Path | str] = ()) -> None:
    """Raises `InputError` if `path` cannot be written, or is one of `inputs` by any name."""
    real = Path(os.path.realpath(path))
    try:
        if real.exists():
            _check_replaceable(path, inputs)
        tempfile.TemporaryFile(dir=real.parent).close()
    except FileNotFoundError:
        raise InputError(f"{path}: cannot write it: there is no folder {real.parent}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def make_folder(path: Path) -> None:
    """Raises `InputError` unless `path` then is a folder that takes files."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except FileExistsError:
        raise InputError(f"{path}: it is a file, and a folder is needed") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {error.strerror}") from None


def is_among(path: Path, files: Iterable[Path | str]) -> bool:
    """By any name or link. Among `files`, "-" is standard input."""
    status = path.stat()
    for each in files:
        with contextlib.suppress(OSError):  # debug information names files that are long gone
            if os.path.samestat(status, os.fstat(0) if each == "-" else Path(each).stat()):
                return True
    return False


def _check_replaceable(path: Path, inputs: Iterable[Path | str]) -> None:
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise InputError(f"{path}: cannot write it: it is {kind}")
    if is_among(path, inputs):
        raise InputError(f"{path}: it is the input, or a source of it, which is never overwritten")
    if not os.access(path, os.W_OK):
        raise InputError(f"{path}: cannot write it: it is read-only")
