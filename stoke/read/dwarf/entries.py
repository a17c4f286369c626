"""The attributes of DWARF's entries, which one may leave to another."""

from typing import Any

from elftools.dwarf.die import DIE

QUALIFIERS = {f"DW_TAG_{name}_type": name for name in ("const", "volatile", "restrict", "atomic")}
RECORDS = {
    "DW_TAG_structure_type": "struct",
    "DW_TAG_class_type": "class",
    "DW_TAG_union_type": "union",
}
POINTERS = {
    "DW_TAG_pointer_type": "*",
    "DW_TAG_reference_type": "&",
    "DW_TAG_rvalue_reference_type": "&&",
}
# Values of DW_AT_language.
C = frozenset({0x01, 0x02, 0x0C, 0x1D, 0x2C, 0x3E})
CPP = frozenset({0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x3A})

_DEEPEST = 64


class UnknownTypeError(Exception):
    """A type is not described in full, or is of a kind that is not understood."""


def lineage(die: DIE) -> list[DIE]:
    """A definition, then the abstract instances and the declaration that it leaves details to."""
    found = [die]
    for link in ("DW_AT_abstract_origin", "DW_AT_abstract_origin", "DW_AT_specification"):
        if link in found[-1].attributes:
            found.append(found[-1].get_DIE_from_attribute(link))
    return found


def value_of(die: DIE, attribute: str) -> Any:
    holders = [each for each in lineage(die) if attribute in each.attributes]
    return holders[0].attributes[attribute].value if holders else None


def name_of(die: DIE) -> str:
    return str((value_of(die, "DW_AT_name") or b"").decode())


def language_of(die: DIE) -> int | None:
    language = value_of(lineage(die)[-1].cu.get_top_DIE(), "DW_AT_language")
    return None if language is None else int(language)


def type_of(die: DIE) -> DIE | None:
    """None for void."""
    holders = [each for each in lineage(die) if "DW_AT_type" in each.attributes]
    return holders[0].get_DIE_from_attribute("DW_AT_type") if holders else None


def aliases_of(die: DIE | None) -> list[DIE]:
    """The typedefs and qualifiers around a type, and last the type itself, unless it is void."""
    found: list[DIE] = []
    while die is not None:
        if len(found) == _DEEPEST:
            raise UnknownTypeError
        found.append(die)
        die = type_of(die) if is_alias(die) else None
    return found


def is_alias(die: DIE) -> bool:
    return die.tag in QUALIFIERS or die.tag == "DW_TAG_typedef"


def underlying(die: DIE | None) -> DIE | None:
    return next((each for each in aliases_of(die) if not is_alias(each)), None)


def qualifiers_of(variable: DIE) -> set[str]:
    """Its own, or those of its elements."""
    aliases = aliases_of(type_of(variable))
    found = {QUALIFIERS[each.tag] for each in aliases if each.tag in QUALIFIERS}
    is_array = bool(aliases) and aliases[-1].tag == "DW_TAG_array_type"
    return found | qualifiers_of(aliases[-1]) if is_array else found


def children_of(die: DIE, *tags: str) -> list[DIE]:
    return [each for each in die.iter_children() if each.tag in tags]


def dimensions_of(array: DIE) -> list[int | None]:
    """None for one of unknown or variable length."""
    found: list[int | None] = []
    for each in children_of(array, "DW_TAG_subrange_type"):
        bound = each.attributes.get("DW_AT_count") or each.attributes.get("DW_AT_upper_bound")
        is_number = bound is not None and ("data" in bound.form or "const" in bound.form)
        found.append(bound.value + (bound.name != "DW_AT_count") if bound and is_number else None)
    return found
