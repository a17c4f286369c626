"""The inputs of the timed calls: a ring of records, one a call, and the memory behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from stoke.isa.code.contract import STACK_SIZE, Contract
from stoke.isa.code.program import Program
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import FS_BASE, VECTOR
from stoke.isa.machine.layout import CODE, PAGE_SIZE
from stoke.isa.machine.state import State
from stoke.isa.measure.calls import BUFFERS, Call, calls_for, slot_addresses, values_matter
from stoke.isa.measure.runner import FREE_VARIABLES, ProcessImage
from stoke.isa.measure.usage import Interface, interface_of

CURSOR = FREE_VARIABLES.start  # holds the next record's address: each loop goes on from the last
_RING = 0x6000_0000  # so aligned that one `and` takes the cursor from the end to the start
RECORDS_IN_REACH = 16  # of one position of the cursor
_SHUFFLED_RECORDS = 1024  # few enough to stay in the nearest caches
_MOST_WATCHED = 6
_OWN_SYMBOLS = CODE.stop + (1 << 24) + 0xA00  # below those of test cases, and late in a page
_SYMBOL_SIZE = (1 << 17) + 64
_SINK = FREE_VARIABLES.stop - 8  # stands in where one call has fewer addresses than another

# The fields of a record are "zero", "flags", the interface's registers and slots, and these:
#   ("watch", n)                  where the call stores a result
#   ("repair", n), ("value", n)   a word of input that the call overwrites, and what it held
Field = str | Memory | tuple[str, int]
Record = dict[Field, int]


@dataclass(frozen=True)
class Workload:
    interface: Interface
    image: ProcessImage
    offsets: dict[Field, int]
    record_size: int
    ring_size: int
    is_uniform: bool  # every call has the same inputs
    is_shuffled: bool

    def count(self, kind: str) -> int:
        """How many numbered fields of this kind a record has."""
        return sum(isinstance(field, tuple) and field[0] == kind for field in self.offsets)


def workload_for(programs: Sequence[Program], contract: Contract, seed: int) -> Workload:
    """The first program is the target."""
    target = programs[0]
    interface = interface_of(target, contract, seed)
    calls, memory = calls_for(programs, contract, seed)
    watches = _numbered("watch", [_stored_results(call, contract) for call in calls])
    needs_repairs = any(map(values_matter, programs))
    repairs = _repairs(calls, contract, interface, memory) if needs_repairs else [{}] * len(calls)
    records = [
        _inputs(call, interface) | watch | repair
        for call, watch, repair in zip(calls, watches, repairs, strict=True)
    ]
    offsets, size = _layout(list(records[0]), interface)
    has_branches = any(program.has_branches for program in programs)
    order = _shuffled(calls, seed) if has_branches else _in_turn(calls)
    ring = _packed(records, offsets, size)[order]
    contents = [*runs_of(memory), (_RING, ring.tobytes() + ring[:RECORDS_IN_REACH].tobytes())]
    contents.append((CURSOR, _RING.to_bytes(8, "little")))

    image = image_for(programs, calls[0].state, contents)
    return Workload(interface, image, offsets, size, ring.size, len(calls) == 1, has_branches)


def image_for(
    programs: Sequence[Program], first: State, contents: list[tuple[int, bytes]]
) -> ProcessImage:
    """Programs other than the target may have frames, symbols and constants of their own."""
    registers = dict(first.registers)
    image = ProcessImage(
        registers, contents, [range(registers["rsp"] - STACK_SIZE, registers["rsp"] + PAGE_SIZE)]
    )
    if any(each.memory and each.memory.thread_local for program in programs for each in program):
        image.zeroed.append(range(registers[FS_BASE] - PAGE_SIZE, registers[FS_BASE] + PAGE_SIZE))
    else:
        del registers[FS_BASE]
    symbols = dict.fromkeys(symbol for program in programs for symbol in program.symbols)
    end = _OWN_SYMBOLS
    for symbol in symbols:
        if symbol.variable not in registers:  # side by side, or all would share one set of a cache
            start = registers[symbol.variable] = end + -end % max(symbol.alignment, 32)
            end = start + (len(symbol.data) if symbol.data else _SYMBOL_SIZE)
            image.zeroed.append(range(start - PAGE_SIZE, end + PAGE_SIZE))
        if symbol.data:
            image.contents.append((registers[symbol.variable], symbol.data))
    return image


def _inputs(call: Call, interface: Interface) -> Record:
    record: Record = {"zero": 0}
    for name in interface.registers:
        record[name] = call.state.registers[name] % 256 ** _size_of(interface, name)
    if interface.flags:
        record["flags"] = call.flag_byte
    for slot in interface.slots:
        record[slot] = _value_at(slot_addresses(slot, call.state), call.state.memory)
    return record


def _value_at(addresses: range, memory: dict[int, int]) -> int:
    return int.from_bytes(bytes(memory.get(address, 0) for address in addresses), "little")


def _stored_results(call: Call, contract: Contract) -> list[int]:
    dead = contract.dead_stack(call.state.registers["rsp"])
    stores = [at for at, _, is_store, _ in call.outcome.accesses if is_store and at not in dead]
    return list(dict.fromkeys(reversed(stores)))[:_MOST_WATCHED]


def _repairs(
    calls: list[Call], contract: Contract, interface: Interface, memory: dict[int, int]
) -> list[Record]:
    """For each call, how to put back what it stores over, where any call reads that."""
    loads = [each for call in calls for each in call.outcome.accesses if not each.is_store]
    dead = contract.dead_stack(calls[0].state.registers["rsp"])
    read = {address for load in loads for address in load.addresses if address not in dead}
    read.difference_update(*(slot_addresses(slot, calls[0].state) for slot in interface.slots))
    words = [sorted({at & -8 for at in call.outcome.written.keys() & read}) for call in calls]
    values = [[_value_at(range(at, at + 8), memory) for at in each] for each in words]
    pairs = zip(_numbered("repair", words), _numbered("value", values), strict=True)
    return [addresses | contents for addresses, contents in pairs]


def _numbered(kind: str, lists: list[list[int]]) -> list[Record]:
    most = max(map(len, lists))
    padded = (each + [_SINK] * (most - len(each)) for each in lists)
    return [{(kind, number): value for number, value in enumerate(each)} for each in padded]


def _size_of(interface: Interface, field: Field) -> int:
    return max(32, interface.wide_registers.get(str(field), 0) // 8) if field in VECTOR else 8


def _layout(fields: list[Field], interface: Interface) -> tuple[dict[Field, int], int]:
    """Each field's offset, and the size of a record, which is a power of two."""
    offsets, end = {}, 0
    for field in sorted(fields, key=partial(_size_of, interface), reverse=True):
        offsets[field], end = end, end + _size_of(interface, field)
    return offsets, 1 << (end - 1).bit_length()


def _packed(records: list[Record], offsets: dict[Field, int], size: int) -> NDArray[np.uint8]:
    numbers = (
        sum(value << 8 * offsets[field] for field, value in each.items()) for each in records
    )
    data = b"".join(number.to_bytes(size, "little") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(-1, size)


def _in_turn(calls: list[Call]) -> NDArray[np.intp]:
    """A number of calls that divides the ring, so that none comes up twice in quick succession."""
    count = min(1 << len(calls).bit_length() - 1, BUFFERS)
    return np.arange(BUFFERS) % count


def _shuffled(calls: list[Call], seed: int) -> NDArray[np.intp]:
    """Each call as often as its weight asks, in a random order."""
    deck = np.repeat(np.arange(len(calls)), [call.weight for call in calls])
    return np.random.default_rng(abs(seed)).permutation(np.resize(deck, _SHUFFLED_RECORDS))


def runs_of(memory: dict[int, int]) -> Iterator[tuple[int, bytes]]:
    for _, run in groupby(enumerate(sorted(memory)), key=lambda pair: pair[1] - pair[0]):
        addresses = [address for _, address in run]
        yield addresses[0], bytes(memory[address] for address in addresses)
