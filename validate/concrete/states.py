"""Machine states as values of variables, and where a state should put things."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_

from stoke.isa.bitvector.expr import TRUE, Expr, const, rebuild, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.forms.registers import WIDTHS
from stoke.isa.machine.layout import HEAP, STACK, SYMBOLS
from stoke.isa.machine.state import Access, State
from stoke.validate.symbolic.addresses import RSP
from stoke.validate.symbolic.execution import Execution
from stoke.validate.symbolic.memory import SymbolicMemory
from stoke.validate.symbolic.obligation import evaluate
from stoke.validate.symbolic.specification import avoids, spares_dead_stack

_SYMBOL_SPACING = 1 << 20
_USER_SPACE = range(1 << 16, HEAP.stop)


def state_of(values: Mapping[str, int], memory: SymbolicMemory) -> State:
    registers = {name: x for name, x in values.items() if name in WIDTHS or name.startswith("&")}
    cells = [cell for cell in memory.cells if cell.name in values]
    state = State(registers)
    starts = evaluate((memory.cells[cell].term for cell in cells), values)
    for cell, start in zip(cells, starts, strict=True):
        data = values[cell.name].to_bytes(cell.width // 8, "little")
        state.memory.update(zip(_addresses(start, cell), data, strict=True))
    return state


def values_of(state: State, memory: SymbolicMemory) -> dict[str, int]:
    """What the state lacks is 0."""
    values: dict[str, int] = defaultdict(int, state.registers)
    known: dict[Expr, Expr] = {}  # addresses share their past, and may depend on earlier cells
    for cell, address in memory.cells.items():
        for node in walk([address.base], skip=known.__contains__):
            if node.op is Op.VAR:
                known[node] = const(values[node.name], node.width)
            else:
                known[node] = rebuild(node, [known[arg] for arg in node.args])
        start = known[address.base].value + address.offset
        data = bytes(state.memory.get(at, 0) for at in _addresses(start, cell))
        values[cell.name] = int.from_bytes(data, "little")
    return values


def _addresses(start: int, cell: Expr) -> list[int]:
    return Access(start, cell.width // 8, is_store=False).addresses


def replayable(runs: Iterable[Execution], memory: SymbolicMemory) -> list[Expr]:
    """What the interpreter takes for granted of a state. No proof may assume it."""
    runs = list(runs)
    accesses = [access for run in runs for access in run.accesses]
    facts = [_inside(RSP, range(1 << 32, 1 << 63))]
    facts += [spares_dead_stack(memory, access) for access in accesses]
    for symbol, data in {key: data for run in runs for key, data in run.constants.items()}.items():
        memory.spend(10 * len(accesses))
        others = (x for x in accesses if symbol not in memory.addresses.symbols_in(x.address))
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
