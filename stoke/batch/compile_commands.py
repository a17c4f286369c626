"""The compilation database that CMake, Meson and Bear write: each source, and how it is built."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import msgspec

from stoke.isa.errors import InputError
from stoke.read.formats import decode_text

# These would write into the user's build, or choose another kind of output.
_WITH_A_FILE = ("-o", "-MF", "-MT", "-MQ", "-MJ", "--serialize-diagnostics")
_DROPPED = re.compile(
    r"-c|-S|--|-MM?D|-MP|-M[FTQJ].+|-o(?!bjc|penmp).+|-Wp,-MM?D,.*|-?-save-temps.*"
)


@dataclass(frozen=True)
class CompileCommand:
    file: str
    directory: str
    compiler: str
    flags: str


class _Record(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


def read_compile_commands(path: Path) -> list[CompileCommand]:
    try:
        text = decode_text(path.read_bytes()).removeprefix("\ufeff")
        records = msgspec.json.decode(text, type=list[_Record])
        return list(dict.fromkeys(_command(each, path.parent) for each in records))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: it is no compilation database: {error}") from None


def _command(record: _Record, home: Path) -> CompileCommand:
    directory = (home / record.directory).absolute()
    file, words = directory / record.file, record.arguments or shlex.split(record.command)
    if not words:
        raise ValueError(f"{record.file} has no command")

    def is_source(word: str) -> bool:
        return os.path.normpath(directory / word) == os.path.normpath(file)

    compiler = list(takewhile(lambda word: word[:1] not in "-@" and not is_source(word), words))
    flags = [each for each in _without_outputs(words[len(compiler) :]) if not is_source(each)]
    if not any(Path(word).is_absolute() for word in filter(is_source, words)):
        flags.insert(0, f"-ffile-prefix-map={directory}/=")  # so that __FILE__ stays as it is
    compiler = [str(directory / word) if "/" in word else word for word in compiler]
    return CompileCommand(str(file), str(directory), shlex.join(compiler), shlex.join(flags))


def _without_outputs(words: list[str]) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        if word in _WITH_A_FILE:
            next(remaining, None)
        elif not _DROPPED.fullmatch(word):
            yield word
