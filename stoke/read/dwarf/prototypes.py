"""A function's prototype in C or C++, from DWARF.

A typedef is replaced by what it stands for, so that the text needs none of the user's headers.
Only a type that cannot be declared twice keeps its name: a struct by value, or one without a tag.
"""

import math
import re
from collections.abc import Iterator, Sequence

from elftools.dwarf.constants import DW_ATE
from elftools.dwarf.die import DIE

from stoke.isa.code.signature import Prototype, SourceType
from stoke.read.dwarf.entries import (
    CPP,
    POINTERS,
    QUALIFIERS,
    RECORDS,
    UnknownTypeError,
    children_of,
    dimensions_of,
    language_of,
    lineage,
    name_of,
    type_of,
    underlying,
    value_of,
)

_STANDARD = {
    r"u?int(8|16|32|64|ptr)_t": "stdint.h",
    r"size_t|ptrdiff_t|wchar_t": "stddef.h",
    r"__m(64|(128|256|512)[di]?|mask(8|16|32|64))": "immintrin.h",
}
_COMPLEX = {4: "_Float16", 8: "float", 16: "double"}
_MOST_STEPS = 10_000  # nested typedefs can double a type's length at each level
_KEYWORDS = {"restrict": "__restrict", "atomic": "_Atomic"}


def prototype_of(function: DIE, parameters: Sequence[DIE], passed: Sequence[str]) -> Prototype:
    """`passed` are the parameters' types in the signature."""
    speller = _Speller(is_cpp=language_of(function) in CPP)
    result = speller.of(function, is_pointer=False)
    types = [speller.of(d, is_pointer=p == "ptr") for d, p in zip(parameters, passed, strict=True)]
    scopes, name = list(_scopes(function)), name_of(function)
    is_free = name.isidentifier() and all(each.tag == "DW_TAG_namespace" for each in scopes)
    return Prototype(
        name if is_free else None,
        result,
        tuple(types),
        tuple(filter(None, map(name_of, reversed(scopes)))) if is_free else (),
        tuple(sorted(speller.preamble)),
        tuple(sorted(speller.foreign)),
    )


class _Speller:
    """Each type is a prefix to a name: `__typeof__` stands in for C's nested declarators."""

    def __init__(self, *, is_cpp: bool) -> None:
        self._is_cpp, self._steps = is_cpp, 0
        self.preamble: set[str] = set()
        self.foreign: set[str] = set()

    def of(self, declared: DIE, *, is_pointer: bool) -> SourceType:
        bare = underlying(type_of(declared))
        try:
            text = self._text(type_of(declared), is_outermost=True)
        except UnknownTypeError:
            return SourceType("")
        is_object = is_pointer and bare is not None and bare.tag in RECORDS
        return SourceType(text, is_object or bool(bare and "reference" in str(bare.tag)))

    def _text(self, die: DIE | None, *, is_outermost: bool = False) -> str:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UnknownTypeError
        if die is None:
            return "void"
        if die.tag in QUALIFIERS:
            inner, word = self._text(type_of(die), is_outermost=is_outermost), QUALIFIERS[die.tag]
            if is_outermost and word != "restrict":
                return inner
            word = _KEYWORDS.get(word, word)
            return _joined(inner, word) if re.search(r"[*&][\w ]*$", inner) else f"{word} {inner}"
        if die.tag in POINTERS:
            return _joined(self._text(type_of(die)), POINTERS[die.tag])
        if die.tag in RECORDS:
            return self._record(die, is_outermost)
        match die.tag:
            case "DW_TAG_typedef":
                return self._typedef(die, is_outermost)
            case "DW_TAG_base_type" | "DW_TAG_unspecified_type":
                return self._number(die)
            case "DW_TAG_enumeration_type":
                return self._foreign(die) if self._is_cpp else self._text(type_of(die))
            case "DW_TAG_array_type":
                return self._array(die)
            case "DW_TAG_subroutine_type":
                return self._function(die)
        raise UnknownTypeError

    def _typedef(self, die: DIE, is_outermost: bool) -> str:
        name, inner = name_of(die), type_of(die)
        for pattern, header in _STANDARD.items():
            if re.fullmatch(pattern, name):
                self.preamble.add(f"#include <{header}>")
                return name
        try:
            return self._text(inner, is_outermost=is_outermost)
        except UnknownTypeError:
            return self._foreign(die)

    def _number(self, die: DIE) -> str:
        name, encoding = name_of(die), value_of(die, "DW_AT_encoding")
        if encoding == DW_ATE.boolean:
            self.preamble.add("#include <stdbool.h>")
            return "bool"
        if encoding == DW_ATE.complex_float and value_of(die, "DW_AT_byte_size") in _COMPLEX:
            return f"_Complex {_COMPLEX[value_of(die, 'DW_AT_byte_size')]}"
        if re.search(r"complex|_BitInt$|unknown", name):  # the name leaves something out
            raise UnknownTypeError
        return name

    def _record(self, die: DIE, is_outermost: bool) -> str:
        name = name_of(die)
        if self._is_cpp and (is_outermost or not name.isidentifier() or any(_scopes(die))):
            return self._foreign(die)
        if not name or name == "__va_list_tag":
            raise UnknownTypeError
        text = f"{RECORDS[str(die.tag)]} {name}"
        if is_outermost:
            self.foreign.add(text)
        else:
            self.preamble.add(f"{text};")
        return text

    def _array(self, die: DIE) -> str:
        element, counts = self._text(type_of(die)), dimensions_of(die)
        if "DW_AT_GNU_vector" in die.attributes:
            size = f"{math.prod(filter(None, counts))} * sizeof({element})"
            return f"__typeof__({element} __attribute__((vector_size({size}))))"
        bounds = "".join(f"[{'' if each is None else each}]" for each in counts)
        return f"__typeof__({element}{bounds})"

    def _function(self, die: DIE) -> str:
        parameters = children_of(die, "DW_TAG_formal_parameter")
        listed = [self._text(type_of(each)) for each in parameters]
        is_open = bool(children_of(die, "DW_TAG_unspecified_parameters"))
        text = ", ".join([*listed, *["..."] * is_open]) if listed else "" if is_open else "void"
        return f"__typeof__({self._text(type_of(die))} ({text}))"

    def _foreign(self, die: DIE) -> str:
        if not name_of(die):
            raise UnknownTypeError
        text = "::".join(filter(None, map(name_of, reversed([die, *_scopes(die)]))))
        self.foreign.add(text)
        return text


def _scopes(die: DIE) -> Iterator[DIE]:
    """The namespaces and classes around it, from the inside out."""
    scope = lineage(die)[-1].get_parent()
    while scope is not None and (scope.tag in RECORDS or scope.tag == "DW_TAG_namespace"):
        yield scope
        scope = scope.get_parent()


def _joined(text: str, suffix: str) -> str:
    return f"{text}{'' if text.endswith(('*', '&')) else ' '}{suffix}"
