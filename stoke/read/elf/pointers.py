"""What a function does with each address that it takes through `rip`.

An address alone does not tell its object: the end of one table is the start of the next. The
offsets at which the code loads and stores through it may. They are found by abstract
interpretation, over intervals.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import capstone
from capstone import x86

from stoke.isa.bitvector.expr import Expr
from stoke.isa.bitvector.operators import Op, mask, signed
from stoke.isa.code.decode import disassemble, first_instruction
from stoke.isa.code.instruction import Instruction
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.effect import LOADED
from stoke.isa.forms.operands import Immediate, Symbol
from stoke.isa.forms.registers import FLAGS, REGISTERS, Register

_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_LONGEST_INSTRUCTION = 15
_FRAME_USE = re.compile(r"(push|pop) rbp|mov r[bs]p, r[bs]p|(?!lea ).*\[rbp [-+] \w+\](?!.*bp).*")


@dataclass
class AddressUse:
    """`offsets` spans all that is accessed through the address, counted from it."""

    offsets: range | None = None
    escapes: bool = False  # it is stored, passed on, or compared with another pointer
    returned_in: set[str] = field(default_factory=set)


class _Value(NamedTuple):
    """From `low` to `high`, modulo its width. With `origins`, that is an offset from them."""

    low: int
    high: int
    origins: frozenset[int] = frozenset()


_State = Mapping[str | range, _Value]  # by register, or by the offsets of a slot from rbp
_ANY = _Value(0, mask(64))


def address_uses(code: bytes, start: int, relocated: Collection[int]) -> Mapping[int, AddressUse]:
    """By the place of the displacement in the `lea`. `relocated` are those of its relocations."""
    return _Interpreter(code, start, relocated).run()


class _Interpreter:
    def __init__(self, code: bytes, start: int, relocated: Collection[int]) -> None:
        self._relocated, self._code = relocated, dict[int, capstone.CsInsn]()
        self._uses: dict[int, AddressUse] = defaultdict(AddressUse)
        self._meaning, offset = cache(self._translate), 0
        while offset < len(code):
            try:
                raw = disassemble(code[offset : offset + _LONGEST_INSTRUCTION], start + offset)
            except UnsupportedError:
                break  # data after the code; a jump to it counts as one that leaves
            self._code[raw.address] = raw
            offset += raw.size
        jumps = (each for each in self._code.values() if each.mnemonic.endswith("jmp"))
        self._indirect = {x.address for x in jumps if x.operands[0].type != x86.X86_OP_IMM}
        texts = {f"{each.mnemonic} {each.op_str}" for each in self._code.values()}
        with_frame = (text for text in texts if re.search(r"\b[er]?bpl?\b", text))
        # Unoptimized code keeps its pointers in slots, which nothing else can reach.
        self._has_slots = "mov rbp, rsp" in texts and all(map(_FRAME_USE.fullmatch, with_frame))

    def run(self) -> Mapping[int, AddressUse]:
        before: dict[int, _State] = {}
        for entry in self._code:  # what nothing here leads to is entered from elsewhere
            pending = set() if entry in before else {entry}
            before.setdefault(entry, {})
            while pending:
                # In order, but last a jump that may lead to every instruction.
                raw = self._code[min(pending - self._indirect or pending)]
                pending.remove(raw.address)
                after = self._execute(raw, before[raw.address])
                for address in self._successors(raw, after):
                    joined = _join(before[address], after) if address in before else after
                    if joined != before.get(address):
                        before[address] = joined
                        pending.add(address)
        return self._uses

    def _successors(self, raw: capstone.CsInsn, state: _State) -> list[int]:
        mnemonic, end = raw.mnemonic.rpartition(" ")[2], raw.address + raw.size
        if mnemonic == "ret":
            for location in (each for each in state if isinstance(each, str)):
                for origin in state[location].origins:
                    self._uses[origin].returned_in.add(location)
        onward = [end] if mnemonic not in ("ret", "jmp") and end in self._code else []
        if not mnemonic.startswith(("j", "loop")):
            return onward
        is_direct = raw.operands[0].type == x86.X86_OP_IMM
        if is_direct and raw.operands[0].imm in self._code and end - 4 not in self._relocated:
            return [*onward, raw.operands[0].imm]
        self._escape(*(state.get(name, _ANY) for name in _ARGUMENTS))
        return onward if is_direct or "rip" in raw.op_str else list(self._code)

    def _execute(self, raw: capstone.CsInsn, state: _State) -> _State:
        if raw.group(capstone.CS_GRP_JUMP) or raw.group(capstone.CS_GRP_RET):
            return state
        if (instruction := self._meaning(raw.address)) is None:
            return self._execute_unknown(raw, state)
        effect = instruction.effect
        self._compare(instruction, state)
        if (slot := self._slot_of(instruction)) is not None:
            return _through_slot(instruction, slot, state)
        for access in filter(None, (effect.load, effect.store)):
            self._access(_evaluate(access.address, state), access.value.width // 8)
        if effect.store:
            self._escape(_evaluate(effect.store.value, state))
        return {**state, **_results(instruction, state)}

    def _translate(self, address: int) -> Instruction | None:
        code = bytes(self._code[address].bytes)
        try:
            return first_instruction(code, address, lambda place, _: (Symbol(str(place)), 0))[0]
        except UnsupportedError:
            return None

    def _slot_of(self, instruction: Instruction) -> range | None:
        memory = instruction.memory
        if not (self._has_slots and memory and memory.base == REGISTERS["rbp"]):
            return None
        return range(memory.displacement, memory.displacement + memory.width // 8)

    def _execute_unknown(self, raw: capstone.CsInsn, state: _State) -> _State:
        """It may do anything with the pointers that it reads, and change any number."""
        is_call = raw.group(capstone.CS_GRP_CALL)
        names = {raw.reg_name(each) for each in raw.regs_access()[0]}
        read = {REGISTERS[name].location for name in names if name in REGISTERS}
        read |= {*_ARGUMENTS} if is_call or raw.group(capstone.CS_GRP_INT) else set()
        self._escape(*(state.get(location, _ANY) for location in read))
        if "rbp" in read:
            self._escape(*(value for place, value in state.items() if isinstance(place, range)))
        lost = {"rax"} if is_call else set()
        return {name: value for name, value in state.items() if value.origins and name not in lost}

    def _compare(self, instruction: Instruction, state: _State) -> None:
        if instruction.mnemonic == "cmp":
            slot = self._slot_of(instruction) or ""
            one, other = (
                state.get(each.location if isinstance(each, Register) else slot, _ANY)
                if not isinstance(each, Immediate)
                else _ANY
                for each in instruction.operands
            )
            if not (one.origins and other.origins):
                self._escape(one, other)

    def _access(self, address: _Value, size: int) -> None:
        for origin in address.origins:
            use, low, high = self._uses[origin], address.low, address.high + size
            if use.offsets is not None:
                low, high = min(low, use.offsets.start), max(high, use.offsets.stop)
            use.offsets = range(low, high)

    def _escape(self, *values: _Value) -> None:
        for origin in {origin for value in values for origin in value.origins}:
            self._uses[origin].escapes = True


def _results(instruction: Instruction, state: _State) -> _State:
    written = (each for each in instruction.effect.writes if each.target not in FLAGS)
    return {str(each.target): _evaluate(each.value, state) for each in written}


def _through_slot(instruction: Instruction, slot: range, state: _State) -> _State:
    slots = (each for each in state if isinstance(each, range))
    overlapped = [each for each in slots if each.start < slot.stop and slot.start < each.stop]
    origins = frozenset[int]().union(*(state[each].origins for each in overlapped))
    unknown = _Value(0, mask(8 * len(slot)), origins)
    before: _State = {**state, LOADED: state.get(slot, unknown)}
    after = {**state, **_results(instruction, before)}
    if store := instruction.effect.store:
        after |= {each: _Value(0, mask(8 * len(each)), state[each].origins) for each in overlapped}
        after[slot] = _evaluate(store.value, before)
    return after


def _join(one: _State, other: _State) -> _State:
    """Values that differ lose their bounds at once, so that loops end."""
    joined: dict[str | range, _Value] = {}
    for name in one.keys() | other.keys():
        a, b = one.get(name, _ANY), other.get(name, _ANY)
        if (value := a if a == b else _Value(_ANY.low, _ANY.high, a.origins | b.origins)) != _ANY:
            joined[name] = value
    return joined


def _evaluate(node: Expr, state: _State, known: dict[Expr, _Value] | None = None) -> _Value:
    known = {} if known is None else known
    if node.op is Op.CONST:
        return _Value(signed(node.value, node.width), signed(node.value, node.width))
    if node.op is Op.VAR and node.name.startswith("&"):
        return _Value(0, 0, frozenset({int(node.name[1:])}))
    if node.op is Op.VAR:
        return state.get(node.name, _Value(0, mask(node.width)))
    if node not in known:
        known[node] = _combine(node, [_evaluate(each, state, known) for each in node.args])
    return known[node]


def _combine(node: Expr, values: list[_Value]) -> _Value:
    origins = frozenset[int]().union(*(each.origins for each in values))
    pointers = sum(bool(each.origins) for each in values)
    if node.op is Op.ADD and pointers < 2:
        return _Value(values[0].low + values[1].low, values[0].high + values[1].high, origins)
    if node.op is Op.SUB and not values[1].origins:
        return _Value(values[0].low - values[1].high, values[0].high - values[1].low, origins)
    if origins:
        return _ANY._replace(origins=origins)
    unsigned = [_unsigned(value, each.width) for value, each in zip(values, node.args, strict=True)]
    return _Value(0, _upper_bound(node, unsigned))


def _unsigned(value: _Value, width: int) -> _Value:
    if value.low == value.high:
        return _Value(value.low & mask(width), value.low & mask(width))
    return value if 0 <= value.low <= value.high <= mask(width) else _Value(0, mask(width))


def _upper_bound(node: Expr, values: list[_Value]) -> int:
    first, last, most = values[0], values[-1], mask(node.width)
    match node.op:
        case Op.AND:
            bound = min(first.high, last.high)
        case Op.OR | Op.XOR:
            bound = mask(max(first.high, last.high).bit_length())
        case Op.MUL:
            bound = first.high * last.high
        case Op.SHL:
            bound = first.high << min(last.high, node.width)
        case Op.LSHR:
            bound = first.high >> last.low
        case Op.EXTRACT:
            bound = first.high >> node.value
        case Op.CONCAT:
            bound = first.high << node.args[1].width | last.high
        case Op.ZEXT:
            bound = first.high
        case Op.SEXT if first.high <= mask(node.args[0].width - 1):
            bound = first.high
        case Op.ITE:
            bound = max(values[1].high, last.high)
        case Op.POPCOUNT | Op.CLZ | Op.CTZ:
            bound = node.width
        case _:
            bound = most
    return min(bound, most)
