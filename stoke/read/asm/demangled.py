"""Compiler Explorer prints C++ and Rust names as in the source. An assembler needs them quoted."""

import re

from stoke.read.asm.statements import outside_quotes, quoted

DEMANGLED = re.compile(r"::| for |[\w>\]]\((?![%,])|\boperator[^\w\s]+\(")

_NAME = r'(?P<name>(?:[A-Za-z_(<]|\.L)[^"%@;]*?)'
_SUFFIX = r"(?:@\w+)?(?:[-+]\d+)?"
_PLACES = [
    re.compile(pattern)
    for pattern in (
        rf"^{_NAME}:\s*+$",
        rf"^\s*+(?:callq?|j\w+|\.(?:globl|weak|hidden|local|quad))\s++{_NAME}{_SUFFIX}\s*+$",
        rf"^\s*+\.(?:type|comm)\s++{_NAME}(?:, ?@\w+|(?:,\d+)+)\s*+$",
        rf"\[rip \+ {_NAME}{_SUFFIX}\](?:,[^\]]*+)?\s*+$",
        rf"(?:PTR |^\s*+lea\s++\w+, ){_NAME}{_SUFFIX}\[rip",
        rf"^\s*+\w++\s++(?:[%$][\w-]++, |\*)?{_NAME}{_SUFFIX}\(%rip\)",
        rf"\b(?:OFFSET FLAT:|offset ){_NAME}{_SUFFIX}\s*+$",
    )
]
_QUALIFIED = re.compile(r"(?<![\w.:@])(?:\w++(?:\([^()%]*\))?::)++\w+")  # `f(int)::table`
_LONGEST_LINE = 2000

# As in `{closure#0}`, `<[u8; 4]>::f`, `operator%` and `operator""_km`.
_PUNCTUATION_IN_NAMES = re.compile(
    r'(?<=[\w)])#(?=\d++\})|;(?= \w++\][^\s\w:])|;(?= \w++\] as )|(?<=operator)(%|"")'
)
_PUNCTUATION, _STAND_INS = '#;%"', "\ue000\ue001\ue002\ue003"
_HIDE = str.maketrans(_PUNCTUATION, _STAND_INS)
_SHOW = str.maketrans(_STAND_INS, _PUNCTUATION)


def with_punctuation_hidden(text: str) -> str:
    """So that no part of a name is taken for a comment. `with_quoted_names` restores it."""

    def hide(found: re.Match[str]) -> str:
        return found[0].translate(_HIDE)

    lines = text.split("\n")
    return "\n".join(_PUNCTUATION_IN_NAMES.sub(hide, x) if _may_name(x) else x for x in lines)


def with_quoted_names(line: str) -> str:
    if not _may_name(line):
        return line.translate(_SHOW)
    for place in _PLACES:
        if (found := place.search(line)) and DEMANGLED.search(found["name"]):
            start, end = found.span("name")
            name = quoted(found["name"].translate(_SHOW))
            return (line[:start] + name + line[end:]).translate(_SHOW)
    line = outside_quotes(lambda text: _QUALIFIED.sub(lambda name: quoted(name[0]), text), line)
    return line.translate(_SHOW)


def _may_name(line: str) -> bool:
    return len(line) <= _LONGEST_LINE and "\\" not in line and bool(DEMANGLED.search(line))
