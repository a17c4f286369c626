"""The layouts and numbers of ELF's tables, from the gABI, the x86-64 psABI and the LSB."""

import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from elftools.elf.enums import ENUM_SH_TYPE_BASE, ENUM_RELOC_TYPE_x64
from numpy.typing import NDArray

SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
RELA = np.dtype([("address", "<u8"), ("kind", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])

# In the assembler's words.
SYMBOL_KINDS = {1: "object", 2: "function", 6: "tls_object", 10: "gnu_indirect_function"}
BINDINGS = {0: "local", 1: "globl", 2: "weak", 10: "gnu_unique_object"}
VISIBILITIES = ("default", "internal", "hidden", "protected")

SECTION_KINDS = {number: name for name, number in ENUM_SH_TYPE_BASE.items()}
SECTION_KINDS |= {19: "SHT_RELR", 0x40000014: "SHT_CREL", 0x6FFFFF00: "SHT_RELR"}  # Android's too
SECTION_KINDS |= {0x60000001: "SHT_ANDROID_REL", 0x60000002: "SHT_ANDROID_RELA"}
SECTION_KINDS |= {0x70000001: "SHT_X86_64_UNWIND", 0x6FFFFFF4: "SHT_GNU_SFRAME"}
RELOCATION_KINDS = {number: name for name, number in ENUM_RELOC_TYPE_x64.items()}
RELOCATION_KINDS |= {41: "R_X86_64_GOTPCRELX", 42: "R_X86_64_REX_GOTPCRELX"}

_WITHOUT_RELOCATIONS = re.compile(
    r"SHT_(NULL|PROGBITS|NOBITS|NOTE|SYMTAB(_SHNDX)?|DYNSYM|STRTAB|HASH|DYNAMIC|GROUP|\w+_ARRAY"
    r"|GNU_\w+|X86_64_UNWIND)|0x6fff4c.."  # the last are LLVM's own
)
_VERSIONED = re.compile(r"([^@]+)(@@?[^@]+)")
_NOT_THE_DEFAULT = 0x8000
_NAMES_THE_FILE = 1  # the flag VER_FLG_BASE


def is_without_relocations(section_kind: str) -> bool:
    return bool(_WITHOUT_RELOCATIONS.fullmatch(section_kind))


def split_version(name: str) -> tuple[str, str]:
    """`f` and `@@V2` for `f@@V2`."""
    found = _VERSIONED.fullmatch(name) if "@" in name else None
    return (found[1], found[2]) if found else (name, "")


def unpack_relr(words: NDArray[np.uint64]) -> NDArray[Any]:
    """As `RELA` entries without addends. An even word is an address, an odd one a bitmap."""
    addresses, base = [], 0
    for word in words.tolist():
        if word & 1:
            addresses += [base + 8 * bit for bit in range(63) if word >> bit + 1 & 1]
            base += 8 * 63
        else:
            addresses.append(word)
            base = word + 8
    entries = np.zeros(len(addresses), RELA)
    entries["address"] = [address % 2**64 for address in addresses]
    entries["kind"] = ENUM_RELOC_TYPE_x64["R_X86_64_RELATIVE"]
    return entries


def _defined_versions(table: bytes) -> Iterator[tuple[int, str, int]]:
    for start, (_, flags, number, _, _, first) in _chain(table, 0, "<HHHHIII"):
        if not flags & _NAMES_THE_FILE:
            (name,) = struct.unpack_from("<I", table, start + first)
            yield from ((number, "@@", name), (number | _NOT_THE_DEFAULT, "@", name))


def _needed_versions(table: bytes) -> Iterator[tuple[int, str, int]]:
    for start, (_, _, _, first) in _chain(table, 0, "<HHIII"):
        for _, (_, _, number, name) in _chain(table, start + first, "<IHHII"):
            yield from ((number, "@", name), (number | _NOT_THE_DEFAULT, "@", name))


def _chain(table: bytes, start: int, layout: str) -> Iterator[tuple[int, list[int]]]:
    """Records whose last field is the distance to the next."""
    step = len(table)
    while step:
        *fields, step = struct.unpack_from(layout, table, start)
        yield start, fields
        start += step


# Each gives a version's number in `.gnu.version`, its at-signs, and the offset of its name.
VERSION_TABLES = {"SHT_GNU_verdef": _defined_versions, "SHT_GNU_verneed": _needed_versions}
