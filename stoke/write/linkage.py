"""The directives that tell a linker what the input told it of a function and of what it names."""

import struct
from collections.abc import Iterable, Iterator

import numpy as np

from stoke.isa.forms.operands import Symbol
from stoke.read.asm.statements import quoted
from stoke.read.elf.encodings import split_version
from stoke.read.elf.file import Elf, ElfSymbol
from stoke.read.elf.references import split_suffix
from stoke.read.function import Function

_USUAL_CODE_ALIGNMENT = 16
_COMDAT = 1  # the flag in the first word of a group
_RETAINED = 0x200000  # SHF_GNU_RETAIN: the section outlasts `--gc-sections`
_PROPERTIES, _X86_FEATURES = 5, 0xC0000002  # NT_GNU_PROPERTY_TYPE_0, and X86_FEATURE_1_AND in it
_NOTE_HEADER = struct.Struct("<III4s")


def label_for(name: str) -> str:
    """An operand cannot spell `x@V1`, so `.symver` gives that a label of its own."""
    plain, version = split_version(name)
    return quoted(f"{plain}.{version.lstrip('@')}" if version else name)


def definition_lines(
    name: str, function: Function | None, least_alignment: int
) -> tuple[list[str], list[str]]:
    """What stands before the code of an ELF function, and what after it."""
    label, symbol = label_for(name), function.symbol if function else None
    others = _other_names(function) if function else []
    before = [_section(function), *_attributes(label, symbol), f".type {label}, @function"]
    before += [
        f".p2align {max(_alignment(function), least_alignment).bit_length() - 1}",
        f"{label}:",
    ]
    if function and function.elf and function.elf.is_linked and symbol and symbol.is_local:
        before.append(f".hidden {label}")  # so that a library exports no more than it did
    after = [f".size {label}, .-{label}"]
    after += [f".symver {label}, {name}"] if split_version(name)[1] else []
    for other in others:
        alias, version = label_for(other.name), other.version
        if alias != label:
            after += [*_attributes(alias, other), f".type {alias}, @{other.kind}"]
            after += [f".set {alias}, {label}", f".size {alias}, .-{label}"]
        if version and other.name != name:
            after.append(f".symver {alias}, {other.name}")
    if function and symbol and symbol.version and symbol.name == name and _needs_version(function):
        after.append(f".symver {label}, {name}{symbol.version}, remove")
    return before, after


def declaration_lines(symbols: Iterable[Symbol], function: Function | None) -> list[str]:
    """For the symbols that it refers to: their versions, and whether they are weak or hidden."""
    elf = function.elf if function else None
    lines = []
    for name in dict.fromkeys(split_suffix(each)[0] for each in symbols):
        label = label_for(name)
        lines += [f".symver {label}, {name}"] if split_version(name)[1] else []
        found = elf.symbols_named(name) if elf and function and name != function.name else []
        for symbol in found[:1]:
            lines += [f".weak {label}"] if symbol.is_weak and not symbol.section else []
            lines += [f".hidden {label}"] if symbol.visibility in ("hidden", "internal") else []
            lines += [f".protected {label}"] if symbol.visibility == "protected" else []
            lines += [f".type {label}, @tls_object"] if symbol.kind == "tls_object" else []
    return lines


def is_unique(symbol: Symbol, function: Function | None) -> bool:
    """Whether a process must have one of it, as of a `static` in an inline function of C++."""
    found = function.elf.symbols_named(symbol.name) if function and function.elf else []
    return any(each.binding == "gnu_unique_object" for each in found)


def property_lines(function: Function | None) -> list[str]:
    """The note of `-fcf-protection`. One object without it turns that off for a whole program."""
    features = _x86_features(function.elf) if function and function.elf else 0
    if not features:
        return []
    header = ['.section .note.gnu.property,"a",@note', ".p2align 3", f".long 4, 16, {_PROPERTIES}"]
    return [*header, '.asciz "GNU"', f".long {_X86_FEATURES:#x}, 4, {features}, 0"]


def _attributes(label: str, symbol: ElfSymbol | None) -> Iterator[str]:
    """A `static` function on its own is of use only as a global."""
    yield f".weak {label}" if symbol and symbol.is_weak else f".globl {label}"
    if symbol and symbol.visibility != "default":
        yield f".{symbol.visibility} {label}"


def _other_names(function: Function) -> list[ElfSymbol]:
    """Its aliases. In a linked file, two names in one place may be functions that were folded."""
    elf, section, own = function.elf, function.section, function.symbol
    if not (elf and section and own) or elf.is_linked:
        return []
    here = elf.symbols_within(section, function.address, function.address + 1)
    return [each for each in here if each != own and not each.is_local]


def _needs_version(function: Function) -> bool:
    """A version script alone gives a function its default version, and would again."""
    assert function.elf and function.symbol
    namesakes = function.elf.symbols_named(function.symbol.name)
    return function.elf.is_linked and any(each.reference != each.name for each in namesakes)


def _alignment(function: Function | None) -> int:
    """In a linked file, a function may be well aligned by chance."""
    if not (function and function.section and function.elf) or function.elf.is_linked:
        return _USUAL_CODE_ALIGNMENT
    most = function.address | max(function.section.alignment, 1)
    return max(most & -most, _USUAL_CODE_ALIGNMENT)


def _section(function: Function | None) -> str:
    if not (function and function.elf and function.section) or function.elf.is_linked:
        return ".text"
    name = function.section.name
    if group := _comdat_of(function):
        return f'.section {quoted(name)},"axG",@progbits,{quoted(group)},comdat'
    if function.section.flags & _RETAINED:
        return f'.section {quoted(name)},"axR",@progbits'
    return ".text" if name.startswith(".text") else f'.section {quoted(name)},"ax",@progbits'


def _comdat_of(function: Function) -> str | None:
    """None too if the group defines more: ours would win over it, and lack the rest."""
    elf, section = function.elf, function.section
    assert elf and section
    for group in (each for each in elf.sections if each.kind == "SHT_GROUP" and each.size >= 8):
        flags, *members = np.frombuffer(elf.contents(group), "<u4", group.size // 4).tolist()
        if flags & _COMDAT and section.index in members:
            parts = (each for each in elf.sections if each.index in members)
            defined = (symbol for each in parts for symbol in elf.symbols_within(each, 0, each.end))
            places = {(each.section, each.address) for each in defined if not each.is_local}
            return elf.symbol(group.info).name if places == {(section, function.address)} else None
    return None


def _x86_features(elf: Elf) -> int:
    notes, start = elf.contents(elf.section_named(".note.gnu.property")), 0
    while start + _NOTE_HEADER.size <= len(notes):
        _, size, kind, owner = _NOTE_HEADER.unpack_from(notes, start)
        start += _NOTE_HEADER.size
        end = min(start + size, len(notes))
        while (kind, owner) == (_PROPERTIES, b"GNU\0") and start + 12 <= end:
            key, length, value = struct.unpack_from("<III", notes, start)
            if key == _X86_FEATURES:
                return int(value)
            start += 8 + length + -length % 8
        start = end + -end % 8
    return 0
