"""How one call of a long kernel follows another. The model and the clock both start from this."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

from stoke.isa.code.contract import Contract
from stoke.isa.code.program import Program
from stoke.isa.forms.registers import GENERAL, VECTOR
from stoke.isa.forms.roles import roles_of
from stoke.isa.measure.references import locations_of, memory_references

# The fewest instructions, leaving out those on the stack, that make a kernel.
_KERNEL_WITH_STATE, _ANY_KERNEL = 24, 64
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
    named = {*GENERAL, *(symbol.variable for symbol in target.symbols)}
    stored: dict[Hashable, set[int]] = {}
    read: dict[Hashable, set[int]] = {}
    for _, base, offset, size, is_store in references:
        offsets = set(range(offset, offset + size))
        if base != "rsp" and (is_store or not offsets <= stored.get(base, set())):
            (stored if is_store else read).setdefault(base, set()).update(offsets)
    touched = {name: stored.get(name, set()) | read.get(name, set()) for name in GENERAL}
    buffers = {name: range(min(each), max(each) + 1) for name, each in touched.items() if each}
    outputs = tuple(name for name in buffers if name in stored)

    feeds = {name: name for name in outputs if not stored[name].isdisjoint(read.get(name, ()))}
    sources = [name for name in buffers if name not in stored]
    if not feeds and outputs and sources:  # the first output and the first input change places
        feeds = {outputs[0]: min(sources, key=_ARGUMENT_ORDER.index)}

    inputs, written = _registers(target, contract)
    results = tuple(dict.fromkeys(r.location for r in contract.results if r.location in written))
    data = tuple(name for name in inputs if name not in buffers)
    has_computed_addresses = any(base not in named for base in (*read, *stored))
    chained = () if feeds or not results else data or tuple(buffers)
    work = target.instruction_count - sum(each.base == "rsp" for each in references)
    is_long = work >= (_KERNEL_WITH_STATE if feeds else _ANY_KERNEL)
    is_kernel = is_long and not target.has_branches and len(stored) == len(outputs)
    return CallPattern(
        buffers, outputs, feeds, inputs, chained, results, has_computed_addresses, is_kernel
    )


def _registers(target: Program, contract: Contract) -> tuple[tuple[str, ...], set[str]]:
    """Those that it reads before it writes them, but for the caller's own, and those it writes."""
    read: set[str] = set()
    written: set[str] = set()
    for instruction in target:
        roles, memory = roles_of(instruction.form), instruction.memory
        sources = locations_of(instruction, roles.sources)
        if roles.cancels and len(set(sources)) == 1:
            sources = []
        sources += [each.location for each in memory.registers] if memory else []
        read.update(name for name in sources if name not in written)
        written.update(locations_of(instruction, roles.results))
    read -= {register.location for register in contract.preserved}
    kept = (*GENERAL, *VECTOR)
    return tuple(name for name in kept if name in read), written.intersection(kept)
