"""A function's types, as `--sig` spells them: `u32(ptr,u32)`.

A struct is spelled as it is passed: `{u64,f64}` in these pieces, and `m24` as 24 bytes in memory.
`m32@32` also gives its alignment.
"""

import re
from dataclasses import dataclass

from stoke.isa.errors import InputError

TYPE_WIDTHS = {
    **{f"{sign}{width}": width for sign in "ui" for width in (8, 16, 32, 64, 128)},
    "ptr": 64,
    "f32": 32,
    "f64": 64,
    "f80": 128,
    "v128": 128,
    "v256": 256,
    "v512": 512,
}

_IN_MEMORY = re.compile(r"m([1-9]\d{0,8})(?:@([1-9]\d{0,3}))?")
_TYPE = r"(?:[\w@]+|\{[\w,]*\})"


def in_vector_register(scalar: str) -> bool:
    return scalar in ("f32", "f64", "v128", "v256", "v512")


def size_in_memory(type_name: str) -> tuple[int, int] | None:
    """The bytes and the alignment of a type that is passed in memory."""
    found = _IN_MEMORY.fullmatch(type_name)
    return (int(found[1]), int(found[2] or 8)) if found else None


def pieces_of(type_name: str) -> list[str]:
    """The scalars that a type is passed as, one for each register."""
    if type_name in ("u128", "i128"):
        return ["u64", "u64"]
    return [] if type_name == "void" else re.findall(r"[\w@]+", type_name)


@dataclass(frozen=True, slots=True)
class SourceType:
    """`text` is empty if C cannot be made to spell the type."""

    text: str
    is_by_address: bool = False  # a reference, or a C++ object that is passed as one


@dataclass(frozen=True, slots=True)
class Prototype:
    """A function as its C or C++ source declares it."""

    name: str | None  # None if no free function could have it
    result: SourceType
    parameters: tuple[SourceType, ...]
    namespaces: tuple[str, ...] = ()
    preamble: tuple[str, ...] = ()  # the includes and forward declarations that its types need
    foreign_types: tuple[str, ...] = ()  # those that only the user's own headers can declare
    convention: str | None = None  # as an attribute names it, unless it is System V's
    conditions: tuple[str, ...] = ()  # under which a compiler passes its values as this one did


@dataclass(frozen=True, slots=True)
class Signature:
    result: str
    arguments: tuple[str, ...]

    @staticmethod
    def parse(text: str) -> "Signature":
        shape = rf"({_TYPE})\(((?:{_TYPE}(?:,{_TYPE})*)?)\)"
        parts = re.fullmatch(shape, "".join(text.lower().split()))
        if not parts:
            raise InputError(f"cannot read the signature {text!r}: write it like u32(ptr,u32)")
        result, arguments = parts[1], () if parts[2] == "void" else re.findall(_TYPE, parts[2])
        for name in arguments if result == "void" else (result, *arguments):
            if not _is_type(name):
                known = ", ".join([*TYPE_WIDTHS, "void"])
                known += ", or for a struct its pieces, {u64,f64}, or its size in memory, m24"
                raise InputError(f"unknown type {name!r} in {text!r}: choose from {known}")
        return Signature(result, tuple(arguments))

    def __str__(self) -> str:
        return f"{self.result}({','.join(self.arguments)})"


def _is_type(name: str) -> bool:
    if not name.startswith("{"):
        return name in TYPE_WIDTHS or size_in_memory(name) is not None
    pieces = pieces_of(name)
    is_short = len(pieces) <= (4 if all(each[0] == "v" for each in pieces) else 2)
    return is_short and all(pieces_of(each) == [each] and each in TYPE_WIDTHS for each in pieces)
