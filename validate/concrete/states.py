"""Machine states as values of variables, and where a state should put things."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import TRUE, Expr, variables
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.machine.layout import HEAP, STACK, SYMBOLS
from stoke.isa.machine.state import Access, State
from stoke.validate.symbolic.addresses import RSP
from stoke.validate.symbolic.execution import Execution
from stoke.validate.symbolic.memory import Memory
from stoke.validate.symbolic.obligation import evaluate
from stoke.validate.symbolic.specification import avoids, spares_dead_stack

_SYMBOL_SPACING = 1 << 20
_USER_SPACE = range(1 << 16, HEAP.stop)


def state_of(values: Mapping[str, int], memory: Memory) -> State:
    registers = {name: x for name, x in values.items() if name in WIDTHS or name.startswith("&")}
    cells = [cell for cell in memory.cells if cell.name in values]
    state = State(registers)
    starts = evaluate((memory.cells[cell].term for cell in cells), values)
    for cell, start in zip(cells, starts, strict=True):
        data = values[cell.name].to_bytes(cell.width // 8, "little")
        state.memory.update(zip(_addresses(start, cell), data, strict=True))
    return state


def values_of(states: Sequence[State], memory: Memory) -> list[dict[str, int]]:
    scenes: list[dict[str, int]] = [defaultdict(int, state.registers) for state in states]
    for cell, address in memory.cells.items():
        locate = evaluator([address.term])
        for state, values in zip(states, scenes, strict=True):
            data = bytes(state.memory.get(at, 0) for at in _addresses(locate(values)[0], cell))
            values[cell.name] = int.from_bytes(data, "little")
    return scenes


def _addresses(start: int, cell: Expr) -> list[int]:
    return Access(start, cell.width // 8, is_store=False).addresses


def replayable(runs: Iterable[Execution], memory: Memory) -> list[Expr]:
    """What the interpreter takes for granted of a state. No proof may assume it."""
    runs = list(runs)
    accesses = [access for run in runs for access in run.accesses]
    facts = [_inside(RSP, range(1 << 32, 1 << 63))]
    facts += [spares_dead_stack(memory, access) for access in accesses]
    for symbol, data in {key: data for run in runs for key, data in run.constants.items()}.items():
        others = (each for each in accesses if symbol not in variables([each.address.base]))
        facts += [avoids(memory, access, symbol, len(data)) for access in others]
    return [fact for fact in facts if fact is not TRUE]


def realistic(run: Execution, symbols: Iterable[Expr]) -> list[Expr]:
    """That the stack, the symbols and what `run` accesses are where a process could have them."""
    facts = [RSP.eq(STACK.start + len(STACK) // 2 + 8)]
    facts += [
        symbol.eq(SYMBOLS.start + number * _SYMBOL_SPACING) for number, symbol in enumerate(symbols)
    ]
    for access in run.accesses:
        if not access.address.is_slot:
            places = (_inside(access.address.term, each) for each in (_USER_SPACE, SYMBOLS, STACK))
            facts.append(reduce(or_, places, ~access.guard))
    return facts


def _inside(address: Expr, region: range) -> Expr:
    return (address - region.start).ult(region.stop - region.start)
