"""How one call of a long kernel follows another. The model and the clock both start from this."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import ALL_REGISTERS, GENERAL
from stoke.isa.ir.liveness import live_through, liveness
from stoke.isa.measure.references import memory_references

# The fewest instructions, leaving out those on the stack, that make a kernel.
_KERNEL_WITH_STATE, _ANY_KERNEL = 24, 64
_LARGEST_OFFSET = 1 << 17  # of a buffer; beyond it the register is more likely an index
_ARGUMENT_ORDER = ("rdi", "rsi", "rdx", "rcx", *GENERAL)


@dataclass(frozen=True)
class CallPattern:
    """Chained calls feed each other through memory if they can, and else through registers."""

    buffers: dict[str, range]  # the offsets that it reaches from each register that is a pointer
    outputs: tuple[str, ...]  # the pointers through which it stores
    feeds: dict[str, str]  # the pointer at which a chained call finds what the last stored
    inputs: tuple[str, ...]  # the registers that it reads, pointers included
    chained_inputs: tuple[str, ...]
    results: tuple[str, ...]
    has_computed_addresses: bool
    is_kernel: bool  # long enough to be timed and modelled in this way


@lru_cache(maxsize=16)
def call_pattern(target: Program, contract: Contract) -> CallPattern:
    references = list(memory_references(target))
    stored: dict[Hashable, set[int]] = {}
    read: dict[Hashable, set[int]] = {}
    for _, base, offset, size, is_store in references:
        offsets = set(range(offset, offset + size))
        if base != "rsp" and (is_store or not offsets <= stored.get(base, set())):
            (stored if is_store else read).setdefault(base, set()).update(offsets)
    touched = {name: stored.get(name, set()) | read.get(name, set()) for name in GENERAL}
    buffers = {
        name: range(min(offsets), max(offsets) + 1)
        for name, offsets in touched.items()
        if offsets and max(map(abs, offsets)) < _LARGEST_OFFSET
    }
    outputs = tuple(name for name in buffers if name in stored)

    feeds = {name: name for name in outputs if not stored[name].isdisjoint(read.get(name, ()))}
    sources = [name for name in buffers if name not in stored]
    if not feeds and outputs and sources:  # the first output and the first input change places
        feeds = {outputs[0]: min(sources, key=_ARGUMENT_ORDER.index)}

    inputs = tuple(dict.fromkeys((*buffers, *_inputs(target, contract))))
    written = set[str]().union(*(each.writes for each in target)).intersection(ALL_REGISTERS)
    results = tuple(dict.fromkeys(r.location for r in contract.results if r.location in written))
    data = tuple(name for name in inputs if name not in buffers)
    named = {*buffers, *(symbol.variable for symbol in target.symbols)}
    has_computed_addresses = any(base not in named for base in (*read, *stored))
    chained = () if feeds or not results else data or tuple(buffers)
    work = target.instruction_count - sum(each.base == "rsp" for each in references)
    is_long = work >= (_KERNEL_WITH_STATE if feeds else _ANY_KERNEL)
    is_kernel = is_long and not target.has_branches and len(stored) == len(outputs)
    return CallPattern(
        buffers, outputs, feeds, inputs, chained, results, has_computed_addresses, is_kernel
    )


def _inputs(target: Program, contract: Contract) -> tuple[str, ...]:
    """The registers that are live on entry, but for the caller's own."""
    code, results = target.instructions, {r.location: r.width for r in contract.results}
    live = liveness(target.flow, lambda index, after: live_through(code[index], after), results)[0]
    saved = {register.location for register in contract.preserved}
    read = set[str]().union(*(each.reads for each in code))
    return tuple(name for name in ALL_REGISTERS if name in live and name in read - saved)
