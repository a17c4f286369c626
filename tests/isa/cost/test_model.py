import pytest

from stoke.isa.code.contract import contract_for
from stoke.isa.code.goal import Costs
from stoke.isa.code.signature import Signature
from stoke.isa.cost.cpu import load_cpu
from stoke.isa.cost.model import costs
from support.instructions import assembled

CPU = load_cpu("znver3")
SLOT = 1 / CPU.issue_width


def modelled(text, sig="u32(u32)", cpu=CPU):
    program = assembled(text)
    return costs(program, contract_for(program, Signature.parse(sig) if sig else None), cpu)


def test_counts_leave_out_ret_and_bytes_do_not():
    assert modelled("lea eax, [rdi-1]; and eax, edi; ret") == Costs(2, 6, 2, 0.5)


def test_a_needless_copy_is_never_a_gain():
    generic = load_cpu("generic")
    plain = modelled("popcnt eax, edi; ret", cpu=generic)
    assert (
        modelled("mov eax, edi; popcnt eax, eax; ret", cpu=generic).throughput >= plain.throughput
    )


@pytest.mark.parametrize(
    ("text", "sig", "cycles"),
    [
        ("mov ecx, edi; mov eax, ecx; imul eax, eax", "u32(u32)", 3),  # copies are free
        ("imul eax, edi, 3; imul ecx, edi, 5; add eax, ecx", "u32(u32)", 4),  # side by side
        ("imul ecx, edi, 5; lea eax, [rdi+1]", "u32(u32)", 1),  # no result waits for ecx
        ("mov eax, 9; imul eax, eax; add eax, edi", "u32(u32)", 1),  # constants are early
        ("imul eax, edi, 3; xor eax, eax; add eax, edi", "u32(u32)", 1),  # a zeroing idiom
        ("imul eax, edi, 3; xor al, al", "u32(u32)", 4),  # is none
        ("imul eax, edi, 3; or eax, -1; add eax, edi", "u32(u32)", 5),  # nor is this
        ("imul eax, edi, 3; mov al, dil", "u8(u32)", 4),  # a merge
        ("imul ecx, edi, 3; cmp ecx, 7; mov eax, 0; adc eax, eax", "u32(u32)", 5),  # a flag
        ("imul edx, edi, 3; mov ecx, edi; mov eax, edi; shl eax, cl", "u32(u32)", 1),
        ("lea eax, [rdi+rdi*2+1]", "u32(u32)", 2),
        ("mov rax, rdi; mul rdi", "u64(u64)", 3),
        ("mov rax, rdi; mul rdi; mov rax, rdx", "u64(u64)", 4),
        ("mov rax, [rdi]; add eax, [rax]", "u32(ptr)", 2 * CPU.load_latency + 1),
        ("imul esi, esi; mov [rdi], esi", "void(ptr,u32)", 3 + CPU.store_forwarding),
        ("mov [rsp-8], edi; movzx eax, byte ptr [rsp-8]", "u32(u32)", CPU.store_forwarding),
        ("mov [rsp-8], edi; imul eax, [rsp-8], 3", "u32(u32)", CPU.store_forwarding + 3),
        ("imul edi, edi; push rdi; pop rax", "u32(u32)", 3 + CPU.renamed_forwarding),
        ("imul eax, [rsp+8], 3", "u32(u32,u32,u32,u32,u32,u32,u32)", CPU.store_forwarding + 3),
        (
            "mov [rsp-8], dil; mov [rsp-7], dil; movzx eax, word ptr [rsp-8]",
            "u16(u8)",
            CPU.failed_forwarding,
        ),
    ],
)
def test_latency_is_the_longest_chain_from_an_input_to_a_result(text, sig, cycles):
    assert modelled(f"{text}; ret", sig).latency == cycles


@pytest.mark.parametrize(
    ("text", "cycles"),
    [
        ("mov eax, edi;" * 12, 12 * SLOT),
        ("lea eax, [rdi+1];" * 12, 3),  # four ALUs
        ("rorx eax, edi, 1;" * 12, 6),  # two shifters
        ("imul eax, edi, 3;" * 12, 12),  # one multiplier
    ],
)
def test_throughput_is_set_by_the_scarcest_resource(text, cycles):
    assert modelled(text + "ret").throughput == pytest.approx(cycles, abs=0.001)


def test_a_merge_into_a_stale_register_chains_independent_calls():
    tail = "cmp edi, 5; sete al; movzx eax, al; imul eax, eax, 7; ret"
    assert modelled(tail).throughput == pytest.approx(5, abs=0.001)
    assert modelled("xor eax, eax;" + tail).throughput < 1.5


def test_a_mask_from_sbb_waits_for_its_stale_register():
    mask = "cmp edi, 1; sbb eax, eax; and eax, 2; sub eax, 1; ret"
    assert modelled(mask, cpu=load_cpu()).throughput == 3
    assert modelled("xor eax, eax;" + mask, cpu=load_cpu()).throughput < 1.5


def test_saved_registers_are_not_inputs():
    saving = modelled("push rbx; mov eax, edi; pop rbx; ret")
    assert saving.latency == saving.throughput == pytest.approx(2 / 3, abs=0.001)


def test_a_branch_costs_what_it_mispredicts():
    branch = "mov eax, edi; cmp edi, esi; {} done; mov eax, esi; done: ret"
    even, rare = (modelled(branch.format(jump), "i32(i32,i32)") for jump in ("jl", "jne"))
    assert 0.25 * CPU.misprediction < even.throughput < 0.6 * CPU.misprediction
    assert 1 < rare.throughput < 0.2 * CPU.misprediction


def test_the_cores_differ():
    cores = map(load_cpu, ("znver4", "alderlake"))
    assert [modelled("popcnt eax, edi; ret", cpu=cpu).latency for cpu in cores] == [1, 3]


def test_nothing_takes_no_time():
    assert modelled("ret", "void()") == Costs(0, 1, 0, 0)
