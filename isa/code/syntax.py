"""Instructions as text that GNU as accepts, in AT&T or Intel syntax."""

from enum import StrEnum

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate, Kind, Label, Memory, Operand
from stoke.isa.forms.registers import Register
from stoke.isa.semantics.vector.floats import PREDICATES


class Syntax(StrEnum):
    ATT = "att"
    INTEL = "intel"


_SIZE_NAMES = {8: "byte", 16: "word", 32: "dword", 64: "qword", 128: "xmmword", 256: "ymmword"}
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
    pairs = list(zip(instruction.form.kinds, instruction.operands, strict=True))
    mnemonic = "movabs" if _needs_movabs(instruction) else instruction.mnemonic
    if predicate := _predicate(instruction):
        mnemonic, pairs = mnemonic[:-2] + predicate + mnemonic[-2:], pairs[:-1]
    if syntax is Syntax.ATT and instruction.form.is_vector:
        mnemonic += _vector_suffix(instruction)
    elif syntax is Syntax.ATT:
        mnemonic = _att_mnemonic(mnemonic, [kind.width for kind, _ in pairs])
    if syntax is Syntax.ATT:
        pairs.reverse()
    operands = ", ".join(_operand(kind, operand, syntax, label_prefix) for kind, operand in pairs)
    return f"{mnemonic} {operands}".strip()


def _needs_movabs(instruction: Instruction) -> bool:
    return any(
        isinstance(operand, Immediate) and signed(operand.value, 64) != signed(operand.value, 32)
        for kind, operand in zip(instruction.form.kinds, instruction.operands, strict=True)
        if kind.encoded_width == 64
    )


def _predicate(instruction: Instruction) -> str | None:
    """The condition of a comparison of floats, which goes into its name: `cmpltps`."""
    form = instruction.form
    if not (form.is_vector and form.mnemonic.removeprefix("v").startswith("cmp")):
        return None
    names = PREDICATES if form.is_vex else PREDICATES[:8]
    return next((x for n, x in enumerate(names) if Immediate(n) == instruction.operands[-1]), None)


def _vector_suffix(instruction: Instruction) -> str:
    """For the few instructions whose registers do not tell the width of their load."""
    memory = instruction.memory
    if memory and "cvtsi2" in instruction.mnemonic:
        return _SUFFIXES[memory.width]
    if memory and instruction.mnemonic in ("vcvtpd2ps", "vcvtpd2dq", "vcvttpd2dq"):
        return "x" if memory.width == 128 else "y"
    return ""


def _att_mnemonic(mnemonic: str, widths: list[int]) -> str:
    if mnemonic in ("movzx", "movsx", "movsxd"):
        return mnemonic[:4] + _SUFFIXES[widths[1]] + _SUFFIXES[widths[0]]
    if not widths or mnemonic.startswith(("set", "j")):
        return _ATT_NAMES.get(mnemonic, mnemonic)
    return mnemonic + _SUFFIXES[widths[0]]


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
            return _att_memory(operand) if att else _intel_memory(operand)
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
    size = f"{_SIZE_NAMES[memory.width]} ptr " if memory.width else ""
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
