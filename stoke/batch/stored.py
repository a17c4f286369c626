"""Rewrites as plain data, so that a batch that resumes can put them into its whole files."""

from dataclasses import dataclass

from stoke.cfg.graph import Jump, Replacement, jumps_of
from stoke.isa.code.decode import first_instruction
from stoke.isa.code.encode import encode_instruction
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Label, Symbol
from stoke.pipeline.outputs import Winners


@dataclass(frozen=True)
class _StoredInstruction:
    """`number` is a jump's label, or the offset from the `symbol`."""

    code: bytes | None = None
    jump: str | None = None
    symbol: Symbol | None = None
    number: int = 0

    @staticmethod
    def of(instruction: Instruction) -> "_StoredInstruction":
        if label := instruction.label:
            return _StoredInstruction(jump=instruction.mnemonic, number=label.index)
        code, memory = encode_instruction(instruction), instruction.memory
        if memory and memory.symbol:
            return _StoredInstruction(code, None, memory.symbol, memory.displacement)
        return _StoredInstruction(code)

    def restored(self) -> Instruction:
        if self.jump:
            return build(self.jump, Label(self.number))
        reference = self.symbol or Symbol(""), self.number
        return first_instruction(self.code or b"", 0, lambda _, __: reference)[0]


@dataclass(frozen=True)
class StoredRewrite:
    steps: tuple[int, int] | None
    instructions: tuple[_StoredInstruction, ...]
    jumps: tuple[Jump, ...]


def stored(winners: Winners) -> tuple[StoredRewrite, ...]:
    return tuple(
        StoredRewrite(
            None if steps is None else (steps.start, steps.stop),
            tuple(map(_StoredInstruction.of, program)),
            jumps_of(program),
        )
        for steps, program in winners.items()
    )


def restored(rewrites: tuple[StoredRewrite, ...]) -> Winners:
    winners: dict[range | None, Program] = {}
    for each in rewrites:
        code = tuple(instruction.restored() for instruction in each.instructions)
        program = Replacement(code, jumps=each.jumps) if each.jumps else Program(code)
        winners[range(*each.steps) if each.steps else None] = program
    return winners
