"""A local variable whose address is taken may be an atomic that another thread waits on."""

from collections.abc import Iterable

from stoke.cfg.steps import Step
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import REGISTERS


def is_shared(steps: Iterable[Step]) -> bool:
    """Whether an address on the stack gets into another register, or into memory."""
    return any(map(_takes_address, steps))


def keeps_accesses(target: Program, rewrite: Program) -> bool:
    """Whether both make the same accesses in the same order, or else none to the stack."""
    if not any(map(_is_on_stack, [*target, *rewrite])):
        return True
    return not target.has_branches and _accesses(target) == _accesses(rewrite)


def _takes_address(step: Step) -> bool:
    first, _, rest = step.raw.op_str.partition(", ")
    if first == "rsp":
        return step.mnemonic == "push"
    return rest == "rsp" or (step.mnemonic == "lea" and "rsp" in rest)


def _is_on_stack(instruction: Instruction) -> bool:
    memory = instruction.memory
    return bool(memory and memory.width and memory.base == REGISTERS["rsp"])


def _accesses(program: Program) -> list[object]:
    """The proof has compared the addresses of those that are not to the stack."""
    return [
        (kind, each.memory if _is_on_stack(each) else None)
        for each in program
        if not (each.memory and each.memory.symbol and each.memory.symbol.data)
        for kind, transfer in (("load", each.effect.load), ("store", each.effect.store))
        if transfer
    ]
