"""Runs single instructions through their compiled kernels."""

import random
from itertools import groupby

import numpy as np

from stoke.isa.code.goal import Goal
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.forms.features import features_of
from stoke.isa.forms.registers import VECTOR
from stoke.isa.machine.interpreter import interpret
from stoke.isa.machine.state import Outcome
from stoke.search.engine import layout
from stoke.search.engine.build import load_engine
from stoke.search.engine.data import Data, words_of
from stoke.search.engine.slots import to_slots
from stoke.search.engine.task import EVERYTHING, Task
from stoke.search.mcmc.walker import Walker
from stoke.search.proposals.hints import Hints
from stoke.search.proposals.vector_hints import VectorHints
from stoke.search.proposals.vocabulary import Vocabularies
from stoke.search.statistics import Counters

CELLS = 9


def in_kernels(trials):
    """An outcome for each trial. The interpreter says only which bytes are mapped."""
    has_vectors = any(trial.program.has_vectors for trial in trials)
    engine, features, data = load_engine(vectors=has_vectors), features_of("x86-64"), Data()
    hints = Hints.of([], features), VectorHints.of([], features, []) if has_vectors else None
    vocabularies = Vocabularies(engine, hints[0], load_cpu(), Goal.SPEED, data, hints[1])
    engine.load(each.form for trial in trials for each in trial.program.instructions[:1])
    walker, outcomes = Walker(engine, vocabularies, 0, Counters()), []
    for program, group in groupby(trials, key=lambda trial: trial.program):
        symbols = Data(program.symbols)
        symbols.entry_for = data.entry_for  # the pool that the walker reads
        outcomes += _run(walker, program, symbols, [trial.state for trial in group])
    return outcomes


def _run(walker, program, data, states):
    count, rng = len(states) + -len(states) % layout.LANES, random.Random(0)
    rows = np.zeros((layout.FIRST_SYMBOL + len(program.symbols), count), np.uint64)
    vectors = np.zeros((len(VECTOR), layout.WORDS, count), np.int64)
    contents = np.zeros((CELLS, count), np.uint64)
    cells = np.zeros((CELLS, len(layout.CELL_FIELDS), count), np.uint64)
    names = {**layout.ROW_OF, **{each.variable: layout.FIRST_SYMBOL for each in program.symbols}}
    vector_names = VECTOR if program.has_vectors else ()
    stores = []
    for case, state in enumerate(states):
        for name, row in names.items():
            rows[row, case] = state.registers.get(name, 0)
        if vector_names:
            vectors[..., case] = [words_of(state.registers.get(n, 0)) for n in VECTOR]
        rows[layout.JUNK, case] = rng.getrandbits(64)
        stores.append(_map_memory(program, state, contents[:, case], cells[:, :, case]))
    none = np.zeros((0, count), np.int64)
    signed = (each.view(np.int64) for each in (rows, contents, cells))
    words = layout.WORDS if vector_names else 0
    walker.load(Task(*signed, (), none, none, 0, EVERYTHING, vectors=vectors[:, :words]))
    walker.run_on(walker.seal(to_slots(program.instructions[:1], data)))
    after = walker.work_rows(slice(len(rows))).view(np.uint64).T.tolist()
    wide = np.moveaxis(walker.work_vectors(), -1, 0)
    memory = walker.work_contents().view(np.uint64).T.tolist()
    return [
        Outcome(
            registers=state.registers
            | {name: after[case][row] for name, row in names.items()}
            | {
                name: int.from_bytes(wide[case, number].tobytes(), "little")
                for number, name in enumerate(vector_names)
            },
            written={
                at: memory[case][cell] >> shift & 0xFF for at, (cell, shift) in stores[case].items()
            },
            faulted=after[case][layout.FAULT] != 0,
        )
        for case, state in enumerate(states)
    ]


def _map_memory(program, state, contents, cells):
    """Fills one case's cells, and returns the cell and the shift of each byte that is stored."""
    accesses = interpret(program, state).accesses
    mapped = dict.fromkeys(at for access in accesses for at in access.addresses)
    places = {}
    for cell in range(CELLS):
        free = [at for at in mapped if at not in places]
        start = cells[cell, layout.CELL_ADDRESS] = free[0] if free else 0
        for at in (at for at in free if 0 <= at - start < 8):
            shift = 8 * (at - start)
            places[at] = cell, shift
            contents[cell] |= np.uint64(state.memory.get(at, 0) << shift)
            cells[cell, [layout.READABLE, layout.WRITABLE]] |= np.uint64(0xFF << shift)
    return {at: places[at] for each in accesses if each.is_store for at in each.addresses}
