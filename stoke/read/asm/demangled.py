"""Compiler Explorer prints C++ names as in the source. An assembler needs them in quotes."""

import re

from stoke.read.asm.statements import outside_quotes, quoted

_SIGN = re.compile(r"::| for |[\w>]\((?![%,])")
_NAME = r'(?P<name>[A-Za-z_(][^"%@;]*?)'
_SUFFIX = r"(?:@\w+)?(?:[-+]\d+)?"
_PLACES = [
    re.compile(pattern)
    for pattern in (
        rf"^{_NAME}:\s*+$",
        rf"^\s*+(?:call|j\w+|\.(?:globl|weak|hidden|local|quad))\s++{_NAME}{_SUFFIX}\s*+$",
        rf"^\s*+\.(?:type|comm)\s++{_NAME}(?:, ?@\w+|(?:,\d+)+)\s*+$",
        rf"\[rip \+ {_NAME}{_SUFFIX}\](?:,[^\]]*+)?\s*+$",
        rf"(?:PTR |^\s*+lea\s++\w+, ){_NAME}{_SUFFIX}\[rip",
        rf"^\s*+\w++\s++(?:[%$][\w-]++, )?{_NAME}{_SUFFIX}\(%rip\)",
        rf"\b(?:OFFSET FLAT:|offset ){_NAME}{_SUFFIX}\s*+$",
    )
]
_QUALIFIED = re.compile(r"(?<![\w.:@])(?:\w++(?:\([^()%]*\))?::)++\w+")  # `f(int)::table`
_LONGEST_LINE = 2000


def with_quoted_names(line: str) -> str:
    if len(line) > _LONGEST_LINE or "\\" in line or not _SIGN.search(line):
        return line
    for place in _PLACES:
        if (found := place.search(line)) and _SIGN.search(found["name"]):
            start, end = found.span("name")
            return line[:start] + quoted(found["name"]) + line[end:]
    return outside_quotes(lambda text: _QUALIFIED.sub(lambda name: quoted(name[0]), text), line)
