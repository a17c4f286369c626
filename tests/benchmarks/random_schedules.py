"""Random valid schedules of a kernel, from a quarter of a move to 32 moves an instruction."""

from dataclasses import replace

from stoke.isa.code.program import Program
from stoke.isa.cost.simulator import Simulator
from stoke.isa.forms.registers import FLAGS
from stoke.isa.ir.lift import lift
from stoke.isa.ir.memory import memory_order
from stoke.isa.measure.references import memory_references
from stoke.search.candidates import Candidate
from stoke.search.codegen.allocate import allocate
from stoke.search.lowering import program_with
from stoke.search.strategies.graph.lineage import Origin, new_lineage
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.terms.lifting import Depth, lift_terms

_FLAGS = frozenset(FLAGS)


def reallocated(job, rng):
    """Endless random orders of the dataflow graph, each with its registers allocated afresh."""
    graph, _ = lift(job.target, job.contract).pruned()
    before = memory_order(graph)
    reads, writes = [], []
    for node in graph.nodes:
        reads.append({*node.inputs.values(), *before.get(node, ()), *_FLAGS & node.inputs.keys()})
        writes.append({node, *node.outputs.values(), *_FLAGS & node.outputs.keys()})
    for order in _orders(reads, writes, rng):
        shuffled = replace(graph, nodes=[graph.nodes[each] for each in order])
        yield job.target.with_body(allocate(shuffled, job.contract, None))


def walked(job, rng):
    """Endless ends of the graph search's walk, so hot that the model has no say in it."""
    terms = lift_terms(lift(job.target, job.contract), Depth.SCALARS)
    origin = Origin(terms, Candidate(job, job.target, "target"))
    simulator = Simulator(job.cpu, job.target, job.contract)
    walk = new_lineage(origin, job, Policy(), simulator, rng.getrandbits(63)).walk
    start = walk.snapshot()
    while True:
        walk.restore(start)
        walk.anneal(_move_count(walk.length, rng), 1e9, 1e9)
        yield program_with(job, walk.body())


def _move_count(length, rng):
    return round(length * 2 ** rng.uniform(-2, 5))


def reordered(job, rng):
    """Endless random orders of the very same instructions. Pointers are taken to be apart."""
    program, code = job.target, job.target.body
    reads, writes = [set(each.reads) for each in code], [set(each.writes) for each in code]
    for position, base, offset, size, is_store in memory_references(code):
        places = (writes if is_store else reads)[position]
        places.update((base, offset + byte) for byte in range(size))
    for order in _orders(reads, writes, rng):
        yield Program((*(code[each] for each in order), *program.instructions[-1:]))


def _orders(reads, writes, rng):
    """A move takes one instruction to any place within its dependencies."""
    count, live = len(reads), set()
    sets_live_flags = [False] * count
    for position in reversed(range(count)):
        sets_live_flags[position] = bool(writes[position] & live)
        live = live - writes[position] | reads[position] & _FLAGS

    def commute(a, b):
        both = writes[a] & writes[b]
        conflicts = both if sets_live_flags[a] or sets_live_flags[b] else both - _FLAGS
        return not conflicts and writes[a].isdisjoint(reads[b]) and writes[b].isdisjoint(reads[a])

    while True:
        order = list(range(count))
        for _ in range(_move_count(count, rng)):
            first = last = position = rng.randrange(count)
            while first > 0 and commute(order[position], order[first - 1]):
                first -= 1
            while last + 1 < count and commute(order[position], order[last + 1]):
                last += 1
            order.insert(rng.randint(first, last), order.pop(position))
        yield order
