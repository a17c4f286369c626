"""The compiled simulation of an out-of-order core.

A core gives its ports to the oldest instructions first, so none is delayed by a younger one. The
simulation therefore visits each instruction once, in program order, and never steps through cycles.

A real core picks an instruction's port before it knows when the operands will come, and so makes
some wait while another port is idle. Which ones is not known. Here each is delayed by a part of a
cycle, the chance that an older instruction has its port.
"""

from stoke.isa.compiled.jit import compiled, lowest_bit, pointer_to
from stoke.isa.compiled.struct import dtype_of
from stoke.isa.cost.layout import (
    EARLY,
    FULL_GROUP,
    HORIZON,
    LARGEST_WINDOW,
    NO_REGISTER,
    NO_STORE,
    OFFSET_BITS,
    TICK_BITS,
    TICKS,
    Operation,
    Simulation,
    TimingRow,
)

_OPERATION_BYTES, _ROW_BYTES = dtype_of(Operation).itemsize, dtype_of(TimingRow).itemsize
_EACH_GROUP = 0x0101_0101_0101_0101
_HEADROOM = (127 - FULL_GROUP) * _EACH_GROUP  # adding it sets the top bit of an overfull group
_TOP_BITS = 0x80 * _EACH_GROUP - (1 << 64)

simulation_at = pointer_to(Simulation)
_operation_at, _row_at = pointer_to(Operation), pointer_to(TimingRow)


@compiled
def operation_at(code: int, index: int) -> Operation:
    return _operation_at(code + index * _OPERATION_BYTES)


@compiled
def _row_of(s: Simulation, operation: Operation) -> TimingRow:
    return _row_at(s.rows + operation.row * _ROW_BYTES)


@compiled
def dispatch_ticks(s: Simulation, code: int, length: int) -> int:
    ticks = 0
    for index in range(length):
        ticks += _row_of(s, operation_at(code, index)).dispatch
    return ticks


@compiled
def _mark(s: Simulation, place: int, size: int, stamp: int) -> None:
    for byte in range(size):
        s.last_store[place + byte] = stamp


@compiled
def _place_in_next_call(s: Simulation, place: int) -> int:
    base = place >> OFFSET_BITS
    return place + (int(s.feeds[base]) - base << OFFSET_BITS)


@compiled
def _link_load(s: Simulation, code: int, length: int, load: Operation) -> None:
    row = _row_of(s, load)
    first, last = s.last_store[load.loaded] + 0, s.last_store[load.loaded + row.load_size - 1] + 0
    stamp = max(first, last)
    load.source = stamp - 1 - (length if stamp > length else 0)
    load.forwarding = s.store_forwarding if first == last else s.failed_forwarding
    if stamp and first == last and row.is_plain_move:
        store = _row_of(s, operation_at(code, load.source))
        if store.is_plain_move and store.store_size == row.load_size:
            load.forwarding = s.renamed_forwarding


