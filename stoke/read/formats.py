"""Telling kinds of file apart by their contents."""

import codecs
import re

from stoke.isa.errors import InputError
from stoke.read.asm.listing_rows import is_listing
from stoke.read.asm.statements import outside_quotes

HEADERS = (".h", ".hpp")
HEADER_GUARD = "STOKE_"  # how the first macro of a header that stoke wrote begins

_OTHER_BINARIES = {
    b"MZ": "a Windows executable",
    b"\x64\x86": "a Windows object file",
    b"\xcf\xfa\xed\xfe": "a Mach-O file",
    b"\xca\xfe\xba\xbe": "a Mach-O file",
    b"!<arch>\n": "an archive, whose objects `ar x` extracts",
    b"BC\xc0\xde": "LLVM bitcode, as -flto writes",
    b"\0asm": "WebAssembly",
    b"\x1f\x8b": "compressed with gzip",
    b"PK\x03\x04": "a zip file",
}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTROL = re.compile(rb"[\0-\x08](?<!# .)")  # clang -g shows a float's raw bytes in comments
_C_FUNCTION = re.compile(
    r"^[ \t]*+\w[^#;\n]{0,200}?\w ?\([^(){};]{0,500}\)[\s\w]{0,200}\{", re.MULTILINE
)
_CPP = re.compile(r'#include <\w+>|\bstd::|^(template ?<|namespace |extern "C")', re.MULTILINE)
_PYTHON_FUNCTION = re.compile(r"^def \w+ ?\(", re.MULTILINE)
_DECORATION = re.compile(
    r"\x1b\[[\d;]*[mK]|^[ \t]*+(```|~~~)[\w+-]*+[ \t]*$|[\x1a\f]", re.MULTILINE
)
_PLAIN_CHARACTERS = str.maketrans(
    "\u00a0\u2002\u2003\u2009\u202f\u3000\u2212\u2013\u201c\u201d", '      --""', "\u200b\ufeff"
)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


def refuse_other_binaries(data: bytes, name: str) -> None:
    """Raises `InputError` for what is not text."""
    if data.startswith(_UTF16_MARKS) or not (control := _CONTROL.search(data)):
        return
    kinds = (kind for magic, kind in _OTHER_BINARIES.items() if data.startswith(magic))
    if kind := next(kinds, None):
        raise InputError(f"{name}: this is {kind}; stoke reads ELF files and text")
    line = data.count(b"\n", 0, control.start()) + 1
    cause = f"line {line} holds the byte {control[0][0]:#04x}"
    raise InputError(f"{name}: this is neither an ELF file nor text in UTF-8: {cause}")


def decode_text(data: bytes) -> str:
    """PowerShell's `>` writes UTF-16. Bytes that are not UTF-8 are kept: they may be in strings."""
    if data.startswith(_UTF16_MARKS):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8", "surrogateescape")


def language_shown(text: str) -> str | None:
    """C or C++, if that is what it is. `objdump -S` shows C as well, but between addresses."""
    if not _C_FUNCTION.search(text) or is_listing(text):
        return None
    return "c++" if _CPP.search(text) else "c"


def shows_python(text: str) -> bool:
    return bool(_PYTHON_FUNCTION.search(text))


def tidied(text: str) -> str:
    """Without what a terminal, a web page or a chat adds to code that is pasted from it."""
    text = _DECORATION.sub("", text)
    if text.isascii():
        return text
    text = outside_quotes(lambda code: code.translate(_PLAIN_CHARACTERS), text)
    return _NOT_UTF8.sub(lambda byte: f"\\{ord(byte[0]) & 0xFF:o}", text)
