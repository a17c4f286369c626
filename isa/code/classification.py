"""How a type is passed, from its layout in memory.

System V follows section 3.2.3 of the x86-64 psABI, and Win64 Microsoft's "x64 calling convention".
Each function gives the type as a signature spells it, or None where compilers disagree.
"""

from dataclasses import dataclass
from enum import Enum, auto

from stoke.isa.code.abi import WIN64, Abi
from stoke.isa.code.signature import TYPE_WIDTHS

LARGEST_IN_REGISTERS = 64  # bytes


class Sort(Enum):
    INTEGER = auto()
    BIT_FIELD = auto()
    POINTER = auto()
    FLOAT = auto()
    VECTOR = auto()
    X87 = auto()


@dataclass(frozen=True, slots=True)
class Member:
    """A scalar within a type, in bytes. A bit-field has all the bytes that it touches."""

    sort: Sort
    size: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Layout:
    """A type too large for registers need list no members. `scalar` is its name in a signature."""

    size: int
    alignment: int
    members: tuple[Member, ...]
    scalar: str | None = None
    is_record: bool = False  # a struct, a class or a union
    is_trivial: bool = True  # C++ lets it be copied through registers


@dataclass(frozen=True, slots=True)
class Passing:
    """All that decides it besides the type."""

    abi: Abi
    vector_size: int  # of the widest registers that the compiler could use, in bytes
    is_clang: bool


class _Class(Enum):
    NONE = auto()
    INTEGER = auto()
    SSE = auto()
    SSEUP = auto()
    X87 = auto()
    X87UP = auto()
    MEMORY = auto()


def argument_type(layout: Layout, passing: Passing) -> str | None:
    if not layout.is_trivial:
        return "ptr"
    if passing.abi is WIN64:
        return _for_windows(layout)
    name = _for_system_v(layout, passing.vector_size)
    return _in_memory(layout) if name == "{f80}" else name


def result_type(layout: Layout, passing: Passing) -> str | None:
    if not layout.is_trivial:
        return _in_memory(layout)
    sorts, width = [each.sort for each in layout.members], passing.vector_size
    if not layout.is_record and sorts == [Sort.VECTOR] and layout.size > 16:
        if passing.is_clang and width < layout.size <= LARGEST_IN_REGISTERS:
            return _braced([f"v{8 * width}"] * (layout.size // width))
        if passing.abi is WIN64 and not passing.is_clang:
            return _in_memory(layout)
    if passing.abi is WIN64:
        return _for_windows(layout)
    if not layout.is_record and sorts == [Sort.X87, Sort.X87]:
        return "{f80,f80}"
    return _for_system_v(layout, width)


def _for_windows(layout: Layout) -> str | None:
    if layout.is_record or len(layout.members) == 2:  # a complex number counts as a struct
        is_word = layout.size in (1, 2, 4, 8)
        return _braced([f"u{8 * layout.size}"]) if is_word else _in_memory(layout)
    return None if layout.scalar == "f80" else layout.scalar


def _for_system_v(layout: Layout, vector_size: int) -> str | None:
    classes = _classes(layout) if layout.size <= vector_size else [_Class.MEMORY]
    if _needs_memory(classes):
        return _in_memory(layout)
    if layout.scalar:
        return layout.scalar
    if _Class.X87 in classes:
        return "{f80}"
    if classes[:2] == [_Class.SSE, _Class.SSEUP]:
        name = f"v{64 * len(classes)}"
        return _braced([name]) if name in TYPE_WIDTHS else None
    if classes[:1] == [_Class.NONE] and _Class.NONE not in classes[1:] and len(classes) > 1:
        return None  # a bit-field without a name may fill the gap, and DWARF lists none
    used = [(8 * index, each) for index, each in enumerate(classes) if each is not _Class.NONE]
    return _braced([_piece(layout, offset, each) for offset, each in used])


def _classes(layout: Layout) -> list[_Class]:
    """One for each eightbyte."""
    classes = [_Class.NONE] * -(-layout.size // 8)
    for member in layout.members:
        if member.sort is not Sort.BIT_FIELD and member.offset % member.size:
            return [_Class.MEMORY]
        first, last = member.offset // 8, (member.offset + member.size - 1) // 8
        low, high = _CLASSES.get(member.sort, (_Class.INTEGER, _Class.INTEGER))
        for index in range(first, last + 1):
            classes[index] = _merged(classes[index], low if index == first else high)
    return classes


_CLASSES = {
    Sort.FLOAT: (_Class.SSE, _Class.SSEUP),
    Sort.VECTOR: (_Class.SSE, _Class.SSEUP),
    Sort.X87: (_Class.X87, _Class.X87UP),
}


def _merged(one: _Class, other: _Class) -> _Class:
    both = {one, other} - {_Class.NONE}
    if len(both) == 1:
        return both.pop()
    if _Class.MEMORY not in both and _Class.INTEGER in both:
        return _Class.INTEGER
    return _Class.SSE if both == {_Class.SSE, _Class.SSEUP} else _Class.MEMORY


def _needs_memory(classes: list[_Class]) -> bool:
    if len(classes) > 2:
        return classes[0] is not _Class.SSE or set(classes[1:]) != {_Class.SSEUP}
    is_torn = _Class.X87UP in classes and classes[0] is not _Class.X87
    return is_torn or _Class.MEMORY in classes


def _piece(layout: Layout, offset: int, eightbyte: _Class) -> str:
    """As wide as its members reach. Padding between them counts as part of the value."""
    members = [each for each in layout.members if offset - each.size < each.offset < offset + 8]
    size = min(8, max(each.offset + each.size for each in members) - offset)
    if eightbyte is not _Class.INTEGER:
        return "f32" if size <= 4 else "f64"
    is_pointer = {each.sort for each in members} == {Sort.POINTER}
    return "ptr" if is_pointer else f"u{8 << (size - 1).bit_length()}"


def _in_memory(layout: Layout) -> str | None:
    alignment = f"@{layout.alignment}" if layout.alignment > 8 else ""
    return f"m{layout.size}{alignment}" if layout.size else None


def _braced(pieces: list[str]) -> str:
    return "{" + ",".join(pieces) + "}"
