"""A whole run of `batch` or `compare`, as results.json stores it."""

import json
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from stoke import __version__
from stoke.isa.errors import InputError
from stoke.options import Options
from stoke.result import FORMAT, Result

# Reports get passed around, and a server's address is nobody else's business.
_PRIVATE = {"scheduler": None, "endpoint": None}
_Stored = TypeVar("_Stored")


@dataclass(frozen=True)
class WrittenFile:
    """An input as a whole. `speedup` is by `--bench`."""

    file: str
    output: str | None
    rewritten: tuple[str, ...] = ()
    speedup: float | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    format: int = FORMAT
    version: str = ""
    command: str = "batch"
    options: dict[str, object] | None = None
    machine: str = ""  # where the timings were taken
    compilers: tuple[str, ...] = ()  # as each names itself
    complete: bool = True
    results: tuple[Result, ...]
    files: tuple[WrittenFile, ...] = ()

    @staticmethod
    def starting(command: str, options: Options, compilers: tuple[str, ...] = ()) -> "Run":
        unused = {} if options.model else {"model_requests": None, "model_tokens": None}
        shown = {**msgspec.to_builtins(options), **_PRIVATE, **unused, "time": options.seconds}
        return Run(
            version=__version__,
            command=command,
            options=shown,
            machine=_processor(),
            compilers=compilers,
            complete=False,
            results=(),
        )

    @staticmethod
    def load(path: Path) -> "Run":
        return load_stored(path, Run)


def load_stored(path: Path, kind: type[_Stored]) -> _Stored:
    try:
        stored = json.loads(path.read_bytes())
        if isinstance(stored, dict) and stored.get("format") != FORMAT:
            raise ValueError(f"its format is {stored.get('format')}, and we read {FORMAT}")
        return msgspec.convert(stored, kind)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: cannot read it as stoke's results: {error}") from None


def _processor() -> str:
    facts = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", facts.read_text(), re.M) if facts.exists() else None
    return model[1].strip() if model else platform.machine()
