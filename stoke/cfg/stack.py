"""What a region may do with the stack: whether others can see the frame, and what of it is free."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from stoke.cfg.callees import is_stack_check_failure
from stoke.cfg.graph import Cfg
from stoke.cfg.steps import Flow, Step
from stoke.isa.bitvector.operators import signed
from stoke.isa.code.abi import Abi
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate
from stoke.isa.forms.registers import REGISTERS
from stoke.isa.measure.references import memory_references

_RSP = REGISTERS["rsp"]
_UNSEEN = ("push", "pop", "enter", "leave")
_GAP = 16  # for a return address, in a way that keeps slots aligned


@dataclass(frozen=True)
class Scratch:
    """The `size` bytes below `rsp + top` hold nothing before a region, and nothing after it.

    Such a region is searched as a function whose red zone they are.
    """

    top: int
    size: int

    def in_function(self, instruction: Instruction) -> Instruction:
        return _shifted(instruction, self.top, -self.top, _GAP - self.top)

    def in_frame(self, instruction: Instruction) -> Instruction:
        return _shifted(instruction, 0, self.top, self.top - _GAP)


class StackFrames:
    def __init__(self, cfg: Cfg, abi: Abi) -> None:
        self._cfg, self._red_zone = cfg, abi.red_zone

    def scratch_for(self, indices: Collection[int], code: Program) -> Scratch | None:
        """The red zone, and above it the slots that only this code uses, and writes first."""
        cfg, depths, own = self._cfg, self._depths, set(indices)
        if depths is None or (depth := depths.get(min(own))) is None:
            return None
        later = cfg.flow.reachable(own)
        used = [depth]  # by the return address; all are distances from the region's rsp
        for index in depths.keys() - own:
            step, base = cfg.steps[index], depth - depths[index]
            memory = step.instruction.memory if step.instruction else None
            used += [base + memory.displacement] if memory and memory.base == _RSP else []
            used += [base - 8] if step.mnemonic == "push" else []
            is_call = step.flow is Flow.CALL and not is_stack_check_failure(cfg.function, step)
            used += [base] if is_call and index in later else []  # it may take arguments there
        slots = [each for each in memory_references(code) if each.base == "rsp"]
        stored: set[int] = set()
        for each in slots:
            offsets = range(each.offset, each.offset + each.size)
            stored.update(offsets if each.is_store and not code.has_branches else ())
            used += [] if stored.issuperset(offsets) else [each.offset]
        top = min(used) - (min(used) - depth) % 16
        is_split = any(each.offset < top < each.offset + each.size for each in slots)
        size = top + self._red_zone
        return Scratch(top, size) if size > 0 and not is_split else None

    @cached_property
    def _depths(self) -> dict[int, int] | None:
        """How far rsp is below its value on entry. None unless every use of the stack is plain."""
        cfg = self._cfg
        if cfg.is_snippet or cfg.entries_from_outside or is_shared(cfg.steps):
            return None
        depths, pending = {0: 0}, [0]
        while pending:
            step = cfg.steps[index := pending.pop()]
            if (growth := _growth(step)) is None or (cfg.leaves(step) and depths[index]):
                return None
            for after in cfg.flow.successors[index]:
                pending += [] if after in depths else [after]
                if depths.setdefault(after, depths[index] + growth) != depths[index] + growth:
                    return None
        return depths


def is_shared(steps: Iterable[Step]) -> bool:
    """Whether an address on the stack gets into another register, or into memory.

    A local variable may then be an atomic that another thread waits on.
    """
    return any(map(_takes_address, steps))


def _takes_address(step: Step) -> bool:
    first, _, rest = step.raw.op_str.partition(", ")
    if first == "rsp":
        return step.mnemonic == "push"
    return rest == "rsp" or (step.mnemonic == "lea" and "rsp" in rest)


def _growth(step: Step) -> int | None:
    instruction = step.instruction
    if instruction is None:
        return None if "sp" in step.raw.op_str or step.mnemonic.startswith(_UNSEEN) else 0
    match instruction.mnemonic, instruction.operands:
        case "push" | "pop", (operand,) if getattr(operand, "width", 64) == 64 and operand != _RSP:
            return 8 if instruction.mnemonic == "push" else -8
        case "sub" | "add", (destination, Immediate(value)) if destination == _RSP:
            return signed(value if instruction.mnemonic == "sub" else -value, 64)
    return 0 if step.flow is Flow.RETURN or instruction.uses_stack_plainly else None


def _shifted(instruction: Instruction, border: int, below: int, above: int) -> Instruction:
    if not ((memory := instruction.memory) and memory.base == _RSP):
        return instruction
    shift = below if memory.displacement < border else above
    moved = replace(memory, displacement=memory.displacement + shift)
    return build(instruction.mnemonic, *(moved if x is memory else x for x in instruction.operands))
