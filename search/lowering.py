"""From the target to its dataflow graph, and from graphs and instructions back to rewrites."""

from collections.abc import Iterable
from functools import lru_cache

from stoke.isa.code.contract import Contract, MemoryModel
from stoke.isa.code.instruction import Instruction, build
from stoke.isa.code.job import Job
from stoke.isa.code.program import Program
from stoke.isa.code.upper_halves import transition_penalty
from stoke.isa.forms.registers import VEX_VECTOR
from stoke.isa.ir.graph import Graph
from stoke.isa.ir.hoisting import with_own_registers
from stoke.isa.ir.lift import lift
from stoke.search.codegen.allocate import allocate
from stoke.search.codegen.fusion import fused
from stoke.search.proposals.runs import AccessRun, load_runs, store_runs
from stoke.search.state import SearchState


def simplified_graph(state: SearchState) -> Graph | None:
    """For `state.get`, as are the next two. It is a guess, and may be wrong."""
    with state.contained("simplification"):
        return fused(lift(state.job.target, state.job.contract), state.job.features).pruned()[0]
    return None


def simplified(state: SearchState) -> Program | None:
    graph = state.get(simplified_graph)
    with state.contained("simplification"):
        return program_of(state.job, graph) if graph else None
    return None


def adjacent_scalars(state: SearchState) -> list[AccessRun]:
    """The runs of them in memory that a rewrite may access as one vector."""
    contract, features = state.job.contract, state.job.features
    spare = set(VEX_VECTOR) - set(contract.live_out) - contract.reserved
    is_free = contract.memory is MemoryModel.ORDINARY and spare
    graph = state.get(simplified_graph) if is_free else None
    with state.contained("vectorization"):
        return store_runs(graph, features) + load_runs(graph, features) if graph else []
    return []


def program_of(job: Job, graph: Graph) -> Program:
    """Raises `UnsupportedError` if it cannot be given registers."""
    return program_with(job, allocate(graph, job.contract, job.features))


def program_with(job: Job, body: Iterable[Instruction]) -> Program:
    """In the target's frame. It clears the upper halves of the ymm registers if it has to."""
    if job.loop and job.loop.hoists and job.writable:
        body = with_own_registers(body, job.contract, job.writable)
    program = job.target.with_body(body)
    is_owed = clears_upper_halves(job.target) and has_live_upper_halves(job.contract)
    if is_owed or (program.has_vectors and transition_penalty(program, job.target, job.contract)):
        return job.target.with_body([*program.body, build("vzeroupper")])
    return program


def body_of(program: Program) -> list[Instruction]:
    """The reverse of `program_with`."""
    return [each for each in program.body if each.mnemonic != "vzeroupper"]


def has_live_upper_halves(contract: Contract) -> bool:
    return any(bits >> 128 for bits in contract.live_out.values())


@lru_cache(maxsize=4)
def clears_upper_halves(target: Program) -> bool:
    """Whether its vector code ends in `vzeroupper`."""
    mnemonics = [each.mnemonic for each in target if each.form.is_vector]
    return mnemonics[-1:] == ["vzeroupper"]
