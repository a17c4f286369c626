"""Vector code for a target that works on adjacent scalars in memory."""

from collections.abc import Iterator
from functools import partial

from stoke.isa.compiled.struct import Array
from stoke.isa.ir.runs import store_runs
from stoke.search.candidates import Candidate
from stoke.search.strategies import walks
from stoke.search.strategies.context import Context
from stoke.search.strategies.packs.code import pack_task, vectorized
from stoke.search.strategies.packs.recipes import Packer
from stoke.search.strategies.whole import synthesize

_WALKS = 4  # to their end, for all the packs together
_LOOKS = 16  # most packs take one instruction, and far fewer steps than they may


def vectorize(bench: Context, parent: Candidate, steps: int) -> Iterator[Array]:
    """Each run of stores is packed. Failing that, a chain starts from nothing."""
    problem = bench.problem
    dataflow = bench.dataflow_of(problem.unfused) if problem.unfused else None
    runs = store_runs(dataflow.graph, problem.features) if dataflow else []
    solve = partial(_code_for, bench, steps, bench.part.chain.evaluated + _WALKS * steps)
    recipes = {run: Packer(dataflow, run, solve, bench.rng).recipe() for run in runs if dataflow}
    if dataflow and (packed := {run: recipe for run, recipe in recipes.items() if recipe}):
        graphs = map(partial(vectorized, dataflow.graph, problem.features, problem.data), [packed])
        yield from map(bench.polished, filter(bench.passes, bench.allocated(graphs)))
    else:
        yield from synthesize(bench, parent, steps, with_vectors=True)


def _code_for(
    bench: Context, steps: int, last_step: int, goal: Array, sources: list[Array], longest: int
) -> Array | None:
    if bench.part.chain.evaluated >= last_step:
        return None
    bench.part.load(pack_task(goal, sources, bench.problem.bank.words))
    bench.part.begin(bench.nothing, walks.synthesizing(bench.rng, longest, steps))
    for _ in range(_LOOKS):
        if (found := bench.part.go_on(steps // _LOOKS)) is not None:
            return bench.part.walk(found, walks.polishing(len(found)))
    return None
