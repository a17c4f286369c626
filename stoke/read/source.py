"""The way in: a file becomes a `Source`, and each of its functions a `Target`."""

import re
import sys
from pathlib import Path
from typing import BinaryIO

from stoke.isa.errors import InputError
from stoke.isa.forms.features import features_of
from stoke.read import limits
from stoke.read.asm.assembly import assemble_text
from stoke.read.asm.listing_rows import is_listing
from stoke.read.asm.text_size import check_assembly_size, check_line_count, too_large
from stoke.read.c.compiler import LANGUAGES, Compilation, needs_preprocessor, preprocess_assembly
from stoke.read.c.source import CompiledSource
from stoke.read.elf.file import MAGIC, Elf
from stoke.read.elf.source import AssemblySource, ElfSource
from stoke.read.formats import (
    decode_text,
    language_shown,
    refuse_other_binaries,
    shows_python,
    tidied,
)
from stoke.read.hex_bytes import HexSource, TableSource, is_hex
from stoke.read.options import ReadOptions
from stoke.read.rust import RustSource
from stoke.read.target import Source, Target

__all__ = ["SUFFIXES", "ReadOptions", "Source", "Target", "read_bytes", "read_source", "read_text"]

_TABLES = (".csv", ".tsv")
# What marks a file in a folder as input. A file that is named is read whatever it is called.
SUFFIXES = frozenset(
    {*LANGUAGES, *_TABLES, ".s", ".S", ".asm", ".nasm", ".hex", ".txt", ".o", ".so", ".py", ".rs"}
) - {".h", ".hpp"}


def read_source(path: Path | str, options: ReadOptions) -> Source:
    """A file in any form that docs/input.md lists; "-" is standard input."""
    name = "<stdin>" if path == "-" else str(path)
    try:
        if path == "-":
            return read_bytes(_read_within_limit(sys.stdin.buffer, name), name, options)
        with Path(path).open("rb") as stream:
            data = _read_within_limit(stream, name)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    return read_bytes(data, name, options)


def read_bytes(data: bytes, name: str, options: ReadOptions) -> Source:
    if data.startswith(MAGIC):
        return ElfSource(Elf(data, name), options)
    refuse_other_binaries(data, name)
    return read_text(decode_text(data), name, options)


def read_text(text: str, name: str, options: ReadOptions) -> Source:
    """`name` is for messages, but its suffix tells C, C++, Python and CSV."""
    if len(text) > limits.TEXT_BYTES:
        raise too_large(name, limits.TEXT_BYTES)
    if options.march:
        features_of(options.march)  # before a compiler gets to complain of it
    text = re.sub(r"\r\r?\n|\r", "\n", text.removeprefix("\ufeff"))
    suffix = Path(name).suffix
    if suffix.lower() == ".py" or (not suffix and shows_python(text)):
        from stoke.read.python.source import ScriptSource  # with it come NumPy and LLVM

        return ScriptSource(text, name, options)
    if suffix.lower() == ".rs":
        return RustSource(text, name, options)
    language = LANGUAGES.get(suffix) or LANGUAGES.get(suffix.lower())
    if not language and suffix.lower() not in (".s", ".asm", ".hex", *_TABLES):
        language = language_shown(text)
    if language:
        return CompiledSource(Compilation(text, name, language, options))
    text = tidied(text)
    if not text.strip():
        raise InputError(f"{name}: it is empty")
    check_line_count(text, name)
    if suffix.lower() in _TABLES:
        return TableSource(text, name, options)
    if suffix.lower() == ".hex" or is_hex(text):
        return HexSource(text, name, options)
    check_assembly_size(text, name)
    included: list[str] = []
    if needs_preprocessor(text) and not is_listing(text):
        text, included = preprocess_assembly(text, name, options)
        check_assembly_size(text, name)
    return AssemblySource(assemble_text(text, name, options), options, included)


def _read_within_limit(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(limits.TEXT_BYTES + 1)
    if len(data) <= limits.TEXT_BYTES:
        return data
    if not data.startswith(MAGIC):
        refuse_other_binaries(data[: limits.MEBIBYTE], name)
        raise too_large(name, limits.TEXT_BYTES)
    if stream.seekable():
        size = stream.seek(0, 2)
        stream.seek(0)
        data = stream.read() if size <= limits.BINARY_BYTES else b""
    else:
        data += stream.read(limits.BINARY_BYTES + 1 - len(data))
    if not 0 < len(data) <= limits.BINARY_BYTES:
        raise too_large(name, limits.BINARY_BYTES)
    return data
