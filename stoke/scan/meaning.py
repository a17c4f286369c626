"""What a slice computes, however it is spelled, so that one find serves all its spellings.

A meaning is a fingerprint of results on fixed inputs. Two may agree by chance: what passes from one
slice to another is tested and proved like any other candidate.
"""

import random
import zlib
from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple

import numpy as np

from stoke.isa.bitvector.expr import variables
from stoke.isa.bitvector.operators import mask
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.compiled.struct import Array
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.registers import FLAGS, GENERAL
from stoke.isa.ir.builder import Copy
from stoke.isa.ir.fission import with_plain_accesses
from stoke.isa.ir.graph import Value
from stoke.isa.ir.lift import lift
from stoke.isa.machine.trace import loaded_by, trace_of
from stoke.isa.machine.values import Values
from stoke.search.lowering import program_of
from stoke.validate.concrete.arrays import ArrayEvaluator

_MOST_INPUTS, _CASES = 4, 128


class SliceMeaning(NamedTuple):
    """Two with one fingerprint correspond input by input. An input is a register or a load."""

    fingerprint: int
    inputs: tuple[str, ...]
    result: str


def _cases() -> Array:
    """A row for each input, and one more. Inputs are often equal, or nearly."""
    values, columns = Values(rng := random.Random(0)), []
    for _ in range(_CASES):
        pool = [values.telling(rng.choice((32, 64))) for _ in range(2)] + [rng.getrandbits(64)]
        columns.append([values.near(rng.choice(pool)) & mask(64) for _ in range(_MOST_INPUTS + 1)])
    return np.array(columns, np.uint64).T


*_ROWS, _OTHER = _cases()


def meaning_of(job: Job) -> SliceMeaning | None:
    """None unless the code makes one scalar result of a few scalar inputs."""
    target = job.target
    if target.has_vectors or any(each.effect.store for each in target):
        return None
    trace = trace_of(target, tuple(range(len(target.instructions))))
    results = {each.location: x for each in job.contract.results for x in trace.results([each])}
    if len(results) != 1:
        return None
    ((result, term),) = results.items()
    evaluate, unknowns = ArrayEvaluator([term]), variables([term])

    def outcome(rows: Mapping[str, Array]) -> bytes:
        inputs = {x: [rows.get(x.name, _OTHER) & mask(x.width)] for x in unknowns}
        return np.resize(evaluate(inputs)[0][0], _CASES).tobytes()

    rows = {each.name: _ROWS[n % _MOST_INPUTS] for n, each in enumerate(unknowns)}
    usual = outcome(rows)
    inputs = sorted(name for name in rows if outcome(rows | {name: ~_OTHER}) != usual)
    if not 0 < len(inputs) <= _MOST_INPUTS or not {*inputs} <= {*GENERAL, *_loads_of(target)}:
        return None
    kind = bytes([result in FLAGS])
    return min(
        SliceMeaning(
            zlib.crc32(outcome(dict(zip(order, _ROWS, strict=False))) + kind), order, result
        )
        for order in permutations(inputs)
    )


def carried_over(rewrite: Program, donor: Job, job: Job) -> Program:
    """A rewrite of the donor, which has no loads, as one of a job with the same meaning.

    Raises `UnsupportedError` if it has no such form.
    """
    theirs, ours = meaning_of(donor), meaning_of(job)
    graph, other = (
        with_plain_accesses(lift(job.target, job.contract)),
        lift(rewrite, donor.contract),
    )
    loaded, names = [x.outputs[0] for x in graph.nodes if x.touches_memory], _loads_of(job.target)
    if not (theirs and ours and len(theirs.inputs) == len(ours.inputs)) or len(loaded) != len(
        names
    ):
        raise UnsupportedError("the two slices do not correspond")
    copy, sources = Copy(graph), graph.entry | dict(zip(names, loaded, strict=True))
    for node in graph.nodes:
        copy.add(node)
    copy.values |= {value: Value() for value in other.entry.values()}
    for own, name in zip(theirs.inputs, ours.inputs, strict=True):
        copy.values[other.entry[own]] = copy.of(sources[name])
    for node in other.nodes:
        copy.add(node)
    copy.values[graph.results[ours.result][0]] = copy.of(other.results[theirs.result][0])
    return program_of(job, copy.graph())


def _loads_of(program: Program) -> list[str]:
    return [loaded_by(index) for index, each in enumerate(program) if each.effect.load]
