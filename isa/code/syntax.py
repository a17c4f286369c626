"""Instructions as text that GNU as accepts, in AT&T or Intel syntax."""

import re
from enum import StrEnum

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Decorator, Immediate, Kind, Label, Memory, Operand
from stoke.isa.forms.registers import Register
from stoke.isa.semantics.extended.masks import INTEGER_PREDICATES
from stoke.isa.semantics.vector.floats import PREDICATES


class Syntax(StrEnum):
    ATT = "att"
    INTEL = "intel"


_LENGTHS = {128: "x", 256: "y", 512: "z"}
SIZE_NAMES = {8: "byte", 16: "word", 32: "dword", 64: "qword"}
SIZE_NAMES |= {width: f"{letter}mmword" for width, letter in _LENGTHS.items()}
_INTEGER_COMPARISON = re.compile("(vpcmp)(u?[bwdq])")
_DECORATED_NUMBER = re.compile(r"ptr (?=\[-?\d\w*\]\{)")  # GNU as takes it for an immediate
_HALVING = re.compile("vcvt(t?pd2(ps|u?dq)|u?qq2ps)")
_SUFFIXES = {8: "b", 16: "w", 32: "l", 64: "q"}
_ATT_NAMES = {
    "cbw": "cbtw",
    "cwde": "cwtl",
    "cdqe": "cltq",
    "cwd": "cwtd",
    "cdq": "cltd",
    "cqo": "cqto",
}


def listing(program: Program, syntax: Syntax = Syntax.INTEL, label_prefix: str = ".L") -> list[str]:
    """One line for each instruction, and one for each label that a jump names."""
    targets = {instruction.label.index for instruction in program if instruction.label}
    lines = []
    for index in range(len(program.instructions) + 1):
        if index in targets:
            lines.append(f"{label_prefix}{index}:")
        if index < len(program.instructions):
            lines.append(text_of(program.instructions[index], syntax, label_prefix))
    return lines


def text_of(
    instruction: Instruction, syntax: Syntax = Syntax.INTEL, label_prefix: str = ".L"
) -> str:
    count = instruction.form.operand_count
    pairs = list(zip(instruction.form.kinds[:count], instruction.operands, strict=False))
    mnemonic = "movabs" if _needs_movabs(instruction) else instruction.mnemonic
    if named := _with_predicate(instruction):
        mnemonic, pairs = named, pairs[:-1]
    if syntax is Syntax.ATT and instruction.form.is_vector:
        mnemonic += _vector_suffix(instruction)
    elif syntax is Syntax.ATT:
        mnemonic = _att_mnemonic(mnemonic, [kind.width for kind, _ in pairs])
    operands = [_operand(kind, operand, syntax, label_prefix) for kind, operand in pairs]
    for each in instruction.operands[count:]:
        if isinstance(each, Register):
            operands[0] += f"{{{'%' * (syntax is Syntax.ATT)}{each.name}}}"
        elif each is Decorator.ZEROING:
            operands[0] += each
        else:  # a rounding follows the last vector
            last = max(n for n, (kind, _) in enumerate(pairs) if kind.width >= 128)
            operands.insert(last + 1, str(each))
    text = f"{mnemonic} {', '.join(operands[:: -1 if syntax is Syntax.ATT else 1])}".strip()
    return _DECORATED_NUMBER.sub("ptr ds:", text) if instruction.form.is_evex else text


def _needs_movabs(instruction: Instruction) -> bool:
    return any(
        isinstance(operand, Immediate) and signed(operand.value, 64) != signed(operand.value, 32)
        for kind, operand in zip(instruction.form.kinds, instruction.operands, strict=True)
        if kind.encoded_width == 64
    )


def _with_predicate(instruction: Instruction) -> str | None:
    """The mnemonic of a comparison with the condition in it: `cmpltps`."""
    form, mnemonic = instruction.form, instruction.mnemonic
    if not (form.is_vector and "cmp" in mnemonic):
        return None
    names: tuple[str | None, ...] = PREDICATES if form.is_vex else PREDICATES[:8]
    stem, lanes = mnemonic[:-2], mnemonic[-2:]
    if found := _INTEGER_COMPARISON.fullmatch(mnemonic):
        names, (stem, lanes) = INTEGER_PREDICATES, found.groups()
    condition = instruction.operands[form.operand_count - 1]
    name = next((x for n, x in enumerate(names) if Immediate(n) == condition), None)
    return name and stem + name + lanes


def _vector_suffix(instruction: Instruction) -> str:
    """For the few instructions whose registers do not tell the width of their load."""
    memory = instruction.memory
    if memory and "si2" in instruction.mnemonic:
        return _SUFFIXES[memory.width]
    if memory and memory.copies == 1 and memory.width in _LENGTHS:
        is_ambiguous = _HALVING.fullmatch(instruction.mnemonic) and memory.width < 512
        if is_ambiguous or instruction.mnemonic.startswith("vfpclassp"):
            return _LENGTHS[memory.width]
    return ""


def _att_mnemonic(mnemonic: str, widths: list[int]) -> str:
    if mnemonic in ("movzx", "movsx", "movsxd"):
        return mnemonic[:4] + _SUFFIXES[widths[1]] + _SUFFIXES[widths[0]]
    if not widths or mnemonic.startswith(("set", "j")):
        return _ATT_NAMES.get(mnemonic, mnemonic)
    return mnemonic + _SUFFIXES[widths[mnemonic == "crc32"]]


def _operand(kind: Kind, operand: Operand, syntax: Syntax, label_prefix: str) -> str:
    att = syntax is Syntax.ATT
    match operand:
        case Register(name):
            return f"%{name}" if att else name
        case Immediate(value):
            # Masks read best unsigned, but a sign-extended immediate must be written signed.
            as_signed = signed(value, kind.width)
            is_small = kind.width > 8 and as_signed >= -256
            number = _number(as_signed if is_small or kind.width > kind.encoded_width else value)
            return f"${number}" if att else number
        case Memory():
            broadcast = f"{{1to{operand.copies}}}" if operand.copies > 1 else ""
            return (_att_memory(operand) if att else _intel_memory(operand)) + broadcast
        case Decorator():
            return operand
        case Label(index):
            return f"{label_prefix}{index}"


def _number(value: int) -> str:
    return str(value) if abs(value) < 128 else hex(value)


def _sum(terms: list[str], displacement: int) -> str:
    if displacement or not terms:
        terms = [*terms, _number(displacement)]
    return "+".join(terms).replace("+-", "-")


def _intel_memory(memory: Memory) -> str:
    terms = ["rip", memory.symbol.name] if memory.symbol else []
    if memory.base:
        terms.append(memory.base.name)
    if memory.index:
        plain = memory.scale == 1 and memory.base
        terms.append(memory.index.name if plain else f"{memory.index.name}*{memory.scale}")
    size = f"{SIZE_NAMES[memory.width]} ptr " if memory.width else ""
    return f"{size}{'fs:' if memory.thread_local else ''}[{_sum(terms, memory.displacement)}]"


def _att_memory(memory: Memory) -> str:
    segment = "%fs:" if memory.thread_local else ""
    if memory.symbol:
        return f"{segment}{_sum([memory.symbol.name], memory.displacement)}(%rip)"
    registers = f"%{memory.base.name}" if memory.base else ""
    if memory.index:
        registers += f",%{memory.index.name}" + (f",{memory.scale}" if memory.scale > 1 else "")
    if not registers:
        return segment + _number(memory.displacement)
    return f"{segment}{_number(memory.displacement) if memory.displacement else ''}({registers})"
