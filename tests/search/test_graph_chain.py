"""Every state of the chain over the dataflow graph computes what the target does."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from stoke.isa.code.contract import MemoryModel, contract_for
from stoke.isa.code.goal import Goal
from stoke.isa.code.job import Job, SearchBudget
from stoke.isa.code.program import Program
from stoke.isa.cost.simulator import Simulator
from stoke.isa.errors import UnsupportedError
from stoke.isa.forms.features import features_of
from stoke.isa.forms.registers import REGISTERS, part_of
from stoke.isa.ir.lift import lift
from stoke.isa.machine.cases import generate_cases
from stoke.isa.machine.expectation import find_violation
from stoke.pipeline.cegis import superoptimize
from stoke.search.candidates import Candidate
from stoke.search.lowering import program_with
from stoke.search.state import SearchState
from stoke.search.strategies.graph.lineage import Origin, new_lineage
from stoke.search.strategies.graph.selection.policy import Policy
from stoke.search.terms.lifting import Depth, lift_terms
from stoke.search.terms.term import Operator
from support.instructions import assembled
from support.long_pairs import compiled, long_pair
from support.searching import V4, is_proved, job_of

POOL = ("rax", "rcx", "rdx", "r8", "r9", "r10", "r11")
BINARY = ("add", "add", "sub", "and", "or", "xor", "imul", "mov")
CODES = ("b", "ae", "e", "ne", "a", "be", "l", "g", "s")
CONSTANTS = (0, 1, -1, 2, 19, 255, 0x7FFFFFFF, -0x80000000)
WIDE_CONSTANTS = (2**32, 2**32 - 1, 2**64 - 1, 2**63, 0xFFFFFFFF00000001)


def kernel_job(name, compiler="gcc", march="broadwell"):
    target = compiled(name, compiler)
    contract = long_pair(name, target, target).contract
    return Job(target, contract, Goal.SPEED, features_of(march))


def walks(job, count, depth=Depth.LANES, seed=0):
    """The ends of hot walks under random policies, the first under the default one."""
    rng, policy = random.Random(seed), Policy()
    terms = lift_terms(lift(job.target, job.contract), depth)
    origin = Origin(terms, Candidate(job, job.target, "target"))
    simulator = Simulator(job.cpu, job.target, job.contract)
    for _ in range(count):
        walk = new_lineage(origin, job, policy, simulator, rng.getrandbits(63)).walk
        walk.anneal(4 * walk.length, 3, 3)
        yield program_with(job, walk.body())
        policy = policy.changed(rng, 4)


def first_state(job, depth=Depth.LANES):
    origin = Origin(lift_terms(lift(job.target, job.contract), depth), None)
    simulator = Simulator(job.cpu, job.target, job.contract)
    return program_with(job, new_lineage(origin, job, Policy(), simulator, 0).walk.body())


def violation(job, program, cases):
    symbols = {each.variable: 0x7000000 + 64 * n for n, each in enumerate(program.symbols)}
    states = (replace(case, registers=symbols | case.registers) for case in cases)
    found = (find_violation(job.target, program, job.contract, state) for state in states)
    return next(filter(None, found), None)


def random_statements(rng):
    """A flag is read only after an instruction that defines it."""
    width = rng.choice((64, 64, 64, 32))
    a, b, c, d = (part_of(rng.choice(POOL), width).name for _ in range(4))
    wide, byte = REGISTERS[a].location, part_of(REGISTERS[c].location, 8).name
    memory = f"{'qd'[width == 32]}word ptr [{rng.choice(('rdi', 'rsi'))}+{8 * rng.randrange(4)}]"
    source, count = rng.choice((b, b, memory, rng.choice(CONSTANTS))), rng.randrange(1, width)
    first, rest = rng.choice((("add", "adc"), ("sub", "sbb"), ("cmp", "sbb"), ("add", "sbb")))
    return rng.choice(
        (
            f"{rng.choice(BINARY)} {a}, {rng.choice((b, memory))}",
            f"{rng.choice(BINARY[:6])} {a}, {rng.choice(CONSTANTS)}",
            f"{rng.choice(('mov', 'mov', 'add'))} {memory}, {a}",
            f"{first} {a}, {source}; {rest} {c}, {d}; {rest} {b}, {rng.choice((0, -1, d))}",
            f"{first} {a}, {source}; setb {byte}; movzx {c}, {byte}",
            f"cmp {a}, {source}; cmov{rng.choice(CODES)} {c}, {d}",
            f"cmp {a}, {b}; sbb {c}, {c}; and {d}, {c}; not {c}; and {c}, {a}; or {d}, {c}",
            f"mul {wide}; add r8, rax; adc r9, rdx; adc r10, 0",
            f"mov {wide}, {rng.choice(WIDE_CONSTANTS)}; mulx r8, r9, {wide}; add rcx, r9",
            f"{rng.choice(('shl', 'shr', 'sar', 'rol'))} {a}, {rng.choice((count, width - 1))}",
            f"{rng.choice(('shld', 'shrd', 'imul'))} {a}, {b}, {count}",
            f"lea {a}, [{wide}+{rng.choice(POOL)}*{rng.choice((1, 2, 8))}+{rng.choice(CONSTANTS)}]",
            f"{rng.choice(('not', 'neg', 'bswap', 'inc'))} {a}",
            f"andn {a}, {b}, {c}; xor {a}, {d}",
            f"and {wide}, 3; xor {c}, [rsi+8*{wide}]",
            f"and {a}, {b}; cmovne {c}, {d}; shl {b}, cl; movzx eax, ch",
            f"vmovq xmm0, {wide}; vpaddq xmm0, xmm0, [rsi]; vpextrq r11, xmm0, 1",
        )
    )


def random_job(seed):
    rng = random.Random(seed)
    target = assembled("; ".join([*(random_statements(rng) for _ in range(10)), "ret"]))
    live_out = tuple(REGISTERS[each] for each in rng.sample(POOL, 4))
    memory = rng.choice([MemoryModel.ORDINARY] * 3 + [MemoryModel.ORDERED])
    contract = contract_for(target, live_out=live_out, memory=memory)
    return Job(target, contract, Goal.SPEED, features_of("broadwell"))


def test_every_state_of_a_random_program_is_right():
    checked = 0
    for seed in range(40):
        job = random_job(seed)
        cases = generate_cases(job.target, job.contract, 4, seed)
        try:
            programs = list(walks(job, 2, list(Depth)[-1 - seed % 4 // 3 * 2], seed))
        except UnsupportedError:
            continue
        checked += 1
        assert [violation(job, each, cases) for each in programs] == [None, None], seed
    assert checked > 36


@pytest.mark.parametrize("name", ["add_p256", "montgomery_bls381", "mul_25519", "keccak_round"])
def test_states_of_a_kernel_are_proved(name):
    job = kernel_job(name)
    assert all(is_proved(SearchState(job), each) for each in walks(job, 2))


@pytest.mark.parametrize("name", ["add_p256", "mul_256_to_512", "montgomery_bls381", "sort8"])
def test_the_terms_do_not_depend_on_the_compiler(name):
    def operators(compiler):
        job = kernel_job(name, compiler)
        return Counter(each.operator for each in lift_terms(lift(job.target, job.contract)).terms)

    assert operators("gcc") == operators("clang-19")
    assert Operator.MACHINE not in operators("gcc")


@pytest.mark.parametrize(
    ("march", "used", "unused"),
    [
        ("broadwell", {"mulx", "adcx", "adox"}, {"mul"}),
        ("haswell", {"mulx", "adc"}, {"adcx", "adox"}),
        ("x86-64", {"mul", "adc"}, {"mulx", "adox"}),
    ],
)
def test_a_product_uses_what_the_march_allows(march, used, unused):
    job = kernel_job("mul_256_to_512", march=march)
    program = first_state(job)
    mnemonics = {each.mnemonic for each in program}
    assert used <= mnemonics and not unused & mnemonics
    assert is_proved(SearchState(job), program)


def test_vectors_that_are_too_many_for_avx_go_to_the_registers_of_avx512():
    loads = [f"vmovdqu ymm0, [rdi+{32 * n}]; vprold ymm{n + 1}, ymm0, {n + 1}" for n in range(24)]
    sums = [
        f"vpaddd ymm0, ymm{n + 1}, ymm{24 - n}; vmovdqu [rdi+{32 * n}], ymm0" for n in range(24)
    ]
    job = job_of("; ".join([*loads, *sums, "vzeroupper; ret"]), "void(ptr)", march=V4, goal="speed")
    program = first_state(job, Depth.MOVES)
    assert program.instruction_count <= job.target.instruction_count
    assert not any("rsp" in each.reads for each in program.body)
    assert is_proved(SearchState(job), program)


def test_a_word_that_is_spilled_to_a_mask_register_is_a_copy():
    job = job_of(
        "kmovq k1, rdi; lea rax, [rsi+1]; kmovq rdx, k1; xor rax, rdx; ret",
        "u64(u64,u64)",
        march=V4,
    )
    program = first_state(job, Depth.SCALARS)
    assert not program.has_vectors
    assert is_proved(SearchState(job), program)


def test_a_masked_choice_becomes_a_conditional_move():
    masked = "cmp rdi, rsi; sbb rax, rax; xor rdx, rcx; and rax, rdx; xor rax, rcx; ret"
    program = first_state(job_of(masked, "u64(u64,u64,u64,u64)"))
    assert [each.mnemonic[:4] for each in program.body if each.mnemonic != "mov"] == ["cmp", "cmov"]


def test_a_table_lookup_is_folded_into_its_user():
    job = job_of("mov eax, [rdi+4*rsi]; xor eax, [rdi+4*rdx]; ret", "u32(ptr,u64,u64)")
    assert first_state(job).instruction_count == 2


@pytest.mark.parametrize("red_zone", [0, 128])
def test_spills_respect_the_frame_and_reserved_registers(red_zone):
    job = kernel_job("keccak_round")
    abi = replace(job.contract.abi, red_zone=red_zone)
    reserved = frozenset({"rbp", "r15", *(f"zmm{n}" for n in range(16))})
    job = replace(job, contract=replace(job.contract, abi=abi, reserved=reserved))
    program = first_state(job)
    offsets = [e.memory.displacement for e in program if e.memory and e.memory.width
               and e.memory.base == REGISTERS["rsp"]]  # fmt: skip
    assert offsets and min(offsets) >= -red_zone
    assert not any(each.writes & reserved for each in program)


def test_a_kernel_keeps_its_frame_record():
    job = kernel_job("keccak_round")
    target = assembled("push rbp; mov rbp, rsp; pop rbp").body + job.target.instructions
    contract = replace(job.contract, reserved=frozenset({"rbp"}))
    job = replace(job, target=Program(target), contract=contract)
    program = first_state(job)
    assert program.body[:2] + program.body[-1:] == target[:3]
    assert is_proved(SearchState(job), program)


def test_the_search_shortens_a_kernel_and_repeats():
    job = replace(kernel_job("add_p256"), budget=SearchBudget(iterations=150_000))
    best, again = (superoptimize(job).finalists[0] for _ in range(2))
    assert best.origin == "graph" and best.program == again.program
    assert best.program.instruction_count < 40 < 100 < job.target.instruction_count


@pytest.mark.parametrize(
    "text",
    [
        "add rax, rsi; mov rcx, [rdi+8]",  # a load that is only a result
        "mov rcx, rdi; xor rcx, rsi; mov rax, rsi; and rax, rdi",  # inputs that have to stay
    ],
)
def test_a_region_gets_its_registers(text):
    target = assembled(text)
    contract = contract_for(target)
    writable = frozenset().union(*(each.writes for each in target))
    contract = replace(contract, results=tuple(REGISTERS[x] for x in ("rax", "rcx", "rsi", "rdi")))
    job = Job(target, contract, Goal.SPEED, features_of("broadwell"), writable=writable)
    assert all(is_proved(SearchState(job), each) for each in walks(job, 2))
