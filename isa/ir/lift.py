"""From a program to its graph: stack slots become values, and branches conditional moves.

The graph of straight-line code means what the code does. With branches it is a guess: a load or a
division under one is done on every path, and tests and the proof decide whether that is right.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from stoke.isa.bitvector.expr import FALSE
from stoke.isa.bitvector.operators import signed
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.entry import entry_facts
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.features import Feature
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, GENERAL, MASKS, REGISTERS, VECTOR, VEX_VECTOR, Register
from stoke.isa.forms.roles import Port
from stoke.isa.ir.branches import Condition, Environment, GuardedValues, PendingStore, join
from stoke.isa.ir.builder import Builder, with_stack_base
from stoke.isa.ir.graph import BASE, INDEX, Graph, NoDataflow, Node, Value, input_ports, pattern_of

Observer = Callable[[int, Environment], None]  # the values after the instruction at an index

_ACCESS_WIDTHS = (8, 16, 32, 64, 128, 256, 512)
_RSP, _RBP = REGISTERS["rsp"], REGISTERS["rbp"]
_MOST_PATHS_APART, _LONGEST_WITH_PATHS_APART = 3, 64  # each repeats the instructions that follow
_IGNORED = ("nop", "endbr64", "ret", "vzeroupper")
_WIDENINGS = {"cdqe": ("movsxd", "rax", "eax"), "cwde": ("movsx", "eax", "ax")}


def lift(program: Program, contract: Contract, observe: Observer | None = None) -> Graph:
    """Raises `UnsupportedError` if it cannot."""
    return _Lifter(program, contract, observe).lift()


def _plainer(instruction: Instruction) -> Iterator[Instruction]:
    """The same, without implicit operands where they can be avoided."""

    def move_rsp(distance: int) -> Instruction:
        return build("lea", _RSP, Memory(0, _RSP, displacement=distance))

    match instruction.mnemonic, instruction.operands:
        case "push", (source,):
            size = instruction.form.kinds[0].width // 8
            yield from (
                build("mov", Memory(8 * size, _RSP, displacement=-size), source),
                move_rsp(-size),
            )
        case "pop", (Register(width=width) as destination,):
            yield from (build("mov", destination, Memory(width, _RSP)), move_rsp(width // 8))
        case "leave", _:
            yield from (build("mov", _RSP, _RBP), *_plainer(build("pop", _RBP)))
        case (("add" | "sub") as mnemonic, (Register(name="rsp"), Immediate(value))):
            yield move_rsp(signed(value if mnemonic == "add" else -value, 64))
        case mnemonic, _ if mnemonic in _WIDENINGS:
            name, *registers = _WIDENINGS[mnemonic]
            yield build(name, *(REGISTERS[each] for each in registers))
        case mnemonic, _ if mnemonic not in _IGNORED and not _aligns_stack(instruction):
            yield instruction


def _aligns_stack(instruction: Instruction) -> bool:
    """The graph leaves that out, and accesses the stack in ways that need no alignment."""
    operands = instruction.operands
    return (
        instruction.mnemonic == "and" and operands[0] == _RSP and isinstance(operands[1], Immediate)
    )


class _Lifter:
    def __init__(self, program: Program, contract: Contract, observe: Observer | None) -> None:
        self._program, self._contract, self._observe = program, contract, observe
        self._entry = {location: Value() for location in (*GENERAL, *FLAGS) if location != "rsp"}
        self._widest = max(256, program.vector_width)
        has_all = Feature.AVX512F in program.features
        for location in VECTOR if has_all else VEX_VECTOR:
            self._entry[location] = Value.in_vector(width=self._widest)
        self._entry |= {location: Value(is_mask=True) for location in MASKS if has_all}
        self._builder = Builder(
            Graph([], self._entry, {}, contract, entry_facts(program, contract))
        )
        self._is_realigned = any(map(_aligns_stack, program))

    def lift(self) -> Graph:
        entry, builder = self._entry, self._builder
        values: Environment = dict(entry.items())
        start = GuardedValues((), values | {"rsp": builder.stack_address(0)})
        is_short = self._program.instruction_count <= _LONGEST_WITH_PATHS_APART
        most = (
            _MOST_PATHS_APART if is_short and self._contract.memory is MemoryModel.ORDINARY else 1
        )
        ends = self._program.flow.propagate(
            [start], self._step_all, lambda arriving: join(builder, [*chain(*arriving)], most)
        )
        final = join(builder, ends)[0].values
        self._emit_pending_stores(final)
        if final["rsp"].stack_offset != 0:
            raise NoDataflow("rsp ends elsewhere than it began")
        results = {
            location: (final[location], min(bits.bit_length(), self._widest))
            for location, bits in self._contract.live_out.items()
            if location in entry
        }
        return self._builder.graph(results)

    def _emit_pending_stores(self, values: Environment) -> None:
        for store in [place for place in values if isinstance(place, PendingStore)]:
            self._builder.store(store.memory, dict(store.address), values.pop(store))

    def _step_all(self, index: int, paths: list[GuardedValues]) -> list[list[GuardedValues]]:
        onward = [self._step(index, path) for path in paths]
        return list(map(list, zip(*onward, strict=True)))

    def _step(self, index: int, path: GuardedValues) -> list[GuardedValues]:
        instruction = self._program.instructions[index]
        if not path.conditions:
            self._emit_pending_stores(path.values)
        for each in () if instruction.form.is_jump else _plainer(instruction):
            self._execute(each, path)
        if self._observe:
            self._observe(index, path.values)
        if len(self._program.flow.successors[index]) == 1:
            return [path]
        flags = tuple((flag, path.values[flag]) for flag in sorted(instruction.reads))
        taken = Condition(instruction.mnemonic.removeprefix("j"), flags)
        return [
            GuardedValues((*path.conditions, each), dict(path.values)) for each in (~taken, taken)
        ]

    def _execute(self, instruction: Instruction, path: GuardedValues) -> None:
        values, pattern, memory = path.values, pattern_of(instruction), instruction.memory
        places: dict[Port, str] = {
            position: operand.location
            for position, operand in enumerate(instruction.operands)
            if isinstance(operand, Register)
        }
        inputs = {port: values[places.get(port, str(port))] for port in input_ports(pattern)}
        if memory:
            parts = {BASE: memory.base, INDEX: memory.index}
            inputs = {port: values[part.location] for port, part in parts.items() if part} | inputs
            if BASE in inputs and (offset := inputs[BASE].stack_offset) is not None:
                del inputs[BASE]
                pattern = with_stack_base(pattern, offset)
        for port, value in self._emit(Node(pattern, inputs), path).items():
            values[places.get(port, str(port))] = value
        if values["rsp"].stack_offset is None:
            raise NoDataflow("rsp takes a value that is not known")

    def _emit(self, node: Node, path: GuardedValues) -> dict[Port, Value]:
        """Under a branch a store is left pending, and a load looks at those first."""
        builder, pattern, values = self._builder, node.pattern, path.values
        memory, form = pattern.memory, pattern.form
        if memory and memory.width and path.conditions:
            address = tuple(node.address.items())
            pending = [
                PendingStore(replace(memory, width=width), address) for width in _ACCESS_WIDTHS
            ]
            own = _ACCESS_WIDTHS.index(memory.width)
            operand = next((values[store] for store in pending[own:] if store in values), None)
            if operand or form.effect.store:
                if form.is_vector and not pending[own].is_slot:
                    raise NoDataflow("a vector store under a branch")
                if form.effect.load and not operand:
                    operand = builder.load(memory, node.address, is_vector=False)
                outputs = builder.emit_on(operand or Value(), pattern, node.inputs)
                if form.effect.store:
                    for narrower in pending[:own]:
                        values.pop(narrower, None)
                    values[pending[own]] = outputs.pop(pattern.operands.index(memory))
                return outputs
        if (
            self._is_realigned
            and node.on_stack
            and form.is_vector
            and form.effect.faults is not FALSE
        ):
            return builder.emit_unfused(pattern, node.inputs)
        return builder.emit(pattern, node.inputs)
