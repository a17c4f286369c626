"""One function's entry in DWARF."""

from dataclasses import dataclass
from functools import cached_property

from elftools.dwarf.die import DIE

from stoke.isa.code.classification import Passing, argument_type, result_type
from stoke.isa.code.signature import Prototype, Signature
from stoke.read.dwarf.entries import (
    CPP,
    POINTERS,
    C,
    UnknownTypeError,
    aliases_of,
    children_of,
    language_of,
    lineage,
    name_of,
    type_of,
    underlying,
    value_of,
)
from stoke.read.dwarf.layouts import Layouts
from stoke.read.dwarf.locations import EntryLocation, entry_location
from stoke.read.dwarf.prototypes import prototype_of

_PACK = "DW_TAG_GNU_formal_parameter_pack"


@dataclass(frozen=True)
class FormalParameter:
    name: str
    location: EntryLocation
    is_restrict: bool
    alignment: int  # that the source states for what it points to


class Subprogram:
    def __init__(self, die: DIE) -> None:
        self._die = die
        self.name = name_of(die)
        self.convention: int | None = value_of(die, "DW_AT_calling_convention")

    def signature(self, passing: Passing, *, has_x87: bool) -> Signature | None:
        """By its declared types, which a compiler may have passed otherwise."""
        if not self._is_prototyped():
            return None
        layouts, returned = Layouts(has_x87=has_x87), type_of(self._die)
        try:
            result = result_type(layouts.of(returned), passing) if underlying(returned) else "void"
            found = [argument_type(layouts.of(type_of(d)), passing) for d in self._declared]
        except UnknownTypeError:
            return None
        arguments = tuple(filter(None, found))
        if result is None or len(arguments) < len(found):
            return None
        return Signature(result, arguments)

    def prototype(self, signature: Signature | None) -> Prototype | None:
        passed = signature.arguments if signature else [""] * len(self._declared)
        return prototype_of(self._die, self._declared, passed) if self._is_prototyped() else None

    @property
    def has_wide_vectors(self) -> bool:
        """Whether it may take or return one of over 16 bytes, be it within a struct."""
        layouts = Layouts(has_x87=True)
        types = (type_of(each) for each in (self._die, *self._declared))
        try:
            members = [e for each in types if underlying(each) for e in layouts.of(each).members]
        except UnknownTypeError:
            return True
        return any(each.size > 16 for each in members)

    @cached_property
    def parameters(self) -> list[FormalParameter]:
        concrete = {
            origin.offset: each for each in _parameters_of(self._die) for origin in lineage(each)
        }
        return [self._parameter(each, concrete.get(each.offset)) for each in self._declared]

    @cached_property
    def _source_form(self) -> DIE:
        """The entry that lists every parameter: an instance of it may leave some out."""
        return next(d for d in lineage(self._die) if "DW_AT_abstract_origin" not in d.attributes)

    @cached_property
    def _declared(self) -> list[DIE]:
        return _parameters_of(self._source_form)

    @property
    def has_types(self) -> bool:
        """Under -g1 there are none, and every function seems to be void(void)."""
        unit = self._source_form.cu.get_top_DIE()
        is_typed = self._declared or type_of(self._die) or children_of(unit, "DW_TAG_base_type")
        return bool(is_typed) and language_of(self._die) in C | CPP

    def _is_prototyped(self) -> bool:
        if not self.has_types or children_of(self._source_form, "DW_TAG_unspecified_parameters"):
            return False
        is_stated = language_of(self._die) in CPP or value_of(self._die, "DW_AT_prototyped")
        return bool(is_stated) or not self._declared

    def _parameter(self, declared: DIE, concrete: DIE | None) -> FormalParameter:
        aliases = aliases_of(type_of(declared))
        is_pointer = bool(aliases) and aliases[-1].tag in POINTERS
        return FormalParameter(
            name_of(declared),
            entry_location(concrete, self._die) if concrete else EntryLocation(),
            is_pointer and any(each.tag == "DW_TAG_restrict_type" for each in aliases),
            _stated_alignment(type_of(aliases[-1])) if is_pointer else 1,
        )


def _parameters_of(function: DIE) -> list[DIE]:
    children = children_of(function, "DW_TAG_formal_parameter", _PACK)
    return [p for each in children for p in (_parameters_of(each) if each.tag == _PACK else [each])]


def _stated_alignment(pointee: DIE | None) -> int:
    """A vector's does not count: `_mm_loadu_si128` takes a misaligned `__m128i *`."""
    aliases = aliases_of(pointee)
    if aliases and "DW_AT_GNU_vector" in aliases[-1].attributes:
        return 1
    return int(next(filter(None, (value_of(each, "DW_AT_alignment") for each in aliases)), 1))
