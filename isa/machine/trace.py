"""What one path through a program computes, as expressions over its inputs.

A load sees an earlier store only if their addresses differ by a constant, so a trace is blind to
pointers that overlap. It tells what flows where; it proves nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, substitution, var, variables, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import LOADED, Effect, Transfer, is_undefined
from stoke.isa.forms.operands import value_of
from stoke.isa.forms.registers import Register
from stoke.isa.machine.outline import needed_effects

# A bit of the result depends on no higher bit of an argument.
_UPWARD = frozenset({Op.NOT, Op.AND, Op.OR, Op.XOR, Op.ADD, Op.SUB, Op.MUL, Op.ITE})


def loaded_by(index: int) -> str:
    """The variable for what the instruction at this index loads from the initial memory."""
    return f"{LOADED}@{index}"


@dataclass
class Trace:
    locations: dict[Expr, Expr] = field(default_factory=dict)  # the final value of those written
    addresses: list[Expr] = field(default_factory=list)  # one for each of `Outcome.accesses`
    stored: list[Expr] = field(default_factory=list)
    branches: list[tuple[Expr, Expr]] = field(default_factory=list)  # (is reached, jumps)
    followed: Expr = TRUE  # the inputs lead along this path
    faults: Expr = FALSE
    _bytes: dict[Expr, Expr] = field(default_factory=dict)

    def results(self, registers: Iterable[Register]) -> list[Expr]:
        """The final value of each of these that the path changes."""
        final = substitution(self.locations)
        return [final(before) for before in map(value_of, registers) if final(before) is not before]

    @property
    def effects(self) -> list[Expr]:
        """All that matters whichever registers are live."""
        return [*self.addresses, *self.stored, *(jumps for _, jumps in self.branches), self.faults]

    @cached_property
    def address_inputs(self) -> list[frozenset[str]]:
        return [frozenset(each.name for each in variables([at])) for at in self.addresses]

    def _step(self, index: int, effect: Effect) -> Expr:
        """Returns the condition on which the instruction jumps."""
        bindings = dict(self.locations)
        for each in filter(is_undefined, variables(effect.expressions)):
            bindings[each] = var(f"{each.name}@{index}", each.width)
        if effect.load:
            address = substitution(bindings)(effect.load.address)
            bindings[effect.load.value] = self._load(index, address, effect.load.size)
        bind = substitution(bindings)
        if effect.store:
            self._store(Transfer(bind(effect.store.address), bind(effect.store.value)))
        for write in effect.writes:
            self.locations[var(str(write.target), write.value.width)] = bind(write.value)
        self.faults |= bind(effect.faults)
        return bind(effect.jumps)

    def _load(self, index: int, address: Expr, size: int) -> Expr:
        self.addresses.append(address)
        fresh = var(loaded_by(index), 8 * size).lanes(8)
        found = [self._bytes.setdefault(address + n, byte) for n, byte in enumerate(fresh)]
        return concat(*reversed(found))

    def _store(self, store: Transfer) -> None:
        self.addresses.append(store.address)
        self.stored.append(store.value)
        self._bytes.update((store.address + n, byte) for n, byte in enumerate(store.value.lanes(8)))


@lru_cache(maxsize=256)
def trace_of(program: Program, path: tuple[int, ...]) -> Trace:
    trace, effects = Trace(), needed_effects(program)
    for index, following in zip(path, (*path[1:], len(program.instructions)), strict=False):
        jumps = trace._step(index, effects[index])
        if jumps.op is not Op.CONST:
            trace.branches.append((trace.followed, jumps))
            trace.followed &= ~jumps if following == index + 1 else jumps
    return trace


def used_widths(roots: list[Expr]) -> dict[str, int]:
    """For each variable, how many of its low bits the roots depend on."""
    used = {root: root.width for root in roots}
    for node in reversed(list(walk(roots))):
        for arg in node.args:
            if node.op is Op.EXTRACT:
                needed = node.value + used[node]
            elif node.op in _UPWARD or (node.op is Op.SHL and arg is not node.args[1]):
                needed = min(used[node], arg.width)
            else:
                needed = arg.width
            used[arg] = max(used.get(arg, 0), needed)
    return {node.name: width for node, width in used.items() if node.op is Op.VAR}


def possible_bases(address: Expr) -> list[str]:
    """The variables that an address holds whole and unscaled, of which one is the pointer."""

    def hides_pointer(node: Expr) -> bool:
        return node.width != 64 or node.op not in (Op.VAR, Op.ADD, Op.SUB, Op.AND, Op.ITE)

    nodes = list(walk([address], skip=hides_pointer))
    offsets = {node.args[1] for node in nodes if node.op is Op.SUB}
    offsets |= {node.args[0] for node in nodes if node.op is Op.AND and _is_low_mask(node.args[1])}
    return [node.name for node in nodes if node.op is Op.VAR and node not in offsets]


def _is_low_mask(node: Expr) -> bool:
    return node.op is Op.CONST and node.value < 1 << 32
