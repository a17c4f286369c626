"""The ymm registers' upper halves, which are dirty from a wider instruction to `vzeroupper`.

Legacy SSE code that runs while they are dirty computes the same, but stalls or picks up false
dependencies, and so does a caller's. No timing of the code alone shows that, so it is a rule.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from itertools import repeat

from stoke.isa.code.contract import Contract
from stoke.isa.code.instruction import Instruction
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import VEX_VECTOR


class _Halves(IntEnum):
    CLEAN = 0
    UNKNOWN = 1
    DIRTY = 2


def transition_penalty(rewrite: Program, target: Program, contract: Contract) -> str | None:
    """How the rewrite mixes legacy SSE with dirty upper halves where the target does not."""
    entry = _on_entry(target, contract)
    allowed_in_sse, allowed_at_end = _worst(target, entry)
    in_sse, at_end = _worst(rewrite, entry)
    if in_sse > allowed_in_sse:
        return "it runs legacy SSE while the upper halves of the ymm registers may be dirty"
    if at_end > allowed_at_end:
        return "it leaves the upper halves of the ymm registers dirty: `vzeroupper` is missing"
    return None


def _on_entry(target: Program, contract: Contract) -> _Halves:
    """The ABI keeps them clean across a call, unless that passes a wider vector."""
    if any(each.width > 128 for each in contract.arguments) or _are_shared(wide_inputs(target)):
        return _Halves.DIRTY
    return _Halves.CLEAN if contract.is_function else _Halves.UNKNOWN


def wide_inputs(program: Program) -> dict[str, int]:
    """The vector registers that it reads at over 128 bits before it writes them, with how many."""
    written, widths = set[str](), dict[str, int]()
    for each in (program.instructions[index] for index in program.order):
        for name in (each.wide_registers.keys() & each.reads) - written:
            widths[name] = max(widths.get(name, 0), each.wide_registers[name])
        written |= each.writes
    return widths


def _are_shared(locations: Iterable[str]) -> bool:
    """Whether legacy SSE can name any of them."""
    return any(each in VEX_VECTOR for each in locations)


def _worst(program: Program, entry: _Halves) -> tuple[_Halves, _Halves]:
    """On any path: the state in which a legacy instruction runs, and the state at the end."""
    in_sse = [_Halves.CLEAN]

    def step(index: int, state: _Halves) -> Iterator[_Halves]:
        instruction = program.instructions[index]
        if instruction.form.is_vector and not instruction.form.is_vex:
            in_sse.append(state)
        return repeat(_after(instruction, state))

    at_end = program.flow.propagate(entry, step, max)
    return max(in_sse), at_end


def _after(instruction: Instruction, state: _Halves) -> _Halves:
    if instruction.mnemonic in ("vzeroupper", "vzeroall"):
        return _Halves.CLEAN
    return _Halves.DIRTY if _are_shared(instruction.wide_registers) else state
