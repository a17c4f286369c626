"""A function's instructions one by one, modelled or not, and where each one sends control."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

import capstone
from capstone import x86

from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import UnsupportedError
from stoke.read import limits
from stoke.read.elf.file import Relocation
from stoke.read.elf.place import Place
from stoke.read.function import Function

_TRAPS = frozenset({"ud2", "ud1", "ud0", "hlt"})
_FAR_TRANSFERS = ("iret", "sysret", "sysexit", "retf", "ljmp")
_READS_MORE_THAN_IT_NAMES = re.compile("str[im]|maskmov|key")
_NAMES_ALL_IT_READS = re.compile(r"prefetch.*|[lms]fence|pause|vzero(upper|all)")
_UNSEEN_VECTOR_STATE = re.compile("mxcsr|xrstor")  # which decides how floats round


class Flow(Enum):
    ON = auto()
    CALL = auto()
    BRANCH = auto()  # on, or to its destination
    JUMP = auto()
    INDIRECT = auto()
    RETURN = auto()
    STOP = auto()


@dataclass(frozen=True, eq=False)
class Step:
    """`reached` is where a direct jump or call goes, or what is addressed through rip."""

    raw: capstone.CsInsn
    instruction: Instruction | None
    flow: Flow
    reached: Place | None
    relocations: tuple[Relocation, ...]
    is_pinned: bool  # a table holds its address: see `Function.pins`

    @property
    def address(self) -> int:
        return int(self.raw.address)

    @property
    def end(self) -> int:
        return int(self.raw.address + self.raw.size)

    @property
    def mnemonic(self) -> str:
        """Without its prefixes."""
        return str(self.raw.mnemonic.rpartition(" ")[2])

    @property
    def text(self) -> str:
        return f"{self.raw.mnemonic} {self.raw.op_str}".strip()

    @property
    def is_padding(self) -> bool:
        return self.mnemonic == "nop"

    @property
    def uses_vectors(self) -> bool:
        return bool(re.search(r"\b[xyz]mm\d", self.raw.op_str))

    @property
    def is_plain(self) -> bool:
        """Whether, modelled or not, it reads no flag and no general register that it hides."""
        reads_more = self.is_pinned or _READS_MORE_THAN_IT_NAMES.search(self.mnemonic)
        if self.flow is not Flow.ON or reads_more:
            return False
        return self.uses_vectors or bool(_NAMES_ALL_IT_READS.fullmatch(self.mnemonic))

    @property
    def uses_rip(self) -> bool:
        return "[rip" in self.raw.op_str

    @property
    def is_direct(self) -> bool:
        """Whether it is a jump or a call that spells out its destination."""
        is_transfer = self.flow in (Flow.CALL, Flow.BRANCH, Flow.JUMP)
        return is_transfer and self.raw.operands[0].type == x86.X86_OP_IMM


def steps_of(function: Function) -> list[Step]:
    """Every byte must be part of an instruction. Raises `UnsupportedError`, without the place."""
    steps: list[Step] = []
    address = function.address
    while address < function.end:
        if len(steps) == limits.INSTRUCTIONS:
            raise UnsupportedError(f"it passes the limit of {limits.INSTRUCTIONS:,} instructions")
        steps.append(_step(function, function.disassemble(address)))
        address = steps[-1].end
    if any(_UNSEEN_VECTOR_STATE.search(step.text) for step in steps):
        return [replace(x, instruction=None) if _is_vector(x) else x for x in steps]
    return steps


def _is_vector(step: Step) -> bool:
    return step.instruction is not None and step.instruction.form.is_vector


def first_step(function: Function) -> Step:
    return _step(function, function.disassemble(function.address))


def bare_step(function: Function) -> Step:
    """The first, with what it reaches but not what it does, which takes far longer to find."""
    raw = function.disassemble(function.address)
    flow, relocations = _flow(raw), tuple(function.relocations_in(raw))
    return Step(raw, None, flow, _reached(function, raw, flow, relocations), relocations, False)


def _step(function: Function, raw: capstone.CsInsn) -> Step:
    relocations = tuple(function.relocations_in(raw))
    try:
        instruction = function.translate(raw)
    except UnsupportedError:
        instruction = None
    flow, is_pinned = _flow(raw), raw.address in function.pins
    if is_pinned and flow is Flow.JUMP:  # it may be patched into a nop
        flow = Flow.BRANCH
    reached = _reached(function, raw, flow, relocations)
    return Step(raw, instruction, flow, reached, relocations, is_pinned)


def _flow(raw: capstone.CsInsn) -> Flow:
    return flow_of(raw.mnemonic, is_direct=raw.op_str[:1].isdigit())


def flow_of(mnemonic: str, *, is_direct: bool) -> Flow:
    mnemonic = mnemonic.rpartition(" ")[2]
    if mnemonic in _TRAPS or mnemonic.startswith(_FAR_TRANSFERS):
        return Flow.STOP
    if mnemonic == "jmp":
        return Flow.JUMP if is_direct else Flow.INDIRECT
    if mnemonic.startswith(("j", "loop", "xbegin")):
        return Flow.BRANCH
    return {"ret": Flow.RETURN, "call": Flow.CALL, "lcall": Flow.CALL}.get(mnemonic, Flow.ON)


def _reached(
    function: Function, raw: capstone.CsInsn, flow: Flow, relocations: tuple[Relocation, ...]
) -> Place | None:
    end = raw.address + raw.size
    memories = [each.mem for each in raw.operands if each.type == x86.X86_OP_MEM]
    if memories and memories[0].base == x86.X86_REG_RIP:
        address, field = end + memories[0].disp, raw.address + raw.modrm_offset + 1
    elif flow in (Flow.CALL, Flow.BRANCH, Flow.JUMP) and raw.operands[0].type == x86.X86_OP_IMM:
        address, field = raw.operands[0].imm, end - 4
    else:
        return None
    for each in relocations:
        if each.address == field:
            is_plain = each.kind in ("R_X86_64_PC32", "R_X86_64_PLT32")
            address = each.symbol.address + each.addend + end - field
            return Place(each.symbol.section if is_plain else None, address)
    if function.elf and function.elf.is_linked:
        return Place(function.elf.section_at(address), address)
    return Place(function.section, address)
