"""The loop that calls a kernel, as a compiler would write it.

    for (i = 0; i < calls; i++) kernel(states + (i & mask), input);

One instruction more or less here can move a short kernel's time by a tenth, so both figures come
from this one loop, and differ only in the mask.
"""

import struct
from collections.abc import Iterator

from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.code.upper_halves import wide_inputs
from stoke.isa.forms.operands import Memory
from stoke.isa.forms.registers import ALL_REGISTERS, GENERAL, MASKS, VECTOR, part_of
from stoke.isa.machine.layout import PAGE_SIZE
from stoke.isa.measure.fragments import Fragment, TimedLoop
from stoke.isa.measure.pattern import call_pattern
from stoke.isa.measure.runner import JNZ, NOP, machine_code

STATES = 8
ARENA = 0x6000_0000  # of the buffers; low, so that an instruction can hold their addresses
_VARIABLES = ARENA - 2 * PAGE_SIZE + 0xC00
_LEAST_STRIDE_BITS = 8
_LOOP_OFFSET = 48  # within a cache line: a compiler aligns a loop to only 16 bytes
_MASK, _COUNT = (Memory(32, displacement=_VARIABLES - below) for below in (8, 16))
_CALLEE = Memory(64, displacement=_VARIABLES - 24)
_CALL_R12 = b"\x41\xff\xd4"
_CALL_FROM_MEMORY = b"\xff\x14\x25" + struct.pack("<i", _CALLEE.displacement)


def variable(name: str, width: int = 64) -> Memory:
    """Where the loop finds the value for a register."""
    return Memory(width, displacement=_VARIABLES + 64 * ALL_REGISTERS.index(name))


class Caller:
    """`pointers` has each pointer's first buffer. An output has `STATES`, `stride` apart."""

    def __init__(self, target: Program, contract: Contract, rsp: int) -> None:
        self._pattern = pattern = call_pattern(target, contract)
        self._rsp = rsp
        self._vex = "v" * any(each.form.is_vex for each in target)
        self._wide = wide_inputs(target)

        saved = {each.location for each in contract.preserved if each.width == 64}
        free = saved.difference(pattern.inputs)
        self._has_registers = target.is_function and free >= {"rbx", "r12", "r13", "r14"}
        self._mask: str | Memory = "r13d" if self._has_registers else _MASK
        self._count: str | Memory = "r14d" if self._has_registers else _COUNT
        self._callee: str | Memory = "r12" if self._has_registers else _CALLEE

        lowest = min((each.start for each in pattern.buffers.values()), default=0) & -64
        highest = max((each.stop for each in pattern.buffers.values()), default=0)
        self._stride_bits = max((highest - lowest - 1).bit_length(), _LEAST_STRIDE_BITS)
        self.stride = 1 << self._stride_bits
        self.pointers: dict[str, int] = {}
        self.size = 0
        for name in dict.fromkeys((*pattern.outputs, *pattern.buffers)):
            self.pointers[name] = ARENA + self.size - lowest
            self.size += self.stride * (STATES if name in pattern.outputs else 1)

    def loop(self, code: Fragment | int, calls: int, *, is_chained: bool) -> TimedLoop:
        """`code` is a snippet, or the address of a function."""
        feeds = self._pattern.feeds.items() if is_chained else ()
        swapped = {loaded: stored for stored, loaded in feeds if stored != loaded}
        before = [machine_code("mov", self._mask, len(swapped) if is_chained else STATES - 1)]
        if isinstance(code, int):
            before += [machine_code("mov", "rax", code), machine_code("mov", self._callee, "rax")]
        before += [machine_code("mov", "rbx", self._first)] * self._has_registers
        before += map(self._set, self._pattern.inputs)
        start = machine_code("mov", self._count, 0).ljust(_LOOP_OFFSET, NOP)
        set_up = b"".join(self._set_up(swapped, is_chained=is_chained))
        test = machine_code("cmp", self._count, calls) + JNZ

        def body(address: int) -> bytes:
            if isinstance(code, int):
                call = _CALL_R12 if self._has_registers else _CALL_FROM_MEMORY
            else:
                call = code(address + len(start + set_up)) + machine_code("mov", "rsp", self._rsp)
            turn = set_up + call + test
            return start + turn + struct.pack("<i", -len(turn) - 4)

        return TimedLoop([body], calls, before=[lambda _: b"".join(before)])

    @property
    def _first(self) -> int:
        return next(iter(self.pointers.values()), ARENA)

    def _set_up(self, swapped: dict[str, str], *, is_chained: bool) -> Iterator[bytes]:
        pattern = self._pattern
        chained = pattern.chained_inputs if is_chained else ()
        in_turn = [name for name in (*pattern.outputs, *swapped) if name not in chained]
        yield from self._feed_back(chained)
        yield from (machine_code("mov", part_of(name, 32).name, self._mask) for name in in_turn)
        yield from (self._set(name) for name in pattern.inputs if name not in (*in_turn, *chained))
        yield from (machine_code("and", part_of(name, 32).name, self._count) for name in in_turn)
        yield machine_code("add", self._count, 1)
        for name in in_turn:
            base = self.pointers[swapped.get(name, name)]
            if name in swapped:
                yield machine_code("xor", name, 1)
            yield machine_code("movsxd", name, part_of(name, 32).name)
            yield machine_code("shl", name, self._stride_bits)
            is_held = self._has_registers and base == self._first
            yield machine_code("add", name, "rbx" if is_held else base)

    def _feed_back(self, chained: tuple[str, ...]) -> Iterator[bytes]:
        """Makes each input wait for a result, of its own register file if there is one."""
        results = self._pattern.results
        for name in sorted(chained, key=results.__contains__):
            if name not in results:
                yield self._copy(name, min(results, key=lambda each: each[0] != name[0]))
            if name in self.pointers:
                yield machine_code("and", name, 0) + machine_code("add", name, self.pointers[name])

    def _set(self, name: str) -> bytes:
        if name in GENERAL:
            return machine_code("mov", name, self.pointers.get(name) or variable(name))
        if name in MASKS:
            return machine_code("kmovq", name, variable(name))
        register = part_of(name, self._wide.get(name, 128))
        return machine_code(f"{self._vex}movups", register.name, variable(name, register.width))

    def _copy(self, destination: str, source: str) -> bytes:
        if destination in GENERAL and source in GENERAL:
            return machine_code("mov", destination, source)
        if destination in MASKS or source in MASKS:
            if destination in VECTOR or source in VECTOR:
                move = "vpmovm2b" if source in MASKS else "vpmovb2m"
                return machine_code(move, *(x.replace("z", "x") for x in (destination, source)))
            return machine_code("kmovq", destination, source)
        names = (each.replace("z", "x") for each in (destination, source))
        is_across = (destination in GENERAL) != (source in GENERAL)
        return machine_code(self._vex + ("movq" if is_across else "movaps"), *names)
