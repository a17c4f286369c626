"""Loop-invariant code motion, for a straight-line body that runs at least once.

`with_own_registers` prepares a body before it is proved. `invariant_indices` then needs no proof:
it picks only instructions that are the sole writers of their registers.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import starmap

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.code.contract import Contract
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.operands import Memory, Operand
from stoke.isa.forms.registers import FLAGS, GENERAL, VEX_VECTOR, Register, part_of
from stoke.isa.forms.roles import roles_of
from stoke.isa.ir.liveness import Live, live_through, rounded

_FILES = (GENERAL, VEX_VECTOR)


def invariant_indices(code: Sequence[Instruction], contract: Contract) -> frozenset[int]:
    """The instructions that may run once before the loop, in their order, and not in it."""
    live, found = _liveness(code, contract), set()
    writers = Counter(name for each in code for name in each.writes)
    for index, each in enumerate(code):
        result = _invariant_result(each, writers, live[0], live[index + 1])
        if result and writers[result] == 1 and result not in live[0]:
            found.add(index)
            del writers[result]
    return frozenset(found)


def with_own_registers(
    body: Iterable[Instruction], contract: Contract, writable: Collection[str]
) -> list[Instruction]:
    """Each invariant value gets a register that nothing else writes, as long as one is free."""
    code = list(body)
    live, repeats = _liveness(code, contract), set()
    writers = Counter(name for each in code for name in each.writes)
    taken = {*writers, *live[-1], *contract.reserved}.union(*(each.reads for each in code))
    holders: dict[Instruction, str] = {}
    for index in range(len(code)):
        if not (result := _invariant_result(code[index], writers, live[0], live[index + 1])):
            continue
        if writers[result] == 1 and result not in live[0]:
            del writers[result]
            continue
        file = next((each for each in _FILES if result in each), ())
        with suppress(UnsupportedError, StopIteration):
            value = _renamed(code[index], result, next(iter(file)), is_result=True)
            free = (name for name in file if name in writable and name not in taken)
            holder = holders.get(value) or next(free)
            changes = _moved(code, live, index, result, holder)
            code = [changes.get(at, each) for at, each in enumerate(code)]
            repeats.update([index] * (value in holders))
            holders[value] = holder
            taken.add(holder)
            writers[result] -= 1
    return [each for index, each in enumerate(code) if index not in repeats]


def _liveness(code: Sequence[Instruction], contract: Contract) -> list[Live]:
    live: list[Live] = [{at: rounded(at, b.bit_length()) for at, b in contract.live_out.items()}]
    for each in reversed(code):
        live.append(live_through(each, live[-1]))
    return live[::-1]


def _invariant_result(
    instruction: Instruction, varying: Collection[str], on_entry: Live, after: Live
) -> str | None:
    """Its one register, if it has no other effect and waits for nothing that varies."""
    effect, memory = instruction.effect, instruction.memory
    is_constant = bool(memory and memory.symbol and memory.symbol.data is not None)
    if effect.store or (effect.load and not is_constant) or effect.faults is not FALSE:
        return None
    flags = instruction.writes.intersection(FLAGS)
    results = instruction.writes - flags
    if len(results) != 1 or any(each in after or each in on_entry for each in flags):
        return None
    (result,) = results
    inputs = live_through(instruction, {result: after.get(result, 0)})
    is_invariant = not any(each in varying or each in FLAGS for each in inputs)
    return result if is_invariant and result in after and result != "rsp" else None


def _moved(
    code: list[Instruction], live: list[Live], start: int, old: str, new: str
) -> dict[int, Instruction]:
    """The producer and its users, with another register. Raises `UnsupportedError`."""
    changes = {start: _renamed(code[start], old, new, is_result=True)}
    for index in range(start + 1, len(code)):
        if old not in live[index]:
            return changes
        if old in code[index].reads:
            changes[index] = _renamed(code[index], old, new, is_result=False)
        if old in code[index].writes:
            return changes
    if old in live[-1]:
        raise UnsupportedError(f"{old} is a result")
    return changes


def _renamed(instruction: Instruction, old: str, new: str, *, is_result: bool) -> Instruction:
    """Raises `UnsupportedError` if it insists on the old register, or updates it in place."""
    written = roles_of(instruction.form).writes

    def moved(register: Register) -> Register:
        is_old = register.location == old and not register.offset
        return part_of(new, register.width) if is_old else register

    def operand(position: int, each: Operand) -> Operand:
        if isinstance(each, Memory):
            base, index = (part and moved(part) for part in (each.base, each.index))
            return replace(each, base=base, index=index)
        is_meant = isinstance(each, Register) and (is_result or position not in written)
        return moved(each) if is_meant and isinstance(each, Register) else each

    result = build(instruction.mnemonic, *starmap(operand, enumerate(instruction.operands)))
    if old != new and old in (result.writes if is_result else result.reads):
        raise UnsupportedError(f"`{result.mnemonic}` needs {old}")
    return result
