"""Programs of one and two instructions, looked up by their results on fixed inputs.

After Bansal and Aiken, "Automatic generation of peephole superoptimizers" (ASPLOS 2006). The table
is enumerated once for each set of extensions, and kept in the cache.
"""

import io
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from stoke import __version__
from stoke.isa.bitvector.expr import variables
from stoke.isa.bitvector.operators import mask
from stoke.isa.cache import cached
from stoke.isa.code.instruction import Instruction, build, forms_of
from stoke.isa.code.job import Job
from stoke.isa.code.packing import packed, unpacked
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.forms.features import Features
from stoke.isa.forms.operands import Category, Immediate, Kind, Memory, Operand
from stoke.isa.forms.registers import FLAGS, GENERAL, REGISTERS, part_of
from stoke.isa.ir.lift import lift
from stoke.isa.ir.renaming import renamed
from stoke.scan.masks import ALL_FLAGS, low_bits, registers_in, usage_of
from stoke.search.lowering import program_of
from stoke.validate.concrete.arrays import ArrayEvaluator

_INPUTS, _SCRATCH = ("rdi", "rsi"), "rax"
_WIDTHS = (8, 32, 64)
_CONDITIONS = ("e", "ne", "b", "ae", "a", "be", "l", "ge", "g", "le", "s", "ns")
_MNEMONICS = (
    *("mov", "movzx", "movsx", "movsxd", "lea", "add", "sub", "adc", "sbb", "neg", "imul"),
    *("and", "or", "xor", "not", "shl", "shr", "sar", "bswap", "cmp", "test", "bt", "bts", "btr"),
    *("popcnt", "andn", "blsi", "blsr", "blsmsk"),
    *(prefix + code for prefix in ("set", "cmov") for code in _CONDITIONS),
)
_CONSTANTS, _COUNTS = (0, 1, -1), (1, 8, 16, 31, 32, 63)
_EDGES = (0, 1, 2, 255, 1 << 31, mask(32), 1 << 63, mask(64))
_FEWEST_SAVED = 2  # instructions of a slice; one is left to MCMC

_State = dict[str, Array]  # each location's value on each case, for one program or for many


def _cases() -> Array:
    """Rows for the two inputs, for junk, and for the weights of a fingerprint."""
    rng = random.Random(0)
    wild = [rng.getrandbits(64) for _ in range(16)]
    pairs = [*zip(_EDGES, wild, strict=False), *zip(wild[8:], _EDGES, strict=True)]
    pairs += [(0, 0), (wild[0], wild[0]), (3, 4), (4, 3), *zip(wild[:6], wild[10:], strict=True)]
    noise = [[rng.getrandbits(64) | odd for _ in pairs] for odd in (0, 1)]
    return np.array([*zip(*pairs, strict=True), *noise], np.uint64)


*_VALUES, _JUNK, _WEIGHTS = _cases()


def looked_up(job: Job) -> Program | None:
    """A guess, for code on general registers with one result and two inputs at most."""
    live = sum(low_bits(each.location, each.width) for each in job.contract.results)
    inputs = written = 0
    for each in map(usage_of, job.target):
        if each.loads or each.stores or (each.memory and each.memory.symbol):
            return None
        inputs, written = inputs | each.reads & ~written, written | each.writes
    sources, results = registers_in(inputs), registers_in(live & written)
    if job.target.instruction_count < _FEWEST_SAVED or len(sources) > 2 or len(results) != 1:
        return None
    (result,) = results
    if any(each.location not in GENERAL for each in (result, *sources)):
        return None
    state = {each.location: row for each, row in zip(sources, _VALUES, strict=False)}
    for instruction in job.target:
        state = _run(instruction, state)
    width = next(each for each in _WIDTHS if each >= result.width)
    found = _table(job.features).find(int(_fingerprints(state.get(result.location, _JUNK), width)))
    return (
        _in_place(job, found, [each.location for each in sources], result.location)
        if found
        else None
    )


def _in_place(job: Job, code: Sequence[Instruction], sources: list[str], result: str) -> Program:
    """With registers that leave the job's other live values alone."""
    order = dict.fromkeys([*sources, *(at for at in GENERAL if at != "rsp")])
    names = dict(zip((*_INPUTS, _SCRATCH), order, strict=False))
    body = unpacked(renamed(map(packed, code), names)).instructions
    copy = build("mov", REGISTERS[result], REGISTERS[names[_destination(code[-1])]])
    graph = lift(Program((*body, copy)), job.contract)
    kept = {at: (graph.entry[at], n) for at, (_, n) in graph.results.items() if at != result}
    return program_of(job, replace(graph, results=graph.results | kept))


