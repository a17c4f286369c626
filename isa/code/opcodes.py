"""The opcodes of the extended forms, as LLVM's assembler gave them to `isa.code.generate`."""

import csv
from collections import defaultdict
from functools import cache
from importlib import resources
from typing import NamedTuple

TABLE = "opcodes.tsv"


class Selector(NamedTuple):
    """The fields of a VEX or EVEX instruction that tell which it is."""

    is_evex: bool
    map: int
    prefix: int
    wide: int
    length: int
    opcode: int
    has_memory: bool


class Opcode(NamedTuple):
    """`fields` has a letter for each operand: r for reg, v for vvvv, m for r/m, i for a byte."""

    form: str  # one that is plain
    selector: Selector
    fields: str
    extension: int  # of the opcode, in reg, if no operand is there
    scale: int  # of a displacement of one byte


def format_row(row: Opcode) -> str:
    return "\t".join([row.form, row.fields, *(f"{x:x}" for x in (*row.selector, *row[3:]))])


@cache
def _rows() -> list[Opcode]:
    text = (resources.files("stoke.isa.code") / TABLE).read_text()
    rows = []
    for form, fields, *numbers in csv.reader(text.splitlines()[1:], dialect="excel-tab"):
        *selector, extension, scale = (int(each, 16) for each in numbers)
        rows.append(Opcode(form, Selector._make(selector), fields, extension, scale))
    return rows


@cache
def by_form() -> dict[tuple[str, bool], Opcode]:
    """By name, and by whether it is EVEX. Of several, the first is the one to write."""
    return {(row.form, row.selector.is_evex): row for row in reversed(_rows())}


@cache
def by_selector() -> dict[Selector, list[Opcode]]:
    found = defaultdict(list)
    for row in _rows():
        found[row.selector].append(row)
    return dict(found)
