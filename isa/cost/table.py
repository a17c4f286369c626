"""Timing tables, and the tab-separated text in which they are kept."""

import csv
import io
import re
from dataclasses import dataclass

from stoke.isa.code.instruction import Instruction
from stoke.isa.forms.form import Form
from stoke.isa.forms.operands import Category
from stoke.isa.forms.registers import Register

# Sets of execution ports that can be the bottleneck. They overlap: a shifter is also an ALU.
# For vectors, "multiply" stands for any scarce unit: multipliers, shifters and the divider.
GROUPS = ("alu", "shift", "condition", "multiply", "load", "store", "vector", "shuffle")

# Rows for instructions whose operands, not their form, decide what they cost.
SCALED_LEA = "lea with a scaled index"
THREE_TERM_LEA = "lea with three terms"
SCALED_THREE_TERM_LEA = "lea with three terms and a scaled index"
ZEROING_IDIOM = "zeroing idiom"
VECTOR_ZEROING_IDIOM = "zeroing idiom for a vector"

_ZEROING = re.compile("xor|sub|v?(pxor[dq]?|xorp[sd]|psub[bwdq]|pcmpgt[bwd])")
_WHOLE_MOVE = re.compile("vmov(dq|[au]p)")
_ALL_ONES = re.compile("v?pcmpeq[bwd]")


@dataclass(frozen=True, slots=True)
class FormSummary:
    """One row. A call takes `sum(uops) / issue_width` cycles, or its fullest group's sum."""

    latency: float  # from register inputs to results, without the load; 0 for an eliminated move
    uops: float  # issue slots
    pressure: tuple[float, ...]  # the cycles for which it fills each of `GROUPS`


Table = dict[str, FormSummary]


def is_zeroing_idiom(instruction: Instruction) -> bool:
    """Whether the CPU sees that the result is zero, and so does not wait for the operands."""
    return bool(_ZEROING.fullmatch(instruction.mnemonic)) and _has_one_source(instruction)


def is_constant_idiom(instruction: Instruction) -> bool:
    """Nor does it wait where it sees that the result is all ones, though that takes a port."""
    gives_ones = bool(_ALL_ONES.fullmatch(instruction.mnemonic)) and _has_one_source(instruction)
    return gives_ones or is_zeroing_idiom(instruction)


def _has_one_source(instruction: Instruction) -> bool:
    left, right = instruction.operands[-2:]
    is_same = left == right and isinstance(left, Register) and left.width >= 32
    return is_same and instruction.form.kinds[0].category is not Category.MASK


def row_name(instruction: Instruction) -> str:
    if is_zeroing_idiom(instruction):
        return VECTOR_ZEROING_IDIOM if instruction.form.is_vector else ZEROING_IDIOM
    address = instruction.memory
    if instruction.mnemonic == "lea" and address and address.index:
        if address.base and address.displacement:
            return SCALED_THREE_TERM_LEA if address.scale > 1 else THREE_TERM_LEA
        if address.scale > 1:
            return SCALED_LEA
    return row_of(instruction.form)


def row_of(form: Form) -> str:
    """A mask, a broadcast and a rounding cost nothing, but a move under a mask is a blend."""
    if not form.is_evex:
        return form.name
    destination, source = form.plain.kinds[0], form.plain.kinds[-1]
    if form.is_masked and _WHOLE_MOVE.match(form.mnemonic) and form.memory_position != 0:
        return f"vpblendmd {destination}, {destination}, {source}"
    return form.plain.name


def parse_table(text: str) -> Table:
    _, *rows = csv.reader(io.StringIO(text), dialect="excel-tab")
    return {
        name: FormSummary(float(latency), float(uops), tuple(map(float, pressure)))
        for name, latency, uops, *pressure in rows
    }


def format_table(table: Table) -> str:
    lines = [["form", "latency", "uops", *GROUPS]]
    for name, row in sorted(table.items()):
        figures = (row.latency, row.uops, *row.pressure)
        lines.append([name, *(f"{round(figure, 3):g}" for figure in figures)])
    return "".join("\t".join(line) + "\n" for line in lines)
