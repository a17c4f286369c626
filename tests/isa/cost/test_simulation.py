"""The simulation of long kernels."""

import random
from dataclasses import replace

import pytest

from stoke.isa.code.contract import contract_for
from stoke.isa.code.signature import Signature
from stoke.isa.cost.cpu import CPUS, load_cpu
from stoke.isa.cost.model import Limit, bounds, costs
from stoke.isa.cost.operations import operations_of
from stoke.isa.cost.simulator import Simulator
from support.instructions import assembled

IDEAL = replace(load_cpu("znver3"), issue_efficiency=1, port_conflicts=0, call_overhead=0)


def kernel(text, sig="void(ptr,ptr)"):
    program = assembled(text + "ret")
    return program, contract_for(program, Signature.parse(sig))


def updating(text):
    return kernel(f"mov rax, [rdi]; {text} mov [rdi], rax;")


def simulated(program, contract, cpu=IDEAL):
    modelled = costs(program, contract, cpu)
    return modelled.latency, modelled.throughput


def test_state_chains_calls_and_ports_limit_independent_ones():
    code = updating("imul rax, rax;" * 24)
    latency, throughput = simulated(*code, replace(IDEAL, scheduler=150))
    assert (latency, throughput) == pytest.approx((72, 24), rel=0.02)
    chained, independent = bounds(*code, IDEAL)
    assert (chained.kind, chained.cycles) == (Limit.CHAIN, 72)
    assert (independent.kind, independent.ports) == (Limit.PORT, "multiply")
    assert independent.cycles == 24


def test_an_output_feeds_the_input_of_the_next_call():
    code = kernel("mov rax, [rsi];" + "imul rax, rax;" * 24 + "mov [rdi], rax;")
    assert simulated(*code)[0] == pytest.approx(72, rel=0.02)


def test_a_result_in_a_register_feeds_the_next_call():
    code = kernel("mov rax, rdi;" + "add rax, rax;" * 70, "u64(u64)")
    latency, throughput = simulated(*code)
    assert latency == pytest.approx(70, rel=0.02) and throughput < 40


def test_only_what_the_scheduler_holds_overlaps():
    first, second = "imul rax, rax;", "imul rcx, rcx;"
    frame = "mov rcx, [rdi+8]; {} add rax, rcx;"
    apart, mixed = (
        simulated(*updating(frame.format(each)))[0]
        for each in (first * 300 + second * 300, (first + second) * 300)
    )
    assert mixed == pytest.approx(900, rel=0.02)
    assert apart > 1400


def test_the_two_carry_flags_make_two_chains():
    text = "mov rcx, [rdi+8]; xor edx, edx; {} mov [rdi+8], rcx;"
    two, one = (
        simulated(*updating(text.format(f"adcx rax, rsi; {other} rcx, rsi;" * 40)))[0]
        for other in ("adox", "adcx")
    )
    assert (two, one) == pytest.approx((40, 80), abs=2)


@pytest.mark.parametrize(
    ("detour", "cycles"),
    [
        ("mov rcx, rax; mov rax, rcx;", 0),
        ("push rax; pop rax;", IDEAL.renamed_forwarding),
        ("mov [rsp-8], rax; add rax, [rsp-8];", IDEAL.store_forwarding + 1),
        ("mov [rsp-8], eax; mov rax, [rsp-8];", IDEAL.failed_forwarding),
        ("push rdi; xor edi, edi; pop rdi;", 0),  # the pointer is still known
        ("mov rdx, rax; mulx rax, rcx, rdx;", 4),
        ("mov rdx, rax; mulx rcx, rax, rdx;", 3),
    ],
)
def test_what_a_detour_adds_to_a_chain(detour, cycles):
    latency, _ = simulated(*updating("imul rax, rax;" * 30 + detour))
    assert latency == pytest.approx(90 + cycles, abs=0.5)


def test_code_beyond_the_micro_op_cache_waits_for_the_decoders():
    code = updating("mov rcx, rdx;" * 600)
    assert simulated(*code)[1] == pytest.approx(602 / 6, rel=0.01)
    small = replace(IDEAL, op_cache=500)
    assert simulated(*code, small)[1] == pytest.approx(602 / 4, rel=0.01)
    assert bounds(*code, small)[1].kind is Limit.FRONT_END


def test_a_port_that_is_busy_for_thousands_of_cycles_is_waited_for():
    slow = replace(IDEAL.table["pdep r64, r64, r64"], pressure=(0.25, 0, 0, 200, 0, 0, 0, 0))
    cpu = replace(IDEAL, table=IDEAL.table | {"pdep r64, r64, r64": slow})
    _, throughput = simulated(*updating("pdep rcx, rax, rax;" * 100), cpu)
    assert throughput == pytest.approx(100 * 200, rel=0.01)


def random_kernel(rng):
    registers = ("rax", "rcx", "rdx", "r8", "r9", "r10")
    patterns = (
        *("add {0}, {1};", "adc {0}, {1};", "imul {0}, {1};", "rol {0}, 3;", "mov {0}, {1};"),
        *("mulx {0}, {1}, {0};", "add {0}, [rdi+{2}];", "mov [rdi+{2}], {0};", "shld {0}, {1}, 3;"),
    )
    lines = (
        rng.choice(patterns).format(*rng.sample(registers, 2), 8 * rng.randrange(4))
        for _ in range(rng.randrange(70, 400))
    )
    return updating("".join(lines))


@pytest.mark.parametrize("name", [each for each in CPUS if each != "native"])
def test_no_simulated_figure_is_below_its_bound(name):
    rng, cpu = random.Random(name), load_cpu(name)
    for code in (random_kernel(rng) for _ in range(4)):
        for figure, bound in zip(simulated(*code, cpu), bounds(*code, cpu), strict=True):
            assert figure >= 0.98 * bound.cycles


def test_one_simulation_leaves_nothing_to_the_next():
    rng = random.Random(1)
    kernels = [random_kernel(rng) for _ in range(4)]
    shared = Simulator(load_cpu(), *kernels[0])
    for program, _ in kernels:
        operations = operations_of(program.body)
        fresh = Simulator(load_cpu(), *kernels[0]).simulate(operations)
        assert shared.simulate(operations) == shared.simulate(operations) == fresh
