"""From a program to its graph: stack slots become values, and branches conditional moves.

This is a guess like any other candidate. A load or a division under a branch, for one, is simply
done on every path, and tests and the proof decide whether that is right.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from stoke.isa.bitvector.operators import signed
from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Immediate, Memory
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, VECTOR, Register, part_of
from stoke.isa.forms.roles import Port
from stoke.isa.ir.branches import Condition, Environment, Path, Place, Store, join
from stoke.isa.ir.builder import Builder, with_stack_base
from stoke.isa.ir.graph import (
    BASE,
    INDEX,
    Graph,
    NoDataflow,
    Value,
    input_ports,
    is_vector_port,
    pattern_of,
)
from stoke.isa.ir.moves import vector_move, vector_register, with_register_for_memory

Observer = Callable[[int, Environment], None]  # the values after the instruction at an index

_RAX, _RSP, _RBP = REGISTERS["rax"], REGISTERS["rsp"], REGISTERS["rbp"]
_WIDENINGS = {"cdqe": ("movsxd", "rax", "eax"), "cwde": ("movsx", "eax", "ax")}


def lift(program: Program, contract: Contract, observe: Observer | None = None) -> Graph:
    """Raises `UnsupportedError` if it cannot."""
    slots: dict[int, int] = {}
    if any("rsp" in each.reads or "rbp" in each.reads for each in program):
        slots = _private_slots(_Lifter(contract, None).lift(program, None), contract)
    return _Lifter(contract, slots).lift(program, observe)


def _private_slots(graph: Graph, contract: Contract) -> dict[int, int]:
    """The width of each slot of dead stack that behaves like a register, by its offset."""
    limit = contract.dead_stack(0).stop
    widths: dict[int, set[int]] = defaultdict(set)
    irregular = set()
    for node in graph.pruned()[0].nodes:
        if memory := node.on_stack:
            if not memory.width or memory.index:  # a pointer may reach all that lies above it
                limit = min(limit, memory.displacement)
            widths[memory.displacement].add(memory.width)
    for node in graph.nodes:
        memory = node.on_stack
        if memory and memory.width:
            start = memory.displacement
            widths[start].add(memory.width)
            clears_rest = 32 <= memory.width < max(widths[start])
            if node.pattern.form.effect.store and clears_rest:  # it would, in a register
                irregular.add(start)
    for start, sizes in widths.items():
        for inside in range(start + 1, start + max(sizes) // 8):
            if inside in widths:
                irregular |= {start, inside}
    return {
        start: max(sizes)
        for start, sizes in widths.items()
        if start not in irregular and start + max(8, *sizes) // 8 <= limit
    }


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
        case "and", (Register(name="rsp"), Immediate()):
            pass  # slots that end up in registers need no alignment
        case mnemonic, _ if mnemonic not in ("nop", "endbr64", "ret", "vzeroupper"):
            yield instruction


class _Lifter:
    """Without `slots` it only surveys the accesses, and lets every store through."""

    def __init__(self, contract: Contract, slots: dict[int, int] | None) -> None:
        self._contract, self._slots, self._is_survey = contract, slots or {}, slots is None
        self._is_ordered = contract.memory is MemoryModel.ORDERED
        self._builder = Builder(shares_loads=not self._is_ordered)

    def lift(self, program: Program, observe: Observer | None) -> Graph:
        self._is_vex = any(each.form.is_vex for each in program)
        entry = {location: Value() for location in (*GENERAL, *FLAGS) if location != "rsp"}
        entry |= {location: Value.in_vector() for location in VECTOR}
        arriving: dict[int, list[Path]] = defaultdict(list)
        values: Environment = dict(entry.items())
        arriving[0].append(Path((), values | {"rsp": self._builder.stack_address(0)}))
        for index in program.order:
            path = self._join(arriving.pop(index))
            for after, onward in self._follow(program, index, path):
                arriving[after].append(onward)
            if observe:
                observe(index, path.values)
        final = self._join(arriving[len(program.instructions)], is_end=True).values
        if final["rsp"].stack_offset != 0:
            raise NoDataflow("rsp ends elsewhere than it began")
        results = {
            location: (final[location], bits.bit_length())
            for location, bits in self._contract.live_out.items()
            if location in entry
        }
        return Graph(self._builder.nodes, entry, results, self._is_ordered)

    def _join(self, paths: list[Path], *, is_end: bool = False) -> Path:
        path = join(self._builder, paths)
        if len(paths) > 1 and (is_end or not path.conditions):
            for store in [place for place in path.values if isinstance(place, Store)]:
                pattern = build("mov", store.memory, part_of("rax", store.memory.width))
                self._builder.emit(pattern, {**dict(store.address), 1: path.values.pop(store)})
        return path

    def _follow(self, program: Program, index: int, path: Path) -> list[tuple[int, Path]]:
        instruction, successors = program.instructions[index], program.successors(index)
        if len(successors) == 2:
            flags = tuple((flag, path.values[flag]) for flag in sorted(instruction.reads))
            taken = Condition(instruction.mnemonic.removeprefix("j"), flags)
            return [
                (after, Path((*path.conditions, condition), dict(path.values)))
                for after, condition in zip(successors, (~taken, taken), strict=True)
            ]
        if not instruction.form.is_jump:
            for each in _plainer(instruction):
                self._execute(each, path)
        return [(successors[0], path)]

    def _execute(self, instruction: Instruction, path: Path) -> None:
        values, pattern, memory = path.values, pattern_of(instruction), instruction.memory
        places: dict[Port, Place] = {
            position: operand.location
            for position, operand in enumerate(instruction.operands)
            if isinstance(operand, Register)
        }
        inputs: dict[Port, Value] = {}
        if memory:
            parts = {BASE: memory.base, INDEX: memory.index}
            inputs = {port: values[part.location] for port, part in parts.items() if part}
            if BASE in inputs and (offset := inputs[BASE].stack_offset) is not None:
                del inputs[BASE]
                pattern, slot = with_stack_base(pattern, offset), offset + memory.displacement
                if slot in self._slots and memory.width and not inputs:
                    pattern = self._in_register(pattern, slot)
                    places[instruction.operands.index(memory)] = slot
        if memory and path.conditions and (store := self._waiting_store(pattern, inputs, values)):
            pattern, inputs = with_register_for_memory(pattern), {}
            places[instruction.operands.index(memory)] = store
        for port in input_ports(pattern):
            inputs[port] = values.setdefault(places.get(port, port), Value())
            if isinstance(places.get(port), int):
                inputs[port] = self._in_file(inputs[port], is_vector_port(pattern, port))
        for port, value in self._builder.emit(pattern, inputs).items():
            values[places.get(port, port)] = value
        if values["rsp"].stack_offset is None:
            raise NoDataflow("rsp takes a value that is not known")

    def _in_register(self, pattern: Instruction, slot: int) -> Instruction:
        stores_all = pattern.mnemonic == "mov" and pattern.form.kinds[0].width == self._slots[slot]
        if stores_all and pattern.form.effect.store:  # nothing reads the bits above, so copy all
            source = pattern.operands[1]
            if isinstance(source, Register) and not source.offset:
                return build("mov", REGISTERS["rax"], REGISTERS["rax"])
            if isinstance(source, Immediate) and self._slots[slot] < 32:
                return build("mov", REGISTERS["eax"], source)
        return with_register_for_memory(pattern)

    def _in_file(self, value: Value, is_vector: bool) -> Value:
        """What a slot holds, for an instruction that may use the other register file."""
        if value.is_vector == is_vector:
            return value
        operands = (vector_register(128), _RAX) if is_vector else (_RAX, vector_register(128))
        return self._builder.emit(vector_move(*operands, 64, is_vex=self._is_vex), {1: value})[0]

    def _waiting_store(
        self, pattern: Instruction, address: dict[Port, Value], values: Environment
    ) -> Store | None:
        """What stands for the memory operand of an instruction under a branch, if anything."""
        memory, effect = pattern.memory, pattern.form.effect
        if self._is_survey or not (memory and memory.width):
            return None
        store = Store(memory, tuple(address.items()))
        if not (effect.store or store in values):
            return None
        if pattern.form.is_vector:
            raise NoDataflow("a vector store under a branch")
        if effect.load and store not in values:
            load = build("mov", part_of("rax", memory.width), memory)
            values[store] = self._builder.emit(load, address | {0: Value()})[0]
        return store