@compiled
def link_memory(s: Simulation, code: int, length: int) -> None:
    """Finds the store that feeds each load, and the time that decoding takes."""
    dispatch = code_size = 0
    for index in range(length):
        operation = operation_at(code, index)
        row = _row_of(s, operation)
        operation.done = EARLY
        dispatch, code_size = dispatch + row.dispatch, code_size + operation.size
        if row.store_size and s.feeds[operation.stored >> OFFSET_BITS] != NO_STORE:
            _mark(s, _place_in_next_call(s, operation.stored), row.store_size, index + 1)
    decoding = max(s.decode_instruction, code_size * s.decode_byte // max(length, 1))
    s.decoding = decoding if dispatch > s.op_cache else 0
    for index in range(length):
        operation = operation_at(code, index)
        row = _row_of(s, operation)
        if row.load_size:
            _link_load(s, code, length, operation)
        if row.store_size:
            _mark(s, operation.stored, row.store_size, length + index + 1)
    for index in range(length):
        operation = operation_at(code, index)
        size = _row_of(s, operation).store_size
        if size:
            _mark(s, operation.stored, size, 0)
            if s.feeds[operation.stored >> OFFSET_BITS] != NO_STORE:
                _mark(s, _place_in_next_call(s, operation.stored), size, 0)


@compiled
def _address_ready(s: Simulation, operation: Operation) -> int:
    return int(max(s.ready[operation.address[0]], s.ready[operation.address[1]]))


@compiled
def _operands_ready(s: Simulation, operation: Operation, row: TimingRow) -> int:
    reads, flags = operation.reads, row.flags_read
    ready = max(s.ready[reads[0]], s.ready[reads[1]], s.ready[reads[2]])
    ready = max(ready, s.ready[flags[0]], s.ready[flags[1]])
    return max(ready, _address_ready(s, operation)) if row.store_size else ready


@compiled
def _loaded(s: Simulation, code: int, index: int, issued: int, is_chained: bool) -> int:
    load = operation_at(code, index)
    loaded = issued + s.load_latency
    if load.source != NO_STORE and (is_chained or load.source < index):
        loaded = max(loaded, operation_at(code, load.source).done + load.forwarding)
    return loaded + _row_of(s, load).load_delay


@compiled
def _complete(s: Simulation, operation: Operation, row: TimingRow, done: int) -> None:
    operation.done = done
    s.ready[operation.writes[0]] = done
    s.ready[operation.writes[1]] = done + row.second_delay
    s.ready[row.flags_written[0]] = s.ready[row.flags_written[1]] = done
    s.ready[NO_REGISTER] = EARLY


@compiled
def follow_dependencies(s: Simulation, code: int, length: int, is_chained: bool) -> None:
    """Advances `s.ready` over one call of linked code, on a core without limits."""
    for index in range(length):
        operation = operation_at(code, index)
        row = _row_of(s, operation)
        start = _operands_ready(s, operation, row)
        if row.load_size:
            start = max(start, _loaded(s, code, index, _address_ready(s, operation), is_chained))
        _complete(s, operation, row, start + row.latency)


@compiled
def _reserve(s: Simulation, ports: int, ready: int) -> int:
    """Takes the ports in the first cycle in which they are free, and returns the time."""
    cycle = ready >> TICK_BITS
    while s.busy[cycle & HORIZON - 1] + ports + _HEADROOM & _TOP_BITS:
        cycle += 1
    s.busy[cycle & HORIZON - 1] += ports
    return max(ready, cycle << TICK_BITS)


@compiled
def _run(s: Simulation, code: int, first: int, length: int, is_chained: bool) -> None:
    """One call, from the instruction `first` on."""
    dispatched, retired, count = s.dispatched, s.retired, s.count
    waiting, drained = s.waiting, s.drained
    for index in range(first, length):
        operation = operation_at(code, index)
        row = _row_of(s, operation)
        while waiting >= s.scheduler or (retired >> TICK_BITS) - drained > HORIZON // 2:
            drained += 1
            waiting -= s.issued[drained & HORIZON - 1]
            s.issued[drained & HORIZON - 1] = s.busy[drained & HORIZON - 1] = 0
        has_room = max(drained + 1 << TICK_BITS, s.retirements[count & LARGEST_WINDOW - 1])
        dispatched = max(dispatched, has_room) + max(row.dispatch, s.decoding)

        issued = earliest = dispatched & -TICKS
        start = max(earliest, _operands_ready(s, operation, row))
        if row.load_size:
            issued = _reserve(s, s.load_port, max(earliest, _address_ready(s, operation)))
            start = max(start, _loaded(s, code, index, issued, is_chained))
        if row.ports:
            issued = start = _reserve(s, row.ports, start)
            rivals = s.busy[issued >> TICK_BITS & HORIZON - 1] - row.ports & 0xFF
            start += rivals * row.conflict_delay
            for _ in range(row.later_cycles):
                issued = _reserve(s, row.later_ports, issued + TICKS)
        is_scheduled = row.ports | row.load_size != 0
        s.issued[issued >> TICK_BITS & HORIZON - 1] += is_scheduled
        waiting += is_scheduled

        _complete(s, operation, row, start + row.latency)
        retired = max(retired, dispatched, start + row.latency, issued)
        s.retirements[count + s.window & LARGEST_WINDOW - 1] = retired
        count += 1
    s.dispatched, s.retired, s.count = dispatched + s.call_overhead, retired, count
    s.waiting, s.drained = waiting, drained


@compiled
def set_inputs(s: Simulation, is_chained: bool) -> None:
    """What the caller does to registers between two calls."""
    finished, left = EARLY, s.results
    while left:
        finished = max(finished, s.ready[lowest_bit(left)])
        left &= left - 1
    left = s.inputs
    while left:
        register = lowest_bit(left)
        if not (is_chained and s.chained_inputs >> register & 1):
            s.ready[register] = EARLY
        elif not s.results >> register & 1:
            s.ready[register] = finished
        left &= left - 1


@compiled
def _cycles_a_call(s: Simulation, code: int, length: int, calls: int, is_chained: bool) -> float:
    before = s.retired
    for _ in range(calls):
        set_inputs(s, is_chained)
        _run(s, code, 0, length, is_chained)
        _run(s, s.rest, 0, s.rest_length, is_chained)
    return (s.retired - before) / (calls * TICKS)


@compiled
def _reset(s: Simulation) -> None:
    for cycle in range((s.retired >> TICK_BITS) + 1 - s.drained):
        s.issued[s.drained + cycle & HORIZON - 1] = s.busy[s.drained + cycle & HORIZON - 1] = 0
    for register in range(NO_REGISTER + 1):
        s.ready[register] = EARLY
    for entry in range(s.window):
        s.retirements[entry] = 0
    s.dispatched = s.retired = s.count = s.waiting = s.drained = 0


@compiled
def simulate(s: Simulation, code: int, length: int) -> None:
    """Sets `s.independent` and `s.chained` for the operations at the address `code`."""
    _reset(s)
    link_memory(s, code, length)
    for index in range(s.rest_length):
        operation_at(s.rest, index).done = EARLY
    calls = 1 + s.least_instructions // max(length, 1)
    # The first calls only fill the pipeline. Of long code, the end of one call does.
    _run(s, code, max(length - s.window, 0), length, False)
    if calls > 1:
        _cycles_a_call(s, code, length, calls - 1, False)
    s.independent = _cycles_a_call(s, code, length, calls, False)
    s.chained = max(_cycles_a_call(s, code, length, calls, True), s.independent)


EXPORTS = (follow_dependencies, link_memory, set_inputs, simulate)
