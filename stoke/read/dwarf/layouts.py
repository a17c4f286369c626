"""The layout of a type in memory, from DWARF. Raises `UnknownTypeError` for one not understood."""

import math
from dataclasses import replace

from elftools.dwarf.constants import DW_ATE
from elftools.dwarf.die import DIE

from stoke.isa.code.classification import LARGEST_IN_REGISTERS, Layout, Member, Sort
from stoke.isa.code.signature import TYPE_WIDTHS
from stoke.read.dwarf.entries import (
    POINTERS,
    RECORDS,
    UnknownTypeError,
    aliases_of,
    children_of,
    dimensions_of,
    name_of,
    type_of,
    underlying,
    value_of,
)

_LETTERS = {
    **dict.fromkeys((DW_ATE.signed, DW_ATE.signed_char), "i"),
    **dict.fromkeys((DW_ATE.unsigned, DW_ATE.unsigned_char, DW_ATE.boolean, DW_ATE.UTF), "u"),
}
_COMPLEX_INTEGER = 0x80
_PASS_BY_VALUE, _DEFAULTED_IN_CLASS = 5, 1
_POINTER = Layout(8, 8, (Member(Sort.POINTER, 8),), "ptr")


class Layouts:
    """`has_x87` tells what a `long double` is, since -mlong-double-128 gives it the same entry."""

    def __init__(self, *, has_x87: bool) -> None:
        self._has_x87 = has_x87
        self._records: dict[int, Layout] = {}

    def of(self, die: DIE | None) -> Layout:
        bare = underlying(die)
        if bare is None:
            raise UnknownTypeError
        layout = self._bare(bare)
        is_atomic = any(each.tag == "DW_TAG_atomic_type" for each in aliases_of(die))
        if is_atomic and not layout.scalar:  # clang passes it in memory, and gcc does not
            raise UnknownTypeError
        return layout

    def _bare(self, die: DIE) -> Layout:
        if die.tag in POINTERS or name_of(die) == "decltype(nullptr)":
            return _POINTER
        if die.tag in RECORDS:
            if die.offset not in self._records:
                self._records[die.offset] = self._record(die)
            return self._records[die.offset]
        match die.tag:
            case "DW_TAG_base_type":
                return self._number(die)
            case "DW_TAG_enumeration_type":
                return self.of(type_of(die))
            case "DW_TAG_array_type":
                return self._array(die)
            case "DW_TAG_ptr_to_member_type":
                member = underlying(type_of(die))
                is_function = member is not None and member.tag == "DW_TAG_subroutine_type"
                return _repeated(_scalar(Sort.INTEGER, 8), 2 if is_function else 1)
        raise UnknownTypeError

    def _number(self, die: DIE) -> Layout:
        encoding, size = value_of(die, "DW_AT_encoding"), value_of(die, "DW_AT_byte_size")
        if encoding in _LETTERS and size in (1, 2, 4, 8, 16):
            return _scalar(Sort.INTEGER, size, f"{_LETTERS[encoding]}{8 * size}")
        if encoding == DW_ATE.float:
            return self._float(name_of(die), size)
        if encoding == DW_ATE.decimal_float:
            return _scalar(Sort.FLOAT, size)
        if encoding == DW_ATE.complex_float:
            return _repeated(self._float(name_of(die), size // 2), 2)
        if encoding == _COMPLEX_INTEGER:
            return _repeated(_scalar(Sort.INTEGER, size // 2), 2)
        raise UnknownTypeError

    def _float(self, name: str, size: int) -> Layout:
        if size < 16:
            return _scalar(Sort.FLOAT, size, f"f{8 * size}")
        if name.endswith("128"):
            return _scalar(Sort.FLOAT, size)
        if not self._has_x87:
            raise UnknownTypeError
        return _scalar(Sort.X87, size, "f80")

    def _array(self, die: DIE) -> Layout:
        element = self.of(type_of(die))
        count = math.prod(each or 0 for each in dimensions_of(die))
        if not count:  # gcc and clang differ on a flexible array, and on one of no elements
            raise UnknownTypeError
        if "DW_AT_GNU_vector" not in die.attributes:
            return _repeated(element, count)
        size, is_float = count * element.size, element.members[0].sort is not Sort.INTEGER
        if count == 1 or size.bit_count() != 1 or element.size > 8 or (is_float and size < 8):
            raise UnknownTypeError
        return _scalar(Sort.INTEGER if size < 8 else Sort.VECTOR, size, f"v{8 * size}")

    def _record(self, die: DIE) -> Layout:
        size = value_of(die, "DW_AT_byte_size")
        if size is None:
            raise UnknownTypeError
        members: list[Member] = []
        alignment, is_trivial = value_of(die, "DW_AT_alignment") or 1, _copies_trivially(die)
        for field in children_of(die, "DW_TAG_member", "DW_TAG_inheritance"):
            if "DW_AT_declaration" in field.attributes or "DW_AT_virtuality" in field.attributes:
                continue  # it is static, or a virtual base
            inner = self.of(type_of(field))
            alignment = max(alignment, inner.alignment)
            is_trivial = is_trivial and inner.is_trivial
            members += _placed(field, inner) if size <= LARGEST_IN_REGISTERS else ()
        if stated := value_of(die, "DW_AT_calling_convention"):
            is_trivial = stated == _PASS_BY_VALUE
        return Layout(
            size, alignment, tuple(dict.fromkeys(members)), is_record=True, is_trivial=is_trivial
        )


def _scalar(sort: Sort, size: int, name: str | None = None) -> Layout:
    return Layout(size, size, (Member(sort, size),), name if name in TYPE_WIDTHS else None)


def _repeated(element: Layout, count: int) -> Layout:
    size = count * element.size
    offsets = range(0, size, element.size) if 0 < size <= LARGEST_IN_REGISTERS else ()
    members = tuple(each for offset in offsets for each in _moved(element, offset))
    return Layout(size, element.alignment, members, is_trivial=element.is_trivial)


def _moved(layout: Layout, offset: int) -> list[Member]:
    return [replace(each, offset=each.offset + offset) for each in layout.members]


def _placed(field: DIE, layout: Layout) -> list[Member]:
    offset = value_of(field, "DW_AT_data_member_location") or 0
    if not isinstance(offset, int):
        raise UnknownTypeError
    bits = value_of(field, "DW_AT_bit_size")
    if bits is None:
        return _moved(layout, offset)
    start = 8 * offset + (value_of(field, "DW_AT_data_bit_offset") or 0)
    if (from_top := value_of(field, "DW_AT_bit_offset")) is not None:
        from_top -= from_top >> 63 == 1 and 1 << 64  # clang writes a negative one unsigned
        start += 8 * (value_of(field, "DW_AT_byte_size") or layout.size) - from_top - bits
    return [Member(Sort.BIT_FIELD, (start + bits + 7) // 8 - start // 8, start // 8)] * (bits > 0)


def _copies_trivially(record: DIE) -> bool:
    """By the Itanium C++ ABI, as far as the class's own declarations decide it."""
    if any("DW_AT_virtuality" in each.attributes for each in record.iter_children()):
        return False
    name, methods = name_of(record).partition("<")[0], children_of(record, "DW_TAG_subprogram")
    methods = [each for each in methods if not value_of(each, "DW_AT_artificial")]
    copies = [each for each in methods if name_of(each) == name and _reference_to(record, each)]
    usable = [each for each in copies if not value_of(each, "DW_AT_deleted")]
    special = [*usable, *(each for each in methods if name_of(each) == f"~{name}")]
    if any(value_of(each, "DW_AT_defaulted") != _DEFAULTED_IN_CLASS for each in special):
        return False
    assignments = (_reference_to(record, each) for each in methods if name_of(each) == "operator=")
    # A move assignment deletes the implicit copy constructor.
    return bool(usable) or not (copies or "&&" in assignments)


def _reference_to(record: DIE, method: DIE) -> str | None:
    """The kind of reference to the class that is the method's only parameter."""
    parameters = children_of(method, "DW_TAG_formal_parameter")
    declared = [each for each in parameters if not value_of(each, "DW_AT_artificial")]
    first = underlying(type_of(declared[0])) if declared else None
    if first is None or "reference" not in str(first.tag):
        return None
    referent = underlying(type_of(first))
    if referent is None or referent.offset != record.offset:
        return None
    if len(declared) > 1:  # the others may have defaults, which DWARF does not show
        raise UnknownTypeError
    return POINTERS[str(first.tag)]
