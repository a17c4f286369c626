"""Assembler text as a list of labels, directives and instructions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

STRING = r'(?<!\\)"(?:\\.|[^"\\\n])*+"'
CHARACTER = r"'(?:\\.|[^'\\\n])'"
REGISTER = (
    r"(?:[re]?(?:[abcd]x|[sd]i|[sb]p)|[abcd][lh]|[sd]il|[sb]pl|r(?:[89]|1[0-5])[dwbl]?|rip"
    r"|[xyz]mm\d\d?)"
)

_LABEL = re.compile(rf"\s*({STRING}|[\w.$@?\\]+(?:\(\)[\w.$\\]*)?)\s*:(?!:)")
_WORD = re.compile(rf"{STRING}|[\w.$]+")
_LABELS_A_LINE = 4  # any more are left to the assembler
_SEGMENTS = {"cs", "ds", "es", "fs", "gs", "ss"}
_QUOTED = re.compile(f"({STRING}|{CHARACTER})")
# Names that Intel syntax takes for operators, sizes or registers.
_RESERVED_IN_INTEL = re.compile(
    r"and|or|not|xor|mod|shl|shr|eq|ne|lt|le|gt|ge|offset|ptr|flat|short|near|far|size|type|length"
    rf"|t?byte|([dfqo]|[xyz]?mm)?word|[cdefgs]s|[re]i[pz]|st|(t?mm|[cdt]r|db|k|bnd)\d+|{REGISTER}",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Statement:
    """One label with its colon, or one directive or instruction. Our own are on line 0."""

    line: int
    text: str
    code: bytes = b""  # an instruction's bytes, where a listing shows them: they outrank its text
    label: str | None = field(init=False)
    operation: str = field(init=False)  # the first word, in lower case; of a label, nothing
    operands: str = field(init=False)

    def __post_init__(self) -> None:
        self.label = self.text[:-1] if self.text.endswith(":") else None
        first, *rest = [""] if self.label else self.text.split(None, 1)
        self.operation, self.operands = first.lower(), "".join(rest)

    def __str__(self) -> str:
        return self.text

    @property
    def for_assembler(self) -> str:
        return ".byte " + ",".join(map(str, self.code)) if self.code else self.text

    @property
    def names(self) -> set[str]:
        """Every word of its operands that may be a symbol."""
        words = {word.strip('"') for word in _WORD.findall(self.operands or self.text)}
        return set() if self.label else words | {word.lstrip("$") for word in words}

    @property
    def is_instruction(self) -> bool:
        is_assignment = self.operands.startswith("=") or "=" in self.operation
        return self.operation.lstrip("{")[:1].isalpha() and not is_assignment


def split_labels(line: int, text: str) -> Iterator[Statement]:
    """The labels that `text` starts with, then the rest of it."""
    for _ in range(_LABELS_A_LINE):
        if not (found := _LABEL.match(text)) or found[1].lower() in _SEGMENTS:
            break
        yield Statement(line, f"{found[1]}:")
        text = text[found.end() :]
    if text.strip():
        yield Statement(line, text.strip())


def outside_quotes(change: Callable[[str], str], text: str) -> str:
    pieces = _QUOTED.split(text)
    pieces[::2] = map(change, pieces[::2])
    return "".join(pieces)


def quoted(name: str) -> str:
    """A symbol as an assembler needs it spelled."""
    if re.fullmatch(r"[A-Za-z_.][\w.$]*", name, re.ASCII):
        return name
    return '"' + re.sub(r'["\\\x00-\x1f]', "_", name) + '"'


def is_plain_in_intel(name: str) -> bool:
    """Whether an operand in Intel syntax can name this symbol."""
    return quoted(name) == name and not _RESERVED_IN_INTEL.fullmatch(name)