class _ResultTable:
    def __init__(self, features: Features) -> None:
        self._code = [*_instructions(features)]
        key = ascii([__version__, _VALUES, [*map(packed, self._code)]])
        saved = np.load(io.BytesIO(cached("results", key, self._enumerate)))
        self._fingerprints, self._programs = saved["fingerprints"], saved["programs"]

    def find(self, fingerprint: int) -> list[Instruction]:
        at = np.searchsorted(self._fingerprints, np.uint64(fingerprint)) % len(self._programs)
        is_there = self._fingerprints[at] == fingerprint
        return [self._code[n] for n in self._programs[at] if n >= 0] if is_there else []

    def _enumerate(self) -> bytes:
        """Of the programs with one result, the shortest stays."""
        start: _State = dict(zip(_INPUTS, _VALUES, strict=True))
        usages, defined = [*map(usage_of, self._code)], sum(low_bits(at, 64) for at in _INPUTS)
        firsts = [n for n, each in enumerate(usages) if not each.reads & ~defined]
        states = [_run(self._code[n], start) for n in firsts]
        stacked = {
            at: np.array([np.resize(each.get(at, _JUNK), len(_JUNK)) for each in states])
            for at in (*_INPUTS, _SCRATCH, *FLAGS)
        }
        fingerprints, programs = [], []

        def add(first: Array, last: int, values: Array) -> None:
            for width in _WIDTHS[self._code[last].form.kinds[0].width > 8 :]:
                fingerprints.append(np.resize(_fingerprints(values, width), len(first)))
                programs.append(np.c_[first, np.full(len(first), last)].astype(np.int16))

        for number, state in zip(firsts, states, strict=True):
            if usages[number].writes & ~ALL_FLAGS:
                add(np.array([-1]), number, state.get(_destination(self._code[number]), _JUNK))
        for number, usage in enumerate(usages):
            rows = [
                row
                for row, first in enumerate(firsts)
                if usages[first].writes & usage.reads
                and not usage.reads & ~(defined | usages[first].writes)
            ]
            if rows and usage.writes & ~ALL_FLAGS:
                last = self._code[number]
                state = _run(last, {at: values[rows] for at, values in stacked.items()})
                add(np.array(firsts)[rows], number, state[_destination(last)])
        distinct, first_seen = np.unique(np.concatenate(fingerprints), return_index=True)
        np.savez(
            saved := io.BytesIO(),
            fingerprints=distinct,
            programs=np.concatenate(programs)[first_seen],
        )
        return saved.getvalue()


_table = cache(_ResultTable)


def _run(instruction: Instruction, state: _State) -> _State:
    writes = instruction.effect.writes
    roots = [each.value for each in writes]
    shape = np.broadcast_shapes(_JUNK.shape, *(each.shape for each in state.values()))
    inputs = {
        each: [np.broadcast_to(state.get(each.name, _JUNK) & mask(each.width), shape).ravel()]
        for each in variables(roots)
    }
    results = (np.resize(limbs[0], shape) for limbs in ArrayEvaluator(roots)(inputs))
    return state | {str(each.target): values for each, values in zip(writes, results, strict=True)}


def _fingerprints(values: Array, width: int) -> Array:
    mixed = (values & mask(width)) * _WEIGHTS + width
    return np.asarray(((mixed ^ mixed >> 31) * _WEIGHTS).sum(axis=-1))


def _destination(instruction: Instruction) -> str:
    return registers_in(usage_of(instruction).writes)[0].location


def _instructions(features: Features) -> Iterator[Instruction]:
    for form in (form for mnemonic in _MNEMONICS for form in forms_of(mnemonic)):
        is_usual = form.kinds[0].width >= 32 or form.mnemonic.startswith("set")
        is_implicit = len(form.kinds) == 1 and form.mnemonic == "imul"
        if form.features <= features and is_usual and not is_implicit:
            choices = [_operands(kind) for kind in form.kinds]
            yield from (build(form.mnemonic, *each) for each in product(*choices))


def _operands(kind: Kind) -> Sequence[Operand]:
    locations = (*_INPUTS, _SCRATCH)
    if kind.category is Category.ADDRESS:
        whole = [REGISTERS[at] for at in locations]
        sums = [Memory(0, *each) for each in product([*whole, None], whole, (1, 2, 4, 8))]
        return sums + [Memory(0, base, displacement=n) for base in whole for n in (1, -1)]
    if kind.category is Category.GENERAL and not kind.only:
        return [part_of(at, kind.width) for at in locations]
    if kind.category is Category.IMMEDIATE and not kind.only:
        return [Immediate(each) for each in (_COUNTS if kind.width == 8 else _CONSTANTS)]
    return []
