"""What one path through a program computes, as expressions over its inputs.

A load sees an earlier store only if their addresses differ by a constant, so a trace is blind to
pointers that overlap. It tells what flows where; it proves nothing.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import chain

from stoke.isa.bitvector.expr import FALSE, TRUE, Expr, concat, const, substitution, var, walk
from stoke.isa.bitvector.operators import Op
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import LOADED, Effect, Transfer, is_undefined
from stoke.isa.forms.operands import value_of
from stoke.isa.forms.registers import Register
from stoke.isa.ir.liveness import needed_effects
from stoke.isa.machine.symbolic import execute

_LOADS_AT_EACH_END = 8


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
        """The variables of each address, as far as `inputs_under` lists them."""
        inputs = inputs_under(self.addresses)
        return [frozenset(inputs[address]) for address in self.addresses]

    def _step(self, index: int, effect: Effect) -> Expr:
        """Returns the condition on which the instruction jumps."""

        def read(variable: Expr) -> Expr:
            if is_undefined(variable):
                return var(f"{variable.name}@{index}", variable.width)
            return self.locations.get(variable, variable)

        effect = execute(effect, read, partial(self._load, index))
        if effect.store:
            self._store(effect.store)
        self.locations |= {var(str(w.target), w.value.width): w.value for w in effect.writes}
        self.faults |= effect.faults
        return effect.jumps

    def _load(self, index: int, address: Expr, size: int) -> Expr:
        self.addresses.append(address)
        fresh = var(loaded_by(index), 8 * size).lanes(8)
        found = [self._bytes.setdefault(address + n, byte) for n, byte in enumerate(fresh)]
        return concat(*reversed(found))

    def _store(self, store: Transfer) -> None:
        self.addresses.append(store.address)
        self.stored.append(value := store.active_value)
        places = [store.address + n for n in range(store.size)]
        if store.mask is not None:
            old = (self._bytes.get(each, const(0, 8)) for each in reversed(places))
            value = store.blended(concat(*old))
        self._bytes.update(zip(places, value.lanes(8), strict=True))


@lru_cache(maxsize=256)
def trace_of(program: Program, path: tuple[int, ...]) -> Trace:
    trace, effects = Trace(), needed_effects(program)
    for index, following in zip(path, (*path[1:], len(program.instructions)), strict=False):
        jumps = trace._step(index, effects[index])
        if jumps.op is not Op.CONST:
            trace.branches.append((trace.followed, jumps))
            trace.followed &= ~jumps if following == index + 1 else jumps
    return trace


def inputs_under(
    roots: Iterable[Expr], arguments: Callable[[Expr], Sequence[Expr]] = lambda node: node.args
) -> dict[Expr, tuple[str, ...]]:
    """The variables under each node. Of many loads only the first and last few are listed."""
    inputs: dict[Expr, tuple[str, ...]] = {}
    for node in walk(roots):
        names = dict.fromkeys(chain(*(inputs[each] for each in arguments(node))))
        if len(names) > 2 * _LOADS_AT_EACH_END:
            loads = sorted((n for n in names if n.startswith(LOADED)), key=lambda n: (len(n), n))
            for name in loads[_LOADS_AT_EACH_END:-_LOADS_AT_EACH_END]:
                del names[name]
        inputs[node] = (node.name,) if node.op is Op.VAR else tuple(names)
    return inputs


def possible_bases(addresses: list[Expr]) -> list[tuple[str, ...]]:
    """The variables that each address holds whole and unscaled, of which one is the pointer."""
    inputs = inputs_under(addresses, _pointer_arguments)
    return [inputs[address] for address in addresses]


def _pointer_arguments(node: Expr) -> Sequence[Expr]:
    """Those that may be a pointer if the node is one."""
    is_low_mask = node.op is Op.AND and node.args[1].op is Op.CONST and node.args[1].value < 1 << 32
    if node.width != 64 or is_low_mask or node.op not in (Op.ADD, Op.SUB, Op.AND, Op.ITE):
        return ()
    return node.args[:1] if node.op is Op.SUB else node.args[-2:]
