"""Runs a program by evaluating its instructions' effects: the concrete semantics."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial

from stoke.isa.bitvector.evaluate import evaluator
from stoke.isa.bitvector.expr import variables
from stoke.isa.code.abi import SYSV
from stoke.isa.code.contract import STACK_SIZE
from stoke.isa.code.program import Program
from stoke.isa.forms.effect import LOADED, Effect, is_undefined
from stoke.isa.ir.liveness import needed_effects
from stoke.isa.machine.state import Access, Outcome, State

# Picks a value for something undefined, given the instruction's index and a name for the thing:
# a variable of its effect, or "stack0", "stack1", ... for a byte of its load. Excess bits are cut.
Chooser = Callable[[int, str], int]


def all_zeros(_: int, __: str) -> int:
    return 0


def all_ones(_: int, __: str) -> int:
    return -1


class _Compiled:
    def __init__(self, effect: Effect) -> None:
        self.effect = effect
        self.targets = [str(write.target) for write in effect.writes]
        self.undefined = [each.name for each in variables(effect.expressions) if is_undefined(each)]
        self.load_address = evaluator([effect.load.address] if effect.load else [])
        self.evaluate = evaluator(effect.expressions)
        transfer = (effect.load or effect.store) if effect.masks else None
        self.skipped = transfer and evaluator([~transfer.byte_mask])


_compiled = lru_cache(maxsize=1 << 14)(_Compiled)


@lru_cache(maxsize=64)
def _compiled_program(program: Program) -> list[_Compiled]:
    return list(map(_compiled, needed_effects(program)))


class _ConcreteMemory:
    """Memory in which the stack below the red zone holds nothing that can be relied on."""

    def __init__(self, program: Program, state: State, red_zone: int, outcome: Outcome) -> None:
        self._initial, self._outcome, self._red_zone = state.memory, outcome, red_zone
        self._interference = state.interference
        self._constants = [
            (state.registers.get(symbol.variable, 0), symbol.data)
            for symbol in program.symbols
            if symbol.data is not None
        ]
        rsp = state.registers.get("rsp", 0)
        self._own_stack = range(rsp - STACK_SIZE, rsp + STACK_SIZE)
        self._exposed = outcome.lost = range(rsp - STACK_SIZE, rsp - red_zone)

    def supply(self, access: Access, value: int) -> None:
        """Makes up the initial contents of the bytes that have none yet."""
        for offset, address in enumerate(access.span):
            if address not in self._initial and address not in self._outcome.written:
                self._initial[address] = self._constant(address, value >> 8 * offset & 0xFF)

    def load(self, access: Access, choose: Callable[[str], int]) -> int:
        outcome, value = self._outcome, 0
        outcome.accesses.append(access)
        for offset, address in enumerate(access.span):
            if access.skipped >> offset & 1:
                continue
            if outcome.has_lost(address):
                outcome.read_lost = True
                byte = choose(f"stack{offset}") & 0xFF
            elif address in outcome.written:
                byte = outcome.written[address]
            else:
                byte = self._constant(address, self._initial.get(address, 0))
            value |= byte << 8 * offset
        if self._interference:
            earlier = [each.address for each in outcome.accesses[:-1] if not each.is_store]
            value ^= self._interference.get((access.address, earlier.count(access.address)), 0)
        return value

    def store(self, access: Access, value: int) -> None:
        addresses, data = access.addresses, value.to_bytes(access.size, "little")
        if access.skipped:
            kept = [(n, byte) for n, byte in enumerate(data) if not access.skipped >> n & 1]
            data, value = bytes(byte for _, byte in kept), sum(byte << 8 * n for n, byte in kept)
        self._outcome.stored[len(self._outcome.accesses)] = value
        self._outcome.accesses.append(access)
        self._outcome.written.update(zip(addresses, data, strict=True))
        on_stack = (address for address in addresses if address in self._own_stack)
        self._outcome.held.update(address for address in on_stack if address not in self._exposed)

    def settle(self, rsp: int) -> None:
        """A signal may arrive after any instruction."""
        outcome = self._outcome
        outcome.stack_pointers.add(rsp)
        exposed = range(outcome.lost.start, rsp - self._red_zone if rsp in self._own_stack else 0)
        if len(exposed) > len(self._exposed):
            outcome.lost = max(outcome.lost, exposed, key=len)
            outcome.held = {address for address in outcome.held if address not in exposed}
        self._exposed = exposed

    def _constant(self, address: int, otherwise: int) -> int:
        for start, data in self._constants:
            if 0 <= address - start < len(data):
                return data[address - start]
        return otherwise


def interpret(
    program: Program,
    state: State,
    choose: Chooser = all_zeros,
    red_zone: int = SYSV.red_zone,
    supply: Callable[[int], int] | None = None,
) -> Outcome:
    """`supply` gives, by an instruction's index, what its load finds where the state has no bytes.

    They are added to the state.
    """
    values: dict[str, int] = defaultdict(int, state.registers)
    outcome = Outcome(values)
    memory = _ConcreteMemory(program, state, red_zone, outcome)
    temporaries = {LOADED}
    steps, index = _compiled_program(program), 0
    while index < len(program.instructions):
        instruction = program.instructions[index]
        outcome.path.append(index)
        if instruction.mnemonic == "ret":
            break
        compiled = steps[index]
        load, store = compiled.effect.load, compiled.effect.store
        for name in compiled.undefined:
            values[name] = choose(index, name)
            temporaries.add(name)
        skipped = compiled.skipped(values)[0] if compiled.skipped else 0
        if load:
            access = Access(compiled.load_address(values)[0], load.size, False, skipped)
            if supply:
                memory.supply(access, supply(index))
            values[LOADED] = memory.load(access, partial(choose, index))
        *results, faults, jumps = compiled.evaluate(values)
        if faults:
            outcome.faulted = True
            break
        values.update(zip(compiled.targets, results, strict=False))
        if store or "rsp" in compiled.targets:
            memory.settle(values["rsp"])
        if store:
            memory.store(Access(results[-2], store.size, True, skipped), results[-1])
        index = instruction.label.index if jumps and instruction.label else index + 1
    for name in temporaries:
        values.pop(name, None)
    return outcome
